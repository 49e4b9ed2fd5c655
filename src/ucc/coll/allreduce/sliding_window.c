/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The sliding-window allreduce. Each rank owns a slice, and takes it chunk by chunk through three
 * stages, which overlap:
 *
 *   get     every other rank's part of the chunk, into a free buffer of the window
 *   reduce  the buffers into an accumulator, in the order in which the gets were issued
 *   put     the accumulator into every other rank's destination
 *
 * A "piece" is one rank's share in one chunk, and each stage counts its pieces. Only its owner ever
 * touches a slice, and it puts a chunk after all its gets of it, so in place needs no special
 * handling. For the same reason all ranks get the same bits.
 *
 * On a host the accumulator is the destination itself. A helper cannot load or store its host's
 * memory, so it also gets from and puts to its own rank, and alternates between two accumulators.
 */
#include <ucc/coll/allreduce/allreduce.h>
#include <ucc/coll/onesided/access.h>

#include <ucs/sys/machine.h>

#include <string.h>

enum {
    ACCUMULATORS = 2,
    /* From this size it is faster than the ring. A shared segment is faster than both. */
    LEAST_SLICE = 4 * UCS_MIB
};

typedef struct {
    ucc_step_t super;
    const ucc_access_t *access;
    const ucc_reducer_t *reducer;
    bool averages;
    size_t start; /* of the slice */
    size_t length;
    size_t chunk;
    uint32_t shares; /* the pieces of a chunk */
    size_t pieces;
    size_t depth;
    char *buffers; /* the window's, and then any accumulators */
    ucc_op_t *gets;
    ucc_op_t *puts;

    struct {
        size_t issued;
        size_t reduced;
        size_t put;
        size_t put_complete;
        size_t origin;   /* the piece that uses buffer 0 */
        bool overlapped; /* the last get did not complete inline */
    } run;
} window_t;

typedef struct {
    uint32_t rank;
    size_t offset;
    size_t length;
    char *accumulator;
} piece_t;

static piece_t window_piece(const ucc_task_t *task, const window_t *window, size_t index)
{
    const ucc_group_t *group = &task->team->all;
    size_t chunk = index / window->shares;
    size_t offset = chunk * window->chunk;
    uint32_t distance = (uint32_t)(index % window->shares) + (group->size - window->shares);

    return (piece_t){
        .rank = ucc_group_after(group, group->rank, distance),
        .offset = window->start + offset,
        .length = ucs_min(window->chunk, window->length - offset),
        .accumulator =
            window->access->attached
                ? window->buffers + (window->depth + chunk % ACCUMULATORS) * window->chunk
                : window->access->sides[UCC_ROLE_DST].buffer.base + window->start + offset};
}

static size_t window_slot(const window_t *window, size_t index)
{
    return (index - window->run.origin) % window->depth;
}

/*
 * A chunk's first piece is read straight into the accumulator, unless that holds this rank's data.
 */
static char *window_get_buffer(const window_t *window, size_t index, const piece_t *piece)
{
    const ucc_access_side_t *sides = window->access->sides;

    return index % window->shares == 0 && !window->access->attached &&
                   sides[UCC_ROLE_SRC].buffer.base != sides[UCC_ROLE_DST].buffer.base
               ? piece->accumulator
               : window->buffers + window_slot(window, index) * window->chunk;
}

/* Gets that complete inline cannot overlap. One buffer is then fastest, since it stays cached. */
static bool window_can_get(const window_t *window)
{
    size_t in_window = window->run.issued - window->run.reduced;

    return window->run.issued < window->pieces &&
           in_window < (window->run.overlapped ? window->depth : 1);
}

static ucc_status_t window_get(ucc_task_t *task, window_t *window)
{
    if (window->run.issued == window->run.reduced) {
        window->run.origin = window->run.issued;
    }

    piece_t piece = window_piece(task, window, window->run.issued);
    char *buffer = window_get_buffer(window, window->run.issued, &piece);
    size_t slot = window_slot(window, window->run.issued++);
    ucc_status_t status = ucc_access_get(task, window->access, &window->gets[slot], piece.rank,
                                         piece.offset, buffer, piece.length, NULL);
    /* A helper's get from its own host always completes inline, so it is no guide. */
    if (status == UCC_OK && piece.rank != task->team->all.rank) {
        window->run.overlapped = !ucc_op_is_complete(&window->gets[slot]);
    }
    return status;
}

static bool window_can_reduce(const window_t *window)
{
    size_t index = window->run.reduced;

    return index < window->run.issued &&
           ucc_op_is_complete(&window->gets[window_slot(window, index)]) &&
           (!window->access->attached ||
            index / window->shares < window->run.put_complete / window->shares + ACCUMULATORS);
}

