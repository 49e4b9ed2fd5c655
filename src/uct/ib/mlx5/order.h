/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The order in which receives go back on the shared receive queue's list. The adapter fetches ahead
 * by index, so the list has to keep to that order, although several queue pairs complete out of it.
 */
#ifndef UCT_IB_MLX5_ORDER_H
#define UCT_IB_MLX5_ORDER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool *is_spent; /* for each slot: it has completed, and is not on the list */
    uint32_t count;
    uint32_t spent_count;
    uint32_t next;
} uct_mlx5_order_t;

static inline void uct_mlx5_order_spend(uct_mlx5_order_t *order, uint32_t slot)
{
    order->spent_count += !order->is_spent[slot];
    order->is_spent[slot] = true;
}

/*
 * Takes the slot that is to be linked next, if any is. A peer that stalls within a message keeps
 * its slot, so one that holds up a quarter of all is passed over until the next lap.
 */
static inline bool uct_mlx5_order_take(uct_mlx5_order_t *order, uint32_t *slot_p)
{
    while (order->spent_count > 0 &&
           (order->is_spent[order->next] || 4 * order->spent_count >= order->count)) {
        uint32_t slot = order->next;
        order->next = slot + 1 < order->count ? slot + 1 : 0;
        if (order->is_spent[slot]) {
            order->is_spent[slot] = false;
            order->spent_count--;
            *slot_p = slot;
            return true;
        }
    }
    return false;
}

#endif
