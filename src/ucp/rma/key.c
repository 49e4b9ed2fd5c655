/* SPDX-License-Identifier: BSD-3-Clause */

/* Packing and parsing keys and handles. */
#include <ucp/rma/key.h>

#include <ucs/datastruct/hash.h>
#include <ucs/sys/math.h>

#include <stdlib.h>
#include <string.h>

enum {
    KEY_READ = 1 << 0,
    KEY_WRITE = 1 << 1,
    KEY_EXTENDED = 1 << 2,
    KEY_FLAG_BITS = 3,
    KEY_CRC_SEED = 0x16 /* a new format needs a new one */
};

typedef struct {
    uint8_t flags;
    uint64_t token;
} UCS_S_PACKED key_head_t;

typedef struct {
    uint16_t total;
    uint16_t complement;
} key_size_t;

typedef struct {
    key_head_t head;
    key_size_t size;
    uint8_t kind;
    uint8_t mem_type;
    uint8_t local_prot;
    uint8_t entry_count;
    uint64_t address;
    uint64_t length;
    uint64_t guard_address;
} UCS_S_PACKED key_extended_t;

typedef struct {
    uint32_t domain;
    uint16_t length;
} UCS_S_PACKED key_entry_head_t;

enum {
    KEY_LOCAL_PROT =
        UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_RMA_LANE_ATOMICS,
    KEY_MIN_EXTENDED = sizeof(key_extended_t) + sizeof(uint32_t),
    KEY_MAX = KEY_MIN_EXTENDED + UCP_MAX_TLS * (sizeof(key_entry_head_t) + UCT_ADDRESS_MAX)
};

_Static_assert(sizeof(key_head_t) == UCP_KEY_PLAIN_SIZE, "a plain key is its head");

/* Feeds `count` bits to a CRC by x^5 + x^2 + 1, which sees any one flipped bit. */
static unsigned key_crc(unsigned crc, uint64_t bits, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        crc = (crc << 1 & 0x1f) ^ ((crc >> 4 ^ bits >> i) & 1 ? 0x05 : 0);
    }
    return crc;
}

static uint8_t key_first_byte(unsigned flags, uint64_t token)
{
    unsigned crc = key_crc(key_crc(KEY_CRC_SEED, flags, KEY_FLAG_BITS), token, 64);
    return (uint8_t)((flags & UCS_MASK(KEY_FLAG_BITS)) | crc << KEY_FLAG_BITS);
}

static char *key_append(char *cursor, const void *bytes, size_t length)
{
    memcpy(cursor, bytes, length);
    return cursor + length;
}

static size_t key_packed_size(const ucp_key_t *key)
{
    size_t size = key->kind == UCP_KEY_PLAIN ? sizeof(key_head_t) : KEY_MIN_EXTENDED;

    for (unsigned i = 0; i < key->entry_count; i++) {
        size += sizeof(key_entry_head_t) + key->entries[i].length;
    }
    return size;
}

static void key_pack_extended(const ucp_key_t *key, key_head_t head, char *buffer, size_t size)
{
    key_extended_t fixed = {.head = head,
                            .size = {(uint16_t)size, (uint16_t)~size},
                            .kind = (uint8_t)key->kind,
                            .mem_type = (uint8_t)key->mem_type,
                            .local_prot = (uint8_t)(key->prot & KEY_LOCAL_PROT),
                            .entry_count = (uint8_t)key->entry_count,
                            .address = key->address,
                            .length = key->length,
                            .guard_address = key->guard_address};
    char *cursor = key_append(buffer, &fixed, sizeof(fixed));

    for (unsigned i = 0; i < key->entry_count; i++) {
        key_entry_head_t entry = {key->entries[i].domain, key->entries[i].length};
        cursor = key_append(cursor, &entry, sizeof(entry));
        cursor = key_append(cursor, key->entries[i].bytes, entry.length);
    }

    uint32_t checksum = (uint32_t)ucs_hash_bytes(buffer, size - sizeof(checksum));
    key_append(cursor, &checksum, sizeof(checksum));
}

