/* SPDX-License-Identifier: BSD-3-Clause */

/* Checking and shortening addresses, and pairing the ports of two interfaces. */
#include <uct/ib/rc/address.h>

#include <ucs/sys/math.h>

#include <string.h>

enum {
    /* A pair with less than a quarter of the first one's bandwidth is not worth its queue pair. */
    ADDRESS_MAX_SLOWER = 2 * UCT_IB_SPEED_DOUBLING,
    ADDRESS_MAX_READS = 31,
    ADDRESS_BITS_SIZE = 5
};

uct_rc_address_t uct_rc_address_read(const void *bytes)
{
    uct_rc_address_t address = {0};

    memcpy(&address, bytes, uct_rc_address_length(((const uct_rc_address_t *)bytes)->port_count));
    return address;
}

/* Where a port comes among those of its interface, in the order of their names. */
static unsigned address_position(const uct_rc_address_t *address, unsigned index)
{
    unsigned position = 0;

    for (unsigned i = 0; i < address->port_count; i++) {
        int order = address->ports[i].address.ordinal - address->ports[index].address.ordinal;
        position += order < 0 || (order == 0 && i < index);
    }
    return position;
}

/*
 * The higher the better, and 0 is unreachable. Planes that nothing tells apart are still cabled
 * alike on all nodes, which is why ports in the same place go together.
 */
static uint64_t address_rank(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                             uct_rc_pair_t pair)
{
    const uct_ib_address_t *a = &local->ports[pair.local].address;
    const uct_ib_address_t *b = &remote->ports[pair.remote].address;
    uct_ib_closeness_t closeness = uct_ib_address_closeness(a, b);
    const uint8_t criteria[] = {closeness >= UCT_IB_ROUTED,
                                ucs_min(a->speed, b->speed),
                                !a->is_default + !b->is_default,
                                closeness,
                                a->ordinal == b->ordinal,
                                address_position(local, pair.local) ==
                                    address_position(remote, pair.remote),
                                UINT8_MAX - pair.local - pair.remote,
                                UINT8_MAX - (local->id <= remote->id ? pair.local : pair.remote)};
    uint64_t rank = 0;

    for (size_t i = 0; i < sizeof(criteria); i++) {
        rank = rank << 8 | criteria[i];
    }
    return closeness != UCT_IB_UNREACHABLE ? rank : 0;
}

unsigned uct_rc_list_pairs(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                           uct_rc_pair_t *pairs)
{
    uint64_t ranks[UCT_RC_MAX_PAIRS];
    unsigned count = 0;

    for (uct_rc_pair_t pair = {0}; pair.local < local->port_count; pair.local++) {
        for (pair.remote = 0; pair.remote < remote->port_count; pair.remote++) {
            uint64_t rank = address_rank(local, remote, pair);
            if (rank == 0) {
                continue;
            }

            unsigned place = count++;
            for (; place > 0 && ranks[place - 1] < rank; place--) {
                ranks[place] = ranks[place - 1];
                pairs[place] = pairs[place - 1];
            }
            ranks[place] = rank;
            pairs[place] = pair;
        }
    }
    return count;
}

/* A slower port with the default route is taken for the management network's. */
static bool address_is_worth_striping(const uct_ib_address_t *a, const uct_ib_address_t *b,
                                      size_t first_speed)
{
    return uct_ib_address_closeness(a, b) >= UCT_IB_ROUTED &&
           ucs_min(a->speed, b->speed) +
                   (a->is_default || b->is_default ? 0 : ADDRESS_MAX_SLOWER) >=
               first_speed;
}

static unsigned address_add_paths(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                                  uct_rc_pair_t *pairs, unsigned distinct)
{
    unsigned count = distinct;

    for (unsigned path = 1; path < UCT_IB_MAX_RAILS; path++) {
        for (unsigned i = 0; i < distinct && count < UCT_IB_MAX_RAILS; i++) {
            if (local->ports[pairs[i].local].address.extra_paths >= path ||
                remote->ports[pairs[i].remote].address.extra_paths >= path) {
                pairs[count++] = pairs[i];
            }
        }
    }
    return count;
}

