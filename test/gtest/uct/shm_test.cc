/* SPDX-License-Identifier: BSD-3-Clause */

/* What is particular to the shm transport, and memory: its domain, and uct_mem_alloc(). */
#include <common/env.h>
#include <common/log_capture.h>
#include <uct/node.h>
#include <uct/shm_probe.h>

#include <gmock/gmock.h>
#include <random>
#include <set>
#include <sys/mman.h>
#include <sys/resource.h>
#include <thread>

namespace uct_test
{
namespace
{

using testing::HasSubstr;

const Transport shm = {"shm", "shm", {}};

class Shm : public testing::Test, protected Cluster
{
  protected:
    Node &a = add_node(shm);
    Node &b = add_node(shm);
};

/* More senders to `b` than its doorbell has bits. */
class ManySenders : public Shm
{
  protected:
    using Pair = std::pair<Link *, Link *>;

    void SetUp() override
    {
        for (int i = 0; i < 66; i++) {
            Node &sender = add_node(shm);
            links.emplace_back(&sender.link_to(b.address), &b.link_to(sender.address));
            exchange(*links.back().first, *links.back().second);
        }
        ASSERT_TRUE(wait([&] { return active() == 0; }));
    }

    long active() const
    {
        return std::count_if(links.begin(), links.end(),
                             [](Pair link) { return !shm_probe_is_inactive(link.second->chan); });
    }

    /* Each sends one message, and one poll has to find them all. */
    void deliver(const std::vector<Pair> &senders)
    {
        for (auto [out, in] : senders) {
            in->received.clear();
            ASSERT_EQ(out->send_short(make_message(8, 8)), UCS_OK);
        }
        b.progress();
        for (auto [out, in] : senders) {
            EXPECT_EQ(in->received.size(), 1U);
        }
    }

    std::vector<Pair> links;
};

TEST_F(ManySenders, IdleRingsAreDeactivatedAndTheDoorbellActivatesOnlyTheRightOne)
{
    for (Pair link : {links[0], links[64], links[65], links[0]}) {
        ASSERT_TRUE(wait([&] { return active() == 0; }));
        deliver({link});
        EXPECT_EQ(active(), 1);
    }
}

TEST_F(ManySenders, AreAllPolledWhileAllSendButNotWhileOneSendsAtATime)
{
    deliver(links);
    deliver(links);
    EXPECT_EQ(active(), 66);

    for (int lap = 0; lap < 3; lap++) {
        for (Pair link : links) {
            deliver({link});
        }
    }
    EXPECT_LE(active(), 16);
}

TEST_F(ManySenders, ABurstLongerThanOnePollNeedsNoSecondDoorbell)
{
    deliver({links.begin(), links.begin() + 20});
    for (int i = 0; i < 5; i++) {
        deliver({links[0]});
    }

    auto [out, in] = links.back();
    in->received.clear();
    for (int i = 0; i < 200; i++) {
        ASSERT_EQ(out->send_short(make_message(8, 8)), UCS_OK);
    }
    for (int poll = 0; poll < 4; poll++) {
        b.progress();
    }
    EXPECT_EQ(in->received.size(), 200U);
}

TEST_F(Shm, ACellThatMissesTheDoorbellIsFoundAnyway)
{
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);
    ASSERT_TRUE(wait([&] { return shm_probe_is_inactive(in.chan); }));

