/* SPDX-License-Identifier: BSD-3-Clause */

/* A worker that polls with one-sided calls, and makes progress only when it is given a request. */
#include "window.h"

namespace ucp_test
{
namespace
{

constexpr unsigned MANY = 200000;

/* The sender polls. `own` is its memory, on which the receiver's atomics arrive as messages. */
class Polling : public RmaTest
{
  public:
    using Call = std::function<ucs_status_ptr_t(ucp_ep_h, const Window &)>;

    /* Whether a loop of `call` serves an atomic, on each kind of memory that completes inline. */
    void expect_served(const Call &call)
    {
        ucp_ep_h loopback = sender().connect(sender());
        for (Kind kind : KINDS) {
            expect_served(call, loopback, Window(sender().context, loopback, kind, Bytes(8)));
        }
        if (GetParam().name != "tcp") {
            expect_served(call, ep(), window(Kind::ALLOCATED, Bytes(8)));
        }
    }

    void expect_served(const Call &call, ucp_ep_h through, const Window &polled)
    {
        Window own(sender().context, reverse_ep(), Kind::PLAIN, Bytes(8));
        ASSERT_EQ(ucp_atomic_add64(reverse_ep(), 0, own.at(), own.rkey), UCS_OK);
        ASSERT_EQ(wait(ucp_ep_flush_nbx(reverse_ep(), &NO_PARAM)), UCS_OK);

        ASSERT_EQ(ucp_atomic_add64(reverse_ep(), 1, own.at(), own.rkey), UCS_OK);
        EXPECT_TRUE(repeat_until([&] { return own.word() == 1; },
                                 [&] { EXPECT_EQ(wait(call(through, polled)), UCS_OK); }));
    }

    ucs_status_ptr_t fetch(ucp_ep_h through, const Window &at, ucp_request_param_t param = {})
    {
        static const uint64_t one = 1;
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param.datatype = ucp_dt_make_contig(8);
        param.reply_buffer = &word;
        return ucp_atomic_op_nbx(through, UCP_ATOMIC_OP_ADD, &one, 1, at.at(), at.rkey, &param);
    }

    ucs_status_ptr_t read(ucp_ep_h through, const Window &at)
    {
        return ucp_get_nbx(through, &word, sizeof(word), at.at(), at.rkey, &NO_PARAM);
    }

