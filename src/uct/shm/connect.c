/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Opening and ending channels.
 *
 * Each side maps the other's segment, takes a slot there, and pushes its ring onto the segment's
 * list of arrivals: for its first message, or else when it finds the peer's ring in its own list.
 * No descriptor is kept. A side that closes says so in both rings, and one that dies is found by
 * the probes in iface.c.
 */
#include <uct/shm/shm.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <unistd.h>

/* What the peer wrote before it closed is still delivered, and only progress may deliver. */
static void shm_chan_note_hangup(shm_chan_t *chan)
{
    chan->hung_up = true;
    uct_task_schedule(chan->super.iface->worker, &chan->hangup);
}

/* If the consumer pauses, the channel stays, and shm_chan_resume() has this called again. */
static void shm_chan_drain_and_fail(shm_chan_t *chan)
{
    chan->hung_up = true;
    if (chan->rx.ring != NULL) {
        shm_rx_read(chan, chan->rx.cells);
    }
    if (chan->super.paused) {
        return;
    }
    if (chan->rx.ring == NULL && !chan->tx.open) {
        uctx_chan_fail(&chan->super, UCS_ERR_UNREACHABLE, "its worker no longer exists");
    } else {
        uctx_chan_fail(&chan->super, UCS_ERR_CONNECTION_RESET,
                       "its process has ended, or has closed the connection");
    }
}

static void shm_chan_announce(shm_chan_t *chan)
{
    shm_iface_t *iface = shm_iface_of(chan);
    shm_inbox_t *inbox = chan->remote.inbox;
    shm_hello_t *hello = &chan->remote.ring->hello;
    uint32_t older = atomic_load(&inbox->arrivals);

    iface->rings_made += iface->rings_made == UINT32_MAX ? 2 : 1;
    chan->tx.serial = iface->rings_made;
    *hello = (shm_hello_t){*shm_iface_address(iface), chan->tx.serial, chan->rx.serial, 0};
    do {
        hello->older = older;
    } while (!atomic_compare_exchange_weak(&inbox->arrivals, &older, chan->remote.slot + 1));
    atomic_fetch_or(&inbox->doorbell, UCS_BIT(SHM_DOORBELL_EVENT));

    /* Whoever has cleared `armed` may have died at once, and with no peers a sleep has no end. */
    if (chan->peer.sleeps) {
        shm_wake(iface, &chan->peer, &chan->remote);
    }
}

static const char *shm_describe_error(int error)
{
    switch (error) {
    case EUSERS:
        return "it has no ring left for another peer (check its \"ulimit -f\")";
    case ETOOMANYREFS:
        return "its user has too many descriptors in flight (raise \"ulimit -n\")";
    case EAGAIN:
        return "no thread can be started (raise \"ulimit -u\")";
    case EACCES:
    case EPERM:
        return "the kernel refuses (UCX_TLS=^shm avoids shared memory)";
    default:
        return ucs_errno_advice(error);
    }
}

/* `error` is 0 if the peer's segment has been mapped. */
static void shm_chan_end_connect(shm_chan_t *chan, int error)
{
    if (error == 0) {
        shm_rx_share_pool(chan);
        shm_chan_announce(chan);
        shm_tx_open(chan);
    } else if (error == ESTALE || error == ECONNREFUSED) {
        shm_chan_note_hangup(chan);
    } else if (chan->rx.ring != NULL && !chan->wants_to_send) {
        /* Receiving needs nothing of the peer's, and the first send tries again. */
        chan->connecting = false;
    } else {
        uctx_chan_fail(&chan->super,
                       error == EUSERS || error == ETOOMANYREFS ? UCS_ERR_EXCEEDS_LIMIT
                                                                : ucs_status_from_errno(error),
                       "cannot map its shared memory: %s", shm_describe_error(error));
    }
}

/* Returns an errno value. */
static int shm_chan_attach_directly(shm_chan_t *chan)
{
    if (!shm_sees_process(shm_iface_address(shm_iface_of(chan)), &chan->peer)) {
        return EACCES;
    }

    int fd = shm_file_open(&chan->peer.segment);
    if (fd < 0) {
        return errno;
    }

    int error = shm_remote_attach(&chan->remote, &chan->peer, fd);
    close(fd);
    return error;
}

static void shm_chan_use(shm_chan_t *chan)
{
    if (!shm_chan_is_in_use(chan)) {
        ucs_list_append(&shm_iface_of(chan)->in_use, &chan->in_use_link);
    }
}

static void shm_chan_attach(shm_chan_t *chan)
{
    shm_iface_t *iface = shm_iface_of(chan);
    if (chan->connecting || chan->hung_up || chan->super.status != UCS_OK) {
        return;
    }

    shm_chan_use(chan);
    chan->connecting = true;
    chan->probed_at = shm_clock_ns();

    int error = shm_chan_attach_directly(chan);
    if (error != 0 && shm_peer_is_gone(iface, &chan->peer)) {
        error = ESTALE;
    } else if (error != 0 && error != EMFILE && error != ENOMEM && error != EUSERS &&
               error != EPROTO && shm_sees_sockets(shm_iface_address(iface), &chan->peer) &&
               (error = shm_handover_fetch(chan)) == 0) {
        return;
    }
    shm_chan_end_connect(chan, error);
}

