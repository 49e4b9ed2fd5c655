/* SPDX-License-Identifier: BSD-3-Clause */

/* Other adapters than Soft-RoCE, as test/rdma/quirks.c imitates them. It has to be preloaded. */
#include "guest.h"

#include <common/env.h>
#include <common/rc.h>
#include <rma/window.h>
#include <ucp/messages.h>

namespace ucp_test
{
namespace
{

std::vector<Transports> if_preloaded()
{
    if (rc_path() == nullptr || !has_quirks()) {
        return {};
    }
    return {rc(rc_path())};
}

class Quirks : public MessageTest
{
  protected:
    ucs_status_t put(const Bytes &data, const Window &target)
    {
        return wait(
            ucp_put_nbx(ep(), data.data(), data.size(), target.at(), target.rkey, &NO_PARAM));
    }

    ucs_status_t flush()
    {
        return wait(ucp_ep_flush_nbx(ep(), &NO_PARAM));
    }

    std::string lane()
    {
        ucp_transport_entry_t entry = {};
        ucp_ep_attr_t attr = {};
        attr.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
        attr.transports = {&entry, 1, sizeof(entry)};
        EXPECT_EQ(ucp_ep_query(ep(), &attr), UCS_OK);
        return std::string(entry.transport_name) + " on " + entry.device_name;
    }

