"""The verdict on an experiment, by its settings and its state."""

from collections.abc import Callable
from typing import Any

from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.live.allocation import Allocation
from pmbandit.live.totals import Snapshot
from pmbandit.live.values import table_of
from pmbandit.reporting.verdict import Verdict, verdict
from pmbandit.stopping import StopLike
from pmbandit.stopping.base import rewards_seen
from pmbandit.stopping.records import from_dict


def verdict_on(
    agent: BayesianAgent,
    data: Snapshot,
    judge: Callable[..., Verdict] = verdict,
    **given: Any,
) -> Verdict:
    """Call ``judge`` with the experiment's own arguments where none is given."""
    state = data.allocation
    own = {"control": state.settings.control, "available": state.unpaused}
    own["concluded"] = None if state.concluded is None else state.labels[state.concluded]
    if given.get("stop") is None:
        given["stop"] = _stored_rule(state, (own | given)["available"])
    if given.get("by") is not None or not (filters := _filters(agent, data)):
        return judge(agent, **own | given)
    found = judge(agent, **own | given | {"by": filters})
    # An option stands for an arm in each segment, so it is nothing that ``conclude`` could take.
    return found if found.kind in ("rule", "concluded") else found._replace(chosen=None)


def _filters(agent: BayesianAgent, data: Snapshot) -> list[Any]:
    """The columns of the arms that contexts have named. Arms that differ there never competed."""
    columns = [name for name in data.allocation.arms.columns if name not in agent.inputs.names]
    if not columns:
        return []
    named = table_of(data.cells["context"]).columns
    return [name for name in columns if name in named]


def _stored_rule(state: Allocation, available: Any) -> StopLike | None:
    """The rule that was given to ``create``, which keeps to its ``every``."""
    if (stored := state.settings.stop) is None:
        return None

    def look(agent: BayesianAgent) -> Any:
        # Records change without new pulls, so a look at the very last pull may be repeated.
        since = max(min(state.fit.looked, rewards_seen(agent) - 1), 0)
        return from_dict(stored)(agent, since=since, available=available)

    return look
