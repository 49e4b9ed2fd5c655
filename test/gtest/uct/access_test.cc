/* SPDX-License-Identifier: BSD-3-Clause */

/* The contract of the public put, get and atomics, for every transport that has them. */
#include <common/log_capture.h>
#include <uct/entity.h>

namespace uct_test
{
namespace
{

void unpack_string(void *arg, const void *data, size_t length)
{
    static_cast<std::string *>(arg)->assign(static_cast<const char *>(data), length);
}

/* Memory of `b`, as `a` reaches it. */
class Access : public Api
{
  protected:
    static constexpr size_t size = 100000;

    Access()
    {
        must(uct_iface_mem_alloc(b.iface, size, UCT_MD_MEM_ACCESS_ALL, "test", &memory));
        target = static_cast<char *>(memory.address);
        remote = reinterpret_cast<uintptr_t>(target);
        if (b.md_attr.cap.flags & UCT_MD_FLAG_NEED_RKEY) {
            char packed[UCT_RKEY_MAX + 1];
            must(uct_md_mkey_pack(b.md, memory.memh, packed + 1));
            must(uct_rkey_unpack(a.component, packed + 1, &key));
        }
    }

    ~Access() override
    {
        uct_rkey_release(a.component, &key);
        uct_iface_mem_free(&memory);
    }

    uct_allocated_memory_t memory = {};
    char *target;
    uint64_t remote;
    uct_rkey_bundle_t key = {UCT_INVALID_RKEY, nullptr, nullptr};
};

TEST_P(Access, VectorsWithStrides)
{
    std::string bytes = pattern(size);
    uct_iov_t iov[] = {piece(bytes, 7, 60000), piece(bytes, 0, 0), piece(bytes, 70000, 5)};
    iov[2].stride = 10;
    iov[2].count = 2;
    const std::string packed =
        bytes.substr(7, 60000) + bytes.substr(70000, 5) + bytes.substr(70010, 5);

    /* A domain that reaches only what it has allocated does not offer them. */
    if (b.md_attr.cap.flags & UCT_MD_FLAG_NEED_RKEY) {
        EXPECT_FALSE(offers(UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY));
        return;
    }

    ASSERT_EQ(uct_ep_put_zcopy(ep, iov, 3, remote + 1, key.rkey, nullptr), UCS_OK);
    EXPECT_EQ(uct_ep_flush(ep, UCT_FLUSH_FLAG_REMOTE, nullptr), UCS_OK);
    EXPECT_TRUE(std::string(target, packed.size() + 2) == '\0' + packed + '\0');

    std::fill(bytes.begin(), bytes.end(), '-');
    EXPECT_EQ(uct_ep_fence(ep, 0), UCS_OK);
    ASSERT_EQ(uct_ep_get_zcopy(ep, iov, 3, remote + 1, key.rkey, nullptr), UCS_OK);
    EXPECT_TRUE(bytes.substr(6, 60002) == '-' + packed.substr(0, 60000) + '-');
    EXPECT_EQ(bytes.substr(70000, 16),
              packed.substr(60000, 5) + "-----" + packed.substr(60005) + '-');
}

INSTANTIATE_TEST_SUITE_P(Uct, Access, transports_where([](const Transport &transport) {
                             return transport.settings.empty() &&
                                    transport.component()->tl.device_type != UCT_DEVICE_TYPE_NET;
                         }),
                         testing::PrintToStringParamName());

/* Access by an adapter, which ends after its call. */
class Rdma : public Access
{
  protected:
    void flush()
    {
        ASSERT_TRUE(wait([&] { return uct_ep_flush(ep, 0, nullptr) == UCS_OK; }));
    }

    void finish(const std::function<ucs_status_t(Completion *)> &start)
    {
        Completion done;
        ASSERT_EQ(start(&done), UCS_INPROGRESS);
        ASSERT_TRUE(wait([&] { return done.calls == 1; }));
        EXPECT_EQ(done.status, UCS_OK);
    }
};

TEST_P(Rdma, EveryFormOfPutGetAndAtomic)
{
    std::string bytes = pattern(size), copied = pattern(3000, 1), back;
    uct_iov_t iov = piece(bytes, 0, size);
    must(uct_md_mem_reg(a.md, bytes.data(), size, UCT_MD_MEM_ACCESS_ALL, &iov.memh));

    finish([&](Completion *done) { return uct_ep_put_zcopy(ep, &iov, 1, remote, key.rkey, done); });
    EXPECT_EQ(uct_ep_put_bcopy(ep, pack_string, &copied, remote + 8, key.rkey), 3000);
    EXPECT_EQ(uct_ep_put_short(ep, "\7\0\0\0\0\0\0", 8, remote, key.rkey), UCS_OK);
    EXPECT_EQ(uct_ep_fence(ep, 0), UCS_OK);
    EXPECT_EQ(uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_AND, 5, remote, key.rkey), UCS_OK);
    flush();