    in.received.clear();
    ASSERT_EQ(shm_probe_send_without_doorbell(out.chan), UCS_OK);
    EXPECT_TRUE(wait([&] { return in.received.size() == 1; }));
}

TEST_F(Shm, ADoorbellForACellAlreadyReadLosesNoLaterWakeUp)
{
    Node &sleeper = add_node(shm, true);
    Link &out = a.link_to(sleeper.address);
    Link &in = sleeper.link_to(a.address);
    exchange(out, in);
    exchange(in, out);
    ASSERT_TRUE(wait([&] { return shm_probe_is_inactive(in.chan); }));

    shm_probe_late_doorbell(out.chan);
    sleeper.progress();
    ASSERT_EQ(out.send_short(make_message(8, 8)), UCS_OK);
    EXPECT_TRUE(uctx_worker_arm(sleeper.worker()) == UCS_ERR_BUSY || sleeper.woken(0));
}

TEST_F(Shm, AStalledReceiverHoldsAQuarterOfThePoolUntilItReads)
{
    Node &sender = add_node({"", "shm", {{"SHM_POOL_SIZE", "1M"}}});
    Link &out = sender.link_to(b.address);
    exchange(out, b.link_to(sender.address));

    size_t count = fill(out).size();
    EXPECT_EQ(shm_probe_bytes_held(out.chan), UCS_MIB / 4);
    EXPECT_TRUE(wait([&] { return out.all_sent() && shm_probe_bytes_held(out.chan) == 0; }));
    EXPECT_EQ(b.links.front().received.size(), count);
}

TEST_F(Shm, TheReuseOfABlockIsDelayedUnlessNoneIsFree)
{
    for (auto [delay, expected] : {std::pair{"0", 1U}, {"128K", 5U}, {"inf", 16U}}) {
        Node &sender =
            add_node({"", "shm", {{"SHM_POOL_SIZE", "512K"}, {"SHM_POOL_REUSE_DELAY", delay}}});
        Link &out = sender.link_to(b.address);
        Link &in = b.link_to(sender.address);
        std::set<unsigned> used;

        exchange(out, in);
        for (size_t i = 0; i < 40; i++) {
            in.received.clear();
            out.post(make_message(8, 32 * UCS_KIB));
            used.insert(shm_probe_last_block(out.chan));
            ASSERT_TRUE(wait([&] { return in.received.size() == 1; }));
        }
        EXPECT_EQ(used.size(), expected) << delay;
    }
}

TEST_F(Shm, AMessageThatHasRoomIsNeverQueuedAndNeitherIsTheNextShortOne)
{
    std::mt19937 random(1);

    for (const char *cells : {"2", "8", "16", "256"}) {
        for (const char *pool : {"0", "32K", "512K", "4M"}) {
            Node &sender = add_node({"", "shm", {{"SHM_POOL_SIZE", pool}}});
            Node &receiver = add_node({"", "shm", {{"SHM_FIFO_SIZE", cells}}});
            Link &out = sender.link_to(receiver.address);
            Link &in = receiver.link_to(sender.address);
            uct_task_t waiter;
            exchange(out, in);
            in.on_message = [](const uct_arrival_t &) {};
            in.on_sink_done = [] {};
            uct_task_init(&waiter, nullptr);

            for (int lap = 0; lap < 4; lap++) {
                while (size_t room = out.chan->ops->room(out.chan, &waiter)) {
                    size_t length = random() % 2 == 0 ? room : 1 + random() % room;
                    out.post(make_message(8, length));
                    ASSERT_TRUE(out.all_sent()) << length << " with " << cells << ", " << pool;
                }
                ASSERT_EQ(out.send_short(make_message(8, 8)), UCS_OK);
                ASSERT_TRUE(wait([&] {
                    bool woken = !ucs_list_is_empty(&waiter.link);
                    uct_task_cancel(&waiter);
                    return woken;
                }));
            }
        }
    }
}

/* An emulator may take the advice and do nothing. */
bool kernel_populates()
{
    void *page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    unsigned char resident = 0;

    madvise(page, 1, MADV_POPULATE_WRITE);
    mincore(page, 1, &resident);
    munmap(page, 1);
    return (resident & 1) != 0;
}

TEST_F(Shm, ThePoolGetsItsPagesAheadOnlyForAChannelThatFillsBlocks)
{
    Node &sender = add_node({"", "shm", {{"SHM_POOL_REUSE_DELAY", "256K"}}});
    Link *out = nullptr;

    for (int i = 0; i < 8; i++) {
        Node &receiver = add_node(shm);
        out = &sender.link_to(receiver.address);
        exchange(*out, receiver.link_to(sender.address));
        out->post(make_message(8, 1000));
    }
    size_t sparse = shm_probe_segment_memory(sender.iface);
    EXPECT_LE(sparse, 18 * static_cast<size_t>(getpagesize()));

    out->post(make_message(8, 40 * UCS_KIB));
    if (!kernel_populates()) {
        GTEST_SKIP() << "the kernel cannot populate memory";
    }
    EXPECT_GT(shm_probe_segment_memory(sender.iface), sparse + 256 * UCS_KIB);
}

TEST_F(Shm, ADeadReceiversBlocksComeBack)
{
    Node &sender = add_node({"", "shm", {{"SHM_POOL_SIZE", "128K"}}});

    for (int i = 0; i < 6; i++) {
        Node receiver(shm);
        Link &out = sender.link_to(receiver.address);
        out.post(make_message(8, 8));
        ASSERT_TRUE(wait(receiver, [&] { return !receiver.links.empty(); }));
        fill(out);
        EXPECT_GT(shm_probe_bytes_held(out.chan), 0U);
        receiver.close();
        ASSERT_TRUE(wait([&] { return out.closings > 0; }));
    }
}

TEST_F(Shm, ABlockComesBackThatWasTakenForAMessageWhosePackingFailed)
{
    Node &sender = add_node({"", "shm", {{"SHM_POOL_SIZE", "128K"}}});
    uct_pack_callback_t fail = [](void *, void *) { return SIZE_MAX; };
    uct_msg_t msg = {};

    msg.length = 4000;
    for (int i = 0; i < 6; i++) {
        Node receiver(shm);
        Link &out = sender.link_to(receiver.address);
        out.post(make_message(8, 8));
        ASSERT_TRUE(wait(receiver, [&] { return !receiver.links.empty(); }));
        ASSERT_EQ(uct_chan_send_packed(out.chan, &msg, fail, nullptr), UCS_ERR_CANCELED);
        ASSERT_GT(shm_probe_bytes_held(out.chan), 0U) << i;
        receiver.close();
        ASSERT_TRUE(wait([&] { return out.closings > 0; }));
    }
}

TEST_F(Shm, APausedChannelIsNotOvertakenByItsSuccessors)
{
    Link &in = b.link_to(a.address);
    in.on_message = [&](const uct_arrival_t &) { uctx_chan_pause(in.chan); };
    a.link_to(b.address).post(make_message(8, 0));
    ASSERT_TRUE(wait([&] { return in.chan->paused; }));
    in.on_message = nullptr;

    for (size_t i = 0; i < 3; i++) {
        Link &out = a.link_to(b.address);
        ASSERT_EQ(out.post(make_message(8, 8, i)).status, UCS_OK);
        if (i < 2) {
            uctx_chan_fail(out.chan, UCS_ERR_CANCELED, "given up");
        }
    }
    ASSERT_TRUE(wait([&] { return shm_probe_incoming_count(b.iface) == 2; }));
    ASSERT_TRUE(b.arm());
    ASSERT_EQ(in.closings, 0);

    uctx_chan_resume(in.chan);
    ASSERT_TRUE(wait([&] { return b.links.size() == 3 && !b.links.back().received.empty(); }));
    size_t seed = 0;
    for (const Link &link : b.links) {
        EXPECT_EQ(link.received, std::vector{make_message(8, 8, seed++)});
    }
    exchange(b.links.back(), a.links.back());
}

TEST_F(Shm, EachSideSeesTheOthersWords)
{
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);
    exchange(out, in);
    exchange(in, out);

