/* SPDX-License-Identifier: BSD-3-Clause */

/* The ranks of a job, all in this process, and the teams and collectives that tests run on them. */
#ifndef TEST_UCC_JOB_H
#define TEST_UCC_JOB_H

#include <common/env.h>
#include <common/rc.h>

#include <ucc/api/uccx.h>
#include <ucc/coll/base/tune.h>
#include <ucc/coll/registry/registry.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <gtest/gtest.h>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

namespace ucc_test
{

/* An out-of-band channel, for threads or for ranks that take turns in one. */
class Channel
{
  public:
    explicit Channel(unsigned size) : ends_(size, End{this, 0, 0, nullptr})
    {
    }

    ucc_oob_coll_t oob(unsigned rank)
    {
        ends_[rank].rank = rank;
        return {allgather,
                test,
                [](void *) { return UCC_OK; },
                &ends_[rank],
                static_cast<uint32_t>(ends_.size()),
                rank};
    }

  private:
    struct End {
        Channel *channel;
        unsigned rank;
        size_t rounds;
        void *result;
    };

    struct Round {
        std::vector<char> data;
        size_t arrived = 0;
    };

    static ucc_status_t allgather(void *mine, void *all, size_t size, void *info, void **request)
    {
        End &end = *static_cast<End *>(info);
        const std::lock_guard<std::mutex> guard(end.channel->lock_);
        Round &round = end.channel->rounds_[++end.rounds];

        round.data.resize(size * end.channel->ends_.size());
        memcpy(&round.data[end.rank * size], mine, size);
        round.arrived++;
        end.result = all;
        *request = &end;
        return UCC_OK;
    }

    static ucc_status_t test(void *request)
    {
        const End &end = *static_cast<End *>(request);
        const std::lock_guard<std::mutex> guard(end.channel->lock_);
        const Round &round = end.channel->rounds_[end.rounds];

        if (round.arrived < end.channel->ends_.size()) {
            return UCC_INPROGRESS;
        }
        memcpy(end.result, round.data.data(), round.data.size());
        return UCC_OK;
    }

