/* SPDX-License-Identifier: BSD-3-Clause */

/* A mapped region and a peer's key to it, for the tests of one-sided access. */
#ifndef TEST_RMA_WINDOW_H
#define TEST_RMA_WINDOW_H

#include "common/log_capture.h"
#include "common/ucp_fixture.h"

#include <cstring>

namespace ucp_test
{

enum class Kind {
    PLAIN,
    ALLOCATED
};

constexpr Kind KINDS[] = {Kind::PLAIN, Kind::ALLOCATED};

constexpr unsigned READ = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
constexpr unsigned WRITE = UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE;

inline ucp_mem_map_params_t map_params(void *address, size_t length, unsigned flags = 0)
{
    ucp_mem_map_params_t params = {};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    params.address = address;
    params.length = length;
    params.flags = flags;
    return params;
}

inline ucp_mem_attr_t query(ucp_mem_h memh)
{
    ucp_mem_attr_t attr = {};
    attr.field_mask =
        UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH | UCP_MEM_ATTR_FIELD_MEM_TYPE;
    EXPECT_EQ(ucp_mem_query(memh, &attr), UCS_OK);
    return attr;
}

/* Empty if it fails. */
inline Bytes pack(ucp_mem_h memh, uint64_t flags = 0)
{
    const ucp_memh_pack_params_t params = {UCP_MEMH_PACK_PARAM_FIELD_FLAGS, flags};
    const ucp_memh_buffer_release_params_t release = {};
    void *buffer;
    size_t size;
    if (ucp_memh_pack(memh, &params, &buffer, &size) != UCS_OK) {
        return {};
    }

    Bytes bytes(static_cast<uint8_t *>(buffer), static_cast<uint8_t *>(buffer) + size);
    ucp_memh_buffer_release(buffer, &release);
    return bytes;
}

class Window
{
  public:
    /* Plain memory has a margin after it, so that a wrong access would harm nothing else. */
    static constexpr size_t MARGIN = 64;

    /* With no endpoint it has no key. */
    Window(ucp_context_h owner, ucp_ep_h ep, Kind kind, const Bytes &content,
           unsigned prot = READ | WRITE)
        : length(content.size()), owner_(owner), plain_(kind == Kind::PLAIN ? length + MARGIN : 0)
    {
        ucp_mem_map_params_t params =
            map_params(plain_.data(), length, kind == Kind::PLAIN ? 0 : UCP_MEM_MAP_ALLOCATE);
        params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
        params.prot = prot;
        EXPECT_EQ(ucp_mem_map(owner, &params, &memh), UCS_OK);

        bytes = static_cast<uint8_t *>(query(memh).address);
        std::copy(content.begin(), content.end(), bytes);
        if (ep != nullptr) {
            EXPECT_EQ(ucp_ep_rkey_unpack(ep, pack(memh).data(), &rkey), UCS_OK);
        }
    }

    ~Window()
    {
        ucp_rkey_destroy(rkey);
        unmap();
    }

    Window(const Window &) = delete;
    Window &operator=(const Window &) = delete;

    void unmap()
    {
        if (memh != nullptr) {
            EXPECT_EQ(ucp_mem_unmap(owner_, memh), UCS_OK);
            memh = nullptr;
        }
    }

    uint64_t at(size_t offset = 0) const
    {
        return reinterpret_cast<uintptr_t>(bytes) + offset;
    }

    Bytes content() const
    {
        return Bytes(bytes, bytes + length);
    }

    uint64_t word(size_t offset = 0) const
    {
        uint64_t value;
        memcpy(&value, bytes + offset, sizeof(value));
        return value;
    }

    size_t length;
    uint8_t *bytes = nullptr;
    ucp_mem_h memh = nullptr;
    ucp_rkey_h rkey = nullptr;

  private:
    ucp_context_h owner_;
    Bytes plain_;
};

class RmaTest : public UcpTest
{
  public:
    /* The receiver's memory, with the sender's key. */
    Window window(Kind kind, const Bytes &content, unsigned prot = READ | WRITE)
    {
        return {receiver().context, ep(), kind, content, prot};
    }

    ucs_status_t flush()
    {
        return wait(ucp_ep_flush_nbx(ep(), &NO_PARAM));
    }

    ucs_status_t flush_worker()
    {
        return wait(ucp_worker_flush_nbx(sender().worker, &NO_PARAM));
    }

    /* The put's own failure, or else that of a flush. */
    ucs_status_t put(const Bytes &data, uint64_t address, ucp_rkey_h rkey)
    {
        ucs_status_t status =
            wait(ucp_put_nbx(ep(), data.data(), data.size(), address, rkey, &NO_PARAM));
        return status != UCS_OK ? status : flush();
    }

    ucs_status_t get(Bytes &data, uint64_t address, ucp_rkey_h rkey)
    {
        return wait(ucp_get_nbx(ep(), data.data(), data.size(), address, rkey, &NO_PARAM));
    }

    ucs_status_t add(uint64_t value, uint64_t address, ucp_rkey_h rkey)
    {
        ucs_status_t status = ucp_atomic_add64(ep(), value, address, rkey);
        return status != UCS_OK ? status : flush();
    }

    ucs_status_ptr_t start_fetch_add(uint64_t *result, uint64_t address, ucp_rkey_h rkey)
    {
        return ucp_atomic_fetch_nb(ep(), UCP_ATOMIC_FETCH_OP_FADD, 1, result, 8, address, rkey,
                                   nullptr);
    }

    /* Opens the channel both ways. */
    void connect()
    {
        Window scratch = window(Kind::PLAIN, Bytes(8));
        ASSERT_EQ(add(1, scratch.at(), scratch.rkey), UCS_OK);
    }
};

inline bool mentions(const LogCapture &log, const std::string &words)
{
    return log.text().find(words) != std::string::npos;
}

/* More than a channel takes while its reader is stalled. */
constexpr size_t HUGE_LENGTH = 12 * MIB;

class Rma : public RmaTest
{
};

/* Plain memory is reached by messages alone. */
class RmaMessages : public RmaTest
{
};

class RmaPair : public RmaTest
{
};

class RmaDirect : public RmaTest
{
};

} // namespace ucp_test

#endif
