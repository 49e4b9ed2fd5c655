/* SPDX-License-Identifier: BSD-3-Clause */

/* Libraries, settings and teams. */
#include <ucc/checks.h>
#include <ucc/interpose.h>
#include <ucc/model.h>

#include <common/temp_dir.h>

using namespace ucc_test;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

namespace
{

ucc_team_attr_t attr_of(ucc_team_h team)
{
    ucc_team_attr_t attr = {};

    attr.mask = UCC_MASK(8);
    EXPECT_EQ(ucc_team_get_attr(team, &attr), UCC_OK);
    return attr;
}

std::vector<uint64_t> eps_of(ucc_team_h team)
{
    const ucc_team_attr_t attr = attr_of(team);

    return {attr.eps, attr.eps + attr.size};
}

/* ---- Libraries and settings ---- */

TEST(UccLib, ReportsWhatItOffers)
{
    Job job({1, "self", "", {}, true, UCC_THREAD_MULTIPLE});
    ucc_lib_attr_t lib = {};
    ucc_context_attr_t context = {};
    unsigned version[3];

    ucc_get_version(&version[0], &version[1], &version[2]);
    EXPECT_THAT(version, ElementsAre(1, 8, 0));
    lib.mask = context.mask = UCC_MASK(5);
    ASSERT_EQ(ucc_lib_get_attr(job.lib, &lib), UCC_OK);
    EXPECT_EQ(lib.thread_mode, UCC_THREAD_MULTIPLE);
    EXPECT_EQ(lib.coll_types, 0xffffU);
    EXPECT_TRUE(lib.reduction_types & UCC_BIT(UCC_OP_AVG));
    ASSERT_EQ(ucc_context_get_attr(job.contexts[0], &context), UCC_OK);
    EXPECT_GT(context.ctx_addr_len, 0U);
    EXPECT_GT(context.global_work_buffer_size, 0U);
}

TEST(UccLib, SettingsComeFromFilesVariablesAndCalls)
{
    const TempDir folder;
    const ScopedEnv file("UCC_CONFIG_FILE", folder.write("my.conf", "UCC_SHM_SIZE=64k\n"));
    const ScopedEnv plain("UCC_TL_UCP_KN_RADIX", "3");
    const ScopedEnv prefixed("OMPI_UCC_TL_UCP_KN_RADIX", "5");
    const ScopedEnv other_family("UCX_NODE_NAME", "wrong");
    const ucc_lib_params_t params = {};
    ucc_lib_config_h lib_config;
    ucc_context_config_h config;
    ucc_lib_h lib;

    ASSERT_EQ(ucc_lib_config_read("OMPI", nullptr, &lib_config), UCC_OK);
    EXPECT_EQ(ucc_lib_config_modify(lib_config, "CLS", "basic"), UCC_OK);
    EXPECT_INVALID(ucc_lib_config_modify(lib_config, "COUNTERS", "much"), "UCC_COUNTERS='much'");
    ASSERT_EQ(ucc_init(&params, lib_config, &lib), UCC_OK);
    ASSERT_EQ(ucc_context_config_read(lib, nullptr, &config), UCC_OK);
    for (const char *name : {"ESTIMATED_NUM_EPS", "ESTIMATED_NUM_PPN", "NODE_LOCAL_ID"}) {
        EXPECT_EQ(ucc_context_config_modify(config, nullptr, name, "2"), UCC_OK);
    }
    EXPECT_EQ(ucc_context_config_modify(config, "tl/ucp", "TUNE", "@ring"), UCC_OK);
    EXPECT_REFUSED(ucc_context_config_modify(config, nullptr, "SIZE", "2"), UCC_ERR_NOT_FOUND,
                   "UCC_SIZE");
    {
        const LogCapture printed;
        ucc_lib_config_print(lib_config, stderr, nullptr, UCC_CONFIG_PRINT_CONFIG);
        ucc_context_config_print(config, stderr, nullptr, UCC_CONFIG_PRINT_CONFIG);
        for (const char *line : {"UCC_COLL_TRACE=n\n", "UCC_SHM_SIZE=64K\n", "UCC_NODE_NAME=\n",
                                 "UCC_TL_UCP_KN_RADIX=5\n", "UCC_TL_UCP_TUNE=@ring\n"}) {
            EXPECT_THAT(printed.text(), HasSubstr(line));
        }
    }
    ucc_context_config_release(config);
    ucc_lib_config_release(lib_config);
    EXPECT_EQ(ucc_finalize(lib), UCC_OK);
}

/* The settings of a library and of a context, as they print them. Empty if they are refused. */
std::string settings_in_force()
{
    const ucc_lib_params_t params = {};
    ucc_lib_config_h lib_config;
    ucc_context_config_h config;
    ucc_lib_h lib;
    char text[4096] = "";

    if (ucc_lib_config_read(nullptr, nullptr, &lib_config) != UCC_OK) {
        return "";
    }
    EXPECT_EQ(ucc_init(&params, lib_config, &lib), UCC_OK);
    if (ucc_context_config_read(lib, nullptr, &config) == UCC_OK) {
        FILE *stream = fmemopen(text, sizeof(text), "w");
        ucc_lib_config_print(lib_config, stream, nullptr, UCC_CONFIG_PRINT_CONFIG);
        ucc_context_config_print(config, stream, nullptr, UCC_CONFIG_PRINT_CONFIG);
        fclose(stream);
        ucc_context_config_release(config);
    }
    ucc_lib_config_release(lib_config);
    ucc_finalize(lib);
    return text;
}

TEST(UccLib, SettingsThatUccToleratesGiveAtMostOneWarning)
{
    const struct {
        const char *name;
        const char *value;
        const char *in_force;
        const char *warning;
    } cases[] = {
        {"UCC_TL_UCP_KN_RADIX", "32", "RADIX=16\n", "RADIX='32'"},
        {"UCC_TL_UCP_KN_RADIX", "inf", "RADIX=16\n", "RADIX='inf'"},
        {"UCC_TL_UCP_KN_RADIX", "1", "RADIX=2\n", "RADIX='1'"},
        {"UCC_TL_UCP_ALLREDUCE_SLIDING_WIN_BUF_SIZE", "auto", "BUF_SIZE=256K\n", nullptr},
        {"UCC_TL_UCP_ALLREDUCE_SLIDING_WIN_BUF_SIZE", "0", "BUF_SIZE=256K\n", "SIZE='0'"},
        {"UCC_TL_UCP_ALLREDUCE_SLIDING_WIN_BUF_SIZE", "1G", "BUF_SIZE=256M\n", "SIZE='1G'"},
        {"UCC_TL_UCP_ALLREDUCE_SLIDING_WIN_NUM_GET_BUFS", "9999", "BUFS=4096\n", "BUFS='9999'"},
        {"UCC_COLL_TRACE", "diag", "TRACE=info\n", nullptr},
        {"UCC_COLL_TRACE", "POLL", "TRACE=trace\n", nullptr},
        {"UCC_COLL_TRACE", "much", "TRACE=n\n", "TRACE='much'"},
        {"UCC_TLS", "sharp,UCP,nccl", "TLS=sharp,", "'sharp,nccl'"},
        {"UCC_TLS", "^nccl,sharp", "TLS=^nccl", nullptr},
        {"UCC_CLS", "basic,hier", "CLS=basic,hier\n", nullptr},
        {"UCC_CLS", "basic,doca_urom", "CLS=basic,", "'doca_urom'"},
        {"UCC_TUNE", "bcast:0", "UCC_TL_UCP_TUNE=bcast:0\n", nullptr},
        {"UCC_CONFIG_FILE", "auto", "RADIX=4\n", nullptr},
        {"UCC_CONFIG_FILE", "/no/such.conf", "RADIX=4\n", "/no/such.conf"},
        {"UCC_CONFIG_FILE", "/", "RADIX=4\n", "no file"}};

    for (const auto &each : cases) {
        const ScopedEnv setting(each.name, each.value);
        const LogCapture log;

        EXPECT_THAT(settings_in_force(), HasSubstr(each.in_force));
        EXPECT_THAT(settings_in_force(), HasSubstr(each.in_force));
        EXPECT_EQ(log.lines(), each.warning != nullptr ? 1U : 0U) << each.value << log.text();
        EXPECT_THAT(log.text(), HasSubstr(each.warning != nullptr ? each.warning : ""));
    }

    const ScopedEnv refused("UCC_TL_UCP_KN_RADIX", "many");
    EXPECT_REFUSED(settings_in_force(), "", "UCC_TL_UCP_KN_RADIX='many' is not valid");
}

TEST(UccLib, ItsFileMayHaveUccsSectionsOrBeLeftOut)
{
    const TempDir folder;
    const std::string path = folder.write("ucc.conf", "[Our nodes, ppn=64]\n"
                                                      "UCC_TL_UCP_KN_RADIX=3\n"
                                                      "[vendor=intel team_size=28 ppn=28]\n"
                                                      "UCC_TL_UCP_KN_RADIX=7\n");
    const ScopedEnv home("HOME", path.substr(0, path.rfind('/')));

    EXPECT_THAT(settings_in_force(), HasSubstr("RADIX=3\n"));
    const ScopedEnv none("UCC_CONFIG_FILE", "");
    EXPECT_THAT(settings_in_force(), HasSubstr("RADIX=4\n"));
}

TEST(UccLib, AnotherMajorVersionIsOnlyWarnedOf)
{
    const ucc_lib_params_t params = {};
    ucc_lib_h lib = nullptr;

    EXPECT_REFUSED(ucc_init_version(2, 0, &params, nullptr, &lib), UCC_OK, "built for UCC 2.0");
    EXPECT_EQ(ucc_finalize(lib), UCC_OK);
}

TEST(UccLib, MissingConfigurationsAreRefused)
{
    EXPECT_INVALID(ucc_lib_config_read(nullptr, nullptr, nullptr), "a place for the result");

    const LogCapture log;
    ucc_lib_config_print(nullptr, stderr, nullptr, UCC_CONFIG_PRINT_CONFIG);
    ucc_context_config_print(nullptr, stderr, nullptr, UCC_CONFIG_PRINT_CONFIG);
    EXPECT_THAT(log.text(), HasSubstr("needs a configuration"));
}

/* The algorithm of an allreduce of `count` integers, or the status that refuses it. */
std::string choice_for(ucc_team_h team, size_t count)
{
    std::vector<int32_t> data(count);
    ucc_coll_args_t args = sum_of(data.data(), count);
    ucc_coll_req_h request;
    const ucc_status_t status = ucc_collective_init(&args, &request, team);

    if (status != UCC_OK) {
        return ucc_status_string(status);
    }
    std::string name = algorithm_of(request);
    finalize({request});
    return name;
}

/* Only the first rank streams its result. */
TEST(UccTune, RanksWithDifferentCachesChooseAlike)
{
    Job job({2});
    const Team team = job.world();
    const size_t count = 50001;
    std::vector<int32_t> data[2] = {std::vector<int32_t>(count), std::vector<int32_t>(count, 5)};
    std::vector<int32_t> sums(count);
    Requests requests(2);

    std::iota(data[0].begin(), data[0].end(), 0);
    std::iota(sums.begin(), sums.end(), 5);
    for (unsigned rank = 0; rank < 2; rank++) {
        ucs_profile_t profile = *ucs_profile();
        ucc_coll_args_t args = sum_of(data[rank].data(), count);

        profile.cache_size = profile.l2_size = rank == 0 ? count : 100 * count;
        profile_override = &profile;
        EXPECT_EQ(ucc_collective_init_and_post(&args, &requests[rank], team[rank]), UCC_OK);
        profile_override = nullptr;
    }
    EXPECT_EQ(job.await(requests), UCC_OK);
    EXPECT_EQ(algorithm_of(requests[0]), algorithm_of(requests[1]));
    EXPECT_TRUE(data[0] == sums && data[1] == sums);
    finalize(requests);
}

TEST(UccTune, RulesApplyBySizeAndTeamAndTheLastWins)
{
    Job job({3});
    ucc_team_h two = job.first(2)[0];
    ucc_team_h three = job.first(3)[0];

    job.tune("allreduce,bcast:0-1k,2k-inf:@knomial#[3-8]:@RING:4kb-8K:inf#allreduce:1m-inf:0#"
             "cuda:@sra_knomial#@two_level");
    EXPECT_EQ(choice_for(two, 255), "knomial");
    EXPECT_EQ(choice_for(two, 256), "shm");
    EXPECT_EQ(choice_for(two, 1024), "knomial");
    EXPECT_EQ(choice_for(three, 1024), "ring");
    EXPECT_EQ(choice_for(three, 2048), "knomial");
    EXPECT_EQ(choice_for(three, 1 << 18), "Not supported");
    EXPECT_EQ(choice_for(three, 0), "local");
}

TEST(UccTune, AMistakeVoidsAllRulesWithOneWarning)
{
    ucc_tune_t *tune;

    for (const std::string rule :
         {"alreduce:@ring", "4k-1k", "[2-", "[]", "1x-2", "99999999999t-inf", "bcast: @ring"}) {
        const std::string rules = "allreduce:0#" + rule;
        EXPECT_REFUSED(ucc_tune_parse(ucc_registry, rules.c_str(), &tune), UCC_OK,
                       rules + "': ignoring all");
        EXPECT_EQ(tune, nullptr);
    }
}

TEST(UccTune, MissingAlgorithmsAreNamedOnceForAllContexts)
{
    const LogCapture log;
    Job job({3, "shm,self", "", {{"TL_UCP_TUNE", "allreduce:@ring#allreduce:@rnig#bcast:@2"}}});

    EXPECT_EQ(choice_for(job.world()[0], 1), "ring");
    EXPECT_THAT(log.text(), testing::ContainsRegex("ignoring @rnig .*sra_knomial.* and @2 .bcast"));
    EXPECT_EQ(log.lines(), 1U);
}

TEST(UccTune, TakesEveryFormThatUccDoes)
{
    Job job({2});
    ucc_team_h team = job.world()[0];
    const LogCapture log;
    const std::pair<const char *, const char *> cases[] = {
        {"CudaManaged:0#RocmManaged,Cuda,ROCM:0#cuda_managed:0", "shm"},
        {"Allreduce:Host,CudaManaged:inf:@1", "sra_knomial"},
        {"allreduce:@4#", "ring"},
        {"allreduce:@6", "shm_tree"},
        {"allreduce::@0", "knomial"},
        {"allreduce:@#allreduce", "shm"},
        {"allreduce:0-auto:[1-inf]:0", "Not supported"},
        {"9-10,11-12,13-14,15-16,17-18,19-20,21-22,23-24,4-5:[7,2]:@ring#[3]:1-9:0", "ring"}};

    for (const auto &[rules, choice] : cases) {
        job.tune(rules);
        EXPECT_EQ(choice_for(team, 1), choice) << rules;
    }
    EXPECT_EQ(log.text(), "");
}

TEST(UccTune, EveryAlgorithmHasASummaryAndANumberOfItsOwn)
{
    for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
        const auto type = static_cast<ucc_coll_type_t>(1U << kind);
        std::map<int, unsigned> uses;
        unsigned index = 0;

        for (; uccx_algorithm_name(type, index) != nullptr; index++) {
            EXPECT_NE(uccx_algorithm_summary(type, index), nullptr);
            EXPECT_EQ(++uses[uccx_algorithm_number(type, index)], 1U);
        }
        EXPECT_EQ(uccx_algorithm_number(type, index), -1);
        EXPECT_EQ(uccx_algorithm_summary(type, index), nullptr);
    }
}

