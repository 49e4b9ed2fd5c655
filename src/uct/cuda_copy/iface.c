/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The cuda_copy transport: put and get between any two addresses of one process. UCP uses the
 * component's device operations, and the interface here serves programs that use UCT.
 */
#include <uct/cuda_copy/lane.h>

#include <uct/base/iface.h>
#include <uct/base/iov.h>
#include <uct/base/module.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

/* What PCI Express 4.0 x16 is rated to carry, less its protocol's share. */
static const double cuda_default_bandwidth = 25e9;

typedef struct {
    cuda_iface_t super;
    ucs_list_t transfers; /* under way, and flushes that wait for them; oldest first */
    ucs_status_t failure; /* of one that had no completion; the next flush takes it */
} cuda_table_iface_t;

typedef struct {
    uct_copy_job_t job;
    ucs_list_t link;
    cuda_table_iface_t *iface;
    uct_completion_t *completion;
    bool is_flush;
} cuda_transfer_t;

static cuda_table_iface_t *cuda_iface(uct_iface_h iface)
{
    return (cuda_table_iface_t *)iface;
}

static ucs_status_t cuda_take_failure(cuda_table_iface_t *iface)
{
    ucs_status_t status = iface->failure;

    iface->failure = UCS_OK;
    return status;
}

/* It is in no list any more. */
static void transfer_complete(cuda_transfer_t *transfer, ucs_status_t status)
{
    uct_completion_t *completion = transfer->completion;

    if (completion == NULL && status != UCS_OK) {
        transfer->iface->failure = status;
    }
    free(transfer);
    uct_complete(completion, status);
}

static void transfer_done(uct_copy_job_t *job, ucs_status_t status)
{
    cuda_transfer_t *transfer = ucs_container_of(job, cuda_transfer_t, job);
    cuda_table_iface_t *iface = transfer->iface;

    ucs_list_remove(&transfer->link);
    transfer_complete(transfer, status);
    while (!ucs_list_is_empty(&iface->transfers) &&
           ucs_list_first(&iface->transfers, cuda_transfer_t, link)->is_flush) {
        transfer = ucs_container_of(ucs_list_pop(&iface->transfers), cuda_transfer_t, link);
        transfer_complete(transfer, cuda_take_failure(iface));
    }
}

static cuda_transfer_t *transfer_new(cuda_table_iface_t *iface, uct_completion_t *completion)
{
    cuda_transfer_t *transfer = malloc(sizeof(*transfer));

    if (transfer != NULL) {
        *transfer =
            (cuda_transfer_t){.job.done = transfer_done, .iface = iface, .completion = completion};
        ucs_list_append(&iface->transfers, &transfer->link);
    }
    return transfer;
}

/* Sets the order's anchor, which stays NULL if all of it is in host memory. */
static ucs_status_t transfer_find_device(uct_copy_order_t *order)
{
    ucs_status_t status = UCS_OK;

    for (size_t i = 0; i < 2 * order->count && order->anchor == NULL && status == UCS_OK; i++) {
        const void *address = i % 2 == 0 ? order->list[i / 2].dest : order->list[i / 2].src;
        ucs_memory_type_t type;
        status = cuda_detect(address, &type);
        order->anchor = type != UCS_MEMORY_TYPE_HOST ? address : NULL;
    }
    return status;
}

static ucs_status_t transfer_start(cuda_table_iface_t *iface, bool put, const uct_iov_t *iov,
                                   size_t iovcnt, uint64_t address, uct_copy_job_t *job)
{
    uct_copy_t list[UCT_MAX_IOV];
    uct_copy_order_t order = {.list = list};
    char *remote = (char *)(uintptr_t)address;

    if (iovcnt > UCT_MAX_IOV) {
        ucs_error("cuda_copy: a vector has at most %d entries, and not %zu", UCT_MAX_IOV, iovcnt);
        return UCS_ERR_INVALID_PARAM;
    }
    for (const uct_iov_t *entry = iov; entry < iov + iovcnt; entry++) {
        size_t length = entry->length;
        list[order.count] =
            put ? (uct_copy_t){remote, entry->buffer, length, entry->count, length, entry->stride}
                : (uct_copy_t){entry->buffer, remote, length, entry->count, entry->stride, length};
        order.count += length != 0 && entry->count != 0;
        remote += length * entry->count;
    }

    ucs_status_t status = transfer_find_device(&order);
    if (status == UCS_OK && order.anchor != NULL) {
        return cuda_copier_copy(iface->super.copier, &order, job);
    }
    if (status == UCS_OK && put) {
        uct_iov_gather((void *)(uintptr_t)address, iov, iovcnt);
    } else if (status == UCS_OK) {
        uct_iov_scatter(iov, iovcnt, (void *)(uintptr_t)address);
    }
    return status;
}

