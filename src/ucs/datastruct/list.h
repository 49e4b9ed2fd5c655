/* SPDX-License-Identifier: BSD-3-Clause */

/* An intrusive, circular, doubly linked list. The same type is the head and the link. */
#ifndef UCS_DATASTRUCT_LIST_H
#define UCS_DATASTRUCT_LIST_H

#include <ucs/sys/compiler_def.h>

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct ucs_list {
    struct ucs_list *next;
    struct ucs_list *prev;
} ucs_list_t;

static inline void ucs_list_init(ucs_list_t *list)
{
    list->next = list;
    list->prev = list;
}

/* On a link that was initialised or unlinked, this tells that it is in no list. */
static inline bool ucs_list_is_empty(const ucs_list_t *list)
{
    return list->next == list;
}

static inline void ucs_list_append(ucs_list_t *list, ucs_list_t *link)
{
    ucs_list_t *last = list->prev;

    assert(last->next == list && link != last);
    link->next = list;
    link->prev = last;
    last->next = link;
    list->prev = link;
}

/* Leaves `link` itself undefined. */
static inline void ucs_list_remove(ucs_list_t *link)
{
    assert(link->prev->next == link && link->next->prev == link);
    link->prev->next = link->next;
    link->next->prev = link->prev;
}

/* Leaves `link` empty, so that unlinking it again does nothing. */
static inline void ucs_list_unlink(ucs_list_t *link)
{
    ucs_list_remove(link);
    ucs_list_init(link);
}

/* Unlinks the first element. Unlike ucs_list_unlink(), it lets an analyser see the head change. */
static inline ucs_list_t *ucs_list_pop(ucs_list_t *list)
{
    ucs_list_t *link = list->next;

    assert(link != list && link->prev == list);
    list->next = link->next;
    link->next->prev = list;
    ucs_list_init(link);
    return link;
}

static inline void ucs_list_replace(ucs_list_t *link, ucs_list_t *successor)
{
    ucs_list_append(link, successor);
    ucs_list_remove(link);
}

/* Moves every element of `from` to the end of `list`. */
static inline void ucs_list_splice(ucs_list_t *list, ucs_list_t *from)
{
    assert(list != from);
    if (!ucs_list_is_empty(from)) {
        from->next->prev = list->prev;
        from->prev->next = list;
        list->prev->next = from->next;
        list->prev = from->prev;
        ucs_list_init(from);
    }
}

#define ucs_list_first(list, type, member) ucs_container_of((list)->next, type, member)
#define ucs_list_last(list, type, member)  ucs_container_of((list)->prev, type, member)

/* Declares `link`, a ucs_list_t pointer, and walks the list with it. */
#define ucs_list_for_each(link, list) \
    for (ucs_list_t *link = (list)->next; link != (list); link = link->next)

/* The body may remove `link`, but no other element. */
#define ucs_list_for_each_safe(link, list)                                           \
    for (ucs_list_t *link = (list)->next, *link##_next = link->next; link != (list); \
         link = link##_next, link##_next = link->next)

#endif
