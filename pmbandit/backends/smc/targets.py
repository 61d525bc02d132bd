"""What the SMC loop needs of a model: prior particles, the gain from new data, and a move."""

import weakref

import numpy as np
from numpy.random import Generator

from pmbandit.backends.modes import initial_point
from pmbandit.backends.smc.charts import traced_charts, views_of
from pmbandit.backends.smc.loop import Move, Population, advance, resample_move
from pmbandit.backends.smc.moves import View, best_move, drawn_anew, move_by_gradients
from pmbandit.backends.smc.transport import Split, Transport
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import linear
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import new_streams, standard_normal

_SKEWED, _SKEW_NOISE = 0.3, 0.04
_WIDEST_FOR_A_POOL = 12  # parameters


def standard_prior(group: Ints, scale_sds: Floats, n: int, rng: Generator) -> Floats:
    """``n`` columns from the prior of a ``LinearPredictor``: coefficients, then scales."""
    scales = np.vstack(
        [scale_sds[:, None] * np.abs(rng.normal(size=(len(scale_sds), n))), np.ones(n)]
    )
    return np.vstack(
        [standard_normal(new_streams(rng), len(group), n) * scales[group], scales[:-1]]
    )


class LinearTarget:
    """A Gaussian prior under a probit or logit link, on kernels. Particles are the points."""

    def __init__(self, split: Split) -> None:
        self.split, self.latent = split, split.latent

    def prior(self, n: int, rng: Generator) -> Floats:
        """``n`` particles from the prior, as columns."""
        return standard_prior(self.latent.group, self.latent.scale_sds, n, rng)

    def gain(self, particles: Floats, old: Statistics, new: Statistics) -> Floats:
        """The change in each particle's log likelihood."""
        pulls, total = new.pulls - old.pulls, new.total - old.total
        return linear.log_likelihood(self.latent.rows, self.latent.link, particles, pulls, total)

    def move(self, statistics: Statistics) -> Move:
        """A move that keeps the posterior given these statistics."""
        rows, link, data = self.latent.rows, self.latent.link, statistics[:2]
        view = View(
            lambda x: linear.log_posterior(rows, link, x, *data),
            lambda x: linear.gradient(rows, link, x, *data),
            nu_factor=1.5,
            is_log_concave=True,
        )

        def move(particles: Floats, rng: Generator) -> Floats:
            is_narrow = len(particles) <= _WIDEST_FOR_A_POOL
            if is_narrow and (fresh := drawn_anew(particles, view.log_density, rng)) is not None:
                return fresh
            particles = best_move(view)(particles, rng)
            # An arm that (almost) never succeeds gives one direction a long tail, which no
            # elliptical proposal reaches once there are many others.
            enough = _SKEWED
            while (skew := linear.largest_skew(rows, particles, *data)) > enough:
                move_by_gradients(particles, view, rng)
                enough = skew + _SKEW_NOISE  # again, for as long as the tail grows
            return particles

        return move

    def points(self, particles: Floats) -> Floats:
        """The particles as the model's points."""
        return particles.T


class MultilevelTarget(LinearTarget):
    """The same with learned scales. Particles are the points: coefficients, then scales."""

    def move(self, statistics: Statistics) -> Move:
        def move(particles: Floats, rng: Generator) -> Floats:
            transport = Transport(self.split, statistics)
            transport.fit(particles)
            return transport.move(particles, rng)

        return move


