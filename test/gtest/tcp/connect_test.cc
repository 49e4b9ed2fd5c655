/* SPDX-License-Identifier: BSD-3-Clause */

/* How tcp's connections are made and ended: late, in a crowd, and with data on the way. */
#include <common/log_capture.h>
#include <common/refuse.h>
#include <tcp/fixture.h>

#include <ucs/sys/limits.h>

#include <filesystem>
#include <sys/syscall.h>

namespace uct_test
{
namespace
{

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/* ---- Descriptors. Valgrind keeps their limit for itself. ---- */

/* Runs `body` with no free descriptor, and no way to raise the limit. */
bool at_the_hard_limit(const std::function<void()> &body)
{
    NoDescriptors exhausted;
    return with_calls_refused({SYS_prlimit64}, EPERM, body);
}

class TcpDescriptors : public Tcp
{
  protected:
    void SetUp() override
    {
        if (!at_the_hard_limit([] {})) {
            GTEST_SKIP() << "seccomp is not available";
        }
    }

    Node &a = add_node(tcp());
    Node &b = add_node(tcp());
    Link &out = a.link_to(b.address);
    LogCapture log;
};

TEST_F(TcpDescriptors, TheSoftLimitIsRaisedOnlyWhenNeededHeavy)
{
    for (bool connected : {false, true}) {
        Node &caller = add_node(tcp());
        Link &link = caller.link_to(b.address);
        if (connected) {
            link.post(make_message(8, 8));
        }

        NoDescriptors exhausted;
        unsigned limit = ucs_fd_limit();
        errno = ENOMEM;
        EXPECT_FALSE(ucs_fd_limit_raise());
        link.post(make_message(8, 8));
        Link &in = b.link_to(caller.address);
        EXPECT_TRUE(wait([&] { return in.received.size() == link.sends.size(); }));
        EXPECT_EQ(ucs_fd_limit(), 2 * limit);
    }
    EXPECT_EQ(log.text(), "");
}

TEST_F(TcpDescriptors, BothSidesWaitForOneToComeFreeHeavy)
{
    at_the_hard_limit([&] {
        out.post(make_message(8, 8));
        expire_timers(a);
    });
    ASSERT_TRUE(wait(a, [&] { return out.all_sent(); }));
    at_the_hard_limit([&] {
        EXPECT_TRUE(b.arm());
        expire_timers(b);
    });
    EXPECT_TRUE(b.links.empty());
    EXPECT_TRUE(wait([&] { return !b.links.empty() && b.links.back().received.size() == 1; }));
    EXPECT_EQ(log.text(), "");
}

TEST_F(TcpDescriptors, WithNoneAConnectFailsAndTheNextSucceedsHeavy)
{
    at_the_hard_limit([&] {
        out.post(make_message(8, 8));
        EXPECT_TRUE(repeat_until([&] { return out.chan == nullptr; }, [&] { expire_timers(a); }));
    });
    EXPECT_EQ(out.sends.back().status, UCS_ERR_EXCEEDS_LIMIT);
    EXPECT_THAT(out.reason, HasSubstr("ulimit -n"));
    exchange(a.link_to(b.address), b.link_to(a.address));
}

TEST_F(TcpDescriptors, WithNoneACallerIsRefusedAndBothSidesSayWhyHeavy)
{
    out.post(make_message(8, 8));
    at_the_hard_limit([&] {
        EXPECT_TRUE(wait(a, [&] {
            expire_timers(b);
            return out.chan == nullptr;
        }));
    });
    EXPECT_THAT(out.reason, HasSubstr("ulimit -n"));
    EXPECT_THAT(log.text(), AllOf(HasSubstr("ulimit -n"), HasSubstr("dropping their data")));
    EXPECT_EQ(log.lines(), 1U);
    exchange(a.link_to(b.address), b.link_to(a.address));
}

TEST_F(TcpHosts, RailsTakeOnlyAShareOfTheDescriptorsHeavy)
{
    Node &b = add_host(2);
    rlimit usual;
    system_must(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    const rlimit low = {256, usual.rlim_max};
    system_must(setrlimit(RLIMIT_NOFILE, &low) == 0);

    size_t rails = 0;
    for (int i = 0; i < 10; i++) {
        Node &a = add_host(1, {{"TCP_SOCKETS", "8"}, {"TCP_STRIPE_SIZE", "1K"}});
        Link &out = a.link_to(b.address);
        for (int round = 0; round < 4; round++) {
            exchange(out, b.link_to(a.address), make_message(8, 20000));
        }
        rails += tcp_chan(out.chan)->tx.rail_count;
    }
    EXPECT_EQ(ucs_fd_limit(), 256U);
    EXPECT_THAT(rails, AllOf(testing::Gt(0U), testing::Le(256U / 8)));
    setrlimit(RLIMIT_NOFILE, &usual);
}

/* ---- Late callers and busy peers ---- */

/* The full backlog delays the handshake by a second, during which the caller makes no progress. */
TEST_F(TcpHosts, TheKernelSendsTheHelloHeavy)
{
    BlackHole hole("192.0.2.9");
    add_host(1).link_to(behind({hole.addr()}, add_host(2), false)).post(make_message(8, 8));

    Socket accepted = hole.accept_delayed();
    std::string bytes;
    EXPECT_TRUE(is_readable(accepted.fd(), 30000) && accepted.read_into(bytes));
    EXPECT_EQ(bytes.size(), sizeof(tcp_hello_t));
}

/*
 * The socket connects after a second, while its worker makes no progress, and the other end closes
 * it as an acceptor would. With no retries allowed, the worker still reconnects, and has lost no
 * data.
 */
TEST_F(TcpHosts, AConnectWhoseHelloIsLateIsRetriedHeavy)
{
    if (!set_sysctl("ipv4/tcp_fastopen", 0)) {
        GTEST_SKIP() << "cannot turn Fast Open off";
    }
    for (int host : {1, 2}) {
        for (bool resets : {false, true}) {
            BlackHole hole("192.0.2.9");
            Node &node = add_host(1, {{"TCP_MAX_CONN_RETRIES", "0"}});
            Link &out = node.link_to(behind({hole.addr()}, add_host(host), false));
            const Send &send = out.post(make_message(8, 8));
            {
                Socket first = hole.accept_delayed();
                const linger abort = {resets, 0};
                setsockopt(first.fd(), SOL_SOCKET, SO_LINGER, &abort, sizeof(abort));
            }

            std::list<Socket> again;
            ASSERT_TRUE(wait(node, [&] {
                if (std::optional<Socket> connection = hole.next()) {
                    again.push_back(std::move(*connection));
                }
                return !again.empty() || out.chan == nullptr;
            }));
            ASSERT_NE(out.chan, nullptr) << out.reason;

            /* Within a host, the message follows the hello at once. */
            size_t expected = sizeof(tcp_hello_t) + (host == 1 ? 2 * sizeof(tcp_frame_t) + 16 : 0);
            std::string bytes;
            EXPECT_TRUE(wait(
                node, [&] { return !again.front().read_into(bytes) || bytes.size() >= expected; }));
            EXPECT_EQ(bytes.size(), expected);
            EXPECT_EQ(send.status, host == 1 ? UCS_OK : UCS_INPROGRESS);
            node.close();
        }
    }
}

TEST_F(TcpHosts, AFullBacklogIsWaitedFor)
{
    LogCapture log;
    for (int host : {1, 2}) {
        Node &a = add_host(1, {{"TCP_CONNECT_TIMEOUT", "20ms"}});
        Node &b = add_host(host);
        const tcp_iface_t *iface = reinterpret_cast<tcp_iface_t *>(b.iface);
        std::list<Socket> plugs;
        for (unsigned i = 0; i < iface->listener_count; i++) {
            system_must(listen(iface->listeners[i].acceptor.listener.fd, 0) == 0);
            plugs.push_back(Socket::connected_to(address_of(b).addrs[i]));
        }

        Link &out = a.link_to(b.address);
        out.post(make_message(8, 8));
        for (int i = 0; i < 20; i++) {
            expire_timers(a);
        }
        ASSERT_NE(out.chan, nullptr) << out.reason;
        EXPECT_TRUE(wait([&] { return !b.links.empty() && b.links.back().received.size() == 1; }));
    }
    EXPECT_THAT(log.text(), AllOf(HasSubstr("backlog"), Not(HasSubstr("firewall"))));
}

TEST_F(TcpHosts, ASilentPortIsGivenUpInTheEnd)
{
    LogCapture log;
    BlackHole hole("192.0.2.9");
    Node &a = add_host(1, {{"TCP_CONNECT_TIMEOUT", "20ms"}, {"TCP_BACKLOG_TIMEOUT", "50ms"}});
    Link &out = a.link_to(behind({hole.addr()}, add_host(2), false));

    out.post(make_message(8, 8));
    ASSERT_TRUE(wait([&] { return out.chan == nullptr; }));
    EXPECT_EQ(out.sends.back().status, UCS_ERR_UNREACHABLE);
    EXPECT_THAT(out.reason, AllOf(HasSubstr("UCX_TCP_BACKLOG_TIMEOUT"), HasSubstr("firewall")));
}

TEST_F(TcpHosts, ABusyPeerIsDialledOnceAndAfterTheTimeoutTwice)
{
    for (auto [timeout, expected] : {std::pair{"inf", 1U}, {"0", 2U}}) {
        std::list<Socket> silent;
        std::vector<tcp_ifaddr_t> addrs(6);
        for (tcp_ifaddr_t &addr : addrs) {
            addr = silent.emplace_back(Socket::listening("192.0.2.9")).addr();
        }

        Node &a = add_host(1, {{"TCP_CONNECT_TIMEOUT", timeout}});
        Link &out = a.link_to(behind(addrs, add_host(2), false));
        out.post(make_message(8, 8));
        for (int i = 0; i < 10; i++) {
            expire_timers(a);
        }
        EXPECT_EQ(sockets(out), expected);
    }
}

/* The new connection is read first, while the old one's last message is still to come. */
TEST_F(Tcp, ANewConnectionWaitsForTheEndOfTheOldOne)
{
    Node &node = add_node(tcp());
    tcp_hello_t hello = hello_for(node);
    const std::string turn = frame(TCP_KIND_TURN, 0, 0);
    std::optional<Socket> first = Socket::connected_to(address_of(node).addrs[0]);
    Socket second = Socket::connected_to(address_of(node).addrs[0]);

    first->write(bytes_of(hello) + turn);
    ASSERT_TRUE(wait([&] { return node.links.size() == 1; }));
    Link &old = node.links.front();
    hello.src_epoch++;
    second.write(bytes_of(hello) + turn + frame(0, 0, 3) + "new");
    ASSERT_TRUE(wait([&] { return old.chan == nullptr || tcp_chan(old.chan)->draining; }));

    first->write(frame(0, 0, 3) + "old");
    first.reset();
    ASSERT_TRUE(
        wait([&] { return node.links.size() == 2 && !node.links.back().received.empty(); }));
    EXPECT_THAT(old.received, ElementsAre(Message{0, "", "old"}));
    EXPECT_THAT(node.links.back().received, ElementsAre(Message{0, "", "new"}));
}

TEST_F(TcpHosts, APeerMayEndAChannelAndConnectAgainAtOnce)
{
    for (int host : {1, 2}) {
        Node &a = add_host(1);
        Node &b = add_host(host);
        a.link_to(b.address);
        for (int round = 0; round < 20; round++) {
            Node &ender = round % 4 < 2 ? a : b, &other = round % 4 < 2 ? b : a;
            Link &out = ender.link_to(other.address), &in = other.link_to(ender.address);
            exchange(in, out);
            ASSERT_TRUE(wait([&] { return sockets(in) == 1 && sockets(out) == 1; }));
            ASSERT_EQ(out.post(make_message(8, 8)).status, UCS_OK);
            size_t before = in.received.size();
            uctx_chan_fail(out.chan, UCS_ERR_CANCELED, "it is idle");

            Link &again = ender.link_to(other.address);
            again.post(make_message(8, 9));
            ASSERT_TRUE(wait([&] {
                return in.chan == nullptr && &other.links.back() != &in &&
                       other.links.back().received.size() == 1;
            })) << again.reason;
            EXPECT_EQ(in.received.size(), before + 1);
        }
    }
}

/* ---- Safe data ---- */

struct Receipt : uct_receipt_t {
    explicit Receipt(const Link &link) : uct_receipt_t{}
    {
        done = [](uct_receipt_t *receipt) { static_cast<Receipt *>(receipt)->came = true; };
        link.chan->ops->await_receipt(link.chan, this);
    }

    bool came = false;
};

TEST_F(TcpHosts, AReceiptWaitsUntilThePeersHostHasTheData)
{
    Node &a = add_host(1, {{"TCP_SOCKETS", "2"}, {"TCP_STRIPE_SIZE", "16K"}});
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in, make_message(8, 100000));
    ASSERT_TRUE(wait([&] { return tcp_chan(out.chan)->tx.rail_count == 3; }));

    Receipt early(out);
    std::vector<Message> sent = fill(out);
    Receipt late(out);
    ASSERT_TRUE(wait(a, [&] { return early.came; }));
    expire_timers(a);
    EXPECT_FALSE(late.came || uct_chan_is_safe(out.chan));

    ASSERT_TRUE(wait([&] { return late.came && in.received.size() == sent.size(); }));
    EXPECT_TRUE(wait([&] { return uct_chan_is_safe(out.chan); }));
}

TEST_F(TcpHosts, AnEndedChannelKeepsItsSocketUntilItsDataIsSafe)
{
    Node &a = add_host(1);
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    const ucs_list_t *lingering = &tcp_iface_of(tcp_chan(out.chan))->lingering;
    exchange(out, in);

    std::vector<Message> sent = fill(out);
    sent.pop_back();
    uctx_chan_fail(out.chan, UCS_ERR_CANCELED, "it is idle");
    expire_timers(a);
    in.post(make_message(8, 8));
    expire_timers(a);
    EXPECT_FALSE(ucs_list_is_empty(lingering));

    ASSERT_TRUE(wait([&] { return in.chan == nullptr && ucs_list_is_empty(lingering); }));
    EXPECT_EQ(in.received, sent);
}

TEST_F(Tcp, ASocketOutlastsItsInterfaceUntilItsDataIsSafe)
{
    LogCapture log;
    Node &node = add_node(tcp({{"TCP_DESTROY_LINGER", "0"}, {"TCP_SNDBUF", "200K"}}));
    Socket peer = Socket::connected_to(address_of(node).addrs[0]);
    peer.write(opening_for(node) + frame(0, 0, 0));
    ASSERT_TRUE(wait([&] { return !node.links.empty() && !node.links.back().received.empty(); }));
    Link &out = node.links.back();
    int fd = tcp_chan(out.chan)->tx.primary->fd;
    auto is_open = [&, inode = std::filesystem::read_symlink("/dev/fd/" + std::to_string(fd))] {
        std::error_code closed;
        return std::filesystem::read_symlink("/dev/fd/" + std::to_string(fd), closed) == inode;
    };

    size_t completed = fill(out, 10000).size() - 1;
    node.close();
    add_node(tcp());
    EXPECT_TRUE(is_open());
    EXPECT_THAT(log.text(), HasSubstr("without exit(0)"));

    std::string all;
    while (is_readable(peer.fd(), 30000) && peer.read_into(all)) {
    }
    EXPECT_GE(all.size(), completed * 10000);
    EXPECT_TRUE(repeat_until([&] { return !is_open(); }, [&] { add_node(tcp()).close(); }));
}

/* The rail's FIN comes at once, and the last message only when it is sent again. */
TEST_F(TcpHosts, AClosingPeersLastMessageMayNeedResending)
{
    if (!may_filter_sockets()) {
        GTEST_SKIP() << "cannot filter a socket";
    }
    Node &a = add_host(1);
    Node &b = add_host(2, {{"TCP_STRIPE_SIZE", "16K"}});
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);
    exchange(in, out, make_message(8, 100000));
    const tcp_chan_t *chan = tcp_chan(in.chan);
    ASSERT_TRUE(wait([&] { return chan->tx.rail_count == 1; }));

