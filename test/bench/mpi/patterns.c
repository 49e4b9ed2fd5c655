/* SPDX-License-Identifier: BSD-3-Clause */
/* What applications do: pairs of ranks send at once, what they have just written. */
#include "bench.h"

enum {
    FACES = 6,
    EDGES = 12,
    CORNERS = 8,
    NEIGHBOURS = FACES + EDGES + CORNERS,
    PLANE_BLOCK = 1024
};

static MPI_Datatype strided_type;
static size_t strided_block;

/* An odd rank out is its own partner. */
static int partner(void)
{
    int other = rank ^ 1;
    return other < ranks ? other : rank;
}

static char *written(size_t bytes, unsigned step)
{
    return memset(out, mark(step, rank), bytes);
}

static bool received(size_t bytes, unsigned step)
{
    return all_are(in, bytes, mark(step, partner()));
}

static int exchange(size_t bytes, unsigned step)
{
    MPI_Sendrecv(written(bytes, step), (int)bytes, MPI_BYTE, partner(), 0, in, (int)bytes, MPI_BYTE,
                 partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect(received(bytes, step), __func__);
    return 1;
}

static size_t halo_part(size_t face, int neighbour)
{
    if (neighbour < FACES) {
        return face;
    }
    return neighbour < FACES + EDGES ? face / 32 : sizeof(double);
}

static size_t halo_span(size_t face)
{
    size_t span = 0;
    for (int i = 0; i < NEIGHBOURS; i++) {
        span += halo_part(face, i);
    }
    return span;
}

/* The 26 messages of a stencil in three dimensions. */
static int halo(size_t face, unsigned step)
{
    MPI_Request requests[2 * NEIGHBOURS];
    size_t offset = 0;
    for (int i = 0; i < NEIGHBOURS; offset += halo_part(face, i++)) {
        MPI_Irecv(in + offset, (int)halo_part(face, i), MPI_BYTE, partner(), i, MPI_COMM_WORLD,
                  &requests[i]);
    }
    offset = 0;
    for (int i = 0; i < NEIGHBOURS; offset += halo_part(face, i++)) {
        memset(out + offset, mark(step, rank), halo_part(face, i));
        MPI_Isend(out + offset, (int)halo_part(face, i), MPI_BYTE, partner(), i, MPI_COMM_WORLD,
                  &requests[NEIGHBOURS + i]);
    }
    MPI_Waitall(2 * NEIGHBOURS, requests, MPI_STATUSES_IGNORE);
    expect(received(offset, step), __func__);
    return 1;
}

static size_t strided_span(size_t bytes)
{
    return 2 * bytes;
}

/* Blocks of doubles, with a gap of the same length after each. */
static void begin_strided(size_t bytes, size_t block)
{
    if (bytes % block != 0) {
        bench_fail("%zu bytes are not whole blocks of %zu", bytes, block);
    }
    int doubles = (int)(block / sizeof(double));
    MPI_Type_vector((int)(bytes / block), doubles, 2 * doubles, MPI_DOUBLE, &strided_type);
    MPI_Type_commit(&strided_type);
    strided_block = block;
    memset(in, 0, strided_span(bytes));
}

static void begin_columns(size_t bytes)
{
    begin_strided(bytes, sizeof(double));
}

static void begin_planes(size_t bytes)
{
    begin_strided(bytes, PLANE_BLOCK);
}

static int strided(size_t bytes, unsigned step)
{
    MPI_Sendrecv(written(strided_span(bytes), step), 1, strided_type, partner(), 0, in, 1,
                 strided_type, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect(ends_are(in, strided_span(bytes) - strided_block, mark(step, partner())), __func__);
    return 1;
}

static void end_strided(size_t bytes, unsigned last_step)
{
    for (char *block = in; block < in + strided_span(bytes); block += 2 * strided_block) {
        expect(all_are(block, strided_block, mark(last_step, partner())) &&
                   all_are(block + strided_block, strided_block, 0),
               "strided");
    }
    MPI_Type_free(&strided_type);
}

/* The receiver asks for the length first, as mpi4py does for an object. */
static int probed(size_t bytes, unsigned step)
{
    MPI_Request send;
    MPI_Message message;
    MPI_Status status;
    int length;
    MPI_Isend(written(bytes, step), (int)bytes, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &send);
    MPI_Mprobe(partner(), 0, MPI_COMM_WORLD, &message, &status);
    MPI_Get_count(&status, MPI_BYTE, &length);
    expect(length == (int)bytes, __func__);
    MPI_Mrecv(in, length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    expect(received(bytes, step), __func__);
    return 1;
}

/* How ranks that do not know their senders end an exchange: MPI_Issend, then MPI_Ibarrier. */
static int sparse(size_t bytes, unsigned step)
{
    MPI_Request send, everyone;
    MPI_Issend(written(bytes, step), (int)bytes, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, &send);
    MPI_Recv(in, (int)bytes, MPI_BYTE, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Ibarrier(MPI_COMM_WORLD, &everyone);
    MPI_Wait(&everyone, MPI_STATUS_IGNORE);
    expect(received(bytes, step), __func__);
    return 1;
}

/* A probe that finds nothing. */
static int polled(size_t bytes, unsigned step)
{
    int arrived;
    MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    expect(!arrived, __func__);
    return 1;
}

const bench_case_t pattern_cases[] = {
    {.name = "exchange", .run = exchange},
    {.name = "halo", .run = halo, .span = halo_span},
    {"columns", strided, strided_span, begin_columns, end_strided},
    {"planes", strided, strided_span, begin_planes, end_strided},
    {.name = "probed", .run = probed},
    {.name = "sparse", .run = sparse},
    {.name = "polled", .run = polled},
    {0},
};
