/* SPDX-License-Identifier: BSD-3-Clause */

/* Every collective and algorithm against a model, and the reductions against plain arithmetic. */
#include <ucc/model.h>

#include <ucc/reduce/half.h>

#include <cmath>
#include <complex>
#include <list>
#include <set>

using namespace ucc_test;

namespace
{

struct Layout {
    const char *name;
    const char *transports;
    const char *nodes;
};

const Layout layouts[] = {
    {"shm", "sm,self", ""},
    {"tcp", "tcp,self", ""},
    {"nodes", "shm,tcp,self", "aaabbbbcddddeeff"},
    {"mixed", "shm,self", "abacbacabcdabbca"},
};

/* A small segment wraps round often. Teams of an odd size fill it by streaming stores. */
JobOptions options_of(const Layout &layout, unsigned size)
{
    return {size,
            layout.transports,
            layout.nodes,
            {{"SHM_SIZE", "32k"}, {"SHM_STREAM_FROM", size % 2 != 0 ? "0" : "auto"}}};
}

std::string layout_name(const testing::TestParamInfo<Layout> &info)
{
    return info.param.name;
}

/* Runs each algorithm that can run, with blocks of each size, and returns their names. */
std::set<std::string> run_algorithms(const Job &job, const Team &team,
                                     const std::vector<size_t> &sizes, std::mt19937_64 &random)
{
    std::set<std::string> ran;

    for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
        const std::string prefix = std::string(ucc_registry[kind].name) + ":@";
        for (const ucc_alg_t *const *alg = ucc_registry[kind].algs; *alg != nullptr; alg++) {
            job.tune(prefix + (*alg)->name);
            for (const size_t most : sizes) {
                const std::string name = run_model(job, team, kind, most, random);
                ran.insert(prefix + name);
                if (name != (*alg)->name) {
                    break;
                }
            }
        }
    }
    return ran;
}

class UccModel : public testing::TestWithParam<Layout>
{
  protected:
    void run_sizes(unsigned first, unsigned last, const std::vector<size_t> &sizes)
    {
        Job job(options_of(GetParam(), last));

        for (unsigned size = first; size <= last && !HasFailure(); size++) {
            const Team team = job.first(size);
            ran_ = run_algorithms(job, team, sizes, random_);
            destroy(team);
        }
    }

    std::mt19937_64 random_{1};
    std::set<std::string> ran_; /* on the largest team */
};

TEST_P(UccModel, EveryAlgorithmOnSmallTeams)
{
    const std::string layout = GetParam().name;

    run_sizes(1, 5, {8, 200, 12000});
    EXPECT_EQ(ran_.count("allreduce:@shm_sliced"), layout == "shm");
    EXPECT_EQ(ran_.count("alltoall:@shm"), layout == "shm");
    EXPECT_EQ(ran_.count("reduce:@two_level"), *GetParam().nodes != '\0');
    EXPECT_EQ(ran_.count("bcast:@sag_knomial"), 1U);
}

TEST_P(UccModel, EveryAlgorithmOnMiddleTeamsHeavy)
{
    run_sizes(6, 11, {3, 100, 5000});
}

TEST_P(UccModel, EveryAlgorithmOnLargeTeamsHeavy)
{
    run_sizes(12, 16, {3, 2500});
}

TEST_P(UccModel, EveryAlgorithmOnLargeDataHeavy)
{
    run_sizes(3, 3, {1200000});
}

TEST_P(UccModel, DefaultsFromNothingToMuchHeavy)
{
    Job job({7, GetParam().transports, GetParam().nodes});
    const Team team = job.world();

    for (size_t most = 1; most < 300000; most *= 4) {
        for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
            run_model(job, team, kind, most, random_);
        }
    }
}