    std::mutex lock_;
    std::vector<End> ends_;
    std::map<size_t, Round> rounds_;
};

struct JobOptions {
    unsigned size = 2;
    std::string transports = "shm,self";
    std::string nodes = ""; /* a letter for each rank; empty for one node */
    std::map<std::string, std::string> settings = {}; /* of the contexts, without "UCC_" */
    bool has_channel = true;
    ucc_thread_mode_t thread_mode = UCC_THREAD_SINGLE;
    std::function<void(unsigned rank, ucc_context_params_t &)> adjust = nullptr;
    const char *env_prefix = nullptr;
    std::vector<std::string> places = {}; /* UCC_SHM_PLACE by rank; empty for the true ones */
};

/* A job on a made-up node, which counts as having a core for each rank. */
inline JobOptions placed(const std::vector<std::string> &places, const std::string &ring = "1m")
{
    JobOptions options;

    options.size = places.size();
    options.settings = {{"SHM_SIZE", ring}};
    options.places = places;
    return options;
}

using Team = std::vector<ucc_team_h>;         /* by rank */
using Requests = std::vector<ucc_coll_req_h>; /* by rank */

inline ucc_status_t status_of(ucc_coll_req_h request)
{
    return __atomic_load_n(&request->status, __ATOMIC_ACQUIRE);
}

/* Runs `work(rank)` on a thread for each rank. */
inline void in_parallel(unsigned size, const std::function<void(unsigned)> &work)
{
    std::vector<std::thread> threads;

    threads.reserve(size);
    for (unsigned rank = 0; rank < size; rank++) {
        threads.emplace_back(work, rank);
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

/* Destroying it destroys the teams that are left. */
class Job
{
  public:
    explicit Job(const JobOptions &options) : contexts(options.size), channel_(options.size)
    {
        const ScopedEnv transports("UCX_TLS", options.transports);
        const ScopedEnv devices("UCX_NET_DEVICES", rc_path() != nullptr ? "all" : "lo");
        const ScopedEnv yield("UCX_YIELD_AFTER",
                              options.thread_mode == UCC_THREAD_SINGLE ? "inf" : "3us");
        ucc_lib_params_t params = {};
        ucc_lib_config_h config = nullptr;

        params.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE;
        params.thread_mode = options.thread_mode;
        EXPECT_EQ(ucc_lib_config_read(options.env_prefix, nullptr, &config), UCC_OK);
        EXPECT_EQ(ucc_init(&params, config, &lib), UCC_OK);
        ucc_lib_config_release(config);
        in_parallel(options.size, [&](unsigned rank) { create_context(options, rank); });
    }

    ~Job()
    {
        for (ucc_context_h context : contexts) {
            if (context != nullptr) {
                EXPECT_EQ(ucc_context_destroy(context), UCC_OK);
            }
        }
        EXPECT_EQ(ucc_finalize(lib), UCC_OK);
    }

    Job(const Job &) = delete;
    Job &operator=(const Job &) = delete;

    /* A context that a test has destroyed, and set to nullptr, is passed over. */
    void progress() const
    {
        for (ucc_context_h context : contexts) {
            if (context != nullptr) {
                ucc_context_progress(context);
            }
        }
    }

    bool progress_until(const std::function<bool()> &done) const
    {
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);

        while (!done()) {
            if (std::chrono::steady_clock::now() > deadline) {
                ADD_FAILURE() << "the ranks are stuck";
                return false;
            }
            progress();
        }
        return true;
    }

    /* Waits for the end of a team's creation, and returns the lowest status. */
    ucc_status_t await(const Team &team) const
    {
        ucc_status_t lowest = UCC_INPROGRESS;

        progress_until([&] {
            bool done = true;
            for (ucc_team_h member : team) {
                const ucc_status_t status = ucc_team_create_test(member);
                lowest = std::min(lowest, status);
                done &= status != UCC_INPROGRESS;
            }
            return done;
        });
        return lowest;
    }

    /* A team of these ranks of the job, made as MPI makes it, unless `adjust` changes that. */
    Team team(std::vector<uint32_t> ranks,
              const std::function<void(unsigned rank, ucc_team_params_t &)> &adjust = nullptr)
    {
        Team members(ranks.size());

        for (unsigned rank = 0; rank < ranks.size(); rank++) {
            ucc_team_params_t params = {};
            params.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_MAP;
            params.ep = rank;
            params.ep_map.type = UCC_EP_MAP_ARRAY;
            params.ep_map.ep_num = ranks.size();
            params.ep_map.array = {ranks.data(), sizeof(ranks[0])};
            if (adjust) {
                adjust(rank, params);
            }
            EXPECT_EQ(ucc_team_create_post(&contexts[ranks[rank]], 1, &params, &members[rank]),
                      UCC_OK);
        }
        EXPECT_EQ(await(members), UCC_OK);
        return members;
    }

    /* The team of the first `size` ranks. */
    Team first(size_t size)
    {
        std::vector<uint32_t> ranks(size);

        std::iota(ranks.begin(), ranks.end(), 0);
        return team(ranks);
    }

    Team world()
    {
        return first(contexts.size());
    }

    /* Puts other rules in the place of UCC_TL_UCP_TUNE. */
    void tune(const std::string &rules) const
    {
        for (ucc_context_h context : contexts) {
            /* A plan that one rank had kept would not follow the new rules. */
            ucs_list_for_each (link, &context->teams) {
                ucc_task_cache_cleanup(ucs_container_of(link, ucc_team_t, link));
            }
            free(context->tune);
            ASSERT_EQ(ucc_tune_parse(ucc_registry, rules.c_str(), &context->tune), UCC_OK);
        }
    }

    /* Waits for all the requests, and returns the lowest status. */
    ucc_status_t await(const Requests &requests) const
    {
        ucc_status_t lowest = UCC_INPROGRESS;

        for (ucc_coll_req_h request : requests) {
            progress_until([&] { return status_of(request) != UCC_INPROGRESS; });
            lowest = std::min(lowest, status_of(request));
        }
        return lowest;
    }

    /* Runs one collective from start to end. */
    ucc_status_t run(const Team &members,
                     const std::function<ucc_coll_args_t(unsigned)> &args) const;

    ucc_lib_h lib = nullptr;
    std::vector<ucc_context_h> contexts;

  private:
    void create_context(const JobOptions &options, unsigned rank)
    {
        std::map<std::string, std::string> settings = options.settings;
        ucc_context_config_h config;
        ucc_context_params_t params = {};

        if (!options.nodes.empty()) {
            settings["NODE_NAME"] = options.nodes.substr(rank, 1);
        }
        if (!options.places.empty()) {
            settings["SHM_PLACE"] = options.places[rank];
        }
        ASSERT_EQ(ucc_context_config_read(lib, nullptr, &config), UCC_OK);
        for (const auto &[name, value] : settings) {
            EXPECT_EQ(ucc_context_config_modify(config, nullptr, name.c_str(), value.c_str()),
                      UCC_OK);
        }
        if (options.has_channel) {
            params.mask = UCC_CONTEXT_PARAM_FIELD_OOB;
            params.oob = channel_.oob(rank);
        }
        if (options.adjust) {
            options.adjust(rank, params);
        }
        EXPECT_EQ(ucc_context_create(lib, &params, config, &contexts[rank]), UCC_OK);
        ucc_context_config_release(config);
    }

    Channel channel_;
};

/* Arguments with no buffers yet. */
inline ucc_coll_args_t args_of(ucc_coll_type_t type, uint64_t flags = 0)
{
    ucc_coll_args_t args = {};

    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.coll_type = type;
    args.flags = flags;
    return args;
}

/* Returns no requests if any rank's call has failed. */
inline Requests init(const Team &team, const std::function<ucc_coll_args_t(unsigned)> &args)
{
    Requests requests(team.size());

    for (unsigned rank = 0; rank < team.size(); rank++) {
        ucc_coll_args_t own = args(rank);
        const ucc_status_t status = ucc_collective_init(&own, &requests[rank], team[rank]);
        if (status != UCC_OK) {
            ADD_FAILURE() << "rank " << rank << ": " << ucc_status_string(status);
            return {};
        }
    }
    return requests;
}

inline void post(const Requests &requests)
{
    for (ucc_coll_req_h request : requests) {
        EXPECT_EQ(ucc_collective_post(request), UCC_OK);
    }
}

inline void finalize(const Requests &requests)
{
    for (ucc_coll_req_h request : requests) {
        EXPECT_EQ(ucc_collective_finalize(request), UCC_OK);
    }
}

inline void destroy(const Team &team)
{
    for (ucc_team_h member : team) {
        EXPECT_EQ(ucc_team_destroy(member), UCC_OK);
    }
}

/* The name of the algorithm that a request uses. */
inline std::string algorithm_of(ucc_coll_req_h request)
{
    return uccx_collective_algorithm(request);
}

inline ucc_status_t Job::run(const Team &members,
                             const std::function<ucc_coll_args_t(unsigned)> &args) const
{
    const Requests requests = init(members, args);

    post(requests);
    const ucc_status_t status = await(requests);
    finalize(requests);
    return status;
}

} // namespace ucc_test

#endif
