/* SPDX-License-Identifier: BSD-3-Clause */

/* Collectives on device memory, which may differ from rank to rank and from buffer to buffer. */
#include "common/log_capture.h"
#include "cuda/fixture.h"

#include <ucc/model.h>
#include <ucc/scattered.h>

#include <deque>

using namespace cuda_test;
using namespace ucc_test;
using ucp_test::KIB;
using ucp_test::MIB;

namespace
{

class CudaCollectives : public Driver, public testing::TestWithParam<const char *>
{
  public:
    void SetUp() override
    {
        if (context == nullptr) {
            GTEST_SKIP() << "there is no CUDA driver with a device";
        }
    }

    static JobOptions options(unsigned size, const char *chunk)
    {
        return {size, std::string(GetParam()) + ",self,cuda", "", {{"DEVICE_CHUNK", chunk}}};
    }
};

INSTANTIATE_TEST_SUITE_P(Ucc, CudaCollectives, testing::Values("sm", "tcp"),
                         [](const auto &info) { return std::string(info.param); });

/* A model's buffers, moved to other memory. */
class Moved
{
  public:
    /* `type_of` tells by rank, and by whether it is the destination. */
    Moved(Model &model, unsigned size,
          const std::function<ucs_memory_type_t(unsigned, bool)> &type_of)
        : model_(model)
    {
        model.vector_memory = UCC_MEMORY_TYPE_UNKNOWN;
        for (unsigned i = 0; i < 2 * size; i++) {
            memories_.emplace_back(type_of(i / 2, i % 2), host(i));
        }
    }

    ucc_coll_args_t args(unsigned rank, uint64_t flags) const
    {
        ucc_coll_args_t args = model_.args(rank, flags);

        for (auto *side : {&args.src.info, &args.dst.info}) {
            for (unsigned i : {2 * rank, 2 * rank + 1}) {
                if (side->buffer == host(i).data() && side->buffer != nullptr) {
                    side->buffer = memories_[i].bytes;
                }
            }
        }
        return args;
    }

    void upload() const
    {
        for (unsigned i = 0; i < memories_.size(); i++) {
            memories_[i].write(host(i));
        }
    }

    testing::AssertionResult check() const
    {
        for (unsigned i = 0; i < memories_.size(); i++) {
            Memory::copy(host(i).data(), memories_[i].bytes, host(i).size());
        }
        return model_.check();
    }

  private:
    Bytes &host(unsigned index) const
    {
        return model_.buffer(index / 2, index % 2);
    }

    Model &model_;
    std::deque<Memory> memories_;
};

/* Runs it twice, as a persistent collective, with other data each time. */
void run_moved(const Job &job, const Team &team, Model &model, const Moved &moved)
{
    const Requests requests =
        init(team, [&](unsigned rank) { return moved.args(rank, UCC_COLL_ARGS_FLAG_PERSISTENT); });

    for (int run = 0; run < 2; run++) {
        post(requests);
        EXPECT_EQ(job.await(requests), UCC_OK);
        EXPECT_TRUE(moved.check());
        model.refill();
        moved.upload();
    }
    finalize(requests);
}

TEST_P(CudaCollectives, EveryKindOnEveryPairOfTypes)
{
    Job job(options(3, "4M"));
    const Team team = job.world();
    std::mt19937_64 random(1); /* NOLINT(cert-msc32-c,cert-msc51-cpp) */

    for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
        for (unsigned pair = 0; pair < 18; pair++) {
            SCOPED_TRACE(pair);
            Model model(static_cast<ucc_coll_kind_t>(kind), 3, pair % 4 == 0 ? 20 * KIB : 40,
                        random);
            /* First all ranks have the same pair, and then any. */
            const Moved moved(model, 3, [&](unsigned, bool dst) {
                return TYPES[(pair >= 9 ? random() : dst ? pair : pair / 3) % 3];
            });
            run_moved(job, team, model, moved);
        }
    }
}

TEST_P(CudaCollectives, HeavyLargeReductionsGoInChunksOnAllRanks)
{
    Job job(options(3, "64K"));
    const Team team = job.world();
    std::mt19937_64 random(2); /* NOLINT(cert-msc32-c,cert-msc51-cpp) */

    for (ucc_coll_kind_t kind :
         {UCC_COLL_ALLREDUCE, UCC_COLL_REDUCE, UCC_COLL_REDUCE_SCATTER, UCC_COLL_REDUCE_SCATTERV}) {
        const bool whole = kind == UCC_COLL_ALLREDUCE || kind == UCC_COLL_REDUCE;
        for (unsigned on_device : {0b000, 0b001, 0b110, 0b111}) {
            SCOPED_TRACE(on_device);
            Model model(kind, 3, whole ? 900 * KIB : 400 * KIB, random);
            const Moved moved(model, 3, [&](unsigned rank, bool) {
                return (on_device >> rank & 1) != 0 ? DEVICE : HOST;
            });
            reset_counts();
            run_moved(job, team, model, moved);
            EXPECT_EQ(stats().pageable_bytes, 0U);
        }
    }
}

TEST_P(CudaCollectives, BlocksAtAddressesAreMirroredWithoutWhatLiesBetween)
{
    Job job(options(3, "4M"));
    const Team team = job.world();

    for (const ucc_memory_type_t declared : {UCC_MEMORY_TYPE_CUDA, UCC_MEMORY_TYPE_UNKNOWN}) {
        std::deque<Memory> memories;
        const auto allocate = [&] { return memories.emplace_back(DEVICE, 2 * MIB).bytes; };
        Scattered data(3, 1000, allocate, Memory::copy, declared);

        reset_counts();
        for (const ucc_coll_type_t type : DISPLACED) {
            data.run(job, team, type, UCC_COLL_ARGS_FLAG_PERSISTENT);
        }
        data.overlap();
        data.run(job, team, UCC_COLL_TYPE_ALLTOALLV, 0);
        EXPECT_LT(stats().pinned_peak, 2 * MIB);
    }
}

