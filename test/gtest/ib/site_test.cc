/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing and pairing ports, on nodes that exist only as sysfs trees and routing tables. */
#include <common/env.h>
#include <common/temp_dir.h>

#include <uct/base/chan.h>
#include <uct/ib/base/choice.h>
#include <uct/ib/base/node.h>
#include <uct/ib/base/reach.h>
extern "C" {
#include <uct/ib/rc/address.h>
}

#include <arpa/inet.h>
#include <filesystem>
#include <gmock/gmock.h>
#include <net/if.h>
#include <thread>
#include <vector>

namespace
{

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

/* An address has a % for the node's number. With none, the port is InfiniBand's. */
struct Port {
    int socket;
    std::string ip;
    uint8_t subnet = 24;
    uint8_t plane = 24;
    double gbps = 100;
    bool is_default = false;
    uint8_t extra_paths = 0;
};

struct Rank {
    int socket;
    unsigned turn = 0;
    int gpu = -1;
    unsigned limit = 2;
};

/* Adapter N and GPU N are below switch N. */
class Site : public testing::Test
{
  protected:
    void write(const std::string &path, const std::string &text) const
    {
        fs::create_directories(fs::path(root.path() + path).parent_path());
        root.write(path, text + "\n");
    }

    void link(const std::string &path, const std::string &target) const
    {
        fs::create_directories(fs::path(root.path() + path).parent_path());
        fs::create_symlink(root.path() + target, root.path() + path);
    }

    void build(const std::vector<Port> &list)
    {
        ports = list;
        for (size_t i = 0; i < ports.size(); i++) {
            const std::string n = std::to_string(i), socket = std::to_string(ports[i].socket);
            const std::string fork = "/sys/devices/pci0000:" + socket + "0/0000:" + socket + "0:0" +
                                     n + ".0/0000:1" + n + ":00.0";
            const std::string adapter = fork + "/0000:2" + n + ":00.0/0000:3" + n + ":00.0";
            const std::string gpu = fork + "/0000:2" + n + ":01.0/0000:a" + n + ":00.0";
            write(adapter + "/numa_node", socket);
            write(gpu + "/numa_node", socket);
            link("/sys/class/infiniband/mlx5_" + n + "/device", adapter);
            link("/sys/bus/pci/devices/0000:a" + n + ":00.0", gpu);
        }
    }

    uct_ib_address_t describe(uint8_t index, int node) const
    {
        const Port &port = ports[index];
        std::string ip =
            port.ip.empty() ? ib_prefix + "::%:" + std::to_string(index) : "::ffff:" + port.ip;
        uct_ib_address_t address = {};

        ip.replace(ip.find('%'), 1, std::to_string(node));
        EXPECT_EQ(inet_pton(AF_INET6, ip.c_str(), address.gid), 1) << ip;
        address.pkey = 0xffff;
        address.network = port.ip.empty() ? UCT_IB_NETWORK_IB : UCT_IB_NETWORK_ROCE_IPV4;
        address.is_default = port.is_default;
        address.extra_paths = port.extra_paths;
        address.ordinal = index;
        address.subnet = port.subnet;
        address.plane = port.plane;
        while (uct_ib_address_gbps(&address) * 1.072 < port.gbps) {
            address.speed++;
        }
        return address;
    }

    uct_rc_address_t start(int node, const Rank &rank) const
    {
        const std::string gpu = "0000:A" + std::to_string(rank.gpu) + ":00.0";
        std::vector<uct_ib_candidate_t> all;
        uct_rc_address_t address = {};

        for (unsigned i = ports.size(); i-- > 0;) {
            const std::string name = "mlx5_" + std::to_string(i) + ":1";
            all.push_back({describe(i, node), i,
                           uct_ib_node_distance(root.path().c_str(), name.c_str(),
                                                rank.gpu >= 0 ? gpu.c_str() : nullptr, rank.socket),
                           i});
        }
        address.id = node;
        address.port_count = uct_ib_choose_ports(all.data(), all.size(), rank.limit, rank.turn);
        for (unsigned i = 0; i < address.port_count; i++) {
            address.ports[i].address = all[i].address;
        }
        return address;
    }

    /* Such as "23", for mlx5_2 and then mlx5_3. */
    std::string chosen(const Rank &rank) const
    {
        const uct_rc_address_t address = start(1, rank);
        std::string text;

        for (unsigned i = 0; i < address.port_count; i++) {
            text += std::to_string(address.ports[i].address.ordinal);
        }
        return text;
    }

