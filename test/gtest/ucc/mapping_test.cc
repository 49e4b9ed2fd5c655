/* SPDX-License-Identifier: BSD-3-Clause */

/* Mapped memory, and the collectives that are built on it. */
#include <ucc/mapping.h>

#include <sys/mman.h>
#include <sys/uio.h>

using namespace ucc_test;

namespace
{

using NodeMapping = Mapping;

const std::string CHUNK = "TL_UCP_ALLREDUCE_SLIDING_WIN_BUF_SIZE";
const std::string DEPTH = "TL_UCP_ALLREDUCE_SLIDING_WIN_NUM_GET_BUFS";

TEST_P(Mapping, FollowsTheModel)
{
    for (uint32_t size : {1, 2, 3, 5}) {
        start(size, {{CHUNK, std::to_string(50 + below(900))}, {DEPTH, std::to_string(size - 1)}});
        for (Mode mode : {Mode::FLAG, Mode::LOCAL, Mode::GLOBAL}) {
            SCOPED_TRACE(testing::Message() << size << " ranks, mode " << int(mode));
            verify_twice(allreduce(below(size + 1)), mode);
            verify_twice(allreduce(1000 + below(2000), false), mode);
            verify_twice(allreduce(1000 + below(2000), true), mode);
            verify_twice(alltoall(1 + below(500)), mode);
            verify_twice(alltoall(1 + below(500), false, true), mode);
            verify_twice(alltoall(1 + below(500), true), mode);
        }
    }
}

TEST_P(Mapping, HeavyTeams)
{
    for (uint32_t size : {7, 13, 16}) {
        start(size, {{CHUNK, "1K"}});
        verify_twice(allreduce(below(size)), Mode::FLAG);
        verify_twice(allreduce(10000 + below(10000), size == 13), Mode::LOCAL);
        verify_twice(alltoall(1 + below(300)), Mode::GLOBAL);
        verify_twice(alltoall(1 + below(300), true), Mode::FLAG);
    }
}

TEST_P(NodeMapping, HeavyBlocksGoInPieces)
{
    start(2);
    Case test = alltoall((5 << 18) + 1);
    verify(test);
}

TEST_P(Mapping, WindowGivesTheSameBitsEverywhere)
{
    const size_t count = 1001;
    start(3, {{CHUNK, "256"}});
    Case test = allreduce(count);
    std::vector<double> means(count);
    for (ucc_coll_args_t &args : test.args) {
        args.op = UCC_OP_AVG;
        args.src.info.datatype = args.dst.info.datatype = UCC_DT_FLOAT32;
        for (size_t i = 0; i < count; i++) {
            float value = std::uniform_real_distribution<float>(1, 1000)(random);
            static_cast<float *>(args.src.info.buffer)[i] = value;
            means[i] += value / 3.0;
        }
    }

    std::vector<float> first;
    for (int round = 0; round < 2; round++) {
        run(test);
        for (const ucc_coll_args_t &args : test.args) {
            const auto *result = static_cast<const float *>(args.dst.info.buffer);
            first.insert(first.end(), result, result + (first.empty() ? count : 0));
            EXPECT_TRUE(std::equal(first.begin(), first.end(), result));
        }
    }
    for (size_t i = 0; i < count; i++) {
        ASSERT_NEAR(first[i], means[i], 1e-3);
    }
}

TEST_P(Mapping, WindowIsFixedInScratchAndInWorkPerCall)
{
    const size_t count = 1 << 17;
    start(2, {{CHUNK, "8K"}, {DEPTH, "2"}});
    Case small = allreduce(1 << 14), large = allreduce(count);
    verify(small);
    uint64_t scratch = counters(job->contexts[0]).scratch_peak;
    EXPECT_GE(scratch, 16U << 10);

    auto requests = init(large);
    const auto *result = static_cast<const uint32_t *>(large.args[0].dst.info.buffer);
    post(requests);
    for (size_t done = 0, calls = 0; done < count / 2 && calls < 10000000; calls++) {
        size_t before = done;
        job->progress();
        done = std::find(result + done, result + count / 2, UNTOUCHED) - result;
        /* Progress resumes a task at most twice. */
        ASSERT_LE((done - before) * 4, 3 * scratch);
    }
    wait(requests);
    finalize(requests);
    check_and_reset(large);
    EXPECT_EQ(counters(job->contexts[0]).scratch_peak, scratch);
}

TEST_P(Mapping, SelectionTakesThemWhereTheyWin)
{
    start(2, {{"TL_UCP_TUNE", ""}});
    auto choice = [&](ucc_coll_type_t type, size_t bytes, uint64_t flags) {
        ucc_coll_args_t args = args_of(type, flags);
        /* Nothing is posted, so the buffers need not be there. */
        args.src.info = {reinterpret_cast<void *>(1U << 30), bytes, UCC_DT_INT8,
                         UCC_MEMORY_TYPE_HOST};
        args.dst.info = {reinterpret_cast<void *>(2U << 30), bytes, UCC_DT_INT8,
                         UCC_MEMORY_TYPE_HOST};
        const Requests requests = ucc_test::init(team, [&](unsigned) { return args; });
        std::string name = uccx_collective_algorithm(requests.at(0));
        finalize(requests);
        return name;
    };

    const bool apart = GetParam() == "tcp,self";
    const uint64_t mapped = UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS;
    EXPECT_EQ(choice(UCC_COLL_TYPE_ALLREDUCE, 8 << 20, 0) == "sliding_window", apart);
    EXPECT_NE(choice(UCC_COLL_TYPE_ALLREDUCE, 1 << 20, mapped), "sliding_window");
    EXPECT_EQ(choice(UCC_COLL_TYPE_ALLTOALL, 2 << 20, mapped) == "onesided", apart);
    EXPECT_NE(choice(UCC_COLL_TYPE_ALLTOALL, 2 << 20, 0), "onesided");
    EXPECT_NE(choice(UCC_COLL_TYPE_ALLTOALL, 2 << 10, mapped), "onesided");
}

TEST_P(Mapping, KeysAreSentOnce)
{
    start(3);
    for (Mode mode : {Mode::FLAG, Mode::LOCAL, Mode::GLOBAL}) {
        Case test = allreduce(100);
        uccx_counters_t before = counters(job->contexts[0]);
        map(test, mode);
        verify(test);

        /* With no handle, source and destination are a region each. */
        uccx_counters_t first = counters(job->contexts[0]);
        uint64_t keys = mode == Mode::FLAG ? 4 : mode == Mode::LOCAL ? 2 : 0;
        EXPECT_EQ(first.regions_mapped - before.regions_mapped, mode == Mode::FLAG ? 2U : 1U);
        EXPECT_EQ(first.keys_sent - before.keys_sent, keys);
        EXPECT_EQ(first.keys_received - before.keys_received, keys);

        verify(test);
        verify(test);
        uccx_counters_t later = counters(job->contexts[0]);
        EXPECT_EQ(later.regions_mapped, first.regions_mapped);
        EXPECT_EQ(later.keys_sent, first.keys_sent);
        EXPECT_EQ(later.keys_received, first.keys_received);
        EXPECT_EQ(later.regions_reused - first.regions_reused, mode == Mode::FLAG ? 4U : 0U);
    }
}

TEST_P(Mapping, CollectivesInFlightShareANewRegion)
{
    start(3);
    Case test = allreduce(2000), other = allreduce(0);
    map(test, Mode::LOCAL);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        ucc_coll_args_t &front = test.args[rank], &back = other.args[rank];
        front.mask |= UCC_COLL_ARGS_FIELD_TAG;
        front.src.info.count = front.dst.info.count = 1000;
        back = front;
        back.tag = 1;
        back.src.info.buffer = static_cast<uint32_t *>(front.src.info.buffer) + 1000;
        back.dst.info.buffer = static_cast<uint32_t *>(front.dst.info.buffer) + 1000;
    }