TEST(UccTune, TraceAndCountersNameTheAlgorithm)
{
    const ScopedEnv trace("UCC_COLL_TRACE", "info");
    const ScopedEnv counters("UCC_COUNTERS", "y");
    const ScopedEnv tune("UCC_TL_UCP_TUNE", "allreduce:@ring");
    const LogCapture log;
    {
        Job job({2});
        const Team team = job.world();
        count_members(job, team);
        count_members(job, team);
    }
    EXPECT_THAT(log.text(), HasSubstr("allreduce of 4 bytes on rank 0 of 2: ring\n"));
    EXPECT_THAT(log.text(), Not(HasSubstr("rank 1")));
    EXPECT_THAT(log.text(), HasSubstr("ucc counters: allreduce ring 2\n"));
}

/* ---- Teams ---- */

TEST(UccTeam, TakesEveryKindOfMap)
{
    Job job({4});
    uint64_t list[] = {3, 1};
    const std::function<void(ucc_team_params_t &)> ways[] = {
        [&](ucc_team_params_t &params) {
            params.ep_map.array = {list, sizeof(*list)};
        },
        [](ucc_team_params_t &params) {
            params.mask = UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID;
            params.ep_map.type = UCC_EP_MAP_STRIDED;
            params.ep_map.strided = {3, -2};
        },
        [](ucc_team_params_t &params) {
            params.ep_map.type = UCC_EP_MAP_CB;
            params.ep_map.cb = {[](uint64_t rank, void *) { return 3 - 2 * rank; }, nullptr};
        },
        [&](ucc_team_params_t &params) {
            params.mask = UCC_TEAM_PARAM_FIELD_EP_LIST | UCC_TEAM_PARAM_FIELD_TEAM_SIZE;
            params.ep_list = list;
            params.team_size = 2;
        }};

    for (const auto &way : ways) {
        const Team team =
            job.team({3, 1}, [&](unsigned, ucc_team_params_t &params) { way(params); });
        EXPECT_EQ(attr_of(team[1]).ep, 1U);
        EXPECT_THAT(eps_of(team[0]), ElementsAre(3, 1));
        EXPECT_EQ(count_members(job, team), 2);
        destroy(team);
    }
}

