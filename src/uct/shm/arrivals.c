/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The rings that senders have announced in this interface's segment. Senders push them onto a
 * stack; the owner takes the whole stack, and admits them oldest first, so that one peer's channels
 * stay in order. A ring for which there is no memory waits, and loses nothing.
 */
#include <uct/shm/shm.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef struct {
    ucs_list_t link;
    shm_slot_t slot;
    shm_hello_t hello; /* a copy, since its sender can still write to the ring */
} shm_arrival_t;

static void arrivals_warn(shm_iface_t *iface)
{
    if (!iface->arrivals_delayed) {
        iface->arrivals_delayed = true;
        ucs_warn("shm: a new peer has to wait: %s", ucs_errno_advice(ENOMEM));
    }
}

/* Moves the ring at `iface->untaken` to the front of `iface->taking`. False if memory is short. */
static bool arrivals_take_one(shm_iface_t *iface)
{
    uint32_t index = iface->untaken - 1;
    if (index >= iface->sizes.slots) {
        iface->untaken = 0;
        return true;
    }

    shm_arrival_t *arrival = malloc(sizeof(*arrival));
    shm_ring_t *ring =
        arrival != NULL ? shm_slot_map(iface->segment_fd, &iface->sizes, index) : NULL;
    if (ring == NULL) {
        free(arrival);
        return false;
    }

    /* A damaged stack may lead to a ring that is in use. */
    if (atomic_fetch_or(&ring->state, SHM_RING_TAKEN) & SHM_RING_TAKEN) {
        munmap(ring, shm_slot_size(&iface->sizes));
        free(arrival);
        iface->untaken = 0;
        return true;
    }

    *arrival = (shm_arrival_t){.slot = {ring, index}, .hello = ring->hello};
    ucs_list_append(iface->taking.next, &arrival->link);
    iface->untaken = arrival->hello.older;
    return true;
}

/* Appends the stack to `iface->arrived`. */
static bool arrivals_take(shm_iface_t *iface)
{
    while (iface->untaken != 0 || (iface->untaken = atomic_exchange(&iface->inbox->arrivals, 0))) {
        if (!arrivals_take_one(iface)) {
            return false;
        }
        if (iface->untaken == 0) {
            ucs_list_splice(&iface->arrived, &iface->taking);
        }
    }
    return true;
}

static void arrivals_free(shm_arrival_t *arrival)
{
    ucs_list_remove(&arrival->link);
    free(arrival);
}

void shm_arrivals_admit(shm_iface_t *iface)
{
    bool has_memory = arrivals_take(iface);

    ucs_list_for_each_safe (link, &iface->arrived) {
        shm_arrival_t *arrival = ucs_container_of(link, shm_arrival_t, link);
        if (shm_chan_admit(iface, &arrival->slot, &arrival->hello)) {
            arrivals_free(arrival);
        } else if (uct_chan_find(&iface->super, arrival->hello.sender.id) == NULL) {
            has_memory = false;
            break;
        }
    }
    if (!has_memory) {
        arrivals_warn(iface);
    } else {
        iface->arrivals_delayed = false;
    }
}

void shm_arrivals_refuse(shm_iface_t *iface)
{
    arrivals_take(iface);
    ucs_list_splice(&iface->arrived, &iface->taking);
    ucs_list_for_each_safe (link, &iface->arrived) {
        shm_arrival_t *arrival = ucs_container_of(link, shm_arrival_t, link);
        shm_closing_refuse(iface, &arrival->slot, &arrival->hello.sender);
        arrivals_free(arrival);
    }
}
