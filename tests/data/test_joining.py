from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.data.countries import to_iso3
from panelproof.errors import DataError


def make(units, times, name, **options):
    rows = pd.MultiIndex.from_product([units, times], names=[f"{name}_unit", f"{name}_time"]).to_frame(
        index=False
    )
    return pp.Panel(
        rows.assign(**{name: np.arange(len(rows))}), *rows.columns, labels={name: name.upper()}, **options
    )


@pytest.mark.parametrize(
    "others",
    [
        ["GRC", "GBR", "XKX", "NAM", "CIV"],
        ["GR", "GB", "XK", "NA", "CI"],
        ["Greece", "United Kingdom", "Kosovo", "Namibia", "Cote d’Ivoire"],
    ],
)
def test_countries_match_across_publishers(others):
    joined = make(["EL", "UK", "XK", "NA", "CI"], [2000], "a").join(make(others, [2000], "b"))
    assert joined.data["a_unit"].tolist() == ["GRC", "GBR", "XKX", "NAM", "CIV"]
    assert joined.data["b"].tolist() == joined.data["a"].tolist()
    assert joined.join_report.unmatched.empty and joined.labels == {"a": "A", "b": "B"}


def test_the_report_lists_what_did_not_match():
    joined = make(["AT", "EL"], [2000, 2001], "a").join(make(["AUT", "USA"], [2001, 2002], "b"), how="inner")
    report = joined.join_report
    assert (report.matched, len(report.unmatched), len(joined)) == (1, 6, 1)
    assert (report.left_only_units, report.right_only_units) == (("EL",), ("USA",))
    assert (report.left_only_times, report.right_only_times) == ((2000,), (2002,))
    assert "1 unit only on the right: 'USA'." in joined.notes


@pytest.mark.parametrize("how", ["outer", "inner", "left"])
def test_joins_match_pandas(how):
    rng = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product(
        [2**53 + np.arange(20), range(2000, 2008)], names=["id", "t"]
    ).to_frame(index=False)
    left, right = (cells.sample(90, random_state=seed).assign(x=rng.normal(size=90)) for seed in (1, 2))
    found = pp.Panel(left, "id", "t").join(pp.Panel(right, "id", "t"), how).data
    expected = left.merge(right, how, ["id", "t"], suffixes=("", "_right"))
    pd.testing.assert_frame_equal(
        *(frame.sort_values(["id", "t"], ignore_index=True) for frame in (found, expected))
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([2000, 2001], pd.to_datetime(["2001-12-31", "2002-12-31"])),
        ([2000, 2001], ["2001", "2002"]),
        (["2000Q4", "2001Q1"], ["2001-Q1", "2001-Q2"]),
        (["2000Q4", "2001Q1"], pd.to_datetime(["2001-03-31", "2001-06-30"])),
        ([200012, 200101], ["2001M01", "2001M02"]),
        (["w1", "w2"], ["w2", "w3"]),
    ],
)
def test_times_match_however_they_are_written(left, right):
    joined = make([7], left, "a").join(make(["7"], right, "b"))
    np.testing.assert_array_equal(joined.data[["a", "b"]], [[0, np.nan], [1, 0], [np.nan, 1]])
    assert joined.keys.periods.tolist() == [0, 1, 2]


def test_states_are_not_taken_for_countries():
    joined = make(["AL", "CA", "DE"], [2000], "a").join(make(["CA", "DE", "GA"], [2000], "b"))
    assert joined.keys.units.tolist() == ["AL", "CA", "DE", "GA"]


def test_the_left_step_is_kept():
    joined = make([1], [2000, 2001, 2002], "a").join(make([1], [2000, 2002], "b"), "inner")
    assert joined.n_gaps == 1
    assert make([1], [5, 8], "a", step="waves").join(make([1], [8, 9], "b")).n_gaps == 0


