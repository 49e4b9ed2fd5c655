# SPDX-License-Identifier: BSD-3-Clause
"""The command line: common arguments, errors, and other programs."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NoReturn

BENCH = Path(__file__).resolve().parent.parent
BUILDLIB = BENCH.parent.parent / "buildlib"

Command = Sequence[str | Path]


def say(message: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {message}", file=sys.stderr)


def die(message: str) -> NoReturn:
    """The status differs from 1, which is a verdict on the times."""
    say(message)
    sys.exit(2)


def output_of(command: Command, what: str, folder: Path | None = None) -> str:
    """Returns a command's standard output. If it fails, shows its last lines and exits."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        die(f"{what} needs {command[0]}: {error.strerror}")
    if done.returncode != 0:
        lines = done.stdout.splitlines()[-10:] + done.stderr.splitlines()[-30:]
        print(*lines, sep="\n", file=sys.stderr)
        die(f"{what} failed with status {done.returncode}")
    return done.stdout


def installation(text: str) -> Path:
    if not Path(text, "bin/laneway-run").is_file():
        raise argparse.ArgumentTypeError(f"there is no {text}/bin/laneway-run")
    return Path(text).resolve()


def at_least(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"'{text}' is not a number of {lowest} or more")
        return int(text)

    return parse


def new_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prefix", type=installation, help="where Laneway is installed")
    parser.add_argument("--tcp", action="store_true", help="over TCP on loopback")
    return parser


def add_comparison_options(parser: argparse.ArgumentParser, rounds: int) -> None:
    add = parser.add_argument
    add("--peer", choices=("ucc", "ucx", "own"), help="compare with this peer alone")
    add("--ucx", type=Path, help="the UCX under Debian's MPIs (default: that of openmpi5)")
    add("--rounds", type=at_least(1), default=rounds, help=f"runs of each (default: {rounds})")
    add("--quick", action="store_true", help="shorter runs, for a rough figure")
    add("--mean", type=float, default=0, help="exit with 1 if the mean speed-up is below this")
    add("--worst", type=float, default=0, help="exit with 1 if any speed-up is below this")


def chosen(names: list[str], known: Collection[str]) -> list[str]:
    """The names that were given, or else all that are known."""
    for name in names:
        if name not in known:
            die(f"'{name}' is none of: {' '.join(known)}")
    return list(dict.fromkeys(names or known))