ucs_status_t ucp_key_pack(const ucp_key_t *key, void **buffer_p, size_t *size_p)
{
    size_t size = key_packed_size(key);
    char *buffer = malloc(size);
    if (buffer == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    unsigned flags = (key->prot & UCP_MEM_MAP_PROT_REMOTE_READ ? KEY_READ : 0) |
                     (key->prot & UCP_MEM_MAP_PROT_REMOTE_WRITE ? KEY_WRITE : 0) |
                     (key->kind != UCP_KEY_PLAIN ? KEY_EXTENDED : 0);
    key_head_t head = {key_first_byte(flags, key->token), key->token};
    if (key->kind == UCP_KEY_PLAIN) {
        key_append(buffer, &head, sizeof(head));
    } else {
        key_pack_extended(key, head, buffer, size);
    }

    *buffer_p = buffer;
    *size_p = size;
    return UCS_OK;
}

/* Returns whether the entries fill exactly `length` bytes. */
static bool key_unpack_entries(const char *bytes, size_t length, ucp_key_t *key)
{
    size_t offset = 0;

    for (unsigned i = 0; i < key->entry_count; i++) {
        key_entry_head_t entry;
        if (!ucs_range_fits(offset, sizeof(entry), length)) {
            return false;
        }
        memcpy(&entry, bytes + offset, sizeof(entry));
        offset += sizeof(entry);
        if (!ucs_range_fits(offset, entry.length, length) || entry.length > UCT_ADDRESS_MAX) {
            return false;
        }
        key->entries[i] = (ucp_key_entry_t){entry.domain, entry.length, bytes + offset};
        offset += entry.length;
    }
    return offset == length;
}

static const char *key_unpack_extended(const char *buffer, size_t limit, ucp_key_t *key)
{
    key_size_t size;
    key_extended_t fixed;
    uint32_t checksum;

    if (limit < sizeof(key_head_t) + sizeof(size)) {
        return "it is cut short";
    }
    memcpy(&size, buffer + sizeof(key_head_t), sizeof(size));
    if ((size.total ^ size.complement) != UINT16_MAX || size.total < KEY_MIN_EXTENDED ||
        size.total > ucs_min(limit, KEY_MAX)) {
        return "its length is wrong";
    }

    size_t checked = size.total - sizeof(checksum);
    memcpy(&checksum, buffer + checked, sizeof(checksum));
    if (checksum != (uint32_t)ucs_hash_bytes(buffer, checked)) {
        return "its checksum is wrong";
    }

    memcpy(&fixed, buffer, sizeof(fixed));
    if (fixed.kind == UCP_KEY_PLAIN || fixed.kind >= UCP_KEY_KIND_COUNT ||
        fixed.mem_type >= UCS_MEMORY_TYPE_LAST || fixed.entry_count > UCP_MAX_TLS ||
        fixed.length > UINT64_MAX - fixed.address) {
        return "it describes no region";
    }

    key->kind = (ucp_key_kind_t)fixed.kind;
    key->mem_type = (ucs_memory_type_t)fixed.mem_type;
    key->prot |= fixed.local_prot & KEY_LOCAL_PROT;
    key->address = fixed.address;
    key->length = fixed.length;
    key->guard_address = fixed.guard_address;
    key->entry_count = fixed.entry_count;
    return key_unpack_entries(buffer + sizeof(fixed), checked - sizeof(fixed), key)
               ? NULL
               : "its entries do not fit its length";
}

const char *ucp_key_unpack(const void *buffer, size_t limit, ucp_key_t *key)
{
    key_head_t head;

    if (buffer == NULL || limit < sizeof(head)) {
        return buffer == NULL ? "it is NULL" : "it is cut short";
    }
    memcpy(&head, buffer, sizeof(head));
    if (head.token == 0 || head.flags != key_first_byte(head.flags, head.token)) {
        return "it is damaged, or was not packed by this version of Laneway";
    }

    *key = (ucp_key_t){.token = head.token,
                       .prot = (head.flags & KEY_READ ? UCP_MEM_MAP_PROT_REMOTE_READ : 0) |
                               (head.flags & KEY_WRITE ? UCP_MEM_MAP_PROT_REMOTE_WRITE : 0)};
    return head.flags & KEY_EXTENDED ? key_unpack_extended(buffer, limit, key) : NULL;
}

void ucp_key_add(ucp_key_t *key, const uct_component_t *component, const void *bytes, size_t length)
{
    key->entries[key->entry_count++] =
        (ucp_key_entry_t){ucp_domain_id(component), (uint16_t)length, bytes};
}

const ucp_key_entry_t *ucp_key_find(const ucp_key_t *key, const uct_component_t *component)
{
    for (unsigned i = 0; i < key->entry_count; i++) {
        if (key->entries[i].domain == ucp_domain_id(component)) {
            return &key->entries[i];
        }
    }
    return NULL;
}

bool ucp_key_attach(const ucp_key_t *key, const uct_component_t *component,
                    uct_rkey_bundle_t *bundle, char **local_p)
{
    const ucp_key_entry_t *entry = ucp_key_find(key, component);
    const uct_md_ops_t *ops = &component->md_ops;

    *local_p = NULL;
    if (entry == NULL || !(component->md_flags & UCT_MD_FLAG_NEED_RKEY) ||
        entry->length != component->rkey_packed_size ||
        ops->rkey_unpack(entry->bytes, bundle) != UCS_OK) {
        return false;
    }
    if (!(component->md_flags & UCT_MD_FLAG_RKEY_PTR)) {
        return true;
    }

    uint64_t start;
    size_t length;
    void *local;
    ops->rkey_range(bundle, &start, &length, &local);
    if (!ucs_range_fits(key->address - start, key->length, length)) {
        ops->rkey_release(bundle);
        return false;
    }
    *local_p = UCS_PTR_BYTE_OFFSET(local, key->address - start);
    return true;
}
