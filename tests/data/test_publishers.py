import csv
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pycountry
import pytest

import panelproof as pp
from panelproof.data.countries import is_aggregate, to_iso3
from panelproof.errors import DataError

API = """\ufeff"Data Source","World Development Indicators",\r
\r
"Last Updated Date","2024-01-01",\r
\r
"Country Name","Country Code","Indicator Name","Indicator Code","2000","2001",\r
"Korea, Rep.","KOR","Beds (per 1,000)","SH.BED","1.125","2.5",\r
"Korea, Rep.","KOR","Beds, ""new"" ones","SH.BED.N","3","",\r
"World","WLD","Beds (per 1,000)","SH.BED","9","9",\r
"Kosovo","XKX","Beds (per 1,000)","SH.BED","","4",\r
"""
DATABANK = """Series Name,Series Code,Country Name,Country Code,2000 [YR2000],2001 [YR2001]
"Beds (per 1,000)",SH.BED,"Korea, Rep.",KOR,1.125,2.5
New beds,SH.BED.N,"Korea, Rep.",KOR,3,..
"Beds (per 1,000)",SH.BED,World,WLD,9,9
"Beds (per 1,000)",SH.BED,Kosovo,XKX,..,4
,,,,,
Data from database: World Development Indicators,,,,,
Last Updated: 01/01/2024,,,,,
"""
SERIES_ACROSS = """Time,Time Code,Country Name,Country Code,"Beds (per 1,000) [SH.BED]",New beds [SH.BED.N]
2000,YR2000,"Korea, Rep.",KOR,1.125,3
2001,YR2001,"Korea, Rep.",KOR,2.5,..
2000,YR2000,World,WLD,9,..
2000,YR2000,Kosovo,XKX,..,..
2001,YR2001,Kosovo,XKX,4,..
"""
DATABANK_LIST = """Country Name,Country Code,Series Name,Series Code,Time,Time Code,Value
"Korea, Rep.",KOR,"Beds (per 1,000)",SH.BED,2000,YR2000,1.125
"Korea, Rep.",KOR,"Beds (per 1,000)",SH.BED,2001,YR2001,2.5
"Korea, Rep.",KOR,New beds,SH.BED.N,2000,YR2000,3
World,WLD,"Beds (per 1,000)",SH.BED,2000,YR2000,9
Kosovo,XKX,"Beds (per 1,000)",SH.BED,2000,YR2000,..
Kosovo,XKX,"Beds (per 1,000)",SH.BED,2001,YR2001,4
"""
BEDS = pd.DataFrame(
    {
        "country": ["KOR", "KOR", "XKX", "XKX"],
        "country_name": ["Korea, Rep.", "Korea, Rep.", "Kosovo", "Kosovo"],
        "year": [2000, 2001, 2000, 2001],
        "SH.BED": [1.125, 2.5, np.nan, 4],
        "SH.BED.N": [3, np.nan, np.nan, np.nan],
    }
)
SDMX = (
    "STRUCTURE,STRUCTURE_ID,STRUCTURE_NAME,ACTION,REF_AREA,Reference area,FREQ,Frequency,MEASURE,Measure,"
    "SEX,Sex,TIME_PERIOD,Time period,OBS_VALUE,Observation value,OBS_STATUS,Observation status,"
    "UNIT_MULT,Unit multiplier\n"
    "DATAFLOW,X,Jobs,I,ISL,Iceland,A,Annual,EMP,Employed,F,Female,2010,,2.5,,A,Normal,3,Thousands\n"
    "DATAFLOW,X,Jobs,I,ISL,Iceland,A,Annual,EMP,Employed,_T,Total,2010,,5.5,,B,Break,3,Thousands\n"
    "DATAFLOW,X,Jobs,I,USA,United States,A,Annual,EMP,Employed,_T,Total,2010,,1.5,,A,Normal,6,Millions\n"
    "DATAFLOW,X,Jobs,I,OECD,OECD,A,Annual,EMP,Employed,_T,Total,2010,,9,,A,Normal,6,Millions\n"
)
OLD_OECD = """"LOCATION","INDICATOR","SUBJECT","MEASURE","FREQUENCY","TIME","Value","Flag Codes"
"AUS","CPI","TOT","IDX","A","2000",20.2,
"AUS","CPI","TOT","IDX","Q","2000-Q4",20.4,E
"AUS","CPI","TOT","IDX","Q","2001-Q1",20.5,
"OAVG","CPI","TOT","IDX","Q","2001-Q1",21,
"""
EUROSTAT = (
    "freq,unit,geo\\TIME_PERIOD\t2000 \t2001 \n"
    "A,PC,EL\t1.125 b\t: \nA,PC,NA\t: c\t2.250 ep\nA,NR,EL\t7 \t8 \nA,PC,EU27_2020\t9 \t9 \n"
)
WORLD_BANK = pytest.mark.parametrize(
    "text", [API, API.replace("\r\n", "\r"), DATABANK, SERIES_ACROSS, DATABANK_LIST], ids=range(5)
)


