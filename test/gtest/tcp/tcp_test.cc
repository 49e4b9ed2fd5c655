/* SPDX-License-Identifier: BSD-3-Clause */

/* What is particular to tcp. The contract of channels is tested in test/gtest/uct. */
#include <common/log_capture.h>
#include <tcp/fixture.h>

#include <random>

namespace uct_test
{
namespace
{

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/* ---- Routes ---- */

struct Interface {
    const char *ip;
    unsigned prefix;
    unsigned speed = 0;
};

tcp_address_t host(uint64_t net_namespace, const std::vector<Interface> &interfaces)
{
    tcp_address_t address = {};
    address.version = TCP_VERSION;
    address.net_namespace = net_namespace;
    for (const Interface &interface : interfaces) {
        tcp_ifaddr_t addr = addr_at(interface.ip, 1);
        addr.prefix = interface.prefix + (strchr(interface.ip, ':') != nullptr ? 0 : 96);
        addr.speed = interface.speed;
        addr.device = address.count;
        address.addrs[address.count++] = addr;
    }
    return address;
}

std::vector<tcp_route_t> routes(const tcp_address_t &local, const tcp_address_t &remote)
{
    std::vector<tcp_route_t> all(TCP_MAX_ADDRS);
    all.resize(tcp_routes_plan(&local, &remote, all.data()));
    return all;
}

std::vector<std::string> plan(const tcp_address_t &local, const tcp_address_t &remote)
{
    std::vector<std::string> targets;
    for (const tcp_route_t &route : routes(local, remote)) {
        targets.push_back(text_of(route.to));
    }
    return targets;
}

TEST(TcpRoutes, WithinANamespaceLoopbackIsPreferred)
{
    tcp_address_t both = host(1, {{"10.0.0.1", 24}, {"127.0.0.1", 8}});
    EXPECT_THAT(plan(both, both), ElementsAre("127.0.0.1:1"));
    EXPECT_THAT(plan(both, host(1, {{"10.0.0.1", 24}})), ElementsAre("10.0.0.1:1"));
}

TEST(TcpRoutes, ASharedSubnetComesFirstAndThenSpeed)
{
    tcp_address_t local = host(1, {{"10.0.0.1", 23, 10}, {"2001:db8::1", 64, 1000}});
    tcp_address_t remote = host(2, {{"127.0.0.1", 8},
                                    {"10.0.2.2", 23, 2000},
                                    {"10.0.1.2", 23, 1000},
                                    {"2001:db8::2", 64, 100}});
    EXPECT_THAT(plan(local, remote), ElementsAre("[2001:db8::2]:1", "10.0.1.2:1", "10.0.2.2:1"));
}

TEST(TcpRoutes, AmongEqualsTheNearInterfaceComesFirst)
{
    tcp_address_t local = host(1, {{"10.0.0.1", 24, 100}, {"10.1.0.1", 24, 100}});
    tcp_address_t remote = host(2, {{"10.0.0.2", 24, 100}, {"10.1.0.2", 24, 100}});

    remote.addrs[0].far = 1;
    EXPECT_THAT(plan(local, remote), ElementsAre("10.1.0.2:1", "10.0.0.2:1"));
    local.addrs[1].far = 1;
    EXPECT_THAT(plan(local, remote), ElementsAre("10.0.0.2:1", "10.1.0.2:1"));
    local.addrs[0].speed = 10;
    EXPECT_THAT(plan(local, remote), ElementsAre("10.1.0.2:1", "10.0.0.2:1"));
}

TEST(TcpRoutes, SocketsFollowTheSpeed)
{
    for (auto [speed, sockets] : {std::pair{0U, 1U}, {100, 1}, {250, 3}, {4000, 8}}) {
        const tcp_route_t route = {{}, nullptr, speed};
        EXPECT_EQ(tcp_route_sockets(&route), sockets) << speed;
    }
}

TEST(TcpRoutes, AnAddressOfThisHostIsTheLastResort)
{
    tcp_address_t local = host(1, {{"172.17.0.1", 16}, {"10.0.0.1", 24}});
    EXPECT_THAT(plan(local, host(2, {{"172.17.0.1", 16}, {"10.9.0.2", 24}})),
                ElementsAre("10.9.0.2:1"));
    EXPECT_THAT(plan(local, host(2, {{"172.17.0.1", 16}})), ElementsAre("172.17.0.1:1"));
}

TEST(TcpRoutes, ARailNeedsInterfacesOfItsOwnAndEnoughSpeed)
{
    tcp_address_t local =
        host(1, {{"10.0.0.1", 24, 100}, {"10.0.0.11", 24, 100}, {"10.1.0.1", 24, 10}});
    std::vector<tcp_route_t> all = routes(local, host(2, {{"10.0.0.2", 24, 100},
                                                          {"10.0.0.12", 24, 100},
                                                          {"10.1.0.2", 24, 100},
                                                          {"10.2.0.2", 24, 100}}));
    EXPECT_FALSE(tcp_route_complements(&all.at(0), &all.at(0)));
    EXPECT_TRUE(tcp_route_complements(&all.at(1), &all.at(0)));
    EXPECT_FALSE(tcp_route_complements(&all.at(2), &all.at(0)));
    EXPECT_FALSE(tcp_route_complements(&all.at(3), &all.at(0)));
}

TEST(TcpRoutes, UnreachableSaysWhy)
{
    tcp_address_t local = host(1, {{"127.0.0.1", 8}, {"10.0.0.1", 24}});
    tcp_address_t remote = host(2, {{"127.0.0.1", 8}, {"2001:db8::2", 64}});
    EXPECT_THAT(tcp_unreachable(&local, &remote, sizeof(remote)), HasSubstr("UCX_NET_DEVICES"));
    EXPECT_THAT(tcp_unreachable(&local, &remote, tcp_address_length(1)), HasSubstr("damaged"));
    remote.version++;
    EXPECT_THAT(tcp_unreachable(&local, &remote, sizeof(remote)), HasSubstr("version"));
}

/* ---- On loopback ---- */

/* Records messages through a sink of `step` bytes at a time, and may pause at every callback. */
struct PausingReader {
    PausingReader(Link &link, size_t step, const std::function<bool()> &pauses)
        : link_(link), step_(step), pauses_(pauses)
    {
        link.on_message = [this](const uct_arrival_t &arrival) { on_message(arrival); };
        link.on_sink_done = [this] { advance(); };
    }

