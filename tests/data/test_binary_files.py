import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata

import panelproof as pp
from panelproof.errors import DataError, LimitError
from support.workbooks import write_ods, write_xlsb

PLAIN = pd.DataFrame(
    {"id": ["007", "007", "Öl"], "year": [2000, 2001, 2000], "y": [1.234, np.nan, 3], "g": ["a", "b", "a"]}
)
WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.set_index(["id", "year"]).to_parquet(path),
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "rds": lambda frame, path: rdata.write_rds(
        path, frame.astype({"id": "string[python]", "g": "string[python]"})
    ),
}
HEALTH = {1: "Excellent", 2: "Good", 3: "Fair", 4: "Poor", -1: "Don't know", 8: "Refusal"}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_panel(tmp_path, suffix):
    WRITERS[suffix](PLAIN, path := tmp_path / f"data.{suffix}")
    pd.testing.assert_frame_equal(pp.read_panel(path, "id", "year").data, PLAIN, check_exact=True)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(DataError, match="Cannot read"):
        pp.read_panel(path, "id", "year")


@pytest.fixture(params=["dta", "sav"])
def survey(request, tmp_path):
    def read(values, labels, **options):
        frame = pd.DataFrame({"id": range(len(values)), "wave": 1, "x": np.array(values, dtype=float)})
        path = tmp_path / f"survey.{request.param}"
        WRITERS[request.param](
            frame, path, column_labels={"x": "Health"}, variable_value_labels={"x": labels}
        )
        return pp.read_panel(path, "id", "wave", **options)

    return read


def test_labelled_codes_are_categories_in_the_order_of_the_codes(survey):
    panel = survey([4, 1, 2, -1, 8], HEALTH)
    assert panel.data["x"].cat.categories.tolist() == ["Excellent", "Good", "Poor"]
    assert panel.data["x"].dropna().tolist() == ["Poor", "Excellent", "Good"]
    assert (panel.labels["x"], panel.value_labels["x"]) == ("Health", HEALTH)
    assert "Blanked 2 values labelled as no answer" in " ".join(panel.notes)


def test_no_response_within_a_scale_may_be_an_outcome(survey):
    labels = {0: "No response", 1: "Partial response", 2: "Full response"}
    assert survey([0, 1, 2], labels).data["x"].tolist() == list(labels.values())
    assert survey([0, 1], labels).data["x"].tolist() == [0, 1]
    scale = {0: "Worst", 10: "Best", 11: "Don't know"}
    assert survey([0, 3, 4, 7, 10, 11], scale).data["x"].dropna().tolist() == [0, 3, 4, 7, 10]


def test_options_for_labelled_codes(survey):
    assert survey([4, 1, 8], HEALTH, codes="x").data["x"].dropna().tolist() == [4, 1]
    assert survey([4, 1, 8], HEALTH, codes=True, keep_nonresponse=True).data["x"].tolist() == [4, 1, 8]
    assert survey([4, 1, 8], HEALTH, where={"x": "Poor"}).data["id"].tolist() == [0]
    assert survey([1, 2], {1: "Other", 2: "Other"}).data["x"].nunique() == 2


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 1, 1], {0: "No", 1: "Yes"}),
        ([0, 3, 7, 10], {0: "Worst", 10: "Best"}),
        ([-5, -2, 3, 5], {-5: "Left", 5: "Right"}),
        ([40, 60, 99], {99: "99 or older"}),
        ([1, 2, 3], {1: "1", 2: "2", 3: "3 or more"}),
        ([0, 3, 5], {0: "Missing no teeth"}),
    ],
)
def test_labelled_amounts_stay_numbers(survey, values, labels):
    assert survey(values, labels).data["x"].tolist() == values


@pytest.mark.parametrize("code", [-3, 998])
def test_an_unexplained_code_among_amounts_is_refused(survey, code):
    values, labels = [21.5, 30, code], {code: "Filtered"}
    with pytest.raises(DataError, match=rf"{code} \('Filtered'\).*missing={{'x': \[{code}\]}}"):
        survey(values, labels)
    assert survey(values, labels, missing={"x": [code]}).data["x"].dropna().tolist() == [21.5, 30]
    assert survey(values, labels, codes="x").data["x"].tolist() == values


def test_missing_values_that_spss_and_stata_declare(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3], "wave": 1, "x": [2.5, 97, -1]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", missing_ranges={"x": [{"lo": 90, "hi": 99}, -1]})
    labels = {"x": {"a": "Moved away"}}
    tagged = frame.assign(x=[2.5, "a", "b"])
    pyreadstat.write_dta(
        tagged, tmp_path / "a.dta", missing_user_values={"x": ["a", "b"]}, variable_value_labels=labels
    )
    for name in ("a.sav", "a.dta"):
        np.testing.assert_array_equal(
            pp.read_panel(tmp_path / name, "id", "wave").data["x"], [2.5, np.nan, np.nan]
        )


@pytest.mark.parametrize("form", ["td", "tm", "tq", "th", "ty"])
def test_stata_dates(tmp_path, form):
    dates = pd.to_datetime(["1959-01-01", "2001-01-01"])
    pd.DataFrame({"id": 1, "t": dates}).to_stata(
        tmp_path / "a.dta", convert_dates={"t": form}, write_index=False
    )
    assert pp.read_panel(tmp_path / "a.dta", "id", "t").data["t"].tolist() == (
        [1959, 2001] if form == "ty" else list(dates)
    )


