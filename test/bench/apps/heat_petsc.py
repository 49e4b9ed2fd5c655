# SPDX-License-Identifier: BSD-3-Clause
"""usage: heat_petsc.py STEPS

Implicit steps of the heat equation on a small plate, each solved by PETSc's conjugate gradients.
An iteration exchanges one row of the grid, and has three sums over the ranks.
"""

import math
import sys
import time

from petsc4py import PETSc

WIDTH, HEIGHT = 20, 30
COUPLING = 2.0  # the time step over the square of the spacing


def backward_euler() -> PETSc.Mat:
    matrix = PETSc.Mat().createAIJ(WIDTH * HEIGHT, nnz=5)
    for point in range(*matrix.getOwnershipRange()):
        y, x = divmod(point, WIDTH)
        matrix.setValue(point, point, 1 + 4 * COUPLING)
        for near_x, near_y in (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1):
            if 0 <= near_x < WIDTH and 0 <= near_y < HEIGHT:
                matrix.setValue(point, near_y * WIDTH + near_x, -COUPLING)
    matrix.assemble()
    return matrix


def main(steps: int) -> None:
    matrix = backward_euler()
    heat, known = matrix.createVecs()
    source = heat.duplicate()
    source.setArray([math.sin(point) ** 2 for point in range(*source.getOwnershipRange())])
    heat.zeroEntries()

    solver = PETSc.KSP().create()
    solver.setType(PETSc.KSP.Type.CG)
    solver.pc.setType(PETSc.PC.Type.JACOBI)
    solver.setTolerances(rtol=1e-13)
    solver.setOperators(matrix)
    solver.setUp()

    matrix.comm.barrier()
    start = time.perf_counter()
    for step in range(steps):
        known.waxpy(1 + step % 3, source, heat)
        solver.solve(known, heat)
    seconds = time.perf_counter() - start
    PETSc.Sys.Print(f"answer {heat.norm()!r}\nseconds {seconds}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
