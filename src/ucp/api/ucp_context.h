/* SPDX-License-Identifier: BSD-3-Clause */
/* The library's version, its settings, and contexts. */

#ifndef UCP_API_UCP_CONTEXT_H
#define UCP_API_UCP_CONTEXT_H

#include <ucp/api/ucp_def.h>
#include <ucp/api/ucp_version.h>
#include <ucs/type/thread_mode.h>

#include <stdio.h>

BEGIN_C_DECLS

/** Tells which version of the interface the loaded library implements. */
void ucp_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number);

/** The same, as constant text. */
const char *ucp_get_version_string(void);

enum ucp_lib_attr_field {
    UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL = UCS_BIT(0)
};

typedef struct ucp_lib_attr {
    uint64_t field_mask;
    ucs_thread_mode_t max_thread_level;
} ucp_lib_attr_t;

/** Describes the library. Needs no context. */
ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr);

/**
 * Reads the UCX_* settings from the environment; free them with ucp_config_release().
 * @param env_prefix  NULL, or a name whose variables, PREFIX_UCX_*, override UCX_*.
 * @param filename    NULL, or a file of settings, which the environment overrides.
 * @return UCS_ERR_INVALID_PARAM for a bad value, with a message that names it.
 */
ucs_status_t ucp_config_read(const char *env_prefix, const char *filename, ucp_config_t **config_p);

/** Frees settings. Contexts made from them are not affected. */
void ucp_config_release(ucp_config_t *config);

/** Changes one setting, named without UCX_. Both strings are copied. */
ucs_status_t ucp_config_modify(ucp_config_t *config, const char *name, const char *value);

void ucp_config_print(const ucp_config_t *config, FILE *stream, const char *title,
                      ucs_config_print_flags_t print_flags);

/** The groups of calls that a context will use. */
enum ucp_feature {
    UCP_FEATURE_TAG = UCS_BIT(0),
    UCP_FEATURE_RMA = UCS_BIT(1),    /**< Put and get. */
    UCP_FEATURE_AMO32 = UCS_BIT(2),  /**< Atomics on 4 bytes. */
    UCP_FEATURE_AMO64 = UCS_BIT(3),  /**< Atomics on 8 bytes. */
    UCP_FEATURE_WAKEUP = UCS_BIT(4), /**< Sleeping until there is work. */
    UCP_FEATURE_STREAM = UCS_BIT(5),
    UCP_FEATURE_AM = UCS_BIT(6),            /**< Active messages. */
    UCP_FEATURE_EXPORTED_MEMH = UCS_BIT(7), /**< Exporting and importing memory handles. */
    UCP_FEATURE_DEVICE = UCS_BIT(8) /**< Calls from GPU kernels; accepted, but not offered. */
};

enum ucp_params_field {
    UCP_PARAM_FIELD_FEATURES = UCS_BIT(0),
    UCP_PARAM_FIELD_REQUEST_SIZE = UCS_BIT(1),
    UCP_PARAM_FIELD_REQUEST_INIT = UCS_BIT(2),
    UCP_PARAM_FIELD_REQUEST_CLEANUP = UCS_BIT(3),
    UCP_PARAM_FIELD_TAG_SENDER_MASK = UCS_BIT(4),
    UCP_PARAM_FIELD_MT_WORKERS_SHARED = UCS_BIT(5),
    UCP_PARAM_FIELD_ESTIMATED_NUM_EPS = UCS_BIT(6),
    UCP_PARAM_FIELD_ESTIMATED_NUM_PPN = UCS_BIT(7),
    UCP_PARAM_FIELD_NAME = UCS_BIT(8),
    UCP_PARAM_FIELD_NODE_LOCAL_ID = UCS_BIT(9)
};

typedef struct ucp_params {
    uint64_t field_mask;
    uint64_t features;   /**< ucp_feature bits. Required. */
    size_t request_size; /**< Bytes for the caller, at each request's address. */
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    uint64_t tag_sender_mask; /**< Hint: the tag bits that identify a sender. */
    int mt_workers_shared;    /**< Nonzero if several threads use the context. */
    size_t estimated_num_eps; /**< Hint: how many endpoints there will be. */
    size_t estimated_num_ppn; /**< Hint: how many processes share the host. */
    const char *name;         /**< For messages; copied. */
    size_t node_local_id;     /**< Hint: this process's index on its host. */
} ucp_params_t;

/** ucp_init() for a caller built against the given version of the interface. */
ucs_status_t ucp_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucp_params_t *params, const ucp_config_t *config,
                              ucp_context_h *context_p);

/** Creates a context. With a NULL @a config it reads the environment. Neither argument is kept. */
static inline ucs_status_t ucp_init(const ucp_params_t *params, const ucp_config_t *config,
                                    ucp_context_h *context_p)
{
    return ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, params, config, context_p);
}

/** Destroys a context, after its workers and mapped regions. */
void ucp_cleanup(ucp_context_h context);

enum ucp_context_attr_field {
    UCP_ATTR_FIELD_REQUEST_SIZE = UCS_BIT(0),
    UCP_ATTR_FIELD_THREAD_MODE = UCS_BIT(1),
    UCP_ATTR_FIELD_MEMORY_TYPES = UCS_BIT(2),
    UCP_ATTR_FIELD_NAME = UCS_BIT(3),
    UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE = UCS_BIT(4)
};

typedef struct ucp_context_attr {
    uint64_t field_mask;
    size_t request_size; /**< Bytes to leave below a request that the caller supplies. */
    ucs_thread_mode_t thread_mode;
    uint64_t memory_types; /**< UCS_BIT(type) for each usable type. */
    char name[UCP_ENTITY_NAME_MAX];
    size_t device_counter_size;
} ucp_context_attr_t;

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr);

/** Lists the context's memory domains, transports and devices. */
void ucp_context_print_info(ucp_context_h context, FILE *stream);

END_C_DECLS

#endif
