/* SPDX-License-Identifier: BSD-3-Clause */

/* The machine profile, on made-up trees of /sys and /proc. None was copied from a real node. */
#include <common/temp_dir.h>
#include <ucs/sys/clock.h>
#include <ucs/sys/math.h>
#include <ucs/sys/profile.h>

#include <filesystem>
#include <vector>

namespace
{

constexpr ucs_cpu_id_t ZEN3 = {UCS_CPU_VENDOR_AMD, 0x19, 0x01};
constexpr ucs_cpu_id_t ZEN5 = {UCS_CPU_VENDOR_AMD, 0x1a, 0x02};
constexpr ucs_cpu_id_t GRANITE_RAPIDS = {UCS_CPU_VENDOR_INTEL, 6, 0xad};
constexpr ucs_cpu_id_t ARM = {UCS_CPU_VENDOR_OTHER, 0, 0};

/* The letters of the workarounds: Vectors, copy Pieces, Streaming, Reuse past L2, plain Writes. */
std::string workarounds(const ucs_profile_t &profile)
{
    return std::string(profile.copies_by_vectors ? "V" : "") +
           (profile.copy_piece != 0 ? "P" : "") + (profile.stream_from != SIZE_MAX ? "S" : "") +
           (profile.reuse_after > profile.l2_size ? "R" : "") + (profile.writes_plainly ? "W" : "");
}

class Profile : public testing::Test
{
  protected:
    void write(const std::string &path, const std::string &text)
    {
        std::filesystem::create_directories(
            std::filesystem::path(root.path() + path).parent_path());
        root.write(path, text + "\n");
    }

    static std::string cache(unsigned cpu, size_t index)
    {
        return "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/cache/index" +
               std::to_string(index);
    }

    /* The sizes of L1d, L1i, L2 and so on. An empty one has no file. */
    void add_cpu(unsigned cpu, const std::vector<std::string> &sizes)
    {
        for (size_t i = 0; i < sizes.size(); i++) {
            write(cache(cpu, i) + "/level", std::to_string(ucs_max(i, 1)));
            write(cache(cpu, i) + "/type", i == 0 ? "Data" : i == 1 ? "Instruction" : "Unified");
            if (!sizes[i].empty()) {
                write(cache(cpu, i) + "/size", sizes[i]);
            }
        }
    }

    void set_nodes(const std::string &list)
    {
        write("/sys/devices/system/node/online", list);
    }

    ucs_profile_t read(ucs_cpu_id_t id, unsigned cpu)
    {
        ucs_topology_t topology = ucs_topology_read(root.path().c_str(), cpu);
        return ucs_profile_make(id, &topology);
    }

