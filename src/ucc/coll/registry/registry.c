/* SPDX-License-Identifier: BSD-3-Clause */

/* Every algorithm. Of those that say that they are best for a collective, the first one runs. */
#include <ucc/coll/allgather/allgather.h>
#include <ucc/coll/allreduce/allreduce.h>
#include <ucc/coll/alltoall/alltoall.h>
#include <ucc/coll/bcast/bcast.h>
#include <ucc/coll/gather/gather.h>
#include <ucc/coll/mcast/mcast.h>
#include <ucc/coll/reduce/reduce.h>
#include <ucc/coll/reduce_scatter/reduce_scatter.h>
#include <ucc/coll/registry/registry.h>
#include <ucc/coll/shm/segment.h>

const ucc_kind_info_t ucc_registry[UCC_COLL_KINDS] = {
    [UCC_COLL_ALLGATHER] = {"allgather",
                            {&ucc_shm_timed, &ucc_shm_tree, &ucc_shm, &ucc_allgather_two_level,
                             &ucc_allgather_bruck, &ucc_allgather_ring}},
    [UCC_COLL_ALLGATHERV] = {"allgatherv",
                             {&ucc_shm_timed, &ucc_shm, &ucc_allgather_two_level,
                              &ucc_allgather_bruck, &ucc_allgather_ring}},
    [UCC_COLL_ALLREDUCE] = {"allreduce",
                            {&ucc_allreduce_sliding_window, &ucc_shm_sliced, &ucc_shm_tree,
                             &ucc_shm, &ucc_allreduce_two_level, &ucc_allreduce_ring,
                             &ucc_allreduce_sra, &ucc_allreduce_knomial}},
    [UCC_COLL_ALLTOALL] = {"alltoall",
                           {&ucc_alltoall_onesided, &ucc_shm_timed, &ucc_shm, &ucc_alltoall_bruck,
                            &ucc_alltoall_pairwise}},
    [UCC_COLL_ALLTOALLV] = {"alltoallv",
                            {&ucc_alltoall_onesided, &ucc_shm_vector, &ucc_alltoall_pairwise}},
    [UCC_COLL_BARRIER] = {"barrier",
                          {&ucc_shm_tree, &ucc_shm, &ucc_allreduce_two_level,
                           &ucc_allreduce_knomial}},
    [UCC_COLL_BCAST] = {"bcast",
                        {&ucc_shm_sliced, &ucc_shm_tree, &ucc_shm, &ucc_bcast_mcast,
                         &ucc_bcast_two_level, &ucc_bcast_sag, &ucc_bcast_knomial}},
    [UCC_COLL_FANIN] = {"fanin",
                        {&ucc_shm_tree, &ucc_shm, &ucc_reduce_two_level, &ucc_reduce_knomial}},
    [UCC_COLL_FANOUT] = {"fanout",
                         {&ucc_shm_tree, &ucc_shm, &ucc_bcast_two_level, &ucc_bcast_knomial}},
    [UCC_COLL_GATHER] = {"gather",
                         {&ucc_shm_tree, &ucc_shm, &ucc_gather_knomial, &ucc_gather_linear}},
    [UCC_COLL_GATHERV] = {"gatherv", {&ucc_shm_vector, &ucc_gather_linear}},
    [UCC_COLL_REDUCE] = {"reduce",
                         {&ucc_shm_sliced, &ucc_shm_tree, &ucc_shm, &ucc_reduce_two_level,
                          &ucc_reduce_srg, &ucc_reduce_knomial}},
    [UCC_COLL_REDUCE_SCATTER] = {"reduce_scatter",
                                 {&ucc_shm_tree, &ucc_shm, &ucc_reduce_scatter_allreduce,
                                  &ucc_reduce_scatter_ring}},
    [UCC_COLL_REDUCE_SCATTERV] = {"reduce_scatterv",
                                  {&ucc_shm, &ucc_reduce_scatter_allreduce,
                                   &ucc_reduce_scatter_ring}},
    [UCC_COLL_SCATTER] = {"scatter",
                          {&ucc_shm_timed, &ucc_shm, &ucc_scatter_knomial, &ucc_scatter_linear}},
    [UCC_COLL_SCATTERV] = {"scatterv", {&ucc_shm_vector, &ucc_scatter_linear}},
};
