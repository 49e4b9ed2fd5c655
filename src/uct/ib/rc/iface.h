/* SPDX-License-Identifier: BSD-3-Clause */

/* What the component needs of the rc transport. */
#ifndef UCT_IB_RC_IFACE_H
#define UCT_IB_RC_IFACE_H

#include <uct/ib/rc/ops.h>

/*
 * As in uct_tl_t. A port that the spec lists under the name of `direct` is driven by that path if
 * it passes its check, and one under that of `fallback` by that. If the first port has neither, or
 * cannot open them, the interface has only datagrams.
 */
ucs_status_t uct_rc_iface_open(uct_base_iface_t *base, const uct_iface_spec_t *spec,
                               const uct_rc_path_t *direct, const uct_rc_path_t *fallback);
void uct_rc_iface_close(uct_base_iface_t *base);

#endif