    EXPECT_EQ(std::count(in.chan->remote_words, in.chan->remote_words + UCT_CHAN_WORD_COUNT, 0),
              UCT_CHAN_WORD_COUNT);
    out.chan->local_words[UCT_CHAN_WORD_COUNT - 1] = 1;
    in.chan->local_words[0] = 2;
    EXPECT_EQ(in.chan->remote_words[UCT_CHAN_WORD_COUNT - 1], 1U);
    EXPECT_EQ(out.chan->remote_words[0], 2U);
}

TEST_F(Shm, ACorruptCellEndsOnlyItsChannel)
{
    Link &out = a.link_to(b.address);
    Link &in = b.link_to(a.address);

    for (int forgery = 0; forgery < SHM_FORGE_LAST; forgery++) {
        Node forger(shm);
        Link &forged = forger.link_to(b.address);
        Link &victim = b.link_to(forger.address);
        forged.post(make_message(8, 100));
        shm_probe_forge(forged.chan, static_cast<shm_forgery_t>(forgery));
        forged.post(make_message(8, 8));

        ASSERT_TRUE(wait([&] { return victim.closings > 0; })) << forgery;
        EXPECT_THAT(victim.reason, HasSubstr("corrupt"));
        EXPECT_TRUE(victim.received.empty());
        exchange(out, in);
    }
}

