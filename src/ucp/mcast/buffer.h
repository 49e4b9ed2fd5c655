/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The way between a broadcast's buffer and the link, for each type of memory.
 *
 *   host     Packets are sent from the buffer, and copied into it.
 *   staged   Device memory, through a ring of pinned host memory that holds a window and a chunk.
 *            Whole chunks go between ring and device. Repairs use the ring.
 *   direct   Device memory that the adapter reaches. The root sends from the buffer. Packets arrive
 *            on the device, and each run of them is one copy there. Only repairs touch the host.
 */
#ifndef UCP_MCAST_BUFFER_H
#define UCP_MCAST_BUFFER_H

#include <ucp/core/module.h>

#include <uct/base/group.h>

typedef enum {
    MCAST_BUFFER_HOST,
    MCAST_BUFFER_STAGED,
    MCAST_BUFFER_DIRECT
} mcast_buffer_mode_t;

typedef struct {
    ucp_worker_t *worker;
    uct_group_link_t *net;
    size_t packet_size;
    ucs_status_t status; /* the first failure, after which nothing is copied */

    /* The broadcast's. */
    mcast_buffer_mode_t mode;
    bool is_root;
    char *data;
    size_t length;
    size_t staged; /* bytes that have gone between the ring and the device */

    /* These two are allocated on first use, and kept. */
    char *ring;
    char *device_queue;
    size_t chunk;
    size_t ring_size;
    bool direct_refused;

    /* Payloads that lie one behind the other in the link, and have yet to be copied. */
    struct {
        char *dest;
        const char *src;
        size_t length;
    } run;
    size_t held; /* datagrams that the link has not been given back */
} mcast_buffer_t;

void mcast_buffer_init(mcast_buffer_t *buffer, ucp_worker_t *worker, uct_group_link_t *net,
                       size_t packet_size, size_t window);

/* After the link has been left. */
void mcast_buffer_cleanup(mcast_buffer_t *buffer);

void mcast_buffer_begin(mcast_buffer_t *buffer, void *data, size_t length, ucs_memory_type_t type,
                        bool is_root);

void mcast_buffer_end(mcast_buffer_t *buffer);

/* The link's next datagram. It stays valid until the next call. */
bool mcast_buffer_receive(mcast_buffer_t *buffer, uct_datagram_t *datagram);

/* Keeps the payload of that datagram. */
void mcast_buffer_take(mcast_buffer_t *buffer, size_t offset, const uct_datagram_t *datagram);

/* Keeps whole packets that are in host memory. */
void mcast_buffer_write(mcast_buffer_t *buffer, size_t offset, const void *data, size_t length);

/*
 * All before `offset` has been kept, and is about to be acknowledged. Makes room for the window
 * that follows. If that is the end, the broadcast's buffer is complete.
 */
void mcast_buffer_commit(mcast_buffer_t *buffer, size_t offset);

/*
 * Where data that is not yet acknowledged can be sent from: on the device if the mode is direct.
 * May cut `*length_p` down to fewer packets. NULL after a failure.
 */
const void *mcast_buffer_read(mcast_buffer_t *buffer, size_t offset, size_t *length_p);

/* Copies between any two types of memory, and waits for that. */
ucs_status_t mcast_buffer_copy(mcast_buffer_t *buffer, void *dest, const void *src, size_t length);

#endif
