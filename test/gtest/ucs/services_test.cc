/* SPDX-License-Identifier: BSD-3-Clause */

/* The public services: names, the async context, the callback queue and memory events. */
#include <common/log_capture.h>
#include <ucm/api/ucm.h>
#include <ucs/async/async_fwd.h>
#include <ucs/datastruct/callbackq.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/idle.h>
#include <ucs/type/thread_mode.h>

#include <atomic>
#include <functional>
#include <gtest/gtest.h>
#include <list>
#include <set>
#include <thread>
#include <vector>

namespace
{

TEST(Names, EveryStatusHasItsOwnText)
{
    std::set<std::string> texts = {ucs_status_string(UCS_ERR_LAST)};
    for (int code = UCS_INPROGRESS; code >= UCS_ERR_CONNECTION_RESET; --code) {
        EXPECT_TRUE(texts.insert(ucs_status_string(static_cast<ucs_status_t>(code))).second)
            << code;
    }
    for (ucs_status_t status :
         {UCS_ERR_FIRST_LINK_FAILURE, UCS_ERR_LAST_ENDPOINT_FAILURE, UCS_ERR_ENDPOINT_TIMEOUT}) {
        EXPECT_TRUE(texts.insert(ucs_status_string(status)).second);
    }
    for (int code : {INT8_MIN, -30, 2, INT8_MAX}) {
        EXPECT_STREQ(ucs_status_string(static_cast<ucs_status_t>(code)), "Unknown status");
    }
}

TEST(Names, ArraysFollowTheirEnumerations)
{
    for (int type = 0; type <= UCS_MEMORY_TYPE_UNKNOWN; ++type) {
        EXPECT_NE(ucs_memory_type_names[type], nullptr);
    }
    EXPECT_STREQ(ucs_memory_type_names[UCS_MEMORY_TYPE_CUDA_MANAGED], "cuda-managed");
    EXPECT_STREQ(ucs_thread_mode_names[UCS_THREAD_MODE_MULTI], "multi");
}

/* How many of 1,000 yields, which each lose a time slice, are followed by a long wait. */
int long_waits(uint64_t time_between_yields)
{
    uint64_t now = 0;
    int count = 0;

    ucs_idle = {};
    for (int i = 0; i < 1000; i++) {
        now += time_between_yields;
        ucs_idle_learn(now, now + 4 * UCS_NS_PER_MS);
        now += 4 * UCS_NS_PER_MS;
        count += ucs_idle.wait_shift > 5;
    }
    ucs_idle = {};
    return count;
}

TEST(Idle, WaitsLongAfterALostSliceOnlyWhileThatKeepsTheThreadAtWork)
{
    EXPECT_EQ(long_waits(4 * UCS_NS_PER_MS), 1000);
    EXPECT_EQ(long_waits(400 * UCS_NS_PER_US), 5);
}

TEST(Async, OnlyRealModesAreAccepted)
{
    ucs_async_context_t *async = nullptr;
    LogCapture log;
    EXPECT_EQ(ucs_async_context_create(UCS_ASYNC_MODE_LAST, &async), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 1U);
    ASSERT_EQ(ucs_async_context_create(UCS_ASYNC_MODE_THREAD, &async), UCS_OK);
    EXPECT_NE(async, nullptr);
    ucs_async_context_destroy(async);
}

class CallbackQueue : public testing::Test
{
  protected:
    using Callback = std::function<unsigned()>;

    void SetUp() override
    {
        ASSERT_EQ(ucs_callbackq_init(&queue), UCS_OK);
    }

    void TearDown() override
    {
        ucs_callbackq_cleanup(&queue);
    }

    int add(Callback callback)
    {
        auto call = [](void *arg) { return (*static_cast<Callback *>(arg))(); };
        return ucs_callbackq_add_safe(&queue, call, &callbacks.emplace_back(std::move(callback)));
    }

    unsigned dispatch()
    {
        return ucs_callbackq_dispatch(&queue);
    }

