"""A model's own density as the moves see it: on a kernel where it can be traced."""

from typing import NamedTuple

import numpy as np

from pmbandit.backends.smc.moves import View
from pmbandit.history import Statistics
from pmbandit.models.density import Chart
from pmbandit.models.reader import ReadModel
from pmbandit.models.traced import Traced, traced
from pmbandit.numerics import linear
from pmbandit.numerics.jit import Floats


class TracedChart(NamedTuple):
    """A chart of a model in the short form, under a link."""

    link: int
    terms: Traced
    """Its groups are η and the log prior."""
    maps: list[Traced]

    def log_likelihood(self, features: Floats, pulls: Floats, total: Floats) -> Floats:
        """That of each column of ``terms.features``."""
        return linear.log_likelihood(self.terms.rows[0], self.link, features, pulls, total)

    def log_posterior(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log posterior density, but for a constant."""
        features = self.terms.features(particles)
        level = self.log_likelihood(features, *statistics[:2])
        with np.errstate(invalid="ignore"):
            level += linear.predict(self.terms.rows[1], features)[0]
        return level


def traced_charts(model: ReadModel) -> list[TracedChart] | None:
    """All of a model's charts, or None unless each can be traced."""

    def build() -> list[TracedChart] | None:
        if (link := model.likelihood.link) is None or model.inputs is not None:
            return None
        free, found = model.prior.free, []
        probes = np.random.default_rng(0).normal(size=(6, free.size))
        for chart in model.density.charts:
            prior, eta = chart.terms
            if not (terms := traced(free, [eta], [prior], probes=probes)):
                return None
            maps = [x for graphs in chart.maps if (x := traced(free, graphs, probes=probes))]
            if len(maps) < len(chart.maps) or len(terms.rows[0][3]) != model.arms:
                return None
            found.append(TracedChart(link, terms, maps))
        return found

    return model.once("smc traced charts", build)


def _view(chart: Chart, statistics: Statistics) -> View:
    return View(
        lambda x: chart.log_posterior(x.T, statistics),
        lambda x: chart.log_posterior.gradient(x.T, statistics).T,
        lambda x: np.ascontiguousarray(chart.enter(x.T).T),
        lambda x: np.ascontiguousarray(chart.leave(x.T).T),
    )


def _traced_view(view: View, chart: TracedChart, statistics: Statistics) -> View:
    enter, leave = chart.maps or (view.enter, view.leave)
    return View(lambda x: chart.log_posterior(x, statistics), view.gradient, enter, leave)


def views_of(model: ReadModel, statistics: Statistics) -> list[View]:
    """The posterior given these statistics, in each of the model's charts."""
    views = [_view(chart, statistics) for chart in model.density.charts]
    if (charts := traced_charts(model)) is None:
        return views
    return [_traced_view(*pair, statistics) for pair in zip(views, charts, strict=True)]
