/* SPDX-License-Identifier: BSD-3-Clause */

/* How shm peers meet, part and notice each other's death, by each way that leads to a segment. */
#include <common/log_capture.h>
#include <common/refuse.h>
#include <uct/node.h>
#include <uct/shm_probe.h>

#include <filesystem>
#include <gmock/gmock.h>
#include <sys/resource.h>

namespace uct_test
{
namespace
{

using testing::HasSubstr;

const Transport shm = {"shm", "shm", {}};

enum class Apart {
    NOT,
    BY_PID_NAMESPACE, /* so segments are handed over a socket */
    BY_NET_NAMESPACE  /* so wake-ups and probes go through /proc */
};

void PrintTo(Apart apart, std::ostream *stream)
{
    *stream << (apart == Apart::NOT                ? "together"
                : apart == Apart::BY_PID_NAMESPACE ? "pid"
                                                   : "net");
}

void set_apart(Node &node, Apart apart)
{
    if (apart == Apart::BY_PID_NAMESPACE) {
        shm_probe_leave_pid_namespace(node.iface);
    } else if (apart == Apart::BY_NET_NAMESPACE) {
        shm_probe_leave_net_namespace(node.iface);
    }
    node.address.assign(reinterpret_cast<char *>(node.iface->address), node.address.size());
}

long count_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

class ShmMeeting : public testing::TestWithParam<Apart>, protected Cluster
{
  protected:
    Node &add(bool sleeps = false, const Transport &transport = shm)
    {
        Node &node = add_node(transport, sleeps);
        set_apart(node, GetParam());
        return node;
    }

    /* After this, the node's segment can be had with no progress of its own. */
    void introduce(Node &node)
    {
        Node &other = add();
        exchange(other.link_to(node.address), node.link_to(other.address));
        exchange(node.link_to(other.address), other.link_to(node.address));
    }

