/* SPDX-License-Identifier: BSD-3-Clause */

/* Names for the public enumerations. */
#include <ucs/debug/log_def.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/status.h>
#include <ucs/type/thread_mode.h>

#include <stddef.h>

const char *ucs_log_level_names[] = {"FATAL", "ERROR", "WARN",  "DIAG", "INFO", "DEBUG", "TRACE",
                                     "REQ",   "DATA",  "ASYNC", "FUNC", "POLL", NULL,    "PRINT"};

const char *ucs_thread_mode_names[] = {
    [UCS_THREAD_MODE_SINGLE] = "single",
    [UCS_THREAD_MODE_SERIALIZED] = "serialized",
    [UCS_THREAD_MODE_MULTI] = "multi",
    [UCS_THREAD_MODE_LAST] = NULL,
};

const char *ucs_memory_type_names[] = {
    [UCS_MEMORY_TYPE_HOST] = "host",
    [UCS_MEMORY_TYPE_CUDA] = "cuda",
    [UCS_MEMORY_TYPE_CUDA_MANAGED] = "cuda-managed",
    [UCS_MEMORY_TYPE_ROCM] = "rocm",
    [UCS_MEMORY_TYPE_ROCM_MANAGED] = "rocm-managed",
    [UCS_MEMORY_TYPE_RDMA] = "rdma",
    [UCS_MEMORY_TYPE_ZE_HOST] = "ze-host",
    [UCS_MEMORY_TYPE_ZE_DEVICE] = "ze-device",
    [UCS_MEMORY_TYPE_ZE_MANAGED] = "ze-managed",
    [UCS_MEMORY_TYPE_GAUDI] = "gaudi",
    [UCS_MEMORY_TYPE_UNKNOWN] = "unknown",
};

/* Indexed by the negated code. */
static const char *const ERRORS[] = {
    [-UCS_ERR_NO_MESSAGE] = "No message is waiting",
    [-UCS_ERR_NO_RESOURCE] = "Resources are busy for now",
    [-UCS_ERR_IO_ERROR] = "Input/output error",
    [-UCS_ERR_NO_MEMORY] = "Out of memory",
    [-UCS_ERR_INVALID_PARAM] = "Invalid parameter",
    [-UCS_ERR_UNREACHABLE] = "Destination is unreachable",
    [-UCS_ERR_INVALID_ADDR] = "Invalid address",
    [-UCS_ERR_NOT_IMPLEMENTED] = "Not implemented",
    [-UCS_ERR_MESSAGE_TRUNCATED] = "Message truncated",
    [-UCS_ERR_NO_PROGRESS] = "No progress",
    [-UCS_ERR_BUFFER_TOO_SMALL] = "Buffer is too small",
    [-UCS_ERR_NO_ELEM] = "No such element",
    [-UCS_ERR_SOME_CONNECTS_FAILED] = "Some connections failed",
    [-UCS_ERR_NO_DEVICE] = "No such device",
    [-UCS_ERR_BUSY] = "Busy",
    [-UCS_ERR_CANCELED] = "Request canceled",
    [-UCS_ERR_SHMEM_SEGMENT] = "Shared memory error",
    [-UCS_ERR_ALREADY_EXISTS] = "Already exists",
    [-UCS_ERR_OUT_OF_RANGE] = "Out of range",
    [-UCS_ERR_TIMED_OUT] = "Timed out",
    [-UCS_ERR_EXCEEDS_LIMIT] = "Limit exceeded",
    [-UCS_ERR_UNSUPPORTED] = "Unsupported operation",
    [-UCS_ERR_REJECTED] = "Rejected by the peer",
    [-UCS_ERR_NOT_CONNECTED] = "Not connected",
    [-UCS_ERR_CONNECTION_RESET] = "Connection reset by the peer",
    [-UCS_ERR_ENDPOINT_TIMEOUT] = "The peer stopped answering",
};

const char *ucs_status_string(ucs_status_t status)
{
    if (status == UCS_OK) {
        return "Success";
    }
    if (status == UCS_INPROGRESS) {
        return "In progress";
    }

    size_t index = -(ptrdiff_t)status;
    if (index < sizeof(ERRORS) / sizeof(*ERRORS) && ERRORS[index] != NULL) {
        return ERRORS[index];
    }
    if (UCS_IS_LINK_ERROR(status)) {
        return "Link failure";
    }
    return UCS_IS_ENDPOINT_ERROR(status) ? "Endpoint failure" : "Unknown status";
}
