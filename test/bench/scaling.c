/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * usage: scaling MILLISECONDS. Prints a table's rows: the cost of a message of 8 bytes beside some
 * number of peers, queue entries or regions, and beside ten times as many.
 *
 * One thread drives every worker, so the cost is the processor time of both sides together, and
 * does not depend on the number of cores. Series of the given length alternate between the sizes.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <ucp/api/ucp.h>

enum {
    SERIES = 15,
    MAX_PEERS = 100,
    MAX_ITEMS = 10000,
    PAGE = 4096,
    STRIDE = 7919 /* a prime, so that steps visit every item, and not in the order of a queue */
};

/* A hub, which receives, and its peers. Items are receives, messages or regions of the hub. */
typedef struct {
    ucp_context_h context;
    ucp_worker_h hub;
    ucp_worker_h peers[MAX_PEERS];
    ucp_ep_h eps[MAX_PEERS];
    unsigned peer_count;
    unsigned count;
    uint64_t steps;
    struct {
        uint64_t word;
        void *request;
        uint64_t *address;
        ucp_mem_h memh;
        ucp_rkey_h rkey;
    } items[MAX_ITEMS];
    char *pages;
} scene_t;

typedef struct {
    const char *name;
    unsigned count;
    void (*prepare)(scene_t *scene, unsigned item);  /* NULL where the peers are what is counted */
    unsigned (*step)(scene_t *scene, unsigned item); /* returns the number of messages */
} scaling_case_t;

static const ucp_request_param_t plain;

static void expect(bool ok, const char *what)
{
    if (!ok) {
        fprintf(stderr, "scaling: %s\n", what);
        exit(1);
    }
}

static void must(ucs_status_t status)
{
    expect(status == UCS_OK, ucs_status_string(status));
}

/*
 * The hub goes first. A worker that is progressed at all asks the kernel for events every 100 us,
 * with or without messages, and one thread would pay that for a hundred processes.
 */
static void finish(scene_t *scene, unsigned peer, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        must(UCS_PTR_STATUS(request));
        return;
    }
    for (long i = 0; i < 100000000 && ucp_request_check_status(request) == UCS_INPROGRESS; i++) {
        ucp_worker_progress(i % 2 == 0 ? scene->hub : scene->peers[peer]);
    }
    must(ucp_request_check_status(request));
    ucp_request_free(request);
}

/* A message's tag and its data are both the number of its item. */
static void send_item(scene_t *scene, unsigned peer, unsigned item)
{
    uint64_t word = item;
    finish(scene, peer, ucp_tag_send_nbx(scene->eps[peer], &word, sizeof(word), item, &plain));
}

static void post_item(scene_t *scene, unsigned item)
{
    scene->items[item].word = UINT64_MAX;
    scene->items[item].request = ucp_tag_recv_nbx(scene->hub, &scene->items[item].word,
                                                  sizeof(uint64_t), item, UINT64_MAX, &plain);
}

static void await_item(scene_t *scene, unsigned peer, unsigned item)
{
    finish(scene, peer, scene->items[item].request);
    scene->items[item].request = NULL;
    expect(scene->items[item].word == item, "wrong data in a message");
}

static unsigned peer_sends(scene_t *scene, unsigned peer)
{
    post_item(scene, peer);
    send_item(scene, peer, peer);
    await_item(scene, peer, peer);
    return 1;
}

static unsigned first_peer_sends(scene_t *scene, unsigned item)
{
    (void)item;
    return peer_sends(scene, 0);
}

static unsigned all_peers_send(scene_t *scene, unsigned item)
{
    for (item = 0; item < scene->count; item++) {
        post_item(scene, item);
        send_item(scene, item, item);
    }
    for (item = 0; item < scene->count; item++) {
        await_item(scene, item, item);
    }
    return scene->count;
}

static unsigned match_posted(scene_t *scene, unsigned item)
{
    send_item(scene, 0, item);
    await_item(scene, 0, item);
    post_item(scene, item);
    return 1;
}

/* Returns once the message is in the hub's queue. */
static void leave_unexpected(scene_t *scene, unsigned item)
{
    ucp_tag_recv_info_t info;

    send_item(scene, 0, item);
    for (long i = 0; ucp_tag_probe_nb(scene->hub, item, UINT64_MAX, 0, &info) == NULL; i++) {
        expect(i < 100000000, "a message did not arrive");
        ucp_worker_progress(scene->peers[0]);
        ucp_worker_progress(scene->hub);
    }
}

static unsigned match_unexpected(scene_t *scene, unsigned item)
{
    post_item(scene, item);
    await_item(scene, 0, item);
    leave_unexpected(scene, item);
    return 1;
}

static void map_region(scene_t *scene, unsigned item, void *address, unsigned flags)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .address = address,
                                   .length = PAGE,
                                   .flags = flags};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    void *key;
    size_t length;

    must(ucp_mem_map(scene->context, &params, &scene->items[item].memh));
    must(ucp_mem_query(scene->items[item].memh, &attr));
    must(ucp_rkey_pack(scene->context, scene->items[item].memh, &key, &length));
    must(ucp_ep_rkey_unpack(scene->eps[0], key, &scene->items[item].rkey));
    ucp_rkey_buffer_release(key);
    scene->items[item].address = attr.address;
}

