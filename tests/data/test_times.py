"""Every spelling of time, against lags looked up in the list of times that made the panel."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar
from pandas.tseries.offsets import FY5253, CustomBusinessDay, FY5253Quarter, LastWeekOfMonth

import panelproof as pp
from panelproof.data.timegrid import TimeGrid
from panelproof.errors import DataError, OptionError
from support.panels import ENGINES

FILES = Path(__file__).parent / "times"


def parts(spell, in_a_year, years=range(2001, 2007)):
    return [spell(year, part) for year in years for part in range(1, in_a_year + 1)]


def weeks(spell, lengths):
    return [spell(year, week) for year, length in lengths.items() for week in range(1, length + 1)]


def dates(freq, periods=40, start="2015-01-01", tz=None):
    return pd.date_range(start, periods=periods, freq=freq, tz=tz)


def in_iso(times):
    return [time.isoformat() for time in times]


def packed(year, part):
    return year * 100 + part


EPI_WEEKS, ISO_WEEKS = {2014: 53, 2015: 52, 2016: 52}, {2014: 52, 2015: 53, 2016: 52}
SHIFTS = dates("8h", 60, "2021-03-20 06:00").tz_localize("Europe/Berlin")
CALENDARS = {
    "years": list(range(1990, 2020)),
    "biennial": list(range(1970, 2020, 2)),
    "decimal quarters": parts(lambda year, part: year + (part - 1) / 4, 4),
    "2001.01": parts(lambda year, part: year + part / 100, 12),
    "2001.01 in single precision": np.float32(parts(lambda year, part: year + part / 100, 12)),
    "2001.01 as text": parts("{}.{:02}".format, 12),
    "2001.10 beside 2001.1": parts("{}.{}".format, 12),
    "2001-1 months": parts("{}-{}".format, 12),
    "2001-1 quarters": parts("{}-{}".format, 4),
    "1/2001 quarters": parts("{1}/{0}".format, 4),
    "200101 quarters": parts(packed, 4),
    "20011 halves": parts(lambda year, part: year * 10 + part, 2, range(2001, 2015)),
    "2001.1 halves": parts(lambda year, part: year + part / 10, 2, range(2001, 2015)),
    "2001-1 halves": parts("{}-{}".format, 2, range(2001, 2015)),
    "epi weeks": weeks(packed, EPI_WEEKS),
    "epi weeks without a week 53": weeks(packed, {2015: 52, 2016: 52}),
    "epi weeks as text": weeks("{}-W{:02}".format, EPI_WEEKS),
    "ISO weeks": weeks(packed, ISO_WEEKS),
    "2015w1": weeks("{}w{}".format, ISO_WEEKS),
    "2015-53": weeks("{}-{:02}".format, ISO_WEEKS),
    "2015.53": weeks(lambda year, week: year + week / 100, ISO_WEEKS),
    "days of the year": [int(day) for day in dates("D", start="2015-12-10").strftime("%Y%j")],
    "business days": dates("B", 60),
    "business days as text": list(dates("B", 60).strftime("%Y-%m-%d")),
    "Sunday to Thursday": dates(CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"), 60),
    "Monday to Saturday": dates(CustomBusinessDay(weekmask="1111110"), 60),
    "trading days": dates(CustomBusinessDay(calendar=USFederalHolidayCalendar()), 200),
    "last Fridays": dates(LastWeekOfMonth(weekday=4)),
    "third Wednesdays": dates("WOM-3WED"),
    "last business days": dates("BME"),
    "every four weeks": dates("28D", 12),
    "fiscal years near January's end": dates(FY5253(weekday=5, startingMonth=1, variation="nearest"), 25),
    "fiscal years near December's end": dates(FY5253(weekday=5, startingMonth=12, variation="nearest"), 25),
    "fiscal quarters": dates(FY5253Quarter(weekday=5, startingMonth=12, variation="nearest")),
    "4-4-5 months": pd.Timestamp("2015-01-03") + pd.to_timedelta(np.cumsum([28, 28, 35] * 10), unit="D"),
    "Fridays, or Thursday": dates("W-FRI") - pd.to_timedelta(1 * (np.arange(40) % 13 == 5), unit="D"),
    "days with offsets": in_iso(dates("D", start="2021-03-10", tz="Europe/London")),
    "months with offsets": in_iso(dates("MS", tz="Europe/London")),
    "weeks with offsets": in_iso(dates("W", 60, tz="America/New_York")),
    "hours with offsets": in_iso(dates("h", start="2021-10-30 12:00", tz="Europe/Berlin")),
    "datetimes with offsets": [
        datetime.datetime.fromisoformat(day) for day in in_iso(dates("D", 40, "2021-03-10", "Europe/Berlin"))
    ],
    "local midnights in UTC": dates("D", 300, "2021-03-10", "Europe/London").tz_convert("UTC"),
    "shifts by the local clock": SHIFTS,
    "shifts with offsets": in_iso(SHIFTS),
}
DECLARED = {
    "countdown": ["t-4", "t-3", "t-2", "t-1"],
    "fiscal months": [*range(7, 13), *range(1, 7)],
    "fiscal years": ["FY96", "FY97", "FY98", "FY99", "FY00", "FY01"],
    "dates that could have the day first": ["01/02/2001", "01/03/2001", "01/04/2001"],
    "terms": parts(lambda year, part: year * 10 + part, 3),
}
UNCLEAR = {
    "summers": ([f"{year}-0{month}" for year in range(2001, 2005) for month in (6, 7, 8)], "month"),
    "no Augusts": ([month for month in dates("MS", 48) if month.month != 8], "month"),
    "three terms": (parts(lambda year, part: year * 10 + part, 3), "quarter"),
    "January to April, or quarters": (parts("{}-{:02}".format, 4, (2001, 2002)), "month"),
    "13 periods": (parts(packed, 13, (2001, 2002)), "week"),
    "52 weeks in a year of 53": (parts(packed, 52, (2020, 2021)), "week"),
    "two-digit years and months": (parts(packed, 12, (96, 97)), 1),
    "opening hours": ([hour for hour in dates("h", 240) if 9 <= hour.hour < 17], "hour"),
    "three days a week": ([day for day in dates("D", 60) if day.weekday() in (0, 2, 4)], "day"),
    "flu seasons": ([week for week in dates("W", 220) if not 5 <= week.month <= 9], "week"),
}


def simulate(times, seed=0, without=()):
    """Shuffled rows with holes. `place` is the time's position in the list, and `lagged` is x one place before."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(5, len(times)))
    seen = rng.random(x.shape) < 0.85
    seen[0] = True
    seen[:, list(without)] = False
    unit, place = rng.permutation(np.argwhere(seen)).T
    lagged = np.where((place > 0) & seen[unit, place - 1], x[unit, place - 1], np.nan)
    y = np.nan_to_num(lagged) + rng.normal(size=len(unit))
    t = pd.Series(times).take(place).reset_index(drop=True)
    return pd.DataFrame({"id": unit, "t": t, "place": place, "x": x[unit, place], "lagged": lagged, "y": y})


