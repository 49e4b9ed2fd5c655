/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Scatter-gather lists. Each entry is a put or a get of its own, and all start during the call.
 * The blocks of an entry lie a stride apart here, and side by side at the peer.
 *
 * Small entries on a device would each take a copy and a wait, so they go through a mirror in host
 * memory, which vector copies fill or empty.
 */
#include <ucp/rma/access.h>

#include <ucp/dt/stage.h>

#include <ucs/log/log.h>

enum {
    LIST_LARGE_ENTRY = UCS_MIB
};

typedef struct {
    ucp_ep_t *ep;
    ucp_access_t access;
    const ucp_dt_local_sgl_t *local;
    const ucp_dt_remote_sgl_t *remote;
    size_t count;
} list_t;

static const char *list_fault(const list_t *list, const ucp_request_param_t *param)
{
    uint32_t fields = UCP_OP_ATTR_FIELD_REMOTE_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE;
    uint64_t local = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS;
    uint64_t remote = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_RKEYS;

    if ((fields & ~param->op_attr_mask) || param->remote_datatype != ucp_dt_make_sgl() ||
        list->local == NULL || list->remote == NULL) {
        return "it needs a list on each side: set `remote` and `remote_datatype`";
    }
    if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_REMOTE_COUNT) &&
        param->remote_count != list->count) {
        return "the two sides' counts differ";
    }
    if ((local & ~list->local->field_mask) || (remote & ~list->remote->field_mask)) {
        return "it needs local buffers and lengths, and remote addresses and keys";
    }
    return NULL;
}

static size_t list_blocks(const list_t *list, size_t index)
{
    return list->local->field_mask & UCP_DT_LOCAL_SGL_FIELD_COUNTS ? list->local->counts[index] : 1;
}

