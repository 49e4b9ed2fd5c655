/* SPDX-License-Identifier: BSD-3-Clause */

/* The tcp transport's settings; iface.c describes them. */
#ifndef UCT_TCP_CONFIG_H
#define UCT_TCP_CONFIG_H

#include <uct/base/component.h>

typedef enum {
    TCP_BIND_NO,
    TCP_BIND_YES,
    TCP_BIND_AUTO
} tcp_bind_t;

typedef struct {
    ucs_config_allow_list_t families;
    ucs_config_range_t ports;
    double connect_timeout;
    double backlog_timeout;
    unsigned max_retries;
    unsigned syn_count;
    unsigned max_rails;
    unsigned sockets;
    unsigned bind_device; /* tcp_bind_t */
    size_t stripe_size;
    double keep_idle;
    double keep_interval;
    unsigned keep_count;
    double user_timeout;
    double linger;
    double destroy_linger;
    bool nodelay;
    double burst_gap;
    size_t send_buffer;
    size_t receive_buffer;
    char *congestion;
    double max_bandwidth;
} tcp_config_t;

#endif
