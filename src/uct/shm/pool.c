/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The pool: blocks that all of an interface's channels send from. A channel fills one block after
 * another, and gets them back as its receiver's credit passes them. Its share is limited, so that a
 * receiver that has stalled leaves the rest to others.
 *
 * A line that is still in its reader's cache takes longer to write. So a block that comes back
 * first rests, until enough others have come back to have driven it out, or until none is free.
 */
#include <uct/shm/shm.h>

#include <stdlib.h>
#include <sys/mman.h>

enum {
    POOL_SHARES = 4
};

static void pool_free_block(shm_pool_t *pool, uint32_t block)
{
    pool->blocks[block].next = pool->free;
    pool->free = block;
}

static void pool_enqueue(shm_pool_t *pool, shm_queue_t *queue, uint32_t block)
{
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

    queue->first = pool->blocks[block].next;
    queue->count--;
    return block;
}

ucs_status_t shm_pool_init(shm_pool_t *pool, char *base, size_t size, size_t rest)
{
    uint32_t count = (uint32_t)(size / SHM_BLOCK);

    pool->blocks = calloc(count + 1, sizeof(*pool->blocks));
    if (pool->blocks == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    pool->base = base;
    pool->free = SHM_NO_BLOCK;
    pool->count = pool->unheld = count;
    pool->rest = (uint32_t)(ucs_min(rest, size) / SHM_BLOCK);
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
    return (uint32_t)ucs_min(pool->unheld, pool->share - holding->blocks.count);
}

/*
 * Unused blocks are taken in order. A channel that has filled one will go through many, and a fault
 * on each side for each page would slow a thousand messages down.
 */
static void pool_populate(shm_pool_t *pool, uint32_t first)
{
    size_t count = ucs_min(ucs_min(pool->rest, pool->share) + 1, pool->count - first);

#ifdef MADV_POPULATE_WRITE
    /* Where this fails, pages come one by one. */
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
        pool_free_block(pool, pool_dequeue(pool, &pool->resting));
    }

    uint32_t block = pool->free;
    if (ucs_unlikely(block >= pool->populated) && holding->fill > SHM_BLOCK / 2) {
        pool_populate(pool, block);
    }
    pool->unheld--;
    pool->free = pool->blocks[block].next;
    pool_enqueue(pool, &holding->blocks, block);
    holding->fill = 0;
    return true;
}

void shm_pool_give_back(shm_pool_t *pool, shm_holding_t *holding, uint32_t cells_read)
{
    while (holding->blocks.count > 0 &&
           (int32_t)(cells_read - pool->blocks[holding->blocks.first].last_cell) > 0) {
        pool_enqueue(pool, &pool->resting, pool_dequeue(pool, &holding->blocks));
        pool->unheld++;
        if (pool->resting.count > pool->rest) {
            pool_free_block(pool, pool_dequeue(pool, &pool->resting));
        }
    }
}
