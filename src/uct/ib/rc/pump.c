/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A connection waits for its peer while it is being made, while its level is rising, while its flow
 * has packets in flight, and after a probe. If it then hears nothing it sends hellos, ever more
 * slowly. The peer's thread answers those whatever its application is doing, so only a peer that
 * has gone or is stopped stays silent. That thread acknowledges the flow too, and the credits
 * leave room there for all that may be sent, so a flow stalls only if its datagrams are lost.
 */
#include <uct/ib/rc/pump.h>

#include <stdlib.h>
#include <sys/eventfd.h>

enum {
    PUMP_MIN_TRIES = 8, /* so that a job that was suspended does not give up on waking */
    PUMP_FIRST_CHOICE_TRIES = 3,
    PUMP_SILENT_TRIES = 3, /* a peer that has missed fewer hellos in a row still answers them */
    PUMP_ALARMS_AT_ONCE = 256,
    PUMP_SPARE_RECORDS = 8 /* that cost no credit */
};

static const double pump_last_interval = 1;
/* About what one handshake costs its target. A caller waits that much longer for each. */
static const double pump_handshake_cost = 100e-6;
/* How long the first pair of ports is tried alone, at most. It is the best, and ARP may be slow. */
static const double pump_first_choice_seconds = 3;
static const double pump_probe_period = 10;
static const double pump_traffic_period = 1;

static bool pump_send_hello(uct_rc_cm_t *cm, const uct_rc_address_t *peer, uct_rc_pair_t ports,
                            uct_rc_hello_t *hello, ucs_list_t *waiter)
{
    struct iovec part = {hello, offsetof(uct_rc_hello_t, from) +
                                    uct_rc_address_length(cm->address->port_count)};

    hello->prefix.secret = peer->secret;
    hello->from = *cm->address;
    return uct_rc_udqp_send(&cm->udqps[ports.local], &peer->ports[ports.remote], &part, 1, waiter);
}

void uct_rc_pump_reject(uct_rc_cm_t *cm, const uct_rc_address_t *peer, unsigned choice,
                        uint32_t serial)
{
    uct_rc_hello_t hello = {.prefix = {.your_serial = serial, .kind = UCT_RC_REJECT}};
    uct_rc_pair_t pairs[UCT_RC_MAX_QPS];

    if (uct_rc_conn_pairs(cm, peer, choice, pairs) > 0) {
        pump_send_hello(cm, peer, *pairs, &hello, NULL);
    }
}

static void pump_greet(uct_rc_conn_t *conn)
{
    uct_rc_hello_t hello = {.prefix = {.your_serial = conn->peer_serial,
                                       .kind = conn->asks ? UCT_RC_HELLO : UCT_RC_HELLO_ACK},
                            .serial = conn->serial,
                            .psn = conn->psn,
                            .choice = conn->choice,
                            .invalidated = conn->invalidated,
                            .levels = conn->levels};

    for (unsigned i = 0; i < uct_rc_qp_set_count(conn->set, conn->levels.made); i++) {
        hello.qpns[i] = conn->set->qps[i].number;
    }
    if (pump_send_hello(conn->cm, &conn->peer, conn->ports, &hello, &conn->blocked)) {
        conn->owes_hello = conn->asks = false;
    }
}

static bool pump_transmit(uct_flow_t *flow, const uct_flow_header_t *header, const void *data,
                          size_t length)
{
    uct_rc_conn_t *conn = flow->owner;
    uct_rc_flow_prefix_t prefix = {{conn->peer.secret, conn->peer_serial, UCT_RC_FLOW},
                                   conn->cm->address->id};
    struct iovec parts[] = {
        {&prefix, sizeof(prefix)}, {(void *)header, sizeof(*header)}, {(void *)data, length}};

    return uct_rc_udqp_send(&conn->cm->udqps[conn->ports.local],
                            &conn->peer.ports[conn->ports.remote], parts,
                            ucs_static_array_size(parts), &conn->blocked);
}

/* ---- Waiting for the peer ---- */

static bool pump_waits(const uct_rc_conn_t *conn)
{
    return !uct_rc_conn_is_loopback(conn) && (conn->state == UCT_RC_CONNECTING || conn->probing ||
                                              uct_rc_conn_level(conn) < uct_rc_conn_target(conn) ||
                                              uct_rc_conn_has_packets_out(conn));
}

/* The random part keeps many peers from overrunning one port's receive queue again and again. */
static double pump_interval(const uct_rc_conn_t *conn)
{
    double interval =
        2 * conn->cm->config->ud_tick + pump_handshake_cost * (double)conn->cm->connecting_count;

    for (unsigned i = 0; i < conn->tries && interval < pump_last_interval; i++) {
        interval *= 1.5;
    }
    return interval * (0.75 + (double)(ucs_hash_mix(conn->psn + conn->tries) % 256) / 512);
}

