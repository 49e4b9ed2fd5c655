# SPDX-License-Identifier: BSD-3-Clause
"""Five real applications on Debian's Open MPI, with the inputs in ../apps."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from .command import BENCH, Command, die, output_of
from .jobs import Contender, Job, compile_c, with_settings
from .placement import Series
from .program import check_libraries

INPUTS = BENCH / "apps"
PYTHON = "/usr/bin/python3"  # the one that sees Debian's modules
# Sums in another order may differ by this much of the answer.
ROUNDING = 1e-9


class Application(NamedTuple):
    command: Command
    steps: int  # comes last in the command; 0 if the input fixes the work
    answer: str = r"^answer +(\S+)"
    seconds: str = r"^seconds +(\S+)"
    fortran: Path | None = None  # is compiled to command[0]
    most_rounds: float = math.inf
    over_tcp: bool = True


APPLICATIONS = {
    "lammps": Application(
        ["lmp", "-log", "none", "-in", INPUTS / "liquid.lammps", "-var", "steps"],
        8000,
        seconds=r"^Loop time of (\S+)",
    ),
    "petsc": Application([PYTHON, INPUTS / "heat_petsc.py"], 1200),
    "fft": Application([PYTHON, INPUTS / "wave_fft.py"], 500),
    "coarray": Application(["./relax"], 150000, fortran=INPUTS / "relax.f90"),
    # Its many small one-sided calls would take minutes over TCP.
    "nwchem": Application(
        ["nwchem.openmpi", INPUTS / "beh2.nw"],
        0,
        answer=r"CCSDT total energy / hartree *= *(\S+)",
        seconds=r"Total times .* wall: *([\d.]+)s",
        most_rounds=5,
        over_tcp=False,
    ),
}


def build(job: Job, application: Application) -> None:
    sources = [INPUTS / "watch.c", BENCH / "mpi/probe.c"]
    compile_c(job.mpi, ["-shared", "-fPIC", "-o", job.folder / "watch.so", *sources])
    if application.fortran:
        compiler: Command = [
            "caf.openmpi",
            "-O2",
            application.fortran,
            "-o",
            application.command[0],
        ]
        output_of(compiler, f"compiling {application.fortran.name}", job.folder)


def number_in(output: str, pattern: str) -> float:
    found = re.search(pattern, output, re.MULTILINE)
    if not found:
        die(f"found no '{pattern}' in the output, which ends:\n{output[-1000:]}")
    return float(found[1])


def run(
    job: Job, contender: Contender, application: Application, shortened: int
) -> tuple[float, Series]:
    """Returns the answer, and the time that the application itself gives."""
    petsc = sorted(Path("/usr/lib/petscdir").glob("*/*-real/lib/python3/dist-packages"))
    settings = {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": ":".join(map(str, petsc)),
    }
    watched = ["sh", "-c", 'LD_PRELOAD=./watch.so:$LD_PRELOAD exec "$@"', "sh"]
    steps = [str(application.steps // shortened)] if application.steps else []
    report = job.folder / "watch.txt"
    report.write_text("")
    output = job.run(contender, [*with_settings(settings), *watched, *application.command, *steps])

    seen = report.read_text()
    check_libraries(contender, seen)
    before, after = (number_in(seen, rf"^{end} (\S+)") for end in ("before", "after"))
    series = Series(number_in(output, application.seconds), before, after)
    return number_in(output, application.answer), series


def check_answers(name: str, answers: list[tuple[str, float]]) -> None:
    """`answers` has the contender and the answer of each run."""
    first, wanted = answers[0]
    for contender, answer in answers:
        if not math.isclose(answer, wanted, rel_tol=ROUNDING):
            die(f"{name} answered {wanted!r} over {first}, and {answer!r} over {contender}")
