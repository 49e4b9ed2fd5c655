/* SPDX-License-Identifier: BSD-3-Clause */

/* Cancelling tagged sends. */
#include "messages.h"

#include <deque>

namespace ucp_test
{
namespace
{

class CancelSend : public MessageTest
{
  protected:
    void cancel(const Op &op)
    {
        if (op.request != nullptr) {
            ucp_request_cancel(sender().worker, op.request);
        }
    }

    bool is_waiting(ucp_tag_t tag)
    {
        ucp_tag_recv_info_t info;
        return ucp_tag_probe_nb(receiver().worker, tag, EXACT, 0, &info) != nullptr;
    }
};
INSTANTIATE_OVER(CancelSend, all_transports());

TEST_P(CancelSend, AnUnmatchedOneIsNeverReceived)
{
    options.settings["RNDV_THRESH"] = "1K";
    for (Layout layout : LAYOUTS) {
        SyncSend before(ep(), 1, pattern(10, 1));
        Send large(ep(), 1, pattern(200000), layout);
        SyncSend small(ep(), 1, pattern(10), layout);
        Send after(ep(), 1, pattern(5000, 2));
        ASSERT_TRUE(works(ep(), receiver()));

        cancel(small);
        cancel(large);
        cancel(large);
        EXPECT_EQ(wait(large), UCS_ERR_CANCELED);
        EXPECT_EQ(wait(small), UCS_ERR_CANCELED);
        EXPECT_TRUE(receives(Recv(receiver(), 1, 200000), pattern(10, 1)));
        EXPECT_TRUE(receives(Recv(receiver(), 1, 200000), pattern(5000, 2)));
        EXPECT_EQ(wait(before), UCS_OK);
        EXPECT_EQ(wait(after), UCS_OK);
        EXPECT_FALSE(is_waiting(1));
    }
}

TEST_P(CancelSend, ItEndsAsCancelledOrAsDeliveredAtEveryStage)
{
    options.settings["RNDV_THRESH"] = "1K";
    options.settings["RNDV_CHUNK"] = "16K";
    ASSERT_TRUE(works(ep(), receiver()));
    std::map<ucs_status_t, int> outcomes;

    for (size_t length : {size_t{10}, 100 * KIB}) {
        for (unsigned stage = 0; stage < 16; stage++) {
            SyncSend send(ep(), 1, pattern(length));
            std::unique_ptr<Recv> recv;
            for (unsigned round = 0; round < 4 || !send.done(); round++) {
                if (round == stage % 4) {
                    cancel(send);
                }
                if (round == stage / 4) {
                    recv = std::make_unique<Recv>(receiver(), 1, length);
                }
                round < 4 ? void(progress()) : void(wait(send));
            }

            outcomes[send.status]++;
            if (send.status == UCS_OK) {
                EXPECT_TRUE(receives(*recv, pattern(length)));
            } else {
                ASSERT_TRUE(works(ep(), receiver()));
                ASSERT_FALSE(recv->done());
                ucp_request_cancel(receiver().worker, recv->request);
            }
        }
    }
    EXPECT_EQ(outcomes[UCS_OK] + outcomes[UCS_ERR_CANCELED], 32);
    EXPECT_GT(outcomes[UCS_OK], 0);
}

TEST_P(CancelSend, OneThatAProbeHasClaimedIsDelivered)
{
    SyncSend send(ep(), 1, pattern(200000));
    ASSERT_TRUE(arrives(receiver(), 1));
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(receiver().worker, 1, EXACT, 1, &info);

    cancel(send);
    ASSERT_TRUE(works(ep(), receiver()));
    EXPECT_FALSE(send.done());
    EXPECT_TRUE(receives(Recv(receiver(), message, 200000, Layout::CONTIG), pattern(200000)));
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(CancelSend, ItOutlivesTheCloseOfItsEndpoint)
{
    SyncSend send(ep(), 1, pattern(10));
    ASSERT_EQ(close_ep(ep()), UCS_OK);
    cancel(send);
    EXPECT_EQ(wait(send), UCS_ERR_CANCELED);
}

class CancelQueued : public CancelSend
{
};
INSTANTIATE_OVER(CancelQueued, two_worker_transports());

TEST_P(CancelQueued, ItNeedsNoProgressByTheReceiverHeavy)
{
    options.settings["RNDV_THRESH"] = "inf";
    ASSERT_TRUE(works(ep(), receiver()));
    receiver().stalled = true;
    Send started(ep(), 1, pattern(FLOOD));
    Send queued(ep(), 2, pattern(10));
    SyncSend also_queued(ep(), 2, pattern(10));

    cancel(started);
    cancel(queued);
    cancel(also_queued);
    EXPECT_EQ(wait(queued), UCS_ERR_CANCELED);
    EXPECT_EQ(wait(also_queued), UCS_ERR_CANCELED);

    receiver().stalled = false;
    EXPECT_TRUE(receives(Recv(receiver(), 1, FLOOD), pattern(FLOOD)));
    EXPECT_EQ(wait(started), UCS_OK);
    ASSERT_TRUE(works(ep(), receiver()));
    EXPECT_FALSE(is_waiting(2));
}

} // namespace
} // namespace ucp_test
