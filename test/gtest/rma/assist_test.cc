/* SPDX-License-Identifier: BSD-3-Clause */

/* Puts and gets on plain memory that the target may help with. */
#include "window.h"

extern "C" {
#include <ucp/rma/rma.h>
}

#include <atomic>
#include <random>
#include <thread>

namespace ucp_test
{
namespace
{

class Assist : public RmaTest
{
  protected:
    /* Makes the target's progress on another thread, with pauses if it `naps`. */
    void while_target_polls(bool naps, const std::function<void()> &body)
    {
        std::atomic<bool> done = false;
        ucp_worker_h target = receiver().worker;
        receiver().stalled = true;
        std::thread thread([&] {
            for (unsigned round = 0; !done; round++) {
                ucp_worker_progress(target);
                if (naps && round % 64 == 0) {
                    std::this_thread::yield();
                }
            }
        });
        body();
        done = true;
        thread.join();
    }

    uint64_t assisted()
    {
        return ucp_rma_worker(sender().worker)->assisted;
    }

    /* Each has to have taken effect when its call returns, whoever has done it. */
    void put_and_get(const Window &window, size_t offset, const Bytes &bytes)
    {
        Bytes got(bytes.size());

        ASSERT_EQ(ucp_put_nbx(ep(), bytes.data(), bytes.size(), window.at(offset), window.rkey,
                              &NO_PARAM),
                  nullptr);
        ASSERT_EQ(memcmp(window.bytes + offset, bytes.data(), bytes.size()), 0) << bytes.size();
        ASSERT_EQ(wait(ucp_get_nbx(ep(), got.data(), got.size(), window.at(offset), window.rkey,
                                   &NO_PARAM)),
                  UCS_OK);
        ASSERT_TRUE(same(got, bytes));
    }
};
INSTANTIATE_OVER(Assist, std::vector{shm_cma()});

TEST_P(Assist, ATargetThatPollsDoesSmallAccessesAndHalvesOfLargeOnes)
{
    Window target = window(Kind::PLAIN, Bytes(3 * MIB));

    while_target_polls(false, [&] {
        for (size_t length : {size_t{1}, size_t{8}, size_t{120}, 2 * MIB + 4099}) {
            const Bytes contents[] = {pattern(length, 1), pattern(length, 2)};
            const uint64_t before = assisted();
            unsigned round = 0;
            if (!repeat_until([&] { return assisted() >= before + 4; },
                              [&] { put_and_get(target, 3, contents[round++ % 2]); })) {
                GTEST_SKIP() << "the two threads never ran at once";
            }
        }
    });
}

TEST_P(Assist, ARequestThatWasTakenBackHasNoEffectLater)
{
    Window target = window(Kind::PLAIN, Bytes(MIB));

    for (size_t length : {size_t{8}, size_t{400}, MIB}) {
        for (unsigned round = 0; round < 20; round++) {
            receiver().stalled = true;
            put_and_get(target, 0, pattern(length, round));
            memset(target.bytes, 0, length);
            receiver().stalled = false;
            progress();
            ASSERT_TRUE(same(target.content(), Bytes(MIB)));
        }
    }
    EXPECT_EQ(assisted(), 0U);
}

TEST_P(Assist, ATargetThatComputesIsAskedOnceAndKeepsItsRingFree)
{
    Window target = window(Kind::PLAIN, Bytes(8));
    receiver().stalled = true;

    for (unsigned round = 0; round < 100000; round++) {
        ASSERT_EQ(ucp_put_nbx(ep(), &round, sizeof(round), target.at(), target.rkey, &NO_PARAM),
                  nullptr);
    }
    for (int i = 0; i < 200; i++) {
        ASSERT_EQ(ucp_tag_send_nbx(ep(), nullptr, 0, 0, &NO_PARAM), nullptr);
    }
}

TEST_P(Assist, EachAccessTakesEffectOnceWhileTheTargetComesAndGoes)
{
    Window target = window(Kind::PLAIN, Bytes(1024));
    std::mt19937 random(1);

    while_target_polls(true, [&] {
        for (unsigned round = 0; round < 5000; round++) {
            ASSERT_EQ(std::count(target.bytes, target.bytes + 1024, 0), 1024) << round;
            put_and_get(target, random() % 400,
                        pattern(1 + random() % (round % 2 ? 32 : 600), round));
            memset(target.bytes, 0, 1024);
        }
    });
}

TEST_P(Assist, ItCanBeTurnedOff)
{
    options.settings["RMA_ASSIST"] = "n";
    Window target = window(Kind::PLAIN, Bytes(8));

    put_and_get(target, 0, pattern(8));
    settle();
    EXPECT_TRUE(ucs_list_is_empty(&receiver().worker->peers));
}

} // namespace
} // namespace ucp_test
