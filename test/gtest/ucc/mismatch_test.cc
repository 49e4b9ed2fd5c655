/* SPDX-License-Identifier: BSD-3-Clause */

/* Ranks that give different sizes get an error, and ranks that are merely late do not. */
#include <ucc/checks.h>

#include <ucc/coll/shm/segment.h>

using namespace ucc_test;
using testing::Each;
using testing::HasSubstr;

namespace
{

/* Makes the running tasks query the others at their next check, and lets that happen. */
void hasten_queries(const Job &job)
{
    for (ucc_context_h context : job.contexts) {
        ucs_list_for_each (link, &context->running) {
            ucs_container_of(link, ucc_task_t, link)->query_at = 0;
        }
    }
    for (unsigned i = 0; i < 100; i++) {
        job.progress();
    }
}

class UccMismatch : public testing::TestWithParam<const char *>
{
  protected:
    static constexpr unsigned SIZE = 3; /* at most */
    static constexpr size_t MOST = 1 << 17;

    const unsigned size_ = strlen(GetParam());
    Job job_{{size_, "sm,self", GetParam()}};
    std::vector<int32_t> src_ = std::vector<int32_t>(size_ * size_ * MOST, 1);
    std::vector<int32_t> dst_ = std::vector<int32_t>(size_ * size_ * MOST);
    uint32_t counts_[SIZE][2][SIZE] = {};
    uint32_t starts_[SIZE] = {0, MOST, 2 * MOST};
    size_t messages_from_ = SIZE_MAX; /* in place of what this machine's profile says */

