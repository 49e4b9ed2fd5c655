/* SPDX-License-Identifier: BSD-3-Clause */

/* Asynchronous copies, on streams in the context that owns the device memory. */
#ifndef UCT_CUDA_COPY_COPIER_H
#define UCT_CUDA_COPY_COPIER_H

#include <uct/cuda_copy/memory.h>

typedef struct {
    size_t max_copy;
    bool await_default_stream;
    double bandwidth;
    double overhead;
} cuda_config_t;

/* These are as in uct_device_ops_t. */
uct_copier_t *cuda_copier_open(const void *config, uct_base_worker_t *worker);
void cuda_copier_close(uct_copier_t *copier);
ucs_status_t cuda_copier_copy(uct_copier_t *copier, const uct_copy_order_t *order,
                              uct_copy_job_t *job);
ucs_status_t cuda_copier_set(uct_copier_t *copier, void *address, uint8_t value, size_t length,
                             uct_copy_job_t *job);
ucs_status_t cuda_copier_wait(uct_copier_t *copier, uct_copy_job_t *job);

/* vector.c: queues the order's copies in as few calls as it can. The context is current. */
ucs_status_t cuda_queue_vector(const uct_copy_order_t *order, size_t max_copy, CUstream stream);

#endif