    /* Such as {"02", "13"}, for ranks on two nodes. Both have to find the same. */
    Names paired(const Rank &first, const Rank &second,
                 decltype(uct_rc_pair_ports) *pair = uct_rc_pair_ports) const
    {
        const uct_rc_address_t a = start(1, first), b = start(2, second);
        uct_rc_pair_t there[UCT_RC_MAX_PAIRS], back[UCT_RC_MAX_PAIRS];
        const unsigned count = pair(&a, &b, there);
        Names names;

        EXPECT_EQ(pair(&b, &a, back), count);
        for (unsigned i = 0; i < count; i++) {
            EXPECT_TRUE(there[i].local == back[i].remote && there[i].remote == back[i].local);
            names.push_back(std::to_string(a.ports[there[i].local].address.ordinal) +
                            std::to_string(b.ports[there[i].remote].address.ordinal));
        }

        /* In loopback each queue pair is connected to itself. */
        for (unsigned i = uct_rc_pair_ports(&a, &a, there); i-- > 0;) {
            EXPECT_EQ(there[i].local, there[i].remote);
        }
        return names;
    }

    /* Port N is on plane N % `planes`. Any two ranks get `stripes` pairs or more, none across. */
    void expect_planes_kept(int planes, unsigned limit, size_t stripes) const
    {
        for (unsigned i = 0; i < 64; i++) {
            const Names names =
                paired({int(i & 1), i >> 1 & 3, -1, limit}, {int(i >> 3 & 1), i >> 4, -1, limit});
            EXPECT_GE(names.size(), stripes) << i;
            for (const std::string &name : names) {
                EXPECT_EQ((name[0] - name[1]) % planes, 0) << i << ": " << name;
            }
        }
    }

    TempDir root;
    std::vector<Port> ports;
    std::string ib_prefix = "fe80";
};

TEST_F(Site, TwoPlanesOfAnyNetmaskAreNeverCrossed)
{
    build({{0, "10.0.%.1", 16, 16}, {1, "10.1.%.1", 16, 16}});
    expect_planes_kept(2, 2, 2);
    expect_planes_kept(2, 1, 1);
    EXPECT_EQ(chosen({1}), "10");

    ports = {{0, "10.0.0.%", 25, 25}, {1, "10.0.0.20%", 25, 25}};
    expect_planes_kept(2, 2, 2);
}

TEST_F(Site, InfinibandPlanesWithTheDefaultPrefixAreNeverCrossed)
{
    build({{0, ""}, {1, ""}, {0, ""}, {1, ""}});
    ports[1].subnet = ports[3].subnet = 7;
    expect_planes_kept(2, 2, 2);

    /* Not even their subnet managers' LIDs differ. */
    ports = {{0, ""}, {1, ""}};
    expect_planes_kept(2, 2, 2);
}

TEST_F(Site, RanksKeepToTheSamePortsWhereFabricsMayOnlyLookAlike)
{
    build({{0, ""}, {0, ""}, {0, ""}, {0, ""}});
    for (bool roce : {false, true}) {
        for (size_t i = 0; roce && i < ports.size(); i++) {
            ports[i] = {0, "10." + std::to_string(i) + ".%.0", 31, 0};
        }
        for (unsigned turn = 0; turn < 4; turn++) {
            EXPECT_EQ(chosen({0, turn, -1, 1}), "0");
            EXPECT_EQ(chosen({0, turn}), turn % 2 == 0 ? "01" : "10");
            EXPECT_THAT(paired({0}, {0, turn}), testing::UnorderedElementsAre("00", "11"));
        }
    }

    for (Port &port : ports) {
        port.plane = 8;
    }
    EXPECT_EQ(chosen({0, 2}), "23") << "a route names their plane";
}

TEST_F(Site, WithMorePlanesThanPortsAllRanksShareOne)
{
    build({{0, "10.0.0.%"}, {0, "10.0.1.%"}, {1, "10.0.2.%"}, {1, "10.0.3.%"}});
    expect_planes_kept(4, 2, 1);
    expect_planes_kept(4, 4, 4);
    EXPECT_EQ(paired({1}, {1}), (Names{"22", "00"}));
}

TEST_F(Site, RoutedPlanesAreToldApartByTheirRoutes)
{
    build({{0, "10.0.%.0", 31, 16},
           {1, "10.1.%.0", 31, 16},
           {0, "10.0.%.2", 31, 16},
           {1, "10.1.%.2", 31, 16}});
    expect_planes_kept(2, 2, 2);

    for (Port &port : ports) {
        port.plane = 8;
    }
    EXPECT_EQ(paired({0}, {1}), (Names{"01", "23"}));
}

TEST_F(Site, AManagementPortCarriesNoJobButIsTriedLast)
{
    build({{0, "192.168.0.%", 24, 0, 25, true}, {1, "10.0.%.0", 31, 8}});
    EXPECT_EQ(paired({0}, {0}), Names{"11"});
    EXPECT_EQ(paired({0}, {1}, uct_rc_list_pairs), (Names{"11", "00", "10", "01"}));

    const uct_rc_address_t a = start(1, {0}), b = start(2, {0});
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];
    EXPECT_EQ(uct_rc_stripe_pairs(&a, &b, {1, 1}, pairs), 1U) << "the fabric has not answered";

