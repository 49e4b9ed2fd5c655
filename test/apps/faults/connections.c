/* SPDX-License-Identifier: BSD-3-Clause */
/* Many connections at once, many in a row, and both sides connecting together. */
#include "layer.h"

#include <sys/resource.h>
#include <sys/socket.h>

static void note_footprint(int descriptors_before)
{
    double ranks = scenario->ranks;
    board->sums[0] += memory_kib("Rss:");
    board->sums[1] += memory_kib("Pss:");
    board->sums[2] += open_descriptors() - descriptors_before;
    barrier();
    note("a process: RSS %.0f KiB, PSS %.0f KiB, %.0f descriptors", (double)board->sums[0] / ranks,
         (double)board->sums[1] / ranks, (double)board->sums[2] / ranks);
}

static void all_to_all(int length)
{
    int ranks = scenario->ranks, descriptors = open_descriptors();
    void *buffers[MAX_RANKS] = {0}, *requests[MAX_RANKS] = {0};
    join();
    stage("exchange");
    for (int shift = 1; shift < ranks; shift++) {
        int to = (me + shift) % ranks;
        buffers[shift] = patterned(length, me * ranks + to);
        requests[shift] = start_send(to, buffers[shift], length, me);
    }
    for (int shift = 1; shift < ranks; shift++) {
        int from = (me + shift) % ranks;
        receive_pattern(length, from, from * ranks + me);
    }
    for (int shift = 1; shift < ranks; shift++) {
        end_send(requests[shift]);
        free(buffers[shift]);
    }
    barrier();
    note_footprint(descriptors);
}

static void limit_descriptors(rlim_t limit)
{
    SYSTEM(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}) == 0);
}

static void few_descriptors(int limit)
{
    limit_descriptors(limit);
    all_to_all(8);
}

/* The kernel refuses this while the user has more in flight than the limit on open ones. */
static void pass_a_descriptor(void)
{
    int pair[2];
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    SYSTEM(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    memcpy(CMSG_DATA(&control.header), &pair[1], sizeof(int));
    SYSTEM(sendmsg(pair[0], &message, 0) == 1);
    close(pair[0]);
    close(pair[1]);
}

/* Half of the ranks complete a first send to each of the others, which compute meanwhile. */
static void first_sends_to_busy_ranks(int own_pids)
{
    int half = scenario->ranks / 2;

    if (own_pids) {
        private_pids();
    }
    limit_descriptors(64);
    start_and_publish();
    still_barrier();
    for (int to = half; me < half && to < scenario->ranks; to++) {
        must(connect_to(to), "ucp_ep_create");
        send_pattern(to, 8, me, to);
    }
    still_barrier();
    if (me == 0) {
        pass_a_descriptor();
    }
    still_barrier();
    for (int from = 0; me >= half && from < half; from++) {
        receive_pattern(8, from, me);
    }
}

/* The clients stay alive, and make no more progress. */
static void closed_clients(int spare)
{
    start_and_publish();
    still_barrier();
    int descriptors = open_descriptors();
    if (me > 0) {
        must(connect_to(0), "ucp_ep_create");
        send_pattern(0, 100, me, me);
        must(disconnect(0), "close");
        still_await_signal(1);
        return;
    }

    for (int from = 1; from < scenario->ranks; from++) {
        receive_pattern(100, from, from);
    }
    stage("waiting for the channels to close");
    while (open_descriptors() > descriptors + spare || mappings_of("laneway-segment") > 1) {
        progress_for(0.01);
    }
    board->signal = 1;
}

static void connect_send_close(int cycles)
{
    for (int i = 0; i < cycles; i++) {
        stage("cycle %d", i);
        if (me == 0) {
            must(connect_to(1), "ucp_ep_create");
            send_pattern(1, 100, i, i);
            must(disconnect(1), "close");
        } else {
            receive_pattern(100, i, i);
        }
    }
    barrier();
}

/* Closed connections must give back their descriptors and memory, on both sides. */
static void churn(int cycles)
{
    disconnect(1 - me);
    connect_send_close(50);
    int descriptors = open_descriptors();
    long kib = memory_kib("Rss:");
    double start = now();

    connect_send_close(cycles);
    note("%.0f us a cycle", (now() - start) / cycles * 1e6);
    double deadline = now() + NOTICE;
    while (open_descriptors() > descriptors + 4 || memory_kib("Rss:") > kib + 2048) {
        CHECK(now() < deadline, "grew by %d descriptors and %ld KiB",
              open_descriptors() - descriptors, memory_kib("Rss:") - kib);
        progress_for(0.01);
    }
}

static void simultaneous(int rounds)
{
    void *buffer = zeros(2 * MIB);
    disconnect(1 - me);
    for (int i = 0; i < rounds; i++) {
        size_t length = mixed_size(i);
        barrier();
        stage("connection %d, %zu bytes", i, length);
        must(connect_to(1 - me), "ucp_ep_create");
        void *request = start_receive(buffer, length, i);
        send_pattern(1 - me, length, i, 2 * i + me);
        end_receive_pattern(request, buffer, length, 2 * i + 1 - me);
        barrier();
        stage("close %d", i);
        disconnect(1 - me); /* It must end, but the peer may have gone first. */
    }
    free(buffer);
}

const scenario_t connection_scenarios[] = {
    {"all_to_all", all_to_all, 64, BARE, KIB},
    {"16_ranks_256_descriptors", few_descriptors, 16, BARE | NOT_OVER_TCP, 256},
    {"256_ranks_256_descriptors", few_descriptors, MAX_RANKS, BARE | NOT_OVER_TCP, 256},
    {"busy_ranks", first_sends_to_busy_ranks, 24, BARE | NOT_OVER_TCP, false},
    {"busy_containers", first_sends_to_busy_ranks, 24, BARE | NOT_OVER_TCP, true},
    {"closed_clients", closed_clients, 40, BARE, 0},
    {"churn", churn, 2, 0, 1000},
    {"churn_peer", churn, 2, PEER_ERRORS, 1000},
    {"simultaneous", simultaneous, 2, 0, 100},
    {"simultaneous_peer", simultaneous, 2, PEER_ERRORS, 100},
    {0},
};