    /* A process that answers each message, until it is killed. */
    static void echo(const Child::Tell &tell)
    {
        Node node(shm);
        set_apart(node, GetParam());
        node.on_link = [](Link &link) {
            link.on_message = [&link](const uct_arrival_t &) { link.post(make_message(8, 8)); };
        };
        tell(node.address);
        repeat_for(60, [&] { usleep(node.progress() != 0 ? 0 : 100); });
    }
};

TEST_P(ShmMeeting, DescriptorsDoNotGrowWithThePeers)
{
    std::vector<Node *> nodes;
    for (int i = 0; i < 12; i++) {
        introduce(*nodes.emplace_back(&add()));
    }
    const long before = count_descriptors();

    for (Node *from : nodes) {
        for (Node *to : nodes) {
            if (from != to) {
                exchange(from->link_to(to->address), to->link_to(from->address));
            }
        }
    }
    EXPECT_TRUE(wait([&] { return count_descriptors() <= before; }));
}

TEST_P(ShmMeeting, FirstMessagesOfAnySizeOutliveASenderThatWasNeverAnswered)
{
    Node &receiver = add();
    introduce(receiver);
    Node &sender = add();
    Link &out = sender.link_to(receiver.address);

    out.post(make_message(8, 8));
    ASSERT_TRUE(wait(sender, [&] { return out.all_sent(); }));
    std::vector<Message> sent = fill(out, 50000);
    sent.pop_back();
    sent.insert(sent.begin(), make_message(8, 8));
    EXPECT_GT(sent.size(), 20U);
    sender.close();

    ASSERT_TRUE(wait([&] { return receiver.links.size() == 2 && receiver.links.back().closings; }));
    EXPECT_EQ(receiver.links.back().received, sent);
}

TEST_P(ShmMeeting, TheEarlyAreaGivesItsMemoryBack)
{
    Node &receiver = add();
    introduce(receiver);
    Node &sender = add();
    Link &out = sender.link_to(receiver.address);
    out.post(make_message(8, 900 * UCS_KIB));
    ASSERT_TRUE(wait(sender, [&] { return out.all_sent(); }));
    EXPECT_GT(shm_probe_segment_memory(receiver.iface), 800 * UCS_KIB);

    EXPECT_TRUE(wait([&] { return shm_probe_segment_memory(receiver.iface) < 400 * UCS_KIB; }));
    EXPECT_EQ(receiver.links.back().received, std::vector{make_message(8, 900 * UCS_KIB)});
}

TEST_P(ShmMeeting, SlotsAndBlocksAreReused)
{
    Node &a = add(false, {"", "shm", {{"SHM_POOL_SIZE", "128K"}}});
    Node &b = add();

    for (int i = 0; i < 10; i++) {
        Link &out = a.link_to(b.address);
        Link &in = b.link_to(a.address);
        exchange(in, out);
        exchange(out, in);
        out.post(make_message(8, 20000));
        ASSERT_GT(shm_probe_bytes_held(out.chan), 0U) << i;

        uctx_chan_fail((i % 2 == 0 ? out : in).chan, UCS_ERR_CANCELED, "given up");
        ASSERT_TRUE(wait([&] {
            return in.closings + out.closings == 2 &&
                   shm_probe_slots_taken(a.iface) + shm_probe_slots_taken(b.iface) == 0;
        }));
    }
}

TEST_P(ShmMeeting, AnAnswerToAClosedChannelDoesNotJoinItsSuccessor)
{
    Node &a = add();
    Node &b = add();
    introduce(a);
    introduce(b);
    Link &first = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    first.post(make_message(8, 8, 1));
    ASSERT_TRUE(wait(a, [&] { return first.all_sent(); }));
    ASSERT_TRUE(wait(b, [&] { return !in.received.empty(); }));
    in.post(make_message(8, 8, 2));
    ASSERT_TRUE(wait(b, [&] { return in.all_sent(); }));

    uctx_chan_fail(first.chan, UCS_ERR_CANCELED, "given up");
    Link &second = a.link_to(b.address);
    second.post(make_message(8, 8, 3));
    ASSERT_TRUE(wait([&] { return in.closings > 0 && &b.links.back() != &in; }));
    exchange(b.links.back(), second);
    EXPECT_TRUE(second.received.empty());
    EXPECT_EQ(b.links.back().received, std::vector{make_message(8, 8, 3)});
}

TEST_P(ShmMeeting, AFirstMessageAndEachLaterOneWakeASleeper)
{
    Node &sleeper = add(true);
    introduce(sleeper);
    Node &sender = add();
    Link &out = sender.link_to(sleeper.address);
    Link &in = sleeper.link_to(sender.address);

    for (size_t count = 1; count <= 3; count++) {
        ASSERT_TRUE(sleeper.arm());
        /* So that nothing but the message can end the sleep. */
        ucs_list_for_each_safe (link, &sleeper.worker()->timers) {
            uctx_timer_start(sleeper.worker(), ucs_container_of(link, uct_timer_t, link), 1000);
        }
        out.post(make_message(8, 8));
        ASSERT_TRUE(wait(sender, [&] { return out.all_sent(); }));
        ASSERT_TRUE(sleeper.woken());
        ASSERT_TRUE(wait([&] { return in.received.size() == count; }));
    }
}

TEST_P(ShmMeeting, ACallerThatDiesBeforeItsWakeUpKeepsNoOtherOut)
{
    Node &sleeper = add(true);
    introduce(sleeper);
    Node &sender = add();
    ASSERT_TRUE(sleeper.arm());
    ucs_list_for_each_safe (link, &sleeper.worker()->timers) {
        uctx_timer_start(sleeper.worker(), ucs_container_of(link, uct_timer_t, link), 1000);
    }
    shm_probe_disarm(sleeper.iface);

    Link &out = sender.link_to(sleeper.address);
    out.post(make_message(8, 8));
    ASSERT_TRUE(wait(sender, [&] { return out.all_sent(); }));
    EXPECT_TRUE(sleeper.woken());
}

TEST_P(ShmMeeting, ASleeperLearnsOfADeath)
{
    Child child(echo);
    Node &sleeper = add(true);
    Link &doomed = sleeper.link_to(child.told);
    exchange(doomed, doomed);
    ASSERT_TRUE(sleeper.arm());

    child.kill_now();
    while (doomed.closings == 0) {
        ASSERT_TRUE(sleeper.woken());
        ASSERT_TRUE(sleeper.arm());
    }
    EXPECT_EQ(doomed.end, UCS_ERR_CONNECTION_RESET);
    EXPECT_TRUE(wait([&] { return shm_probe_slots_taken(sleeper.iface) == 0; }));
}

TEST_P(ShmMeeting, APeerThatEndsBeforeItHasSeenTheRingIsNoticed)
{
    Node &a = add();
    Node &b = add();
    introduce(b);
    Link &out = a.link_to(b.address);
    out.post(make_message(8, 8));
    ASSERT_TRUE(wait(a, [&] { return out.all_sent(); }));

    b.close();
    ASSERT_TRUE(wait([&] { return out.closings > 0; }));
    EXPECT_EQ(out.end, UCS_ERR_CONNECTION_RESET);
}

TEST_P(ShmMeeting, AnAddressWithoutTheSecretIsRefused)
{
    Node &a = add();
    Node &b = add();
    std::string address = b.address;
    shm_probe_spoil_secret(address.data());
    Link &out = a.link_to(address);
    const Send &send = out.post(make_message(8, 8));

    ASSERT_TRUE(wait([&] { return out.closings > 0; }));
    EXPECT_EQ(send.status, UCS_ERR_UNREACHABLE);
    EXPECT_TRUE(b.links.empty());
}

TEST_P(ShmMeeting, ASegmentShorterThanItsLabelSaysIsRefused)
{
    Node &a = add();
    Node &b = add();
    shm_probe_overstate_segment(b.iface);
    Link &out = a.link_to(b.address);
    out.post(make_message(8, 8));

    ASSERT_TRUE(wait([&] { return out.closings > 0; }));
    EXPECT_EQ(out.end, UCS_ERR_IO_ERROR);
}

INSTANTIATE_TEST_SUITE_P(Uct, ShmMeeting,
                         testing::Values(Apart::NOT, Apart::BY_PID_NAMESPACE,
                                         Apart::BY_NET_NAMESPACE),
                         testing::PrintToStringParamName());

class ShmConnect : public testing::Test, protected Cluster
{
  protected:
    ~ShmConnect() override
    {
        std::for_each(sockets_.begin(), sockets_.end(), close);
    }

