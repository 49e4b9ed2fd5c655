/* SPDX-License-Identifier: BSD-3-Clause */

/* A process's place, on a made-up tree of /sys. */
#include <common/temp_dir.h>
#include <ucs/sys/place.h>

#include <filesystem>
#include <vector>

namespace
{

using Ids = std::vector<uint32_t>;

Ids ids_of(const ucs_place_t &place)
{
    return {std::begin(place.ids), std::end(place.ids)};
}

/* Two sockets of two NUMA nodes of two caches of two cores. CPU n + 16 is a thread of core n. */
class Place : public testing::Test
{
  protected:
    void SetUp() override
    {
        for (unsigned cpu = 0; cpu < 32; cpu++) {
            write(cpu, "topology/core_siblings_list", list(cpu, 8));
            write(cpu, "node" + std::to_string(cpu % 16 / 4) + "/cpulist", list(cpu, 4));
            for (unsigned index = 0; index < 4; index++) {
                const std::string cache = "cache/index" + std::to_string(index);
                write(cpu, cache + "/level", std::to_string(std::max(index, 1U)));
                write(cpu, cache + "/shared_cpu_list", list(cpu, index == 3 ? 2 : 1));
            }
        }
    }

    static std::string list(unsigned cpu, unsigned cores)
    {
        const unsigned first = cpu % 16 / cores * cores;
        const auto range = [&](unsigned from) {
            return std::to_string(from) + (cores > 1 ? "-" + std::to_string(from + cores - 1) : "");
        };

        return range(first) + "," + range(first + 16);
    }

    void write(unsigned cpu, const std::string &name, const std::string &text)
    {
        const std::string path = "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/" + name;

        std::filesystem::create_directories(
            std::filesystem::path(root.path() + path).parent_path());
        root.write(path, text + "\n");
    }

    Ids read(std::initializer_list<unsigned> bound_to) const
    {
        cpu_set_t cpus;

        CPU_ZERO(&cpus);
        for (const unsigned cpu : bound_to) {
            CPU_SET(cpu, &cpus);
        }
        return ids_of(ucs_place_read(root.path().c_str(), &cpus));
    }

    TempDir root;
};

TEST_F(Place, IsTheDomainsThatHoldAllOfItsCpus)
{
    EXPECT_EQ(read({0}), (Ids{1, 1, 1}));
    EXPECT_EQ(read({31}), (Ids{9, 13, 15}));
    EXPECT_EQ(read({6, 7, 22}), (Ids{1, 5, 7}));
    EXPECT_EQ(read({5, 6}), (Ids{1, 5, 0}));
    EXPECT_EQ(read({8, 15}), (Ids{9, 0, 0}));
    EXPECT_EQ(read({7, 8}), (Ids{0, 0, 0}));
}

TEST_F(Place, IsUnknownWhereFilesAreMissingOrMalformed)
{
    EXPECT_EQ(read({40}), (Ids{0, 0, 0}));
    EXPECT_EQ(read({}), (Ids{0, 0, 0}));
    for (const char *list : {"", "0-", "0-7,", "0-7x", "-1", "0-99999999999"}) {
        write(0, "topology/core_siblings_list", list);
        EXPECT_EQ(read({0}), (Ids{0, 1, 1})) << list;
    }
}

TEST(PlaceText, HasOneToThreeNumbers)
{
    ucs_place_t place;

    ASSERT_TRUE(ucs_place_parse("1.0.12", &place));
    EXPECT_EQ(ids_of(place), (Ids{2, 1, 13}));
    ASSERT_TRUE(ucs_place_parse("0", &place));
    EXPECT_EQ(ids_of(place), (Ids{1, 0, 0}));
    for (const char *text : {"", "1.", ".1", "1.2.3.4", "a", "-1", "1 ", "12345678901"}) {
        EXPECT_FALSE(ucs_place_parse(text, &place)) << text;
    }
}

} // namespace