    /* Also resumes the channel. */
    bool has(size_t count) const
    {
        if (link_.chan != nullptr) {
            uctx_chan_resume(link_.chan);
        }
        return link_.received.size() >= count || link_.chan == nullptr;
    }

  private:
    void on_message(const uct_arrival_t &arrival)
    {
        message_ = {arrival.id,
                    {static_cast<const char *>(arrival.header), arrival.header_length},
                    std::string(arrival.length, '\0')};
        link_.chan->sink.remaining = arrival.length;
        advance();
        uctx_chan_receive(link_.chan, arrival.body, arrival.available);
    }

    void advance()
    {
        uct_sink_t &sink = link_.chan->sink;

        EXPECT_FALSE(link_.chan->paused);
        if (sink.remaining == 0) {
            link_.received.push_back(message_);
        } else {
            sink.dest = message_.body.data() + message_.body.size() - sink.remaining;
            sink.room = std::min(step_, sink.remaining);
        }
        if (pauses_()) {
            uctx_chan_pause(link_.chan);
        }
    }

    Link &link_;
    size_t step_;
    std::function<bool()> pauses_;
    Message message_;
};

/* How many bytes the channel has taken from the kernel and not delivered. */
size_t bytes_held(const Link &link)
{
    size_t bytes = link.chan->unread != nullptr ? link.chan->unread_length : 0;
    ucs_list_for_each (element, &tcp_chan(link.chan)->links) {
        bytes += tcp_link_at(element)->stash_length;
    }
    return bytes;
}

TEST_F(Tcp, ABadHelloIsRejectedBeforeAnyByteIsInterpreted)
{
    Node &node = add_node(tcp());
    Socket browser = Socket::connected_to(address_of(node).addrs[0]);
    browser.write("GET / HTTP/1.0\r\n\r\n");
    EXPECT_EQ(read_to_end(browser), "");

    tcp_hello_t hello = hello_for(node);
    hello.hello_secret++;
    EXPECT_EQ(result_of(node, hello), TCP_WRONG_SECRET);
    hello = hello_for(node);
    hello.preamble.version++;
    EXPECT_EQ(result_of(node, hello), TCP_WRONG_VERSION);
    hello = hello_for(node);
    hello.dst_epoch = 7;
    EXPECT_EQ(result_of(node, hello), TCP_STALE);
    EXPECT_TRUE(node.links.empty());
}

TEST_F(Tcp, UnidentifiedConnectionsAreLimitedAndKeepNobodyOut)
{
    Node &node = add_node(tcp());
    Node &honest = add_node(tcp());
    const uct_acceptor_t &acceptor =
        reinterpret_cast<tcp_iface_t *>(node.iface)->listeners[0].acceptor;
    std::list<Socket> clients;

    for (int i = 0; i <= UCT_ACCEPTOR_MAX_UNIDENTIFIED; i++) {
        clients.push_back(Socket::connected_to(address_of(node).addrs[0]));
        clients.back().write(bytes_of(hello_for(node)).substr(0, 10));
    }
    EXPECT_EQ(read_to_end(clients.front()), "");
    EXPECT_EQ(acceptor.unidentified_count, UCT_ACCEPTOR_MAX_UNIDENTIFIED);
    EXPECT_TRUE(node.links.empty());
    exchange(honest.link_to(node.address), node.link_to(honest.address));
}

TEST_F(Tcp, InputMayComeByteByByte)
{
    Node &node = add_node(tcp());
    Socket client = Socket::connected_to(address_of(node).addrs[0]);
    Message message = make_message(5, 9, 3);

    for (char byte : opening_for(node) + frame(3, 5, 9) + message.header + message.body) {
        client.write({byte});
        repeat_for(2e-4, [&] { node.progress(); });
    }
    ASSERT_TRUE(wait([&] { return !node.links.empty() && !node.links.back().received.empty(); }));
    EXPECT_THAT(node.links.back().received, ElementsAre(message));
}

TEST_F(Tcp, ABadFrameClosesOnlyItsOwnConnection)
{
    Node &node = add_node(tcp());
    Node &honest = add_node(tcp());
    Link &in = node.link_to(honest.address);
    Link &out = honest.link_to(node.address);
    exchange(out, in);
    node.on_link = [](Link &link) { link.on_message = [](const uct_arrival_t &) {}; };

    const std::string striped = frame(TCP_FRAME_YIELD, 0, 10);
    const std::pair<std::string, const char *> bad_frames[] = {
        {frame(0, UCT_CHAN_MAX_HEADER + 1, 0), "damaged"},
        {frame(63, 0, 0), "damaged"},
        {frame(TCP_KIND_NOP | TCP_FRAME_YIELD, 0, 1), "damaged"},
        {striped + frame(TCP_KIND_TURN, 1, 11), "does not fit"},
        {striped + frame(TCP_KIND_TURN, 1, 0), "does not fit"},
        {striped + frame(0, 0, 0), "out of turn"},
        {striped + frame(TCP_KIND_TURN, 5, 10), "closed"},
        {frame(0, 0, TCP_FRAME_MAX_LENGTH) + "that is all", "closed"}};
    for (const auto &[bad_frame, reason] : bad_frames) {
        size_t before = node.links.size();
        Socket::connected_to(address_of(node).addrs[0]).write(opening_for(node) + bad_frame);
        ASSERT_TRUE(wait([&] { return node.links.size() > before && !node.links.back().chan; }));
        EXPECT_THAT(node.links.back().reason, HasSubstr(reason));
        exchange(out, in);
    }
}

TEST_F(Tcp, NoLongBodyIsCopiedToJustPastItsOwnPageOffset)
{
    alignas(4096) static const char pages[3 * 4096] = {};
    Node &a = add_node(tcp());
    Node &b = add_node(tcp());
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    for (size_t offset = 4096 - 40; offset < 4096 + 40; offset++) {
        const char *start = nullptr;
        uct_msg_t msg = {};
        msg.header = pages;
        msg.header_length = 8;
        msg.body = pages + offset;
        msg.length = 4096;
        in.on_message = [&](const uct_arrival_t &arrival) {
            start = static_cast<const char *>(arrival.body);
        };
        ASSERT_EQ(uct_chan_post(out.chan, &msg), UCS_OK);
        ASSERT_TRUE(wait([&] { return start != nullptr; }));

        size_t distance = (start - tcp_iface_of(tcp_chan(in.chan))->rx_buffer - offset) % 4096;
        EXPECT_TRUE(distance == 0 || distance >= 32) << offset;
    }
}

TEST_F(Tcp, PaddingMayComeBeforeAMessageOrATurn)
{
    Node &node = add_node(tcp());
    const std::string padding = frame(TCP_KIND_NOP, 0, 0);
    Socket socket = Socket::connected_to(address_of(node).addrs[0]);

    socket.write(opening_for(node) + padding + frame(TCP_FRAME_YIELD, 0, 4) + padding +
                 frame(TCP_KIND_TURN, 1, 4) + "body");
    ASSERT_TRUE(wait([&] { return !node.links.empty() && !node.links.back().received.empty(); }));
    EXPECT_THAT(node.links.back().received, ElementsAre(Message{0, "", "body"}));
}

TEST_F(Tcp, ANewEpochReplacesTheChannel)
{
    Node &node = add_node(tcp());
    tcp_hello_t hello = hello_for(node);
    Socket first = Socket::connected_to(address_of(node).addrs[0]);
    Socket second = Socket::connected_to(address_of(node).addrs[0]);

    first.write(bytes_of(hello));
    ASSERT_TRUE(wait([&] { return node.links.size() == 1; }));
    hello.src_epoch++;
    second.write(bytes_of(hello));
    ASSERT_TRUE(wait([&] { return node.links.size() == 2; }));
    EXPECT_EQ(node.links.front().chan, nullptr);
    EXPECT_NE(node.links.back().chan, nullptr);

    hello.src_epoch--;
    EXPECT_EQ(result_of(node, hello), TCP_STALE);
}

TEST_F(Tcp, SimultaneousConnectsEndAsOneSocket)
{
    Node &a = add_node(tcp());
    Node &b = add_node(tcp());
    Link &ab = a.link_to(b.address);
    Link &ba = b.link_to(a.address);

    std::vector<Message> to_b = fill(ab);
    std::vector<Message> to_a = fill(ba);
    ASSERT_TRUE(wait([&] {
        return ab.received.size() == to_a.size() && ba.received.size() == to_b.size() &&
               sockets(ab) == 1 && sockets(ba) == 1;
    }));
    EXPECT_EQ(ab.received, to_a);
    EXPECT_EQ(ba.received, to_b);
    exchange(ab, ba);
    exchange(ba, ab);
}

TEST_F(Tcp, ABurstArrivesWithoutItsSender)
{
    Node &a = add_node(tcp());
    Node &b = add_node(tcp());
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    for (int i = 0; i < 500; i++) {
        uct_msg_t msg = {};
        ASSERT_EQ(uct_chan_post(out.chan, &msg), UCS_OK);
    }
    EXPECT_TRUE(wait(b, [&] { return in.received.size() == 500; }));
}

TEST_F(Tcp, MessagesThatMayWaitShareAWrite)
{
    Node &a = add_node(tcp());
    Node &b = add_node(tcp());
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    const tcp_tx_t &tx = tcp_chan(out.chan)->tx;
    unsigned before = tx.writes;
    for (size_t i = 0; i < 100; i++) {
        EXPECT_EQ(out.post(make_message(8, 8, i), UCT_MSG_MAY_WAIT).status, UCS_INPROGRESS);
    }
    ASSERT_TRUE(wait([&] { return in.received.size() == 100; }));
    EXPECT_EQ(tx.writes, before + 1);
}

TEST_F(Tcp, AMessageThatMayNotWaitTakesThoseThatMayAlong)
{
    Node &a = add_node(tcp({{"TCP_BURST_GAP", "1s"}}));
    Node &b = add_node(tcp());
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    std::vector<Message> sent;
    for (size_t i = 0; i < 600; i++) {
        out.post(sent.emplace_back(make_message(8, 8, i)), i % 300 == 299 ? 0 : UCT_MSG_MAY_WAIT);
    }
    out.post(sent.emplace_back(make_message(8, 8)), UCT_MSG_MAY_WAIT);
    uct_chan_push(out.chan);
    ASSERT_TRUE(wait(b, [&] { return in.received.size() == sent.size(); }));
    EXPECT_EQ(in.received, sent);
    ASSERT_TRUE(wait([&] { return out.all_sent(); }));
    EXPECT_THAT(out.sends, testing::Each(testing::Field(&Send::status, UCS_OK)));
}

TEST_F(Tcp, ClosingWithUnreadInputLosesNothing)
{
    Node &a = add_node(tcp());
    Node &b = add_node(tcp());
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    in.post(make_message(8, 8));
    std::vector<Message> sent = fill(out);
    sent.pop_back();
    a.close();
    if (may_filter_sockets()) {
        in.post(make_message(8, 8));
    }
    ASSERT_TRUE(wait([&] { return in.chan == nullptr; }));
    EXPECT_EQ(in.received, sent);
}

TEST_F(Tcp, APausedChannelHoldsLittleSleepsAndSends)
{
    Node &a = add_node(tcp({{"TCP_SNDBUF", "80K"}}));
    Node &b = add_node(tcp({{"TCP_RCVBUF", "128K"}}));
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    for (int i = 0; i < 3; i++) {
        exchange(out, in);
    }

    bool pauses = true;
    PausingReader reader(in, SIZE_MAX, [&] { return pauses; });
    std::vector<Message> sent;
    for (size_t i = 0; i < 200; i++) {
        out.post(sent.emplace_back(make_message(8, 10000, i)));
    }
    ASSERT_TRUE(wait([&] { return in.chan->paused; }));
    exchange(in, out, make_message(8, UCS_MIB));
    ASSERT_TRUE(b.arm());
    repeat_for(0.01, [&] { a.progress(); });
    EXPECT_FALSE(b.woken(0));
    EXPECT_EQ(b.progress(), 0U);
    EXPECT_TRUE(in.received.empty());
    EXPECT_FALSE(out.all_sent());
    EXPECT_LE(bytes_held(in), TCP_BUFFER_SIZE);

    pauses = false;
    ASSERT_TRUE(wait([&] { return reader.has(sent.size()); }));
    EXPECT_EQ(in.received, sent);
}

/* The second time, a send meets the closed socket while the channel is paused. */
TEST_F(Tcp, AHangUpWaitsForAPausedChannel)
{
    for (bool sends : {false, true}) {
        Node &a = add_node(tcp());
        Node &b = add_node(tcp());
        Link &out = a.link_to(b.address);
        Link &in = b.link_to(a.address);
        exchange(out, in);

        PausingReader reader(in, 100, [] { return true; });
        const std::vector<Message> sent = {make_message(8, 1000, 1), make_message(8, 0, 2),
                                           make_message(0, 200, 3)};
        for (const Message &message : sent) {
            ASSERT_EQ(out.post(message).status, UCS_OK);
        }
        ASSERT_TRUE(wait([&] { return in.chan->paused; }));
        a.close();
        ASSERT_TRUE(wait([&] {
            if (sends) {
                in.post(make_message(8, 8));
            }
            return !sends || tcp_chan(in.chan)->draining;
        }));

        for (int i = 0; i < 100 && in.received.size() < sent.size(); i++) {
            uctx_chan_resume(in.chan);
            ASSERT_TRUE(b.arm());
            expire_timers(b);
            expire_timers(b);
            ASSERT_NE(in.chan, nullptr) << in.reason;
        }
        EXPECT_EQ(in.received, sent);
        ASSERT_TRUE(wait([&] { return reader.has(SIZE_MAX); }));
        EXPECT_EQ(in.end, UCS_ERR_CONNECTION_RESET);
    }
}

/* The pause comes at the end of a turn, so the links are read on and are found closed. */
TEST_F(Tcp, AChannelThatIsPausedBetweenTurnsOutlivesItsLinks)
{
    Node &node = add_node(tcp());
    std::optional<PausingReader> reader;
    node.on_link = [&](Link &link) {
        reader.emplace(link, 2, [&link] { return link.chan->sink.remaining == 2; });
    };

    Socket::connected_to(address_of(node).addrs[0])
        .write(opening_for(node) + frame(TCP_FRAME_YIELD, 0, 4) + frame(TCP_KIND_TURN, 1, 4) +
               "body");
    ASSERT_TRUE(wait([&] { return reader && sockets(node.links.back()) == 0; }));
    Link &in = node.links.back();
    expire_timers(node);
    expire_timers(node);
    ASSERT_NE(in.chan, nullptr) << in.reason;
    EXPECT_TRUE(ucs_list_is_empty(&node.worker()->timers));

    ASSERT_TRUE(wait([&] { return reader->has(SIZE_MAX); }));
    EXPECT_THAT(in.received, ElementsAre(Message{0, "", "body"}));
    EXPECT_EQ(in.end, UCS_ERR_CONNECTION_RESET);
}

TEST_F(Tcp, ABadFamilyIsReported)
{
    LogCapture log;
    EXPECT_EQ(try_to_open("TCP_AF_PRIO", "inet,ipx"), UCS_OK);
    EXPECT_EQ(try_to_open("TCP_AF_PRIO", "ipx"), UCS_OK);
    EXPECT_EQ(log.lines(), 1U);
    EXPECT_THAT(log.text(), AllOf(HasSubstr("UCX_TCP_AF_PRIO"), HasSubstr("ipx")));
}

TEST_F(Tcp, AnEmptyListOfFamiliesAllowsNone)
{
    EXPECT_EQ(try_to_open("TCP_AF_PRIO", ""), UCS_ERR_UNSUPPORTED);
}

TEST_F(Tcp, ACongestionControlThatTheKernelLacksGetsAWarning)
{
    LogCapture log;
    EXPECT_EQ(try_to_open("TCP_CONGESTION", "Reno"), UCS_OK);
    EXPECT_EQ(log.text(), "");
    EXPECT_EQ(try_to_open("TCP_CONGESTION", "rhino"), UCS_OK);
    EXPECT_THAT(log.text(), HasSubstr("UCX_TCP_CONGESTION=rhino"));
}

TEST(TcpSettings, CountsTakeNoUnit)
{
    LogCapture log;
    void *config;
    char text[8];

    must(ucs_config_read_text(uct_tcp_component.config, "", 0, &config));
    for (const char *name : {"TCP_SYN_CNT", "TCP_KEEPCNT"}) {
        for (const char *value : {"1024", "inf", "auto"}) {
            EXPECT_EQ(ucs_config_set(config, name, value), UCS_OK);
            EXPECT_EQ(ucs_config_get(config, name, text, sizeof(text)), UCS_OK);
            EXPECT_STREQ(text, value);
        }
        EXPECT_EQ(ucs_config_set(config, name, "3K"), UCS_OK);
        EXPECT_THAT(log.text(), HasSubstr(name + std::string("='3K' is taken as '3'")));
    }
    ucs_config_release(config);
}

/* ---- Between two simulated hosts, with two networks ---- */

TEST_F(TcpHosts, TheRaceFindsTheRightWorker)
{
    Node &a = add_host(1, {{"TCP_CONNECT_TIMEOUT", "200ms"}});
    Node &b = add_host(2);
    Node &other = add_host(2);
    Socket silent = Socket::listening("192.0.2.9");
    BlackHole hole("192.0.2.9");

    Link &out = a.link_to(behind({addr_at("192.0.2.9", 1), hole.addr(), silent.addr(),
                                  address_of(other).addrs[0], addr_at("203.0.113.1", 1)},
                                 b));
    Link &in = b.link_to(a.address);
    exchange(out, in);
    exchange(in, out);
    EXPECT_TRUE(other.links.empty());
    EXPECT_TRUE(wait([&] { return sockets(out) == 1 && sockets(in) == 1; }));
}

TEST_F(TcpHosts, APeerMayTakeLongToReply)
{
    Node &a = add_host(1, {{"TCP_CONNECT_TIMEOUT", "1ms"}});
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);