TEST(UccTeam, WithItsOwnChannelNeedsNoneInTheContext)
{
    for (const bool has_channel : {false, true}) {
        Job job({3, "shm,self", "", {}, has_channel});
        Channel channel(3);
        const Team team = job.team({2, 0, 1}, [&](unsigned rank, ucc_team_params_t &params) {
            params.mask = UCC_TEAM_PARAM_FIELD_OOB;
            params.oob = channel.oob(rank);
        });
        EXPECT_EQ(count_members(job, team), 3);
        EXPECT_EQ(choice_for(team[0], 1), "shm");
    }
}

TEST(UccTeam, SplitsInTheOrderOfTheGivenNumbers)
{
    Job job({5, "shm,self", "ababa"});
    const Team parent = job.world();
    Team child(5);

    for (unsigned rank = 0; rank < 5; rank++) {
        ASSERT_EQ(ucc_team_create_from_parent(100 - rank, rank != 1, parent[rank], &child[rank]),
                  UCC_OK);
    }
    ASSERT_EQ(job.await(child), UCC_OK);
    destroy(parent);
    EXPECT_THAT(eps_of(child[0]), ElementsAre(4, 3, 2, 0));
    EXPECT_EQ(attr_of(child[1]).size, 0U);
    EXPECT_EQ(count_members(job, {child[4], child[3], child[2], child[0]}), 4);

    ucc_coll_args_t args = args_of(UCC_COLL_TYPE_BARRIER);
    ucc_coll_req_h request;
    EXPECT_INVALID(ucc_collective_init(&args, &request, child[1]), "no member");
    destroy(child);
}

