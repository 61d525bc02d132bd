import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb


def test_the_last_factor_varies_fastest_and_levels_keep_their_order():
    arms = pmb.factorial(colour=["red", "blue"], layout=3)
    assert arms.index.tolist() == ["red|0", "red|1", "red|2", "blue|0", "blue|1", "blue|2"]
    assert pmb.design_matrix(arms).columns.tolist() == [
        "Intercept",
        "colour[blue]",
        "layout[1]",
        "layout[2]",
    ]
    assert pmb.design_matrix(arms).loc["blue|2"].tolist() == [1, 1, 0, 1]
    assert pmb.design_matrix(arms, "colour * layout").shape == (6, 6)


def test_awkward_levels_stay_text_and_never_collide():
    levels = ["=1+1", "<b>", "a|b", "a", "b", "a\\", "[red]", "$x$", "NA", "b|a"]
    arms = pmb.factorial(**{"__import__('os')": levels, "a/b": levels})
    assert arms.index.is_unique
    assert arms.iloc[:10, 1].tolist() == levels
    agent = pmb.ThompsonSampling(pmb.models.hierarchical(arms))
    assert "<b>|" not in agent._repr_html_()
    assert "&lt;b&gt;" in agent._repr_html_()


def test_numeric_text_and_constant_columns():
    table = pd.DataFrame({"dose": [1.5, 2, 4], "site": ["y", "x", "y"]})
    assert pmb.design_matrix(table).to_dict("list") == {
        "Intercept": [1, 1, 1],
        "dose": [1.5, 2, 4],
        "site[y]": [1, 0, 1],
    }
    assert "Intercept" not in pmb.design_matrix(table.assign(one=1))
    assert np.array_equal(pmb.design_matrix(["a", "b"]), np.eye(2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pmb.factorial(), "at least one factor"),
        (lambda: pmb.factorial(a="red"), "a number or a list"),
        (lambda: pmb.factorial(a=["x", "x"]), "'x' returns at 1"),
        (lambda: pmb.factorial(a=[1, "1"]), "must differ"),
        (lambda: pmb.factorial(a=0), "at least 1"),
        (lambda: pmb.factorial(a=1000, b=1000, c=1000), "past the limit"),
        (lambda: pmb.design_matrix(["a", None]), "None at position 1"),
        (
            lambda: pmb.design_matrix(pd.DataFrame({"x": [1, np.nan]})),
            "'x' holds nan for the arm 1",
        ),
        (lambda: pmb.design_matrix(pmb.factorial(a=2), "a + b"), "cannot read the formula"),
    ],
)
def test_bad_arms_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
