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
            ucs_tuner_end(&tuner, length, now);
        }
        return static_cast<double>(ones) / count;
    }

    ucs_tuner_t tuner = {};
    uint64_t now = 1;
    uint64_t costs[2] = {100, 100};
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
