/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The handshake. It is the same for both sides, so it does not matter which begins, or if both do.
 *
 * A hello tells all of its sender's state, and that only moves one way, so hellos may be lost,
 * repeated or reordered. A side sends one when its state has changed, and when it is asked.
 *
 * A hello that names the receiver's own serial establishes the receiver. One that names none, and
 * has a higher serial than is known of its sender, replaces the connection. One that names a
 * connection which is not there gets a REJECT. The side with the lower id keeps the ports on which
 * it first hears the other, and the other follows it.
 *
 * For a higher level each side makes its queue pairs, connects them to those that the other's hello
 * names, and uses them once the other has connected too. A packet on one shows that as well.
 */
#include <uct/ib/rc/handshake.h>

#include <string.h>

/* While packets are in flight only their arrival counts, as a path may pass just small datagrams.
 */
static void handshake_hear(uct_rc_conn_t *conn, bool flow_advanced)
{
    conn->probing = false;
    conn->unheard = 0;
    if (!flow_advanced && uct_rc_conn_has_packets_out(conn)) {
        return;
    }
    conn->give_up_at = INFINITY;
    /* Hellos for a higher level keep slowing down, since the peer may have many to make. */
    if (conn->state == UCT_RC_ESTABLISHED && uct_rc_conn_level(conn) >= uct_rc_conn_target(conn)) {
        conn->next_hello = INFINITY;
        conn->tries = 0;
    }
}

/* The connection that a hello is for, which it may make or replace; NULL if there is none. */
static uct_rc_conn_t *handshake_find(uct_rc_cm_t *cm, const uct_rc_hello_t *hello)
{
    uct_rc_conn_t *conn = uct_rc_cm_find(cm, hello->from.id);
    uint32_t named = hello->prefix.your_serial;

    if (conn != NULL && conn->peer_serial != 0 && hello->serial > conn->peer_serial) {
        uct_rc_conn_end_locked(conn, UCS_ERR_CONNECTION_RESET, "it has given the connection up");
        conn = NULL;
    }
    if (conn == NULL) {
        return named == 0 && !cm->closing ? uct_rc_conn_create(cm, &hello->from) : NULL;
    }
    return (named == 0 || named == conn->serial) &&
                   (conn->peer_serial == 0 || conn->peer_serial == hello->serial)
               ? conn
               : NULL;
}

static void handshake_invalidate(const uct_rc_conn_t *conn)
{
    const struct ibv_mr *flags = conn->cm->rails[conn->ports.local].flags;

    if (flags != NULL) {
        __atomic_store_n((uint8_t *)flags->addr + conn->peer.id % UCT_RC_FLAG_COUNT, 1,
                         __ATOMIC_RELEASE);
    }
}

/* The peer makes queue pairs only once it is established, and so is this side by then. */
static void handshake_take_levels(uct_rc_conn_t *conn, const uct_rc_hello_t *hello)
{
    const uct_rc_levels_t *theirs = &hello->levels;
    bool has_news =
        theirs->ceiling < conn->levels.ceiling || theirs->connected > conn->peer_connected;

    conn->levels.wanted = (uint8_t)ucs_max(conn->levels.wanted, theirs->wanted);
    conn->levels.ceiling = (uint8_t)ucs_min(conn->levels.ceiling, theirs->ceiling);
    if (conn->state != UCT_RC_ESTABLISHED) {
        return;
    }

    unsigned made = ucs_min(theirs->made, conn->levels.ceiling);
    if (made > conn->peer_made && uct_rc_qp_set_obtain(conn)) {
        for (unsigned i = uct_rc_qp_set_count(conn->set, conn->peer_made);
             i < uct_rc_qp_set_count(conn->set, made); i++) {
            conn->set->peer_numbers[i] = hello->qpns[i];
        }
        conn->peer_made = (uint8_t)made;
    }
    conn->peer_connected = (uint8_t)ucs_max(conn->peer_connected, theirs->connected);
    if (hello->invalidated) {
        handshake_invalidate(conn);
    }
    if (has_news) {
        uct_rc_conn_notify(conn);
    }
}

static void handshake_on_hello(uct_rc_cm_t *cm, const uct_rc_hello_t *hello)
{
    uct_rc_conn_t *conn = handshake_find(cm, hello);

    if (conn == NULL || conn->state == UCT_RC_ENDED) {
        if (!cm->closing || hello->prefix.your_serial != 0) {
            uct_rc_pump_reject(cm, &hello->from, hello->choice, hello->serial);
        }
        return;
    }

    if (conn->state == UCT_RC_CONNECTING) {
        if (conn->peer_serial == 0 || hello->from.id < cm->address->id) {
            uct_rc_conn_choose_ports(conn, hello->choice);
        }
        conn->owes_hello |= conn->peer_serial == 0 || hello->prefix.your_serial != 0;
        conn->peer_serial = hello->serial;
        conn->peer_psn = hello->psn;
    }
    if (hello->prefix.your_serial != 0) {
        uct_rc_conn_establish(conn);
    }
    conn->owes_hello |= hello->prefix.kind == UCT_RC_HELLO;
    handshake_take_levels(conn, hello);
    /* A caller that hears no answers must not keep a half-made connection alive. */
    if (conn->state == UCT_RC_ESTABLISHED) {
        handshake_hear(conn, false);
    }
    uct_rc_pump(conn, ucs_clock_seconds());
}

