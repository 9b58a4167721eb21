"""The networks beside GLM, GEE, GLMM and boosting: python benchmarks/deep_accuracy.py [planted rwm5yr]

Every model has its default settings and the same three waves. Intervals are 95%, from resampling people.
"""

import sys
from pathlib import Path

import numpy as np

import panelproof as pp

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from deep import simulated

NETWORKS = list(pp.deep.ARCHITECTURES)


def show(title, board, metric, against):
    def cell(row, sign=""):
        value, low, high = (f"{row[metric + end]:{sign}.2f}" for end in ("", "_low", "_high"))
        return f"{value} [{low}, {high}]"

    gaps = [board.differences(name).set_index("model") for name in against]
    print(f"\n## {title}\n\n| Model | {metric.upper()} |", *(f"Less {name} |" for name in against))
    print("|---" * (2 + len(against)) + "|")
    for name, row in board.scores.set_index("model").iterrows():
        differences = [cell(gap.loc[name], "+") if name in gap.index else "" for gap in gaps]
        print("|", " | ".join([name, cell(row) if row["status"] == "ok" else row["note"], *differences]), "|")


def planted():
    panel = simulated.planted(5000, noise=5, missed=0.03, seed=100)
    models = ["glm", "boosting", *NETWORKS]
    board = pp.compare(
        panel, "visits", simulated.features_of(panel), models, split=pp.UnitSplit(0.3), history=3
    )
    show("A planted order-dependent signal, 5,000 people", board, "rmse", ["glm"])
    tested = panel.data[panel.data["id"].isin(board.predictions["unit"]) & (panel.data["wave"] == 4)]
    print(f"\nThe true mean has RMSE {np.sqrt(np.mean((tested['visits'] - tested['expected']) ** 2)):.2f}.")


def rwm5yr():
    features = ["hospvis", "age", "outwork", "female", "married", "kids", "hhninc", "educ", "self"]
    # This leaves 1988 with its outcome alone. As published, that year's hospvis is a copy of 1987's.
    panel = pp.datasets.load("rwm5yr").prepare_waves(
        "docvis", inputs=[1985, 1986, 1987], at=1988, features=features
    )
    for aim, metric in (("mean", "rmse"), ("median", "mae")):
        models = ["persistence", "glm", "gee", "glmm", "boosting", "gru", "cnn_gru"]
        board = pp.compare(panel, "docvis", features, models, split=pp.UnitSplit(5), history=3, aim=aim)
        title = f"Doctor visits in 1988, {panel.n_units:,} people, 5 folds, aiming at the {aim}"
        show(title, board, metric, ["gee", "glmm", "boosting"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planted, rwm5yr)}
    for name in sys.argv[1:] or parts:
        parts[name]()
