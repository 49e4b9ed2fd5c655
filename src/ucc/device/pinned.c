/* SPDX-License-Identifier: BSD-3-Clause */

/* Pinned host memory. Pinning takes milliseconds, so a context keeps what its tasks have used. */
#include <ucc/device/staging.h>

#include <stdlib.h>

enum {
    PINNED_MIN_SIZE = 64 * UCS_KIB,
    PINNED_MAX_KEPT = 256 * UCS_MIB
};

typedef struct ucc_pinned {
    struct ucc_pinned *next;
    void *bytes;
    size_t size;
} pinned_t;

void ucc_pinned_trim(ucc_context_t *context, size_t limit)
{
    for (pinned_t **link = &context->pinned; *link != NULL;) {
        pinned_t *pinned = *link;
        if (pinned->size <= limit) {
            limit -= pinned->size;
            link = &pinned->next;
        } else {
            *link = pinned->next;
            ucpx_mem_free(context->ucp, pinned->bytes);
            free(pinned);
        }
    }
}

static void pinned_put(ucc_task_t *task, void *arg)
{
    pinned_t *pinned = arg;

    pinned->next = task->context->pinned;
    task->context->pinned = pinned;
    ucc_pinned_trim(task->context, PINNED_MAX_KEPT);
}

static pinned_t *pinned_take(ucc_context_t *context, size_t size)
{
    for (pinned_t **link = &context->pinned; *link != NULL; link = &(*link)->next) {
        pinned_t *pinned = *link;
        if (pinned->size >= size && pinned->size / 4 <= size) {
            *link = pinned->next;
            return pinned;
        }
    }
    return NULL;
}

char *ucc_pinned_get(ucc_task_t *task, size_t size, const void *device)
{
    size = ucs_align_up(size, PINNED_MIN_SIZE);

    pinned_t *pinned = pinned_take(task->context, size);
    if (pinned == NULL) {
        pinned = malloc(sizeof(*pinned));
        ucc_status_t status =
            pinned != NULL
                ? ucc_status_from_ucs(ucpx_mem_alloc(task->context->ucp, UCS_MEMORY_TYPE_HOST, size,
                                                     device, &pinned->bytes))
                : ucc_no_memory("staging a collective");
        if (pinned == NULL || status != UCC_OK) {
            ucc_task_fail(task, status);
            free(pinned);
            return NULL;
        }
        pinned->size = size;
    }

    char *bytes = pinned->bytes;
    ucc_task_on_free(task, pinned_put, pinned);
    return task->error == UCC_OK ? bytes : NULL;
}