@WORLD_BANK
def test_world_bank_layouts(write, text):
    panel = pp.read_panel(write(text))
    pd.testing.assert_frame_equal(panel.data, BEDS)
    assert panel.labels["SH.BED"] == "Beds (per 1,000)"
    assert "Dropped 1 aggregate ('WLD')" in " ".join(panel.notes)
    assert pp.read_panel(write(text), keep_aggregates=True).keys.units.tolist() == ["KOR", "WLD", "XKX"]


@WORLD_BANK
def test_series_are_chosen_and_renamed(write, text):
    data = pp.read_panel(write(text), series={"beds": "SH.BED"}).data
    pd.testing.assert_frame_equal(data, BEDS.drop(columns="SH.BED.N").rename(columns={"SH.BED": "beds"}))
    assert pp.read_panel(write(text), series="SH.BED.N").data["SH.BED.N"].dropna().tolist() == [3]
    with pytest.raises(DataError, match="Did you mean 'SH.BED.N'"):
        pp.read_panel(write(text), series=["SH.BED.M"])


def test_where_and_the_names_of_the_keys(write):
    path = write(API)
    assert pp.read_panel(path, where={"country": "XKX", "year": 2001}).data["SH.BED"].tolist() == [4]
    assert list(pp.read_panel(path, where={"Indicator Code": "SH.BED"}).data)[3:] == ["SH.BED"]
    by_name = pp.read_panel(path, "Country Name", "t")
    assert list(by_name.data)[:3] == ["Country Name", "country_code", "t"]
    assert by_name.keys.units.tolist() == ["Korea, Rep.", "Kosovo"]
    with pytest.raises(DataError, match="all aggregates"):
        pp.read_panel(path, where={"Country Code": "WLD"})
    with pytest.raises(DataError, match="'x' in row 9"):
        pp.read_panel(write(API.replace('"4"', '"x"')), series="SH.BED")


def test_a_download_cut_short_is_refused_even_in_another_series(write):
    with pytest.raises(DataError, match="Row 10.*cut short"):
        pp.read_panel(write(API + '"Peru","PER","Other","SH.X","1"'), series="SH.BED")
    assert pp.read_panel(write(DATABANK.rstrip()), series="SH.BED").n_units == 2


def test_the_zip_as_downloaded_with_its_list_of_aggregates(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "API_SH.zip", "w") as archive:
        archive.writestr("Metadata_Indicator_API_SH.csv", "INDICATOR_CODE\nSH.BED\n")
        archive.writestr("API_SH.csv", API + '"A new group","QQQ","Beds","SH.BED","1","1",\r\n')
        archive.writestr(
            "Metadata_Country_API_SH.csv", '\ufeff"Country Code","Region",\n"KOR","Asia",\n"QQQ","",\n'
        )
    pd.testing.assert_frame_equal(pp.read_panel(path).data, BEDS)


