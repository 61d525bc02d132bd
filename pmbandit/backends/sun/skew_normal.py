"""The unified skew-normal distribution (Arellano-Valle and Azzalini, 2006)."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.linalg import cho_solve

from pmbandit import checks
from pmbandit.backends.sun.arguments import Size, as_points, covariance, draw_shape, vector, whiten
from pmbandit.backends.sun.rejection import DEFAULT_BUDGET
from pmbandit.backends.sun.truncated_normal import TruncatedMultivariateNormal
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.threads import one_blas_thread


class UnifiedSkewNormal:
    """SUN(ξ, Σ, Δ, γ, Γ): a normal vector, given that n correlated latent values exceed −γ.

    With ω the standard deviations of Σ and Σ̄ its correlation matrix, the density is

    φ(x − ξ; Σ) · Φₙ(γ + ΔᵀΣ̄⁻¹ω⁻¹(x − ξ); Γ − ΔᵀΣ̄⁻¹Δ) / Φₙ(γ; Γ).

    Parameters
    ----------
    xi
        The normal's mean ξ, of shape (p,), or one number.
    cov
        The normal's covariance Σ, of shape (p, p).
    delta
        The covariance Δ of the standardised normal with the latent values, of shape (p, n).
    gamma
        The limits γ, of shape (n,), or one number.
    latent_cov
        The covariance Γ of the latent values, of shape (n, n). Γ − ΔᵀΣ̄⁻¹Δ must be positive
        definite.
    budget
        As for ``TruncatedMultivariateNormal``.

    Examples
    --------
    The posterior of one N(0, 1) coefficient after one success is 2·φ(x)·Φ(x):

    >>> posterior = UnifiedSkewNormal.from_probit([[1.0]], [1])
    >>> posterior.delta.round(4), round(float(posterior.pdf(0.0)), 4)
    (array([[0.7071]]), 0.3989)
    >>> round(float(posterior.rvs(100_000, random_state=1).mean()), 1)
    0.6
    """

    @one_blas_thread()
    def __init__(
        self,
        xi: ArrayLike,
        cov: ArrayLike,
        delta: ArrayLike,
        gamma: ArrayLike,
        latent_cov: ArrayLike,
        *,
        budget: float = DEFAULT_BUDGET,
    ) -> None:
        self.cov, self._root = covariance("cov", cov)
        self.latent_cov, self._latent_root = covariance("latent_cov", latent_cov)
        self.dim, latents = len(self.cov), len(self.latent_cov)
        self.xi = vector("xi", checks.finite("xi", xi), self.dim)
        self.gamma = vector("gamma", checks.finite("gamma", gamma), latents)
        self.delta = checks.finite("delta", delta)
        if self.delta.ndim < 2 and self.delta.size == self.dim * latents == max(self.dim, latents):
            self.delta = self.delta.reshape(self.dim, latents)
        if self.delta.shape != (self.dim, latents):
            raise ValueError(f"delta must have shape {(self.dim, latents)}, not {self.delta.shape}")
        # The latent values are `_loadings` times the whitened normal, plus independent noise.
        self._loadings, _ = whiten(self.delta.T * np.sqrt(self.cov.diagonal()), self._root)
        noise = self.latent_cov - self._loadings @ self._loadings.T
        self._noise, self._noise_root = covariance(
            "latent_cov, less the part Δᵀ·corr(cov)⁻¹·Δ that delta explains,", (noise + noise.T) / 2
        )
        self._latent = TruncatedMultivariateNormal(0, self.latent_cov, -self.gamma, budget=budget)

    @classmethod
    @one_blas_thread()
    def from_probit(
        cls,
        design: ArrayLike,
        rewards: ArrayLike,
        mean: ArrayLike = 0.0,
        cov: ArrayLike | None = None,
        *,
        budget: float = DEFAULT_BUDGET,
    ) -> Self:
        """The posterior of θ ~ N(``mean``, ``cov``) given rewards ~ Bernoulli(Φ(design @ θ)).

        Γ has a row and a column per reward. Beyond a few hundred, draw with the ``sun`` backend
        instead.

        Parameters
        ----------
        design
            A row for each reward, and a column for each coefficient.
        rewards
            Zeros and ones.
        mean, cov
            The prior. By default it is N(0, I).
        budget
            As for ``TruncatedMultivariateNormal``.

        Returns
        -------
        UnifiedSkewNormal
            The posterior.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> posterior = pmb.UnifiedSkewNormal.from_probit([[1.0]], [1])
        >>> posterior.delta.round(4).tolist()
        [[0.7071]]
        """
        rows = checks.finite("design", design)
        if rows.ndim != 2 or not rows.size:
            raise ValueError(f"design must have a row per reward, not the shape {rows.shape}")
        outcomes = vector("rewards", rewards, len(rows))
        if not (binary := (outcomes == 0) | (outcomes == 1)).all():
            at = int(binary.argmin())
            raise ValueError(f"rewards must be 0 or 1, not {outcomes[at]:g} at position {at}")
        dim = rows.shape[1]
        xi = vector("mean", checks.finite("mean", mean), dim)
        prior = np.eye(dim) if cov is None else np.atleast_2d(checks.finite("cov", cov))
        signed = rows * (2 * outcomes - 1)[:, None]
        loadings = signed @ checks.cholesky("cov", prior, dim)
        scales = np.sqrt(1 + np.square(loadings).sum(axis=1))
        signed, loadings = signed / scales[:, None], loadings / scales[:, None]
        delta = prior @ signed.T / np.sqrt(prior.diagonal())[:, None]
        latent_cov = loadings @ loadings.T + np.diag(scales**-2)
        return cls(xi, prior, delta, signed @ xi, latent_cov, budget=budget)

    @one_blas_thread()
    def rvs(self, size: Size = None, random_state: checks.Seed = None) -> Floats:
        """Make exact, independent draws.

        Parameters
        ----------
        size
            A number of draws, or their shape. By default one draw.
        random_state
            An int or a ``numpy.random.Generator``.

        Returns
        -------
        array
            Of shape (``*size``, p).

        Examples
        --------
        >>> import pmbandit as pmb
        >>> posterior = pmb.UnifiedSkewNormal.from_probit([[1.0]], [1])
        >>> posterior.rvs(100, random_state=1).shape
        (100, 1)
        """
        shape, rng = draw_shape(size), checks.generator(random_state)
        latent = self._latent.rvs(shape, rng)
        # Draw the normal and its latent values freely, then correct by their regression.
        white = rng.standard_normal((*shape, self.dim))
        free = white @ self._loadings.T + rng.standard_normal(latent.shape) @ self._noise_root.T
        white += (latent - free) @ cho_solve((self._latent_root, True), self._loadings)
        return np.asarray(self.xi + white @ self._root.T)

    def logpdf(self, x: ArrayLike) -> Floats:
        """The log density.

        Each Φₙ with correlated coordinates is estimated, as by
        ``TruncatedMultivariateNormal.log_probability``. For a probit posterior that concerns only
        the constant.

        Parameters
        ----------
        x
            Points, of shape (..., p).

        Returns
        -------
        array
            A value for each point.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> posterior = pmb.UnifiedSkewNormal.from_probit([[1.0]], [1])
        >>> round(float(posterior.logpdf(0.0)), 4)
        -0.9189
        """
        white, log_density = whiten(as_points(x, self.dim) - self.xi, self._root)
        limits = self.gamma + white @ self._loadings.T
        variances, scales = self._noise.diagonal(), np.sqrt(self.latent_cov.diagonal())
        if (np.abs(self._noise - np.diag(variances)) <= 1e-12 * np.outer(scales, scales)).all():
            skew = special.log_ndtr(limits / np.sqrt(variances)).sum(axis=-1)
        else:
            boxes = (
                TruncatedMultivariateNormal(0, self._noise, -row, budget=self._latent.budget)
                for row in limits.reshape(-1, len(scales))
            )
            skew = np.reshape([box.log_probability() for box in boxes], limits.shape[:-1])
        return np.asarray(log_density + skew - self.log_normalizer)[()]

    def pdf(self, x: ArrayLike) -> Floats:
        """The density.

        Parameters
        ----------
        x
            Points, of shape (..., p).

        Returns
        -------
        array
            A value for each point.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> posterior = pmb.UnifiedSkewNormal.from_probit([[1.0]], [1])
        >>> round(float(posterior.pdf(0.0)), 4)
        0.3989
        """
        return np.exp(self.logpdf(x))

    @cached_property
    def log_normalizer(self) -> float:
        """log Φₙ(γ; Γ), which for a probit posterior is the log evidence."""
        return self._latent.log_probability()
