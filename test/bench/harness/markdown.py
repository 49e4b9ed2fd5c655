# SPDX-License-Identifier: BSD-3-Clause
"""Tables that line up in a terminal, and can be pasted into docs/performance.md."""

from collections.abc import Sequence


def size(count: int) -> str:
    for unit, name in (1 << 20, "MiB"), (1 << 10, "KiB"):
        if count >= unit and count % (unit // 2) == 0:
            return f"{count / unit:g} {name}"
    return f"{count} B"


def figure(value: float) -> str:
    """Three digits, or all that come before the point."""
    return f"{value:,.{sum(value < limit for limit in (1, 10, 100))}f}"


def table(alignment: str, rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. `alignment` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    columns = list(zip(alignment, widths, strict=True))
    lines = [
        [f" {cell:{side}{width}} " for cell, (side, width) in zip(row, columns, strict=True)]
        for row in rows
    ]
    lines.insert(1, ["-" * (width + 1) + (":" if side == ">" else "-") for side, width in columns])
    return "\n".join(f"|{'|'.join(line)}|" for line in lines)
