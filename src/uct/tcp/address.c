/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The short form of an interface's address: the version, and then for each IP address a byte of
 * flags, the IP address, and those fields that the flags do not imply.
 */
#include <uct/tcp/tcp.h>

/* Above the form of the IP address. */
enum {
    TCP_ADDR_SAME_DEVICE = 1 << 2, /* as the one before; otherwise the next number */
    TCP_ADDR_SAME_PORT = 1 << 3,
    TCP_ADDR_SAME_SPEED = 1 << 4,
    TCP_ADDR_USUAL_PREFIX = 1 << 5,
    TCP_ADDR_FAR = 1 << 6
};

static const uint8_t tcp_usual_prefixes[] = {
    [UCT_IP_WHOLE] = 64, [UCT_IP_LINK_LOCAL] = 64, [UCT_IP_V4] = 120, [UCT_IP_LOCALHOST] = 104};

void tcp_address_derive(tcp_address_t *address, const uct_origin_t *origin)
{
    address->hello_secret = uct_origin_secret(origin, "tcp hello");
    address->reply_secret = uct_origin_secret(origin, "tcp reply");
    address->net_namespace = origin->net_namespace;
}

static unsigned tcp_ifaddr_flags(const tcp_ifaddr_t *addr, const tcp_ifaddr_t *before)
{
    unsigned form = uct_ip_form(addr->ip);

    return form | (addr->device == before->device ? TCP_ADDR_SAME_DEVICE : 0) |
           (addr->port == before->port ? TCP_ADDR_SAME_PORT : 0) |
           (addr->speed == before->speed ? TCP_ADDR_SAME_SPEED : 0) |
           (addr->prefix == tcp_usual_prefixes[form] ? TCP_ADDR_USUAL_PREFIX : 0) |
           (addr->far ? TCP_ADDR_FAR : 0);
}

static void tcp_code_ifaddr(uct_coder_t *coder, tcp_ifaddr_t *addr, const tcp_ifaddr_t *before)
{
    unsigned flags = (unsigned)uct_code_fixed(coder, tcp_ifaddr_flags(addr, before), 1);
    unsigned form = flags & UCT_IP_FORM_MASK;

    uct_code_ip(coder, form, addr->ip);
    addr->port =
        flags & TCP_ADDR_SAME_PORT ? before->port : (uint16_t)uct_code_fixed(coder, addr->port, 2);
    addr->speed =
        flags & TCP_ADDR_SAME_SPEED ? before->speed : (uint16_t)uct_code_number(coder, addr->speed);
    addr->prefix = flags & TCP_ADDR_USUAL_PREFIX ? tcp_usual_prefixes[form]
                                                 : (uint8_t)uct_code_fixed(coder, addr->prefix, 1);
    addr->far = (flags & TCP_ADDR_FAR) != 0;
    if (coder->reads) {
        addr->device = (uint8_t)(before->device + !(flags & TCP_ADDR_SAME_DEVICE));
    }
}

size_t tcp_code_address(uct_coder_t *coder, const uct_origin_t *origin, void *bytes)
{
    static const tcp_ifaddr_t none;
    tcp_address_t *address = bytes;
    unsigned count = 0;

    address->version = (uint8_t)uct_code_fixed(coder, address->version, 1);
    if (address->version != TCP_VERSION) {
        return tcp_address_length(0);
    }

    tcp_address_derive(address, origin);
    for (; uct_code_more(coder, count < address->count); count++) {
        if (count == TCP_MAX_ADDRS) {
            uct_coder_fail(coder);
            break;
        }
        tcp_code_ifaddr(coder, &address->addrs[count],
                        count > 0 ? &address->addrs[count - 1] : &none);
    }
    address->count = (uint8_t)count;
    return tcp_address_length(count);
}
