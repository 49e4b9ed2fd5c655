! SPDX-License-Identifier: BSD-3-Clause
! The calls of calls.c, in Fortran. Define BINDING_mpif, BINDING_mpi or BINDING_f08.
program bindings
#if defined(BINDING_f08)
    use mpi_f08
#elif defined(BINDING_mpi)
    use mpi
#endif
    implicit none
#if defined(BINDING_mpif)
    include 'mpif.h'
#endif
    integer, parameter :: rounds = 10
    integer :: rank, ranks, root, round, i, e
    integer, allocatable :: sent(:), got(:), ones(:), places(:), sums(:), diagonal(:), column(:)
    logical :: in_place, stays

    call MPI_Init(e)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
    places = [(i, i = 0, ranks - 1)]
    ones = [(1, i = 1, ranks)]
    sent = 100 * rank + places + 1
    got = sent
    sums = 100 * ranks * (ranks - 1) / 2 + ranks * (places + 1)
    diagonal = 101 * places + 1
    column = 100 * places + rank + 1

    do round = 0, rounds - 1
        root = mod(round / 2, ranks)
        in_place = mod(round, 2) == 1
        stays = in_place .and. rank == root
        call MPI_Barrier(MPI_COMM_WORLD, e)
        call reductions
        call exchanges
        call rooted
    end do
    call MPI_Finalize(e)

contains

    ! Checks the last call, and makes ready for the next.
    subroutine expect(name, right)
        character(*), intent(in) :: name
        logical, intent(in) :: right

        if (e /= MPI_SUCCESS .or. .not. right) then
            print '(3a, i0)', 'error: ', name, ' went wrong in round ', round
            error stop 1
        end if
        got(:) = sent
        e = -1
    end subroutine

    subroutine reductions
        got(:) = sent
        if (in_place) then
            call MPI_Allreduce(MPI_IN_PLACE, got, ranks, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
        else
            call MPI_Allreduce(sent, got, ranks, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
        end if
        call expect('Allreduce', all(got == sums))

        if (stays) then
            call MPI_Reduce(MPI_IN_PLACE, got, ranks, MPI_INTEGER, MPI_SUM, root, MPI_COMM_WORLD, e)
        else
            call MPI_Reduce(sent, got, ranks, MPI_INTEGER, MPI_SUM, root, MPI_COMM_WORLD, e)
        end if
        call expect('Reduce', rank /= root .or. all(got == sums))

        if (in_place) then
            call MPI_Reduce_scatter(MPI_IN_PLACE, got, ones, MPI_INTEGER, MPI_SUM, &
                                    MPI_COMM_WORLD, e)
        else
            call MPI_Reduce_scatter(sent, got, ones, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
        end if
        call expect('Reduce_scatter', got(1) == sums(rank + 1))

        if (in_place) then
            call MPI_Reduce_scatter_block(MPI_IN_PLACE, got, 1, MPI_INTEGER, MPI_SUM, &
                                          MPI_COMM_WORLD, e)
        else
            call MPI_Reduce_scatter_block(sent, got, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, e)
        end if
        call expect('Reduce_scatter_block', got(1) == sums(rank + 1))
    end subroutine

    subroutine exchanges
        if (in_place) then
            call MPI_Allgather(MPI_IN_PLACE, 1, MPI_INTEGER, got, 1, MPI_INTEGER, MPI_COMM_WORLD, e)
        else
            call MPI_Allgather(sent(rank + 1), 1, MPI_INTEGER, got, 1, MPI_INTEGER, &
                               MPI_COMM_WORLD, e)
        end if
        call expect('Allgather', all(got == diagonal))

        if (in_place) then
            call MPI_Allgatherv(MPI_IN_PLACE, 1, MPI_INTEGER, got, ones, places, MPI_INTEGER, &
                                MPI_COMM_WORLD, e)
        else
            call MPI_Allgatherv(sent(rank + 1), 1, MPI_INTEGER, got, ones, places, MPI_INTEGER, &
                                MPI_COMM_WORLD, e)
        end if
        call expect('Allgatherv', all(got == diagonal))

        if (in_place) then
            call MPI_Alltoall(MPI_IN_PLACE, 1, MPI_INTEGER, got, 1, MPI_INTEGER, MPI_COMM_WORLD, e)
        else
            call MPI_Alltoall(sent, 1, MPI_INTEGER, got, 1, MPI_INTEGER, MPI_COMM_WORLD, e)
        end if
        call expect('Alltoall', all(got == column))

        if (in_place) then
            call MPI_Alltoallv(MPI_IN_PLACE, ones, places, MPI_INTEGER, got, ones, places, &
                               MPI_INTEGER, MPI_COMM_WORLD, e)
        else
            call MPI_Alltoallv(sent, ones, places, MPI_INTEGER, got, ones, places, MPI_INTEGER, &
                               MPI_COMM_WORLD, e)
        end if
        call expect('Alltoallv', all(got == column))
    end subroutine

    subroutine rooted
        call MPI_Bcast(got, ranks, MPI_INTEGER, root, MPI_COMM_WORLD, e)
        call expect('Bcast', all(got == 100 * root + places + 1))

        if (stays) then
            call MPI_Gather(MPI_IN_PLACE, 1, MPI_INTEGER, got, 1, MPI_INTEGER, root, &
                            MPI_COMM_WORLD, e)
        else
            call MPI_Gather(sent(rank + 1), 1, MPI_INTEGER, got, 1, MPI_INTEGER, root, &
                            MPI_COMM_WORLD, e)
        end if
        call expect('Gather', rank /= root .or. all(got == diagonal))

        if (stays) then
            call MPI_Gatherv(MPI_IN_PLACE, 1, MPI_INTEGER, got, ones, places, MPI_INTEGER, root, &
                             MPI_COMM_WORLD, e)
        else
            call MPI_Gatherv(sent(rank + 1), 1, MPI_INTEGER, got, ones, places, MPI_INTEGER, root, &
                             MPI_COMM_WORLD, e)
        end if
        call expect('Gatherv', rank /= root .or. all(got == diagonal))

        if (stays) then
            call MPI_Scatter(sent, 1, MPI_INTEGER, MPI_IN_PLACE, 1, MPI_INTEGER, root, &
                             MPI_COMM_WORLD, e)
        else
            call MPI_Scatter(sent, 1, MPI_INTEGER, got, 1, MPI_INTEGER, root, MPI_COMM_WORLD, e)
        end if
        call expect('Scatter', stays .or. got(1) == column(root + 1))

        if (stays) then
            call MPI_Scatterv(sent, ones, places, MPI_INTEGER, MPI_IN_PLACE, 1, MPI_INTEGER, root, &
                              MPI_COMM_WORLD, e)
        else
            call MPI_Scatterv(sent, ones, places, MPI_INTEGER, got, 1, MPI_INTEGER, root, &
                              MPI_COMM_WORLD, e)
        end if
        call expect('Scatterv', stays .or. got(1) == column(root + 1))
    end subroutine
end program
