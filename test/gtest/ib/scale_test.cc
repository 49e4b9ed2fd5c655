/* SPDX-License-Identifier: BSD-3-Clause */

/* Large jobs: the quota of queue pairs, the change from ud to rc, and the handshake. */
#include "guest.h"

#include <common/env.h>
#include <common/log_capture.h>
#include <rma/window.h>
#include <ucp/messages.h>
#include <uct/node.h>
#include <wireup/strangers.h>

#include <uct/ib/base/node.h>
#include <uct/ib/rc/quota.h>
#include <uct/ib/rc/wire.h>

#include <gmock/gmock.h>

namespace
{

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using ucp_test::heap_in_use;

constexpr size_t CONNECTX_QPS = 131072, MANY = 100000;

uct_rc_demand_t demand_of(size_t nodes, size_t adapter_qps = CONNECTX_QPS)
{
    return {adapter_qps, 2, 3, nodes * 128, 128, 256, UCS_CONFIG_UINT_AUTO, false};
}

uct_rc_quota_t quota_for(size_t nodes, size_t adapter_qps = CONNECTX_QPS)
{
    const uct_rc_demand_t demand = demand_of(nodes, adapter_qps);
    return uct_rc_quota(&demand);
}

TEST(IbQuota, ANodeTakesAtMostHalfOfItsAdapter)
{
    for (size_t adapter_qps : {size_t{4096}, CONNECTX_QPS, 2 * CONNECTX_QPS}) {
        for (size_t nodes : {0, 1, 2, 3, 10, 100, 1000}) {
            EXPECT_LE(128 * (quota_for(nodes, adapter_qps).max_qps + 2 + UCT_RC_LOOPBACK_QPS),
                      adapter_qps / 2);
        }
    }
    EXPECT_EQ(quota_for(1, 16).max_qps, 0U);
}

TEST(IbQuota, OnlyALargeJobHasItsBuffersBounded)
{
    auto figures = [](size_t nodes) {
        const uct_rc_demand_t demand = demand_of(nodes);
        const uct_rc_buffer_quota_t buffers = uct_rc_buffer_quota(&demand);
        return std::tuple(quota_for(nodes).max_qps, buffers.receive, buffers.send);
    };

    /* docs/infiniband.md computes with these. */
    EXPECT_EQ(figures(2), std::tuple(508UL, 1024UL, SIZE_MAX));
    for (size_t nodes : {3, 10, 100, 1000}) {
        EXPECT_EQ(figures(nodes), std::tuple(96UL, 192UL, 64UL));
    }
}

TEST(IbQuota, OnlyAJobThatFitsIsFullyConnected)
{
    EXPECT_GE(quota_for(2).eager_peers, 128U);
    EXPECT_GE(quota_for(2).max_qps, 3 * 128U);
    EXPECT_EQ(quota_for(3).eager_peers, 0U);
    EXPECT_EQ(quota_for(0).eager_peers, 16U) << "a job of unknown size";
}

TEST(IbQuota, AProcessWithNoLauncherIsNotTakenForOneOfHundreds)
{
    const uct_rc_demand_t demand = {CONNECTX_QPS, 2, 3, 0, 0, 256, UCS_CONFIG_UINT_AUTO, false};
    EXPECT_EQ(uct_rc_quota(&demand).max_qps, 1536U);
}

TEST(IbQuota, SlurmTellsTheRanksOfItsFullestNode)
{
    const std::pair<const char *, size_t> cases[] = {
        {"4", 4}, {"4(x50)", 4}, {"2,4(x3)", 4}, {"2(x70),16,3(x2)", 16}, {"", 0}, {"many", 0}};
    ScopedEnv torch("LOCAL_WORLD_SIZE", std::nullopt), hydra("MPI_LOCALNRANKS", std::nullopt),
        pals("PALS_LOCAL_SIZE", std::nullopt), ompi("OMPI_COMM_WORLD_LOCAL_SIZE", std::nullopt);

    for (const auto &[text, ranks] : cases) {
        ScopedEnv slurm("SLURM_STEP_TASKS_PER_NODE", text);
        EXPECT_EQ(uct_ib_node_ranks(), ranks) << text;
        ScopedEnv inner("LOCAL_WORLD_SIZE", "8");
        EXPECT_EQ(uct_ib_node_ranks(), 8U);
    }
}

size_t pinned_bytes()
{
    std::ifstream status("/proc/self/status");
    std::string word;
    size_t kib = 0;

    while (status >> word && word != "VmPin:") {
    }
    status >> kib;
    return kib * UCS_KIB;
}

bool in_guest()
{
    return getenv("LANEWAY_TEST_RDMA_GUEST") != nullptr;
}

} // namespace