TEST_P(UccModel, ManyInFlightOnOverlappingTeams)
{
    Job job(options_of(GetParam(), 6));
    const Team teams[] = {job.world(), job.world(), job.team({5, 1, 3, 0})};
    std::list<Model> models;
    std::vector<std::vector<Requests>> by_team(3);
    Requests all;

    for (unsigned i = 0; i < 60; i++) {
        const Team &team = teams[i % 3];
        Model &model = models.emplace_back(static_cast<ucc_coll_kind_t>(random_() % UCC_COLL_KINDS),
                                           team.size(), 1 << random_() % 14, random_);
        by_team[i % 3].push_back(init(team, [&](unsigned rank) { return model.args(rank); }));
    }
    /* Each rank posts everything before the next posts anything, in its own order of teams. */
    for (unsigned rank = 0; rank < 6; rank++) {
        for (unsigned team = 0; team < 3; team++) {
            for (const Requests &requests : by_team[(team + rank) % 3]) {
                if (rank < requests.size()) {
                    post({all.emplace_back(requests[rank])});
                }
            }
        }
        job.progress();
    }
    EXPECT_EQ(job.await(all), UCC_OK);
    for (const Model &model : models) {
        EXPECT_TRUE(model.check());
    }
    finalize(all);
}

TEST_P(UccModel, PersistentCollectivesRunAgain)
{
    Job job(options_of(GetParam(), 5));

    for (const bool ordered : {false, true}) {
        const Team team = job.team({4, 3, 2, 1, 0}, [&](unsigned, ucc_team_params_t &params) {
            params.mask |= ordered ? UCC_TEAM_PARAM_FIELD_ORDERING : 0;
        });
        for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
            Model model(static_cast<ucc_coll_kind_t>(kind), 5, 9000, random_);
            const Requests requests = init(team, [&](unsigned rank) {
                return model.args(rank, UCC_COLL_ARGS_FLAG_PERSISTENT);
            });
            for (unsigned run = 0; run < 3; run++, model.refill()) {
                post_unevenly(job, requests, random_);
                EXPECT_EQ(job.await(requests), UCC_OK);
                EXPECT_TRUE(model.check());
            }
            finalize(requests);
        }
    }
}

TEST_P(UccModel, BarriersWaitForTheLastRank)
{
    Job job(options_of(GetParam(), 7));
    const Team team = job.world();

    for (const ucc_coll_type_t type :
         {UCC_COLL_TYPE_BARRIER, UCC_COLL_TYPE_FANIN, UCC_COLL_TYPE_FANOUT}) {
        for (unsigned late = 0; late < 7; late++) {
            const unsigned root = type == UCC_COLL_TYPE_FANOUT ? late : (late + 3) % 7;
            Requests requests = init(team, [&](unsigned) {
                ucc_coll_args_t args = args_of(type);
                args.root = root;
                return args;
            });
            ucc_coll_req_h at_root = requests[root];

            std::swap(requests[late], requests.back());
            post({requests.begin(), requests.end() - 1});
            for (unsigned i = 0; i < 30; i++) {
                job.progress();
            }
            for (ucc_coll_req_h request : requests) {
                if (type != UCC_COLL_TYPE_FANIN || request == at_root) {
                    EXPECT_GT(status_of(request), UCC_OK) << type << " without " << late;
                }
            }
            post({requests.back()});
            EXPECT_EQ(job.await(requests), UCC_OK);
            finalize(requests);
        }
    }
}

TEST_P(UccModel, FloatingPointAllreduceHasTheSameBitsEverywhereAndAlways)
{
    Job job(options_of(GetParam(), 7));
    const Team team = job.world();
    const size_t count = 1001;
    auto src = rough_floats(7, count, random_);

    for (const ucc_alg_t *const *alg = ucc_registry[UCC_COLL_ALLREDUCE].algs; *alg; alg++) {
        std::vector<std::vector<float>> dst(3 * 7, std::vector<float>(count));

        job.tune(std::string("@") + (*alg)->name);
        for (size_t run = 0; run < 3; run++) {
            const Requests requests = init(team, [&](unsigned rank) {
                ucc_coll_args_t args = args_of(UCC_COLL_TYPE_ALLREDUCE);
                args.src.info = {src[rank].data(), count, UCC_DT_FLOAT32, UCC_MEMORY_TYPE_HOST};
                args.dst.info = args.src.info;
                args.dst.info.buffer = dst[run * 7 + rank].data();
                return args;
            });
            post_unevenly(job, requests, random_);
            EXPECT_EQ(job.await(requests), UCC_OK);
            finalize(requests);
        }
        for (const std::vector<float> &result : dst) {
            EXPECT_EQ(result, dst[0]) << (*alg)->name;
        }
        double sum = 0;
        for (const std::vector<float> &values : src) {
            sum += values.back();
        }
        EXPECT_NEAR(dst[0].back(), sum, 1e7) << (*alg)->name;
    }
}