void shm_chan_connect(shm_chan_t *chan)
{
    chan->wants_to_send = true;
    shm_chan_attach(chan);
}

static bool shm_chan_peer_has_closed(const shm_chan_t *chan)
{
    return shm_ring_is(chan->tx.ring, SHM_RING_READER_CLOSED) ||
           shm_ring_is(chan->rx.ring, SHM_RING_WRITER_CLOSED);
}

/*
 * Gives a new ring to its channel. One that follows another means that the peer has given that
 * channel up. The result is false while the old one is paused, and so cannot end, and while there
 * is no memory for the new one.
 */
bool shm_chan_admit(shm_iface_t *iface, const shm_slot_t *slot, const shm_hello_t *hello)
{
    shm_chan_t *chan = shm_chan(uct_chan_find(&iface->super, hello->sender.id));

    if (hello->answers != 0 &&
        (chan == NULL || chan->rx.ring != NULL || chan->tx.serial != hello->answers)) {
        shm_closing_refuse(iface, slot, &hello->sender);
        return true;
    }
    if (chan != NULL &&
        (chan->rx.ring != NULL ||
         (shm_chan_peer_has_closed(chan) && !shm_ring_is(slot->ring, SHM_RING_WRITER_CLOSED)))) {
        shm_chan_drain_and_fail(chan);
        if (chan->super.status == UCS_OK) {
            return false;
        }
    }
    if ((chan = shm_chan(uct_chan_obtain(&iface->super, hello->sender.id))) == NULL) {
        return false;
    }

    shm_chan_set_address(&chan->super, &hello->sender);
    shm_chan_use(chan);
    shm_rx_attach(chan, slot, hello->serial);
    if (shm_chan_peer_has_closed(chan)) {
        shm_chan_note_hangup(chan);
    }
    shm_chan_attach(chan);
    return true;
}

void shm_chan_probe(shm_chan_t *chan)
{
    if (!chan->hung_up && shm_chan_peer_gone(&chan->super)) {
        shm_chan_note_hangup(chan);
    }
}

void shm_handle_events(shm_iface_t *iface)
{
    shm_chan_t *chan;
    int error;

    while ((chan = shm_handover_collect(iface, &error)) != NULL) {
        if (chan->super.status == UCS_OK) {
            shm_chan_end_connect(chan, error);
        } else if (error == 0) {
            shm_remote_abandon(&chan->remote);
        }
    }
    shm_arrivals_admit(iface);
    if (atomic_exchange(&iface->inbox->closings, 0)) {
        ucs_list_for_each (link, &iface->in_use) {
            chan = ucs_container_of(link, shm_chan_t, in_use_link);
            if (!chan->hung_up && shm_chan_peer_has_closed(chan)) {
                shm_chan_note_hangup(chan);
            }
        }
    }
}

static unsigned shm_chan_run_hangup(uct_task_t *task)
{
    shm_chan_t *chan = ucs_container_of(task, shm_chan_t, hangup);

    /* The peer's ring may be among the arrivals. */
    if (chan->rx.ring == NULL) {
        shm_arrivals_admit(shm_iface_of(chan));
    }
    shm_chan_drain_and_fail(chan);
    return 1;
}

void shm_chan_resume(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);

    shm_doorbell_activate(chan);
    if (chan->hung_up) {
        uct_task_schedule(base->iface->worker, &chan->hangup);
    }
}

bool shm_chan_peer_gone(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);

    return shm_chan_is_in_use(chan) &&
           (shm_chan_peer_has_closed(chan) || shm_peer_is_gone(shm_iface_of(chan), &chan->peer));
}

void shm_chan_init(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);

    ucs_distance_init(&chan->tx.distance, shm_iface_of(chan)->stream_from);
    ucs_list_init(&chan->in_use_link);
    ucs_list_init(&chan->tx.blocked);
    ucs_list_init(&chan->rx.doorbell_link);
    uct_task_init(&chan->hangup, shm_chan_run_hangup);
}

ucs_status_t shm_chan_set_address(uct_chan_t *base, const void *address)
{
    shm_chan_t *chan = shm_chan(base);

    if (!shm_chan_is_in_use(chan)) {
        memcpy(&chan->peer, address, sizeof(chan->peer));
        chan->tx.peer_sleeps = chan->peer.sleeps;
    }
    return UCS_OK;
}

void shm_chan_cleanup(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);
    shm_iface_t *iface = shm_iface_of(chan);

    uct_task_cancel(&chan->hangup);
    ucs_list_unlink(&chan->in_use_link);
    if (chan->fetch != NULL) {
        shm_handover_cancel(chan);
    }
    shm_tx_cleanup(chan);
    shm_doorbell_detach(chan);
    shm_closing_begin(chan);
    if (!ucs_list_is_empty(&iface->arrived)) {
        atomic_fetch_or(&iface->inbox->doorbell, UCS_BIT(SHM_DOORBELL_EVENT));
    }
}