TEST(UccTeam, SplitsOfTwoParentsMayOverlap)
{
    Job job({2});
    const Team parents[] = {job.world(), job.world()};
    Team children[] = {Team(2), Team(2)};

    for (unsigned i = 0; i < 4; i++) {
        ASSERT_EQ(
            ucc_team_create_from_parent(i % 2, 1, parents[i / 2][i % 2], &children[i / 2][i % 2]),
            UCC_OK);
    }
    job.progress_until([&] {
        return ucs_list_is_empty(&job.contexts[0]->running) &&
               ucs_list_is_empty(&job.contexts[1]->running);
    });

    /* The ranks go on with them in opposite orders. */
    ASSERT_EQ(job.await({children[0][0], children[1][0], children[1][1], children[0][1]}), UCC_OK);
    for (const Team &child : children) {
        ASSERT_EQ(child[0]->members[1].team_id, child[1]->by_id.key);
        EXPECT_EQ(count_members(job, child), 2);
    }
}

TEST(UccTeam, ActiveSetsRunWithoutTheOtherMembers)
{
    Job job({6});
    const Team team = job.world();
    int32_t values[] = {10, 11, 12, 13, 14, 15};
    const auto bcast = [&](unsigned rank, uint64_t start, int64_t stride) {
        ucc_coll_args_t args = args_of(UCC_COLL_TYPE_BCAST);
        args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
        args.active_set = {start, stride, 3};
        args.root = 3;
        args.src.info = ints(&values[rank]);
        return args;
    };

    EXPECT_EQ(job.run({team[5], team[3], team[1]},
                      [&](unsigned place) { return bcast(5 - 2 * place, 5, -2); }),
              UCC_OK);
    EXPECT_THAT(values, ElementsAre(10, 13, 12, 13, 14, 13));
    EXPECT_EQ(count_members(job, team), 6);

    ucc_coll_req_h request;
    ucc_coll_args_t wrong[] = {bcast(0, 1, 2), bcast(0, 0, 3), bcast(0, 0, 1)};
    EXPECT_INVALID(ucc_collective_init(&wrong[0], &request, team[0]), "not in the active set");
    EXPECT_INVALID(ucc_collective_init(&wrong[1], &request, team[0]), "outside the team");
    EXPECT_INVALID(ucc_collective_init(&wrong[2], &request, team[0]), "the root, 3,");
}

