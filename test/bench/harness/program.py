# SPDX-License-Identifier: BSD-3-Clause
"""Builds and runs the program in ../mpi, and reads what it prints."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .command import BENCH, die
from .jobs import Contender, Job, compile_c
from .placement import Series


class Task(NamedTuple):
    phase: str  # lead, cold or warm
    case: str
    size: int


# A task that the program skips has no entry.
Results = dict[Task, list[Series]]
SKIPPED = "Skipped, since a rank's buffer would pass 128 MiB"


def build(job: Job) -> None:
    compile_c(job.mpi, ["-o", job.folder / "mpi_bench", *sorted(BENCH.glob("mpi/*.c"))])


def check_libraries(contender: Contender, output: str) -> None:
    """A job that quietly ran over something else must not be timed under this name."""
    if contender.home is None:
        return
    loaded = [line[len("loaded ") :] for line in output.splitlines() if line.startswith("loaded ")]
    if not loaded or not all(Path(path).is_relative_to(contender.home) for path in loaded):
        found = " and ".join(loaded) or "no libucp"
        die(f"the job over {contender.name} loaded {found}, not what is in {contender.home}")


def parse(output: str) -> Results:
    results: Results = defaultdict(list)
    for line in output.splitlines():
        if line.startswith(("cold ", "warm ")):
            phase, case, size, calls, micros, before, after = line.split()
            series = Series(float(micros), float(before), float(after), int(calls))
            results[Task(phase, case, int(size))].append(series)
    return dict(results)


def run(job: Job, contender: Contender, tasks: Iterable[Task], quick: bool) -> Results:
    arguments = ["--quick"] * quick + [":".join(map(str, task)) for task in tasks]
    output = job.run(contender, [job.folder / "mpi_bench", *arguments])
    check_libraries(contender, output)
    return parse(output)
