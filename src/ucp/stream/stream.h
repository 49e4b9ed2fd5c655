/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Streams.
 *
 * A send is one eager UCP_MSG_STREAM, whose header is the key of the receiving endpoint. Its body
 * goes straight to the oldest receive if that takes all of it. Otherwise it is kept in a
 * descriptor, from which receives are served. So an endpoint has both receives and kept bytes
 * only in a callback, or after a muted progress.
 */
#ifndef UCP_STREAM_STREAM_H
#define UCP_STREAM_STREAM_H

#include <ucp/core/module.h>

extern ucp_module_t ucp_stream_module;

#endif
