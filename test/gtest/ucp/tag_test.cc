/* SPDX-License-Identifier: BSD-3-Clause */

/* Tagged messages: sizes, protocols, datatypes, truncation and matching. */
#include "common/log_capture.h"
#include "common/rc.h"
#include "messages.h"

#include <algorithm>
#include <deque>
#include <list>
#include <random>

namespace ucp_test
{
namespace
{

/* Each transport set with its own choice of protocol, and with each that can be forced. */
std::vector<Transports> all_protocols()
{
    std::vector<Transports> sets = all_transports();
    auto add = [&](Transports set, const std::string &name, Settings settings) {
        set.name += "_" + name;
        set.settings.merge(settings);
        sets.push_back(set);
    };

    for (const Transports &set : all_transports()) {
        add(set, "rndv", {{"RNDV_THRESH", "0"}});
    }
    if (rc_path() != nullptr && !only_datagrams()) {
        add(rc(rc_path()), "written", {{"RNDV_THRESH", "1K"}, {"RNDV_SCHEME", "put_zcopy"}});
    }
    add(shm_cma(), "eager", {{"RNDV_THRESH", "inf"}});
    add(shm_cma(), "chunks",
        {{"RNDV_THRESH", "1K"}, {"RNDV_SCHEME", "get_zcopy"}, {"RNDV_CHUNK", "16K"}});
    add(shm_cma(), "pipelined", {{"RNDV_THRESH", "1K"}, {"RNDV_SCHEME", "pipeline"}});
    add(shm_cma(), "messages", {{"RNDV_THRESH", "1K"}, {"RNDV_SCHEME", "am"}});
    return sets;
}

class TagProtocol : public MessageTest
{
  public:
    void transfer(size_t length, Layout from, Layout to, bool expected)
    {
        SCOPED_TRACE(testing::PrintToString(std::tuple(length, from, to, expected)));
        const Bytes bytes = pattern(length, ++tag_);
        std::optional<Recv> recv;

        if (expected) {
            recv.emplace(receiver(), tag_, length + 5, to);
        }
        Send send(ep(), tag_, bytes, from);
        if (!expected) {
            ASSERT_TRUE(arrives(receiver(), tag_));
            recv.emplace(receiver(), tag_, length + 5, to);
        }
        EXPECT_TRUE(receives(*recv, bytes));
        EXPECT_EQ(recv->info.sender_tag, tag_);
        EXPECT_EQ(wait(send), UCS_OK);
    }

    void truncate(size_t length, size_t room, Layout layout, bool expected)
    {
        SCOPED_TRACE(testing::PrintToString(std::tuple(length, room, layout, expected)));
        Send send(ep(), 1, pattern(length));
        Send next(ep(), 1, pattern(300, 2));
        ASSERT_TRUE(expected || arrives(receiver(), 1));

        /* Only a request tells what a failed receive matched. */
        Buffer buffer(layout, room);
        Op cut;
        cut.datatype(buffer.datatype).attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        cut = ucp_tag_recv_nbx(receiver().worker, buffer.pointer, buffer.count, 1, EXACT,
                               cut.tag_param());
        EXPECT_EQ(wait(cut), UCS_ERR_MESSAGE_TRUNCATED);
        EXPECT_EQ(cut.info.length, length);
        EXPECT_EQ(cut.info.sender_tag, 1U);

        EXPECT_TRUE(receives(Recv(receiver(), 1, 300), pattern(300, 2)));
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_EQ(wait(next), UCS_OK);
    }