@pytest.mark.parametrize(
    ("units", "times", "words"),
    [
        (["AUT"], ["2000Q1", "2000Q2"], "years and the right quarters"),
        (["AUT"], [1990], "no row in common"),
        (["Turkey", "Türkiye", "Austria"], [2000], "are one country, TUR"),
    ],
)
def test_joins_that_would_mislead_are_refused(units, times, words):
    with pytest.raises(DataError, match=words):
        make(["AT"], [2000, 2001], "a").join(make(units, times, "b"))


def test_real_files_of_three_publishers(real_data):
    people, deaths, doctors = (
        pp.read_panel(next((real_data / "exports").glob(pattern))) for pattern in ("tps*", "OECD*", "API*")
    )
    joined = people.join(deaths).join(doctors)
    assert joined.join_report.left_only_units == ("FXX",)
    kosovo = joined.data.set_index(["country", "year"]).loc["XKX", 2010]
    assert (kosovo["JAN"], kosovo["country_name"]) == (2_208_107, "Kosovo")


@pytest.mark.parametrize("kind", ["int64", "uint64", "Int64", "UInt64", "uint64[pyarrow]", "str", object])
def test_long_ids_match_exactly_across_types(kind):
    ids = [2**60 + k for k in range(4)]
    left = pd.DataFrame({"id": ids[:3], "t": 1, "home": ids[1:]})
    right = pd.DataFrame({"id": pd.Series(ids[1:]).astype(kind), "t": 1, "b": [1, 2, 3]})
    panel = pp.Panel(left, "id", "t").join(pp.Panel(right, "id", "t"))
    assert list(map(int, panel.join_report.unmatched["unit"])) == [ids[0], ids[3]]
    joined = panel.data
    assert list(map(int, joined["id"])) == ids
    assert joined["home"].dropna().tolist() == ids[1:] and joined["b"].fillna(0).tolist() == [0, 1, 2, 3]


def test_short_ids_as_floats_join_long_ones():
    joined = make([7, 2**60, 2**60 + 1], [1], "a").join(make([7.0], [1], "b"))
    assert joined.data["a_unit"].tolist() == [7, 2**60, 2**60 + 1] and joined.join_report.matched == 1


def test_the_penn_world_table_s_names_match_our_world_in_data_s():
    here = Path(__file__).parent
    left = pp.read_panel(here / "names_pwt.csv", "country", "year")
    right = pp.read_panel(here / "names_owid.csv", "Entity", "Year")
    joined = left.join(right, how="left")
    assert joined.n_units == 28 and joined.join_report.unmatched.empty
    assert joined.data["country"].unique().tolist()[:6] == ["HKG", "MAC", "COD", "LAO", "PSE", "TZA"]
    assert joined.data["b"].tolist() == right.data["b"].tolist()


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("COG", ["Congo", "Congo, Rep.", "Republic of Congo"]),
        ("COD", ["Congo, Dem. Rep.", "DR Congo", "D.R. of the Congo", "Congo, Dem. Rep. of the"]),
        ("KOR", ["Korea, Rep.", "Republic of Korea", "Korea (Rep. of)"]),
        ("PRK", ["D.P.R. of Korea", "Korea, Dem. People's Rep.", "Dem. People's Republic of Korea"]),
        ("CHN", ["China (People's Republic of)", "China, P.R.: Mainland"]),
        ("HKG", ["China, Hong Kong SAR", "Hong Kong SAR, China", "China, P.R.: Hong Kong"]),
        ("VCT", ["St. Vincent & Grenadines", "Saint Vincent and the Grenadines"]),
        ("VIR", ["Virgin Islands (U.S.)", "United States Virgin Islands"]),
        (None, ["Virgin Islands", "Zanzibar", "Sudan (Former)", "Republic of", "the"]),
    ],
)
def test_names_match_in_any_order_and_abbreviated(code, names):
    assert [to_iso3(name) for name in names] == [code] * len(names)
