/* SPDX-License-Identifier: BSD-3-Clause */
/* The workload of the tests of ways into the layer. bindings.F90 makes the same calls. */
#ifndef TEST_APPS_LAYER_CALLS_H
#define TEST_APPS_LAYER_CALLS_H

/* Calls each of the layer's 14 collectives ten times on MPI_COMM_WORLD, half of them in place, and
 * checks the results. It makes no other MPI call but MPI_Comm_rank and MPI_Comm_size, once each. */
void make_calls(void);

#endif
