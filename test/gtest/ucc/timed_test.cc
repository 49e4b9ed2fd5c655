/* SPDX-License-Identifier: BSD-3-Clause */

/* Ranks switch between the segment and messages together. The tests make up the times. */
#include <ucc/interpose.h>
#include <ucc/model.h>

#include <ucc/coll/shm/segment.h>

using namespace ucc_test;

namespace
{

constexpr size_t BLOCK = 40 << 10;

class UccTimed : public testing::TestWithParam<unsigned>
{
  protected:
    ucc_timed_class_t &state(unsigned rank) const
    {
        return team[rank]->all.segment->timed.classes[pattern][0];
    }

    uint64_t rounds() const
    {
        return team[0]->all.segment->position;
    }

    /* Tells whether the data went through the segment. */
    bool call()
    {
        const ucc_coll_type_t types[] = {UCC_COLL_TYPE_ALLTOALL, UCC_COLL_TYPE_ALLGATHER,
                                         UCC_COLL_TYPE_SCATTER};
        const unsigned size = team.size();
        const unsigned root = ++calls % size;
        const uint64_t before = rounds();
        std::vector<std::string> src(size);
        std::vector<std::string> dst(size);
        const auto block = [&](unsigned from, unsigned to) {
            return std::string(BLOCK,
                               static_cast<char>(calls + 16 * from +
                                                 (pattern == UCC_TIMED_ALLGATHER ? 0 : 4 * to)));
        };
        const auto expected = [&](unsigned rank) {
            std::string all;
            for (unsigned from = 0; from < size; from++) {
                all += pattern != UCC_TIMED_SCATTER || from == root ? block(from, rank) : "";
            }
            return all;
        };

        EXPECT_EQ(job.run(team,
                          [&](unsigned rank) {
                              ucc_coll_args_t args = args_of(types[pattern]);
                              for (unsigned to = 0;
                                   to < (pattern == UCC_TIMED_ALLGATHER ? 1 : size); to++) {
                                  src[rank] += block(rank, to);
                              }
                              dst[rank].resize(expected(rank).size());
                              args.root = root;
                              args.src.info = {src[rank].data(), src[rank].size(), UCC_DT_UINT8,
                                               UCC_MEMORY_TYPE_HOST};
                              args.dst.info = {dst[rank].data(), dst[rank].size(), UCC_DT_UINT8,
                                               UCC_MEMORY_TYPE_HOST};
                              return args;
                          }),
                  UCC_OK);
        for (unsigned rank = 0; rank < size; rank++) {
            EXPECT_TRUE(dst[rank] == expected(rank)) << rank;
        }
        return rounds() - before > 1; /* a decision takes one */
    }

    /*
     * Runs a trial in which rank 0 finds `faster` much the faster, and the others a little the
     * slower. The last call's true time is not the median.
     */
    void trial(ucc_timed_way_t faster)
    {
        const bool on_segment = state(0).chosen == UCC_TIMED_SEGMENT;

        for (unsigned rank = 0; rank < team.size(); rank++) {
            state(rank).calls = state(rank).interval;
        }
        for (unsigned i = 0; i < UCC_TIMED_TRIAL_CALLS; i++) {
            for (unsigned rank = 0; rank < team.size(); rank++) {
                std::fill_n(state(rank).samples[faster], UCC_TIMED_SAMPLES, rank == 0 ? 100 : 1100);
                std::fill_n(state(rank).samples[1 - faster], UCC_TIMED_SAMPLES, 1000);
            }
            EXPECT_EQ(call(), on_segment == (i < UCC_TIMED_SAMPLES)) << i;
        }
        EXPECT_EQ(call(), faster == UCC_TIMED_SEGMENT);
        for (unsigned rank = 0; rank < team.size(); rank++) {
            EXPECT_EQ(state(rank).chosen, faster);
        }
    }

    Job job{placed(std::vector<std::string>(GetParam(), "0"))};
    Team team = job.world();
    unsigned pattern = 0;
    unsigned calls = 0;
};

TEST_P(UccTimed, AllRanksTakeTheWayWithTheLowerSum)
{
    for (pattern = 0; pattern < UCC_TIMED_PATTERNS; pattern++) {
        EXPECT_TRUE(call());
        trial(UCC_TIMED_MESSAGES);

        const uint32_t after_switch = state(0).interval;
        trial(UCC_TIMED_MESSAGES);
        EXPECT_GT(state(0).interval, after_switch);
        trial(UCC_TIMED_SEGMENT);
        EXPECT_EQ(state(0).interval, after_switch);
    }
}

/* With true times, and several calls in flight. */
TEST_P(UccTimed, VectorCollectivesStayRightThroughTrialsHeavy)
{
    std::mt19937_64 random(7);

    for (const ucc_coll_kind_t kind :
         {UCC_COLL_ALLTOALLV, UCC_COLL_ALLGATHERV, UCC_COLL_ALLTOALL}) {
        std::vector<Model> models(2 * UCC_TIMED_TRIAL_CALLS,
                                  Model(kind, team.size(), 4 * BLOCK, random));
        Requests all;

        for (ucc_team_h member : team) {
            for (auto &classes : member->all.segment->timed.classes) {
                for (ucc_timed_class_t &each : classes) {
                    each.interval = 1;
                    each.calls = 0;
                }
            }
        }
        for (Model &model : models) {
            const Requests requests = init(team, [&](unsigned rank) { return model.args(rank); });
            post_unevenly(job, requests, random);
            all.insert(all.end(), requests.begin(), requests.end());
        }
        EXPECT_EQ(job.await(all), UCC_OK);
        finalize(all);
        for (const Model &model : models) {
            EXPECT_TRUE(model.check());
        }
    }
}

TEST_P(UccTimed, TheFirstWayFollowsTheLeadersProfile)
{
    for (const bool kernel_is_fast : {false, true}) {
        std::vector<ucs_profile_t> profiles(team.size(), *ucs_profile());
        const ucc_team_params_t params = {};

        for (unsigned rank = 0; rank < team.size(); rank++) {
            profiles[rank].l2_size = BLOCK;
            profiles[rank].kernel_bandwidth =
                profiles[rank].ring_bandwidth * (kernel_is_fast == (rank == 0) ? 2 : 0.5);
            profile_override = &profiles[rank];
            EXPECT_EQ(ucc_team_create_post(&job.contexts[rank], 1, &params, &team[rank]), UCC_OK);
        }
        for (time_t end = time(nullptr) + 60, ready = 0;
             ready != GetParam() && time(nullptr) < end;) {
            ready = 0;
            for (unsigned rank = 0; rank < team.size(); rank++) {
                profile_override = &profiles[rank];
                ready += ucc_team_create_test(team[rank]) == UCC_OK;
            }
        }
        profile_override = nullptr;
        EXPECT_EQ(call(), !kernel_is_fast);
    }
}

INSTANTIATE_TEST_SUITE_P(, UccTimed, testing::Values(2, 3), testing::PrintToStringParamName());

} // namespace
