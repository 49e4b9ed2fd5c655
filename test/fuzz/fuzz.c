/* SPDX-License-Identifier: BSD-3-Clause */

/* libFuzzer's entry points, and the helpers of the targets. */
#include "fuzz.h"

#include <ucp/wireup/wireup.h>

#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

enum {
    FUZZ_MAX_ROUNDS = 1000
};

static struct {
    uint8_t bytes[2 * UCP_ADDRESS_MAX];
    size_t length;
    unsigned count;
} seed;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    fuzz_setup();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    fuzz_one(&(fuzz_input_t){bytes, length});
    return 0;
}

void fuzz_seed_add(const void *bytes, size_t length)
{
    fuzz_require(length <= sizeof(seed.bytes) - seed.length, "a seed fits");
    memcpy(seed.bytes + seed.length, bytes, length);
    seed.length += length;
}

void fuzz_seed_add_byte(uint8_t byte)
{
    fuzz_seed_add(&byte, sizeof(byte));
}

void fuzz_seed_add_piece(const void *bytes, size_t length)
{
    fuzz_seed_add(&(uint16_t){(uint16_t)length}, sizeof(uint16_t));
    fuzz_seed_add(bytes, length);
}

/* There is no corpus when a single input is replayed. */
void fuzz_seed_end(void)
{
    const char *corpus = getenv("FUZZ_CORPUS");
    char path[PATH_MAX];

    if (corpus != NULL) {
        snprintf(path, sizeof(path), "%s/seed-%u", corpus, seed.count++);
        FILE *file = fopen(path, "we");
        fuzz_require(file != NULL, "the corpus is writable");
        fwrite(seed.bytes, 1, seed.length, file);
        fuzz_require(fclose(file) == 0, "a seed is written");
    }
    seed.length = 0;
}

static fuzz_input_t fuzz_cut(fuzz_input_t *input, size_t length)
{
    fuzz_input_t piece = {input->next, ucs_min(length, input->length)};

    input->next += piece.length;
    input->length -= piece.length;
    return piece;
}

void fuzz_take(fuzz_input_t *input, void *value, size_t length)
{
    fuzz_input_t piece = fuzz_cut(input, length);

    memset(value, 0, length);
    memcpy(value, piece.next, piece.length);
}

uint8_t fuzz_take_byte(fuzz_input_t *input)
{
    uint8_t byte;

    fuzz_take(input, &byte, sizeof(byte));
    return byte;
}

fuzz_input_t fuzz_take_piece(fuzz_input_t *input)
{
    uint16_t length;

    fuzz_take(input, &length, sizeof(length));
    return fuzz_cut(input, length);
}

void *fuzz_copy(const void *bytes, size_t length)
{
    void *copy = malloc(ucs_max(length, 1));

    fuzz_require(copy != NULL, "there is memory");
    return memcpy(copy, bytes, length);
}

void fuzz_require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "fuzz: it is not true that %s\n", what);
        abort();
    }
}

void fuzz_must(ucs_status_t status)
{
    if (status != UCS_OK) {
        fprintf(stderr, "fuzz: a valid call has failed: %s\n", ucs_status_string(status));
        abort();
    }
}

void fuzz_touch(const void *bytes, size_t length)
{
    if (length > 0) {
        free(fuzz_copy(bytes, length));
    }
}

FILE *fuzz_sink(void)
{
    static FILE *sink;

    if (sink == NULL) {
        sink = fopen("/dev/null", "we");
    }
    fuzz_require(sink != NULL, "/dev/null opens");
    return sink;
}

ucp_context_h fuzz_context(const char *transports)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                                       UCP_FEATURE_EXPORTED_MEMH};
    ucp_config_t *config;
    ucp_context_h context;

    fuzz_must(ucp_config_read(NULL, NULL, &config));
    fuzz_must(ucp_config_modify(config, "TLS", transports));
    fuzz_must(ucp_config_modify(config, "NET_DEVICES", "lo"));
    fuzz_must(ucp_config_modify(config, "RNDV_THRESH", "256"));
    fuzz_must(ucp_init(&params, config, &context));
    ucp_config_release(config);
    return context;
}

ucp_worker_h fuzz_worker(ucp_context_h context)
{
    ucp_worker_h worker;

    fuzz_must(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    return worker;
}

ucp_ep_h fuzz_ep(ucp_worker_h worker, ucp_worker_h target)
{
    char address[UCP_ADDRESS_MAX];
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                              .address = (ucp_address_t *)address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER};
    ucp_ep_h ep;

    ucp_worker_pack_address(target, false, address);
    fuzz_must(ucp_ep_create(worker, &params, &ep));
    return ep;
}

static void fuzz_settle_by(uct_base_worker_t *uct, ucp_worker_h worker)
{
    uint64_t now;

    for (int round = 0, idle = 0; idle < 2; round++) {
        fuzz_require(round < FUZZ_MAX_ROUNDS, "progress comes to rest");
        uct->watched_at = 0;
        unsigned count = worker ? ucp_worker_progress(worker) : uct_base_worker_progress(uct, &now);
        idle = count == 0 ? idle + 1 : 0;
    }
}

void fuzz_settle(ucp_worker_h worker)
{
    fuzz_settle_by(worker->uct, worker);
}

void fuzz_settle_uct(uct_base_worker_t *worker)
{
    fuzz_settle_by(worker, NULL);
}

void fuzz_seal_address(void *address, size_t length)
{
    struct {
        uint8_t start[4];
        uint16_t length;
        uint16_t check;
    } head;
    uint32_t sum;

    if (length >= sizeof(head) + sizeof(sum)) {
        memcpy(&head, address, sizeof(head));
        head.length = (uint16_t)length;
        head.check = (uint16_t)ucs_hash_bytes(&head, sizeof(head) - sizeof(head.check));
        memcpy(address, &head, sizeof(head));
        sum = (uint32_t)ucs_hash_bytes(address, length - sizeof(sum));
        memcpy((char *)address + length - sizeof(sum), &sum, sizeof(sum));
    }
}

static int fuzz_configure(int fd)
{
    if (fd >= 0) {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        ucs_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    }
    return fd;
}

int fuzz_listen(ucs_sockaddr_t *address)
{
    int fd = ucs_socket_open(AF_INET);
    socklen_t length = sizeof(address->v4);

    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    fuzz_require(fd >= 0, "there is a socket");
    fuzz_require(bind(fd, &address->any, length) == 0 && listen(fd, SOMAXCONN) == 0 &&
                     getsockname(fd, &address->any, &length) == 0,
                 "loopback has a free port");
    return fd;
}

int fuzz_connect(const ucs_sockaddr_t *address)
{
    int fd = fuzz_configure(socket(address->any.sa_family, SOCK_STREAM, 0));

    fuzz_require(fd >= 0 && connect(fd, &address->any, ucs_sockaddr_length(&address->any)) == 0,
                 "a call is taken");
    return fd;
}

int fuzz_accept(int listener)
{
    return fuzz_configure(accept(listener, NULL, NULL));
}