class GeneralTarget:
    """Any model, on its own log density. Particles are unconstrained values."""

    def __init__(self, model: ReadModel) -> None:
        self.model, self.size = model, model.prior.free.size
        self._etas: dict[int, Floats] = {}

    def _eta(self, particles: Floats) -> Floats:
        """Each arm's predictor, or what it is linear in, kept while these particles live."""
        if (key := id(particles)) not in self._etas:
            if charts := traced_charts(self.model):
                self._etas[key] = charts[0].terms.features(particles)
            else:
                eta = self.model.reward_parameters(self.points(particles))[0]
                self._etas[key] = np.array(eta.T, order="C")
            weakref.finalize(particles, self._etas.pop, key, None)
        return self._etas[key]

    def prior(self, n: int, rng: Generator) -> Floats:
        """Forward draws where they are the prior; else particles led to the model's density."""
        prior = self.model.prior
        values = prior.forward_draws(n, rng)
        free = prior.unconstrain(values)
        if (
            not (prior.model.potentials or prior.model.observed_RVs)
            and np.isfinite(free).all()
            and np.allclose(prior.constrain(free), values)
        ):
            return free.T
        return self._bridge(np.where(np.isfinite(free), free, np.nan), rng)

    def _bridge(self, guide: Floats, rng: Generator) -> Floats:
        """Temper from independent Student-t variables that lie about where ``guide`` does."""
        guide[:4] = np.where(np.isnan(guide[:4]), [[-1.5], [-0.5], [0.5], [1.5]], guide[:4])
        low, centre, high = np.nanquantile(guide, [0.16, 0.5, 0.84], axis=0)[..., None]
        width, nu = np.maximum(high - low, 1e-12) / 2, 5.0
        nothing = self.model.no_data()

        def log_start(x: Floats) -> Floats:
            return np.asarray(-0.5 * (nu + 1) * np.log1p(((x - centre) / width) ** 2 / nu).sum(0))

        def log_prior(x: Floats) -> Floats:
            return self.model.density.log_posterior(x.T, nothing)

        def move_at(share: float) -> Move:
            def gradient(x: Floats) -> Floats:
                of_start = (nu + 1) * (centre - x) / (nu * width**2 + (x - centre) ** 2)
                return np.asarray(
                    (1 - share) * of_start
                    + share * self.model.density.log_posterior.gradient(x.T, nothing).T
                )

            return best_move(
                View(lambda x: (1 - share) * log_start(x) + share * log_prior(x), gradient)
            )

        noise = rng.standard_t(nu, guide.T.shape)
        for _ in range(20):  # a hard constraint may hold only near the initial point
            if np.isfinite(log_prior(centre + width * noise)).mean() > 0.05:
                break
            centre, width = initial_point(self.model)[:, None], width / 2
        population = Population.even(centre + width * noise)
        population = advance(population, lambda x: log_prior(x) - log_start(x), move_at, rng)
        return resample_move(population, move_at(1.0), rng).particles

    def gain(self, particles: Floats, old: Statistics, new: Statistics) -> Floats:
        """The change in each particle's log likelihood."""
        if (link := self.model.likelihood.link) is not None:  # touch only the arms with new data
            pulls, total = new.pulls - old.pulls, new.total - old.total
            if charts := traced_charts(self.model):
                return charts[0].log_likelihood(self._eta(particles), pulls, total)
            return linear.arms_log_likelihood(link, self._eta(particles), pulls, total)
        log_likelihood = self.model.density.log_likelihood
        if len(self.model.likelihood.parameters) < 2:
            return log_likelihood(particles.T, new.since(old))
        with np.errstate(invalid="ignore"):  # a Gaussian's statistics do not subtract
            return log_likelihood(particles.T, new) - log_likelihood(particles.T, old)

    def log_posterior(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log posterior density, but for a constant."""
        if charts := traced_charts(self.model):
            return charts[0].log_posterior(particles, statistics)
        return self.model.density.log_posterior(particles.T, statistics)

    def views(self, statistics: Statistics) -> list[View]:
        """The posterior given these statistics, in each of the model's charts."""
        return views_of(self.model, statistics)

    def move(self, statistics: Statistics) -> Move:
        """A move that keeps the posterior given these statistics."""
        return best_move(*self.views(statistics))

    def points(self, particles: Floats) -> Floats:
        """The particles as the model's points."""
        return self.model.from_value_rows(self.model.prior.constrain(particles.T))


def target_of(model: ReadModel) -> LinearTarget | GeneralTarget:
    """The fastest target that serves a model."""

    def build() -> LinearTarget | GeneralTarget:
        if model.latent is None:
            return GeneralTarget(model)
        split = Split(model.latent)
        if not len(model.latent.scale_sds):
            return LinearTarget(split)
        return MultilevelTarget(split) if split.is_small else GeneralTarget(model)

    return model.once("smc", build)
