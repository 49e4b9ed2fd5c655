/* SPDX-License-Identifier: BSD-3-Clause */
/* Erroneous calls on a communicator that is on the layer. */
#include "behaviour.h"

enum {
    LARGE = 100000,
    GUARD = 16,
    UNTOUCHED = -7
};

static int handler_calls, handler_code;

static void count_error(MPI_Comm *comm, int *code, ...)
{
    handler_calls++;
    handler_code = *code;
}

static MPI_Comm counting_duplicate(void)
{
    MPI_Comm comm = used_duplicate(MPI_COMM_WORLD);
    MPI_Errhandler handler;

    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    handler_calls = 0;
    /* One rank's error may fail a collective that another is still in, so all leave those first. */
    MPI_Barrier(MPI_COMM_WORLD);
    return comm;
}

static void expect_error(MPI_Comm comm, int wanted, int code, const char *call)
{
    int class = MPI_SUCCESS;

    /* MPICH 5 returns success once a program's own handler has seen the error. */
    MPI_Error_class(MPICH_MAJOR == 5 && code == MPI_SUCCESS ? handler_code : code, &class);
    if (class != wanted || handler_calls != 1) {
        fail("%s: class %d, not %d, and %d calls of the handler", call, class, wanted,
             handler_calls);
    }
    handler_calls = 0;
    run_allreduces(comm, 10);
    expect_on_layer("allreduce", 10);
}

#define EXPECT_ERROR(wanted, call) expect_error(comm, wanted, call, #call)

/* Every rank makes the same mistake. */
void wrong_arguments(void)
{
    MPI_Comm comm = counting_duplicate();
    MPI_Datatype none = MPI_DATATYPE_NULL;
    int in[MAX_RANKS] = {0}, out[MAX_RANKS] = {0}, size = size_of(comm);
    int negative[MAX_RANKS] = {1, -1}, places[MAX_RANKS] = {0, 1};

    EXPECT_ERROR(MPI_ERR_ROOT, MPI_Bcast(out, 1, MPI_INT, size, comm));
    EXPECT_ERROR(MPI_ERR_ROOT, MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, -99, comm));
    EXPECT_ERROR(MPI_ERR_ROOT, MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, size, comm));
    EXPECT_ERROR(MPI_ERR_ROOT, MPI_Scatter(in, 1, MPI_INT, out, 1, MPI_INT, -99, comm));

    EXPECT_ERROR(MPI_ERR_COUNT, MPI_Bcast(out, -1, MPI_INT, 0, comm));
    /* MPICH does not check these counts, and crashes. */
    if (MPICH_MAJOR == 0) {
        EXPECT_ERROR(MPI_ERR_COUNT, MPI_Reduce(in, out, -1, MPI_INT, MPI_SUM, 0, comm));
        EXPECT_ERROR(MPI_ERR_COUNT, MPI_Allreduce(in, out, -1, MPI_INT, MPI_SUM, comm));
    }
    EXPECT_ERROR(MPI_ERR_COUNT, MPI_Allgather(in, -1, MPI_INT, out, -1, MPI_INT, comm));
    EXPECT_ERROR(MPI_ERR_COUNT, MPI_Reduce_scatter(in, out, negative, MPI_INT, MPI_SUM, comm));
    EXPECT_ERROR(MPI_ERR_COUNT, MPI_Alltoallv(in, negative, places, MPI_INT, out, negative, places,
                                              MPI_INT, comm));

    EXPECT_ERROR(MPI_ERR_TYPE, MPI_Bcast(out, 1, none, 0, comm));
    EXPECT_ERROR(MPI_ERR_TYPE, MPI_Allgather(in, 1, MPI_INT, out, 1, none, comm));
    EXPECT_ERROR(MPI_ERR_TYPE, MPI_Alltoall(in, 1, none, out, 1, MPI_INT, comm));

    EXPECT_ERROR(MPI_ERR_OP, MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, comm));
    EXPECT_ERROR(MPI_ERR_OP, MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BAND, comm));
    EXPECT_ERROR(MPI_ERR_OP, MPI_Allreduce(in, out, 1, MPI_INT, MPI_MAXLOC, comm));
    MPI_Comm_free(&comm);
}

/* One call in which the last rank's count differs from that of the others. Rank 0 is the root. */
typedef struct {
    MPI_Comm comm;
    int rank, size;
    int count;     /* This rank's. */
    int *in, *out; /* A block of `count` for each rank, and a guard. */
    int *right;    /* What `out` must hold if the call succeeds. */
} mismatch_t;