    ports[0].is_default = false;
    EXPECT_EQ(paired({0}, {0}), (Names{"11", "00"}));
    ports[0].gbps = 10;
    EXPECT_EQ(paired({0}, {0}), Names{"11"});
}

TEST_F(Site, AFastFrontEndPortGivesWayToTheFabric)
{
    build({{0, "192.168.0.%", 24, 0, 100, true}, {1, "10.0.%.0", 31, 8}, {1, "10.1.%.0", 31, 8}});
    EXPECT_EQ(chosen({0}), "12");
}

TEST_F(Site, BothSocketsTakeTheSameKindOfNetwork)
{
    build({{0, "10.0.0.%"}, {1, ""}});
    EXPECT_EQ(paired({0}, {1}), Names{"11"});
}

TEST_F(Site, ASocketsRanksSpreadOverItsAdapters)
{
    build({{0, ""}, {0, ""}, {0, ""}, {0, ""}, {1, ""}, {1, ""}, {1, ""}, {1, ""}});
    ib_prefix = "fec0";
    Names all;
    for (unsigned turn = 0; turn < 8; turn++) {
        all.push_back(chosen({int(turn / 4), turn}));
    }
    EXPECT_EQ(all, (Names{"01", "10", "23", "32", "45", "54", "67", "76"}));
    EXPECT_EQ(chosen({1, 6, -1, 1}), "6");

    ScopedEnv none("LOCAL_RANK", std::nullopt), rank("OMPI_COMM_WORLD_LOCAL_RANK", "5");
    EXPECT_EQ(uct_ib_node_turn(), 5U);
}

TEST_F(Site, EachOfEightGpusGetsTheAdapterOnItsSwitch)
{
    std::vector<Port> rails;
    for (int i = 0; i < 8; i++) {
        rails.push_back({i / 4, "10." + std::to_string(i) + ".%.0", 31, 8});
    }
    build(rails);
    for (int gpu = 0; gpu < 8; gpu++) {
        EXPECT_EQ(chosen({0, 0, gpu}), std::to_string(gpu));
    }
    EXPECT_EQ(paired({0, 0, 3}, {0, 0, 6}), Names{"36"});

    /* Now no route leads from one rail to another. */
    for (Port &port : ports) {
        port.plane = 16;
    }
    EXPECT_EQ(paired({0, 0, 3}, {0, 0, 6}), Names{"00"});
    EXPECT_EQ(paired({0, 0, 3}, {0, 0, 3}), (Names{"33", "00"}));

    ports.resize(6);
    EXPECT_EQ(chosen({0, 0, 7}).front(), '4') << "a GPU with no adapter takes its socket's";
}

TEST_F(Site, ABondGetsAQueuePairForEachActiveLink)
{
    auto links = [&] { return uct_ib_node_links(root.path().c_str(), "mlx5_bond_0:1"); };
    write("/sys/class/infiniband/mlx5_bond_0/ports/1/gid_attrs/ndevs/0", "bond0");
    EXPECT_EQ(links(), 1U);
    write("/sys/class/net/bond0/bonding/slaves", "eth0 eth1");
    write("/sys/class/net/bond0/bonding/mode", "802.3ad 4");
    EXPECT_EQ(links(), 2U);
    write("/sys/class/net/eth0/bonding_slave/mii_status", "up");
    write("/sys/class/net/eth1/bonding_slave/mii_status", "down");
    EXPECT_EQ(links(), 1U);
    write("/sys/class/net/eth1/bonding_slave/mii_status", "up");
    EXPECT_EQ(links(), 2U);
    write("/sys/class/net/bond0/bonding/mode", "active-backup 1");
    EXPECT_EQ(links(), 1U);

    build({{0, "10.0.0.%", 24, 24, 100, false, 1}, {0, "10.0.1.%", 24, 24, 100, false, 3}});
    EXPECT_EQ(paired({0, 0, -1, 1}, {0}), (Names{"00", "00"}));
    EXPECT_EQ(paired({0}, {0}), (Names{"00", "11", "00", "11"}));
}

