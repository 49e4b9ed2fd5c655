/* SPDX-License-Identifier: BSD-3-Clause */

/* The order of the mlx5 path's list of receives. */
#include <uct/ib/mlx5/order.h>

#include <algorithm>
#include <deque>
#include <gtest/gtest.h>
#include <numeric>
#include <random>

namespace
{

class Mlx5Order : public testing::Test
{
  protected:
    static constexpr uint32_t COUNT = 100;

    Mlx5Order()
    {
        std::iota(list.begin(), list.end(), 0);
    }

    /* Completes the list's first entries in any order. Returns the steps out of index order. */
    unsigned complete(size_t count)
    {
        std::vector<uint32_t> taken(list.begin(), list.begin() + long(count));
        unsigned jumps = 0;

        list.erase(list.begin(), list.begin() + long(count));
        std::shuffle(taken.begin(), taken.end(), random);
        for (uint32_t slot : taken) {
            uct_mlx5_order_spend(&order, slot);
            while (uct_mlx5_order_take(&order, &slot)) {
                jumps += slot != (list.back() + 1) % COUNT;
                EXPECT_EQ(std::count(list.begin(), list.end(), slot), 0);
                list.push_back(slot);
            }
        }
        return jumps;
    }

    bool is_spent[COUNT] = {};
    uct_mlx5_order_t order = {is_spent, COUNT, 0, 0};
    std::deque<uint32_t> list = std::deque<uint32_t>(COUNT);
    std::mt19937 random{testing::UnitTest::GetInstance()->random_seed() + 1U};
};

TEST_F(Mlx5Order, CompletionsInAnyOrderGoBackByIndex)
{
    for (int round = 0; round < 100; round++) {
        ASSERT_EQ(complete(16), 0U);
        ASSERT_EQ(list.size(), COUNT);
    }
}

TEST_F(Mlx5Order, ASlotThatStallsIsPassedOverAndFindsItsPlaceAgain)
{
    list.pop_front();
    for (int round = 0; round < 50; round++) {
        complete(7);
        ASSERT_GE(list.size(), COUNT * 3 / 4);
    }

    uct_mlx5_order_spend(&order, 0);
    for (int round = 0; round < 50; round++) {
        complete(7);
    }
    EXPECT_EQ(list.size(), COUNT);
    EXPECT_EQ(complete(20), 0U);
}

} // namespace
