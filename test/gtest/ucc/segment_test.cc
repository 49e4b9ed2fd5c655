/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The memory ordering of the collectives' shared segment, for ThreadSanitizer to judge.
 *
 * Each rank is a thread, and all use the leader's mapping of the pool, since the sanitizer knows
 * memory by its address. The threads take no lock and never progress their UCP workers, so nothing
 * but the segment's own acquires and releases orders their accesses. Without the sanitizer, these
 * tests still check the results.
 */
#include <ucc/checks.h>
#include <ucc/interpose.h>
#include <ucc/model.h>

#include <ucc/coll/shm/segment.h>

#include <atomic>
#include <deque>

using namespace ucc_test;

namespace
{

constexpr size_t RING = 16 << 10;
constexpr unsigned HEADERS = 8; /* of such a ring */

enum class Path {
    TASK,
    TASKLESS /* it goes on with a task if it has to wait, or needs several rounds */
};

/* Yields while a thread waits. A rank cannot leave a collective, so a hang ends the process. */
class Waiter
{
  public:
    void operator()() const
    {
        if (time(nullptr) > deadline_) {
            fprintf(stderr, "the ranks are stuck\n");
            abort();
        }
        std::this_thread::yield();
    }

  private:
    time_t deadline_ = time(nullptr) + 60;
};

void run_rank(ucc_team_h member, ucc_coll_args_t args, Path path)
{
    std::function<void()> idle = [member, wait = Waiter()] {
        if (!ucc_tasks_resume(member->context)) {
            wait();
        }
    };

    if (path == Path::TASKLESS) {
        const auto call = [](void *arg) { (*static_cast<std::function<void()> *>(arg))(); };
        EXPECT_EQ(uccx_collective_run(&args, member, call, &idle), UCC_OK);
        return;
    }

    ucc_coll_req_h request;
    ASSERT_EQ(ucc_collective_init_and_post(&args, &request, member), UCC_OK);
    while (status_of(request) == UCC_INPROGRESS) {
        idle();
    }
    EXPECT_EQ(status_of(request), UCC_OK);
    finalize({request});
}

class UccSegmentThreads : public testing::Test
{
  protected:
    void start(unsigned size, unsigned team_count = 1, const std::vector<std::string> &places = {})
    {
        unsigned mappings = 0;
        JobOptions options = placed(places, std::to_string(RING));

        options.size = size;
        options.settings["SHM_STREAM_FROM"] = "inf"; /* the sanitizer does not see those stores */
        job = std::make_unique<Job>(options);
        shared_mappings = &mappings;
        while (teams.size() < team_count) {
            teams.push_back(job->world());
        }
        shared_mappings = nullptr;
        ASSERT_EQ(mappings, size - 1);

        /* A rank that stalls would connect, and the locks and sockets of that order threads. */
        for (const Team &team : teams) {
            for (ucc_team_h member : team) {
                for (unsigned rank = 0; rank < size; rank++) {
                    ASSERT_EQ(ucc_member_connect(&member->members[rank]), UCC_OK);
                }
            }
        }
        job->progress_until([&] {
            return std::all_of(job->contexts.begin(), job->contexts.end(), uccx_context_is_idle);
        });
    }

    /* The leader's mapping has to outlive the others' use of it. */
    void TearDown() override
    {
        std::reverse(job->contexts.begin(), job->contexts.end());
    }

    /* Progress does not nest, so with this flag ucc_context_progress() leaves the worker alone. */
    void on_threads(const std::function<void(unsigned)> &work) const
    {
        in_parallel(job->contexts.size(), [&](unsigned rank) {
            job->contexts[rank]->progressing = true;
            work(rank);
            job->contexts[rank]->progressing = false;
        });
    }

    /* Arguments that the taskless path accepts: out of place, and with counts of 64 bits. */
    Model ordinary_model(ucc_coll_kind_t kind, size_t most)
    {
        const unsigned size = job->contexts.size();

        for (unsigned tries = 0;; tries++) {
            Model model(kind, size, most, random);
            uint64_t flags = 0;
            for (unsigned rank = 0; rank < size; rank++) {
                flags |= model.args(rank).flags;
            }
            if (tries == 100 || (!(flags & UCC_COLL_ARGS_FLAG_IN_PLACE) &&
                                 (flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT))) {
                return model;
            }
        }
    }

    /*
     * Repeats one collective with one root, so that no other pattern of communication supplies
     * an ordering that this one lacks.
     */
    void repeat(ucc_coll_kind_t kind, size_t most, unsigned times, Path path)
    {
        const Team &team = teams[0];
        std::deque<Model> models(times, ordinary_model(kind, most));
        std::vector<std::vector<ucc_coll_args_t>> args(team.size());

        for (Model &model : models) {
            model.refill();
            for (unsigned rank = 0; rank < team.size(); rank++) {
                args[rank].push_back(model.args(rank));
            }
        }
        on_threads([&](unsigned rank) {
            for (const ucc_coll_args_t &each : args[rank]) {
                run_rank(team[rank], each, path);
            }
        });
        for (const Model &model : models) {
            EXPECT_TRUE(model.check());
        }
    }

    /* A pair would not need its rings for a little data. */
    void stop_trading() const
    {
        for (const Team &team : teams) {
            for (ucc_team_h member : team) {
                member->all.segment->slots.traded_size = 0;
            }
        }
    }

