# SPDX-License-Identifier: BSD-3-Clause
"""usage: wave_fft.py STEPS

A free wave packet on a periodic grid, moved by the spectral method of mpi4py-fft. A step is two
parallel transforms, each of which transposes the grid with derived datatypes.
"""

import sys

import numpy
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

POINTS = 32
TIME_STEP = 1e-4


def main(steps: int) -> None:
    world = MPI.COMM_WORLD
    # A measured plan could differ from run to run.
    transform = PFFT(world, [POINTS] * 3, dtype=numpy.complex128, planner_effort="FFTW_ESTIMATE")
    wave = newDistArray(transform, forward_output=False)

    x, y, z = numpy.indices([POINTS] * 3) * (2 * numpy.pi / POINTS)
    packet = numpy.exp(3j * x - (x - 2) ** 2 - (y - 3) ** 2 - (z - 4) ** 2)
    wave[...] = packet[transform.local_slice(False)]
    numbers = numpy.meshgrid(*[numpy.fft.fftfreq(POINTS, 1 / POINTS)] * 3, indexing="ij")
    energy = sum(number**2 for number in numbers)[transform.local_slice(True)]
    turn = numpy.exp(-1j * TIME_STEP * energy)

    world.Barrier()
    start = MPI.Wtime()
    for _ in range(steps):
        spectrum = transform.forward(wave)
        spectrum *= turn
        transform.backward(spectrum, wave)
    seconds = MPI.Wtime() - start

    # Unlike the norm, this moment changes if a block lands in the wrong place.
    weight = (x + 2 * y + 3 * z)[transform.local_slice(False)]
    moment = world.allreduce(float(numpy.sum(weight * numpy.abs(numpy.asarray(wave)) ** 2)))
    if world.rank == 0:
        print(f"answer {moment!r}\nseconds {seconds}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
