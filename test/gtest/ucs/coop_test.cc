/* SPDX-License-Identifier: BSD-3-Clause */

/* The cooperative copy as two threads over one word, so that ThreadSanitizer judges its atomics. */
#include <ucs/datastruct/coop.h>

#include <atomic>
#include <gtest/gtest.h>
#include <thread>
#include <vector>

namespace
{

constexpr size_t LENGTH = 16 * 1024, PIECE = 1024;

void fill(std::vector<uint8_t> &buffer, ucs_range_t range, uint16_t generation)
{
    std::fill(&buffer[range.start], buffer.data() + range.end, static_cast<uint8_t>(generation));
}

/* The threads tell each other only by relaxed atomics, so the word alone orders their bytes. */
TEST(CoopThreads, TheReceiverSeesWhatTheSenderWroteAndThenOwnsTheBuffer)
{
    constexpr uint16_t ROUNDS = 200;
    std::vector<uint8_t> buffer(LENGTH);
    std::atomic<uint16_t> announced = 0, joined = 0;
    uint64_t word = 0;

    std::thread sender([&] {
        for (uint16_t round = 1; round <= ROUNDS; round++) {
            const ucs_coop_t coop = {&word, LENGTH, round};
            ucs_range_t range;

            while (announced.load(std::memory_order_relaxed) < round) {
                std::this_thread::yield();
            }
            /* Now and then it fails to write, and gives its claim back. */
            for (bool writes = round % 8 != 0; ucs_coop_claim_back(&coop, PIECE, &range);) {
                joined.store(round, std::memory_order_relaxed);
                if (writes) {
                    fill(buffer, range, round);
                }
                ucs_coop_release(&coop, range, writes);
                writes = true;
            }
        }
    });

    for (uint16_t round = 1; round <= ROUNDS; round++) {
        ucs_coop_t coop = {nullptr, LENGTH, 0};
        ucs_range_t range;
        size_t end;

        ucs_coop_open(&coop, &word, round);
        announced.store(round, std::memory_order_relaxed);
        while (joined.load(std::memory_order_relaxed) < round) {
            std::this_thread::yield();
        }
        while (!ucs_coop_close(&coop, true, &end)) {
            if (ucs_coop_claim_front(&coop, PIECE, &range)) {
                fill(buffer, range, round);
            }
            std::this_thread::yield();
        }
        EXPECT_EQ(std::count(buffer.begin(), buffer.end(), static_cast<uint8_t>(round)), LENGTH);
    }
    sender.join();
}

} // namespace
