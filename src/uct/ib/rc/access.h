/* SPDX-License-Identifier: BSD-3-Clause */

/* What access.c and settle.c share. The operations are those of uct_keyed_ops_t. */
#ifndef UCT_IB_RC_ACCESS_H
#define UCT_IB_RC_ACCESS_H

#include <uct/ib/rc/rc.h>

static inline uct_access_t *access_of(const ucs_list_t *link)
{
    return ucs_container_of(link, uct_access_t, link);
}

static inline const uct_rc_port_address_t *access_port(const uct_rc_qp_t *qp)
{
    return &qp->conn->peer.ports[qp->remote_port];
}

static inline bool access_has_finished(const uct_access_t *access)
{
    return access->whole && access->pending == 0;
}

static inline bool access_is_idle(const uct_chan_t *base)
{
    const uct_rc_chan_t *chan = uct_rc_chan(base);

    return ucs_list_is_empty(&chan->accesses) && (chan->conn == NULL || !chan->conn->unconfirmed);
}

/* ---- access.c ---- */

void uct_rc_access_start(uct_chan_t *base, uct_access_t *access);

ucs_status_t uct_rc_access_put_inline(uct_chan_t *base, const void *buffer, size_t length,
                                      uint64_t address, const uct_key_t *key);
void uct_rc_access_fence(uct_chan_t *base);

/* Posts what it can. The channel has to be open. */
void uct_rc_access_pump(uct_rc_chan_t *chan);

/* Takes an access out of the list, and hands its fence on to the next. */
void uct_rc_access_remove(uct_rc_chan_t *chan, uct_access_t *access);

/* ---- settle.c ---- */

void uct_rc_access_cancel(uct_chan_t *base, uct_access_t *access);
ucs_status_t uct_rc_access_settle(uct_chan_t *base);
void uct_rc_access_disown(uct_chan_t *base);
bool uct_rc_access_is_disowned(const uct_chan_t *base);
void uct_rc_access_revoke(uct_chan_t *base);

#endif
