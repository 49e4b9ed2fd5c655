/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Watching ranges of addresses for the loss of their pages: munmap(), mremap(), madvise(), a
 * shrinking heap, or a mapping made on top. The events come from the application if it has promised
 * them (ucm_set_external_event), and else from userfaultfd, through a thread that runs while
 * anything is watched. Only one userfaultfd can watch a page, so this is part of the ib module
 * and not of ucs, of which every library has a copy.
 */
#ifndef UCT_IB_RCACHE_UNMAP_H
#define UCT_IB_RCACHE_UNMAP_H

#include <ucs/datastruct/list.h>

#include <stdint.h>

BEGIN_C_DECLS

typedef struct {
    ucs_list_t link;
    uintptr_t start; /* whole pages */
    uintptr_t end;
    bool stale;
} uct_unmap_watch_t;

/* Takes a reference to the source of events. False, with an info message, if there is none. */
bool uct_unmap_events_open(void);

/* After the last of the holder's watches has stopped. */
void uct_unmap_events_close(void);

/* Comes before the pages are pinned. False if the range cannot be watched, as a file's cannot. */
bool uct_unmap_watch_start(uct_unmap_watch_t *watch, const void *address, size_t length);

void uct_unmap_watch_stop(uct_unmap_watch_t *watch);

/*
 * Brings all watches up to date, and gives the number of those that have ever gone stale. False if
 * another thread is amid an unmap, so that no watch can be trusted just now. That takes a system
 * call, unless the caller knows that it cannot be so.
 */
bool uct_unmap_sync(bool unmaps_are_serial, uint64_t *stale_count_p);

static inline bool uct_unmap_watch_is_stale(const uct_unmap_watch_t *watch)
{
    return __atomic_load_n(&watch->stale, __ATOMIC_RELAXED);
}

END_C_DECLS

#endif
