/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory domains: allocation, registration and remote keys.
 *
 * A domain's flags say what it needs and offers. One that needs no registration has none, and
 * answers UCS_ERR_UNSUPPORTED when asked for it.
 */

#ifndef UCT_API_UCT_MD_H
#define UCT_API_UCT_MD_H

#include <ucs/datastruct/linear_func.h>
#include <ucs/memory/memory_type.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/cpu_set.h>
#include <uct/api/uct_def.h>

BEGIN_C_DECLS

enum {
    UCT_MD_FLAG_ALLOC = UCS_BIT(0),     /**< Allocates memory. */
    UCT_MD_FLAG_REG = UCS_BIT(1),       /**< Registers the caller's memory. */
    UCT_MD_FLAG_NEED_MEMH = UCS_BIT(2), /**< Zero-copy needs a local handle. */
    UCT_MD_FLAG_NEED_RKEY = UCS_BIT(3), /**< Remote access needs a key. */
    UCT_MD_FLAG_ADVISE = UCS_BIT(4),
    UCT_MD_FLAG_FIXED = UCS_BIT(5),    /**< Allocates at a chosen address. */
    UCT_MD_FLAG_RKEY_PTR = UCS_BIT(6), /**< Maps a peer's memory into this process. */
    UCT_MD_FLAG_SOCKADDR = UCS_BIT(7),
    UCT_MD_FLAG_INVALIDATE = UCS_BIT(8),
    UCT_MD_FLAG_EXPORTED_MKEY = UCS_BIT(9),
    UCT_MD_FLAG_REG_DMABUF = UCS_BIT(10),
    UCT_MD_FLAG_LAST = UCS_BIT(11)
};

/** Each of the *_mem_types has UCS_BIT(type) set for every memory type that qualifies. */
struct uct_md_attr {
    struct {
        uint64_t max_alloc;
        size_t max_reg;
        uint64_t flags; /**< UCT_MD_FLAG_* */
        uint64_t reg_mem_types;
        uint64_t detect_mem_types;
        uint64_t alloc_mem_types;
        uint64_t access_mem_types;
    } cap;
    ucs_linear_func_t reg_cost; /**< Seconds, by length in bytes. */
    char component_name[UCT_COMPONENT_NAME_MAX];
    size_t rkey_packed_size;  /**< 0 for a domain without keys. */
    ucs_cpu_set_t local_cpus; /**< The CPUs near the device. */
};

/** Opens a domain that uct_component_query() listed. @a config is needed only for the call. */
ucs_status_t uct_md_open(uct_component_h component, const char *md_name,
                         const uct_md_config_t *config, uct_md_h *md_p);

/** Closes a domain, after its interfaces and its memory. */
void uct_md_close(uct_md_h md);

ucs_status_t uct_md_query(uct_md_h md, uct_md_attr_t *attr);

/** Tells the type of a buffer, or fails if the domain does not recognise it. */
ucs_status_t uct_md_detect_memory_type(uct_md_h md, const void *addr, size_t length,
                                       ucs_memory_type_t *mem_type_p);

/** Names the attributes of a buffer, for source compatibility. No call takes these. */
typedef enum uct_md_mem_attr_field {
    UCT_MD_MEM_ATTR_FIELD_MEM_TYPE = UCS_BIT(0),
    UCT_MD_MEM_ATTR_FIELD_SYS_DEV = UCS_BIT(1),
    UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS = UCS_BIT(2),
    UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH = UCS_BIT(3),
    UCT_MD_MEM_ATTR_FIELD_DMABUF_FD = UCS_BIT(4),
    UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET = UCS_BIT(5)
} uct_md_mem_attr_field_t;

/** Flags for registration and allocation. */
enum uct_md_mem_flags {
    UCT_MD_MEM_FLAG_NONBLOCK = UCS_BIT(0),    /**< Pages may be mapped on first use. */
    UCT_MD_MEM_FLAG_FIXED = UCS_BIT(1),       /**< Exactly at the given, page-aligned address. */
    UCT_MD_MEM_FLAG_LOCK = UCS_BIT(2),        /**< Pin the pages now. */
    UCT_MD_MEM_FLAG_HIDE_ERRORS = UCS_BIT(3), /**< Fail without a message. */

    UCT_MD_MEM_ACCESS_REMOTE_PUT = UCS_BIT(5),
    UCT_MD_MEM_ACCESS_REMOTE_GET = UCS_BIT(6),
    UCT_MD_MEM_ACCESS_REMOTE_ATOMIC = UCS_BIT(7),
    UCT_MD_MEM_ACCESS_LOCAL_READ = UCS_BIT(8),
    UCT_MD_MEM_ACCESS_LOCAL_WRITE = UCS_BIT(9),
    UCT_MD_MEM_ACCESS_RMA = UCT_MD_MEM_ACCESS_LOCAL_READ | UCT_MD_MEM_ACCESS_LOCAL_WRITE |
                            UCT_MD_MEM_ACCESS_REMOTE_PUT | UCT_MD_MEM_ACCESS_REMOTE_GET,
    UCT_MD_MEM_ACCESS_ALL = UCT_MD_MEM_ACCESS_RMA | UCT_MD_MEM_ACCESS_REMOTE_ATOMIC,

