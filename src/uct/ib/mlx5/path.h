/* SPDX-License-Identifier: BSD-3-Clause */

/* The rc_mlx5 path. */
#ifndef UCT_IB_MLX5_PATH_H
#define UCT_IB_MLX5_PATH_H

#include <uct/ib/rc/rail.h>

extern const uct_rc_path_t uct_rc_mlx5_path;

#endif
