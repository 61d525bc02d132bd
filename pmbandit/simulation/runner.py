"""``simulate``: many runs of several agents, on this machine's cores or on an executor."""

from collections.abc import Iterator, Mapping
from concurrent.futures import as_completed
from typing import Any, cast

import numpy as np
import xarray as xr

from pmbandit import checks
from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.numerics.threads import as_worker, one_blas_thread, parallel_each
from pmbandit.progress import progress_bar
from pmbandit.simulation.endings import ending_variables
from pmbandit.simulation.environment import Environment
from pmbandit.simulation.player import Outcome, Player, Runs
from pmbandit.simulation.rounds import Safety
from pmbandit.stopping import StopLike, StoppingRule, as_rule

type Task = tuple[int, slice]

_WORK_PER_TASK = 200_000  # arm-rounds in a kernel: some milliseconds
_MOST_REMOTE_TASKS = 100


@one_blas_thread()
def simulate(
    agents: Mapping[str, Agent | Profitable],
    environment: Environment,
    horizon: int,
    runs: int = 1,
    batch: int = 1,
    every: int = 1,
    seed: checks.Seed = None,
    executor: Any = None,
    progress: bool = True,
    *,
    stop: StopLike | Mapping[str, StopLike] | None = None,
) -> xr.Dataset:
    """Let each agent play an environment, run after run.

    Within a run all agents face the same truth, and each arm's k-th reward is the same for all.
    Where visitors differ, all meet the same ones, and an arm pays a visitor the same under all. A
    seed gives the same regret and pulls with any executor and any number of threads.

    Parameters
    ----------
    agents
        Agents by name. Each run plays a reseeded copy, with the agent's history.
    environment
        What they face.
    horizon, runs, batch
        The rounds of a run, the number of runs, and the decisions or visitors of a round.
    every
        Record every so many rounds, and the last.
    seed
        An int or a ``numpy.random.Generator``.
    executor
        A ``concurrent.futures`` executor or a Dask ``Client``. Without one, built-in rules run on
        all cores, and agents that hold a sample or that you wrote run one after another.
    progress
        Show a bar.
    stop
        A rule of ``pmb.stopping`` or a function of the agent, or one for each agent by name. It
        is asked after each round, and ends the run.

    Returns
    -------
    xarray.Dataset
        ``regret`` (policy, run, round), cumulative and from the true means; ``pulls`` (policy,
        run, arm); ``means`` (run, arm), the truth; ``seconds`` (policy), summed over runs. Where
        visitors differ, regret is against each one's best arm, and ``means`` averages over them.

        A constraint adds ``admissible`` (run, arm), true if the arm meets it for all of the run's
        visitors, and by policy and run ``inadmissible_pulls`` and ``unserved``: the decisions for
        which the agent had no admissible arm. Those pull nothing and add no regret. An agent that
        has none left for anybody ends its run, which under ``stop`` is a stop without a choice.

        ``stop`` adds, by policy and run: ``stopped``; ``stopped_at``, the pulls made; ``chosen``,
        a label or None; ``to_beat``, the true mean that ``BeatsControl`` said the choice beats;
        and by arm the last ``estimate`` with its 95% interval, ``lower`` to ``upper``. Regret
        stays level after a stop. See ``operating_characteristics``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> result = simulate({"ucb": pmb.UCB(2)}, Environment([0.2, 0.6]), 100, runs=50, every=10)
    >>> result["regret"].shape
    (1, 50, 10)
    """
    if not isinstance(agents, Mapping) or not agents:
        raise TypeError("agents must map names to agents, as in {'thompson': agent}")
    for name, agent in agents.items():
        if not isinstance(agent, Agent | Profitable):
            raise TypeError(f"agents[{name!r}] must be an agent, not {type(agent).__name__}")
    if not isinstance(environment, Environment):
        raise TypeError(f"environment must be a pmb.Environment, not {type(environment).__name__}")
    horizon, runs = checks.whole("horizon", horizon), checks.whole("runs", runs)
    batch, every = checks.whole("batch", batch), checks.whole("every", every)
    recorded = np.append(np.arange(every, horizon, every), horizon)
    if len({agent.goal for agent in agents.values()}) > 1:
        raise ValueError("the agents' regrets cannot be compared: give them all the same goal")
    arms = next(iter(agents.values())).arms
    players = [
        Player(name, agent, environment, arms, recorded, batch, rule)
        for (name, agent), rule in zip(agents.items(), _rules(stop, agents), strict=True)
    ]
    drawn = Runs.draw(environment, arms, runs, checks.generator(seed))

    regret = np.empty((len(players), runs, len(recorded)))
    pulls, seconds = np.empty((len(players), runs, len(arms)), np.int64), np.zeros(len(players))
    means, endings = np.empty((runs, len(arms))), np.empty((len(players), runs), object)
    safety = np.full((len(players), runs), Safety(np.ones(len(arms), bool)), object)
    with progress_bar("Simulating", len(players) * runs, progress) as advance:
        outcomes = _here(players, drawn) if executor is None else _remote(players, drawn, executor)
        for (policy, rows), outcome in outcomes:
            regret[policy, rows], pulls[policy, rows], means[rows] = outcome[:3]
            seconds[policy] += outcome.seconds
            if outcome.endings:
                endings[policy, rows] = np.fromiter(outcome.endings, object)
            if outcome.safety:
                safety[policy, rows] = outcome.safety
            advance(len(outcome.regret))
    result = xr.Dataset(
        {
            "regret": (("policy", "run", "round"), regret),
            "pulls": (("policy", "run", "arm"), pulls),
            "means": (("run", "arm"), means),
            "seconds": ("policy", seconds),
        },
        {"policy": list(agents), "run": np.arange(runs), "round": recorded, "arm": arms.tolist()},
        {"batch": batch},
    )
    if any(player.is_limited for player in players):
        result["admissible"] = ("run", "arm"), np.array([x.admissible for x in safety[0]])
        for count in ("inadmissible_pulls", "unserved"):
            result[count] = ("policy", "run"), [[getattr(x, count) for x in own] for own in safety]
    return result if stop is None else _with_endings(result, players, endings)