namespace uct_test
{
namespace
{

class Handshake : public testing::TestWithParam<Transport>, protected Cluster
{
  protected:
    Node &add(std::initializer_list<std::pair<const char *, const char *>> settings = {},
              bool two_ports = false)
    {
        Transport transport = GetParam();
        transport.settings.insert(transport.settings.end(), settings);
        if (two_ports) {
            transport.devices = {"rxe0:1", "rxe1:1"};
            transport.settings.emplace_back("MAX_RNDV_RAILS", "2");
        }
        return add_node(transport);
    }

    static std::string altered(std::string address,
                               const std::function<void(uct_rc_address_t &)> &change)
    {
        uct_rc_address_t copy = {};
        memcpy(&copy, address.data(), address.size());
        change(copy);
        memcpy(address.data(), &copy, address.size());
        return address;
    }
};
INSTANTIATE_TEST_SUITE_P(Uct, Handshake, transports_where([](const Transport &transport) {
                             return strcmp(transport.name, "ib") == 0;
                         }),
                         testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Handshake);

TEST_P(Handshake, TheIdAloneOpensNothing)
{
    Node &a = add(), &b = add();
    Link &out = a.link_to(
        altered(b.address, [](uct_rc_address_t &address) { address.secret = address.id; }));

    out.post(make_message(8, 8));
    ASSERT_TRUE(wait([&] { return out.closings > 0; }));
    EXPECT_EQ(out.end, UCS_ERR_UNREACHABLE);
    EXPECT_TRUE(b.links.empty());
}

TEST_P(Handshake, TheNextPairOfPortsIsTriedWhenTheFirstIsSilent)
{
    if (!in_guest()) {
        GTEST_SKIP() << "it needs the guest's devices";
    }
    Node &a = add({{"RC_CONNECT_TIMEOUT", "4s"}}, true), &b = add({}, true);
    Link &out = a.link_to(
        altered(b.address, [](uct_rc_address_t &address) { address.ports[0].ud_qpn = 0xfffff; }));

    exchange(out, b.link_to(a.address), make_message(8, 100000));
    exchange(b.link_to(a.address), out, make_message(8, 100000));
}

/* Each attempt waits a second for ARP. */
TEST_P(Handshake, AHostThatIsDownHoldsUpNoOtherPeerAndIsTriedAgain)
{
    if (!in_guest()) {
        GTEST_SKIP() << "it needs an address that is sure to be unused";
    }
    Node &a = add({{"RC_CONNECT_TIMEOUT", "inf"}});
    std::vector<Link *> waiting;
    for (uint64_t id = 1; id <= 128; id++) {
        waiting.push_back(&a.link_to(altered(a.address, [&](uct_rc_address_t &address) {
            address.id = id;
            address.ports[0].address.gid[15] = 250;
        })));
        waiting.back()->post(make_message(8, 8));
    }

    Node &b = add();
    exchange(a.link_to(b.address), b.link_to(a.address));
    repeat_for(1.5, [&] { usleep(progress_all() != 0 ? 0 : 10000); });
    for (const Link *link : waiting) {
        ASSERT_EQ(link->closings, 0) << link->reason;
    }
}

TEST_P(Handshake, NeitherSideNeedsToCallProgressToStayAlive)
{
    Node &a = add({{"UD_TIMEOUT", "1s"}}), &b = add({{"UD_TIMEOUT", "1s"}});
    Link &out = a.link_to(b.address), &in = b.link_to(a.address);
    exchange(out, in);
    std::vector<Message> sent = fill(out, 5000);

    repeat_for(2, [&] { usleep(a.progress() != 0 ? 0 : 10000); });
    ASSERT_EQ(out.closings, 0) << out.reason;
    ASSERT_TRUE(wait(b, [&] { return in.received.size() >= sent.size() - 1; }));
    ASSERT_TRUE(wait([&] { return out.all_sent(); }));
    ASSERT_TRUE(wait(b, [&] { return in.received.size() == sent.size(); }));
    EXPECT_EQ(in.received, sent);
}

class SendBuffers : public Handshake
{
};
INSTANTIATE_TEST_SUITE_P(Uct, SendBuffers, transports_where([](const Transport &transport) {
                             return strcmp(transport.name, "ib") == 0 && has_lanes(transport);
                         }),
                         testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(SendBuffers);

/* With no progress a send keeps its buffer, as it does when its receiver stalls. */
TEST_P(SendBuffers, OfALargeJobAreBoundedAndNoPeerHoldsUpAnother)
{
    Transport large = GetParam();
    large.settings = {{"NUM_EPS", "128000"}, {"NUM_PPN", "128"}, {"UD_RX_QUEUE_LEN", "16"}};
    const size_t at_first = pinned_bytes();
    Node &a = add_node(large);
    EXPECT_GT(pinned_bytes() - at_first, UCS_MIB);
    EXPECT_LT(pinned_bytes() - at_first, 5 * UCS_MIB);

    std::vector<std::pair<Link *, Link *>> links;
    for (int i = 0; i < 3; i++) {
        Node &b = add({{"RC_RX_QUEUE_LEN", "256"}});
        links.emplace_back(&a.link_to(b.address), &b.link_to(a.address));
        exchange(*links.back().first, *links.back().second);
    }

    const size_t before = pinned_bytes();
    std::vector<std::vector<Message>> sent;
    for (const auto &[out, in] : links) {
        sent.push_back(fill(*out, 1000));
        EXPECT_GT(sent.back().size(), 1U) << "not even one has left";
    }
    for (size_t i = 0; i < links.size(); i++) {
        const Link &in = *links[i].second;
        ASSERT_TRUE(wait([&] { return in.received.size() == sent[i].size(); }));
        EXPECT_EQ(in.received, sent[i]);
    }
    EXPECT_LT(pinned_bytes() - before, 600 * UCS_KIB);
}

/* A switch passes hellos, and drops datagrams of the ports' MTU. */
class NarrowPath : public Handshake
{
  protected:
    /* Returns once the sender's thread has given the peer up, which its worker has yet to learn. */
    Link &stall()
    {
        Transport impatient = GetParam();
        impatient.settings.insert(impatient.settings.end(),
                                  {{"UD_TIMEOUT", "1s"}, {"RC_KEEPALIVE", "inf"}});
        Node &a = add_node(impatient, true), &b = add();
        Link &out = a.link_to(b.address);

        exchange(out, b.link_to(a.address));
        EXPECT_TRUE(a.arm());
        EXPECT_EQ(out.post(make_message(8, 2000)).status, UCS_OK);
        EXPECT_TRUE(a.woken());
        return out;
    }

    ScopedEnv quirks{"LANEWAY_TEST_QUIRKS", "narrow_path"};
};
INSTANTIATE_TEST_SUITE_P(Uct, NarrowPath, transports_where([](const Transport &transport) {
                             return has_quirks() && strcmp(transport.label, "ud_verbs") == 0;
                         }),
                         testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(NarrowPath);

TEST_P(NarrowPath, EndsTheConnectionAndNamesTheRemedy)
{
    Link &out = stall();
    ASSERT_TRUE(!HasFailure() && wait([&] { return out.closings > 0; }));
    EXPECT_EQ(out.end, UCS_ERR_CONNECTION_RESET);
    EXPECT_THAT(out.reason, HasSubstr("UCX_IB_PATH_MTU"));

    Node &a = add({{"IB_PATH_MTU", "512"}}), &b = add();
    exchange(a.link_to(b.address), b.link_to(a.address), make_message(8, 2000));
}

TEST_P(NarrowPath, ASendJustAfterTheEndFailsEvenIfItsChannelIsServedFirst)
{
    Link &out = stall();
    const Send &send = out.post(make_message(8, 8));
    ASSERT_EQ(send.status, UCS_INPROGRESS);

    /* This has the channel served. */
    uct_receipt_t receipt = {{}, [](uct_receipt_t *) { ADD_FAILURE(); }};
    out.chan->ops->await_receipt(out.chan, &receipt);
    ASSERT_TRUE(wait([&] { return out.closings > 0; }));
    EXPECT_EQ(std::pair(send.completions, send.status), std::pair(1, UCS_ERR_CONNECTION_RESET));
}

class IdlePeers : public Handshake
{
};
INSTANTIATE_TEST_SUITE_P(Uct, IdlePeers, transports_where([](const Transport &transport) {
                             return strcmp(transport.label, "ud_verbs") == 0;
                         }),
                         testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(IdlePeers);

/* All that the transport allocates, with the allocator's overhead and the hash table. */
TEST_P(IdlePeers, TakeUnder512BytesEach)
{
    Node &a = add({}, in_guest());
    static const uct_chan_consumer_t consumer = {[](void *arg, uct_chan_t *) { return arg; },
                                                 {},
                                                 {},
                                                 [](void *, ucs_status_t, const char *) {}};
    std::string address = a.address;
    a.iface->consumer = &consumer;

    const size_t before = heap_in_use();
    for (uint64_t id = 1; id <= MANY; id++) {
        uct_chan_t *chan;
        memcpy(address.data(), &id, sizeof(id));
        must(uctx_chan_get(a.iface, address.data(), &chan));
    }
    const size_t each = (heap_in_use() - before) / MANY;
    printf("an idle peer takes %zu bytes in the transport\n", each);
    EXPECT_GE(each, sizeof(uct_chan_t));
    EXPECT_LT(each, 512U);
}

} // namespace
} // namespace uct_test

namespace ucp_test
{
namespace
{

std::vector<Transports> with_queue_pairs()
{
    return rc_path() != nullptr && !only_datagrams() ? std::vector{rc(rc_path())}
                                                     : std::vector<Transports>{};
}

class Scale : public MessageTest
{
  public:
    static std::string counters(const Entity &entity)
    {
        char *text = nullptr;
        size_t length;
        FILE *stream = open_memstream(&text, &length);
        ucp_worker_print_info(entity.worker, stream);
        fclose(stream);
        std::string copy(text, length);
        free(text);
        return copy;
    }

    void start_on_ud(const char *busy_thresh)
    {
        options.settings.merge(Settings{{"NUM_EPS", "100000000"}, {"RC_BUSY_THRESH", busy_thresh}});
    }

    /* Every rank sends to, writes to, reads from and adds to every other. */
    std::vector<Entity *> all_to_all(size_t count)
    {
        constexpr size_t BLOCK = 20000;
        std::vector<Entity *> ranks;
        std::list<Window> windows;
        for (size_t i = 0; i < count; i++) {
            ranks.push_back(&add_entity());
            windows.emplace_back(ranks[i]->context, nullptr, Kind::PLAIN, Bytes(8 + BLOCK));
        }

        auto window = windows.begin();
        for (Entity *target : ranks) {
            unsigned seed = 0;
            for (Entity *origin : ranks) {
                if (origin != target) {
                    ucp_ep_h to = origin->connect(*target);
                    EXPECT_TRUE(works(to, *target, 3 * BLOCK));
                    access(*origin, to, *window, pattern(BLOCK, seed++));
                }
            }
            EXPECT_EQ(window++->word(), count - 1);
        }
        return ranks;
    }

    void access(const Entity &origin, ucp_ep_h to, const Window &window, const Bytes &bytes)
    {
        const Bytes stale(bytes.size(), 1);
        Bytes got(bytes.size());
        ucp_rkey_h rkey;

        ASSERT_EQ(ucp_ep_rkey_unpack(to, pack(window.memh).data(), &rkey), UCS_OK);
        for (const Bytes *data : {&stale, &bytes}) {
            EXPECT_GE(ucp_put_nbi(to, data->data(), data->size(), window.at() + 8, rkey), UCS_OK);
            EXPECT_EQ(ucp_worker_fence(origin.worker), UCS_OK);
        }
        EXPECT_GE(ucp_get_nbi(to, got.data(), got.size(), window.at() + 8, rkey), UCS_OK);
        EXPECT_GE(ucp_atomic_add64(to, 1, window.at(), rkey), UCS_OK);
        EXPECT_EQ(wait(ucp_ep_flush_nbx(to, &NO_PARAM)), UCS_OK);
        EXPECT_TRUE(same(got, bytes));
        ucp_rkey_destroy(rkey);
    }

    void stream_across_the_change()
    {
        start_on_ud("10");
        auto changed = [&](const Entity &entity) {
            return counters(entity).find("1 peers changed from ud") != std::string::npos;
        };
        auto message = [](unsigned i) { return pattern(i % 7 == 0 ? 20000 : i % 300, i); };
        options.settings["RNDV_THRESH"] = "inf";
        std::list<Send> sends;
        unsigned count = 0;

        /* Nothing is received by the application meanwhile, so each stream spans the change. */
        for (unsigned after = 0; after < 30 && count < 5000; count++) {
            sends.emplace_back(ep(), 1, message(count));
            sends.emplace_back(reverse_ep(), 1, message(count));
            EXPECT_EQ(wait(sends.back()), UCS_OK);
            progress();
            after += changed(sender()) && changed(receiver());
        }
        for (const Entity *entity : {&sender(), &receiver()}) {
            EXPECT_THAT(counters(*entity), AllOf(ContainsRegex("ud: [1-9][0-9]+ datagrams"),
                                                 HasSubstr("1 peers changed from ud")));
            for (unsigned i = 0; i < count; i++) {
                ASSERT_TRUE(receives(Recv(*entity, 1, 20000), message(i))) << i;
            }
        }
        EXPECT_TRUE(works(ep(), receiver()));
    }
};
INSTANTIATE_OVER(Scale, with_queue_pairs());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Scale);

TEST_P(Scale, ASmallJobSendsNoDatagramsAndMakesAccessQueuePairsOnFirstUse)
{
    options.settings["RNDV_THRESH"] = "1K";
    ASSERT_TRUE(works(ep(), receiver(), 100));
    EXPECT_THAT(counters(sender()), HasSubstr("rc: 1 queue pairs"));
    ASSERT_TRUE(works(ep(), receiver(), 10000));
    EXPECT_THAT(counters(sender()),
                AllOf(HasSubstr("rc: 2 queue pairs"), Not(HasSubstr("datagrams"))));
}

TEST_P(Scale, AQuietPeerOfALargeJobStaysOnUd)
{
    start_on_ud("64");
    options.settings["RNDV_THRESH"] = "1K";
    EXPECT_TRUE(works(ep(), receiver(), 100));
    EXPECT_TRUE(works(ep(), receiver(), 30000));
    EXPECT_THAT(counters(sender()),
                AllOf(HasSubstr(" datagrams, "), Not(HasSubstr("queue pairs"))));
}

TEST_P(Scale, ABusyPeerChangesToRcInMidStreamAndKeepsItsOrder)
{
    stream_across_the_change();
}

/* Its thread has the datagrams, and its adapter the later packets, when it looks again. */
TEST_P(Scale, AReceiverThatComputesThroughTheChangeKeepsTheOrderToo)
{
    start_on_ud("3");
    ASSERT_TRUE(works(ep(), receiver()));
    std::list<Send> sends;
    receiver().stalled = true;
    for (unsigned i = 0; i < 20; i++) {
        EXPECT_EQ(wait(sends.emplace_back(ep(), 1, pattern(100, i))), UCS_OK);
        ASSERT_TRUE(progress_until([&] {
            return i != 10 || counters(sender()).find("1 peers changed") != std::string::npos;
        }));
    }

    receiver().stalled = false;
    for (unsigned i = 0; i < 20; i++) {
        ASSERT_TRUE(receives(Recv(receiver(), 1, 100), pattern(100, i))) << i;
    }
}

TEST_P(Scale, PastTheBoundEverythingStillWorks)
{
    LogCapture log;
    options.settings.merge(Settings{{"RC_MAX_QPS", "3"}, {"RNDV_THRESH", "1K"}});
    for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
        options.settings["RNDV_SCHEME"] = scheme;
        for (const Entity *rank : all_to_all(4)) {
            EXPECT_THAT(counters(*rank), ContainsRegex("rc: [1-3] queue pairs of at most 3"));
        }
        destroy_all();
    }
    EXPECT_EQ(log.text(), "");
}

TEST_P(Scale, AWorkerWithNoQueuePairsAddsToItsOwnMemory)
{
    options.settings["RC_MAX_QPS"] = "0";
    ucp_ep_h own = sender().connect(sender());
    Window window(sender().context, nullptr, Kind::PLAIN, Bytes(8 + 100));

    access(sender(), own, window, pattern(100));
    access(sender(), own, window, pattern(100, 1));
    EXPECT_EQ(window.word(), 2U);
}

TEST_P(Scale, AWorkerWithQueuePairsTalksToOneThatHasOnlyUd)
{
    options.settings["RNDV_THRESH"] = "1K";
    sender();
    options.settings["TLS"] = "ud,self";
    for (auto [from, to] : {std::pair(&sender(), &receiver()), std::pair(&receiver(), &sender())}) {
        ucp_ep_h there = from->connect(*to);
        Window window(to->context, nullptr, Kind::PLAIN, Bytes(8 + 20000));
        EXPECT_TRUE(works(there, *to, 100000));
        access(*from, there, window, pattern(20000));
        EXPECT_EQ(window.word(), 1U);
        EXPECT_THAT(counters(*from), Not(HasSubstr("queue pairs")));
    }
}

TEST_P(Scale, APutThatMustNotWaitGetsThroughInTheEnd)
{
    ASSERT_TRUE(works(ep(), receiver()));
    Window window(receiver().context, ep(), Kind::PLAIN, Bytes(8));
    ucp_request_param_t now = {};
    const uint64_t value = 7;

    now.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    EXPECT_TRUE(progress_until([&] {
        return window.word() == value ||
               ucp_put_nbx(ep(), &value, 8, window.at(), window.rkey, &now) == nullptr;
    }));
    EXPECT_EQ(wait(ucp_ep_flush_nbx(ep(), &NO_PARAM)), UCS_OK);
    EXPECT_EQ(window.word(), value);
}

TEST_P(Scale, TheLaunchersCountsMakeAJobLarge)
{
    ScopedEnv ranks("OMPI_COMM_WORLD_SIZE", "128000"), local("OMPI_COMM_WORLD_LOCAL_SIZE", "128");
    EXPECT_TRUE(works(ep(), receiver()));
    EXPECT_THAT(counters(sender()),
                AllOf(HasSubstr(" datagrams, "), Not(HasSubstr("queue pairs"))));
}

TEST_P(Scale, AFirstAccessWaitsForAStoppedPeerAndNotForADeadOne)
{
    options.settings.merge(
        Settings{{"RNDV_THRESH", "1K"}, {"RNDV_SCHEME", "get_zcopy"}, {"UD_TIMER_TICK", "2ms"}});
    options.settings["UD_TIMEOUT"] = "1s";
    options.settings["RC_KEEPALIVE"] = "inf";

    for (bool dies : {false, true}) {
        LogCapture log;
        Child child(full_options(), [](const Entity &self, const Bytes &parent) {
            ucp_ep_h to = self.connect(parent);
            Child::wait(self, SyncSend(to, 1, {}));
            const Send offer(to, 2, pattern(10000));
            Child::wait(self, offer);
        });
        child.meet(receiver());
        ASSERT_TRUE(receives(Recv(receiver(), 1, 0), {}));
        ASSERT_TRUE(arrives(receiver(), 2));
        child.stop();

        const Recv recv(receiver(), 2, 10000);
        uct_test::repeat_for(dies ? 0 : 1.5, [&] { usleep(progress() != 0 ? 0 : 10000); });
        ASSERT_FALSE(recv.done()) << log.text();
        if (dies) {
            child.kill();
            EXPECT_EQ(wait(recv), UCS_ERR_CONNECTION_RESET);
        } else {
            child.resume();
            EXPECT_TRUE(receives(recv, pattern(10000)));
        }
        destroy_all();
    }
}

TEST_P(Scale, OnlyAnEndpointThatAsksGetsProbes)
{
    Failures failures;
    Child child(full_options(), [](const Entity &self, const Bytes &) {
        Child::wait(self, Recv(self, 1, 0));
        Child::wait(self, Recv(self, 1, 0));
    });
    const Bytes address = child.meet(sender());
    ucp_ep_h careless = add_entity().connect(address);
    EXPECT_EQ(wait(SyncSend(careless, 1, {})), UCS_OK);
    EXPECT_EQ(wait(SyncSend(sender().connect(address, failures.params()), 1, {})), UCS_OK);

    child.kill();
    ASSERT_TRUE(progress_until([&] { return !failures.statuses.empty(); }));
    uct_test::repeat_for(1, [&] { usleep(progress() != 0 ? 0 : 10000); });
    EXPECT_EQ(careless->status, UCS_OK);
}

TEST_P(Scale, ADeadPeerGivesItsQueuePairBackWhenTheyRunShort)
{
    options.settings["RC_MAX_QPS"] = "2";
    Child child(full_options(), [](const Entity &self, const Bytes &parent) {
        Child::wait(self, SyncSend(self.connect(parent), 1, {}));
    });
    start_on_ud("1");
    child.meet(receiver());
    ASSERT_TRUE(receives(Recv(receiver(), 1, 0), {}));
    ASSERT_TRUE(works(ep(), receiver()));
    auto holds = [&](const char *text) {
        return counters(receiver()).find(text) != std::string::npos;
    };
    ASSERT_TRUE(progress_until([&] { return holds("rc: 2 queue pairs"); }));

    child.kill();
    EXPECT_TRUE(progress_until([&] { return holds("rc: 1 queue pairs"); }));
}

/* The shards run side by side, so each test takes the queue pairs of a device of its own. */
class ScarceAdapter : public Scale
{
};
INSTANTIATE_OVER(ScarceAdapter, has_quirks() ? with_queue_pairs() : std::vector<Transports>{});
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ScarceAdapter);

TEST_P(ScarceAdapter, IsNamedOnceWhenExhaustedAndTheJobGoesOn)
{
    ScopedEnv limit("LANEWAY_TEST_MAX_QP", "16");
    LogCapture log;
    options.settings["NET_DEVICES"] = "rxe1:1";
    options.settings.merge(Settings{{"RC_MAX_QPS", "inf"}, {"RNDV_THRESH", "1K"}});

    all_to_all(8);
    EXPECT_THAT(log.text(), AllOf(HasSubstr("max_qp of 16"), Not(HasSubstr("ulimit"))));
    EXPECT_EQ(log.lines(), 1U) << log.text();
}

TEST_P(ScarceAdapter, IsNotExhaustedByDefaultAndStillServesABusyPeer)
{
    ScopedEnv limit("LANEWAY_TEST_MAX_QP", "16");
    LogCapture log;
    options.settings["NET_DEVICES"] = "rxe2:1";

    options.settings["NUM_PPN"] = "8";
    all_to_all(8);
    destroy_all();
    options.settings["NUM_PPN"] = "2";
    stream_across_the_change();
    EXPECT_EQ(log.text(), "");
}

TEST_P(ScarceAdapter, WithNoReliableQueuePairsCarriesEverythingOverUd)
{
    options.settings["NET_DEVICES"] = "rxe0:1";
    options.settings["TLS"] = "ib,self";
    for (const std::string quirk : {"efa", "efa no_events", "no_srq"}) {
        ScopedEnv quirks("LANEWAY_TEST_QUIRKS", quirk);
        LogCapture log;
        for (const Entity *rank : all_to_all(2)) {
            EXPECT_THAT(counters(*rank), AllOf(HasSubstr("# ud, "), Not(HasSubstr("# rc"))));
        }
        destroy_all();
        EXPECT_TRUE(quirk == "no_srq" || log.text().empty()) << log.text();
    }
}

class Ud : public Scale
{
};
INSTANTIATE_OVER(Ud, only_datagrams() ? all_transports() : std::vector<Transports>{});
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Ud);

TEST_P(Ud, IsNamedByThePlanAndTheCounters)
{
    EXPECT_TRUE(works(ep(), receiver(), 100000));
    EXPECT_THAT(counters(sender()),
                AllOf(HasSubstr("# ud, "), HasSubstr(" datagrams, "), Not(HasSubstr("# rc"))));
}

TEST_P(Ud, AWorkerThatEndsWithSendsUnacknowledgedSaysSo)
{
    Child child(full_options(),
                [](const Entity &self, const Bytes &) { Child::wait(self, Recv(self, 1, 0)); });
    ucp_ep_h to = sender().connect(child.meet(sender()));
    EXPECT_EQ(wait(SyncSend(to, 1, {})), UCS_OK);
    child.kill();

    LogCapture log;
    EXPECT_EQ(wait(Send(to, 2, pattern(100))), UCS_OK);
    destroy_all();
    EXPECT_THAT(log.text(), HasSubstr("may be lost"));
}

TEST_P(Ud, EndpointsThatAreNeverUsedSendNothingAndTakeUnder512Bytes)
{
    const size_t each = measure_idle_peers(sender(), receiver());
    EXPECT_GE(each, sizeof(ucp_ep_t));
    EXPECT_LT(each, 512U);
    settle();
    EXPECT_THAT(counters(sender()), Not(HasSubstr("datagrams")));
}

} // namespace
} // namespace ucp_test
