/* SPDX-License-Identifier: BSD-3-Clause */

/* What is particular to InfiniBand and RoCE. All but the choice of routes needs an adapter. */
#include "guest.h"
#include "remap.h"

#include <common/env.h>
#include <common/log_capture.h>
#include <common/rc.h>
#include <rma/window.h>
#include <ucp/messages.h>

extern "C" {
#include <ucp/core/ep.h>
#include <ucp/wireup/plan.h>
}
#include <uct/ib/base/config.h>

#include <arpa/inet.h>
#include <fstream>
#include <gmock/gmock.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>

namespace
{
std::vector<std::pair<const char *, ibv_gid_type>> gid_table;
std::vector<uint16_t> pkey_table;
} // namespace

/* This program's copy of route.c sees those tables. */
int _ibv_query_gid_ex(ibv_context *, uint32_t, uint32_t index, ibv_gid_entry *entry, uint32_t,
                      size_t)
{
    entry->ndev_ifindex = 0;
    entry->gid_type = gid_table[index].second;
    return inet_pton(AF_INET6, gid_table[index].first, &entry->gid) == 1 ? 0 : ENODATA;
}

int ibv_query_pkey(ibv_context *, uint8_t, int index, __be16 *pkey)
{
    *pkey = htons(pkey_table[index]);
    return 0;
}