    Node &add_container()
    {
        Node &node = add_node(shm);
        set_apart(node, Apart::BY_PID_NAMESPACE);
        return node;
    }

    /* Binds or connects a socket to the name that goes with an address. */
    int open_socket(const std::string &address, int type, decltype(connect) *call)
    {
        sockaddr_un name;
        socklen_t length = shm_probe_socket_name(address.data(), type, &name);
        int fd = sockets_.emplace_back(socket(AF_UNIX, type, 0));

        EXPECT_EQ(call(fd, reinterpret_cast<sockaddr *>(&name), length), 0);
        return fd;
    }

    Node &a = add_node(shm);
    Node &b = add_node(shm);

  private:
    std::vector<int> sockets_;
};

TEST_F(ShmConnect, PeersThatSeeEachOthersProcessesPassNoDescriptor)
{
    bool filtered = with_calls_refused({SYS_sendmsg, SYS_socket}, EPERM, [&] {
        exchange(a.link_to(b.address), b.link_to(a.address));
        exchange(b.link_to(a.address), a.link_to(b.address));
    });
    if (!filtered) {
        GTEST_SKIP() << "seccomp is not available";
    }
}

TEST_F(ShmConnect, ReceivingNeedsNoDescriptorAndTheFirstSendTriesAgain)
{
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    ASSERT_EQ(out.post(make_message(8, 100000)).status, UCS_OK);

    if (!with_calls_refused({SYS_fcntl}, ENOMEM,
                            [&] { wait(b, [&] { return !in.received.empty(); }); })) {
        GTEST_SKIP() << "seccomp is not available";
    }
    EXPECT_EQ(in.received, std::vector{make_message(8, 100000)});
    exchange(in, out);
}

TEST_F(ShmConnect, ARingThatCannotBeMappedWaitsAndLosesNothing)
{
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "AddressSanitizer ends the process when its own mmap fails";
#endif
    LogCapture log;
    Link &in = b.link_to(a.address);
    a.link_to(b.address).post(make_message(8, 8));

    if (!with_calls_refused({SYS_mmap}, ENOMEM, [&] { b.progress(); })) {
        GTEST_SKIP() << "seccomp is not available";
    }
    EXPECT_THAT(log.text(), HasSubstr("ulimit -v"));
    EXPECT_TRUE(wait([&] { return in.received.size() == 1; }));
}

TEST_F(ShmConnect, ADamagedListOfArrivalsDisturbsNoChannel)
{
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);

    for (uint32_t slot : {0U, 1U << 20}) {
        shm_probe_forge_arrival(b.iface, slot);
        exchange(out, in);
    }
    EXPECT_EQ(b.links.size(), 1U);
}

TEST_F(ShmConnect, ALimitOnFileSizesLeavesFewerRings)
{
    rlimit before;
    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
    const rlimit low = {32 * UCS_MIB, before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &low), 0);
    Node &limited = add_node(shm);
    setrlimit(RLIMIT_FSIZE, &before);