INSTANTIATE_TEST_SUITE_P(, UccModel, testing::ValuesIn(layouts), layout_name);

TEST(UccRadix, OthersGiveTheSameResultsHeavy)
{
    std::mt19937_64 random(2);

    for (const char *radix : {"2", "3", "16"}) {
        Job job({10, "shm,self", "abcdefghij", {{"TL_UCP_KN_RADIX", radix}}});
        job.tune("@knomial");
        for (const unsigned size : {4, 8, 9, 10}) {
            const Team team = job.first(size);
            for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
                run_model(job, team, kind, 100, random);
            }
        }
    }
}

/* ---- Reductions ---- */

template <typename T> T integer_result(ucc_reduction_op_t op, T a, T b)
{
    const auto x = static_cast<__uint128_t>(a);
    const auto y = static_cast<__uint128_t>(b);
    const __uint128_t results[] = {x + y,  x * y,    a > b ? x : y, a < b ? x : y, a && b,
                                   a || b, !a != !b, x & y,         x | y,         x ^ y};

    return static_cast<T>(results[op]);
}

template <typename T> T real_result(ucc_reduction_op_t op, T a, T b)
{
    const T results[] = {a + b, a * b, a > b ? a : b, a < b ? a : b};

    return results[op];
}

template <typename T> T complex_result(ucc_reduction_op_t op, T a, T b)
{
    return op == UCC_OP_SUM ? a + b : a * b;
}

class UccKernels : public testing::TestWithParam<ucc_simd_t>
{
  protected:
    void SetUp() override
    {
        if (GetParam() != UCC_SIMD_PORTABLE &&
            kernels_ == ucc_kernels_select(static_cast<ucc_simd_t>(GetParam() - 1))) {
            GTEST_SKIP() << "the processor does not have these instructions";
        }
    }

    /* The first `ops` operations are right, at an odd address. No others exist but the average. */
    template <typename T, typename Make>
    void check(ucc_datatype_t datatype, int ops, T (*model)(ucc_reduction_op_t, T, T), Make make)
    {
        const size_t count = 67 + random_() % 64;
        std::vector<T> a(count);
        std::vector<T> b(count);
        std::vector<T> got(count);
        std::vector<char> odd(1 + count * sizeof(T));
        ucc_reducer_t reducer;

        ASSERT_EQ(ucc_dt_size(datatype), sizeof(T));
        std::generate(a.begin(), a.end(), make);
        std::generate(b.begin(), b.end(), make);
        for (int i = 0; i < UCC_OP_AVG; i++) {
            const auto op = static_cast<ucc_reduction_op_t>(i);
            ASSERT_EQ(ucc_reducer_init(&reducer, kernels_, datatype, op),
                      i < ops ? UCC_OK : UCC_ERR_NOT_SUPPORTED);
            if (i < ops) {
                memcpy(&odd[1], a.data(), odd.size() - 1);
                ucc_reduce(&reducer, &odd[1], &odd[1], b.data(), odd.size() - 1);
                memcpy(static_cast<void *>(got.data()), &odd[1], odd.size() - 1);
                for (size_t k = 0; k < count; k++) {
                    ASSERT_TRUE(got[k] == model(op, a[k], b[k])) << datatype << ", op " << op;
                }
            }
        }
    }

