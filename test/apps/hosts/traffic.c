/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * First contact, bursts, bulk data and endings between two test hosts, with no privilege.
 *
 *   traffic SCENARIO NETWORK_NAMESPACE_0 NETWORK_NAMESPACE_1
 */
#include "../faults/layer.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
    DESCRIPTORS = 1024,
    CALLERS_A_PROCESS = 100
};

static char **namespaces;
static const ucp_request_param_t plain;

static void enter_host(int host)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    int fd = open(namespaces[host], O_RDONLY);
    SYSTEM(fd >= 0 && setns(fd, CLONE_NEWNET) == 0);
    close(fd);
    SYSTEM(syscall(SYS_capset, &header, none) == 0);
    setenv("UCX_TLS", "tcp,self", 1);
}

static void set_hard_limit(rlim_t descriptors)
{
    NEEDS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, descriptors}) == 0);
}

/* ---- Crowds: rank 0's processes call rank 1 ---- */

enum {
    BY_LISTENER = 1 << 16,
    SHARED_WORKER = 1 << 17, /* Each process has one worker, with an endpoint for each caller. */
    BUSY = 1 << 18,          /* Rank 1 computes while they call. */
    CALLERS_MASK = BY_LISTENER - 1
};

static struct sockaddr_in listener_place(void)
{
    return (struct sockaddr_in){AF_INET, htons(13337), {inet_addr("192.0.2.2")}, {0}};
}

static void on_caller_error(void *arg, ucp_ep_h endpoint, ucs_status_t status)
{
    CHECK(board->signal != 0, "a caller has failed: %s", ucs_status_string(status));
}

static void call(ucp_worker_h from, ucp_ep_params_t params, const uint64_t *word)
{
    ucp_ep_h endpoint;

    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = on_caller_error;
    must(ucp_ep_create(from, &params, &endpoint), "ucp_ep_create");
    if (word != NULL) {
        CHECK(!UCS_PTR_IS_ERR(ucp_tag_send_nbx(endpoint, word, sizeof(*word), 1, &plain)),
              "a first send has failed");
    }
}

static void on_request(ucp_conn_request_h request, void *arg)
{
    call(worker,
         (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request},
         NULL);
}

/* Each worker gets one call of progress every half second. */
static void run_callers(int first, int processes, int how)
{
    static ucp_worker_h workers[CALLERS_A_PROCESS];
    static uint64_t words[CALLERS_A_PROCESS];
    bool by_listener = how & BY_LISTENER;
    int count = how & SHARED_WORKER ? 1 : CALLERS_A_PROCESS;
    struct sockaddr_in place = listener_place();
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_ep_params_t params = {.field_mask = by_listener ? UCP_EP_PARAM_FIELD_SOCK_ADDR |
                                                              UCP_EP_PARAM_FIELD_FLAGS
                                                        : UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)board->addresses[1].bytes,
                              .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                              .sockaddr = {(const struct sockaddr *)&place, sizeof(place)}};
    ucp_context_h context;

    set_hard_limit(DESCRIPTORS);
    must(ucp_init(&features, NULL, &context), "ucp_init");
    for (int i = 0; i < count; i++) {
        must(ucp_worker_create(context, &(ucp_worker_params_t){0}, &workers[i]), "a worker");
    }
    for (board->sums[0]++; board->sums[0] < processes;) {
        usleep(10000);
    }

    for (int i = 0; i < CALLERS_A_PROCESS; i++) {
        words[i] = first + i;
        call(workers[i % count], params, &words[i]);
        /* Those that come together overflow the backlog with their ACKs, and the rest with SYNs. */
        if ((how & BUSY) && i == CALLERS_A_PROCESS / 2) {
            usleep(50000);
        }
    }
    while (usleep(500000), board->signal == 0) {
        for (int i = 0; i < count; i++) {
            ucp_worker_progress(workers[i]);
        }
    }
    _exit(0);
}

