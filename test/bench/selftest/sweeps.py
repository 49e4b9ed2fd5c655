# SPDX-License-Identifier: BSD-3-Clause
"""The search for cliffs, on made-up machines."""

import unittest
from collections.abc import Callable

from harness import cliffs
from harness.placement import Series
from harness.program import Results, Task

SIZES = [32, 48, 64, 96, 128, 192, 256]
NEAR, FAR = 40, 200
COLD_96, WARM_64 = Task("cold", "case", 96), Task("warm", "case", 64)


class Sweeps(unittest.TestCase):
    def sweep(
        self,
        slowdown: Callable[[int, Task], float] = lambda job, task: 1,
        distance: Callable[[int, Task], float] = lambda job, task: NEAR,
    ) -> cliffs.Sweep:
        """Times grow slightly with the size, and in step with the distance."""
        self.jobs: list[list[Task]] = []

        def run_job(tasks: list[Task]) -> Results:
            job, results = len(self.jobs), {}
            self.jobs.append(tasks)
            for task in tasks[1:]:
                at = distance(job, task)
                results[task] = [Series((1000 + task.size) * at * slowdown(job, task), at, at)]
            return results

        return cliffs.sweep("case", SIZES, run_job)

    def test_noise_is_no_cliff(self) -> None:
        found = self.sweep(lambda job, task: 1.15 if task == WARM_64 else 1)
        self.assertEqual((found.cliffs, found.unsettled, len(self.jobs)), ([], [], 1))

    def test_finds_a_warm_cliff_by_repeating_only_its_pair(self) -> None:
        found = self.sweep(lambda job, task: 1.3 if task == WARM_64 else 1)
        self.assertEqual([cliff.task for cliff in found.cliffs], [WARM_64])
        self.assertEqual(len(self.jobs), cliffs.WITNESSES)
        self.assertEqual(self.jobs[-1][1:], [WARM_64, cliffs.doubled(WARM_64)])

    def test_finds_a_cold_cliff_by_repeating_its_past(self) -> None:
        found = self.sweep(lambda job, task: 2 if task == COLD_96 else 1)
        self.assertEqual([cliff.task for cliff in found.cliffs], [COLD_96])
        self.assertEqual(self.jobs[-1], self.jobs[0][:7])
        self.assertEqual(self.jobs[-1][-1], cliffs.doubled(COLD_96))

    def test_a_disturbance_that_passes_is_no_cliff(self) -> None:
        found = self.sweep(lambda job, task: 9 if task == WARM_64 and job < 3 else 1)
        self.assertEqual((found.cliffs, found.unsettled), ([], []))

    def test_unlike_placements_are_not_compared(self) -> None:
        found = self.sweep(distance=lambda job, task: FAR if task == WARM_64 else NEAR)
        self.assertEqual(found.cliffs, [])
        self.assertEqual([task.size for task in found.unsettled], [32, 64])
        self.assertEqual(len(self.jobs), cliffs.MOST_JOBS)

    def test_another_placement_does_not_excuse_a_cliff(self) -> None:
        found = self.sweep(
            lambda job, task: 2 if task == WARM_64 and job != 1 else 1,
            lambda job, task: NEAR if job == 1 else FAR,
        )
        self.assertEqual([cliff[:2] for cliff in found.cliffs], [(WARM_64, FAR)])