    uint64_t fetch_and_add(uint64_t value, const Window &target)
    {
        uint64_t old = UINT64_MAX;
        ucp_request_param_t param = {};
        param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        param.datatype = ucp_dt_make_contig(sizeof(old));
        param.reply_buffer = &old;
        EXPECT_EQ(wait(ucp_atomic_op_nbx(ep(), UCP_ATOMIC_OP_ADD, &value, 1, target.at(),
                                         target.rkey, &param)),
                  UCS_OK);
        return old;
    }
};
INSTANTIATE_OVER(Quirks, if_preloaded());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Quirks);

TEST_P(Quirks, LessInlineDataThanWasAskedForStillCarriesEverySize)
{
    for (const char *quirk : {"hfi1", "bnxt_re"}) {
        ScopedEnv quirks("LANEWAY_TEST_QUIRKS", quirk);
        for (size_t length : {1, 8, 32, 84, 85, 96, 97, 112, 124, 100000}) {
            Window target(receiver().context, ep(), Kind::PLAIN, Bytes(length));
            ASSERT_TRUE(works(ep(), receiver(), length)) << quirk << ' ' << length;
            EXPECT_EQ(put(pattern(length), target), UCS_OK);
            EXPECT_EQ(flush(), UCS_OK);
            EXPECT_TRUE(same(target.content(), pattern(length)));
        }
        /* More than a window, so that credits have to travel by themselves. */
        for (int i = 0; i < 70; i++) {
            ASSERT_TRUE(works(ep(), receiver(), 8));
        }
        destroy_all();
    }
}

TEST_P(Quirks, AnUnusableAdapterGivesOneWarningAndTheJobGoesOn)
{
    const std::pair<const char *, std::string> warnings[] = {
        {"no_srq", "rc is unusable on rxe0:1: the adapter has no shared receive queues"},
        {"iwarp", "rxe0:1 is unusable: it speaks iWARP"},
        {"no_manager", "rxe0:1 is unusable: it has a link, but no subnet manager"},
        {"locked", "unusable on rxe0: it refuses a context: Permission denied"},
        {"unlisted", "rxe0:1 is unusable: libibverbs does not list it"},
        {"truncating", "rc is unusable on rxe0:1: a message to itself does not arrive"}};

    options.settings["TLS"] = GetParam().name + ",tcp";
    for (const auto &[quirk, warning] : warnings) {
        ScopedEnv quirks("LANEWAY_TEST_QUIRKS", quirk);
        LogCapture log;
        EXPECT_TRUE(works(ep(), receiver(), 100000));
        destroy_all();

        const std::string text = log.text();
        EXPECT_NE(text.find(warning), std::string::npos) << text;
        EXPECT_EQ(text.find(warning), text.rfind(warning)) << text;
    }
}

TEST_P(Quirks, AFaultyFirstPortLeavesTheSecondItsQueuePairs)
{
    ScopedEnv turn("LOCAL_RANK", "0"), device("LANEWAY_TEST_QUIRKS_DEVICE", "rxe1");
    options.settings["TLS"] = "rc";
    options.settings["NET_DEVICES"] = "rxe1:1,rxe2:1";
    options.settings["MAX_RNDV_RAILS"] = "2";
    for (const char *quirk : {"truncating", "no_srq", "no_datagrams"}) {
        ScopedEnv quirks("LANEWAY_TEST_QUIRKS", quirk);
        LogCapture log;
        EXPECT_TRUE(works(ep(), receiver(), 100000)) << quirk;
        EXPECT_EQ(lane(), std::string(rc_label()) + " on rxe2:1") << quirk;
        {
            Window target(receiver().context, ep(), Kind::PLAIN, Bytes(8));
            EXPECT_EQ(fetch_and_add(5, target), 0U) << quirk;
            EXPECT_EQ(fetch_and_add(1, target), 5U) << quirk;
        }
        destroy_all();
    }
}

TEST_P(Quirks, APortThatFailsItsCheckIsNotUsedForUdEither)
{
    ScopedEnv quirks("LANEWAY_TEST_QUIRKS", "truncating");
    LogCapture log;
    options.settings["TLS"] = GetParam().name + ",tcp";
    options.settings["NET_DEVICES"] = "rxe2:1,lo";
    EXPECT_TRUE(works(ep(), receiver(), 100000));
    EXPECT_EQ(lane(), "tcp on lo");
    destroy_all();
}

TEST_P(Quirks, StripesFollowThePortsSpeeds)
{
    ScopedEnv quirks("LANEWAY_TEST_QUIRKS", "mixed_speeds");
    options.settings.merge(Settings{{"MAX_RNDV_RAILS", "3"}, {"RNDV_SCHEME", "get_zcopy"}});
    ASSERT_TRUE(works(ep(), receiver()));

    const long before[] = {packets_at(0), packets_at(1), packets_at(2)};
    EXPECT_TRUE(works(ep(), receiver(), 500 * KIB));
    EXPECT_GE(packets_at(0) - before[0], 95);
    const long slower = packets_at(1) - before[1];
    EXPECT_TRUE(slower >= 20 && slower <= 35) << slower;
    EXPECT_EQ(packets_at(2) - before[2], 0) << "a tenth of the speed is left out";
}

TEST_P(Quirks, RelaxedWritesKeepToFencesAndFlushes)
{
    ScopedEnv quirks("LANEWAY_TEST_QUIRKS", "lazy_writes");
    options.settings["IB_PCI_RELAXED_ORDERING"] = "yes";
    for (unsigned prot : {READ | WRITE, WRITE}) {
        Window target(receiver().context, ep(), Kind::PLAIN, Bytes(8), prot);
        EXPECT_EQ(put(Bytes(8, 1), target), UCS_OK);
        EXPECT_EQ(flush(), UCS_OK);
        EXPECT_EQ(target.content(), Bytes(8, 1));

        EXPECT_EQ(put(Bytes(8, 2), target), UCS_OK);
        settle();
        EXPECT_EQ(target.content(), Bytes(8, 1)) << "the region is not relaxed";
        for (uint8_t value = 3; value < 6; value++) {
            EXPECT_EQ(ucp_worker_fence(sender().worker), UCS_OK);
            EXPECT_EQ(put(Bytes(8, value), target), UCS_OK);
        }
        EXPECT_EQ(flush(), UCS_OK);
        EXPECT_EQ(target.content(), Bytes(8, 5));
    }
}

TEST_P(Quirks, StrictWritesNeedNoRead)
{
    ScopedEnv quirks("LANEWAY_TEST_QUIRKS", "lazy_writes");
    options.settings["IB_PCI_RELAXED_ORDERING"] = "no";
    Window target(receiver().context, ep(), Kind::PLAIN, Bytes(8));

    for (uint8_t value = 1; value < 4; value++) {
        EXPECT_EQ(put(Bytes(8, value), target), UCS_OK);
        EXPECT_TRUE(progress_until([&] { return target.content() == Bytes(8, value); }));
    }
}

/* A read of one piece is one request, and the count of packets holds one for each. */
TEST_P(Quirks, SeveralPathsShareOnePort)
{
    long packets[2];

    options.settings.merge(Settings{{"RC_KEEPALIVE", "inf"}, {"RC_TIMEOUT", "10s"}});
    for (int i = 0; i < 2; i++) {
        options.settings["IB_NUM_PATHS"] = i == 0 ? "1" : "4";
        {
            Window target(receiver().context, ep(), Kind::PLAIN, Bytes(256 * KIB));
            Bytes got(target.length);
            EXPECT_EQ(put(pattern(target.length), target), UCS_OK);
            EXPECT_EQ(flush(), UCS_OK);

            const long before = packets_at(0);
            EXPECT_EQ(wait(ucp_get_nbx(ep(), got.data(), got.size(), target.at(), target.rkey,
                                       &NO_PARAM)),
                      UCS_OK);
            packets[i] = packets_at(0) - before;
            EXPECT_TRUE(same(got, pattern(target.length)));
        }
        destroy_all();
    }
    EXPECT_EQ(packets[1] - packets[0], 3);
}

} // namespace
} // namespace ucp_test