static void serve_crowd(int callers, int how)
{
    struct sockaddr_in place = listener_place();
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                  UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = {(const struct sockaddr *)&place, sizeof(place)},
                                    .conn_handler = {on_request, NULL}};
    ucp_listener_h listener;
    bool *heard = zeros(callers);

    /* Each calling worker needs a descriptor here for good. A listener's crowd fits the limit. */
    set_hard_limit(how & BY_LISTENER ? DESCRIPTORS : DESCRIPTORS + callers);
    start_and_publish();
    must(ucp_listener_create(worker, &params, &listener), "ucp_listener_create");
    still_barrier();
    while (board->sums[0] < callers / CALLERS_A_PROCESS) {
        usleep(1000);
    }

    double start = now();
    sleep(how & BUSY ? 4 : 0);
    for (int i = 0; i < callers; i++) {
        uint64_t word;
        stage("receiving message %d of %d", i + 1, callers);
        end_receive(start_receive(&word, sizeof(word), 1), sizeof(word));
        CHECK(word < (uint64_t)callers && !heard[word], "a message is wrong or repeated");
        heard[word] = true;
    }
    board->sums[1] = (long)((now() - start) * 1e3);
    board->sums[2] = open_descriptors();
    board->signal = 1;
    free(heard);
}

static void crowd(int how)
{
    int callers = how & CALLERS_MASK, status;

    enter_host(me);
    setenv("UCX_NET_DEVICES", "eth0", 1);
    if (me == 1) {
        serve_crowd(callers, how);
        return;
    }

    still_barrier();
    for (int first = 0; first < callers; first += CALLERS_A_PROCESS) {
        if (spawn() == 0) {
            run_callers(first, callers / CALLERS_A_PROCESS, how);
        }
    }
    while (wait(&status) > 0) {
        CHECK(status == 0, "a process of callers has died");
    }
    note("%d first messages in %ld ms; the receiver has %ld descriptors", callers, board->sums[1],
         board->sums[2]);
}

/* ---- Two ranks ---- */

static void meet(void)
{
    enter_host(me);
    set_hard_limit(DESCRIPTORS);
    join();
}

static void no_host(int unused)
{
    capture(STDERR_FILENO);
    meet();
    if (me == 0) {
        ucs_status_t status = finish(start_send(1, "", 1, 1), now() + NOTICE);
        CHECK(status == UCS_ERR_UNREACHABLE, "the send ended as %s", ucs_status_string(status));
        const char *log = captured(STDERR_FILENO);
        CHECK(strstr(log, "192.0.2.2") && strstr(log, "firewall"), "the log says: %s", log);
    }
    barrier();
}

static void no_port(int unused)
{
    struct sockaddr_in place = listener_place();
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
                              .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                              .sockaddr = {(const struct sockaddr *)&place, sizeof(place)}};

    capture(STDERR_FILENO);
    enter_host(0);
    start_and_publish();
    must(ucp_ep_create(worker, &params, &endpoints[0]), "ucp_ep_create");
    ucs_status_t status = finish(start_send(0, "", 1, 1), now() + NOTICE);
    CHECK(status == UCS_ERR_TIMED_OUT, "the send ended as %s", ucs_status_string(status));
    const char *log = captured(STDERR_FILENO);
    CHECK(strstr(log, "UCX_CM_BACKLOG_TIMEOUT"), "the log says: %s", log);
}

/* The sender makes no progress until all has arrived. */
static void burst(int unused)
{
    static const size_t lengths[] = {0, 8, 1000, 8000};
    void *buffer = patterned(8000, 1);

    meet();
    round_trip(1 - me, 8, 1, 1);
    for (int round = 0; round < COUNT(lengths); round++) {
        barrier();
        for (int i = 0; i < 26; i++) {
            if (me == 0) {
                CHECK(start_send(1, buffer, lengths[round], 2) == NULL, "send %d has to wait", i);
            } else {
                receive_pattern(lengths[round], 2, 1);
            }
        }
        still_barrier();
    }
    free(buffer);
}

/* Rank 0 connects, and each then sends 8 MiB. */
static void bulk(int unused)
{
    meet();
    round_trip(1 - me, 8, 1, 1);
    round_trip(1 - me, MIB, 1, 1);
    progress_for(0.1);
    barrier();

    double start = now();
    round_trip(1 - me, 8 * MIB, 1, 1);
    note("8 MiB each way at %.0f Mb/s", 2 * 8.0 * MIB * 8 / (now() - start) / 1e6);
    barrier();
}

