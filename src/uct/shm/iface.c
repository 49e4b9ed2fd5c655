/* SPDX-License-Identifier: BSD-3-Clause */

/* The shm component, its settings, and the poll over all of an interface's channels. */
#include <uct/base/lane.h>
#include <uct/shm/md.h>
#include <uct/shm/shm.h>

#include <ucs/log/log.h>
#include <ucs/memory/numa.h>
#include <ucs/sys/profile.h>

#include <errno.h>
#include <string.h>

enum {
    SHM_SWEEP_BUSY_POLLS = 16
};

static const double shm_longest_sleep = 0.5; /* seconds; more than SHM_PROBE_MAX_NS */

typedef struct {
    unsigned cells;
    size_t data_size;
    size_t pool_size;
    size_t reuse_delay;
    size_t stream_from;
    double bandwidth;
} shm_config_t;

static UCS_F_NOINLINE unsigned shm_iface_work(shm_iface_t *iface)
{
    unsigned count = 0;

    if (ucs_unlikely(atomic_load_explicit(&iface->inbox->doorbell, memory_order_relaxed) != 0)) {
        count = shm_doorbell_poll(iface);
    }
    ucs_list_for_each (link, &iface->active) {
        shm_chan_t *chan = ucs_container_of(link, shm_chan_t, rx.link);
        if (shm_rx_has_cell(&chan->rx)) {
            count += shm_rx_read(chan, SHM_POLL_BATCH);
        }
    }
    if (count != 0 && ++iface->busy_polls % SHM_SWEEP_BUSY_POLLS == 0) {
        shm_doorbell_sweep(iface);
    }
    ucs_list_for_each_safe (link, &iface->blocked) {
        count += shm_tx_progress(ucs_container_of(link, shm_chan_t, tx.blocked));
    }
    return count;
}

/* Most polls find nothing, and this one then needs no stack frame. */
static unsigned shm_iface_poll(uct_poller_t *poller)
{
    shm_iface_t *iface = ucs_container_of(poller, shm_iface_t, poller);

    ucs_list_for_each (link, &iface->active) {
        const shm_rx_t *rx = ucs_container_of(link, shm_rx_t, link);
        shm_rx_prefetch_piece(rx);
        if (shm_rx_has_cell(rx)) {
            return shm_iface_work(iface);
        }
    }
    return atomic_load_explicit(&iface->inbox->doorbell, memory_order_relaxed) != 0 ||
                   !ucs_list_is_empty(&iface->blocked)
               ? shm_iface_work(iface)
               : 0;
}

/*
 * Probes the peer that has gone longest without, so that the cost is spread, and any that is
 * overdue.
 */
static void shm_iface_probe(shm_iface_t *iface, uint64_t now)
{
    shm_chan_t *oldest = NULL;

    ucs_list_for_each (link, &iface->in_use) {
        shm_chan_t *chan = ucs_container_of(link, shm_chan_t, in_use_link);
        if (now - chan->probed_at >= SHM_PROBE_MAX_NS) {
            chan->probed_at = now;
            shm_chan_probe(chan);
        } else if (oldest == NULL || chan->probed_at < oldest->probed_at) {
            oldest = chan;
        }
    }
    if (oldest != NULL && now - oldest->probed_at >= SHM_PROBE_MIN_NS) {
        oldest->probed_at = now;
        shm_chan_probe(oldest);
    }
    shm_closing_tick(iface, now);
}

static void shm_iface_tick(uct_poller_t *poller)
{
    shm_iface_t *iface = ucs_container_of(poller, shm_iface_t, poller);

    ucs_list_for_each (link, &iface->in_use) {
        shm_chan_t *chan = ucs_container_of(link, shm_chan_t, in_use_link);
        if (chan->rx.ring != NULL) {
            shm_doorbell_tick(chan);
            shm_rx_tick(chan);
        }
        shm_tx_tick(chan);
    }
    if (iface->arrivals_delayed) {
        shm_arrivals_admit(iface);
    }
    shm_iface_probe(iface, shm_clock_ns());
}

/* The progress that runs a timer has run the tick. */
static void shm_iface_on_probe_timer(uct_timer_t *timer)
{
}