def assert_right_lags(panel, engine="python"):
    fit = pp.feols("y ~ l(x)", panel, vcov="iid", engine=engine, verify=False)
    rows = panel.data.dropna(subset="lagged")
    assert fit.nobs == len(rows)
    assert fit.coef["l(x)"] == pytest.approx(np.polyfit(rows["lagged"], rows["y"], 1)[0], rel=1e-9)


def one_unit(times, **options):
    return pp.Panel(pd.DataFrame({"id": 1, "t": times}), "id", "t", **options)


def last_trained(frame, origin):
    ((train, _),) = pp.TimeSplit(origin).split(pp.Panel(frame, "id", "t"))
    return frame["place"].iloc[train].max()


@pytest.mark.parametrize("name", CALENDARS)
def test_lags_follow_the_calendar(name):
    frame = simulate(CALENDARS[name])
    panel = pp.Panel(frame, "id", "t")
    assert panel.keys.periods.tolist() == frame["place"].tolist()
    assert_right_lags(panel)
    few = pickle.loads(pickle.dumps(panel)).filter(frame["place"].isin([3, 9]))
    assert few.keys.periods.tolist() == few.data["place"].tolist()
    assert last_trained(frame, CALENDARS[name][9]) == 9


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CALENDARS)
def test_a_period_that_every_unit_skipped_stays_a_gap(name, seed):
    times = CALENDARS[name]
    skipped = np.random.default_rng([seed, len(name)]).integers(3, 9)
    frame = simulate(times, seed, without=[skipped])
    keys = pp.Panel(frame, "id", "t").keys
    assert keys.periods.tolist() == frame["place"].tolist()
    assert not keys.grid.doubt


