"""SMC for a row model: the one loop, on each independent block of parameters by itself.

A state holds the ``particles`` of all blocks, with a row per coordinate. Everything else has a row
per block. Column i of one block has nothing to do with column i of another.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import State
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc.changes import RowChange
from pmbandit.backends.smc.loop import Population, advance, advance_plainly, resample_move
from pmbandit.backends.smc.mode_check import carried
from pmbandit.backends.smc.row_targets import Blocks, GeneralBlock, blocks_of
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.particles import LEAST_EFFECTIVE, join_draws, reweight
from pmbandit.numerics.random import categorical, new_streams
from pmbandit.numerics.regression import Regression, log_likelihood

_SAMPLES = {"particles": "log_likelihood", "rivals": "rival_log_likelihood"}
"""The arrays with a row per coordinate, and where a discount keeps their log likelihood."""
_LEAST_KEPT = 0.25  # If rows fade by more at once, the particles are too narrow to start from.
_FULL_UP_TO, _FEWEST = 8, 1000


def sample_size(model: ReadModel, particles: int) -> int:
    """The particles per block. On rows, the number of moves and their cost grow with the model."""
    fewest = max(particles // 5, min(particles, _FEWEST))
    return min(particles, max(fewest, particles * _FULL_UP_TO // model.size))


def _rows_of(blocks: Blocks, block: int, statistics: Statistics) -> Statistics:
    if len(blocks.targets) == 1 or statistics.rows is None:
        return statistics
    return statistics.take(np.flatnonzero(blocks.of_arm[statistics.rows.arms] == block))


def _touched(blocks: Blocks, added: Statistics, every: bool) -> Iterator[tuple[int, Statistics]]:
    """The blocks that have new rows, or ``every`` one, each with its new rows."""
    assert added.rows is not None
    found = set(blocks.of_arm[added.rows.arms].tolist())
    for block in range(len(blocks.targets)) if every else sorted(found):
        if block not in found:
            yield block, added.take(slice(0))
        else:
            yield block, added if len(found) == 1 else _rows_of(blocks, block, added)


def _part(blocks: Blocks, block: int, state: State) -> dict[str, Any]:
    """One block's share of a state."""
    own = blocks.targets[block].coordinates if len(blocks.targets) > 1 else None
    return {
        name: (value if own is None else value[own]) if name in _SAMPLES else value[block]
        for name, value in state.items()
        if name != "points"
    }


def _store(blocks: Blocks, block: int, changed: State, state: State, new: dict[str, Any]) -> None:
    """Put a block's arrays into ``new``, which shares with ``state`` whatever stays the same."""
    for name, value in changed.items():
        if name in _SAMPLES and len(blocks.targets) == 1:
            new[name] = value
            continue
        if name not in new:
            shape = value.shape[1:] if name in _SAMPLES else np.shape(value)
            rows = blocks.of_coordinate if name in _SAMPLES else blocks.targets
            new[name] = np.empty((len(rows), *shape))
        elif new[name] is state.get(name):
            new[name] = new[name].copy()
        new[name][blocks.targets[block].coordinates if name in _SAMPLES else block] = value


def _population(part: State) -> Population:
    return Population(part["particles"], part["weights"], float(part["log_evidence"]))


def _advance_block(
    model: ReadModel, part: State, change: RowChange, n: int, move: bool, rng: Generator
) -> State:
    """The arrays of a block that the change replaces."""
    target: Any = change.target
    before = _population(part) if part else None
    for name, kept in _SAMPLES.items():
        if kept in part:
            change.remember(part[name], part[kept])
    new: dict[str, Any] = {"pulls": change.pulls}
    # A subset may favour a wrong mode.
    by_subsets = move and change.is_mostly_new and not can_hide_modes(model)
    if move and not by_subsets and isinstance(target, GeneralBlock):
        after, for_next_check = carried(target, before, n, part, change, rng)
        new |= for_next_check
    else:
        after = before if before and not by_subsets else Population.even(target.prior(n, rng))
        if move:
            for step in change.by_subsets(rng) if by_subsets else [change]:
                after = advance(after, step.gain, step.move_at, rng)
        elif change.turnover() > 0:
            after = advance_plainly(after, change.gain(after.particles), rng)
    new |= {"particles": after.particles, "weights": after.weights}
    new["log_evidence"] = after.log_evidence
    for name, kept in _SAMPLES.items() if change.faded < 1 else ():
        if name in new:
            new[kept] = change.log_likelihood(new[name])
    return {name: value for name, value in new.items() if value is not part.get(name)}


