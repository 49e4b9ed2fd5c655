/* SPDX-License-Identifier: BSD-3-Clause */

/* The tcp component and its settings. */
#include <uct/tcp/tcp.h>

#include <stdlib.h>

enum {
    TCP_MAX_SHORT = 8192
};

/* An address's speed is in units of 100 Mb/s. Where none is known, 10 Gb/s is assumed. */
static double tcp_iface_bandwidth(tcp_iface_t *iface)
{
    const tcp_address_t *address = tcp_iface_address(iface);
    size_t speed = 0;

    for (unsigned i = 0; i < address->count; i++) {
        speed = ucs_max(speed, address->addrs[i].speed);
    }

    double bandwidth = (double)(speed != 0 ? speed : 100) * 100e6 / 8;
    double limit = iface->config->max_bandwidth;
    return limit > 0 && limit < bandwidth ? limit : bandwidth;
}

static void tcp_iface_describe(tcp_iface_t *iface)
{
    uct_iface_attr_t *attr = &iface->super.attr;

    iface->super.max_short = TCP_MAX_SHORT;
    attr->iface_addr_len = tcp_address_length(tcp_iface_address(iface)->count);
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
    attr->overhead = 2e-6;
    attr->latency.c = 10e-6;
    attr->bandwidth.shared = tcp_iface_bandwidth(iface);
}

static void tcp_iface_close(uct_base_iface_t *base)
{
    tcp_iface_t *iface = ucs_derived_of(base, tcp_iface_t);

    assert(ucs_list_is_empty(&iface->monitored) && iface->last_ready == NULL);
    uct_poller_stop(&iface->poller);
    uct_timer_stop(&iface->monitor_timer);
    tcp_process_remove_iface(iface);
    tcp_listen_stop(iface);
    tcp_accept_cleanup(iface);
    tcp_linger_cleanup(iface);
    free(iface->tx_buffer);
    free(iface->rx_buffer);
    ucs_config_release(iface->config);
}

