import csv
import html
import re
from dataclasses import replace

import docx
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import panelproof as pp
from panelproof.errors import OptionError
from panelproof.report.csv_files import write_csv
from panelproof.report.table_formats import Row
from panelproof.report.tables import format_estimate
from panelproof.results.verification import Check, Verification
from support.direct_r import run_r
from support.panels import simulate

NAMES = ["<script>", "=1+1", "50%_a&b"]
FRAME = simulate(14, 6, seed=1).assign(code=lambda f: f.id % 3)
PANEL = pp.Panel(
    FRAME, "id", "year", labels={"y": "Outcome", "x": "Income", "id": "Country", "code": "Zone"},
    value_labels={"code": {1: "Coast", 2: "Hills"}},
)  # fmt: skip
FAILED = Verification("python", (Check("estimates", 1.0, 1e-6, "x"),))


@pytest.fixture(scope="module")
def fit():
    return pp.feols("y ~ x + z | id + year", PANEL, vcov="CR1")


def test_cells_are_fixests_numbers(fit):
    code = 'emit("t", as.matrix(fixest::coeftable(fixest::feols(y ~ x + z | id + year, d, cluster = ~id))))'
    cells = pp.table(fit, digits=4).to_frame()["(1)"]
    for label, (estimate, se, _, p) in zip(["Income", "z"], run_r(code, d=FRAME)["t"], strict=True):
        stars = "***" if p < 0.01 else "**" if p < 0.05 else "*" if p < 0.1 else ""
        assert cells[label] == f"{estimate:.4f}{stars}\n({se:.4f})"
    assert cells["Observations"] == str(len(FRAME)) and cells["Clusters"] == "14"


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.5828, "0.583"), (-0.00042, "-0.00042"), (3.21e-9, "3.21e-09"), (12345.678, "12,345.678"), (0.0, "0")],
)
def test_small_numbers_keep_their_digits(value, text):
    assert format_estimate(value, 3) == text


def test_no_number_is_shown_as_zero_or_far_from_itself():
    for value in 10 ** np.random.default_rng(0).uniform(-20, 20, 300):
        for digits in (0, 2, 3, 8):
            assert float(format_estimate(value, digits).replace(",", "")) == pytest.approx(
                value, rel=0.05, abs=0
            )


def test_each_column_states_its_own_facts(fit):
    unchecked = pp.lsdv("y ~ x | region", PANEL, vcov="HC3", verify=False)
    table = pp.table({"A": fit, "B": unchecked, "C": replace(fit, verification=FAILED)})
    cells, notes = table.to_frame(), " ".join(table.notes)
    assert cells.loc["Verification"].tolist() == ["verified", "not verified", "FAILED"]
    assert cells.loc["Standard errors"].tolist() == ["CR1 by id", "HC3", "CR1 by id"]
    assert cells.loc["Country fixed effects"].tolist() == ["Yes", "No", "Yes"]
    assert cells.loc["region fixed effects"].tolist() == ["No", "Yes", "No"]
    assert not cells.index.str.startswith("region: ").any()
    assert "Caution in C: Verification FAILED" in notes and table.outcomes == ("Outcome",) * 3


def test_labels_reach_every_part_of_a_term():
    fit = pp.feols(
        "y ~ log(size) + l(x, 2) + I(x^2) + factor(code) + x:flag", PANEL, engine="python", verify=False
    )
    table = pp.table(fit, labels={"size": "Size", "(Intercept)": "Constant"}, value_labels=PANEL.value_labels)
    assert list(table.numbers.label) == [
        "Constant", "log(Size)", "Income (lag 2)", "Income^2", "Zone: Coast", "Zone: Hills",
        "Income × flag", "Income × flag: FALSE",
    ]  # fmt: skip
    kept = pp.table(fit, keep=["code", "log(size)"])
    assert list(kept.numbers.term) == ["log(size)", "factor(code)1", "factor(code)2"]
    assert kept.rows[0].label.startswith("Zone") and "not shown: 'l(x, 2)'" in " ".join(kept.notes)


