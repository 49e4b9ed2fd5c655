/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keyed access: put, get and atomics that an adapter carries out on a channel's peer, with no help
 * from that peer and after the call has returned.
 *
 * Accesses are not ordered with the channel's messages. They complete in the order of their start,
 * and a complete one has taken effect. Atomics also take effect in that order; others need a fence.
 * An access that fails ends the channel, and completes when that closes.
 */
#ifndef UCT_BASE_KEYED_H
#define UCT_BASE_KEYED_H

#include <uct/base/chan.h>
#include <uct/base/lane.h>

BEGIN_C_DECLS

/* None of these calls back. Some wait for the adapters, but never for the peer's progress. */
struct uct_keyed_ops {
    /* Takes a copy of the bytes and sends them, or else answers UCS_ERR_NO_RESOURCE. */
    ucs_status_t (*put_now)(uct_chan_t *chan, const void *buffer, size_t length, uint64_t address,
                            const uct_key_t *key);
    void (*start)(uct_chan_t *chan, uct_access_t *access);
    /* Takes an access back, and waits until the adapter has let go of its buffer. */
    void (*cancel)(uct_chan_t *chan, uct_access_t *access);
    /* Later accesses take effect after all earlier ones. */
    void (*fence)(uct_chan_t *chan);
    /* Waits until all accesses have taken effect, or the channel is lost. */
    ucs_status_t (*settle)(uct_chan_t *chan);
    /* Whether no access is under way. */
    bool (*is_idle)(const uct_chan_t *chan);
    /* Whether the channel, which has its address, reaches the adapter for the peer's atomics. */
    bool (*has_atomics)(const uct_chan_t *chan);

    /*
     * For taking back memory whose key the peer holds. After disown() has returned, a get of the
     * peer's that completes finds is_disowned() true there, for good. That may also be so with no
     * cause. After revoke() the peer accesses nothing any more, and the channel has failed.
     */
    void (*disown)(uct_chan_t *chan);
    bool (*is_disowned)(const uct_chan_t *chan);
    void (*revoke)(uct_chan_t *chan);
};

/* NULL if the channel has no keyed access. */
static inline const uct_keyed_ops_t *uct_chan_keyed(const uct_chan_t *chan)
{
    return chan->iface->component->tl.keyed_ops;
}

static inline const uct_key_t *uct_key_of(uct_rkey_t rkey)
{
    return (const uct_key_t *)rkey;
}

END_C_DECLS

#endif
