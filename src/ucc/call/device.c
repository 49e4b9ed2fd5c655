/* SPDX-License-Identifier: BSD-3-Clause */

/* Mirrors of device memory, and reductions in overlapped chunks. */
#include <ucc/call/device.h>

#include <ucc/coll/mcast/mcast.h>
#include <ucc/coll/onesided/handles.h>

#include <ucp/api/ucpx.h>

#include <stdlib.h>

enum {
    PINNED_MIN_SIZE = 64 * UCS_KIB,
    PINNED_MAX_KEPT = 256 * UCS_MIB,
    CHUNK_MIN_PER_RANK = 64 * UCS_KIB /* a ring cuts each chunk again, by the number of ranks */
};

/* Pinning takes milliseconds, so a context keeps the buffers that its tasks have used. */
typedef struct ucc_pinned {
    struct ucc_pinned *next;
    void *bytes;
    size_t size;
} pinned_t;

typedef struct {
    ucc_step_t super;
    ucc_op_t op;
    size_t count;
    ucpx_copy_t list[];
} copy_step_t;

typedef struct {
    ucc_step_t super;
    const ucc_op_t *op;
} await_step_t;

/* As a step, it follows the vote. */
typedef struct ucc_device_call {
    ucc_step_t super;
    ucc_coll_t coll; /* with the caller's buffers */
    bool averages;
    size_t piece; /* of each block, in a chunk; 0 if there are no chunks */
    uint8_t all_on_host;
    char *slots; /* two chunks of source, and two of result; NULL on a rank with host memory */
    ucc_step_t *own_plan;
    ucc_step_t *join;
    bool copies_back; /* from a mirror */
} device_call_t;

/* ---- Pinned memory ---- */

/* Keeps the buffers that were used last, as far as they fit in `limit`. */
static void pinned_trim(ucc_context_t *context, size_t limit)
{
    for (pinned_t **link = &context->pinned; *link != NULL;) {
        pinned_t *pinned = *link;
        if (pinned->size <= limit) {
            limit -= pinned->size;
            link = &pinned->next;
        } else {
            *link = pinned->next;
            ucpx_mem_free(context->ucp, pinned->bytes);
            free(pinned);
        }
    }
}

static void pinned_put(ucc_task_t *task, void *arg)
{
    pinned_t *pinned = arg;

    pinned->next = task->context->pinned;
    task->context->pinned = pinned;
    pinned_trim(task->context, PINNED_MAX_KEPT);
}

static pinned_t *pinned_take(ucc_context_t *context, size_t size)
{
    for (pinned_t **link = &context->pinned; *link != NULL; link = &(*link)->next) {
        pinned_t *pinned = *link;
        if (pinned->size >= size && pinned->size / 4 <= size) {
            *link = pinned->next;
            return pinned;
        }
    }
    return NULL;
}

/* Memory that the task owns, for copies to and from `device`. NULL fails the task. */
static char *pinned_get(ucc_task_t *task, size_t size, const void *device)
{
    size = ucs_align_up(size, PINNED_MIN_SIZE);

    pinned_t *pinned = pinned_take(task->context, size);
    if (pinned == NULL) {
        pinned = malloc(sizeof(*pinned));
        ucc_status_t status =
            pinned != NULL
                ? ucc_status_from_ucs(ucpx_mem_alloc(task->context->ucp, UCS_MEMORY_TYPE_HOST, size,
                                                     device, &pinned->bytes))
                : ucc_no_memory("staging a collective");
        if (pinned == NULL || status != UCC_OK) {
            ucc_task_fail(task, status);
            free(pinned);
            return NULL;
        }
        pinned->size = size;
    }

    char *bytes = pinned->bytes;
    ucc_task_on_free(task, pinned_put, pinned);
    return task->error == UCC_OK ? bytes : NULL;
}

/* ---- Copies ---- */

