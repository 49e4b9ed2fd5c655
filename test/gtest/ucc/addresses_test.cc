/* SPDX-License-Identifier: BSD-3-Clause */

/* Displacements with other meanings: addresses, and places in the receiver's buffer. */
#include <ucc/checks.h>
#include <ucc/mapping.h>
#include <ucc/mem/region.h>
#include <ucc/scattered.h>

#include <set>
#include <sys/mman.h>

using namespace ucc_test;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

namespace
{

/* Blocks in a random order, far apart, with nothing accessible between them. */
class FarBlocks
{
  public:
    FarBlocks(unsigned ranks, size_t length)
        : size_(size_t{2} * ranks * ranks * STRIDE),
          start_(static_cast<char *>(
              mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
          data(
              ranks, length, [&] { return take(length); }, memcpy)
    {
    }

    ~FarBlocks()
    {
        munmap(start_, size_);
    }

    FarBlocks(const FarBlocks &) = delete;
    FarBlocks &operator=(const FarBlocks &) = delete;

  private:
    static constexpr size_t STRIDE = size_t{1} << 26;

    /* No number of blocks here is a multiple of 7, so each comes once. */
    void *take(size_t length)
    {
        char *block = start_ + ++taken_ * 7 * STRIDE % size_;

        EXPECT_EQ(mprotect(block, length + 8, PROT_READ | PROT_WRITE), 0);
        return block + taken_ % 8;
    }

    size_t taken_ = 0;
    size_t size_;
    char *start_;

  public:
    Scattered data;
};

TEST(UccAddresses, WorkInEveryAlgorithm)
{
    std::set<std::string> ran;

    for (const char *nodes : {"aa", "aaa", "abab"}) {
        const unsigned size = strlen(nodes);
        Job job({size, "sm,self", nodes, {{"SHM_SIZE", "64k"}}});
        const Team team = job.world();

        for (const size_t length : {24, 700, 40000}) {
            FarBlocks blocks(size, length);
            for (const ucc_coll_type_t type : DISPLACED) {
                for (unsigned i = 0; uccx_algorithm_name(type, i) != nullptr; i++) {
                    job.tune(std::string("@") + uccx_algorithm_name(type, i));
                    ran.insert(blocks.data.run(job, team, type, UCC_COLL_ARGS_FLAG_TIMEOUT));
                    blocks.data.run(job, team, type, UCC_COLL_ARGS_FLAG_PERSISTENT);
                }
            }
        }
        EXPECT_LT(counters(job.contexts[0]).scratch_peak, 1U << 20);
        ucs_list_for_each (link, &job.contexts[0]->mem->own) {
            EXPECT_LT(ucs_container_of(link, ucc_region_t, link)->desc->length, 1U << 20);
        }
    }
    EXPECT_THAT(ran, ElementsAre("bruck", "linear", "onesided", "pairwise", "ring", "shm",
                                 "shm_timed", "two_level"));
}

TEST(UccAddresses, WorkForCallersWithTheirOwnProgress)
{
    Job job({3});
    const Team team = job.world();
    FarBlocks blocks(3, 16);

    for (const ucc_coll_type_t type : DISPLACED) {
        Requests requests;
        blocks.data.fill();
        for (unsigned rank = 0; rank < 3; rank++) {
            const ucc_coll_args_t args = blocks.data.args(type, rank, 0);
            ucc_coll_req_h request;
            ASSERT_EQ(uccx_collective_start(&args, team[rank], &request), UCC_OK);
            requests.insert(requests.end(), request != nullptr, request);
        }
        for (ucc_coll_req_h request : requests) {
            EXPECT_EQ(job.await(Requests{request}), UCC_OK);
        }
        blocks.data.check(type);
        finalize(requests);
    }
}

TEST(UccAddresses, OnlyBlocksThatOverlapAreSentFromACopy)
{
    const size_t length = 100000;
    Job job({3, "sm,self", "abc"});
    const Team team = job.world();
    FarBlocks blocks(3, length);

    blocks.data.run(job, team, UCC_COLL_TYPE_ALLTOALLV, 0);
    EXPECT_LT(counters(job.contexts[0]).scratch_peak, length);
    blocks.data.overlap();
    blocks.data.run(job, team, UCC_COLL_TYPE_ALLTOALLV, 0);
    EXPECT_LT(counters(job.contexts[0]).scratch_peak, 4 * length);
}

TEST(UccAddresses, ANullBaseWithOffsetsIsStillRefused)
{
    Job job({1});
    ucc_team_h team = job.world()[0];
    int32_t own = 0;
    uint64_t count = 1;
    const auto attempt = [&](uint64_t flags, uint64_t displacement) {
        ucc_coll_args_t args = args_of(UCC_COLL_TYPE_GATHERV, flags);
        ucc_coll_req_h request;
        args.src.info = ints(&own);
        args.dst.info_v = {nullptr, &count, &displacement, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
        return ucc_collective_init(&args, &request, team);
    };

    EXPECT_INVALID(attempt(WIDE, 0), "dst is NULL");
    EXPECT_INVALID(attempt(WIDE, 100), "dst is NULL");
    EXPECT_INVALID(attempt(0, 1 << 20), "dst is NULL");
    EXPECT_INVALID(attempt(WIDE, INT64_MAX / 2), "beyond all memory");
    EXPECT_INVALID(attempt(WIDE, -1), "before all memory");
}

/* PyTorch's isend and irecv, several of which have one tag. */
TEST(UccSends, AsBroadcastsOnTwoRanksMatchInOrder)
{
    Job job({3, "sm,self", "", {}, true, UCC_THREAD_MULTIPLE});
    const Team team = job.world();
    std::deque<std::vector<int32_t>> sent;
    std::deque<std::vector<int32_t>> received;
    Requests requests;
    const auto start = [&](int64_t rank, int64_t from, std::vector<int32_t> &data) {
        ucc_coll_args_t args = args_of(UCC_COLL_TYPE_BCAST, UCC_COLL_ARGS_FLAG_TIMEOUT);
        args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
        args.timeout = 600;
        args.root = from;
        args.active_set = {args.root, 2 - 2 * from, 2};
        args.src.info = ints(data.data(), data.size());
        EXPECT_EQ(ucc_collective_init_and_post(&args, &requests.emplace_back(), team[rank]),
                  UCC_OK);
    };

    for (const size_t count : {100000, 1, 0, 3000}) {
        for (const int64_t from : {0, 2}) {
            start(from, from, sent.emplace_back(count, count + from));
        }
    }
    for (size_t i = 0; i < sent.size(); i++) {
        start(i % 2 == 0 ? 2 : 0, i % 2 == 0 ? 0 : 2, received.emplace_back(sent[i].size()));
    }
    EXPECT_EQ(job.await(requests), UCC_OK);
    EXPECT_TRUE(sent == received);
    finalize(requests);
}

/* ---- Blocks that the senders place ---- */

class UccPlaced : public testing::TestWithParam<const char *>
{
  protected:
    struct Heap {
        int32_t src[6];
        int32_t dst[8];
        int32_t work[16];
    };

    void start(bool has_segments, const char *rules = "alltoallv:0-inf:@onesided")
    {
        JobOptions options = {3, GetParam(), "", {{"TL_UCP_TUNE", rules}}};
        ucc_mem_map_t segments[3];

        options.adjust = [&](unsigned rank, ucc_context_params_t &params) {
            segments[rank] = {&heaps_[rank], sizeof(Heap)};
            params.mask |= has_segments ? UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS : 0;
            params.mem_params = {&segments[rank], 1};
        };
        job_ = std::make_unique<Job>(options);
        team_ = job_->world();
    }

    void fill(int32_t base)
    {
        for (int rank = 0; rank < 3; rank++) {
            heaps_[rank] = {};
            std::iota(heaps_[rank].src, heaps_[rank].src + 6, base + 10 * rank);
        }
    }

    ucc_coll_args_t args(unsigned rank, uint64_t flags = 0)
    {
        ucc_coll_args_t args =
            args_of(UCC_COLL_TYPE_ALLTOALLV, WIDE | UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS | flags);

        args.mask |= UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER;
        args.global_work_buffer = heaps_[rank].work;
        args.src.info_v = {heaps_[rank].src, counts_[rank], starts_, UCC_DT_INT32,
                           UCC_MEMORY_TYPE_HOST};
        args.dst.info_v = {heaps_[rank].dst, nullptr, places_[rank], UCC_DT_INT16,
                           UCC_MEMORY_TYPE_HOST};
        return args;
    }

    void check(int32_t b) const
    {
        EXPECT_THAT(heaps_[0].dst, ElementsAre(b + 20, b + 21, 0, b + 10, 0, 0, 0, 0));
        EXPECT_THAT(heaps_[1].dst, ElementsAre(b + 12, 0, 0, 0, 0, 0, b + 2, b + 3));
        EXPECT_THAT(heaps_[2].dst, ElementsAre(0, b + 4, b + 24, 0, 0, 0, 0, 0));
        EXPECT_THAT(heaps_[0].work, Each(0));
    }

    /* Each sends one element to each, and has the same displacements for src and dst. */
    void expect_ordinary(const std::function<void(ucc_coll_args_t &)> &change)
    {
        uint64_t ones[] = {1, 1, 1};

        fill(100);
        EXPECT_EQ(job_->run(team_,
                            [&](unsigned rank) {
                                ucc_coll_args_t own = args(rank);
                                own.src.info_v.counts = ones;
                                own.dst.info_v = own.src.info_v;
                                own.dst.info_v.buffer = heaps_[rank].dst;
                                change(own);
                                return own;
                            }),
                  UCC_OK);
        EXPECT_THAT(heaps_[1].dst, ElementsAre(102, 0, 112, 0, 122, 0, 0, 0));
    }

    uint64_t counts_[3][3] = {{0, 2, 1}, {1, 1, 0}, {2, 0, 1}};
    uint64_t starts_[3] = {0, 2, 4};
    uint64_t places_[3][3] = {{UINT64_MAX, 12, 2}, {6, 0, 99999}, {0, 0, 4}}; /* in halves */
    Heap heaps_[3] = {};
    std::unique_ptr<Job> job_;
    Team team_;
};

TEST_P(UccPlaced, BlocksGoWhereTheirSendersSay)
{
    start(true, "alltoallv:@2");
    fill(100);
    EXPECT_EQ(job_->run(team_, [&](unsigned rank) { return args(rank); }), UCC_OK);
    check(100);

    const Requests requests =
        init(team_, [&](unsigned rank) { return args(rank, UCC_COLL_ARGS_FLAG_PERSISTENT); });
    for (const int32_t base : {200, 300}) {
        fill(base);
        post(requests);
        EXPECT_EQ(job_->await(requests), UCC_OK);
        check(base);
    }
    EXPECT_EQ(algorithm_of(requests[0]), "onesided");
    finalize(requests);
}

TEST_P(UccPlaced, HandlesServeAsSegmentsDo)
{
    start(false);
    std::deque<Handle> handles;

    fill(100);
    EXPECT_EQ(
        job_->run(
            team_,
            [&](unsigned rank) {
                ucc_coll_args_t own = args(rank);
                own.mask |= BOTH_HANDLES;
                own.src_memh.local_memh = own.dst_memh.local_memh =
                    handles.emplace_back(job_->contexts[rank], &heaps_[rank], sizeof(Heap)).memh;
                return own;
            }),
        UCC_OK);
    check(100);
}

TEST_P(UccPlaced, OtherCallersKeepTheOrdinaryMeaning)
{
    start(true);
    expect_ordinary([](ucc_coll_args_t &args) { args.mask = UCC_COLL_ARGS_FIELD_FLAGS; });
    expect_ordinary([](ucc_coll_args_t &args) { args.flags = WIDE; });
    job_->tune("alltoall:@onesided#alltoallv:[4-8]:@onesided");
    expect_ordinary([](ucc_coll_args_t &) {});
    start(false);
    expect_ordinary([](ucc_coll_args_t &) {});
}

TEST_P(UccPlaced, APlaceOutsideTheMappedMemoryIsAnError)
{
    start(true);
    ucc_coll_args_t wrong = args(0);
    ucc_coll_req_h request;

    places_[0][1] = UINT64_MAX;
    EXPECT_INVALID(ucc_collective_init(&wrong, &request, team_[0]), "-1 is no place");

    const LogCapture log;
    places_[0][1] = 46;
    fill(100);
    EXPECT_EQ(job_->run(team_, [&](unsigned rank) { return args(rank); }), UCC_ERR_INVALID_PARAM);
    EXPECT_THAT(log.text(), HasSubstr("rank 0 places 8 bytes at offset 92"));
    EXPECT_THAT(heaps_[1].work, Each(0));
    EXPECT_EQ(heaps_[2].src[0], 120);
}

INSTANTIATE_TEST_SUITE_P(, UccPlaced, testing::Values("sm,self", "tcp,self"),
                         [](const auto &info) { return info.index == 0 ? "sm" : "tcp"; });

} // namespace
