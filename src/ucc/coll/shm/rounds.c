/* SPDX-License-Identifier: BSD-3-Clause */

/* Waiting for the other ranks of a segment. */
#include <ucc/coll/shm/rounds.h>

enum {
    ROUNDS_YIELDS = 16,   /* in one call, with nothing gained */
    ROUNDS_LINGERING = 4, /* calls in vain that spin or yield; a longer wait is the caller's */
    ROUNDS_STALLS = 256   /* calls in vain, before a rank starts to watch for deaths */
};

uint32_t ucc_segment_raise_floor(ucc_segment_t *segment, uint64_t wanted)
{
    uint64_t lowest = UINT64_MAX;

    for (uint32_t rank = 0; rank < segment->size; rank++) {
        /* Acquire; pairs with the release in rounds_mark(). */
        uint64_t mark =
            atomic_load_explicit(&rounds_box(segment, rank)->mark, memory_order_acquire);
        if (rank == segment->gauged_rank) {
            segment->gauged_mark = mark;
        }
        if (mark < wanted) {
            return rank;
        }
        lowest = mark < lowest ? mark : lowest;
    }
    segment->floor = lowest;
    return ROUNDS_NO_RANK;
}

void ucc_segment_measure_distance(ucc_segment_t *segment)
{
    segment->gauged_mark = ucs_distance_measure(
        &segment->distance, &rounds_box(segment, segment->gauged_rank)->mark, segment->gauged_mark);
}

ucc_task_t *ucc_rounds_adopt(ucc_team_t *team, const ucc_rounds_t *rounds, size_t size,
                             ucc_status_t (*run)(ucc_task_t *, ucc_step_t *))
{
    ucc_task_t *task = ucc_task_new(team);

    if (task != NULL) {
        ucc_rounds_t *copy = ucc_plan_step(task, size, run);
        ucc_step_t super = copy->super;
        memcpy(copy, rounds, size);
        copy->super = super;
        copy->adopted = true;
        task->uses_segment = true;
        task->signature = rounds->signature;
    }
    return task;
}

static bool has_come(const ucc_rounds_t *rounds)
{
    return atomic_load_explicit(rounds->watched, memory_order_relaxed) >= rounds->wanted;
}

/*
 * A caller without a callback polls, and the way back here takes longer than most waits. Where
 * ranks take turns on cores, MPI also yields once more after the call that ends its collective. So
 * a caller that has asked for low latency has its yielding done here, and mostly ends in its post.
 */
static bool linger(const ucc_task_t *task, const ucc_rounds_t *rounds, unsigned tries)
{
    if (task->callback.cb != NULL || rounds->stalls >= ROUNDS_LINGERING) {
        return false;
    }
    if (rounds->segment->crowded) {
        return rounds->stalls == 0 && (task->flags & UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY) &&
               !task->context->threaded && tries < ROUNDS_YIELDS && sched_yield() == 0;
    }
    for (unsigned spin = 0; spin < ROUNDS_SPINS && !has_come(rounds); spin++) {
        rounds_pause();
    }
    return has_come(rounds);
}

ucc_status_t ucc_rounds_wait(ucc_task_t *task, ucc_rounds_t *rounds, unsigned tries)
{
    if (ucs_unlikely(task->error != UCC_OK)) {
        return task->error;
    }

    ucc_member_t *member = ucc_group_member(task->team, rounds->group, rounds->awaited);
    if (ucs_unlikely(rounds->clashes)) {
        return ucc_member_report_mismatch(member);
    }
    if (linger(task, rounds, tries)) {
        return UCC_OK;
    }

    /* A member that is lost or has finished writes nothing more, and the attempt has seen the rest.
     */
    if (ucs_unlikely(ucc_member_has_finished(member, task))) {
        return ucc_member_report_mismatch(member);
    }
    if (ucs_unlikely(member->lost)) {
        return ucc_member_report_loss(member);
    }
    task->awaited = member;

    /* Only an endpoint tells of a death, and most pairs of ranks never need one. */
    ucc_status_t status = ++rounds->stalls >= ROUNDS_STALLS ? ucc_member_connect(member) : UCC_OK;
    return status == UCC_OK ? UCC_INPROGRESS : status;
}