static int value(int from, int to, int index)
{
    return 1 + from + 10 * to + 100 * index;
}

static int mismatched_allreduce(mismatch_t *call)
{
    for (int i = 0; i < call->count; i++) {
        call->right[i] = 0;
        for (int from = 0; from < call->size; from++) {
            call->right[i] += value(from, 0, i);
        }
    }
    return MPI_Allreduce(call->in, call->out, call->count, MPI_INT, MPI_SUM, call->comm);
}

static int mismatched_bcast(mismatch_t *call)
{
    for (int i = 0; call->rank != 0 && i < call->count; i++) {
        call->right[i] = value(0, 0, i);
    }
    return MPI_Bcast(call->rank == 0 ? call->in : call->out, call->count, MPI_INT, 0, call->comm);
}

static void expect_block_from_each(mismatch_t *call)
{
    for (int from = 0; from < call->size; from++) {
        for (int i = 0; i < call->count; i++) {
            call->right[from * call->count + i] = value(from, call->rank, i);
        }
    }
}

static int mismatched_alltoall(mismatch_t *call)
{
    expect_block_from_each(call);
    return MPI_Alltoall(call->in, call->count, MPI_INT, call->out, call->count, MPI_INT,
                        call->comm);
}

static int mismatched_gatherv(mismatch_t *call)
{
    int counts[MAX_RANKS], places[MAX_RANKS];

    for (int i = 0; i < call->size; i++) {
        counts[i] = call->count;
        places[i] = i * call->count;
    }
    if (call->rank == 0) {
        expect_block_from_each(call);
    }
    return MPI_Gatherv(call->in, call->count, MPI_INT, call->out, counts, places, MPI_INT, 0,
                       call->comm);
}

/* Returns what is wrong, or NULL. */
static const char *try_mismatch(int (*collective)(mismatch_t *), int usual, int odd)
{
    mismatch_t call = {.comm = counting_duplicate()};
    call.rank = rank_in(call.comm);
    call.size = size_of(call.comm);
    call.count = call.rank == call.size - 1 ? odd : usual;

    int used = call.size * call.count, length = used + GUARD;
    int *memory = zeros(3 * sizeof(int) * length);
    call.in = memory;
    call.out = call.in + length;
    call.right = call.out + length;
    for (int i = 0; i < length; i++) {
        call.in[i] = i < used ? value(call.rank, i / call.count, i % call.count) : 0;
        call.out[i] = call.right[i] = UNTOUCHED;
    }

    int failed = collective(&call) != MPI_SUCCESS, failures = 0;
    MPI_Allreduce(&failed, &failures, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect_on_layer("allreduce", 1);

    const char *wrong = NULL;
    if (memcmp(call.out + used, call.right + used, GUARD * sizeof(int)) != 0) {
        wrong = "it wrote beyond the buffer";
    } else if (!failed && memcmp(call.out, call.right, used * sizeof(int)) != 0) {
        wrong = "a wrong result was reported as success";
    } else if (handler_calls != failed) {
        wrong = "the return code and the error handler disagree";
    } else if (failures == 0) {
        wrong = "no rank got an error";
    }
    MPI_Comm_free(&call.comm);
    free(memory);
    return wrong;
}

void different_sizes(void)
{
    static const struct {
        const char *name;
        int (*run)(mismatch_t *call);
    } collectives[] = {{"allreduce", mismatched_allreduce},
                       {"bcast", mismatched_bcast},
                       {"alltoall", mismatched_alltoall},
                       {"gatherv", mismatched_gatherv}};
    static const int counts[][2] = {{2, 3}, {3, 2}, {2, LARGE}, {LARGE, 2}, {0, 2}, {2, 0}};
    int rank = rank_in(MPI_COMM_WORLD);
    bool all_right = true;

    for (int i = 0; i < COUNT_OF(collectives); i++) {
        for (int j = 0; j < COUNT_OF(counts); j++) {
            char title[80];
            snprintf(title, sizeof(title), "%s of %d, but %d on the last rank", collectives[i].name,
                     counts[j][0], counts[j][1]);
            if (rank == 0) {
                printf("trying %s\n", title);
            }

            const char *wrong = try_mismatch(collectives[i].run, counts[j][0], counts[j][1]);
            if (wrong != NULL) {
                printf("error: %s: rank %d: %s\n", title, rank, wrong);
                all_right = false;
            }
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(all_right);
}
