/* SPDX-License-Identifier: BSD-3-Clause */

/* What MPI libraries rely on in requests and callbacks, in both forms of the calls. */
#include "common/log_capture.h"
#include "messages.h"

#include <gmock/gmock.h>

namespace ucp_test
{
namespace
{

/* The application's part of each request. */
struct Area {
    unsigned magic;
    unsigned calls;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
};

constexpr unsigned MAGIC = 0x1a2e3a7;

int live_areas;
unsigned callbacks;

Area &area_of(void *request)
{
    return *static_cast<Area *>(request);
}

void on_send(void *request, ucs_status_t status)
{
    callbacks++;
    area_of(request).calls++;
    area_of(request).status = status;
}

void on_recv(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    on_send(request, status);
    if (status == UCS_OK) {
        area_of(request).info = *info;
    }
}

class Request : public MessageTest
{
  public:
    Request()
    {
        callbacks = 0;
        live_areas = 0;
        options.context.field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                                      UCP_PARAM_FIELD_REQUEST_CLEANUP;
        options.context.request_size = sizeof(Area);
        options.context.request_init = [](void *request) {
            area_of(request) = {MAGIC, 0, UCS_INPROGRESS, {}};
            live_areas++;
        };
        options.context.request_cleanup = [](void *) { live_areas--; };
    }

    void *legacy_recv(ucp_tag_t tag, ucp_tag_recv_callback_t callback = on_recv)
    {
        return ucp_tag_recv_nb(receiver().worker, got.data(), got.size(), BYTE, tag, EXACT,
                               callback);
    }

    void *legacy_sync_send(ucp_tag_t tag)
    {
        return ucp_tag_send_sync_nb(ep(), sent.data(), sent.size(), BYTE, tag, on_send);
    }

    /* Uninitialised memory for a request, as on a stack. */
    void *external_request()
    {
        ucp_context_attr_t attr = {};
        attr.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
        EXPECT_EQ(ucp_context_query(sender().context, &attr), UCS_OK);
        return storage_.emplace_back(new char[attr.request_size]).get() + attr.request_size;
    }

    ucs_status_t test_until_done(void *request, ucp_tag_recv_info_t *info)
    {
        progress_until([&] { return ucp_request_is_completed(request); });
        return ucp_request_test(request, info);
    }

    static constexpr ucp_datatype_t BYTE = ucp_dt_make_contig(1);
    const Bytes sent = pattern(100);
    Bytes got = Bytes(100);

