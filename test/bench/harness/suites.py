# SPDX-License-Identifier: BSD-3-Clause
"""The rows of compare's suites: cases of the program in ../mpi, and their sizes."""

from typing import NamedTuple

K, M = 1 << 10, 1 << 20


class Suite(NamedTuple):
    title: str
    sizes: dict[str, list[int]]
    mpi: str = "openmpi"
    tcp: bool = False


POINT_TO_POINT = {
    "pingpong": [8, K, 8 * K, 64 * K, M, 64 * M],
    "fresh": [8 * K, 64 * K, M],
    "stream": [8, K, 8 * K, 64 * K, M],
    "backlog": [8],
}
PATTERNS = {
    "exchange": [64, 512, 4 * K, 32 * K, 256 * K, 4 * M, 32 * M],
    "halo": [2 * K, 32 * K, 512 * K],
    "columns": [4 * K, 256 * K],
    "planes": [64 * K, 4 * M],
    "probed": [64, 128 * K],
    "sparse": [64],
    "polled": [1],
}
WINDOWS = {
    "put_get": [8, 4 * K, M],
    "counter": [8],
    "accumulate": [8, 64 * K],
    "fenced": [8, 64 * K],
    "locked": [8],
    "put_get_alloc": [8, 64 * K],
    "counter_alloc": [8],
}
COLLECTIVES = {
    "barrier": [1],
    "allreduce": [8, K, 64 * K, 4 * M],
    "iallreduce": [8, 64 * K],
    "maxloc": [12],
    "reduce": [8, 256 * K],
    "reduce_scatter": [64, 256 * K],
    "bcast": [8, 64 * K, 4 * M],
    "allgather": [8, 256 * K],
    "alltoall": [64, 32 * K, 2 * M],
    "alltoallv": [64, 256 * K],
    "gatherv": [64, 64 * K],
    "scatter": [64, 64 * K],
    "short_lived": [8],
}
REUSED = {
    "allreduce_reused": [8, 8 * K, M, 64 * M],
    "bcast_reused": [8, 8 * K, M],
    "alltoall_reused": [8, 8 * K, M],
}
DEMO = POINT_TO_POINT | {name: [8, 8 * K, M] for name in ("allreduce", "bcast", "alltoall")}

SUITES = {
    "shm": Suite("Point to point", POINT_TO_POINT),
    "tcp": Suite("Point to point", POINT_TO_POINT, tcp=True),
    "patterns": Suite("Patterns", PATTERNS),
    "windows": Suite("Windows", WINDOWS),
    "collectives": Suite("Collectives", COLLECTIVES, "openmpi5"),
    "coll": Suite("Collectives on reused data", REUSED, "openmpi5"),
    "demo": Suite("Demo", DEMO),
}
