/* SPDX-License-Identifier: BSD-3-Clause */

/* Closing endpoints, and peers that die or leave. */
#include "common/log_capture.h"
#include "messages.h"

extern "C" {
#include <ucp/core/worker.h>
}

#include <deque>
#include <gmock/gmock.h>

namespace ucp_test
{
namespace
{

using testing::ElementsAre;

constexpr uint32_t FORCE = UCP_EP_CLOSE_FLAG_FORCE;

class Close : public MessageTest
{
};
INSTANTIATE_OVER(Close, all_transports());

TEST_P(Close, FlushDeliversWhatIsQueued)
{
    options.settings["RNDV_THRESH"] = "inf";
    std::deque<Send> sends;
    for (unsigned i = 0; i < 20; i++) {
        sends.emplace_back(ep(), 1, pattern(i * 3000, i), LAYOUTS[i % 3]);
    }
    EXPECT_EQ(close_ep(ep()), UCS_OK);

    for (const Send &send : sends) {
        EXPECT_EQ(send.status, UCS_OK);
    }
    sender().stalled = !GetParam().one_worker;
    for (unsigned i = 0; i < 20; i++) {
        EXPECT_TRUE(receives(Recv(receiver(), 1, i * 3000), pattern(i * 3000, i)));
    }
}

TEST_P(Close, RequestsUnderWayOutliveAFlush)
{
    options.settings["RNDV_THRESH"] = "1K";
    SyncSend small(ep(), 1, pattern(10));
    Send large(ep(), 2, pattern(200000));
    EXPECT_EQ(close_ep(ep()), UCS_OK);
    EXPECT_FALSE(small.done());

    EXPECT_TRUE(receives(Recv(receiver(), 2, 200000), pattern(200000)));
    EXPECT_TRUE(receives(Recv(receiver(), 1, 10), pattern(10)));
    EXPECT_EQ(wait(small), UCS_OK);
    EXPECT_EQ(wait(large), UCS_OK);
}

TEST_P(Close, ForceCancelsItsOwnRequestsOnly)
{
    ucp_ep_h other = sender().connect(receiver());
    SyncSend cancelled(ep(), 1, pattern(10), Layout::GENERIC), spared(other, 2, pattern(10));

    EXPECT_EQ(close_ep(ep(), FORCE), UCS_OK);
    EXPECT_EQ(cancelled.status, UCS_ERR_CANCELED);
    EXPECT_TRUE(receives(Recv(receiver(), 2, 10), pattern(10)));
    EXPECT_EQ(wait(spared), UCS_OK);
}

/* The close comes at each stage of the transfer in turn, and the buffer is then freed. */
TEST_P(Close, ForceGivesTheReceiverAllOfAMessageOrAnError)
{
    options.settings["RNDV_CHUNK"] = "16K";
    const Bytes bytes = pattern(400 * KIB);
    ASSERT_TRUE(works(ep(), receiver()));

    for (unsigned rounds = 0; rounds < 6; rounds++) {
        ucp_ep_h doomed = sender().connect(receiver());
        Recv recv(receiver(), rounds, bytes.size());
        {
            Send send(doomed, rounds, bytes);
            for (unsigned i = 0; i < rounds; i++) {
                progress();
            }
            EXPECT_EQ(close_ep(doomed, FORCE), UCS_OK);
            EXPECT_THAT(send.status, testing::AnyOf(UCS_OK, UCS_ERR_CANCELED));
            memset(send.buffer.pointer, 0, bytes.size());
        }

        ASSERT_TRUE(works(ep(), receiver()));
        if (!recv.done()) {
            ucp_request_cancel(receiver().worker, recv.request);
        }
        EXPECT_TRUE(wait(recv) != UCS_OK || receives(recv, bytes)) << rounds;
    }
}

TEST_P(Close, EveryLegacyFormDelivers)
{
    const std::function<void(ucp_ep_h)> forms[] = {
        [&](ucp_ep_h ep) { EXPECT_EQ(wait(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH)), UCS_OK); },
        [&](ucp_ep_h ep) { EXPECT_EQ(wait(ucp_disconnect_nb(ep)), UCS_OK); }, ucp_ep_destroy};
    ASSERT_TRUE(works(ep(), receiver()));

    for (const auto &close : forms) {
        ucp_ep_h closing = sender().connect(receiver());
        Send send(closing, 1, pattern(100));
        close(closing);
        EXPECT_EQ(send.status, UCS_OK);
        EXPECT_TRUE(receives(Recv(receiver(), 1, 100), pattern(100)));
    }

    SyncSend unmatched(ep(), 2, {});
    EXPECT_EQ(wait(ucp_ep_close_nb(ep(), UCP_EP_CLOSE_MODE_FORCE)), UCS_OK);
    EXPECT_EQ(wait(unmatched), UCS_ERR_CANCELED);
}

TEST_P(Close, EndpointsComeAndGo)
{
    for (unsigned i = 0; i < 50; i++) {
        ucp_ep_h brief = sender().connect(receiver());
        ASSERT_TRUE(i % 3 == 0 || works(brief, receiver()));
        ASSERT_EQ(close_ep(brief, i % 2 == 0 ? FORCE : 0), UCS_OK);
    }
}

class Peer : public MessageTest
{
  public:
    bool failed()
    {
        return progress_until([&] { return !failures.statuses.empty(); });
    }

