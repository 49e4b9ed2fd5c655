/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * UCP's groups and libucc's use of them, with all members in one process. They multicast over udp
 * on the loopback of a network namespace that the test makes or, in the RDMA guest, over ud on its
 * three devices.
 */
#include <common/log_capture.h>
#include <common/ucp_fixture.h>
#include <tcp/network.h>
#include <ucc/job.h>

#include <ucc/coll/mcast/mcast.h>
#include <ucp/api/ucpx.h>
#include <ucp/mcast/group.h>
#include <uct/base/module.h>

#if __has_include(<cuda.h>)
#include <cuda/fixture.h>
#endif

#include <deque>
#include <poll.h>
#include <random>

namespace
{

using namespace ucp_test;
using testing::HasSubstr;

bool in_guest()
{
    return getenv("LANEWAY_TEST_RDMA_GUEST") != nullptr;
}

/* A private loopback that multicasts, with the packet size of Ethernet. */
struct MulticastNetwork : uct_test::PrivateNetwork {
    MulticastNetwork() : PrivateNetwork({})
    {
        if (made()) {
            uct_test::Socket control;
            ifreq request = {};
            snprintf(request.ifr_name, sizeof(request.ifr_name), "lo");
            request.ifr_flags = IFF_UP | IFF_MULTICAST;
            EXPECT_EQ(ioctl(control.fd(), SIOCSIFFLAGS, &request), 0);
            request.ifr_mtu = 1500;
            EXPECT_EQ(ioctl(control.fd(), SIOCSIFMTU, &request), 0);
        }
    }
};

/* Stands between a group and its link, and loses datagrams. */
struct Sieve : uct_group_provider_t {
    void attach(uct_group_link_t *link, double rate)
    {
        if (link->provider != this) {
            real = link->provider;
            static_cast<uct_group_provider_t &>(*this) = *real;
            receive = sift;
            link->provider = this;
        }
        loses = std::bernoulli_distribution(rate);
    }

    static bool sift(uct_group_link_t *link, uct_datagram_t *datagram)
    {
        auto *self = static_cast<Sieve *>(const_cast<uct_group_provider_t *>(link->provider));
        if (!self->real->receive(link, datagram)) {
            return false;
        }
        if (self->loses(self->random)) {
            datagram->length = 0;
        }
        return true;
    }

    const uct_group_provider_t *real = nullptr;
    std::bernoulli_distribution loses;
    std::minstd_rand random;
};

struct Member {
    ucpx_group_attr_t query() const
    {
        ucpx_group_attr_t attr;
        ucpx_group_query(group, &attr);
        return attr;
    }

    Entity *entity;
    const std::vector<Bytes> *addresses;
    ucpx_group_h group;
    Sieve sieve;
};

using Team = std::deque<Member>;

/* One broadcast, as all members see it. */
struct Broadcast {
    Broadcast(Team &team, unsigned root, size_t length, unsigned seed = 0)
        : team(team), root(root), sent(pattern(length, seed)), buffers(team.size(), Bytes(length)),
          ops(team.size())
    {
        buffers[root] = sent;
    }

    void post(unsigned rank)
    {
        ops[rank] = ucpx_group_bcast_nbx(team[rank].group, buffers[rank].data(),
                                         buffers[rank].size(), root, ops[rank].param());
    }

    void post_all()
    {
        for (unsigned rank = 0; rank < team.size(); rank++) {
            post(rank);
        }
    }

    Team &team;
    unsigned root;
    Bytes sent;
    std::vector<Bytes> buffers;
    std::deque<Op> ops;
};

class Mcast : public UcpTest
{
  protected:
    void SetUp() override
    {
        if (!in_guest() && !network_.emplace().made()) {
            GTEST_SKIP() << "cannot make a network namespace";
        }
    }

    /* The groups that tests leave go with their workers, and before their sieves. */
    void TearDown() override
    {
        for (Entity *entity : entities) {
            if (entity != nullptr) {
                destroy(*entity);
            }
        }
    }

