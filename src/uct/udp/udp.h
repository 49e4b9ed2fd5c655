/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Datagram groups over IP multicast. A link is one socket. Where the kernel can, one buffer
 * carries many datagrams: by segmentation offload (GSO) when sending, and by GRO when receiving.
 */
#ifndef UCT_UDP_UDP_H
#define UCT_UDP_UDP_H

#include <uct/base/group.h>

enum {
    UDP_GSO_BYTES = 65507, /* what one IPv4 packet can carry */
    UDP_GSO_DATAGRAMS = 64,
    /* Few enough that what one system call has read is still in the cache when it is used. */
    UDP_READ_BUFFERS = 8,
    UDP_BUFFER_SIZE = 65536
};

typedef struct {
    uct_group_link_t super;
    ucs_sockaddr_t group;
    bool gso;           /* sends may use UDP_SEGMENT */
    bool send_reported; /* a failure to send has been logged */

    /* The buffers that the last recvmmsg() filled, and the position of the next datagram. */
    unsigned count;
    unsigned next;
    size_t offset;
    struct {
        size_t length;
        size_t segment_size; /* the length of each datagram but the last */
    } reads[UDP_READ_BUFFERS];
    char buffers[UDP_READ_BUFFERS][UDP_BUFFER_SIZE];
} udp_link_t;

static inline udp_link_t *udp_link(uct_group_link_t *link)
{
    return ucs_container_of(link, udp_link_t, super);
}

size_t udp_send(uct_group_link_t *base, const void *headers, const void *data, size_t length,
                size_t size);

bool udp_receive(uct_group_link_t *base, uct_datagram_t *datagram);

#endif