static ucc_status_t run_copy(ucc_task_t *task, ucc_step_t *super)
{
    copy_step_t *step = ucs_derived_of(super, copy_step_t);
    ucp_request_param_t param = ucc_op_param(&step->op);

    param.memory_type = UCS_MEMORY_TYPE_UNKNOWN;
    return ucc_op_track(
        task, &step->op, &task->team->members[task->team->all.rank],
        ucpx_mem_copy_vector_nbx(task->context->worker, step->list, step->count, &param));
}

/* A step that starts one vector copy, of `count` entries for the caller to fill in. May be NULL. */
static copy_step_t *plan_copy(ucc_task_t *task, size_t count)
{
    copy_step_t *step = ucc_plan_step(task, sizeof(*step) + count * sizeof(ucpx_copy_t), run_copy);

    if (step != NULL) {
        step->count = count;
    }
    return step;
}

static ucpx_copy_t copy_of(void *dest, const void *src, size_t length)
{
    return (ucpx_copy_t){.dest = dest, .src = src, .length = length, .count = 1};
}

static ucc_status_t run_await(ucc_task_t *task, ucc_step_t *super)
{
    const ucc_op_t *op = ucs_derived_of(super, await_step_t)->op;

    return op == NULL || ucc_op_is_over(op) ? UCC_OK : UCC_INPROGRESS;
}

/* Accepts NULL. */
static ucc_step_t *plan_await(ucc_task_t *task, const copy_step_t *copy)
{
    await_step_t *step = ucc_plan_step(task, sizeof(*step), run_await);

    if (step != NULL) {
        step->op = copy != NULL ? &copy->op : NULL;
    }
    return (ucc_step_t *)step;
}

/* ---- Mirrors ---- */

/* Copies what a buffer holds between two bases. The gaps between its blocks are not ours. */
static void plan_mirroring(ucc_task_t *task, const ucc_coll_t *coll, const ucc_buffer_t *buffer,
                           char *to, const char *from)
{
    ucc_span_t whole = {0, buffer->length};
    const ucc_span_t *spans = buffer->spans != NULL ? buffer->spans : &whole;
    copy_step_t *step = plan_copy(task, buffer->spans != NULL ? coll->group->size : 1);

    for (size_t i = 0; step != NULL && i < step->count; i++) {
        step->list[i] = copy_of(to + spans[i].offset, from + spans[i].offset, spans[i].length);
    }
    plan_await(task, step);
}

static uintptr_t buffer_end(const ucc_buffer_t *buffer)
{
    return (uintptr_t)buffer->base + buffer->length;
}

/* With displacements, the base itself may lie in no allocation. */
static const void *buffer_last_byte(const ucc_buffer_t *buffer)
{
    return (const void *)(buffer_end(buffer) - 1);
}

/* A source and a destination that overlap do so in their mirror too, which is what "in place" is.
 */
static void mirror_buffers(ucc_task_t *task, ucc_coll_t *coll, bool src_there, bool dst_there)
{
    uintptr_t src = (uintptr_t)coll->src.base;
    uintptr_t dst = (uintptr_t)coll->dst.base;

    if (src_there && dst_there && src < buffer_end(&coll->dst) && dst < buffer_end(&coll->src)) {
        uintptr_t start = ucs_min(src, dst);
        char *mirror =
            pinned_get(task, ucs_max(buffer_end(&coll->src), buffer_end(&coll->dst)) - start,
                       buffer_last_byte(&coll->src));
        coll->src.base = UCS_PTR_BYTE_OFFSET(mirror, src - start);
        coll->dst.base = UCS_PTR_BYTE_OFFSET(mirror, dst - start);
        return;
    }
    if (src_there) {
        coll->src.base = pinned_get(task, coll->src.length, buffer_last_byte(&coll->src));
    }
    if (dst_there) {
        coll->dst.base = pinned_get(task, coll->dst.length, buffer_last_byte(&coll->dst));
    }
}