TEST_F(Shm, CreditForMoreThanWasSentEndsTheChannel)
{
    for (auto [cells, data] : {std::pair{1000U, 0U}, {1U, 1U << 30}}) {
        Node forger(shm);
        Link &out = a.link_to(forger.address);
        Link &in = forger.link_to(a.address);
        out.post(make_message(8, 8));
        ASSERT_TRUE(wait(forger, [&] { return !in.received.empty(); }));
        shm_probe_forge_credit(in.chan, cells, data);
        fill(out);

        ASSERT_TRUE(wait([&] { return out.closings > 0; }));
        EXPECT_THAT(out.reason, HasSubstr("corrupt"));
    }
}

class Memory : public testing::Test
{
  protected:
    Memory()
    {
        must(uct_md_open(component, "shm", nullptr, &md));
    }

    ~Memory() override
    {
        uct_md_close(md);
    }

    ucs_status_t allocate(size_t length, const std::vector<uct_alloc_method_t> &methods,
                          uct_allocated_memory_t *memory, void *fixed = nullptr) const
    {
        uct_mem_alloc_params_t params = {};
        params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_MDS | UCT_MEM_ALLOC_PARAM_FIELD_FLAGS |
                            UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS;
        params.mds = {&md, 1};
        params.flags = fixed != nullptr ? UCT_MD_MEM_FLAG_FIXED : 0;
        params.address = fixed;
        return uct_mem_alloc(length, methods.data(), methods.size(), &params, memory);
    }

    uct_allocated_memory_t share(size_t length) const
    {
        uct_allocated_memory_t memory;
        must(allocate(length, {UCT_ALLOC_METHOD_MD}, &memory));
        return memory;
    }

    std::string pack(const uct_allocated_memory_t &memory) const
    {
        std::string key(component->rkey_packed_size, '\0');
        must(uct_md_mkey_pack(md, memory.memh, key.data()));
        return key;
    }

    char *pointer(uct_rkey_bundle_t &key, const void *remote) const
    {
        void *local = nullptr;
        uct_rkey_ptr(component, &key, reinterpret_cast<uintptr_t>(remote), &local);
        return static_cast<char *>(local);
    }

    uct_component_h component = const_cast<uct_component_h>(shm.component());
    uct_md_h md = nullptr;
    const size_t page = ucs_machine_page_size();
};

TEST_F(Memory, AKeyMapsExactlyItsRegionAndOutlivesIt)
{
    uct_allocated_memory_t memory = share(page + 1);
    char *start = static_cast<char *>(memory.address);
    uct_rkey_bundle_t key;
    must(uct_rkey_unpack(component, pack(memory).data(), &key));

    ASSERT_EQ(memory.length, 2 * page);
    EXPECT_EQ(pointer(key, start - 1), nullptr);
    EXPECT_EQ(pointer(key, start + memory.length), nullptr);
    char *last = pointer(key, start + memory.length - 1);
    start[memory.length - 1] = 'x';
    uct_mem_free(&memory);
    EXPECT_EQ(*last, 'x');
    uct_rkey_release(component, &key);
}

