"""A column of dates is the period."""

import pandas as pd
import pytest

from tests.cli.commands import records, run

COUNTS = {"rewards": "s", "trials": "n"}
OPTIONS = "--rewards", "s", "--trials", "n"
# B is ahead in each week, and behind in the sums.
SIMPSON = (
    "date,variant,n,s\n2026-03-02,A,9000,900\n2026-03-02,B,1000,120\n"
    "2026-03-09,A,1000,20\n2026-03-09,B,9000,270\n"
)
DAYS = pd.date_range("2025-12-30", periods=4)


def dated(cells, name="when"):
    return f"{name},v,n,s\n" + "".join(f'"{x}",{arm},100,5\n' for x in cells for arm in "ab")


def periods(results):
    return results.context[results.period].cat.categories.tolist()


@pytest.mark.parametrize("options", [(), ("--factors", "variant")], ids=str)
def test_the_arm_that_leads_in_each_period_is_best(options):
    best = records("recommend", *OPTIONS, *options, text=SIMPSON).iloc[0]
    assert best["variant"] == "B"
    assert best["prob_best"] >= 0.85


def test_pooling_is_asked_for_or_said():
    best = records("recommend", *OPTIONS, "--period", "none", text=SIMPSON).iloc[0]
    assert (best["variant"], round(best["prob_best"], 3)) == ("A", 1)
    out = run("recommend", *OPTIONS, "--model", "bernoulli", text=SIMPSON).stdout
    assert "The bernoulli model has no periods, so the rows are pooled over 'date'" in out


def test_segments_and_periods_together(tmp_path):
    header, *rows = SIMPSON.splitlines()
    text = "\n".join([f"{header},arm", *(f"{row},{x}" for row in rows for x in "xy")])
    options = *OPTIONS, "--by", "arm", "--report", tmp_path / "r.html"
    table = records("recommend", *options, text=text)
    assert table.groupby("arm")["variant"].first().tolist() == ["B", "B"]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%y"),
        *("%y-%m-%d", "%d-%b-%y", "%d%b%Y", "%a, %B %d, %Y", "%d %B %Y", "%Y年%m月%d日"),
        *("%Y-%m-%dT23:59:01+09:00", "%Y-%m-%d 08:00", "%m/%d/%Y 3:04 PM", " %b %d, %Y, 10:00 "),
    ],
)
def test_spellings_of_dates(read, form):
    cells = [day.strftime(form) for day in DAYS[::-1]]
    assert periods(read(dated(cells), **COUNTS)) == list(DAYS.strftime("%Y-%m-%d"))


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", ["2 janv. 2026", "31 décembre 2025"], ["2025-12-31", "2026-01-02"]),
        ("x", ["1. März 2026", "1 de febrero de 2026"], ["2026-02-01", "2026-03-01"]),
        ("x", ["2026-W02", "2026-W01"], ["2025-12-29", "2026-01-05"]),
        ("x", ["2026-03", "2026-01", "2026-02"], ["2026-01-01", "2026-02-01", "2026-03-01"]),
        ("x", ["2-Jan", "30-Dec"], ["Dec 30", "Jan 02"]),
        ("x", ["31 stycznia 2026", "1 lutego 2026"], ["31 stycznia 2026", "1 lutego 2026"]),
        ("x", ["2026-01-01", "2026-01-02", "2026-01-04"], [f"2026-01-0{x}" for x in "1234"]),
        ("created_at", ["1767225600", "1767225700", "1767312000000"], ["2026-01-01", "2026-01-02"]),
        ("time", ["46023.25", "46023.5", "46024"], ["2026-01-01", "2026-01-02"]),
        ("Week", ["10", "9"], ["9", "10"]),
    ],
)
def test_other_periods(read, name, cells, expected):
    assert periods(read(dated(cells, name), **COUNTS)) == expected


@pytest.mark.parametrize(
    "cells",
    [["Set 1", "Set 2"], ["1999.10", "2000.11"], ["46023", "46024"], ["1767225600", "1767312000"]],
    ids=str,
)
def test_what_only_looks_like_a_date_is_a_factor(read, cells):
    assert list(read(dated(cells, "offer"), **COUNTS).levels) == ["offer", "v"]


