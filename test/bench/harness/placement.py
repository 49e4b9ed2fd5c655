# SPDX-License-Identifier: BSD-3-Clause
"""Sorts timings by the distance between the cores, so that only like is compared with like."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

# A placement holds the distances within this factor of its middle.
SPREAD = 1.35


class Series(NamedTuple):
    time: float
    # Nanoseconds between the cores; 0 if that was not measured.
    before: float = 0
    after: float = 0
    calls: int = 1


def times_at(placement: float, series: Iterable[Series]) -> list[float]:
    """The times of the series that both began and ended there."""
    low, high = placement / SPREAD, placement * SPREAD
    return [s.time for s in series if low <= s.before <= high and low <= s.after <= high]


def placements(series: Iterable[Series]) -> list[float]:
    """The distances around which the series gather, commonest first. No two overlap."""
    left = sorted(s.before for s in series if times_at(s.before, [s]))

    def around(middle: float) -> slice:
        return slice(bisect_left(left, middle / SPREAD), bisect_right(left, middle * SPREAD))

    found = []
    while left:
        crowd = max(map(around, left), key=lambda part: part.stop - part.start)
        middle = median(left[crowd])
        found.append(middle)
        left = [at for at in left if not middle / SPREAD**2 <= at <= middle * SPREAD**2]
    return found


def label(placement: float, seen: Iterable[float]) -> str:
    """A placement is near or far only beside another."""
    if placement == 0:
        return "unknown"
    nearest, farthest = min(seen := list(seen)), max(seen)
    names = {nearest: "near, ", farthest: "far, "} if nearest != farthest else {}
    return f"{names.get(placement, '')}{placement:.0f} ns"
