/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Counting the cache lines of the shared segment that each rank reads and writes, on made-up nodes.
 *
 * The library runs as it is. The segment's pages are protected, so each access faults; the handler
 * notes its line, and lets that one instruction through by single-stepping it. Ranks take turns in
 * one thread. Prefetches do not fault, and an access that straddles two lines counts for the first.
 *
 * The tests print their counts. LINES_RANKS, as in "16 32 64 128", sets the sizes of the teams.
 */
#include <ucc/interpose.h>
#include <ucc/job.h>

#include <ucc/coll/shm/segment.h>

#include <cmath>
#include <csignal>
#include <iterator>
#include <set>
#include <sstream>
#include <sys/mman.h>
#include <unistd.h>

using namespace ucc_test;

namespace
{

struct Access {
    uint32_t rank;
    bool writes;
    size_t line; /* from the start of the pool */
};

/* What the signal handlers work on. The log has its room beforehand. */
struct {
    char *base;
    size_t length;
    size_t page;
    uint32_t rank;
    std::vector<char *> open_pages;
    std::vector<Access> log;
} trace;

#ifdef __x86_64__
constexpr bool CAN_TRACE = true;
constexpr greg_t TRAP_FLAG = 1 << 8;
constexpr greg_t FAULT_BY_WRITE = 1 << 1;

void on_fault(int, siginfo_t *info, void *context)
{
    greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    const size_t offset =
        reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(trace.base);

    if (offset >= trace.length || trace.log.size() == trace.log.capacity()) {
        abort();
    }
    trace.log.push_back(
        {trace.rank, (registers[REG_ERR] & FAULT_BY_WRITE) != 0, offset / UCS_CACHE_LINE});
    trace.open_pages.push_back(trace.base + offset / trace.page * trace.page);
    mprotect(trace.open_pages.back(), trace.page, PROT_READ | PROT_WRITE);
    registers[REG_EFL] |= TRAP_FLAG;
}

void on_step(int, siginfo_t *, void *context)
{
    for (char *page : trace.open_pages) {
        mprotect(page, trace.page, PROT_NONE);
    }
    trace.open_pages.clear();
    static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}
#else
constexpr bool CAN_TRACE = false;
constexpr void (*on_fault)(int, siginfo_t *, void *) = nullptr;
constexpr void (*on_step)(int, siginfo_t *, void *) = nullptr;
#endif

void run_traced(const std::function<void()> &work)
{
    struct sigaction action = {};
    struct sigaction before[2];

    trace.page = getpagesize();
    trace.open_pages.reserve(8);
    trace.log.clear();
    trace.log.reserve(1 << 20);
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = on_fault;
    sigaction(SIGSEGV, &action, &before[0]);
    action.sa_sigaction = on_step;
    sigaction(SIGTRAP, &action, &before[1]);
    ASSERT_EQ(mprotect(trace.base, trace.length, PROT_NONE), 0);
    work();
    mprotect(trace.base, trace.length, PROT_READ | PROT_WRITE);
    sigaction(SIGSEGV, &before[0], nullptr);
    sigaction(SIGTRAP, &before[1], nullptr);
}

struct Counts {
    size_t read = 0;     /* of other ranks' lines, by the rank that reads the most */
    size_t written = 0;  /* by the rank that writes the most */
    size_t readers = 0;  /* of the line that has the most */
    size_t crossing = 0; /* lines read from the other socket, summed over the ranks */
};

struct Case {
    ucc_coll_type_t type;
    size_t block;
};

/* A ring this small has 8 headers, so flow control polls the readers in every eighth round. */
constexpr unsigned HEADERS = 8;

class Node
{
  public:
    /* Ranks go round the sockets. With two, each has NUMA nodes of 32 cores and caches of 8. */
    Node(unsigned size, unsigned sockets) : sockets_(sockets), job_(options(size, sockets))
    {
        unsigned mappings = 0;

        shared_mappings = &mappings;
        team_ = job_.world();
        shared_mappings = nullptr;

        const ucc_segment_t *segment = team_[0]->all.segment;
        part_size_ = reinterpret_cast<char *>(segment->parts[1].ctrl) - segment->base;
        trace.base = segment->base;
        trace.length = size * part_size_;
    }