/* Nothing announces a peer's death, so a sleep ends when the probes are overdue. */
static void shm_iface_limit_sleep(shm_iface_t *iface)
{
    uct_timer_t *timer = &iface->probe_timer;

    if ((!ucs_list_is_empty(&iface->in_use) || iface->arrivals_delayed) &&
        (ucs_list_is_empty(&timer->link) ||
         timer->deadline < ucs_clock_seconds() + 1e-9 * SHM_PROBE_MAX_NS)) {
        uctx_timer_start(iface->super.worker, timer, shm_longest_sleep);
    }
}

static bool shm_iface_arm(uct_poller_t *poller)
{
    shm_iface_t *iface = ucs_container_of(poller, shm_iface_t, poller);

    shm_iface_limit_sleep(iface);
    atomic_store(&iface->inbox->armed, 1);
    ucs_list_for_each (link, &iface->blocked) {
        atomic_store(&ucs_container_of(link, shm_chan_t, tx.blocked)->tx.ring->credit_wanted, 1);
    }
    /* Pairs with the fences in shm_tx_notify() and shm_rx_give_credit(). */
    atomic_thread_fence(memory_order_seq_cst);

    ucs_list_for_each (link, &iface->active) {
        if (shm_rx_has_work(ucs_container_of(link, shm_chan_t, rx.link))) {
            return false;
        }
    }
    ucs_list_for_each (link, &iface->blocked) {
        if (!shm_tx_awaits_credit(ucs_container_of(link, shm_chan_t, tx.blocked))) {
            return false;
        }
    }
    return atomic_load(&iface->inbox->doorbell) == 0;
}

/* Running out of a resource is an error; any other failure only disables the transport. */
static ucs_status_t shm_report_open_error(int error, const char *doing)
{
    ucs_status_t status = ucs_status_from_errno(error);

    if (status == UCS_ERR_NO_MEMORY || status == UCS_ERR_EXCEEDS_LIMIT) {
        ucs_error("shm: cannot %s: %s", doing, ucs_errno_advice(error));
        return status;
    }
    ucs_diag("shm: left out, since it cannot %s: %s", doing, ucs_errno_advice(error));
    return UCS_ERR_UNSUPPORTED;
}

static void shm_address_derive(shm_address_t *address, const uct_origin_t *origin)
{
    address->secret = uct_origin_secret(origin, "shm secret");
    address->proof = uct_origin_secret(origin, "shm proof");
    address->net_namespace = origin->net_namespace;
    address->segment.pid_namespace = origin->pid_namespace;
    address->segment.pid = origin->pid;
}

static size_t shm_code_address(uct_coder_t *coder, const uct_origin_t *origin, void *bytes)
{
    shm_address_t *address = bytes;

    address->version = (SHM_VERSION & ~0xff) | (uint32_t)uct_code_fixed(coder, address->version, 1);
    if (address->version != SHM_VERSION) {
        return sizeof(*address);
    }

    /* The node is -1 if it is not known. */
    uint64_t both =
        uct_code_number(coder, (uint64_t)(address->numa_node + 1) * 2 + address->sleeps);
    address->numa_node = (int16_t)(both / 2 - 1);
    address->sleeps = both % 2;
    address->credentials = uct_code_fixed(coder, address->credentials, sizeof(uint32_t));
    address->segment.inode = uct_code_number(coder, address->segment.inode);
    address->segment.fd = (int32_t)uct_code_number(coder, (uint32_t)address->segment.fd);
    shm_address_derive(address, origin);
    return sizeof(*address);
}

static void shm_iface_describe(uct_base_iface_t *base, const uct_iface_spec_t *spec, int node)
{
    shm_iface_t *iface = ucs_derived_of(base, shm_iface_t);
    const shm_config_t *config = spec->config;
    shm_address_t address = {.id = base->id,
                             .version = SHM_VERSION,
                             .numa_node = (int16_t)node,
                             .sleeps = spec->sleeps,
                             .segment = shm_file_describe(iface->segment_fd)};

    shm_address_derive(&address, &base->origin);
    address.credentials = shm_file_credentials(&address.segment);
    iface->inbox->label = (shm_label_t){.owner = address, .sizes = iface->sizes};
    memcpy(base->address, &address, sizeof(address));
    base->max_short = SHM_MAX_SHORT;
    base->attr.iface_addr_len = sizeof(address);
    base->attr.cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
    base->attr.overhead = 10e-9;
    base->attr.latency.c = 120e-9;
    base->attr.bandwidth.dedicated =
        config->bandwidth > 0 ? config->bandwidth : ucs_profile()->ring_bandwidth;
    uct_iface_use_direct_access(base, true);
}