static ucs_status_t transfer_zcopy(uct_ep_h ep, bool put, const uct_iov_t *iov, size_t iovcnt,
                                   uint64_t address, uct_completion_t *completion)
{
    cuda_transfer_t *transfer = transfer_new(cuda_iface(ep->iface), completion);
    if (transfer == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status =
        transfer_start(transfer->iface, put, iov, iovcnt, address, &transfer->job);
    if (status != UCS_INPROGRESS) {
        ucs_list_remove(&transfer->link);
        free(transfer);
    }
    return status;
}

static ucs_status_t transfer_short(uct_ep_h ep, bool put, const void *buffer, unsigned length,
                                   uint64_t address)
{
    cuda_table_iface_t *iface = cuda_iface(ep->iface);
    uct_iov_t iov = {.buffer = (void *)buffer, .length = length, .count = 1};
    uct_copy_job_t job;

    ucs_status_t status = transfer_start(iface, put, &iov, 1, address, &job);
    return status == UCS_INPROGRESS ? cuda_copier_wait(iface->super.copier, &job) : status;
}

static ucs_status_t cuda_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                   uint64_t address, uct_rkey_t rkey)
{
    return transfer_short(ep, true, buffer, length, address);
}

static ucs_status_t cuda_get_short(uct_ep_h ep, void *buffer, unsigned length, uint64_t address,
                                   uct_rkey_t rkey)
{
    return transfer_short(ep, false, buffer, length, address);
}

static ucs_status_t cuda_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                   uint64_t address, uct_rkey_t rkey, uct_completion_t *completion)
{
    return transfer_zcopy(ep, true, iov, iovcnt, address, completion);
}

static ucs_status_t cuda_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                   uint64_t address, uct_rkey_t rkey, uct_completion_t *completion)
{
    return transfer_zcopy(ep, false, iov, iovcnt, address, completion);
}

static ucs_status_t cuda_flush(uct_iface_h base, unsigned flags, uct_completion_t *completion)
{
    cuda_table_iface_t *iface = cuda_iface(base);

    if (ucs_list_is_empty(&iface->transfers)) {
        return cuda_take_failure(iface);
    }
    if (completion != NULL) {
        cuda_transfer_t *flush = transfer_new(iface, completion);
        if (flush == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        flush->is_flush = true;
    }
    return UCS_INPROGRESS;
}

static ucs_status_t cuda_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *completion)
{
    return cuda_flush(ep->iface, flags, completion);
}

/* Copies in other contexts, and those of the CPU, are on no common stream. */
static ucs_status_t cuda_fence(uct_iface_h iface, unsigned flags)
{
    cuda_copier_settle(cuda_iface(iface)->super.copier);
    return UCS_OK;
}

static ucs_status_t cuda_ep_fence(uct_ep_h ep, unsigned flags)
{
    return cuda_fence(ep->iface, flags);
}

static ucs_linear_func_t cuda_cost(const void *values)
{
    const cuda_config_t *config = values;

    return ucs_linear_func_make(
        config->overhead, 1 / (config->bandwidth > 0 ? config->bandwidth : cuda_default_bandwidth));
}

