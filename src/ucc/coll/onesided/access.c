/* SPDX-License-Identifier: BSD-3-Clause */

/* Exchanging announcements and keys, and the gets and puts that use them (access.h). */
#include <ucc/coll/onesided/access.h>

#include <ucc/coll/base/blocks.h>

#include <inttypes.h>

enum {
    /* More keys than one announcement can add, so that peers' stale keys cannot pile up. */
    MAX_RETIRED = UCC_ROLES + 1,
    MAX_DESC_SIZE = 4096,
    KEY_CACHED = 0,  /* the receiver has the key from an earlier collective, or from the source */
    KEY_IMPORTED = 1 /* it has it in a global handle */
};

typedef struct {
    uint64_t region;
    uint64_t address;
    uint64_t length;
    uint64_t key; /* KEY_CACHED, KEY_IMPORTED, or the size of the descriptor that follows */
} exposed_t;

typedef struct ucc_announcement {
    exposed_t exposed[UCC_ROLES];
    uint64_t retired[MAX_RETIRED];
} announcement_t;

typedef struct {
    ucc_step_t super;
    ucc_access_t *access;
} access_step_t;

static void access_plan_step(ucc_task_t *task, ucc_access_t *access,
                             ucc_status_t (*run)(ucc_task_t *, ucc_step_t *))
{
    access_step_t *step = ucc_plan_step(task, sizeof(*step), run);

    if (step != NULL) {
        step->access = access;
    }
}

static ucc_role_t access_exposed_sides(const ucc_access_t *access)
{
    return access->kind == UCC_ACCESS_WHOLE ? UCC_ROLES : UCC_ROLE_DST;
}

static ucc_buffer_t access_part(const ucc_access_t *access, ucc_role_t role, uint32_t rank)
{
    const ucc_buffer_t *buffer = &access->sides[role].buffer;

    return access->kind == UCC_ACCESS_WHOLE ? *buffer : ucc_block_whole(buffer, rank);
}

static void access_release(ucc_task_t *task, void *arg)
{
    ucc_access_t *access = arg;

    for (ucc_access_side_t *side = access->sides; side < access->sides + UCC_ROLES; side++) {
        ucc_region_t *region = side->region;
        /* After a failure the others may still be putting, into a buffer that is soon freed. */
        if (task->error != UCC_OK && region != NULL && region->kind == UCC_REGION_CACHED &&
            !region->withdrawn) {
            ucc_region_withdraw(region);
        }
        ucc_region_release(region);
        side->region = NULL;
    }
}

/* ---- Announcing ---- */

static ucc_status_t access_acquire(ucc_task_t *task, const ucc_access_t *access,
                                   ucc_access_side_t *side)
{
    ucc_region_t *own = side->handles.own;

    /* A destination that is empty so far may get blocks that the senders place. */
    if (side->extent.len == 0 &&
        (own == NULL || own->withdrawn || side != &access->sides[UCC_ROLE_DST])) {
        return UCC_OK;
    }
    if (own == NULL) {
        bool written = side->extent.address == access->sides[UCC_ROLE_DST].extent.address;
        return ucc_region_acquire(task->team->context, &side->extent, written, &side->region);
    }
    if (own->withdrawn) {
        return ucc_invalid("a collective was posted after its memory handle had been unmapped");
    }
    side->region = ucc_region_hold(own);
    return UCC_OK;
}

/* Fills in the fields that are the same for every receiver. */
static ucc_status_t access_expose(ucc_task_t *task, ucc_access_t *access, ucc_role_t role,
                                  exposed_t *exposed)
{
    ucc_access_side_t *side = &access->sides[role];
    const ucc_access_side_t *src = &access->sides[UCC_ROLE_SRC];
    const ucc_region_desc_t *desc = side->region->desc;
    ucc_team_t *team = task->team;
    ucc_key_t *key;

    ucc_status_t status =
        ucc_keyring_add(team->keyring, desc->id, desc,
                        access->attached ? &team->members[team->all.rank] : NULL, &key);
    if (status != UCC_OK) {
        return status;
    }

    side->remotes[team->all.rank] = (ucc_remote_t){
        .address = (uintptr_t)access_part(access, role, team->all.rank).base, .rkey = key->rkey};
    exposed->region = desc->id;
    if (side->handles.own != NULL && side->handles.global != NULL) {
        exposed->key = KEY_IMPORTED;
    } else if (!key->shared && (side == src || src->key != key)) {
        exposed->key = ucc_region_desc_size(desc);
        side->key = key;
    }
    return UCC_OK;
}