static void mirror_begin(ucc_task_t *task, ucc_coll_t *coll, device_call_t *device, bool src_there,
                         bool dst_there)
{
    bool is_root = coll->root == coll->group->rank;
    bool scatters = coll->kind == UCC_COLL_SCATTER || coll->kind == UCC_COLL_SCATTERV;
    bool keeps = is_root && (coll->kind == UCC_COLL_BCAST ||
                             (scatters && (task->flags & UCC_COLL_ARGS_FLAG_IN_PLACE)));

    mirror_buffers(task, coll, src_there, dst_there);
    device->copies_back = dst_there && !keeps;
    if (task->error == UCC_OK && src_there && (coll->kind != UCC_COLL_BCAST || is_root)) {
        plan_mirroring(task, coll, &coll->src, coll->src.base, device->coll.src.base);
    }
}

/* ---- Chunks ---- */

/* A chunk of a reduce_scatter has a piece of every block. Other reductions have one block. */
static uint32_t chunk_blocks(const ucc_coll_t *coll)
{
    return coll->kind == UCC_COLL_ALLREDUCE || coll->kind == UCC_COLL_REDUCE ? 1
                                                                             : coll->group->size;
}

static size_t piece_length(const device_call_t *device, size_t length, size_t start)
{
    return ucs_min(length - ucs_min(start, length), device->piece);
}

static size_t slots_size(const device_call_t *device)
{
    return 2 * (chunk_blocks(&device->coll) + (size_t)1) * device->piece;
}

/* Alike on all ranks. Buffers that are named by handles may be another process's. */
static size_t chunk_choose_piece(const ucc_task_t *task, const ucc_coll_t *coll)
{
    size_t chunk = ucs_max(task->context->settings->device_chunk,
                           (size_t)coll->group->size * CHUNK_MIN_PER_RANK);

    if (coll->reducer == NULL || coll->size / 2 < chunk || coll->group->size == 1 ||
        ucc_dt_generic(coll->reducer->datatype) != NULL || ucc_args_have_handles(task->args)) {
        return 0;
    }
    /* Every predefined element divides a kibibyte. */
    return ucs_align_up(chunk / chunk_blocks(coll), UCS_KIB);
}

/* Starts fetching the chunk at `start` of each block, and describes its reduction. */
static copy_step_t *chunk_fetch(ucc_task_t *task, const device_call_t *device, char *slots,
                                size_t start, ucc_coll_t *chunk)
{
    const ucc_coll_t *coll = &device->coll;
    uint32_t blocks = chunk_blocks(coll);
    char *slot = slots + start / device->piece % 2 * (slots_size(device) / 2);
    ucc_span_t *spans = ucc_task_alloc(task, blocks * sizeof(*spans));
    copy_step_t *step = spans != NULL ? plan_copy(task, blocks) : NULL;
    size_t result = piece_length(device, coll->dst.length, start);

    *chunk = *coll;
    chunk->size = 0;
    for (uint32_t i = 0; step != NULL && i < blocks; i++) {
        size_t length = piece_length(device, ucc_block_length(&coll->src, i), start);
        spans[i] = (ucc_span_t){chunk->size, length};
        step->list[i] = copy_of(slot + chunk->size,
                                UCS_PTR_BYTE_OFFSET(ucc_block(&coll->src, i), start), length);
        chunk->size += length;
    }
    chunk->src = (ucc_buffer_t){slot, chunk->size, piece_length(device, coll->src.block, start),
                                coll->src.spans != NULL ? spans : NULL};
    chunk->dst = ucc_buffer_whole(result != 0 ? slot + blocks * device->piece : NULL, result);
    return step;
}

static void chunks_plan(ucc_task_t *task, const device_call_t *device)
{
    const ucc_coll_t *coll = &device->coll;
    char *slots = device->slots != NULL ? device->slots : ucc_task_alloc(task, slots_size(device));
    copy_step_t *stores[2] = {NULL, NULL};
    ucc_coll_t next;

    copy_step_t *fetch = slots != NULL ? chunk_fetch(task, device, slots, 0, &next) : NULL;
    for (size_t start = 0; start < coll->src.block && fetch != NULL; start += device->piece) {
        ucc_call_t chunk = {.coll = next};
        copy_step_t **store = &stores[start / device->piece % 2];

        plan_await(task, fetch);
        if (start + device->piece < coll->src.block) {
            fetch = chunk_fetch(task, device, slots, start + device->piece, &next);
        }
        plan_await(task, *store);
        task->averages = device->averages;
        ucc_plan_coll(task, &chunk.coll);
        ucc_call_end(task, &chunk);
        if ((*store = plan_copy(task, 1)) != NULL) {
            (*store)->list[0] = copy_of(UCS_PTR_BYTE_OFFSET(coll->dst.base, start),
                                        chunk.coll.dst.base, chunk.coll.dst.length);
        }
    }
}