  private:
    unsigned tag_ = 0;
};
INSTANTIATE_OVER(TagProtocol, all_protocols());

TEST_P(TagProtocol, SizesAroundEveryBoundaryArrive)
{
    std::vector<size_t> lengths = {300 * KIB + 1};
    for (size_t length = 0; length <= 66; length++) {
        lengths.push_back(length);
    }
    for (size_t power = 128; power <= 64 * KIB; power *= 2) {
        lengths.insert(lengths.end(), {power - 8, power, power + 1});
    }
    for (size_t i = 0; i < lengths.size(); i++) {
        transfer(lengths[i], Layout::CONTIG, Layout::CONTIG, i % 2 == 0);
    }
}

TEST_P(TagProtocol, HeavyMessagesArrive)
{
    transfer(5 * MIB + 3, Layout::CONTIG, Layout::CONTIG, true);
    transfer(2 * MIB + 3, Layout::GENERIC, Layout::IOV, false);
}

TEST_P(TagProtocol, DatatypesWorkInEveryPairing)
{
    for (size_t length : {0, 20, 3000, 70001}) {
        for (Layout from : LAYOUTS) {
            for (Layout to : LAYOUTS) {
                transfer(length, from, to, true);
                transfer(length, from, to, false);
            }
        }
    }
}

TEST_P(TagProtocol, TruncationOverrunsNothingAndSparesLaterMessages)
{
    for (size_t length : {10, 3000, 70001}) {
        for (Layout layout : LAYOUTS) {
            truncate(length, length - 1, layout, true);
            truncate(length, length / 2, layout, false);
            truncate(length, 0, layout, layout == Layout::CONTIG);
        }
    }
}

TEST_P(TagProtocol, SyncSendCompletesOnlyOnceMatched)
{
    for (size_t length : {0, 10, 70001}) {
        const Bytes bytes = pattern(length);
        SyncSend early(ep(), 1, bytes, Layout::IOV);
        ASSERT_TRUE(arrives(receiver(), 1));
        settle();
        EXPECT_FALSE(early.done());
        EXPECT_TRUE(receives(Recv(receiver(), 1, length), bytes));
        EXPECT_EQ(wait(early), UCS_OK);

        Recv recv(receiver(), 2, length);
        EXPECT_EQ(wait(SyncSend(ep(), 2, bytes)), UCS_OK);
        EXPECT_TRUE(receives(recv, bytes));
    }
}

TEST_P(TagProtocol, TruncatedSyncSendCompletes)
{
    SyncSend send(ep(), 1, pattern(100));
    EXPECT_EQ(wait(Recv(receiver(), 1, 10)), UCS_ERR_MESSAGE_TRUNCATED);
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(TagProtocol, ClaimedMessageIsHiddenAndReceivedByItsHandle)
{
    for (size_t length : {0, 10, 70001}) {
        SyncSend first(ep(), 7, pattern(length, 1));
        Send second(ep(), 7, pattern(50, 2));
        ASSERT_TRUE(arrives(receiver(), 7));

        ucp_tag_recv_info_t info;
        ucp_tag_message_h message = ucp_tag_probe_nb(receiver().worker, 0, 0, 1, &info);
        ASSERT_NE(message, nullptr);
        EXPECT_EQ(info.sender_tag, 7U);
        EXPECT_EQ(info.length, length);

        EXPECT_TRUE(receives(Recv(receiver(), 7, 50), pattern(50, 2)));
        EXPECT_EQ(ucp_tag_probe_nb(receiver().worker, 0, 0, 0, &info), nullptr);
        EXPECT_TRUE(receives(Recv(receiver(), message, length, Layout::IOV), pattern(length, 1)));
        EXPECT_EQ(wait(first), UCS_OK);
        EXPECT_EQ(wait(second), UCS_OK);
    }
}

TEST_P(TagProtocol, MixedSizesKeepTheirOrderBothWaysAtOnce)
{
    const size_t lengths[] = {8, 40000, 0, 900, 8, 9000, 100000};
    auto message = [&](unsigned i) { return pattern(lengths[i % std::size(lengths)], i); };
    constexpr unsigned COUNT = 30;
    std::deque<Send> sends;

    for (unsigned i = 0; i < COUNT; i++) {
        sends.emplace_back(ep(), 1, message(i));
        sends.emplace_back(reverse_ep(), 2, message(i + 1));
    }
    for (unsigned i = 0; i < COUNT; i++) {
        ASSERT_TRUE(receives(Recv(receiver(), 1, message(i).size()), message(i))) << i;
        ASSERT_TRUE(receives(Recv(sender(), 2, message(i + 1).size()), message(i + 1))) << i;
    }
    for (const Send &send : sends) {
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(TagProtocol, FailedUnpackFailsOnlyThatReceive)
{
    for (size_t length : {10, 70001}) {
        Recv recv(receiver(), 1, length, Layout::GENERIC);
        recv.buffer.unpack_status = UCS_ERR_OUT_OF_RANGE;
        Send send(ep(), 1, pattern(length));
        EXPECT_EQ(wait(recv), UCS_ERR_OUT_OF_RANGE);
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_TRUE(works(ep(), receiver()));
    }
}

/* The receive is posted at each stage of the message's arrival in turn. */
TEST_P(TagProtocol, ReceiveMayBePostedWhileTheMessageArrives)
{
    const Bytes bytes = pattern(150 * KIB);
    for (unsigned rounds = 0; rounds < 6; rounds++) {
        Send send(ep(), 1, bytes);
        for (unsigned i = 0; i < rounds; i++) {
            progress();
        }
        EXPECT_TRUE(receives(Recv(receiver(), 1, bytes.size()), bytes));
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

class Tag : public MessageTest
{
};
INSTANTIATE_OVER(Tag, all_transports());

TEST_P(Tag, CountIsInElements)
{
    const uint32_t sent[3] = {1, 2, 3};
    uint16_t got[8] = {};
    Op send, recv;

    recv = ucp_tag_recv_nbx(receiver().worker, got, 8, 0, 0,
                            recv.datatype(ucp_dt_make_contig(2)).tag_param());
    send =
        ucp_tag_send_nbx(ep(), sent, 3, UINT64_MAX, send.datatype(ucp_dt_make_contig(4)).param());
    ASSERT_EQ(wait(recv), UCS_OK);
    EXPECT_EQ(recv.info.length, sizeof(sent));
    EXPECT_EQ(recv.info.sender_tag, UINT64_MAX);
    EXPECT_EQ(memcmp(got, sent, sizeof(sent)), 0);
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(Tag, EmptyMessageNeedsNoBuffer)
{
    void *recv = ucp_tag_recv_nbx(receiver().worker, nullptr, 0, 1, EXACT, &NO_PARAM);
    EXPECT_EQ(wait(ucp_tag_send_nbx(ep(), nullptr, 0, 1, &NO_PARAM)), UCS_OK);
    EXPECT_EQ(wait(recv), UCS_OK);
}

TEST_P(Tag, CancelledReceiveLeavesTheMessageToTheNext)
{
    for (Layout layout : LAYOUTS) {
        Recv cancelled(receiver(), 1, 10, layout), next(receiver(), 1, 10);
        ucp_request_cancel(receiver().worker, cancelled.request);
        Send send(ep(), 1, pattern(10));

        EXPECT_EQ(wait(cancelled), UCS_ERR_CANCELED);
        EXPECT_TRUE(receives(next, pattern(10)));
        EXPECT_TRUE(same(cancelled.buffer.content(), Bytes(10)));
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Tag, CancelDoesNothingToAMessageThatHasBeenMatched)
{
    options.settings["RNDV_THRESH"] = "0";
    const Bytes bytes = pattern(200 * KIB);
    Send send(ep(), 1, bytes);
    ASSERT_TRUE(arrives(receiver(), 1));

    Recv recv(receiver(), 1, bytes.size());
    ucp_request_cancel(sender().worker, send.request);
    if (!recv.done()) {
        ucp_request_cancel(receiver().worker, recv.request);
    }
    EXPECT_TRUE(receives(recv, bytes));
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(Tag, MessageThatWasProbedButNotClaimedIsRefusedAndStays)
{
    Send send(ep(), 1, pattern(10));
    ASSERT_TRUE(arrives(receiver(), 1));
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(receiver().worker, 1, EXACT, 0, &info);

    LogCapture log;
    ASSERT_EQ(Recv(receiver(), message, 10, Layout::CONTIG).status, UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 1U);
    EXPECT_TRUE(receives(Recv(receiver(), 1, 10), pattern(10)));
}

class TagPeers : public MessageTest
{
};
INSTANTIATE_OVER(TagPeers, two_worker_transports());

TEST_P(TagPeers, LargeMessagesFromManySendersDoNotMix)
{
    std::deque<Send> sends;
    std::deque<Recv> recvs;
    auto message = [](ucp_tag_t tag) { return pattern(200 * KIB + tag, tag); };

    for (unsigned tag = 0; tag < 4; tag++) {
        sends.emplace_back(add_entity().connect(receiver()), tag, message(tag));
        recvs.emplace_back(receiver(), 0, 201 * KIB, Layout::CONTIG, 0);
    }
    unsigned seen = 0;
    for (const Recv &recv : recvs) {
        ASSERT_EQ(wait(recv), UCS_OK);
        EXPECT_TRUE(receives(recv, message(recv.info.sender_tag)));
        EXPECT_EQ(wait(sends.at(recv.info.sender_tag)), UCS_OK);
        seen |= 1U << recv.info.sender_tag;
    }
    EXPECT_EQ(seen, 0xfU);
}

TEST_P(TagPeers, CompletedSendArrivesWithNoMoreCallsBySender)
{
    options.settings["RNDV_THRESH"] = "inf";
    for (size_t length : {8, 5000, 70001}) {
        ASSERT_EQ(wait(Send(ep(), 1, pattern(length))), UCS_OK);
        sender().stalled = true;
        EXPECT_TRUE(receives(Recv(receiver(), 1, length), pattern(length)));
        sender().stalled = false;
    }
}

TEST_P(TagPeers, StalledReceiverHoldsUpNoOther)
{
    options.settings["RNDV_THRESH"] = "inf";
    ASSERT_TRUE(works(ep(), receiver()));
    receiver().stalled = true;
    const Bytes bytes = pattern(2 * MIB);
    Send blocked(ep(), 1, bytes);

    Entity &other = add_entity();
    EXPECT_TRUE(works(sender().connect(other), other, 200 * KIB));

    receiver().stalled = false;
    EXPECT_TRUE(receives(Recv(receiver(), 1, bytes.size()), bytes));
    EXPECT_EQ(wait(blocked), UCS_OK);
}

/* Matching, against a model that is two plain lists. A message's data is its serial number. */
class TagModel : public MessageTest
{
  public:
    void run(unsigned seed, unsigned steps)
    {
        random_.seed(seed);
        for (unsigned step = 0; step < steps && !HasFailure(); step++) {
            /* Phases make each queue deep in turn, and then drain it. */
            unsigned send_share = step / 150 % 2 == 0 ? 75 : 10;
            unsigned choice = random_() % 100;
            if (choice < send_share) {
                send();
            } else if (choice < 88) {
                post();
            } else if (choice < 95) {
                probe();
            } else {
                cancel();
            }
        }
        while (!posted_.empty()) {
            cancel();
        }
    }

  private:
    struct Message {
        ucp_tag_t tag;
        uint64_t serial;
    };

    struct Posted {
        ucp_tag_t tag = 0;
        ucp_tag_t mask = 0;
        uint64_t serial = 0;
        Op op;
    };

    /* It keeps markers apart from all that the model matches. */
    static constexpr ucp_tag_t MARKER = UCS_BIT(62);

    ucp_tag_t random_tag()
    {
        return random_() % 6 | random_() % 6 << 20 | ucp_tag_t{random_() % 2} << 63;
    }

    ucp_tag_t random_mask()
    {
        const ucp_tag_t masks[] = {EXACT, EXACT, EXACT, 0xffffffff9fffffff, ~UCS_MASK(20), 7, 0};
        return MARKER | (random_() % 8 != 0 ? masks[random_() % std::size(masks)] : random_());
    }

    std::list<Message>::iterator find_message(ucp_tag_t tag, ucp_tag_t mask)
    {
        return std::find_if(unexpected_.begin(), unexpected_.end(),
                            [&](const Message &message) { return !((message.tag ^ tag) & mask); });
    }

    void expect_match(const Posted &posted, const Message &message)
    {
        ASSERT_EQ(wait(posted.op), UCS_OK);
        EXPECT_EQ(posted.serial, message.serial);
        EXPECT_EQ(posted.op.info.sender_tag, message.tag);
    }

    void send()
    {
        const Message message = {random_tag(), ++serial_};
        ASSERT_EQ(wait(ucp_tag_send_nbx(ep(), &message.serial, 8, message.tag, &NO_PARAM)), UCS_OK);

        auto match = std::find_if(posted_.begin(), posted_.end(), [&](const Posted &posted) {
            return !((posted.tag ^ message.tag) & posted.mask);
        });
        if (match != posted_.end()) {
            expect_match(*match, message);
            posted_.erase(match);
            return;
        }

        unexpected_.push_back(message);
        ASSERT_EQ(wait(ucp_tag_send_nbx(ep(), nullptr, 0, MARKER, &NO_PARAM)), UCS_OK);
        ASSERT_EQ(wait(ucp_tag_recv_nbx(receiver().worker, nullptr, 0, MARKER, EXACT, &NO_PARAM)),
                  UCS_OK);
    }

    void post()
    {
        Posted &posted = posted_.emplace_back();
        posted.tag = random_tag();
        posted.mask = random_mask();
        posted.op = ucp_tag_recv_nbx(receiver().worker, &posted.serial, 8, posted.tag, posted.mask,
                                     posted.op.tag_param());

        auto match = find_message(posted.tag, posted.mask);
        if (match == unexpected_.end()) {
            EXPECT_FALSE(posted.op.done());
            return;
        }
        expect_match(posted, *match);
        unexpected_.erase(match);
        posted_.pop_back();
    }

    void probe()
    {
        const ucp_tag_t tag = random_tag(), mask = random_mask();
        const bool claim = random_() % 2 == 0;
        ucp_tag_recv_info_t info;

        ucp_tag_message_h handle = ucp_tag_probe_nb(receiver().worker, tag, mask, claim, &info);
        auto match = find_message(tag, mask);
        ASSERT_EQ(handle != nullptr, match != unexpected_.end());
        if (handle == nullptr) {
            return;
        }

        EXPECT_EQ(info.sender_tag, match->tag);
        if (claim) {
            Posted posted;
            posted.op = ucp_tag_msg_recv_nbx(receiver().worker, &posted.serial, 8, handle,
                                             posted.op.tag_param());
            expect_match(posted, *match);
            unexpected_.erase(match);
        }
    }

    void cancel()
    {
        if (posted_.empty()) {
            return;
        }
        auto victim = std::next(posted_.begin(), random_() % posted_.size());
        if (!victim->op.done()) {
            ucp_request_cancel(receiver().worker, victim->op.request);
        }
        EXPECT_EQ(wait(victim->op), UCS_ERR_CANCELED);
        posted_.erase(victim);
    }

    std::mt19937_64 random_;
    std::list<Posted> posted_;
    std::list<Message> unexpected_;
    uint64_t serial_ = 0;
};
INSTANTIATE_OVER(TagModel, std::vector({shm_cma(), self()}));

TEST_P(TagModel, MatchesAsPlainListsDo)
{
    run(1, 1500);
}

TEST_P(TagModel, HeavyRunMatchesAsPlainListsDo)
{
    for (unsigned seed = 2; seed < 12; seed++) {
        SCOPED_TRACE(seed);
        run(seed, 2500);
    }
}

} // namespace
} // namespace ucp_test
