"""Builds the site: the manual, the executed vignettes and the API reference."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import jupytext
from nbclient import NotebookClient
from nbconvert import MarkdownExporter

import panelproof as pp

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "build" / "docs"
RESULTS = {
    "results.estimates": "Estimates",
    "results.cautions": "Caution",
    "estimators.linear.fit": "LinearFit",
    "estimators.linear.bootstrap_results": "Bootstrap Bootstraps",
    "estimators.linear.few_clusters": "ClusterInfluence",
    "estimators.feglm.fit": "FeglmFit",
    "results.several": "SeveralFits",
    "estimators.lasso.api": "LassoSelection",
    "estimators.gee.fit": "GeeFit",
    "estimators.mixed.fit": "GlmmFit",
    "estimators.bayes.fit": "Posterior",
    "estimators.did.fit": "DidEffects",
    "estimators.did.bacon": "Bacon",
    "estimators.classic.fit": "ClassicFit RandomEffectsFit",
    "estimators.gmm.fit": "GMMFit",
    "effects.results": "Effects",
    "effects.means": "Means Contrasts",
    "effects.side_by_side": "SideBySide",
    "auditing.verdict": "Audit",
    "predict.board.board": "Board",
    "predict.forecasting.result": "Forecast",
    "results.verification": "Verification",
    "results.wald": "Test",
}


def copy_manual() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    (PAGES / "vignettes").mkdir(parents=True)
    for page in (ROOT / "docs").glob("*.md"):
        shutil.copy(page, PAGES)
    shutil.copy(ROOT / "CHANGELOG.md", PAGES / "changelog.md")
    readme = (ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    readme = re.sub(r"\]\((vignettes/\w+)\.py\)", r"](\1.md)", readme)
    (PAGES / "index.md").write_text(readme, encoding="utf-8")


def execute_vignette(source: Path) -> None:
    print(f"Running {source.name}", flush=True)
    notebook = NotebookClient(
        jupytext.read(source), timeout=None, resources={"metadata": {"path": PAGES}}
    ).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata["language_info"] = {"name": "python"}
    text, resources = MarkdownExporter().from_notebook_node(notebook, {"unique_key": source.stem})
    for name, image in resources["outputs"].items():
        (PAGES / "vignettes" / name).write_bytes(image)
    # The theme styles only tables that have no class.
    text = re.sub(r'<table[^>]*class="dataframe"[^>]*>', '<table style="white-space: nowrap">', text)
    (PAGES / "vignettes" / f"{source.stem}.md").write_text(text, encoding="utf-8")


def definitions(package: ModuleType) -> list[str]:
    public = [getattr(package, name) for name in package.__all__]
    return [f"{each.__module__}.{each.__name__}" for each in public if callable(each)]


def write_reference() -> None:
    groups = {
        "Functions and classes": [*definitions(pp), "panelproof.data.datasets.load"],
        "Results": [
            f"panelproof.{module}.{name}" for module, names in RESULTS.items() for name in names.split()
        ],
        "Networks": definitions(pp.deep),
    }
    parts = [
        f"## {title}\n\n" + "\n\n".join(f"::: {path}" for path in paths) for title, paths in groups.items()
    ]
    (PAGES / "reference.md").write_text("\n\n".join(["# API reference", *parts]), encoding="utf-8")


if __name__ == "__main__":
    copy_manual()
    write_reference()
    for vignette in sorted((ROOT / "vignettes").glob("*.py")):
        execute_vignette(vignette)
    subprocess.run([sys.executable, "-m", "mkdocs", "build"], cwd=ROOT, check=True)
    print(f"Open {ROOT / 'site' / 'index.html'}")
