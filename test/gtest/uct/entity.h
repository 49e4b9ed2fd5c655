/* SPDX-License-Identifier: BSD-3-Clause */

/* Interfaces and endpoints, opened through the public calls of uct/api/uct.h. */
#ifndef TEST_UCT_ENTITY_H
#define TEST_UCT_ENTITY_H

#include <uct/transports.h>

#include <list>

namespace uct_test
{

constexpr uint8_t am_id = UCT_AM_ID_MAX - 1;

inline uct_iov_t piece(const std::string &bytes, size_t offset, size_t length)
{
    return {const_cast<char *>(bytes.data()) + offset, length, UCT_MEM_HANDLE_NULL, 0, 1};
}

inline size_t pack_string(void *dest, void *arg)
{
    return static_cast<std::string *>(arg)->copy(static_cast<char *>(dest), SIZE_MAX);
}

struct Completion : uct_completion_t {
    Completion()
        : uct_completion_t{[](uct_completion_t *self) { static_cast<Completion *>(self)->calls++; },
                           1, UCS_OK}
    {
    }
    int calls = 0;
};

/* A domain, a worker and an interface, opened as a program would. */
struct Entity {
    explicit Entity(const Transport &transport, uct_iface_params_t params = {})
        : component(const_cast<uct_component_h>(transport.component()))
    {
        must(uct_md_open(component, transport.name, nullptr, &md));
        must(uct_md_query(md, &md_attr));
        must(uct_worker_create(nullptr, UCS_THREAD_MODE_SINGLE, &worker));
        open(transport, params);
        must(uct_iface_query(iface, &attr));
        address.resize(attr.iface_addr_len);
        must(uct_iface_get_address(iface, reinterpret_cast<uct_iface_addr_t *>(address.data())));
        uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        if (carries_messages(transport)) {
            must(uct_iface_set_am_handler(iface, am_id, on_message, this, 0));
        }
    }

    ~Entity()
    {
        close();
        uct_worker_destroy(worker);
        uct_md_close(md);
    }

    void open(const Transport &transport, uct_iface_params_t &params)
    {
        uct_tl_resource_desc_t *devices;
        unsigned count;
        must(uct_md_query_tl_resources(md, &devices, &count));
        uct_tl_resource_desc_t device = pick_device(devices, count);
        uct_release_tl_resource_list(devices);

        uct_iface_config_t *config;
        must(uct_md_iface_config_read(md, device.tl_name, nullptr, nullptr, &config));
        for (const auto &[name, value] : transport.settings) {
            must(uct_config_modify(config, name, value));
        }
        params.field_mask |= UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
        params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
        params.mode.device = {device.tl_name, device.dev_name};
        ucs_status_t status = uct_iface_open(md, worker, &params, config, &iface);
        uct_config_release(config);
        must(status);
    }

    void close()
    {
        std::for_each(eps.begin(), eps.end(), uct_ep_destroy);
        eps.clear();
        if (iface != nullptr) {
            uct_iface_close(std::exchange(iface, nullptr));
        }
    }

    ucs_status_t try_connect(const std::string &peer, uct_ep_h *ep) const
    {
        uct_ep_params_t params = {};
        params.field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_IFACE_ADDR |
                            UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH;
        params.iface = iface;
        params.iface_addr = reinterpret_cast<const uct_iface_addr_t *>(peer.data());
        params.iface_addr_length = peer.size();
        return uct_ep_create(&params, ep);
    }

    uct_ep_h connect(const std::string &peer)
    {
        uct_ep_h ep;
        must(try_connect(peer, &ep));
        return eps.emplace_back(ep);
    }

    void destroy(uct_ep_h ep)
    {
        eps.remove(ep);
        uct_ep_destroy(ep);
    }

    static ucs_status_t on_message(void *arg, void *data, size_t length, unsigned flags)
    {
        Entity *self = static_cast<Entity *>(arg);
        self->received.emplace_back(static_cast<char *>(data), length);
        return self->handler ? self->handler(data, flags) : UCS_OK;
    }

    uct_component_h component;
    uct_md_h md = nullptr;
    uct_md_attr_t md_attr = {};
    uct_worker_h worker = nullptr;
    uct_iface_h iface = nullptr;
    uct_iface_attr_t attr = {};
    std::string address;
    std::list<uct_ep_h> eps;
    std::vector<std::string> received;
    std::function<ucs_status_t(void *, unsigned)> handler;
};

/* An endpoint from `a` to `b`. Where a transport reaches only itself, the two are one. */
class Api : public testing::TestWithParam<Transport>
{
  protected:
    explicit Api(const uct_iface_params_t &params = {})
        : a(entities.emplace_back(GetParam(), params)),
          b(reaches_others(GetParam()) ? entities.emplace_back(GetParam(), params) : a),
          ep(a.connect(b.address))
    {
    }

    bool wait(const std::function<bool()> &condition)
    {
        return repeat_until(condition, [&] {
            for (Entity &entity : entities) {
                uct_worker_progress(entity.worker);
            }
        });
    }

    /* Repeats an operation while it finds no room, and returns its last answer. */
    ssize_t insist(const std::function<ssize_t()> &operation)
    {
        ssize_t result = 0;
        wait([&] { return (result = operation()) != UCS_ERR_NO_RESOURCE; });
        return result;
    }

    bool offers(uint64_t flag) const
    {
        return (a.attr.cap.flags & flag) != 0;
    }

    std::list<Entity> entities;
    Entity &a;
    Entity &b;
    uct_ep_h ep;
};

} // namespace uct_test

#endif
