! SPDX-License-Identifier: BSD-3-Clause
! usage: relax STEPS
!
! Jacobi relaxation on a ring of points, in Fortran coarrays. In each step an image puts its end
! points into its neighbours' halos, waits for all images, and joins a reduction of the change.
program relax
    use, intrinsic :: iso_fortran_env, only: int64, real64
    implicit none

    integer, parameter :: points = 240
    ! The halos of odd and even steps are apart, so that no put overtakes a read.
    real(real64), allocatable :: halo(:, :)[:]
    real(real64) :: field(0:points + 1), load(points), next(points), change, total
    integer(int64) :: started, ended, ticks_a_second
    integer :: steps, step, side, before, after, i
    character(len=16) :: argument

    call get_command_argument(1, argument)
    read (argument, *) steps
    before = merge(num_images(), this_image() - 1, this_image() == 1)
    after = merge(1, this_image() + 1, this_image() == num_images())
    load = [(cos(0.01_real64 * (i + points * this_image())), i = 1, points)]
    field = 0
    total = 0
    allocate (halo(2, 0:1)[*])

    call system_clock(started, ticks_a_second)
    do step = 1, steps
        side = mod(step, 2)
        halo(2, side)[before] = field(1)
        halo(1, side)[after] = field(points)
        sync all
        field(0) = halo(1, side)
        field(points + 1) = halo(2, side)
        next = 0.499_real64 * (field(0:points - 1) + field(2:points + 1)) + load
        load = -load
        change = sum((next - field(1:points))**2)
        field(1:points) = next
        call co_sum(change)
        total = total + change
    end do
    call system_clock(ended)

    if (this_image() == 1) then
        print '(a, es24.16)', 'answer ', total
        print '(a, f12.6)', 'seconds ', real(ended - started, real64) / ticks_a_second
    end if
end program relax
