/* SPDX-License-Identifier: BSD-3-Clause */
/* The library behind stranger.h. It has PMPI_* names only with -DPROFILING_NAMES. */
#include "stranger.h"

int stranger_calls;
stranger_call_t stranger_last;

#define DEFINE(function, parameters, arguments)                        \
    int function parameters                                            \
    {                                                                  \
        stranger_last = (stranger_call_t){#function, WORDS arguments}; \
        return ++stranger_calls;                                       \
    }

#define DEFINE_MPI(name, parameters, arguments) DEFINE(MPI_##name, parameters, arguments)
FOR_EACH_CALL(DEFINE_MPI)

#ifdef PROFILING_NAMES
#define DEFINE_PMPI(name, parameters, arguments) DEFINE(PMPI_##name, parameters, arguments)
FOR_EACH_CALL(DEFINE_PMPI)
#endif
