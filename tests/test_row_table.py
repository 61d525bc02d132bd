"""Tables of rows, against plain lists of pulls."""

import pickle

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from pmbandit.rows import RowTable
from tests.properties import efforts, for_all

pulls = st.tuples(st.integers(0, 2), st.sampled_from([0, 1.5]), st.sampled_from([0, 1, -2.5, 40]))
batches = st.tuples(st.lists(pulls, max_size=6), st.sampled_from([1, 30]))
steps = st.one_of(
    st.tuples(st.just("added"), batches, st.sampled_from([1, 1, 0.5])),
    st.tuples(st.just("totals"), pulls, st.integers(0, 9)),
    st.tuples(st.just("with_row"), pulls),
    st.tuples(st.sampled_from(["pooled", "fitted", "saved", "pickled"])),
)


def after(table, plain, name, *arguments):
    """Both after a step. A plain pull is an arm, an input, a reward, a weight and "is known"."""
    if name == "added":
        (some, times), fade = arguments
        new = np.array(some * times, float).reshape(-1, 3)
        table = table.added(new[:, 0].astype(int), new[:, 1:2], new[None, :, 2], fade)
        faded = [(*x[:3], x[3] * fade, x[4]) for x in plain]
        return table, faded + [(*x, times, False) for x in some]
    if name == "totals":
        (arm, x, _), trials = arguments
        ones, zeros = trials // 3, trials - trials // 3
        batch = np.array([[trials], [ones], [ones * zeros / max(trials, 1)]], float)
        table = table.added(np.array([arm]), np.array([[x]], float), batch, 1.0)
        return table, [*plain, (arm, x, 1, ones, False), (arm, x, 0, zeros, False)]
    if name == "with_row":
        ((arm, x, reward),) = arguments
        return table.with_row(arm, np.array([[x]]), reward), [*plain, (arm, x, reward, 1, False)]
    if name == "fitted":
        return table.fitted(), [(*x[:4], True) for x in plain]
    if name == "saved":
        return RowTable.empty(1, table.by_reward).restored(table.saved()), plain
    return table.pooled() if name == "pooled" else pickle.loads(pickle.dumps(table)), plain


def sums(arms, inputs, are_known, weights, totals, squares):
    cells = (4 * arms + 2 * (inputs > 0) + are_known).astype(int)
    return [np.bincount(cells, x, 12) for x in (weights, totals, squares)]


def assert_same(table, plain):
    n, total, squares, rows = table.snapshot()
    are_known = np.arange(len(n)) < rows.known
    found = sums(rows.arms, rows.inputs[:, 0], are_known, n, total, squares + total**2 / n)
    arms, inputs, rewards, weights, known = np.array(plain, float).reshape(-1, 5).T
    expected = sums(arms, inputs, known, weights, weights * rewards, weights * rewards**2)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    is_common = pd.notna(rows.rewards)
    assert is_common.all() or not table.by_reward
    np.testing.assert_allclose((rows.rewards * n)[is_common], total[is_common], atol=1e-8)


@efforts
def test_every_table_of_any_history_keeps_the_sums_of_its_own_pulls(effort):
    """Each step starts from the last table or from an earlier one, whose arrays it may share."""

    @for_all(60 * effort, st.booleans(), st.lists(st.tuples(st.integers(1, 2), steps), min_size=8))
    def _(by_reward, history):
        made = [(RowTable.empty(1, by_reward), [])] * 2
        for back, step in history:
            made.append(after(*made[-back], *step))
        for table, plain in made:
            assert_same(table, plain)