@pytest.mark.parametrize("name", CALENDARS)
def test_the_times_after_the_panel_lie_on_its_grid(name):
    grid = one_unit(CALENDARS[name]).keys.grid
    ahead = len(CALENDARS[name]) + np.arange(7)
    assert grid.periods(grid.times_at(ahead)).tolist() == ahead.tolist()


def test_the_times_after_the_panel():
    def following(times):
        return one_unit(times).keys.grid.times_at(len(times) + np.arange(2)).astype(str).tolist()

    assert following([2000, 2005]) == ["2010.0", "2015.0"]
    assert following(["2000Q3", "2000Q4"]) == ["2001-01-01", "2001-04-01"]
    assert following(dates("B", 9, "2021-03-01")) == ["2021-03-12", "2021-03-15"]


@pytest.mark.parametrize(
    "times",
    [
        [*range(1990, 1998), *range(1999, 2020, 2)],
        [2000, 2001, 2003, 2004, 2006, 2007],
        [*range(1950, 2020, 5), 2019],
        [1, 2, 4, 5, 6, 7, 8, 9],
        [0, 1, 2, 4, 8, 12, 24, 52],
        [2001, 2002, 2011, 2012],
    ],
)
def test_uneven_surveys_keep_their_gaps(times):
    keys = one_unit(times).keys
    assert (keys.periods + times[0]).tolist() == times
    assert not keys.grid.doubt


@pytest.mark.parametrize(
    "times",
    [dates("SMS"), pd.Timestamp("2015-01-03") + pd.to_timedelta(np.cumsum([28] * 12 + [35] + [28] * 9), "D")],
)
def test_nearly_even_dates_are_consecutive(times):
    assert_right_lags(pp.Panel(simulate(times), "id", "t"))


def test_a_later_date_keeps_its_distance_from_nearly_even_ones():
    halves = dates("SMS", 30)
    assert one_unit(halves[:20]).keys.grid.periods(halves[[20, 29]]).tolist() == [20, 29]


def test_weekends_that_may_be_empty_by_chance_are_gaps():
    days = [0, 1, 2, 4, 6, 7, 8, 9, 11, 13, 14, 15, 19, 20]
    assert one_unit(dates("D", start="2001-01-01")[days]).keys.periods.tolist() == days


def test_every_other_quarter_is_one_step():
    assert_right_lags(pp.Panel(simulate(parts(lambda year, half: year * 10 + 2 * half - 1, 2)), "id", "t"))


def test_holidays_are_gaps_on_request_and_a_long_closure_always():
    days = pd.bdate_range("2021-01-04", "2021-12-31")
    christmas = days[days != "2021-12-24"]
    assert (one_unit(christmas).n_gaps, one_unit(christmas, step="business day").n_gaps) == (0, 1)
    assert "skipping 1 holiday" in repr(one_unit(christmas))
    assert one_unit(days[days.month != 7]).n_gaps == 22


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_order_wins(name):
    labels = DECLARED[name]
    frame = simulate(pd.Categorical(labels, labels, ordered=True))
    assert_right_lags(pp.Panel(frame, "id", "t"))
    assert_right_lags(pp.Panel(frame, "id", "t", step="waves"))
    assert last_trained(frame, labels[1]) == 1
    ((train, _),) = pp.TimeSplit(labels[1]).split(frame, groups=frame["t"])
    assert frame["place"].iloc[train].max() == 1


def test_a_declared_order_comes_from_polars_and_keeps_true_distances():
    labels = DECLARED["fiscal years"]
    frame = pl.DataFrame({"id": 1, "t": pl.Series(labels[::-1], dtype=pl.Enum(labels))})
    assert pp.Panel(frame, "id", "t").keys.periods.tolist() == [5, 4, 3, 2, 1, 0]
    assert one_unit(pd.Categorical([2000, 2001, 2003], ordered=True)).n_gaps == 1
    with pytest.raises(OptionError, match="declared order"):
        one_unit(pd.Categorical(labels, labels, ordered=True), step=2)


