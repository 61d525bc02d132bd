import os
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.reporting.findings import findings_of
from pmbandit.reporting.timeline import timeline_of
from pmbandit.reporting.wording import Digits, chance, share, short_names, text_of


class Page(HTMLParser):
    """A page's text, its tags, and the cells of the tables under each id."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.text, self.rows, self.id = source, set(), "", {}, None
        self.cells = None
        self.feed(source[source.index("<body>") :])

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.id = dict(attrs).get("id", self.id)
        if tag == "tr":
            self.rows.setdefault(self.id, []).append(cells := [])
            self.cells = cells
        elif tag in ("td", "th"):
            self.cells.append("")

    def handle_endtag(self, tag):
        if tag == "tr":
            self.cells[:], self.cells = [" ".join(x.split()) for x in self.cells], None

    def handle_data(self, data):
        self.text += data
        if self.cells:
            self.cells[-1] += data


@pytest.fixture
def page(tmp_path):
    def write(agent, **options):
        pmb.report(agent, tmp_path / "r.html", **options)
        found = Page((tmp_path / "r.html").read_text("utf-8"))
        assert not re.search(r"\b(nan|inf|None)\b", found.source)
        return found

    return write


def test_the_figures_are_those_of_the_beta_posteriors(rates, page):
    rows = page(rates([400, 460], 10_000, floor=0.1), control="a", interval=0.8).rows
    low, high = stats.beta(461, 9541).interval(0.8)
    assert rows["results"][1] == ["b", f"4.6% {low:.1%} to {high:.1%}", "", "10,000"]
    assert rows["lift"][1:] == [["b", "+15% +6% to +25%", "", "98%"]]
    assert rows["allocation"][1:] == [["b", "98%", "89%"], ["a control", "2%", "11%"]]


def test_under_a_goal_of_min_lower_is_better(rates, page):
    found = page(rates([171, 123], [900, 880], goal="min"), control="a")
    assert found.rows["lift"][1][1].startswith("-26%")
    assert found.rows["lift"][1][3] == ">99%"
    assert 'class="range better"' in found.source
    assert "A lower rate is better" in found.text


def test_a_prior_is_not_shown_as_a_finding(rates, page):
    agent = rates([10, 30, 0], [200, 200, 0])
    rows = page(agent, control="a").rows
    assert rows["results"][1] == ["c no data", "–", "", "0"]
    assert rows["lift"][1] == ["c no data", "–", "", "–"]
    assert "lift" not in page(agent, control="c").rows


def test_many_arms_are_folded(rates, page):
    found = page(rates(100 + np.arange(500) // 10, 2000, 500), control=0)
    assert len(found.rows["all"]) == 501
    assert [row[0] for row in found.rows["allocation"][-2:]] == [
        "0 control",
        "the other 489 together",
    ]
    assert len(found.source) < 200_000


def test_users_text_stays_text(seasons, awkward, page):
    text = "<img src=x>\x1b[2J\u202e\udc80"
    found = page(seasons, control="<b>", by="<i>", title=text, measure=text, notes=[text])
    assert found.tags.isdisjoint({"script", "img", "i", "u", "style"})
    assert {row[0] for row in found.rows["all"][1:]} == {"<b> control", *awkward[1:]}
    assert found.text.count(r"<img src=x>\x1b[2J\u202e\udc80") == 3


def test_levels_are_shown_without_the_escapes_of_their_labels(rates, page):
    found = page(rates([1, 2], 10, pmb.factorial(x=["a|b", "c\\"], y=["NA"])))
    assert [row[0] for row in found.rows["all"][1:]] == ["c\\ / NA", "a|b / NA"]


def test_the_arms_table_may_hold_anything(rates, page):
    arms = pd.DataFrame({"shop": ["x", None] * 2, "tags": [[1], [2], [3], [4]]}, list("abcd"))
    assert "(missing) 400 observations" in page(rates([1, 2, 3, 4], 200, arms), by="shop").text


def test_names_that_would_look_alike_are_numbered():
    long = ["x" * 100 + middle + "x" * 100 for middle in "ab"]
    assert len(set(short_names([*long, "1", "1", "a b", "a  b"]))) == 6
    assert short_names(["a", "b"]) == ["a", "b"]
    assert [text_of(x) for x in (pd.Timestamp("2026-03-01"), "", 1)] == ["2026-03-01", "''", "1"]


def test_numbers_claim_no_more_than_is_known():
    assert [chance(x) for x in (0, 0.5, 0.996, 1)] == ["<1%", "50%", ">99%", ">99%"]
    assert [share(x) for x in (0, 0.002, 0.995, 1)] == ["<0.1%", "0.2%", "99.5%", ">99.9%"]
    assert Digits.of([0.01], percent=True)(0.04567) == "4.6%"
    assert Digits.of([4000])(1234567) == "1,235,000"
    assert Digits.of([0.004])(10_000.00123) == "10,000.001"
    assert Digits.of([0.5], percent=True, signed=True)(-0.001) == "0%"


def test_a_segment_is_the_mean_over_its_visitors(seasons):
    found = seasons.read_with(lambda x: findings_of(x, None, 0.95, "<i>", None))
    for segment, level in zip(found.segments, seasons.inputs.fields[0].levels, strict=True):
        periods = seasons.inputs.fields[1].levels[:5]
        each = seasons.summary(context=pd.DataFrame({"period": periods, "<i>": level}))
        expected = each["mean"].to_numpy().reshape(5, -1).mean(axis=0)
        table = segment.ranking.table.sort_index()
        # Four standard errors of 4,000 draws with a standard deviation below 0.007.
        assert table["mean"].to_numpy() == pytest.approx(expected, abs=4 * 0.007 / 4000**0.5)
        assert (table["pulls"] == 5000).all()


def test_each_segment_has_its_own_allocation(seasons, page):
    rows = page(seasons, by="<i>").rows
    leaders = [(row[0], row[-1]) for row in rows["segments"] if len(row) == 4 and row[2] == ">99%"]
    assert leaders == [("=1+1", ">99.9%"), ("$x$", ">99.9%")]
    assert [row[-1] for row in rows["allocation"][1:3]] == ["50%", "50%"]


def test_the_timeline_shows_what_was_observed(seasons):
    found = seasons.read_with(lambda x: findings_of(x, "NA", 0.95, None, None))
    timeline = timeline_of(seasons, found, list(range(9)))
    assert [x.name for x in timeline.series[-2:]] == ["NA", "the other 4 together"]
    heights = np.array(re.findall(r" ([\d.]+)", timeline.series[1].line), float)
    low, high = timeline.results[:2]
    assert high - heights / 100 * (high - low) == pytest.approx(
        0.15 + 0.02 * np.arange(5), abs=1e-4
    )
    assert (timeline.marks[0], timeline.traffic.high) == ("NA", 20_000)


def test_a_ready_made_model_with_periods(page):
    days = pd.date_range("2026-03-02", periods=4, freq="7D")
    agent = pmb.ThompsonSampling(pmb.models.hierarchical(["A", "B"], periods=days), seed=1)
    weeks, trials = pd.DataFrame({"period": days[[0, 0, 1, 1]]}), [9000, 1000, 1000, 9000]
    agent.update(["A", "B"] * 2, [900, 120, 20, 270], trials=trials, context=weeks)
    found = page(agent)
    assert "from 2026-03-02 to 2026-03-09" in found.text
    assert "Observed rate" in found.text
    # Pooled over the weeks A looks far better, but B won in each.
    assert [row[:3] for row in found.rows["all"][1:]] == [
        ["B", "10,000", "3.9%"],
        ["A", "10,000", "9.2%"],
    ]


def test_a_number_is_cut_at_its_quartiles(page):
    visitors = pd.DataFrame({"age": np.arange(1.0, 1001)})
    agent = pmb.ThompsonSampling(pmb.models.linear(["a", "b"], context=visitors), seed=1)
    assert "no results yet" in page(agent, by="age", control="a").text
    arms, noise = np.tile(["a", "b"], 500), np.random.default_rng(1).normal(size=1000)
    agent.update(arms, np.where(arms == "a", 5, visitors["age"] / 100) + noise, context=visitors)
    found = page(agent, by="age", control="a")
    assert 'For "up to 250" and "over 250 to 500": "a" is the best option.' in found.text
    assert "may depend on age" in page(agent).text


def test_several_outcomes_and_a_constraint_that_differs_by_segment(page):
    with pm.Model(coords={"arm": ["low", "high"], "age": ["young", "old"]}) as model:
        arm, age = (pm.Data(f"{x}_idx", [0], dims="pull") for x in ("arm", "age"))
        helps, harms = (pm.Beta(x, 1, 1, dims=("arm", "age"))[arm, age] for x in ("helps", "harms"))
        pm.Bernoulli("response", helps, dims="pull")
        pm.Bernoulli("toxicity", harms, dims="pull")
        pm.Deterministic("mean_reward", helps, dims="pull")
        pm.Deterministic("admissible", harms < 0.3, dims="pull")
    agent = pmb.ThompsonSampling(model, min_admissible=0.1, seed=1)
    arms, ages = ["low", "high"] * 2, pd.DataFrame({"age": ["young"] * 2 + ["old"] * 2})
    agent.update(arms, {"response": [40, 100, 40, 100]}, trials=200, context=ages)
    assert "no results yet for some of the outcomes" in page(agent).text
    agent.update(arms, {"toxicity": [10, 20, 10, 120]}, trials=200, context=ages)
    found = page(agent, by="age", control="low")
    assert 'For "young": "high" is the best option. For "old": "low" is' in found.text
    assert found.rows["outcomes"][1:] == [
        ["low control", "20.0% of 400", "5.0% of 400"],
        ["high ruled out", "50.0% of 400", "35.0% of 400"],
    ]


def test_a_profit_is_no_rate(page):
    with pmb.models.bernoulli(["a", "b"]) as model:
        pm.Deterministic("mean_reward", model["rate"] * np.array([100, 50]), dims="arm")
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(["a", "b"], [1000, 1500], trials=10_000)
    assert page(agent).rows["all"][1][:4] == ["a", "10,000", "10.0%", "10.0 9.4 to 10.6"]


def test_improper_arms_and_no_data(page):
    agent = pmb.ThompsonSampling(pmb.models.normal(["a", "b"]), seed=1)
    assert [row[-1] for row in page(agent, control="a").rows["allocation"][1:]] == ["50%", "50%"]
    agent.update("a", [1.0, 2, 3, 4, 5])
    for control in "ab":
        found = page(agent, control=control)
        assert '"b" has not been tried yet' in found.text
        assert "Chance of being best" not in found.text


@pytest.mark.parametrize("agent", [pmb.UCB(["a", "b"]), pmb.LinUCB(["a", "b"], ["x"])], ids=repr)
def test_an_agent_without_a_model_gets_its_data(agent, page):
    page(agent)
    agent.update(["a", "b", "b"], [0, 1, 0], context={"x": 1} if agent.inputs else None)
    found = page(agent, control="a")
    assert "No verdict" in found.text
    assert found.rows["all"][1][:3] == ["b", "2", "0.500"]


def test_a_report_changes_no_decision(rates, page):
    read, unread = rates([4, 5], 100), rates([4, 5], 100)
    assert page(read).source == page(read).source
    assert read.select(50).tolist() == unread.select(50).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "c"}, "control must be one of 'a', 'b', not 'c'"),
        ({"control": ["a"]}, "control must be one of"),
        ({"by": "device"}, "by names 'device'"),
        ({"interval": 95}, "interval"),
        ({"available": ["c"]}, "unknown arm 'c'"),
    ],
)
def test_bad_input_writes_nothing(rates, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        pmb.report(rates([4, 5], 100), tmp_path / "r.html", **options)
    assert not any(tmp_path.iterdir())


def test_what_cannot_be_reported(rates, tmp_path):
    agent = rates([4, 5], 100)
    with pytest.raises(TypeError, match=r"pass its \.agent"):
        pmb.report(pmb.Profitable(agent, 0.1), tmp_path / "r.html")
    with pytest.raises(TypeError, match="not DataFrame"):
        pmb.report(agent.summary(), tmp_path / "r.html")
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        pmb.report(agent, tmp_path / "absent" / "r.html")


def test_a_failed_write_leaves_the_earlier_page(rates, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("the disk is full")

    (path := tmp_path / "r.html").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        pmb.report(rates([4, 5], 100), path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["earlier"]


def test_hillstroms_campaign(data, page):
    table = data("hillstrom_email.csv")
    model = pmb.models.hierarchical(table["segment"].unique(), context=table[["history_segment"]])
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(table["segment"], table["visits"], trials=table["customers"], context=table)
    found = page(agent, control="No E-Mail", by="history_segment")
    assert 'Stop: "Mens E-Mail" is the best option.' in found.text
    assert len(found.rows["segments"]) == 7 * 4
