/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Regions: mapped memory, which all of a context's workers find by token.
 *
 * An access holds the context's lock for reading, so none is under way when an unmap returns. The
 * one exception is the body of a put, which lands over many calls of progress. It holds the region
 * instead, and stops when `guard` changes.
 */
#ifndef UCP_RMA_REGION_H
#define UCP_RMA_REGION_H

#include <ucp/core/context.h>
#include <ucp/rma/key.h>

#include <ucs/sys/atomic.h>
#include <ucs/sys/copy.h>

BEGIN_C_DECLS

enum {
    UCP_RMA_READ = UCP_MEM_MAP_PROT_REMOTE_READ,
    UCP_RMA_WRITE = UCP_MEM_MAP_PROT_REMOTE_WRITE,
    UCP_RMA_ANY_WRITE = UCP_MEM_MAP_PROT_REMOTE_WRITE | UCP_MEM_MAP_PROT_LOCAL_WRITE
};

/* A word is stored just once, since its owner may be waiting to see it and then change it. */
static UCS_F_ALWAYS_INLINE void ucp_rma_copy(void *to, const void *from, size_t length)
{
    if (length == 8) {
        memcpy(to, from, 8);
    } else if (length == 4) {
        memcpy(to, from, 4);
    } else if (length == 2) {
        memcpy(to, from, 2);
    } else if (length == 1) {
        memcpy(to, from, 1);
    } else {
        ucs_copy(to, from, length);
    }
}

/* Gives the region its token, and lets peers in. */
void ucp_region_publish(ucp_region_t *region);

/* Shuts peers out, and drops the application's hold. */
void ucp_region_withdraw(ucp_region_t *region);

/* Frees a region that is not published, and whatever it has acquired. */
void ucp_region_free(ucp_region_t *region);

/* Only while the region is locked. */
static inline ucp_region_t *ucp_region_hold(ucp_region_t *region)
{
    __atomic_add_fetch(&region->refs, 1, __ATOMIC_RELAXED);
    return region;
}

void ucp_region_release(ucp_region_t *region);

/* UCS_ERR_INVALID_ADDR or UCS_ERR_REJECTED unless the region allows the span. Ignores its token. */
ucs_status_t ucp_region_check(const ucp_region_t *region, const ucp_span_t *span);

/* Why an access has failed, to end a message with. */
const char *ucp_region_explain(ucs_status_t status);

/* Finds a region that allows the span. After UCS_OK, run no callback until it is unlocked. */
ucs_status_t ucp_region_lock(ucp_context_h context, const ucp_span_t *span,
                             ucp_region_t **region_p);

static inline void ucp_region_unlock(ucp_region_t *region)
{
    pthread_rwlock_unlock(&region->context->rma.lock);
}

/* For a region that has `local`. */
static inline char *ucp_region_at(const ucp_region_t *region, uint64_t address)
{
    return region->local + (address - region->address);
}

/* Copies from `buffer` if the span needs a write, and to it if not. */
ucs_status_t ucp_region_copy(ucp_context_h context, const ucp_span_t *span, void *buffer);

/* The span is 4 or 8 aligned bytes. `*value` is the operand, and then the former value. */
ucs_status_t ucp_region_atomic(ucp_context_h context, const ucp_span_t *span, ucs_atomic_op_t op,
                               uint64_t compare, uint64_t *value);

/* Whether its key is to have UCP_RMA_ADAPTER_ATOMICS. */
bool ucp_region_demands_adapter(const ucp_region_t *region);

/* Describes the region for a peer. `room` keeps the bytes of the entries. */
void ucp_region_describe(const ucp_region_t *region, ucp_key_t *key,
                         uint8_t room[UCP_MAX_TLS][UCT_RKEY_MAX]);

END_C_DECLS

#endif