def test_day_or_month(read):
    text = dated(["01/02/2026", "02/02/2026"])
    with pytest.raises(ValueError, match=r"'01/02/2026'.* --date-order dmy or --date-order mdy"):
        read(text, **COUNTS)
    assert periods(read(text, **COUNTS, date_order="mdy")) == ["2026-01-02", "2026-02-02"]
    assert periods(read(text, **COUNTS, date_order="dmy")) == ["2026-02-01", "2026-02-02"]
    assert read(text, **COUNTS, period="none").period is None
    assert periods(read(text, dated(["13/02/2026"]), **COUNTS))[0] == "2026-02-01"


def test_which_column_is_the_period(read):
    header, *rows = SIMPSON.splitlines()
    text = "\n".join([f"{header},sent", *(f"{x},2026-01-1{at}" for at, x in enumerate(rows))])
    with pytest.raises(ValueError, match=r"'date', 'sent' all hold dates.*--period COL"):
        read(text, **COUNTS)
    results = read(text, **COUNTS, period="sent")
    assert (results.period, list(results.levels)) == ("sent", ["variant"])
    results = read(SIMPSON, **COUNTS, factors=("variant", "date"))
    assert (results.period, results.levels.shape) == (None, (4, 2))
    constant = "\n".join([f"{header},exported", *(f"{x},2026-04-01" for x in rows)])
    assert read(constant, **COUNTS).period == "date"
    assert periods(read(dated(["early", "after"]), **COUNTS, period="when")) == ["early", "after"]


def test_the_date_of_a_purchase_is_no_period(read):
    text = "v,y,bought_on\na,1,2026-01-01\na,0,\nb,1,2026-01-02\nb,0,\n"
    results = read(text, rewards="y", factors=("v",))
    assert results.period is None
    assert "Too few cells of 'bought_on' are dates" in results.remarks[0]


@pytest.mark.parametrize(("cell", "message"), [("", "is empty"), ("2026-02-30", "no date")])
def test_a_bad_date_names_its_row(read, cell, message):
    with pytest.raises(ValueError, match=f"row 10: 'when' .*{message}"):
        read(dated([*DAYS.strftime("%Y-%m-%d"), cell]), **COUNTS)


def test_a_day_with_more_conversions_than_visitors():
    text = SIMPSON.replace("9000,270", "1.200E+03,270") + "2026-03-16,B,2,5\n"
    error = run("recommend", *OPTIONS, text=text, code=1).stderr
    assert "row 6: 's' holds '5'" in error
    assert "--period none" in error
    table = records("recommend", *OPTIONS, "--period", "none", text=text).set_index("variant")
    assert table.loc["B", ["pulls", "total"]].tolist() == [2202, 395]
    swapped = "--rewards", "n", "--trials", "s", "--period", "none"
    assert "right way round" in run("recommend", *swapped, text=text, code=1).stderr


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d+01:00", "%Y-%m-%d_10-30", "%Y-%m-%d/2026-02-01", "%Y-%m-%d - 2026-02-01"),
        *("%Y%m%d103000", "%d/%b/%Y:10:30:00 +0000", "%a %b %e 10:30:00 %Y"),
    ],
)
def test_the_stamps_of_logs_and_ranges_of_days(read, form):
    text = dated([day.strftime(form) for day in DAYS[::-1]], "sent_at")
    assert periods(read(text, **COUNTS)) == list(DAYS.strftime("%Y-%m-%d"))


def test_a_time_is_never_pooled_without_a_word(read):
    options, months = COUNTS | {"factors": ("v",)}, ["January", "December"]
    assert periods(read(dated(months, "Month"), **options)) == ["Dec 01", "Jan 01"]
    assert list(read(dated(months, "offer"), **COUNTS).levels) == ["offer", "v"]
    assert "--period" in read(dated(["3/2", "3/9"], "week_start"), **options).remarks[0]


def test_a_constant_date_needs_no_order(read):
    assert read(dated(["01/02/2026"]), **COUNTS).period is None
