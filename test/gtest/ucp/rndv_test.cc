/* SPDX-License-Identifier: BSD-3-Clause */

/* The rendezvous within a node: its ways to move data, and the choice between them. */
#include "common/refuse.h"
#include "messages.h"

#include <ucp/api/ucpx_route.h>
extern "C" {
#include <ucp/core/worker.h>
}

#include <deque>
#include <poll.h>
#include <set>

namespace ucp_test
{
namespace
{

bool without_cma(const std::function<void()> &body)
{
    return with_calls_refused({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM, body);
}

class Cma : public MessageTest
{
  public:
    Cma()
    {
        options.settings.merge(
            Settings{{"RNDV_THRESH", "1K"}, {"RNDV_SCHEME", "get_zcopy"}, {"RNDV_CHUNK", "16K"}});
    }

    /* Moves a part of a message, and the rest with CMA refused to the side that is not `other`. */
    void refuse_half_way(Entity &other)
    {
        const Bytes bytes = pattern(3 * MIB);
        Recv recv(receiver(), 1, bytes.size());
        Send send(ep(), 1, bytes);
        ASSERT_TRUE(progress_until([&] { return !same(recv.buffer.content(), Bytes(3 * MIB)); }));
        ASSERT_FALSE(recv.done());

        /* The refused side runs until it has nothing to do, so it is the first to meet the rest. */
        other.stalled = true;
        if (!without_cma([&] { settle(); })) {
            GTEST_SKIP() << "seccomp is not available";
        }
        EXPECT_FALSE(recv.done()) << "CMA was not refused";
        other.stalled = false;

        EXPECT_TRUE(receives(recv, bytes));
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_TRUE(works(ep(), receiver(), 100000));
    }
};
INSTANTIATE_OVER(Cma, std::vector{shm_cma()});

TEST_P(Cma, ReceiverFinishesAloneWhileTheSenderIsBusy)
{
    ASSERT_TRUE(works(ep(), receiver()));
    Send send(ep(), 1, pattern(MIB));
    sender().stalled = true;
    EXPECT_TRUE(receives(Recv(receiver(), 1, MIB), pattern(MIB)));
    sender().stalled = false;
    EXPECT_EQ(wait(send), UCS_OK);
}

/* The sender reads its first COOP when the shared word is on its 65,537th use. */
TEST_P(Cma, HeavyBacklogOfCoopsSpoilsNoLaterMessage)
{
    constexpr unsigned GENERATIONS = 1 << 16;
    options.settings["RNDV_SCHEME"] = "put_zcopy";
    options.settings["CMA_BW"] = "1GBs"; /* so that even a small copy is worth sharing */
    options.settings["SHM_FIFO_SIZE"] = "16";
    const Bytes bytes = pattern(4 * KIB);
    Bytes scratch(bytes.size());
    ASSERT_TRUE(works(ep(), receiver()));
    ASSERT_TRUE(works(reverse_ep(), sender()));
    for (unsigned i = 0; i < GENERATIONS; i++) {
        ucp_request_free(ucp_tag_send_nbx(ep(), bytes.data(), bytes.size(), 1, &NO_PARAM));
    }
    Send last(ep(), 2, bytes);
    ASSERT_TRUE(arrives(receiver(), 2));

    /* This leaves the ring to the sender with room for one COOP, and not for its ACK. */
    sender().stalled = true;
    for (unsigned i = 0; i < 15; i++) {
        ASSERT_EQ(Send(reverse_ep(), 3, {}).status, UCS_OK);
    }
    for (unsigned i = 0; i < GENERATIONS; i++) {
        ASSERT_EQ(wait(ucp_tag_recv_nbx(receiver().worker, scratch.data(), scratch.size(), 1, EXACT,
                                        &NO_PARAM)),
                  UCS_OK);
    }
    Recv recv(receiver(), 2, bytes.size());
    scratch.assign(scratch.size(), 0);
    sender().stalled = false;
    receiver().stalled = true;
    settle();
    receiver().stalled = false;

    EXPECT_TRUE(same(scratch, Bytes(scratch.size()))) << "a finished receive was written to";
    EXPECT_TRUE(receives(recv, bytes));
    EXPECT_EQ(wait(last), UCS_OK);
}

TEST_P(Cma, RefusalFromTheStartMeansMessages)
{
    ASSERT_TRUE(works(ep(), receiver()));
    if (!without_cma([&] { EXPECT_TRUE(works(ep(), receiver(), MIB)); })) {
        GTEST_SKIP() << "seccomp is not available";
    }
}

TEST_P(Cma, ReceiverMayBeRefusedHalfWay)
{
    refuse_half_way(sender());
}

TEST_P(Cma, SenderMayBeRefusedHalfWay)
{
    refuse_half_way(receiver());
}

class Pipeline : public MessageTest
{
  public:
    Pipeline()
    {
        options.settings.merge(Settings{{"RNDV_THRESH", "1K"}, {"RNDV_SCHEME", "pipeline"}});
    }

    /* Until the receiver has sent its CTS, and the sender has then made `steps` calls of progress.
     */
    void start(ucp_tag_t tag, std::deque<Recv> &recvs, size_t length, unsigned steps)
    {
        ASSERT_TRUE(arrives(receiver(), tag));
        recvs.emplace_back(receiver(), tag, length);
        for (unsigned i = 0; i < steps; i++) {
            ucp_worker_progress(sender().worker);
        }
    }

    std::string transport_in_use()
    {
        ucpx_operation_t operation = {};
        ucpx_route_t route = {"", ""};

        operation.op = UCPX_OP_TAG;
        operation.length = MIB;
        EXPECT_EQ(ucpx_ep_route(ep(), &operation, &route), UCS_OK);
        return route.transport;
    }
};

std::vector<Transports> pipeline_sets()
{
    Transports small = shm_cma(), no_pool = shm_cma();

    small.settings["SHM_POOL_SIZE"] = "256K";
    no_pool.name += "_no_pool";
    no_pool.settings.merge(Settings{{"SHM_POOL_SIZE", "0"}, {"SHM_FIFO_SIZE", "4"}});
    return {small, no_pool};
}
INSTANTIATE_OVER(Pipeline, pipeline_sets());

TEST_P(Pipeline, ReceiverFinishesAloneWhereverTheSenderStops)
{
    for (unsigned steps = 0; steps < 4; steps++) {
        for (size_t length : {5 * KIB, 100 * KIB + 1, 700 * KIB + 3}) {
            const Bytes bytes = pattern(length, steps);
            std::deque<Recv> recvs;
            Send first(ep(), 1, bytes), second(ep(), 2, bytes);
            start(1, recvs, length, 0);
            start(2, recvs, length, steps);

            sender().stalled = true;
            EXPECT_TRUE(receives(recvs[0], bytes));
            EXPECT_TRUE(receives(recvs[1], bytes));
            recvs.clear();
            sender().stalled = false;
            EXPECT_EQ(wait(first), UCS_OK);
            EXPECT_EQ(wait(second), UCS_OK);
        }
    }
    EXPECT_TRUE(works(ep(), receiver(), MIB));
}

TEST_P(Pipeline, DataThatIsNoLongerWantedHoldsUpNoAnswerFlushOrClose)
{
    const Bytes bytes = pattern(MIB);
    std::deque<Recv> recvs;
    ASSERT_TRUE(works(reverse_ep(), sender()));
    Send there(ep(), 1, bytes), back(reverse_ep(), 2, bytes);
    start(1, recvs, MIB, 20);

    receiver().stalled = true;
    EXPECT_TRUE(receives(Recv(sender(), 2, MIB), bytes));
    receiver().stalled = false;
    sender().stalled = true;
    EXPECT_TRUE(receives(recvs[0], bytes));
    ASSERT_EQ(wait(back), UCS_OK);

    sender().stalled = false;
    Send again(ep(), 3, bytes);
    start(3, recvs, MIB, 1);
    sender().stalled = true;
    EXPECT_TRUE(receives(recvs[1], bytes));
    receiver().stalled = true;
    sender().stalled = false;
    EXPECT_EQ(wait(again), UCS_OK);
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep(), &NO_PARAM)), UCS_OK);
    EXPECT_EQ(close_ep(ep()), UCS_OK);
}