/* While the file that PAUSE names exists, the script changes the network. */
static void bulk_with_pause(int unused)
{
    const char *path = getenv("PAUSE");

    bulk(0);
    if (me == 0) {
        SYSTEM(path != NULL && close(creat(path, 0600)) == 0);
        while (access(path, F_OK) == 0) {
            progress_for(0.01);
        }
    }
    barrier();
    round_trip(1 - me, 8 * MIB, 1, 1);
    barrier();
}

/* ---- Endings: rank 0's sends complete and it leaves, while rank 1 computes ---- */

typedef enum {
    BY_CLOSE,
    BY_DESTROY,
    BY_EXIT,
    BY_DESTROY_AND_EXIT, /* Rank 1 reads only after the destroy has returned. */
    BY_GIVING_UP,
    BY_LOSING /* Rank 1 dies with the data unread. */
} ending_t;

enum {
    LAST_MESSAGES = 50,
    LAST_LENGTH = 4000
};

/* The last messages then fit into the sender's buffer, and not into the receiver's. */
static void set_buffers(void)
{
    setenv("UCX_TCP_SNDBUF", "200K", 1);
    setenv("UCX_TCP_RCVBUF", "16K", 1);
}

static void send_last_messages(int to)
{
    for (int i = 0; i < LAST_MESSAGES; i++) {
        send_pattern(to, LAST_LENGTH, 2, i);
    }
    board->doomed[me] = true;
}

static void receive_last_messages(void)
{
    stage("receiving the last messages");
    for (int i = 0; i < LAST_MESSAGES; i++) {
        receive_pattern(LAST_LENGTH, 2, i);
    }
}

static void send_and_leave(ending_t ending)
{
    send_last_messages(1);
    if (ending == BY_LOSING) {
        kill_rank(1);
        progress_for(0.1);
        ucs_status_t status = disconnect(1);
        CHECK(status == UCS_ERR_CONNECTION_RESET, "the close says: %s", ucs_status_string(status));
        CHECK(strstr(captured(STDERR_FILENO), "to it were lost"), "the loss was not logged");
        _exit(0);
    }
    if (ending == BY_DESTROY_AND_EXIT) {
        ucp_worker_destroy(worker);
        CHECK(strstr(captured(STDERR_FILENO), "without exit(0)"), "the danger was not logged");
    }
    board->signal = 1;
    if (ending == BY_CLOSE) {
        must(disconnect(1), "ucp_ep_close_nbx");
    } else if (ending == BY_EXIT || ending == BY_DESTROY_AND_EXIT) {
        exit(0);
    } else {
        ucp_worker_destroy(worker);
    }

    const char *log = captured(STDERR_FILENO);
    CHECK(ending == BY_GIVING_UP ? strstr(log, "will be lost") != NULL : board->signal == 2,
          "it has left its data behind in silence");
    _exit(0);
}

static void end(int ending)
{
    set_buffers();
    setenv("UCX_TCP_DESTROY_LINGER", ending == BY_DESTROY_AND_EXIT ? "0" : "inf", 1);
    if (ending == BY_GIVING_UP) {
        setenv("UCX_TCP_LINGER", "0", 1);
    }
    capture(STDERR_FILENO);
    meet();
    round_trip(1 - me, 8, 1, 1);
    if (me == 1) {
        must(disconnect(0), "ucp_ep_close_nbx");
    }
    barrier();
    still_barrier();
    if (me == 0) {
        send_and_leave(ending);
    }

    still_await_signal(1);
    sleep(2);
    board->signal = 2;
    if (ending != BY_GIVING_UP) {
        receive_last_messages();
    }
    while (ending == BY_GIVING_UP && !strstr(captured(STDERR_FILENO), "may have been lost")) {
        progress_for(0.01);
    }
}

/* ---- Endings with a peer that does not read until this rank has gone ---- */