namespace ucp_test
{
namespace
{

using testing::HasSubstr;

ucs_status_t choose(uint8_t link_layer, const uct_ib_route_config_t *config, uct_ib_route_t *route)
{
    uct_ib_port_t port = {};
    port.attr.link_layer = link_layer;
    port.attr.lid = 7;
    port.attr.gid_tbl_len = int(gid_table.size());
    port.attr.pkey_tbl_len = pkey_table.size();
    return uct_ib_route_choose(&port, config, route);
}

TEST(IbRoute, RoceTakesTheBestAddress)
{
    const auto v2 = IBV_GID_TYPE_ROCE_V2;
    uct_ib_route_t route;
    pkey_table = {0xffff};
    gid_table = {{"", v2},
                 {"::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V1},
                 {"fe80::1", v2},
                 {"::ffff:169.254.0.1", v2},
                 {"2001:db8::1", v2},
                 {"::ffff:192.0.2.1", v2}};

    for (; gid_table.size() > 1; gid_table.pop_back()) {
        ASSERT_EQ(choose(IBV_LINK_LAYER_ETHERNET, nullptr, &route), UCS_OK);
        EXPECT_EQ(route.gid_index, gid_table.size() - 1);
        EXPECT_EQ(uct_ib_address_is_routable(&route.address), gid_table.size() > 4);
        EXPECT_TRUE(uct_ib_route_to(&route, &route.address).is_global);
    }
    EXPECT_EQ(choose(IBV_LINK_LAYER_ETHERNET, nullptr, &route), UCS_ERR_UNSUPPORTED);
}

TEST(IbRoute, InfinibandGoesByLidAndFullMembership)
{
    char pkey[] = "0x7fff", sl[] = "3", nonsense[] = "many";
    uct_ib_route_config_t config = {nullptr, pkey, sl, nullptr, 1, 0, false, 0};
    uct_ib_route_t full, limited;
    gid_table = {{"fe80::1", IBV_GID_TYPE_IB}, {"fe80::2", IBV_GID_TYPE_IB}};
    pkey_table = {0x7fff, 0x8000, 0x8002};

    ASSERT_EQ(choose(IBV_LINK_LAYER_INFINIBAND, nullptr, &full), UCS_OK);
    ASSERT_EQ(choose(IBV_LINK_LAYER_INFINIBAND, &config, &limited), UCS_OK);
    ibv_ah_attr way = uct_ib_route_to(&limited, &full.address);
    EXPECT_EQ(std::tuple(full.pkey_index, limited.pkey_index, way.dlid, way.sl, way.is_global),
              std::tuple(2, 0, 7, 3, 0));
    EXPECT_EQ(uct_ib_address_unreachable(&full.address, &full.address), nullptr);
    EXPECT_THAT(uct_ib_address_unreachable(&full.address, &limited.address),
                HasSubstr("partition"));
    EXPECT_THAT(uct_ib_address_unreachable(&limited.address, &limited.address),
                HasSubstr("partition"));

    LogCapture log;
    config.gid_index = sl;
    EXPECT_EQ(choose(IBV_LINK_LAYER_INFINIBAND, &config, &full), UCS_ERR_INVALID_PARAM);
    config.sl = nonsense;
    EXPECT_EQ(choose(IBV_LINK_LAYER_INFINIBAND, &config, &full), UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(log.text(), testing::AllOf(HasSubstr("IB_GID_INDEX"), HasSubstr("IB_SL")));
}

TEST(IbRoute, OnlyRoceV2HasATrafficClassByDefault)
{
    char zero[] = "0";
    const uct_ib_route_config_t config = {nullptr, nullptr, nullptr, zero, 1, 0, false, 0};
    uct_ib_route_t route;
    pkey_table = {0xffff};

    for (ibv_gid_type type : {IBV_GID_TYPE_IB, IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2}) {
        gid_table = {{"fe80::1", type}};
        ASSERT_EQ(choose(IBV_LINK_LAYER_ETHERNET, nullptr, &route), UCS_OK);
        EXPECT_EQ(uct_ib_route_to(&route, &route.address).grh.traffic_class,
                  type == IBV_GID_TYPE_ROCE_V2 ? 106 : 0);
    }
    ASSERT_EQ(choose(IBV_LINK_LAYER_ETHERNET, &config, &route), UCS_OK);
    EXPECT_EQ(route.traffic_class, 0);
}

TEST(IbSettings, TakeAnyCaseAndEveryWordForYesAndNo)
{
    const std::string text = "UCX_IB_GID_INDEX=AUTO\nUCX_IB_PKEY=Auto\nUCX_IB_SL=AUTO\n"
                             "UCX_IB_TRAFFIC_CLASS=AUTO\nUCX_RCACHE_ENABLE=on\n"
                             "UCX_IB_GPU_DIRECT_RDMA=False\nUCX_IB_PCI_RELAXED_ORDERING=off";
    void *values = nullptr;
    uct_ib_route_t route;
    gid_table = {{"fe80::1", IBV_GID_TYPE_IB}};
    pkey_table = {0xffff};

    ASSERT_EQ(ucs_config_read_text(&uct_ib_config_table, text.data(), text.size(), &values),
              UCS_OK);
    const auto *config = static_cast<const uct_ib_config_t *>(values);
    EXPECT_EQ(choose(IBV_LINK_LAYER_INFINIBAND, &config->route, &route), UCS_OK);
    EXPECT_NE(config->rcache_enable, UCT_IB_NO);
    EXPECT_EQ(config->gpu_direct, UCT_IB_NO);
    EXPECT_EQ(config->relaxed_ordering, UCT_IB_NO);
    ucs_config_release(values);
}

std::vector<Transports> on_request()
{
    std::vector<Transports> sets;
    if (rc_path() != nullptr && !only_datagrams()) {
        sets.emplace_back(rc(rc_path())).settings["MAX_RNDV_RAILS"] = "2";
    }
    return sets;
}

class Rc : public MessageTest
{
  public:
    void send_from(char *buffer, size_t length, unsigned seed)
    {
        const Bytes bytes = pattern(length, seed);
        Recv recv(receiver(), 1, length);
        memcpy(buffer, bytes.data(), length);
        EXPECT_EQ(wait(ucp_tag_send_nbx(ep(), buffer, length, 1, &NO_PARAM)), UCS_OK);
        EXPECT_TRUE(receives(recv, bytes)) << seed;
    }

    std::string lane(ucp_ep_h of)
    {
        ucp_transport_entry_t entry = {};
        ucp_ep_attr_t attr = {};
        attr.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
        attr.transports = {&entry, 1, sizeof(entry)};
        EXPECT_EQ(ucp_ep_query(of, &attr), UCS_OK);
        return entry.transport_name;
    }
};
INSTANTIATE_OVER(Rc, on_request());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Rc);

TEST_P(Rc, AnAddressComesBackWithOtherPages)
{
    constexpr size_t LENGTH = 128 * KIB;
    options.settings["RNDV_THRESH"] = "1K";
    char *pages = map_pages(LENGTH);
    unsigned seed = 0;

    for (const auto &remap : remappings()) {
        send_from(pages, LENGTH, seed++);
        remap(pages, LENGTH);
        send_from(pages, LENGTH, seed++);
    }
    munmap(pages, LENGTH);

    /* glibc gives a block of this size a mapping of its own, and free() unmaps it. */
    for (int i = 0; i < 3; i++) {
        char *block = static_cast<char *>(malloc(40 * MIB));
        send_from(block, LENGTH, seed++);
        free(block);
    }
}

TEST_P(Rc, ASystemVSegmentIsReplacedByAnother)
{
    options.settings["RNDV_THRESH"] = "1K";
    if (getenv("LANEWAY_TEST_RDMA_GUEST") != nullptr) {
        std::ofstream("/proc/sys/vm/nr_hugepages") << 4;
    }
    ASSERT_TRUE(works(ep(), receiver(), 64 * KIB));

    void *place = nullptr;
    for (unsigned seed = 0; seed < 2; seed++) {
        int id = shmget(IPC_PRIVATE, 2 * MIB, SHM_HUGETLB | 0600);
        if (id < 0) {
            GTEST_SKIP() << "there are no huge pages";
        }
        place = shmat(id, place, 0);
        shmctl(id, IPC_RMID, nullptr);
        ASSERT_NE(place, MAP_FAILED);
        send_from(static_cast<char *>(place), 64 * KIB, seed);
        shmdt(place);
    }
}

TEST_P(Rc, RegisteredMemorySurvivesAFork)
{
    options.settings["RNDV_THRESH"] = "1K";
    std::vector<char> buffer(100000);
    send_from(buffer.data(), buffer.size(), 0);
    Child child(full_options(), [](const Entity &, const Bytes &) {});
    child.meet(sender());
    send_from(buffer.data(), buffer.size(), 1);
}

TEST_P(Rc, TheReceiverReadsWhileTheSenderComputes)
{
    options.settings["RNDV_THRESH"] = "1K";
    ASSERT_TRUE(works(ep(), receiver()));
    Send send(ep(), 1, pattern(MIB + 1));
    sender().stalled = true;
    EXPECT_TRUE(receives(Recv(receiver(), 1, MIB + 1), pattern(MIB + 1)));
    sender().stalled = false;
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(Rc, AnOfferThatIsTakenBackFailsItsReceiveAndNothingElse)
{
    options.settings.merge(Settings{{"RNDV_THRESH", "1K"}, {"RCACHE_ENABLE", "no"}});
    for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
        options.settings["RNDV_SCHEME"] = scheme;
        Entity &far = add_entity();
        ucp_ep_h doomed = sender().connect(far), other = sender().connect(far);
        {
            Send send(doomed, 1, pattern(100000));
            ASSERT_TRUE(arrives(far, 1));
            EXPECT_EQ(close_ep(doomed, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
        }
        EXPECT_EQ(wait(Recv(far, 1, 100000)), UCS_ERR_CONNECTION_RESET);
        EXPECT_TRUE(works(other, far, 100000));
    }
}

TEST_P(Rc, ReadsAndWritesAreStriped)
{
    if (getenv("LANEWAY_TEST_RDMA_GUEST") == nullptr) {
        GTEST_SKIP() << "it counts the packets of the guest's three devices";
    }
    options.settings.merge(Settings{{"MAX_RNDV_RAILS", "3"}, {"RNDV_THRESH", "1K"}});
    for (const char *scheme : {"get_zcopy", "put_zcopy"}) {
        options.settings["RNDV_SCHEME"] = scheme;
        Entity &far = add_entity();
        const long before[] = {packets_at(0), packets_at(1), packets_at(2)};
        EXPECT_TRUE(works(sender().connect(far), far, 1200 * KIB + 3));
        for (int device = 0; device < 3; device++) {
            EXPECT_GE(packets_at(device) - before[device], 90) << scheme << device;
        }
    }
}

TEST_P(Rc, AMachinesOwnTrafficStaysOnSharedMemory)
{
    EXPECT_THAT(lane(ep()), HasSubstr("rc"));
    options.settings["TLS"] = "all";
    Entity &first = add_entity(), &second = add_entity();
    ucp_ep_h near = first.connect(second);

    EXPECT_TRUE(works(near, second, 4 * MIB));
    EXPECT_EQ(lane(near), "shm");
    const ucp_plan_t *plan = near->peer->plan;
    for (unsigned tl :
         {plan->tables[UCP_OP_SEND]->tl, plan->pull_tl[UCS_MEMORY_TYPE_HOST],
          plan->routes[0].of[UCP_ACCESS_PUT].tl, plan->routes[0].of[UCP_ACCESS_GET].tl}) {
        EXPECT_STRNE(plan->tls[tl].component->tl.name, "rc");
    }
}

TEST_P(Rc, AnUnknownDeviceGetsTheListOfThoseThatExist)
{
    options.settings["NET_DEVICES"] = "mlx5_99:1";
    LogCapture log;
    add_entity();
    EXPECT_THAT(log.text(), testing::ContainsRegex("'mlx5_99:1'.*the devices are: [a-z0-9_]+:1"));
    EXPECT_EQ(log.lines(), 1U);
}

TEST_P(Rc, AnotherGidAndTheNameOfAnotherTransportServeToo)
{
    options.settings["TLS"] = "dc";
    options.settings["IB_GID_INDEX"] = "0";
    EXPECT_TRUE(works(ep(), receiver(), 100000));
}

/* Root may pin any amount, unless it puts that right aside, which shuts devices that are open. */
class LockedMemoryLimit
{
  public:
    LockedMemoryLimit()
    {
        getrlimit(RLIMIT_MEMLOCK, &former_);
        set_exempt(false);
    }

    void lower() const
    {
        const rlimit low = {64 * KIB, former_.rlim_max};
        setrlimit(RLIMIT_MEMLOCK, &low);
    }

    ~LockedMemoryLimit()
    {
        setrlimit(RLIMIT_MEMLOCK, &former_);
        set_exempt(true);
    }

  private:
    static void set_exempt(bool exempt)
    {
        __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
        __user_cap_data_struct data[2] = {};
        syscall(SYS_capget, &header, data);
        data->effective = data->permitted & ~(exempt ? 0U : 1U << CAP_IPC_LOCK);
        syscall(SYS_capset, &header, data);
    }

    rlimit former_ = {};
};

TEST_P(Rc, ALowLimitOfLockedMemoryMeansOneMessageAndASlowerWay)
{
    LogCapture log;
    LockedMemoryLimit limit;
    ASSERT_TRUE(works(ep(), receiver()));
    limit.lower();
    options.settings["TLS"] = "rc,tcp";
    Entity &first = add_entity(), &second = add_entity();
    ucp_ep_h slow = first.connect(second);

    EXPECT_EQ(lane(slow), "tcp");
    EXPECT_TRUE(works(slow, second, MIB));
    EXPECT_TRUE(works(ep(), receiver(), MIB));
    EXPECT_THAT(log.text(), testing::ContainsRegex("ulimit -l.*64K.*unlimited"));
    EXPECT_EQ(log.lines(), 1U) << log.text();
}

TEST_P(Rc, TheDirectPathAdaptsToTheAdapterOrGivesWay)
{
    if (GetParam().name != "rc_mlx5" || getenv("LANEWAY_TEST_RDMA_GUEST") == nullptr) {
        GTEST_SKIP() << "it needs the software adapter";
    }
    options.settings["MAX_RNDV_RAILS"] = "1";
    sender();
    for (const std::string quirk : {"shared_doorbell wide_entries", "corrupt"}) {
        ScopedEnv quirks("LANEWAY_TEST_MLX5", quirk);
        LogCapture log;
        Entity &odd = add_entity();
        ucp_ep_h there = sender().connect(odd), back = odd.connect(sender());
        for (size_t length : {8, 40, 100, 100000}) {
            EXPECT_TRUE(works(there, odd, length) && works(back, sender(), length));
        }
        EXPECT_EQ(mentions(log, "using rc_verbs"), quirk == "corrupt") << log.text();
    }
}

class RcAccess : public RmaTest
{
};
INSTANTIATE_OVER(RcAccess, on_request());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(RcAccess);

TEST_P(RcAccess, NeitherConnectingNorAccessNeedsTheTarget)
{
    receiver().stalled = true;
    for (size_t length : {8, 5000, 300000}) {
        Window target = window(Kind::PLAIN, Bytes(length));
        Bytes data = pattern(length), got(length);
        EXPECT_EQ(put(data, target.at(), target.rkey), UCS_OK);
        EXPECT_EQ(get(got, target.at(), target.rkey), UCS_OK);
        EXPECT_TRUE(same(got, data));
    }

    Window counter = window(Kind::PLAIN, Bytes(8));
    for (int i = 0; i < 100; i++) {
        EXPECT_EQ(ucp_atomic_add64(ep(), 1, counter.at(), counter.rkey), UCS_OK);
    }
    EXPECT_EQ(ucp_atomic_post(ep(), UCP_ATOMIC_POST_OP_XOR, 5, 8, counter.at(), counter.rkey),
              UCS_OK);
    EXPECT_EQ(add(1, counter.at(), counter.rkey), UCS_OK);
    EXPECT_EQ(counter.word(), (100U ^ 5) + 1);
}

/* With packets dropped, it has more losses in all than a queue pair has retries. */
TEST_P(RcAccess, ALongWriteOutlastsItsRetries)
{
    const Bytes data = pattern(MIB + MIB / 2);
    Window target = window(Kind::PLAIN, Bytes(data.size()));

    EXPECT_EQ(put(data, target.at(), target.rkey), UCS_OK);
    EXPECT_TRUE(same(target.content(), data));
}

TEST_P(RcAccess, AtomicsFindTheTargetsFirstAdapterOnAnyPairOfPorts)
{
    for (const char *rank : {"0", "1"}) {
        ScopedEnv turn("LOCAL_RANK", rank);
        (*rank == '0' ? sender() : receiver()).stalled = false;
    }
    for (auto [from, to] : {std::pair(&sender(), &receiver()), std::pair(&receiver(), &sender())}) {
        ucp_ep_h there = from->connect(*to);
        Window counter(to->context, there, Kind::PLAIN, Bytes(8));
        to->stalled = true;
        for (uint64_t value = 10; value < 50; value += 10) {
            EXPECT_EQ(wait(ucp_put_nbx(there, &value, 8, counter.at(), counter.rkey, &NO_PARAM)),
                      UCS_OK);
            EXPECT_EQ(ucp_worker_fence(from->worker), UCS_OK);
            EXPECT_EQ(ucp_atomic_add64(there, 1, counter.at(), counter.rkey), UCS_OK);
            ASSERT_EQ(wait(ucp_ep_flush_nbx(there, &NO_PARAM)), UCS_OK);
            EXPECT_EQ(counter.word(), value + 1);
        }
        to->stalled = false;
    }
}

TEST_P(RcAccess, AFenceHoldsBackEveryRoute)
{
    connect();
    for (size_t size : {8, 4}) {
        Bytes data = pattern(2 * MIB);
        Window target = window(Kind::PLAIN, Bytes(data.size())),
               flag = window(Kind::PLAIN, Bytes(8));
        EXPECT_GE(ucp_put_nbi(ep(), data.data(), data.size(), target.at(), target.rkey), UCS_OK);
        EXPECT_EQ(ucp_worker_fence(sender().worker), UCS_OK);
        EXPECT_EQ(ucp_atomic_post(ep(), UCP_ATOMIC_POST_OP_ADD, 1, size, flag.at(), flag.rkey),
                  UCS_OK);
        ASSERT_TRUE(progress_until([&] { return flag.word() == 1; }));
        EXPECT_TRUE(same(target.content(), data));
        EXPECT_EQ(flush(), UCS_OK);
    }
}

/* Each atomic is at least a request and its answer, on whatever way it has come. */
TEST_P(RcAccess, AllAtomicsOnARegionGoThroughItsAdapter)
{
    options.settings["TLS"] = "all";
    Window counter(receiver().context, nullptr, Kind::ALLOCATED, Bytes(8));
    uint64_t total = 0;

    for (const char *transports : {"rc", "all", "shm", "tcp"}) {
        options.settings["TLS"] = transports;
        ucp_ep_h from = add_entity().connect(receiver());
        ucp_rkey_h rkey;
        ASSERT_EQ(ucp_ep_rkey_unpack(from, pack(counter.memh).data(), &rkey), UCS_OK);
        long before = packets_at(0);
        for (int i = 0; i < 20; i++) {
            EXPECT_EQ(ucp_atomic_add64(from, 1, counter.at(), rkey), UCS_OK);
        }
        EXPECT_EQ(wait(ucp_ep_flush_nbx(from, &NO_PARAM)), UCS_OK);
        EXPECT_EQ(counter.word(), total += 20);
        EXPECT_TRUE(before == 0 || packets_at(0) - before >= 40) << transports;
        ucp_rkey_destroy(rkey);
    }
}

TEST_P(RcAccess, AStaleKeyFailsItsPeerAndNoOther)
{
    Failures failures;
    Entity &far = add_entity();
    ucp_ep_h doomed = sender().connect(far, failures.params());
    Window stale(far.context, doomed, Kind::PLAIN, Bytes(8)), good = window(Kind::PLAIN, Bytes(8));
    uint64_t value = 1;
    LogCapture log;

    stale.unmap();
    EXPECT_LT(wait(ucp_get_nbx(doomed, &value, 8, stale.at(), stale.rkey, &NO_PARAM)), UCS_OK);
    EXPECT_TRUE(progress_until([&] { return failures.statuses.size() == 1; }));
    EXPECT_EQ(put(pattern(8), good.at(), good.rkey), UCS_OK);
}

TEST_P(RcAccess, AnUnwatchedGetThatIsDroppedFailsTheWorkersFlush)
{
    connect();
    Window target = window(Kind::PLAIN, pattern(MIB));
    Bytes got(target.length);

    ASSERT_EQ(ucp_get_nbi(ep(), got.data(), got.size(), target.at(), target.rkey), UCS_INPROGRESS);
    /* What a failed endpoint does, without the progress that could end the get first. */
    ASSERT_TRUE(ucp_ep_abort_requests(ep(), UCS_ERR_CONNECTION_RESET));
    EXPECT_EQ(flush_worker(), UCS_ERR_CONNECTION_RESET);
    EXPECT_EQ(flush_worker(), UCS_OK);
}

TEST_P(RcAccess, AForcedCloseStopsTheAdapterFirst)
{
    connect();
    ucp_ep_h doomed = sender().connect(receiver());
    Window target(receiver().context, doomed, Kind::PLAIN, Bytes(6 * MIB, 1));
    Bytes got(target.length);
    Op get;

    get = ucp_get_nbx(doomed, got.data(), got.size(), target.at(), target.rkey, get.param());
    EXPECT_EQ(close_ep(doomed, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
    EXPECT_EQ(wait(get), UCS_ERR_CANCELED);
    const Bytes at_close = got;
    settle();
    connect();
    EXPECT_TRUE(same(got, at_close));
}

} // namespace
} // namespace ucp_test
