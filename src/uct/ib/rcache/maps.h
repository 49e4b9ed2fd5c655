/* SPDX-License-Identifier: BSD-3-Clause */

/* The process's mappings, as /proc/self/maps has them. */
#ifndef UCT_IB_RCACHE_MAPS_H
#define UCT_IB_RCACHE_MAPS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uintptr_t start;
    uintptr_t end;
} uct_span_t;

/*
 * Widens a span to the whole mappings that it overlaps; without /proc it stays as it is. False if
 * one of them is a System V segment.
 */
bool uct_maps_widen(uct_span_t *span);

#endif
