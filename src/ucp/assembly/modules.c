/* SPDX-License-Identifier: BSD-3-Clause */

/* The table of modules, from which come the layout of the objects and the message handlers. */
#include <ucp/assembly/modules.h>

#include <ucp/am/am.h>
#include <ucp/cm/cm.h>
#include <ucp/core/body.h>
#include <ucp/mcast/group.h>
#include <ucp/proto/rndv.h>
#include <ucp/rma/rma.h>
#include <ucp/stats/stats.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>

#include <assert.h>

_Static_assert((int)UCP_MSG_COUNT <= (int)UCT_CHAN_ID_COUNT, "every message needs an id");

static void modules_ignore(void *owner, const uct_arrival_t *arrival)
{
}

static void modules_reject(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_reject(owner, "a message of an unknown kind");
}

/* Wireup comes last, since it closes the lanes that the others use. */
static ucp_module_t *const modules[] = {&ucp_stats_module,    &ucp_mcast_module,  &ucp_cm_module,
                                        &ucp_stream_module,   &ucp_tag_module,    &ucp_am_module,
                                        &ucp_rma_module,      &ucp_rndv_module,   &ucp_idle_module,
                                        &ucp_deferred_module, &ucp_wireup_module, NULL};

static ucp_assembly_t assembly = {
    .modules = modules,
    .sizes = {sizeof(ucp_context_t), sizeof(ucp_worker_t), sizeof(ucp_peer_t), sizeof(ucp_ep_t)},
    .consumer = {.adopt = ucp_peer_adopt,
                 .sink_done = ucp_body_on_sink_done,
                 .closed = ucp_peer_on_closed,
                 .message = {[UCP_MSG_GOODBYE] = ucp_peer_on_goodbye,
                             [UCP_MSG_NO_MEMORY] = ucp_peer_on_no_memory,
                             [UCP_MSG_MARKER] = modules_ignore,
                             [UCP_MSG_EP_CLOSED] = ucp_ep_on_closed,
                             [UCP_MSG_COUNT... UCT_CHAN_ID_COUNT - 1] = modules_reject}}};

/* Returns the offset of `size` more bytes in an object. */
static size_t modules_reserve(size_t *object_size, size_t size)
{
    size_t offset = ucs_align_up(*object_size, sizeof(uint64_t));

    *object_size = offset + size;
    return offset;
}

static void modules_assemble(void)
{
    for (ucp_module_t *const *entry = modules; *entry != NULL; entry++) {
        ucp_module_t *module = *entry;

        module->offsets.context = modules_reserve(&assembly.sizes.context, module->sizes.context);
        module->offsets.worker = modules_reserve(&assembly.sizes.worker, module->sizes.worker);
        module->offsets.peer = modules_reserve(&assembly.sizes.peer, module->sizes.peer);
        module->offsets.ep = modules_reserve(&assembly.sizes.ep, module->sizes.ep);
        for (unsigned id = 0; id < UCP_MSG_COUNT; id++) {
            if (module->handlers[id] != NULL) {
                assert(assembly.consumer.message[id] == NULL);
                assembly.consumer.message[id] = module->handlers[id];
            }
        }
    }
}

const ucp_assembly_t *ucp_assemble(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, modules_assemble);
    return &assembly;
}
