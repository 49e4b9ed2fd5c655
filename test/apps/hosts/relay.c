/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A link that takes time, for kernels without netem. It copies frames between two interfaces after
 * a delay, and may cap the rate of each IPv4 TCP flow, as clouds do. It goes on in the background.
 *
 *   relay INTERFACE INTERFACE DELAY_MICROSECONDS FLOW_MEGABITS
 */
#include <arpa/inet.h>
#include <limits.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_FRAME =
        128 * 1024, /* The kernel's bundles pass whole, behind a header that describes them. */
    MAX_FLOWS = 64,
    BATCH = 256
};

/* Seconds of a flow's data that may wait, beyond which it is dropped. */
#define MAX_BACKLOG 0.1

typedef struct frame {
    struct frame *next;
    double due;
    int to;
    size_t length;
    unsigned char bytes[];
} frame_t;

/* Flow 0 has all frames that are not capped. */
typedef struct {
    uint32_t ports;
    double free_at;
    frame_t *first, *last;
} flow_t;

static flow_t flows[MAX_FLOWS];
static int flow_count = 1;
static double delay, bytes_a_second;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int open_interface(const char *name)
{
    struct sockaddr_ll address = {.sll_family = AF_PACKET,
                                  .sll_protocol = htons(ETH_P_ALL),
                                  .sll_ifindex = (int)if_nametoindex(name)};
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0), on = 1, most = INT_MAX;

    if (fd < 0 || address.sll_ifindex == 0 ||
        setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) != 0 ||
        setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof(on)) != 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &most, sizeof(most)) != 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        perror(name);
        exit(1);
    }
    return fd;
}

static flow_t *flow_of(const unsigned char *bytes, size_t length)
{
    struct __attribute__((packed)) {
        struct virtio_net_hdr offloads;
        struct ether_header ethernet;
        struct iphdr ip;
        uint32_t ports;
    } head = {0};

    memcpy(&head, bytes, length < sizeof(head) ? length : sizeof(head));
    if (bytes_a_second == 0 || head.ethernet.ether_type != htons(ETHERTYPE_IP) ||
        head.ip.protocol != IPPROTO_TCP) {
        return flows;
    }
    for (int i = 1; i < MAX_FLOWS; i++) {
        if (i == flow_count) {
            flows[flow_count++].ports = head.ports;
        }
        if (flows[i].ports == head.ports) {
            return &flows[i];
        }
    }
    return flows;
}

static void take_frames(int from, int to)
{
    static unsigned char bytes[MAX_FRAME];
    ssize_t length;

    for (int i = 0; i < BATCH && (length = read(from, bytes, sizeof(bytes))) > 0; i++) {
        flow_t *flow = flow_of(bytes, length);
        double arrival = now(), start = flow->free_at > arrival ? flow->free_at : arrival;
        frame_t *frame = start - arrival < MAX_BACKLOG ? malloc(sizeof(*frame) + length) : NULL;
        if (frame == NULL) {
            continue;
        }

        flow->free_at = start + (flow != flows ? (double)length / bytes_a_second : 0);
        *frame = (frame_t){.due = flow->free_at + delay, .to = to, .length = length};
        memcpy(frame->bytes, bytes, length);
        *(flow->first != NULL ? &flow->last->next : &flow->first) = frame;
        flow->last = frame;
    }
}

/* Returns the seconds until the next frame is due. */
static double send_frames(void)
{
    double time = now(), wait = 0.5;

    for (flow_t *flow = flows; flow < flows + flow_count; flow++) {
        while (flow->first != NULL && flow->first->due <= time) {
            frame_t *frame = flow->first;
            flow->first = frame->next;
            send(frame->to, frame->bytes, frame->length, 0);
            free(frame);
        }
        if (flow->first != NULL && flow->first->due - time < wait) {
            wait = flow->first->due - time;
        }
    }
    return wait;
}

int main(int argc, char **argv)
{
    if (argc != 5) {
        fputs("usage: relay INTERFACE INTERFACE DELAY_MICROSECONDS FLOW_MEGABITS\n", stderr);
        return 2;
    }

    struct pollfd ends[] = {{open_interface(argv[1]), POLLIN, 0},
                            {open_interface(argv[2]), POLLIN, 0}};
    delay = strtod(argv[3], NULL) * 1e-6;
    bytes_a_second = strtod(argv[4], NULL) * 1e6 / 8;
    if (daemon(1, 0) != 0) {
        perror("daemon");
        return 1;
    }

    /* It ends with its cluster's pid namespace, and at the latest after an hour. */
    alarm(3600);
    for (;;) {
        ppoll(ends, 2, &(struct timespec){0, (long)(send_frames() * 1e9)}, NULL);
        take_frames(ends[0].fd, ends[1].fd);
        take_frames(ends[1].fd, ends[0].fd);
    }
}