def test_a_bulk_file_of_many_blocks_matches_pandas(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product(
        [[c.alpha_3 for c in pycountry.countries], [f"A.{k}" for k in range(30)]]
    )
    wide = pd.DataFrame(rng.normal(size=(len(rows), 15)), rows, range(2000, 2015))
    wide.rename_axis(["Country Code", "Indicator Code"]).sample(frac=1, random_state=0).to_csv(
        tmp_path / "b.csv"
    )
    data = pp.read_panel(tmp_path / "b.csv", series=["A.1", "A.29"]).data
    expected = wide.stack().unstack(1).sort_index()[["A.1", "A.29"]]
    np.testing.assert_array_equal(data[["A.1", "A.29"]], expected)


def test_sdmx_keeps_breakdowns_apart_and_scales_alike(write):
    panel = pp.read_panel(write(SDMX), flags=True)
    assert panel.data["EMP_T"].tolist() == [5500, 1_500_000]
    assert panel.data["EMP_F"].dropna().tolist() == [2.5]
    assert panel.labels == {"EMP_F": "Employed, Female (× 1,000)", "EMP_T": "Employed, Total"}
    assert panel.data["EMP_T_flag"].fillna("").tolist() == ["B", ""]
    assert pp.read_panel(write(SDMX), where={"Sex": "Female"}).data["EMP"].tolist() == [2.5]


def test_a_publisher_s_file_edited_by_hand(write):
    edited = SDMX.replace("\n", ",Checked\n").replace("2010", "2010.0")
    pd.testing.assert_frame_equal(pp.read_panel(write(edited)).data, pp.read_panel(write(SDMX)).data)
    with pytest.raises(DataError, match="'ISL', 'isl', which look like one"):
        pp.read_panel(write(SDMX.replace("USA", "isl")))
    with pytest.raises(DataError, match="holds '2.010'"):
        pp.read_panel(write(SDMX.replace("2010", "2.010")))


def test_sdmx_with_codes_alone(write):
    text = "DATAFLOW,LAST UPDATE,freq,unit,geo,TIME_PERIOD,OBS_VALUE,OBS_FLAG\n"
    text += "".join(
        f"X,1/1/24,A,PC,{geo},2000,1.5,\n" for geo in ("AT", "AT1", "AT11", "AT12", "EA20", "MT00")
    )
    assert pp.read_panel(write(text)).keys.units.tolist() == ["AT11", "AT12", "MT00"]


JOINED_SDMX = """DATAFLOW,REF_AREA: Reference area,FREQ: Frequency,MEASURE: Measure,SEX: Sex,\
TIME_PERIOD: Time period,OBS_VALUE,OBS_STATUS: Observation status,UNIT_MULT: Unit multiplier
O:X(1.0),ISL: Iceland,A: Annual,EMP: Employed,F: Female,2010,2.5,A: Normal,3: Thousands
O:X(1.0),ISL: Iceland,A: Annual,EMP: Employed,_T: Total,2010,5.5,B: Break,3: Thousands
O:X(1.0),USA: United States,A: Annual,EMP: Employed,_T: Total,2010,1.5,,6: Millions
O:X(1.0),OECD: OECD,A: Annual,EMP: Employed,_T: Total,2010,9,A: Normal,6: Millions
"""


@pytest.mark.parametrize(
    "text",
    [
        JOINED_SDMX,
        JOINED_SDMX.replace(": ", ":"),
        JOINED_SDMX.replace("OBS_VALUE", "OBS_VALUE: Observation value").replace("2010", "2010: 2010"),
    ],
    ids=range(3),
)
def test_sdmx_with_codes_and_labels_in_one_cell(write, text):
    expected = pp.read_panel(write(SDMX), flags=True)
    panel = pp.read_panel(path := write(text), flags=True)
    pd.testing.assert_frame_equal(panel.data, expected.data)
    assert (panel.labels, panel.notes) == (expected.labels, expected.notes)
    for where in ({"SEX": "F"}, {"Sex": "Female"}, {"SEX: Sex": ["F: Female"]}):
        assert pp.read_panel(path, where=where).data["EMP"].tolist() == [2.5]


def test_joined_headers_as_keys_read_a_plain_table(write):
    keys = ("REF_AREA: Reference area", "TIME_PERIOD: Time period")
    panel = pp.read_panel(write(JOINED_SDMX), *keys, where={"SEX: Sex": "_T: Total"})
    assert panel.data["OBS_VALUE"].tolist() == [5.5, 1.5]


@pytest.mark.parametrize("seed", range(4))
def test_data360_attributes_split_no_series_wherever_they_stand(tmp_path, seed):
    rows = pd.DataFrame(
        {
            "STRUCTURE": "datastructure",
            "FREQ": "A",
            "REF_AREA": ["KEN", "KEN", "PER", "PER", "WLD"],
            "INDICATOR": "WB_BEDS",
            "SEX": ["F", "F", "F", "M", "F"],
            "UNIT_MEASURE": "PT",
            "COMP_BREAKDOWN_1": "_Z",
            "TIME_PERIOD": [2000, 2001, 2000, 2000, 2000],
            "DATABASE_ID": "WB_WDI",
            "DATA_SOURCE": ["DHS", "MICS", "CENSUS", "CENSUS", ""],
            "DECIMALS": [1, 2, 1, 1, 1],
            "COMMENT_OBS": ["", "Revised", "", "", ""],
            "OBS_VALUE": [1.5, 2.25, 3.5, 4.5, 9],
            "REF_AREA_LABEL": ["Kenya", "Kenya", "Peru", "Peru", "World"],
            "INDICATOR_LABEL": "Beds",
            "DATA_SOURCE_LABEL": ["A survey", "Another", "Census", "Census", ""],
        }
    )
    rows = rows.sample(frac=1, axis="columns", random_state=seed) if seed else rows
    rows.to_csv(path := tmp_path / "WB_BEDS.csv", index=False)
    panel = pp.read_panel(path)
    assert panel.data.fillna(0).to_dict("list") == {
        "country": ["KEN", "KEN", "PER"],
        "country_name": ["Kenya", "Kenya", "Peru"],
        "year": [2000, 2001, 2000],
        "WB_BEDS_F": [1.5, 2.25, 3.5],
        "WB_BEDS_M": [0, 0, 4.5],
    }
    assert "Beds" in panel.labels["WB_BEDS_F"]
    rows.assign(TIME_PERIOD=2000).drop(columns=["DECIMALS", "COMMENT_OBS"]).to_csv(path, index=False)
    with pytest.raises(DataError, match="two different values.*differ in DATA_SOURCE"):
        pp.read_panel(path)


@pytest.mark.parametrize(("code", "label"), [("", "_LABEL"), ("_ID", "_NAME")])
def test_data360_with_years_across(tmp_path, code, label):
    (path := tmp_path / "WB_BEDS_WIDEF.csv").write_text(
        f"DATABASE_ID,FREQ{code},REF_AREA{code},REF_AREA{label},INDICATOR{code},INDICATOR{label},SEX{code},"
        "UNIT_MULT,OBS_STATUS,2000,2001\n"
        "WB,A,KEN,Kenya,WB_BEDS,Beds,F,0,A,1.5,\n"
        "WB,A,KEN,Kenya,WB_BEDS,Beds,F,0,E,,2.25\n"
        "WB,A,PER,Peru,WB_BEDS,Beds,F,3,A,3.5,4\n"
        "WB,A,PER,Peru,WB_BEDS,Beds,M,3,A,4.5,\n"
        "WB,A,WLD,World,WB_BEDS,Beds,F,0,A,9,9\n"
    )
    panel = pp.read_panel(path, flags=True)
    assert panel.data.drop(columns="WB_BEDS_M_flag").astype(object).fillna("").to_dict("list") == {
        "country": ["KEN", "KEN", "PER", "PER"],
        "country_name": ["Kenya", "Kenya", "Peru", "Peru"],
        "year": [2000, 2001, 2000, 2001],
        "WB_BEDS_F": [1.5, 2.25, 3500, 4000],
        "WB_BEDS_M": ["", "", 4.5, ""],
        "WB_BEDS_F_flag": ["", "E", "", ""],
    }
    assert panel.labels["WB_BEDS_M"] == "Beds, M (× 1,000)"


OWID = Path(__file__).with_name("owid.csv")


@pytest.mark.parametrize(
    "options",
    [{}, {"unit": "Entity", "time": "Year"}, {"unit": "Code", "time": "Year"}, {"columns": "Rate"}],
)
def test_our_world_in_data_s_aggregates_go(options):
    rows = pd.read_csv(OWID)
    panel = pp.read_panel(OWID, **options)
    assert panel.n_units == 60
    assert panel.data["Rate"].tolist() == rows["Rate"][rows["Code"].str.len() == 3].tolist()
    assert "Dropped 16 aggregates" in panel.notes[0]
    assert pp.read_panel(OWID, **options, keep_aggregates=True).n_units == 76


def test_aggregates_are_known_by_name_where_the_codes_were_deleted(tmp_path):
    pd.read_csv(OWID).drop(columns="Code").replace("Aruba", "Atlantis").to_csv(
        tmp_path / "a.csv", index=False
    )
    panel = pp.read_panel(tmp_path / "a.csv", "Entity", "Year")
    assert panel.n_units == 60
    assert panel.notes[-1] == "Kept 1 unit not known as a country or as an aggregate: 'Atlantis'."


def test_our_world_in_data_s_other_entities(write):
    more = "Scotland,,2019,1\nKosovo,,2019,1\nUSSR,OWID_USS,2019,1\nSomaliland,OWID_SML,2019,1\nSSA,WB_SSA,2019,1\n"
    panel = pp.read_panel(write(OWID.read_text() + more), "Code")
    assert panel.data["Code"].tolist()[120:] == ["XKX", "OWID_USS", "OWID_SML"]
    assert "Dropped 1 other uncoded unit ('Scotland')" in panel.notes[1] and "'Somaliland'" in panel.notes[2]
    assert pp.read_panel(OWID, where={"Entity": ["World", "Africa"]}).n_units == 2
    states = "Entity,Code,Year,y\nOhio,,2019,1\nUtah,,2019,2\nUnited States,USA,2019,3\n"
    assert pp.read_panel(write(states)).n_units == 3
    with pytest.raises(DataError, match="'Code' is empty"):
        pp.read_panel(write(states), "Code")


def test_oecd_stat_layout(write):
    text = (
        "VAR,Variable,COU,Country,YEA,Year,Unit Code,Unit,PowerCode Code,PowerCode,Value,Flag Codes,Flags\n"
        "BEDS,Hospital beds,AUT,Austria,2000,2000,NB,Number,0,Units,7.5,,\n"
    )
    assert pp.read_panel(write(text)).data.iloc[0].tolist() == ["AUT", "Austria", 2000, 7.5]


def test_frequencies_are_never_mixed(write):
    with pytest.raises(DataError, match="mixes the frequencies 'A', 'Q'.*where={'FREQUENCY': 'A'}"):
        pp.read_panel(write(OLD_OECD))
    panel = pp.read_panel(write(OLD_OECD), where={"FREQUENCY": "Q"})
    assert (panel.time, panel.data["CPI"].tolist(), str(panel.keys.grid)) == (
        "period",
        [20.4, 20.5],
        "1 quarter",
    )
    both = "freq,geo\\TIME_PERIOD\t2000 \t2000-Q1 \t2000-Q2 \nA,AT\t3 \t: \t: \nQ,AT\t: \t1 \t2 \n"
    assert pp.read_panel(write(both), where={"freq": "Q"}).data["value"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        API + '"Kosovo","XKX","Beds","SH.BED","","5",\n',
        DATABANK_LIST + "Kosovo,XKX,Beds,SH.BED,2001,YR2001,5\n",
    ],
)
def test_two_values_for_one_cell_are_never_averaged(write, text):
    with pytest.raises(DataError, match=r"SH.BED has two different values for \(XKX, 2001\)"):
        pp.read_panel(write(text))


