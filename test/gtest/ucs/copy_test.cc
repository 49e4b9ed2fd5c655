/* SPDX-License-Identifier: BSD-3-Clause */

/* The library's own copies, and the choice between them. */
#include <ucs/config/config.h>
#include <ucs/sys/distance.h>
#include <ucs/sys/math.h>

#include <gtest/gtest.h>
#include <string>

namespace
{

using Copy = void (*)(void *, const void *, size_t);

/* The source ends with its data, so that a sanitizer sees a read past the end. */
void check_copy(Copy copy, size_t length, size_t to_offset, size_t from_offset)
{
    static const std::string bytes = [] {
        std::string text(600 * UCS_KIB, '\0');
        for (size_t i = 0; i < text.size(); i++) {
            text[i] = static_cast<char>(1 + i % 251);
        }
        return text;
    }();
    const std::string source = bytes.substr(0, from_offset + length);
    std::string target(to_offset + length + 64, '\0');

    copy(&target[to_offset], &source[from_offset], length);
    ASSERT_TRUE(target ==
                std::string(to_offset, '\0') + source.substr(from_offset) + std::string(64, '\0'))
        << length << " bytes from offset " << from_offset << " to offset " << to_offset;
}

TEST(Copies, TouchTheirBytesAndNoOthersAtEveryAlignment)
{
    for (Copy copy : {static_cast<Copy>(ucs_copy), ucs_copy_streaming}) {
        for (size_t length = 0; length <= 130; length++) {
            check_copy(copy, length, length * 7 % 64, length % 3);
        }
        for (size_t offset = 0; offset < 64; offset++) {
            for (size_t length : {64, 127, 1024, 1089, 2111, 2112, 2113, 4159}) {
                check_copy(copy, length, offset, offset * 5 % 64);
            }
        }
        for (size_t length : {256 * UCS_KIB + 1, 512 * UCS_KIB, 512 * UCS_KIB + 1}) {
            check_copy(copy, length, 5, 17);
        }
    }
}

constexpr int64_t NEAR = 30, FAR = 200;

TEST(Distance, ChangesOnlyAfterThreeResultsInARow)
{
    ucs_distance_t distance;
    ucs_distance_init(&distance, UCS_CONFIG_SIZE_AUTO);

    for (int64_t latency : {FAR, FAR, NEAR, FAR, FAR}) {
        ucs_distance_note(&distance, latency);
        EXPECT_FALSE(distance.far);
    }
    for (int64_t latency : {FAR, NEAR, NEAR, FAR, NEAR, NEAR}) {
        ucs_distance_note(&distance, latency);
        EXPECT_TRUE(distance.far);
    }
    ucs_distance_note(&distance, NEAR);
    EXPECT_FALSE(distance.far);
}

TEST(Distance, IsMeasuredSoonerAfterAnOutlier)
{
    ucs_distance_t distance;
    ucs_distance_init(&distance, UCS_CONFIG_SIZE_AUTO);
    distance.stream_from = 4096;
    auto copies_until_due = [&] {
        int count = 0;
        while (count < 100000 && !ucs_distance_is_due(&distance, 4096)) {
            count++;
        }
        return count;
    };

    EXPECT_FALSE(ucs_distance_is_due(&distance, 4095));
    EXPECT_EQ(copies_until_due(), 0);
    ucs_distance_note(&distance, NEAR);
    int when_sure = copies_until_due();
    ucs_distance_note(&distance, FAR);
    EXPECT_LT(copies_until_due() * 10, when_sure);
    EXPECT_LT(when_sure, 100000);
}

TEST(Distance, LearnsNothingFromAWordThatHasNotChanged)
{
    const uint64_t word = 7;
    ucs_distance_t distance;
    ucs_distance_init(&distance, UCS_CONFIG_SIZE_AUTO);
    distance.far = true;

    for (int i = 0; i < 100; i++) {
        EXPECT_EQ(ucs_distance_measure(&distance, &word, 7), 7U);
    }
    EXPECT_TRUE(distance.far);
}

TEST(Distance, IsNotMeasuredWhereTheThresholdIsGiven)
{
    ucs_distance_t distance;
    ucs_distance_init(&distance, 100);

    EXPECT_FALSE(ucs_distance_is_due(&distance, 64 * UCS_MIB));
    EXPECT_TRUE(distance.far);
    EXPECT_EQ(distance.stream_from, 100U);
}

} // namespace
