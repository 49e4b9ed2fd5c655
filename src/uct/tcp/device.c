/* SPDX-License-Identifier: BSD-3-Clause */

/* The network interfaces, and their addresses. */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/sys/devices.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/topology.h>

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

ucs_status_t tcp_report_open_error(int error, const char *doing)
{
    ucs_status_t status = ucs_status_from_errno(error);
    bool exhausted = status == UCS_ERR_NO_MEMORY || status == UCS_ERR_EXCEEDS_LIMIT;

    ucs_log(exhausted ? UCS_LOG_LEVEL_ERROR : UCS_LOG_LEVEL_DIAG, "tcp: cannot %s: %s", doing,
            ucs_errno_advice(error));
    return exhausted ? status : UCS_ERR_UNSUPPORTED;
}

/* A link-local IPv6 address is useless to a peer, which does not know its scope id. */
static bool tcp_entry_is_usable(const struct ifaddrs *entry)
{
    const ucs_sockaddr_t *address = (const ucs_sockaddr_t *)entry->ifa_addr;
    unsigned working = IFF_UP | IFF_RUNNING;

    if (address == NULL || (entry->ifa_flags & working) != working) {
        return false;
    }
    return address->any.sa_family == AF_INET ||
           (address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

static bool tcp_devices_have(const uct_tl_resource_desc_t *devices, unsigned count,
                             const char *name)
{
    for (unsigned i = 0; i < count; i++) {
        if (strcmp(devices[i].dev_name, name) == 0) {
            return true;
        }
    }
    return false;
}

ucs_status_t tcp_query_devices(const ucs_config_allow_list_t *wanted,
                               uct_tl_resource_desc_t **devices_p, unsigned *count_p)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0) {
        ucs_status_t status = tcp_report_open_error(errno, "list the network interfaces");
        if (status != UCS_ERR_UNSUPPORTED) {
            return status;
        }
        entries = NULL;
    }

    unsigned limit = 1, count = 0;
    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        limit += tcp_entry_is_usable(entry);
    }

    uct_tl_resource_desc_t *devices = calloc(limit, sizeof(*devices));
    for (const struct ifaddrs *entry = entries; entry != NULL && devices != NULL;
         entry = entry->ifa_next) {
        if (tcp_entry_is_usable(entry) && !tcp_devices_have(devices, count, entry->ifa_name)) {
            uct_tl_resource_desc_t *device = &devices[count++];
            *device = (uct_tl_resource_desc_t){
                .tl_name = "tcp",
                .dev_type = UCT_DEVICE_TYPE_NET,
                .sys_device = ucs_topo_device_index("/sys/class/net", entry->ifa_name)};
            snprintf(device->dev_name, sizeof(device->dev_name), "%s", entry->ifa_name);
        }
    }
    freeifaddrs(entries);
    if (devices == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *devices_p = devices;
    *count_p = count;
    return UCS_OK;
}

/*
 * The families that UCX_TCP_AF_PRIO allows, in its order; AF_UNSPEC where there is none. A list
 * that has only wrong names is ignored.
 */
static void tcp_families(const ucs_config_allow_list_t *list, int families[2])
{
    const char *first = NULL;

    for (unsigned i = 0; i < list->array.count; i++) {
        const char *name = list->array.names[i];
        if (strcmp(name, "inet") != 0 && strcmp(name, "inet6") != 0) {
            ucs_setting_warn("UCX_TCP_AF_PRIO: ignoring '%s'; accepted are inet and inet6", name);
        } else if (first == NULL) {
            first = name;
        }
    }

    bool v6_first = first != NULL && strcmp(first, "inet6") == 0;
    bool ignored = first == NULL && list->array.count > 0;
    families[v6_first] = ignored || ucs_config_allows(list, "inet") ? AF_INET : AF_UNSPEC;
    families[!v6_first] = ignored || ucs_config_allows(list, "inet6") ? AF_INET6 : AF_UNSPEC;
}

static uint16_t tcp_device_speed(const char *name)
{
    return (uint16_t)ucs_min(ucs_div_round_up(ucs_netif_megabits(name), 100), UINT16_MAX);
}

