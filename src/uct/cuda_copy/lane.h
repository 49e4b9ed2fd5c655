/* SPDX-License-Identifier: BSD-3-Clause */

/* The access lane of cuda_copy, and the interface that holds its copier. */
#ifndef UCT_CUDA_COPY_LANE_H
#define UCT_CUDA_COPY_LANE_H

#include <uct/base/lane.h>
#include <uct/cuda_copy/copier.h>

typedef struct {
    uct_base_iface_t super;
    uct_copier_t *copier;
} cuda_iface_t;

extern const uct_lane_ops_t cuda_lane_ops;

#endif