@pytest.mark.parametrize("name", UNCLEAR)
def test_unclear_times_refuse_a_lag_until_the_step_is_given(name):
    times, step = UNCLEAR[name]
    panel = pp.Panel(simulate(times), "id", "t")
    assert "step not clear" in repr(panel)
    assert pp.feols("y ~ x | id + t", panel, engine="python", verify=False).nobs > 0
    assert last_trained(panel.data, times[4]) == 4
    with pytest.raises(DataError, match=f"step='waves'.*step={step!r}"):
        assert_right_lags(panel)
    assert_right_lags(panel.with_step("waves"))
    with_gaps = panel.with_step(step).keys
    assert not with_gaps.grid.doubt
    assert with_gaps.periods.max() >= len(times)


@pytest.mark.parametrize(
    "use",
    [
        lambda panel, **how: pp.feols("y ~ d(x)", panel.filter(panel.data["place"] < 3), **how),
        lambda panel, **how: pp.feols("y ~ x", panel, vcov="DK", **how),
        lambda panel, **how: pp.feols("y ~ x", panel, **how).with_vcov("NW"),
        lambda panel, **how: pp.feols("y ~ x", panel, **how).lag_check(),
        lambda panel, **how: pp.gee("y ~ x", panel, corstr="ar1", **how),
        lambda panel, **how: pp.compare(panel, "y", ["l(x)"], ["ols"], split=pp.RollingSplit(1)),
    ],
)
def test_whatever_counts_steps_refuses_unclear_times(use):
    with pytest.raises(DataError, match="step="):
        use(pp.Panel(simulate(UNCLEAR["summers"][0]), "id", "t"), engine="python", verify=False)


@pytest.mark.parametrize("name", ["countdown", "fiscal years"])
def test_text_that_may_run_backwards_needs_its_order(name):
    labels = DECLARED[name]
    panel = pp.Panel(simulate(labels), "id", "t")
    for use in (assert_right_lags, lambda panel: list(pp.TimeSplit(labels[1]).split(panel))):
        with pytest.raises(DataError, match="step="):
            use(panel)
    assert_right_lags(panel.with_step(labels))


def test_weeks_of_no_known_calendar_follow_one_another_on_request():
    panel = pp.Panel(simulate(parts("{}-W{:02}".format, 53, (2017, 2018))), "id", "t")
    with pytest.raises(DataError, match="step="):
        assert_right_lags(panel)
    assert_right_lags(panel.with_step("waves"))


def test_a_step_says_what_the_number_after_the_year_counts():
    assert one_unit(parts("{}-{:02}".format, 4), step="quarter").n_gaps == 0
    assert one_unit([20011, 20012, 20021], step="quarter").keys.periods.tolist() == [0, 1, 4]
    assert one_unit(["2001-1", "2001-4", "2002-1"], step="month").keys.periods.tolist() == [0, 3, 12]
    assert one_unit(dates("30min", 3), step=pd.Timedelta(minutes=15)).keys.periods.tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("name", "origin", "last"),
    [
        ("2001-1 quarters", "2001-03", "2001-1"),
        ("2001-1 quarters", 2002, "2002-4"),
        ("2001-1 months", 2002, "2002-12"),
        ("20011 halves", "2002-12-31", 20022),
        ("last business days", 201503, pd.Timestamp("2015-03-31")),
        ("last business days", "2015-03-15", pd.Timestamp("2015-02-27")),
        ("business days", "2015-01-11", pd.Timestamp("2015-01-09")),
        ("fiscal years near January's end", "2018-01-31", pd.Timestamp("2017-01-28")),
        ("fiscal years near December's end", 2015, pd.Timestamp("2016-01-02")),
        ("hours with offsets", "2021-10-30 18:00", "2021-10-30T18:00:00+02:00"),
        ("hours with offsets", "2021-10-31 18:00", "2021-10-31T18:00:00+01:00"),
        ("hours with offsets", "2021-10-30 18:00Z", "2021-10-30T20:00:00+02:00"),
        ("shifts by the local clock", "2021-03-30 12:00Z", pd.Timestamp("2021-03-30 14:00+02:00")),
    ],
)
def test_a_split_trains_up_to_its_origin_and_no_further(name, origin, last):
    assert last_trained(simulate(CALENDARS[name]), origin) == list(CALENDARS[name]).index(last)