    ucs_callbackq_t queue = {};
    std::list<Callback> callbacks;
};

TEST_F(CallbackQueue, CallsAnyNumberOfCallbacksOnceEach)
{
    EXPECT_EQ(dispatch(), 0U);
    std::vector<unsigned> calls(100);
    std::vector<int> ids;
    auto count = [](void *arg) { return ++*static_cast<unsigned *>(arg); };
    for (unsigned &counter : calls) {
        ids.push_back(ucs_callbackq_add(&queue, count, &counter));
    }
    EXPECT_EQ(dispatch(), 100U);

    for (size_t i = 0; i < ids.size(); i += 2) {
        EXPECT_EQ(ucs_callbackq_remove(&queue, ids[i]), &calls[i]);
        EXPECT_EQ(ucs_callbackq_remove(&queue, ids[i]), nullptr);
    }
    dispatch();
    for (size_t i = 0; i < calls.size(); ++i) {
        EXPECT_EQ(calls[i], 1 + i % 2);
    }
}

TEST_F(CallbackQueue, ACallbackRemovesItselfAndOthers)
{
    std::vector<int> ids(20);
    for (int &id : ids) {
        id = add([&] {
            for (int each : ids) {
                ucs_callbackq_remove_safe(&queue, each);
            }
            return 1 + dispatch();
        });
    }
    EXPECT_EQ(dispatch(), 1U);
    EXPECT_EQ(dispatch(), 0U);
}

TEST_F(CallbackQueue, WhatACallbackAddsWaitsForTheNextDispatch)
{
    Callback breed = [&] {
        add(breed);
        return 1U;
    };
    add(breed);
    for (unsigned expected : {1, 2, 4, 8, 16}) {
        EXPECT_EQ(dispatch(), expected);
    }
}

TEST_F(CallbackQueue, AnotherThreadAddsAndRemoves)
{
    std::atomic<bool> done{false};
    std::thread other([&] {
        for (int i = 0; i < 1000; ++i) {
            int id = add([] { return 1U; });
            if (i % 100 != 0) {
                ucs_callbackq_remove_safe(&queue, id);
            }
        }
        done = true;
    });

    while (!done) {
        dispatch();
        std::this_thread::yield();
    }
    other.join();
    EXPECT_EQ(dispatch(), 10U);
}

class MemoryEvents : public testing::Test
{
  protected:
    static constexpr int BOTH = UCM_EVENT_VM_MAPPED | UCM_EVENT_VM_UNMAPPED;

    struct Listener {
        Listener(std::string *heard, char name) : heard(heard), name(name)
        {
        }

        ~Listener()
        {
            ucm_unset_event_handler(BOTH, hear, this);
        }

        std::string *heard;
        char name;
        ucm_event_t last = {};
    };

    static void hear(ucm_event_type_t type, ucm_event_t *event, void *arg)
    {
        auto *listener = static_cast<Listener *>(arg);
        *listener->heard += {listener->name, type == UCM_EVENT_VM_MAPPED ? '+' : '-'};
        listener->last = *event;
    }

    void TearDown() override
    {
        ucm_unset_external_event(BOTH);
    }

    std::string heard;
    Listener a{&heard, 'a'};
    Listener b{&heard, 'b'};
};

TEST_F(MemoryEvents, ReachSubscribersInOrderOfPriority)
{
    ucm_set_external_event(BOTH);
    ASSERT_EQ(ucm_set_event_handler(BOTH, 2, hear, &a), UCS_OK);
    ASSERT_EQ(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 1, hear, &b), UCS_OK);
    ucm_vm_mmap(&a, 1);
    ucm_vm_munmap(&b, 2);
    EXPECT_EQ(heard, "a+b-a-");
    EXPECT_EQ(a.last.vm_unmapped.address, &b);
    EXPECT_EQ(a.last.vm_unmapped.size, 2U);

    heard.clear();
    ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, hear, &a);
    ucm_vm_mmap(&a, 1);
    ucm_vm_munmap(&b, 2);
    EXPECT_EQ(heard, "a+b-");
}

TEST_F(MemoryEvents, ThatNobodyReportsCannotBeReliedOn)
{
    ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
    EXPECT_EQ(ucm_set_event_handler(BOTH, 0, hear, &a), UCS_ERR_UNSUPPORTED);
    EXPECT_EQ(ucm_set_event_handler(BOTH | UCM_EVENT_FLAG_NO_INSTALL, 0, hear, &b), UCS_OK);
    ucm_vm_mmap(&a, 1);
    EXPECT_EQ(heard, "b+");

    /* Open MPI warns of corruption on any other answer. */
    EXPECT_EQ(ucm_test_events(BOTH), UCS_OK);
    EXPECT_EQ(ucm_test_external_events(BOTH), UCS_OK);
}

TEST_F(MemoryEvents, AnotherThreadSubscribesDuringReports)
{
    constexpr size_t ROUNDS = 1000;
    ucm_set_external_event(BOTH);
    ASSERT_EQ(ucm_set_event_handler(BOTH, 1, hear, &a), UCS_OK);
    std::thread other([this] {
        for (size_t i = 0; i < ROUNDS; ++i) {
            ucm_set_event_handler(BOTH, 0, hear, &b);
            ucm_unset_event_handler(BOTH, hear, &b);
        }
    });

    for (size_t i = 0; i < ROUNDS; ++i) {
        ucm_vm_munmap(&a, 1);
    }
    other.join();
    EXPECT_EQ(static_cast<size_t>(std::count(heard.begin(), heard.end(), 'a')), ROUNDS);
}

} // namespace
