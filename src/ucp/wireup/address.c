/* SPDX-License-Identifier: BSD-3-Clause */

/* Packing and unpacking worker addresses. */
#include <ucp/core/wire.h>
#include <ucp/wireup/address.h>

#include <ucs/datastruct/hash.h>
#include <ucs/log/log.h>

#include <ctype.h>
#include <inttypes.h>

typedef struct {
    char magic[2];
    uint8_t version;
    uint8_t name_length : 7;
    uint8_t name_has_pid : 1;
    uint16_t length;
    uint16_t check;
} address_head_t;

typedef uint32_t address_sum_t;

enum {
    ADDRESS_ID_SIZE = sizeof(uint64_t) /* with which each interface's address begins */
};

_Static_assert((int)UCT_MAX_COMPONENTS <= (int)UCP_MAX_TLS, "every transport has an entry");

static const char address_magic[2] = {'L', 'w'};

uint8_t ucp_address_tag(const char *tl_name)
{
    return (uint8_t)(ucs_hash_bytes(tl_name, strlen(tl_name)) >> 8);
}

static uint16_t address_head_check(const address_head_t *head)
{
    return (uint16_t)ucs_hash_bytes(head, offsetof(address_head_t, check));
}

static void address_code_origin(uct_coder_t *coder, uct_origin_t *origin)
{
    /* The namespaces' ids are near each other. The lowest bit of their distance is its sign. */
    uint64_t distance = origin->pid_namespace - origin->net_namespace;

    uct_code_bytes(coder, origin->key, sizeof(origin->key));
    uct_code_bytes(coder, &origin->net_namespace, sizeof(origin->net_namespace));
    distance = uct_code_number(coder, distance << 1 ^ -(distance >> 63));
    origin->pid_namespace = origin->net_namespace + (distance >> 1 ^ -(distance & 1));
    origin->pid = (int32_t)uct_code_number(coder, (uint32_t)origin->pid);
}

static void address_code_entry(uct_coder_t *coder, const uct_origin_t *origin,
                               ucp_address_entry_t *entry)
{
    if (entry->tl->code_address != NULL) {
        entry->length = entry->tl->code_address(coder, origin, entry->address);
        return;
    }
    if (coder->reads) {
        entry->length = ADDRESS_ID_SIZE + uct_coder_room(coder);
    }
    if (entry->length > sizeof(entry->address)) {
        uct_coder_fail(coder);
    } else {
        uct_code_bytes(coder, entry->address + ADDRESS_ID_SIZE, entry->length - ADDRESS_ID_SIZE);
    }
}

static void address_put_entry(uct_coder_t *coder, const uct_origin_t *origin,
                              ucp_address_entry_t *entry)
{
    uint8_t bytes[UCT_ADDRESS_MAX];
    uct_coder_t inner = {bytes, bytes + sizeof(bytes), false};

    address_code_entry(&inner, origin, entry);
    uct_code_fixed(coder, ucp_address_tag(entry->tl->name), 1);
    uct_code_bytes(coder, bytes, uct_code_number(coder, sizeof(bytes) - uct_coder_room(&inner)));
    if (inner.next == NULL) {
        uct_coder_fail(coder);
    }
}

static void address_put_name(uct_coder_t *coder, ucp_unpacked_address_t *address, size_t room,
                             address_head_t *head)
{
    char pid[16];
    char *name = address->worker_name;
    size_t length = strlen(name);
    size_t pid_length = (size_t)snprintf(pid, sizeof(pid), ":%d", address->origin.pid);

    head->name_has_pid = length >= pid_length && strcmp(name + length - pid_length, pid) == 0;
    length -= head->name_has_pid ? pid_length : 0;
    if (length > room) {
        name += length - room;
        length = room;
        *name = '~';
    }
    head->name_length = (uint8_t)length;
    uct_code_bytes(coder, name, length);
}

size_t ucp_address_pack(ucp_unpacked_address_t *address, size_t room, void *buffer)
{
    address_head_t head = {.magic = {address_magic[0], address_magic[1]},
                           .version = UCP_WIRE_VERSION};
    uint8_t *start = buffer;
    uct_coder_t coder = {start + sizeof(head), start + UCP_ADDRESS_MAX - sizeof(address_sum_t),
                         false};

    address_code_origin(&coder, &address->origin);
    for (unsigned i = 0; i < address->entry_count; i++) {
        address_put_entry(&coder, &address->origin, &address->entries[i]);
    }

    size_t used = UCP_ADDRESS_MAX - uct_coder_room(&coder);
    address_put_name(&coder, address, used <= room ? room - used : SIZE_MAX, &head);
    if (coder.next == NULL) {
        return 0;
    }

    size_t summed = (size_t)(coder.next - start);
    head.length = (uint16_t)(summed + sizeof(address_sum_t));
    head.check = address_head_check(&head);
    memcpy(buffer, &head, sizeof(head));

    address_sum_t sum = (address_sum_t)ucs_hash_bytes(buffer, summed);
    memcpy(coder.next, &sum, sizeof(sum));
    return head.length;
}