TEST_F(Memory, AnotherProcessIsReachedUntilItEnds)
{
    Child child([&](const Child::Tell &tell) {
        uct_allocated_memory_t memory = share(page);
        memcpy(memory.address, "child", 6);
        tell(pack(memory) + std::string(reinterpret_cast<char *>(&memory.address), sizeof(void *)));
        sleep(60);
    });
    void *remote;
    child.told.copy(reinterpret_cast<char *>(&remote), sizeof(remote), component->rkey_packed_size);
    uct_rkey_bundle_t key;

    must(uct_rkey_unpack(component, child.told.data(), &key));
    child.kill_now();
    EXPECT_STREQ(pointer(key, remote), "child");
    uct_rkey_release(component, &key);
    EXPECT_EQ(uct_rkey_unpack(component, child.told.data(), &key), UCS_ERR_UNREACHABLE);
}

TEST_F(Memory, AStaleOrDamagedKeyMapsNothing)
{
    LogCapture log;
    uct_rkey_bundle_t key;
    uct_allocated_memory_t memory = share(page);
    const std::string stale = pack(memory);
    uct_mem_free(&memory);
    EXPECT_EQ(uct_rkey_unpack(component, stale.data(), &key), UCS_ERR_UNREACHABLE);

    /* The descriptor's number is in use again. */
    memory = share(page);
    EXPECT_EQ(uct_rkey_unpack(component, stale.data(), &key), UCS_ERR_UNREACHABLE);
    /* The length, the cookie, the inode and the namespace. */
    for (size_t byte = 8; byte < 40; byte++) {
        std::string damaged = pack(memory);
        damaged[byte] ^= 0x10;
        EXPECT_EQ(uct_rkey_unpack(component, damaged.data(), &key), UCS_ERR_UNREACHABLE) << byte;
    }
    uct_mem_free(&memory);
    EXPECT_EQ(log.text(), "");
}

TEST_F(Memory, FixedMapsOverAReservation)
{
    for (uct_alloc_method_t method : {UCT_ALLOC_METHOD_MD, UCT_ALLOC_METHOD_MMAP}) {
        void *place = mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uct_allocated_memory_t memory;
        must(allocate(3 * page, {UCT_ALLOC_METHOD_HEAP, method}, &memory, place));

        EXPECT_EQ(memory.address, place);
        EXPECT_EQ(memory.method, method);
        memset(place, 1, 3 * page);
        uct_mem_free(&memory);
    }
}

TEST_F(Memory, EachMethodAllocatesOrGivesWay)
{
    for (int method = 0; method < UCT_ALLOC_METHOD_LAST; method++) {
        for (size_t length : {size_t(1), 2 * UCS_MIB + 1}) {
            uct_allocated_memory_t memory;
            must(allocate(length, {uct_alloc_method_t(method), UCT_ALLOC_METHOD_MMAP}, &memory));

            bool may_give_way = method == UCT_ALLOC_METHOD_THP || method == UCT_ALLOC_METHOD_HUGE;
            EXPECT_TRUE(memory.method == method || may_give_way);
            EXPECT_EQ(memory.md, method == UCT_ALLOC_METHOD_MD ? md : nullptr);
            ASSERT_GE(memory.length, length);
            static_cast<char *>(memory.address)[memory.length - 1] = 1;
            EXPECT_EQ(uct_mem_free(&memory), UCS_OK);
        }
    }
}

