/* SPDX-License-Identifier: BSD-3-Clause */

/* Senders that outrun their receiver, and receivers that run out of memory. */
#include "common/log_capture.h"
#include "messages.h"

extern "C" {
#include <ucp/core/peer.h>
}

#include <deque>
#include <gmock/gmock.h>

namespace ucp_test
{
namespace
{

using testing::HasSubstr;

constexpr size_t LENGTH = 2000;
constexpr unsigned COUNT = 3000;

class Backlog : public MessageTest
{
  protected:
    Backlog()
    {
        options.settings["BACKPRESSURE_THRESH"] = "256K";
        options.settings["RNDV_THRESH"] = "inf";
    }

    ucp_backlog_t &backlog()
    {
        return receiver().worker->backlog;
    }

    /* As for an application that takes a message at least once in each tick. */
    void progress_without_ticks()
    {
        uct_timer_stop(&backlog().timer);
        progress();
        peak = std::max(peak, backlog().bytes);
    }

    void flood(const std::function<ucs_status_ptr_t(const void *, Op &)> &send)
    {
        for (unsigned i = 0; i < COUNT; i++) {
            Op &op = sends.emplace_back();
            op = send(data.emplace_back(pattern(LENGTH, i)).data(), op);
        }
    }

    void flood_tagged()
    {
        flood([&](const void *bytes, Op &op) {
            return ucp_tag_send_nbx(ep(), bytes, LENGTH, 1, op.param());
        });
    }

    /* Takes one message for every few calls of progress. */
    void read_slowly(const std::function<bool(unsigned)> &take)
    {
        unsigned taken = 0;
        ASSERT_TRUE(repeat_until([&] { return taken == COUNT; },
                                 [&] {
                                     progress_without_ticks();
                                     progress_without_ticks();
                                     taken += static_cast<unsigned>(take(taken));
                                 }));
        EXPECT_EQ(wait(sends.back()), UCS_OK);
        EXPECT_LT(peak, 400 * KIB);
        EXPECT_EQ(backlog().bytes, 0U);
    }

    std::deque<Bytes> data;
    std::deque<Op> sends;
    size_t peak = 0;
};
INSTANTIATE_OVER(Backlog, two_worker_transports());

TEST_P(Backlog, UnexpectedMessagesAreBounded)
{
    flood_tagged();
    read_slowly([&](unsigned i) {
        ucp_tag_recv_info_t info;
        if (ucp_tag_probe_nb(receiver().worker, 1, EXACT, 0, &info) == nullptr) {
            return false;
        }
        EXPECT_TRUE(receives(Recv(receiver(), 1, LENGTH), data[i]));
        return true;
    });
}

TEST_P(Backlog, UnreadStreamDataIsBounded)
{
    ucp_ep_h in = reverse_ep();
    flood([&](const void *bytes, Op &op) {
        return ucp_stream_send_nbx(ep(), bytes, LENGTH, op.param());
    });
    read_slowly([&](unsigned i) {
        size_t length;
        void *bytes = ucp_stream_recv_data_nb(in, &length);
        if (bytes != nullptr) {
            EXPECT_EQ(memcmp(bytes, data[i].data(), LENGTH), 0);
            ucp_stream_data_release(in, bytes);
        }
        return bytes != nullptr;
    });
}

TEST_P(Backlog, KeptActiveMessagesAreBounded)
{
    std::deque<void *> kept;
    ucp_am_handler_param_t handler = {};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    handler.flags = UCP_AM_FLAG_PERSISTENT_DATA;
    handler.arg = &kept;
    handler.cb = [](void *arg, const void *, size_t, void *bytes, size_t,
                    const ucp_am_recv_param_t *) {
        static_cast<std::deque<void *> *>(arg)->push_back(bytes);
        return UCS_INPROGRESS;
    };
    ASSERT_EQ(ucp_worker_set_am_recv_handler(receiver().worker, &handler), UCS_OK);

    flood([&](const void *bytes, Op &op) {
        return ucp_am_send_nbx(ep(), 0, nullptr, 0, bytes, LENGTH, op.param());
    });
    read_slowly([&](unsigned i) {
        if (i < kept.size()) {
            ucp_am_data_release(receiver().worker, kept[i]);
        }
        return i < kept.size();
    });
}

TEST_P(Backlog, AProgramThatCountsOnBufferingGetsIt)
{
    Recv last(receiver(), 2, 10);
    flood_tagged();
    Send behind(ep(), 2, pattern(10));

    EXPECT_TRUE(receives(last, pattern(10)));
    EXPECT_GT(backlog().bytes, COUNT * LENGTH);
    for (unsigned i = 0; i < COUNT; i++) {
        ASSERT_TRUE(receives(Recv(receiver(), 1, LENGTH), data[i]));
    }
}

TEST_P(Backlog, ASleepingReceiverGetsItToo)
{
    options.context.features |= UCP_FEATURE_WAKEUP;
    Recv last(receiver(), 2, 10);
    flood_tagged();
    Send behind(ep(), 2, pattern(10));

    ASSERT_TRUE(repeat_until([&] { return last.done(); },
                             [&] {
                                 if (progress() == 0 && !ucs_list_is_empty(&backlog().paused)) {
                                     ucp_worker_wait(receiver().worker);
                                 }
                             }));
    EXPECT_EQ(wait(behind), UCS_OK);
}

TEST_P(Backlog, OtherPeersAreNotHeldUp)
{
    flood_tagged();
    ASSERT_TRUE(repeat_until([&] { return !ucs_list_is_empty(&backlog().paused); },
                             [&] { progress_without_ticks(); }));

    Recv recv(receiver(), 2, LENGTH);
    Send send(add_entity().connect(receiver()), 2, pattern(LENGTH));
    EXPECT_TRUE(repeat_until([&] { return recv.done(); }, [&] { progress_without_ticks(); }));
    EXPECT_LT(peak, 400 * KIB);
    uctx_timer_start(receiver().worker->uct, &backlog().timer, 0);
    EXPECT_EQ(wait(sends.back()), UCS_OK);
}

TEST_P(Backlog, AReceiverThatDropsMessagesSaysWhyAndSoDoesItsSender)
{
    Failures failures;
    ucp_ep_h out = sender().connect(receiver(), failures.params());
    ASSERT_TRUE(works(out, receiver()));
    ASSERT_TRUE(works(reverse_ep(), sender()));
    LogCapture log;

    ucp_peer_lack_memory(ucs_list_first(&receiver().worker->peers, ucp_peer_t, link), "a test");
    EXPECT_THAT(log.text(), HasSubstr("out of memory for a test"));
    ASSERT_TRUE(progress_until([&] { return !failures.statuses.empty(); }));
    EXPECT_THAT(log.text(), HasSubstr("it ran out of memory"));
    EXPECT_EQ(log.lines(), 2U);
}

} // namespace
} // namespace ucp_test
