/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Regions: ranges of memory that have a key. An id names one mapping and is never used again, so an
 * address that is mapped anew has a new id.
 *
 * A region is held by whoever made it, until that withdraws it, and by the tasks that use it. The
 * caller of everything here holds the context's lock.
 */
#ifndef UCC_MEM_REGION_H
#define UCC_MEM_REGION_H

#include <ucc/api/uccx.h>
#include <ucc/core/module.h>

#include <ucs/sys/math.h>

BEGIN_C_DECLS

typedef enum {
    UCC_REGION_CACHED,   /* a buffer that a collective has mapped */
    UCC_REGION_MAPPED,   /* exported, or a segment */
    UCC_REGION_ATTACHED, /* a host's memory, under the host's addresses: only UCP can reach it */
    UCC_REGION_IMPORTED  /* only the key to another region */
} ucc_region_kind_t;

/* What a peer has to know of a region. Its key follows. */
typedef struct {
    uint64_t owner; /* the context that serves accesses to it */
    uint64_t id;
    uint64_t address;
    uint64_t length;
    uint64_t key_size;
} ucc_region_desc_t;

typedef struct {
    ucs_hash_node_t by_id; /* an imported region has a local id, not that of `desc` */
    ucs_list_t link;
    ucc_context_t *context;
    ucc_region_kind_t kind;
    unsigned refs;
    bool withdrawn;
    bool read_only;
    ucp_mem_h memh; /* NULL if it is imported */
    ucc_region_desc_t *desc;
} ucc_region_t;

typedef struct ucc_mem_context {
    ucs_hash_t by_id;   /* the regions that are not withdrawn */
    ucs_list_t own;     /* those of them in this process's memory, the last used first */
    ucs_list_t foreign; /* the rest */
    uint64_t last_id;
    bool has_segments; /* the context was created with some */
    ucs_list_t keyrings;
    uccx_counters_t counters;
} ucc_mem_context_t;

extern const ucc_module_t ucc_mem_module;

/* Maps a new team's segments, and keeps a copy of their list in its attributes. */
ucc_status_t ucc_mem_team_map(ucc_team_t *team, const ucc_mem_map_params_t *params);

/* Whether the team or its context was created with segments. */
static inline bool ucc_mem_has_segments(const ucc_team_t *team)
{
    return team->attr.mem_params.n_segments != 0 || team->context->mem->has_segments;
}

static inline size_t ucc_region_desc_size(const ucc_region_desc_t *desc)
{
    return sizeof(*desc) + desc->key_size;
}

static inline bool ucc_region_desc_covers(const ucc_region_desc_t *desc, uint64_t address,
                                          size_t length)
{
    return length == 0 || ucs_range_fits(address - desc->address, length, desc->length);
}

/* These three log their errors. */
ucc_status_t ucc_region_map(ucc_context_t *context, const ucc_mem_map_t *range,
                            ucc_region_t **region_p);
ucc_status_t ucc_region_attach(ucc_context_t *context, const void *exported,
                               ucc_region_t **region_p);
ucc_status_t ucc_region_import(ucc_context_t *context, const ucc_region_desc_t *desc,
                               ucc_region_t **region_p);

/* NULL if there is none, or it is withdrawn. */
ucc_region_t *ucc_region_find(const ucc_context_t *context, uint64_t id);

/* Whether the range lies in one segment or export. */
bool ucc_region_is_mapped(const ucc_context_t *context, const ucc_mem_map_t *range);

/* Holds a region that covers the buffer and reaches its present pages, mapping one if need be. */
ucc_status_t ucc_region_acquire(ucc_context_t *context, const ucc_mem_map_t *range, bool written,
                                ucc_region_t **region_p);

static inline ucc_region_t *ucc_region_hold(ucc_region_t *region)
{
    region->refs++;
    return region;
}

/* Accepts NULL. */
void ucc_region_release(ucc_region_t *region);

/* Hides it from new collectives, and drops its creator's reference. */
void ucc_region_withdraw(ucc_region_t *region);

END_C_DECLS

#endif
