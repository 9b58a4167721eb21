"""One panel gives one fit, whatever holds it and however its ids are stored."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyreadstat
import pytest

import panelproof as pp
from panelproof.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")

LONG = 2**60
FORMULA = "y ~ x + g | home"
# Each makes the ids of people and of their homes from small numbers, with None for a gap.
ID_TYPES = {
    "small": (lambda k: k, pa.int32()),
    "long": (lambda k: LONG + k, pa.int64()),
    "at the limit": (lambda k: 2**53 - 3 + k, pa.int64()),
    "negative": (lambda k: -(2**63) + k, pa.int64()),
    "unsigned": (lambda k: 2**64 - 1 - k, pa.uint64()),
    "decimal": (lambda k: Decimal(LONG + k), pa.decimal128(38, 0)),
    "text": (lambda k: f"h{k}", pa.string()),
}


def simulate(seed, id_type="long"):
    """Columns as Arrow arrays, in shuffled rows, with one home unknown."""
    rng = np.random.default_rng(seed)
    person, year = np.divmod(rng.permutation(120), 4)
    home = person // 2
    effect = rng.normal(size=15)[home]
    x = effect + rng.normal(size=120)
    g = rng.choice(["north", "South", "east"], 120)
    y = x + (g == "north") + 3 * effect + rng.normal(size=120)
    spell, kind = ID_TYPES[id_type]
    homes = [None, *map(spell, home[1:].tolist())]
    people = pa.array(list(map(spell, person.tolist())), kind)
    return pa.table(
        {"id": people, "year": 2000 + year, "home": pa.array(homes, kind), "x": x, "g": g, "y": y}
    )


def by_hand(seed):
    """Least squares on a dummy for each home, with "east" as the reference."""
    rows = simulate(seed, "small").to_pandas().dropna()
    design = np.column_stack([rows.x, rows.g == "north", rows.g == "South", pd.get_dummies(rows.home)])
    coef = np.linalg.lstsq(design.astype(float), rows.y)[0]
    return pd.Series(coef[:3], ["x", "gnorth", "gSouth"])


def encoded(table, *names, how=pc.dictionary_encode):
    """In two chunks, each with an encoding of its own."""
    parts = [table[:50], table[50:]]
    return pa.concat_tables(
        pa.table({name: how(part[name]) if name in names else part[name] for name in part.column_names})
        for part in parts
    )


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def as_objects(table):
    return pd.DataFrame(table.to_pydict(), dtype=object)


def categorical_polars(table):
    return pl.from_arrow(table).with_columns(pl.col("g").cast(pl.Categorical))


FRAMES = {
    "arrow": lambda table: table,
    "arrow dictionaries": lambda table: encoded(table, "id", "home", "g"),
    "arrow runs": lambda table: encoded(table, "home", how=pc.run_end_encode),
    "polars": pl.from_arrow,
    "polars categorical": categorical_polars,
    "polars lazy": lambda table: categorical_polars(table).lazy(),
    "pandas on arrow": arrow_backed,
    "pandas on dictionaries": lambda table: arrow_backed(encoded(table, "id", "home", "g")),
    "pandas objects": as_objects,
}
FILES = {
    "arrow.parquet": pq.write_table,
    "polars.parquet": lambda table, path: categorical_polars(table).write_parquet(path),
    "pandas.parquet": lambda table, path: arrow_backed(table).set_index(["id", "home"]).to_parquet(path),
    "plain.csv": lambda table, path: as_objects(table).to_csv(path, index=False),
    "from_r.csv": lambda table, path: as_objects(table).to_csv(path, index=False, na_rep="NA"),
}


def fit(panel, **options):
    return pp.feols(FORMULA, panel, **{"cluster": "home", "engine": "python"} | options)


def check(panel, seed):
    found, plain = fit(panel), fit(pp.Panel(simulate(seed, "small").to_pandas(), "id", "year"))
    assert panel.n_units == 30 and found.verification.ok
    pd.testing.assert_series_equal(found.coef, by_hand(seed), check_names=False, rtol=1e-9)
    pd.testing.assert_series_equal(found.se, plain.se, rtol=1e-9)


@pytest.mark.parametrize(("seed", "id_type"), list(enumerate(ID_TYPES)))
@pytest.mark.parametrize("frame", FRAMES)
def test_every_frame_gives_one_fit(frame, seed, id_type):
    check(pp.Panel(FRAMES[frame](simulate(seed, id_type)), "id", "year"), seed)


@pytest.mark.parametrize(("seed", "id_type"), list(enumerate(ID_TYPES)))
@pytest.mark.parametrize("file", FILES)
def test_every_file_gives_one_fit(tmp_path, file, seed, id_type):
    FILES[file](simulate(seed, id_type), tmp_path / file)
    check(pp.read_panel(tmp_path / file, "id", "year"), seed)


def test_polars_integers_of_128_bits_in_both_engines():
    panel = pp.Panel(pl.from_arrow(simulate(0)).cast({"id": pl.Int128, "home": pl.Int128}), "id", "year")
    np.testing.assert_allclose(fit(panel, engine="r").coef, by_hand(0), rtol=1e-8)


@pytest.mark.parametrize(
    "held",
    [
        pd.arrays.ArrowExtensionArray,
        lambda homes: pd.arrays.ArrowExtensionArray(homes.dictionary_encode()),
        lambda homes: pd.arrays.FloatingArray(homes.to_numpy(), np.zeros(len(homes), dtype=bool)),
    ],
)
def test_nan_is_missing_in_every_kind_of_float(held):
    frame = simulate(0, "small").to_pandas()
    frame.loc[:9, "home"] = np.nan
    expected = fit(pp.Panel(frame.dropna(), "id", "year"))
    edited = pp.Panel(frame, "id", "year")
    frame["home"] = edited.data["home"] = held(pa.array(frame["home"].to_numpy()))
    for panel in (pp.Panel(frame, "id", "year"), edited):
        pd.testing.assert_frame_equal(fit(panel).tidy(), expected.tidy())
    assert len(pp.Panel(frame, "id", "year").drop_incomplete()) == 110
    with pytest.raises(DataError, match="'home' is empty in 10 rows"):
        pp.Panel(frame, "home", "year")


def test_a_declared_order_of_categories_is_kept(tmp_path):
    order = ["South", "north", "east"]
    enum = pl.from_arrow(simulate(0)).cast({"g": pl.Enum(order)})
    enum.write_parquet(tmp_path / "enum.parquet")
    from_pandas = simulate(0, "text").to_pandas().astype({"g": pd.CategoricalDtype(order)})
    from_pandas.to_parquet(tmp_path / "pandas.parquet")
    panels = [pp.Panel(frame, "id", "year") for frame in (enum, arrow_backed(enum.to_arrow()))]
    panels += [pp.read_panel(path, "id", "year") for path in tmp_path.iterdir()]
    for panel in panels:
        assert list(fit(panel).coef.index) == ["x", "gnorth", "geast"]


@pytest.mark.parametrize("frame", FRAMES)
def test_new_rows_find_their_own_long_id(frame):
    model = fit(pp.Panel(simulate(0), "id", "year"))
    small = simulate(0, "small").to_pandas()
    expected = fit(pp.Panel(small, "id", "year")).predict(small)
    assert np.isnan(expected).sum() == 1
    np.testing.assert_allclose(model.predict(FRAMES[frame](simulate(0))), expected, rtol=1e-9)


def test_ids_that_floats_have_rounded_are_refused_wherever_they_group(tmp_path):
    rounded = simulate(0).to_pandas()
    panel = pp.Panel(rounded, "id", "year")
    pyreadstat.write_dta(rounded.assign(id=rounded["id"] - LONG), tmp_path / "a.dta")
    single = simulate(0, "small").to_pandas().eval("id = id + 20_000_000").astype({"id": "float32"})
    for attempt in (
        lambda: fit(panel, cluster="id"),
        lambda: pp.feols("y ~ x", panel, cluster="home", engine="python"),
        lambda: pp.feols("y ~ x + factor(home)", panel, engine="python"),
        lambda: fit(pp.Panel(simulate(0), "id", "year")).predict(rounded),
        lambda: panel.dummies("home"),
        lambda: fit(pp.read_panel(tmp_path / "a.dta", "id", "year")),
        lambda: pp.read_panel(tmp_path / "a.dta", "id", "year", text="home"),
        lambda: pp.Panel(single, "id", "year"),
    ):
        with pytest.raises(DataError, match="more digits as floating-point numbers"):
            attempt()


def test_amounts_past_the_exact_floats_are_still_regressors():
    frame = simulate(0, "small").to_pandas().eval("x = x * 1e17")
    assert fit(pp.Panel(frame, "id", "year")).coef["x"] == pytest.approx(
        by_hand(0)["x"] / 1e17, rel=1e-9, abs=0
    )


@pytest.mark.parametrize("later", [pa.array([LONG + 2, None]), pa.array([7.0, None]), pa.array([None, None])])
def test_reshaping_keeps_long_ids(later):
    wide = {"id": [1, 2], "home_w1": [LONG, LONG + 1], "home_w2": later, "y_w1": [1, 2], "y_w3": [3, 4]}
    homes = pp.Panel.from_wide(pa.table(wide), "id").data["home"]
    assert sorted(homes.dropna().tolist()) == sorted([LONG, LONG + 1, *later.drop_null().to_pylist()])


@pytest.mark.parametrize("file", FILES)
def test_choosing_or_blanking_a_long_id_spares_its_neighbours(tmp_path, file):
    FILES[file](simulate(0), path := tmp_path / file)
    homes = simulate(0)["home"].drop_null().to_pylist()
    kept = pp.read_panel(path, "id", "year", where={"home": [LONG + 1, 0.5]})
    assert kept.data["home"].tolist() == [LONG + 1] * homes.count(LONG + 1)
    blanked = pp.read_panel(path, "id", "year", missing={"home": [LONG + 1, -9.0]})
    assert blanked.data["home"].dropna().tolist() == [home for home in homes if home != LONG + 1]
