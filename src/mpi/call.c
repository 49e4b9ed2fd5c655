/* SPDX-License-Identifier: BSD-3-Clause */

/* Running a blocking collective (call.h). */
#include <mpi/call.h>
#include <mpi/reduction.h>

#include <stdlib.h>

enum {
    DECLINED = -1, /* in place of an MPI error: the call is the MPI's */
    /* A rank that is always the last to come never waits, but its messages have to move too. */
    PROGRESS_PERIOD = 32
};

typedef struct {
    const mpi_form_t *form;
    mpi_comm_t *comm;
    int root;
    bool in_place;
    mpi_handle_t op;
    mpi_reduction_t reduction;
    /* A side that this rank does not have, or that is in place, has MPI_SHAPE_NONE. */
    mpi_buffer_t send;
    mpi_buffer_t recv;
} call_t;

static bool is_present(const mpi_buffer_t *buffer)
{
    return buffer->args.shape != MPI_SHAPE_NONE;
}

static bool scatters_result(const mpi_form_t *form)
{
    return form->type & (UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV);
}

/* ---- Reading the arguments ---- */

/* Returns the arguments that follow. */
static const mpi_word_t *read_side(mpi_buffer_args_t *side, mpi_shape_t shape, bool wide,
                                   const mpi_word_t *args)
{
    *side = (mpi_buffer_args_t){.shape = shape, .wide = wide};
    if (shape != MPI_SHAPE_NONE) {
        side->address = *args++;
        side->count = *args++;
        side->displacements = shape == MPI_SHAPE_VECTOR ? *args++ : 0;
        side->datatype = mpi_handle(*args++);
    }
    return args;
}

static void read_arguments(call_t *call, bool wide, const mpi_word_t *args)
{
    const mpi_form_t *form = call->form;

    if (form->flags & MPI_FORM_REDUCES) {
        call->send.args =
            (mpi_buffer_args_t){form->send, wide, args[0], args[2], 0, mpi_handle(args[3])};
        call->recv.args = call->send.args;
        call->recv.args.shape = form->recv;
        call->recv.args.address = args[1];
        call->op = mpi_handle(args[4]);
    } else {
        read_side(&call->recv.args, form->recv, wide,
                  read_side(&call->send.args, form->send, wide, args));
    }
    call->root = form->flags & MPI_FORM_ROOTED ? (int)args[form->arity - 2] : 0;
}

/* Drops the sides that mean nothing on this rank. */
static void choose_sides(call_t *call)
{
    const mpi_form_t *form = call->form;
    mpi_buffer_args_t *send = &call->send.args;
    mpi_buffer_args_t *recv = &call->recv.args;
    bool is_root = !(form->flags & MPI_FORM_ROOTED) || (uint32_t)call->root == call->comm->rank;
    mpi_buffer_args_t *optional = form->flags & MPI_FORM_ROOT_SENDS ? recv : send;

    call->in_place = is_root && optional->shape != MPI_SHAPE_NONE &&
                     optional->address == mpi_library.abi.in_place;
    if (form->type == UCC_COLL_TYPE_BCAST) {
        *recv = *send;
        (is_root ? recv : send)->shape = MPI_SHAPE_NONE;
    } else if (!is_root) {
        (form->flags & MPI_FORM_ROOT_SENDS ? send : recv)->shape = MPI_SHAPE_NONE;
    } else if (call->in_place && scatters_result(form)) {
        send->address = recv->address;
    } else if (call->in_place) {
        optional->shape = MPI_SHAPE_NONE;
    }
    if (form->send == MPI_SHAPE_COUNTS && send->count != 0) {
        recv->count = (mpi_word_t)mpi_array_entry(send->count, send->wide, call->comm->rank);
    }
}

static bool call_check(call_t *call)
{
    const mpi_buffer_t *either = is_present(&call->send) ? &call->send : &call->recv;

    return (uint32_t)call->root < call->comm->size &&
           (!is_present(&call->send) || mpi_buffer_check(&call->send, call->comm)) &&
           (!is_present(&call->recv) || mpi_buffer_check(&call->recv, call->comm)) &&
           (!(call->form->flags & MPI_FORM_REDUCES) ||
            mpi_reduction_check(&call->reduction, call->op, either->type));
}

/* The size of a block, where MPI makes that equal on all ranks, and otherwise 0. */
static size_t common_bytes(const call_t *call)
{
    const mpi_buffer_t *either = is_present(&call->send) ? &call->send : &call->recv;

    if (!is_present(either) || call->form->send >= MPI_SHAPE_COUNTS ||
        call->form->recv >= MPI_SHAPE_COUNTS) {
        return 0;
    }
    return mpi_buffer_bytes(either) / (either->args.shape == MPI_SHAPE_EACH ? call->comm->size : 1);
}

/* ---- Running it ---- */

