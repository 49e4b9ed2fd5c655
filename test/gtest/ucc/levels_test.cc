/* SPDX-License-Identifier: BSD-3-Clause */

/* Collectives by levels, on made-up nodes. lines_test.cc counts what they cost. */
#include <ucc/checks.h>
#include <ucc/interpose.h>
#include <ucc/model.h>

#include <ucc/coll/shm/segment.h>

#include <list>
#include <set>

using namespace ucc_test;

namespace
{

/* Caches of 1 to 11 ranks, in any order. Some ranks are bound only to a NUMA node or a socket. */
std::vector<std::string> uneven_places()
{
    const std::pair<const char *, unsigned> groups[] = {{"0.0.0", 11}, {"0.0.1", 3}, {"0.1.2", 1},
                                                        {"0.1", 2},    {"0", 2},     {"1.2.3", 5},
                                                        {"1.2.4", 2},  {"1.3.5", 1}, {"2.4.6", 1}};
    std::vector<std::string> places;

    for (const auto &[place, count] : groups) {
        places.insert(places.end(), count, place);
    }
    std::shuffle(places.begin(), places.end(), std::mt19937_64(4));
    return places;
}

const ucc_coll_kind_t by_levels[] = {
    UCC_COLL_ALLGATHER, UCC_COLL_ALLREDUCE, UCC_COLL_BARRIER,
    UCC_COLL_BCAST,     UCC_COLL_FANIN,     UCC_COLL_FANOUT,
    UCC_COLL_GATHER,    UCC_COLL_REDUCE,    UCC_COLL_REDUCE_SCATTER};

class UccLevels : public testing::Test
{
  protected:
    Team any_team(size_t size)
    {
        std::vector<uint32_t> ranks(job.contexts.size());

        std::iota(ranks.begin(), ranks.end(), 0);
        std::shuffle(ranks.begin(), ranks.end(), random);
        ranks.resize(size);
        return job.team(ranks);
    }

