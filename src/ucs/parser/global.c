/* SPDX-License-Identifier: BSD-3-Clause */

/* UCX's family of settings, and those of them that belong to no layer. */
#include <ucs/parser/table.h>

#include <ucs/debug/log_def.h>

/* Patterns for the settings of UCX. */
static const char *const FOREIGN[] = {
    /* Transports and devices */
    "CMA_*", "CM_*", "CUDA_*", "DC_*", "GDR_*", "GGA_*", "IB_*", "KNEM_*", "MM_*", "POSIX_*",
    "RC_*", "RDMA_CM_*", "ROCM_*", "SCOPY_*", "SELF_*", "SM_*", "SOCKADDR_*", "SRD_*", "SYSV_*",
    "TCP_*", "TCP_[RT]X_SEG_SIZE", "UD_*", "UGNI_*", "XPMEM_*", "ZE_*", "ACC_DEVICES",
    "SHM_DEVICES",
    /* Protocols */
    "[BZ]COPY_THRESH", "NUM_EPS", "NUM_PPN", "ADAPTIVE_PROGRESS", "ADDRESS_*", "ALLOC*",
    "CONNECT_ALL_TO_ALL", "DYNAMIC_TL_*", "EXTRA_OP_ATTR_FLAGS", "FAILURE", "FLUSH_WORKER_EPS",
    "GVA_*", "KEEPALIVE_*", "LISTENER_BACKLOG", "MAX_*", "MIN_*", "MULTI_*", "NODE_LOCAL_ID",
    "PREFER_OFFLOAD", "PROTO*", "RECOVERY_RETRIES", "REG_*", "RESOLVE_REMOTE_EP_ID", "RKEY_*",
    "RMA_*", "RNDV_*", "RX_*", "SA_DATA_VERSION", "SELECT_DISTANCE_MD", "SINGLE_NET_DEVICE", "TM_*",
    "USE_MT_MUTEX", "WIREUP_*", "ATOMIC_MODE", "FENCE_MODE", "UNIFIED_MODE",
    /* Services */
    "ASYNC_*", "BUILTIN_MEMCPY_*", "DEBUG_SIGNO", "DISTANCE_*", "ERROR_*", "GDB_COMMAND", "LOG_*",
    "MEM*", "MODULE*", "NT_BUFFER_*", "PLUGIN_PATH", "PRINT_*", "PROFILE_*", "RCACHE_*", "STATS_*",
    "TOPO_PRIO", "VFS_*", "WARN_INVALID_CONFIG", NULL};

const ucs_config_family_t ucs_config_ucx = {"UCX_", "ucx.conf", FOREIGN};

#define ERROR_SIGNALS "ILL,BUS,FPE,SEGV"

/* UCX goes on with its defaults if one of these is wrong, so any text has a stand-in. */
static const ucs_config_field_t FIELDS[] = {
    {.name = "LOG_LEVEL",
     .default_value = "WARN",
     .help = "How much to log. Each level includes those before it. DIAG explains slower paths.",
     .type = UCS_CONFIG_TYPE_ENUM,
     .offset = offsetof(ucs_global_config_t, log_level),
     .choices = (const char *const *)ucs_log_level_names,
     .stand_ins =
         (const char *const[]){"trace_req", "REQ", "trace_data", "DATA", "trace_async", "ASYNC",
                               "trace_func", "FUNC", "trace_poll", "POLL", "*", "WARN", NULL}},
    {.name = "LOG_FILE",
     .default_value = "stderr",
     .help = "Where to log: stderr, stdout, or a file to append to.\n"
             "In its path, %p is the process id, %h the host name, and %% a percent sign.",
     .type = UCS_CONFIG_TYPE_STRING,
     .offset = offsetof(ucs_global_config_t, log_file),
     .synonyms = (const char *const[]){"stderr", "stderr", "stdout", "stdout", NULL}},
    {.name = "WARN_UNUSED_ENV_VARS",
     .default_value = "y",
     .help = "Whether to warn of UCX_* variables that name no setting.",
     .type = UCS_CONFIG_TYPE_BOOL,
     .offset = offsetof(ucs_global_config_t, warn_unknown),
     .stand_ins = (const char *const[]){"*", "y", NULL}},
    {.name = "HANDLE_ERRORS",
     .default_value = "none",
     .help = "What to do on a signal of UCX_ERROR_SIGNALS, before its earlier handler or default\n"
             "action. bt: print a backtrace. freeze: stop the process, for a debugger to attach.",
     .type = UCS_CONFIG_TYPE_SET,
     .offset = offsetof(ucs_global_config_t, on_error),
     .choices = (const char *const[]){"bt", "freeze", "none", NULL},
     .stand_ins = (const char *const[]){"*freeze*", "bt,freeze", "*bt*", "bt", "*debug*", "bt", "*",
                                        "none", NULL}},
    {.name = "ERROR_SIGNALS",
     .default_value = ERROR_SIGNALS,
     .help = "The signals for which UCX_HANDLE_ERRORS installs a handler.",
     .type = UCS_CONFIG_TYPE_SIGNALS,
     .offset = offsetof(ucs_global_config_t, error_signals),
     .stand_ins = (const char *const[]){"*", ERROR_SIGNALS, NULL}},
    {.name = NULL},
};

const ucs_config_table_t ucs_global_config_table = {
    .title = "General settings",
    .fields = FIELDS,
    .size = sizeof(ucs_global_config_t),
};
