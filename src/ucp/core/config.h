/* SPDX-License-Identifier: BSD-3-Clause */

/* UCP's settings, together with those of every transport. */
#ifndef UCP_CORE_CONFIG_H
#define UCP_CORE_CONFIG_H

#include <ucp/api/ucp.h>

#include <ucs/config/config.h>

enum {
    UCP_MAX_TLS = 8,
    UCP_NO_TL = UINT8_MAX
};

typedef struct {
    ucs_config_allow_list_t tls;
    ucs_config_allow_list_t net_devices;
    ucs_config_allow_list_t shm_devices;
    ucs_config_allow_list_t self_devices;
    ucs_config_allow_list_t acc_devices;
    ucs_config_size_pair_t rndv_thresh;
    unsigned rndv_scheme; /* ucp_rndv_scheme_t */
    size_t rndv_chunk;
    size_t frag_size[UCS_MEMORY_TYPE_LAST];
    size_t seg_size;
    size_t staging_memory;
    double copy_bandwidth;
    double yield_after;
    size_t backpressure_thresh;
    size_t max_unexpected;
    double stuck_after;
    char *stats_dest;
    bool rma_assist;
    bool proto_info;
    bool cm_reuseaddr;
    double cm_backlog_timeout;
    bool exit_on_reset;
    struct {
        ucs_config_allow_list_t providers;
        char *addresses;
        unsigned port;
        size_t window;
        double timeout;
        double probe_time;
        bool gpu_direct;
    } mcast;
} ucp_settings_t;

typedef enum {
    UCP_RNDV_SCHEME_AUTO,
    UCP_RNDV_SCHEME_GET,
    UCP_RNDV_SCHEME_PUT,
    UCP_RNDV_SCHEME_MESSAGES,
    UCP_RNDV_SCHEME_RKEY_PTR,
    UCP_RNDV_SCHEME_PIPELINE
} ucp_rndv_scheme_t;

struct ucp_config {
    ucp_settings_t *settings;
    void *tl[UCP_MAX_TLS]; /* in the order of uctx_components(); NULL where there is no table */
};

ucs_status_t ucp_config_clone(const ucp_config_t *config, ucp_config_t **copy_p);

#endif