static ucc_status_t window_reduce(const ucc_task_t *task, window_t *window)
{
    size_t index = window->run.reduced++;
    piece_t piece = window_piece(task, window, index);
    const char *arrived = window_get_buffer(window, index, &piece);
    bool first = index % window->shares == 0;
    ucc_status_t status = UCC_OK;

    if (first && window->access->attached) {
        memcpy(piece.accumulator, arrived, piece.length);
    } else {
        const char *own = window->access->sides[UCC_ROLE_SRC].buffer.base + piece.offset;
        status = ucc_reduce(window->reducer, piece.accumulator, first ? own : piece.accumulator,
                            arrived, piece.length);
    }

    if (window->averages && window->run.reduced % window->shares == 0) {
        ucc_reduce_average(window->reducer->datatype, piece.accumulator, piece.length,
                           task->team->all.size);
    }
    return status;
}

static bool window_can_put(const window_t *window)
{
    return window->run.put / window->shares < window->run.reduced / window->shares &&
           window->run.put - window->run.put_complete < window->depth;
}

static ucc_status_t window_put(ucc_task_t *task, window_t *window)
{
    const ucc_access_t *access = window->access;
    piece_t piece = window_piece(task, window, window->run.put);

    return ucc_access_put(task, access, &window->puts[window->run.put++ % window->depth],
                          piece.rank, piece.offset, piece.accumulator, piece.length,
                          access->attached ? NULL : access->sides[UCC_ROLE_DST].region->memh);
}

static ucc_status_t window_run(ucc_task_t *task, ucc_step_t *step)
{
    window_t *window = ucs_derived_of(step, window_t);
    ucc_status_t status = UCC_OK;

    if (!task->resumed) {
        memset(&window->run, 0, sizeof(window->run));
    }

    /* One call takes at most a window's worth through the three stages. */
    for (size_t moves = 3 * window->depth; moves != 0 && status == UCC_OK; moves--) {
        while (window->run.put_complete < window->run.put &&
               ucc_op_is_complete(&window->puts[window->run.put_complete % window->depth])) {
            window->run.put_complete++;
        }

        if (window_can_put(window)) {
            status = window_put(task, window);
        } else if (window_can_get(window)) {
            status = window_get(task, window);
        } else if (window_can_reduce(window)) {
            status = window_reduce(task, window);
        } else {
            break;
        }
    }
    return status == UCC_OK && window->run.put < window->pieces ? UCC_INPROGRESS : status;
}

static void window_init(ucc_task_t *task, window_t *window, const ucc_coll_t *coll)
{
    const ucc_settings_t *settings = task->team->context->settings;
    const ucc_group_t *group = coll->group;
    size_t element = coll->reducer->element;
    ucc_buffer_t slices = ucc_buffer_split(coll->dst.base, coll->size, element, group->size);
    bool attached = window->access->attached;

    window->reducer = coll->reducer;
    window->start = ucc_block_offset(&slices, group->rank);
    window->length = ucc_block_length(&slices, group->rank);
    window->chunk = ucs_max(ucs_min(settings->window_chunk, window->length) / element, 1) * element;
    window->shares = attached ? group->size : group->size - 1;
    window->pieces = ucs_div_round_up(window->length, window->chunk) * window->shares;
    window->depth = settings->window_depth != 0 ? settings->window_depth : group->size;
    window->depth = ucs_max(ucs_min(window->depth, window->pieces), 1);

    size_t buffers = window->depth + (attached ? ACCUMULATORS : 0);
    char *scratch = ucc_task_alloc(task, buffers * window->chunk + UCS_CACHE_LINE);
    window->buffers = (char *)ucs_align_up((uintptr_t)scratch, UCS_CACHE_LINE);
    window->gets = ucc_task_alloc(task, window->depth * sizeof(ucc_op_t));
    window->puts = ucc_task_alloc(task, window->depth * sizeof(ucc_op_t));

    /* The owner divides, since a helper could not do so afterwards. */
    window->averages = task->averages;
    task->averages = false;
}

static void window_plan(ucc_task_t *task, const ucc_coll_t *coll)
{
    ucc_access_t *access = ucc_access_plan_announce(task, coll, UCC_ACCESS_WHOLE);
    if (access == NULL) {
        return;
    }

    ucc_access_plan_open(task, access);
    window_t *window = ucc_plan_step(task, sizeof(*window), window_run);
    if (window != NULL) {
        window->access = access;
        window_init(task, window, coll);
    }
    ucc_access_plan_close(task, access);
}

static ucc_fit_t window_fit(const ucc_task_t *task, const ucc_coll_t *coll)
{
    if (!ucc_access_is_possible(task, coll)) {
        return UCC_FIT_NONE;
    }

    /* Handles may be a helper's, whose buffers no other algorithm reaches. */
    return ucc_fit_best_if(ucc_args_have_handles(task->args) ||
                           (coll->group->segment == NULL && !ucc_team_has_levels(task->team) &&
                            coll->size / coll->group->size >= LEAST_SLICE));
}

const ucc_alg_t ucc_allreduce_sliding_window = {"sliding_window", window_fit, window_plan};
