/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Datagram groups: unreliable multicast. A link is one process's membership of a group through one
 * network interface. Datagrams may be lost, duplicated or reordered, and anybody can send them.
 *
 * A datagram is a header of fixed size and a payload. The two are apart in memory, so that the
 * payload can be on a device. Providers are not components: nothing of them is loaded or opened
 * until a process joins a group.
 */
#ifndef UCT_BASE_GROUP_H
#define UCT_BASE_GROUP_H

#include <uct/api/uct.h>

#include <ucs/config/config.h>
#include <ucs/sys/socket.h>

BEGIN_C_DECLS

enum {
    UCT_GROUP_HEADER = 16,
    UCT_GROUP_MAX_PAYLOAD = 9000,
    UCT_GROUP_BURST = 256, /* the most datagrams of one send */
    UCT_GROUP_MAX_LINKS = 8
};

typedef struct uct_group_provider uct_group_provider_t;

typedef struct {
    const uct_group_provider_t *provider;
    char device[UCT_DEVICE_NAME_MAX];
    double bandwidth; /* of its interface, in bytes a second; uctx_group_join() sets it */
    size_t max_payload;
    size_t capacity; /* how many datagrams the receive buffer holds */
    int fd;          /* after `arm`, readable once a datagram has come */
} uct_group_link_t;

typedef struct {
    const void *header;
    const void *payload;
    size_t length; /* of both; less than UCT_GROUP_HEADER if the datagram is cut short */
    bool on_device;
} uct_datagram_t;

typedef struct {
    const ucs_config_allow_list_t *providers;
    const ucs_config_allow_list_t *devices;
    uint32_t address; /* IPv4, in host order; IPv6 groups end with the same four bytes */
    uint16_t port;
    size_t window; /* how many bytes the receive buffer should hold */
    bool loop;     /* other members may be on this host */
} uct_group_spec_t;

/* A network interface that has an address and can multicast. */
typedef struct {
    const char *name;
    unsigned index;
    ucs_sockaddr_t local;
    ucs_sockaddr_t group;
} uct_group_netif_t;

struct uct_group_provider {
    const char *name;
    bool uses_sockets; /* its datagrams pass through the kernel */

    /* Logs a failure at the diag level at most, since another link may work. */
    ucs_status_t (*join)(const uct_group_spec_t *spec, const uct_group_netif_t *netif,
                         uct_group_link_t **link_p);
    /* UCS_INPROGRESS until the join has ended. NULL if `join` leaves nothing to wait for. */
    ucs_status_t (*joined)(uct_group_link_t *link);
    void (*leave)(uct_group_link_t *link);

    /*
     * Cuts `data` into at most UCT_GROUP_BURST payloads of `size` bytes, of which the last may be
     * shorter, and sends each behind its header. Returns how many it took; those that it failed to
     * send count as lost. It has copied them, unless they are in the memory of `send_from`.
     */
    size_t (*send)(uct_group_link_t *link, const void *headers, const void *data, size_t length,
                   size_t size);
    /* False if none has arrived. It is valid until `release` or, without that, the next call. */
    bool (*receive)(uct_group_link_t *link, uct_datagram_t *datagram);
    /* Prepares `fd`. False if a datagram may be waiting already. */
    bool (*arm)(uct_group_link_t *link);

    /* The rest is NULL unless the adapter may be able to reach device memory. */

    /* Frees all datagrams but the latest. Holding `capacity` of them may cause loss. */
    void (*release)(uct_group_link_t *link);
    /* All sends are from this device memory, until NULL ends that and waits for them. */
    ucs_status_t (*send_from)(uct_group_link_t *link, void *address, size_t length);
    /* Registers a device buffer for twice `capacity` payloads of `size` bytes. Only once. */
    ucs_status_t (*add_device_buffer)(uct_group_link_t *link, void *address, size_t size);
    /* From now on receives payloads into that buffer, contiguously, or into host memory again. */
    ucs_status_t (*use_device_buffer)(uct_group_link_t *link, bool on_device);
};

/* Checks the providers, and draws the address from a range such as 239.192.0.0/14. Logs errors. */
bool uctx_group_prepare(uct_group_spec_t *spec, const char *addresses, uint64_t secret);

/* Joins wherever the spec allows, and returns the number of links. The best comes first. */
unsigned uctx_group_join(const uct_group_spec_t *spec,
                         uct_group_link_t *links[UCT_GROUP_MAX_LINKS]);

END_C_DECLS

#endif
