/* SPDX-License-Identifier: BSD-3-Clause */
/* Socket addresses as text. */

#ifndef UCS_SYS_SOCK_H
#define UCS_SYS_SOCK_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

BEGIN_C_DECLS

/** A size of buffer for ucs_sockaddr_str(). */
#define UCS_SOCKADDR_STRING_LEN 60

/**
 * Writes "1.2.3.4:PORT" or "::1%SCOPE:PORT", cut to fit, and returns @a str. NULL is written as
 * "<null>", and another family as "<invalid address family>".
 */
const char *ucs_sockaddr_str(const struct sockaddr *sock_addr, char *str, size_t max_size);

END_C_DECLS

#endif
