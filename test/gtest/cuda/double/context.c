/* SPDX-License-Identifier: BSD-3-Clause */

/* Entering calls, counting and failing them, and devices and contexts. */
#include "double.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {
    DEVICES = 2,
    MAX_NAMES = 64,
    MAX_DEPTH = 16
};

cuda_double_stats_t double_stats;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *current_call;
static bool initialised;
static struct CUctx_st primary[DEVICES];
static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local unsigned depth;

static struct {
    const char *name;
    unsigned count;
} calls[MAX_NAMES];

static struct {
    const char *name;
    unsigned skip;
    unsigned times;
    CUresult result;
} failure;

static bool call_is(const char *call, const char *name)
{
    size_t length = strcspn(call, "_");

    return name == NULL || (strlen(name) == length && strncmp(call, name, length) == 0);
}

static bool call_fails(const char *call)
{
    if (failure.times == 0 || !call_is(call, failure.name)) {
        return false;
    }
    if (failure.skip > 0) {
        failure.skip--;
        return false;
    }
    failure.times--;
    return true;
}

CUresult double_enter(const char *call, needs_t needs)
{
    unsigned i = 0;

    pthread_mutex_lock(&lock);
    while (calls[i].name != NULL && calls[i].name != call) {
        i++;
    }
    calls[i].name = current_call = call;
    calls[i].count++;

    if (needs != NEEDS_NOTHING && !initialised) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    if (needs == NEEDS_CONTEXT && double_current() == NULL) {
        return double_violation(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    }
    if (needs == NEEDS_CONTEXT && !double_current()->alive) {
        return double_violation(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed");
    }
    return call_fails(call) ? failure.result : CUDA_SUCCESS;
}

void double_leave(const CUresult *result)
{
    pthread_mutex_unlock(&lock);
}

CUresult double_violation(CUresult result, const char *rule)
{
    fprintf(stderr, "libcuda double: %s: %s\n", current_call, rule);
    double_stats.violations++;
    return result;
}

CUcontext double_current(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

cuda_double_stats_t cuda_double_stats(void)
{
    pthread_mutex_lock(&lock);
    cuda_double_stats_t stats = double_stats;
    pthread_mutex_unlock(&lock);
    return stats;
}

void cuda_double_reset(void)
{
    memset(calls, 0, sizeof(calls));
    memset(double_stats.copy_calls, 0, sizeof(double_stats.copy_calls));
    double_stats.largest_copy = double_stats.pageable_bytes = 0;
    double_stats.pinned_peak = double_stats.pinned_bytes;
    failure.times = 0;
}

unsigned cuda_double_calls(const char *name)
{
    unsigned count = 0;

    for (unsigned i = 0; calls[i].name != NULL; i++) {
        count += call_is(calls[i].name, name) ? calls[i].count : 0;
    }
    return count;
}

void cuda_double_fail(const char *name, unsigned skip, unsigned times, CUresult result)
{
    failure.name = name;
    failure.skip = skip;
    failure.times = times;
    failure.result = result;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    *pStr = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return *pStr != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned Flags)
{
    DOUBLE_CALL(NEEDS_NOTHING);
    initialised |= result == CUDA_SUCCESS;
    return result;
}

CUresult cuDeviceGetCount(int *count)
{
    DOUBLE_CALL(NEEDS_INIT);
    if (result == CUDA_SUCCESS) {
        *count = DEVICES;
    }
    return result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    DOUBLE_CALL(NEEDS_INIT);
    *device = ordinal;
    return result == CUDA_SUCCESS && (unsigned)ordinal >= DEVICES ? CUDA_ERROR_INVALID_DEVICE
                                                                  : result;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    DOUBLE_CALL(NEEDS_INIT);
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", 0xa0 + dev);
    return result;
}

static void context_destroy(CUcontext context)
{
    streams_destroy(context);
    blocks_destroy(context);
    context->alive = false;
    context->flags = 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    DOUBLE_CALL(NEEDS_INIT);
    if (result == CUDA_SUCCESS) {
        *pctx = &primary[dev];
        primary[dev].alive = true;
        primary[dev].device = dev;
        primary[dev].references++;
        double_stats.objects++;
    }
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    DOUBLE_CALL(NEEDS_INIT);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    if (primary[dev].references == 0) {
        return double_violation(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    }

    double_stats.objects--;
    if (--primary[dev].references == 0) {
        context_destroy(&primary[dev]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    DOUBLE_CALL(NEEDS_INIT);
    if (result == CUDA_SUCCESS) {
        context_destroy(&primary[dev]);
    }
    return result;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    DOUBLE_CALL(NEEDS_INIT);
    *flags = primary[dev].flags;
    *active = primary[dev].alive;
    return result;
}

static CUresult context_push(CUcontext context)
{
    if (context == NULL || !context->alive || depth == MAX_DEPTH) {
        return double_violation(CUDA_ERROR_INVALID_CONTEXT,
                                "no live context, or a stack left full");
    }
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    DOUBLE_CALL(NEEDS_INIT);
    return result == CUDA_SUCCESS ? context_push(ctx) : result;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    DOUBLE_CALL(NEEDS_CONTEXT);
    if (result == CUDA_SUCCESS) {
        *pctx = stack[--depth];
    }
    return result;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    DOUBLE_CALL(NEEDS_INIT);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    depth -= depth > 0;
    return ctx != NULL ? context_push(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    DOUBLE_CALL(NEEDS_INIT);
    if (result != CUDA_SUCCESS || double_current() == NULL) {
        return result != CUDA_SUCCESS ? result : CUDA_ERROR_INVALID_CONTEXT;
    }
    *device = double_current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    DOUBLE_CALL(NEEDS_INIT);
    if (result == CUDA_SUCCESS) {
        *pctx = double_current();
    }
    return result;
}

#if CUDA_VERSION >= 12010
CUresult cuCtxGetFlags(unsigned *flags)
{
    DOUBLE_CALL(NEEDS_CONTEXT);
    if (result == CUDA_SUCCESS) {
        *flags = double_current()->flags;
    }
    return result;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    DOUBLE_CALL(NEEDS_CONTEXT);
    if (result == CUDA_SUCCESS) {
        double_current()->flags = flags;
    }
    return result;
}
#endif
