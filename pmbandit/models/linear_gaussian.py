"""The exact posterior of a linear regression on rows, with known or conjugate noise."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from pmbandit.history import Statistics
from pmbandit.models.gaussian_scores import GaussianScores
from pmbandit.models.predictor import NotRecognised
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.numerics import batches, gaussian, linear, tape
from pmbandit.numerics.gaussian import LOG_SDS, SQUARES, WEIGHT
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import Stream
from pmbandit.numerics.terms import IDENTITY
from pmbandit.rows import FORGOTTEN, DataRows

type Fit = Mapping[str, Floats]

_MOST_NUMBERS = 2**25
"""In all factors, which a round copies: 256 MB, or one block of 8,000 coefficients."""


def packing_of(latent: RowPredictor) -> gaussian.Packing:
    """The layout of a Gaussian over the predictor's coefficients, if it fits in memory."""
    blocks = latent.blocks_given_scales
    packing = gaussian.pack(blocks.block_of_coefficient, blocks.block_of_arm, latent.is_flat)
    if packing[0][-1, 0] > _MOST_NUMBERS:
        widest = np.bincount(blocks.block_of_coefficient).max()
        raise NotRecognised(f"its rows tie together {widest:,} coefficients, which is too many")
    return packing


def _flat_part(latent: RowPredictor, rows: linear.Rows) -> tuple[Floats, Ints, Ints]:
    """The columns of a design whose coefficients have a flat prior, as ``csr_array`` takes them."""
    starts, columns, values, _ = rows
    is_kept = latent.is_flat[columns]
    place, starts = latent.is_flat.cumsum() - 1, np.append(0, is_kept.cumsum())[starts]
    return values[is_kept], place[columns[is_kept]], starts


