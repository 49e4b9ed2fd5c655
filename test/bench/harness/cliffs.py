# SPDX-License-Identifier: BSD-3-Clause
"""Finds cliffs: sizes that are slower than twice their size is."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from .placement import placements, times_at
from .program import Results, Task

# A size may be slower than its double by this factor. A cold time is one series of microseconds.
NOISE = {"cold": 1.3, "warm": 1.15}
# A cliff shows in this many jobs on one placement, and fails to show in none there.
WITNESSES = 4
MOST_JOBS = 7


class Pair(NamedTuple):
    """The times of a size and of its double, from one job and one placement."""

    time: float
    double: float


class Cliff(NamedTuple):
    task: Task
    placement: float
    pair: Pair  # from the job in which it was least steep


@dataclass
class Sweep:
    jobs: list[Results]
    cliffs: list[Cliff]
    unsettled: list[Task]  # too few jobs had the size and its double on like placements


def doubled(task: Task) -> Task:
    return task._replace(size=2 * task.size)


def pairs_at(placement: float, task: Task, jobs: list[Results]) -> list[Pair]:
    pairs = []
    for results in jobs:
        own, double = (times_at(placement, results.get(t, [])) for t in (task, doubled(task)))
        if own and double:
            pairs.append(Pair(median(own), median(double)))
    return pairs


def judge(jobs: list[Results]) -> Sweep:
    sweep = Sweep(jobs, [], [])
    seen = placements(s for results in jobs for series in results.values() for s in series)
    for task in jobs[0]:
        if doubled(task) not in jobs[0]:
            continue
        evidence = {at: pairs for at in seen if (pairs := pairs_at(at, task, jobs))}
        mildest = {at: min(evidence[at], key=lambda p: p.time / p.double) for at in evidence}
        steep = [at for at, p in mildest.items() if p.time > NOISE[task.phase] * p.double]
        proven = [Cliff(task, at, mildest[at]) for at in steep if len(evidence[at]) >= WITNESSES]
        sweep.cliffs += proven
        # A doubt on a placement that has not come back gives way to enough jobs on another.
        cleared = any(len(pairs) >= WITNESSES for pairs in evidence.values())
        if not evidence or (steep and not proven and not cleared):
            sweep.unsettled.append(task)
    return sweep


def repeat_of(doubtful: list[Task], plan: list[Task]) -> list[Task]:
    """A cold size is only the same again after the same calls, so its whole past is repeated."""
    wanted = {*doubtful, *map(doubled, doubtful)}
    last_cold = max((task.size for task in wanted if task.phase == "cold"), default=1)
    return [t for t in plan if t in wanted or (t.phase != "warm" and t.size <= last_cold)]


def sweep(case: str, sizes: list[int], run_job: Callable[[list[Task]], Results]) -> Sweep:
    """Times every size in one job, and then the doubtful ones in further jobs."""
    plan = [Task("lead", case, 1)]
    plan += [Task(phase, case, size) for phase in ("cold", "warm") for size in sizes]
    found = judge([run_job(plan)])
    while found.unsettled and len(found.jobs) < MOST_JOBS:
        found = judge([*found.jobs, run_job(repeat_of(found.unsettled, plan))])
    return found
