/* SPDX-License-Identifier: BSD-3-Clause */

/* The worker: interfaces, peers, match queues, pools and deferred work. */
#ifndef UCP_CORE_WORKER_H
#define UCP_CORE_WORKER_H

#include <ucp/am/am.h>
#include <ucp/cm/state.h>
#include <ucp/core/context.h>
#include <ucp/mcast/state.h>
#include <ucp/proto/plan.h>
#include <ucp/proto/rndv_state.h>
#include <ucp/stats/counters.h>
#include <ucp/stream/state.h>
#include <ucp/tag/match.h>

#include <ucs/datastruct/pool.h>

#include <pthread.h>

BEGIN_C_DECLS

struct ucp_worker {
    bool threaded;    /* UCS_THREAD_MODE_MULTI: every public call takes `lock` */
    bool progressing; /* progress does not nest */
    bool destroying;  /* no callback of the application runs any more */
    ucp_context_t *context;
    uct_base_worker_t *uct;
    uint64_t yield_after; /* rough nanoseconds */
    ucs_pool_t requests;
    ucp_posted_t posted;
    ucp_unexpected_t unexpected;
    ucs_list_t finished; /* requests that the next progress completes */
    uct_task_t finish_task;
    ucp_rndv_worker_t rndv;
    ucp_am_worker_t am;
    ucp_rma_worker_t rma;
    ucp_memtype_worker_t memtype;
    ucp_stream_worker_t stream;
    ucp_cm_worker_t cm;
    ucp_mcast_worker_t mcast;
    ucs_pool_t notes; /* for ucp_peer_notify() */
    ucs_list_t lent;  /* descriptors that the application holds */
    ucs_list_t peers; /* those whose channel is open */
    ucs_hash_t peers_by_id;
    ucs_list_t eps; /* all */
    ucs_hash_t eps_by_key;
    ucs_list_t plans;
    ucp_counters_t counters;
    uct_timer_t stuck_timer;
    uint64_t id;
    uint64_t client_id;
    ucs_thread_mode_t thread_mode;
    bool ignore_leaks;
    bool has_held; /* some endpoint may be paused, or hold operations until it is connected */
    char name[UCP_ENTITY_NAME_MAX];
    uct_base_iface_t *ifaces[UCP_MAX_TLS]; /* by tl; NULL where it is absent */
    ucp_tl_info_t tls[UCP_MAX_TLS];
    struct {
        int epoll_fd; /* -1 without UCP_FEATURE_WAKEUP */
        int signal_fd;
        int outer_fd; /* the application's epoll set, or -1 */
        bool armed;   /* a thread may be asleep while others call in */
    } wakeup;
    pthread_mutex_t lock; /* recursive, since callbacks call back in */
};

static inline void ucp_worker_lock(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->threaded)) {
        pthread_mutex_lock(&worker->lock);
    }
}

/* Wakes the sleeper if a call has left work that no descriptor would announce. */
void ucp_wakeup_after_call(ucp_worker_t *worker);

static inline void ucp_worker_unlock(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->threaded)) {
        if (worker->wakeup.armed) {
            ucp_wakeup_after_call(worker);
        }
        pthread_mutex_unlock(&worker->lock);
    }
}

/* Packs the address into UCP_ADDRESS_MAX bytes, and returns its length. */
size_t ucp_worker_pack_address(const ucp_worker_t *worker, bool net_only, void *buffer);

ucs_status_t ucp_wakeup_init(ucp_worker_t *worker, const ucp_worker_params_t *params);

void ucp_wakeup_cleanup(ucp_worker_t *worker);

END_C_DECLS

#endif