def _rules(stop: Any, agents: Mapping[str, Any]) -> list[StoppingRule | None]:
    if not isinstance(stop, Mapping):
        return [None if stop is None else as_rule(stop)] * len(agents)
    if stop.keys() != agents.keys():
        raise ValueError(f"stop must have a rule for each of {list(agents)}, not for {list(stop)}")
    return [as_rule(stop[name]) for name in agents]


def _with_endings(result: xr.Dataset, players: list[Player], endings: Any) -> xr.Dataset:
    means, first = result["means"].to_numpy(), players[0]
    sign = first.inner.current_parts().sign
    found = [
        ending_variables(
            own, cast(StoppingRule, player.stop), player.order, first.arms, means, sign
        )
        for player, own in zip(players, endings, strict=True)
    ]
    result["stopped_at"] = result["pulls"].sum("arm")
    for name, values in found[0].items():
        result[name] = (
            ("policy", "run", "arm")[: 1 + values.ndim],
            np.stack([x[name] for x in found]),
        )
    return result.assign_attrs(goal=first.inner.goal)


def _slices(player: Player, runs: int, least: int = 1) -> list[slice]:
    size = max(1, least, _WORK_PER_TASK // player.work if player.work else 0)
    return [slice(start, start + size) for start in range(0, runs, size)]


def _here(players: list[Player], drawn: Runs) -> Iterator[tuple[Task, Outcome]]:
    for policy, player in enumerate(players):
        slices = _slices(player, len(drawn.keys))
        each = parallel_each if player.work else map
        outcomes = each(player.play, (drawn.part(rows) for rows in slices))
        yield from zip(((policy, rows) for rows in slices), outcomes, strict=True)


def _remote(players: list[Player], drawn: Runs, executor: Any) -> Iterator[tuple[Task, Outcome]]:
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise TypeError(
            f"executor must be a concurrent.futures executor or a Dask Client, not {executor!r}"
        )
    runs = len(drawn.keys)
    tasks = {
        executor.submit(as_worker, Player.play, player, drawn.part(rows)): (policy, rows)
        for policy, player in enumerate(players)
        for rows in _slices(player, runs, least=runs // _MOST_REMOTE_TASKS)
    }
    try:
        for future in as_completed(list(tasks)):
            yield tasks.pop(future), future.result()
    finally:
        for future in tasks:
            future.cancel()