    uint64_t former[2];
    finish([&](Completion *done) {
        return uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &former[0], remote, key.rkey, done);
    });
    finish([&](Completion *done) {
        return uct_ep_atomic_cswap64(ep, 6, 0, remote, key.rkey, &former[1], done);
    });
    EXPECT_EQ(std::pair(former[0], former[1]), std::pair(5UL, 6UL));

    const std::string expected = std::string(8, '\0') + copied + bytes.substr(3008);
    EXPECT_EQ(uct_ep_get_bcopy(ep, unpack_string, &back, 3000, remote + 8, key.rkey, nullptr),
              UCS_INPROGRESS);
    EXPECT_EQ(uct_ep_get_zcopy(ep, &iov, 1, remote, key.rkey, nullptr), UCS_INPROGRESS);
    finish([&](Completion *done) { return uct_iface_flush(a.iface, 0, done); });
    EXPECT_TRUE(back == copied && bytes == expected);
    must(uct_md_mem_dereg(a.md, iov.memh));
}

TEST_P(Rdma, AccessesOutliveTheirEndpointAndKey)
{
    std::string back;
    EXPECT_EQ(uct_ep_put_short(ep, "queued..", 8, remote, key.rkey), UCS_OK);
    flush();
    EXPECT_EQ(uct_ep_get_bcopy(ep, unpack_string, &back, 8, remote, key.rkey, nullptr),
              UCS_INPROGRESS);
    EXPECT_EQ(uct_ep_fence(ep, 0), UCS_OK);
    EXPECT_EQ(uct_ep_put_short(ep, "fenced..", 8, remote, key.rkey), UCS_OK);
    a.destroy(ep);
    uct_rkey_release(a.component, &key);
    key = {};

    finish([&](Completion *done) { return uct_iface_flush(a.iface, 0, done); });
    EXPECT_EQ(back + std::string(target, 8), "queued..fenced..");
}

TEST_P(Rdma, APutThatGetsNoQueuePairFailsTheFlush)
{
    Transport scarce = GetParam();
    scarce.settings.emplace_back("RC_MAX_QPS", "1");

    for (bool polls : {true, false}) {
        LogCapture log;
        Completion done;
        uct_ep_h to = entities.emplace_back(scarce).connect(b.address);
        ASSERT_EQ(uct_ep_put_short(to, "refused.", 8, remote, key.rkey), UCS_OK);

        ucs_status_t status = uct_ep_flush(to, 0, polls ? nullptr : &done);
        ASSERT_TRUE(wait([&] {
            if (status == UCS_INPROGRESS && (polls || done.calls == 1)) {
                status = polls ? uct_ep_flush(to, 0, nullptr) : done.status;
            }
            return status != UCS_INPROGRESS;
        }));
        EXPECT_EQ(status, UCS_ERR_UNSUPPORTED);
        EXPECT_EQ(uct_ep_put_short(to, "refused.", 8, remote, key.rkey), UCS_ERR_UNSUPPORTED);
        EXPECT_NE(log.text().find("UCX_RC_MAX_QPS"), std::string::npos) << log.text();
    }
}

TEST_P(Rdma, ALargeJobDoesNotBoundTheQueuePairs)
{
    Transport large = GetParam();
    large.settings.insert(large.settings.end(), {{"NUM_EPS", "100000000"}, {"NUM_PPN", "1000000"}});

    ep = entities.emplace_back(large).connect(b.address);
    ASSERT_EQ(uct_ep_put_short(ep, "arrives.", 8, remote, key.rkey), UCS_OK);
    flush();
    EXPECT_EQ(std::string(target, 8), "arrives.");
}

TEST_P(Rdma, ClosingTheInterfaceFailsWhatIsInProgress)
{
    std::string back;
    Completion done;
    EXPECT_EQ(uct_ep_get_bcopy(ep, unpack_string, &back, 8, remote, key.rkey, &done),
              UCS_INPROGRESS);
    a.close();
    EXPECT_EQ(std::pair(done.calls, done.status), std::pair(1, UCS_ERR_CANCELED));
}

INSTANTIATE_TEST_SUITE_P(Uct, Rdma, transports_where([](const Transport &transport) {
                             return has_lanes(transport) &&
                                    (transport.component()->md_flags & UCT_MD_FLAG_NEED_MEMH) != 0;
                         }),
                         testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Rdma);

