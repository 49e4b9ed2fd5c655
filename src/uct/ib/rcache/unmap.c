/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Unmap events.
 *
 * A thread that unmaps watched memory sleeps until its event has been read, perhaps inside free().
 * So nothing allocates or frees under `lock`, and the reader holds that from before a read until
 * the watches are marked. Ranges are registered for write protection that is never switched on:
 * that brings the events and no page fault.
 */
#include <uct/ib/rcache/unmap.h>

#include <uct/ib/rcache/maps.h>

#include <ucm/api/ucm.h>
#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>
#include <ucs/sys/thread.h>

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum {
    UNMAP_KNOWN_MAPPINGS = 32
};

static struct {
    pthread_mutex_t holders_lock;
    unsigned holders;
    int fd; /* -1 where the application reports */
    int stop_fd;
    pthread_t reader;

    pthread_mutex_t lock;
    ucs_list_t watches;
    uint64_t stale_count;
    /* Mappings that have been registered, and have lost no part since; the oldest gives way. */
    uct_span_t known[UNMAP_KNOWN_MAPPINGS];
    unsigned known_count; /* that there have ever been */
} unmap = {.holders_lock = PTHREAD_MUTEX_INITIALIZER,
           .fd = -1,
           .stop_fd = -1,
           .lock = PTHREAD_MUTEX_INITIALIZER,
           .watches = {&unmap.watches, &unmap.watches}};

static bool unmap_overlaps(const uct_unmap_watch_t *watch, uintptr_t start, uintptr_t end)
{
    return watch->start < end && start < watch->end;
}

static void unmap_mark(uintptr_t start, uintptr_t end)
{
    ucs_list_for_each (link, &unmap.watches) {
        uct_unmap_watch_t *watch = ucs_container_of(link, uct_unmap_watch_t, link);
        if (unmap_overlaps(watch, start, end) && !watch->stale) {
            __atomic_store_n(&watch->stale, true, __ATOMIC_RELAXED);
            unmap.stale_count++;
        }
    }
}

static void unmap_forget_mappings(uintptr_t start, uintptr_t end)
{
    for (uct_span_t *span = unmap.known; span < unmap.known + UNMAP_KNOWN_MAPPINGS; span++) {
        if (span->start < end && start < span->end) {
            *span = (uct_span_t){0};
        }
    }
}

static void unmap_on_event(const struct uffd_msg *event)
{
    bool moved = event->event == UFFD_EVENT_REMAP;
    uintptr_t start = moved ? event->arg.remap.from : event->arg.remove.start;
    uintptr_t end = moved ? start + event->arg.remap.len : event->arg.remove.end;

    unmap_mark(start, end);
    if (event->event != UFFD_EVENT_REMOVE) {
        unmap_forget_mappings(start, end);
    }
}

static void unmap_on_report(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
    uintptr_t start = (uintptr_t)event->vm_unmapped.address;

    pthread_mutex_lock(&unmap.lock);
    unmap_mark(start, start + ucs_min(event->vm_unmapped.size, UINTPTR_MAX - start));
    pthread_mutex_unlock(&unmap.lock);
}

static void *unmap_read_events(void *arg)
{
    struct pollfd fds[] = {{unmap.fd, POLLIN, 0}, {unmap.stop_fd, POLLIN, 0}};
    struct uffd_msg event;

    while (fds[1].revents == 0) {
        poll(fds, 2, -1);
        pthread_mutex_lock(&unmap.lock);
        /* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): it does not block. */
        while (read(unmap.fd, &event, sizeof(event)) == sizeof(event)) {
            unmap_on_event(&event);
        }
        pthread_mutex_unlock(&unmap.lock);
    }
    /* A thread's end drops its stack's pages, and nobody would read that event. */
    close(unmap.fd);
    return NULL;
}

static void unmap_close_descriptors(void)
{
    if (unmap.fd >= 0) {
        close(unmap.fd);
    }
    if (unmap.stop_fd >= 0) {
        close(unmap.stop_fd);
    }
    unmap.fd = unmap.stop_fd = -1;
    memset(unmap.known, 0, sizeof(unmap.known));
}

/* Returns 0 or an errno value. Kernels before 5.11 know no UFFD_USER_MODE_ONLY, nor need it. */
static int unmap_open_kernel(void)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_PAGEFAULT_FLAG_WP};

    unmap.fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (unmap.fd < 0 && errno == EINVAL) {
        unmap.fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    }

    int error = unmap.fd < 0 || ioctl(unmap.fd, UFFDIO_API, &api) != 0 ||
                        (unmap.stop_fd = eventfd(0, EFD_CLOEXEC)) < 0
                    ? errno
                    : ucs_thread_start(&unmap.reader, "laneway-unmap", unmap_read_events, NULL);
    if (error != 0) {
        unmap_close_descriptors();
    }
    return error;
}