def test_bootstrap_p_values(fit):
    boots = pp.wild_bootstrap(fit, ["z", "x - z = 1"], reps=199)
    table = pp.table([fit, fit], bootstraps=[None, boots])
    cells = table.to_frame()
    assert cells.loc["z", "(2)"] == f"{cells.loc['z', '(1)']}\n[{boots['z'].p_value:.3f}]"
    assert cells.loc["Test of x - z = 1"].tolist() == ["", f"[{boots['x - z'].p_value:.3f}]"]
    assert "Brackets in (2)" in str(table) and "199 draws" in " ".join(table.notes)
    never_exceeded = replace(boots["z"], p_value=0.0, verification=FAILED)
    cells = pp.table(fit, bootstraps=never_exceeded).to_frame()["(1)"]
    assert cells["z"].endswith("[≤0.006]") and cells["Verification"] == "verified; bootstrap FAILED"
    with pytest.raises(OptionError, match="not a wild_bootstrap of that column's fit"):
        pp.table(pp.feols("y ~ x + z | id", PANEL), bootstraps=boots)


def test_ratios_and_longitudinal_models():
    options = {"family": "poisson", "engine": "python", "verify": False}
    fits = [
        pp.gee("count ~ x", PANEL, corstr="ar1", **options),
        pp.glmm("count ~ z + (1 | id)", PANEL, **options),
    ]
    table = pp.table(fits, exponentiate=True, stars=False)
    low, high = np.exp(fits[0].conf_int().loc["x"])
    assert (
        table.to_frame().loc["Income", "(1)"] == f"{np.exp(fits[0].coef['x']):.3f}\n({low:.3f}; {high:.3f})"
    )
    assert table.to_frame().loc["Random intercept by Country"].tolist() == ["No", "Yes"]
    assert "*" not in str(table) and "Working correlation in (1): ar1." in table.notes
    assert "Estimates: rate ratios." in table.notes
    assert "Standard errors on the log scale" in pp.table(fits, exponentiate=True, below="se").notes[0]


@pytest.fixture(scope="module")
def marked_up(awkward_fit):
    return pp.table(
        [awkward_fit] * 3, names=NAMES, caption=" ".join(NAMES), notes=r"[a] \input{b} ~^$#|" + "\x00"
    )


def test_names_stay_text_in_html(marked_up):
    markup = marked_up.to_html()
    text = html.unescape(re.sub(r"<[^>]+>", "", markup))
    assert "<script" not in markup and all(text.count(name) == 4 for name in NAMES)
    assert markup == marked_up._repr_html_()


def test_names_stay_text_in_markdown(marked_up):
    markup = MarkdownIt("commonmark").enable("table").render(marked_up.to_markdown())
    assert set(re.findall(r"<(\w+)", markup)) == {"p", "table", "thead", "tbody", "tr", "th", "td"}
    assert all(html.unescape(markup).count(name) == 4 for name in NAMES)


def test_names_stay_text_in_latex(marked_up):
    latex = marked_up.to_latex(label="tab:main")
    assert latex.count(r"50\%\_a\&b") == latex.count(r"\textless{}script\textgreater{}") == 4
    assert r"\input" not in latex and r"\label{tab:main}" in latex
    rows = [line for line in latex.splitlines() if line.endswith(r" \\") and "multicolumn" not in line]
    assert {len(re.findall(r"(?<!\\)&", line)) for line in rows} == {3}
    assert len(re.findall(r"(?<!\\)%", latex)) == 1


