/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The two sides of a shm ring as two threads over one mapping, so that ThreadSanitizer, which goes
 * by addresses, judges the ring's acquires and releases. mutations.txt weakens each of them.
 */
#include <uct/node.h>
#include <uct/shm_probe.h>

#include <atomic>
#include <thread>

namespace uct_test
{
namespace
{

class ShmThreads : public testing::Test, protected Cluster
{
  protected:
    using Settings = decltype(Transport::settings);

    ~ShmThreads() override
    {
        for (shm_probe_alias_t &alias : aliases_) {
            shm_probe_restore_mapping(&alias);
        }
    }

    void connect(Settings settings, bool sleeps = false)
    {
        /* ThreadSanitizer does not see streaming stores. */
        settings.emplace_back("SHM_STREAM_FROM", "inf");
        a = &add_node({"", "shm", settings}, sleeps);
        b = &add_node({"", "shm", settings}, sleeps);
        out = &a->link_to(b->address);
        in = &b->link_to(a->address);
        exchange(*out, *in);
        exchange(*in, *out);
        aliases_ = {shm_probe_use_senders_mapping(in->chan, out->chan),
                    shm_probe_use_senders_mapping(out->chan, in->chan)};
    }

    static std::vector<Message> make_messages(size_t count, size_t shortest, size_t longest)
    {
        std::vector<Message> messages;
        for (size_t i = 0; i < count; i++) {
            messages.push_back(make_message(8, shortest + i * 997 % (longest - shortest + 1), i));
        }
        return messages;
    }

    /*
     * Progress without ticks or sockets. A doorbell or a wake-up would order the threads by itself,
     * and so hide a fault of the ring.
     */
    static bool poll_until(const Node &node, const std::function<bool()> &condition)
    {
        return repeat_until(condition, [&] {
            if (shm_probe_poll(node.iface) == 0) {
                std::this_thread::yield();
            }
        });
    }

    static bool sleep_until(const Node &node, const std::function<bool()> &condition)
    {
        while (node.arm() && !condition() && node.woken()) {
        }
        return condition();
    }

    void stream(const std::vector<Message> &messages, decltype(poll_until) *run = poll_until)
    {
        std::thread receiver(
            [&] { EXPECT_TRUE(run(*b, [&] { return in->received.size() == messages.size(); })); });
        for (const Message &message : messages) {
            out->post(message);
        }
        EXPECT_TRUE(run(*a, [&] { return out->all_sent(); }));
        receiver.join();
        EXPECT_EQ(in->received, messages);
    }

    Node *a = nullptr;
    Node *b = nullptr;
    Link *out = nullptr;
    Link *in = nullptr;

  private:
    std::vector<shm_probe_alias_t> aliases_;
};

TEST_F(ShmThreads, CellsAreReused)
{
    connect({{"SHM_FIFO_SIZE", "16"}});
    stream(make_messages(100, 0, 48));
}

/* In the next two the cells do not wrap, so only the memory in the name is reused. */
TEST_F(ShmThreads, TheDataAreaIsReused)
{
    connect({{"SHM_FIFO_SIZE", "256"}, {"SHM_RING_DATA_SIZE", "16K"}, {"SHM_POOL_SIZE", "0"}});
    stream(make_messages(200, 100, 500));
}

TEST_F(ShmThreads, PoolBlocksAreReused)
{
    connect({{"SHM_FIFO_SIZE", "256"},
             {"SHM_RING_DATA_SIZE", "1M"},
             {"SHM_POOL_SIZE", "256K"},
             {"SHM_POOL_REUSE_DELAY", "0"}});
    const std::vector<Message> messages = make_messages(200, 1000, 2000);

    /* The sender stays within its share of the pool, or it would use the data area instead. */
    std::thread receiver([&] {
        EXPECT_TRUE(poll_until(*b, [&] { return in->received.size() == messages.size(); }));
    });
    for (const Message &message : messages) {
        EXPECT_TRUE(poll_until(*a, [&] { return shm_probe_has_pool_room(out->chan); }));
        out->post(message);
    }
    receiver.join();
    EXPECT_EQ(in->received, messages);
    EXPECT_EQ(shm_probe_data_area_used(out->chan), 0U);
}

TEST_F(ShmThreads, LongMessagesGoInPieces)
{
    connect({{"SHM_FIFO_SIZE", "8"}, {"SHM_POOL_SIZE", "256K"}});
    stream(make_messages(20, 30000, 100000));
}

TEST_F(ShmThreads, TheDoorbellAnnouncesCellsInAnInactiveRing)
{
    connect({});
    const std::vector<Message> messages = make_messages(10, 0, 2000);
    std::atomic<size_t> asked = 0;

    std::thread receiver([&] {
        for (size_t count = 1; count <= messages.size(); count++) {
            EXPECT_TRUE(repeat_until([&] { return shm_probe_is_inactive(in->chan); },
                                     [&] { shm_probe_tick(b->iface); }));
            asked = count;
            EXPECT_TRUE(poll_until(*b, [&] { return in->received.size() == count; }));
        }
    });
    for (size_t i = 0; i < messages.size(); i++) {
        EXPECT_TRUE(poll_until(*a, [&] { return asked > i; }));
        out->post(messages[i]);
    }
    receiver.join();
    EXPECT_EQ(in->received, messages);
}

TEST_F(ShmThreads, SleepingSidesWakeEachOther)
{
    connect({{"SHM_FIFO_SIZE", "8"}}, true);
    stream(make_messages(100, 0, 2000), sleep_until);
}

} // namespace
} // namespace uct_test