static int raise_error(const call_t *call, ucc_status_t status)
{
    const mpi_abi_t *abi = &mpi_library.abi;
    int error = status == UCC_ERR_INVALID_PARAM ? abi->err_truncate
                : status == UCC_ERR_NO_MEMORY   ? abi->err_no_mem
                                                : abi->err_other;

    pmpi.Comm_call_errhandler(call->comm->handle, error);
    return error;
}

/* libucc takes the counts of a reduce_scatter with its destination, and not with its source. */
static void move_counts(const call_t *call, ucc_coll_args_t *args)
{
    ucc_coll_buffer_info_v_t counted = args->src.info_v;

    args->src.info = (ucc_coll_buffer_info_t){counted.buffer, (uint64_t)call->send.elements,
                                              counted.datatype, counted.mem_type};
    counted.buffer = args->dst.info.buffer;
    args->dst.info_v = counted;
}

static bool open_sides(call_t *call, ucc_coll_args_t *args)
{
    const mpi_form_t *form = call->form;
    bool reduces = form->flags & MPI_FORM_REDUCES;
    ucc_datatype_t datatype = reduces ? call->reduction.datatype : MPI_NO_UCC_DATATYPE;
    mpi_layout_t layout = reduces && call->reduction.is_users ? MPI_LAYOUT_OWN : MPI_LAYOUT_ANY;
    /* In place, MPI wants a scattered result at the start of the source, which is still in use. */
    bool defers = call->in_place && scatters_result(form);

    args->op = reduces ? call->reduction.op : UCC_OP_SUM;
    args->flags |= call->in_place && !defers ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0;
    if ((is_present(&call->send) && !mpi_buffer_open(&call->send, layout, datatype, &args->src)) ||
        (is_present(&call->recv) &&
         !mpi_buffer_open(&call->recv, defers ? MPI_LAYOUT_PACKED : layout, datatype,
                          form->type == UCC_COLL_TYPE_BCAST ? &args->src : &args->dst))) {
        return false;
    }
    if (form->send == MPI_SHAPE_COUNTS) {
        move_counts(call, args);
    }
    return true;
}

static int pack_inputs(const call_t *call, const ucc_coll_args_t *args)
{
    if (ucs_unlikely(call->send.packed != NULL)) {
        return mpi_buffer_pack(&call->send, MPI_ALL_BLOCKS);
    }
    if (ucs_unlikely(call->recv.packed != NULL) && (args->flags & UCC_COLL_ARGS_FLAG_IN_PLACE)) {
        return mpi_buffer_pack(&call->recv, call->form->send == MPI_SHAPE_ONE
                                                ? (int64_t)call->comm->rank
                                                : MPI_ALL_BLOCKS);
    }
    return MPI_SUCCESS;
}

static int call_run(call_t *call)
{
    ucc_coll_args_t args;

    /* One by one, since clearing the whole struct shows in the time of a small collective. */
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    args.coll_type = call->form->type;
    args.root = (uint64_t)call->root;
    if (!open_sides(call, &args)) {
        return raise_error(call, UCC_ERR_NO_MEMORY);
    }

    int error = pack_inputs(call, &args);
    if (error != MPI_SUCCESS) {
        return error;
    }

    ucc_status_t status = uccx_collective_run(&args, call->comm->team, mpi_progress, NULL);
    if (ucs_unlikely(status != UCC_OK)) {
        return status == UCC_ERR_NOT_SUPPORTED ? DECLINED : raise_error(call, status);
    }
    if (++call->comm->calls % PROGRESS_PERIOD == 0) {
        mpi_progress(NULL);
    }
    return call->recv.packed != NULL ? mpi_buffer_unpack(&call->recv, MPI_ALL_BLOCKS) : MPI_SUCCESS;
}

static int call_run_and_free(call_t *call)
{
    bool by_user = (call->form->flags & MPI_FORM_REDUCES) && call->reduction.is_users;

    if (by_user && !mpi_reduction_open(&call->reduction)) {
        return raise_error(call, UCC_ERR_NO_MEMORY);
    }
    call->send.packed = call->send.heap = NULL;
    call->recv.packed = call->recv.heap = NULL;

    int error = call_run(call);
    if (ucs_unlikely(call->send.heap != NULL || call->recv.heap != NULL)) {
        free(call->send.heap);
        free(call->recv.heap);
    }
    if (by_user) {
        mpi_reduction_close(&call->reduction);
    }
    return error;
}

int mpi_call(const mpi_form_t *form, bool wide, mpi_link_t *link, const mpi_word_t *args)
{
    call_t call;
    int error = DECLINED;

    call.form = form;
    call.comm = mpi_layer.active ? mpi_comm_find(mpi_handle(args[form->arity - 1])) : NULL;
    if (call.comm != NULL) {
        read_arguments(&call, wide, args);
        choose_sides(&call);
        if (call_check(&call) &&
            (call.comm->team != NULL || mpi_comm_earn_team(call.comm, common_bytes(&call)))) {
            error = call_run_and_free(&call);
        }
    }
    return error != DECLINED ? error : mpi_link_forward(link, args);
}
