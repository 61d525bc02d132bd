"""Albert and Chib's Gibbs sampler as a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from numpy.random import Generator
from pymc.step_methods import BlockedStep
from pymc.step_methods.compound import StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_value_vars_from_user_vars
from pytensor.compile import SharedVariable

from pmbandit import checks
from pmbandit.backends.gibbs.conditional import Conditional, Regression
from pmbandit.numerics.gibbs import Sampler, settle
from pmbandit.numerics.random import new_streams
from pmbandit.numerics.rows import observed_rows


@dataclass_state
class AlbertChibState(StepMethodState):  # type: ignore[misc]
    """What PyMC keeps to resume a chain."""

    is_settled: bool


class AlbertChib(BlockedStep):  # type: ignore[misc]
    """Gibbs steps for the Gaussian coefficients of a probit regression, for ``pm.sample``.

    The model observes Bernoulli or Binomial variables with ``p=pm.math.invprobit(eta)``, where
    ``eta`` is linear in Normal or MvNormal variables; ``agent.model`` of a probit agent is one. The
    means and scales of those may have priors of their own, which ``pm.sample`` gives to NUTS. A
    chain's first step jumps to the posterior's bulk, so that a far start needs no long tuning.

    Parameters
    ----------
    vars
        The coefficients. By default all that can be sampled as one block.
    expand
        Whether to use parameter expansion.
    model
        By default the enclosing model.
    rng
        For calls of ``step`` by hand. ``pm.sample`` seeds each chain itself.
    blocked
        For PyMC, whose step methods all take it. The coefficients are always one block.

    Raises
    ------
    UnsupportedModel
        If the coefficients, given the other variables, are not those of such a regression.

    Examples
    --------
    >>> import pymc as pm
    >>> import pmbandit as pmb
    >>> with pm.Model():
    ...     slope = pm.Normal("slope")
    ...     p = pm.math.invprobit(slope * np.array([-1.0, 0.5, 2.0]))
    ...     _ = pm.Bernoulli("y", p=p, observed=[0, 1, 1])
    ...     trace = pm.sample(step=pmb.AlbertChib(), chains=2, cores=1, random_seed=1, quiet=True)
    >>> round(float(trace.posterior["slope"].mean()))
    1
    """

    name = "albert_chib"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {}
    _state_class = AlbertChibState

    def __init__(
        self,
        vars: Any = None,
        *,
        expand: bool = True,
        model: pm.Model | None = None,
        rng: checks.Seed = None,
        blocked: bool = True,
    ) -> None:
        self.expand = bool(checks.one_of("expand", expand, (True, False)))
        self.model, self.rng, self.blocked = pm.modelcontext(model), checks.generator(rng), blocked
        self.is_settled = False
        names = None
        if vars is not None:
            values = get_value_vars_from_user_vars(vars, self.model)
            names = list(dict.fromkeys(self.model.values_to_rvs[v].name for v in values))
        self._read(names)
        self.vars = [self.model.rvs_to_values[self.model[name]] for name in self._names]

    def __new__(cls, vars: Any = None, **options: Any) -> Any:
        # PyMC's own takes an explicit None for a variable.
        return super().__new__(cls, *([] if vars is None else [vars]), **options)

    def _read(self, names: list[str] | None) -> None:
        self._conditional = Conditional(self.model, names)
        self._names = self._conditional.layout.names
        self._data_read = self._data()
        self._factored: tuple[Regression, Sampler] | None = None

    def _data(self) -> list[Any]:
        return [x.get_value() for x in self.model.data_vars if isinstance(x, SharedVariable)]

    def setup_chain(self, rng: Generator, tune: int, draws: int) -> None:
        """Seed a new chain, and read the model again if ``pm.set_data`` has changed it."""
        super().setup_chain(rng, tune, draws)
        self.is_settled = False
        if not all(map(np.array_equal, self._data(), self._data_read)):
            self._read(self._names)

    def step(self, point: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """One sweep: the latent normals given the coefficients, then the reverse."""
        conditional, stream = self._conditional, new_streams(self.rng)
        if self._factored is None or conditional.given:
            found = conditional.at(point)
            self._factored = found, Sampler.of(observed_rows(*found[:4]))
        regression, sampler = self._factored
        values = np.concatenate([np.ravel(point[name]) for name in self._names])
        span = sampler.rows.span
        inside = span.project(regression.standardised(values))
        if not self.is_settled:
            inside, self.is_settled = settle(stream, sampler.rows, [inside])[0], True
        z = span.complete(stream, sampler.step(stream, inside, self.expand), len(values))
        return point | conditional.layout.named(regression.values(z)), [{}]

    def __getstate__(self) -> dict[str, Any]:
        """Compiled functions do not travel, so another process reads the model for itself."""
        return vars(self) | {"_conditional": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._read(self._names)
