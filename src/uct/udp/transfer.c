/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending and receiving datagrams, many to a system call. */
#include <uct/udp/udp.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>
#include <ucs/sys/memcheck.h>

#include <assert.h>
#include <errno.h>
#include <netinet/udp.h>
#include <string.h>

typedef union {
    char bytes[CMSG_SPACE(sizeof(int))];
    size_t alignment;
} udp_option_t;

static void udp_option_set_segment_size(udp_option_t *option, uint16_t segment_size)
{
    struct cmsghdr header = {.cmsg_len = CMSG_LEN(sizeof(segment_size)),
                             .cmsg_level = SOL_UDP,
                             .cmsg_type = UDP_SEGMENT};

    *option = (udp_option_t){0};
    memcpy(option->bytes, &header, sizeof(header));
    memcpy(option->bytes + CMSG_LEN(0), &segment_size, sizeof(segment_size));
}

/* `pieces` has a header and a payload for each datagram. Returns how many went, or -1. */
static ssize_t udp_send_pieces(udp_link_t *link, struct iovec *pieces, size_t count,
                               size_t segment_size)
{
    size_t per_message = link->gso ? ucs_min(UDP_GSO_BYTES / segment_size, UDP_GSO_DATAGRAMS) : 1;
    struct mmsghdr messages[UCT_GROUP_BURST];
    unsigned message_count = 0;
    udp_option_t option;

    udp_option_set_segment_size(&option, (uint16_t)segment_size);
    for (size_t i = 0; i < count; i += per_message) {
        size_t datagrams = ucs_min(per_message, count - i);
        messages[message_count++] =
            (struct mmsghdr){.msg_hdr = {.msg_name = &link->group,
                                         .msg_namelen = ucs_sockaddr_length(&link->group.any),
                                         .msg_iov = &pieces[2 * i],
                                         .msg_iovlen = 2 * datagrams,
                                         .msg_control = datagrams > 1 ? &option : NULL,
                                         .msg_controllen = datagrams > 1 ? sizeof(option) : 0}};
    }

    bool muted = ucs_memcheck_begin_send(pieces, 2 * count);
    int sent = sendmmsg(link->super.fd, messages, message_count, 0);
    ucs_memcheck_end_send(muted);
    return sent < 0 ? -1 : (ssize_t)ucs_min((size_t)sent * per_message, count);
}

size_t udp_send(uct_group_link_t *base, const void *headers, const void *data, size_t length,
                size_t size)
{
    udp_link_t *link = udp_link(base);
    struct iovec pieces[2 * UCT_GROUP_BURST];
    size_t count = ucs_div_round_up(length, size);

    assert(count <= UCT_GROUP_BURST);
    for (size_t i = 0; i < count; i++) {
        pieces[2 * i] = (struct iovec){(char *)headers + i * UCT_GROUP_HEADER, UCT_GROUP_HEADER};
        pieces[2 * i + 1] =
            (struct iovec){(char *)data + i * size, ucs_min(size, length - i * size)};
    }

    ssize_t sent = udp_send_pieces(link, pieces, count, UCT_GROUP_HEADER + size);
    /* The kernel refuses GSO on a route that cannot offload checksums, or that encrypts. */
    if (sent < 0 && link->gso && count > 1 && (errno == EIO || errno == EINVAL)) {
        ucs_diag("udp: %s refuses segmentation offload (%m), so packets go one by one",
                 base->device);
        link->gso = false;
        sent = udp_send_pieces(link, pieces, count, UCT_GROUP_HEADER + size);
    }
    if (sent >= 0) {
        return (size_t)sent;
    }
    if (errno == EAGAIN || errno == EINTR) {
        return 0;
    }
    if (!link->send_reported) {
        link->send_reported = true;
        ucs_diag("udp: cannot multicast on %s: %m", base->device);
    }
    return count;
}

static size_t udp_gro_segment_size(struct mmsghdr *message)
{
    const struct cmsghdr *option = CMSG_FIRSTHDR(&message->msg_hdr);
    int segment_size = 0;

    if (option != NULL && option->cmsg_level == SOL_UDP && option->cmsg_type == UDP_GRO) {
        memcpy(&segment_size, CMSG_DATA(option), sizeof(segment_size));
    }
    return segment_size > 0 ? (size_t)segment_size : message->msg_len;
}

static bool udp_read(udp_link_t *link)
{
    struct mmsghdr messages[UDP_READ_BUFFERS];
    struct iovec iov[UDP_READ_BUFFERS];
    udp_option_t options[UDP_READ_BUFFERS];

    for (unsigned i = 0; i < UDP_READ_BUFFERS; i++) {
        iov[i] = (struct iovec){link->buffers[i], UDP_BUFFER_SIZE};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &iov[i],
                                              .msg_iovlen = 1,
                                              .msg_control = &options[i],
                                              .msg_controllen = sizeof(options[i])};
    }

    int count = recvmmsg(link->super.fd, messages, UDP_READ_BUFFERS, 0, NULL);
    link->next = 0;
    link->count = count > 0 ? (unsigned)count : 0;
    for (unsigned i = 0; i < link->count; i++) {
        link->reads[i].length = messages[i].msg_len;
        link->reads[i].segment_size = udp_gro_segment_size(&messages[i]);
    }
    return count > 0;
}

bool udp_receive(uct_group_link_t *base, uct_datagram_t *datagram)
{
    udp_link_t *link = udp_link(base);
    if (link->next == link->count && !udp_read(link)) {
        return false;
    }

    assert(link->next < link->count && link->offset <= link->reads[link->next].length);
    const char *start = link->buffers[link->next] + link->offset;
    size_t rest = link->reads[link->next].length - link->offset;
    size_t length = ucs_min(link->reads[link->next].segment_size, rest);

    *datagram = (uct_datagram_t){
        .header = start, .payload = start + ucs_min(length, UCT_GROUP_HEADER), .length = length};
    link->offset = length < rest ? link->offset + length : 0;
    link->next += length == rest;
    return true;
}
