/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The pool: blocks that all of an interface's channels send from. A channel fills one block after
 * another, and returns each when the receiver's credit has passed its last cell. A channel's share
 * is limited, so that a stalled receiver leaves blocks for the others.
 *
 * A line that is still in its reader's cache takes longer to write. So a returned block is reused
 * only after a delay: when enough others have been returned to have evicted it, or when none is
 * free.
 */
#include <uct/shm/shm.h>

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    POOL_SHARES = 4
};

static void pool_free_block(shm_pool_t *pool, uint32_t block)
{
    assert(block < pool->count);
    pool->blocks[block].next = pool->free;
    pool->free = block;
}

static void pool_enqueue(shm_pool_t *pool, shm_queue_t *queue, uint32_t block)
{
    assert(block < pool->count && queue->count < pool->count);
    if (queue->count++ == 0) {
        queue->first = block;
    } else {
        pool->blocks[queue->last].next = block;
    }
    queue->last = block;
}

static uint32_t pool_dequeue(shm_pool_t *pool, shm_queue_t *queue)
{
    uint32_t block = queue->first;

    assert(queue->count > 0);
    queue->first = pool->blocks[block].next;
    queue->count--;
    return block;
}

ucs_status_t shm_pool_init(shm_pool_t *pool, char *base, size_t size, size_t reuse_delay)
{
    uint32_t count = (uint32_t)(size / SHM_BLOCK);

    pool->blocks = calloc(count + 1, sizeof(*pool->blocks));
    if (pool->blocks == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    pool->base = base;
    pool->free = SHM_NO_BLOCK;
    pool->count = pool->available = count;
    pool->reuse_delay = (uint32_t)(ucs_min(reuse_delay, size) / SHM_BLOCK);
    pool->share = (uint32_t)ucs_div_round_up(count, POOL_SHARES);
    while (count > 0) {
        pool_free_block(pool, --count);
    }
    return UCS_OK;
}

void shm_pool_cleanup(shm_pool_t *pool)
{
    free(pool->blocks);
}

uint32_t shm_pool_available(const shm_pool_t *pool, const shm_holding_t *holding)
{
    assert(holding->blocks.count <= pool->share);
    assert(pool->available + holding->blocks.count <= pool->count);
    assert(pool->delayed.count <= pool->reuse_delay);
    assert((pool->free == SHM_NO_BLOCK) == (pool->available == pool->delayed.count));
    return (uint32_t)ucs_min(pool->available, pool->share - holding->blocks.count);
}

/*
 * Faults in the pages of the next unused blocks, which are taken in order. A channel that has
 * filled one block is likely to fill many, and would otherwise pay a fault on each side per page.
 */
static void pool_populate(shm_pool_t *pool, uint32_t first)
{
    size_t count = ucs_min(ucs_min(pool->reuse_delay, pool->share) + 1, pool->count - first);

#ifdef MADV_POPULATE_WRITE
    /* If this fails, the pages are faulted in on first use. */
    madvise(pool->base + (size_t)first * SHM_BLOCK, count * SHM_BLOCK, MADV_POPULATE_WRITE);
#endif
    pool->populated = first + (uint32_t)count;
}

bool shm_pool_take(shm_pool_t *pool, shm_holding_t *holding)
{
    if (shm_pool_available(pool, holding) == 0) {
        return false;
    }
    if (pool->free == SHM_NO_BLOCK) {
        pool_free_block(pool, pool_dequeue(pool, &pool->delayed));
    }

    uint32_t block = pool->free;
    if (ucs_unlikely(block >= pool->populated) && holding->fill > SHM_BLOCK / 2) {
        pool_populate(pool, block);
    }
    pool->available--;
    pool->free = pool->blocks[block].next;
    pool_enqueue(pool, &holding->blocks, block);
    holding->fill = 0;
    return true;
}

void shm_pool_give_back(shm_pool_t *pool, shm_holding_t *holding, uint32_t cells_read)
{
    while (holding->blocks.count > 0 &&
           (int32_t)(cells_read - pool->blocks[holding->blocks.first].last_cell) > 0) {
        pool_enqueue(pool, &pool->delayed, pool_dequeue(pool, &holding->blocks));
        pool->available++;
        if (pool->delayed.count > pool->reuse_delay) {
            pool_free_block(pool, pool_dequeue(pool, &pool->delayed));
        }
    }
}
