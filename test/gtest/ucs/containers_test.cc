/* SPDX-License-Identifier: BSD-3-Clause */

/* The list, the hash table and the pool. */
#include <ucs/datastruct/hash.h>
#include <ucs/datastruct/list.h>
#include <ucs/datastruct/pool.h>

#include <gtest/gtest.h>
#include <map>
#include <random>
#include <set>
#include <utility>

namespace
{

TEST(List, SplicesReplacesAndUnlinks)
{
    ucs_list_t list;
    ucs_list_t other;
    ucs_list_t links[4];
    ucs_list_init(&list);
    ucs_list_init(&other);

    ucs_list_splice(&list, &other);
    ucs_list_append(&list, &links[0]);
    ucs_list_append(&other, &links[1]);
    ucs_list_append(&other, &links[2]);
    ucs_list_splice(&list, &other);
    ucs_list_replace(&links[1], &links[3]);
    EXPECT_TRUE(ucs_list_is_empty(&other));

    std::vector<ptrdiff_t> order;
    ucs_list_for_each_safe (link, &list) {
        order.push_back(link - links);
        ucs_list_unlink(link);
        ucs_list_unlink(link);
    }
    EXPECT_EQ(order, (std::vector<ptrdiff_t>{0, 3, 2}));
    EXPECT_TRUE(ucs_list_is_empty(&list));
}

TEST(Hash, AgreesWithAMapThroughRandomChanges)
{
    std::vector<ucs_hash_node_t> nodes(5000);
    std::map<uint64_t, ucs_hash_node_t *> model;
    std::mt19937 random(1);
    ucs_hash_t hash;
    ucs_hash_init(&hash);

    for (ucs_hash_node_t &node : nodes) {
        uint64_t key = uint64_t(random() % 700) << (random() % 2 * 50);
        ucs_hash_node_t *&present = model[key];
        ASSERT_EQ(ucs_hash_find(&hash, key), present);
        ASSERT_EQ(ucs_hash_insert(&hash, &node, key), present);
        if (present == nullptr) {
            present = &node;
            continue;
        }

        /* A node that is not in the table takes no other out. */
        node.key = key;
        ucs_hash_remove(&hash, &node, nullptr);
        ASSERT_EQ(ucs_hash_find(&hash, key), present);
        ucs_hash_node_t *successor = random() % 2 != 0 ? &node : nullptr;
        ucs_hash_remove(&hash, std::exchange(present, successor), successor);
    }

    size_t count = 0;
    for (auto [key, node] : model) {
        EXPECT_EQ(ucs_hash_find(&hash, key), node);
        count += node != nullptr;
    }
    EXPECT_EQ(hash.count, count);
    EXPECT_LE(hash.count, hash.mask + 1);
    ucs_hash_cleanup(&hash);
}

TEST(Hash, KeysThatDifferInAnyFieldSpread)
{
    for (int shift = 0; shift <= 54; shift += 6) {
        std::set<uint64_t> buckets;
        for (uint64_t i = 0; i < 1024; i++) {
            buckets.insert(ucs_hash_mix(i << shift) % 1024);
        }
        EXPECT_GT(buckets.size(), 256U) << shift;
    }
}

TEST(Pool, KeepsTailsAndLeadingBytesAndCountsWhatIsInUse)
{
    struct Object {
        uint64_t kept;
        char body[72];
        int tail;
    };
    static size_t tails;
    const ucs_pool_params_t params = {offsetof(Object, tail), sizeof(uint64_t), sizeof(int),
                                      [](void *tail) {
                                          *static_cast<int *>(tail) = 0;
                                          tails++;
                                      },
                                      [](void *) { tails--; }};
    ucs_pool_t pool;
    ucs_pool_init(&pool, &params);

    std::set<Object *> objects;
    for (int i = 0; i < 100; i++) {
        auto *object = static_cast<Object *>(ucs_pool_get(&pool));
        ASSERT_TRUE(objects.insert(object).second);
        EXPECT_EQ(reinterpret_cast<uintptr_t>(object) % 64, 0U);
        *object = {7, "body", object->tail + 1};
    }
    for (Object *object : objects) {
        ucs_pool_put(&pool, object);
        EXPECT_EQ(object->kept, 7U);
    }

    size_t capacity = pool.capacity;
    for (int i = 0; i < 100; i++) {
        EXPECT_EQ(static_cast<Object *>(ucs_pool_get(&pool))->tail, 1);
    }
    EXPECT_EQ(pool.capacity, capacity);
    EXPECT_EQ(tails, capacity);
    EXPECT_EQ(ucs_pool_cleanup(&pool), 100U);
    EXPECT_EQ(tails, 0U);
}

TEST(ContainersDeathTest, AssertionsCatchMisuse)
{
#ifdef NDEBUG
    GTEST_SKIP() << "the build has no assertions";
#else
    ucs_list_t list;
    ucs_list_t links[2];
    ucs_list_init(&list);
    EXPECT_DEATH(ucs_list_pop(&list), "Assertion");
    ucs_list_append(&list, &links[0]);
    ucs_list_append(&list, &links[1]);
    ucs_list_remove(&links[0]);
    EXPECT_DEATH(ucs_list_remove(&links[0]), "Assertion");

    ucs_hash_t hash;
    ucs_hash_node_t node;
    ucs_hash_init(&hash);
    ucs_hash_t moved = hash;
    EXPECT_DEATH(ucs_hash_insert(&moved, &node, 1), "Assertion");

    const ucs_pool_params_t params = {64, 0, 0, nullptr, nullptr};
    ucs_pool_t pool;
    ucs_pool_init(&pool, &params);
    void *object = ucs_pool_get(&pool);
    ucs_pool_put(&pool, object);
    EXPECT_DEATH(ucs_pool_put(&pool, object), "Assertion");
    ucs_pool_cleanup(&pool);
#endif
}

} // namespace
