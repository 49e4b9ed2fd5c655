/* SPDX-License-Identifier: BSD-3-Clause */

/* Endpoints by socket address, from their first operations to their close. */
#include "listener.h"

#include "rma/window.h"

namespace ucp_test
{
namespace
{

using testing::ElementsAre;

INSTANTIATE_OVER(Listener, std::vector({shm_cma(), self(), tcp()}));

TEST_P(Listener, OperationsPostedBeforeAcceptanceArriveInOrder)
{
    ucp_ep_h client = dial(listen());
    Write first(client, pattern(10, 1)), second(client, pattern(100000, 2), Layout::GENERIC);
    Send tagged(client, 1, pattern(300000));
    Read answer(client, 10);
    ASSERT_TRUE(progress_until([&] { return !requests.empty(); }));
    EXPECT_FALSE(first.done());

    ucp_ep_h server = accept();
    Write greeting(server, pattern(10, 3));
    EXPECT_TRUE(reads(Read(server, 10), pattern(10, 1)));
    EXPECT_TRUE(reads(Read(server, 100000, UCP_STREAM_RECV_FLAG_WAITALL), pattern(100000, 2)));
    EXPECT_TRUE(receives(Recv(receiver(), 1, 300000), pattern(300000)));
    EXPECT_TRUE(reads(answer, pattern(10, 3)));
    for (const Op *op : std::vector<Op *>{&first, &second, &tagged, &greeting}) {
        EXPECT_EQ(wait(*op), UCS_OK);
    }
}

TEST_P(Listener, DataTakesTheSameTransportAsByWorkerAddress)
{
    auto transport = [](ucp_ep_h ep) {
        ucp_transport_entry_t entry = {"", ""};
        ucp_ep_attr_t attr = {};
        attr.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
        attr.transports = {&entry, 1, sizeof(entry)};
        EXPECT_EQ(ucp_ep_query(ep, &attr), UCS_OK);
        return std::string(entry.transport_name);
    };
    ucp_ep_h client = dial(listen());
    ASSERT_TRUE(flows(client, accept()));
    EXPECT_EQ(transport(client), transport(ep()));
}

TEST_P(Listener, EachClientPairsWithItsOwnServerEndpoint)
{
    const Place place = listen();
    std::map<std::string, ucp_ep_h> clients;
    for (unsigned i = 0; i < 10; i++) {
        ucp_ep_h client = dial(place);
        clients[ends(client).first] = client;
    }
    for (unsigned i = 0; i < 10; i++) {
        ucp_ep_h server = accept();
        ucp_ep_h client = clients.at(ends(server).second);
        EXPECT_TRUE(flows(server, client));
        EXPECT_TRUE(flows(client, server));
    }
}

TEST_P(Listener, AcceptHandlerIsGivenTheEndpoint)
{
    const Place anywhere;
    ucp_ep_h server = nullptr;
    ucp_listener_params_t params = listener_params(anywhere);
    params.field_mask =
        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
    params.accept_handler = {[](ucp_ep_h ep, void *arg) { *static_cast<ucp_ep_h *>(arg) = ep; },
                             &server};

    ucp_ep_h client = dial(listen(params));
    ASSERT_TRUE(progress_until([&] { return server != nullptr; }));
    EXPECT_TRUE(flows(client, server));
}

TEST_P(Listener, CloseDeliversAndThenFailsThePartner)
{
    const Place place = listen();
    for (bool client_closes : {true, false}) {
        ucp_ep_h closer = dial(place), other = accept();
        if (!client_closes) {
            std::swap(closer, other);
        }
        Read all(other, 100000, UCP_STREAM_RECV_FLAG_WAITALL), more(other, 1);
        Write write(closer, pattern(100000));

        EXPECT_EQ(close_ep(closer), UCS_OK);
        EXPECT_EQ(wait(write), UCS_OK);
        EXPECT_TRUE(reads(all, pattern(100000)));
        EXPECT_EQ(wait(more), UCS_ERR_CONNECTION_RESET);
        EXPECT_EQ(failure(client_closes ? server_failures : client_failures),
                  UCS_ERR_CONNECTION_RESET);
        close_ep(other);
        settle();
        EXPECT_THAT(client_failures.statuses, ElementsAre());
        EXPECT_THAT(server_failures.statuses, ElementsAre());
    }
}

TEST_P(Listener, ForcedCloseFailsThePartnerAndNoOtherConnection)
{
    const Place place = listen();
    ucp_ep_h client = dial(place), server = accept();
    ucp_ep_h other_client = dial(place), other_server = accept();
    ASSERT_TRUE(flows(client, server));

    EXPECT_EQ(close_ep(client, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
    EXPECT_EQ(failure(server_failures), UCS_ERR_CONNECTION_RESET);
    EXPECT_TRUE(flows(other_client, other_server));
}

TEST_P(Listener, ClientThatGivesUpFailsTheServerEndpoint)
{
    ucp_ep_h client = dial(listen());
    Write held(client, pattern(10), Layout::GENERIC);
    ucp_conn_request_h request = next_request();

    EXPECT_EQ(close_ep(client, UCP_EP_CLOSE_FLAG_FORCE), UCS_OK);
    EXPECT_EQ(wait(held), UCS_ERR_CANCELED);
    create(receiver(), server_params(request));
    EXPECT_EQ(failure(server_failures), UCS_ERR_CONNECTION_RESET);
}

TEST_P(Listener, RejectionFailsTheEndpointAndAllThatItHolds)
{
    ucp_ep_h client = dial(listen());
    Write write(client, pattern(10), Layout::GENERIC);
    Read read(client, 10);
    Op flush;
    flush = ucp_ep_flush_nbx(client, flush.param());

    EXPECT_EQ(ucp_listener_reject(listener, next_request()), UCS_OK);
    EXPECT_EQ(failure(client_failures), UCS_ERR_REJECTED);
    EXPECT_EQ(write.status, UCS_ERR_REJECTED);
    EXPECT_EQ(read.status, UCS_ERR_REJECTED);
    EXPECT_EQ(flush.status, UCS_ERR_REJECTED);
    EXPECT_EQ(Send(client, 1, {}).status, UCS_ERR_REJECTED);
}

TEST_P(Listener, RejectionOfAnUnwatchedPutFailsTheWorkersFlush)
{
    ucp_ep_h client = dial(listen());
    Window target(receiver().context, client, Kind::PLAIN, Bytes(8));
    const Bytes data = pattern(8);
    EXPECT_EQ(ucp_put_nbi(client, data.data(), 8, target.at(), target.rkey), UCS_INPROGRESS);

    ucp_listener_reject(listener, next_request());
    EXPECT_EQ(failure(client_failures), UCS_ERR_REJECTED);
    EXPECT_EQ(ucp_worker_flush(sender().worker), UCS_ERR_REJECTED);
}

TEST_P(Listener, WorkersFlushWaitsForHeldMessagesAsTheEndpointsDoes)
{
    ucp_ep_h client = dial(listen());
    Write write(client, pattern(10));
    Op flush;
    flush = ucp_worker_flush_nbx(sender().worker, flush.param());
    ASSERT_FALSE(flush.done());

    ucp_ep_h server = accept();
    EXPECT_EQ(wait(flush), UCS_OK);
    EXPECT_TRUE(write.done());
    EXPECT_TRUE(reads(Read(server, 10), pattern(10)));
}

TEST_P(Listener, CloseThatHasToWaitGoesOnThoughItWasWantedAtOnce)
{
    ucp_ep_h client = dial(listen());
    Write write(client, pattern(10));
    Op close;
    close = ucp_ep_close_nbx(client, close.attr(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL).param());
    ASSERT_FALSE(close.done());

    EXPECT_TRUE(reads(Read(accept(), 10), pattern(10)));
    EXPECT_EQ(wait(close), UCS_OK);
    EXPECT_EQ(wait(write), UCS_OK);
    EXPECT_EQ(failure(server_failures), UCS_ERR_CONNECTION_RESET);
}

TEST_P(Listener, CloseThatWaitsForAcceptanceEndsWithRejection)
{
    ucp_ep_h client = dial(listen());
    Write write(client, pattern(10));
    Op close;
    close = ucp_ep_close_nbx(client, close.param());

    ucp_listener_reject(listener, next_request());
    wait(close);
    EXPECT_EQ(wait(write), UCS_ERR_REJECTED);
}

TEST_P(Listener, HandlerMayAcceptAndDestroyTheListener)
{
    ucp_ep_h server = nullptr;
    on_request = [&](ucp_conn_request_h request) {
        ucp_listener_destroy(listener);
        server = create(receiver(), server_params(request));
    };
    const Place place = listen();
    ucp_ep_h client = dial(place);
    dial(place);

    EXPECT_THAT(failure(client_failures),
                testing::AnyOf(UCS_ERR_REJECTED, UCS_ERR_CONNECTION_RESET));
    ASSERT_NE(server, nullptr);
    EXPECT_TRUE(flows(client, server));
}

} // namespace
} // namespace ucp_test
