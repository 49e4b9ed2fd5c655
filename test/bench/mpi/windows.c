/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One-sided calls, from each even rank to the next. A window is over the program's own memory, or
 * in the cases named *_alloc over memory from MPI_Win_allocate. Each size has a window of its own.
 */
#include "bench.h"

#include <stdint.h>
#include <stdlib.h>

static MPI_Win window;
static char *exposed;
static void *own_memory;
static int64_t additions; /* That the origin has made to each counter in the window. */

static bool is_origin(void)
{
    return rank % 2 == 0 && rank + 1 < ranks;
}

/* Two halves, of whole pages. */
static size_t window_bytes(size_t bytes)
{
    return 2 * ((bytes + 4095) / 4096 * 4096);
}

static void clear_window(size_t bytes)
{
    memset(exposed, 0, window_bytes(bytes));
    additions = 0;
    MPI_Barrier(MPI_COMM_WORLD);
}

static void create_window(size_t bytes)
{
    exposed = own_memory = aligned_alloc(4096, window_bytes(bytes));
    if (exposed == NULL) {
        bench_fail("no memory for a window of %zu bytes", window_bytes(bytes));
    }
    MPI_Win_create(exposed, (MPI_Aint)window_bytes(bytes), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    clear_window(bytes);
}

static void free_window(size_t bytes, unsigned last_step)
{
    MPI_Win_free(&window);
    free(own_memory);
    own_memory = NULL;
}

static void begin_passive(size_t bytes)
{
    create_window(bytes);
    MPI_Win_lock_all(0, window);
}

static void begin_allocated(size_t bytes)
{
    MPI_Win_allocate((MPI_Aint)window_bytes(bytes), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed,
                     &window);
    clear_window(bytes);
    MPI_Win_lock_all(0, window);
}

static void end_passive(size_t bytes, unsigned last_step)
{
    MPI_Win_unlock_all(window);
    free_window(bytes, last_step);
}

static void fetch(size_t bytes)
{
    MPI_Get(in, (int)bytes, MPI_BYTE, rank + 1, 0, (int)bytes, MPI_BYTE, window);
    MPI_Win_flush(rank + 1, window);
}

static int put_get(size_t bytes, unsigned step)
{
    if (is_origin()) {
        mark_ends(out, bytes, mark(step, rank));
        MPI_Put(out, (int)bytes, MPI_BYTE, rank + 1, 0, (int)bytes, MPI_BYTE, window);
        MPI_Win_flush(rank + 1, window);
        fetch(bytes);
        expect(ends_are(in, bytes, mark(step, rank)), __func__);
    }
    return 2;
}

static int counter(size_t bytes, unsigned step)
{
    if (is_origin()) {
        int64_t one = 1, old;
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, rank + 1, 0, MPI_SUM, window);
        MPI_Win_flush(rank + 1, window);
        expect(old == additions++, __func__);
    }
    return 1;
}

static void begin_accumulate(size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(int64_t); i++) {
        ((int64_t *)out)[i] = 1;
    }
    begin_passive(bytes);
}

static int accumulate(size_t bytes, unsigned step)
{
    if (is_origin()) {
        int count = (int)(bytes / sizeof(int64_t));
        MPI_Accumulate(out, count, MPI_INT64_T, rank + 1, 0, count, MPI_INT64_T, MPI_SUM, window);
        MPI_Win_flush(rank + 1, window);
        additions++;
    }
    return 1;
}

static void end_accumulate(size_t bytes, unsigned last_step)
{
    if (is_origin()) {
        fetch(bytes);
        for (size_t i = 0; i < bytes / sizeof(int64_t); i++) {
            expect(((int64_t *)in)[i] == additions, "accumulate");
        }
    }
    end_passive(bytes, last_step);
}

static void begin_fenced(size_t bytes)
{
    create_window(bytes);
    MPI_Win_fence(0, window);
}

/* Every rank puts to the next. The halves take turns, so that one can be read in the next epoch. */
static int fenced(size_t bytes, unsigned step)
{
    size_t half = step % 2 * window_bytes(bytes) / 2;
    memset(out, mark(step, rank), bytes);
    MPI_Put(out, (int)bytes, MPI_BYTE, (rank + 1) % ranks, (MPI_Aint)half, (int)bytes, MPI_BYTE,
            window);
    MPI_Win_fence(0, window);
    expect(all_are(exposed + half, bytes, mark(step, (rank + ranks - 1) % ranks)), __func__);
    return 1;
}

static int locked(size_t bytes, unsigned step)
{
    if (is_origin()) {
        mark_ends(out, bytes, mark(step, rank));
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank + 1, 0, window);
        MPI_Put(out, (int)bytes, MPI_BYTE, rank + 1, 0, (int)bytes, MPI_BYTE, window);
        MPI_Win_unlock(rank + 1, window);
    }
    return 1;
}

static void end_locked(size_t bytes, unsigned last_step)
{
    if (is_origin()) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank + 1, 0, window);
        fetch(bytes);
        MPI_Win_unlock(rank + 1, window);
        expect(ends_are(in, bytes, mark(last_step, rank)), "locked");
    }
    free_window(bytes, last_step);
}

const bench_case_t window_cases[] = {
    {"put_get", put_get, NULL, begin_passive, end_passive},
    {"put_get_alloc", put_get, NULL, begin_allocated, end_passive},
    {"counter", counter, NULL, begin_passive, end_passive},
    {"counter_alloc", counter, NULL, begin_allocated, end_passive},
    {"accumulate", accumulate, NULL, begin_accumulate, end_accumulate},
    {"fenced", fenced, NULL, begin_fenced, free_window},
    {"locked", locked, NULL, create_window, end_locked},
    {0},
};
