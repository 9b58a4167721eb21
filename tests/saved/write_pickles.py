"""Writes pickles/. Run it with release 0.1.0 (commit 51b2d54) on the path, and no later one."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import panelproof as pp

HERE = Path(__file__).parent
TIMES = ("day", "zoned", "utc", "period", "date")


def columns_of_every_kind():
    data = pd.read_csv(HERE / "v1" / "data.csv")
    rows, day = np.arange(len(data)), pd.to_datetime(data["year"].astype(str))
    z, w = (data["x"] + np.sin(rows**2)).round(2), pd.Series(np.cos(rows**2)).round(2)
    return data.assign(
        z=z,
        w=w,
        day=day,
        zoned=day.dt.tz_localize("Europe/Paris"),
        utc=day.dt.tz_localize("UTC"),
        period=day.dt.to_period("Y"),
        date=day.dt.date,
        ranked=pd.Categorical(data["group"], list("cba"), ordered=True),
        band=pd.cut(w, 3),
        whole=data["y"].astype("Int64"),
        real=w.astype("Float64").mask(rows == 5),
        flag=(w > 0).astype("boolean"),
        arrow=z.astype("float64[pyarrow]"),
        text=data["group"].astype("string[python]"),
    ).rename(index="Patient {}".format)


def fits(data):
    def fit(estimator, formula, time="year", **options):
        panel = pp.Panel(data, unit="unit", time=time)
        return estimator(formula, panel, engine="python", verify=False, **options)

    yield "fepois", fit(pp.fepois, "y ~ x + I(-(w + 1) * z) | unit")
    yield "lsdv", fit(pp.lsdv, "y ~ x")
    yield "iv", fit(pp.feols, "y ~ w | unit | x ~ z")
    yield "kinds", fit(pp.feols, "whole ~ real + flag + arrow + text + band + ranked:x")
    yield "gee", fit(pp.gee, "y ~ x + ranked", "day", family="poisson")
    yield "glmm", fit(pp.glmm, "y ~ x + (1 | unit)")
    for time in TIMES:
        yield time, fit(pp.feols, f"y ~ l(x) + w | unit + {time}", time)


if __name__ == "__main__":
    data, numbers = columns_of_every_kind(), {}
    for at, (name, fit) in enumerate(fits(data)):
        fit.summary()
        numbers[name] = {"se": fit.se.tolist(), "predictions": fit.predict(data).tolist()[:16]}
        content = pickle.dumps(fit, protocol=(4, 2, 5)[at % 3])
        (HERE / "pickles" / f"{name}.pickle.gz").write_bytes(gzip.compress(content, mtime=0))
    (HERE / "pickles" / "numbers.json").write_text(json.dumps(numbers) + "\n")