static void map_own_page(scene_t *scene, unsigned item)
{
    map_region(scene, item, scene->pages + (size_t)item * PAGE, 0);
}

static void map_allocated_page(scene_t *scene, unsigned item)
{
    map_region(scene, item, NULL, UCP_MEM_MAP_ALLOCATE);
}

static unsigned put_to_region(scene_t *scene, unsigned item)
{
    /* The same offset in every page would crowd one set of the cache. */
    uint64_t *target = scene->items[item].address + item % (PAGE / sizeof(uint64_t));

    finish(scene, 0,
           ucp_put_nbx(scene->eps[0], &scene->steps, sizeof(uint64_t), (uintptr_t)target,
                       scene->items[item].rkey, &plain));
    finish(scene, 0, ucp_ep_flush_nbx(scene->eps[0], &plain));
    expect(*target == scene->steps, "wrong data in a region");
    return 1;
}

static const scaling_case_t cases[] = {
    {"Peers, of which one sends", MAX_PEERS / 10, NULL, first_peer_sends},
    {"Peers that all send at once", MAX_PEERS / 10, NULL, all_peers_send},
    {"Peers that send one at a time", MAX_PEERS / 10, NULL, peer_sends},
    {"Posted receives", MAX_ITEMS / 10, post_item, match_posted},
    {"Unexpected messages", MAX_ITEMS / 10, leave_unexpected, match_unexpected},
    {"Mapped regions", MAX_ITEMS / 10, map_own_page, put_to_region},
    {"Allocated regions", 100, map_allocated_page, put_to_region},
};

static scene_t *scene_create(const scaling_case_t *bench, unsigned count)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    scene_t *scene = calloc(1, sizeof(*scene));

    expect(scene != NULL, "out of memory");
    scene->count = count;
    scene->peer_count = bench->prepare == NULL ? count : 1;
    scene->pages = aligned_alloc(PAGE, (size_t)count * PAGE);
    expect(scene->pages != NULL, "out of memory");

    must(ucp_init(&params, NULL, &scene->context));
    must(ucp_worker_create(scene->context, &(ucp_worker_params_t){0}, &scene->hub));
    must(ucp_worker_query(scene->hub, &attr));
    for (unsigned peer = 0; peer < scene->peer_count; peer++) {
        ucp_ep_params_t to_hub = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                  .address = attr.address};
        must(ucp_worker_create(scene->context, &(ucp_worker_params_t){0}, &scene->peers[peer]));
        must(ucp_ep_create(scene->peers[peer], &to_hub, &scene->eps[peer]));
        peer_sends(scene, peer);
    }
    ucp_worker_release_address(scene->hub, attr.address);

    for (unsigned item = 0; bench->prepare != NULL && item < count; item++) {
        bench->prepare(scene, item);
    }
    return scene;
}

static void scene_destroy(scene_t *scene)
{
    for (unsigned item = 0; item < scene->count; item++) {
        if (scene->items[item].request != NULL) {
            ucp_request_cancel(scene->hub, scene->items[item].request);
            ucp_request_free(scene->items[item].request);
        }
        if (scene->items[item].memh != NULL) {
            ucp_rkey_destroy(scene->items[item].rkey);
            must(ucp_mem_unmap(scene->context, scene->items[item].memh));
        }
    }
    for (unsigned peer = 0; peer < scene->peer_count; peer++) {
        ucp_worker_destroy(scene->peers[peer]);
    }
    ucp_worker_destroy(scene->hub);
    ucp_cleanup(scene->context);
    free(scene->pages);
    free(scene);
}

static double thread_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Nanoseconds a message. Reading this clock is a system call, so it is read seldom. */
static double time_series(const scaling_case_t *bench, scene_t *scene, double milliseconds)
{
    double start = thread_nanoseconds();
    double elapsed;
    unsigned messages = 0;

    do {
        for (unsigned until = messages + 500; messages < until;) {
            messages += bench->step(scene, (unsigned)(++scene->steps * STRIDE % scene->count));
        }
        elapsed = thread_nanoseconds() - start;
    } while (elapsed < milliseconds * 1e6);
    return elapsed / messages;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
    qsort(values, SERIES, sizeof(*values), compare_doubles);
    return values[SERIES / 2];
}

static void run_case(const scaling_case_t *bench, double milliseconds)
{
    scene_t *few = scene_create(bench, bench->count);
    scene_t *many = scene_create(bench, 10 * bench->count);
    double with_few[SERIES];
    double with_many[SERIES];

    for (int i = 0; i < SERIES; i++) {
        with_few[i] = time_series(bench, few, milliseconds);
        with_many[i] = time_series(bench, many, milliseconds);
    }
    printf("| %s | %u | %.0f | %.0f | %.2f |\n", bench->name, bench->count, median(with_few),
           median(with_many), median(with_many) / median(with_few));
    scene_destroy(few);
    scene_destroy(many);
}

int main(int argc, char **argv)
{
    double milliseconds = argc == 2 ? strtod(argv[1], NULL) : 0;

    expect(milliseconds > 0, "usage: scaling MILLISECONDS");
    for (size_t c = 0; c < sizeof(cases) / sizeof(*cases); c++) {
        run_case(&cases[c], milliseconds);
    }
    return 0;
}
