# SPDX-License-Identifier: BSD-3-Clause
"""Placements, means, worst cases, and the checks of answers and of libraries."""

import io
import unittest
from contextlib import redirect_stderr
from pathlib import Path

from harness import applications, jobs, markdown, program, speedups
from harness.placement import Series

NEAR, FAR = 40, 200


def at(distance: float, *times: float) -> list[Series]:
    return [Series(time, distance * 0.95, distance * 1.05) for time in times]


def compared(**cases: list[list[Series]]) -> speedups.Comparison:
    comparison = speedups.Comparison(["ours", "one", "other"])
    for case, each in cases.items():
        for name, series in zip(comparison.contenders, each, strict=True):
            comparison.add(speedups.Subject(case, 8), name, series)
    return comparison


class Verdicts(unittest.TestCase):
    def test_each_placement_has_a_row_and_the_worst_counts(self) -> None:
        moved = [Series(0.01, NEAR, FAR)] * 9
        ours = at(FAR, *[5] * 9) + at(NEAR, 1, 2, 9) + moved
        one = at(FAR, *[10] * 9) + at(NEAR, 3, 3, 3)
        other = at(FAR, *[30] * 9) + at(NEAR, 1, 1, 1)
        comparison = compared(case=[ours, one, other])
        rows = comparison.rows()
        self.assertEqual(
            [(row.cores, row.times, row.speedup) for row in rows],
            [("near, 38 ns", [2, 3, 1], 0.5), ("far, 190 ns", [5, 10, 30], 2)],
        )
        self.assertEqual(speedups.worst(rows), rows[0])
        self.assertTrue(comparison.reaches(0.99, 0.5))
        self.assertFalse(comparison.reaches(1.01, 0.5))
        self.assertFalse(comparison.reaches(0.99, 0.51))

    def test_the_mean_caps_a_row_and_counts_a_case_once(self) -> None:
        twice = [at(NEAR, *[time] * 3) + at(FAR, *[time] * 3) for time in (4, 1, 1)]
        once = [at(FAR, *[time] * 3) for time in (1, 100, 200)]
        self.assertAlmostEqual(speedups.mean(compared(twice=twice, once=once).rows()), 1)

    def test_a_placement_that_a_contender_missed_has_no_row(self) -> None:
        each = [at(NEAR, 1, 1, 1) + at(FAR, 5, 5, 5), at(FAR, 5, 5, 5), at(FAR, 6, 6, 6)]
        rows = compared(case=each).rows()
        self.assertEqual([(row.cores, row.speedup) for row in rows], [("190 ns", 1)])

    def test_unlike_placements_are_called_mixed(self) -> None:
        rows = compared(case=[at(NEAR, 1, 1, 1), at(FAR, 5, 5, 5), at(FAR, 6, 6, 6)]).rows()
        self.assertEqual([(row.cores, row.speedup) for row in rows], [("mixed", 5)])

    def test_sizes_and_figures(self) -> None:
        sizes = [markdown.size(count) for count in (768, 1536, 1100, 3 << 20)]
        self.assertEqual(sizes, ["768 B", "1.5 KiB", "1100 B", "3 MiB"])
        figures = [markdown.figure(value) for value in (0.3371, 2.234, 64.44, 9972.2)]
        self.assertEqual(figures, ["0.337", "2.23", "64.4", "9,972"])

    def test_answers_must_agree(self) -> None:
        applications.check_answers("app", [("ours", 2.5), ("one", 2.5 + 1e-12)])
        for wrong in 2.500001, float("nan"):
            with redirect_stderr(io.StringIO()) as error, self.assertRaises(SystemExit):
                applications.check_answers("app", [("ours", 2.5), ("one", wrong)])
            self.assertIn(f"{wrong} over one", error.getvalue())

    def test_a_job_must_have_loaded_its_contender(self) -> None:
        laneway = jobs.laneway(Path("/opt/lane"))
        ours = "loaded /opt/lane/lib/libucp.so.0\n"
        program.check_libraries(laneway, ours)
        for output in "", ours + "loaded /opt/lane2/lib/libucc.so.1\n":
            with redirect_stderr(io.StringIO()) as error, self.assertRaises(SystemExit):
                program.check_libraries(laneway, output)
            self.assertIn("not what is in /opt/lane", error.getvalue())
