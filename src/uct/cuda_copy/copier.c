/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A copier keeps state for each CUDA context that it has worked in: a stream for each direction,
 * and spare events. A job is some copies and then an event, and a stream's jobs end in order.
 *
 * A program may destroy a context, and a new one may then get the same handle. To detect that, the
 * state has a sentinel allocation, which is freed with the context and whose buffer id is unique.
 */
#include <uct/cuda_copy/copier.h>

#include <ucs/log/log.h>

#include <stdlib.h>

enum {
    CTX_QUEUES = 2,
    CTX_SPARE_EVENTS = 32
};

typedef struct cuda_ctx cuda_ctx_t;

typedef struct {
    cuda_ctx_t *ctx;
    CUstream stream;
    ucs_list_t jobs;
} queue_t;

struct cuda_ctx {
    ucs_list_t link;
    cuda_owner_t owner;
    int ordinal;
    void *sentinel;
    unsigned long long sentinel_id;
    queue_t queues[CTX_QUEUES];
    unsigned spare_count;
    CUevent spare[CTX_SPARE_EVENTS];
};

struct uct_copier {
    cuda_config_t config;
    uct_base_worker_t *worker;
    uct_poller_t poller; /* runs while there are jobs */
    ucs_list_t contexts;
    ucs_list_t ended; /* jobs whose `done` is due */
    size_t job_count;
};

static bool ctx_is_alive(const cuda_ctx_t *ctx)
{
    cuda_mem_info_t info;

    /* If the query fails, assume that it is alive: the calls that follow will report the error. */
    return cuda_mem_query(ctx->sentinel, &info) != UCS_OK ||
           (info.known && info.buffer_id == ctx->sentinel_id);
}

/* The context is current. */
static void ctx_destroy_resources(cuda_ctx_t *ctx)
{
    for (unsigned i = 0; i < ctx->spare_count; i++) {
        CUDA_CALL(cuEventDestroy, ctx->spare[i]);
    }
    for (unsigned i = 0; i < CTX_QUEUES && ctx->queues[i].stream != NULL; i++) {
        CUDA_CALL(cuStreamDestroy, ctx->queues[i].stream);
    }
    if (ctx->sentinel != NULL) {
        CUDA_CALL(cuMemFreeHost, ctx->sentinel);
    }
}

static ucs_status_t ctx_create_resources(cuda_ctx_t *ctx, const cuda_config_t *config)
{
    unsigned flags = config->await_default_stream ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    cuda_mem_info_t info = {0};

    ucs_status_t status = CUDA_CALL(cuMemHostAlloc, &ctx->sentinel, 1, CU_MEMHOSTALLOC_PORTABLE);
    if (status == UCS_OK) {
        status = cuda_mem_query(ctx->sentinel, &info);
    }
    ctx->sentinel_id = info.buffer_id;

    for (queue_t *queue = ctx->queues; status == UCS_OK && queue < ctx->queues + CTX_QUEUES;
         queue++) {
        queue->ctx = ctx;
        ucs_list_init(&queue->jobs);
        status = CUDA_CALL(cuStreamCreate, &queue->stream, flags);
    }
    if (status != UCS_OK) {
        ctx_destroy_resources(ctx);
    }
    return status;
}

static void job_end(uct_copier_t *copier, uct_copy_job_t *job, ucs_status_t status)
{
    job->event = NULL;
    job->status = status;
    ucs_list_remove(&job->link);
    ucs_list_append(&copier->ended, &job->link);
}

/* Jobs are left only if the context has been destroyed under them. */
static void ctx_free(uct_copier_t *copier, cuda_ctx_t *ctx)
{
    for (unsigned i = 0; i < CTX_QUEUES; i++) {
        ucs_list_for_each_safe (link, &ctx->queues[i].jobs) {
            ucs_error("cuda_copy: a context was destroyed during a copy of its memory");
            job_end(copier, ucs_container_of(link, uct_copy_job_t, link), UCS_ERR_IO_ERROR);
        }
    }
    cuda_owner_put(&ctx->owner);
    ucs_list_remove(&ctx->link);
    free(ctx);
}