    /* Rank 0 broadcasts copies of `value`, too many to go inline. */
    void bcast(unsigned team, unsigned rank, int32_t value) const
    {
        std::vector<int32_t> data(256, rank == 0 ? value : 0);
        ucc_coll_args_t args = args_of(UCC_COLL_TYPE_BCAST);

        args.src.info = ints(data.data(), data.size());
        run_rank(teams[team][rank], args, Path::TASK);
        EXPECT_THAT(data, testing::Each(value));
    }

    /* Runs step i on the thread of rank i % 2. The counter is relaxed, and so orders no memory. */
    void alternate(const std::vector<std::function<void()>> &steps) const
    {
        std::atomic<size_t> next{0};

        on_threads([&](unsigned rank) {
            for (size_t i = rank; i < steps.size(); i += 2) {
                for (const Waiter wait; next.load(std::memory_order_relaxed) != i;) {
                    wait();
                }
                steps[i]();
                next.store(i + 1, std::memory_order_relaxed);
            }
        });
    }

    std::mt19937_64 random{1};
    std::unique_ptr<Job> job;
    std::vector<Team> teams;
};

/* The data is inline in the header, or in one slot. Vector collectives are all of one round. */
TEST_F(UccSegmentThreads, SingleRoundsWrapTheRing)
{
    ASSERT_NO_FATAL_FAILURE(start(3));
    for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
        for (const size_t most : {8, 512}) {
            repeat(static_cast<ucc_coll_kind_t>(kind), most, HEADERS + 1,
                   most == 8 ? Path::TASK : Path::TASKLESS);
        }
    }
}

/* In a pair, one writer's stamp stands for all the others' `consumed`. */
TEST_F(UccSegmentThreads, APairWrapsTheRing)
{
    ASSERT_NO_FATAL_FAILURE(start(2));
    for (const ucc_coll_kind_t kind : {UCC_COLL_ALLREDUCE, UCC_COLL_ALLTOALLV, UCC_COLL_BCAST,
                                       UCC_COLL_GATHERV, UCC_COLL_REDUCE, UCC_COLL_SCATTERV}) {
        for (const size_t most : {8, 128}) {
            repeat(kind, most, HEADERS + 1, most == 8 ? Path::TASKLESS : Path::TASK);
        }
        /* Slots are traded, and run out where the data flows one way. */
        repeat(kind, 1000, 3 * HEADERS, Path::TASKLESS);
        repeat(kind, RING, 3, Path::TASK);
    }
}

TEST_F(UccSegmentThreads, PipelinesWrapTheRing)
{
    ASSERT_NO_FATAL_FAILURE(start(3));
    job->tune("@shm");
    for (const ucc_coll_kind_t kind :
         {UCC_COLL_ALLGATHER, UCC_COLL_ALLREDUCE, UCC_COLL_BCAST, UCC_COLL_REDUCE}) {
        repeat(kind, RING + RING / 2, 2, Path::TASK);
    }
    for (const ucc_coll_kind_t kind : {UCC_COLL_ALLTOALL, UCC_COLL_SCATTER}) {
        repeat(kind, RING / 2, 3, Path::TASK);
    }

    job->tune("@shm_sliced");
    repeat(UCC_COLL_ALLREDUCE, RING, 3, Path::TASK);
    repeat(UCC_COLL_REDUCE, RING, 3, Path::TASK);
}

/* A rank polls only its own readers, and all stages work in one image. */
TEST_F(UccSegmentThreads, LevelsWrapTheRing)
{
    ASSERT_NO_FATAL_FAILURE(
        start(11, 1, {"0.0", "0.1", "1", "0.0", "0.1", "0.0", "0.1", "0.1", "0.0", "0.2", "0.0"}));
    for (const ucc_coll_kind_t kind : {UCC_COLL_ALLREDUCE, UCC_COLL_BCAST, UCC_COLL_REDUCE}) {
        repeat(kind, 8, HEADERS + 1, Path::TASKLESS);
        repeat(kind, RING, 3, Path::TASK);
    }
    for (const ucc_coll_kind_t kind : {UCC_COLL_ALLGATHER, UCC_COLL_GATHER}) {
        repeat(kind, 40, HEADERS + 1, Path::TASK);
    }
}

/* The pool keeps two rings, so the third team takes that of the first. */
TEST_F(UccSegmentThreads, ARingIsReclaimedFromALiveTeam)
{
    ASSERT_NO_FATAL_FAILURE(start(2, 3));
    stop_trading();
    alternate({[&] {
                   bcast(0, 0, 1);
                   bcast(1, 0, 2);
               },
               [&] { bcast(0, 1, 1); }, [&] { bcast(2, 0, 3); },
               [&] {
                   bcast(1, 1, 2);
                   bcast(2, 1, 3);
               }});
}

/* Rank 0 leaves first, so that nothing in its leaving follows the other rank's read. */
TEST_F(UccSegmentThreads, ARingIsReclaimedFromADestroyedTeam)
{
    ASSERT_NO_FATAL_FAILURE(start(2, 2));
    stop_trading();
    alternate({[&] {
                   bcast(0, 0, 1);
                   destroy({teams[0][0]});
               },
               [&] {
                   bcast(0, 1, 1);
                   destroy({teams[0][1]});
               },
               [&] { bcast(1, 0, 2); }, [&] { bcast(1, 1, 2); }});
}

} // namespace