TEST(UccTeam, ASynchronousOneMovesNothingUntilAllHaveCome)
{
    std::mt19937_64 random(1); /* NOLINT(cert-msc32-c,cert-msc51-cpp) */

    for (const char *nodes : {"aaa", "aab"}) {
        Job job({3, "shm,self", nodes});
        const Team team = job.team({0, 1, 2}, [](unsigned, ucc_team_params_t &params) {
            params.mask |= UCC_TEAM_PARAM_FIELD_SYNC_TYPE;
            params.sync_type = UCC_SYNC_COLLECTIVES;
        });
        int32_t values[] = {7, 0, 0};
        Requests requests(3);

        for (unsigned rank = 0; rank < 3; rank++) {
            ucc_coll_args_t args = args_of(UCC_COLL_TYPE_BCAST);
            args.src.info = ints(&values[rank]);
            EXPECT_THAT(values, ElementsAre(7, 0, 0));
            ASSERT_EQ(uccx_collective_start(&args, team[rank], &requests[rank]), UCC_OK);
            ASSERT_NE(requests[0], nullptr);
            EXPECT_EQ(status_of(requests[0]), UCC_INPROGRESS);
            for (int i = 0; i < 100; i++) {
                job.progress();
            }
        }
        EXPECT_EQ(job.await(Requests{requests[0]}), UCC_OK);
        EXPECT_THAT(values, testing::Each(7));
        EXPECT_EQ(job.await(requests), UCC_OK);
        finalize(requests);
        for (unsigned i = 0; i < 2 * UCC_COLL_KINDS; i++) {
            run_model(job, team, i / 2, i % 2 == 0 ? 40 : 70000, random);
        }
    }
}

