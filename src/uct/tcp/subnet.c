/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Whether to bind sockets to an interface that shares its subnet with another.
 *
 * A bound socket receives only from its interface. By default Linux answers ARP for any address on
 * any interface, so a peer may at any time begin to send to the other one, which resets the
 * connection. That cannot happen under strict ARP settings, over IPv6, or if the two interfaces are
 * on separate switches. They are known not to be once both have heard from one neighbour.
 */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/type/text.h>

#include <arpa/inet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static long tcp_ipv4_setting(const char *device, const char *name)
{
    char path[96], text[16];

    snprintf(path, sizeof(path), "/proc/sys/net/ipv4/conf/%s/%s", device, name);
    return ucs_text_from_file(path, "", text, sizeof(text)) ? strtol(text, NULL, 10) : 0;
}

/* Whether the device keeps other devices' addresses out of its ARP replies and requests. */
static bool tcp_arp_is_strict(const char *device)
{
    long ignore =
        ucs_max(tcp_ipv4_setting("all", "arp_ignore"), tcp_ipv4_setting(device, "arp_ignore"));
    long announce =
        ucs_max(tcp_ipv4_setting("all", "arp_announce"), tcp_ipv4_setting(device, "arp_announce"));

    return (ignore == 1 || ignore == 2) && announce == 2;
}

static bool tcp_find_neighbour(int fd, const char *device, const char *ip, struct arpreq *entry)
{
    ucs_sockaddr_t address = {.v4.sin_family = AF_INET};
    bool valid = inet_pton(AF_INET, ip, &address.v4.sin_addr) == 1;

    *entry = (struct arpreq){.arp_pa = address.any};
    snprintf(entry->arp_dev, sizeof(entry->arp_dev), "%s", device);
    return valid && ioctl(fd, SIOCGARP, entry) == 0 && (entry->arp_flags & ATF_COM);
}

static bool tcp_share_a_neighbour(const char *device, const char *other)
{
    FILE *table = fopen("/proc/thread-self/net/arp", "re");
    if (table == NULL) {
        return false;
    }

    int fd = ucs_socket_open(AF_INET);
    char ip[INET_ADDRSTRLEN];
    struct arpreq here, there;
    bool shared = false;
    while (!shared && fscanf(table, "%15s%*[^\n]", ip) == 1) {
        shared =
            tcp_find_neighbour(fd, device, ip, &here) &&
            tcp_find_neighbour(fd, other, ip, &there) &&
            memcmp(here.arp_ha.sa_data, there.arp_ha.sa_data, sizeof(here.arp_ha.sa_data)) == 0;
    }
    if (fd >= 0) {
        close(fd);
    }
    fclose(table);
    return shared;
}

bool tcp_arp_may_divert(unsigned index, unsigned other_index)
{
    char device[IF_NAMESIZE], other[IF_NAMESIZE];

    if (if_indextoname(index, device) == NULL || if_indextoname(other_index, other) == NULL ||
        tcp_arp_is_strict(other) || !tcp_share_a_neighbour(device, other)) {
        return false;
    }
    ucs_diag("tcp: not binding to %s, since ARP may move its address to %s (set "
             "net.ipv4.conf.all.arp_ignore=1 and arp_announce=2)",
             device, other);
    return true;
}