    /* The second ends before one rank has even posted the first. */
    auto front = init(test), back = init(other);
    post({front[0], front[1]});
    post(back);
    wait(back);
    post({front[2]});
    wait(front);
    finalize(front);
    finalize(back);
    check_and_reset(test);
}

TEST_P(Mapping, AnAddressThatIsMappedAgainGetsANewKey)
{
    start(2);
    Case test = allreduce(500);
    for (uint64_t round = 1; round <= 10; round++) {
        map(test, Mode::LOCAL);
        verify(test);
        test.handles.clear();
        EXPECT_EQ(counters(job->contexts[0]).keys_received, round);
        EXPECT_EQ(counters(job->contexts[0]).keys_held, 1U);
    }
}

TEST_P(Mapping, ABufferMayComeBackWithOtherPages)
{
    const size_t length = 1 << 16;
    start(2);
    void *place = mmap(nullptr, 2 * length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t count : {length / 8, length / 8, length / 4}) {
        Case test = allreduce(count);
        ASSERT_EQ(mmap(place, 2 * length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                  place);
        ucc_coll_args_t &args = test.args[0];
        void *result = args.dst.info.buffer;
        args.src.info.buffer = memcpy(place, args.src.info.buffer, count * 4);
        args.dst.info.buffer = static_cast<char *>(place) + length;
        run(test);
        memcpy(result, args.dst.info.buffer, count * 4);
        check_and_reset(test);
    }
    munmap(place, 2 * length);
}

TEST_P(NodeMapping, TheCacheIsBounded)
{
    start(2, {{"MEM_MAP_CACHE", "3"}});
    std::deque<Case> tests;
    for (int i = 0; i < 10; i++) {
        verify(tests.emplace_back(allreduce(100)));
    }
    uccx_counters_t after = counters(job->contexts[0]);
    EXPECT_EQ(after.regions_mapped - after.regions_unmapped, 3U);
    EXPECT_LE(after.keys_held, 3U);
    verify(tests.front());
}

TEST_P(NodeMapping, HeavyThousandRegions)
{
    start(2);
    std::deque<Case> tests;
    for (int i = 0; i < 1000; i++) {
        map(tests.emplace_back(alltoall(1 + below(8))), i % 2 ? Mode::LOCAL : Mode::GLOBAL);
    }
    for (int round = 0; round < 2; round++) {
        for (Case &test : tests) {
            verify(test);
        }
        EXPECT_EQ(counters(job->contexts[1]).keys_received, 500U);
        EXPECT_EQ(counters(job->contexts[1]).keys_held, 1000U);
    }

    tests.clear();
    Case last = alltoall(1);
    for (int i = 0; i < 200; i++) {
        verify(last);
    }
    EXPECT_EQ(counters(job->contexts[1]).keys_held, 1U);
}

TEST_P(NodeMapping, AnExportServesBuffersWithNoHandleUntilItsUnmap)
{
    start(2);
    Case test = allreduce(100);
    own_handle(test, 0, Mode::LOCAL);
    verify(test);
    EXPECT_EQ(counters(job->contexts[0]).regions_mapped, 1U);
    test.handles.clear();
    verify(test);
    EXPECT_EQ(counters(job->contexts[0]).regions_mapped, 3U);
}

TEST_P(NodeMapping, SegmentsOfContextsAndTeamsAreMappedFromTheStart)
{
    ranks = 2;
    Case of_context = alltoall(10000), of_team = alltoall(10000);
    ucc_mem_map_t segments[2];
    auto describe = [&](Case &test, unsigned rank) {
        segments[rank] = {test.memory[rank].data(), test.memory[rank].size() * 4};
        return ucc_mem_map_params_t{&segments[rank], 1};
    };

    JobOptions options = {ranks, GetParam(), "", {{"TL_UCP_TUNE", "alltoall:@onesided"}}};
    options.adjust = [&](unsigned rank, ucc_context_params_t &params) {
        params.mask |= UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS;
        params.mem_params = describe(of_context, rank);
    };
    job = std::make_unique<Job>(options);
    team = job->team({0, 1}, [&](unsigned rank, ucc_team_params_t &params) {
        params.mask |= UCC_TEAM_PARAM_FIELD_MEM_PARAMS;
        params.mem_params = describe(of_team, rank);
    });
    verify(of_context);
    verify(of_team);
    destroy(team);

    uccx_counters_t after = counters(job->contexts[0]);
    EXPECT_EQ(after.regions_mapped, 2U);
    EXPECT_EQ(after.regions_reused, 4U);
    EXPECT_EQ(after.regions_unmapped, 1U);
    EXPECT_EQ(after.keys_held, 0U);
}

TEST_P(Mapping, AStaleGlobalHandleIsRefusedBeforeAnyAccess)
{
    start(2);
    Case test = allreduce(100);
    map(test, Mode::GLOBAL);
    verify(test);

    /* Both map anew, and neither tells the other. */
    for (uint32_t rank = 0; rank < ranks; rank++) {
        test.globals[rank][rank] = own_handle(test, rank, Mode::LOCAL).memh;
    }
    LogCapture log;
    run(test, UCC_ERR_INVALID_PARAM);
    EXPECT_TRUE(test.memory == test.initial);
    EXPECT_NE(log.text().find("for another mapping"), std::string::npos) << log.text();
}

TEST_P(NodeMapping, CountsThatDifferAreRefusedBeforeAnyAccess)
{
    start(3);
    Case test = allreduce(100);
    test.args[1].src.info.count = test.args[1].dst.info.count = 99;
    LogCapture log;
    run(test, UCC_ERR_INVALID_PARAM);
    EXPECT_TRUE(test.memory == test.initial);
    EXPECT_NE(log.text().find("bytes for this collective"), std::string::npos) << log.text();
}

TEST_P(NodeMapping, UnmappingWaitsForARunningCollectiveButEndsAPersistentOne)
{
    start(2);
    Case test = allreduce(100);
    map(test, Mode::LOCAL);
    test.add_flags(UCC_COLL_ARGS_FLAG_PERSISTENT);
    auto requests = init(test);
    post(requests);
    test.handles.clear();
    wait(requests);
    check_and_reset(test);

    LogCapture log;
    post(requests);
    wait(requests, UCC_ERR_INVALID_PARAM);
    finalize(requests);
    EXPECT_TRUE(test.memory == test.initial);
    EXPECT_EQ(counters(job->contexts[0]).regions_unmapped, 1U);
}

TEST_P(Mapping, ATimeoutEndsItOnEveryRank)
{
    start(3, {{CHUNK, "64"}});
    Case test = allreduce(30000);
    test.args[0].flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
    test.args[0].timeout = 1e-4;
    LogCapture log;
    run(test, UCC_ERR_TIMED_OUT);
}

/* The window is deep, so that more puts are under way than the failing rank takes in. */
TEST_P(Mapping, AFailureUnmapsTheBuffersThatItMapped)
{
    start(2, {{CHUNK, "4k"}, {"TL_UCP_ALLREDUCE_SLIDING_WIN_NUM_GET_BUFS", "64"}});
    Case test = allreduce(300000);
    const Requests requests = init(test);
    const LogCapture log;
    post(requests);
    job->progress_until([&] { return test.memory[0] != test.initial[0]; });

    ucc_team_break(team[0], UCC_ERR_TIMED_OUT);
    for (unsigned i = 0; i < 100000 && status_of(requests[0]) == UCC_INPROGRESS; i++) {
        ucc_context_progress(job->contexts[0]);
    }
    finalize({requests[0]});

    /* Unmapping cannot stop cross-memory attach. There the peer stops once it has the notice. */
    if (GetParam() == "shm,cma,self") {
        for (const time_t deadline = time(nullptr) + 60;
             team[1]->status == UCC_OK && time(nullptr) < deadline;) {
            ucp_worker_progress(job->contexts[0]->worker);
            ucp_worker_progress(job->contexts[1]->worker);
        }
    }

    /* The peer has not put the end of its slice yet, so it would still write if it could. */
    const Words left = test.memory[0];
    const ucc_coll_buffer_info_t &dst = test.args[0].dst.info;
    EXPECT_EQ(static_cast<const uint32_t *>(dst.buffer)[dst.count - 1], UNTOUCHED);
    EXPECT_LT(job->await(Requests{requests[1]}), UCC_OK);
    finalize({requests[1]});
    for (unsigned i = 0; i < 100; i++) {
        job->progress();
    }

    EXPECT_TRUE(test.memory[0] == left);
    const uccx_counters_t now = counters(job->contexts[0]);
    EXPECT_EQ(now.regions_unmapped, now.regions_mapped);
}

/* An adapter refuses to pin such pages for writing. */
TEST_P(Mapping, ASourceMayBeReadOnly)
{
    constexpr size_t count = 4096, size = count * sizeof(uint32_t);
    void *zeros = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    start(2);
    Case test = allreduce(count);
    const auto *own = static_cast<uint32_t *>(test.args[1].src.info.buffer);
    test.args[0].src.info.buffer = zeros;
    run(test);
    EXPECT_EQ(memcmp(test.args[0].dst.info.buffer, own, size), 0);
    munmap(zeros, size);

    /* A mapping that was made for reading does not serve a destination. */
    const uint64_t mapped = counters(job->contexts[1]).regions_mapped;
    test.args[0].src.info.buffer = test.args[0].dst.info.buffer;
    std::swap(test.args[1].src.info.buffer, test.args[1].dst.info.buffer);
    run(test);
    EXPECT_EQ(counters(job->contexts[1]).regions_mapped, mapped + 1);
    EXPECT_EQ(memcmp(test.args[0].dst.info.buffer, own, size), 0);
}

TEST_P(Mapping, TheLossOfAMemberEndsIt)
{
    start(3);
    Case test = allreduce(1000);
    verify(test);

    Requests requests = init(test);
    finalize({requests.back()});
    requests.pop_back();
    post(requests);
    LogCapture log;
    ASSERT_EQ(ucc_context_destroy(std::exchange(job->contexts[2], nullptr)), UCC_OK);
    wait(requests, UCC_ERR_IO_ERROR);
    finalize(requests);
}

TEST_P(NodeMapping, WrongHandlesAreRefused)
{
    start(2);
    Case test = allreduce(100);
    map(test, Mode::GLOBAL);
    ucc_coll_args_t args = test.args[0];
    std::vector<ucc_mem_map_mem_h> &global = test.globals[0];

    void *unimported = global[1] = test.handles[1].copy();
    expect_refusal(args, UCC_ERR_INVALID_PARAM, "rank 1 was not exported or imported");
    global[1] = global[0];
    expect_refusal(args, UCC_ERR_INVALID_PARAM, "rank 1 was exported by another context");
    free(unimported);

    args.flags &= ~BOTH_GLOBAL;
    give(args, nullptr);
    expect_refusal(args, UCC_ERR_INVALID_PARAM, "rank 0 was not exported or imported");
    give(args, test.handles[1].memh);
    expect_refusal(args, UCC_ERR_INVALID_PARAM, "rank 0 was not exported or imported");

    const Handle too_short(job->contexts[0], args.dst.info.buffer, 399);
    give(args, test.handles[0].memh);
    args.dst_memh.local_memh = too_short.memh;
    expect_refusal(args, UCC_ERR_INVALID_PARAM, "lies outside dst_memh");
    args.coll_type = UCC_COLL_TYPE_BCAST;
    give(args, too_short.memh);
    expect_refusal(args, UCC_ERR_INVALID_PARAM, "lies outside src_memh");
}

/* Callers may set the flag on all ranks, but only the root of these is in place. */
TEST_P(NodeMapping, OtherRanksThanARootInPlaceGiveTheirUsualHandle)
{
    start(2);
    for (const ucc_coll_type_t type :
         {UCC_COLL_TYPE_REDUCE, UCC_COLL_TYPE_GATHER, UCC_COLL_TYPE_SCATTER}) {
        uint32_t at_root[] = {1, 2}, src = 10, dst = 0;
        const Handle of_root(job->contexts[0], at_root, sizeof(at_root));
        const Handle of_src(job->contexts[1], &src, sizeof(src));
        const Handle of_dst(job->contexts[1], &dst, sizeof(dst));
        Args args(2, args_of(type, UCC_COLL_ARGS_FLAG_IN_PLACE));

        args[0].src.info = args[0].dst.info = {at_root, type == UCC_COLL_TYPE_REDUCE ? 1U : 2U,
                                               UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST};
        args[1].src.info = {&src, 1, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST};
        args[1].dst.info = {&dst, 1, UCC_DT_UINT32, UCC_MEMORY_TYPE_HOST};
        give(args[0], of_root.memh);
        give(args[1], of_src.memh);
        args[1].dst_memh.local_memh = of_dst.memh;
        ASSERT_EQ(job->run(team, [&](unsigned rank) { return args[rank]; }), UCC_OK);
        EXPECT_EQ(at_root[0], type == UCC_COLL_TYPE_REDUCE ? 11U : 1U);
        EXPECT_EQ(at_root[1], type == UCC_COLL_TYPE_GATHER ? 10U : 2U);
        EXPECT_EQ(dst, type == UCC_COLL_TYPE_SCATTER ? 2U : 0U);
    }
}

TEST_P(NodeMapping, WrongMappingsAreRefused)
{
    start(1);
    ucc_context_h context = job->contexts[0];
    uint64_t word = 0;
    const Handle good(context, &word, sizeof(word)), empty(context, nullptr, 0);
    ucc_mem_map_t segments[2] = {{nullptr, 8}, {&word, 8}};
    ucc_mem_map_params_t no_address = {segments, 1}, two = {segments, 2};
    ucc_mem_map_mem_h memh = nullptr, in_use = good.memh, copy = good.copy();
    size_t size;
    LogCapture log;

    for (ucc_status_t status :
         {ucc_mem_map(context, UCC_MEM_MAP_MODE_LAST, &two, &size, &memh),
          ucc_mem_map(nullptr, UCC_MEM_MAP_MODE_EXPORT, &two, &size, &memh),
          ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, nullptr, &size, &memh),
          ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &two, &size, &memh),
          ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &no_address, &size, &memh),
          ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, nullptr, nullptr, &memh),
          ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, nullptr, nullptr, &in_use),
          ucc_mem_unmap(&memh), ucc_mem_unmap(&copy)}) {
        EXPECT_EQ(status, UCC_ERR_INVALID_PARAM);
    }
    EXPECT_EQ(log.lines(), 9U) << log.text();

    /* An import overwrites bytes 16 to 47, which bind a handle to its process. */
    for (size_t i = 0; i < good.size; i = i == 15 ? 48 : i + 1) {
        static_cast<char *>(copy)[i] ^= 4;
        ASSERT_EQ(ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, nullptr, nullptr, &copy),
                  UCC_ERR_INVALID_PARAM)
            << i;
        static_cast<char *>(copy)[i] ^= 4;
    }
    free(copy);
}