static ucs_status_t tcp_iface_start(tcp_iface_t *iface, const uct_iface_spec_t *spec)
{
    tcp_local_addr_t addrs[TCP_MAX_ADDRS];
    unsigned count = 0;
    void *config;

    ucs_status_t status = ucs_config_clone(spec->config, &config);
    if (status != UCS_OK) {
        return status;
    }

    iface->config = config;
    iface->rx_buffer = malloc(TCP_BUFFER_SIZE);
    iface->tx_buffer = malloc(TCP_BUFFER_SIZE);
    if (iface->rx_buffer == NULL || iface->tx_buffer == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    tcp_check_congestion(iface->config);
    status = tcp_find_addrs(spec, addrs, &count);
    return status == UCS_OK ? tcp_listen(iface, addrs, count) : status;
}

static ucs_status_t tcp_iface_open(uct_base_iface_t *base, const uct_iface_spec_t *spec)
{
    tcp_iface_t *iface = ucs_derived_of(base, tcp_iface_t);

    *tcp_iface_address(iface) = (tcp_address_t){.id = base->id, .version = TCP_VERSION};
    tcp_address_derive(tcp_iface_address(iface), &base->origin);
    tcp_poller_init(iface);
    tcp_keepalive_init(iface);
    tcp_accept_init(iface);
    tcp_linger_init(iface);
    tcp_process_add_iface(iface);

    ucs_status_t status = tcp_iface_start(iface, spec);
    if (status == UCS_OK) {
        tcp_iface_describe(iface);
    } else {
        tcp_iface_close(base);
    }
    return status;
}

static const ucs_config_field_t tcp_config_fields[] = {
    {.name = "TCP_AF_PRIO",
     .default_value = "inet,inet6",
     .help = "The IP families to use, the preferred one first.",
     .type = UCS_CONFIG_TYPE_ALLOW_LIST,
     .offset = offsetof(tcp_config_t, families),
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_LOWER_CASE},
    {.name = "TCP_PORT_RANGE",
     .default_value = "0",
     .help = "The ports to listen on; each worker needs one. 0 lets the kernel choose.",
     .type = UCS_CONFIG_TYPE_RANGE,
     .offset = offsetof(tcp_config_t, ports),
     .max = UINT16_MAX,
     .flags = UCS_CONFIG_FIELD_LENIENT},
    {.name = "TCP_CONNECT_TIMEOUT",
     .default_value = "20s",
     .help = "How long a peer's host may take to answer a connection request. The peer's\n"
             "process may take any time.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, connect_timeout)},
    {.name = "TCP_BACKLOG_TIMEOUT",
     .default_value = "600s",
     .help = "How long to go on calling a port that is silent while its host answers: either a\n"
             "busy worker's backlog is full, or a firewall drops that port.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, backlog_timeout)},
    {.name = "TCP_MAX_CONN_RETRIES",
     .default_value = "3",
     .help = "How often to reconnect when the other end closes the connection without replying.",
     .type = UCS_CONFIG_TYPE_UINT,
     .offset = offsetof(tcp_config_t, max_retries),
     .flags = UCS_CONFIG_FIELD_LENIENT},
    {.name = "TCP_SYN_CNT",
     .default_value = "auto",
     .help = "How often the kernel repeats a connection request, from 1 to 127 times. auto leaves\n"
             "it to the system.",
     .type = UCS_CONFIG_TYPE_UINT,
     .offset = offsetof(tcp_config_t, syn_count),
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_AUTO},
    {.name = "MAX_RNDV_RAILS",
     .default_value = "2",
     .help = "Over how many network interfaces a large message may be striped.",
     .type = UCS_CONFIG_TYPE_UINT,
     .offset = offsetof(tcp_config_t, max_rails),
     .aliases = (const char *const[]){"MAX_RNDV_LANES", NULL},
     .flags = UCS_CONFIG_FIELD_LENIENT},
    {.name = "TCP_SOCKETS",
     .default_value = "auto",
     .help = "Over how many sockets on each interface a large message is striped, for networks\n"
             "that cap each flow. auto is one for each 10 Gb/s of the link's speed, up to 8.",
     .type = UCS_CONFIG_TYPE_UINT,
     .offset = offsetof(tcp_config_t, sockets),
     .min = 1,
     .flags = UCS_CONFIG_FIELD_AUTO},
    {.name = "TCP_BIND_DEVICE",
     .default_value = "auto",
     .help = "Where several interfaces are on one subnet, bind sockets to them. With n, routing\n"
             "picks the interface. auto binds unless ARP is seen to mix their addresses up.",
     .type = UCS_CONFIG_TYPE_ENUM,
     .offset = offsetof(tcp_config_t, bind_device),
     .choices = (const char *const[]){[TCP_BIND_NO] = "n", "y", "auto", NULL}},
    {.name = "TCP_STRIPE_SIZE",
     .default_value = "256K",
     .help = "How much of a message one socket takes at a time. Messages of twice this size\n"
             "and more are striped.",
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(tcp_config_t, stripe_size),
     .min = 1024,
     .max = 64 * UCS_MIB},
    {.name = "TCP_KEEPIDLE",
     .default_value = "10s",
     .help = "How long a peer's host may be silent before it is probed. inf turns probing off.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, keep_idle),
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_AUTO,
     .aliases = (const char *const[]){"KEEPALIVE_INTERVAL", NULL}},
    {.name = "TCP_KEEPINTVL",
     .default_value = "2s",
     .help = "The time between probes.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, keep_interval),
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_AUTO},
    {.name = "TCP_KEEPCNT",
     .default_value = "9",
     .help = "How many probes, at most 127, may go unanswered before the peer counts as lost.\n"
             "inf turns probing off.",
     .type = UCS_CONFIG_TYPE_UINT,
     .offset = offsetof(tcp_config_t, keep_count),
     .min = 1,
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_AUTO,
     .stand_ins = (const char *const[]){"0", "auto", NULL}},
    {.name = "TCP_USER_TIMEOUT",
     .default_value = "auto",
     .help = "How long data may stay undelivered before the kernel ends the connection, even to\n"
             "a live peer that is not reading. auto sets no such limit.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, user_timeout),
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_AUTO},
    {.name = "TCP_LINGER",
     .default_value = "600s",
     .help = "How long exit(0) waits for a live peer's host to take the data of sends that have\n"
             "completed. It limits the next setting too.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, linger)},
    {.name = "TCP_DESTROY_LINGER",
     .default_value = "10s",
     .help = "How long destroying a worker waits for that. The sockets then stay open, and\n"
             "exit(0) waits for them.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, destroy_linger)},
    {.name = "TCP_NODELAY",
     .default_value = "y",
     .help = "With n, Nagle's algorithm is always on, and not only during a burst of sends.",
     .type = UCS_CONFIG_TYPE_BOOL,
     .offset = offsetof(tcp_config_t, nodelay)},
    {.name = "TCP_BURST_GAP",
     .default_value = "2us",
     .help = "Small sends that follow each other this closely share packets.\n"
             "0 turns that off, and more than 1s counts as 1s.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(tcp_config_t, burst_gap)},
    {.name = "TCP_SNDBUF",
     .default_value = "auto",
     .help = "The size of a socket's send buffer. auto lets the kernel adapt it.",
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(tcp_config_t, send_buffer),
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_AUTO},
    {.name = "TCP_RCVBUF",
     .default_value = "auto",
     .help = "The size of a socket's receive buffer. auto lets the kernel adapt it.",
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(tcp_config_t, receive_buffer),
     .flags = UCS_CONFIG_FIELD_LENIENT | UCS_CONFIG_FIELD_AUTO},
    {.name = "TCP_CONGESTION",
     .default_value = "auto",
     .help = "The congestion control algorithm. auto is reno within a host, and the system's\n"
             "default between hosts.",
     .type = UCS_CONFIG_TYPE_STRING,
     .offset = offsetof(tcp_config_t, congestion),
     .flags = UCS_CONFIG_FIELD_LOWER_CASE},
    {.name = "TCP_MAX_BW",
     .default_value = "auto",
     .help = "The most bandwidth to assume, for choosing protocols. auto uses the link speed.",
     .type = UCS_CONFIG_TYPE_BANDWIDTH,
     .offset = offsetof(tcp_config_t, max_bandwidth),
     .flags = UCS_CONFIG_FIELD_LENIENT},
    {NULL},
};

const uct_component_t uct_tcp_component = {
    .name = "tcp",
    .config = &(const ucs_config_table_t){"tcp transport", tcp_config_fields, sizeof(tcp_config_t)},
    .access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .tl = {.name = "tcp",
           .aliases = (const char *const[]){NULL},
           .iface_size = sizeof(tcp_iface_t),
           .query_devices = tcp_query_devices,
           .device_type = UCT_DEVICE_TYPE_NET,
           .open = tcp_iface_open,
           .close = tcp_iface_close,
           .unreachable = tcp_unreachable,
           .code_address = tcp_code_address,
           .chan_ops = &tcp_chan_ops},
};
