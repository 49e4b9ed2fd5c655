/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Exported and imported handles. An imported region stands for another process's memory, under that
 * process's addresses. It is mapped here if a domain can map it, and otherwise reached by the
 * copies of a transport that needs no key.
 */
#ifndef UCP_RMA_IMPORT_H
#define UCP_RMA_IMPORT_H

#include <ucp/rma/region.h>

/* Packs a handle into a malloc'ed buffer. Logs its errors, as the next call does. */
ucs_status_t ucp_export_pack(const ucp_region_t *region, bool quiet, void **buffer_p,
                             size_t *size_p);

/* Fills in a new region from a handle. After a failure the region only needs freeing. */
ucs_status_t ucp_import_open(ucp_region_t *region, const void *handle);

/* Accepts NULL. */
void ucp_import_free(ucp_import_t *import);

/* Makes `key` an alias, through which a peer on this machine can map the memory too. */
void ucp_import_describe(const ucp_import_t *import, ucp_key_t *key);

/* As ucp_region_copy(), for a checked span of a region that has no `local`. */
ucs_status_t ucp_import_copy(const ucp_region_t *region, const ucp_span_t *span, void *buffer);

/* The `open` of an imported region; see ucp_mem_head_t. Logs its errors. */
ucs_status_t ucp_data_open_imported(ucp_data_t *data, ucp_mem_h region, const void *buffer,
                                    size_t length, ucp_data_direction_t direction);

#endif
