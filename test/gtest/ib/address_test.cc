/* SPDX-License-Identifier: BSD-3-Clause */

/* The short form of rc's addresses, for ports that exist only as their addresses. */
#include <uct/base/chan.h>
#include <uct/ib/base/route.h>
extern "C" {
#include <uct/ib/rc/address.h>
}

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <vector>

namespace
{

using Bytes = std::vector<uint8_t>;

uct_rc_port_address_t port(const char *gid, uint16_t lid, uint16_t pkey, uint8_t network,
                           uint8_t slot)
{
    uct_rc_port_address_t made = {{{},
                                   lid,
                                   pkey,
                                   network,
                                   IBV_MTU_4096,
                                   slot == 1,
                                   slot != 1,
                                   63,
                                   slot,
                                   15,
                                   127,
                                   uint8_t(slot == 3 ? 48 : 127)},
                                  0xfedcba,
                                  slot,
                                  31,
                                  slot == 0,
                                  0xf1234567,
                                  0x7ffff7dd1000};
    EXPECT_EQ(inet_pton(AF_INET6, gid, made.address.gid), 1);
    return made;
}

const uct_origin_t origin = {{1, 2}, 0, 0, 0};

const uct_rc_address_t four_ports = {
    0,
    uct_rc_secret(&origin),
    UCT_RC_VERSION,
    200,
    4,
    {port("::ffff:10.0.0.1", 0, 0xffff, UCT_IB_NETWORK_ROCE_IPV4, 0),
     port("fe80::2:c903:1:2", 49151, 0xffff, UCT_IB_NETWORK_IB, 1),
     port("fec0::7", 7, 0x8001, UCT_IB_NETWORK_IB, 2),
     port("2001:db8::1", 0, 0xffff, UCT_IB_NETWORK_ROCE_IPV6, 3)}};

Bytes shorten(uct_rc_address_t address, uint8_t port_count)
{
    Bytes bytes(UCT_ADDRESS_MAX);
    uct_coder_t coder = {bytes.data(), bytes.data() + bytes.size(), false};

    address.port_count = port_count;
    uct_rc_code_address(&coder, &origin, &address);
    bytes.resize(bytes.size() - uct_coder_room(&coder));
    return bytes;
}

bool read(Bytes bytes, uct_rc_address_t *address)
{
    uct_coder_t coder = {bytes.data(), bytes.data() + bytes.size(), true};

    *address = {};
    uct_rc_code_address(&coder, &origin, address);
    return coder.next != nullptr;
}

TEST(RcAddress, ShortFormKeepsEveryField)
{
    uct_rc_address_t got;

    ASSERT_TRUE(read(shorten(four_ports, 4), &got));
    EXPECT_EQ(memcmp(&got, &four_ports, sizeof(got)), 0);
    EXPECT_EQ(shorten(four_ports, 1).size(), 2U + 23);
    EXPECT_EQ(shorten(four_ports, 2).size(), 2U + 23 + 29);
}

TEST(RcAddress, HalfAPortOrOneTooManyIsRefused)
{
    const Bytes one = shorten(four_ports, 1);
    Bytes bytes = shorten(four_ports, 4);
    uct_rc_address_t got;

    EXPECT_FALSE(read(Bytes(bytes.begin(), bytes.end() - 1), &got));
    bytes.insert(bytes.end(), one.begin() + 2, one.end());
    EXPECT_FALSE(read(bytes, &got));
}

} // namespace
