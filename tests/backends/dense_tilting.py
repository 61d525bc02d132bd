"""Botev's (2017) minimax tilting and Durante's (2019) sampler as published, in NumPy.

It shares no code with the package: it is the tests' reference and the benchmarks' peer. A batch
of proposals is drawn one coordinate at a time, against the dense Cholesky factor, to the end.
"""

import numpy as np
from scipy import linalg, special

LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


def log_between(low, high):
    """log(Φ(high) − Φ(low))."""
    if np.isposinf(high).all():
        return special.log_ndtr(-low)
    flip = low > -high
    low, high = np.where(flip, -high, low), np.where(flip, -low, high)
    upper = special.log_ndtr(high)
    return upper + np.log1p(-np.exp(special.log_ndtr(low) - upper))


def _in_tail(low, high, rng):
    """Rejection from a truncated Rayleigh distribution, for low > 0."""
    out, todo = np.empty(low.size), np.arange(low.size)
    half = low**2 / 2
    span = np.expm1(half - high**2 / 2)
    while todo.size:
        x = half[todo] - np.log1p(rng.random(todo.size) * span[todo])
        out[todo] = x
        todo = todo[rng.random(todo.size) ** 2 * x > half[todo]]
    return np.sqrt(2 * out)


def _in_wide(low, high, rng):
    out = rng.standard_normal(low.size)
    todo = np.flatnonzero((out < low) | (out > high))
    while todo.size:
        out[todo] = x = rng.standard_normal(todo.size)
        todo = todo[(x < low[todo]) | (x > high[todo])]
    return out


def _in_narrow(low, high, rng):
    return special.ndtri(rng.uniform(special.ndtr(low), special.ndtr(high)))


def truncated_normals(low, high, rng):
    """One draw of N(0, 1) in each interval."""
    out = np.empty(low.size)
    right, left = low > 0.66, high < -0.66
    middle = ~(right | left)
    wide = middle & (high - low > 2)
    for where, draw in ((right, _in_tail), (wide, _in_wide), (middle & ~wide, _in_narrow)):
        if where.any():
            out[where] = draw(low[where], high[where], rng)
    if left.any():
        out[left] = -_in_tail(-high[left], -low[left], rng)
    return out


def _moments(low, high):
    """The log mass, the mean, and the variance less 1."""
    log_mass = log_between(low, high)
    at_low, at_high = (np.exp(-(x**2) / 2 - LOG_ROOT_TAU - log_mass) for x in (low, high))
    low, high = (np.where(np.isinf(x), 0, x) for x in (low, high))
    mean = at_low - at_high
    return log_mass, mean, low * at_low - high * at_high - mean**2


class DenseTilting:
    """N(0, cov) given low ≤ x ≤ high."""

    def __init__(self, cov, low, high):
        self.size = len(cov)
        self._factor(np.array(cov, float), np.array(low, float), np.array(high, float))
        self._find_saddle()

    def _factor(self, cov, low, high):
        d = self.size
        order, root, expected = np.arange(d), np.zeros((d, d)), np.zeros(d)
        variances = cov.diagonal().copy()
        for k in range(d):
            rest = order[k:]
            scale, shift = np.sqrt(variances[rest]), root[k:, :k] @ expected[:k]
            log_mass, mean, _ = _moments((low[rest] - shift) / scale, (high[rest] - shift) / scale)
            j = log_mass.argmin()
            order[[k, k + j]], root[[k, k + j]] = order[[k + j, k]], root[[k + j, k]]
            root[k, k], expected[k], later = scale[j], mean[j], order[k + 1 :]
            root[k + 1 :, k] = (cov[later, order[k]] - root[k + 1 :, :k] @ root[k, :k]) / scale[j]
            variances[later] -= root[k + 1 :, k] ** 2
        scale = root.diagonal()
        self.order, self.root = order, root
        self.low, self.high = low[order] / scale, high[order] / scale
        self.strict = root / scale[:, None] - np.eye(d)

    def _find_saddle(self):
        """Newton's method on the gradient of ψ in (x, tilt)."""
        strict, eye = self.strict, np.eye(self.size)
        x, tilt = np.zeros((2, self.size))
        for _ in range(100):
            shift = tilt + strict @ x
            log_mass, mean, bend = _moments(self.low - shift, self.high - shift)
            gradient = np.concatenate([mean @ strict - tilt, tilt - x + mean])
            if np.abs(gradient).max() < 1e-9:
                self.tilt, self.log_bound = tilt, np.sum(log_mass + tilt**2 / 2 - tilt * x)
                return
            bent = bend[:, None] * strict
            hessian = np.block([[strict.T @ bent, bent.T - eye], [bent - eye, np.diag(1 + bend)]])
            step = np.linalg.solve(hessian, gradient)
            x, tilt = x - step[: self.size], tilt - step[self.size :]
        raise RuntimeError("no saddle point")

    def propose(self, n, rng):
        """``n`` proposals, as columns, and their log weights."""
        x, log_weights = np.empty((self.size, n)), np.zeros(n)
        for k, tilt in enumerate(self.tilt):
            shift = tilt + self.strict[k, :k] @ x[:k]
            low, high = self.low[k] - shift, self.high[k] - shift
            x[k] = tilt + truncated_normals(low, high, rng)
            log_weights += log_between(low, high) + tilt**2 / 2 - tilt * x[k]
        return x, log_weights

    def log_probability(self, n, rng):
        """The log probability of the box from ``n`` proposals, and its standard error."""
        weights = np.exp(self.propose(n, rng)[1] - self.log_bound)
        return self.log_bound + np.log(weights.mean()), weights.std() / weights.mean() / n**0.5

    def draw(self, n, rng, batch=5000):
        """``n`` exact draws, as rows."""
        kept, count = [], 0
        while count < n:
            x, log_weights = self.propose(batch, rng)
            kept.append(x[:, rng.standard_exponential(batch) > self.log_bound - log_weights])
            count += kept[-1].shape[1]
        out = np.empty((n, self.size))
        out[:, self.order] = (self.root @ np.hstack(kept)[:, :n]).T
        return out


def probit_draws(design, rewards, mean, cov, n, rng):
    """``n`` exact draws of θ ~ N(mean, cov) given one 0/1 reward per row of ``design``."""
    signed = design * (2 * np.asarray(rewards, float) - 1)[:, None]
    latent_cov = signed @ cov @ signed.T + np.eye(len(signed))
    latent = DenseTilting(latent_cov, -signed @ mean, np.full(len(signed), np.inf)).draw(n, rng)
    regression = linalg.solve(latent_cov, signed @ cov, assume_a="pos")
    spread = np.linalg.cholesky(cov - cov @ signed.T @ regression)
    return mean + latent @ regression + rng.standard_normal((n, len(mean))) @ spread.T