def test_codes_that_spell_one_name_stay_two_series(write):
    data = pp.read_panel(write("a,b,geo\\time\t2000\nX_Y,Z,AT\t1\nX,Y_Z,AT\t2\n")).data
    assert sorted(data.iloc[0, 2:]) == [1, 2]


def test_eurostat_flags_and_namibia(write):
    panel = pp.read_panel(write(EUROSTAT, "estat.tsv"), flags=True)
    assert panel.data["country"].tolist() == ["EL", "EL", "NA", "NA"]
    np.testing.assert_array_equal(panel.data["PC"], [1.125, np.nan, np.nan, 2.25])
    np.testing.assert_array_equal(panel.data["NR"], [7, 8, np.nan, np.nan])
    assert panel.data["PC_flag"].fillna("").tolist() == ["b", "", "c", "ep"]


def test_no_country_is_taken_for_an_aggregate():
    for country in pycountry.countries:
        for spelling in (country.alpha_2, country.alpha_3, country.name):
            assert not is_aggregate(spelling) and to_iso3(spelling) == country.alpha_3


def test_real_world_bank_names_and_aggregates(real_data):
    listed = pd.read_csv(real_data / "wdi_country_metadata.csv")
    for code, name, aggregate in listed[["Country Code", "Country Name", "is_aggregate"]].to_numpy():
        assert is_aggregate(code) == is_aggregate(name) == aggregate, name
        assert to_iso3(name) == to_iso3(code) == (None if aggregate else code), name


