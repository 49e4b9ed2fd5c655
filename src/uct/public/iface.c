/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening and closing a public interface, and its progress. */
#include <uct/public/public.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    API_MAX_PADDING = UCS_MIB, /* of headroom, and of alignment */
    API_PROGRESS_FLAGS = UCT_PROGRESS_SEND | UCT_PROGRESS_RECV
};

static unsigned api_progress(void *arg)
{
    uct_api_iface_t *api = arg;
    uint64_t now;

    /* A callback may call progress, but a channel cannot deliver within a delivery. */
    if (api->in_progress) {
        return 0;
    }

    api->in_progress = true;
    unsigned count = uct_base_worker_progress(api->own_worker, &now);
    api->in_progress = false;
    return count;
}

static unsigned api_iface_progress(uct_iface_h iface)
{
    return api_progress(uct_api_iface(iface));
}

static void api_progress_enable(uct_iface_h iface, unsigned flags)
{
    uct_api_iface_t *api = uct_api_iface(iface);

    api->progress_flags |= flags & API_PROGRESS_FLAGS;
    if (api->progress_flags != 0) {
        uct_worker_progress_register_safe(api->worker, api_progress, api, 0, &api->progress_id);
    }
}

static void api_progress_disable(uct_iface_h iface, unsigned flags)
{
    uct_api_iface_t *api = uct_api_iface(iface);

    api->progress_flags &= ~flags;
    if (api->progress_flags == 0) {
        uct_worker_progress_unregister_safe(api->worker, &api->progress_id);
    }
}

static void api_close(uct_iface_h iface)
{
    uct_api_iface_t *api = uct_api_iface(iface);

    api_progress_disable(iface, API_PROGRESS_FLAGS);
    api->on_error = NULL;
    /* Closing the channels ends the accesses that go through them, and so closes those lanes. */
    if (api->iface->component->tl.chan_ops == NULL) {
        uct_api_lanes_drain(api);
    }
    uctx_iface_close(api->iface);
    assert(ucs_list_is_empty(&api->lanes) && api->accesses == 0);
    uct_am_eps_cleanup(api);
    uct_worker_destroy(&api->own_worker->super);
    free(api->spare);
    free(api);
}

