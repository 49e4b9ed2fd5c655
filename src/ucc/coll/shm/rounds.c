/* SPDX-License-Identifier: BSD-3-Clause */

/* Waiting for the other ranks of a segment. */
#include <ucc/coll/shm/rounds.h>

enum {
    ROUNDS_WORK_PER_CALL = 4 * UCS_MIB, /* before progress has to return */
    ROUNDS_BUSY_CALLS = 4, /* stalled calls that spin or yield; later ones return at once */
    ROUNDS_STALLS = 256    /* stalled calls before a rank connects, to detect the peer's death */
};

bool ucc_rounds_poll_readers(ucc_rounds_t *rounds, uint64_t wanted)
{
    ucc_segment_t *segment = rounds->segment;
    uint64_t lowest = segment->position;

    for (uint32_t rank = 0; rank < segment->size; rank++) {
        const ucc_segment_part_t *part = &segment->parts[rank];
        uint64_t until = ucs_max(part->reads_until, segment->all_read_until);
        if (until <= segment->read_until) {
            continue;
        }

        /* Acquire; pairs with the release in rounds_consume(). */
        uint64_t consumed = atomic_load_explicit(&part->ctrl->consumed, memory_order_acquire);
        if (rank == segment->probed_rank) {
            segment->probed_consumed = consumed;
        }
        if (consumed < ucs_min(wanted, until)) {
            return rounds_block_on(rounds, rank, &part->ctrl->consumed, ucs_min(wanted, until));
        }
        lowest = consumed < until ? ucs_min(lowest, consumed) : lowest;
    }
    segment->read_until = lowest;
    return true;
}

void ucc_segment_measure_distance(ucc_segment_t *segment)
{
    segment->probed_consumed = ucs_distance_measure(
        &segment->distance, &segment->parts[segment->probed_rank].ctrl->consumed,
        segment->probed_consumed);
}

const void *ucc_rounds_keep(ucc_task_t *task, const void *data, size_t size)
{
    void *copy = data != NULL ? ucc_task_alloc(task, size) : NULL;

    return copy != NULL ? memcpy(copy, data, size) : NULL;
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
        copy->reducer = ucc_rounds_keep(task, rounds->reducer, sizeof(*rounds->reducer));
        task->uses_segment = true;
        task->signature = rounds->signature;
    }
    return task;
}

static bool is_unblocked(const ucc_rounds_t *rounds)
{
    return atomic_load_explicit(rounds->watched, memory_order_relaxed) >= rounds->wanted;
}

/*
 * A caller without a callback polls, and a pass through its progress loop takes longer than most
 * waits, so spin briefly here. On an oversubscribed node, MPI also yields once more after the
 * progress call that completes its collective. So if the caller has asked for low latency, yield
 * here instead: most collectives then complete within their post.
 */
static bool spin_or_yield(const ucc_task_t *task, const ucc_rounds_t *rounds, unsigned tries)
{
    if (task->callback.cb != NULL || rounds->stalls >= ROUNDS_BUSY_CALLS) {
        return false;
    }
    if (rounds->segment->oversubscribed) {
        return rounds->stalls == 0 && (task->flags & UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY) &&
               !task->context->threaded && tries < ROUNDS_YIELDS && sched_yield() == 0;
    }
    for (unsigned spin = 0; spin < ROUNDS_SPINS && !is_unblocked(rounds); spin++) {
        rounds_pause();
    }
    return is_unblocked(rounds);
}

ucc_status_t ucc_rounds_wait(ucc_task_t *task, ucc_rounds_t *rounds, unsigned tries)
{
    if (ucs_unlikely(task->error != UCC_OK)) {
        return task->error;
    }

    ucc_member_t *member = ucc_group_member(task->team, rounds->group, rounds->awaited);
    if (ucs_unlikely(rounds->mismatch)) {
        return ucc_member_report_mismatch(member);
    }
    if (spin_or_yield(task, rounds, tries)) {
        return UCC_OK;
    }

    /* A lost or finished member writes no more, and the last attempt saw all that it wrote. */
    if (ucs_unlikely(ucc_member_has_finished(member, task))) {
        return ucc_member_report_mismatch(member);
    }
    if (ucs_unlikely(member->lost)) {
        return ucc_member_report_loss(member);
    }
    task->awaited = member;

    /* Only an endpoint reports a peer's death, but most pairs of ranks never need one. */
    ucc_status_t status = ++rounds->stalls >= ROUNDS_STALLS ? ucc_member_connect(member) : UCC_OK;
    return status == UCC_OK ? UCC_INPROGRESS : status;
}

ucc_status_t ucc_rounds_run(ucc_task_t *task, ucc_rounds_t *rounds, size_t count, size_t work,
                            void (*begin)(ucc_rounds_t *),
                            bool (*advance)(ucc_task_t *, ucc_rounds_t *))
{
    bool has_begun = task->resumed && rounds->start != ROUNDS_NOT_BEGUN;
    ucc_status_t status = UCC_OK;
    size_t done = 0;

    if (!rounds_begin(task, rounds, count)) {
        return UCC_INPROGRESS;
    }
    if (!has_begun) {
        begin(rounds);
    }
    for (unsigned tries = 0; status == UCC_OK && rounds->consumed < rounds->start + count;) {
        if (done > ROUNDS_WORK_PER_CALL) {
            status = UCC_INPROGRESS;
        } else if (advance(task, rounds)) {
            done += work;
            rounds->stalls = tries = 0;
            ucc_context_note_activity(task->context);
        } else {
            status = ucc_rounds_wait(task, rounds, tries++);
        }
    }
    return status;
}
