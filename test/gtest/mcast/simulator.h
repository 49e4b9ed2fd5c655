/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A seeded, simulated network for the library's own flows (ucp/mcast/flow.h). Times are in its
 * nanoseconds, and computing takes none.
 *
 * Datagrams are lost, doubled and delayed for each receiver on its own. Messages are delayed too,
 * but arrive once and in order. A member runs only while it is in a broadcast, so a protocol that
 * needed one that has finished would stall.
 */
#ifndef TEST_MCAST_SIMULATOR_H
#define TEST_MCAST_SIMULATOR_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

#include <ucp/mcast/flow.h>

typedef struct {
    uint64_t seed;
    unsigned size;
    unsigned broadcasts;
    size_t length;      /* of each; with `vary`, the most */
    bool vary;          /* roots and lengths are random; if not, the root is 0 */
    uint64_t pause;     /* a member computes for up to this long before each broadcast */
    size_t packet_size; /* these four are the flows' */
    size_t window;
    uint64_t timeout;
    uint32_t first_seq;

    uint64_t latency;
    uint64_t jitter;      /* up to this much is added, which reorders datagrams */
    uint64_t packet_time; /* for the root to put one on the wire */
    double loss;
    double duplication;
    unsigned silent_from; /* from this broadcast on, counted from 1, no datagram arrives */
    unsigned stuck_from;  /* and from this one on, the root's link takes none */
    uint64_t slow_time;   /* the last member's port takes this long for each packet... */
    unsigned slow_queue;  /* ...and drops those that find this many waiting */
} sim_params_t;

typedef struct {
    const char *fault; /* NULL if every member got every byte of every broadcast */
    uint64_t time;     /* when the last one finished */
    uint64_t packets;  /* that the broadcasts consist of */
    ucpx_group_counters_t total;
    uint64_t most_controls; /* that any one member received */
    uint64_t most_unacked;  /* packets that a root was ahead of the slowest member */
    size_t allowance;       /* of member 0, at the end */
} sim_result_t;

/* 16 members, one broadcast of 1,000 packets, and a faultless network with a latency of 10 us. */
sim_params_t sim_defaults(void);

sim_result_t sim_run(const sim_params_t *params);

END_C_DECLS

#endif