static void shm_iface_init(shm_iface_t *iface, const shm_config_t *config)
{
    iface->sizes = (shm_sizes_t){.cells = config->cells,
                                 .data_size = (uint32_t)config->data_size,
                                 .pool_size = (uint32_t)ucs_align_up(config->pool_size, SHM_BLOCK)};
    iface->stream_from = config->stream_from;
    iface->segment_fd = iface->probe_fd = -1;
    iface->wake_socket.fd = iface->wake_pipe.fd = iface->listener.fd = -1;
    iface->poller =
        (uct_poller_t){.poll = shm_iface_poll, .tick = shm_iface_tick, .arm = shm_iface_arm};
    uct_timer_init(&iface->probe_timer, shm_iface_on_probe_timer);
    ucs_list_init(&iface->poller.link);
    ucs_list_init(&iface->active);
    ucs_list_init(&iface->blocked);
    ucs_list_init(&iface->taking);
    ucs_list_init(&iface->arrived);
    ucs_list_init(&iface->in_use);
    ucs_list_init(&iface->closing);
    for (int bit = 0; bit < SHM_DOORBELL_BITS; bit++) {
        ucs_list_init(&iface->rings_by_bit[bit]);
    }
}

static void shm_iface_close(uct_base_iface_t *base)
{
    shm_iface_t *iface = ucs_derived_of(base, shm_iface_t);

    uct_poller_stop(&iface->poller);
    uct_timer_stop(&iface->probe_timer);
    shm_handover_close(iface);
    if (iface->inbox != NULL) {
        shm_arrivals_refuse(iface);
    }
    shm_closing_cleanup(iface);
    shm_wakeup_close(iface);
    shm_pool_cleanup(&iface->pool);
    shm_segment_destroy(iface);
}

static ucs_status_t shm_iface_start(shm_iface_t *iface, const uct_iface_spec_t *spec)
{
    const shm_config_t *config = spec->config;
    int node = ucs_numa_current_node();
    int error = shm_segment_create(iface, node);
    if (error != 0) {
        return shm_report_open_error(error, "make shared memory");
    }

    shm_iface_describe(&iface->super, spec, node);
    if ((error = shm_wakeup_open(iface)) != 0 || (error = shm_handover_open(iface)) != 0) {
        return shm_report_open_error(error, "listen on a Unix socket");
    }

    uct_poller_start(iface->super.worker, &iface->poller);
    return shm_pool_init(&iface->pool, UCS_PTR_BYTE_OFFSET(iface->inbox, SHM_POOL_OFFSET),
                         iface->sizes.pool_size,
                         config->reuse_delay == UCS_CONFIG_SIZE_AUTO ? ucs_profile()->reuse_after
                                                                     : config->reuse_delay);
}

static ucs_status_t shm_iface_open(uct_base_iface_t *base, const uct_iface_spec_t *spec)
{
    shm_iface_t *iface = ucs_derived_of(base, shm_iface_t);

    shm_iface_init(iface, spec->config);
    ucs_status_t status = shm_iface_start(iface, spec);
    if (status != UCS_OK) {
        shm_iface_close(base);
    }
    return status;
}

/* Only a peer in another network namespace of this machine costs a system call. */
static const char *shm_unreachable(const void *local, const void *remote, size_t length)
{
    const shm_address_t *ours = local;
    const shm_address_t *theirs = remote;

    if (length < sizeof(*theirs) || theirs->version != SHM_VERSION) {
        return "the peer has another version of the shared-memory format";
    }
    if (shm_sees_sockets(ours, theirs)) {
        return NULL;
    }
    if (!shm_sees_process(ours, theirs)) {
        return "the peer is on another machine, or shares neither a network nor a pid namespace";
    }
    return ours->credentials != 0 && ours->credentials == theirs->credentials &&
                   shm_file_find(&theirs->segment) == 0
               ? NULL
               : "the peer is in another network namespace, and /proc does not show its files";
}

