/* SPDX-License-Identifier: BSD-3-Clause */

/* Naming the limit for which an adapter has refused a queue pair. */
#include <uct/ib/rc/refusal.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

enum {
    REFUSAL_QUEUE_SIZE = 64 * UCS_KIB /* more than a queue pair pins */
};

/* ENOMEM stands for both limits. Failing to pin as much memory tells them apart, and is logged. */
void uct_rc_log_refusal(const uct_ib_port_t *port, int error, const char *consequence)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct ibv_mr *trial = uct_ib_port_allocate(port, REFUSAL_QUEUE_SIZE, IBV_ACCESS_LOCAL_WRITE);

    if (trial == NULL) {
        return;
    }
    uct_ib_port_free(trial);
    if (atomic_flag_test_and_set(&warned)) {
        return;
    }
    if (error == ENOMEM || error == ENOSPC || error == EAGAIN) {
        ucs_warn("ib: %s has no queue pair left: all processes of this node share its max_qp of "
                 "%d; %s. UCX_RC_MAX_QPS limits how many a worker takes",
                 port->name, port->device_attr.max_qp, consequence);
    } else {
        ucs_warn("ib: %s refuses a queue pair (%s); %s", port->name, strerror(error), consequence);
    }
}
