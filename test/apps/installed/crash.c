/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * usage: crash HOW...
 *
 * Starts a worker, and then ends by a signal. The words are: fault, overflow, abort or thread (an
 * overflow in another thread); and before that, handler (one of its own, installed first) or
 * disable (it takes SIGSEGV back).
 */
#include <ucp/api/ucp.h>
#include <ucs/debug/debug.h>

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    STATUS_HANDLED = 42
};

static ucp_context_h context;
static volatile char *forbidden;

static void on_fault(int signum, siginfo_t *info, void *registers)
{
    (void)signum, (void)registers;
    _exit(info->si_addr == forbidden ? STATUS_HANDLED : EXIT_FAILURE);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int descend(volatile const char *above, long levels)
{
    volatile char frame[256] = {*above};

    return levels == 0 ? 0 : descend(frame, levels - 1) + frame[0];
}

static void *use_a_worker(void *how)
{
    ucp_worker_h worker;

    if (ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) != UCS_OK) {
        exit(EXIT_FAILURE);
    }
    if (strcmp(how, "fault") == 0) {
        *forbidden = 1;
    } else if (strcmp(how, "abort") == 0) {
        abort();
    }
    descend("", 1 << 20);
    return NULL;
}

int main(int argc, char **argv)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    char *how = argv[argc - 1];
    pthread_t thread;

    forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (argc > 2 && strcmp(argv[1], "handler") == 0) {
        sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO},
                  NULL);
    }
    if (ucp_init(&params, NULL, &context) != UCS_OK) {
        return EXIT_FAILURE;
    }
    if (argc > 2 && strcmp(argv[1], "disable") == 0) {
        ucs_debug_disable_signal(SIGSEGV);
    }

    if (strcmp(how, "thread") != 0) {
        use_a_worker(how);
    } else if (pthread_create(&thread, NULL, use_a_worker, how) == 0) {
        pthread_join(thread, NULL);
    }
    return EXIT_FAILURE;
}