ucc_coll_args_t reduction(const Memory &memory, ucc_reduction_op_t op)
{
    ucc_coll_args_t args = args_of(UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_ARGS_FLAG_IN_PLACE);

    args.dst.info = {memory.bytes, memory.length / sizeof(float), UCC_DT_FLOAT32,
                     UCC_MEMORY_TYPE_CUDA};
    args.op = op;
    return args;
}

Bytes floats(size_t length, float value)
{
    Bytes bytes(length);

    memcpy(bytes.data(), &value, sizeof(value));
    for (size_t done = sizeof(value); done < length; done *= 2) {
        memcpy(&bytes[done], bytes.data(), std::min(done, length - done));
    }
    return bytes;
}

TEST_P(CudaCollectives, HeavyAverageOf256MiBOverlapsItsChunks)
{
    constexpr size_t length = 256 * MIB;
    Job job(options(2, "4M"));
    const Team team = job.world();
    const Memory memories[] = {{DEVICE, length}, {DEVICE, length}};
    const Bytes ones = floats(MIB, 1);
    const Bytes fives = floats(MIB, 5);
    for (size_t offset = 0; offset < length; offset += MIB) {
        memories[0].write(ones, offset);
        memories[1].write(fives, offset);
    }

    const Requests requests =
        init(team, [&](unsigned rank) { return reduction(memories[rank], UCC_OP_AVG); });
    bool overlapped = false;
    post(requests);
    job.progress_until([&] {
        overlapped |= stats().queued[0] > 0 && stats().queued[1] > 0;
        return status_of(requests[0]) != UCC_INPROGRESS;
    });
    EXPECT_EQ(job.await(requests), UCC_OK);
    finalize(requests);

    const Bytes threes = floats(MIB, 3);
    for (size_t offset = 0; offset < 2 * length; offset += MIB) {
        ASSERT_TRUE(ucp_test::same(memories[offset / length].read(offset % length, MIB), threes));
    }
    if (is_double()) {
        EXPECT_TRUE(overlapped);
        EXPECT_EQ(stats().copy_calls[0], 2 * 64U);
        EXPECT_EQ(stats().copy_calls[1], 2 * 64U);
        EXPECT_LE(stats().pinned_peak, 2 * (16 * MIB));
    }
}

TEST_P(CudaCollectives, HeavyAllreduceBetweenEveryPairAt256MiB)
{
    constexpr size_t length = 256 * MIB;
    Job job(options(2, "4M"));
    const Team team = job.world();
    const Bytes given[] = {floats(MIB, 1), floats(MIB, 5)};
    const Bytes sums = floats(MIB, 6);

    /* Both ranks give and take, so the order within a pair makes no difference. */
    for (size_t first = 0; first < std::size(TYPES); first++) {
        for (size_t second = std::max<size_t>(first, 1); second < std::size(TYPES); second++) {
            const Memory memories[] = {{TYPES[first], length}, {TYPES[second], length}};
            for (size_t at = 0; at < 2 * length; at += MIB) {
                memories[at / length].write(given[at / length], at % length);
            }
            ASSERT_EQ(
                job.run(team, [&](unsigned rank) { return reduction(memories[rank], UCC_OP_SUM); }),
                UCC_OK);
            for (size_t at = 0; at < 2 * length; at += MIB) {
                ASSERT_TRUE(ucp_test::same(memories[at / length].read(at % length, MIB), sums))
                    << first << ' ' << second << ' ' << at;
            }
        }
    }
}

TEST_P(CudaCollectives, DriverErrorFailsEveryRank)
{
    NEEDS_DOUBLE();
    for (size_t length : {4 * KIB, MIB}) {
        Job job(options(2, "64K"));
        const Team team = job.world();
        const Memory memories[] = {{DEVICE, Bytes(length)}, {DEVICE, Bytes(length)}};
        LogCapture log;

        const Requests requests =
            init(team, [&](unsigned rank) { return reduction(memories[rank], UCC_OP_SUM); });
        CU(cuda_double_fail)("cuMemcpyAsync", 1, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
        for (ucc_coll_req_h request : requests) {
            ucc_collective_post(request);
        }
        job.await(requests);
        EXPECT_LT(status_of(requests[0]), UCC_OK);
        EXPECT_LT(status_of(requests[1]), UCC_OK);
        EXPECT_NE(log.text().find("cuMemcpyAsync has failed"), std::string::npos) << log.text();
        EXPECT_EQ(stats().queued[0] + stats().queued[1], 0U);
        finalize(requests);
    }
}

TEST_P(CudaCollectives, DeclaredDeviceMemoryNeedsTheTransport)
{
    Job job({1, std::string(GetParam()) + ",self"});
    const Memory memory(DEVICE, 8);
    ucc_coll_args_t args = reduction(memory, UCC_OP_SUM);
    ucc_coll_req_h request = nullptr;
    LogCapture log;

    EXPECT_EQ(ucc_collective_init(&args, &request, job.world()[0]), UCC_ERR_NOT_SUPPORTED);
    EXPECT_NE(log.text().find("cuda_copy"), std::string::npos) << log.text();
}

} // namespace