static ucc_status_t access_write_announcements(ucc_task_t *task, ucc_step_t *step)
{
    ucc_access_t *access = ucs_derived_of(step, access_step_t)->access;
    announcement_t announcement = {0};

    for (ucc_role_t role = 0; role < UCC_ROLES; role++) {
        ucc_access_side_t *side = &access->sides[role];
        side->key = NULL;
        ucc_status_t status = access_acquire(task, access, side);
        if (status == UCC_OK && side->region != NULL && role < access_exposed_sides(access)) {
            status = access_expose(task, access, role, &announcement.exposed[role]);
        }
        if (status != UCC_OK) {
            return status;
        }
    }

    for (unsigned i = 0; i < MAX_RETIRED; i++) {
        announcement.retired[i] = ucc_keyring_take_retired(task->team->keyring);
    }
    for (uint32_t rank = 0; rank < task->team->all.size; rank++) {
        for (ucc_role_t role = 0; role < access_exposed_sides(access); role++) {
            ucc_buffer_t part = access_part(access, role, rank);
            announcement.exposed[role].address = (uintptr_t)part.base;
            announcement.exposed[role].length = part.length;
        }
        access->announcements[rank] = announcement;
    }
    return UCC_OK;
}

/* What lies between blocks cannot be mapped. A source is packed, and a destination needs no key. */
static void access_avoid_holes(ucc_task_t *task, ucc_access_side_t *side, ucc_role_t role)
{
    uint32_t ranks = task->team->all.size;

    if (!ucc_blocks_have_holes(task, &side->buffer, ranks) ||
        ucc_region_is_mapped(task->context, &side->extent)) {
        return;
    }
    if (role == UCC_ROLE_SRC) {
        side->buffer = ucc_plan_copy_blocks(task, &side->buffer, ranks);
        side->extent = ucc_buffer_extent(&side->buffer, ranks);
    } else {
        side->extent = (ucc_mem_map_t){NULL, 0};
    }
}

static void access_init_side(ucc_task_t *task, ucc_access_t *access, ucc_role_t role,
                             const ucc_buffer_t *buffer)
{
    uint32_t ranks = task->team->all.size;
    ucc_access_side_t *side = &access->sides[role];

    *side = (ucc_access_side_t){.buffer = *buffer,
                                .extent = ucc_buffer_extent(buffer, ranks),
                                .handles = ucc_args_hold_handles(task, role),
                                .remotes = ucc_task_alloc(task, ranks * sizeof(ucc_remote_t))};

    /* A copy may have taken the place of the application's buffer. */
    const ucc_region_t *own = side->handles.own;
    if (own != NULL &&
        !ucc_region_desc_covers(own->desc, (uintptr_t)side->extent.address, side->extent.len)) {
        side->handles.own = NULL;
    } else if (own != NULL && own->kind == UCC_REGION_ATTACHED) {
        access->attached = true;
    }
    if (side->handles.own == NULL) {
        access_avoid_holes(task, side, role);
    }
}

ucc_access_t *ucc_access_plan_announce(ucc_task_t *task, const ucc_coll_t *coll,
                                       ucc_access_kind_t kind)
{
    const ucc_group_t *group = coll->group;
    ucc_access_t *access = ucc_task_alloc(task, sizeof(*access));
    announcement_t *announcements = ucc_task_alloc(task, sizeof(announcement_t) * 2 * group->size);
    if (task->error != UCC_OK) {
        return NULL;
    }

    *access = (ucc_access_t){.kind = kind, .announcements = announcements};
    access_init_side(task, access, UCC_ROLE_SRC, &coll->src);
    access_init_side(task, access, UCC_ROLE_DST, &coll->dst);
    ucc_task_on_free(task, access_release, access);

    access_plan_step(task, access, access_write_announcements);
    for (uint32_t distance = 1; distance < group->size; distance++) {
        uint32_t to = ucc_group_after(group, group->rank, distance);
        ucc_plan_send(task, group, to, &announcements[to], sizeof(announcement_t));
    }
    for (uint32_t distance = 1; distance < group->size; distance++) {
        uint32_t from = ucc_group_before(group, group->rank, distance);
        ucc_plan_recv(task, group, from, &announcements[group->size + from],
                      sizeof(announcement_t));
    }
    return task->error == UCC_OK ? access : NULL;
}