    int fd = chan->tx.primary->fd;
    sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    sock_fprog filter;
    memset(&filter, 0, sizeof(filter));
    filter.len = 1;
    filter.filter = &drop;
    system_must(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0);
    in.received.clear();
    ASSERT_EQ(out.post(make_message(8, 9)).status, UCS_OK);
    uctx_chan_fail(out.chan, UCS_ERR_CANCELED, "it is done");
    ASSERT_TRUE(wait([&] { return chan->draining; }));
    for (int i = 0; i < 3; i++) {
        expire_timers(b);
    }
    ASSERT_NE(in.chan, nullptr) << in.reason;

    ucs_socket_set(fd, SOL_SOCKET, SO_DETACH_FILTER, 0);
    ASSERT_TRUE(wait([&] { return in.chan == nullptr; }));
    EXPECT_THAT(in.received, ElementsAre(make_message(8, 9)));
}

TEST_F(TcpHosts, ABurstIsSafeBeforeThePeerReads)
{
    enum {
        BUF_LOCK = 72 /* since Linux 5.14 */
    };
    if (!ucs_socket_set(Socket().fd(), SOL_SOCKET, BUF_LOCK, 0)) {
        GTEST_SKIP() << "the kernel lacks SO_BUF_LOCK";
    }
    Node &a = add_host(1);
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    exchange(out, b.link_to(a.address));

    for (int i = 0; i < 10; i++) {
        out.post(make_message(8, 16000));
    }
    EXPECT_TRUE(wait(a, [&] { return out.all_sent() && uct_chan_is_safe(out.chan); }));
}

TEST_F(TcpHosts, AResetThatLosesDataIsToldOnBothSides)
{
    Node &a = add_host(1);
    Node &b = add_host(2);
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    fill(out, 1000);
    const sockaddr nowhere = {AF_UNSPEC, {}};
    system_must(connect(tcp_chan(in.chan)->tx.primary->fd, &nowhere, sizeof(nowhere)) == 0);
    ASSERT_TRUE(wait([&] { return out.chan == nullptr && in.chan == nullptr; }));
    EXPECT_THAT(out.reason, HasSubstr("the last messages to it were lost"));
    EXPECT_THAT(in.reason, HasSubstr("its last messages may have been lost"));
}

} // namespace
} // namespace uct_test
