/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The callback queue. Programs read its public slots with plain loads, so no other thread may write
 * them. The first slot therefore always calls dispatch_entries(), which walks a list with no lock:
 * any thread may push an entry or mark one removed, and only the dispatching thread unlinks.
 */
#include <ucs/datastruct/callbackq.h>

#include <assert.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct entry {
    _Atomic(struct entry *) next;
    ucs_callbackq_elem_t elem;
    int id;
    atomic_bool removed;
} entry_t;

struct ucs_callbackq_priv {
    _Atomic(entry_t *) head;
    atomic_bool has_removed;
    unsigned depth; /* Callbacks may dispatch again. */
    unsigned next_id;
    pthread_mutex_t lock;
};

/* Frees the removed entries, unless a dispatch further up the stack may be using one. */
static void reap(ucs_callbackq_priv_t *priv)
{
    if (priv->depth > 0) {
        return;
    }

    pthread_mutex_lock(&priv->lock);
    priv->has_removed = false;
    _Atomic(entry_t *) *link = &priv->head;
    for (entry_t *entry = *link; entry != NULL; entry = *link) {
        if (entry->removed) {
            *link = entry->next;
            free(entry);
        } else {
            link = &entry->next;
        }
    }
    pthread_mutex_unlock(&priv->lock);
}

static unsigned dispatch_entries(void *arg)
{
    ucs_callbackq_priv_t *priv = arg;
    unsigned work = 0;

    /* Acquire; pairs with the store to head in ucs_callbackq_add_safe(). */
    ++priv->depth;
    for (entry_t *entry = atomic_load_explicit(&priv->head, memory_order_acquire); entry != NULL;
         entry = atomic_load_explicit(&entry->next, memory_order_relaxed)) {
        if (!atomic_load_explicit(&entry->removed, memory_order_relaxed)) {
            work += entry->elem.cb(entry->elem.arg);
        }
    }
    assert(priv->depth > 0);
    --priv->depth;

    if (atomic_load_explicit(&priv->has_removed, memory_order_relaxed)) {
        reap(priv);
    }
    return work;
}

ucs_status_t ucs_callbackq_init(ucs_callbackq_t *cbq)
{
    ucs_callbackq_priv_t *priv = calloc(1, sizeof(*priv));
    if (priv == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    pthread_mutex_init(&priv->lock, NULL);
    *cbq = (ucs_callbackq_t){.fast_elems = {{dispatch_entries, priv}}, .priv = priv};
    return UCS_OK;
}

void ucs_callbackq_cleanup(ucs_callbackq_t *cbq)
{
    assert(cbq->priv->depth == 0); /* a dispatch under way would use freed entries */
    for (entry_t *entry = cbq->priv->head, *next; entry != NULL; entry = next) {
        next = entry->next;
        free(entry);
    }

    pthread_mutex_destroy(&cbq->priv->lock);
    free(cbq->priv);
    *cbq = (ucs_callbackq_t){0};
}

static entry_t *find(ucs_callbackq_priv_t *priv, int id)
{
    entry_t *entry = priv->head;
    while (entry != NULL && (entry->id != id || entry->removed)) {
        entry = entry->next;
    }
    return entry;
}

int ucs_callbackq_add_safe(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg)
{
    ucs_callbackq_priv_t *priv = cbq->priv;
    entry_t *entry = malloc(sizeof(*entry));
    if (entry == NULL) {
        return UCS_CALLBACKQ_ID_NULL;
    }

    pthread_mutex_lock(&priv->lock);
    int id;
    do {
        id = (int)(priv->next_id++ & INT_MAX);
    } while (find(priv, id) != NULL);

    /* Insert at the head, so that a dispatch ends even if its callbacks keep adding entries. */
    entry->elem = (ucs_callbackq_elem_t){cb, arg};
    entry->id = id;
    entry->removed = false;
    entry->next = priv->head;
    atomic_store_explicit(&priv->head, entry, memory_order_release);
    pthread_mutex_unlock(&priv->lock);
    return id;
}

int ucs_callbackq_add(ucs_callbackq_t *cbq, ucs_callback_t cb, void *arg)
{
    return ucs_callbackq_add_safe(cbq, cb, arg);
}

void *ucs_callbackq_remove_safe(ucs_callbackq_t *cbq, int id)
{
    ucs_callbackq_priv_t *priv = cbq->priv;
    void *arg = NULL;

    pthread_mutex_lock(&priv->lock);
    entry_t *entry = find(priv, id);
    if (entry != NULL) {
        arg = entry->elem.arg;
        entry->removed = true;
        priv->has_removed = true;
    }
    pthread_mutex_unlock(&priv->lock);
    return arg;
}

void *ucs_callbackq_remove(ucs_callbackq_t *cbq, int id)
{
    void *arg = ucs_callbackq_remove_safe(cbq, id);
    reap(cbq->priv);
    return arg;
}