TEST(UccTeam, WrongParametersAreRefused)
{
    Job job({2});
    Job alone({1, "self", "", {}, false});
    uint32_t ranks[] = {0, 0, 7, 1};
    ucc_team_params_t params = {};
    ucc_team_h team;
    const auto create = [&] {
        return ucc_team_create_post(job.contexts.data(), 1, &params, &team);
    };

    EXPECT_INVALID(ucc_team_create_post(alone.contexts.data(), 1, &params, &team), "out-of-band");
    EXPECT_REFUSED(ucc_team_create_post(job.contexts.data(), 2, &params, &team),
                   UCC_ERR_NOT_SUPPORTED, "one context");
    params.mask = UCC_TEAM_PARAM_FIELD_OOB;
    EXPECT_INVALID(create(), "req_test");
    params.mask = UCC_TEAM_PARAM_FIELD_EP;
    params.ep = 1;
    EXPECT_INVALID(create(), "ep is 1");
    params.mask = UCC_TEAM_PARAM_FIELD_EP_MAP;
    EXPECT_INVALID(create(), "wrong type");
    params.ep_map.type = UCC_EP_MAP_ARRAY;
    params.ep_map.array = {ranks, sizeof(*ranks)};
    EXPECT_INVALID(create(), "a team of 0");
    params.ep_map.ep_num = 2;
    EXPECT_INVALID(create(), "out of range or taken");
    params.ep_map.array.map = &ranks[1];
    EXPECT_INVALID(create(), "rank 7");
    params.ep_map.array.map = &ranks[3];
    params.ep_map.ep_num = 1;
    EXPECT_INVALID(create(), "leaves out the caller");
}

TEST(UccTeam, MembersMustAgreeOnTheSettings)
{
    Job plain({1, "shm,self", "", {}, false});
    Job tuned({1, "shm,self", "", {{"TL_UCP_TUNE", "@ring"}}, false});
    Channel channel(2);
    Team team(2);
    const LogCapture log;

    for (unsigned rank = 0; rank < 2; rank++) {
        ucc_team_params_t params = {};
        params.mask = UCC_TEAM_PARAM_FIELD_OOB;
        params.oob = channel.oob(rank);
        ASSERT_EQ(ucc_team_create_post((rank == 0 ? plain : tuned).contexts.data(), 1, &params,
                                       &team[rank]),
                  UCC_OK);
    }
    EXPECT_EQ(plain.await(team), UCC_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 2U);
    EXPECT_THAT(log.text(), HasSubstr("differ in UCC_TL_UCP_TUNE"));
    destroy(team);
}

} // namespace