def test_an_rds_file_saved_by_r():
    """survey.R, beside the file, made it."""
    panel = pp.read_panel(Path(__file__).with_name("survey.rds"), "id", "date")
    data = panel.data
    assert data["id"].tolist() == [1, 2, 3]
    assert data["date"].tolist() == list(pd.to_datetime(["2001-01-01", "2001-02-01", "2001-03-01"]))
    assert data["size"].dropna().tolist() == ["large", "small"]
    assert data["size"].cat.categories.tolist() == ["small", "large"]
    assert data["health"].dropna().tolist() == ["Poor", "Good"]
    assert data["town"].dropna().tolist() == ["Köln", "Bern"]
    assert data["seen"][0] == pd.Timestamp("2001-01-01 00:30", tz="Europe/Berlin")
    np.testing.assert_array_equal(data[["visits", "smokes"]].T, [[3, np.nan, 0], [1, 0, np.nan]])
    assert panel.labels == {"health": "Self-rated health"}


def test_an_rds_file_without_a_data_frame(tmp_path):
    rdata.write_rds(tmp_path / "a.rds", np.arange(3.0))
    with pytest.raises(DataError, match="does not hold a data frame"):
        pp.read_panel(tmp_path / "a.rds", "id", "year")


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_with_titles_markers_and_a_footer(tmp_path):
    day = datetime.date(2001, 2, 1)
    rows = [
        ["Sales"],
        [],
        ["id", "day", "x"],
        [1, day, 1.234],
        [2, day, ".."],
        [3, day, "2,5"],
        ["Source: us"],
    ]
    data = pp.read_panel(workbook(tmp_path / "a.xlsx", About=[["Read me"]], Data=rows), "id", "day").data
    assert data["id"].tolist() == [1, 2, 3] and (data["day"] == pd.Timestamp(day)).all()
    np.testing.assert_array_equal(data["x"], [1.234, np.nan, 2.5])


def test_text_in_a_sheet_is_not_guessed(tmp_path):
    for cell, words in (("1.234", "decimal="), ("twelve", "'twelve' in row 3")):
        path = workbook(tmp_path / "a.xlsx", Data=[["id", "t", "x"], [1, 1, 0.5], [2, 1, cell]])
        with pytest.raises(DataError, match=words):
            pp.read_panel(path, "id", "t")


def test_two_fitting_sheets_ask_which(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Men=[["id", "t"], [1, 1]], Women=[["id", "t"], [2, 1]])
    with pytest.raises(DataError, match="'Men', 'Women'. Choose one with sheet="):
        pp.read_panel(path, "id", "t")
    for sheet in ("women", 3):
        assert pp.read_panel(path, "id", "t", sheet=sheet).data["id"].tolist() == [2]


def test_small_files_that_unpack_to_large_tables_are_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(LimitError, match="row 1,048,576 and column 16,384"):
        pp.read_panel(tmp_path / "far.xlsx", "id", "t")
    pd.DataFrame({"id": np.zeros(10**6), "t": 0}).to_parquet(tmp_path / "zeros.parquet")
    with pytest.raises(LimitError):
        pp.read_panel(tmp_path / "zeros.parquet", "id", "t", max_mb=10)


@pytest.mark.parametrize(("suffix", "write"), [("ods", write_ods), ("xlsb", write_xlsb)])
def test_a_stray_cell_is_found_before_the_sheet_is_loaded(tmp_path, suffix, write):
    cells, path = {(0, 0): "id", (0, 1): "t", (1, 0): 7, (1, 1): 2001}, tmp_path / f"a.{suffix}"
    write(path, cells)
    assert pp.read_panel(path, "id", "t", max_mb=1).data.to_dict("list") == {"id": [7], "t": [2001]}
    for row, column, max_mb in [(2**20, 2**14, 10**7), (5000, 200, 10)]:
        write(path, cells | {(row - 1, column - 1): 1})
        with pytest.raises(
            LimitError, match=f"a.{suffix}, with cells out to row {row:,} and column {column:,}"
        ):
            pp.read_panel(path, "id", "t", max_mb=max_mb)


def test_sequences_that_r_saves_in_a_few_bytes():
    path = Path(__file__).with_name("sequences.rds")
    with pytest.raises(LimitError, match="unpacked"):
        pp.read_panel(path, "id", "t", max_mb=0.1)
    data = pp.read_panel(path, "id", "t").data
    assert data.id.tolist() == list(range(1, 501)) and data.t.tolist() == list(range(2500, 2000, -1))
    assert data.name.tolist() == list(range(1, 501)) and data.long.iloc[-1] == 3_000_000_499


def test_long_ids_in_stata_floats_are_refused(tmp_path):
    ids = np.float32([20_000_001, 20_000_003, 20_000_004])
    frame = pd.DataFrame({"id": ids, "row": np.float32([1, 2, 3]), "t": [1, 2, 3], "y": [1.0, 2, 4]})
    frame.to_stata(path := tmp_path / "a.dta", write_index=False)
    with pytest.raises(DataError, match="8 or more digits"):
        pp.read_panel(path, "id", "t")
    panel = pp.read_panel(path, "row", "t")
    assert panel.data.id.tolist() == ids.tolist()
    with pytest.raises(DataError, match="8 or more digits"):
        pp.feols("y ~ t", panel, cluster="id")


def test_real_stata_and_spss_files(real_data):
    states = pp.read_panel(real_data / "exports/fatality.dta", "state", "year")
    expected = pd.read_stata(real_data / "exports/fatality.dta")
    assert states.data["state"].tolist() == expected["state"].tolist()
    np.testing.assert_array_equal(states.data.iloc[:, 1:], expected.iloc[:, 1:].astype(float))
    assert states.labels["unrate"] == "Unemployment Rate"
    world = pp.read_panel(real_data / "exports/gapminder.sav", "country", "year")
    assert (len(world), world.n_units, str(world.keys.grid)) == (1704, 142, "5")
    assert world.data.iloc[0, :4].tolist() == ["Afghanistan", "Asia", 1952, 28.801]