def only_reweighted(model: ReadModel, state: State, statistics: Statistics) -> State | None:
    """A regression's state after one more row, unless that calls for a move.

    It spares a copy of the block's particles.
    """
    latent, rows, blocks = model.row_predictor, statistics.rows, blocks_of(model)
    if latent is None or rows is None or not blocks.on_kernels or "log_likelihood" in state:
        return None
    if rows.faded != 1 or rows.known != len(rows.arms) - 1:
        return None
    block, pulls = blocks.of_arm[rows.arms[-1]], statistics.pulls[-1:]
    design = latent.rows_of(rows.arms[-1:], rows.inputs[-1:])
    data = Regression(design, latent.link, pulls, statistics.total[-1:])
    gain = log_likelihood(data, state["particles"])
    weights, log_mass, size = reweight(state["weights"][block], gain, 1.0)
    if size < LEAST_EFFECTIVE * len(weights):
        return None
    new = {name: state[name].copy() for name in ("weights", "log_evidence", "pulls")}
    new["weights"][block] = weights
    new["log_evidence"][block] += log_mass
    new["pulls"][block] += pulls[0]
    return {**state, **new}


def update(
    model: ReadModel, state: State, statistics: Statistics, n: int, move: bool, rng: Generator
) -> State:
    """Carry ``n`` particles a block to ``statistics``, from the rows that a state has seen."""
    assert statistics.rows is not None
    blocks, known, faded = blocks_of(model), statistics.rows.known, statistics.rows.faded
    if "weights" not in state or faded < _LEAST_KEPT:
        state, known, faded = {}, 0, 1.0
    elif faded == 1 and "log_likelihood" in state:  # it would not follow the new rows
        state = {name: value for name, value in state.items() if name not in _SAMPLES.values()}
    new, unseen = dict(state), statistics.take(slice(known, None))
    for block, added in _touched(blocks, unseen, not state or faded < 1):
        part = _part(blocks, block, state)
        change = RowChange(
            blocks.targets[block],
            added,
            lambda block=block: _rows_of(blocks, block, statistics),  # type: ignore[misc]
            float(part.get("pulls", 0.0)),
            faded,
        )
        _store(blocks, block, _advance_block(model, part, change, n, move, rng), state, new)
    # Agents keep what they computed from the points for as long as the array stays the same.
    if len(blocks.targets) == 1 and new["particles"] is not state.get("particles"):
        new["points"] = blocks.points(new["particles"])
    return new


def from_draws(model: ReadModel, points: Floats, statistics: Statistics, evidence: float) -> State:
    """The state of a regression on kernels, from independent draws of its posterior."""
    blocks = blocks_of(model)
    count, n = len(blocks.targets), len(points)
    return {
        "particles": np.ascontiguousarray(points.T),
        "weights": np.full((count, n), 1 / n),
        "log_evidence": np.full(count, evidence / count),  # only their sum is ever read
        "pulls": np.array([_rows_of(blocks, k, statistics).pulls.sum() for k in range(count)]),
        **({"points": points} if count == 1 else {}),
    }


def draw(model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
    """``n`` points, each of which joins a particle of every block."""
    if "points" in state:
        return np.asarray(state["points"][categorical(new_streams(rng), state["weights"][0], n)])
    blocks = blocks_of(model)
    arrays = state["particles"], state["weights"], blocks.of_coordinate
    return blocks.points(join_draws(*arrays, n, new_streams(rng)))


def chain(
    model: ReadModel, statistics: Statistics, n: int, draws: int, rng: Generator
) -> tuple[Floats, float]:
    """Points from a fresh fit that ends in a move, and its log evidence."""
    blocks, state = blocks_of(model), update(model, {}, statistics, n, True, rng)
    particles = np.empty((len(blocks.of_coordinate), draws))
    for block, target in enumerate(blocks.targets):
        move = target.move(_rows_of(blocks, block, statistics))
        moved = resample_move(_population(_part(blocks, block, state)), move, rng).particles
        particles[target.coordinates] = moved[:, rng.permutation(moved.shape[1])[:draws]]
    return blocks.points(particles), math.fsum(state["log_evidence"])


def populations(model: ReadModel, state: State) -> list[Population]:
    """Each block's particles."""
    blocks = blocks_of(model)
    return [_population(_part(blocks, block, state)) for block in range(len(blocks.targets))]