/*
 * A peer that has never answered may be on the network of another port. It may also be overrun by
 * callers, so every other hello still takes the best pair.
 */
static void pump_try_other_ports(uct_rc_conn_t *conn, double now)
{
    double timeout = conn->cm->config->connect_timeout;
    double waited =
        isinf(timeout) ? conn->tries * pump_last_interval / 4 : timeout - (conn->give_up_at - now);

    if (conn->peer_serial != 0 || conn->tries < PUMP_FIRST_CHOICE_TRIES ||
        (waited < pump_first_choice_seconds && waited < timeout / 4)) {
        return;
    }
    if (conn->choice != 0) {
        uct_rc_conn_choose_ports(conn, 0);
    } else if (uct_rc_conn_choose_ports(conn, conn->other_choice + 1) ||
               uct_rc_conn_choose_ports(conn, 1)) {
        conn->other_choice = conn->choice;
    }
}

/* A peer that has a queue pair may only be stopped, so its adapter decides. */
static void pump_time_out(uct_rc_conn_t *conn, double now)
{
    if (conn->state == UCT_RC_CONNECTING) {
        uct_rc_conn_end_locked(conn, UCS_ERR_UNREACHABLE,
                               "it does not answer: it has gone, or the ports are not on one "
                               "network (see UCX_NET_DEVICES and UCX_RC_CONNECT_TIMEOUT)");
    } else if (uct_rc_conn_level(conn) >= UCT_RC_LEVEL_MESSAGES &&
               !uct_rc_conn_has_packets_out(conn)) {
        conn->give_up_at = now + pump_probe_period;
        conn->needs_probe = true;
        uct_rc_conn_notify(conn);
    } else if (uct_rc_conn_has_packets_out(conn) && conn->unheard < PUMP_SILENT_TRIES) {
        uct_rc_conn_end_locked(conn, UCS_ERR_CONNECTION_RESET,
                               "it answers small datagrams, but larger ones do not reach it: a "
                               "switch may have a lower MTU than the ports (see UCX_IB_PATH_MTU)");
    } else {
        uct_rc_conn_end_locked(conn, UCS_ERR_CONNECTION_RESET,
                               "it answers no datagram: the process has gone or is stopped, or the "
                               "network is down (see UCX_UD_TIMEOUT)");
    }
}

static void pump_watch_peer(uct_rc_conn_t *conn, double now)
{
    const uct_ib_config_t *config = conn->cm->config;

    if (!pump_waits(conn)) {
        conn->next_hello = conn->give_up_at = INFINITY;
        conn->tries = 0;
        return;
    }
    if (isinf(conn->give_up_at)) {
        conn->give_up_at =
            now + (conn->state == UCT_RC_CONNECTING ? config->connect_timeout : config->ud_timeout);
    }
    if (isinf(conn->next_hello)) {
        conn->next_hello = now + pump_interval(conn);
    } else if (now >= conn->give_up_at && conn->tries >= PUMP_MIN_TRIES) {
        pump_time_out(conn, now);
    } else if (now >= conn->next_hello) {
        pump_try_other_ports(conn, now);
        conn->tries += conn->tries < UINT8_MAX;
        conn->unheard += conn->unheard < UINT8_MAX;
        conn->owes_hello = conn->asks = true;
        conn->next_hello = now + pump_interval(conn);
    }
}

/* ---- Pumping ---- */

static void pump_run_set(uct_rc_job_t *job)
{
    uct_rc_qp_set_t *set = ucs_container_of(job, uct_rc_qp_set_t, job);
    uct_rc_conn_t *conn = set->conn;

    while (uct_rc_qp_set_has_work(conn)) {
        uct_rc_qp_set_step(conn);
    }
    set->is_busy = false;
    conn->owes_hello = true;
    uct_rc_pump(conn, ucs_clock_seconds());
}

static void pump_start_helper(uct_rc_conn_t *conn)
{
    if (!uct_rc_qp_set_obtain(conn)) {
        conn->owes_hello = true;
    } else if (!conn->set->is_busy) {
        conn->set->is_busy = true;
        conn->set->job.run = pump_run_set;
        uct_rc_helpers_submit(&conn->cm->helpers, &conn->set->job);
    }
}

