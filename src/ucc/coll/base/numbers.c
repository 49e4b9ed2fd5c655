/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An algorithm that UCC has too keeps the number that UCC's ucc_info gives it, so a job script
 * means the same here. Laneway's own come after all of UCC's, in the order of the registry.
 */
#include <ucc/coll/base/numbers.h>

#include <string.h>

static const char *const names_in_ucc[UCC_COLL_KINDS][UCC_MAX_ALGS] = {
    [UCC_COLL_ALLGATHER] = {"knomial", "ring", "neighbor", "bruck", "sparbit", "linear", "batched"},
    [UCC_COLL_ALLGATHERV] = {"ring", "knomial"},
    [UCC_COLL_ALLREDUCE] = {"knomial", "sra_knomial", "sliding_window", "dbt", "ring"},
    [UCC_COLL_ALLTOALL] = {"pairwise", "bruck", "onesided"},
    [UCC_COLL_ALLTOALLV] = {"pairwise", "hybrid", "onesided"},
    [UCC_COLL_BARRIER] = {"knomial"},
    [UCC_COLL_BCAST] = {"knomial", "sag_knomial", "dbt"},
    [UCC_COLL_FANIN] = {"knomial"},
    [UCC_COLL_FANOUT] = {"knomial"},
    [UCC_COLL_GATHER] = {"knomial"},
    [UCC_COLL_GATHERV] = {"linear"},
    [UCC_COLL_REDUCE] = {"knomial", "dbt", "srg"},
    [UCC_COLL_REDUCE_SCATTER] = {"ring", "knomial"},
    [UCC_COLL_REDUCE_SCATTERV] = {"ring"},
    [UCC_COLL_SCATTERV] = {"linear"},
};

/* The name's place in the list, or else that of the NULL at its end. */
static unsigned place_of(const char *name, const char *const *names)
{
    unsigned place = 0;

    while (names[place] != NULL && strcmp(names[place], name) != 0) {
        place++;
    }
    return place;
}

unsigned ucc_alg_number(const ucc_kind_info_t *registry, ucc_coll_kind_t kind, unsigned index)
{
    const char *const *names = names_in_ucc[kind];
    const ucc_alg_t *const *algs = registry[kind].algs;
    unsigned number = place_of(algs[index]->name, names);

    if (names[number] == NULL) {
        for (unsigned earlier = 0; earlier < index; earlier++) {
            number += names[place_of(algs[earlier]->name, names)] == NULL;
        }
    }
    return number;
}