    void add_workers(unsigned count, const Settings &settings = {})
    {
        const Settings usual = options.settings;
        while (count-- > 0) {
            if (in_guest()) {
                options.settings["NET_DEVICES"] =
                    "lo,rxe" + std::to_string(entities.size() % 3) + ":1";
            }
            options.settings["MCAST_TLS"] = in_guest() ? "ud" : "udp";
            options.settings.emplace("MCAST_WINDOW", "256K");
            for (const auto &[name, value] : settings) {
                options.settings[name] = value;
            }
            entities.push_back(&add_entity());
            addresses_.push_back(entities.back()->address());
        }
        options.settings = usual;
    }

    static ucs_status_t get_ep(void *arg, unsigned rank, ucp_ep_h *ep_p)
    {
        auto *member = static_cast<Member *>(arg);
        *ep_p = member->entity->connect(member->addresses->at(rank));
        return UCS_OK;
    }

    Team &new_team()
    {
        Team &team = teams_.emplace_back(entities.size());
        for (unsigned rank = 0; rank < team.size(); rank++) {
            team[rank].entity = entities[rank];
            team[rank].addresses = &addresses_;
            team[rank].sieve.random.seed(rank + 1);
        }
        return team;
    }

    /* The secret puts the first packet's number just before the wrap. */
    ucs_status_t create(Team &team, unsigned rank)
    {
        ucpx_group_params_t params = {teams_.size() << 32 | 5,
                                      static_cast<unsigned>(team.size()),
                                      rank,
                                      0,
                                      get_ep,
                                      &team[rank]};
        return ucpx_group_create(team[rank].entity->worker, &params, &team[rank].group);
    }

    Team &start_team()
    {
        Team &team = new_team();
        for (unsigned rank = 0; rank < team.size(); rank++) {
            EXPECT_EQ(create(team, rank), UCS_OK);
        }
        return team;
    }

    void expect_verdict(Team &team, ucs_status_t status, const std::string &words)
    {
        for (const Member &member : team) {
            EXPECT_TRUE(progress_until([&] { return member.query().status != UCS_INPROGRESS; }));
            EXPECT_EQ(member.query().status, status);
            EXPECT_THAT(member.query().description, HasSubstr(words));
        }
    }

    Team &ready_team(double loss = 0)
    {
        Team &team = start_team();
        expect_verdict(team, UCS_OK, in_guest() ? "ud on rxe" : "udp on lo");
        if (HasFailure()) {
            throw std::runtime_error("no group");
        }
        set_loss(team, loss);
        return team;
    }

    static void set_loss(Team &team, double loss)
    {
        for (Member &member : team) {
            member.sieve.attach(member.group->net, loss);
        }
    }

    void expect_done(const Broadcast &broadcast)
    {
        for (unsigned rank = 0; rank < broadcast.team.size(); rank++) {
            EXPECT_EQ(wait(broadcast.ops[rank]), UCS_OK) << "rank " << rank;
            EXPECT_TRUE(same(broadcast.buffers[rank], broadcast.sent)) << "rank " << rank;
        }
    }

    void run(Team &team, unsigned root, size_t length)
    {
        Broadcast broadcast(team, root, length, root);
        broadcast.post_all();
        expect_done(broadcast);
    }

    static uint64_t total(const Team &team, uint64_t ucpx_group_counters_t::*counter)
    {
        uint64_t sum = 0;
        for (const Member &member : team) {
            sum += member.query().counters.*counter;
        }
        return sum;
    }

    std::vector<Entity *> entities;

