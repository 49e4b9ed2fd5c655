/* SPDX-License-Identifier: BSD-3-Clause */
/* Communicators in numbers, in threads, and of the kinds that stay with the MPI. */
#include "behaviour.h"

#include <pthread.h>
#include <unistd.h>

enum {
    THREADS = 3,
    THREAD_ROUNDS = 30,
    MANY = 300,
    /* What one of them may add to a rank's resident memory, the MPI's share included. */
    BYTES_EACH = 256 << 10
};

static void large_allreduce(MPI_Comm comm, int count, int salt)
{
    int *data = zeros(count * sizeof(int)), size = size_of(comm);

    for (int i = 0; i < count; i++) {
        data[i] = i + salt;
    }
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, MPI_SUM, comm);
    for (int i = 0; i < count; i++) {
        CHECK(data[i] == size * (i + salt));
    }
    free(data);
}

static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    for (int i = 0; i < *count; i++) {
        ((int *)inout)[i] += ((int *)in)[i];
    }
}

typedef struct {
    pthread_t thread;
    MPI_Comm comm;
    int index;
} worker_t;

/* The threads' communicators change over to the layer side by side. */
static void *work(void *argument)
{
    worker_t *worker = argument;
    MPI_Op op;

    MPI_Op_create(add, 1, &op);
    run_allreduces(worker->comm, WARM_UP);
    for (int round = 0; round < THREAD_ROUNDS; round++) {
        int salt = 1000 * worker->index + round, sum = 0;
        large_allreduce(worker->comm, round % 10 == 0 ? 100000 : 100, salt);
        MPI_Allreduce(&salt, &sum, 1, MPI_INT, op, worker->comm);
        CHECK(sum == size_of(worker->comm) * salt);
    }
    MPI_Op_free(&op);
    MPI_Comm_free(&worker->comm);
    return NULL;
}

void threads(void)
{
    worker_t workers[THREADS];

    for (int i = 0; i < THREADS; i++) {
        workers[i].index = i;
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
    }
    expect_on_layer("allreduce", THREADS * THREAD_ROUNDS);
}

static long resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    long pages = 0;

    CHECK(file != NULL && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

/* The script allows fewer descriptors than there are communicators. */
void many_communicators(void)
{
    static MPI_Comm comms[MANY];

    large_allreduce(MPI_COMM_WORLD, 1 << 18, 0);
    long before = resident_bytes();
    for (int i = 0; i < MANY; i++) {
        comms[i] = used_duplicate(MPI_COMM_WORLD);
        large_allreduce(comms[i], 1 << 17, i);
    }

    for (int i = 0; i < MANY; i++) {
        int value = rank_in(comms[i]) == 0 ? i : -1;
        MPI_Bcast(&value, 1, MPI_INT, 0, comms[i]);
        CHECK(value == i);
    }
    expect_on_layer("bcast", MANY);

    long each = (resident_bytes() - before) / MANY;
    printf("each communicator takes %ld bytes\n", each);
    CHECK(each < BYTES_EACH);
    for (int i = 0; i < MANY; i++) {
        MPI_Comm_free(&comms[i]);
    }
}

/* None earns a team of its own. Ranks free them in different orders. */
void short_lived_duplicates(void)
{
    MPI_Comm parent = used_duplicate(MPI_COMM_WORLD);
    int rank = rank_in(parent), size = size_of(parent);

    for (int round = 0; round < MANY; round++) {
        int value = rank == 0 ? round : -1, all[MAX_RANKS];
        MPI_Comm first, second;
        MPI_Comm_dup(round % 2 == 0 ? parent : MPI_COMM_WORLD, &first);
        MPI_Comm_dup(first, &second);

        MPI_Request request;
        MPI_Ibcast(&value, 1, MPI_INT, 0, first, &request);
        MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, second);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(value == round && all[size - 1] == size - 1);
        MPI_Comm_free(rank % 2 == 0 ? &first : &second);
        MPI_Comm_free(rank % 2 == 0 ? &second : &first);
    }
    expect_on_layer("allgather", MANY);
    MPI_Comm_free(&parent);
}

void long_allreduce(void)
{
    large_allreduce(MPI_COMM_WORLD, size_of(MPI_COMM_WORLD) << 20, 7);
}

void intercommunicator(void)
{
    int side = rank_in(MPI_COMM_WORLD) % 2;
    MPI_Comm half, inter;

    MPI_Comm_split(MPI_COMM_WORLD, side, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 0, &inter);
    run_off_layer(inter);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

/* Each job's own communicator must work before, between and after the uses of the merged one. */
static void merge_and_use(MPI_Comm inter, bool is_child)
{
    MPI_Comm merged;

    MPI_Intercomm_merge(inter, is_child, &merged);
    for (int round = 0; round < 2; round++) {
        run_allreduces(MPI_COMM_WORLD, 5);
        expect_on_layer("allreduce", 5);
        run_off_layer(merged);
    }
    run_allreduces(merged, 5);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
}

void spawn(void)
{
    char *arguments[] = {"spawned", NULL};
    MPI_Comm inter;

    MPI_Comm_spawn(program_path, arguments, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter,
                   MPI_ERRCODES_IGNORE);
    merge_and_use(inter, false);
}

void spawned(void)
{
    MPI_Comm inter;

    MPI_Comm_get_parent(&inter);
    CHECK(inter != MPI_COMM_NULL);
    merge_and_use(inter, true);
}
