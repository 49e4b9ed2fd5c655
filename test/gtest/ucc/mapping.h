/* SPDX-License-Identifier: BSD-3-Clause */

/* A fixture for one-sided collectives: their buffers, the ways to map them, and the results. */
#ifndef TEST_UCC_MAPPING_H
#define TEST_UCC_MAPPING_H

#include <ucc/job.h>

#include <common/log_capture.h>

#include <array>
#include <deque>
#include <random>

namespace ucc_test
{

using Settings = std::map<std::string, std::string>;
using Words = std::vector<uint32_t>;
using Args = std::vector<ucc_coll_args_t>;

constexpr uint32_t UNTOUCHED = 0xdeadbeef;
constexpr uint64_t BOTH_HANDLES =
    UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH | UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
constexpr uint64_t BOTH_GLOBAL =
    UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL | UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL;

enum class Mode {
    FLAG,
    LOCAL,
    GLOBAL,
    OFFLOAD_LOCAL,
    OFFLOAD_GLOBAL
};

inline uccx_counters_t counters(ucc_context_h context)
{
    uccx_counters_t result;
    EXPECT_EQ(uccx_counters_read(context, &result, sizeof(result)), UCC_OK);
    return result;
}

struct Handle {
    Handle(ucc_context_h context, void *address, size_t length)
    {
        ucc_mem_map_t segment = {address, length};
        ucc_mem_map_params_t params = {&segment, 1};
        EXPECT_EQ(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &params, &size, &memh), UCC_OK);
    }

    Handle(ucc_context_h context, ucc_mem_map_mode_t mode, const Handle &original)
        : memh(mode == UCC_MEM_MAP_MODE_EXPORT_OFFLOAD ? original.memh : original.copy()),
          size(original.size)
    {
        EXPECT_EQ(ucc_mem_map(context, mode, nullptr, &size, &memh), UCC_OK);
    }

    Handle(const Handle &) = delete;

    ~Handle()
    {
        EXPECT_EQ(ucc_mem_unmap(&memh), UCC_OK);
        EXPECT_EQ(memh, nullptr);
    }

    void *copy() const
    {
        return memcpy(malloc(size), memh, size);
    }

    ucc_mem_map_mem_h memh = nullptr;
    size_t size = 0;
};

/* One collective of every rank. A rank's buffers are parts of its one block of memory. */
struct Case {
    Case(ucc_coll_type_t type, uint32_t ranks) : memory(ranks), args(ranks), arrays(ranks)
    {
        for (ucc_coll_args_t &each : args) {
            each.mask = UCC_COLL_ARGS_FIELD_FLAGS;
            each.flags = UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS;
            each.coll_type = type;
            each.op = UCC_OP_SUM;
        }
    }

    void add_flags(uint64_t flags)
    {
        for (ucc_coll_args_t &each : args) {
            each.flags |= flags;
        }
    }

    std::vector<Words> memory;
    std::vector<Words> initial;
    std::vector<Words> expected;
    Args args;
    std::vector<std::array<Words, 4>> arrays; /* counts and displacements, of src and of dst */
    std::deque<Handle> handles;
    std::deque<std::vector<ucc_mem_map_mem_h>> globals;
};

class Mapping : public testing::TestWithParam<std::string>
{
  protected:
    void start(uint32_t size, Settings settings = {})
    {
        settings.emplace("TL_UCP_TUNE",
                         "allreduce:@sliding_window#alltoall:@onesided#alltoallv:@onesided");
        job.reset();
        job = std::make_unique<Job>(JobOptions{size, GetParam(), "", settings});
        team = job->world();
        ranks = size;
    }

    size_t below(size_t limit)
    {
        return random() % limit;
    }

    /* Source and destination lie at offsets that differ from rank to rank. */
    std::pair<size_t, size_t> lay_out(Case &test, uint32_t rank, size_t src, size_t dst,
                                      bool in_place)
    {
        size_t src_at = below(5), dst_at = in_place ? src_at : src_at + src + below(5);
        test.memory[rank].assign(dst_at + dst + 3, UNTOUCHED);
        std::generate_n(test.memory[rank].begin() + src_at, src, std::ref(random));
        test.args[rank].src.info = {&test.memory[rank][src_at], src, UCC_DT_UINT32,
                                    UCC_MEMORY_TYPE_HOST};
        test.args[rank].dst.info = {&test.memory[rank][dst_at], dst, UCC_DT_UINT32,
                                    UCC_MEMORY_TYPE_HOST};
        test.args[rank].flags |= in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0;
        return {src_at, dst_at};
    }

    Case allreduce(size_t count, bool in_place = false)
    {
        Case test(UCC_COLL_TYPE_ALLREDUCE, ranks);
        std::vector<size_t> dst_at;
        Words sums(count);
        for (uint32_t rank = 0; rank < ranks; rank++) {
            auto [src, dst] = lay_out(test, rank, count, count, in_place);
            std::transform(sums.begin(), sums.end(), &test.memory[rank][src], sums.begin(),
                           std::plus<>());
            dst_at.push_back(dst);
        }

        test.expected = test.initial = test.memory;
        for (uint32_t rank = 0; rank < ranks; rank++) {
            std::copy(sums.begin(), sums.end(), &test.expected[rank][dst_at[rank]]);
        }
        return test;
    }

