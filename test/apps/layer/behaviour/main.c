/* SPDX-License-Identifier: BSD-3-Clause */
/* usage: behaviour CASE...
 *
 * If the first case is `threads`, MPI starts with MPI_THREAD_MULTIPLE. `session_only` must stand
 * alone, and never calls MPI_Init. */
#include "behaviour.h"

const char *program_path;

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    {"passive_target", passive_target},
    {"synchronous_send", synchronous_send},
    {"shared_window", shared_window},
    {"dynamic_window", dynamic_window},
    {"allocated_window", allocated_window},
    {"epochs_in_a_ring", epochs_in_a_ring},
    {"threads", threads},
    {"many_communicators", many_communicators},
    {"non_blocking", non_blocking},
    {"short_lived_duplicates", short_lived_duplicates},
    {"from_group", from_group},
    {"pending_duplicate", pending_duplicate},
    {"attribute_callbacks", attribute_callbacks},
    {"long_allreduce", long_allreduce},
    {"intercommunicator", intercommunicator},
    {"spawn", spawn},
    {"spawned", spawned},
    {"session", session},
    {"wrong_arguments", wrong_arguments},
    {"different_sizes", different_sizes},
};

void expect_on_layer(const char *collective, int calls)
{
    printf("expect: %s %d\n", collective, calls);
}

MPI_Comm used_duplicate(MPI_Comm parent)
{
    MPI_Comm comm;
    MPI_Comm_dup(parent, &comm);
    run_allreduces(comm, WARM_UP);
    return comm;
}

void run_off_layer(MPI_Comm comm)
{
    int is_inter, peers = size_of(comm), rank = rank_in(comm);

    MPI_Comm_test_inter(comm, &is_inter);
    if (is_inter) {
        MPI_Comm_remote_size(comm, &peers);
    }
    for (int round = 0; round < WARM_UP + 10; round++) {
        int sent[MAX_RANKS] = {0}, received[MAX_RANKS] = {0};
        for (int i = 0; i < peers; i++) {
            sent[i] = round + 100 * rank + 1000 * i;
        }
        MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, comm);
        for (int i = 0; i < peers; i++) {
            CHECK(received[i] == round + 100 * i + 1000 * rank);
        }
    }
}

static void run_case(const char *name)
{
    for (int i = 0; i < COUNT_OF(cases); i++) {
        if (strcmp(cases[i].name, name) == 0) {
            printf("starting %s\n", name);
            cases[i].run();
            /* Whatever the case did, this communicator is still on the layer. */
            run_allreduces(MPI_COMM_WORLD, 3);
            expect_on_layer("allreduce", 3);
            return;
        }
    }
    fail("no case is called '%s'", name);
}

int main(int argc, char **argv)
{
    static char line[BUFSIZ];

    CHECK(argc > 1);
    program_path = argv[0];
    if (strcmp(argv[1], "session_only") == 0) {
        session();
        return 0;
    }

    if (strcmp(argv[1], "threads") == 0) {
        int provided;
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
        CHECK(provided == MPI_THREAD_MULTIPLE);
    } else {
        MPI_Init(&argc, &argv);
    }
    setvbuf(stdout, line, _IOLBF, sizeof(line));
    for (int i = 1; i < argc; i++) {
        run_case(argv[i]);
    }
    MPI_Finalize();
    return 0;
}