TEST_P(Pipeline, ASenderWithNoRoomSleepsUntilTheReceiverReads)
{
    const Bytes bytes = pattern(MIB);
    std::deque<Recv> recvs;
    int fd = -1;
    options.context.features |= UCP_FEATURE_WAKEUP;
    ASSERT_EQ(ucp_worker_get_efd(sender().worker, &fd), UCS_OK);
    Send send(ep(), 1, bytes);
    start(1, recvs, MIB, 0);
    pollfd event = {fd, POLLIN, 0};

    receiver().stalled = true;
    ASSERT_TRUE(progress_until(
        [&] { return ucp_worker_arm(sender().worker) == UCS_OK && poll(&event, 1, 0) == 0; }));
    ucp_worker_progress(receiver().worker);
    EXPECT_EQ(poll(&event, 1, 10000), 1);
    receiver().stalled = false;
    EXPECT_TRUE(receives(recvs[0], bytes));
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(Pipeline, RefusedReceiverWaitsForTheSender)
{
    const Bytes bytes = pattern(MIB);
    std::deque<Recv> recvs;
    Send first(ep(), 1, bytes), second(ep(), 2, bytes);
    start(1, recvs, MIB, 0);
    start(2, recvs, MIB, 3);

    sender().stalled = true;
    if (!without_cma([&] { settle(); })) {
        GTEST_SKIP() << "seccomp is not available";
    }
    EXPECT_FALSE(recvs[0].done());
    sender().stalled = false;
    EXPECT_TRUE(receives(recvs[0], bytes));
    EXPECT_TRUE(receives(recvs[1], bytes));
    EXPECT_EQ(wait(second), UCS_OK);
}

/* After the close, the receiver may not read the second send either. */
TEST_P(Pipeline, ASendThatIsTakenBackSpoilsNoReceiveAndHoldsNoOtherUp)
{
    for (size_t length : {40 * KIB, MIB}) {
        for (unsigned steps = 0; steps < 4; steps++) {
            const Bytes bytes = pattern(length, steps);
            ucp_ep_h doomed = sender().connect(receiver());
            std::deque<Recv> recvs;
            Send cancelled(doomed, 1, bytes), spared(ep(), 2, bytes);
            start(1, recvs, length, 0);
            start(2, recvs, length, steps);

            receiver().stalled = true;
            EXPECT_EQ(close_ep(doomed, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
            EXPECT_EQ(cancelled.status, UCS_ERR_CANCELED);
            memset(cancelled.buffer.pointer, 0, length);
            receiver().stalled = false;

            EXPECT_TRUE(wait(recvs[0]) != UCS_OK || receives(recvs[0], bytes));
            EXPECT_TRUE(receives(recvs[1], bytes));
            EXPECT_EQ(wait(spared), UCS_OK);
        }
    }
}

TEST_P(Pipeline, ByDefaultBothWaysGetATurn)
{
    options.settings["RNDV_SCHEME"] = "auto";
    std::set<std::string> used;

    for (int i = 0; i < 64 && used.size() < 2; i++) {
        ASSERT_TRUE(works(ep(), receiver(), MIB));
        used.insert(transport_in_use());
    }
    EXPECT_EQ(used, (std::set<std::string>{"cma", "shm"}));
}

TEST_P(Pipeline, TheSchemesEarlierNameStillSelectsIt)
{
    options.settings["RNDV_SCHEME"] = "feed";
    ASSERT_TRUE(works(ep(), receiver(), MIB));
    EXPECT_EQ(transport_in_use(), "shm");
}

TEST_P(Pipeline, TheTunersClockStandsWhileTheApplicationComputes)
{
    options.settings["RNDV_SCHEME"] = "auto";
    ucp_worker_h worker = receiver().worker;
    std::deque<Recv> recvs;
    Send send(ep(), 1, pattern(4 * MIB));
    start(1, recvs, 4 * MIB, 0);

    /* Once after the receive is posted, and once between two calls of progress. */
    for (int i = 0; i < 2; i++) {
        ASSERT_EQ(worker->clock_users, 1U);
        const uint64_t before = ucp_worker_clock(worker), away = worker->away_ns;
        const uint64_t start = ucs_clock_rough_ns();
        usleep(2000);
        const uint64_t computed = ucs_clock_rough_ns() - start;

        EXPECT_EQ(ucp_worker_clock(worker), before);
        ucp_worker_progress(worker);
        EXPECT_GE(worker->away_ns - away, computed);
        EXPECT_GT(ucp_worker_clock(worker), before);
    }
    EXPECT_EQ(wait(recvs[0]), UCS_OK);
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_EQ(worker->clock_users, 0U);
}

} // namespace
} // namespace ucp_test