TEST_F(Site, ThePortsGlobalTrafficClassComesFirst)
{
    auto traffic_class = [&] { return uct_ib_node_traffic_class(root.path().c_str(), "mlx5_0:2"); };
    const std::string file = "/sys/class/infiniband/mlx5_0/tc/2/traffic_class";

    EXPECT_EQ(traffic_class(), 106);
    for (auto [text, expected] : {std::pair("Global tclass=160", 160),
                                  {"Global tclass=0", 0},
                                  {"Global tclass=999", 106},
                                  {"dst_ip=10.0.0.1,tclass=8", 106}}) {
        write(file, text);
        EXPECT_EQ(traffic_class(), expected) << text;
    }
}

TEST_F(Site, OnlyAnActivePortIsMissedByLibibverbs)
{
    char port[UCT_DEVICE_NAME_MAX];
    ucs_config_allow_list_t wanted = uct_all_devices;
    auto find = [&] {
        return uct_ib_node_find_active(root.path().c_str(), &wanted, port, sizeof(port));
    };

    EXPECT_FALSE(find());
    write("/sys/class/infiniband/mlx4_0/ports/1/state", "1: DOWN");
    EXPECT_FALSE(find());
    write("/sys/class/infiniband/mlx4_0/ports/2/state", "4: ACTIVE");
    ASSERT_TRUE(find());
    EXPECT_STREQ(port, "mlx4_0:2");
    wanted.mode = UCS_CONFIG_ALLOW_LIST_ALLOW;
    EXPECT_FALSE(find());
}

TEST(IbNode, RecentProcessorsWantRelaxedOrdering)
{
    EXPECT_TRUE(uct_ib_node_wants_relaxed_ordering({UCS_CPU_VENDOR_AMD, 0x17, 0x31}));
    EXPECT_TRUE(uct_ib_node_wants_relaxed_ordering({UCS_CPU_VENDOR_INTEL, 6, 0x8f}));
    EXPECT_FALSE(uct_ib_node_wants_relaxed_ordering({UCS_CPU_VENDOR_INTEL, 6, 0x3f}));
    EXPECT_FALSE(uct_ib_node_wants_relaxed_ordering({UCS_CPU_VENDOR_OTHER, 0, 0}));
}

std::tuple<int, int, bool> reach(const char *ip, const char *interface)
{
    uint8_t gid[16];

    EXPECT_EQ(inet_pton(AF_INET6, ip, gid), 1);
    const uct_ib_reach_t found = uct_ib_reach_read(gid, if_nametoindex(interface));
    return {found.subnet_bits, found.plane_bits, found.is_default};
}

TEST(IbReach, ComesFromAllRoutingTables)
{
    const char *script = R"(PATH=$PATH:/usr/sbin:/sbin ip -batch - <<END
        link add admin up type veth peer name policy
        link add listed up type veth peer name flat
        link set policy up
        link set flat up
        address add 192.168.0.5/22 dev admin
        route add default via 192.168.0.1
        address add 10.1.7.0/31 dev policy
        route add default via 10.1.7.1 table 101
        address add 10.2.7.2/26 dev listed
        route add 10.2.8.0/24 via 10.2.7.1
        route add 172.16.0.0/12 via 10.2.7.1
        address add 10.3.0.200/25 dev flat
END)";
    bool made = false;

    /* The thread has a network of its own, which ends with it. */
    std::thread([&] {
        /* NOLINTNEXTLINE(cert-env33-c): the command is fixed. */
        made = unshare(CLONE_NEWNET) == 0 && system(script) == 0;
        if (made) {
            EXPECT_EQ(reach("::ffff:192.168.0.5", "admin"), std::tuple(22, 0, true));
            EXPECT_EQ(reach("::ffff:10.1.7.0", "policy"), std::tuple(31, 0, false));
            EXPECT_EQ(reach("::ffff:10.2.7.2", "listed"), std::tuple(26, 20, false));
            EXPECT_EQ(reach("::ffff:10.3.0.200", "flat"), std::tuple(25, 25, false));
            EXPECT_EQ(reach("2001:db8::1", "flat"), std::tuple(64, 64, false));
        }
    }).join();
    if (!made) {
        GTEST_SKIP() << "it cannot make a network";
    }
}

} // namespace
