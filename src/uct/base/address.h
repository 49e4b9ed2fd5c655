/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The short form of interface addresses, which a worker's address is made of.
 *
 * The interfaces of one worker have an origin: where they are, and the key from which their id and
 * all their secrets are derived. It is written once, and each transport adds only what is its own.
 *
 * A coder either writes or reads, so one function describes a format for both directions. Each
 * step takes the value to write, and returns the value that was written or read.
 */
#ifndef UCT_BASE_ADDRESS_H
#define UCT_BASE_ADDRESS_H

#include <ucs/type/hash_func.h>

#include <stdbool.h>
#include <string.h>

BEGIN_C_DECLS

typedef struct {
    uint64_t key[2];
    uint64_t net_namespace; /* see ucs_machine_namespace_id() */
    uint64_t pid_namespace;
    int32_t pid;
} uct_origin_t;

/* The calling thread's place, and a new random key. */
uct_origin_t uctx_origin_new(void);

/* Never zero. Knowing some secrets tells nothing of the key, or of those for other purposes. */
static inline uint64_t uct_origin_secret(const uct_origin_t *origin, const char *purpose)
{
    uint64_t secret = ucs_hash_keyed(origin->key, ucs_hash_bytes(purpose, strlen(purpose)));
    return secret != 0 ? secret : 1;
}

static inline uint64_t uct_origin_id(const uct_origin_t *origin)
{
    return uct_origin_secret(origin, "id");
}

/* After a fault `next` is NULL, and later steps do nothing. */
typedef struct {
    uint8_t *next;
    const uint8_t *end;
    bool reads;
} uct_coder_t;

static inline void uct_coder_fail(uct_coder_t *coder)
{
    coder->next = NULL;
}

static inline size_t uct_coder_room(const uct_coder_t *coder)
{
    return coder->next != NULL ? (size_t)(coder->end - coder->next) : 0;
}

/* For a list that ends with the input: whether an element follows. A writer says so itself. */
static inline bool uct_code_more(const uct_coder_t *coder, bool more)
{
    return coder->reads ? uct_coder_room(coder) > 0 : more;
}

static inline void uct_code_bytes(uct_coder_t *coder, void *data, size_t length)
{
    if (coder->next == NULL || length > uct_coder_room(coder)) {
        uct_coder_fail(coder);
        return;
    }
    memcpy(coder->reads ? data : coder->next, coder->reads ? coder->next : data, length);
    coder->next += length;
}

/* The low `length` bytes of a number. */
static inline uint64_t uct_code_fixed(uct_coder_t *coder, uint64_t value, size_t length)
{
    uint64_t coded = 0;

    memcpy(&coded, &value, length);
    uct_code_bytes(coder, &coded, length);
    return coded;
}

/* Seven bits to a byte, the lowest first, so that small numbers are short. */
static inline uint64_t uct_code_number(uct_coder_t *coder, uint64_t value)
{
    uint64_t coded = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t rest = value >> shift;
        uint64_t byte = uct_code_fixed(coder, rest > 0x7f ? rest | 0x80 : rest, 1);

        coded |= (byte & 0x7f) << shift;
        if (byte < 0x80) {
            return coded;
        }
    }
    uct_coder_fail(coder);
    return 0;
}

/* IPv6 addresses and GIDs, by the beginning that is left out. A form takes two bits. */
enum {
    UCT_IP_WHOLE,
    UCT_IP_LINK_LOCAL, /* fe80::/64 */
    UCT_IP_V4,         /* ::ffff:0:0/96 */
    UCT_IP_LOCALHOST,  /* ::ffff:127.0.0.1 */
    UCT_IP_FORM_MASK = 3,
    UCT_IP_LENGTH = 16
};

static inline const char *uct_ip_prefix(unsigned form, size_t *length_p)
{
    static const uint8_t lengths[] = {0, 8, 12, 16};

    *length_p = lengths[form];
    return form == UCT_IP_LINK_LOCAL ? "\xfe\x80\0\0\0\0\0\0"
                                     : "\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\1";
}

/* The shortest form of an address. */
static inline unsigned uct_ip_form(const uint8_t *ip)
{
    for (unsigned form = UCT_IP_LOCALHOST;; form--) {
        size_t length;
        const char *prefix = uct_ip_prefix(form, &length);
        if (memcmp(ip, prefix, length) == 0) {
            return form;
        }
    }
}

static inline void uct_code_ip(uct_coder_t *coder, unsigned form, uint8_t *ip)
{
    size_t length;
    const char *prefix = uct_ip_prefix(form, &length);

    memcpy(ip, prefix, length);
    uct_code_bytes(coder, ip + length, UCT_IP_LENGTH - length);
}

END_C_DECLS

#endif