    /* The leader's mapping has to outlive the others' use of it. */
    ~Node()
    {
        std::reverse(job_.contexts.begin(), job_.contexts.end());
    }

    /* Of a call in which flow control polls. The root is the last rank, which leads no domain. */
    Counts count(const Case &what, const std::string &rules = "")
    {
        const uint64_t &position = team_[0]->all.segment->position;
        const uint64_t start = position;

        job_.tune("");
        run({UCC_COLL_TYPE_BARRIER, 0});
        job_.tune(rules);
        for (unsigned i = 0; i < HEADERS && position < start + HEADERS; i++) {
            run(what);
        }
        run_traced([&] { run(what); });
        return summarise();
    }

  private:
    static JobOptions options(unsigned size, unsigned sockets)
    {
        std::vector<std::string> places(size, "0.0.0");

        for (unsigned rank = 0; rank < size && sockets > 1; rank++) {
            const unsigned core = rank / sockets;
            places[rank] = std::to_string(rank % sockets) + "." + std::to_string(core / 32) + "." +
                           std::to_string(core / 8);
        }
        return placed(places, "16k");
    }

    /* With a callback, a rank does not spin. */
    void run(const Case &what)
    {
        const size_t size = team_.size();
        const bool src_blocks = what.type & (UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_SCATTER |
                                             UCC_COLL_TYPE_REDUCE_SCATTER);
        const bool dst_blocks =
            what.type & (UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_ALLGATHER);
        std::vector<uint64_t> src(size * size * what.block / 8);
        std::vector<uint64_t> dst(src.size());
        const Requests requests = init(team_, [&](unsigned rank) {
            ucc_coll_args_t args = args_of(what.type);
            const size_t count = what.block / 8;
            args.mask |= UCC_COLL_ARGS_FIELD_CB;
            args.cb = {[](void *, ucc_status_t) {}, nullptr};
            args.root = size - 1;
            args.src.info = {src.data() + rank * size * count, src_blocks ? size * count : count,
                             UCC_DT_UINT64, UCC_MEMORY_TYPE_HOST};
            args.dst.info = {dst.data() + rank * size * count, dst_blocks ? size * count : count,
                             UCC_DT_UINT64, UCC_MEMORY_TYPE_HOST};
            return args;
        });

        for (trace.rank = 0; trace.rank < size; trace.rank++) {
            post({requests[trace.rank]});
        }
        for (unsigned pass = 0; pass < 100; pass++) {
            for (trace.rank = 0; trace.rank < size; trace.rank++) {
                ucc_tasks_resume(job_.contexts[trace.rank]);
            }
        }
        for (ucc_coll_req_h request : requests) {
            ASSERT_EQ(status_of(request), UCC_OK);
        }
        finalize(requests);
    }

    Counts summarise() const
    {
        std::set<std::tuple<uint32_t, bool, size_t>> seen;
        std::map<size_t, size_t> read;
        std::map<size_t, size_t> written;
        std::map<size_t, size_t> readers;
        Counts counts;

        for (const Access &access : trace.log) {
            const size_t owner = access.line * UCS_CACHE_LINE / part_size_;
            if (!seen.insert({access.rank, access.writes, access.line}).second) {
                continue;
            }
            if (access.writes) {
                EXPECT_EQ(owner, access.rank);
                counts.written = std::max(counts.written, ++written[access.rank]);
            } else if (owner != access.rank) {
                counts.read = std::max(counts.read, ++read[access.rank]);
                counts.readers = std::max(counts.readers, ++readers[access.line]);
                counts.crossing += owner % sockets_ != access.rank % sockets_;
            }
        }
        return counts;
    }

