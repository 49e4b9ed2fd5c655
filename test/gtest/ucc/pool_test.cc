/* SPDX-License-Identifier: BSD-3-Clause */

/* Teams share the memory of a node, and never each other's data. */
#include <ucc/checks.h>

#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace ucc_test;

namespace
{

struct Regions {
    size_t count = 0;
    size_t bytes = 0; /* that have pages */
};

/* The shared regions that this process has allocated. */
Regions regions()
{
    Regions found;
    DIR *folder = opendir("/proc/self/fd");

    for (const dirent *entry; folder != nullptr && (entry = readdir(folder)) != nullptr;) {
        char target[256] = "";
        struct stat info = {};
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) > 0 &&
            strstr(target, "laneway-region") != nullptr &&
            fstatat(dirfd(folder), entry->d_name, &info, 0) == 0) {
            found.count++;
            found.bytes += info.st_blocks * 512;
        }
    }
    if (folder != nullptr) {
        closedir(folder);
    }
    return found;
}

void sum_and_check(const Job &job, const Team &team, size_t count, int32_t value)
{
    std::vector<std::vector<int32_t>> data(team.size(), std::vector<int32_t>(count, value));
    const Requests requests =
        init(team, [&](unsigned rank) { return sum_of(data[rank].data(), count); });

    EXPECT_THAT(algorithm_of(requests[0]), testing::StartsWith("shm"));
    post(requests);
    EXPECT_EQ(job.await(requests), UCC_OK);
    finalize(requests);
    for (const std::vector<int32_t> &result : data) {
        EXPECT_TRUE(result == std::vector<int32_t>(count, value * team.size()));
    }
}

ucc_coll_req_h post_bcast(ucc_team_h member, std::vector<int32_t> &data)
{
    ucc_coll_args_t args = args_of(UCC_COLL_TYPE_BCAST);
    ucc_coll_req_h request = nullptr;

    args.src.info = ints(data.data(), data.size());
    EXPECT_EQ(ucc_collective_init_and_post(&args, &request, member), UCC_OK);
    return request;
}

TEST(UccPool, IdleTeamsKeepNeitherRingsNorDescriptorsHeavy)
{
    const size_t ring = 256 << 10;
    const size_t teams = 50;
    Job job({3, "shm,self", "", {{"SHM_SIZE", "256k"}}});

    for (unsigned i = 0; i < teams; i++) {
        sum_and_check(job, job.team({i % 3, (i + 1) % 3, (i + 2) % 3}), ring / sizeof(int32_t), i);
    }
    EXPECT_LE(regions().count, 3U);
    EXPECT_LT(regions().bytes, 3 * teams * ring / 4);
}

/* Each new page would cost its writer and its readers a fault. */
TEST(UccPool, TheFirstCallsOfASizeNeedNoNewPages)
{
    for (const unsigned size : {2, 3, 12}) {
        Job job(placed(std::vector<std::string>(size, "0")));
        const Team team = job.world();
        const size_t at_start = regions().bytes;

        EXPECT_LE(at_start / size, (size == 2 ? 448U << 10 : 192U << 10) + 2 * getpagesize());
        for (const size_t count : {1, 16, 64, 256, 1024}) {
            for (unsigned call = 0; call < (size == 12 ? 40 : 200); call++) {
                sum_and_check(job, team, count, call);
            }
        }
        EXPECT_EQ(regions().bytes, at_start) << size;
    }
}

TEST(UccPool, ARingThatIsMuchUsedGrows)
{
    Job job(placed({"0", "0", "0"}));
    const Team team = job.world();
    const size_t at_start = regions().bytes;

    for (unsigned call = 0; call < 300; call++) {
        sum_and_check(job, team, 8192, call);
    }
    EXPECT_GT(regions().bytes, at_start);
}

TEST(UccPool, ControlBlocksAreReusedAndShowNoOldData)
{
    Job job({4, "shm,self", "", {{"SHM_SIZE", "16k"}}});
    const Team world = job.world();

    /* Each process's control blocks reach different positions. */
    for (unsigned i = 0; i < 30; i++) {
        const Team team = job.team({i % 4, (i + 1 + i % 3) % 4});
        for (unsigned round = 0; round <= i % 11; round++) {
            sum_and_check(job, team, round % 2 == 0 ? 1 : 700, i + round);
        }
        destroy(team);
    }
    EXPECT_EQ(regions().count, 1U);
    destroy(world);
    EXPECT_EQ(regions().count, 0U);
}

TEST(UccPool, ARingWithUnreadDataIsNeitherTakenNorWaitedFor)
{
    Job job({2, "shm,self", "", {{"SHM_SIZE", "16k"}}});
    std::vector<Team> teams;

    for (unsigned i = 0; i < 7; i++) {
        teams.push_back(job.world());
    }
    /* The root is done with all of them, and has left some, before the other rank starts. */
    for (unsigned i = 0; i < teams.size(); i++) {
        std::vector<int32_t> data(1000, i);
        ucc_coll_req_h request = post_bcast(teams[i][0], data);
        EXPECT_EQ(status_of(request), UCC_OK);
        finalize({request});
        if (i % 2 == 0) {
            destroy({teams[i][0]});
        }
    }
    sum_and_check(job, job.world(), 4000, -1);
    for (size_t i = teams.size(); i-- > 0;) {
        std::vector<int32_t> data(1000, -1);
        ucc_coll_req_h request = post_bcast(teams[i][1], data);
        EXPECT_EQ(job.await({request}), UCC_OK);
        EXPECT_TRUE(data == std::vector<int32_t>(1000, i)) << i;
        finalize({request});
    }
}

TEST(UccPool, TeamsThatNoPoolCoversMakeTheirOwn)
{
    Job job({3, "shm,self", "", {{"SHM_SIZE", "16k"}}});
    const Team teams[] = {job.team({0, 1}), job.team({1, 2}), job.world(), job.team({2, 0})};

    EXPECT_EQ(regions().count, 3U);
    for (unsigned round = 0; round < 12; round++) {
        sum_and_check(job, teams[round % 4], 3000, round);
    }
}

TEST(UccPool, ALimitOnFileSizesStillAllowsOneTeamsShare)
{
    Job job({2, "shm,self", "", {{"SHM_SIZE", "4m"}}});
    rlimit before = {};

    ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
    const rlimit tight = {20 << 20, before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
    const Team team = job.world();
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
    sum_and_check(job, team, 1000, 3);
}

} // namespace
