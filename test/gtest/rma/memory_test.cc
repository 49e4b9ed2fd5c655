/* SPDX-License-Identifier: BSD-3-Clause */

/* Mapping, keys, and exported handles. */
#include "window.h"

extern "C" {
#include <ucp/core/context.h>
#include <ucp/rma/key.h>
}

#include <deque>
#include <set>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

using namespace ucp_test;

namespace
{

class Memory : public RmaTest
{
};
INSTANTIATE_OVER(Memory, (std::vector{shm_cma(), self(), tcp()}));

class SharedMemory : public RmaTest
{
  public:
    ucs_status_t import(Entity &importer, const Bytes &handle, ucp_mem_h *memh)
    {
        ucp_mem_map_params_t params = {};
        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER;
        params.exported_memh_buffer = handle.data();
        return ucp_mem_map(importer.context, &params, memh);
    }

    /* A put from, or a get into, a buffer of an imported region. */
    ucs_status_t transfer(ucp_ep_h ep, bool put, ucp_mem_h memh, size_t offset,
                          const Window &remote)
    {
        char *buffer = static_cast<char *>(query(memh).address) + offset;
        ucp_request_param_t param = {};
        param.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
        param.memh = memh;

        ucs_status_t status =
            wait(put ? ucp_put_nbx(ep, buffer, remote.length, remote.at(), remote.rkey, &param)
                     : ucp_get_nbx(ep, buffer, remote.length, remote.at(), remote.rkey, &param));
        return status != UCS_OK ? status : flush_worker();
    }
};
INSTANTIATE_OVER(SharedMemory, std::vector{shm_cma()});

TEST_P(Memory, EmptyRegionsWork)
{
    for (unsigned flags : {0, int{UCP_MEM_MAP_ALLOCATE}}) {
        ucp_mem_map_params_t params = map_params(nullptr, 0, flags);
        ucp_mem_h memh;
        ucp_rkey_h rkey;
        void *pointer;

        ASSERT_EQ(ucp_mem_map(receiver().context, &params, &memh), UCS_OK);
        EXPECT_EQ(query(memh).length, 0U);
        ASSERT_EQ(ucp_ep_rkey_unpack(ep(), pack(memh).data(), &rkey), UCS_OK);
        EXPECT_EQ(put({}, 0, rkey), UCS_OK);
        EXPECT_EQ(ucp_rkey_ptr(rkey, 0, &pointer), UCS_ERR_UNREACHABLE);
        ucp_rkey_destroy(rkey);
        EXPECT_EQ(ucp_mem_unmap(receiver().context, memh), UCS_OK);
    }
}

TEST_P(Memory, FixedMapsOverAReservation)
{
    void *place = mmap(nullptr, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucp_mem_map_params_t params = map_params(place, MIB, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED);
    ucp_mem_h memh;
    ucp_rkey_h rkey;

    ASSERT_EQ(ucp_mem_map(receiver().context, &params, &memh), UCS_OK);
    ASSERT_EQ(query(memh).address, place);
    EXPECT_EQ(query(memh).mem_type, UCS_MEMORY_TYPE_HOST);
    ASSERT_EQ(ucp_ep_rkey_unpack(ep(), pack(memh).data(), &rkey), UCS_OK);
    EXPECT_EQ(put({42}, reinterpret_cast<uintptr_t>(place) + MIB - 1, rkey), UCS_OK);
    EXPECT_EQ(static_cast<char *>(place)[MIB - 1], 42);

    ucp_rkey_destroy(rkey);
    EXPECT_EQ(ucp_mem_unmap(receiver().context, memh), UCS_OK);
    EXPECT_EQ(madvise(place, MIB, MADV_NORMAL), -1);
}

TEST_P(SharedMemory, BadParametersGetOneMessageEach)
{
    alignas(64 * KIB) char page[2] = {}; /* a static one would hide all symbols from Valgrind */
    const unsigned fixed = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED;
    ucp_mem_map_params_t device = map_params(page, 1);
    device.field_mask |= UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    device.memory_type = UCS_MEMORY_TYPE_ROCM;
    const std::pair<ucp_mem_map_params_t, ucs_status_t> cases[] = {
        {{}, UCS_ERR_INVALID_PARAM},
        {map_params(nullptr, 1), UCS_ERR_INVALID_PARAM},
        {map_params(page, SIZE_MAX), UCS_ERR_INVALID_PARAM},
        {map_params(page, 1, UCP_MEM_MAP_FIXED), UCS_ERR_INVALID_PARAM},
        {map_params(nullptr, 1, fixed), UCS_ERR_INVALID_PARAM},
        {map_params(page + 1, 1, fixed), UCS_ERR_INVALID_PARAM},
        {map_params(nullptr, SIZE_MAX / 2, UCP_MEM_MAP_ALLOCATE), UCS_ERR_NO_MEMORY},
        {device, UCS_ERR_UNSUPPORTED}};
    Window region = window(Kind::PLAIN, Bytes(8));

    for (const auto &[params, status] : cases) {
        LogCapture log;
        ucp_mem_h memh;
        EXPECT_EQ(ucp_mem_map(sender().context, &params, &memh), status);
        EXPECT_EQ(log.lines(), 1U) << log.text();
    }

    LogCapture log;
    EXPECT_EQ(ucp_mem_unmap(sender().context, region.memh), UCS_ERR_INVALID_PARAM);
    ucp_mem_advise_params_t advice = {UCS_MASK(3), region.bytes + 1, 7, UCP_MADV_WILLNEED};
    EXPECT_EQ(ucp_mem_advise(receiver().context, region.memh, &advice), UCS_OK);
    advice.length++;
    EXPECT_EQ(ucp_mem_advise(receiver().context, region.memh, &advice), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 2U);
}

TEST_P(SharedMemory, PrintsATrialAllocation)
{
    ucp_context_h context = sender().context;
    LogCapture log;

    ucp_mem_print_info("4k,host", context, stderr);
    EXPECT_TRUE(mentions(log, "4096 bytes of host memory")) << log.text();
    EXPECT_TRUE(mentions(log, "from shm"));
    ucp_mem_print_info("4k,paper", context, stderr);
    EXPECT_TRUE(mentions(log, "\"4k,paper\" is not SIZE"));
}

TEST_P(Memory, KeysHoldOnlyWhatADomainNeeds)
{
    Window plain = window(Kind::PLAIN, Bytes(100)), allocated = window(Kind::ALLOCATED, Bytes(100));
    bool has_shm = GetParam().name == shm_cma().name;
    void *pointer;

    EXPECT_EQ(pack(plain.memh).size(), 9U);
    EXPECT_EQ(pack(allocated.memh).size() > 9, has_shm);
    EXPECT_EQ(ucp_rkey_ptr(plain.rkey, plain.at(), &pointer) == UCS_OK, GetParam().one_worker);
    if (!has_shm && !GetParam().one_worker) {
        EXPECT_EQ(ucp_rkey_ptr(allocated.rkey, allocated.at(), &pointer), UCS_ERR_UNREACHABLE);
        return;
    }

    EXPECT_EQ(ucp_rkey_ptr(allocated.rkey, allocated.at(100), &pointer), UCS_ERR_INVALID_ADDR);
    ASSERT_EQ(ucp_rkey_ptr(allocated.rkey, allocated.at(99), &pointer), UCS_OK);
    *static_cast<char *>(pointer) = 42;
    EXPECT_EQ(allocated.bytes[99], 42);
}

TEST_P(Memory, ThousandRegionsHaveDistinctKeys)
{
    std::deque<Window> windows;
    for (uint64_t i = 0; i < 1000; i++) {
        Window &next = windows.emplace_back(receiver().context, ep(), Kind::PLAIN, Bytes(8));
        ASSERT_EQ(ucp_atomic_add64(ep(), i, next.at(), next.rkey), UCS_OK);
    }
    ASSERT_EQ(flush(), UCS_OK);

    auto before = [&](ucp_rkey_h a, ucp_rkey_h b) {
        const ucp_rkey_compare_params_t params = {};
        int order = 0;
        EXPECT_EQ(ucp_rkey_compare(sender().worker, a, b, &params, &order), UCS_OK);
        return order < 0;
    };
    std::set<ucp_rkey_h, decltype(before)> keys(before);
    for (const Window &each : windows) {
        EXPECT_EQ(each.word(), keys.size());
        keys.insert(each.rkey);
    }

    ucp_rkey_h again;
    ASSERT_EQ(ucp_ep_rkey_unpack(ep(), pack(windows[7].memh).data(), &again), UCS_OK);
    EXPECT_EQ(*keys.insert(again).first, windows[7].rkey);
    ucp_rkey_destroy(again);
}

/* Test doubles stand for domains that register. */
TEST_P(SharedMemory, RegistersOnlyWithDomainsThatNeedIt)
{
    static int registered;
    const struct {
        uint64_t flags;
        ucs_memory_type_t type;
        int registrations;
        size_t entries;
    } cases[] = {{UCT_MD_FLAG_REG, UCS_MEMORY_TYPE_HOST, 0, 0},
                 {UCT_MD_FLAG_NEED_RKEY, UCS_MEMORY_TYPE_HOST, 0, 0},
                 {UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH, UCS_MEMORY_TYPE_HOST, 1, 0},
                 {UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY, UCS_MEMORY_TYPE_HOST, 1, 1},
                 {UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY, UCS_MEMORY_TYPE_CUDA, 0, 0}};
    uct_component_t domain = {};
    domain.name = "double";
    domain.rkey_packed_size = 4;
    domain.md_ops.mem_reg = [](uct_md_h, void *, size_t, unsigned, uct_mem_h *) {
        registered++;
        return UCS_OK;
    };
    domain.md_ops.mem_dereg = [](uct_md_h, uct_mem_h) { registered--; };
    domain.md_ops.mkey_pack = [](uct_md_h, uct_mem_h, void *key) { memset(key, 7, 4); };
    ucp_context_h context = receiver().context;

    connect();
    uct_md md = {&domain, false, false};
    context->resources[context->tl_count++] = {&domain, nullptr, 0, &md, nullptr, 0};
    for (const auto &each : cases) {
        domain.md_flags = each.flags;
        domain.reg_mem_types = UCS_BIT(each.type);
        Window region = window(Kind::PLAIN, Bytes(8));
        const Bytes packed = pack(region.memh);
        ucp_key_t key;

        EXPECT_EQ(registered, each.registrations);
        EXPECT_EQ(ucp_key_unpack(packed.data(), packed.size(), &key), nullptr);
        EXPECT_EQ(key.entry_count, each.entries);
        EXPECT_EQ(put(pattern(8), region.at(), region.rkey), UCS_OK);
    }
    context->tl_count--;
    EXPECT_EQ(registered, 0);
}

TEST_P(SharedMemory, KeyThatCannotBeMappedStillWorks)
{
    Window target = window(Kind::ALLOCATED, Bytes(8));
    Bytes packed = pack(target.memh);
    ucp_key_t key;
    void *repacked, *pointer;
    size_t size;
    ucp_rkey_h rkey;

    /* An entry of zeros names no process. */
    ASSERT_EQ(ucp_key_unpack(packed.data(), packed.size(), &key), nullptr);
    memset(const_cast<void *>(key.entries[0].bytes), 0, key.entries[0].length);
    ASSERT_EQ(ucp_key_pack(&key, &repacked, &size), UCS_OK);
    ASSERT_EQ(ucp_ep_rkey_unpack(ep(), repacked, &rkey), UCS_OK);
    free(repacked);

    EXPECT_EQ(ucp_rkey_ptr(rkey, target.at(), &pointer), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(put({3}, target.at(), rkey), UCS_OK);
    EXPECT_EQ(add(4, target.at(), rkey), UCS_OK);
    EXPECT_EQ(target.word(), 7U);
    ucp_rkey_destroy(rkey);
}

/* Each buffer has its exact size, so that the memory checkers see any read past it. */
TEST_P(SharedMemory, DamagedKeysAndHandlesAreRefused)
{
    Window plain = window(Kind::PLAIN, Bytes(8)), allocated = window(Kind::ALLOCATED, Bytes(8));
    const Bytes handle = pack(allocated.memh, UCP_MEMH_PACK_FLAG_EXPORT);
    ucp_key_t key;

    for (const Bytes &good : {pack(plain.memh), pack(allocated.memh), handle}) {
        EXPECT_EQ(ucp_key_unpack(good.data(), good.size(), &key), nullptr);
        for (size_t bit = 0; bit < good.size() * 8; bit++) {
            Bytes bad = good;
            bad[bit / 8] ^= 1 << bit % 8;
            EXPECT_NE(ucp_key_unpack(bad.data(), SIZE_MAX, &key), nullptr) << bit;
        }
        for (size_t size = 0; size < good.size(); size++) {
            const Bytes cut(good.begin(), good.begin() + size);
            EXPECT_NE(ucp_key_unpack(cut.data(), size, &key), nullptr) << size;
        }
    }

    LogCapture log;
    ucp_rkey_h rkey;
    ucp_mem_h memh;
    for (const Bytes &bad : {Bytes(9), Bytes(9, 0xff), Bytes(), handle}) {
        EXPECT_EQ(ucp_ep_rkey_unpack(ep(), bad.data(), &rkey), UCS_ERR_INVALID_PARAM);
    }
    EXPECT_EQ(import(sender(), pack(plain.memh), &memh), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(import(sender(), Bytes(9), &memh), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 6U) << log.text();
}

/* Another process, which exports a pattern and then makes no library call. It has no worker. */
class Host
{
  public:
    static constexpr size_t LENGTH = 300 * KIB;

    explicit Host(Kind kind) : handle(KIB)
    {
        int fds[2];
        EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), 0);
        if ((pid_ = fork()) == 0) {
            close(fds[0]);
            serve(fds[1], kind);
        }
        close(fds[1]);
        fd_ = fds[0];
        EXPECT_GT(read(fd_, handle.data(), handle.size()), 0);
    }

    ~Host()
    {
        close(fd_);
        waitpid(pid_, nullptr, 0);
    }

    /* Whether the host sees this pattern in its memory. */
    bool has_pattern(uint8_t seed) const
    {
        return write(fd_, &seed, 1) == 1 && read(fd_, &seed, 1) == 1 && seed;
    }

    Bytes handle;

  private:
    [[noreturn]] static void serve(int fd, Kind kind)
    {
        ucp_context_h context;
        const Options options;
        setenv("UCX_TLS", "posix,cma", 1);
        if (ucp_init(&options.context, nullptr, &context) == UCS_OK) {
            Window region(context, nullptr, kind, pattern(LENGTH));
            Bytes reply = pack(region.memh, UCP_MEMH_PACK_FLAG_EXPORT);
            uint8_t seed;
            while (write(fd, reply.data(), reply.size()) > 0 && read(fd, &seed, 1) == 1) {
                reply = {region.content() == pattern(LENGTH, seed)};
            }
        }
        raise(SIGKILL);
        abort();
    }

    pid_t pid_;
    int fd_;
};

TEST_P(SharedMemory, ImportedHandleServesAsALocalBuffer)
{
    options.settings["TLS"] = "posix,cma,tcp,self";
    Entity &near = receiver();
    sender();
    options.settings["TLS"] = "tcp";

    for (Entity *peer : {&near, &add_entity()}) {
        for (Kind kind : KINDS) {
            Host host(kind);
            ucp_ep_h ep = sender().connect(*peer);
            Window remote(peer->context, ep, kind, Bytes(Host::LENGTH));
            ucp_mem_h memh;
            ASSERT_EQ(import(sender(), host.handle, &memh), UCS_OK);
            EXPECT_EQ(query(memh).length, Host::LENGTH);

            EXPECT_EQ(transfer(ep, true, memh, 0, remote), UCS_OK);
            EXPECT_TRUE(same(remote.content(), pattern(Host::LENGTH)));
            memcpy(remote.bytes, pattern(Host::LENGTH, 1).data(), Host::LENGTH);
            EXPECT_EQ(transfer(ep, false, memh, 0, remote), UCS_OK);
            EXPECT_TRUE(host.has_pattern(1));

            LogCapture log;
            EXPECT_EQ(transfer(ep, false, memh, 1, remote), UCS_ERR_INVALID_ADDR);
            EXPECT_EQ(ucp_mem_unmap(sender().context, memh), UCS_OK);
        }
    }
}

TEST_P(SharedMemory, ImportedHandleServesTaggedMessages)
{
    for (Kind kind : KINDS) {
        Host host(kind);
        Bytes data(Host::LENGTH);
        ucp_mem_h memh;
        ASSERT_EQ(import(sender(), host.handle, &memh), UCS_OK);
        void *buffer = query(memh).address;
        Op imported, plain;
        imported.attr(UCP_OP_ATTR_FIELD_MEMH).options.memh = memh;

        imported = ucp_tag_send_nbx(ep(), buffer, data.size(), 0, imported.param());
        plain =
            ucp_tag_recv_nbx(receiver().worker, data.data(), data.size(), 0, 0, plain.tag_param());
        EXPECT_EQ(wait(imported), UCS_OK);
        EXPECT_EQ(wait(plain), UCS_OK);
        EXPECT_TRUE(same(data, pattern(Host::LENGTH)));

        data = pattern(Host::LENGTH, 3);
        imported =
            ucp_tag_recv_nbx(sender().worker, buffer, data.size(), 0, 0, imported.tag_param());
        EXPECT_EQ(wait(ucp_tag_send_nbx(reverse_ep(), data.data(), data.size(), 0, &NO_PARAM)),
                  UCS_OK);
        EXPECT_EQ(wait(imported), UCS_OK);
        EXPECT_TRUE(host.has_pattern(3));
        EXPECT_EQ(ucp_mem_unmap(sender().context, memh), UCS_OK);
    }
}

TEST_P(SharedMemory, ImportedHandleGivesPeersAKey)
{
    for (Kind kind : KINDS) {
        Host host(kind);
        ucp_mem_h memh;
        ucp_rkey_h rkey;
        ASSERT_EQ(import(receiver(), host.handle, &memh), UCS_OK);
        ASSERT_EQ(ucp_ep_rkey_unpack(ep(), pack(memh).data(), &rkey), UCS_OK);
        auto address = reinterpret_cast<uintptr_t>(query(memh).address);
        Bytes got(Host::LENGTH);

        EXPECT_EQ(get(got, address, rkey), UCS_OK);
        EXPECT_TRUE(same(got, pattern(Host::LENGTH)));
        EXPECT_EQ(put(pattern(Host::LENGTH, 2), address, rkey), UCS_OK);
        EXPECT_TRUE(host.has_pattern(2));

        LogCapture log;
        EXPECT_EQ(add(0, address, rkey), kind == Kind::PLAIN ? UCS_ERR_UNSUPPORTED : UCS_OK);
        ucp_rkey_destroy(rkey);
        EXPECT_EQ(ucp_mem_unmap(receiver().context, memh), UCS_OK);
    }
}

TEST_P(SharedMemory, UnmapEndsAnExport)
{
    Window exported = window(Kind::PLAIN, Bytes(8)), remote = window(Kind::PLAIN, pattern(8));
    const Bytes handle = pack(exported.memh, UCP_MEMH_PACK_FLAG_EXPORT);
    ucp_mem_h memh, second;
    LogCapture log;

    ASSERT_EQ(import(sender(), handle, &memh), UCS_OK);
    EXPECT_EQ(pack(memh, UCP_MEMH_PACK_FLAG_EXPORT), Bytes());
    exported.unmap();
    EXPECT_EQ(transfer(ep(), false, memh, 0, remote), UCS_ERR_INVALID_ADDR);
    EXPECT_EQ(exported.word(), 0U);
    EXPECT_EQ(import(sender(), handle, &second), UCS_ERR_UNREACHABLE);

    options.settings["TLS"] = "tcp";
    Window remote_only(add_entity().context, nullptr, Kind::PLAIN, Bytes(8));
    EXPECT_EQ(pack(remote_only.memh, UCP_MEMH_PACK_FLAG_EXPORT), Bytes());
    EXPECT_EQ(log.lines(), 4U) << log.text();
}

} // namespace