    out.post(make_message(8, 8));
    repeat_for(0.15, [&] { a.progress(); });
    EXPECT_TRUE(wait([&] { return in.received.size() == 1 && sockets(in) == 1; }));
    exchange(in, out);
}

TEST_F(TcpHosts, AWrongReplyIsExplained)
{
    EXPECT_THAT(reason_after("SSH-2.0-OpenSSH\r\n"), HasSubstr("another program"));
    EXPECT_THAT(reason_after(bytes_of(tcp_preamble_t{TCP_MAGIC, TCP_VERSION + 1})),
                HasSubstr("another version"));
    EXPECT_THAT(reason_after(bytes_of(tcp_reply_t{{TCP_MAGIC, TCP_VERSION}, TCP_ACCEPTED, 1, 1})),
                HasSubstr("another worker"));
    EXPECT_THAT(reason_after(""), HasSubstr("without replying"));
}

TEST_F(TcpHosts, StripesKeepTheOrderInBothDirections)
{
    const decltype(Transport::settings) small = {{"TCP_STRIPE_SIZE", "3K"}, {"TCP_SNDBUF", "64K"}};
    Node *nodes[] = {&add_host(1, small), &add_host(2, small)};
    Link *links[] = {&nodes[0]->link_to(nodes[1]->address), &nodes[1]->link_to(nodes[0]->address)};
    std::vector<Message> sent[2];
    std::mt19937 random(1);

    for (size_t i = 0; i < 1000; i++) {
        size_t side = i < 2 ? i : random() % 2;
        sent[side].push_back(make_message(random() % 100, random() % (1 << random() % 18), i));
        links[side]->post(sent[side].back(), random() % 2 != 0 ? UCT_MSG_MAY_WAIT : 0);
        for (unsigned rounds = random() % 8; rounds > 0; rounds--) {
            nodes[random() % 2]->progress();
        }
    }
    for (int side = 0; side < 2; side++) {
        const Link &in = *links[1 - side];
        ASSERT_TRUE(wait([&] { return in.received.size() == sent[side].size() || !in.chan; }));
        ASSERT_EQ(in.received, sent[side]) << in.reason;
    }

    const tcp_tx_t &tx = tcp_chan(links[0]->chan)->tx;
    ASSERT_TRUE(wait([&] { return tx.rail_count == 1 && sockets(*links[0]) == 3; }));
    exchange(*links[0], *links[1], make_message(8, 100000));
    EXPECT_TRUE(tx.rails[0]->has_sent);
}

TEST_F(TcpHosts, StripesOutliveTheirSender)
{
    Node &a = add_host(1, {{"TCP_STRIPE_SIZE", "1K"}});
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    Message message = make_message(8, 20000);
    exchange(out, in, message);
    ASSERT_TRUE(wait([&] { return tcp_chan(out.chan)->tx.rail_count == 1; }));

    out.post(message);
    out.post(message);
    ASSERT_TRUE(wait(a, [&] { return out.all_sent(); }));
    a.close();
    ASSERT_TRUE(wait([&] { return in.chan == nullptr; }));
    EXPECT_THAT(in.received, ElementsAre(message, message));
}

TEST_F(TcpHosts, PausesKeepTheOrderOfStripes)
{
    for (size_t step : {size_t(700), size_t(3072), SIZE_MAX}) {
        Node &a = add_host(1, {{"TCP_STRIPE_SIZE", "3K"}});
        Node &b = add_host(2);
        Link &out = a.link_to(b.address);
        Link &in = b.link_to(a.address);
        std::mt19937 random(step);
        PausingReader reader(in, step, [&] { return random() % 3 == 0; });
        std::vector<Message> sent;

        for (size_t i = 0; i < 200; i++) {
            out.post(sent.emplace_back(
                make_message(random() % 100, random() % (1 << random() % 17), i)));
            for (unsigned rounds = random() % 8; rounds > 0; rounds--) {
                progress_all();
            }
            if (random() % 2 != 0) {
                uctx_chan_resume(in.chan);
            }
            ASSERT_LE(bytes_held(in), (sockets(in) + 1) * TCP_BUFFER_SIZE);
        }
        ASSERT_TRUE(wait([&] { return reader.has(sent.size()); }));
        ASSERT_EQ(in.received, sent) << in.reason;
        EXPECT_TRUE(wait([&] { return tcp_chan(out.chan)->tx.rail_count == 1; }));
    }
}

TEST_F(TcpHosts, StripesWaitThroughAPauseAndTheirSendersEnd)
{
    Node &a = add_host(1, {{"TCP_STRIPE_SIZE", "1K"}});
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    Message message = make_message(8, 8192);
    exchange(out, in, message);
    ASSERT_TRUE(wait([&] { return tcp_chan(out.chan)->tx.rail_count == 1; }));

    PausingReader reader(in, 512, [] { return true; });
    out.post(message);
    out.post(message);
    ASSERT_TRUE(wait(a, [&] { return out.all_sent(); }));
    a.close();
    ASSERT_TRUE(wait([&] {
        uctx_chan_resume(in.chan);
        EXPECT_TRUE(b.arm());
        expire_timers(b);
        expire_timers(b);
        return in.received.size() == 2 || in.chan == nullptr;
    }));
    ASSERT_NE(in.chan, nullptr) << in.reason;
    EXPECT_THAT(in.received, ElementsAre(message, message));
    EXPECT_TRUE(wait([&] { return reader.has(SIZE_MAX); }));
}

TEST_F(TcpHosts, APausedChannelStillConnectsItsRails)
{
    Node &a = add_host(1, {{"TCP_STRIPE_SIZE", "1K"}});
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    PausingReader reader(out, SIZE_MAX, [] { return true; });
    in.post(make_message(8, 8));
    ASSERT_TRUE(wait([&] { return out.chan->paused; }));
    exchange(out, in, make_message(8, 20000));
    ASSERT_TRUE(wait([&] { return tcp_chan(out.chan)->tx.rail_count == 1; }));
    exchange(out, in, make_message(8, 20000));
    EXPECT_TRUE(tcp_chan(out.chan)->tx.rails[0]->has_sent);
    EXPECT_TRUE(out.received.empty());
}

TEST_F(TcpHosts, AChannelListsTheDevicesOfItsPrimaryLinkAndItsRails)
{
    Link &out = add_host(1, {{"TCP_STRIPE_SIZE", "1K"}}).link_to(add_host(2).address);
    auto devices = [&] {
        const uct_tl_resource_desc_t opened[] = {{"tcp", "first", {}, 0}, {"tcp", "second", {}, 0}};
        uct_chan_device_t list[UCT_CHAN_MAX_DEVICES];
        std::vector<std::string> names(out.chan->ops->list_devices(out.chan, opened, list));
        for (size_t i = 0; i < names.size(); i++) {
            names[i] = list[i].dev_name;
        }
        return names;
    };

    EXPECT_THAT(devices(), ElementsAre("first"));
    out.post(make_message(8, 20000));
    ASSERT_TRUE(wait([&] { return tcp_chan(out.chan)->tx.rail_count == 1; }));
    EXPECT_THAT(devices(), testing::UnorderedElementsAre("first", "second"));
}

TEST_F(TcpHosts, EachInterfaceMayHaveSeveralSockets)
{
    for (unsigned rails : {1, 2}) {
        Node &a = add_host(1, {{"MAX_RNDV_RAILS", rails == 1 ? "1" : "2"},
                               {"TCP_SOCKETS", "3"},
                               {"TCP_STRIPE_SIZE", "1K"}});
        Node &b = add_host(2);
        Link &out = a.link_to(b.address);
        Link &in = b.link_to(a.address);
        const tcp_tx_t &tx = tcp_chan(out.chan)->tx;

        exchange(out, in);
        EXPECT_EQ(sockets(out), 1U);
        exchange(out, in, make_message(8, 20000));
        ASSERT_TRUE(wait([&] { return tx.rail_count == 3 * rails - 1; }));
        exchange(out, in, make_message(8, 20000));
        for (unsigned i = 0; i < tx.rail_count; i++) {
            EXPECT_TRUE(tx.rails[i]->has_sent);
        }
    }
}

TEST_F(TcpHosts, OneRailMeansOneSocket)
{
    Node &a = add_host(1, {{"MAX_RNDV_RAILS", "1"}});
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    exchange(out, b.link_to(a.address), make_message(8, UCS_MIB));
    EXPECT_EQ(sockets(out), 1U);
}

TEST_F(TcpHosts, OnlyTheChosenDevicesListen)
{
    tcp_address_t address = address_of(add_host(2));
    ASSERT_EQ(address.count, 2);
    EXPECT_THAT(text_of(address.addrs[0]), HasSubstr("192.0.2.2:"));
    EXPECT_THAT(text_of(address.addrs[1]), HasSubstr("198.51.100.2:"));
    EXPECT_THROW(Socket::connected_to(addr_at("127.0.0.1", address.addrs[0].port)),
                 std::system_error);
}

TEST_F(TcpHosts, BothEndsOfALinkHaveTheKeepalive)
{
    Node &a = add_host(1, {{"TCP_KEEPIDLE", "7s"}, {"TCP_KEEPINTVL", "3s"}, {"TCP_KEEPCNT", "5"}});
    Node &b = add_host(2, {{"KEEPALIVE_INTERVAL", "1m"}});
    Node &never = add_host(2, {{"TCP_KEEPIDLE", "inf"}});
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    Link &unprobed = never.link_to(a.address);
    exchange(out, in);
    exchange(unprobed, a.link_to(never.address));

    EXPECT_EQ(option_of(out, SOL_SOCKET, SO_KEEPALIVE), 1);
    EXPECT_EQ(option_of(out, IPPROTO_TCP, TCP_KEEPIDLE), 7);
    EXPECT_EQ(option_of(out, IPPROTO_TCP, TCP_KEEPINTVL), 3);
    EXPECT_EQ(option_of(out, IPPROTO_TCP, TCP_KEEPCNT), 5);
    EXPECT_EQ(option_of(in, SOL_SOCKET, SO_KEEPALIVE), 1);
    EXPECT_EQ(option_of(in, IPPROTO_TCP, TCP_KEEPIDLE), 60);
    EXPECT_EQ(option_of(unprobed, SOL_SOCKET, SO_KEEPALIVE), 0);
}

TEST_F(TcpHosts, CountsAreHeldToTheKernelsLimits)
{
    Node &a = add_host(1, {{"TCP_SYN_CNT", "inf"}, {"TCP_KEEPCNT", "auto"}});
    Node &b = add_host(2, {{"TCP_SYN_CNT", "0"}, {"TCP_KEEPCNT", "inf"}});
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    EXPECT_EQ(option_of(out, IPPROTO_TCP, TCP_SYNCNT), 127);
    EXPECT_EQ(option_of(out, IPPROTO_TCP, TCP_KEEPCNT), 9);
    EXPECT_EQ(option_of(in, IPPROTO_TCP, TCP_SYNCNT), 1);
    EXPECT_EQ(option_of(in, SOL_SOCKET, SO_KEEPALIVE), 0);
}

TEST_F(TcpHosts, ThePortRangeIsKept)
{
    uint16_t first = address_of(add_node(tcp({{"TCP_PORT_RANGE", "20000-20001"}}))).addrs[0].port;
    uint16_t second = address_of(add_node(tcp({{"TCP_PORT_RANGE", "20000-20001"}}))).addrs[0].port;
    EXPECT_EQ(std::min(first, second), 20000);
    EXPECT_EQ(std::max(first, second), 20001);

    LogCapture log;
    EXPECT_EQ(try_to_open("TCP_PORT_RANGE", "20000-20001"), UCS_ERR_BUSY);
    EXPECT_THAT(log.text(), HasSubstr("UCX_TCP_PORT_RANGE"));
    EXPECT_EQ(log.lines(), 1U);
}

TEST_F(TcpHosts, IPv6CarriesMessages)
{
    if (try_to_open("TCP_AF_PRIO", "inet6") == UCS_ERR_UNSUPPORTED) {
        GTEST_SKIP() << "loopback has no IPv6 address";
    }
    Node &a = add_node(tcp());
    Node &b = add_node(tcp({{"TCP_AF_PRIO", "inet6,inet"}}));
    EXPECT_THAT(text_of(address_of(b).addrs[0]), HasSubstr("[::1]"));
    exchange(a.link_to(b.address), b.link_to(a.address));
}

} // namespace
} // namespace uct_test
