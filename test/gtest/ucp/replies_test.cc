/* SPDX-License-Identifier: BSD-3-Clause */

/* ucpx_worker_owes_replies(): when a worker may stop making progress. */
#include "messages.h"
#include "rma/window.h"

#include <ucp/api/ucpx.h>

namespace ucp_test
{
namespace
{

class Replies : public MessageTest
{
  public:
    Replies()
    {
        options.settings["RNDV_THRESH"] = "inf";
    }

    bool owes()
    {
        return ucpx_worker_owes_replies(receiver().worker) != 0;
    }

    /* Progresses as a caller does that is about to leave, and then stalls the receiver. */
    void leave()
    {
        sender().stalled = false;
        EXPECT_TRUE(progress_until([&] { return !owes(); }));
        receiver().stalled = true;
    }
};

INSTANTIATE_OVER(Replies, two_worker_transports());

TEST_P(Replies, AQueuedAcknowledgementIsOwedHeavy)
{
    const Bytes bytes = pattern(100);
    SyncSend send(ep(), 1, bytes);
    ASSERT_TRUE(arrives(receiver(), 1));

    sender().stalled = true;
    Send flood(reverse_ep(), 2, Bytes(FLOOD));
    EXPECT_FALSE(owes());
    EXPECT_TRUE(receives(Recv(receiver(), 1, bytes.size()), bytes));
    EXPECT_TRUE(owes());

    Recv drain(sender(), 2, FLOOD);
    leave();
    EXPECT_EQ(wait(send), UCS_OK);
    EXPECT_EQ(wait(drain), UCS_OK);
    receiver().stalled = false;
    EXPECT_EQ(wait(flood), UCS_OK);
}

TEST_P(Replies, AllOfTheReplyToAGetIsOwedHeavy)
{
    if (GetParam().name != "tcp" && GetParam().name != "small_rings") {
        GTEST_SKIP() << "gets need no reply";
    }
    ASSERT_TRUE(works(ep(), receiver()));
    Window window(receiver().context, ep(), Kind::PLAIN, pattern(FLOOD));
    Bytes got(FLOOD);
    Op get;

    get = ucp_get_nbx(ep(), got.data(), got.size(), window.at(), window.rkey, get.param());
    sender().stalled = true;
    EXPECT_TRUE(progress_until([&] { return owes(); }));
    leave();
    EXPECT_EQ(wait(get), UCS_OK);
    EXPECT_TRUE(same(got, window.content()));
}

TEST_P(Replies, NothingIsOwedToALostPeerHeavy)
{
    Failures failures;
    ucp_ep_h back = receiver().connect(sender(), failures.params());
    {
        SyncSend send(ep(), 1, pattern(100));
        ASSERT_TRUE(arrives(receiver(), 1));
        ucp_request_free(std::exchange(send.request, nullptr));
    }

    sender().stalled = true;
    Send flood(back, 2, Bytes(FLOOD));
    EXPECT_EQ(wait(Recv(receiver(), 1, 100)), UCS_OK);
    EXPECT_TRUE(owes());
    destroy(sender());
    EXPECT_TRUE(progress_until([&] { return !owes() && flood.done(); }));
}

TEST_P(Replies, GreetingAndClosingOweNothing)
{
    Failures failures;
    sender().stalled = true;
    ucp_ep_h back = receiver().connect(sender(), failures.params());

    settle();
    EXPECT_FALSE(owes());
    EXPECT_EQ(close_ep(back, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
    EXPECT_FALSE(owes());
}

} // namespace
} // namespace ucp_test
