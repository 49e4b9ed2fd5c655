/* SPDX-License-Identifier: BSD-3-Clause */

/* UCP's groups, and libucc's use of them. */
#include "wireup/strangers.h"
#include <common/log_capture.h>
#include <mcast/fixture.h>

#include <ucc/coll/mcast/mcast.h>

#include <poll.h>

namespace
{

using namespace mcast_test;
using testing::HasSubstr;

INSTANTIATE_OVER(Mcast, std::vector{tcp()});

TEST_P(Mcast, EachPacketIsSentOnceFromAnyRoot)
{
    add_workers(6, {{"MCAST_TIMEOUT", "10s"}});
    Team &team = ready_team();
    size_t size = team[0].query().packet_size, packets = 0;
    unsigned root = 0;

    for (size_t length : {size_t{0}, size_t{1}, size - 1, size, size + 1, 45 * size, 300 * KIB}) {
        run(team, root++ % 6, length);
        packets += ucs_div_round_up(length, size);
    }
    EXPECT_EQ(total(team, &ucpx_group_counters_t::sent), packets);
    EXPECT_EQ(total(team, &ucpx_group_counters_t::received), 5 * packets);
    EXPECT_EQ(total(team, &ucpx_group_counters_t::repairs_sent), 0U);
}

TEST_P(Mcast, BroadcastsBackToBackOnTwoTeamsAtOneAddressSurviveLoss)
{
    add_workers(6, {{"MCAST_ADDRESSES", "239.192.0.7"}});
    Team *teams[] = {&ready_team(0.3), &ready_team(0.01)};
    std::deque<Broadcast> broadcasts;

    for (unsigned i = 0; i < 12; i++) {
        broadcasts.emplace_back(*teams[i % 2], i * 5 / 2 % 6, i % 3 == 0 ? 150 * KIB + i : i, i)
            .post_all();
    }
    for (const Broadcast &broadcast : broadcasts) {
        expect_done(broadcast);
    }
    EXPECT_GT(total(*teams[0], &ucpx_group_counters_t::repaired), 0U);
    EXPECT_GT(total(*teams[0], &ucpx_group_counters_t::foreign), 0U);
}

TEST_P(Mcast, AMemberNeedNotHaveHeardThatItsIdleChannelWasClosed)
{
    LogCapture log;
    add_workers(2);
    for (const Entity *entity : entities) {
        const Entity &other = *entities[entity == entities[0] ? 1 : 0];
        ucp_ep_h ep = entity->connect(other);
        ASSERT_EQ(wait(ucp_tag_send_nbx(ep, nullptr, 0, 1, &NO_PARAM)), UCS_OK);
        ASSERT_EQ(close_ep(ep), UCS_OK);
    }
    entities[1]->stalled = true;
    ASSERT_TRUE(progress_until([&] { return ucs_list_is_empty(&entities[0]->worker->peers); }));
    entities[1]->stalled = false;

    run(ready_team(), 0, 10 * KIB);
    EXPECT_EQ(log.text(), "");
}

TEST_P(Mcast, TakesEndpointsThatHaveNoPeerYet)
{
    add_workers(2);
    connect_strangers(*entities[0], *entities[1]);
    connect_strangers(*entities[1], *entities[0]);
    run(ready_team(), 0, 10 * KIB);
}

TEST_P(Mcast, NobodyNeedsAMemberThatHasFinished)
{
    add_workers(7);
    Team &team = ready_team(0.3);
    Broadcast broadcast(team, 3, 100 * KIB);

    for (unsigned rank = 0; rank < team.size(); rank++) {
        broadcast.ops[rank].then = [this, rank] { entities[rank]->stalled = true; };
    }
    broadcast.post_all();
    expect_done(broadcast);
}

TEST_P(Mcast, ALateMemberHoldsTheRootToOneWindowAndCausesNoRepair)
{
    add_workers(3, {{"MCAST_WINDOW", "32K"}});
    Team &team = ready_team();
    Broadcast broadcast(team, 0, 200 * KIB);

    broadcast.post(0);
    broadcast.post(1);
    EXPECT_TRUE(progress_until([&] { return team[1].query().counters.controls_sent > 0; }));
    settle();
    EXPECT_EQ(team[0].query().counters.sent, team[0].query().window);
    EXPECT_EQ(team[0].query().counters.repairs_sent, 0U);
    broadcast.post(2);
    expect_done(broadcast);
}

TEST_P(Mcast, BroadcastsCompleteWhenMulticastStops)
{
    add_workers(6);
    Team &team = ready_team();
    run(team, 1, 10 * KIB);

    uint64_t received = total(team, &ucpx_group_counters_t::received);
    set_loss(team, 1);
    run(team, 1, 400 * KIB);
    run(team, 4, 1);
    EXPECT_EQ(total(team, &ucpx_group_counters_t::received), received);
}

TEST_P(Mcast, MembersMayCreateLateAndBroadcastDuringSetUp)
{
    add_workers(3);
    Team &team = new_team();
    Broadcast broadcast(team, 2, 5000);

    for (unsigned rank : {2, 1, 0}) {
        ASSERT_EQ(create(team, rank), UCS_OK);
        broadcast.post(rank);
        settle();
    }
    expect_done(broadcast);
}

TEST_P(Mcast, AllAgreeThatAMemberCannotJoin)
{
    LogCapture log;
    add_workers(5);
    add_workers(1, {{"MCAST_TLS", "^ud,udp"}});
    Team &team = start_team();
    Broadcast broadcast(team, 0, 10);

    broadcast.post(0);
    expect_verdict(team, UCS_ERR_UNREACHABLE, "member 5 has no device");
    EXPECT_EQ(wait(broadcast.ops[0]), UCS_ERR_UNREACHABLE);
    broadcast.post(1);
    EXPECT_EQ(broadcast.ops[1].status, UCS_ERR_UNREACHABLE);
    EXPECT_THAT(log.text(), testing::Not(HasSubstr("multicast")));
}

TEST_P(Mcast, AllAgreeThatAMemberCannotHear)
{
    add_workers(2, {{"MCAST_PROBE_TIME", "2ms"}});
    add_workers(1, {{"MCAST_ADDRESSES", "239.1.2.3/32"}});
    expect_verdict(start_team(), UCS_ERR_UNREACHABLE, "member 2 hears no multicast");
}

TEST_P(Mcast, BadSettingsAreNamed)
{
    LogCapture log;
    add_workers(1, {{"MCAST_ADDRESSES", "10.0.0.0/8"}});
    add_workers(1, {{"MCAST_ADDRESSES", "239.0.0.0/"}});
    add_workers(1, {{"MCAST_TLS", "tcp"}});
    expect_verdict(start_team(), UCS_ERR_UNREACHABLE, "member 0");
    EXPECT_THAT(log.text(), HasSubstr("UCX_MCAST_ADDRESSES: '10.0.0.0/8'"));
    EXPECT_THAT(log.text(), HasSubstr("UCX_MCAST_ADDRESSES: '239.0.0.0/'"));
    EXPECT_THAT(log.text(), HasSubstr("UCX_MCAST_TLS: 'tcp'"));
}

TEST_P(Mcast, BadArgumentsAreRefused)
{
    add_workers(2);
    Team &team = ready_team();
    LogCapture log;
    ucpx_group_params_t alone = {1, 1, 0, 0, get_ep, nullptr};
    ucpx_group_h group;
    char byte;

    EXPECT_EQ(ucpx_group_create(entities[0]->worker, &alone, &group), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(create(team, 0), UCS_ERR_ALREADY_EXISTS);
    EXPECT_EQ(wait(ucpx_group_bcast_nbx(team[0].group, &byte, 1, 2, &NO_PARAM)),
              UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(wait(ucpx_group_bcast_nbx(team[0].group, nullptr, 1, 0, &NO_PARAM)),
              UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 4U);
    run(team, 0, 1);
}

TEST_P(Mcast, DifferentLengthsFailTheGroup)
{
    add_workers(3);
    Team &team = ready_team();
    LogCapture log;
    Broadcast broadcast(team, 0, 5000);

    broadcast.buffers[2].resize(100);
    broadcast.post_all();
    EXPECT_EQ(wait(broadcast.ops[0]), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(wait(broadcast.ops[2]), UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(log.text(), HasSubstr("disagree on the root or length"));
}

TEST_P(Mcast, ADeadMemberFailsAllTheOthers)
{
    add_workers(7);
    Team &team = ready_team();
    LogCapture log;
    Broadcast broadcast(team, 0, MIB);

    for (unsigned rank = 0; rank < 6; rank++) {
        broadcast.post(rank);
    }
    settle();
    destroy(*std::exchange(entities[6], nullptr));
    for (unsigned rank = 0; rank < 6; rank++) {
        EXPECT_TRUE(UCS_STATUS_IS_ERR(wait(broadcast.ops[rank])));
        EXPECT_THAT(team[rank].query().description, HasSubstr("member 6"));
    }
}

TEST_P(Mcast, DestroyingCancelsHereAndFailsTheOthers)
{
    add_workers(3);
    Team &team = ready_team(0.3);
    LogCapture log;
    Broadcast broadcast(team, 0, MIB);

    broadcast.post(0);
    broadcast.post(1);
    settle();
    ucpx_group_destroy(team[0].group);
    EXPECT_EQ(wait(broadcast.ops[0]), UCS_ERR_CANCELED);
    EXPECT_EQ(wait(broadcast.ops[1]), UCS_ERR_CONNECTION_RESET);
    broadcast.post(2);
    EXPECT_EQ(wait(broadcast.ops[2]), UCS_ERR_CONNECTION_RESET);
}

TEST_P(Mcast, CancellingFailsTheGroup)
{
    add_workers(2);
    Team &team = ready_team();
    LogCapture log;
    Broadcast broadcast(team, 0, 100);

    broadcast.post(1);
    ucp_request_cancel(entities[1]->worker, broadcast.ops[1].request);
    EXPECT_EQ(wait(broadcast.ops[1]), UCS_ERR_CANCELED);
    broadcast.post(0);
    EXPECT_EQ(wait(broadcast.ops[0]), UCS_ERR_CONNECTION_RESET);
    EXPECT_THAT(log.text(), HasSubstr("member 1 says: a broadcast was cancelled"));
}

TEST_P(Mcast, AnIdleGroupIsNotPolled)
{
    add_workers(2);
    Team &team = ready_team();
    run(team, 0, 1);
    EXPECT_TRUE(ucs_list_is_empty(&team[0].group->poller.link));
    EXPECT_TRUE(ucs_list_is_empty(&team[1].group->poller.link));
}

TEST_P(Mcast, WorksForMembersThatSleep)
{
    options.context.features |= UCP_FEATURE_WAKEUP;
    add_workers(3);
    Team &team = start_team();
    std::vector<pollfd> waits(team.size(), {-1, POLLIN, POLLIN});
    /* Only a worker that has been woken makes progress. */
    auto step = [&] {
        for (unsigned rank = 0; rank < team.size(); rank++) {
            ucp_worker_h worker = entities[rank]->worker;
            ucp_worker_get_efd(worker, &waits[rank].fd);
            while (waits[rank].revents != 0 &&
                   (ucp_worker_progress(worker) != 0 || ucp_worker_arm(worker) != UCS_OK)) {
            }
        }
        poll(waits.data(), waits.size(), 10);
    };

    /* The first broadcast includes the set-up, and has no loss. */
    for (double loss : {1.0, 0.2, 0.0}) {
        Broadcast broadcast(team, 1, 300 * KIB);
        broadcast.post_all();
        for (pollfd &wait : waits) {
            wait.revents = POLLIN;
        }
        ASSERT_TRUE(repeat_until([&] { return broadcast.ops[1].done(); }, step));
        expect_done(broadcast);
        set_loss(team, loss);
    }
}

/* Only the guest has a device that tcp lacks. */
class McastOnAdapters : public Mcast
{
};

INSTANTIATE_OVER(McastOnAdapters, std::vector(in_guest() ? 1 : 0, tcp()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(McastOnAdapters);

TEST_P(McastOnAdapters, ADeviceThatOnlyMulticastUsesGetsNoWarning)
{
    LogCapture log;
    add_workers(2);
    ready_team();
    EXPECT_THAT(log.text(), testing::Not(HasSubstr("UCX_NET_DEVICES")));
}

/* ---- Through libucc ---- */

uint64_t packets_sent(ucc_team_h leader)
{
    return leader->mcast->group->flow.counters.sent;
}

/* Rank 2 leads the second node, and has its own data long before it has that of rank 3. */
TEST_P(Mcast, PersistentBroadcastsKeepTheirOrderWhoeverIsTheRoot)
{
    ucc_test::Job job({5, "shm,tcp,self", "aabbc", {{"MCAST", "y"}}});
    const ucc_test::Team team = job.team({0, 1, 2, 3, 4}, [](unsigned, ucc_team_params_t &params) {
        params.mask |= UCC_TEAM_PARAM_FIELD_ORDERING;
        params.ordering = UCC_COLLECTIVE_POST_ORDERED;
    });
    const unsigned roots[] = {3, 2, 1, 4};
    std::vector<std::vector<Bytes>> buffers(4, std::vector(5, Bytes(5000)));
    std::vector<ucc_test::Requests> requests(4);

    for (unsigned i = 0; i < 4; i++) {
        requests[i] = ucc_test::init(team, [&](unsigned rank) {
            return bcast_args(buffers[i][rank].data(), 5000, roots[i],
                              UCC_COLL_ARGS_FLAG_PERSISTENT);
        });
    }
    for (unsigned run = 0; run < 8; run += 4) {
        for (unsigned i = 0; i < 4; i++) {
            memcpy(buffers[i][roots[i]].data(), pattern(5000, run + i).data(), 5000);
            ucc_test::post(requests[i]);
        }
        for (unsigned i = 0; i < 4; i++) {
            EXPECT_EQ(job.await(requests[i]), UCC_OK);
            EXPECT_EQ(buffers[i], std::vector(5, pattern(5000, run + i)));
        }
    }
    EXPECT_EQ(packets_sent(team[2]), 4 * 4U);
    std::for_each(requests.begin(), requests.end(), ucc_test::finalize);
}

/* Between these nodes, shm stands for any transport that does without the kernel's network. */
TEST_P(Mcast, ByDefaultUdpReplacesOnlyTreesOverTcp)
{
    const ScopedEnv providers("UCX_MCAST_TLS", "udp");

    for (const std::string transport : {"tcp", "shm"}) {
        ucc_test::Job job({4, transport + ",self", "abcd"});
        for (ucc_team_h member : job.world()) {
            EXPECT_EQ(member->mcast->works != 0, transport == "tcp") << transport;
        }
    }
}

TEST_P(Mcast, ATimeoutEndsABroadcastThatOneRankNeverPosts)
{
    ucc_test::Job job({2, "tcp,self", "ab", {{"MCAST", "y"}}});
    const ucc_test::Team team = job.world();
    LogCapture log;
    char byte = 0;
    ucc_coll_args_t args = bcast_args(&byte, 1, 0, UCC_COLL_ARGS_FLAG_TIMEOUT);
    ucc_test::Requests requests(1);

    args.timeout = 0.005;
    ASSERT_EQ(ucc_collective_init_and_post(&args, requests.data(), team[0]), UCC_OK);
    EXPECT_EQ(job.await(requests), UCC_ERR_TIMED_OUT);
    EXPECT_EQ(packets_sent(team[0]), 1U);
    ucc_test::finalize(requests);
}

} // namespace
