/* SPDX-License-Identifier: BSD-3-Clause */

/* Generic datatypes that are packed into a ring, and unpacked from it, with no copy between. */
#include "common/log_capture.h"
#include "messages.h"

#include <deque>
#include <fstream>

namespace ucp_test
{
namespace
{

bool is_in_segment(const void *pointer)
{
    std::ifstream maps("/proc/self/maps");
    const auto address = reinterpret_cast<uintptr_t>(pointer);

    for (std::string line; std::getline(maps, line);) {
        size_t dash;
        if (std::stoul(line, &dash, 16) <= address &&
            address < std::stoul(line.substr(dash + 1), nullptr, 16)) {
            return line.find("laneway-segment") != std::string::npos;
        }
    }
    return false;
}

/* Elements that cannot be split. It counts the bytes that it is given private memory for. */
struct Elements {
    Elements(const Bytes &content, size_t element) : bytes(content), size(element)
    {
        ucp_generic_dt_ops_t ops = {};
        ops.start_pack = [](void *self, const void *, size_t) { return self; };
        ops.start_unpack = [](void *self, void *, size_t) { return self; };
        ops.packed_size = [](void *self) { return static_cast<Elements *>(self)->bytes.size(); };
        ops.pack = [](void *self, size_t offset, void *dest, size_t room) {
            return static_cast<Elements *>(self)->pack(offset, dest, room);
        };
        ops.unpack = [](void *self, size_t offset, const void *src, size_t length) {
            static_cast<Elements *>(self)->unpack(offset, src, length);
            return UCS_OK;
        };
        ops.finish = [](void *) {};
        EXPECT_EQ(ucp_dt_create_generic(&ops, this, &datatype), UCS_OK);
    }

    ~Elements()
    {
        ucp_dt_destroy(datatype);
    }

    Elements(const Elements &) = delete;
    Elements &operator=(const Elements &) = delete;

    size_t pack(size_t offset, void *dest, size_t room)
    {
        size_t length = offset < fails_at ? std::min(room, bytes.size() - offset) / size * size : 0;
        memcpy(dest, bytes.data() + offset, length / 2);
        meanwhile();
        memcpy(static_cast<char *>(dest) + length / 2, bytes.data() + offset + length / 2,
               length - length / 2);
        staged += is_in_segment(dest) ? 0 : length;
        return length;
    }

    void unpack(size_t offset, const void *src, size_t length)
    {
        EXPECT_EQ(length % size, 0U);
        memcpy(bytes.data() + offset, src, length);
        staged += is_in_segment(src) ? 0 : length;
    }

    Bytes bytes;
    size_t size;
    size_t fails_at = SIZE_MAX;
    size_t staged = 0;
    ucp_datatype_t datatype = 0;
    std::function<void()> meanwhile = [] {}; /* runs in the middle of each packing */
};

class Packing : public MessageTest
{
  protected:
    /* Returns the send's status. */
    ucs_status_t transfer(Elements &from, Elements &to)
    {
        Op recv, send;
        recv = ucp_tag_recv_nbx(receiver().worker, &to, 1, 1, EXACT,
                                recv.datatype(to.datatype).tag_param());
        send = ucp_tag_send_nbx(ep(), &from, 1, 1, send.datatype(from.datatype).param());
        if (wait(send) != UCS_OK && !recv.done()) {
            ucp_request_cancel(receiver().worker, recv.request);
        }
        EXPECT_EQ(wait(recv) == UCS_OK, send.status == UCS_OK);
        return send.status;
    }
};
INSTANTIATE_OVER(Packing, (std::vector{shm_cma(), small_rings()}));

TEST_P(Packing, NeitherSideStagesTheData)
{
    for (size_t length : {size_t{24}, size_t{6000}, size_t{240000}}) {
        Elements from(pattern(length), 24), to(Bytes(length), 24);
        ASSERT_EQ(transfer(from, to), UCS_OK);
        EXPECT_TRUE(same(to.bytes, from.bytes));
        EXPECT_EQ(to.staged, 0U) << length;
        EXPECT_TRUE(from.staged == 0 || GetParam().name == "small_rings") << length;
    }
}

TEST_P(Packing, ElementsLongerThanAPieceStillGo)
{
    Elements from(pattern(200000), 20000), to(Bytes(200000), 20000);
    ASSERT_EQ(transfer(from, to), UCS_OK);
    EXPECT_TRUE(same(to.bytes, from.bytes));
}

TEST_P(Packing, AFailureToPackFailsTheSendAndLeavesTheRingUsable)
{
    for (auto [length, fails_at] : {std::pair{2400U, 0U}, {240000U, 0U}, {240000U, 100000U}}) {
        LogCapture log;
        Elements from(pattern(length), 24), to(Bytes(length), 24);
        from.fails_at = fails_at;
        EXPECT_EQ(transfer(from, to), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(works(ep(), receiver(), 5000));
    }
}

TEST_P(Packing, TheCallbackMaySendToTheSamePeer)
{
    for (size_t length : {size_t{24}, size_t{240}, size_t{6000}, size_t{24000}}) {
        for (size_t inner : {size_t{8}, size_t{300}, size_t{7000}, 100 * KIB}) {
            Elements from(pattern(length), 24), to(Bytes(length), 24);
            std::deque<Send> sends;
            from.meanwhile = [&] {
                for (Layout layout : LAYOUTS) {
                    sends.emplace_back(ep(), 2, pattern(inner, sends.size()), layout);
                }
            };

            ASSERT_EQ(transfer(from, to), UCS_OK) << length << " " << inner;
            EXPECT_TRUE(same(to.bytes, from.bytes)) << length << " " << inner;
            for (unsigned i = 0; i < sends.size(); i++) {
                ASSERT_TRUE(receives(Recv(receiver(), 2, inner), pattern(inner, i)));
                EXPECT_EQ(wait(sends[i]), UCS_OK);
            }
        }
    }
}

/* Enough to wrap the ring and the pool around to the space that is being packed into. */
TEST_P(Packing, TheCallbacksOwnMessagesArriveMeanwhileAndSpareItsSpace)
{
    for (size_t length : {size_t{240}, size_t{2400}}) {
        for (size_t inner : {size_t{8}, size_t{400}, size_t{4000}}) {
            Elements from(pattern(length), 24), to(Bytes(length), 24);
            const Bytes bytes = pattern(inner, 1);
            std::deque<Send> sends;
            from.meanwhile = [&] {
                EXPECT_TRUE(works(ep(), receiver(), inner));
                for (int i = 0; i < 400; i++) {
                    sends.emplace_back(ep(), 2, bytes);
                    progress();
                }
            };

            ASSERT_EQ(transfer(from, to), UCS_OK) << length << " " << inner;
            EXPECT_TRUE(same(to.bytes, from.bytes)) << length << " " << inner;
            for (const Send &send : sends) {
                ASSERT_TRUE(receives(Recv(receiver(), 2, inner), bytes));
                EXPECT_EQ(wait(send), UCS_OK);
            }
        }
    }
}

TEST_P(Packing, AFailureAfterTheCallbackHasSentLeavesTheRingUsable)
{
    LogCapture log;
    for (int i = 0; i < 100; i++) {
        Elements from(pattern(480), 24), to(Bytes(480), 24);
        from.fails_at = 0;
        from.meanwhile = [&] { EXPECT_TRUE(works(ep(), receiver(), i % 2 == 0 ? 8 : 300)); };
        ASSERT_EQ(transfer(from, to), UCS_ERR_INVALID_PARAM);
    }
    EXPECT_TRUE(works(ep(), receiver(), MIB));
}

} // namespace
} // namespace ucp_test
