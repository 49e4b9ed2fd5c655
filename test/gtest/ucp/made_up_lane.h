/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A made-up transport that is only an access lane, between workers of this process. Nothing
 * completes inline: progress carries the accesses out. It is registered while the object lives.
 */
#ifndef TEST_UCP_MADE_UP_LANE_H
#define TEST_UCP_MADE_UP_LANE_H

#include <uct/base/lane.h>

#include <cstring>
#include <gtest/gtest.h>
#include <set>

namespace ucp_test
{

class MadeUpLane
{
  public:
    struct Traits {
        const char *name;
        size_t key_length; /* 0 for a domain that registers nothing */
        uint64_t flags;    /* UCT_IFACE_FLAG_PUT_ZCOPY and _GET_ZCOPY */
        bool atomics;      /* which are not atomic with the CPU's */
        double bandwidth;
    };

    explicit MadeUpLane(const Traits &traits) : traits_(traits)
    {
        component_.name = component_.tl.name = traits.name;
        component_.access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
        component_.tl.iface_size = sizeof(Iface);
        component_.tl.device_type = UCT_DEVICE_TYPE_SHM;
        component_.tl.open = open;
        component_.tl.unreachable = [](const void *, const void *, size_t) -> const char * {
            return nullptr;
        };
        component_.tl.lane_ops = &ops_;
        ops_.lane_size = sizeof(Lane);
        ops_.init = init;
        ops_.cleanup = [](uct_lane_t *lane) {
            EXPECT_TRUE(is_idle(lane));
            uct_task_cancel(&of(lane)->task);
        };
        ops_.start = start;
        ops_.is_idle = is_idle;
        ops_.cancel = [](uct_lane_t *, uct_access_t *access) { ucs_list_remove(&access->link); };
        if (traits.key_length > 0) {
            use_keys();
        }

        slot_ = const_cast<const uct_component_t **>(uctx_components());
        while (*slot_ != nullptr) {
            slot_++;
        }
        *slot_ = &component_;
    }

    ~MadeUpLane()
    {
        *slot_ = nullptr;
        EXPECT_TRUE(registrations_.empty());
    }

    MadeUpLane(const MadeUpLane &) = delete;
    MadeUpLane &operator=(const MadeUpLane &) = delete;

  private:
    uct_component_t component_ = {}; /* first, so that it leads to the object */

  public:
    bool stalled = false;
    unsigned done[UCT_ACCESS_FLUSH + 1] = {}; /* by kind */

  private:
    struct Iface {
        uct_base_iface_t super;
    };

    struct Lane {
        uct_lane_t super;
        ucs_list_t accesses;
        uct_task_t task;
    };

    struct Registration {
        MadeUpLane *owner;
        uint64_t address;
        size_t length;
    };

    static MadeUpLane &of(const uct_component_t *component)
    {
        return *reinterpret_cast<MadeUpLane *>(const_cast<uct_component_t *>(component));
    }

    static Lane *of(const uct_lane_t *lane)
    {
        return reinterpret_cast<Lane *>(const_cast<uct_lane_t *>(lane));
    }

    static ucs_status_t open(uct_base_iface_t *iface, const uct_iface_spec_t *spec)
    {
        const Traits &traits = of(iface->component).traits_;

        if (spec->md != nullptr) {
            spec->md->device_atomics = traits.atomics;
        }
        memcpy(iface->address, &iface->id, iface->attr.iface_addr_len = sizeof(iface->id));
        iface->attr.cap.flags = traits.flags;
        iface->attr.cap.put.max_zcopy = iface->attr.cap.get.max_zcopy = SIZE_MAX;
        iface->attr.cap.atomic64.fop_flags = traits.atomics ? UCS_MASK(UCS_ATOMIC_LAST) : 0;
        iface->attr.bandwidth.dedicated = traits.bandwidth;
        return UCS_OK;
    }

    static ucs_status_t init(uct_lane_t *lane, const void *)
    {
        ucs_list_init(&of(lane)->accesses);
        uct_task_init(&of(lane)->task, run);
        return UCS_OK;
    }

    static bool is_idle(const uct_lane_t *lane)
    {
        return ucs_list_is_empty(&of(lane)->accesses);
    }