/* ---- Opening ---- */

static ucc_status_t access_refuse(uint32_t rank, const char *fault)
{
    return ucc_invalid("cannot access the buffer of rank %u: %s", rank, fault);
}

/* NULL unless that rank has sent the key. */
static ucc_key_t *access_cached_key(const ucc_team_t *team, uint32_t rank, uint64_t region)
{
    ucc_key_t *key = ucc_keyring_find(team->keyring, region);

    return key != NULL && key->desc.owner == team->members[rank].peer->info.id ? key : NULL;
}

static ucc_status_t access_read_announcement(ucc_task_t *task, ucc_access_t *access, uint32_t rank)
{
    ucc_team_t *team = task->team;
    const announcement_t *announcement = &access->announcements[team->all.size + rank];

    for (unsigned i = 0; i < MAX_RETIRED && announcement->retired[i] != 0; i++) {
        if (access_cached_key(team, rank, announcement->retired[i]) != NULL) {
            ucc_keyring_drop(team->keyring, announcement->retired[i]);
        }
    }
    for (ucc_role_t role = 0; role < access_exposed_sides(access); role++) {
        const ucc_access_side_t *side = &access->sides[role];
        size_t size = announcement->exposed[role].key;
        if (side->key != NULL) {
            ucc_plan_send(task, &team->all, rank, side->region->desc,
                          ucc_region_desc_size(side->region->desc));
            team->context->mem->counters.keys_sent++;
        }
        if (size > KEY_IMPORTED) {
            if (size < sizeof(ucc_region_desc_t) || size > MAX_DESC_SIZE) {
                return access_refuse(rank, "its key is malformed");
            }
            ucc_region_desc_t *desc = side->remotes[rank].desc = ucc_task_alloc(task, size);
            ucc_plan_recv(task, &team->all, rank, desc, size);
        }
    }
    return UCC_OK;
}

static ucc_status_t access_read_announcements(ucc_task_t *task, ucc_step_t *step)
{
    const ucc_group_t *group = &task->team->all;
    ucc_status_t status = UCC_OK;

    for (uint32_t distance = 1; distance < group->size && status == UCC_OK; distance++) {
        status = access_read_announcement(task, ucs_derived_of(step, access_step_t)->access,
                                          ucc_group_after(group, group->rank, distance));
    }
    return status;
}

static ucc_status_t access_find_key(ucc_team_t *team, const ucc_access_side_t *side, uint32_t rank,
                                    const exposed_t *exposed, ucc_key_t **key_p)
{
    ucc_member_t *member = &team->members[rank];

    if (exposed->key == KEY_CACHED) {
        *key_p = access_cached_key(team, rank, exposed->region);
        return *key_p != NULL ? UCC_OK : access_refuse(rank, "its key was never received");
    }

    if (exposed->key == KEY_IMPORTED) {
        const ucc_region_t *import =
            side->handles.global != NULL ? side->handles.global[rank] : NULL;
        if (import == NULL) {
            return access_refuse(rank, "it gives global handles, and this rank does not");
        }
        if (import->withdrawn || import->desc->id != exposed->region) {
            return access_refuse(rank,
                                 "its global handle here is unmapped, or for another mapping");
        }
        return ucc_keyring_add(team->keyring, import->by_id.key, import->desc, member, key_p);
    }

    const ucc_region_desc_t *desc = side->remotes[rank].desc;
    if (desc->owner != member->peer->info.id || desc->id != exposed->region ||
        ucc_region_desc_size(desc) != exposed->key) {
        return access_refuse(rank, "its key is malformed");
    }
    team->context->mem->counters.keys_received++;
    return ucc_keyring_add(team->keyring, desc->id, desc, member, key_p);
}

static ucc_status_t access_open_remote(ucc_team_t *team, ucc_access_t *access, ucc_role_t role,
                                       uint32_t rank)
{
    const exposed_t *exposed = &access->announcements[team->all.size + rank].exposed[role];
    size_t expected = access_part(access, UCC_ROLE_DST, rank).length;
    ucc_access_side_t *side = &access->sides[role];
    ucc_key_t *key;

    if (exposed->length != expected) {
        return ucc_invalid("rank %u has %" PRIu64
                           " bytes for this collective, where %zu are expected",
                           rank, exposed->length, expected);
    }
    if (exposed->region == 0 && expected == 0) {
        return UCC_OK;
    }

    ucc_status_t status = access_find_key(team, side, rank, exposed, &key);
    if (status != UCC_OK) {
        return status;
    }
    if (!ucc_region_desc_covers(&key->desc, exposed->address, exposed->length)) {
        return access_refuse(rank, "it lies outside its region");
    }
    side->remotes[rank] = (ucc_remote_t){.address = exposed->address, .rkey = key->rkey};
    return UCC_OK;
}