def test_files_by_suffix(marked_up, awkward_fit, tmp_path):
    for suffix in ("tex", "docx", "html", "md", "csv"):
        marked_up.save(tmp_path / "new" / f"t.{suffix}")
    assert len(list((tmp_path / "new").iterdir())) == 5
    first = [row.cells[0].text for row in docx.Document(tmp_path / "new" / "t.docx").tables[0].rows]
    assert first[2:5] == NAMES
    saved = pd.read_csv(tmp_path / "new" / "t.csv", dtype=str)
    assert saved.label[:3].tolist() == ["<script>", "'=1+1", "50%_a&b"]
    assert list(map(float, saved.estimate[:3])) == awkward_fit.coef.tolist()
    with pytest.raises(OptionError, match=r"End it in \.tex"):
        marked_up.save(tmp_path / "t.pdf")


def test_columns_keep_their_order_under_repeated_outcomes(fit):
    other = pp.feols("z ~ x", PANEL, engine="python", verify=False)
    markup = pp.table([fit, other, fit]).to_html()
    assert re.findall(r"<th[^>]*>([^<]+)</th>", markup)[:6] == [
        "Outcome",
        "z",
        "Outcome",
        "(1)",
        "(2)",
        "(3)",
    ]


def test_latex_has_no_double_superscript_and_no_sign_that_pdflatex_lacks(fit):
    cells = ("-5.21e-07**\n(1.81e-07)\n[≤0.006]",)
    latex = replace(pp.table(fit), rows=(Row("estimates", "R² ≥ 0", cells),)).to_latex()
    assert r"$-$5.21${\times}10^{-7}{}^{**}$" in latex and r"{[}$\le$0.006]" in latex and latex.isascii()


def test_a_latex_table_too_wide_for_the_page_goes_on_below(fit):
    assert pp.table([fit] * 7).to_latex().count(r"\begin{tabularx}") == 1
    latex = pp.table([fit] * 15).to_latex()
    assert latex.count(r"\begin{tabularx}") == 2
    assert re.findall(r"& \((\d+)\)", latex) == [str(number) for number in range(1, 16)]


def test_maketables_renders_a_fit_itself(fit):
    import maketables

    cells = maketables.ETable([fit]).df.iloc[:, 0].droplevel(0)
    assert f"{fit.coef['x']:.3f}" in cells["Income"] and f"({fit.se['x']:.3f})" in cells["Income"]
    assert cells["Observations"] == str(fit.nobs) and float(cells["R²"]) == round(fit.r2, 3)
    assert not hasattr(fit, "bse")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"names": ["a", "a"]}, "all different"),
        ({"keep": "xx"}, "Did you mean 'x'"),
        ({"bootstraps": [None]}, "each of the 2 fits"),
        ({"digits": -1}, "whole number"),
        ({"stars": [5, 1]}, "p-values such as"),
        ({"statistics": ["QIC"]}, "No fit has"),
        ({"rows": {"Controls": ["No"]}}, "one for each of the 2 fits"),
        ({"rows": {"Controls": {"(3)": "No"}}}, "which is no column"),
        ({"tests": {"None": "xx = 0"}}, "No fit has all the terms"),
    ],
)
def test_bad_options_name_the_cause(fit, options, words):
    with pytest.raises(OptionError, match=words):
        pp.table([fit, fit], **options)


def test_csv_cells_never_run_as_formulas(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1.5e-3", "a=b", "x\r=1"]
    frame = pd.DataFrame(
        {
            "=head": texts,
            "number": -np.arange(9) / 3,
            "kind": pd.Categorical(texts),
            "mixed": [-1, *texts[1:]],
        },
        index=pd.Index(texts, name="@index"),
    )
    with write_csv(frame, tmp_path / "a.csv").open(newline="") as file:
        head, *rows = csv.reader(file)
    safe = ["'" + text for text in texts[:6]] + texts[6:]
    assert head == ["'@index", "'=head", "number", "kind", "mixed"]
    index, text, number, kind, mixed = map(list, zip(*rows, strict=True))
    assert index == text == kind == safe and mixed == ["-1", *safe[1:]]
    assert list(map(float, number)) == frame.number.tolist()
    assert (
        write_csv(frame.iloc[:0, :2].reset_index(drop=True), tmp_path / "a.csv").read_text()
        == "'=head,number\n"
    )