    static ucs_status_t start(uct_lane_t *lane, uct_access_t *access)
    {
        if (access->done == nullptr) {
            return UCS_ERR_NO_RESOURCE;
        }
        ucs_list_append(&of(lane)->accesses, &access->link);
        uct_task_schedule(lane->iface->worker, &of(lane)->task);
        return UCS_INPROGRESS;
    }

    ucs_status_t carry_out(uct_access_t *access)
    {
        auto *remote = reinterpret_cast<void *>(access->address);

        if (access->kind != UCT_ACCESS_FLUSH && traits_.key_length > 0) {
            auto *key = *reinterpret_cast<Registration **>(access->rkey);
            if (registrations_.count(key) == 0 ||
                !ucs_range_fits(access->address - key->address, access->length, key->length)) {
                return UCS_ERR_INVALID_ADDR;
            }
        }
        if (access->kind == UCT_ACCESS_PUT) {
            memcpy(remote, access->buffer, access->length);
        } else if (access->kind == UCT_ACCESS_GET) {
            memcpy(access->buffer, remote, access->length);
        } else if (access->kind == UCT_ACCESS_ATOMIC) {
            access->value = ucs_atomic_apply(access->op, remote, access->length, access->value,
                                             access->compare);
        }
        done[access->kind]++;
        return UCS_OK;
    }

    /* One access a progress, in their order. */
    static unsigned run(uct_task_t *task)
    {
        Lane *lane = ucs_container_of(task, Lane, task);
        MadeUpLane &self = of(lane->super.iface->component);

        if (is_idle(&lane->super)) {
            return 0;
        }
        uct_task_schedule(lane->super.iface->worker, task);
        if (self.stalled) {
            return 0;
        }

        uct_access_t *access = ucs_container_of(ucs_list_pop(&lane->accesses), uct_access_t, link);
        access->done(access, self.carry_out(access));
        return 1;
    }

    static ucs_status_t register_memory(uct_md_h md, void *address, size_t length, unsigned,
                                        uct_mem_h *memh_p)
    {
        MadeUpLane &self = of(md->component);
        auto *registration = new Registration{&self, reinterpret_cast<uintptr_t>(address), length};

        self.registrations_.insert(registration);
        *memh_p = registration;
        return UCS_OK;
    }

    static void deregister(uct_md_h md, uct_mem_h memh)
    {
        EXPECT_EQ(of(md->component).registrations_.erase(static_cast<Registration *>(memh)), 1U);
        delete static_cast<Registration *>(memh);
    }

    /* A key is its length, a filling, and at its very end the registration. */
    static void pack(uct_md_h md, uct_mem_h memh, void *buffer)
    {
        auto length = static_cast<uint16_t>(md->component->rkey_packed_size);

        memset(buffer, 0x5a, length);
        memcpy(buffer, &length, sizeof(length));
        memcpy(static_cast<char *>(buffer) + length - sizeof(memh), &memh, sizeof(memh));
    }

    static ucs_status_t unpack(const void *buffer, uct_rkey_bundle_t *bundle)
    {
        auto **key = new Registration *;
        uint16_t length;

        memcpy(&length, buffer, sizeof(length));
        memcpy(key, static_cast<const char *>(buffer) + length - sizeof(void *), sizeof(void *));
        bundle->rkey = reinterpret_cast<uct_rkey_t>(key);
        return UCS_OK;
    }

    void use_keys()
    {
        uct_md_ops_t &ops = component_.md_ops;

        component_.md_flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY;
        component_.reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
        component_.rkey_packed_size = traits_.key_length;
        ops.mem_reg = register_memory;
        ops.mem_borrow = [](uct_md_h md, void *address, size_t length, ucs_memory_type_t,
                            unsigned flags, uct_mem_h *memh_p) {
            return register_memory(md, address, length, flags, memh_p);
        };
        ops.mem_dereg = ops.mem_return = deregister;
        ops.mkey_pack = pack;
        ops.rkey_unpack = unpack;
        ops.rkey_release = [](const uct_rkey_bundle_t *bundle) {
            delete reinterpret_cast<Registration **>(bundle->rkey);
        };
    }

    Traits traits_;
    uct_lane_ops_t ops_ = {};
    const uct_component_t **slot_;
    std::set<Registration *> registrations_;
};

} // namespace ucp_test

#endif
