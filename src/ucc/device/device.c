/* SPDX-License-Identifier: BSD-3-Clause */

/* Finding out whether a collective has device memory, and choosing how to stage it. */
#include <ucc/device/staging.h>

#include <ucc/coll/mcast/mcast.h>

static bool buffer_is_on_device(ucc_task_t *task, const ucc_buffer_t *buffer)
{
    ucs_memory_type_t type = buffer->length != 0
                                 ? ucpx_mem_type(task->context->ucp, ucc_buffer_last_byte(buffer))
                                 : UCS_MEMORY_TYPE_HOST;

    if (type == UCS_MEMORY_TYPE_UNKNOWN) {
        ucc_task_fail(task, UCC_ERR_NO_MESSAGE);
    }
    return type != UCS_MEMORY_TYPE_HOST;
}

ucc_staging_t *ucc_device_begin(ucc_task_t *task, ucc_coll_t *coll, bool may_be_on_device)
{
    size_t piece = ucc_chunks_choose_piece(task, coll);
    bool src_on_device = may_be_on_device && buffer_is_on_device(task, &coll->src);
    bool dst_on_device = may_be_on_device && buffer_is_on_device(task, &coll->dst);
    const void *device_buffer = src_on_device   ? coll->src.base
                                : dst_on_device ? coll->dst.base
                                                : NULL;

    if ((!src_on_device && !dst_on_device && piece == 0) || task->error != UCC_OK ||
        ucc_mcast_takes_device_memory(task, coll)) {
        return NULL;
    }
    return piece == 0 ? ucc_mirror_begin(task, coll, src_on_device, dst_on_device)
                      : ucc_chunks_begin(task, coll, piece, device_buffer);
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
        team->has_devices |= team->members[rank].peer->info.has_devices != 0;
    }
}

static void device_context_cleanup(ucc_context_t *context)
{
    ucc_pinned_trim(context, 0);
}

const ucc_module_t ucc_device_module = {.context_cleanup = device_context_cleanup,
                                        .team_setup = device_team_setup};