    unsigned sockets_;
    Job job_;
    Team team_;
    size_t part_size_;
};

class UccLines : public testing::Test
{
  protected:
    void SetUp() override
    {
        if (!CAN_TRACE) {
            GTEST_SKIP() << "single-stepping is written for x86-64";
        }
    }

    static std::vector<unsigned> sizes(const char *usual)
    {
        std::istringstream list(getenv("LINES_RANKS") != nullptr ? getenv("LINES_RANKS") : usual);

        return {std::istream_iterator<unsigned>(list), {}};
    }

    static Counts count(Node &node, unsigned size, const Case &what, const std::string &rules = "")
    {
        const Counts counts = node.count(what, rules);

        printf(
            "%3u ranks, %-14s %4zu B %-4s  read %4zu  written %3zu  readers %3zu  crossing %5zu\n",
            size, uccx_collective_name(what.type), what.block, rules.c_str(), counts.read,
            counts.written, counts.readers, counts.crossing);
        return counts;
    }

    /* How many neighbours a rank has at most, in a tree of radix 8. */
    static size_t neighbours(unsigned size)
    {
        return 7 * static_cast<size_t>(std::ceil(std::log2(size) / 3));
    }

    /* A neighbour costs a header, and its `consumed`. */
    static void check_short_data(Node &node, unsigned size)
    {
        for (const Case what : {Case{UCC_COLL_TYPE_BARRIER, 0},
                                {UCC_COLL_TYPE_BCAST, 8},
                                {UCC_COLL_TYPE_REDUCE, 8},
                                {UCC_COLL_TYPE_ALLREDUCE, 8}}) {
            const Counts counts = count(node, size, what);
            EXPECT_GE(counts.read, 7U);
            EXPECT_LE(counts.read, 2 * neighbours(size));
            EXPECT_LE(counts.readers, neighbours(size));
            EXPECT_LE(counts.written, 3U);
            EXPECT_LE(counts.crossing, 4U);
        }
    }
};

TEST_F(UccLines, GrowWithTheLevelsOnTwoSocketsHeavy)
{
    for (const unsigned size : sizes("16 32")) {
        Node node(size, 2);
        check_short_data(node, size);

        /* A rank reads the data about twice, and it crosses between the sockets once each way. */
        const size_t lines = 1024 / UCS_CACHE_LINE;
        for (const ucc_coll_type_t type :
             {UCC_COLL_TYPE_BCAST, UCC_COLL_TYPE_REDUCE, UCC_COLL_TYPE_ALLREDUCE}) {
            const Counts counts = count(node, size, {type, 1024});
            EXPECT_GE(counts.read, lines);
            EXPECT_LE(counts.read, 2 * lines + 3 * neighbours(size));
            EXPECT_LE(counts.written, lines + 2);
            EXPECT_LE(counts.crossing, 4 * lines);
        }

        /* Their data grows with the team, but 8 blocks share a line. */
        for (const ucc_coll_type_t type : {UCC_COLL_TYPE_GATHER, UCC_COLL_TYPE_ALLGATHER}) {
            EXPECT_LE(count(node, size, {type, 8}).read, size / 8 + 2 * neighbours(size));
        }
        EXPECT_LE(count(node, size, {UCC_COLL_TYPE_REDUCE_SCATTER, 8}).crossing, size);

        /* Without levels. This also shows that the counting misses nothing. */
        count(node, size, {UCC_COLL_TYPE_SCATTER, 8});
        EXPECT_GE(count(node, size, {UCC_COLL_TYPE_ALLTOALL, 8}).read, size - 1);
        const Counts flat = count(node, size, {UCC_COLL_TYPE_ALLREDUCE, 8}, "@shm");
        EXPECT_EQ(flat.read, size - 1);
        EXPECT_EQ(flat.crossing, size * size / 2);
    }
}

TEST_F(UccLines, GrowAsTheLogarithmUnderOneCacheHeavy)
{
    for (const unsigned size : sizes("64")) {
        Node node(size, 1);
        check_short_data(node, size);
    }
}

} // namespace
