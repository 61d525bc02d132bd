"""Which arms a model's constraint leaves to each visitor."""

from typing import Any

import numpy as np

from pmbandit.agents.rules import Situation
from pmbandit.agents.settings import Setting
from pmbandit.agents.visitors import Visitors
from pmbandit.errors import NoAdmissibleArm
from pmbandit.numerics.jit import Floats, Ints, Mask

NO_CONSTRAINT = (
    'the model has no constraint: add one, as in pm.Deterministic("admissible", risk < 0.3, '
    'dims="arm")'
)


class MinAdmissible(Setting[float | None]):
    """The setting that an agent has if, and only if, its model has a constraint."""

    def __init__(self) -> None:
        super().__init__(optional=True, least=0, most=1)

    def __set__(self, agent: Any, value: Any) -> None:
        is_limited = agent.read_model.constraint is not None
        if is_limited and value is None:
            raise ValueError(
                'the model has the constraint "admissible": pass min_admissible=, such as 0.1, '
                "the least probability of meeting it at which an arm is still played"
            )
        if value is not None and not is_limited:
            raise ValueError(
                f"min_admissible is {value!r}, but {NO_CONSTRAINT}, or pass min_admissible=None"
            )
        super().__set__(agent, value)
        vars(agent)["_is_limited"] = is_limited


def admitted(visitors: Visitors, now: Situation, least: float, need: int) -> Visitors:
    """The visitors with their admissible arms only. It raises if one has fewer than ``need``."""
    posterior = now.posterior
    if posterior.improper is not None:
        raise ValueError(
            "the posterior is still improper, so no arm is known to be admissible: first update "
            f"the agent with rewards of each arm, or give {posterior.model.prior.flat[0]!r} a "
            "proper prior"
        )
    alike: dict[bytes, tuple[Mask, list[Ints]]] = {}
    short = []
    for rows, available, inputs in visitors.alike():
        chances = now.at(inputs).prob_admissible()
        mask = available & (chances >= least)
        if mask.sum() < need <= available.sum():
            short.append((rows, np.where(available, chances, -1), int(mask.sum())))
        alike.setdefault(mask.tobytes(), (mask, []))[1].append(rows)
    if short:
        _, chances, left = min(short, key=lambda x: x[0][0])
        without = sorted(np.concatenate([x[0] for x in short]).tolist())
        raise _refusal(visitors, without, posterior.model.labels, chances, least, left, need)
    segments = [(np.sort(np.concatenate(rows)), mask) for mask, rows in alike.values()]
    return visitors._replace(segments=segments)


def _refusal(
    visitors: Visitors,
    rows: list[int],
    labels: list[Any],
    chances: Floats,
    least: float,
    left: int,
    need: int,
) -> NoAdmissibleArm:
    nearest = int(np.where(chances < least, chances, -1).argmax())
    problem = f"only {left} of the {need} distinct arms are" if left else "no available arm is"
    reason = (
        f"{'the next' if left else 'the likeliest'}, {labels[nearest]!r}, has prob_admissible "
        f"{chances[nearest]:.3g}, below min_admissible={least:g}"
    )
    if visitors.labels is None:
        return NoAdmissibleArm(f"{problem} admissible: {reason}")
    row = rows[0]
    (label,) = visitors.labels[row : row + 1].tolist()
    place = f"row {row}" if label == row else f"row {row} (index {label!r})"
    error = NoAdmissibleArm(f"in {place} of the context, {problem} admissible: {reason}")
    error.rows = tuple(rows)
    return error