static const char *address_check(const char *buffer, size_t limit, address_head_t *head)
{
    address_sum_t sum;

    if (buffer == NULL || limit < sizeof(*head)) {
        return "is missing";
    }
    if (buffer[0] != address_magic[0] || buffer[1] != address_magic[1]) {
        return "is not Laneway's: it is damaged, or the peer runs another UCX library";
    }

    memcpy(head, buffer, sizeof(*head));
    if (head->check != address_head_check(head)) {
        return "is damaged";
    }
    if (head->version != UCP_WIRE_VERSION) {
        return "has another version of the wire format; run one release of Laneway on both sides";
    }
    if (head->length < sizeof(*head) + head->name_length + sizeof(sum) || head->length > limit ||
        head->length > UCP_ADDRESS_MAX || head->name_length >= UCP_ENTITY_NAME_MAX) {
        return "is damaged";
    }

    size_t summed = head->length - sizeof(sum);
    memcpy(&sum, buffer + summed, sizeof(sum));
    return sum == (address_sum_t)ucs_hash_bytes(buffer, summed) ? NULL : "is damaged";
}

static const uct_tl_t *address_find_tl(uint64_t tag)
{
    for (const uct_component_t *const *component = uctx_components(); *component; component++) {
        if (ucp_address_tag((*component)->tl.name) == tag) {
            return &(*component)->tl;
        }
    }
    return NULL;
}

/* A transport that is not known here is passed over. False if the entry is malformed. */
static bool address_get_entry(uct_coder_t *coder, ucp_unpacked_address_t *address)
{
    const uct_tl_t *tl = address_find_tl(uct_code_fixed(coder, 0, 1));
    uint64_t length = uct_code_number(coder, 0);
    if (coder->next == NULL || length > uct_coder_room(coder)) {
        return false;
    }

    uct_coder_t inner = {coder->next, coder->next + length, true};
    coder->next += length;
    if (tl == NULL) {
        return true;
    }
    if (ucp_address_find(address, tl) != NULL) {
        return false;
    }

    ucp_address_entry_t *entry = &address->entries[address->entry_count++];
    *entry = (ucp_address_entry_t){.tl = tl};
    memcpy(entry->address, &address->worker_id, ADDRESS_ID_SIZE);
    address_code_entry(&inner, &address->origin, entry);
    return inner.next != NULL;
}

/* Names end up in messages, so control characters are masked. */
static void address_get_name(const address_head_t *head, const char *text,
                             ucp_unpacked_address_t *address)
{
    char *name = address->worker_name;
    size_t length = head->name_length;

    memset(name, 0, sizeof(address->worker_name));
    for (size_t i = 0; i < length; i++) {
        name[i] = iscntrl((unsigned char)text[i]) ? '?' : text[i];
    }
    if (head->name_has_pid) {
        snprintf(name + length, sizeof(address->worker_name) - length, ":%d", address->origin.pid);
    } else if (length == 0) {
        snprintf(name, sizeof(address->worker_name), "%016" PRIx64, address->worker_id);
    }
}

const char *ucp_address_unpack(const void *buffer, size_t limit, ucp_unpacked_address_t *address)
{
    address_head_t head;
    const char *fault = address_check(buffer, limit, &head);
    if (fault != NULL) {
        return fault;
    }

    uint8_t *start = (uint8_t *)buffer;
    uint8_t *name = start + head.length - sizeof(address_sum_t) - head.name_length;
    uct_coder_t coder = {start + sizeof(head), name, true};

    address->origin = (uct_origin_t){0};
    address_code_origin(&coder, &address->origin);
    address->worker_id = uct_origin_id(&address->origin);
    address->length = head.length;
    address->entry_count = 0;
    address_get_name(&head, (const char *)name, address);

    bool valid = coder.next != NULL;
    while (valid && uct_coder_room(&coder) > 0) {
        valid = address_get_entry(&coder, address);
    }
    return valid ? NULL : "is damaged";
}

ucs_status_t ucp_address_read(const void *buffer, size_t limit, ucp_unpacked_address_t *address)
{
    const char *fault = ucp_address_unpack(buffer, limit, address);

    if (fault != NULL) {
        ucs_error("the worker address %s", fault);
        return UCS_ERR_INVALID_ADDR;
    }
    return UCS_OK;
}

const ucp_address_entry_t *ucp_address_find(const ucp_unpacked_address_t *address,
                                            const uct_tl_t *tl)
{
    for (unsigned i = 0; i < address->entry_count; i++) {
        if (address->entries[i].tl == tl) {
            return &address->entries[i];
        }
    }
    return NULL;
}