static ucs_status_t cuda_open(uct_base_iface_t *base, const uct_iface_spec_t *spec)
{
    cuda_table_iface_t *iface = cuda_iface(&base->super);
    uct_iface_attr_t *attr = &base->attr;
    uct_iface_ops_t *ops = &base->super.ops;

    ucs_list_init(&iface->transfers);
    if ((iface->super.copier = cuda_copier_open(spec->config, spec->worker)) == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    memcpy(base->address, &base->id, sizeof(base->id));
    attr->iface_addr_len = sizeof(base->id);
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PUT_SHORT |
                      UCT_IFACE_FLAG_GET_SHORT | UCT_IFACE_FLAG_PUT_ZCOPY |
                      UCT_IFACE_FLAG_GET_ZCOPY;
    attr->cap.put.max_short = attr->cap.get.max_short = UINT32_MAX;
    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = SIZE_MAX;
    attr->cap.put.max_iov = attr->cap.get.max_iov = UCT_MAX_IOV;
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;
    attr->latency.c = cuda_cost(spec->config).c;
    attr->bandwidth.shared = 1 / cuda_cost(spec->config).m;

    ops->ep_put_short = cuda_put_short;
    ops->ep_get_short = cuda_get_short;
    ops->ep_put_zcopy = cuda_put_zcopy;
    ops->ep_get_zcopy = cuda_get_zcopy;
    ops->ep_flush = cuda_ep_flush;
    ops->iface_flush = cuda_flush;
    ops->ep_fence = cuda_ep_fence;
    ops->iface_fence = cuda_fence;
    return UCS_OK;
}

static void cuda_close(uct_base_iface_t *base)
{
    cuda_copier_close(cuda_iface(&base->super)->super.copier);
}

static const char *cuda_unreachable(const void *local, const void *remote, size_t length)
{
    return length >= sizeof(uint64_t) && memcmp(local, remote, sizeof(uint64_t)) == 0
               ? NULL
               : "it copies only within one interface";
}

/* Naming the GPUs would take initialising the driver. */
static ucs_status_t cuda_query_devices(uct_tl_resource_desc_t **devices_p, unsigned *count_p)
{
    if ((*devices_p = malloc(sizeof(**devices_p))) == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    **devices_p = (uct_tl_resource_desc_t){.tl_name = "cuda_copy",
                                           .dev_name = "cuda",
                                           .dev_type = UCT_DEVICE_TYPE_ACC,
                                           .sys_device = UCS_SYS_DEVICE_ID_UNKNOWN};
    *count_p = 1;
    return UCS_OK;
}

static void cuda_mem_free(uct_md_h md, uct_mem_h memh)
{
    cuda_free(UCS_MEMORY_TYPE_CUDA, memh);
}

static const ucs_config_field_t cuda_config_fields[] = {
    {.name = "CUDA_COPY_MAX_COPY",
     .default_value = "inf",
     .help = "The most that one copy by the driver moves. \"inf\" never splits a copy.",
     .type = UCS_CONFIG_TYPE_SIZE,
     .offset = offsetof(cuda_config_t, max_copy),
     .min = UCS_KIB},
    {.name = "CUDA_COPY_AWAIT_DEFAULT_STREAM",
     .default_value = "n",
     .help = "Make copies wait for work on the legacy default stream, and that work for them.",
     .type = UCS_CONFIG_TYPE_BOOL,
     .offset = offsetof(cuda_config_t, await_default_stream)},
    {.name = "CUDA_COPY_BANDWIDTH",
     .default_value = "auto",
     .help = "The speed of a copy between host and device, for sizing staging chunks.",
     .type = UCS_CONFIG_TYPE_BANDWIDTH,
     .offset = offsetof(cuda_config_t, bandwidth)},
    {.name = "CUDA_COPY_OVERHEAD",
     .default_value = "8us",
     .help = "The fixed cost of such a copy, for the same purpose.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(cuda_config_t, overhead)},
    {NULL},
};

static const uct_device_ops_t cuda_device_ops = {.watch = &cuda_driver_watch,
                                                 .detect = cuda_detect,
                                                 .start = cuda_start,
                                                 .alloc = cuda_alloc,
                                                 .free = cuda_free,
                                                 .export_dmabuf = cuda_export_dmabuf,
                                                 .cost = cuda_cost,
                                                 .open = cuda_copier_open,
                                                 .close = cuda_copier_close,
                                                 .copy = cuda_copier_copy,
                                                 .set = cuda_copier_set,
                                                 .wait = cuda_copier_wait};

#define CUDA_TYPES (UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_CUDA_MANAGED))

static const uct_component_t cuda_component = {
    .name = "cuda_copy",
    .config = &(const ucs_config_table_t){"cuda_copy transport", cuda_config_fields,
                                          sizeof(cuda_config_t)},
    .md_flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_ALLOC,
    .access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST) | CUDA_TYPES,
    .alloc_mem_types = CUDA_TYPES,
    .reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .md_ops = {.mem_free = cuda_mem_free, .mem_reg = cuda_mem_reg, .mem_dereg = cuda_mem_dereg},
    .device_ops = &cuda_device_ops,
    .tl = {.name = "cuda_copy",
           .aliases = (const char *const[]){"cuda", NULL},
           .iface_size = sizeof(cuda_table_iface_t),
           .query_devices = cuda_query_devices,
           .device_type = UCT_DEVICE_TYPE_ACC,
           .open = cuda_open,
           .close = cuda_close,
           .unreachable = cuda_unreachable,
           .lane_ops = &cuda_lane_ops},
};

const uct_module_t uct_module = {.version = PACKAGE_VERSION,
                                 .components =
                                     (const uct_component_t *const[]){&cuda_component, NULL}};