static ucs_status_t ctx_open(uct_copier_t *copier, const cuda_mem_info_t *info, cuda_ctx_t **ctx_p)
{
    cuda_owner_t owner;
    ucs_status_t status = cuda_owner_get(info, &owner);
    if (status != UCS_OK) {
        return status;
    }

    cuda_ctx_t *ctx = calloc(1, sizeof(*ctx));
    status = ctx != NULL ? cuda_enter(&owner) : UCS_ERR_NO_MEMORY;
    if (status == UCS_OK) {
        status = ctx_create_resources(ctx, &copier->config);
        cuda_leave();
    }
    if (status != UCS_OK) {
        cuda_owner_put(&owner);
        free(ctx);
        return status;
    }

    ctx->owner = owner;
    ctx->ordinal = info->ordinal;
    ucs_list_append(&copier->contexts, &ctx->link);
    *ctx_p = ctx;
    return UCS_OK;
}

static bool ctx_serves(const cuda_ctx_t *ctx, const cuda_mem_info_t *info)
{
    return info->context != NULL ? ctx->owner.handle == info->context
                                 : ctx->owner.retained && ctx->ordinal == info->ordinal;
}

static ucs_status_t ctx_get(uct_copier_t *copier, const void *anchor, cuda_ctx_t **ctx_p)
{
    cuda_mem_info_t info;
    ucs_status_t status = cuda_mem_query(anchor, &info);
    if (status != UCS_OK) {
        return status;
    }
    if (!info.known) {
        ucs_error("cuda_copy: the device memory at %p has been freed", anchor);
        return UCS_ERR_INVALID_ADDR;
    }

    ucs_list_for_each (link, &copier->contexts) {
        *ctx_p = ucs_container_of(link, cuda_ctx_t, link);
        if (ctx_serves(*ctx_p, &info) && ctx_is_alive(*ctx_p)) {
            return UCS_OK;
        }
    }
    ucs_list_for_each_safe (link, &copier->contexts) {
        cuda_ctx_t *ctx = ucs_container_of(link, cuda_ctx_t, link);
        if (!ctx_is_alive(ctx)) {
            ctx_free(copier, ctx);
        }
    }
    return ctx_open(copier, &info, ctx_p);
}

static void ctx_put_event(cuda_ctx_t *ctx, CUevent event)
{
    if (ctx->spare_count < CTX_SPARE_EVENTS) {
        ctx->spare[ctx->spare_count++] = event;
    } else {
        CUDA_CALL(cuEventDestroy, event);
    }
}

/* After an error, the stream has to be idle before the memory is handed back. */
static void queue_drain(const queue_t *queue)
{
    cuda_driver.cuStreamSynchronize(queue->stream);
}

/* On success the context is current, until job_launch(). */
static ucs_status_t job_prepare(uct_copier_t *copier, const void *anchor, bool to_host,
                                uct_copy_job_t *job)
{
    cuda_ctx_t *ctx;
    ucs_status_t status;

    if ((status = ctx_get(copier, anchor, &ctx)) != UCS_OK ||
        (status = cuda_enter(&ctx->owner)) != UCS_OK) {
        return status;
    }

    CUevent event = ctx->spare_count > 0 ? ctx->spare[--ctx->spare_count] : NULL;
    if (event == NULL &&
        (status = CUDA_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING)) != UCS_OK) {
        cuda_leave();
    }
    job->event = event;
    job->queue = &ctx->queues[to_host];
    return status;
}

/* `status` tells whether its copies have been queued. */
static ucs_status_t job_launch(uct_copier_t *copier, uct_copy_job_t *job, ucs_status_t status)
{
    queue_t *queue = job->queue;

    if (status == UCS_OK) {
        status = CUDA_CALL(cuEventRecord, job->event, queue->stream);
    }
    if (status != UCS_OK) {
        queue_drain(queue);
        ctx_put_event(queue->ctx, job->event);
    }
    cuda_leave();
    if (status != UCS_OK) {
        return status;
    }

    ucs_list_append(&queue->jobs, &job->link);
    copier->job_count++;
    if (copier->worker != NULL) {
        uct_poller_start(copier->worker, &copier->poller);
    }
    return UCS_INPROGRESS;
}

static void job_retire(uct_copier_t *copier, uct_copy_job_t *job, ucs_status_t status)
{
    queue_t *queue = job->queue;

    if (status != UCS_OK) {
        queue_drain(queue);
    }
    ctx_put_event(queue->ctx, job->event);
    job_end(copier, job, status);
}

