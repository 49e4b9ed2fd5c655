/* SPDX-License-Identifier: BSD-3-Clause */

/* What the fuzz targets share. A target is one file, NAME_fuzz.c, that defines the first two. */
#ifndef TEST_FUZZ_FUZZ_H
#define TEST_FUZZ_FUZZ_H

#include <ucp/core/worker.h>

#include <ucs/sys/socket.h>

/* What is left of an input. It ends where its allocation does. */
typedef struct {
    const uint8_t *next;
    size_t length;
} fuzz_input_t;

/* Runs once: makes what all inputs share, and adds the seeds. */
void fuzz_setup(void);

void fuzz_one(fuzz_input_t *input);

/* ---- Seeds, which are built by the code that they are for, and so never go stale ---- */

void fuzz_seed_add(const void *bytes, size_t length);

void fuzz_seed_add_byte(uint8_t byte);

/* The counterpart of fuzz_take_piece(). */
void fuzz_seed_add_piece(const void *bytes, size_t length);

/* Writes what was added since the last call into the corpus. */
void fuzz_seed_end(void);

/* ---- Reading an input. Past its end there are zeros and empty pieces. ---- */

void fuzz_take(fuzz_input_t *input, void *value, size_t length);

uint8_t fuzz_take_byte(fuzz_input_t *input);

/* A 16-bit length and that many bytes. */
fuzz_input_t fuzz_take_piece(fuzz_input_t *input);

/* In an allocation of exactly that length, so that an overrun is seen. */
void *fuzz_copy(const void *bytes, size_t length);

/* ---- Checks ---- */

void fuzz_require(bool holds, const char *what);

void fuzz_must(ucs_status_t status);

/* Reads each byte, for the sanitizer to judge. */
void fuzz_touch(const void *bytes, size_t length);

/* ---- Objects ---- */

/* A stream that discards. */
FILE *fuzz_sink(void);

/* Has every feature that needs no waiting. Its only network device is loopback. */
ucp_context_h fuzz_context(const char *transports);

ucp_worker_h fuzz_worker(ucp_context_h context);

/* In peer error mode. */
ucp_ep_h fuzz_ep(ucp_worker_h worker, ucp_worker_h target);

/* Each progresses, with no pause between looks at the sockets, until there is nothing to do. */
void fuzz_settle(ucp_worker_h worker);
void fuzz_settle_uct(uct_base_worker_t *worker);

/* Mends the length and the checks of a worker address, which no mutation would get past. */
void fuzz_seal_address(void *address, size_t length);

/* ---- Sockets on loopback. Their close is a reset, which leaves no port waiting. ---- */

int fuzz_listen(ucs_sockaddr_t *address);

int fuzz_connect(const ucs_sockaddr_t *address);

/* -1 if nobody has called. */
int fuzz_accept(int listener);

#endif
