/* SPDX-License-Identifier: BSD-3-Clause */

/* Running an algorithm on a pinned copy of device memory. */
#include <ucc/device/staging.h>

#include <ucc/coll/base/blocks.h>

typedef struct {
    ucc_staging_t super;
    ucc_buffer_t dst; /* the caller's */
} mirror_t;

/* Copies between a buffer and its mirror. The gaps between the caller's blocks are not ours. */
static void plan_mirroring(ucc_task_t *task, const ucc_coll_t *coll, const ucc_buffer_t *to,
                           const ucc_buffer_t *from)
{
    uint32_t count = to->spans != NULL ? coll->group->size : 1;
    ucc_copy_step_t *step = ucc_plan_device_copy(task, count);

    for (uint32_t i = 0; step != NULL && i < count; i++) {
        step->list[i] = ucc_copy_of(ucc_block(to, i), ucc_block(from, i),
                                    to->spans != NULL ? to->spans[i].length : to->length);
    }
    ucc_plan_await_copy(task, step);
}

/* The mirror has no gaps. */
static void mirror_buffer(ucc_task_t *task, ucc_buffer_t *buffer, uint32_t ranks)
{
    const void *device = ucc_buffer_last_byte(buffer);

    *buffer = ucc_blocks_packed(task, buffer, ranks);
    buffer->base = task->error == UCC_OK ? ucc_pinned_get(task, buffer->length, device) : NULL;
}

static bool has_displacements(const ucc_coll_t *coll)
{
    return UCC_BIT(coll->kind) & (UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_ALLTOALLV |
                                  UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_SCATTERV);
}

/* Without displacements, buffers that overlap, as in place, do so in their mirror too. */
static void mirror_buffers(ucc_task_t *task, ucc_coll_t *coll, bool src_on_device,
                           bool dst_on_device)
{
    uintptr_t src = (uintptr_t)coll->src.base;
    uintptr_t dst = (uintptr_t)coll->dst.base;

    if (src_on_device && dst_on_device && !has_displacements(coll) &&
        src < ucc_buffer_end(&coll->dst) && dst < ucc_buffer_end(&coll->src)) {
        uintptr_t start = ucs_min(src, dst);
        char *mirror = ucc_pinned_get(
            task, ucs_max(ucc_buffer_end(&coll->src), ucc_buffer_end(&coll->dst)) - start,
            ucc_buffer_last_byte(&coll->src));
        coll->src.base = UCS_PTR_BYTE_OFFSET(mirror, src - start);
        coll->dst.base = UCS_PTR_BYTE_OFFSET(mirror, dst - start);
        return;
    }
    if (src_on_device) {
        mirror_buffer(task, &coll->src, coll->group->size);
    }
    if (dst_on_device) {
        mirror_buffer(task, &coll->dst, coll->group->size);
    }
}

static void mirror_end(ucc_task_t *task, ucc_staging_t *staging, const ucc_coll_t *coll)
{
    plan_mirroring(task, coll, &ucs_derived_of(staging, mirror_t)->dst, &coll->dst);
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
        plan_mirroring(task, coll, &coll->src, &given.src);
    }

    mirror_t *mirror = dst_on_device && !keeps ? ucc_task_alloc(task, sizeof(*mirror)) : NULL;
    if (mirror == NULL) {
        return NULL;
    }
    *mirror = (mirror_t){.super.end = mirror_end, .dst = given.dst};
    return &mirror->super;
}
