/* SPDX-License-Identifier: BSD-3-Clause */

/* Active messages. */
#include "common/log_capture.h"
#include "messages.h"

#include <deque>

namespace ucp_test
{
namespace
{

Bytes copy_of(const void *data, size_t length)
{
    const auto *first = static_cast<const uint8_t *>(data);
    return Bytes(first, first + length);
}

/* What a handler was given. */
struct Arrival {
    Bytes header;
    Bytes eager_data;
    void *data;
    size_t length;
    ucp_am_recv_param_t param;

    bool is_rndv() const
    {
        return param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    }
};

struct AmSend : Op {
    AmSend(ucp_ep_h ep, unsigned id, const Bytes &header_bytes, const Bytes &bytes,
           uint32_t send_flags = 0, Layout layout = Layout::CONTIG)
        : header(header_bytes), buffer(layout, bytes)
    {
        datatype(buffer.datatype).flags(send_flags);
        Op::operator=(ucp_am_send_nbx(ep, id, header.data(), header.size(), buffer.pointer,
                                      buffer.count, param()));
    }

    Bytes header;
    Buffer buffer;
};

struct AmFetch : Op {
    AmFetch(const Entity &entity, void *descriptor, size_t room, Layout layout = Layout::CONTIG)
        : buffer(layout, room)
    {
        Op::operator=(ucp_am_recv_data_nbx(entity.worker, descriptor, buffer.pointer, buffer.count,
                                           datatype(buffer.datatype).length_param()));
    }

    Buffer buffer;
};

class Am : public MessageTest
{
  public:
    static constexpr unsigned ID = 3;

    ucs_status_t handle(const Entity &entity, unsigned id, uint32_t flags = 0,
                        ucp_am_recv_callback_t callback = record)
    {
        const ucp_am_handler_param_t param = {
            UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id, flags, callback, this};
        return ucp_worker_set_am_recv_handler(entity.worker, &param);
    }

    Arrival next()
    {
        if (!progress_until([&] { return !arrivals.empty(); })) {
            throw std::runtime_error("no message came");
        }
        Arrival arrival = arrivals.front();
        arrivals.pop_front();
        return arrival;
    }

    /* The data of a message, whichever way it came. */
    Bytes take(const Arrival &arrival, Layout layout = Layout::CONTIG)
    {
        if (!arrival.is_rndv()) {
            return arrival.eager_data;
        }
        AmFetch fetch(receiver(), arrival.data, arrival.length, layout);
        EXPECT_FALSE(fetch.done()) << "a rendezvous always calls back later";
        EXPECT_EQ(wait(fetch), UCS_OK);
        EXPECT_EQ(fetch.info.length, arrival.length);
        return fetch.buffer.content();
    }

    size_t max_header()
    {
        ucp_worker_attr_t attr = {};
        attr.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
        EXPECT_EQ(ucp_worker_query(sender().worker, &attr), UCS_OK);
        return attr.max_am_header;
    }

    std::deque<Arrival> arrivals;
    std::function<ucs_status_t(const Arrival &)> answer = [](const Arrival &arrival) {
        return arrival.is_rndv() ? UCS_INPROGRESS : UCS_OK;
    };