@pytest.mark.parametrize(
    "pattern",
    ["exports/API_*.csv", "exports/*_Data.csv", "exports/P_Data*.xlsx", "wdi_life_expectancy_wide.csv"],
)
def test_real_world_bank_files(real_data, pattern):
    (path,) = real_data.glob(pattern)
    if path.suffix == ".xlsx":
        wide = pd.read_excel(path, engine="openpyxl", na_values="..")
    else:
        wide = pd.read_csv(
            path, skiprows=4 * ("API" in pattern), na_values="..", float_precision="round_trip"
        )
    listed = pd.read_csv(real_data / "wdi_country_metadata.csv")
    wide = wide[wide["Country Code"].isin(listed["Country Code"][~listed["is_aggregate"]])]
    years = wide.set_index(list(wide.columns[[1, 3]])).filter(regex=r"^\d{4}")
    expected = (
        years.rename(columns=lambda name: int(name[:4])).stack(future_stack=True).unstack(1).sort_index()
    )
    panel = pp.read_panel(path)
    found = panel.data.set_index(["country", "year"]).drop(columns="country_name")
    pd.testing.assert_frame_equal(found, expected, check_names=False, rtol=1e-15, atol=0)
    assert panel.n_units == 217 and {"XKX", "CHI", "NAM"} <= set(panel.keys.units)