unsigned uct_rc_stripe_pairs(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                             uct_rc_pair_t first, uct_rc_pair_t *pairs)
{
    uct_rc_pair_t all[UCT_RC_MAX_PAIRS];
    unsigned total = uct_rc_list_pairs(local, remote, all);
    size_t speed =
        ucs_min(local->ports[first.local].address.speed, remote->ports[first.remote].address.speed);
    unsigned local_taken = UCS_BIT(first.local);
    unsigned remote_taken = UCS_BIT(first.remote);
    unsigned count = 1;
    bool passed = false;

    /* Pairs that come before `first` have been tried, and have not answered. */
    pairs[0] = first;
    for (const uct_rc_pair_t *pair = all; pair < all + total; pair++) {
        passed |= pair->local == first.local && pair->remote == first.remote;
        if (passed && !(local_taken & UCS_BIT(pair->local)) &&
            !(remote_taken & UCS_BIT(pair->remote)) &&
            address_is_worth_striping(&local->ports[pair->local].address,
                                      &remote->ports[pair->remote].address, speed)) {
            pairs[count++] = *pair;
            local_taken |= UCS_BIT(pair->local);
            remote_taken |= UCS_BIT(pair->remote);
        }
    }
    return address_add_paths(local, remote, pairs, count);
}

unsigned uct_rc_pair_ports(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                           uct_rc_pair_t *pairs)
{
    uct_rc_pair_t all[UCT_RC_MAX_PAIRS];

    return uct_rc_list_pairs(local, remote, all) > 0
               ? uct_rc_stripe_pairs(local, remote, all[0], pairs)
               : 0;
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
    uct_rc_pair_t pairs[UCT_RC_MAX_PAIRS];

    if (!address_is_valid(theirs, length)) {
        return "its address is damaged, or of another version";
    }
    return uct_rc_list_pairs(ours, theirs, pairs) > 0
               ? NULL
               : uct_ib_address_unreachable(&ours->ports[0].address, &theirs->ports[0].address);
}

/* The small fields of a port in the short form. */
typedef union {
    uint8_t bytes[ADDRESS_BITS_SIZE];
    struct {
        uint64_t gid_form : 2;
        uint64_t network : 3;
        uint64_t mtu : 3;
        uint64_t slot : 2;
        uint64_t has_atomics : 1;
        uint64_t has_lid : 1;
        uint64_t has_pkey : 1;  /* other than the default one */
        uint64_t has_plane : 1; /* other than its subnet */
        uint64_t is_default : 1;
        uint64_t is_relaxed : 1;
        uint64_t speed : 6;
        uint64_t extra_paths : 2;
        uint64_t ordinal : 4;
        uint64_t subnet : 7;
        uint64_t max_reads : 5;
    };
} address_bits_t;

_Static_assert(UCT_IB_MAX_RAILS <= 1 << 2, "a slot fits its bits");

static void address_code_port(uct_coder_t *coder, uct_rc_port_address_t *port)
{
    uct_ib_address_t *ib = &port->address;
    address_bits_t bits = {.gid_form = uct_ip_form(ib->gid),
                           .network = ib->network,
                           .mtu = ib->mtu,
                           .slot = port->slot,
                           .has_atomics = port->has_atomics != 0,
                           .has_lid = ib->lid != 0,
                           .has_pkey = ib->pkey != UINT16_MAX,
                           .has_plane = ib->plane != ib->subnet,
                           .is_default = ib->is_default,
                           .is_relaxed = ib->is_relaxed,
                           .speed = ib->speed,
                           .extra_paths = ib->extra_paths,
                           .ordinal = ib->ordinal,
                           .subnet = ib->subnet,
                           .max_reads = ucs_min(port->max_reads, ADDRESS_MAX_READS)};

    uct_code_bytes(coder, bits.bytes, sizeof(bits.bytes));
    uct_code_ip(coder, bits.gid_form, ib->gid);
    ib->lid = bits.has_lid ? (uint16_t)uct_code_fixed(coder, ib->lid, 2) : 0;
    ib->pkey = bits.has_pkey ? (uint16_t)uct_code_fixed(coder, ib->pkey, 2) : UINT16_MAX;
    ib->plane = bits.has_plane ? (uint8_t)uct_code_fixed(coder, ib->plane, 1) : bits.subnet;
    ib->network = bits.network;
    ib->mtu = bits.mtu;
    ib->is_default = bits.is_default;
    ib->is_relaxed = bits.is_relaxed;
    ib->speed = bits.speed;
    ib->extra_paths = bits.extra_paths;
    ib->ordinal = bits.ordinal;
    ib->subnet = bits.subnet;
    port->slot = bits.slot;
    port->has_atomics = bits.has_atomics;
    port->max_reads = bits.max_reads;
    port->ud_qpn = (uint32_t)uct_code_fixed(coder, port->ud_qpn, 3);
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

    address->secret = uct_rc_secret(origin);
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
