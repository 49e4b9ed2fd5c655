/* SPDX-License-Identifier: BSD-3-Clause */

/* Checking and shortening addresses, and pairing the ports of two interfaces. */
#include <uct/ib/rc/address.h>

#include <string.h>

uct_rc_address_t uct_rc_address_read(const void *bytes)
{
    uct_rc_address_t address = {0};

    memcpy(&address, bytes, uct_rc_address_length(((const uct_rc_address_t *)bytes)->port_count));
    return address;
}

/* Ports that share a subnet are paired first, in case the rails are separate networks. */
unsigned uct_rc_pair_ports(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                           uct_rc_pair_t *pairs)
{
    bool leads = local->id <= remote->id;
    const uct_rc_address_t *first = leads ? local : remote;
    const uct_rc_address_t *second = leads ? remote : local;
    unsigned first_taken = 0;
    unsigned second_taken = 0;
    unsigned count = 0;

    for (int only_near = 1; only_near >= 0; only_near--) {
        for (uint8_t i = 0; i < first->port_count; i++) {
            for (uint8_t j = 0; j < second->port_count && !(first_taken & UCS_BIT(i)); j++) {
                const uct_ib_address_t *a = &first->ports[i].address;
                const uct_ib_address_t *b = &second->ports[j].address;
                if (!(second_taken & UCS_BIT(j)) && uct_ib_address_unreachable(a, b) == NULL &&
                    (!only_near || uct_ib_address_is_near(a, b))) {
                    pairs[count++] = leads ? (uct_rc_pair_t){i, j} : (uct_rc_pair_t){j, i};
                    first_taken |= UCS_BIT(i);
                    second_taken |= UCS_BIT(j);
                }
            }
        }
    }
    return count;
}

static bool address_is_valid(const uct_rc_address_t *address, size_t length)
{
    if (length < uct_rc_address_length(0) || address->version != UCT_RC_VERSION ||
        address->window < 2 || address->port_count == 0 || address->port_count > UCT_IB_MAX_RAILS ||
        length < uct_rc_address_length(address->port_count)) {
        return false;
    }

    for (unsigned i = 0; i < address->port_count; i++) {
        const uct_rc_port_address_t *port = &address->ports[i];
        if (port->slot >= UCT_IB_MAX_RAILS || port->max_reads == 0 ||
            port->address.mtu < IBV_MTU_256 || port->address.mtu > IBV_MTU_4096) {
            return false;
        }
    }
    return true;
}

const char *uct_rc_unreachable(const void *local, const void *remote, size_t length)
{
    const uct_rc_address_t *ours = local;
    const uct_rc_address_t *theirs = remote;
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];

    if (!address_is_valid(theirs, length)) {
        return "its address is damaged, or of another version";
    }
    return uct_rc_pair_ports(ours, theirs, pairs) > 0
               ? NULL
               : uct_ib_address_unreachable(&ours->ports[0].address, &theirs->ports[0].address);
}

/* The small fields of a port in the short form. */
typedef union {
    uint16_t word;
    struct {
        uint16_t gid_form : 2;
        uint16_t network : 3;
        uint16_t mtu : 3;
        uint16_t slot : 5;
        uint16_t has_atomics : 1;
        uint16_t has_lid : 1;
        uint16_t has_pkey : 1; /* other than the default one */
    };
} address_bits_t;

_Static_assert(UCT_IB_MAX_RAILS <= 1 << 5, "a slot fits its bits");

static void address_code_port(uct_coder_t *coder, uct_rc_port_address_t *port)
{
    uct_ib_address_t *ib = &port->address;
    address_bits_t bits = {.gid_form = uct_ip_form(ib->gid),
                           .network = ib->network,
                           .mtu = ib->mtu,
                           .slot = port->slot,
                           .has_atomics = port->has_atomics != 0,
                           .has_lid = ib->lid != 0,
                           .has_pkey = ib->pkey != UINT16_MAX};

    uct_code_bytes(coder, &bits.word, sizeof(bits.word));
    uct_code_ip(coder, bits.gid_form, ib->gid);
    ib->lid = bits.has_lid ? (uint16_t)uct_code_fixed(coder, ib->lid, 2) : 0;
    ib->pkey = bits.has_pkey ? (uint16_t)uct_code_fixed(coder, ib->pkey, 2) : UINT16_MAX;
    ib->network = bits.network;
    ib->mtu = bits.mtu;
    port->slot = bits.slot;
    port->has_atomics = bits.has_atomics;
    port->ud_qpn = (uint32_t)uct_code_fixed(coder, port->ud_qpn, 3);
    port->max_reads = (uint8_t)uct_code_fixed(coder, port->max_reads, 1);
    port->flags_rkey = (uint32_t)uct_code_fixed(coder, port->flags_rkey, 4);
    port->flags_address = uct_code_number(coder, port->flags_address);
}

size_t uct_rc_code_address(uct_coder_t *coder, const uct_origin_t *origin, void *bytes)
{
    uct_rc_address_t *address = bytes;
    unsigned count = 0;

    address->version = (uint8_t)uct_code_fixed(coder, address->version, 1);
    if (address->version != UCT_RC_VERSION) {
        return uct_rc_address_length(0);
    }

    address->window = (uint8_t)uct_code_fixed(coder, address->window, 1);
    for (; uct_code_more(coder, count < address->port_count); count++) {
        if (count == UCT_IB_MAX_RAILS) {
            uct_coder_fail(coder);
            break;
        }
        address_code_port(coder, &address->ports[count]);
    }
    address->port_count = (uint8_t)count;
    return uct_rc_address_length(count);
}