@pytest.mark.parametrize(
    ("pattern", "keys", "value", "name"),
    [
        ("OECD.*.csv", ["REF_AREA", "TIME_PERIOD"], "OBS_VALUE", "INM_{GESTATION_THRESHOLD}"),
        ("DP_LIVE*.csv", ["LOCATION", "TIME"], "Value", "{INDICATOR}"),
    ],
)
def test_real_oecd_files(real_data, pattern, keys, value, name):
    (path,) = (real_data / "exports").glob(pattern)
    rows = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    expected = {(r[keys[0]], int(r[keys[1]]), name.format(**r)): float(r[value]) for r in rows if r[value]}
    data = pp.read_panel(path).data.set_index(["country", "year"]).select_dtypes(float)
    assert data.stack().dropna().to_dict() == expected


@pytest.mark.parametrize(("file", "name"), [("estat_sdg_13_10.tsv", "{2}_{3}"), ("tps00001.tsv", "{0}")])
def test_real_eurostat_files(real_data, file, name):
    path = real_data / "exports" / file
    (_, *years), *rows = (line.split("\t") for line in path.read_text("utf-8").splitlines())
    expected = {
        (key.split(",")[-1], int(year), name.format(*key.split(","))): float(cell.split()[0])
        for key, *cells in rows
        for year, cell in zip(years, cells, strict=True)
        if len(key.split(",")[-1]) == 2 and ":" not in cell
    }
    assert pp.read_panel(path).data.set_index(["country", "year"]).stack().dropna().to_dict() == expected


def test_real_wdi_file_has_the_second_study_s_complete_rows(real_data):
    complete = pp.read_panel(real_data / "wdi_life_expectancy_wide.csv").drop_incomplete()
    assert (len(complete), complete.n_units) == (1746, 168)
