/* SPDX-License-Identifier: BSD-3-Clause */

/* UCP on access lanes that it has never heard of. */
#include "made_up_lane.h"
#include "messages.h"
#include "rma/window.h"

#include <ucp/api/ucpx_route.h>

#include <gmock/gmock.h>
#include <optional>

namespace ucp_test
{
namespace
{

using testing::ContainsRegex;

constexpr uint64_t PUT = UCT_IFACE_FLAG_PUT_ZCOPY, GET = UCT_IFACE_FLAG_GET_ZCOPY;

/* Gets and atomics take the first lane, and puts the second, which is faster but has no others. */
class MadeUp : public RmaTest
{
  protected:
    void SetUp() override
    {
        options.settings.merge(Settings{{"TLS", GetParam().settings.at("TLS") + ",first,second"},
                                        {"RNDV_THRESH", "1K"}});
        first.emplace(MadeUpLane::Traits{"first", first_key_length(), PUT | GET, true, 1e12});
        second.emplace(MadeUpLane::Traits{"second", 300, PUT, false, 2e12});
    }

    void TearDown() override
    {
        destroy_all();
    }

    virtual size_t first_key_length() const
    {
        return 100;
    }

    std::string lane(ucpx_op_t op, const Window &target, size_t length = 8)
    {
        ucpx_operation_t operation = {};
        ucpx_route_t route = {"", ""};

        operation.op = op;
        operation.length = length;
        operation.rkey = target.rkey;
        EXPECT_EQ(ucpx_ep_route(ep(), &operation, &route), UCS_OK);
        return std::string(route.transport) + ": " + route.protocol;
    }

    void expect_rendezvous(size_t length, Layout layout = Layout::CONTIG)
    {
        const Bytes bytes = pattern(length);
        Recv recv(receiver(), 1, length, layout);
        Send send(ep(), 1, bytes);

        EXPECT_EQ(wait(recv), UCS_OK);
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_TRUE(same(recv.buffer.content(), bytes));
    }