static ucc_status_t access_open_remotes(ucc_task_t *task, ucc_step_t *step)
{
    ucc_access_t *access = ucs_derived_of(step, access_step_t)->access;
    const ucc_group_t *group = &task->team->all;
    ucc_status_t status = UCC_OK;

    for (uint32_t distance = 1; distance < group->size; distance++) {
        for (ucc_role_t role = 0; role < access_exposed_sides(access) && status == UCC_OK; role++) {
            status = access_open_remote(task->team, access, role,
                                        ucc_group_after(group, group->rank, distance));
        }
    }
    return status;
}

void ucc_access_plan_open(ucc_task_t *task, ucc_access_t *access)
{
    ucc_plan_wait(task);
    access_plan_step(task, access, access_read_announcements);
    ucc_plan_wait(task);
    access_plan_step(task, access, access_open_remotes);
}

/* ---- Accessing and closing ---- */

static ucp_request_param_t access_param(ucc_op_t *op, ucp_mem_h memh)
{
    ucp_request_param_t param = ucc_op_param(op);

    param.op_attr_mask |= memh != NULL ? UCP_OP_ATTR_FIELD_MEMH : 0;
    param.memh = memh;
    return param;
}

ucc_status_t ucc_access_get(ucc_task_t *task, const ucc_access_t *access, ucc_op_t *op,
                            uint32_t rank, size_t offset, void *local, size_t length,
                            ucp_mem_h memh)
{
    const ucc_remote_t *remote = &access->sides[UCC_ROLE_SRC].remotes[rank];
    ucc_member_t *member = &task->team->members[rank];
    ucp_request_param_t param = access_param(op, memh);

    return ucc_op_track(
        task, op, member,
        ucp_get_nbx(member->ep, local, length, remote->address + offset, remote->rkey, &param));
}

ucc_status_t ucc_access_put(ucc_task_t *task, const ucc_access_t *access, ucc_op_t *op,
                            uint32_t rank, size_t offset, const void *local, size_t length,
                            ucp_mem_h memh)
{
    const ucc_remote_t *remote = &access->sides[UCC_ROLE_DST].remotes[rank];
    ucc_member_t *member = &task->team->members[rank];
    ucp_request_param_t param = access_param(op, memh);

    return ucc_op_track(
        task, op, member,
        ucp_put_nbx(member->ep, local, length, remote->address + offset, remote->rkey, &param));
}

/* A put that is complete here may still be on its way, and the barrier may take another route. */
static ucc_status_t access_flush(ucc_task_t *task, ucc_step_t *step)
{
    const ucc_access_t *access = ucs_derived_of(step, access_step_t)->access;
    ucc_team_t *team = task->team;
    ucc_op_t *ops = ucc_task_alloc(task, team->all.size * sizeof(*ops));
    ucc_status_t status = task->error;

    for (uint32_t rank = 0; rank < team->all.size && status == UCC_OK; rank++) {
        if (rank != team->all.rank || access->attached) {
            ucc_member_t *member = &team->members[rank];
            ucp_request_param_t param = ucc_op_param(&ops[rank]);
            status = ucc_op_track(task, &ops[rank], member, ucp_ep_flush_nbx(member->ep, &param));
        }
    }
    return status;
}

static ucc_status_t access_finish(ucc_task_t *task, ucc_step_t *step)
{
    ucc_access_t *access = ucs_derived_of(step, access_step_t)->access;

    for (ucc_role_t role = 0; role < UCC_ROLES; role++) {
        if (access->sides[role].key != NULL) {
            access->sides[role].key->shared = true;
        }
    }
    access_release(task, access);
    return UCC_OK;
}

void ucc_access_plan_close(ucc_task_t *task, ucc_access_t *access)
{
    if (access->kind == UCC_ACCESS_WHOLE) {
        access_plan_step(task, access, access_flush);
    }
    ucc_plan_wait(task);
    ucc_plan_barrier(task, &task->team->all);
    access_plan_step(task, access, access_finish);
}
