/* SPDX-License-Identifier: BSD-3-Clause */

/* The RDMA guest, and what its devices count. */
#ifndef TEST_IB_GUEST_H
#define TEST_IB_GUEST_H

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <unistd.h>

inline bool has_quirks()
{
    const char *preload = getenv("LD_PRELOAD");
    return preload != nullptr && strstr(preload, "quirks.so") != nullptr;
}

/* The kernel refreshes its counters at most every 10 ms. */
inline long packets_at(int device)
{
    long count = 0;
    usleep(20000);
    std::ifstream("/sys/class/infiniband/rxe" + std::to_string(device) +
                  "/ports/1/hw_counters/rcvd_pkts") >>
        count;
    return count;
}

#endif
