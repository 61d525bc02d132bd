"""How large a lead must be, so that no number of looks makes a lucky one likely.

People look at a report every day and stop the first time that it lets them. Between equal options,
any fixed chance of being best is then reached sooner or later. The limit here is Robbins's normal
mixture boundary, which the lead of one of two equal options crosses with a chance of at most
``FALSE_WINNERS``, as far as that lead is normal.
"""

import math

import numpy as np
import pandas as pd

FALSE_WINNERS = 0.05
_MIXTURE_EVENTS = 25  # The boundary is lowest, at 3.04, for about eight times as many events.


def boundary(events: float, risk: float) -> float:
    """The standard deviations that a lead needs after so many events for each option."""
    ratio = max(events, 1.0) / _MIXTURE_EVENTS
    return math.sqrt((1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(risk)))


def least_leads(table: pd.DataFrame, comparisons: int) -> "pd.Series[float]":
    """The lead over all others that each of a ranking's contenders surely has; NaN if far behind.

    So many ``comparisons``, such as those in segments, share the risk.
    """
    events = np.fmin(*(table[x].iloc[:2].mean() for x in ("events", "failures")))
    return table["lead"] - boundary(events, FALSE_WINNERS / comparisons) * table["lead_sd"]
