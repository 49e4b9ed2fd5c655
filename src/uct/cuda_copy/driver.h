/* SPDX-License-Identifier: BSD-3-Clause */

/* The CUDA driver, which the module does not link: it takes the one that the process has loaded. */
#ifndef UCT_CUDA_COPY_DRIVER_H
#define UCT_CUDA_COPY_DRIVER_H

#include <uct/base/device.h>

#include <cuda.h>

/* clang-format off */
#define CUDA_REQUIRED_CALLS(_call)    \
    _call(cuCtxGetCurrent)            \
    _call(cuCtxGetDevice)             \
    _call(cuCtxPopCurrent)            \
    _call(cuCtxPushCurrent)           \
    _call(cuCtxSetCurrent)            \
    _call(cuDeviceGet)                \
    _call(cuDeviceGetCount)           \
    _call(cuDeviceGetPCIBusId)        \
    _call(cuDevicePrimaryCtxGetState) \
    _call(cuDevicePrimaryCtxRelease)  \
    _call(cuDevicePrimaryCtxRetain)   \
    _call(cuEventCreate)              \
    _call(cuEventDestroy)             \
    _call(cuEventQuery)               \
    _call(cuEventRecord)              \
    _call(cuEventSynchronize)         \
    _call(cuGetErrorName)             \
    _call(cuInit)                     \
    _call(cuMemAlloc)                 \
    _call(cuMemAllocManaged)          \
    _call(cuMemFree)                  \
    _call(cuMemFreeHost)              \
    _call(cuMemHostAlloc)             \
    _call(cuMemHostRegister)          \
    _call(cuMemHostUnregister)        \
    _call(cuMemcpy2DAsync)            \
    _call(cuMemcpyAsync)              \
    _call(cuMemsetD8Async)            \
    _call(cuPointerGetAttributes)     \
    _call(cuPointerSetAttribute)      \
    _call(cuStreamCreate)             \
    _call(cuStreamDestroy)            \
    _call(cuStreamSynchronize)
/* clang-format on */

/* cuda.h renames calls by macro to their current versions, and so the members too. */
#define CUDA_MEMBER(_name) __typeof__(&(_name)) _name; /* NOLINT(bugprone-macro-parentheses) */

typedef struct {
    CUDA_REQUIRED_CALLS(CUDA_MEMBER)
    /* The rest are NULL in older drivers. */
    CUDA_MEMBER(cuMemGetHandleForAddressRange)
#if CUDA_VERSION >= 12010
    CUDA_MEMBER(cuCtxGetFlags)
    CUDA_MEMBER(cuCtxSetFlags)
#endif
#if CUDA_VERSION >= 12080
    CUresult (*batch)(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *,
                      size_t *, size_t, CUstream);
    /* CUDA 12.8 and 12.9 also tell which copy has failed. */
    CUresult (*batch_12)(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *,
                         size_t *, size_t, size_t *, CUstream);
#endif
} cuda_driver_t;

/* Filled in once cuda_driver_attach() has answered true. */
extern cuda_driver_t cuda_driver;

/* See `watch` in uct_device_ops_t. */
extern const void *const *cuda_driver_watch;

/* Whether the process has loaded the driver. With `load`, loads it first. Never initialises it. */
bool cuda_driver_attach(bool load);

/* Logs a result other than success, and translates it. */
ucs_status_t cuda_check(CUresult result, const char *call);

#define CUDA_CALL(_name, ...) cuda_check(cuda_driver._name(__VA_ARGS__), #_name)

static inline CUdeviceptr cuda_pointer(const void *address)
{
    return (uintptr_t)address;
}

#endif