static const ucs_config_field_t shm_config_fields[] = {
    {.name = "SHM_FIFO_SIZE",
     .default_value = "256",
     .help =
         "Cells in the ring from each peer. A cell is 64 bytes, and carries a small message or\n"
         "a piece of a larger one.",
     .type = UCS_CONFIG_TYPE_UINT,
     .offset = offsetof(shm_config_t, cells),
     .min = 2,
     .max = SHM_MAX_CELLS,
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_POWER_OF_TWO,
     .aliases = (const char *const[]){"MM_FIFO_SIZE", "POSIX_FIFO_SIZE", "SYSV_FIFO_SIZE", NULL}},
    {.name = "SHM_RING_DATA_SIZE",
     .default_value = "32K",
     .help = "Room in the ring from each peer for messages that do not fit a cell.",
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(shm_config_t, data_size),
     .min = SHM_MIN_DATA,
     .max = SHM_MAX_DATA,
     .flags = UCS_CONFIG_FIELD_POWER_OF_TWO},
    {.name = "SHM_POOL_SIZE",
     .default_value = "4M",
     .help = "Room for bulk data, shared by the rings to all peers. One peer may hold a quarter.",
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(shm_config_t, pool_size),
     .max = SHM_MAX_POOL},
    {.name = "SHM_POOL_REUSE_DELAY",
     .default_value = "auto",
     .help =
         "How much of the pool is sent before a block is reused, so that the block has left its\n"
         "reader's cache. auto: twice the second-level cache on Zen 3, 0 on Zen 5, and else 128K.",
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(shm_config_t, reuse_delay),
     .flags = UCS_CONFIG_FIELD_AUTO,
     .aliases = (const char *const[]){"SHM_POOL_REST", NULL}},
    {.name = "SHM_STREAM_FROM",
     .default_value = "auto",
     .help = "Pieces of a message that are this long are written to memory, past the "
             "caches.\n" UCS_DISTANCE_AUTO_HELP,
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(shm_config_t, stream_from),
     .flags = UCS_CONFIG_FIELD_AUTO},
    {.name = "SHM_BW",
     .default_value = "auto",
     .help = "The speed of a ring, for choosing protocols.",
     .type = UCS_CONFIG_TYPE_BANDWIDTH,
     .offset = offsetof(shm_config_t, bandwidth),
     .aliases = (const char *const[]){"SM_BW", "MM_BW", "POSIX_BW", "SYSV_BW", NULL},
     .flags = UCS_CONFIG_FIELD_LENIENT},
    {NULL},
};

static const uct_chan_ops_t shm_chan_ops = {
    .chan_size = sizeof(shm_chan_t),
    .init = shm_chan_init,
    .set_address = shm_chan_set_address,
    .post = shm_tx_post,
    .ready = shm_tx_ready,
    .room = shm_tx_room,
    .send_packed = shm_tx_send_packed,
    .resume = shm_chan_resume,
    .peer_gone = shm_chan_peer_gone,
    .cleanup = shm_chan_cleanup,
};

const uct_component_t uct_shm_component = {
    .name = "shm",
    .config = &(const ucs_config_table_t){"shm transport", shm_config_fields, sizeof(shm_config_t)},
    .md_flags =
        UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_FIXED | UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_RKEY_PTR,
    .access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .alloc_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .rkey_packed_size = UCT_SHM_RKEY_SIZE,
    .md_ops = {.mem_alloc = uct_shm_mem_alloc,
               .mem_free = uct_shm_mem_free,
               .mkey_pack = uct_shm_mkey_pack,
               .rkey_unpack = uct_shm_rkey_unpack,
               .rkey_range = uct_shm_rkey_range,
               .rkey_release = uct_shm_rkey_release},
    .tl = {.name = "shm",
           .aliases = (const char *const[]){"sm", "mm", NULL},
           .parts = (const char *const[]){"posix", "sysv", NULL},
           .iface_size = sizeof(shm_iface_t),
           .device_type = UCT_DEVICE_TYPE_SHM,
           .open = shm_iface_open,
           .close = shm_iface_close,
           .unreachable = shm_unreachable,
           .code_address = shm_code_address,
           .chan_ops = &shm_chan_ops,
           .lane_ops = &uct_direct_lane_ops},
};
