"""A probit model's data as independent regressions, for ``sun`` and ``gibbs``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pmbandit.backends.base import probit_design
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.rows import ProbitRows, observed_rows
from pmbandit.rows import DataRows, group_equal


class ProbitBlock(NamedTuple):
    """Some entries of a point, and the data about them."""

    columns: Ints
    rows: ProbitRows


def probit_blocks(
    model: ReadModel, successes: Floats, failures: Floats, rows: DataRows | None, backend: str
) -> list[ProbitBlock]:
    """Blocks that are independent given the data, and hold each coefficient once."""
    counts = successes, failures
    if (on_rows := model.row_predictor) is None or rows is None:
        found = observed_rows(*probit_design(model, backend), *counts)
        return [ProbitBlock(np.arange(model.size), found)]
    group, first = group_equal([rows.arms, *rows.inputs.T], len(rows.arms))
    successes, failures = (np.bincount(group, x).astype(np.float64) for x in counts)
    starts, columns, values, offset = on_rows.rows_of(rows.arms[first], rows.inputs[first])
    if not np.isfinite(offset).all():
        at = first[np.isfinite(offset).argmin()]
        raise ValueError(f"the model has no finite predictor for data row {at}")
    design = sparse.csr_array((values, columns, starts), (len(first), model.size))
    of_row = on_rows.blocks.block_of_arm[rows.arms[first]]
    blocks = []
    for block in range(on_rows.blocks.count):
        own, at = np.flatnonzero(on_rows.blocks.block_of_coefficient == block), of_row == block
        dense = design[at][:, own].toarray()
        blocks.append(
            ProbitBlock(own, observed_rows(dense, offset[at], successes[at], failures[at]))
        )
    return blocks


def joined(blocks: Sequence[ProbitBlock], parts: Sequence[Floats]) -> Floats:
    """Points from draws of each block."""
    if len(blocks) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([block.columns for block in blocks]))
    return np.concatenate(parts, axis=-1).take(order, axis=-1)
