/* SPDX-License-Identifier: BSD-3-Clause */

/* The providers of datagram groups, and the interfaces on which they can join one. */
#include <uct/base/group.h>
#include <uct/base/module.h>

#include <ucs/datastruct/hash.h>
#include <ucs/log/log.h>
#include <ucs/sys/math.h>

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const uct_group_provider_t uct_udp_provider;

static const uct_group_provider_t *group_ud_provider(const uct_group_spec_t *spec)
{
    bool wanted = ucs_config_allows(spec->providers, "ud") &&
                  access("/sys/class/infiniband_verbs/abi_version", F_OK) == 0;
    const uct_module_t *module = wanted ? uct_module_load("ud") : NULL;

    return module != NULL ? module->group_provider : NULL;
}

static bool group_entry_is(const struct ifaddrs *entry, int family)
{
    unsigned working = IFF_UP | IFF_RUNNING | IFF_MULTICAST;

    return entry->ifa_addr != NULL && entry->ifa_addr->sa_family == family &&
           (entry->ifa_flags & working) == working;
}

/* An interface is used through its first IPv4 address, or failing that its first IPv6 address. */
static const struct ifaddrs *group_chosen_entry(const struct ifaddrs *entries, const char *name)
{
    const struct ifaddrs *chosen = NULL;

    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        if (strcmp(entry->ifa_name, name) != 0) {
            continue;
        }
        if (group_entry_is(entry, AF_INET)) {
            return entry;
        }
        if (chosen == NULL && group_entry_is(entry, AF_INET6)) {
            chosen = entry;
        }
    }
    return chosen;
}

static uct_group_netif_t group_netif(const uct_group_spec_t *spec, const struct ifaddrs *entry)
{
    uct_group_netif_t netif = {.name = entry->ifa_name, .index = if_nametoindex(entry->ifa_name)};
    uint32_t address = htonl(spec->address);

    memcpy(&netif.local, entry->ifa_addr, ucs_sockaddr_length(entry->ifa_addr));
    if (entry->ifa_addr->sa_family == AF_INET) {
        netif.group.v4 = (struct sockaddr_in){
            .sin_family = AF_INET, .sin_port = htons(spec->port), .sin_addr.s_addr = address};
    } else {
        /* ff12::/16 is for transient groups that stay on the link. */
        netif.group.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6,
                                               .sin6_port = htons(spec->port),
                                               .sin6_addr.s6_addr = {0xff, 0x12},
                                               .sin6_scope_id = netif.index};
        memcpy(&netif.group.v6.sin6_addr.s6_addr[12], &address, sizeof(address));
    }
    return netif;
}

/* Where no speed is known, 10 Gb/s is assumed, as tcp does. */
static double group_bandwidth(const char *name)
{
    size_t megabits = ucs_netif_megabits(name);

    return (double)(megabits != 0 ? megabits : 10000) * 1e6 / 8;
}

/* Adds a link to those in [first, count), behind all that are at least as fast. */
static void group_insert(uct_group_link_t **links, unsigned first, unsigned count,
                         uct_group_link_t *link)
{
    for (; count > first && links[count - 1]->bandwidth < link->bandwidth; count--) {
        links[count] = links[count - 1];
    }
    links[count] = link;
}

static unsigned group_join_with(const uct_group_provider_t *provider, const uct_group_spec_t *spec,
                                const struct ifaddrs *entries, uct_group_link_t **links,
                                unsigned count)
{
    if (provider == NULL || !ucs_config_allows(spec->providers, provider->name)) {
        return count;
    }

    unsigned first = count;
    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        if (entry != group_chosen_entry(entries, entry->ifa_name)) {
            continue;
        }
        if (count == UCT_GROUP_MAX_LINKS) {
            ucs_diag("%s: multicast leaves out %s and those after it, since at most %d devices are "
                     "tried (choose with UCX_NET_DEVICES)",
                     provider->name, entry->ifa_name, UCT_GROUP_MAX_LINKS);
            break;
        }

        uct_group_netif_t netif = group_netif(spec, entry);
        uct_group_link_t *link;
        if (provider->join(spec, &netif, &link) == UCS_OK) {
            link->bandwidth = group_bandwidth(netif.name);
            group_insert(links, first, count++, link);
        }
    }
    return count;
}

static bool group_choose_address(const char *range, uint64_t secret, uint32_t *address_p)
{
    char text[INET_ADDRSTRLEN] = "", digits[3] = "32";
    struct in_addr base;
    int end = 0;

    sscanf(range, "%15[0-9.]%n/%2[0-9]%n", text, &end, digits, &end);
    unsigned long prefix = strtoul(digits, NULL, 10);
    if (range[end] != '\0' || inet_pton(AF_INET, text, &base) != 1 || prefix < 4 || prefix > 32 ||
        !IN_MULTICAST(ntohl(base.s_addr))) {
        ucs_setting_error(
            "invalid UCX_MCAST_ADDRESSES: '%s' is no range of IPv4 multicast addresses, such "
            "as 239.192.0.0/14",
            range);
        return false;
    }

    uint32_t free_bits = (uint32_t)UCS_MASK(32 - prefix);
    *address_p = (ntohl(base.s_addr) & ~free_bits) | ((uint32_t)ucs_hash_mix(secret) & free_bits);
    return true;
}

static bool group_check_providers(const ucs_config_names_array_t *list)
{
    for (unsigned i = 0; i < list->count; i++) {
        if (strcmp(list->names[i], "ud") != 0 && strcmp(list->names[i], "udp") != 0) {
            ucs_setting_error("invalid UCX_MCAST_TLS: '%s' is neither ud nor udp", list->names[i]);
            return false;
        }
    }
    return true;
}

bool uctx_group_prepare(uct_group_spec_t *spec, const char *addresses, uint64_t secret)
{
    return group_check_providers(&spec->providers->array) &&
           group_choose_address(addresses, secret, &spec->address);
}

unsigned uctx_group_join(const uct_group_spec_t *spec, uct_group_link_t *links[UCT_GROUP_MAX_LINKS])
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0) {
        ucs_diag("multicast: cannot list the network interfaces: %m");
        return 0;
    }

    unsigned count = group_join_with(group_ud_provider(spec), spec, entries, links, 0);
    count = group_join_with(&uct_udp_provider, spec, entries, links, count);
    freeifaddrs(entries);
    return count;
}