    /* A script that takes one message, so that the connection stands. */
    static void take_one(const Entity &self, const Bytes &)
    {
        Child::wait(self, Recv(self, 1, 0));
    }

    Failures failures;
};
INSTANTIATE_OVER(Peer, two_worker_transports());

TEST_P(Peer, CloseNeedsNoProgressByThePeer)
{
    receiver().stalled = true;
    Send send(ep(), 1, pattern(100));
    EXPECT_EQ(close_ep(ep()), UCS_OK);
    EXPECT_EQ(send.status, UCS_OK);
    destroy(sender());

    receiver().stalled = false;
    EXPECT_TRUE(receives(Recv(receiver(), 1, 100), pattern(100)));
}

TEST_P(Peer, HeavyBacklogToAStalledPeerEndsWithAForcedClose)
{
    options.settings["RNDV_THRESH"] = "inf";
    ASSERT_TRUE(works(ep(), receiver()));
    receiver().stalled = true;
    Send flood(ep(), 1, pattern(FLOOD)), behind(ep(), 2, pattern(10));

    EXPECT_EQ(close_ep(ep(), FORCE), UCS_OK);
    EXPECT_EQ(flood.status, UCS_ERR_CANCELED);
    EXPECT_EQ(behind.status, UCS_ERR_CANCELED);
    receiver().stalled = false;
    EXPECT_TRUE(works(sender().connect(receiver()), receiver()));
}

TEST_P(Peer, OneThatLeavesInGoodOrderCausesNoMessage)
{
    ASSERT_TRUE(works(ep(), receiver()));
    ASSERT_TRUE(works(reverse_ep(), sender()));
    LogCapture log;
    EXPECT_EQ(close_ep(reverse_ep()), UCS_OK);
    destroy(receiver());
    settle();
    EXPECT_EQ(close_ep(ep()), UCS_OK);
    EXPECT_EQ(log.text(), "");
}

TEST_P(Peer, SendToOneThatIsGoneFails)
{
    ucp_ep_h to = sender().connect(receiver(), failures.params());
    destroy(receiver());
    EXPECT_LT(wait(SyncSend(to, 1, pattern(10))), UCS_OK);
    EXPECT_TRUE(failed());
}

TEST_P(Peer, DeathFailsEachRequestOnceAndNoOtherPeer)
{
    Child child(full_options(), take_one);
    const Bytes address = child.meet(sender());
    ucp_ep_h to = sender().connect(address, failures.params());
    sender().connect(address, failures.params());
    ASSERT_EQ(wait(SyncSend(to, 1, {})), UCS_OK);

    std::deque<SyncSend> sends;
    for (unsigned i = 0; i < 12; i++) {
        sends.emplace_back(to, 2, pattern(i % 2 ? 10 : 200000), LAYOUTS[i % 3]);
    }
    SyncSend bystander(ep(), 3, pattern(10));
    LogCapture log;
    child.kill();

    ASSERT_TRUE(failed());
    for (const SyncSend &send : sends) {
        EXPECT_EQ(wait(send), UCS_ERR_CONNECTION_RESET);
    }
    EXPECT_EQ(Send(to, 1, {}).status, UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(close_ep(to, FORCE), UCS_OK);

    EXPECT_TRUE(receives(Recv(receiver(), 3, 10), pattern(10)));
    EXPECT_EQ(wait(bystander), UCS_OK);
    EXPECT_THAT(failures.statuses, ElementsAre(UCS_ERR_CONNECTION_RESET, UCS_ERR_CONNECTION_RESET));
    EXPECT_EQ(log.text(), "");
}

TEST_P(Peer, DeathIsNoticedWhileItsForkedChildLives)
{
    /* The heir lives until this process closes its end. */
    int lifeline[2];
    ASSERT_EQ(pipe(lifeline), 0);
    Child child(full_options(), [&](const Entity &self, const Bytes &parent) {
        close(lifeline[1]);
        take_one(self, parent);
        if (fork() == 0) {
            char byte;
            _exit(int(read(lifeline[0], &byte, 1)));
        }
    });
    const Bytes address = child.meet(sender());
    EXPECT_EQ(wait(SyncSend(sender().connect(address, failures.params()), 1, {})), UCS_OK);
    EXPECT_TRUE(progress_until([&] { return child.script_has_ended(); }));

    child.kill();
    EXPECT_TRUE(failed());

    /* Nor does the heir keep the door open for new callers. */
    Failures late;
    add_entity().connect(address, late.params());
    EXPECT_TRUE(progress_until([&] { return !late.statuses.empty(); }));
    close(lifeline[0]);
    close(lifeline[1]);
}

TEST_P(Peer, AReceiverMayEndWithoutReadingThatItsSenderHasClosed)
{
    LogCapture log;
    Child child(full_options(), take_one);
    ucp_ep_h out = sender().connect(child.meet(sender()));
    EXPECT_EQ(wait(SyncSend(out, 1, {})), UCS_OK);
    EXPECT_TRUE(progress_until([&] { return child.script_has_ended(); }));
    EXPECT_EQ(close_ep(out), UCS_OK);

    child.kill();
    EXPECT_TRUE(progress_until([&] { return ucs_list_is_empty(&sender().worker->peers); }));
    EXPECT_EQ(log.text(), "");
}

TEST_P(Peer, DeathWithNoHandlerGivesOneMessage)
{
    Child child(full_options(), take_one);
    ucp_ep_h to = sender().connect(child.meet(sender()));
    ASSERT_EQ(wait(SyncSend(to, 1, {})), UCS_OK);
    SyncSend first(to, 2, {}), second(to, 2, {});

    LogCapture log;
    child.kill();
    EXPECT_EQ(wait(first), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(wait(second), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(Send(to, 1, {}).status, UCS_ERR_CONNECTION_RESET);
    close_ep(to);
    EXPECT_EQ(log.lines(), 1U) << log.text();
}

TEST_P(Peer, HandlerMayCloseTheEndpoint)
{
    Child child(full_options(), take_one);
    Op close;
    ucp_ep_params_t params = failures.params();
    params.err_handler = {[](void *arg, ucp_ep_h ep, ucs_status_t) {
                              Op &op = *static_cast<Op *>(arg);
                              op = ucp_ep_close_nbx(ep, op.flags(FORCE).param());
                          },
                          &close};
    ucp_ep_h to = sender().connect(child.meet(sender()), params);
    ASSERT_EQ(wait(SyncSend(to, 1, {})), UCS_OK);

    SyncSend pending(to, 2, {});
    child.kill();
    EXPECT_EQ(wait(close), UCS_OK);
    EXPECT_EQ(pending.status, UCS_ERR_CONNECTION_RESET);
}

TEST_P(Peer, HandlerRunsThoughOtherRequestsNeverStopCompleting)
{
    ucp_ep_h to = sender().connect(receiver(), failures.params());
    ucp_ep_h itself = sender().connect(sender());
    ASSERT_TRUE(works(to, receiver()));
    destroy(receiver());

    ucp_request_param_t later = {};
    later.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    for (int i = 0; i < 1000 && failures.statuses.empty(); i++) {
        ucp_request_free(ucp_tag_send_nbx(itself, nullptr, 0, 1, &later));
        ucp_worker_progress(sender().worker);
        usleep(100);
    }
    EXPECT_EQ(failures.statuses.size(), 1U);
}

TEST_P(Peer, HeavyFlushEndsWhenThePeerDies)
{
    options.settings["RNDV_THRESH"] = "inf";
    Child child(full_options(), take_one);
    ucp_ep_h to = sender().connect(child.meet(sender()), failures.params());
    ASSERT_EQ(wait(SyncSend(to, 1, {})), UCS_OK);
    ASSERT_TRUE(progress_until([&] { return child.script_has_ended(); }));

    Send flood(to, 2, pattern(FLOOD));
    Op close;
    close = ucp_ep_close_nbx(to, close.param());
    child.kill();
    wait(close);
    EXPECT_EQ(wait(flood), UCS_ERR_CONNECTION_RESET);
}

TEST_P(Peer, DeadSendersWholeMessagesArriveAndItsOffersFail)
{
    options.settings["RNDV_THRESH"] = "1K";
    Child child(full_options(), [](const Entity &self, const Bytes &parent) {
        ucp_ep_h ep = self.connect(parent);
        static Send first(ep, 1, pattern(100000)), second(ep, 2, pattern(100000));
        Child::wait(self, Send(ep, 3, pattern(10)));
    });
    receiver().connect(child.meet(receiver()), failures.params());
    ASSERT_TRUE(arrives(receiver(), 3));
    ASSERT_TRUE(progress_until([&] { return child.script_has_ended(); }));
    child.kill();

    LogCapture log;
    EXPECT_EQ(wait(Recv(receiver(), 1, 100000)), UCS_ERR_CONNECTION_RESET);
    ASSERT_TRUE(failed());
    EXPECT_EQ(wait(Recv(receiver(), 2, 100000, Layout::GENERIC)), UCS_ERR_CONNECTION_RESET);
    EXPECT_TRUE(receives(Recv(receiver(), 3, 10), pattern(10)));
}

TEST_P(Peer, HeavyMessageCutShortFailsItsReceive)
{
    options.settings["RNDV_THRESH"] = "inf";
    Child child(full_options(), [](const Entity &self, const Bytes &parent) {
        ucp_ep_h ep = self.connect(parent);
        Child::wait(self, SyncSend(ep, 1, {}));
        static Send flood(ep, 2, pattern(FLOOD));
    });
    child.meet(receiver());
    Recv recv(receiver(), 2, FLOOD);
    ASSERT_EQ(wait(Recv(receiver(), 1, 0)), UCS_OK);
    ASSERT_TRUE(repeat_until([&] { return child.script_has_ended(); }, sched_yield));

    LogCapture log;
    child.kill();
    EXPECT_EQ(wait(recv), UCS_ERR_CONNECTION_RESET);
}

} // namespace
} // namespace ucp_test
