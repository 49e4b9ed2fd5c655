/* SPDX-License-Identifier: BSD-3-Clause */

/* Details that UCX's headers promise, or that programs built on UCX look at. */
#include "common/log_capture.h"
#include "messages.h"

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/epoll.h>

extern "C" {
ucs_status_t ucp_device_local_mem_list_create(const void *params, void **list_p);
ucs_status_t ucp_device_remote_mem_list_create(const void *params, void **list_p);
void ucp_device_mem_list_release(void *list);
}

namespace ucp_test
{
namespace
{

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Documented : public MessageTest
{
  protected:
    std::string describe(void *request)
    {
        ucp_worker_attr_t limits = {};
        limits.field_mask = UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING;
        EXPECT_EQ(ucp_worker_query(sender().worker, &limits), UCS_OK);

        char text[1024];
        ucp_request_attr_t attr = {};
        attr.field_mask =
            UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE;
        attr.debug_string = text;
        attr.debug_string_size = sizeof(text);
        EXPECT_EQ(ucp_request_query(request, &attr), UCS_OK);
        EXPECT_LT(strlen(text), limits.max_debug_string);
        return text;
    }

    ucs_status_t map(void *address, size_t length, unsigned flags, ucs_memory_type_t type,
                     ucp_mem_attr_t *attr)
    {
        ucp_mem_map_params_t params = {};
        params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        params.address = address;
        params.length = length;
        params.flags = flags;
        params.memory_type = type;

        ucp_mem_h memh;
        ucs_status_t status = ucp_mem_map(sender().context, &params, &memh);
        if (status == UCS_OK) {
            attr->field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE;
            EXPECT_EQ(ucp_mem_query(memh, attr), UCS_OK);
            EXPECT_EQ(ucp_mem_unmap(sender().context, memh), UCS_OK);
        }
        return status;
    }
};
INSTANTIATE_OVER(Documented, std::vector{shm_cma()});

TEST_P(Documented, UserDataTakesThePlaceOfTheErrorHandlersArgument)
{
    int arg = 0, data = 0, later_data = 0, later_arg = 0;
    const ucp_err_handler_cb_t count = [](void *calls, ucp_ep_h, ucs_status_t) {
        ++*static_cast<int *>(calls);
    };
    const auto params = [&](uint64_t mask, int *handler_arg, int *user_data) {
        ucp_ep_params_t made = {};
        made.field_mask = mask;
        made.err_handler = {count, handler_arg};
        made.user_data = user_data;
        return made;
    };
    const auto both =
        params(UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA, &arg, &data);
    const auto only_arg = params(UCP_EP_PARAM_FIELD_ERR_HANDLER, &arg, &data);
    const auto new_data = params(UCP_EP_PARAM_FIELD_USER_DATA, nullptr, &later_data);
    const auto new_arg = params(UCP_EP_PARAM_FIELD_ERR_HANDLER, &later_arg, nullptr);

    EXPECT_TRUE(works(sender().connect(receiver(), both), receiver()));
    sender().connect(receiver(), only_arg);
    EXPECT_EQ(ucp_ep_modify_nb(sender().connect(receiver(), only_arg), &new_data), nullptr);
    EXPECT_EQ(ucp_ep_modify_nb(sender().connect(receiver(), both), &new_arg), nullptr);
    destroy(receiver());

    EXPECT_TRUE(progress_until([&] { return arg + data + later_data + later_arg == 4; }));
    EXPECT_THAT((std::vector{arg, data, later_data, later_arg}), testing::Each(1));
}

TEST_P(Documented, WithBothAddressesTheSocketIsUsed)
{
    sockaddr_in nobody = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}, {}};
    Failures failures;
    ucp_ep_params_t params = failures.params();
    params.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
    params.sockaddr = {reinterpret_cast<sockaddr *>(&nobody), sizeof(nobody)};
    ucp_ep_attr_t attr = {};
    attr.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;

    for (unsigned flags : {0U, unsigned{UCP_EP_PARAMS_FLAGS_CLIENT_SERVER}}) {
        params.flags = flags;
        EXPECT_EQ(ucp_ep_query(sender().connect(receiver(), params), &attr), UCS_OK);
    }
    destroy(sender());
}

TEST_P(Documented, MappingOfNoBytesIsHostMemoryWithNoAddress)
{
    char byte;

    for (unsigned flags : {0U, unsigned{UCP_MEM_MAP_ALLOCATE}}) {
        for (ucs_memory_type_t type : {UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_CUDA}) {
            ucp_mem_attr_t attr = {0, &byte, 0, UCS_MEMORY_TYPE_UNKNOWN};
            ASSERT_EQ(map(&byte, 0, flags, type, &attr), UCS_OK);
            EXPECT_EQ(attr.address, nullptr);
            EXPECT_EQ(attr.mem_type, UCS_MEMORY_TYPE_HOST);
        }
    }
}

TEST_P(Documented, LockGoesWithNonblock)
{
    const unsigned flags = UCP_MEM_MAP_LOCK | UCP_MEM_MAP_NONBLOCK;
    char byte;
    ucp_mem_attr_t attr;

    EXPECT_EQ(map(&byte, 1, flags, UCS_MEMORY_TYPE_HOST, &attr), UCS_OK);
    EXPECT_EQ(map(nullptr, 1, flags | UCP_MEM_MAP_ALLOCATE, UCS_MEMORY_TYPE_HOST, &attr), UCS_OK);
}

TEST_P(Documented, QueryOfAnIovNeedsItsList)
{
    ucp_datatype_attr_t attr = {
        UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE | UCP_DATATYPE_ATTR_FIELD_BUFFER, 0, nullptr, 0};
    LogCapture log;
    EXPECT_EQ(ucp_dt_query(ucp_dt_make_iov(), &attr), UCS_ERR_INVALID_PARAM);
}