    std::optional<MadeUpLane> first, second;
};

std::vector<Transports> made_up_sets()
{
    return {{"shm_cma", {{"TLS", "self,shm"}}, false}, {"tcp", {{"TLS", "self,tcp"}}, false}};
}
INSTANTIATE_OVER(MadeUp, made_up_sets());

TEST_P(MadeUp, EachAccessTakesTheRouteThatIsReportedAndHappensOnce)
{
    Window target = window(Kind::PLAIN, Bytes(100 * KIB));
    EXPECT_EQ(lane(UCPX_OP_PUT, target), "second: direct");
    EXPECT_EQ(lane(UCPX_OP_GET, target), "first: direct");
    EXPECT_EQ(lane(UCPX_OP_ATOMIC, target), "first: direct");
    EXPECT_THAT(lane(UCPX_OP_ATOMIC, target, 4), testing::EndsWith(": messages"));

    for (Layout layout : LAYOUTS) {
        const Bytes data = pattern(target.length, static_cast<unsigned>(layout));
        Buffer source(layout, data), sink(layout, data.size());
        Op put, get;

        put = ucp_put_nbx(ep(), source.pointer, source.count, target.at(), target.rkey,
                          put.datatype(source.datatype).param());
        EXPECT_FALSE(put.done());
        EXPECT_EQ(flush(), UCS_OK);
        get = ucp_get_nbx(ep(), sink.pointer, sink.count, target.at(), target.rkey,
                          get.datatype(sink.datatype).param());
        EXPECT_EQ(wait(get), UCS_OK);
        EXPECT_EQ(put.status, UCS_OK);
        EXPECT_TRUE(same(sink.content(), data));
    }
    uint64_t before = target.word(), fetched = 0;
    EXPECT_EQ(wait(start_fetch_add(&fetched, target.at(), target.rkey)), UCS_OK);
    EXPECT_EQ(fetched, before);
    EXPECT_EQ(target.word(), before + 1);

    EXPECT_EQ(second->done[UCT_ACCESS_PUT], 3U);
    EXPECT_EQ(first->done[UCT_ACCESS_GET], 3U);
    EXPECT_EQ(first->done[UCT_ACCESS_ATOMIC], 1U);
    EXPECT_EQ(first->done[UCT_ACCESS_PUT], 0U);
}

TEST_P(MadeUp, AFlushDoesNotOvertakeAnAccessThatHasLeftTheQueue)
{
    Window plain = window(Kind::PLAIN, Bytes(8));
    Window mapped = window(Kind::ALLOCATED, Bytes(8, 0xff));
    uint64_t seen[2] = {};
    Op gets[2];

    ASSERT_EQ(ucp_atomic_add64(ep(), 1, plain.at(), plain.rkey), UCS_OK);
    ucp_worker_fence(sender().worker);
    for (int i = 0; i < 2; i++) {
        gets[i] = ucp_get_nbx(ep(), &seen[i], 8, mapped.at(), mapped.rkey, gets[i].param());
    }
    ASSERT_TRUE(progress_until([&] { return seen[1] != 0; }));
    EXPECT_EQ(ucp_ep_flush(ep()), UCS_OK);
    EXPECT_TRUE(gets[0].done() && gets[1].done());
}

TEST_P(MadeUp, AnAccessBehindAFenceWaitsInAQueueAndNotInItsCall)
{
    Window target = window(Kind::PLAIN, Bytes(16));
    const uint64_t values[] = {1000, 5000};
    uint64_t seen[2] = {};
    Op ops[5];

    /* Lane two, lane one, messages, lane two and lane one, with a fence before each. */
    second->stalled = true;
    ops[0] = ucp_put_nbx(ep(), &values[0], 8, target.at(), target.rkey, ops[0].param());
    ucp_worker_fence(sender().worker);
    ops[1] = ucp_get_nbx(ep(), &seen[0], 8, target.at(), target.rkey, ops[1].param());
    ucp_worker_fence(sender().worker);
    EXPECT_EQ(ucp_atomic_add32(ep(), 7, target.at(), target.rkey), UCS_OK);
    ucp_worker_fence(sender().worker);
    ops[2] = ucp_put_nbx(ep(), &values[1], 8, target.at(8), target.rkey, ops[2].param());
    ucp_worker_fence(sender().worker);
    ops[3] = ucp_get_nbx(ep(), &seen[1], 8, target.at(), target.rkey, ops[3].param());
    ops[4] = ucp_ep_flush_nbx(ep(), ops[4].param());
    ucp_rkey_destroy(std::exchange(target.rkey, nullptr));

    settle();
    EXPECT_TRUE(same(target.content(), Bytes(16)));
    EXPECT_FALSE(ops[1].done() || ops[4].done());
    second->stalled = false;
    EXPECT_EQ(wait(ops[4]), UCS_OK);
    for (const Op &op : ops) {
        EXPECT_EQ(op.status, UCS_OK);
    }
    EXPECT_EQ(seen[0], 1000U);
    EXPECT_EQ(seen[1], 1007U);
    EXPECT_EQ(target.word(8), 5000U);
}

TEST_P(MadeUp, AStoreToMappedMemoryStaysBehindALanesAtomic)
{
    Window target = window(Kind::ALLOCATED, Bytes(8));
    const uint64_t value = 50;
    Op put;

    first->stalled = true;
    EXPECT_EQ(ucp_atomic_add64(ep(), 1, target.at(), target.rkey), UCS_OK);
    ucp_worker_fence(sender().worker);
    put = ucp_put_nbx(ep(), &value, 8, target.at(), target.rkey, put.param());
    settle();
    EXPECT_EQ(target.word(), 0U);

    first->stalled = false;
    EXPECT_EQ(flush_worker(), UCS_OK);
    EXPECT_EQ(target.word(), value);
}

TEST_P(MadeUp, ACloseWaitsForTheQueueAndAForcedOneEndsIt)
{
    for (uint32_t flags : {0U, uint32_t{UCP_EP_CLOSE_FLAG_FORCE}}) {
        ucp_ep_h own = sender().connect(receiver());
        Window target(receiver().context, own, Kind::PLAIN, Bytes(8));
        uint64_t value = 9, seen = 0;
        Op put, get;

        put = ucp_put_nbx(own, &value, 8, target.at(), target.rkey, put.param());
        ucp_worker_fence(sender().worker);
        get = ucp_get_nbx(own, &seen, 8, target.at(), target.rkey, get.param());
        EXPECT_EQ(close_ep(own, flags), UCS_OK);
        EXPECT_EQ(get.status, flags == 0 ? UCS_OK : UCS_ERR_CANCELED);
        EXPECT_EQ(seen, flags == 0 ? value : 0);
        EXPECT_EQ(flush_worker(), UCS_OK);
    }
}

TEST_P(MadeUp, TheTargetHandsAnAtomicToItsLaneAndHoldsLaterMessagesBack)
{
    Window counter = window(Kind::PLAIN, Bytes(8));
    options.settings["TLS"] = GetParam().settings.at("TLS");
    ucp_ep_h other = add_entity().connect(receiver());
    ucp_rkey_h rkey;
    uint64_t fetched[2] = {};
    ASSERT_EQ(ucp_ep_rkey_unpack(other, pack(counter.memh).data(), &rkey), UCS_OK);

    first->stalled = true;
    void *wide = ucp_atomic_fetch_nb(other, UCP_ATOMIC_FETCH_OP_FADD, 10, &fetched[0], 8,
                                     counter.at(), rkey, nullptr);
    void *narrow = ucp_atomic_fetch_nb(other, UCP_ATOMIC_FETCH_OP_FADD, 1, &fetched[1], 4,
                                       counter.at(), rkey, nullptr);
    settle();
    EXPECT_EQ(counter.word(), 0U);

    first->stalled = false;
    EXPECT_EQ(wait(wide), UCS_OK);
    EXPECT_EQ(wait(narrow), UCS_OK);
    EXPECT_THAT(fetched, testing::ElementsAre(0, 10));
    EXPECT_EQ(first->done[UCT_ACCESS_ATOMIC], 1U);
    ucp_rkey_destroy(rkey);
}

TEST_P(MadeUp, TheRendezvousReadsWithTheKeyInItsRts)
{
    expect_rendezvous(3 * MIB);
    expect_rendezvous(20 * KIB, Layout::GENERIC);
    EXPECT_EQ(first->done[UCT_ACCESS_GET], 2U);
}

TEST_P(MadeUp, TheRendezvousWritesWithTheKeyInAnRtr)
{
    options.settings["RNDV_SCHEME"] = "put_zcopy";
    expect_rendezvous(3 * MIB);
    EXPECT_EQ(first->done[UCT_ACCESS_PUT], 1U);
}

TEST_P(MadeUp, ASendThatIsTakenBackSpoilsNoReceive)
{
    ucp_ep_h doomed = sender().connect(receiver());
    Send send(doomed, 1, pattern(MIB));
    Recv recv(receiver(), 1, MIB);

    first->stalled = true;
    settle();
    EXPECT_EQ(close_ep(doomed, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
    memset(send.buffer.pointer, 0, MIB);
    first->stalled = false;
    EXPECT_EQ(wait(recv), UCS_ERR_CONNECTION_RESET);
}

TEST_P(MadeUp, ProtoInfoShowsAKeyWhoseRoutesDifferFromThePlans)
{
    options.settings["PROTO_INFO"] = "y";
    testing::internal::CaptureStderr();
    Window usual = window(Kind::PLAIN, Bytes(8));
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                testing::AllOf(ContainsRegex("# put +0..inf +second: direct"),
                               ContainsRegex("8..8 +first: direct"),
                               testing::Not(ContainsRegex("some keys"))));

    /* Empty memory is registered with no domain. */
    testing::internal::CaptureStderr();
    Window bare = window(Kind::PLAIN, Bytes()), again = window(Kind::PLAIN, Bytes());
    const std::string text = testing::internal::GetCapturedStderr();
    EXPECT_THAT(text, ContainsRegex("some keys of host memory:\n# put +0..inf +" +
                                    lane(UCPX_OP_PUT, bare)));
    EXPECT_EQ(text.find("some keys"), text.rfind("some keys"));
}

class MadeUpKeyless : public MadeUp
{
    size_t first_key_length() const override
    {
        return 0;
    }
};
INSTANTIATE_OVER(MadeUpKeyless, made_up_sets());

TEST_P(MadeUpKeyless, EverySchemeOfRendezvousWorks)
{
    for (const char *scheme : {"auto", "get_zcopy", "put_zcopy", "pipeline"}) {
        SCOPED_TRACE(scheme);
        options.settings["RNDV_SCHEME"] = scheme;
        for (int i = 0; i < 5; i++) {
            expect_rendezvous(2 * MIB + 1);
        }
        destroy_all();
    }
    EXPECT_GE(first->done[UCT_ACCESS_GET], 10U);
}

} // namespace
} // namespace ucp_test