static void handshake_on_reject(uct_rc_cm_t *cm, const uct_rc_hello_t *hello)
{
    uct_rc_conn_t *conn = uct_rc_cm_find(cm, hello->from.id);

    if (conn != NULL && conn->serial == hello->prefix.your_serial) {
        uct_rc_conn_end_locked(conn, UCS_ERR_CONNECTION_RESET,
                               "it has given the connection up, or cannot make one");
    }
}

static bool handshake_read(const uct_rc_cm_t *cm, const void *datagram, size_t length,
                           uct_rc_hello_t *hello)
{
    const uct_rc_levels_t *levels = &hello->levels;

    if (length < offsetof(uct_rc_hello_t, from) || length > sizeof(*hello)) {
        return false;
    }
    memset(hello, 0, sizeof(*hello));
    memcpy(hello, datagram, length);
    return uct_rc_unreachable(cm->address, &hello->from, length - offsetof(uct_rc_hello_t, from)) ==
               NULL &&
           hello->from.id != cm->address->id && hello->choice < UCT_RC_MAX_PAIRS &&
           (hello->serial != 0 || hello->prefix.kind == UCT_RC_REJECT) &&
           levels->wanted <= UCT_RC_LEVEL_ACCESS && levels->made <= UCT_RC_LEVEL_ACCESS &&
           levels->connected <= levels->made;
}

/* A flow's datagram that overtakes the handshake is dropped, and so comes again. */
static void handshake_on_flow(uct_rc_cm_t *cm, const char *datagram, size_t length)
{
    uct_rc_flow_prefix_t prefix;

    memcpy(&prefix, datagram, sizeof(prefix));
    uct_rc_conn_t *conn = uct_rc_cm_find(cm, prefix.from);
    if (conn == NULL || conn->serial != prefix.prefix.your_serial ||
        conn->state != UCT_RC_ESTABLISHED || !uct_rc_pump_open_flow(conn)) {
        return;
    }

    double now = ucs_clock_seconds();
    uint64_t acked = conn->flow->acked;
    if (!uct_flow_on_datagram(conn->flow, datagram + sizeof(prefix), length - sizeof(prefix),
                              now)) {
        uct_rc_conn_end_locked(conn, UCS_ERR_IO_ERROR, "it sent a malformed datagram");
        return;
    }
    if (conn->flow->ready_count > 0 || conn->flow->acked >= conn->notify_at) {
        conn->notify_at = UINT64_MAX;
        uct_rc_conn_notify(conn);
    }
    handshake_hear(conn, conn->flow->acked > acked);
    uct_rc_pump(conn, now);
}

/* Nothing is made of a datagram, and nothing answers it, unless it has the secret. */
static void handshake_on_datagram(void *context, const void *datagram, size_t length)
{
    uct_rc_cm_t *cm = context;
    uct_rc_prefix_t prefix;
    uct_rc_hello_t hello;

    if (length < sizeof(uct_rc_flow_prefix_t)) {
        return;
    }
    memcpy(&prefix, datagram, sizeof(prefix));
    if (prefix.secret != cm->address->secret) {
        return;
    }
    if (ucs_likely(prefix.kind == UCT_RC_FLOW)) {
        handshake_on_flow(cm, datagram, length);
    } else if (prefix.kind < UCT_RC_FLOW && handshake_read(cm, datagram, length, &hello)) {
        (prefix.kind == UCT_RC_REJECT ? handshake_on_reject : handshake_on_hello)(cm, &hello);
    }
}

bool uct_rc_read_datagrams(uct_rc_cm_t *cm)
{
    bool more = false;

    for (unsigned i = 0; i < cm->address->port_count && cm->fatal == NULL; i++) {
        int count = uct_rc_udqp_read(&cm->udqps[i], handshake_on_datagram);
        if (ucs_unlikely(count < 0)) {
            uct_rc_cm_fail_locked(cm, "the adapter has failed, or has been removed");
        }
        if (!ucs_list_is_empty(&cm->udqps[i].waiters)) {
            uct_rc_udqp_resume(&cm->udqps[i]);
        }
        more |= count == UCT_RC_UDQP_BATCH;
    }
    return more;
}

void uct_rc_arm_datagrams(uct_rc_cm_t *cm)
{
    for (unsigned i = 0; i < cm->address->port_count && cm->fatal == NULL; i++) {
        if (!uct_rc_udqp_arm(&cm->udqps[i])) {
            uct_rc_cm_fail_locked(cm, "the adapter refuses to report completions");
        }
    }
}