    uint64_t word = 0;
};

INSTANTIATE_OVER(Polling, (std::vector{shm_cma(), tcp()}));

TEST_P(Polling, FetchingAtomicsServePeers)
{
    expect_served([&](ucp_ep_h through, const Window &at) { return fetch(through, at); });
}

TEST_P(Polling, GetsServePeers)
{
    expect_served([&](ucp_ep_h through, const Window &at) { return read(through, at); });
}

TEST_P(Polling, GetsServePeersInMultiThreadMode)
{
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    options.worker.thread_mode = UCS_THREAD_MODE_MULTI;
    expect_served([&](ucp_ep_h through, const Window &at) { return read(through, at); });
}

TEST_P(Polling, GetsOfAPeersPlainMemoryServePeers)
{
    expect_served([&](ucp_ep_h through, const Window &at) { return read(through, at); }, ep(),
                  window(Kind::PLAIN, Bytes(8)));
}

TEST_P(Polling, FlushesServePeers)
{
    expect_served([&](ucp_ep_h through, const Window &at) {
        EXPECT_FALSE(UCS_STATUS_IS_ERR(ucp_get_nbi(through, &word, 8, at.at(), at.rkey)));
        return ucp_ep_flush_nbx(through, &NO_PARAM);
    });
    expect_served(
        [&](ucp_ep_h, const Window &) { return ucp_worker_flush_nbx(sender().worker, &NO_PARAM); });
}

TEST_P(Polling, BlockingCallsServePeers)
{
    expect_served([&](ucp_ep_h through, const Window &at) {
        return UCS_STATUS_PTR(ucp_atomic_fadd64(through, 0, at.at(), at.rkey, &word));
    });
    expect_served([&](ucp_ep_h through, const Window &at) {
        return UCS_STATUS_PTR(ucp_get(through, &word, 8, at.at(), at.rkey));
    });
}

TEST_P(Polling, OneWaitedCallAmongUnwaitedOnesServesPeers)
{
    for (unsigned unwaited : {1, 63, 127, 128}) {
        expect_served([&](ucp_ep_h through, const Window &at) {
            for (unsigned i = 0; i < unwaited; i++) {
                ucp_get_nbi(through, &word, 8, at.at(), at.rkey);
            }
            return fetch(through, at);
        });
    }
}

/* A worker's own allocated memory. */
class PollingOwn : public Polling
{
};

INSTANTIATE_OVER(PollingOwn, std::vector{self()});

TEST_P(PollingOwn, ADeferredAtomicAppliesOnceAndCallsBackInProgress)
{
    Window own = window(Kind::ALLOCATED, Bytes(8));
    unsigned deferred = 0;

    for (uint64_t i = 0; i < 2000; i++) {
        Op op;
        op = fetch(ep(), own, *op.param());
        deferred += !op.done();
        ASSERT_FALSE(op.called_back);
        ASSERT_EQ(wait(op), UCS_OK);
        ASSERT_EQ(word, i);
    }
    EXPECT_GT(deferred, 0U);
    EXPECT_LT(deferred, 2000U / 128);
}

/* A loop that takes and drops a lock must not make progress only while it holds it. */
TEST_P(PollingOwn, EveryCallOfALoopIsDeferredInTime)
{
    Window own = window(Kind::ALLOCATED, Bytes(8));

    for (unsigned period = 2; period <= 12; period++) {
        std::vector<bool> deferred(period);
        for (unsigned i = 0; i < MANY; i++) {
            ucs_status_ptr_t request = fetch(ep(), own);
            if (request != nullptr) {
                deferred[i % period] = true;
                ASSERT_EQ(wait(request), UCS_OK);
            }
        }
        EXPECT_EQ(deferred, std::vector<bool>(period, true));
    }
}

TEST_P(PollingOwn, CallsThatCannotOrNeedNotWaitAreNeverDeferred)
{
    Window own = window(Kind::ALLOCATED, Bytes(8));
    ucp_request_param_t now = {};
    now.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;

    for (unsigned i = 0; i < 2000; i++) {
        ASSERT_EQ(fetch(ep(), own), nullptr);
        progress();
    }
    for (unsigned i = 0; i < 2000; i++) {
        ASSERT_EQ(fetch(ep(), own, now), nullptr);
        ASSERT_EQ(ucp_ep_flush_nbx(ep(), &now), nullptr);
        ASSERT_EQ(ucp_atomic_add64(ep(), 1, own.at(), own.rkey), UCS_OK);
        ASSERT_EQ(ucp_put_nbi(ep(), &word, 8, own.at(), own.rkey), UCS_OK);
    }

    Op op;
    op.then = [&] {
        for (unsigned i = 0; i < 2000; i++) {
            ASSERT_EQ(ucp_get(ep(), &word, 8, own.at(), own.rkey), UCS_OK);
        }
    };
    op = ucp_ep_flush_nbx(ep(), op.attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).param());
    EXPECT_EQ(wait(op), UCS_OK);
}

TEST_P(PollingOwn, FreedRequestsDoNotPileUp)
{
    Window own = window(Kind::ALLOCATED, Bytes(8));
    unsigned calls = 0;

    for (unsigned i = 0; i < MANY; i++) {
        ucp_get_nbi(ep(), &word, 8, own.at(), own.rkey);
    }
    ucs_status_ptr_t request = nullptr;
    for (; request == nullptr && calls < MANY; calls++) {
        request = read(ep(), own);
    }
    EXPECT_LT(calls, 256U);
    EXPECT_EQ(progress(), 1U);
    EXPECT_EQ(wait(request), UCS_OK);
}

TEST_P(PollingOwn, ReleasedRequestsAreBoundedAndAllCallBack)
{
    static unsigned callbacks;
    const ucp_send_callback_t count = [](void *, ucs_status_t) { callbacks++; };
    Window own = window(Kind::ALLOCATED, Bytes(8));
    unsigned deferred = 0;

    callbacks = 0;
    for (unsigned i = 0; i < MANY; i++) {
        void *request = i % 2 == 0 ? ucp_get_nb(ep(), &word, 8, own.at(), own.rkey, count)
                                   : ucp_ep_flush_nb(ep(), 0, count);
        if (request != nullptr) {
            ucp_request_release(request);
            deferred++;
        }
    }
    EXPECT_LT(deferred, 200U);
    EXPECT_EQ(callbacks, 0U);

    ucs_status_ptr_t request = nullptr;
    for (unsigned i = 0; request == nullptr && i < 2 * MANY; i++) {
        request = read(ep(), own);
    }
    ASSERT_NE(request, nullptr);
    EXPECT_EQ(wait(request), UCS_OK);
    EXPECT_EQ(callbacks, deferred);
}

} // namespace
} // namespace ucp_test