static ucc_status_t run_branch(ucc_task_t *task, ucc_step_t *super)
{
    const device_call_t *device = ucs_derived_of(super, device_call_t);

    super->next = device->all_on_host ? device->own_plan : device->join;
    if (!device->all_on_host) {
        chunks_plan(task, device);
    }
    return task->error;
}

static void chunks_begin(ucc_task_t *task, device_call_t *device, const void *there)
{
    const ucc_coll_args_t *args = task->args;

    device->all_on_host = there == NULL;
    device->slots = there != NULL ? pinned_get(task, slots_size(device), there) : NULL;
    /* The chunks are planned while the task runs, when it is too late to ask for a turn. */
    task->uses_segment = task->ordered;
    task->args = NULL;
    ucc_plan_vote(task, device->coll.group, &device->all_on_host);
    task->args = args;

    *task->tail = &device->super;
    task->tail = &device->super.next;
}

/* ---- The hooks ---- */

static bool buffer_is_on_device(ucc_task_t *task, const ucc_buffer_t *buffer)
{
    ucs_memory_type_t type = buffer->length != 0
                                 ? ucpx_mem_type(task->context->ucp, buffer_last_byte(buffer))
                                 : UCS_MEMORY_TYPE_HOST;

    if (type == UCS_MEMORY_TYPE_UNKNOWN) {
        ucc_task_fail(task, UCC_ERR_NO_MESSAGE);
    }
    return type != UCS_MEMORY_TYPE_HOST;
}

void ucc_device_begin(ucc_task_t *task, ucc_call_t *call, bool may_be_on_device)
{
    ucc_coll_t *coll = &call->coll;
    size_t piece = chunk_choose_piece(task, coll);
    bool src_there = may_be_on_device && buffer_is_on_device(task, &coll->src);
    bool dst_there = may_be_on_device && buffer_is_on_device(task, &coll->dst);
    if ((!src_there && !dst_there && piece == 0) || task->error != UCC_OK ||
        ucc_mcast_takes_device_memory(task, coll) ||
        (call->device = ucc_task_alloc(task, sizeof(*call->device))) == NULL) {
        return;
    }

    *call->device = (device_call_t){
        .super.run = run_branch, .coll = *coll, .averages = task->averages, .piece = piece};
    if (piece == 0) {
        mirror_begin(task, coll, call->device, src_there, dst_there);
    } else {
        call->only_chunks = src_there || dst_there;
        chunks_begin(task, call->device,
                     src_there   ? coll->src.base
                     : dst_there ? coll->dst.base
                                 : NULL);
    }
}

void ucc_device_end(ucc_task_t *task, const ucc_call_t *call)
{
    device_call_t *device = call->device;

    if (device->piece != 0) {
        device->join = plan_await(task, NULL);
        device->own_plan = device->super.next;
    } else if (device->copies_back) {
        plan_mirroring(task, &call->coll, &call->coll.dst, device->coll.dst.base,
                       call->coll.dst.base);
    }
}

bool ucc_device_is_usable(const ucc_context_t *context)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};

    return ucp_context_query(context->ucp, &attr) == UCS_OK &&
           (attr.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA));
}

static void device_team_setup(ucc_task_t *task)
{
    ucc_team_t *team = task->team;

    for (uint32_t rank = 0; rank < team->all.size; rank++) {
        team->has_devices |= team->members[rank].peer->card.has_devices != 0;
    }
}

static void device_context_cleanup(ucc_context_t *context)
{
    pinned_trim(context, 0);
}

const ucc_module_t ucc_device_module = {.context_cleanup = device_context_cleanup,
                                        .team_setup = device_team_setup};