class Direct : public Access
{
  protected:
    template <typename T, typename Post, typename Fetch, typename Swap>
    void check_atomics(Post post, Fetch fetch, Swap cswap)
    {
        T *word = reinterpret_cast<T *>(target);
        const T first = static_cast<T>(0xf0f0f0f0f0f0f0f5);
        const T value = static_cast<T>(0x3c3c3c3c3c3c3c3c);
        const T results[] = {T(first + value), first & value, first | value, first ^ value, value};
        T former = 0;

        for (int i = 0; i < UCT_ATOMIC_OP_CSWAP; i++) {
            auto op = static_cast<uct_atomic_op_t>(i);
            *word = first;
            EXPECT_EQ(fetch(ep, op, value, &former, remote, key.rkey, nullptr), UCS_OK);
            EXPECT_EQ(std::pair(former, *word), std::pair(first, results[op]));
            if (op != UCT_ATOMIC_OP_SWAP) {
                *word = first;
                EXPECT_EQ(post(ep, op, value, remote, key.rkey), UCS_OK);
                EXPECT_EQ(*word, results[op]);
            }
        }
        for (T compare : {first, value}) {
            EXPECT_EQ(cswap(ep, compare, 1, remote, key.rkey, &former, nullptr), UCS_OK);
            EXPECT_EQ(std::pair(former, *word), std::pair(value, compare == value ? 1 : value));
        }
        EXPECT_EQ(word[1], 0U);

        LogCapture log;
        EXPECT_EQ(post(ep, UCT_ATOMIC_OP_SWAP, 0, remote, key.rkey), UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(post(ep, UCT_ATOMIC_OP_ADD, 1, remote + 2, key.rkey), UCS_ERR_INVALID_PARAM);
        EXPECT_EQ(log.lines(), 2U);
    }
};

TEST_P(Direct, Atomics)
{
    const uct_iface_ops_t &ops = a.iface->ops;
    check_atomics<uint32_t>(ops.ep_atomic32_post, ops.ep_atomic32_fetch, ops.ep_atomic_cswap32);
    check_atomics<uint64_t>(ops.ep_atomic64_post, ops.ep_atomic64_fetch, ops.ep_atomic_cswap64);
}

TEST_P(Direct, ShortAndCopiedForms)
{
    for (unsigned length = 0; length < 70; length++) {
        std::string bytes = pattern(length, length);
        std::string back(length + 1, '-');
        EXPECT_EQ(uct_ep_put_short(ep, bytes.data(), length, remote, key.rkey), UCS_OK);
        EXPECT_EQ(uct_ep_put_bcopy(ep, pack_string, &bytes, remote + 100, key.rkey), length);
        EXPECT_EQ(std::string(target, length + 1), bytes + '\0');
        EXPECT_EQ(uct_ep_get_short(ep, back.data(), length, remote + 100, key.rkey), UCS_OK);
        EXPECT_EQ(back, bytes + '-');
        EXPECT_EQ(uct_ep_get_bcopy(ep, unpack_string, &back, length, remote, key.rkey, nullptr),
                  UCS_OK);
        EXPECT_EQ(back, bytes);
    }
}

INSTANTIATE_TEST_SUITE_P(Uct, Direct, testing::Values(all_transports()[0], all_transports()[1]),
                         testing::PrintToStringParamName());

/* The cma transport, between two processes. */
TEST(Cma, ReachesAnotherProcessUntilItEnds)
{
    const Transport cma = {"cma", "cma", {}};
    char word[] = "parent";
    Child child([&](const Child::Tell &tell) {
        Entity entity(cma);
        memcpy(word, "child!", sizeof(word));
        tell(entity.address);
        sleep(60);
    });
    Entity entity(cma);
    uct_ep_h ep = entity.connect(child.told);
    std::string bytes = "......";
    uct_iov_t iov = piece(bytes, 0, bytes.size());
    auto get = [&](const void *from) {
        return uct_ep_get_zcopy(ep, &iov, 1, reinterpret_cast<uintptr_t>(from), 0, nullptr);
    };

    ucs_status_t status = get(word);
    if (status == UCS_ERR_UNSUPPORTED) {
        GTEST_SKIP() << "the kernel refuses process_vm_readv()";
    }
    EXPECT_EQ(status, UCS_OK);
    EXPECT_EQ(bytes, "child!");
    EXPECT_EQ(get(nullptr), UCS_ERR_INVALID_ADDR);
    child.kill_now();
    EXPECT_EQ(get(word), UCS_ERR_CONNECTION_RESET);
}

TEST(Cma, CopiesNothingToAProcessWithoutTheInterface)
{
    const Transport cma = {"cma", "cma", {}};
    Entity entity(cma);
    uct_ep_h ep = entity.connect(Entity(cma).address);
    std::string bytes = "ab";
    uct_iov_t iov = piece(bytes, 0, 1);

    EXPECT_LT(uct_ep_put_zcopy(ep, &iov, 1, reinterpret_cast<uintptr_t>(&bytes[1]), 0, nullptr),
              UCS_OK);
    EXPECT_EQ(bytes, "ab");
}

} // namespace
} // namespace uct_test