void uct_rc_pump(uct_rc_conn_t *conn, double now)
{
    uct_rc_cm_t *cm = conn->cm;

    if (conn->state != UCT_RC_ENDED) {
        pump_watch_peer(conn, now);
    }
    if (conn->state == UCT_RC_ENDED) {
        return;
    }
    if (ucs_unlikely(uct_rc_qp_set_has_work(conn))) {
        pump_start_helper(conn);
    }
    if (ucs_unlikely(conn->owes_hello) && !uct_rc_conn_is_loopback(conn)) {
        pump_greet(conn);
    }

    double deadline = conn->flow != NULL ? uct_flow_advance(conn->flow, now) : INFINITY;
    double wake_at = INFINITY;
    deadline = conn->next_hello < deadline ? conn->next_hello : deadline;
    if (!isinf(deadline)) {
        wake_at = uct_rc_wheel_set(&cm->wheel, &conn->alarm, now, deadline);
    }
    /* No event tells of a slot that has become free, nor of work that has no helper. */
    if (!ucs_list_is_empty(&conn->blocked) || (cm->helpers.unfinished > 0 && !cm->helpers.count)) {
        wake_at = now + 1.0 / UCT_RC_WHEEL_HZ;
    }
    cm->had_traffic = true;
    if (wake_at < cm->thread_wakes_at) {
        cm->thread_wakes_at = 0;
        eventfd_write(cm->thread_fd, 1);
    }
}

void uct_rc_pump_resume(ucs_list_t *waiter)
{
    uct_rc_pump(ucs_container_of(waiter, uct_rc_conn_t, blocked), ucs_clock_seconds());
}

void uct_rc_pump_alarms(uct_rc_cm_t *cm, double now)
{
    uct_rc_alarm_t *alarm;

    for (unsigned i = 0;
         i < PUMP_ALARMS_AT_ONCE && (alarm = uct_rc_wheel_take(&cm->wheel, now)) != NULL; i++) {
        uct_rc_pump(ucs_container_of(alarm, uct_rc_conn_t, alarm), now);
    }
}

/* ---- What the worker asks for ---- */

static void pump_ask(uct_rc_conn_t *conn)
{
    conn->owes_hello = conn->asks = true;
    uct_rc_pump(conn, ucs_clock_seconds());
}

uct_rc_conn_t *uct_rc_pump_dial(uct_rc_cm_t *cm, const uct_rc_address_t *peer)
{
    uct_rc_conn_t *conn = uct_rc_conn_create(cm, peer);
    if (conn == NULL) {
        return NULL;
    }

    /* In loopback, the flow and each queue pair are connected to themselves. */
    if (uct_rc_conn_is_loopback(conn)) {
        conn->peer_serial = conn->serial;
        conn->peer_psn = conn->psn;
        conn->levels.wanted = UCT_RC_LEVEL_ACCESS;
        uct_rc_conn_establish(conn);
    }
    pump_ask(conn);
    return conn;
}

void uct_rc_pump_raise(uct_rc_conn_t *conn, unsigned level)
{
    if (conn->levels.wanted < level && conn->levels.wanted < conn->levels.ceiling) {
        conn->levels.wanted = (uint8_t)level;
        pump_ask(conn);
    }
}

void uct_rc_pump_probe(uct_rc_conn_t *conn)
{
    if (!pump_waits(conn)) {
        conn->probing = true;
        pump_ask(conn);
    }
}

bool uct_rc_pump_open_flow(uct_rc_conn_t *conn)
{
    if (ucs_unlikely(conn->flow == NULL) && (conn->flow = malloc(sizeof(uct_flow_t))) != NULL) {
        size_t mtu = 128U << ucs_min(conn->cm->address->ports[conn->ports.local].address.mtu,
                                     conn->peer.ports[conn->ports.remote].address.mtu);
        uct_flow_init(conn->flow, &conn->cm->flows,
                      mtu - sizeof(uct_rc_flow_prefix_t) - sizeof(uct_flow_header_t), conn->psn,
                      conn->peer_psn);
        conn->flow->owner = conn;
    }
    return conn->flow != NULL;
}

bool uct_rc_pump_send(uct_rc_conn_t *conn, const void *packet, size_t length)
{
    double now = ucs_clock_seconds();

    if (conn->state == UCT_RC_ENDED || !uct_rc_pump_open_flow(conn) ||
        !uct_flow_send(conn->flow, packet, length)) {
        uct_rc_conn_end_locked(conn, UCS_ERR_NO_MEMORY, "no memory to keep what is sent to it");
        return false;
    }
    uct_rc_pump(conn, now);

    if (now >= conn->traffic_until) {
        conn->traffic_until = now + pump_traffic_period;
        conn->traffic = 0;
    }
    if (++conn->traffic >= conn->cm->config->busy_thresh) {
        uct_rc_pump_raise(conn, UCT_RC_LEVEL_MESSAGES);
    }
    return true;
}

void uct_rc_pump_init(uct_rc_cm_t *cm)
{
    cm->flows = (uct_flow_params_t){.transmit = pump_transmit,
                                    .max_record = UCT_RC_PACKET_MAX,
                                    .max_ready = cm->address->window + PUMP_SPARE_RECORDS,
                                    .timeout = cm->config->ud_tick};
}