    std::mt19937_64 random{5};
    Job job{placed(uneven_places(), "16k")};
    const Team world = job.world();
};

TEST_F(UccLevels, GiveRightResultsOnAnyTeamHeavy)
{
    for (const size_t size : {9, 13, 20, 28}) {
        const Team team = any_team(size);
        for (const ucc_coll_kind_t kind : by_levels) {
            for (const size_t most : {1, 8, 48}) {
                EXPECT_EQ(run_model(job, team, kind, most, random), "shm_tree");
            }
        }
        for (const ucc_coll_kind_t kind : {UCC_COLL_ALLREDUCE, UCC_COLL_BCAST, UCC_COLL_REDUCE}) {
            for (const size_t most : {110, 255, 600, 3000}) {
                EXPECT_THAT(run_model(job, team, kind, most, random), testing::StartsWith("shm_"));
            }
            EXPECT_EQ(run_model(job, team, kind, 40000, random), "shm_sliced");
            job.tune("@shm_tree");
            EXPECT_EQ(run_model(job, team, kind, 20000, random), "shm_tree");
            job.tune("");
        }
        destroy(team);
    }
}

/* Ranks that only write get as far ahead as flow control lets them, with ever other readers. */
TEST_F(UccLevels, MixWithOtherAlgorithmsInFlightHeavy)
{
    const Team team = any_team(14);
    std::list<Model> models;
    std::vector<Requests> calls;

    for (unsigned i = 0; i < 240; i++) {
        const ucc_coll_kind_t one_way[] = {UCC_COLL_REDUCE, UCC_COLL_GATHER, UCC_COLL_GATHERV,
                                           UCC_COLL_BCAST, UCC_COLL_SCATTER};
        const auto kind = i < 80    ? one_way[random() % 3]
                          : i < 160 ? one_way[random() % 5]
                                    : static_cast<ucc_coll_kind_t>(random() % UCC_COLL_KINDS);
        Model &model = models.emplace_back(kind, team.size(), 1 << random() % 13, random);
        calls.push_back(init(team, [&](unsigned rank) { return model.args(rank); }));
    }
    for (const Requests &requests : calls) {
        post(requests);
    }
    job.progress_until([&] {
        ucc_context_h eager = team[random() % team.size()]->context;
        for (unsigned i = 0; i < 8; i++) {
            ucc_context_progress(eager);
        }
        return std::all_of(team.begin(), team.end(),
                           [](ucc_team_h member) { return ucs_list_is_empty(&member->turns); });
    });
    for (const Requests &requests : calls) {
        EXPECT_EQ(job.await(requests), UCC_OK);
        finalize(requests);
    }
    for (const Model &model : models) {
        EXPECT_TRUE(model.check());
    }
}

TEST_F(UccLevels, ABarrierWaitsForEachRankHeavy)
{
    for (unsigned late = 0; late < world.size(); late++) {
        Requests requests = init(world, [](unsigned) { return args_of(UCC_COLL_TYPE_BARRIER); });

        std::swap(requests[late], requests.back());
        post({requests.begin(), requests.end() - 1});
        for (unsigned i = 0; i < 12; i++) {
            job.progress();
        }
        for (ucc_coll_req_h request : requests) {
            EXPECT_GT(status_of(request), UCC_OK) << late;
        }
        post({requests.back()});
        EXPECT_EQ(job.await(requests), UCC_OK);
        finalize(requests);
    }
}

TEST_F(UccLevels, SumsHaveTheSameBitsOnAllRanksAndInAllRunsHeavy)
{
    for (const size_t count : {20, 63, 3001}) {
        auto src = rough_floats(world.size(), count, random);
        std::set<std::vector<float>> results;

        for (const Team &team : {world, world, job.world()}) {
            std::vector<std::vector<float>> dst(team.size(), std::vector<float>(count));
            const Requests requests = init(team, [&](unsigned rank) {
                ucc_coll_args_t args = args_of(UCC_COLL_TYPE_ALLREDUCE);
                args.src.info = {src[rank].data(), count, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST};
                args.dst.info = {dst[rank].data(), count, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST};
                return args;
            });
            post_unevenly(job, requests, random);
            EXPECT_EQ(job.await(requests), UCC_OK);
            finalize(requests);
            results.insert(dst.begin(), dst.end());
        }
        EXPECT_EQ(results.size(), 1U) << count;
    }
}

TEST_F(UccLevels, ADifferentSizeIsFoundHeavy)
{
    for (const size_t count : {1, 20, 2000}) {
        const Team team = any_team(12);
        std::vector<std::vector<int32_t>> data(team.size(), std::vector<int32_t>(count + 1));
        const unsigned odd = random() % team.size();
        const LogCapture log;

        EXPECT_EQ(job.run(team,
                          [&](unsigned rank) {
                              return sum_of(data[rank].data(), count + (rank == odd));
                          }),
                  UCC_ERR_INVALID_PARAM);
        EXPECT_THAT(log.text(), testing::HasSubstr("disagree"));
    }
}

/* No domain of the tree cuts across one of the hardware, unless it is small. */
TEST_F(UccLevels, DomainsFollowThePlacesHeavy)
{
    const std::vector<std::string> places = uneven_places();

    for (ucc_team_h member : world) {
        const ucc_levels_t *levels = member->all.segment->levels;
        ASSERT_EQ(levels->levels[0].count, 3U);
        for (uint32_t depth = 1; depth < levels->depth; depth++) {
            const ucc_domain_t domain = ucc_levels_domain(levels, depth);
            std::set<std::string> found;
            for (uint32_t seat = domain.begin; seat < domain.end; seat++) {
                found.insert(places[levels->seats[seat].rank].substr(0, 2 * depth - 1));
            }
            EXPECT_EQ(found.size(), 1U) << depth;
            EXPECT_LE(levels->levels[depth].count, UCC_LEVELS_RADIX);
        }
    }
}

TEST(UccCacheShare, IsOfTheRanksOwnCacheAndAtLeastItsCoresOwn)
{
    Job job(placed({"0.0.0", "0.0.1", "0.0.0", "0.0.2", "0.0.0", "0.0.1"}, "16k"));
    ucs_profile_t profile = *ucs_profile();
    std::vector<size_t> shares;

    profile.cache_size = 600;
    profile.l2_size = 250;
    for (ucc_team_h member : job.world()) {
        profile_override = &profile;
        shares.push_back(ucc_levels_cache_share(member->all.segment->levels));
        profile_override = nullptr;
    }
    EXPECT_THAT(shares, testing::ElementsAre(250, 300, 250, 600, 250, 300));
}

/* One cache with more ranks than a piece has slices, which needs three levels. */
TEST(UccLevelsOfOneCache, GiveRightResultsHeavy)
{
    Job job(placed(std::vector<std::string>(70, "0.0.0"), "64k"));
    const Team team = job.world();
    std::mt19937_64 random(9);

    ASSERT_EQ(team[0]->all.segment->levels->depth, 3U);
    for (const ucc_coll_kind_t kind : by_levels) {
        EXPECT_EQ(run_model(job, team, kind, 24, random), "shm_tree");
    }
    for (const ucc_coll_kind_t kind : {UCC_COLL_ALLREDUCE, UCC_COLL_BCAST, UCC_COLL_REDUCE}) {
        for (const size_t most : {9000, 60000}) {
            EXPECT_EQ(run_model(job, team, kind, most, random), "shm_sliced");
        }
    }
}

/* The reduction on each node has its own root and group. */
TEST(UccLevelsOnNodes, ServeTheTwoLevelAlgorithmsHeavy)
{
    JobOptions options = placed(std::vector<std::string>(13, "0"), "16k");
    std::mt19937_64 random(6);

    options.nodes = "abaaaaabaaaab";
    Job job(options);
    const Team team = job.world();
    for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
        for (const size_t most : {8, 600, 9000}) {
            run_model(job, team, kind, most, random);
        }
    }
}

TEST(UccPlace, AWrongOneIsRefused)
{
    Job job({1, "shm,self", "", {}, false});
    const ucc_context_params_t params = {};
    ucc_context_config_h config;
    ucc_context_h context;

    ASSERT_EQ(ucc_context_config_read(job.lib, nullptr, &config), UCC_OK);
    ASSERT_EQ(ucc_context_config_modify(config, nullptr, "SHM_PLACE", "left"), UCC_OK);
    EXPECT_INVALID(ucc_context_create(job.lib, &params, config, &context), "UCC_SHM_PLACE");
    ucc_context_config_release(config);
}

} // namespace
