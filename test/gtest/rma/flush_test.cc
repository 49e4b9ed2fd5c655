/* SPDX-License-Identifier: BSD-3-Clause */

/* The order of accesses, and how they fail. access_test.cc instantiates the suites. */
#include "window.h"

extern "C" {
#include <ucp/core/ep.h>
#include <ucp/rma/wire.h>
}
#include <ucs/log/log.h>

#include <deque>

using namespace ucp_test;

namespace
{

TEST_P(Rma, AccessOutsideTheRegionFailsAndChangesNothing)
{
    for (Kind kind : KINDS) {
        /* Nothing can check what CMA does. */
        if (kind == Kind::PLAIN && GetParam().name == shm_cma().name) {
            continue;
        }
        const Bytes before = pattern(100 * KIB);
        Window target = window(kind, before);
        Bytes small(16), large(before.size() + 1);
        uint64_t former;
        ucs_log_summarise(); /* or else both kinds together would be summarised */
        LogCapture log;

        EXPECT_EQ(put(small, target.at(before.size() - 15), target.rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(put(small, target.at() - 1, target.rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(put(small, UINT64_MAX - 7, target.rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(put(large, target.at(), target.rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(get(large, target.at(), target.rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(add(1, target.at(before.size()), target.rkey), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(wait(start_fetch_add(&former, target.at() - 8, target.rkey)),
                  UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(log.lines(), 7U) << log.text();
        EXPECT_TRUE(same(target.content(), before));
        EXPECT_TRUE(same(large, Bytes(large.size())));
        EXPECT_EQ(put(small, target.at(before.size() - 16), target.rkey), UCS_OK);
    }
}

TEST_P(Rma, PermissionsHold)
{
    for (Kind kind : KINDS) {
        Window readable = window(kind, pattern(8), READ), writable = window(kind, Bytes(8), WRITE);
        Bytes data(8);
        uint64_t former;
        LogCapture log;

        EXPECT_EQ(put(data, readable.at(), readable.rkey), UCS_ERR_REJECTED);
        EXPECT_EQ(add(1, readable.at(), readable.rkey), UCS_ERR_REJECTED);
        EXPECT_EQ(get(data, writable.at(), writable.rkey), UCS_ERR_REJECTED);
        EXPECT_EQ(wait(start_fetch_add(&former, writable.at(), writable.rkey)), UCS_ERR_REJECTED);
        EXPECT_EQ(get(data, readable.at(), readable.rkey), UCS_OK);
        EXPECT_EQ(add(1, writable.at(), writable.rkey), UCS_OK);
        EXPECT_TRUE(same(data, pattern(8)));
        EXPECT_EQ(writable.word(), 1U);
    }
}

TEST_P(RmaMessages, StaleKeyFailsAtTheNextFlush)
{
    Window target = window(Kind::PLAIN, Bytes(8));
    ucp_ep_h bystander = sender().connect(receiver());
    ucp_mem_map_params_t params = map_params(target.bytes, 8);
    uint64_t value = 1;
    LogCapture log;

    /* The same memory, mapped anew, does not revive the key. */
    target.unmap();
    ASSERT_EQ(ucp_mem_map(receiver().context, &params, &target.memh), UCS_OK);
    for (int i = 0; i < 3; i++) {
        EXPECT_GE(ucp_put_nbi(ep(), &value, 8, target.at(), target.rkey), UCS_OK);
    }
    EXPECT_EQ(wait(ucp_ep_flush_nbx(bystander, &NO_PARAM)), UCS_OK);
    EXPECT_EQ(flush_worker(), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(flush(), UCS_OK);
    EXPECT_EQ(log.lines(), 1U) << log.text();

    EXPECT_EQ(ucp_get_nbi(ep(), &value, 8, target.at(), target.rkey), UCS_INPROGRESS);
    EXPECT_EQ(flush(), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(flush_worker(), UCS_OK);
    EXPECT_EQ(target.word(), 0U);
}

TEST_P(RmaMessages, HeavyUnmapStopsALandingPut)
{
    Window target = window(Kind::PLAIN, Bytes(HUGE_LENGTH));
    const Bytes data(HUGE_LENGTH, 1);
    LogCapture log;

    ASSERT_EQ(ucp_put_nbi(ep(), data.data(), data.size(), target.at(), target.rkey),
              UCS_INPROGRESS);
    ASSERT_TRUE(progress_until([&] { return target.bytes[0] == 1; }));
    target.unmap();
    const Bytes at_unmap = target.content();
    ASSERT_EQ(at_unmap.back(), 0);
    EXPECT_EQ(flush(), UCS_ERR_INVALID_ADDR);
    EXPECT_TRUE(same(target.content(), at_unmap));
}

TEST_P(RmaMessages, HeavyUnmapStopsAQueuedReply)
{
    Window target = window(Kind::PLAIN, Bytes(HUGE_LENGTH, 1));
    Bytes got(HUGE_LENGTH);
    LogCapture log;
    Op get;

    get = ucp_get_nbx(ep(), got.data(), got.size(), target.at(), target.rkey, get.param());
    ASSERT_TRUE(progress_until([&] { return got[0] == 1; }));
    target.unmap();
    memset(target.bytes, 2, target.length);
    EXPECT_EQ(wait(get), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(memchr(got.data(), 2, got.size()), nullptr);
    connect();
}

TEST_P(RmaPair, FenceHoldsDirectAccessBehindMessages)
{
    connect();
    Window plain = window(Kind::PLAIN, Bytes(16)), shared = window(Kind::ALLOCATED, Bytes(16));
    uint64_t value = 5, got = 0;

    /* No adapter applies an atomic of 4 bytes, so it is a message on every transport. */
    EXPECT_EQ(ucp_atomic_add32(ep(), 1, plain.at(), plain.rkey), UCS_OK);
    EXPECT_EQ(ucp_worker_fence(sender().worker), UCS_OK);
    EXPECT_GE(ucp_put_nbi(ep(), &value, 8, shared.at(), shared.rkey), UCS_OK);
    EXPECT_EQ(ucp_atomic_add64(ep(), 1, shared.at(8), shared.rkey), UCS_OK);
    EXPECT_GE(ucp_put_nbi(ep(), &value, 8, plain.at(8), plain.rkey), UCS_OK);
    EXPECT_GE(ucp_get_nbi(ep(), &got, 8, plain.at(), plain.rkey), UCS_OK);
    EXPECT_TRUE(same(shared.content(), Bytes(16)));
    EXPECT_TRUE(same(plain.content(), Bytes(16)));

    EXPECT_EQ(flush_worker(), UCS_OK);
    EXPECT_EQ(got, 1U);
    EXPECT_EQ(shared.word(0) + shared.word(8) + plain.word(8), 11U);
}

TEST_P(RmaDirect, FenceLiftsWithNoFlush)
{
    Window plain = window(Kind::PLAIN, Bytes(8)), shared = window(Kind::ALLOCATED, Bytes(8));
    const uint64_t values[] = {5, 6};

    EXPECT_EQ(ucp_atomic_add64(ep(), 1, plain.at(), plain.rkey), UCS_OK);
    EXPECT_EQ(ucp_worker_fence(sender().worker), UCS_OK);
    EXPECT_GE(ucp_put_nbi(ep(), &values[0], 8, shared.at(), shared.rkey), UCS_OK);
    ASSERT_TRUE(progress_until([&] { return shared.word() == 5; }));
    settle();
    EXPECT_EQ(ucp_put_nbi(ep(), &values[1], 8, shared.at(), shared.rkey), UCS_OK);
    EXPECT_EQ(shared.word(), 6U);
}

/* As when a lock is released: the owner sees the flag, and changes the data. */
TEST_P(RmaMessages, HeavyFenceMakesTheTargetReadEarlierGets)
{
    connect();
    const Bytes before = pattern(HUGE_LENGTH);
    Window data = window(Kind::PLAIN, before), flag = window(Kind::PLAIN, Bytes(8));
    Bytes got(HUGE_LENGTH);
    uint64_t former;

    EXPECT_EQ(ucp_get_nbi(ep(), got.data(), got.size(), data.at(), data.rkey), UCS_INPROGRESS);
    EXPECT_EQ(ucp_worker_fence(sender().worker), UCS_OK);
    ucs_status_ptr_t fetch = start_fetch_add(&former, flag.at(), flag.rkey);
    sender().stalled = true;
    ASSERT_TRUE(progress_until([&] { return flag.word() == 1; }));
    memset(data.bytes, 0, data.length);
    sender().stalled = false;

    EXPECT_EQ(wait(fetch), UCS_OK);
    EXPECT_TRUE(same(got, before));
}

TEST_P(RmaMessages, AWorkersFlushLooksOnlyAtPeersThatHaveHadWork)
{
    Window target = window(Kind::PLAIN, Bytes(8));
    const ucs_list_t *busy = &sender().worker->busy_peers;

    for (int i = 0; i < 5; i++) {
        EXPECT_EQ(wait(ucp_tag_send_nbx(sender().connect(add_entity()), "", 0, 0, &NO_PARAM)),
                  UCS_OK);
    }
    EXPECT_EQ(flush_worker(), UCS_OK);
    EXPECT_EQ(flush_worker(), UCS_OK);
    EXPECT_TRUE(ucs_list_is_empty(busy));

    EXPECT_EQ(ucp_atomic_add32(ep(), 1, target.at(), target.rkey), UCS_OK);
    EXPECT_TRUE(busy->next == &ep()->peer->busy_link && busy->prev == busy->next);
    EXPECT_EQ(flush_worker(), UCS_OK);
    EXPECT_EQ(target.word(), 1U);
}

TEST_P(RmaMessages, FlushCoversManyAccessesAndIgnoresLaterOnes)
{
    constexpr size_t COUNT = 200, LENGTH = 3000;
    const Bytes data = pattern(COUNT * LENGTH);
    Window source = window(Kind::PLAIN, data), sink = window(Kind::PLAIN, Bytes(data.size()));
    Window counter = window(Kind::PLAIN, Bytes(8));
    Bytes got(data.size());
    Op flushing;

    for (size_t at = 0; at < data.size(); at += LENGTH) {
        EXPECT_GE(ucp_put_nbi(ep(), &data[at], LENGTH, sink.at(at), sink.rkey), UCS_OK);
        EXPECT_GE(ucp_get_nbi(ep(), &got[at], LENGTH, source.at(at), source.rkey), UCS_OK);
    }
    flushing = ucp_worker_flush_nbx(sender().worker, flushing.param());
    EXPECT_TRUE(progress_until([&] {
        EXPECT_EQ(ucp_atomic_add64(ep(), 1, counter.at(), counter.rkey), UCS_OK);
        return flushing.done();
    }));
    EXPECT_EQ(flushing.status, UCS_OK);
    EXPECT_TRUE(same(got, data));
    EXPECT_TRUE(same(sink.content(), data));

    EXPECT_EQ(flush(), UCS_OK);
    EXPECT_EQ(ucp_ep_flush_nbx(ep(), &NO_PARAM), nullptr);
    EXPECT_EQ(ucp_worker_flush_nbx(sender().worker, &NO_PARAM), nullptr);
}

TEST_P(RmaPair, HeavyFlushWaitsForQueuedMessages)
{
    connect();
    const Bytes data(KIB);
    std::deque<Op> sends;
    Op flushing;

    receiver().stalled = true;
    while (sends.size() < 100000 && (sends.empty() || sends.back().done())) {
        Op &send = sends.emplace_back();
        send = ucp_tag_send_nbx(ep(), data.data(), data.size(), 0, send.param());
    }
    flushing = ucp_ep_flush_nbx(ep(), flushing.param());
    EXPECT_FALSE(flushing.done());
    receiver().stalled = false;
    EXPECT_EQ(wait(flushing), UCS_OK);
    EXPECT_TRUE(sends.back().done());
}

TEST_P(RmaPair, LostPeerFailsEachRequest)
{
    Failures failures;
    ucp_ep_h ep = sender().connect(receiver(), failures.params());
    connect();
    Window target(receiver().context, ep, Kind::PLAIN, Bytes(8));
    uint64_t value = 1;
    LogCapture log;
    Op ops[3];

    ops[0].attr(UCP_OP_ATTR_FIELD_REPLY_BUFFER).options.reply_buffer = &value;
    ops[0] = ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &value, 1, target.at(), target.rkey,
                               ops[0].datatype(ucp_dt_make_contig(4)).param());
    ops[1] = ucp_ep_flush_nbx(ep, ops[1].param());
    ops[2] = ucp_worker_flush_nbx(sender().worker, ops[2].param());
    target.unmap();
    destroy(receiver());

    for (Op &op : ops) {
        EXPECT_EQ(wait(op), UCS_ERR_CONNECTION_RESET);
    }
    EXPECT_EQ(ucp_put_nbi(ep, &value, 8, target.at(), target.rkey), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(ucp_ep_flush(ep), UCS_ERR_CONNECTION_RESET);

    /* UCS_ERR_NO_RESOURCE would have the caller try again for ever. */
    ops[0].attr(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    EXPECT_EQ(UCS_PTR_STATUS(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &value, 1, target.at(),
                                               target.rkey, &ops[0].options)),
              UCS_ERR_CONNECTION_RESET);
}

TEST_P(RmaMessages, UnwatchedGetThatIsNeverAnsweredFailsTheWorkersFlush)
{
    Failures failures;
    ucp_ep_h ep = sender().connect(receiver(), failures.params());
    connect();
    Window target(receiver().context, ep, Kind::PLAIN, pattern(8));
    Bytes got(8);

    target.unmap();
    destroy(receiver());
    EXPECT_EQ(ucp_get_nbi(ep, got.data(), 8, target.at(), target.rkey), UCS_INPROGRESS);
    LogCapture log;
    ASSERT_TRUE(progress_until([&] { return !failures.statuses.empty(); }));
    EXPECT_EQ(flush_worker(), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(flush_worker(), UCS_OK);
}

TEST_P(RmaMessages, GetOutlivesItsEndpointAndKey)
{
    ucp_ep_h ep = sender().connect(receiver());
    Window target(receiver().context, ep, Kind::PLAIN, pattern(MIB));
    Bytes got(MIB);

    EXPECT_EQ(ucp_get_nbi(ep, got.data(), got.size(), target.at(), target.rkey), UCS_INPROGRESS);
    ucp_rkey_destroy(std::exchange(target.rkey, nullptr));
    EXPECT_EQ(close_ep(ep), UCS_OK);
    EXPECT_EQ(flush_worker(), UCS_OK);
    EXPECT_TRUE(same(got, pattern(MIB)));
}

TEST_P(RmaMessages, HeavyForcedCloseStopsALandingGet)
{
    ucp_ep_h ep = sender().connect(receiver());
    Window target(receiver().context, ep, Kind::PLAIN, Bytes(HUGE_LENGTH, 1));
    Bytes got(HUGE_LENGTH);
    Op get;

    get = ucp_get_nbx(ep, got.data(), got.size(), target.at(), target.rkey, get.param());
    ASSERT_TRUE(progress_until([&] { return got[0] == 1; }));
    receiver().stalled = true;
    EXPECT_EQ(close_ep(ep, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
    EXPECT_EQ(wait(get), UCS_ERR_CANCELED);
    EXPECT_EQ(flush_worker(), UCS_OK);

    const Bytes at_close = got;
    receiver().stalled = false;
    connect();
    EXPECT_TRUE(same(got, at_close));
}

TEST_P(RmaMessages, WorkerGoesWithAFlushUnderWay)
{
    Window target = window(Kind::PLAIN, Bytes(8));
    LogCapture log;

    EXPECT_EQ(ucp_atomic_add64(ep(), 1, target.at(), target.rkey), UCS_OK);
    ucs_status_ptr_t flushing = ucp_worker_flush_nbx(sender().worker, &NO_PARAM);
    ASSERT_TRUE(UCS_PTR_IS_PTR(flushing));
    ucp_request_free(flushing);
    destroy(sender());
    EXPECT_EQ(log.text(), "");
}

TEST_P(RmaMessages, MalformedMessageCostsOnlyItsSender)
{
    const ucp_rma_atomic_t odd_size = {{1, 0}, 0, 0, 0, 0, 3}, odd_op = {{1, 0}, 0, 0, 0, 99, 8},
                           odd_address = {{1, 4}, 0, 0, 0, 0, 8};
    const ucp_rma_refusal_t no_cause = {};
    const std::tuple<ucp_msg_id_t, const void *, size_t> messages[] = {
        {UCP_MSG_ATOMIC, &odd_size, sizeof(odd_size)},
        {UCP_MSG_ATOMIC, &odd_op, sizeof(odd_op)},
        {UCP_MSG_ATOMIC, &odd_address, sizeof(odd_address)},
        {UCP_MSG_RMA_REFUSED, &no_cause, sizeof(no_cause)},
        {UCP_MSG_PUT, &odd_op, 15},
        {UCP_MSG_GET, &odd_op, 8},
        {UCP_MSG_FLUSH, &odd_op, 0},
        {UCP_MSG_RMA_REPLY, &odd_op, 8}};
    LogCapture log;

    for (const auto &[id, header, length] : messages) {
        Failures failures;
        Entity &culprit = add_entity();
        ucp_peer_t *peer = culprit.connect(receiver(), failures.params())->peer;
        ucp_peer_greet(peer);
        ucp_peer_notify(peer, id, header, length);
        EXPECT_TRUE(progress_until([&] { return !failures.statuses.empty(); })) << id;
        destroy(culprit);
    }
    connect();
}

} // namespace
