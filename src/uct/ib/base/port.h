/* SPDX-License-Identifier: BSD-3-Clause */

/* The ports of InfiniBand and RoCE adapters: finding and opening them, and pinning memory. */
#ifndef UCT_IB_BASE_PORT_H
#define UCT_IB_BASE_PORT_H

#include <uct/api/uct.h>

#include <ucs/config/config.h>

#include <infiniband/verbs.h>
#include <stdbool.h>

BEGIN_C_DECLS

typedef struct {
    char name[UCT_DEVICE_NAME_MAX]; /* "mlx5_0:1" */
    uint8_t num;
    struct ibv_context *context; /* its own; async_fd does not block */
    struct ibv_pd *pd;
    struct ibv_device_attr device_attr;
    struct ibv_port_attr attr;
    double bandwidth;  /* in bytes a second */
    unsigned ordinal;  /* its place by name among all of the node's ports, active or not */
    unsigned ordering; /* IBV_ACCESS_RELAXED_ORDERING for host memory, or 0; the domain sets it */
    char *complaint;   /* while ports are listed, it takes the text of uct_ib_port_warn() */
} uct_ib_port_t;

/*
 * Lists the active ports in a malloc'ed array, the fastest first and among equals the nearest to
 * this thread's NUMA node. A port appears once for each name that `transports` gives it, which it
 * does by returning a list that ends with NULL. The port that it sees has no protection domain.
 * What is wrong with a wanted port that has a link is a warning, unless a faultless wanted one is
 * faster.
 */
ucs_status_t uct_ib_ports_list(const char *const *(*transports)(const uct_ib_port_t *port),
                               const ucs_config_allow_list_t *wanted,
                               uct_tl_resource_desc_t **devices_p, unsigned *count_p);

/* False, with a message, if the port cannot be used. */
bool uct_ib_port_open(uct_ib_port_t *port, const char *name);

void uct_ib_port_close(uct_ib_port_t *port);

/*
 * Logs why the adapter has refused `what`, such as "a completion queue". The limit of locked
 * memory gets one warning in a process; all else is for the diag level.
 */
void uct_ib_port_log_refusal(const uct_ib_port_t *port, const char *what, int error);

/* Says what makes a port useless. A process gives each such warning once. */
void uct_ib_port_warn(const uct_ib_port_t *port, const char *format, ...) UCS_F_PRINTF(2, 3);

/* For a refusal that leaves the transport `name` without the port. It is always a warning. */
void uct_ib_port_warn_refusal(const uct_ib_port_t *port, const char *name, const char *what,
                              int error);

/* Maps and registers zeroed memory, which a child does not inherit. Logs a failure, and is NULL. */
struct ibv_mr *uct_ib_port_allocate(const uct_ib_port_t *port, size_t length, unsigned access);

/* Accepts NULL. */
void uct_ib_port_free(struct ibv_mr *mr);

END_C_DECLS

#endif