    template <typename T> void check_integers(ucc_datatype_t datatype)
    {
        check<T>(datatype, UCC_OP_MAXLOC, integer_result<T>, [this] {
            const __uint128_t bits = static_cast<__uint128_t>(random_()) << 64 | random_();
            return static_cast<T>(random_() % 3 == 0 ? 0 : bits << random_() % (8 * sizeof(T)));
        });
    }

    /* Products of these are exact. */
    float quarters()
    {
        return static_cast<float>(random_() % 2001) / 4 - 250;
    }

    template <typename T> void check_reals(ucc_datatype_t real, ucc_datatype_t complex)
    {
        check<T>(real, UCC_OP_LAND, real_result<T>, [this] { return quarters(); });
        check<std::complex<T>>(complex, UCC_OP_MAX, complex_result<std::complex<T>>,
                               [this] { return std::complex<T>(quarters(), quarters()); });
    }

    template <float (*widen)(uint16_t), uint16_t (*narrow)(float)>
    void check_halves(ucc_datatype_t datatype)
    {
        for (unsigned i = 0; i < 20; i++) {
            check<uint16_t>(
                datatype, UCC_OP_LAND,
                [](ucc_reduction_op_t op, uint16_t a, uint16_t b) {
                    return narrow(real_result(op, widen(a), widen(b)));
                },
                [this] { return 1 + random_() % 0x7bff + random_() % 2 * 0x8000; });
        }
    }

    const ucc_kernels_t *kernels_ = ucc_kernels_select(GetParam());
    std::mt19937_64 random_{3};
};

TEST_P(UccKernels, Integers)
{
    check_integers<int8_t>(UCC_DT_INT8);
    check_integers<int16_t>(UCC_DT_INT16);
    check_integers<int32_t>(UCC_DT_INT32);
    check_integers<int64_t>(UCC_DT_INT64);
    check_integers<__int128_t>(UCC_DT_INT128);
    check_integers<uint8_t>(UCC_DT_UINT8);
    check_integers<uint16_t>(UCC_DT_UINT16);
    check_integers<uint32_t>(UCC_DT_UINT32);
    check_integers<uint64_t>(UCC_DT_UINT64);
    check_integers<__uint128_t>(UCC_DT_UINT128);
}

TEST_P(UccKernels, FloatingPoint)
{
    check_reals<float>(UCC_DT_FLOAT32, UCC_DT_FLOAT32_COMPLEX);
    check_reals<double>(UCC_DT_FLOAT64, UCC_DT_FLOAT64_COMPLEX);
    check_reals<long double>(UCC_DT_FLOAT128, UCC_DT_FLOAT128_COMPLEX);
    check_halves<ucc_float16_widen, ucc_float16_narrow>(UCC_DT_FLOAT16);
    check_halves<ucc_bfloat16_widen, ucc_bfloat16_narrow>(UCC_DT_BFLOAT16);
}

INSTANTIATE_TEST_SUITE_P(, UccKernels,
                         testing::Values(UCC_SIMD_PORTABLE, UCC_SIMD_AVX2, UCC_SIMD_AVX512));

TEST(UccHalves, RoundToTheNearestAndTiesToEven)
{
    for (uint16_t bits = 0; bits < 0x7bff; bits++) {
        const int exponent = bits >> 10;
        const float value = ucc_float16_widen(bits);
        const float middle = (value + ucc_float16_widen(bits + 1)) / 2;

        ASSERT_EQ(value,
                  std::ldexp(static_cast<float>(exponent != 0 ? bits % 1024 + 1024 : 2 * bits),
                             exponent - 25));
        ASSERT_EQ(ucc_float16_narrow(-value), bits | 0x8000);
        ASSERT_EQ(ucc_float16_narrow(middle), bits + bits % 2);
        ASSERT_EQ(ucc_float16_narrow(std::nextafter(middle, 0.0F)), bits);
    }
    EXPECT_EQ(ucc_float16_narrow(65520), 0x7c00);
    EXPECT_TRUE(std::isnan(ucc_float16_widen(ucc_float16_narrow(NAN))));
    EXPECT_EQ(ucc_bfloat16_narrow(1 + 0x1p-8F), 0x3f80);
    EXPECT_EQ(ucc_bfloat16_narrow(1 + 0x3p-8F), 0x3f82);
    EXPECT_TRUE(std::isnan(ucc_bfloat16_widen(ucc_bfloat16_narrow(ucc_float_of_bits(0x7f800001)))));
}

