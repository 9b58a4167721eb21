from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.figures import new_figure
from panelproof.report.page import Html, Listing, Page, Picture, Preformatted, Section
from support.leakage import simulate

HOSTILE = "<script>alert(1)</script> $x^{$"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_a_page_keeps_text_as_text_and_needs_no_other_file():
    frame = pd.DataFrame(
        {HOSTILE: [HOSTILE, None, "c"], "v": [1.23456, 1e-5, np.nan]}, index=pd.Index(list("abc"), name="key")
    )
    blocks = [
        HOSTILE,
        Listing(frame, HOSTILE, most=2),
        Preformatted(HOSTILE),
        Picture(new_figure(1, 1)[0], '"><script>'),
    ]
    page = Parsed(
        Page(HOSTILE, [Section(HOSTILE, [*blocks, Section("Inner", [Html("<em>safe</em>")])])]).html()
    )
    assert "script" not in page.tags and {"em", "h3", "pre", "img"} <= set(page.tags)
    assert page.text.count(HOSTILE) == 8
    assert {"key", "1.235", "1e-05", "1 more rows are not shown."} <= set(page.text)
    assert all(link.startswith(("data:image/png", "#")) for link in page.links)


def test_the_report_holds_the_scores_and_says_who_could_not_serve(board, tmp_path):
    html = board.report(tmp_path / "new" / "out.html", title=HOSTILE).read_text(encoding="utf-8")
    page = Parsed(html)
    score = board.scores.iloc[1]
    assert f"{score['rmse']:.3f} [{score['rmse_low']:.3f}, {score['rmse_high']:.3f}]" in page.text
    assert {"Optimism", "Paired differences", "Form against unit encoding", "Tuning"} <= set(page.text)
    assert "persistence cannot serve this split" in html and not {"script", "b"} & set(page.tags)


def test_several_splits_are_drawn_as_paired_bars(board):
    (axis,) = board.plot(model=["ols", "forest"], metric="r2").axes
    names = [label.get_text() for label in axis.get_yticklabels()]
    r2 = board.scores.pivot(index="split", columns="model", values="r2")[names]
    np.testing.assert_allclose([[bar.get_width() for bar in bars] for bars in axis.containers], r2)


@pytest.mark.parametrize(
    "kind",
    [
        "differences",
        "by",
        "errors",
        "predictions",
        "coverage",
        "intervals",
        "seeds",
        "trials",
        "outperformers",
        "clusters",
    ],
)
def test_plots_take_any_names(kind):
    data = simulate(units=8).assign(id=lambda d: HOSTILE + d["id"].astype(str)).rename(columns={"y": HOSTILE})
    models = {"persistence": "persistence", HOSTILE: "ridge"}
    board = pp.compare(
        pp.Panel(data, "id", "year"), HOSTILE, ["x"], models, split=pp.TimeSplit(2006), budget="small"
    )
    figure = board.plot(kind, model=HOSTILE, by="unit")
    figure.draw_without_rendering()
    assert figure.axes[0].has_data()


def test_a_board_with_no_scores_or_one_unit_still_reports(tmp_path):
    panel = pp.Panel(simulate(), "id", "year")
    board = pp.compare(panel, "y", models="persistence", split=pp.UnitSplit(2))
    assert (
        "cannot serve" in repr(board)
        and "cannot serve" in pp.load(board.save(tmp_path)).report(tmp_path / "a.html").read_text()
    )
    lone = pp.compare(panel.filter(panel.data["id"] == 0), "y", models=["drift"], split=pp.TimeSplit(2006))
    assert lone.scores["rmse"].notna().all() and lone.scores["rmse_low"].isna().all()
    assert [section.title for section in lone.sections()] == [
        "Scores",
        "Where the errors are",
        "Data and method",
    ]