/* The hosts' memory is in this process, but the helpers reach it only through UCP. */
class Offload : public Mapping
{
  protected:
    void SetUp() override
    {
        uint64_t word = 0;
        iovec span = {&word, sizeof(word)};
        if (process_vm_readv(getpid(), &span, 1, &span, 1, 0) < 0) {
            GTEST_SKIP() << "the kernel refuses cross-memory attach";
        }
    }
};

TEST_P(Offload, HelpersDoAllOfIt)
{
    for (uint32_t size : {1, 3}) {
        start(size, {{CHUNK, "300"}, {"TL_UCP_TUNE", ""}});
        for (Mode mode : {Mode::OFFLOAD_LOCAL, Mode::OFFLOAD_GLOBAL}) {
            verify_twice(allreduce(2), mode);
            verify_twice(allreduce(1000 + below(1000), false), mode);
            verify_twice(allreduce(1000 + below(1000), true), mode);
            verify_twice(alltoall(100), mode);
            verify_twice(alltoall(100, true), mode);
        }
    }
}

TEST_P(Offload, AHelperAndAHostAverageTogether)
{
    start(2, {{"TL_UCP_TUNE", ""}});
    Case test = allreduce(10);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        ucc_coll_args_t &args = test.args[rank];
        give(args, own_handle(test, rank, rank == 0 ? Mode::OFFLOAD_LOCAL : Mode::LOCAL).memh);
        args.op = UCC_OP_AVG;
        args.src.info.datatype = args.dst.info.datatype = UCC_DT_FLOAT32;
        std::fill_n(static_cast<float *>(args.src.info.buffer), 10, rank + 1);
    }
    run(test);
    for (const ucc_coll_args_t &args : test.args) {
        const auto *result = static_cast<const float *>(args.dst.info.buffer);
        EXPECT_EQ(std::count(result, result + 10, 1.5F), 10);
    }
}