static ucs_status_t list_check_entry(const list_t *list, size_t index, bool at_once)
{
    const ucp_dt_remote_sgl_t *remote = list->remote;
    ucp_span_t span = {.address = remote->remote_addrs[index],
                       .needs = list->access == UCP_ACCESS_PUT ? UCP_RMA_WRITE : UCP_RMA_READ};
    char *mapped;

    if (__builtin_mul_overflow(list->local->lengths[index], list_blocks(list, index),
                               &span.length) ||
        ((remote->field_mask & UCP_DT_REMOTE_SGL_FIELD_LENGTHS) &&
         remote->lengths[index] != span.length)) {
        ucs_error("cannot use a scatter-gather list: the two lengths of entry %zu differ", index);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status = ucp_rma_check(list->ep, remote->rkeys[index], list->access, &span);
    if (status == UCS_OK && at_once && span.length != 0 &&
        !ucp_rma_is_mapped(list->ep, remote->rkeys[index], list->access, span.address, span.length,
                           &mapped)) {
        return list->ep->status != UCS_OK ? list->ep->status : UCS_ERR_NO_RESOURCE;
    }
    return status;
}

static ucp_blocks_t list_entry(const list_t *list, size_t index)
{
    const ucp_dt_local_sgl_t *local = list->local;

    return (ucp_blocks_t){local->buffers[index], local->lengths[index], list_blocks(list, index),
                          local->field_mask & UCP_DT_LOCAL_SGL_FIELD_STRIDES ? local->strides[index]
                                                                             : 0};
}

static void list_start_blocks(const list_t *list, size_t index, ucp_blocks_t blocks,
                              ucp_request_t *group, ucp_request_param_t *param)
{
    ucp_strided_dt_t strided = {blocks.length, blocks.stride};
    bool at_once =
        blocks.count > 1 && blocks.stride >= blocks.length && !ucp_param_is_imported(param);
    size_t parts = blocks.length == 0 ? 0 : at_once ? 1 : blocks.count;

    param->datatype = at_once ? (uintptr_t)&strided | UCP_DATATYPE_STRIDED : ucp_dt_make_contig(1);
    for (size_t i = 0; i < parts && ucp_rma_group(group)->status == UCS_OK; i++) {
        ucp_rma_group_add(
            group, ucp_rma_transfer(list->ep, list->access, blocks.address + i * blocks.stride,
                                    at_once ? blocks.count : blocks.length,
                                    list->remote->remote_addrs[index] + i * blocks.length,
                                    list->remote->rkeys[index], param));
    }
    param->datatype = ucp_dt_make_contig(1);
}

static ucp_mem_h list_memh(const list_t *list, size_t index)
{
    return list->local->field_mask & UCP_DT_LOCAL_SGL_FIELD_MEMHS ? list->local->memhs[index]
                                                                  : NULL;
}

/* Leaves the place on the host unless the list is small entries of which one is on a device. */
static ucs_status_t list_find_device(const list_t *list, ucs_memory_type_t declared,
                                     ucp_place_t *place, size_t *length_p)
{
    ucs_status_t status = UCS_OK;

    for (size_t i = 0; i < list->count; i++) {
        ucp_blocks_t blocks = list_entry(list, i);
        if ((list_memh(list, i) != NULL && list_memh(list, i)->import != NULL) ||
            __builtin_add_overflow(*length_p, blocks.length * blocks.count, length_p) ||
            *length_p / list->count >= LIST_LARGE_ENTRY) {
            return UCS_OK;
        }
    }
    for (size_t i = 0; i < list->count && status == UCS_OK && place->anchor == NULL; i++) {
        ucp_blocks_t blocks = list_entry(list, i);
        if (blocks.length != 0 && blocks.count != 0) {
            status = ucp_place_find(&list->ep->worker->context->memtypes, blocks.address, declared,
                                    place);
        }
    }
    return status;
}

static ucs_status_t list_empty_mirror(ucp_request_t *group, ucs_status_t status)
{
    group->data.offset = group->data.length;
    return status == UCS_OK ? ucp_data_sync(&group->data) : status;
}

/* `*mirror_p` stays NULL if the entries are to go from where they are. */
static ucs_status_t list_mirror(const list_t *list, ucp_request_t *group,
                                ucs_memory_type_t declared, char **mirror_p)
{
    bool puts = list->access == UCP_ACCESS_PUT;
    ucp_data_direction_t direction = puts ? UCP_DATA_PACK : UCP_DATA_UNPACK;
    ucp_place_t place = {0};
    size_t length = 0;

    ucs_status_t status = list_find_device(list, declared, &place, &length);
    if (status != UCS_OK || place.anchor == NULL) {
        return status;
    }

    ucp_blocks_t *entries =
        ucp_stage_open(&group->data, &group->worker->stager, list->count, length, place, direction);
    if (entries == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    for (size_t i = 0; i < list->count; i++) {
        entries[i] = list_entry(list, i);
    }

    ucp_rma_group(group)->end = puts ? NULL : list_empty_mirror;
    status = ucp_data_flatten(&group->data, length, direction);
    *mirror_p = group->data.buffer;
    return status;
}

static void list_start(const list_t *list, ucp_request_t *group, const ucp_request_param_t *param,
                       ucp_request_param_t *part_param)
{
    char *mirror = NULL;

    if (!ucp_param_is_host(&group->worker->stager, param)) {
        ucp_rma_group(group)->status = list_mirror(list, group, ucp_param_type(param), &mirror);
    }

    part_param->op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_DATATYPE |
                                UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FLAG_MULTI_SEND;
    part_param->memory_type = mirror != NULL ? UCS_MEMORY_TYPE_HOST : ucp_param_type(param);
    for (size_t i = 0; i < list->count; i++) {
        ucp_blocks_t blocks = list_entry(list, i);
        part_param->memh = mirror != NULL ? NULL : list_memh(list, i);
        if (mirror != NULL) {
            blocks = (ucp_blocks_t){mirror, blocks.length * blocks.count, 1, 0};
            mirror += blocks.length;
        }
        list_start_blocks(list, i, blocks, group, part_param);
    }

    const ucp_peer_t *peer = list->ep->peer;
    if (!(param->op_attr_mask & UCP_OP_ATTR_FLAG_MULTI_SEND) && peer != NULL &&
        ucp_peer_status(peer) == UCS_OK) {
        uct_chan_push(peer->chan);
    }
}

ucs_status_ptr_t ucp_rma_transfer_list(ucp_ep_t *ep, ucp_access_t access, const void *buffer,
                                       size_t count, const ucp_request_param_t *param)
{
    uint32_t mask = param->op_attr_mask;
    list_t list = {ep, access, buffer, mask & UCP_OP_ATTR_FIELD_REMOTE ? param->remote : NULL,
                   count};

    const char *fault = list_fault(&list, param);
    if (fault != NULL) {
        ucs_error("cannot use a scatter-gather list: %s", fault);
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }
    if (ucs_unlikely(ep->ready == NULL)) {
        ucp_ep_wake(ep);
    }
    for (size_t i = 0; i < count; i++) {
        ucs_status_t status = list_check_entry(&list, i, mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
        if (status != UCS_OK) {
            return UCS_STATUS_PTR(status);
        }
    }

    ucp_request_param_t part_param;
    ucp_request_t *group = ucp_rma_group_open(ep->worker, param, &part_param);
    if (group == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }

    list_start(&list, group, param, &part_param);
    return ucp_rma_group_close(group, param);
}