    TempDir root;
};

TEST_F(Profile, AnInterfaceIsFarIfThisThreadMayUseNoneOfItsCpus)
{
    const std::string mine = std::to_string(sched_getcpu());
    auto is_far = [&](const std::string &list) {
        write("/sys/class/net/eth0/device/local_cpulist", list);
        return ucs_topology_netif_is_far(root.path().c_str(), "eth0:1");
    };

    EXPECT_FALSE(ucs_topology_netif_is_far(root.path().c_str(), "eth0"));
    EXPECT_TRUE(is_far("8000-8063,8100"));
    EXPECT_TRUE(is_far("8000-999999999999"));
    for (const std::string &list : {"8000-8063," + mine, mine + "-8063", {}, mine + "x"}) {
        EXPECT_FALSE(is_far(list)) << list;
    }
}

TEST_F(Profile, AmdNodeOf128Cores)
{
    for (unsigned cpu = 0; cpu < 128; cpu++) {
        add_cpu(cpu, {"32K", "32K", "512K", "32768K"});
    }
    set_nodes("0-7");

    for (unsigned cpu : {0, 64, 127}) {
        ucs_profile_t profile = read(ZEN3, cpu);
        EXPECT_EQ(profile.topology.numa_nodes, 8U);
        EXPECT_EQ(profile.topology.caches[2], 32 * UCS_MIB);
        EXPECT_EQ(profile.cache_size, 32 * UCS_MIB);
        EXPECT_EQ(profile.l2_size, 512 * UCS_KIB);
        EXPECT_EQ(profile.reuse_after, UCS_MIB);
        EXPECT_EQ(profile.stream_from, 2 * UCS_KIB);
    }
}

TEST_F(Profile, IntelNodeOf128CoresCountsOnPartOfItsCache)
{
    add_cpu(127, {"48K", "64K", "2048K", "516096K"});
    set_nodes("0-2");

    ucs_profile_t profile = read(GRANITE_RAPIDS, 127);
    EXPECT_EQ(profile.topology.caches[0], 48 * UCS_KIB);
    EXPECT_EQ(profile.topology.caches[2], 504 * UCS_MIB);
    EXPECT_EQ(profile.topology.numa_nodes, 3U);
    EXPECT_EQ(profile.cache_size, 32 * UCS_MIB);
    EXPECT_EQ(workarounds(profile), "");
}

TEST_F(Profile, SizesFollowTheCachesOfTheGivenCpu)
{
    add_cpu(0, {"48K", "32K", "1024K", "16384K"});
    add_cpu(1, {"48K", "32K", "512K", "8192K"});
    add_cpu(2, {"48K", "32K", "999999K"});

    EXPECT_EQ(read(ZEN5, 0).cache_size, 16 * UCS_MIB);
    EXPECT_EQ(read(ZEN5, 0).copy_piece, 256 * UCS_KIB);
    EXPECT_EQ(read(ZEN3, 0).reuse_after, 2 * UCS_MIB);
    EXPECT_EQ(read(ZEN5, 1).cache_size, 8 * UCS_MIB);
    EXPECT_EQ(read(ZEN5, 1).copy_piece, 128 * UCS_KIB);
    EXPECT_EQ(read(ZEN3, 1).reuse_after, UCS_MIB);
    EXPECT_EQ(read(ZEN3, 2).reuse_after, 4 * UCS_MIB);
}

TEST_F(Profile, ArmNodes)
{
    const struct {
        const char *name;
        std::vector<std::string> caches;
        const char *online;
        size_t l2, cache_size;
        unsigned nodes;
    } machines[] = {
        {"Graviton 3", {"64K", "64K", "1024K", "32768K"}, "0", UCS_MIB, 32 * UCS_MIB, 1},
        {"Grace", {"64K", "64K", "1024K", "116736K"}, "0-1", UCS_MIB, 32 * UCS_MIB, 2},
        {"A64FX", {"64K", "64K", "8192K"}, "0-7", 8 * UCS_MIB, 8 * UCS_MIB, 8},
        {"A64FX, no sizes", {"", "", ""}, "0-3", 0, 32 * UCS_MIB, 4},
        {"hidden system cache", {"64K", "64K", "1024K"}, "0,2-3,16", UCS_MIB, 8 * UCS_MIB, 4}};

    unsigned cpu = 0;
    for (const auto &machine : machines) {
        SCOPED_TRACE(machine.name);
        add_cpu(++cpu, machine.caches);
        set_nodes(machine.online);

        ucs_profile_t profile = read(ARM, cpu);
        EXPECT_EQ(profile.topology.caches[1], machine.l2);
        EXPECT_EQ(profile.topology.numa_nodes, machine.nodes);
        EXPECT_EQ(profile.cache_size, machine.cache_size);
        EXPECT_FALSE(profile.measured);
        EXPECT_EQ(workarounds(profile), "");
    }
}

TEST_F(Profile, WithoutSysfsTheSizesAreTypicalOnes)
{
    EXPECT_EQ(read(ZEN3, 0).topology.numa_nodes, 0U);
    EXPECT_EQ(read(ZEN3, 0).cache_size, 32 * UCS_MIB);
    EXPECT_EQ(read(ZEN3, 0).reuse_after, UCS_MIB);
    EXPECT_EQ(read(ZEN5, 0).reuse_after, 0U);
    EXPECT_EQ(read(ZEN5, 0).copy_piece, 256 * UCS_KIB);
}

TEST_F(Profile, MalformedFilesCountAsUnknown)
{
    for (const char *size : {"K", "-4K", "512", "512KB", "0x20K", "99999999999999999999K"}) {
        add_cpu(0, {"32K", "32K", size});
        EXPECT_EQ(read(ARM, 0).topology.caches[1], 0U) << size;
    }
    for (const char *level : {"0", "4", "two", ""}) {
        add_cpu(0, {"32K", "32K", "512K"});
        write(cache(0, 2) + "/level", level);
        ucs_topology_t topology = read(ARM, 0).topology;
        EXPECT_EQ(topology.caches[0] + topology.caches[1] + topology.caches[2], 32 * UCS_KIB);
    }
    for (const char *list : {"", "3-1", "0-", "0,", "0-3 x", "0-4294967296"}) {
        set_nodes(list);
        EXPECT_EQ(read(ARM, 0).topology.numa_nodes, 0U) << list;
    }
}

TEST_F(Profile, WorkaroundsApplyOnlyToTheModelsThatNeedThem)
{
    const struct {
        ucs_cpu_vendor_t vendor;
        unsigned signature;
        const char *name, *workarounds;
        bool measured;
    } processors[] = {
        {UCS_CPU_VENDOR_AMD, 0x600f12, "generic", "", false},   /* family 15h */
        {UCS_CPU_VENDOR_AMD, 0x830f10, "generic", "", false},   /* 17h, model 31h: Zen 2 */
        {UCS_CPU_VENDOR_AMD, 0xa00f11, "Zen 3", "VSR", true},   /* 19h, model 01h */
        {UCS_CPU_VENDOR_AMD, 0xa20f10, "Zen 3", "VSR", true},   /* 19h, model 21h */
        {UCS_CPU_VENDOR_AMD, 0xa10f11, "Zen 4", "V", false},    /* 19h, model 11h */
        {UCS_CPU_VENDOR_AMD, 0xaa0f02, "Zen 4", "V", false},    /* 19h, model a0h */
        {UCS_CPU_VENDOR_AMD, 0xb00f21, "Zen 5", "PSW", true},   /* 1ah, model 02h */
        {UCS_CPU_VENDOR_AMD, 0xb50f00, "generic", "", false},   /* 1ah, model 50h: Zen 6 */
        {UCS_CPU_VENDOR_AMD, 0xc00f00, "generic", "", false},   /* a later family */
        {UCS_CPU_VENDOR_OTHER, 0xa00f11, "generic", "", false}, /* Zen 3's numbers */
        {UCS_CPU_VENDOR_INTEL, 0x606a6, "Ice Lake", "", true},  /* 6, model 6ah */
        {UCS_CPU_VENDOR_INTEL, 0x806f8, "generic", "", false}}; /* 6, model 8fh */

    for (const auto &processor : processors) {
        SCOPED_TRACE(testing::Message() << std::hex << processor.signature);
        ucs_profile_t profile = read(ucs_cpu_id_decode(processor.vendor, processor.signature), 0);
        EXPECT_STREQ(profile.name, processor.name);
        EXPECT_EQ(workarounds(profile), processor.workarounds);
        EXPECT_EQ(profile.measured, processor.measured);
        if (!profile.measured) {
            EXPECT_EQ(profile.kernel_overhead, read(ARM, 0).kernel_overhead);
        }
    }
}

class CpuQuota : public Profile
{
  protected:
    void set_mounts(const std::string &lines)
    {
        write("/proc/self/mountinfo", "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + lines);
    }

    void use_v2(const std::string &group)
    {
        write("/proc/self/cgroup", "0::" + group);
        set_mounts("30 22 0:26 / /sys/fs/cgroup rw shared:4 master:2 - cgroup2 cgroup2 rw");
    }

    void limit_v1(const std::string &folder, const char *quota)
    {
        write(folder + "/cpu.cfs_quota_us", quota);
        write(folder + "/cpu.cfs_period_us", "100000");
    }

    double quota()
    {
        return ucs_topology_cpu_quota(root.path().c_str());
    }
};

TEST_F(CpuQuota, IsTheLowestOfNestedLimits)
{
    use_v2("/pods/pod:1/app");
    write("/sys/fs/cgroup/pods/pod:1/app/cpu.max", "max 100000");
    EXPECT_EQ(quota(), 0);
    write("/sys/fs/cgroup/pods/cpu.max", "400000 50000");
    EXPECT_EQ(quota(), 8);
    write("/sys/fs/cgroup/pods/pod:1/cpu.max", "250000 100000");
    write("/sys/fs/cgroup/pods/pod:1/app/cpu.max", "600000 100000");
    write("/sys/fs/cgroup/pods/other/cpu.max", "1000 100000");
    EXPECT_EQ(quota(), 2.5);
}

TEST_F(CpuQuota, InACgroupNamespace)
{
    use_v2("/");
    write("/sys/fs/cgroup/cpu.max", "50000 100000");
    write("/sys/fs/cpu.max", "1000 100000");
    EXPECT_EQ(quota(), 0.5);
    use_v2("/../outside");
    EXPECT_EQ(quota(), 0);
}

TEST_F(CpuQuota, Version1BesideVersion2)
{
    write("/proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/slurm/job\n0::/other");
    set_mounts("30 22 0:26 / /cg/unified rw - cgroup2 cgroup2 rw\n"
               "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
               "32 22 0:28 / /cg/cpu\\040time rw - cgroup cgroup rw,cpuacct,cpu");
    limit_v1("/cg/cpuset/slurm/job", "1000");
    limit_v1("/cg/cpu time/slurm/job", "-1");
    EXPECT_EQ(quota(), 0);
    limit_v1("/cg/cpu time/slurm", "300000");
    EXPECT_EQ(quota(), 3);
}

TEST_F(CpuQuota, InAContainerThatMountsOnlyItsOwnGroup)
{
    write("/proc/self/cgroup", "3:cpu,cpuacct:/docker/abc");
    set_mounts("31 22 0:28 /docker/ab /wrong ro - cgroup cgroup rw,cpu,cpuacct\n"
               "32 22 0:28 /docker/abc /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct");
    limit_v1("/wrong", "1000");
    limit_v1("/sys/fs/cgroup/cpu", "150000");
    EXPECT_EQ(quota(), 1.5);
}

TEST_F(CpuQuota, MissingOrMalformedFilesMeanNone)
{
    EXPECT_EQ(quota(), 0);
    use_v2("/");
    for (const char *text : {"", "100000", "100000 0", "-1 100000", "1 2 3", "1e5 1e5"}) {
        write("/sys/fs/cgroup/cpu.max", text);
        EXPECT_EQ(quota(), 0) << text;
    }

    write("/sys/fs/cgroup/cpu.max", "100000 100000");
    ASSERT_EQ(quota(), 1);
    for (const char *line : {"", "30 22 0:26 /", "30 22 0:26 / /sys/fs/cgroup rw - ", " - cgroup2",
                             "30 22 0:26 /\\0 /\\ rw - cgroup2"}) {
        set_mounts(line);
        EXPECT_EQ(quota(), 0) << line;
    }
    for (const char *line : {"", "0", "0:", "0::", "1:cpu:/"}) {
        use_v2("/");
        write("/proc/self/cgroup", line);
        EXPECT_EQ(quota(), 0) << line;
    }
}

/* Each reading of the rough clock lies between two of the true one, so delays do no harm. */
TEST(Clock, TheScaleTurnsRoughNanosecondsIntoTrueOnes)
{
    double before_start = ucs_clock_seconds();
    uint64_t start = ucs_clock_rough_ns();
    double after_start = ucs_clock_seconds();
    usleep(5000);
    double before_end = ucs_clock_seconds();
    uint64_t end = ucs_clock_rough_ns();
    double after_end = ucs_clock_seconds();

    double seconds = static_cast<double>(end - start) * ucs_clock_rough_scale() * 1e-9;
    EXPECT_GT(seconds, (before_end - after_start) * 0.85);
    EXPECT_LT(seconds, (after_end - before_start) * 1.15);
}

} // namespace
