/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How contexts learn of each other: two allgathers, of ucc_peer_info_t and of addresses, out of
 * band.
 */
#ifndef UCC_SETUP_PEERS_H
#define UCC_SETUP_PEERS_H

#include <ucc/core/context.h>

BEGIN_C_DECLS

typedef struct {
    ucc_oob_coll_t oob;
    bool waiting; /* for `request` */
    void *request;
    ucc_peer_info_t *infos;
    char *addresses; /* by rank, and then this context's; NULL until `infos` is complete */
    size_t stride;
} ucc_exchange_t;

/* Makes context->self. */
ucc_status_t ucc_peers_init(ucc_context_t *context);

void ucc_peers_cleanup(ucc_context_t *context);

ucc_status_t ucc_oob_check(const ucc_oob_coll_t *oob);

/*
 * Advances an exchange, which starts as zeros and `oob`. With UCC_OK it has filled `peers`, by
 * rank. The channel may call back into the library, so call this without the lock.
 */
ucc_status_t ucc_exchange_test(ucc_exchange_t *exchange, ucc_context_t *context,
                               ucc_peer_t **peers);

void ucc_exchange_cleanup(ucc_exchange_t *exchange);

END_C_DECLS

#endif
