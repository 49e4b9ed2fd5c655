/* SPDX-License-Identifier: BSD-3-Clause */

/* Nodes on loopback, and on two simulated hosts with two networks. */
#ifndef TEST_TCP_FIXTURE_H
#define TEST_TCP_FIXTURE_H

#include <tcp/network.h>

#include <fstream>

namespace uct_test
{

/* As if all its timers had run out. */
inline void expire_timers(const Node &node)
{
    std::vector<uct_timer_t *> timers;
    ucs_list_for_each (element, &node.worker()->timers) {
        timers.push_back(reinterpret_cast<uct_timer_t *>(element));
    }
    for (uct_timer_t *timer : timers) {
        uctx_timer_start(node.worker(), timer, 0);
    }
    EXPECT_TRUE(node.arm());
}

class Tcp : public testing::Test, protected Cluster
{
  protected:
    static Transport tcp(const decltype(Transport::settings) &settings = {})
    {
        return {"tcp", "tcp", settings};
    }

    /* Progresses until the node closes the socket, and returns what it sent. */
    std::string read_to_end(const Socket &socket)
    {
        std::string all;
        EXPECT_TRUE(wait([&] { return !socket.read_into(all); }));
        return all;
    }

    tcp_result_t result_of(const Node &node, const tcp_hello_t &hello)
    {
        Socket client = Socket::connected_to(address_of(node).addrs[0]);
        client.write(bytes_of(hello));
        std::string bytes = read_to_end(client);
        tcp_reply_t reply = {};
        EXPECT_EQ(bytes.copy(reinterpret_cast<char *>(&reply), sizeof(reply)), sizeof(reply));
        EXPECT_EQ(uint64_t(reply.reply_secret), 0U);
        return tcp_result_t(reply.result);
    }
};

class TcpHosts : public Tcp
{
  protected:
    void SetUp() override
    {
        if (!network_.made()) {
            GTEST_SKIP() << "cannot make a network namespace";
        }
    }

    /* Host 1 or 2. */
    Node &add_host(int number, const decltype(Transport::settings) &settings = {})
    {
        Transport transport = tcp(settings);
        transport.devices = {number == 1 ? "lo:1a" : "lo:2a", number == 1 ? "lo:1b" : "lo:2b"};
        Node &node = add_node(transport);
        tcp_address_t address = address_of(node);
        address.net_namespace = number;
        memcpy(node.iface->address, &address, sizeof(address));
        node.address = bytes_of(address);
        return node;
    }

    /* The node's address, with other IP addresses ahead of its own. */
    static std::string behind(const std::vector<tcp_ifaddr_t> &extra, const Node &node,
                              bool keep_own = true)
    {
        tcp_address_t address = address_of(node);
        std::vector<tcp_ifaddr_t> addrs = extra;
        addrs.insert(addrs.end(), address.addrs, address.addrs + (keep_own ? address.count : 0));
        std::copy(addrs.begin(), addrs.end(), address.addrs);
        address.count = addrs.size();
        return bytes_of(address);
    }

    /* Has a node connect to a socket that sends `reply`, and returns why the channel failed. */
    std::string reason_after(const std::string &reply)
    {
        Socket server = Socket::listening("192.0.2.9");
        Link &out = add_host(1).link_to(behind({server.addr()}, add_host(2), false));
        out.post(make_message(8, 8));
        std::list<Socket> connections;
        EXPECT_TRUE(wait([&] {
            if (is_readable(server.fd(), 0)) {
                connections.emplace_back(accept(server.fd(), nullptr, nullptr)).write(reply);
                shutdown(connections.back().fd(), SHUT_WR);
            }
            return out.chan == nullptr;
        }));
        EXPECT_EQ(out.end, UCS_ERR_UNREACHABLE);
        EXPECT_EQ(out.sends.back().status, UCS_ERR_UNREACHABLE);
        EXPECT_EQ(connections.size(), reply.empty() ? 4U : 1U);
        return out.reason;
    }

    /* For this test's own network namespace. */
    static bool set_sysctl(const std::string &name, int value)
    {
        return bool(std::ofstream("/proc/sys/net/" + name) << value << std::flush);
    }

  private:
    PrivateNetwork network_{{"lo:1a", "192.0.2.1"},
                            {"lo:2a", "192.0.2.2"},
                            {"lo:1b", "198.51.100.1"},
                            {"lo:2b", "198.51.100.2"}};
};

} // namespace uct_test

#endif