TEST_F(Memory, ImpossibleRequestsGetOneMessageEach)
{
    uct_allocated_memory_t memory;
    LogCapture log;

    EXPECT_EQ(allocate(0, {UCT_ALLOC_METHOD_MMAP}, &memory), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(allocate(SIZE_MAX, {UCT_ALLOC_METHOD_MMAP}, &memory), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(allocate(1, {}, &memory), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(allocate(1, {UCT_ALLOC_METHOD_LAST}, &memory), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(allocate(1, {UCT_ALLOC_METHOD_MD}, &memory, reinterpret_cast<void *>(page + 1)),
              UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(allocate(PTRDIFF_MAX, {UCT_ALLOC_METHOD_MD}, &memory), UCS_ERR_NO_MEMORY);
    EXPECT_EQ(log.lines(), 6U);
}

/* Valgrind keeps the limit on descriptors for itself. */
TEST_F(Memory, RegionsLeaveHalfOfTheDescriptorsHeavy)
{
    rlimit before;
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
    rlimit low = {200, before.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);

    LogCapture log;
    std::vector<uct_allocated_memory_t> regions;
    uct_allocated_memory_t memory;
    ucs_status_t status;
    while ((status = allocate(1, {UCT_ALLOC_METHOD_MD}, &memory)) == UCS_OK) {
        regions.push_back(memory);
    }
    setrlimit(RLIMIT_NOFILE, &before);

    EXPECT_EQ(status, UCS_ERR_EXCEEDS_LIMIT);
    EXPECT_EQ(regions.size(), 100U);
    EXPECT_THAT(log.text(), HasSubstr("ulimit -n"));
    for (const uct_allocated_memory_t &region : regions) {
        uct_mem_free(&region);
    }
}

TEST_F(Memory, ThreadsShareTheDomain)
{
    auto churn = [&](char mark) {
        for (int i = 0; i < 50; i++) {
            uct_allocated_memory_t memory = share(1);
            uct_rkey_bundle_t key;
            must(uct_rkey_unpack(component, pack(memory).data(), &key));
            *static_cast<char *>(memory.address) = mark;
            EXPECT_EQ(*pointer(key, memory.address), mark);
            uct_rkey_release(component, &key);
            uct_mem_free(&memory);
        }
    };
    std::thread other(churn, 'a');
    churn('b');
    other.join();
}

TEST(Components, EachHasOneDomainOfItsOwnName)
{
    uct_component_h *components;
    unsigned count;
    std::vector<std::string> mapping;
    must(uct_query_components(&components, &count));

    for (unsigned i = 0; i < count; i++) {
        uct_md_resource_desc_t resource;
        uct_component_attr_t attr = {UINT64_MAX, {}, 0, &resource, 0};
        uct_md_config_t *config;
        uct_md_h md;
        must(uct_component_query(components[i], &attr));
        EXPECT_EQ(attr.md_resource_count, 1U);
        EXPECT_STREQ(resource.md_name, attr.name);
        if (attr.flags & UCT_COMPONENT_FLAG_RKEY_PTR) {
            mapping.emplace_back(attr.name);
        }

        must(uct_md_config_read(components[i], nullptr, nullptr, &config));
        EXPECT_EQ(uct_config_modify(config, "FIFO_SIZE", "2"), UCS_ERR_NO_ELEM);
        must(uct_md_open(components[i], resource.md_name, config, &md));
        uct_config_release(config);
        uct_md_close(md);
    }
    uct_release_component_list(components);
    EXPECT_EQ(mapping, std::vector<std::string>{"shm"});
}

TEST_F(Memory, TheReuseDelayCanBeSetByItsOldName)
{
    ScopedEnv old_name("UCX_SHM_POOL_REST", "128K");
    uct_iface_config_t *config;
    char text[16];
    must(uct_md_iface_config_read(md, "shm", nullptr, nullptr, &config));

    must(uct_config_get(config, "SHM_POOL_REUSE_DELAY", text, sizeof(text)));
    EXPECT_STREQ(text, "128K");
    uct_config_release(config);
}

TEST_F(Memory, SettingsComeFromTheEnvironmentAndCanBeChanged)
{
    ScopedEnv plain("UCX_SHM_FIFO_SIZE", "16");
    ScopedEnv prefixed("APP_UCX_SHM_FIFO_SIZE", "32");
    uct_iface_config_t *config;
    char text[16];
    must(uct_md_iface_config_read(md, "shm", "APP", nullptr, &config));

    must(uct_config_get(config, "FIFO_SIZE", text, sizeof(text)));
    EXPECT_STREQ(text, "32");
    must(uct_config_modify(config, "FIFO_SIZE", "64"));
    LogCapture log;
    EXPECT_EQ(uct_config_modify(config, "SHM_FIFO_SIZE", "3"), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(uct_config_get(config, "NOTHING", text, sizeof(text)), UCS_ERR_NO_ELEM);
    EXPECT_EQ(log.lines(), 1U);
    must(uct_config_get(config, "SHM_FIFO_SIZE", text, sizeof(text)));
    EXPECT_STREQ(text, "64");
    uct_config_release(config);
}

} // namespace
} // namespace uct_test
