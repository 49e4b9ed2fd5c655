/* SPDX-License-Identifier: BSD-3-Clause */

/* Short ways to see that a call is refused, and that a team works. */
#ifndef TEST_UCC_CHECKS_H
#define TEST_UCC_CHECKS_H

#include <ucc/job.h>

#include <common/log_capture.h>

#include <gmock/gmock.h>

/* Checks that a call is refused, with one message. */
#define EXPECT_REFUSED(call, status, words)                 \
    do {                                                    \
        const LogCapture log;                               \
        EXPECT_EQ(call, status);                            \
        EXPECT_THAT(log.text(), testing::HasSubstr(words)); \
        EXPECT_EQ(log.lines(), 1U);                         \
    } while (0)

#define EXPECT_INVALID(call, words) EXPECT_REFUSED(call, UCC_ERR_INVALID_PARAM, words)

namespace ucc_test
{

inline ucc_coll_buffer_info_t ints(int32_t *data, size_t count = 1)
{
    return {data, count, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST};
}

inline ucc_coll_args_t sum_of(int32_t *data, size_t count = 1, uint64_t flags = 0)
{
    ucc_coll_args_t args = args_of(UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_ARGS_FLAG_IN_PLACE | flags);

    args.dst.info = ints(data, count);
    return args;
}

/* The sum of 1 from each rank, if all agree on it. */
inline int count_members(const Job &job, const Team &team)
{
    std::vector<int32_t> values(team.size(), 1);

    EXPECT_EQ(job.run(team, [&](unsigned rank) { return sum_of(&values[rank]); }), UCC_OK);
    EXPECT_THAT(values, testing::Each(values[0]));
    return values[0];
}

} // namespace ucc_test

#endif