/* The child's memory is not watched, and its descriptor would keep the parent's alive. */
static void unmap_reset_in_child(void)
{
    pthread_mutex_init(&unmap.holders_lock, NULL);
    pthread_mutex_init(&unmap.lock, NULL);
    while (!ucs_list_is_empty(&unmap.watches)) {
        uct_unmap_watch_t *watch = ucs_list_first(&unmap.watches, uct_unmap_watch_t, link);
        ucs_list_unlink(&watch->link);
        watch->stale = true;
        unmap.stale_count++;
    }
    if (unmap.fd >= 0) {
        unmap.holders = 0;
    }
    unmap_close_descriptors();
}

static void unmap_prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, unmap_reset_in_child);
}

bool uct_unmap_events_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int error = 0;

    pthread_once(&once, unmap_prepare_for_fork);
    pthread_mutex_lock(&unmap.holders_lock);
    if (unmap.holders == 0 &&
        ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, unmap_on_report, NULL) != UCS_OK) {
        error = unmap_open_kernel();
    }
    unmap.holders += error == 0;
    pthread_mutex_unlock(&unmap.holders_lock);

    if (error != 0) {
        ucs_info("the registration cache is off: the application reports no unmap events, and "
                 "userfaultfd is not to be had (%s)",
                 ucs_errno_advice(error));
    }
    return error == 0;
}

void uct_unmap_events_close(void)
{
    pthread_mutex_lock(&unmap.holders_lock);
    if (unmap.holders > 0 && --unmap.holders == 0) {
        ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, unmap_on_report, NULL);
        if (unmap.fd >= 0) {
            eventfd_write(unmap.stop_fd, 1);
            pthread_join(unmap.reader, NULL);
            unmap.fd = -1;
        }
        unmap_close_descriptors();
    }
    pthread_mutex_unlock(&unmap.holders_lock);
}

/* With the lock held. A mapping that is registered already costs the kernel next to nothing. */
static bool unmap_register(uct_unmap_watch_t *watch, uct_span_t span)
{
    struct uffdio_register request = {.range = {span.start, span.end - span.start},
                                      .mode = UFFDIO_REGISTER_MODE_WP};

    bool watched =
        unmap.fd >= 0 ? ioctl(unmap.fd, UFFDIO_REGISTER, &request) == 0 : unmap.holders > 0;
    if (watched) {
        ucs_list_append(&unmap.watches, &watch->link);
    }
    return watched;
}

static bool unmap_watch_known(uct_unmap_watch_t *watch)
{
    const uct_span_t *span = unmap.known;
    const uct_span_t *end = unmap.known + UNMAP_KNOWN_MAPPINGS;

    pthread_mutex_lock(&unmap.lock);
    while (span < end && (watch->start < span->start || span->end < watch->end)) {
        span++;
    }
    bool watched =
        (unmap.fd < 0 || span < end) && unmap_register(watch, span < end ? *span : (uct_span_t){0});
    pthread_mutex_unlock(&unmap.lock);
    return watched;
}

/*
 * Registering a part of a mapping would split it. The application's mremap() of the whole would
 * then fail, and a process may have only so many mappings. The kernel may agree to watch a System V
 * segment, but shmdt() sends no event.
 */
bool uct_unmap_watch_start(uct_unmap_watch_t *watch, const void *address, size_t length)
{
    size_t page = ucs_machine_page_size();
    uct_span_t span = {(uintptr_t)address & ~(page - 1),
                       ucs_align_up((uintptr_t)address + length, page)};

    *watch = (uct_unmap_watch_t){.start = span.start, .end = span.end};
    if (unmap_watch_known(watch)) {
        return true;
    }
    if (unmap.fd < 0 || !uct_maps_widen(&span)) {
        return false;
    }

    pthread_mutex_lock(&unmap.lock);
    bool watched = unmap_register(watch, span);
    if (watched) {
        unmap_forget_mappings(span.start, span.end);
        unmap.known[unmap.known_count++ % UNMAP_KNOWN_MAPPINGS] = span;
    }
    pthread_mutex_unlock(&unmap.lock);
    return watched;
}

/*
 * The mapping stays registered, which only makes its unmapping slower. It may have grown or moved
 * since, and unregistering its former range would split it.
 */
void uct_unmap_watch_stop(uct_unmap_watch_t *watch)
{
    pthread_mutex_lock(&unmap.lock);
    ucs_list_remove(&watch->link);
    pthread_mutex_unlock(&unmap.lock);
}

/*
 * The kernel frees addresses before it queues their event, so another thread may be using them
 * again by then. It refuses this request with EAGAIN throughout that time, and as empty otherwise.
 * Nothing in memory shows that state. The thread that unmaps sleeps through it, and need not ask.
 */
bool uct_unmap_sync(bool unmaps_are_serial, uint64_t *stale_count_p)
{
    bool quiet = unmap.fd < 0 || unmaps_are_serial ||
                 ioctl(unmap.fd, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){0}) == 0 ||
                 errno != EAGAIN;

    pthread_mutex_lock(&unmap.lock);
    *stale_count_p = unmap.stale_count;
    pthread_mutex_unlock(&unmap.lock);
    return quiet;
}