    UCT_MD_MEM_SYMMETRIC_RKEY = UCS_BIT(10),
    UCT_MD_MEM_GVA = UCS_BIT(11)
};

/** Registers a range, which must stay mapped until uct_md_mem_dereg(). Needs UCT_MD_FLAG_REG. */
ucs_status_t uct_md_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p);

ucs_status_t uct_md_mem_dereg(uct_md_h md, uct_mem_h memh);

typedef enum {
    UCT_ALLOC_METHOD_THP, /**< Transparent huge pages. */
    UCT_ALLOC_METHOD_MD,  /**< The first of the given domains that can. */
    UCT_ALLOC_METHOD_HEAP,
    UCT_ALLOC_METHOD_MMAP,
    UCT_ALLOC_METHOD_HUGE, /**< Reserved huge pages. */
    UCT_ALLOC_METHOD_LAST,
    UCT_ALLOC_METHOD_DEFAULT = UCT_ALLOC_METHOD_LAST
} uct_alloc_method_t;

/** "thp", "md", "heap", "mmap" and "huge", indexed by method. */
extern const char *uct_alloc_method_names[];

typedef enum {
    UCT_MEM_ALLOC_PARAM_FIELD_FLAGS = UCS_BIT(0),
    UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS = UCS_BIT(1),
    UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE = UCS_BIT(2),
    UCT_MEM_ALLOC_PARAM_FIELD_MDS = UCS_BIT(3),
    UCT_MEM_ALLOC_PARAM_FIELD_NAME = UCS_BIT(4),
    UCT_MEM_ALLOC_PARAM_FIELD_SYS_DEVICE = UCS_BIT(5)
} uct_mem_alloc_params_field_t;

typedef struct {
    uint64_t field_mask;
    unsigned flags; /**< uct_md_mem_flags */
    void *address;  /**< A hint, unless UCT_MD_MEM_FLAG_FIXED is set. */
    ucs_memory_type_t mem_type;
    struct {
        const uct_md_h *mds;
        unsigned count;
    } mds;            /**< Candidates for UCT_ALLOC_METHOD_MD. */
    const char *name; /**< For messages. */
    ucs_sys_device_t sys_device;
} uct_mem_alloc_params_t;

/** An allocation. Keep it unchanged, to free it with. */
typedef struct uct_allocated_memory {
    void *address;
    size_t length; /**< At least what was asked for. */
    uct_alloc_method_t method;
    ucs_memory_type_t mem_type;
    uct_md_h md; /**< The domain that @a memh belongs to, if any. */
    uct_mem_h memh;
    ucs_sys_device_t sys_device;
} uct_allocated_memory_t;

/** Allocates by the first of @a methods that succeeds. Free with uct_mem_free(). */
ucs_status_t uct_mem_alloc(size_t length, const uct_alloc_method_t *methods, unsigned num_methods,
                           const uct_mem_alloc_params_t *params, uct_allocated_memory_t *mem);

ucs_status_t uct_mem_free(const uct_allocated_memory_t *mem);

/** Allocates memory that @a iface can use for zero-copy. Free with uct_iface_mem_free(). */
ucs_status_t uct_iface_mem_alloc(uct_iface_h iface, size_t length, unsigned flags, const char *name,
                                 uct_allocated_memory_t *mem);

void uct_iface_mem_free(const uct_allocated_memory_t *mem);

/** An unpacked key. Operations take @a rkey; the other members are the component's. */
typedef struct uct_rkey_bundle {
    uct_rkey_t rkey;
    void *handle;
    void *type;
} uct_rkey_bundle_t;

/** Writes the key to @a memh, rkey_packed_size bytes long, for sending to a peer. */
ucs_status_t uct_md_mkey_pack(uct_md_h md, uct_mem_h memh, void *rkey_buffer);

/** Makes a peer's packed key usable, until uct_rkey_release(). The buffer is not kept. */
ucs_status_t uct_rkey_unpack(uct_component_h component, const void *rkey_buffer,
                             uct_rkey_bundle_t *bundle);

/** Translates a peer's address to a local one, valid while the key is. */
ucs_status_t uct_rkey_ptr(uct_component_h component, uct_rkey_bundle_t *bundle,
                          uint64_t remote_addr, void **addr_p);

ucs_status_t uct_rkey_release(uct_component_h component, const uct_rkey_bundle_t *bundle);

END_C_DECLS

#endif