static ucs_status_t api_take_params(uct_api_iface_t *api, const uct_iface_params_t *params)
{
    uint64_t mask = params->field_mask;

    if (mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER) {
        api->on_error = params->err_handler;
    }
    if (mask & UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG) {
        api->error_arg = params->err_handler_arg;
    }
    api->headroom = (mask & UCT_IFACE_PARAM_FIELD_RX_HEADROOM) ? params->rx_headroom : 0;
    api->alignment = (mask & UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT) ? params->am_alignment : 1;
    api->align_offset =
        (mask & UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET) ? params->am_align_offset : 0;

    if (api->headroom > API_MAX_PADDING || api->alignment > API_MAX_PADDING ||
        !ucs_is_power_of_two(api->alignment)) {
        ucs_error("rx_headroom (%zu) and am_alignment (%zu) may be at most %d, and the alignment "
                  "must be a power of two",
                  api->headroom, api->alignment, API_MAX_PADDING);
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

static ucs_status_t api_find_device(uct_md_h md, const uct_iface_params_t *params,
                                    uct_tl_resource_desc_t *device)
{
    if (!(params->field_mask & UCT_IFACE_PARAM_FIELD_OPEN_MODE) ||
        !(params->field_mask & UCT_IFACE_PARAM_FIELD_DEVICE) ||
        params->open_mode != UCT_IFACE_OPEN_MODE_DEVICE) {
        ucs_error("an interface needs UCT_IFACE_OPEN_MODE_DEVICE, and the device");
        return UCS_ERR_INVALID_PARAM;
    }

    uct_tl_resource_desc_t *devices;
    unsigned count;
    ucs_status_t status = uct_md_check_tl_name(md, params->mode.device.tl_name);
    if (status != UCS_OK || (status = uct_md_query_tl_resources(md, &devices, &count)) != UCS_OK) {
        return status;
    }

    const char *name = params->mode.device.dev_name != NULL ? params->mode.device.dev_name : "";
    const char *tl_name = params->mode.device.tl_name;
    status = UCS_ERR_NO_DEVICE;
    for (unsigned i = 0; i < count && status != UCS_OK; i++) {
        if (strcmp(devices[i].dev_name, name) == 0 &&
            (strcmp(devices[i].tl_name, tl_name) == 0 ||
             strcmp(md->component->tl.name, tl_name) == 0)) {
            *device = devices[i];
            status = UCS_OK;
        }
    }
    if (status != UCS_OK) {
        ucs_error("transport %s has no device \"%s\" (see \"ucx_info -d\")", tl_name, name);
    }
    uct_release_tl_resource_list(devices);
    return status;
}

/* Open MPI takes zero-copy access to mean that it can register any buffer, and hangs if not. */
static void api_withhold_zcopy(uct_base_iface_t *iface)
{
    iface->attr.cap.flags &= ~(UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY);
}

static void api_install(uct_base_iface_t *iface)
{
    uint64_t md_flags = iface->component->md_flags;

    iface->super.ops.iface_progress = api_iface_progress;
    iface->super.ops.iface_progress_enable = api_progress_enable;
    iface->super.ops.iface_progress_disable = api_progress_disable;
    iface->super.ops.iface_close = api_close;
    iface->attr.cap.flags |= UCT_IFACE_FLAG_PENDING;
    iface->attr.ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;

    if ((md_flags & UCT_MD_FLAG_NEED_RKEY) && !(md_flags & UCT_MD_FLAG_REG)) {
        api_withhold_zcopy(iface);
    }
    if (iface->component->tl.chan_ops != NULL) {
        iface->attr.cap.flags |= UCT_IFACE_FLAG_CB_SYNC;
        iface->attr.cap.event_flags =
            UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
        uct_am_eps_install(iface);
        uct_am_send_install(iface);
    }
    uct_api_access_install(iface);
}

static ucs_status_t api_open(uct_api_iface_t *api, const uct_iface_params_t *params,
                             const uct_iface_config_t *config)
{
    uct_tl_resource_desc_t device;
    uct_worker_h worker;
    ucs_status_t status;

    if ((status = api_find_device(api->md, params, &device)) != UCS_OK ||
        (status = api_take_params(api, params)) != UCS_OK ||
        (status = uct_worker_create(NULL, UCS_THREAD_MODE_SINGLE, &worker)) != UCS_OK) {
        return status;
    }

    api->own_worker = uct_base_worker(worker);
    ucs_list_init(&api->lanes);
    uct_am_eps_init(api);
    uct_iface_spec_t spec = {.worker = api->own_worker,
                             .config = config->values,
                             .devices = &device,
                             .device_count = 1,
                             .id = ucs_machine_random(),
                             .sleeps = true,
                             .consumer = &uct_am_consumer,
                             .consumer_arg = api,
                             .md = api->md,
                             .needs_access = true};
    status = uctx_iface_open(api->md->component, &spec, &api->iface);
    if (status != UCS_OK) {
        uct_worker_destroy(worker);
    }
    return status;
}

ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t *params,
                            const uct_iface_config_t *config, uct_iface_h *iface_p)
{
    if (config == NULL || config->component != md->component ||
        (config->values == NULL && md->component->config != NULL)) {
        ucs_error("%s: an interface needs the settings from its uct_md_iface_config_read()",
                  md->component->name);
        return UCS_ERR_INVALID_PARAM;
    }

    uct_api_iface_t *api = malloc(sizeof(*api));
    if (api == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *api = (uct_api_iface_t){.worker = worker, .progress_id = UCS_CALLBACKQ_ID_NULL, .md = md};
    ucs_status_t status = api_open(api, params, config);
    if (status != UCS_OK) {
        free(api);
        return status;
    }

    api_install(api->iface);
    *iface_p = &api->iface->super;
    return UCS_OK;
}
