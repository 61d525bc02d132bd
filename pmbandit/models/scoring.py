"""From points to the parameters' values, and to the arms' scores and mean rewards."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pmbandit.errors import UnsupportedModel
from pmbandit.families import Family
from pmbandit.inputs import Inputs
from pmbandit.models.drift import DriftPredictor
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.predictor import LinearPredictor, sparse_rows
from pmbandit.models.prior import Prior
from pmbandit.models.row_functions import RowFunctions
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.models.traced import Traced, traced_scores
from pmbandit.numerics import linear, samples
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.terms import mean_reward

_IN_ONE_GRAPH = 2**21  # points times arms, since each op of a graph keeps its result
_WORTH_A_KERNEL = 2**18
_WORTH_TRACING = 1000  # points


class Scoring:
    """The part of a ``ReadModel`` that evaluates points."""

    prior: Prior
    likelihood: Likelihood
    family: Family
    arms: int
    size: int
    labels: list[Any]
    names: list[str]
    has_own_mean: bool
    inputs: Inputs | None
    typical_inputs: Floats
    latent: LinearPredictor | None
    row_functions: RowFunctions | None
    _score: Callable[[Floats], list[Floats]]
    _predictor: RowPredictor | DriftPredictor | None
    """The linear predictor of a row model, if it gives the scores."""
    _link: int | None
    _coordinates: LinearPredictor | DriftPredictor | None
    """What turns points into the parameters' values, unless they are those."""

    def value_rows(self, points: Floats) -> Floats:
        """The parameters' values at each point, end to end."""
        return points if self._coordinates is None else self._coordinates.values(points)

    def from_value_rows(self, rows: Floats) -> Floats:
        """The inverse of ``value_rows``."""
        return rows if self._coordinates is None else self._coordinates.points(rows)

    def values(self, points: Floats) -> dict[str, Floats]:
        """Each parameter's values at the points.

        Parameters
        ----------
        points
            An array with a row of ``size`` numbers for each draw.

        Returns
        -------
        dict
            By name, an array with a leading axis of draws.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
        >>> model = agent.read_model
        >>> model.values(np.array([[0.1, 0.2]]))
        {'rate': array([[0.1, 0.2]])}
        """
        return self.prior.layout.unpack(self.value_rows(points))

    def points(self, values: Mapping[str, ArrayLike]) -> Floats:
        """Points from the parameters' values: the inverse of ``values``.

        Parameters
        ----------
        values
            By name, an array with a leading axis of draws.

        Returns
        -------
        array
            Of shape (draws, ``size``).

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
        >>> model = agent.read_model
        >>> model.points({"rate": [[0.1, 0.2]]}).tolist()
        [[0.1, 0.2]]
        """
        return self.from_value_rows(self.prior.layout.pack(values[name] for name in self.names))

    def scores(self, points: Floats, inputs: Floats | None = None) -> Floats:
        """Numbers in the order of the mean rewards, of shape (arms, points).

        Under a link they are η, because Φ rounds to ties in its tails. A row model takes one row
        of encoded ``inputs``, by default its first typical one.
        """
        if self.row_functions is None:
            if self.latent is not None and not self.has_own_mean:
                return linear.predict(self.latent.rows, np.ascontiguousarray(points.T))
            if len(points) >= _WORTH_TRACING and (on_kernel := self._traced_scores):
                return on_kernel(self.value_rows(points).T)
            return np.ascontiguousarray(self._score(self.value_rows(points))[0].T)
        inputs = self.typical_inputs[0] if inputs is None else inputs
        if self._predictor is not None:
            return self._predictor.predict(points, inputs)
        return self.row_functions.arm_scores(self.value_rows(points), inputs)

    @cached_property
    def _traced_scores(self) -> Traced | None:
        """Each arm's η on a kernel, for a hand-written model under a link."""
        is_linked = self._link is not None and self.likelihood.link is not None
        return traced_scores(self.prior, self.likelihood) if is_linked else None

    def defined_scores(self, points: Floats, inputs: Floats | None = None) -> Floats:
        """``scores`` of posterior draws. A NaN is refused, as it would lose every comparison."""
        scores = self.scores(points, inputs)
        if self.latent and not self.has_own_mean and self.family.first_impossible is None:
            return scores
        return self._defined(scores, inputs)

    @property
    def scores_by_arm(self) -> bool:
        """Whether the scores of a few arms cost less than those of all."""
        return self._predictor is not None or (self.latent is not None and not self.has_own_mean)

    def scores_of(
        self, arms: slice, points: Floats, inputs: Floats | None, defined: bool
    ) -> Floats:
        """Some rows of ``scores`` or ``defined_scores``, in little more memory than they take."""
        compute = self.defined_scores if defined else self.scores
        some = np.arange(*arms.indices(self.arms))
        step = max(1, _IN_ONE_GRAPH // max(self.arms, self.size))
        if len(some) == self.arms and (self.scores_by_arm or len(points) <= step):
            return compute(points, inputs)
        if self.scores_by_arm:
            row = self.typical_inputs[0] if inputs is None else inputs
            scores = self.row_scores(points, some, np.tile(row, (len(some), 1)))
            if not defined or self.family.first_impossible is None or np.isfinite(scores).all():
                return scores
        out = np.empty((len(some), len(points)))
        for start in range(0, len(points), step):
            out[:, start : start + step] = compute(points[start : start + step], inputs)[arms]
        return out

    def paired_scores(self, points: Floats, inputs: Floats) -> Floats:
        """``defined_scores`` of shape (arms, points), with each point at its own row of inputs."""
        if self.row_functions is None:
            return self.defined_scores(points)
        if self._predictor is None:
            scores = self.row_functions.paired_scores(self.value_rows(points), inputs)
            return self._defined(scores, inputs)
        scores = self._predictor.predict_paired(points, inputs)
        return scores if self.family.first_impossible is None else self._defined(scores, inputs)

    def row_scores(self, points: Floats, arms: Ints, inputs: Floats) -> Floats:
        """The scores of some rows of arms and encoded inputs, of shape (rows, points)."""
        if isinstance(self._predictor, DriftPredictor):
            return self._predictor.row_scores(points, arms, inputs)
        if self._predictor is not None:
            rows = self._predictor.rows_of(arms, inputs)
        elif self.row_functions is not None:
            return self.row_functions.scores(self.value_rows(points), arms, inputs)
        elif self.latent is not None and not self.has_own_mean:
            rows = sparse_rows(self.latent.design[arms], self.latent.offset[arms])
        else:
            return self.scores(points)[arms]
        return linear.predict(rows, np.ascontiguousarray(points.T))

    def _defined(self, scores: Floats, inputs: Floats | None) -> Floats:
        if self.inputs and inputs is not None and self._predictor and not np.isfinite(scores).all():
            # The coefficients are finite, so the inputs are to blame, as with a log of 0.
            row = np.isfinite(scores).all(axis=0).argmin() if inputs.ndim == 2 else 0
            (given,) = self.inputs.frame(np.atleast_2d(inputs)[row][None]).to_dict("records")
            raise ValueError(f"the model's predictor is not finite at the inputs {given}")
        if (undefined := np.isnan(scores)).any():
            where, check = "", ""
            if self.inputs and inputs is not None:
                row = undefined.any(axis=0).argmax() if inputs.ndim == 2 else 0
                (given,) = self.inputs.frame(np.atleast_2d(inputs)[row][None]).to_dict("records")
                where, check = f" at the inputs {given}", "see that the model is defined there, "
            raise UnsupportedModel(
                f"the arm {self.labels[undefined.any(axis=1).argmax()]!r} has no mean "
                f"reward in some posterior draws{where}: {check}choose a prior under which it "
                'always has one, or say what to maximise with pm.Deterministic("mean_reward", ..., '
                f'dims="{self.likelihood.dim}")'
            )
        return scores

    def reward_parameters(self, points: Floats) -> list[Floats]:
        """The likelihood's parameters at the points, each of shape (points, arms)."""
        return self._score(self.value_rows(points))[1:]

    def means(self, scores: Floats) -> Floats:
        """The mean rewards that scores stand for."""
        if scores.size >= _WORTH_A_KERNEL and self._link in (PROBIT, LOGIT):
            return samples.rates(self._link, scores.ravel()).reshape(scores.shape)
        return scores if self._link is None else mean_reward(self._link, scores)