  private:
    static ucs_status_t record(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
    {
        auto *self = static_cast<Am *>(arg);
        Arrival arrival = {copy_of(header, header_length), {}, data, length, *param};
        if (!arrival.is_rndv()) {
            arrival.eager_data = copy_of(data, length);
        }
        return self->answer(self->arrivals.emplace_back(arrival));
    }
};
INSTANTIATE_OVER(Am, all_transports());

TEST_P(Am, HeadersAndDataOfAllSizesArriveByEitherProtocol)
{
    handle(receiver(), ID);
    for (uint32_t flags : {0U, 0U + UCP_AM_SEND_FLAG_EAGER, 0U + UCP_AM_SEND_FLAG_RNDV}) {
        for (size_t header_length : {size_t{0}, size_t{13}, size_t{200}, max_header()}) {
            for (size_t length : {0, 1, 3000, 70001}) {
                SCOPED_TRACE(testing::PrintToString(std::tuple(flags, header_length, length)));
                AmSend send(ep(), ID, pattern(header_length, 1), pattern(length), flags);
                const Arrival arrival = next();
                if (flags != 0) {
                    EXPECT_EQ(arrival.is_rndv(), flags == UCP_AM_SEND_FLAG_RNDV);
                }
                EXPECT_FALSE(arrival.param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
                EXPECT_TRUE(same(arrival.header, send.header));
                EXPECT_TRUE(same(take(arrival), pattern(length)));
                EXPECT_EQ(wait(send), UCS_OK);
            }
        }
    }
}

TEST_P(Am, DatatypesWorkInEveryPairing)
{
    handle(receiver(), ID);
    const Bytes bytes = pattern(40001);
    for (uint32_t flags : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
        for (Layout from : LAYOUTS) {
            for (Layout to : LAYOUTS) {
                AmSend send(ep(), ID, pattern(100, 1), bytes, flags, from);
                const Arrival arrival = next();
                EXPECT_TRUE(same(arrival.header, send.header));
                EXPECT_TRUE(same(take(arrival, to), bytes));
                EXPECT_EQ(wait(send), UCS_OK);
            }
        }
    }
}

TEST_P(Am, OrderHoldsAcrossIdsAndProtocols)
{
    const size_t lengths[] = {8, 100000, 0, 9000};
    const unsigned ids[] = {0, 1, 65535};
    std::deque<AmSend> sends;

    for (unsigned id : ids) {
        ASSERT_EQ(handle(receiver(), id), UCS_OK);
    }
    for (unsigned i = 0; i < 24; i++) {
        sends.emplace_back(ep(), ids[i % 3], pattern(4, i), pattern(lengths[i % 4], i),
                           i % 5 == 0 ? UCP_AM_SEND_FLAG_RNDV : 0);
    }
    for (const AmSend &send : sends) {
        const Arrival arrival = next();
        ASSERT_TRUE(same(arrival.header, send.header));
        EXPECT_TRUE(same(take(arrival), send.buffer.content()));
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Am, CopiedHeaderIsFreeOnReturn)
{
    handle(receiver(), ID);
    AmSend ahead(ep(), ID, {}, pattern(MIB), UCP_AM_SEND_FLAG_EAGER);
    AmSend send(ep(), ID, pattern(500), pattern(10), UCP_AM_SEND_FLAG_COPY_HEADER);
    std::fill(send.header.begin(), send.header.end(), 0);

    next();
    EXPECT_TRUE(same(next().header, pattern(500)));
    EXPECT_EQ(wait(ahead), UCS_OK);
    EXPECT_EQ(wait(send), UCS_OK);
}

TEST_P(Am, KeptDataLastsUntilItIsReleasedOrReceived)
{
    handle(receiver(), ID, UCP_AM_FLAG_PERSISTENT_DATA);
    answer = [](const Arrival &) { return UCS_INPROGRESS; };

    std::vector<Arrival> kept;
    for (size_t length : {1, 2, 3000, 3001, 70000, 70001}) {
        EXPECT_EQ(wait(AmSend(ep(), ID, {1}, pattern(length, length), UCP_AM_SEND_FLAG_EAGER)),
                  UCS_OK);
        ASSERT_TRUE(kept.emplace_back(next()).param.recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA);
    }
    for (const Arrival &arrival : kept) {
        const Bytes expected = pattern(arrival.length, arrival.length);
        EXPECT_TRUE(same(copy_of(arrival.data, arrival.length), expected));
        if (arrival.length % 2 == 0) {
            ucp_am_data_release(receiver().worker, arrival.data);
            continue;
        }
        AmFetch fetch(receiver(), arrival.data, arrival.length, Layout::IOV);
        EXPECT_EQ(wait(fetch), UCS_OK);
        EXPECT_EQ(fetch.info.length, arrival.length);
        EXPECT_TRUE(same(fetch.buffer.content(), expected));
    }
}

TEST_P(Am, HandlerMayFetchAtOnce)
{
    handle(receiver(), ID, UCP_AM_FLAG_PERSISTENT_DATA);
    for (uint32_t flags : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
        for (ucs_status_t status : {UCS_OK, UCS_INPROGRESS}) {
            std::optional<AmFetch> fetch;
            answer = [&](const Arrival &arrival) {
                fetch.emplace(receiver(), arrival.data, arrival.length);
                return status;
            };
            AmSend send(ep(), ID, {}, pattern(50000), flags);
            next();
            EXPECT_EQ(wait(*fetch), UCS_OK);
            EXPECT_TRUE(same(fetch->buffer.content(), pattern(50000)));
            EXPECT_EQ(wait(send), UCS_OK);
        }
    }
}

TEST_P(Am, SenderCompletesHoweverARendezvousIsRefused)
{
    handle(receiver(), ID);
    AmSend released(ep(), ID, {}, pattern(50000), UCP_AM_SEND_FLAG_RNDV);
    ucp_am_data_release(receiver().worker, next().data);
    EXPECT_EQ(wait(released), UCS_OK);

    AmSend cut(ep(), ID, {}, pattern(50000), UCP_AM_SEND_FLAG_RNDV);
    EXPECT_EQ(wait(AmFetch(receiver(), next().data, 100)), UCS_ERR_MESSAGE_TRUNCATED);
    EXPECT_EQ(wait(cut), UCS_OK);

    answer = [](const Arrival &) { return UCS_OK; };
    EXPECT_EQ(wait(AmSend(ep(), ID, {}, pattern(50000), UCP_AM_SEND_FLAG_RNDV)), UCS_OK);
}

TEST_P(Am, HandlersErrorEndsTheRendezvousAtTheSender)
{
    handle(receiver(), ID);
    answer = [](const Arrival &) { return UCS_ERR_REJECTED; };
    for (Layout layout : LAYOUTS) {
        EXPECT_EQ(wait(AmSend(ep(), ID, {}, pattern(50000), UCP_AM_SEND_FLAG_RNDV, layout)),
                  UCS_ERR_REJECTED);
    }
    EXPECT_EQ(wait(AmSend(ep(), ID, {}, pattern(10), UCP_AM_SEND_FLAG_EAGER)), UCS_OK);

    /* It is too late once the fetch has begun. */
    std::optional<AmFetch> fetch;
    answer = [&](const Arrival &arrival) {
        if (arrival.is_rndv()) {
            fetch.emplace(receiver(), arrival.data, arrival.length);
        }
        return UCS_ERR_REJECTED;
    };
    EXPECT_EQ(wait(AmSend(ep(), ID, {}, pattern(50000), UCP_AM_SEND_FLAG_RNDV)), UCS_OK);
    EXPECT_EQ(wait(fetch.value()), UCS_OK);
    EXPECT_TRUE(same(fetch->buffer.content(), pattern(50000)));
}

TEST_P(Am, FetchThatCannotStartStillEndsTheRendezvous)
{
    handle(receiver(), ID);
    AmSend send(ep(), ID, {}, pattern(50000), UCP_AM_SEND_FLAG_RNDV);
    void *descriptor = next().data;

    LogCapture log;
    Op fetch;
    fetch = ucp_am_recv_data_nbx(receiver().worker, descriptor, &fetch, SIZE_MAX,
                                 fetch.datatype(ucp_dt_make_contig(8)).length_param());
    EXPECT_EQ(fetch.status, UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(wait(send), UCS_ERR_INVALID_PARAM);
}

TEST_P(Am, MessagesWithNoHandlerAreDroppedWithOneWarning)
{
    handle(receiver(), ID);
    handle(receiver(), ID, 0, nullptr);
    handle(receiver(), ID + 1);

    LogCapture log;
    EXPECT_EQ(wait(AmSend(ep(), ID, {}, pattern(70001), UCP_AM_SEND_FLAG_EAGER)), UCS_OK);
    EXPECT_EQ(wait(AmSend(ep(), 999, {}, pattern(10), UCP_AM_SEND_FLAG_RNDV)), UCS_OK);
    EXPECT_EQ(wait(AmSend(ep(), ID + 1, {}, pattern(5))), UCS_OK);
    EXPECT_TRUE(same(take(next()), pattern(5)));
    EXPECT_EQ(log.lines(), 1U) << log.text();
}

TEST_P(Am, ReplyEndpointLeadsBackThoughTheReceiverMadeNone)
{
    handle(receiver(), ID);
    handle(sender(), ID + 1);
    std::optional<AmSend> reply;
    answer = [&](const Arrival &arrival) {
        if (arrival.param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) {
            reply.emplace(arrival.param.reply_ep, ID + 1, Bytes{}, pattern(20, 2));
        }
        return UCS_OK;
    };

    for (uint32_t flags : {UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV}) {
        AmSend send(ep(), ID, {}, pattern(10), flags | UCP_AM_SEND_FLAG_REPLY);
        next();
        EXPECT_TRUE(same(next().eager_data, pattern(20, 2)));
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_EQ(wait(reply.value()), UCS_OK);
    }
}

TEST_P(Am, ReplyEndpointIsThePartnerIfThereIsOne)
{
    handle(receiver(), ID);
    ucp_ep_h partner = reverse_ep();
    EXPECT_EQ(wait(AmSend(ep(), ID, {}, pattern(10), UCP_AM_SEND_FLAG_REPLY)), UCS_OK);
    EXPECT_EQ(next().param.reply_ep, partner);
}

TEST_P(Am, DataHasTheAlignmentAskedFor)
{
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT;
    options.worker.am_alignment = 256;
    handle(receiver(), ID);

    for (size_t length : {1, 30, 3000, 300001}) {
        AmSend send(ep(), ID, pattern(length % 7), pattern(length), UCP_AM_SEND_FLAG_EAGER);
        const Arrival arrival = next();
        EXPECT_EQ(reinterpret_cast<uintptr_t>(arrival.data) % 256, 0U) << length;
        EXPECT_TRUE(same(arrival.eager_data, pattern(length)));
        EXPECT_EQ(wait(send), UCS_OK);
    }
}

TEST_P(Am, LegacyHandlerGetsWholeMessagesOfAnySize)
{
    auto legacy = [](void *arg, void *data, size_t length, ucp_ep_h reply_ep, unsigned) {
        static_cast<Am *>(arg)->arrivals.push_back(
            {{}, copy_of(data, length), data, length, {0, reply_ep}});
        return UCS_OK;
    };
    ASSERT_EQ(ucp_worker_set_am_handler(receiver().worker, 0, legacy, this, UCP_AM_FLAG_WHOLE_MSG),
              UCS_OK);

    for (size_t length : {0, 16 * 1024, 600001}) {
        Buffer buffer(Layout::IOV, pattern(length));
        auto ignore = [](void *, ucs_status_t) {};
        EXPECT_EQ(wait(ucp_am_send_nb(ep(), 0, buffer.pointer, buffer.count, buffer.datatype,
                                      ignore, UCP_AM_SEND_REPLY)),
                  UCS_OK);
        const Arrival arrival = next();
        EXPECT_TRUE(same(arrival.eager_data, pattern(length)));
        EXPECT_NE(arrival.param.reply_ep, nullptr);
    }
}

TEST_P(Am, BadArgumentsGiveAStatusAndAMessageEach)
{
    const Bytes too_long(max_header() + 1);
    ep();
    LogCapture log;

    EXPECT_EQ(AmSend(ep(), ID, too_long, {}).status, UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(AmSend(ep(), 65536, {}, {}).status, UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(handle(receiver(), 65536), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 3U) << log.text();
}

} // namespace
} // namespace ucp_test