/* Rank 0 closes by force and exits with 0, or else with an error. */
static void abandon(int force)
{
    int status;

    /* The supervisor allows a rank no status but 0. */
    if (me == 0 && spawn() != 0) {
        CHECK(wait(&status) > 0 && status == W_EXITCODE(!force, 0), "the sender has died");
        _exit(0);
    }

    set_buffers();
    setenv("UCX_TCP_DESTROY_LINGER", force ? "inf" : "0.1s", 1);
    capture(STDERR_FILENO);
    meet();
    round_trip(1 - me, 8, 1, 1);
    barrier();
    still_barrier();
    if (me == 1) {
        while (!is_gone(0)) {
            usleep(1000);
        }
        return;
    }

    send_last_messages(1);
    if (force) {
        ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        must(finish(ucp_ep_close_nbx(endpoints[1], &param), NEVER), "ucp_ep_close_nbx");
    }
    ucp_worker_destroy(worker);
    CHECK(strstr(captured(STDERR_FILENO), "will be lost"), "the danger was not logged");
    exit(!force);
}

/* Within a host, each rank leaves data with the next, which may not have accepted its call. */
static void exit_together(int accepted)
{
    int next = (me + 1) % scenario->ranks;

    set_buffers();
    capture(STDERR_FILENO);
    enter_host(0);
    if (accepted) {
        join();
        send_pattern(next, 8, 1, 1);
        receive_pattern(8, 1, 1);
        barrier();
        still_barrier();
    } else {
        start_and_publish();
        still_barrier();
        must(connect_to(next), "ucp_ep_create");
    }
    send_last_messages(next);
    for (board->sums[0]++; board->sums[0] < scenario->ranks;) {
        usleep(1000);
    }
    stage("exiting");
    exit(0);
}

static void *receive_slowly(void *unused)
{
    for (int i = 0;; i++) {
        usleep(30000);
        receive_pattern(LAST_LENGTH, 4, i);
    }
    return NULL;
}

/* Rank 0's exit drops the input that another of its threads is receiving. */
static void exit_beside_thread(int unused)
{
    pthread_t thread;

    set_buffers();
    meet();
    round_trip(1 - me, 8, 1, 1);
    barrier();
    still_barrier();
    if (me == 0) {
        send_last_messages(1);
        SYSTEM(pthread_create(&thread, NULL, receive_slowly, NULL) == 0);
        board->signal = 1;
        exit(0);
    }

    still_await_signal(1);
    for (int i = 0; i < LAST_MESSAGES / 2; i++) {
        send_pattern(0, LAST_LENGTH, 4, i);
        usleep(10000);
    }
    receive_last_messages();
}

int main(int argc, char **argv)
{
    static const scenario_t scenarios[] = {
        {"2000_workers", crowd, 2, BARE, 2000},
        {"500_workers", crowd, 2, BARE, 500},
        {"2000_clients", crowd, 2, BARE, 2000 | BY_LISTENER | SHARED_WORKER},
        {"900_client_workers", crowd, 2, BARE, 900 | BY_LISTENER},
        {"busy_worker", crowd, 2, BARE, 100 | BUSY},
        {"busy_listener", crowd, 2, BARE, 100 | BUSY | BY_LISTENER | SHARED_WORKER},
        {"no_host", no_host, 2, BARE, 0},
        {"no_port", no_port, 1, BARE, 0},
        {"burst", burst, 2, BARE, 0},
        {"bulk", bulk, 2, BARE, 0},
        {"bulk_with_pause", bulk_with_pause, 2, BARE, 0},
        {"close", end, 2, BARE, BY_CLOSE},
        {"destroy", end, 2, BARE, BY_DESTROY},
        {"exit", end, 2, BARE, BY_EXIT},
        {"destroy_and_exit", end, 2, BARE, BY_DESTROY_AND_EXIT},
        {"give_up", end, 2, BARE, BY_GIVING_UP},
        {"lose", end, 2, BARE, BY_LOSING},
        {"force", abandon, 2, BARE, true},
        {"error", abandon, 2, BARE, false},
        {"ring", exit_together, 3, BARE, true},
        {"unaccepted", exit_together, 2, BARE, false},
        {"thread", exit_beside_thread, 2, BARE | THREADED, 0},
    };
    for (int i = 0; argc == 4 && i < COUNT(scenarios); i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            namespaces = &argv[2];
            supervise(&scenarios[i]);
        }
    }
    fputs("usage: traffic SCENARIO NETWORK_NAMESPACE_0 NETWORK_NAMESPACE_1\n", stderr);
    return 2;
}
