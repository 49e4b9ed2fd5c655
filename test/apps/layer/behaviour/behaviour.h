/* SPDX-License-Identifier: BSD-3-Clause */
/* Cases of how a program behaves on the layer. Each checks its own results, and says with
 * expect_on_layer() what libucc's counters must show for it. */
#ifndef TEST_APPS_LAYER_BEHAVIOUR_H
#define TEST_APPS_LAYER_BEHAVIOUR_H

#include "../job.h"

/* The script adds these up over all ranks and cases, and the counters must reach the sums. */
void expect_on_layer(const char *collective, int calls);

/* A duplicate that has been used enough to be on the layer. */
MPI_Comm used_duplicate(MPI_Comm parent);

/* Runs collectives on a communicator that must stay with the MPI. They include an alltoall, which
 * cases in the same job use nowhere else, so that the script can demand that none is counted. */
void run_off_layer(MPI_Comm comm);

/* For MPI_Comm_spawn. */
extern const char *program_path;

/* progress.c */
void passive_target(void);
void synchronous_send(void);

/* requests.c */
void non_blocking(void);

/* windows.c */
void shared_window(void);
void dynamic_window(void);
void allocated_window(void);
void epochs_in_a_ring(void);

/* communicators.c */
void threads(void);
void many_communicators(void);
void short_lived_duplicates(void);
void long_allreduce(void);
void intercommunicator(void);
void spawn(void);
void spawned(void);

/* lifetimes.c */
void from_group(void);
void pending_duplicate(void);
void attribute_callbacks(void);

/* sessions.c */
void session(void);

/* errors.c */
void wrong_arguments(void);
void different_sizes(void);

#endif