class LinearGaussian:
    """Normal rewards whose mean is linear in Gaussian coefficients.

    The noise is known, or it is learned and each coefficient's prior is flat or has an sd in
    proportion. Given the noise, blocks are independent. A fit is their ``factors`` and each noise's
    ``sums``.
    """

    def __init__(self, latent: RowPredictor) -> None:
        if latent.link != IDENTITY:
            raise NotRecognised("its reward is not Normal")
        noise, (arm, coefficient) = latent.noise, latent.enters.nonzero()
        if noise is None and len(latent.scale_sds):
            raise NotRecognised("it learns its prior's scale")
        if not np.isin(flat := np.flatnonzero(latent.is_flat), coefficient).all():
            raise NotRecognised("a coefficient with a flat prior enters no reward")
        self._group = group = latent.group.copy()
        """The noise to which each coefficient's posterior sd is proportional, or −1."""
        group[coefficient[latent.is_flat[coefficient]]] = latent.noise_of_arm[
            arm[latent.is_flat[coefficient]]
        ]
        if (group[coefficient] != latent.noise_of_arm[arm]).any() or (
            latent.group[flat] >= 0
        ).any():
            raise NotRecognised("the prior sd of its coefficients is not a fixed multiple of sigma")
        self._latent, self._packing = latent, packing_of(latent)
        self._prior = np.empty((2, 0)) if noise is None else np.array([noise.shape, noise.rate])
        # Each flat coefficient takes one reward away from the noise.
        self._prior[0] -= (
            0.5 * np.bincount(group[flat] + 1, minlength=len(latent.scale_sds) + 1)[1:]
        )
        program = latent.tape, latent.rows, latent.noise_register, latent.noise_of_arm
        self._model = self._packing, *program
        self._scores = GaussianScores(latent, self._packing, self._prior)
        typical = _flat_part(latent, latent.typical_rows)
        self._typical = sparse.csr_array(typical, (latent.arms, len(flat)))
        self._needs = abs(self._typical)
        self._empty = {
            "factors": gaussian.standard(self._packing),
            "sums": np.zeros((3, self._prior.shape[1] + 1)),
        }

    def updated(self, fit: Fit, statistics: Statistics) -> Fit:
        """The fit after the rows that it has not seen. An empty one has seen none."""
        rows = statistics.rows
        assert rows is not None
        known, fit = (rows.known, fit) if fit and rows.known else (0, self._empty)
        factors, sums = fit["factors"].copy(), fit["sums"].copy()
        if rows.faded != 1 and known:
            sums *= rows.faded
            squares = gaussian.fade(factors, self._packing, rows.faded)
            sums[SQUARES] += np.bincount(self._group % sums.shape[1], squares, sums.shape[1])
        data = rows.arms, rows.inputs, statistics.pulls, statistics.total
        if batches.is_worth_it(self._packing, len(rows.arms) - known):
            undefined = self._regress_by_arm(factors, sums, data, statistics.squares, known)
        else:
            squares = statistics.squares
            undefined = gaussian.regress(factors, sums, *self._model, data, squares, known)
        if undefined >= 0:
            raise ValueError(f"the model has no finite mean and sd for data row {undefined}")
        return {"factors": factors, "sums": sums}

    def _regress_by_arm(
        self, factors: Floats, sums: Floats, data: gaussian.Data, squares: Floats, known: int
    ) -> int:
        """``gaussian.regress`` for a large batch."""
        latent, packing, (arms, _, all_pulls, total) = self._latent, self._packing, data
        for arm, rows in enumerate(batches.rows_by_arm(arms, known, latent.arms)):
            if not len(rows := rows[all_pulls[rows] > 0]):
                continue
            x, offset, sd = batches.design_of(
                latent.program, packing, latent.noise_register, data, rows
            )
            if not (is_defined := np.isfinite(offset + sd + x.sum(axis=0)) & (sd > 0)).all():
                return int(rows[is_defined.argmin()])
            pulls, precision = all_pulls[rows], 1 / (sd * sd)
            factor = factors[slice(*gaussian.bounds(packing, packing[2][arm])[:2])]
            pull = (total[rows] - pulls * offset) * precision
            residual = batches.absorb_all(factor, x, pulls * precision, pull)
            own = sums[:, latent.noise_of_arm[arm]]
            own[WEIGHT] += pulls.sum()
            own[SQUARES] += residual + (squares[rows] * precision).sum()
            own[LOG_SDS] += (pulls * np.log(sd)).sum()
        return -1

    def draw(self, fit: Fit, n: int, stream: Stream) -> Floats:
        """Independent draws, one per row."""
        return gaussian.draw_with_noise(
            stream, fit["factors"], self._packing, self._group, n, self._prior, fit["sums"]
        )

    def draw_scores(self, fit: Fit, inputs: Floats, stream: Stream) -> Floats | None:
        """See ``Backend.draw_scores``."""
        return self._scores.draw(fit["factors"], inputs, stream, fit["sums"])

    def log_evidence(self, fit: Fit) -> float:
        """The log probability of the rewards, under a proper prior."""
        sums, (shape, rate) = fit["sums"], self._prior
        value = gaussian.log_volume(fit["factors"], self._packing) - 0.5 * sums[SQUARES, -1]
        value -= sums[LOG_SDS].sum() + 0.5 * math.log(2 * math.pi) * sums[WEIGHT].sum()
        new_shape, new_rate = self._prior + 0.5 * sums[[WEIGHT, SQUARES], :-1]
        gain = special.gammaln(new_shape) - special.gammaln(shape)
        return float(value + (gain + shape * np.log(rate) - new_shape * np.log(new_rate)).sum())

    def improper(self, statistics: Statistics, was_proper: bool = False) -> Mask | None:
        """The arms whose posterior is not yet a distribution, or None if there are none.

        If it ``was_proper`` before the latest rows, only a discount can have changed that.
        """
        rows, latent, (shape, rate) = statistics.rows, self._latent, self._prior
        assert rows is not None
        if was_proper and rows.faded == 1:
            return None
        was_proper = was_proper and rows.faded > FORGOTTEN
        if not was_proper and (unspanned := self._unspanned(statistics)).any():
            return unspanned
        if not len(rate):
            return None
        noise = latent.noise_of_arm[rows.arms]
        lacking = shape + 0.5 * np.bincount(noise, statistics.pulls, len(rate)) <= 0
        if not was_proper:  # Residuals that are all 0 leave rounding errors.
            sds = tape.design(
                latent.tape, latent.rows, len(self._group), *rows[:2], latent.noise_register
            )[1]
            sizes = (statistics.total / sds) ** 2
            sizes = np.bincount(noise, sizes / np.maximum(statistics.pulls, 1e-300), len(rate))
            lacking |= rate + self.updated({}, statistics)["sums"][SQUARES, :-1] <= 1e-26 * sizes
        return lacking[latent.noise_of_arm] if lacking.any() else None

    def fit_of_the_others(self, statistics: Statistics, typical: Floats) -> Fit | None:
        """A fit that is right for the arms that are not improper, or None if there is none.

        It adds one made-up pull, at ``typical`` inputs, for each direction that no row informs.
        The flat prior in that direction takes the pull up whole, so it moves nothing else.
        """
        rows = statistics.rows
        assert rows is not None
        (pulls, total, squares), made_up = statistics[:3], set[int]()
        while (unspanned := self._unspanned(statistics)).any():
            if (arm := int(unspanned.argmax())) in made_up or pulls[rows.arms == arm].any():
                return None
            made_up.add(arm)
            inputs = np.r_[rows.inputs, typical[:1]]
            rows = DataRows(np.r_[rows.arms, arm], inputs, np.r_[rows.rewards, 0.0])
            pulls, total, squares = np.r_[pulls, 1.0], np.r_[total, 0.0], np.r_[squares, 0.0]
            statistics = Statistics(pulls, total, squares, rows=rows)
        return self.updated({}, statistics) if self.improper(statistics) is None else None

    def _unspanned(self, statistics: Statistics) -> Mask:
        """The arms that need a direction of the flat coefficients which no row has informed."""
        rows, latent = statistics.take(statistics.pulls > FORGOTTEN).rows, self._latent
        assert rows is not None
        flat = _flat_part(latent, latent.rows_of(rows.arms, rows.inputs))
        lengths = np.sqrt(np.bincount(flat[1], flat[0] ** 2, self._typical.shape[1]))
        is_unknown = lengths == 0
        found = self._needs @ is_unknown > 0
        is_tied = np.diff(flat[2]).max(initial=0) > 1  # Sparse arrays are slow to make.
        seen = sparse.csr_array(flat, (len(rows.arms), len(lengths))) if is_tied else self._typical
        for columns in _tied_columns(seen) if is_tied else ():
            design = seen[:, columns].multiply(1 / lengths[columns])
            values, vectors = np.linalg.eigh((design.T @ design).toarray())
            unknown = vectors[:, values < 1e-14 * values[-1]]
            typical = self._typical[:, columns].toarray() / lengths[columns]
            found |= np.abs(typical @ unknown).sum(axis=1) > 1e-6 * np.abs(typical).sum(axis=1)
            is_unknown[columns] = np.abs(unknown).sum(axis=1) > 1e-6
        if is_unknown.any() and not found.any():  # It shows only at other inputs than the typical.
            found = latent.enters[:, np.flatnonzero(latent.is_flat)] @ is_unknown > 0
        return np.asarray(found)


def _tied_columns(design: "sparse.csr_array") -> list[Ints]:
    """The sets of several columns that rows join."""
    part = connected_components(abs(design).T @ abs(design) > 0, directed=False)[1]
    return [np.flatnonzero(part == tied) for tied in np.flatnonzero(np.bincount(part) > 1)]
