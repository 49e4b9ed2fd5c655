/* SPDX-License-Identifier: BSD-3-Clause */

/* The services that only outside programs use: log handlers, memory types, pools and names. */
#include <common/log_capture.h>
#include <common/temp_dir.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/debug/log_def.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/sys/devices.h>
#include <ucs/sys/sock.h>
#include <ucs/sys/string.h>

#include <atomic>
#include <gmock/gmock.h>
#include <set>
#include <sys/stat.h>
#include <thread>

using testing::EndsWith;
using testing::HasSubstr;

namespace
{

std::string heard;

template <char NAME, ucs_log_func_rc_t RC>
ucs_log_func_rc_t hear(const char *, unsigned, const char *, ucs_log_level_t,
                       const ucs_log_component_config_t *, const char *format, va_list arguments)
{
    char text[100];

    vsnprintf(text, sizeof(text), format, arguments);
    heard += NAME + std::string(text) + ";";
    errno = EIO;
    return RC;
}

TEST(LogHandlers, RunFromTheNewestUntilOneStops)
{
    LogCapture log;
    heard.clear();
    ucs_log_push_handler(hear<'a', UCS_LOG_FUNC_RC_STOP>);
    ucs_log_push_handler(hear<'b', UCS_LOG_FUNC_RC_CONTINUE>);
    EXPECT_EQ(ucs_log_num_handlers(), 3U);
    errno = EPERM;
    ucs_warn("%d %m", 1);
    EXPECT_EQ(errno, EPERM);
    ucs_debug("below the level");
    for (int i = 0; i < 3; i++) {
        ucs_log_pop_handler();
    }

    EXPECT_EQ(ucs_log_num_handlers(), 1U);
    EXPECT_EQ(heard, "b1 Operation not permitted;a1 Operation not permitted;");
    EXPECT_EQ(log.text(), "");
}

TEST(LogHandlers, GetTheRepeatsThatTheOutputLeavesOut)
{
    LogCapture log;
    heard.clear();
    ucs_log_push_handler(hear<'a', UCS_LOG_FUNC_RC_CONTINUE>);
    for (int i = 0; i < 50; i++) {
        ucs_warn("again");
    }
    ucs_log_pop_handler();
    EXPECT_EQ(std::count(heard.begin(), heard.end(), ';'), 50);
    EXPECT_EQ(log.lines(), 10U);
    ucs_log_flush();
    EXPECT_EQ(log.lines(), 11U);
}

TEST(LogHandlers, MayLogAndPopThemselves)
{
    LogCapture log;
    ucs_log_push_handler([](auto...) {
        ucs_warn("from inside");
        ucs_log_pop_handler();
        return UCS_LOG_FUNC_RC_STOP;
    });
    ucs_warn("taken");
    EXPECT_THAT(log.text(), EndsWith("from inside\n"));
    EXPECT_EQ(log.lines(), 1U);
    EXPECT_EQ(ucs_log_num_handlers(), 1U);
}

TEST(LogHandlers, TooManyPushesStillPairWithTheirPops)
{
    LogCapture log;
    heard.clear();
    ucs_log_push_handler(hear<'a', UCS_LOG_FUNC_RC_STOP>);
    for (int i = 0; i < 40; i++) {
        ucs_log_push_handler([](auto...) { return UCS_LOG_FUNC_RC_CONTINUE; });
    }
    for (int i = 0; i < 40; i++) {
        ucs_log_pop_handler();
    }
    EXPECT_THAT(std::exchange(heard, ""), HasSubstr("gets no messages"));
    ucs_warn("last");
    ucs_log_pop_handler();
    EXPECT_EQ(heard, "alast;");
}

TEST(LogHandlers, APopWaitsForAThreadInTheHandler)
{
    static std::atomic<int> stage;

    stage = 0;
    ucs_log_push_handler([](auto...) {
        stage = 1;
        while (ucs_log_num_handlers() > 1) {
            std::this_thread::yield();
        }
        usleep(10000);
        stage = 2;
        return UCS_LOG_FUNC_RC_STOP;
    });
    std::thread other([] { ucs_warn("slow"); });
    while (stage == 0) {
        std::this_thread::yield();
    }
    ucs_log_pop_handler();
    EXPECT_EQ(stage, 2);
    other.join();
}

TEST(LogHandlers, AComponentHasItsOwnNameLevelAndFilter)
{
    ucs_log_component_config_t mine = {UCS_LOG_LEVEL_DEBUG, "MINE", "*/a.c"};
    LogCapture log;

    ucs_log_dispatch("x/a.c", 1, "f", UCS_LOG_LEVEL_TRACE, &mine, "too detailed");
    ucs_log_dispatch("x/b.c", 1, "f", UCS_LOG_LEVEL_DEBUG, &mine, "another file");
    ucs_log_dispatch("x/a.c", 1, "f", UCS_LOG_LEVEL_DEBUG, &mine, "shown %d", 1);
    EXPECT_THAT(log.text(), EndsWith("] MINE DEBUG shown 1\n"));
    EXPECT_EQ(log.lines(), 1U);
}

TEST(MemtypeCache, RecordsReplaceAndCutEachOther)
{
    static char bytes[100];
    ucs_memory_info_t info = {};
    auto type_of = [&](size_t offset, size_t size) {
        return ucs_memtype_cache_lookup(bytes + offset, size, &info) == UCS_OK ? info.type : -1;
    };

    ucs_memtype_cache_update(bytes, 100, UCS_MEMORY_TYPE_ROCM, 3, 0);
    ucs_memtype_cache_update(bytes + 20, 10, UCS_MEMORY_TYPE_GAUDI, 4, 0);
    ucs_memtype_cache_remove(bytes + 50, 10);
    EXPECT_EQ(type_of(0, 20), UCS_MEMORY_TYPE_ROCM);
    EXPECT_EQ(type_of(0, 21), UCS_MEMORY_TYPE_UNKNOWN);
    EXPECT_EQ(type_of(29, 1), UCS_MEMORY_TYPE_GAUDI);
    EXPECT_EQ(type_of(59, 1), -1);
    EXPECT_EQ(type_of(70, 0), UCS_MEMORY_TYPE_ROCM);
    EXPECT_EQ(info.base_address, bytes + 60);
    EXPECT_EQ(info.alloc_length, 40U);
    EXPECT_EQ(info.sys_dev, 3);

    ucs_memtype_cache_remove(bytes, SIZE_MAX);
    EXPECT_EQ(type_of(0, 1), -1);
    EXPECT_EQ(type_of(99, 1), -1);
}

int &live_objects(ucs_mpool_t *pool)
{
    return *static_cast<int *>(ucs_mpool_priv(pool));
}

TEST(Mpool, ObjectsAreAlignedApartAndLimited)
{
    ucs_mpool_ops_t ops = {ucs_mpool_chunk_mmap, ucs_mpool_chunk_munmap,
                           [](ucs_mpool_t *pool, void *, void *) { live_objects(pool)++; },
                           [](ucs_mpool_t *, void *) { heard += "."; }, nullptr};
    ucs_mpool_params_t params = {sizeof(int), 130, 3, 128, 0, 2, 2000, 25, 2.0, &ops, "cells"};
    ucs_mpool_t pool;
    std::set<char *> objects;

    ASSERT_EQ(ucs_mpool_init(&params, &pool), UCS_OK);
    for (int i = 0; i < 25; i++) {
        EXPECT_FALSE(ucs_mpool_is_empty(&pool));
        auto *object = static_cast<char *>(ucs_mpool_get(&pool));
        ASSERT_NE(object, nullptr);
        EXPECT_EQ(reinterpret_cast<uintptr_t>(object + 3) % 128, 0U);
        objects.insert(static_cast<char *>(memset(object, 0xff, params.elem_size)));
    }
    EXPECT_EQ(objects.size(), 25U);
    EXPECT_EQ(live_objects(&pool), 25);
    EXPECT_TRUE(ucs_mpool_is_empty(&pool));
    EXPECT_EQ(ucs_mpool_get(&pool), nullptr);

    std::for_each(std::next(objects.begin(), 2), objects.end(), ucs_mpool_put);
    EXPECT_EQ(ucs_mpool_get(&pool), *objects.rbegin());
    LogCapture log;
    heard.clear();
    ucs_mpool_cleanup(&pool, 1);
    EXPECT_EQ(heard.size(), 22U);
    EXPECT_THAT(log.text(), EndsWith("'cells': 3 objects were never returned\n"));

    params.alignment = 3;
    EXPECT_EQ(ucs_mpool_init(&params, &pool), UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(log.text(), HasSubstr("alignment"));
}

TEST(PublicNames, SizesAndAddresses)
{
    char text[UCS_SOCKADDR_STRING_LEN];
    size_t size = 0;
    sockaddr_in v4 = {AF_INET, htons(5), {htonl(INADDR_LOOPBACK)}, {}};
    sockaddr_in6 v6 = {AF_INET6, htons(5), 0, IN6ADDR_LOOPBACK_INIT, 2};

    EXPECT_EQ(ucs_str_to_memunits("auto", &size), UCS_OK);
    EXPECT_EQ(ucs_str_to_memunits("8 q", &size), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(size, UCS_MEMUNITS_AUTO);
    EXPECT_STREQ(ucs_memunits_to_str(3 << 20, text, sizeof(text)), "3M");
    EXPECT_STREQ(ucs_sockaddr_str(reinterpret_cast<sockaddr *>(&v4), text, 60), "127.0.0.1:5");
    EXPECT_STREQ(ucs_sockaddr_str(reinterpret_cast<sockaddr *>(&v4), text, 4), "127");
    EXPECT_STREQ(ucs_sockaddr_str(reinterpret_cast<sockaddr *>(&v6), text, 60), "::1%2:5");
}

TEST(PublicNames, PortsOfOneAdapterShareAnIndex)
{
    TempDir sysfs;
    const std::string root = sysfs.path();
    for (const char *name : {"/pci", "/eth0", "/eth1", "/lo"}) {
        ASSERT_EQ(mkdir((root + name).c_str(), 0700), 0);
    }
    ASSERT_EQ(symlink("../pci", (root + "/eth0/device").c_str()), 0);
    ASSERT_EQ(symlink("../pci", (root + "/eth1/device").c_str()), 0);

    ucs_sys_device_t index = ucs_topo_device_index(root.c_str(), "eth0");
    EXPECT_EQ(ucs_topo_device_index(root.c_str(), "eth1"), index);
    EXPECT_EQ(ucs_topo_device_index(root.c_str(), "lo"), UCS_SYS_DEVICE_ID_UNKNOWN);
    EXPECT_STREQ(ucs_topo_sys_device_get_name(index), "eth0");
    EXPECT_STREQ(ucs_topo_sys_device_get_name(ucs_topo_num_devices()), "<invalid>");
}

} // namespace