TEST_P(Offload, OnlyOneSidedAlgorithmsTouchAHost)
{
    start(2, {{"TL_UCP_TUNE", "allreduce:@ring"}});
    Case reduced = allreduce(100), in_place = alltoall(100, false, true);
    map(reduced, Mode::OFFLOAD_LOCAL);
    map(in_place, Mode::OFFLOAD_LOCAL);
    expect_refusal(reduced.args[0], UCC_ERR_NOT_SUPPORTED, "a host's memory");
    expect_refusal(in_place.args[0], UCC_ERR_NOT_SUPPORTED, "a host's memory");
    reduced.args[0].coll_type = UCC_COLL_TYPE_REDUCE;
    expect_refusal(reduced.args[0], UCC_ERR_NOT_SUPPORTED, "a host's memory");
}

TEST_P(Offload, AHostThatHasUnmappedIsLeftAlone)
{
    start(1);
    Case test = allreduce(100);
    map(test, Mode::OFFLOAD_LOCAL);
    test.handles.pop_front();
    LogCapture log;
    auto requests = init(test);
    post(requests);
    EXPECT_LT(ucc_collective_test(requests[0]), UCC_OK);
    finalize(requests);
    EXPECT_TRUE(test.memory == test.initial);
}

TEST_P(Offload, ThreadsImportAtOnce)
{
    const uint64_t threads = 4, rounds = 25;
    const Job helper({1, GetParam(), "", {}, false, UCC_THREAD_MULTIPLE});
    start(1);
    uint64_t word = 0;
    const Handle exported(job->contexts[0], &word, sizeof(word));

    in_parallel(threads, [&](unsigned) {
        for (uint64_t round = 0; round < rounds; round++) {
            const Handle imported(helper.contexts[0], UCC_MEM_MAP_MODE_IMPORT, exported);
            const Handle attached(helper.contexts[0], UCC_MEM_MAP_MODE_IMPORT_OFFLOAD, exported);
        }
    });
    EXPECT_EQ(counters(helper.contexts[0]).regions_mapped, threads * rounds);
    EXPECT_EQ(counters(helper.contexts[0]).regions_unmapped, threads * rounds);
}

std::string name_of(const testing::TestParamInfo<std::string> &info)
{
    std::string name = info.param;
    std::replace(name.begin(), name.end(), ',', '_');
    return name;
}

INSTANTIATE_TEST_SUITE_P(Ucc, Mapping, testing::Values("shm,cma,self", "mm,self", "tcp,self"),
                         name_of);
INSTANTIATE_TEST_SUITE_P(
    Rc, Mapping,
    testing::ValuesIn(rc_path() != nullptr ? std::vector{"rc_" + std::string(rc_path()) + ",self"}
                                           : std::vector<std::string>()),
    name_of);
INSTANTIATE_TEST_SUITE_P(Ucc, NodeMapping, testing::Values("shm,cma,self"), name_of);
INSTANTIATE_TEST_SUITE_P(Ucc, Offload, testing::Values("shm,cma,self", "tcp,cma,self"), name_of);

} // namespace