TEST_P(Documented, RequestsTellTheirLengthAndMemory)
{
    Bytes sent = pattern(MIB), got(MIB);
    size_t length;
    void *recv = ucp_tag_recv_nbx(receiver().worker, got.data(), MIB, 1, EXACT, &NO_PARAM);
    void *send = ucp_tag_send_nbx(ep(), sent.data(), MIB, 1, &NO_PARAM);
    void *stream = ucp_stream_recv_nbx(reverse_ep(), got.data(), 1, &length, &NO_PARAM);

    for (void *request : {recv, send, recv, send}) {
        EXPECT_THAT(describe(request), AllOf(HasSubstr("length 1048576"), HasSubstr("host memory"),
                                             Not(HasSubstr("no debug info"))));
        EXPECT_TRUE(progress_until([&] { return ucp_request_is_completed(request) != 0; }));
    }
    EXPECT_THAT(describe(stream), HasSubstr("no debug info"));
    EXPECT_EQ(wait(ucp_stream_send_nbx(ep(), "x", 1, &NO_PARAM)), UCS_OK);
    EXPECT_TRUE(progress_until([&] { return ucp_request_is_completed(stream) != 0; }));
    EXPECT_THAT(describe(stream), HasSubstr("no debug info"));
    for (void *request : {recv, send, stream}) {
        EXPECT_EQ(wait(request), UCS_OK);
    }
}

TEST_P(Documented, TheLongestDescriptionFitsTheWorkersLimit)
{
    EXPECT_EQ(wait(Send(ep(), EXACT - 1, pattern(8))), UCS_OK);
    ASSERT_TRUE(arrives(receiver(), EXACT - 1));

    Recv recv(receiver(), EXACT, 100);
    EXPECT_THAT(describe(recv.request), testing::EndsWith("tag 0xfffffffffffffffe"));
    ucp_request_cancel(receiver().worker, recv.request);
}

TEST_P(Documented, DeviceFeatureIsAcceptedAndItsListsAreRefused)
{
    options.context.features |= UCP_FEATURE_DEVICE;
    EXPECT_TRUE(works(ep(), receiver()));

    LogCapture log;
    const uint64_t params[5] = {};
    void *list = nullptr;
    EXPECT_EQ(ucp_device_local_mem_list_create(params, &list), UCS_ERR_UNSUPPORTED);
    EXPECT_EQ(ucp_device_remote_mem_list_create(params, &list), UCS_ERR_UNSUPPORTED);
    ucp_device_mem_list_release(list);
    EXPECT_THAT(log.text(), HasSubstr("GPU kernels"));
}

TEST_P(Documented, EdgeTriggeredDescriptorReportsAnEventOnce)
{
    options.context.features |= UCP_FEATURE_WAKEUP;
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_EVENTS;

    for (bool edge : {false, true}) {
        options.worker.events = UCP_WAKEUP_RX | (edge ? UCP_WAKEUP_EDGE : 0);
        ucp_worker_h worker = add_entity().worker;
        epoll_event event;
        int fd;

        ASSERT_EQ(ucp_worker_get_efd(worker, &fd), UCS_OK);
        for (int round = 0; round < 2; round++) {
            ASSERT_EQ(ucp_worker_signal(worker), UCS_OK);
            EXPECT_EQ(epoll_wait(fd, &event, 1, 0), 1);
            EXPECT_EQ(epoll_wait(fd, &event, 1, 0), edge ? 0 : 1);
        }
    }
}

TEST_P(Documented, RequestsThatWereNeverFreedGiveOneLine)
{
    char byte;
    size_t length;

    for (ucp_tag_t tag = 0; tag < 1000; tag++) {
        ucp_tag_recv_nbx(sender().worker, &byte, 1, tag, EXACT, &NO_PARAM);
    }
    ucp_request_free(ucp_tag_recv_nbx(sender().worker, &byte, 1, 0, EXACT, &NO_PARAM));
    ucp_stream_recv_nbx(ep(), &byte, 1, &length, &NO_PARAM);
    ucp_tag_send_sync_nbx(ep(), "x", 1, 1, &NO_PARAM);

    LogCapture log;
    destroy(sender());
    EXPECT_THAT(log.text(), HasSubstr("1002 requests not freed"));
    EXPECT_EQ(log.lines(), 1U);
}

class EdgeTriggered : public MessageTest
{
};
INSTANTIATE_OVER(EdgeTriggered, std::vector{tcp()});

TEST_P(EdgeTriggered, InputThatIsUnreadAtArmingStillWakes)
{
    options.context.features |= UCP_FEATURE_WAKEUP;
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_EVENTS;
    options.worker.events = UCP_WAKEUP_RX | UCP_WAKEUP_EDGE;
    ASSERT_TRUE(works(ep(), receiver()));

    ucp_worker_h worker = receiver().worker;
    epoll_event event;
    int fd;
    ASSERT_EQ(ucp_worker_get_efd(worker, &fd), UCS_OK);
    ASSERT_TRUE(progress_until([&] { return ucp_worker_arm(worker) == UCS_OK; }));

    ASSERT_EQ(ucp_tag_send_nbx(ep(), "x", 1, 1, &NO_PARAM), nullptr);
    ASSERT_EQ(epoll_wait(fd, &event, 1, 30000), 1);
    ASSERT_EQ(ucp_worker_arm(worker), UCS_OK);
    EXPECT_EQ(epoll_wait(fd, &event, 1, 0), 1);
}

} // namespace
} // namespace ucp_test