  private:
    std::vector<std::unique_ptr<char[]>> storage_;
};
INSTANTIATE_OVER(Request, std::vector({shm_cma(), self(), tcp()}));

TEST_P(Request, AreaIsInitialisedOnceLeftAloneAndCleanedUp)
{
    void *request = ucp_request_alloc(sender().worker);
    ASSERT_NE(request, nullptr);
    EXPECT_EQ(area_of(request).magic, MAGIC);
    area_of(request).calls = 77;
    ucp_request_free(request);

    void *again = ucp_request_alloc(sender().worker);
    ASSERT_EQ(again, request);
    EXPECT_EQ(area_of(again).calls, 77U);
    ucp_request_free(again);

    EXPECT_GT(live_areas, 0);
    destroy(sender());
    EXPECT_EQ(live_areas, 0);
}

TEST_P(Request, FreeSilencesTheCallbackButTheOperationGoesOn)
{
    ucp_request_free(legacy_recv(1));
    ucp_request_free(legacy_sync_send(1));
    EXPECT_TRUE(progress_until([&] { return got == sent; }));
    settle();
    EXPECT_EQ(callbacks, 0U);
}

TEST_P(Request, ReleaseKeepsTheCallbackEvenIfRepeated)
{
    ucp_request_release(legacy_recv(1));
    void *send = legacy_sync_send(1);
    ucp_request_release(send);
    ucp_request_release(send);
    EXPECT_TRUE(progress_until([&] { return callbacks == 2; }));
    EXPECT_TRUE(same(got, sent));

    /* The pool is sound: it gives no request twice. */
    ucp_request_release(send);
    void *first = ucp_request_alloc(sender().worker), *second = ucp_request_alloc(sender().worker);
    EXPECT_NE(first, second);
    ucp_request_free(first);
    ucp_request_free(second);
}

TEST_P(Request, LegacyReceiveAlwaysGivesARequestAndCallsBack)
{
    Send send(ep(), 1, sent), claimed(ep(), 2, sent);
    ASSERT_TRUE(arrives(receiver(), 2));
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message = ucp_tag_probe_nb(receiver().worker, 2, EXACT, 1, &info);

    void *requests[] = {legacy_recv(1), ucp_tag_msg_recv_nb(receiver().worker, got.data(),
                                                            got.size(), BYTE, message, on_recv)};
    ucp_tag_t tag = 1;
    for (void *request : requests) {
        ASSERT_TRUE(UCS_PTR_IS_PTR(request));
        EXPECT_EQ(test_until_done(request, &info), UCS_OK);
        EXPECT_EQ(info.sender_tag, tag++);
        EXPECT_EQ(area_of(request).calls, 1U);
        EXPECT_EQ(area_of(request).info.length, sent.size());
        ucp_request_release(request);
    }
    EXPECT_TRUE(same(got, sent));
}

TEST_P(Request, LegacyReceiveMayBeReleasedInItsCallback)
{
    auto release = [](void *request, ucs_status_t, ucp_tag_recv_info_t *) {
        callbacks++;
        ucp_request_release(request);
    };
    Send early(ep(), 1, sent);
    ASSERT_TRUE(arrives(receiver(), 1));
    legacy_recv(1, release);
    legacy_recv(2, release);
    Send late(ep(), 2, sent);
    EXPECT_TRUE(progress_until([&] { return callbacks == 2; }));
}

TEST_P(Request, LegacySendCallsBackOnlyIfItGaveARequest)
{
    for (size_t length : {8, 8, 300000}) {
        const Bytes bytes = pattern(length);
        Recv recv(receiver(), 1, length);
        callbacks = 0;

        void *send = ucp_tag_send_nb(ep(), bytes.data(), length, BYTE, 1, on_send);
        EXPECT_EQ(callbacks, 0U);
        EXPECT_EQ(wait(send), UCS_OK);
        EXPECT_TRUE(receives(recv, bytes));
        EXPECT_EQ(callbacks, send != nullptr ? 1U : 0U);
    }
}

TEST_P(Request, NoImmediateCompletionCallsBackFromProgress)
{
    ASSERT_TRUE(works(ep(), receiver()));
    Op send, recv;

    send.attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    send = ucp_tag_send_nbx(ep(), sent.data(), 8, 1, send.param());
    EXPECT_FALSE(send.done());
    EXPECT_EQ(wait(send), UCS_OK);
    ASSERT_TRUE(arrives(receiver(), 1));

    recv.attr(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    recv = ucp_tag_recv_nbx(receiver().worker, got.data(), 8, 1, EXACT, recv.tag_param());
    EXPECT_FALSE(recv.done());
    EXPECT_GT(ucp_worker_progress(receiver().worker), 0U);
    EXPECT_EQ(recv.status, UCS_OK);
    EXPECT_EQ(recv.info.length, 8U);
}

TEST_P(Request, ForcedImmediateCompletionHappensOrLeavesNothing)
{
    ucp_request_param_t now = {};
    now.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    auto recv_now = [&] {
        void *result = ucp_tag_recv_nbx(receiver().worker, got.data(), 8, 1, EXACT, &now);
        return UCS_PTR_STATUS(result);
    };
    auto send_now = [&] {
        void *result = ucp_tag_send_nbx(ep(), sent.data(), 8, 1, &now);
        EXPECT_FALSE(UCS_PTR_IS_PTR(result));
        return result == nullptr;
    };

    EXPECT_EQ(recv_now(), UCS_ERR_NO_RESOURCE);
    ASSERT_TRUE(progress_until(send_now));
    ASSERT_TRUE(arrives(receiver(), 1));
    EXPECT_EQ(recv_now(), UCS_OK);
    settle();
    EXPECT_EQ(recv_now(), UCS_ERR_NO_RESOURCE);
}

TEST_P(Request, ExternalRequestHoldsTheOutcomeEvenAfterImmediateCompletion)
{
    for (size_t room : {100, 10}) {
        Send send(ep(), 1, sent);
        ASSERT_TRUE(arrives(receiver(), 1));

        ucp_request_param_t param = {};
        param.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST;
        param.request = external_request();
        ucp_tag_recv_nbx(receiver().worker, got.data(), room, 0, 0, &param);

        ucp_tag_recv_info_t info = {};
        EXPECT_EQ(test_until_done(param.request, &info),
                  room == 100 ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
        EXPECT_EQ(info.sender_tag, 1U);
        EXPECT_EQ(info.length, 100U);
    }
}

TEST_P(Request, ExternalRequestsCarryLargeMessages)
{
    const Bytes bytes = pattern(300000);
    Bytes room(bytes.size());
    void *recv = external_request(), *send = external_request();
    ucp_tag_recv_info_t info;

    ASSERT_GE(ucp_tag_recv_nbr(receiver().worker, room.data(), room.size(), BYTE, 1, EXACT, recv),
              UCS_OK);
    EXPECT_EQ(ucp_tag_recv_request_test(recv, &info), UCS_INPROGRESS);
    ucs_status_t status = ucp_tag_send_nbr(ep(), bytes.data(), bytes.size(), BYTE, 1, send);
    EXPECT_EQ(status == UCS_INPROGRESS ? test_until_done(send, &info) : status, UCS_OK);
    EXPECT_EQ(test_until_done(recv, &info), UCS_OK);
    EXPECT_TRUE(same(room, bytes));
}

TEST_P(Request, UnmaskedParametersAreIgnored)
{
    ucp_request_param_t param;
    memset(&param, 0xee, sizeof(param));
    param.op_attr_mask = UCP_OP_ATTR_FLAG_FAST_CMPL | UCP_OP_ATTR_FLAG_MULTI_SEND;

    void *recv = ucp_tag_recv_nbx(receiver().worker, got.data(), got.size(), 1, EXACT, &param);
    EXPECT_EQ(wait(ucp_tag_send_nbx(ep(), sent.data(), sent.size(), 1, &param)), UCS_OK);
    EXPECT_EQ(wait(recv), UCS_OK);
    EXPECT_TRUE(same(got, sent));
}

TEST_P(Request, CallbacksStartOperationsAndCannotNestProgress)
{
    constexpr unsigned HOPS = 50;
    std::optional<Recv> recvs[HOPS];
    std::optional<Send> sends[HOPS];

    std::function<void(unsigned)> hop = [&](unsigned i) {
        const Bytes bytes = pattern(i % 10 == 0 ? 100000 : i);
        recvs[i].emplace(i % 2 ? sender() : receiver(), i, bytes.size());
        recvs[i]->then = [&, i] {
            EXPECT_EQ(ucp_worker_progress((i % 2 ? sender() : receiver()).worker), 0U);
            if (i + 1 < HOPS) {
                hop(i + 1);
            }
        };
        sends[i].emplace(i % 2 ? reverse_ep() : ep(), i, bytes);
    };
    hop(0);

    ASSERT_TRUE(progress_until([&] { return recvs[HOPS - 1].has_value(); }));
    for (unsigned i = 0; i < HOPS; i++) {
        EXPECT_TRUE(receives(*recvs[i], sends[i]->buffer.content()));
        EXPECT_EQ(wait(*sends[i]), UCS_OK);
    }
}

TEST_P(Request, CallbackMayCloseItsEndpointWithSendsBehindIt)
{
    SyncSend first(ep(), 1, sent), second(ep(), 2, sent);
    Op close;
    first.then = [&] {
        close = ucp_ep_close_nbx(ep(), close.flags(UCP_EP_CLOSE_FLAG_FORCE).param());
    };

    EXPECT_TRUE(receives(Recv(receiver(), 1, 100), sent));
    EXPECT_EQ(wait(first), UCS_OK);
    EXPECT_EQ(wait(close), UCS_OK);
    EXPECT_EQ(wait(second), UCS_ERR_CANCELED);
}

TEST_P(Request, CallbackMayCancelAnotherReceive)
{
    Recv first(receiver(), 1, 100), second(receiver(), 2, 100);
    first.then = [&] { ucp_request_cancel(receiver().worker, second.request); };
    EXPECT_EQ(wait(Send(ep(), 1, sent)), UCS_OK);
    EXPECT_EQ(wait(second), UCS_ERR_CANCELED);
}

TEST_P(Request, GenericFinishMayDestroyItsDatatype)
{
    ucp_datatype_t datatype;
    ucp_generic_dt_ops_t ops = {};
    ops.start_unpack = [](void *context, void *, size_t) { return context; };
    ops.packed_size = [](void *) { return size_t{100}; };
    ops.unpack = [](void *, size_t, const void *, size_t) { return UCS_OK; };
    ops.start_pack = [](void *context, const void *, size_t) { return context; };
    ops.pack = [](void *, size_t, void *, size_t) { return size_t{0}; };
    ops.finish = [](void *state) {
        callbacks++;
        ucp_dt_destroy(*static_cast<ucp_datatype_t *>(state));
    };
    ASSERT_EQ(ucp_dt_create_generic(&ops, &datatype, &datatype), UCS_OK);
    ops = {};

    Op recv;
    recv = ucp_tag_recv_nbx(receiver().worker, got.data(), 1, 1, EXACT,
                            recv.datatype(datatype).tag_param());
    EXPECT_EQ(wait(Send(ep(), 1, sent)), UCS_OK);
    EXPECT_EQ(wait(recv), UCS_OK);
    EXPECT_EQ(callbacks, 1U);
}

TEST_P(Request, QueryDescribesItWithinTheBuffer)
{
    Recv recv(receiver(), 1, 100);
    char text[8] = "???????";
    ucp_request_attr_t attr = {};
    attr.field_mask = UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE |
                      UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE;
    attr.debug_string = text;
    attr.debug_string_size = 5;

    ASSERT_EQ(ucp_request_query(recv.request, &attr), UCS_OK);
    EXPECT_EQ(attr.status, UCS_INPROGRESS);
    EXPECT_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    EXPECT_EQ(strlen(text), 4U);
    EXPECT_EQ(text[5], '?');

    ucp_request_cancel(receiver().worker, recv.request);
    EXPECT_EQ(wait(recv), UCS_ERR_CANCELED);
}

TEST_P(Request, QueryGivesTheWholeLengthOfDataThatIsPackedInPieces)
{
    Send send(ep(), 1, pattern(4 * MIB), Layout::IOV);
    Recv recv(receiver(), 1, 4 * MIB);
    char text[128];
    ucp_request_attr_t attr = {};
    attr.field_mask = UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE;
    attr.debug_string = text;
    attr.debug_string_size = sizeof(text);

    EXPECT_TRUE(progress_until([&] {
        if (!send.done()) {
            ucp_request_query(send.request, &attr);
            EXPECT_THAT(text, testing::HasSubstr("4194304 bytes"));
        }
        return send.done() && recv.done();
    }));
}

TEST_P(Request, BadDatatypesGiveAStatusAndAMessage)
{
    const std::pair<ucp_datatype_t, size_t> cases[] = {
        {UCP_DATATYPE_STRIDED, 1}, {ucp_dt_make_sgl(), 1}, {ucp_dt_make_contig(16), SIZE_MAX / 8}};
    ep();

    for (const auto &[datatype, count] : cases) {
        LogCapture log;
        Op send, recv;
        send = ucp_tag_send_nbx(ep(), sent.data(), count, 1, send.datatype(datatype).param());
        recv = ucp_tag_recv_nbx(receiver().worker, got.data(), count, 1, EXACT,
                                recv.datatype(datatype).tag_param());
        EXPECT_LT(send.status, UCS_OK);
        EXPECT_LT(recv.status, UCS_OK);
        EXPECT_EQ(log.lines(), 2U) << log.text();
    }
    EXPECT_TRUE(works(ep(), receiver()));
}

TEST_P(Request, DestroyingAWorkerEndsWhatIsUnderWayWithNoCallback)
{
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_FLAGS;
    options.worker.flags = UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK;
    LogCapture log;
    legacy_recv(1);
    legacy_sync_send(2);
    ASSERT_TRUE(arrives(receiver(), 2));

    if (!GetParam().one_worker) {
        destroy(receiver());
    }
    destroy(sender());
    EXPECT_EQ(callbacks, 0U);
    EXPECT_EQ(live_areas, 0);
    EXPECT_EQ(log.text(), "");
}

TEST_P(Request, LeakedRequestIsReported)
{
    ucp_request_alloc(sender().worker);
    LogCapture log;
    destroy(sender());
    EXPECT_THAT(log.text(), testing::HasSubstr("1 request not freed"));
}

} // namespace
} // namespace ucp_test
