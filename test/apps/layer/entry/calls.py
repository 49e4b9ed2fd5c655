# SPDX-License-Identifier: BSD-3-Clause
"""Calls each of the layer's collectives ten times through mpi4py, which loads MPI late."""
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
ones = [1] * size
sent = array("i", (100 * rank + i for i in range(size)))
own = sent[rank : rank + 1]
sums = [sum(100 * other + i for other in range(size)) for i in range(size)]
diagonal = [101 * other for other in range(size)]
column = [100 * other + rank for other in range(size)]


def expect(wanted, call, matters=True):
    got = array("i", [-1] * len(wanted))
    call(got)
    if matters and list(got) != wanted:
        print(f"error: line {call.__code__.co_firstlineno} gave {got}, not {wanted}", flush=True)
        world.Abort(1)


for index in range(10):
    root = index % size
    is_root = rank == root
    world.Barrier()
    expect([100 * root + i for i in range(size)],
           lambda got: world.Bcast(sent if is_root else got, root), not is_root)
    expect(sums, lambda got: world.Allreduce(sent, got))
    expect(sums, lambda got: world.Reduce(sent, got, root=root), is_root)
    expect([sums[rank]], lambda got: world.Reduce_scatter(sent, got, ones))
    expect([sums[rank]], lambda got: world.Reduce_scatter_block(sent, got))
    expect(diagonal, lambda got: world.Allgather(own, got))
    expect(diagonal, lambda got: world.Allgatherv(own, [got, ones]))
    expect(column, lambda got: world.Alltoall(sent, got))
    expect(column, lambda got: world.Alltoallv([sent, ones], [got, ones]))
    expect(diagonal, lambda got: world.Gather(own, got, root), is_root)
    expect(diagonal, lambda got: world.Gatherv(own, [got, ones], root), is_root)
    expect([column[root]], lambda got: world.Scatter(sent, got, root))
    expect([column[root]], lambda got: world.Scatterv([sent, ones], got, root))