    EXPECT_LE(lseek(shm_probe_segment_fd(limited.iface), 0, SEEK_END), off_t{32} * UCS_MIB);
    exchange(a.link_to(limited.address), limited.link_to(a.address), make_message(8, UCS_MIB));
}

TEST_F(ShmConnect, WakeUpsThatNobodyReadsDoNotUseUpTheSendersBuffer)
{
    for (int i = 0; i < 40; i++) {
        Node &sleeper = add_node(shm, true);
        Link &out = a.link_to(sleeper.address);
        for (int count = 0; count < 10; count++) {
            /* This marks it as asleep, and reads no earlier wake-up. */
            uctx_worker_arm(sleeper.worker());
            out.post(make_message(8, 8));
        }
        ASSERT_TRUE(sleeper.woken(0)) << i;
    }
}

TEST_F(ShmConnect, PeersThatNeverAnswerHoldUpNoOther)
{
    Node &caller = add_container();
    for (int i = 0; i < 10; i++) {
        Node &gone = add_container();
        gone.close();
        open_socket(gone.address, SOCK_DGRAM, bind);
        ASSERT_EQ(listen(open_socket(gone.address, SOCK_SEQPACKET, bind), 8), 0);
        caller.link_to(gone.address).post(make_message(8, 8));
    }
    exchange(caller.link_to(b.address), b.link_to(caller.address));
}

TEST_F(ShmConnect, WhoeverTakesOverANameIsNotTakenForItsPeer)
{
    Node &gone = add_container();
    gone.close();
    open_socket(gone.address, SOCK_DGRAM, bind);
    int listener = open_socket(gone.address, SOCK_SEQPACKET, bind);
    ASSERT_EQ(listen(listener, 8), 0);
    Link &out = a.link_to(gone.address);
    const Send &send = out.post(make_message(8, 8));

    /* The answer is well formed, and has a real segment. */
    int fd = accept(listener, nullptr, nullptr);
    int32_t error = 0;
    iovec iov = {&error, sizeof(error)};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr answer = {nullptr, 0, &iov, 1, control, sizeof(control), 0};
    *CMSG_FIRSTHDR(&answer) = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    const int segment = shm_probe_segment_fd(b.iface);
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&answer)), &segment, sizeof(segment));
    ASSERT_GT(sendmsg(fd, &answer, 0), 0);

    EXPECT_TRUE(wait([&] { return out.closings > 0; }));
    close(fd);
    EXPECT_EQ(send.status, UCS_ERR_UNREACHABLE);
    EXPECT_EQ(shm_probe_slots_taken(b.iface), 0U);
}

TEST_F(ShmConnect, StrangersGetNoDescriptorAndKeepNobodyOut)
{
    int oldest = open_socket(b.address, SOCK_SEQPACKET, connect);
    for (int i = 0; i < 20; i++) {
        open_socket(b.address, SOCK_SEQPACKET, connect);
    }
    ASSERT_TRUE(wait([&] { return is_readable(oldest, 0); }));

    for (size_t length : {1, 8, 5000}) {
        int fd = open_socket(b.address, SOCK_SEQPACKET, connect);
        ASSERT_EQ(write(fd, pattern(length).data(), length), ssize_t(length));
        int32_t error = 0;
        iovec iov = {&error, sizeof(error)};
        msghdr answer = {nullptr, 0, &iov, 1, nullptr, 0, 0};
        ASSERT_GT(recvmsg(fd, &answer, 0), 0);
        EXPECT_NE(error, 0);
        EXPECT_FALSE(answer.msg_flags & MSG_CTRUNC);
    }

    Node &caller = add_container();
    exchange(caller.link_to(b.address), b.link_to(caller.address));
    EXPECT_EQ(b.links.size(), 1U);
}

TEST_F(ShmConnect, AnUndumpableProcessIsReachedWithNoProgressOfItsOwn)
{
    Child child([](const Child::Tell &tell) {
        prctl(PR_SET_DUMPABLE, 0);
        Node node(shm);
        tell(node.address);
        sleep(60);
    });
    Node &caller = add_container();
    Link &out = caller.link_to(child.told);
    const Send &send = out.post(make_message(8, 8));

    ASSERT_TRUE(wait([&] { return out.all_sent(); }));
    EXPECT_EQ(send.status, UCS_OK);
}

} // namespace
} // namespace uct_test