    ucc_coll_buffer_info_v_t blocks(int32_t *data, uint32_t *counts)
    {
        return {data, reinterpret_cast<ucc_count_t *>(counts),
                reinterpret_cast<ucc_aint_t *>(starts_), UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
    }

    /* Arguments that are right if all ranks give the same count. */
    ucc_coll_args_t args(ucc_coll_type_t type, unsigned rank, size_t count)
    {
        const bool src_blocks = type & (UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_SCATTER);
        const bool dst_blocks =
            type & (UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_GATHER);
        int32_t *src = &src_[rank * size_ * MOST];
        int32_t *dst = &dst_[rank * size_ * MOST];
        ucc_coll_args_t result = args_of(type);

        result.src.info = ints(src, src_blocks ? size_ * count : count);
        result.dst.info = ints(dst, dst_blocks ? size_ * count : count);
        std::fill_n(counts_[rank][0], SIZE, count);
        std::fill_n(counts_[rank][1], SIZE, count);
        if (type & (UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_SCATTERV)) {
            result.src.info_v = blocks(src, counts_[rank][0]);
        }
        if (type & (UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_ALLGATHERV)) {
            result.dst.info_v = blocks(dst, counts_[rank][1]);
        }
        return result;
    }

    /* Returns the lowest status. No request may hang. */
    ucc_status_t run(const std::function<ucc_coll_args_t(unsigned)> &args_of_rank)
    {
        const Team team = job_.world();
        const Requests requests = init(team, args_of_rank);

        for (ucc_team_h member : team) {
            if (member->all.segment != nullptr) {
                member->all.segment->timed.messages_from = messages_from_;
            }
        }
        post(requests);
        job_.progress_until([&] {
            hasten_queries(job_);
            return std::none_of(requests.begin(), requests.end(), [](ucc_coll_req_h request) {
                return status_of(request) == UCC_INPROGRESS;
            });
        });

        const ucc_status_t status = job_.await(requests);
        finalize(requests);
        destroy(team);
        return status;
    }

    void check(size_t usual, size_t odd)
    {
        for (const ucc_coll_type_t type :
             {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_REDUCE,
              UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_ALLGATHERV, UCC_COLL_TYPE_ALLTOALL,
              UCC_COLL_TYPE_ALLTOALLV, UCC_COLL_TYPE_GATHER, UCC_COLL_TYPE_GATHERV,
              UCC_COLL_TYPE_SCATTER, UCC_COLL_TYPE_SCATTERV}) {
            const bool from_root =
                type & (UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV);
            /* A rank that expects nothing waits for nobody, so the empty one is a sender. */
            const unsigned odd_rank = odd == 0 && from_root ? 0 : size_ - 1;
            const LogCapture log;

            EXPECT_EQ(run([&](unsigned rank) {
                          return args(type, rank, rank == odd_rank ? odd : usual);
                      }),
                      UCC_ERR_INVALID_PARAM)
                << uccx_collective_name(type) << " of " << usual << " and " << odd;
        }
    }
};

TEST_P(UccMismatch, BetweenSmallSizes)
{
    check(1, 2);
    check(100, 99);
    check(1, 100);
}

TEST_P(UccMismatch, BetweenAlgorithmsHeavy)
{
    check(1, MOST);
    check(MOST, 100);
    check(MOST, MOST - 1);
}

TEST_P(UccMismatch, BetweenTheSegmentAndMessages)
{
    const LogCapture log;

    messages_from_ = size_ * MOST * sizeof(int32_t);
    for (const size_t odd : {size_t{1}, MOST / 2}) {
        EXPECT_EQ(run([&](unsigned rank) {
                      return args(UCC_COLL_TYPE_ALLTOALLV, rank, rank == 0 ? odd : MOST);
                  }),
                  UCC_ERR_INVALID_PARAM);
    }
    EXPECT_THAT(log.text(), HasSubstr("disagree"));
}

TEST_P(UccMismatch, WithAnEmptyRank)
{
    check(1, 0);
    check(1000, 0);
}

TEST_P(UccMismatch, InTheBlocksOfAnEqualSum)
{
    const LogCapture log;

    EXPECT_EQ(run([&](unsigned rank) {
                  ucc_coll_args_t result = args(UCC_COLL_TYPE_ALLGATHERV, rank, 20);
                  counts_[rank][1][0] += rank == size_ - 1;
                  counts_[rank][1][1] -= rank == size_ - 1;
                  result.src.info.count = counts_[rank][1][rank];
                  return result;
              }),
              UCC_ERR_INVALID_PARAM);
    EXPECT_THAT(log.text(), HasSubstr("disagree"));
}

TEST_P(UccMismatch, IsNotFoundInALateRank)
{
    const Team team = job_.world();
    const LogCapture log;

    for (const ucc_coll_type_t type : {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_BCAST,
                                       UCC_COLL_TYPE_GATHERV, UCC_COLL_TYPE_ALLTOALLV}) {
        for (const size_t count : {1, 20000}) {
            for (unsigned late = 0; late < size_; late++) {
                const Requests requests =
                    init(team, [&](unsigned rank) { return args(type, rank, count); });
                for (unsigned i = 1; i <= size_; i++) {
                    post({requests[(late + i) % size_]});
                    hasten_queries(job_);
                    hasten_queries(job_);
                }
                EXPECT_EQ(job_.await(requests), UCC_OK);
                finalize(requests);
            }
        }
    }
    EXPECT_EQ(log.text(), "");
}

INSTANTIATE_TEST_SUITE_P(, UccMismatch, testing::Values("aa", "aaa", "abc", "aba"),
                         [](const auto &info) { return std::string(info.param); });

/* Over tcp, taking an idle connection back into use needs an answer from the other side. */
TEST(UccBrokenTeam, TellsItsMembersWithoutAnAnswerFromThem)
{
    Job job({2, "tcp,self", "ab"});
    const Team team = job.world();
    const LogCapture log;

    ASSERT_EQ(job.run(team, [](unsigned) { return args_of(UCC_COLL_TYPE_BARRIER); }), UCC_OK);
    ucc_team_break(team[0], UCC_ERR_TIMED_OUT);
    for (unsigned i = 0; i < 100; i++) {
        ucp_worker_progress(job.contexts[0]->worker);
    }
    for (const time_t deadline = time(nullptr) + 10;
         team[1]->status == UCC_OK && time(nullptr) < deadline;) {
        ucp_worker_progress(job.contexts[1]->worker);
    }
    EXPECT_EQ(team[1]->status, UCC_ERR_TIMED_OUT);
}

} // namespace