    /* A vector has blocks of up to `count`, some empty, in reverse order and with gaps. */
    Case alltoall(size_t count, bool vector = false, bool in_place = false)
    {
        Case test(vector ? UCC_COLL_TYPE_ALLTOALLV : UCC_COLL_TYPE_ALLTOALL, ranks);
        std::vector<std::pair<size_t, size_t>> at;
        for (uint32_t rank = 0; rank < ranks; rank++) {
            at.push_back(lay_out(test, rank, count * ranks, count * ranks, in_place));
            test.arrays[rank].fill(Words(ranks));
        }

        test.expected = test.initial = test.memory;
        for (uint32_t from = 0; from < ranks; from++) {
            for (uint32_t to = 0; to < ranks; to++) {
                size_t length = !vector ? count : below(4) == 0 ? 0 : below(count + 1);
                size_t src = (vector ? ranks - 1 - to : to) * count;
                size_t dst = from * count + below(count - length + 1);
                test.arrays[from][0][to] = test.arrays[to][2][from] = length;
                test.arrays[from][1][to] = src;
                test.arrays[to][3][from] = dst;
                std::copy_n(&test.memory[from][at[from].first + src], length,
                            &test.expected[to][at[to].second + dst]);
            }
        }
        for (uint32_t rank = 0; vector && rank < ranks; rank++) {
            describe_vector(test.args[rank].src.info_v, &test.arrays[rank][0]);
            describe_vector(test.args[rank].dst.info_v, &test.arrays[rank][2]);
        }
        return test;
    }

    static void describe_vector(ucc_coll_buffer_info_v_t &info, Words *arrays)
    {
        info = {info.buffer, reinterpret_cast<ucc_count_t *>(arrays[0].data()),
                reinterpret_cast<ucc_aint_t *>(arrays[1].data()), UCC_DT_UINT32,
                UCC_MEMORY_TYPE_HOST};
    }

    const Handle &own_handle(Case &test, uint32_t rank, Mode mode)
    {
        Words &memory = test.memory[rank];
        if (mode < Mode::OFFLOAD_LOCAL) {
            return test.handles.emplace_back(job->contexts[rank], memory.data(), memory.size() * 4);
        }

        if (hosts == nullptr) {
            hosts = std::make_unique<Job>(JobOptions{1, "cma,self"});
        }
        const Handle &exported =
            test.handles.emplace_back(hosts->contexts[0], memory.data(), memory.size() * 4);
        return test.handles.emplace_back(job->contexts[rank],
                                         mode == Mode::OFFLOAD_LOCAL
                                             ? UCC_MEM_MAP_MODE_IMPORT_OFFLOAD
                                             : UCC_MEM_MAP_MODE_EXPORT_OFFLOAD,
                                         exported);
    }

    static void give(ucc_coll_args_t &args, void *memh)
    {
        args.mask |= BOTH_HANDLES;
        args.src_memh.local_memh = args.dst_memh.local_memh = memh;
    }

    void map(Case &test, Mode mode)
    {
        std::vector<const Handle *> own;
        for (uint32_t rank = 0; mode != Mode::FLAG && rank < ranks; rank++) {
            own.push_back(&own_handle(test, rank, mode));
            give(test.args[rank], own.back()->memh);
        }
        if (mode != Mode::GLOBAL && mode != Mode::OFFLOAD_GLOBAL) {
            return;
        }

        test.add_flags(BOTH_GLOBAL);
        for (uint32_t rank = 0; rank < ranks; rank++) {
            auto &global = test.globals.emplace_back();
            for (const Handle *handle : own) {
                global.push_back(
                    test.handles.emplace_back(job->contexts[rank], UCC_MEM_MAP_MODE_IMPORT, *handle)
                        .memh);
            }
            give(test.args[rank], global.data());
        }
    }

    Requests init(const Case &test) const
    {
        return ucc_test::init(team, [&](unsigned rank) { return test.args[rank]; });
    }

    /* All have to end alike. */
    void wait(const Requests &requests, ucc_status_t status = UCC_OK) const
    {
        for (ucc_coll_req_h request : requests) {
            EXPECT_EQ(job->await(Requests{request}), status);
        }
    }

    void run(Case &test, ucc_status_t status = UCC_OK)
    {
        auto requests = init(test);
        post(requests);
        wait(requests, status);
        finalize(requests);
    }

    static void check_and_reset(Case &test)
    {
        EXPECT_TRUE(test.memory == test.expected);
        for (size_t rank = 0; rank < test.memory.size(); rank++) {
            std::copy(test.initial[rank].begin(), test.initial[rank].end(),
                      test.memory[rank].begin());
        }
    }

    void verify(Case &test)
    {
        run(test);
        check_and_reset(test);
    }

    void verify_twice(Case test, Mode mode)
    {
        map(test, mode);
        test.add_flags(UCC_COLL_ARGS_FLAG_PERSISTENT);
        auto requests = init(test);
        for (int round = 0; round < 2; round++) {
            post(requests);
            wait(requests);
            check_and_reset(test);
        }
        finalize(requests);
    }

    void expect_refusal(ucc_coll_args_t args, ucc_status_t status, const std::string &text)
    {
        LogCapture log;
        ucc_coll_req_h request;
        EXPECT_EQ(ucc_collective_init(&args, &request, team[0]), status) << text;
        EXPECT_NE(log.text().find(text), std::string::npos) << log.text();
        EXPECT_EQ(log.lines(), 1U) << log.text();
    }

    std::mt19937 random{20240229};
    std::unique_ptr<Job> hosts; /* whose context is never progressed */
    std::unique_ptr<Job> job;
    Team team;
    uint32_t ranks = 0;
};

} // namespace ucc_test

#endif
