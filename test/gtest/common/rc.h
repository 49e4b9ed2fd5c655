/* SPDX-License-Identifier: BSD-3-Clause */

/* The rc transport is tested only on request, since it needs an adapter or the RDMA guest. */
#ifndef TEST_COMMON_RC_H
#define TEST_COMMON_RC_H

#include <atomic>
#include <cstdlib>
#include <string_view>
#include <utility>

/* "verbs", "mlx5" or "ud"; or null. */
inline const char *rc_path()
{
    return getenv("LANEWAY_TEST_RC");
}

/* The name of that path's devices, which labels its tests. */
inline const char *rc_label()
{
    const std::string_view path = rc_path();
    return path == "ud" ? "ud_verbs" : path == "mlx5" ? "rc_mlx5" : "rc_verbs";
}

inline bool only_datagrams()
{
    return rc_path() != nullptr && std::string_view(rc_path()) == "ud";
}

/* Packets between two of the guest's devices cross its bridge, where they can be dropped. */
inline const char *next_rc_device(const char *otherwise)
{
    static std::atomic<unsigned> turn;

    if (getenv("LANEWAY_TEST_RC_APART") == nullptr) {
        return otherwise;
    }
    return turn++ % 2 == 0 ? "rxe0:1" : "rxe1:1";
}

/* Queues that wrap around and fill up all the time, and a dead peer found within seconds. */
inline constexpr std::pair<const char *, const char *> RC_SETTINGS[] = {
    {"MAX_RNDV_RAILS", "1"}, {"RC_RX_QUEUE_LEN", "64"},    {"RC_TX_QUEUE_LEN", "32"},
    {"RC_TIMEOUT", "100ms"}, {"RC_CONNECT_TIMEOUT", "2s"}, {"RC_KEEPALIVE", "500ms"},
    {"RC_LINGER", "1s"},     {"UD_TIMEOUT", "3s"},         {"UD_RX_QUEUE_LEN", "64"}};

#endif
