# SPDX-License-Identifier: BSD-3-Clause
"""Turns the contenders' series into a table of speed-ups, with its mean and its worst case."""

from collections import defaultdict
from statistics import geometric_mean, median
from typing import NamedTuple

from . import markdown
from .placement import Series, label, placements, times_at

# The mean counts no speed-up as more than this, so that one large win cannot hide the rest.
CAP = 4
# A placement gets a row if every contender has this many series there.
FEWEST_SERIES = 3


class Subject(NamedTuple):
    case: str
    size: int = 0  # an application has none

    def __str__(self) -> str:
        return f"{self.case} {markdown.size(self.size)}" if self.size else self.case


class Row(NamedTuple):
    subject: Subject
    cores: str
    times: list[float]  # Laneway's is first

    @property
    def speedup(self) -> float:
        return min(self.times[1:]) / self.times[0]


def mean(rows: list[Row]) -> float:
    """Each subject counts once, however many placements it was seen on."""
    capped = defaultdict(list)
    for row in rows:
        capped[row.subject].append(min(row.speedup, CAP))
    return geometric_mean(map(geometric_mean, capped.values()))


def worst(rows: list[Row]) -> Row:
    return min(rows, key=lambda row: row.speedup)


class Comparison:
    def __init__(self, contenders: list[str]) -> None:
        self.contenders = contenders
        self.series: dict[Subject, dict[str, list[Series]]] = {}

    def add(self, subject: Subject, contender: str, series: list[Series]) -> None:
        self.series.setdefault(subject, {name: [] for name in self.contenders})[contender] += series

    def rows(self) -> list[Row]:
        """A row for each subject and placement; where none has enough series, one for all."""
        seen = placements(s for each in self.series.values() for own in each.values() for s in own)
        times = {
            (subject, at): [times_at(at, own) for own in each.values()]
            for subject, each in self.series.items()
            for at in sorted(seen)
        }
        usable = [key for key, each in times.items() if min(map(len, each)) >= FEWEST_SERIES]
        reported = {at for _, at in usable if at}
        rows = []
        for subject, each in self.series.items():
            alike = [
                Row(subject, label(at, reported), [median(own) for own in times[subject, at]])
                for other, at in usable
                if other == subject
            ]
            medians = [median(s.time for s in own) for own in each.values()]
            rows += alike or [Row(subject, "unknown" if seen == [0] else "mixed", medians)]
        return rows

    def report(self, title: str, setup: str, unit: str) -> str:
        """The table, and a last line that chart also reads."""
        rows = self.rows()
        sized = any(row.subject.size for row in rows)
        names = [f"{name}, {unit}" for name in self.contenders]
        lines = [["Case", *["Size"] * sized, *names, "Speed-up", "Cores"]]
        for row in rows:
            start = [row.subject.case, *[markdown.size(row.subject.size)] * sized]
            lines.append(
                [*start, *map(markdown.figure, row.times), f"{row.speedup:.2f}x", row.cores]
            )
        peer = self.contenders[1] if len(self.contenders) == 2 else "the fastest peer"
        lowest = worst(rows)
        return (
            markdown.table(f"<{'>' * (len(lines[0]) - 2)}<", lines)
            + f"\n\n{title} ({setup}): mean {mean(rows):.2f}x {peer};"
            + f" worst {lowest.speedup:.2f}x, at {lowest.subject} (cores: {lowest.cores})."
        )

    def reaches(self, least_mean: float, least_worst: float) -> bool:
        rows = self.rows()
        return mean(rows) >= least_mean and worst(rows).speedup >= least_worst