ucs_status_t cuda_copier_copy(uct_copier_t *copier, const uct_copy_order_t *order,
                              uct_copy_job_t *job)
{
    ucs_status_t status = job_prepare(copier, order->anchor, order->to_host, job);
    if (status != UCS_OK) {
        return status;
    }

    const queue_t *queue = job->queue;
    return job_launch(copier, job,
                      cuda_queue_vector(order, copier->config.max_copy, queue->stream));
}

ucs_status_t cuda_copier_set(uct_copier_t *copier, void *address, uint8_t value, size_t length,
                             uct_copy_job_t *job)
{
    ucs_status_t status = job_prepare(copier, address, false, job);
    if (status != UCS_OK) {
        return status;
    }

    const queue_t *queue = job->queue;
    return job_launch(
        copier, job,
        CUDA_CALL(cuMemsetD8Async, cuda_pointer(address), value, length, queue->stream));
}

ucs_status_t cuda_copier_wait(uct_copier_t *copier, uct_copy_job_t *job)
{
    if (job->event != NULL) {
        job_retire(copier, job, CUDA_CALL(cuEventSynchronize, job->event));
    }
    ucs_list_remove(&job->link);
    copier->job_count--;
    return job->status;
}

static void queue_collect(uct_copier_t *copier, queue_t *queue, bool wait)
{
    ucs_list_for_each_safe (link, &queue->jobs) {
        uct_copy_job_t *job = ucs_container_of(link, uct_copy_job_t, link);
        CUresult result = wait ? cuda_driver.cuEventSynchronize(job->event)
                               : cuda_driver.cuEventQuery(job->event);
        if (result == CUDA_ERROR_NOT_READY) {
            return;
        }
        job_retire(copier, job, cuda_check(result, "a copy"));
    }
}

static void copier_collect(uct_copier_t *copier, bool wait)
{
    ucs_list_for_each (link, &copier->contexts) {
        for (unsigned i = 0; i < CTX_QUEUES; i++) {
            queue_collect(copier, &ucs_container_of(link, cuda_ctx_t, link)->queues[i], wait);
        }
    }
}

/* A `done` may start jobs, or wait for any, so none runs while the queues are being walked. */
static unsigned copier_advance(uct_copier_t *copier, bool wait)
{
    unsigned count = 0;

    copier_collect(copier, wait);
    for (; !ucs_list_is_empty(&copier->ended); count++) {
        uct_copy_job_t *job = ucs_container_of(ucs_list_pop(&copier->ended), uct_copy_job_t, link);
        copier->job_count--;
        job->done(job, job->status);
    }
    return count;
}

static unsigned copier_poll(uct_poller_t *poller)
{
    uct_copier_t *copier = ucs_container_of(poller, uct_copier_t, poller);
    unsigned count = copier_advance(copier, false);

    if (copier->job_count == 0) {
        uct_poller_stop(poller);
    }
    return count;
}

/* No sleeping during a copy, which takes less time than a sleep and a wake-up. */
static bool copier_arm(uct_poller_t *poller)
{
    return ucs_container_of(poller, uct_copier_t, poller)->job_count == 0;
}

uct_copier_t *cuda_copier_open(const void *config, uct_base_worker_t *worker)
{
    uct_copier_t *copier = malloc(sizeof(*copier));

    if (copier != NULL) {
        *copier = (uct_copier_t){.config = *(const cuda_config_t *)config,
                                 .worker = worker,
                                 .poller = {.poll = copier_poll, .arm = copier_arm}};
        ucs_list_init(&copier->poller.link);
        ucs_list_init(&copier->contexts);
        ucs_list_init(&copier->ended);
    }
    return copier;
}

void cuda_copier_close(uct_copier_t *copier)
{
    while (copier->job_count > 0) {
        copier_advance(copier, true);
    }
    ucs_list_for_each_safe (link, &copier->contexts) {
        cuda_ctx_t *ctx = ucs_container_of(link, cuda_ctx_t, link);
        if (ctx_is_alive(ctx) && cuda_enter(&ctx->owner) == UCS_OK) {
            ctx_destroy_resources(ctx);
            cuda_leave();
        }
        ctx_free(copier, ctx);
    }
    uct_poller_stop(&copier->poller);
    free(copier);
}
