/* SPDX-License-Identifier: BSD-3-Clause */

/* Running an algorithm on a pinned copy of device memory. */
#include <ucc/device/staging.h>

typedef struct {
    ucc_staging_t super;
    char *dst; /* the caller's */
} mirror_t;

/* Copies what a buffer holds between two bases. The gaps between its blocks are not ours. */
static void plan_mirroring(ucc_task_t *task, const ucc_coll_t *coll, const ucc_buffer_t *buffer,
                           char *to, const char *from)
{
    ucc_span_t whole = {0, buffer->length};
    const ucc_span_t *spans = buffer->spans != NULL ? buffer->spans : &whole;
    size_t count = buffer->spans != NULL ? coll->group->size : 1;
    ucc_copy_step_t *step = ucc_plan_device_copy(task, count);

    for (size_t i = 0; step != NULL && i < count; i++) {
        step->list[i] = ucc_copy_of(to + spans[i].offset, from + spans[i].offset, spans[i].length);
    }
    ucc_plan_await_copy(task, step);
}

/* A source and a destination that overlap, as in place, do so in their mirror too. */
static void mirror_buffers(ucc_task_t *task, ucc_coll_t *coll, bool src_on_device,
                           bool dst_on_device)
{
    uintptr_t src = (uintptr_t)coll->src.base;
    uintptr_t dst = (uintptr_t)coll->dst.base;

    if (src_on_device && dst_on_device && src < ucc_buffer_end(&coll->dst) &&
        dst < ucc_buffer_end(&coll->src)) {
        uintptr_t start = ucs_min(src, dst);
        char *mirror = ucc_pinned_get(
            task, ucs_max(ucc_buffer_end(&coll->src), ucc_buffer_end(&coll->dst)) - start,
            ucc_buffer_last_byte(&coll->src));
        coll->src.base = UCS_PTR_BYTE_OFFSET(mirror, src - start);
        coll->dst.base = UCS_PTR_BYTE_OFFSET(mirror, dst - start);
        return;
    }
    if (src_on_device) {
        coll->src.base = ucc_pinned_get(task, coll->src.length, ucc_buffer_last_byte(&coll->src));
    }
    if (dst_on_device) {
        coll->dst.base = ucc_pinned_get(task, coll->dst.length, ucc_buffer_last_byte(&coll->dst));
    }
}

static void mirror_end(ucc_task_t *task, ucc_staging_t *staging, const ucc_coll_t *coll)
{
    plan_mirroring(task, coll, &coll->dst, ucs_derived_of(staging, mirror_t)->dst, coll->dst.base);
}

ucc_staging_t *ucc_mirror_begin(ucc_task_t *task, ucc_coll_t *coll, bool src_on_device,
                                bool dst_on_device)
{
    const ucc_coll_t given = *coll;
    bool is_root = coll->root == coll->group->rank;
    bool scatters = coll->kind == UCC_COLL_SCATTER || coll->kind == UCC_COLL_SCATTERV;
    bool keeps = is_root && (coll->kind == UCC_COLL_BCAST ||
                             (scatters && (task->flags & UCC_COLL_ARGS_FLAG_IN_PLACE)));

    mirror_buffers(task, coll, src_on_device, dst_on_device);
    if (task->error != UCC_OK) {
        return NULL;
    }
    if (src_on_device && (coll->kind != UCC_COLL_BCAST || is_root)) {
        plan_mirroring(task, coll, &coll->src, coll->src.base, given.src.base);
    }

    mirror_t *mirror = dst_on_device && !keeps ? ucc_task_alloc(task, sizeof(*mirror)) : NULL;
    if (mirror == NULL) {
        return NULL;
    }
    *mirror = (mirror_t){.super.end = mirror_end, .dst = given.dst.base};
    return &mirror->super;
}
