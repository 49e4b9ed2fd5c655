/* SPDX-License-Identifier: BSD-3-Clause */
/* The classic timings, between ranks 0 and 1. Other ranks only wait. */
#include "bench.h"

enum {
    WINDOW = 64,
    WINDOW_BYTES = 64 << 20,
    BACKLOG = 4096
};

static int pingpong(size_t bytes, unsigned step)
{
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            mark_ends(out, bytes, mark(step, sender));
            MPI_Send(out, (int)bytes, MPI_BYTE, !sender, 0, MPI_COMM_WORLD);
        } else if (rank == !sender) {
            MPI_Recv(in, (int)bytes, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            expect(ends_are(in, bytes, mark(step, sender)), __func__);
        }
    }
    return 2;
}

/* The sender has just written all the data, and the receiver reads it all. */
static int fresh(size_t bytes, unsigned step)
{
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            memset(out, mark(step, sender), bytes);
            MPI_Send(out, (int)bytes, MPI_BYTE, !sender, 0, MPI_COMM_WORLD);
        } else if (rank == !sender) {
            MPI_Recv(in, (int)bytes, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            expect(all_are(in, bytes, mark(step, sender)), __func__);
        }
    }
    return 2;
}

static int stream_window(size_t bytes)
{
    return bytes * WINDOW <= WINDOW_BYTES ? WINDOW : (int)((WINDOW_BYTES + bytes - 1) / bytes);
}

static size_t stream_span(size_t bytes)
{
    return bytes * stream_window(bytes);
}

static int stream(size_t bytes, unsigned step)
{
    MPI_Request requests[WINDOW];
    int window = stream_window(bytes);
    if (rank == 0) {
        for (int i = 0; i < window; i++) {
            out[i * bytes] = mark(step + i, 0);
            MPI_Isend(out + i * bytes, (int)bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        for (int i = 0; i < window; i++) {
            MPI_Irecv(in + i * bytes, (int)bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        expect(in[(window - 1) * bytes] == mark(step + window - 1, 0), __func__);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    }
    return window;
}

static void check_in_order(int messages, size_t bytes, unsigned step, const char *where)
{
    for (int i = 0; rank == 1 && i < messages; i++) {
        expect(in[i * bytes] == mark(step + i, 0), where);
    }
}

static void end_stream(size_t bytes, unsigned last_step)
{
    check_in_order(stream_window(bytes), bytes, last_step, "stream");
}

static size_t backlog_span(size_t bytes)
{
    return bytes * BACKLOG;
}

/* Matching under a deep queue: any-source receives, posted in the reverse of the sending order. */
static int backlog(size_t bytes, unsigned step)
{
    static MPI_Request requests[BACKLOG];
    for (int i = BACKLOG - 1; rank == 1 && i >= 0; i--) {
        MPI_Irecv(in + i * bytes, (int)bytes, MPI_BYTE, MPI_ANY_SOURCE, i, MPI_COMM_WORLD,
                  &requests[i]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < BACKLOG; i++) {
        out[0] = mark(step + i, 0);
        MPI_Send(out, (int)bytes, MPI_BYTE, 1, i, MPI_COMM_WORLD);
    }
    if (rank == 1) {
        MPI_Waitall(BACKLOG, requests, MPI_STATUSES_IGNORE);
    }
    check_in_order(BACKLOG, bytes, step, __func__);
    return BACKLOG;
}

const bench_case_t point_to_point_cases[] = {
    {.name = "pingpong", .run = pingpong},
    {.name = "fresh", .run = fresh},
    {.name = "stream", .run = stream, .span = stream_span, .end = end_stream},
    {.name = "backlog", .run = backlog, .span = backlog_span},
    {0},
};