static bool tcp_device_addr(const struct ifaddrs *entries, const char *name, int family,
                            tcp_ifaddr_t *addr)
{
    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        if (!tcp_entry_is_usable(entry) || entry->ifa_addr->sa_family != family ||
            strcmp(entry->ifa_name, name) != 0) {
            continue;
        }

        tcp_ifaddr_t mask = {0};
        tcp_ifaddr_set(&mask, (const ucs_sockaddr_t *)entry->ifa_netmask);
        tcp_ifaddr_set(addr, (const ucs_sockaddr_t *)entry->ifa_addr);
        addr->prefix = family == AF_INET ? 80 : 0; /* the zeros that begin a mapped address */
        for (size_t i = 0; i < sizeof(mask.ip); i++) {
            addr->prefix += __builtin_popcount(mask.ip[i]);
        }
        return true;
    }
    return false;
}

/* One address of each family, except that one is enough for loopback. */
static unsigned tcp_device_addrs(const struct ifaddrs *entries, const uct_iface_spec_t *spec,
                                 unsigned device, const int families[2], tcp_ifaddr_t addrs[2])
{
    const char *name = spec->devices[device].dev_name;
    unsigned count = 0;

    for (int i = 0; i < 2; i++) {
        tcp_ifaddr_t *addr = &addrs[count];
        *addr = (tcp_ifaddr_t){.device = (uint8_t)device};
        if (!tcp_device_addr(entries, name, families[i], addr)) {
            continue;
        }
        count++;
        if (tcp_ifaddr_is_loopback(addr)) {
            break;
        }
        addr->speed = count == 1 ? tcp_device_speed(name) : addrs[0].speed;
        addr->far = count == 1 ? ucs_topology_netif_is_far("", name) : addrs[0].far;
    }
    return count;
}

/* See tcp_local_addr_t. An interface that UCX_NET_DEVICES excludes still attracts the traffic. */
static int tcp_device_pin(const tcp_config_t *config, const struct ifaddrs *entries,
                          const char *name, const tcp_ifaddr_t *addr)
{
    unsigned pin = 0;

    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next) {
        tcp_ifaddr_t other;
        if (!tcp_entry_is_usable(entry) || strcmp(entry->ifa_name, name) == 0) {
            continue;
        }

        tcp_ifaddr_set(&other, (const ucs_sockaddr_t *)entry->ifa_addr);
        unsigned index = tcp_subnet_holds(addr, &other) ? if_nametoindex(name) : 0;
        unsigned other_index = index != 0 ? if_nametoindex(entry->ifa_name) : 0;
        if (index == other_index) {
            continue;
        }
        if (config->bind_device == TCP_BIND_NO ||
            (config->bind_device == TCP_BIND_AUTO && entry->ifa_addr->sa_family == AF_INET &&
             tcp_arp_may_divert(index, other_index))) {
            return 0;
        }
        pin = index;
    }
    return (int)pin;
}

ucs_status_t tcp_find_addrs(const uct_iface_spec_t *spec, tcp_local_addr_t *addrs,
                            unsigned *count_p)
{
    const tcp_config_t *config = spec->config;
    int families[2];
    tcp_families(&config->families, families);

    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0) {
        return tcp_report_open_error(errno, "list the network interfaces");
    }

    unsigned count = 0;
    for (unsigned device = 0; device < spec->device_count; device++) {
        tcp_ifaddr_t found[2];
        unsigned more = tcp_device_addrs(entries, spec, device, families, found);
        if (count + more > TCP_MAX_ADDRS) {
            ucs_diag("tcp: leaving out %s, since at most %d addresses are used (choose with "
                     "UCX_NET_DEVICES)",
                     spec->devices[device].dev_name, TCP_MAX_ADDRS);
            continue;
        }
        for (unsigned i = 0; i < more; i++) {
            const char *name = spec->devices[device].dev_name;
            addrs[count++] =
                (tcp_local_addr_t){found[i], tcp_device_pin(config, entries, name, &found[i])};
        }
    }
    freeifaddrs(entries);
    *count_p = count;
    return UCS_OK;
}