@pytest.mark.parametrize("as_text", [False, True])
def test_an_origin_is_read_in_the_panels_time_zone(as_text):
    frame = pd.read_csv(FILES / "hours-in-berlin.csv")
    if not as_text:
        frame["t"] = pd.to_datetime(frame["t"], utc=True).dt.tz_convert("Europe/Berlin")
    split = pp.TimeSplit("2021-06-01 12:00")
    rows = pp.compare(pp.Panel(frame, "id", "t"), "y", [], ["persistence"], split=split).predictions
    assert len(rows) == 55
    assert np.sqrt(np.mean((rows["actual"] - rows["predicted"]) ** 2)) == pytest.approx(1.191436, abs=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["2001.01", "trading days", "fiscal quarters"])
def test_both_engines_get_the_inferred_periods(name, engine):
    assert_right_lags(pp.Panel(simulate(CALENDARS[name]), "id", "t"), engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("file", "freq"), [("quarters.sav", "QS"), ("months.sav", "MS")])
def test_spss_periods_are_dates(file, freq, engine):
    panel = pp.read_panel(FILES / file, "id", "t")
    assert panel.keys.times.tolist() == dates(freq, 6, "2014-01-01").tolist()
    panel = panel.assign(lagged=panel.data.groupby("id")["x"].shift())
    assert panel.data["lagged"].count() == 20
    assert_right_lags(panel, engine)


def test_spss_weeks_are_dates_and_keep_their_missing_values(tmp_path):
    days = dates("7D", 3, "2014-01-01")
    seconds = [(day.date() - datetime.date(1582, 10, 14)).days * 86400.0 for day in days]
    frame = pd.DataFrame({"id": 1, "t": seconds, "since": [seconds[0], np.nan, 0]})
    forms = {"t": "WKYR10", "since": "MOYR8"}
    pyreadstat.write_sav(frame, tmp_path / "w.sav", variable_format=forms, missing_ranges={"since": [0]})
    data = pp.read_panel(tmp_path / "w.sav", "id", "t").data
    assert data["t"].tolist() == days.tolist()
    assert data["since"].isna().tolist() == [False, True, True]


def test_eurostats_unknown_week_is_set_aside(write):
    wide = pp.read_panel(FILES / "eurostat-week-99.tsv")
    assert (wide.n_units, wide.n_periods, wide.n_gaps) == (3, 5, 0)
    rows = "AT,2020-W53,1\nAT,2020-W99,2\nAT,2021-W01,3\n"
    sdmx = pp.read_panel(write("geo,TIME_PERIOD,OBS_VALUE\n" + rows))
    own = pp.read_panel(write("geo,week,value\n" + rows.lower()), "geo", "week")
    assert sdmx.data["value"].tolist() == own.data["value"].tolist() == [1, 3]
    assert all("set aside '2020-w99'" in " ".join(panel.notes).lower() for panel in (wide, sdmx, own))


@pytest.mark.parametrize("name", [name for name in CALENDARS if "single" not in name])
def test_a_text_file_gives_the_same_periods(name, write):
    frame = simulate(CALENDARS[name])
    panel = pp.read_panel(write(frame[["id", "t", "place"]].to_csv(index=False)), "id", "t")
    assert panel.keys.periods.tolist() == panel.data["place"].tolist()


@pytest.mark.parametrize(
    ("fields", "time", "period"),
    [
        ({"clock": "month", "origin": 24012.0, "spelt": ("2001-1", "2001-4", "2002-1")}, "2002-2", 13),
        ({"clock": "month", "origin": 24012.0, "step": 3.0, "spelt": (20011, 20012, 20021)}, 20022, 5),
        ({"clock": "number", "origin": 201452.0}, 201501, 49),
        ({"clock": "day", "origin": 0.0, "spelt": ("1970-01-02T00:00+01:00",)}, "1970-01-03T00:00+01:00", 1),
    ],
)
def test_a_grid_saved_with_fewer_fields_reads_times_as_it_did(fields, time, period):
    grid = TimeGrid.__new__(TimeGrid)
    vars(grid).update(fields)
    assert grid.periods(pd.Index([time])).tolist() == [period]