template <typename T>
void check_average(Job &job, const Team &team, ucc_datatype_t datatype, std::vector<T> values,
                   T mean)
{
    EXPECT_EQ(job.run(team,
                      [&](unsigned rank) {
                          ucc_coll_args_t args =
                              args_of(UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_ARGS_FLAG_IN_PLACE);
                          args.dst.info = {&values[rank], 1, datatype, UCC_MEMORY_TYPE_HOST};
                          args.op = UCC_OP_AVG;
                          return args;
                      }),
              UCC_OK);
    EXPECT_TRUE(values == std::vector<T>(3, mean)) << datatype;
}

TEST(UccAverage, DividesTheSumOfAnyDatatype)
{
    Job job({3});
    const Team team = job.world();

    check_average<int8_t>(job, team, UCC_DT_INT8, {-9, 1, -2}, -3);
    check_average<uint64_t>(job, team, UCC_DT_UINT64, {1ULL << 63, 0, 1ULL << 62}, 1ULL << 62);
    check_average<__int128_t>(job, team, UCC_DT_INT128, {-9, 1, -1}, -3);
    check_average<uint16_t>(job, team, UCC_DT_FLOAT16, {0x3c00, 0x3c00, 0x4400}, 0x4000);
    check_average<uint16_t>(job, team, UCC_DT_BFLOAT16, {0x3f80, 0x3f80, 0x4080}, 0x4000);
    check_average<float>(job, team, UCC_DT_FLOAT32, {1, 2, 4.5}, 2.5);
    check_average<long double>(job, team, UCC_DT_FLOAT128, {1, 2, 4.5}, 2.5);
    check_average<std::complex<double>>(job, team, UCC_DT_FLOAT64_COMPLEX, {{1, 3}, {2, 3}, {6, 0}},
                                        {3, 2});
}

TEST(UccRecall, OnlyTheSameArgumentsGetTheSamePlan)
{
    Job job({2});
    const Team team = job.world();
    int32_t in[2][2];
    int32_t out[2][2][2];
    int calls = 0;

    /* Each setting comes up twice in a row and again later, after others have displaced it. */
    for (int round = 0; round < 64; round++) {
        const bool sums = round & 2;
        const bool calls_back = round % 3 == 0;
        const int place = round >> 2 & 1;
        const ucc_count_t count = 1 + (round >> 3 & 1);

        memset(out, 0, sizeof(out));
        calls = 0;
        auto args = [&](unsigned rank) {
            ucc_coll_args_t result = args_of(UCC_COLL_TYPE_ALLREDUCE);
            in[rank][0] = in[rank][1] = round + static_cast<int>(rank);
            result.src.info = {in[rank], count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
            result.dst.info = {out[rank][place], count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
            result.op = sums ? UCC_OP_SUM : UCC_OP_MAX;
            result.mask |= calls_back ? UCC_COLL_ARGS_FIELD_CB : 0;
            result.cb = {[](void *counter, ucc_status_t) { ++*static_cast<int *>(counter); },
                         &calls};
            return result;
        };
        ASSERT_EQ(job.run(team, args), UCC_OK);

        const int expected = sums ? 2 * round + 1 : round + 1;
        EXPECT_EQ(calls, calls_back ? 2 : 0);
        for (const auto &rank : out) {
            EXPECT_EQ(rank[place][0], expected) << round;
            EXPECT_EQ(rank[place][1], count == 2 ? expected : 0) << round;
            EXPECT_EQ(rank[!place][0], 0) << round;
        }
    }
    EXPECT_EQ(team[0]->task_cache.oldest, 32U);
}

} // namespace
