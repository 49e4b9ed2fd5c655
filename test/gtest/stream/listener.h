/* SPDX-License-Identifier: BSD-3-Clause */

/* A server and its clients. Every socket here is on loopback. */
#ifndef TEST_STREAM_LISTENER_H
#define TEST_STREAM_LISTENER_H

#include "stream_ops.h"

#include "common/log_capture.h"

#include <ucs/sys/socket.h>

#include <arpa/inet.h>
#include <deque>
#include <gmock/gmock.h>

namespace ucp_test
{

/* A socket address; at first loopback, with no port. */
struct Place : sockaddr_storage {
    explicit Place(const sockaddr_storage &storage) : sockaddr_storage(storage)
    {
    }

    explicit Place(const char *host = "127.0.0.1") : sockaddr_storage()
    {
        auto *address = reinterpret_cast<ucs_sockaddr_t *>(this);
        ss_family = inet_pton(AF_INET, host, &address->v4.sin_addr) == 1 ? AF_INET : AF_INET6;
        inet_pton(AF_INET6, host, &address->v6.sin6_addr);
    }

    ucs_sock_addr_t arg() const
    {
        const auto *address = reinterpret_cast<const sockaddr *>(this);
        return {address, ucs_sockaddr_length(address)};
    }

    std::string text() const
    {
        char buffer[UCS_SOCKADDR_TEXT_MAX];
        return ucs_sockaddr_format(arg().addr, buffer);
    }
};

/* The sender is the client, and the receiver the server. */
class Listener : public StreamTest
{
  public:
    ucp_listener_params_t listener_params(const Place &place)
    {
        ucp_listener_params_t params = {};
        params.field_mask =
            UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
        params.sockaddr = place.arg();
        params.conn_handler.arg = this;
        params.conn_handler.cb = [](ucp_conn_request_h request, void *self) {
            static_cast<Listener *>(self)->on_request(request);
        };
        return params;
    }

    ucs_status_t try_listen(const ucp_listener_params_t &params)
    {
        return ucp_listener_create(receiver().worker, &params, &listener);
    }

    Place listen(const ucp_listener_params_t &params)
    {
        ucp_listener_attr_t attr = {};
        attr.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR;
        if (try_listen(params) != UCS_OK || ucp_listener_query(listener, &attr) != UCS_OK) {
            throw std::runtime_error("cannot listen");
        }
        return Place(attr.sockaddr);
    }

    Place listen(const Place &place = Place())
    {
        return listen(listener_params(place));
    }

    ucp_ep_params_t client_params(const Place &place)
    {
        ucp_ep_params_t params = client_failures.params();
        params.field_mask |= UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
        params.sockaddr = place.arg();
        return params;
    }

    static ucp_ep_h create(const Entity &entity, const ucp_ep_params_t &params)
    {
        ucp_ep_h ep = nullptr;
        EXPECT_EQ(ucp_ep_create(entity.worker, &params, &ep), UCS_OK);
        return ep;
    }

    ucp_ep_h dial(const Place &place)
    {
        return create(sender(), client_params(place));
    }

    ucp_conn_request_h next_request()
    {
        if (!progress_until([&] { return !requests.empty(); })) {
            throw std::runtime_error("no request came");
        }
        ucp_conn_request_h request = requests.front();
        requests.pop_front();
        return request;
    }

    ucp_ep_params_t server_params(ucp_conn_request_h request)
    {
        ucp_ep_params_t params = server_failures.params();
        params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
        params.conn_request = request;
        return params;
    }

    ucp_ep_h accept()
    {
        return create(receiver(), server_params(next_request()));
    }

    /* Waits for the one call of an error handler. */
    ucs_status_t failure(Failures &failures)
    {
        progress_until([&] { return !failures.statuses.empty(); });
        settle();
        const auto statuses = std::exchange(failures.statuses, {});
        EXPECT_EQ(statuses.size(), 1U);
        return statuses.empty() ? UCS_OK : statuses[0];
    }

    static std::pair<std::string, std::string> ends(ucp_ep_h ep)
    {
        ucp_ep_attr_t attr = {};
        attr.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR;
        EXPECT_EQ(ucp_ep_query(ep, &attr), UCS_OK);
        return {Place(attr.local_sockaddr).text(), Place(attr.remote_sockaddr).text()};
    }

    ucp_listener_h listener = nullptr;
    std::deque<ucp_conn_request_h> requests;
    std::function<void(ucp_conn_request_h)> on_request = [this](ucp_conn_request_h request) {
        requests.push_back(request);
    };
    Failures client_failures;
    Failures server_failures;
};

} // namespace ucp_test

#endif