  private:
    std::optional<MulticastNetwork> network_;
    std::vector<Bytes> addresses_;
    std::deque<Team> teams_;
};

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

TEST_P(Mcast, ADeviceThatOnlyMulticastUsesGetsNoWarning)
{
    if (!in_guest()) {
        GTEST_SKIP() << "it needs a device that tcp lacks";
    }
    LogCapture log;
    add_workers(2);
    ready_team();
    EXPECT_THAT(log.text(), testing::Not(HasSubstr("UCX_NET_DEVICES")));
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

/* ---- Through libucc ---- */

ucc_coll_args_t bcast_args(void *buffer, size_t length, unsigned root, uint64_t flags = 0)
{
    ucc_coll_args_t args = {};
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = flags;
    args.coll_type = UCC_COLL_TYPE_BCAST;
    args.root = root;
    args.src.info = {buffer, length, UCC_DT_UINT8, UCC_MEMORY_TYPE_UNKNOWN};
    return args;
}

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

/* ---- Device memory ---- */

#if __has_include(<cuda.h>)

using cuda_test::DEVICE;
using cuda_test::HOST;
using cuda_test::MANAGED;

class McastCuda : public Mcast
{
  protected:
    void SetUp() override
    {
        if (driver_.context == nullptr || uct_module_load("cuda") == nullptr) {
            GTEST_SKIP() << "there is no CUDA driver, device or module";
        }
        options.settings["TLS"] = "tcp,self,cuda";
        Mcast::SetUp();
    }

    void TearDown() override
    {
        allow_peer_access(false);
        Mcast::TearDown();
    }

    static void allow_peer_access(bool allow)
    {
        if (cuda_test::is_double()) {
            CU(cuda_double_allow_peer_access)(allow);
        }
    }

    /*
     * Returns the driver's counts for the broadcast alone. With `gpu_direct`, the adapter reaches
     * the root's buffer and what the library allocates. The CPU faults on the other buffers.
     */
    cuda_double_stats_t run_on(Team &team, unsigned root, size_t length,
                               const std::vector<ucs_memory_type_t> &types, bool gpu_direct = false)
    {
        Bytes sent = pattern(length, ++seed_);
        std::deque<cuda_test::Memory> buffers;
        std::deque<Op> ops(team.size());
        for (unsigned rank = 0; rank < team.size(); rank++) {
            allow_peer_access(gpu_direct && rank == root);
            buffers.emplace_back(types[rank], rank == root ? sent : Bytes(length));
        }
        allow_peer_access(gpu_direct);
        cuda_test::Driver::reset_counts();

        /* The root comes last, so that the others are ready for its first packet. */
        for (unsigned i = 1; i <= team.size(); i++) {
            unsigned rank = (root + i) % team.size();
            ops[rank] = ucpx_group_bcast_nbx(team[rank].group, buffers[rank].bytes, length, root,
                                             ops[rank].param());
            progress();
        }
        for (const Op &op : ops) {
            EXPECT_EQ(wait(op), UCS_OK);
        }

        cuda_double_stats_t counts = cuda_test::stats();
        for (const cuda_test::Memory &buffer : buffers) {
            EXPECT_TRUE(same(buffer.content(), sent));
        }
        return counts;
    }

  private:
    cuda_test::Driver driver_;
    unsigned seed_ = 0;
};

INSTANTIATE_OVER(McastCuda, std::vector{tcp()});

TEST_P(McastCuda, HeavyStagingMovesChunksThroughARingOfFixedSize)
{
    NEEDS_DOUBLE();
    add_workers(3, {{"MCAST_GPU_DIRECT", "n"}});
    cuda_double_stats_t counts = run_on(ready_team(0.02), 1, 12 * MIB, {DEVICE, DEVICE, DEVICE});
    EXPECT_EQ(counts.copy_calls[1], 6U);
    EXPECT_EQ(counts.copy_calls[0], 2 * 6U);
    EXPECT_EQ(counts.pageable_bytes, 0U);
    EXPECT_LT(counts.pinned_peak, 3 * 5 * MIB);
}

/* Member 1 repairs member 5 out of a ring that wraps around, first now and then, later always. */
TEST_P(McastCuda, HeavyAParentRepairsFromItsRing)
{
    add_workers(6, {{"MCAST_GPU_DIRECT", "n"}, {"MCAST_WINDOW", "2M"}});
    Team &team = ready_team();
    for (double loss : {0.3, 1.0}) {
        uint64_t before = team[1].query().counters.repairs_sent;
        set_loss(team, loss);
        run_on(team, 0, 9 * MIB + 1, {DEVICE, DEVICE, HOST, HOST, HOST, DEVICE});
        EXPECT_GT(team[1].query().counters.repairs_sent, before);
    }
}

/* In the guest this also shows that memory which the adapter cannot reach is staged. */
TEST_P(McastCuda, AnyMixOfMemorySurvivesLoss)
{
    add_workers(6);
    Team &team = ready_team(0.3);
    for (unsigned root = 0; root < 3; root++) {
        run_on(team, root, root == 1 ? 1 : 70 * KIB + 1,
               {DEVICE, MANAGED, HOST, DEVICE, HOST, DEVICE});
    }
    EXPECT_GT(team[5].query().counters.repaired, 0U);
}

TEST_P(McastCuda, ADriverErrorFailsTheBroadcast)
{
    NEEDS_DOUBLE();
    add_workers(2);
    Team &team = ready_team();
    LogCapture log;
    cuda_test::Memory device(DEVICE, 100);
    Broadcast broadcast(team, 0, 100);

    CU(cuda_double_fail)("cuMemcpyAsync", 0, 1, CUDA_ERROR_LAUNCH_FAILED);
    broadcast.post(0);
    EXPECT_TRUE(UCS_STATUS_IS_ERR(
        wait(ucpx_group_bcast_nbx(team[1].group, device.bytes, 100, 0, &NO_PARAM))));
    EXPECT_TRUE(UCS_STATUS_IS_ERR(wait(broadcast.ops[0])));
    EXPECT_THAT(log.text(), HasSubstr("cannot copy or stage device memory"));
}

/* Ranks 0 and 1 share a node, so the first mirrors its buffer. The root stages in chunks. */
TEST_P(McastCuda, HeavyLibuccLeavesDeviceMemoryToTheGroup)
{
    NEEDS_DOUBLE();
    const Bytes sent = pattern(8 * MIB);
    ucc_test::Job job({3, "shm,tcp,self,cuda", "aab", {{"MCAST", "y"}}});
    const ucc_test::Team team = job.world();
    const cuda_test::Memory buffers[] = {
        {DEVICE, sent.size()}, {HOST, sent.size()}, {DEVICE, sent}};

    cuda_test::Driver::reset_counts();
    EXPECT_EQ(
        job.run(team,
                [&](unsigned rank) { return bcast_args(buffers[rank].bytes, sent.size(), 2); }),
        UCC_OK);
    EXPECT_EQ(cuda_test::stats().copy_calls[1], 4U);
    for (const cuda_test::Memory &buffer : buffers) {
        EXPECT_TRUE(same(buffer.content(), sent));
    }
}

/* These exist only in the guest, where Soft-RoCE takes the double's memory for a peer's. */
class McastGpuDirect : public McastCuda
{
    void SetUp() override
    {
        NEEDS_DOUBLE();
        McastCuda::SetUp();
    }
};

INSTANTIATE_OVER(McastGpuDirect, std::vector(in_guest() ? 1 : 0, tcp()));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(McastGpuDirect);

TEST_P(McastGpuDirect, StagesNothingOnTheHost)
{
    add_workers(3, {{"MCAST_TIMEOUT", "10s"}});
    Team &team = ready_team();
    cuda_double_stats_t counts = run_on(team, 0, MIB, {DEVICE, DEVICE, DEVICE}, true);
    uint64_t packets = 2 * team[0].query().counters.sent;

    EXPECT_EQ(total(team, &ucpx_group_counters_t::landed_direct), packets);
    EXPECT_LT(counts.copy_calls[0], packets / 8);
    EXPECT_EQ(counts.copy_calls[1], 0U);
    EXPECT_EQ(counts.pinned_peak + counts.pageable_bytes, 0U);
}

TEST_P(McastGpuDirect, SurvivesLossAndChangesOfMemory)
{
    add_workers(6);
    Team &team = ready_team(0.2);
    run_on(team, 0, 300 * KIB + 1, std::vector(6, DEVICE), true);
    EXPECT_GT(team[1].query().counters.repairs_sent, 0U);
    EXPECT_GT(team[5].query().counters.repaired, 0U);
    EXPECT_GT(team[5].query().counters.landed_direct, 0U);

    run_on(team, 2, 100 * KIB, {DEVICE, HOST, HOST, MANAGED, DEVICE, HOST}, true);
    run_on(team, 5, 10, std::vector(6, DEVICE), true);

    /* Packets that are early land where the last broadcast's did. */
    Broadcast broadcast(team, 5, 50 * KIB);
    broadcast.post(5);
    settle();
    for (unsigned rank = 0; rank < 5; rank++) {
        broadcast.post(rank);
    }
    expect_done(broadcast);
}

#endif

} // namespace
