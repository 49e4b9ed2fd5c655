/* SPDX-License-Identifier: BSD-3-Clause */

/* The cursor over IOV lists and generic datatypes, and flattening. */
#include <ucp/dt/stage.h>

#include <ucs/log/log.h>

#include <assert.h>
#include <stdlib.h>

typedef struct ucp_flat {
    ucp_data_t original;
    bool unpacks;
    _Alignas(max_align_t) char bytes[];
} ucp_flat_t;

static ucs_status_t data_flatten(ucp_data_t *data, size_t preferred, size_t length,
                                 ucp_data_direction_t direction)
{
    size_t offset = data->offset;
    bool whole = length >= ucp_data_remaining(data);

    assert(!ucp_data_is_contig(data));
    length = ucs_min(length, ucp_data_remaining(data));
    ucp_flat_t *flat = length < PTRDIFF_MAX ? malloc(sizeof(*flat) + length) : NULL;
    if (flat == NULL) {
        ucs_error("no memory to stage %zu bytes", length);
        return data->status = UCS_ERR_NO_MEMORY;
    }

    flat->unpacks = direction == UCP_DATA_UNPACK;
    if (preferred < length && (preferred = ucp_data_try_pack(data, flat->bytes, preferred)) != 0) {
        length = preferred;
    } else if (!flat->unpacks && whole) {
        ucp_data_pack_all(data, flat->bytes);
    } else if (!flat->unpacks && data->status == UCS_OK) {
        length = ucp_data_pack(data, flat->bytes, length);
    }
    flat->original = *data;
    data->buffer = UCS_PTR_BYTE_OFFSET(flat->bytes, -offset);
    data->offset = offset;
    data->length = offset + length;
    data->kind = UCP_DATA_FLAT;
    data->flat = flat;
    return data->status;
}

ucs_status_t ucp_data_flatten(ucp_data_t *data, size_t length, ucp_data_direction_t direction)
{
    return data_flatten(data, length, length, direction);
}

ucs_status_t ucp_data_flatten_piece(ucp_data_t *data, size_t preferred, size_t most)
{
    return data_flatten(data, preferred, most, UCP_DATA_PACK);
}

static void data_restore(ucp_data_t *data, bool unpack)
{
    ucp_flat_t *flat = data->flat;
    size_t end = data->offset;

    *data = flat->original;
    if (unpack && flat->unpacks) {
        ucp_data_unpack(data, flat->bytes, end - data->offset);
    }
    free(flat);
}

void ucp_data_unflatten(ucp_data_t *data)
{
    if (data->kind == UCP_DATA_FLAT) {
        data_restore(data, true);
    }
}

ucs_status_t ucp_data_sync_state(ucp_data_t *data)
{
    ucp_data_unflatten(data);
    return data->kind == UCP_DATA_STAGED ? ucp_stage_sync(data) : data->status;
}

void ucp_data_close_state(ucp_data_t *data)
{
    if (data->kind == UCP_DATA_FLAT) {
        data_restore(data, false);
    }
    if (data->kind == UCP_DATA_STAGED) {
        ucp_stage_close(data);
    } else if (data->kind == UCP_DATATYPE_GENERIC) {
        data->kind = UCP_DATATYPE_CONTIG;
        data->generic.type->ops.finish(data->generic.state);
    }
}

const ucp_data_t *ucp_data_original(const ucp_data_t *data)
{
    return data->kind == UCP_DATA_FLAT ? &data->flat->original : data;
}

ucs_memory_type_t ucp_data_type(const ucp_data_t *data)
{
    data = ucp_data_original(data);
    return data->kind == UCP_DATA_UNSTAGED ? data->unstaged_type : ucp_data_place(data).type;
}

size_t ucp_data_next_run(ucp_data_t *data, size_t limit, char **run_p)
{
    if (ucs_unlikely(data->kind == UCP_DATA_STAGED)) {
        return ucp_stage_next_run(data, limit, run_p);
    }

    size_t length = ucs_min(limit, ucp_data_remaining(data));

    *run_p = NULL;
    if (length > 0 && ucp_data_is_contig(data)) {
        *run_p = UCS_PTR_BYTE_OFFSET(data->buffer, data->offset);
    } else if (length > 0) {
        const ucp_dt_iov_t *iov = (const ucp_dt_iov_t *)data->buffer;
        while (data->iov.offset == iov[data->iov.index].length) {
            data->iov.index++;
            data->iov.offset = 0;
        }
        *run_p = (char *)iov[data->iov.index].buffer + data->iov.offset;
        length = ucs_min(length, iov[data->iov.index].length - data->iov.offset);
        data->iov.offset += length;
    }
    data->offset += length;
    return length;
}

static size_t data_pack_generic(ucp_data_t *data, void *dest, size_t room, bool may_decline)
{
    size_t length = data->generic.type->ops.pack(data->generic.state, data->offset, dest, room);

    if (length == 0 && data->generic.type->pack_error != UCS_OK) {
        data->status = data->generic.type->pack_error;
        return 0;
    }
    if ((length == 0 && !may_decline) || length > room) {
        ucs_error("a datatype packed %zu bytes into room for %zu", length, room);
        data->status = UCS_ERR_INVALID_PARAM;
        return 0;
    }
    data->offset += length;
    return length;
}

size_t ucp_data_pack(ucp_data_t *data, void *dest, size_t room)
{
    room = ucs_min(room, ucp_data_remaining(data));
    if (data->kind == UCP_DATATYPE_GENERIC && room > 0) {
        return data_pack_generic(data, dest, room, false);
    }
    if (data->kind == UCP_DATA_STAGED) {
        ucp_stage_copy(data, dest, room);
        return room;
    }

    for (size_t done = 0; done < room;) {
        char *run;
        size_t length = ucp_data_next_run(data, room - done, &run);
        ucs_copy((char *)dest + done, run, length);
        done += length;
    }
    return room;
}

size_t ucp_data_try_pack(ucp_data_t *data, void *dest, size_t room)
{
    return data->kind == UCP_DATATYPE_GENERIC && room < ucp_data_remaining(data)
               ? data_pack_generic(data, dest, room, true)
               : ucp_data_pack(data, dest, room);
}

ucs_status_t ucp_data_pack_all(ucp_data_t *data, char *dest)
{
    while (ucp_data_remaining(data) != 0 && data->status == UCS_OK) {
        dest += ucp_data_pack(data, dest, SIZE_MAX);
    }
    return data->status;
}

void ucp_data_unpack_noncontig(ucp_data_t *data, const void *src, size_t length)
{
    if (data->kind == UCP_DATATYPE_GENERIC) {
        if (length > 0 && data->status == UCS_OK) {
            data->status =
                data->generic.type->ops.unpack(data->generic.state, data->offset, src, length);
        }
        data->offset += length;
        return;
    }
    if (data->kind == UCP_DATA_STAGED) {
        ucp_stage_copy(data, (char *)src, length);
        return;
    }

    for (size_t done = 0; done < length;) {
        char *run;
        size_t piece = ucp_data_next_run(data, length - done, &run);
        ucs_copy(run, (const char *)src + done, piece);
        done += piece;
    }
}
