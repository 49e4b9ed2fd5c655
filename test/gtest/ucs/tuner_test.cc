/* SPDX-License-Identifier: BSD-3-Clause */

/* The choice between two ways by timing them. */
#include <ucs/datastruct/tuner.h>

#include <deque>
#include <gtest/gtest.h>

namespace
{

/* Messages on a clock of its own, with a cost for each way. */
class Tuner : public testing::Test
{
  protected:
    /* Keeps `window` messages under way, and returns the part of them that went way 1. */
    double run(unsigned count, size_t length, unsigned window = 1)
    {
        std::deque<unsigned> open;
        unsigned ones = 0;

        for (unsigned begun = 0; begun < count || !open.empty(); open.pop_front()) {
            for (; begun < count && open.size() < window; begun++) {
                ones += open.emplace_back(ucs_tuner_begin(&tuner, length, now));
            }
            now += length * costs[open.front()];
            ucs_tuner_end(&tuner, length, now, {length / cores, length / cores * untouched_cost});
        }
        return static_cast<double>(ones) / count;
    }

    ucs_tuner_t tuner = {};
    uint64_t now = 1;
    uint64_t costs[2] = {100, 100};
    uint64_t untouched_cost = 100000; /* of way 0, on one core */
    size_t cores = 1;
};

TEST_F(Tuner, KeepsToTheFasterWayForEachSizeAndLosesLittleToTheOther)
{
    for (unsigned window : {1, 32}) {
        for (int lap = 0; lap < 2; lap++) {
            costs[1] = 50;
            EXPECT_GT(run(100000, 100 * UCS_KIB, window), 0.98);
            costs[1] = 200;
            EXPECT_LT(run(100000, UCS_MIB, window), 0.02);
        }
    }
}

TEST_F(Tuner, ChargesADirectCopyForTheLinesThatItTakesFromTheApplications)
{
    untouched_cost = 100;
    for (size_t copying : {1, 2}) {
        cores = copying;
        costs[1] = 220;
        costs[0] = 100 / cores;
        run(20000, 100 * UCS_KIB);
        EXPECT_LT(run(10000, 100 * UCS_KIB), 0.05) << "untouched data";
        costs[0] = 100 / cores + 80;
        run(20000, 100 * UCS_KIB);
        EXPECT_GT(run(10000, 100 * UCS_KIB), 0.9) << "fresh data";
    }
}

TEST_F(Tuner, NoticesSoonThatItsChoiceHasSlowedDown)
{
    costs[1] = 200;
    run(300, UCS_MIB);
    costs[0] = 400;
    run(25, UCS_MIB);
    EXPECT_GT(run(100, UCS_MIB), 0.9);
}

TEST_F(Tuner, NoticesInTheEndThatTheOtherWayHasSpedUp)
{
    costs[1] = 10000;
    run(300, UCS_MIB);
    costs[1] = 50;
    run(900, UCS_MIB);
    EXPECT_GT(run(1000, UCS_MIB), 0.98);
}

TEST_F(Tuner, SoonGivesASecondChanceToAWayThatStartsCold)
{
    costs[1] = 500;
    run(6, UCS_MIB);
    costs[1] = 50;
    run(12, UCS_MIB);
    EXPECT_EQ(run(6, UCS_MIB), 1);
}

TEST_F(Tuner, IsNotSwayedByPausesOrByOneInterruption)
{
    costs[1] = 110;
    for (int i = 0; i < 6; i++) {
        costs[0] = i == 1 ? 10000 : 100;
        now += i < 3 ? 1000 * UCS_MIB : 0;
        run(1, UCS_MIB);
    }
    EXPECT_EQ(run(6, UCS_MIB), 0);
}

} // namespace
