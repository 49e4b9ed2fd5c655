/* SPDX-License-Identifier: BSD-3-Clause */

/* Segments: making this interface's own, and taking a slot in a peer's. */
#include <uct/shm/shm.h>

#include <ucs/memory/numa.h>
#include <ucs/sys/memfd.h>

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    SEGMENT_MIN_SLOTS = 256 /* with room for fewer, another transport serves better */
};

static uint32_t segment_slots_within(const shm_sizes_t *sizes, size_t limit)
{
    size_t room = limit - ucs_min(limit, shm_slot_offset(sizes, 0));
    return (uint32_t)ucs_min(room / shm_slot_size(sizes), SHM_MAX_SLOTS);
}

/* "ulimit -f" counts a file's holes too. The early areas give way first. */
static void segment_choose_slots(shm_sizes_t *sizes)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

    getrlimit(RLIMIT_FSIZE, &limit);
    sizes->early_size = SHM_MAX_EARLY;
    if (segment_slots_within(sizes, limit.rlim_cur) < SHM_MAX_SLOTS) {
        sizes->early_size = 0;
    }
    sizes->slots =
        (uint32_t)ucs_max(segment_slots_within(sizes, limit.rlim_cur), SEGMENT_MIN_SLOTS);
}

int shm_segment_create(shm_iface_t *iface, int node)
{
    shm_sizes_t *sizes = &iface->sizes;

    segment_choose_slots(sizes);
    if (ucs_memfd_create("laneway-segment", shm_slot_offset(sizes, sizes->slots),
                         &iface->segment_fd) != UCS_OK ||
        (iface->inbox = ucs_memfd_map(iface->segment_fd, shm_slot_offset(sizes, 0))) == NULL) {
        return errno;
    }
    ucs_numa_prefer(iface->inbox, shm_slot_offset(sizes, 0), node);
    return 0;
}

void shm_segment_destroy(shm_iface_t *iface)
{
    if (iface->inbox != NULL) {
        munmap(iface->inbox, shm_slot_offset(&iface->sizes, 0));
    }
    if (iface->segment_fd >= 0) {
        close(iface->segment_fd);
    }
}

shm_ring_t *shm_slot_map(int fd, const shm_sizes_t *sizes, uint32_t slot)
{
    void *ring = mmap(NULL, shm_slot_size(sizes), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                      (off_t)shm_slot_offset(sizes, slot));
    return ring != MAP_FAILED ? ring : NULL;
}

bool shm_slot_erase(const shm_iface_t *iface, uint32_t slot, size_t offset, size_t length)
{
    return fallocate(iface->segment_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     (off_t)(shm_slot_offset(&iface->sizes, slot) + offset), (off_t)length) == 0;
}

static void segment_give_back(shm_inbox_t *inbox, uint32_t slot)
{
    atomic_fetch_and(&inbox->taken[slot / 64], ~UCS_BIT(slot % 64));
}

void shm_slot_free(const shm_iface_t *iface, uint32_t slot)
{
    /* The next sender counts on zeros. */
    if (shm_slot_erase(iface, slot, 0, shm_slot_size(&iface->sizes))) {
        segment_give_back(iface->inbox, slot);
    }
}

/* Returns the lowest free slot, or `count` if there is none. */
static uint32_t segment_take_slot(shm_inbox_t *inbox, uint32_t count)
{
    for (uint32_t slot = 0; slot < count; slot++) {
        _Atomic uint64_t *word = &inbox->taken[slot / 64];
        uint64_t bit = UCS_BIT(slot % 64);
        if (!(atomic_load_explicit(word, memory_order_relaxed) & bit) &&
            !(atomic_fetch_or(word, bit) & bit)) {
            return slot;
        }
    }
    return count;
}

static bool segment_sizes_are_valid(const shm_sizes_t *sizes)
{
    return ucs_is_power_of_two(sizes->cells) && sizes->cells >= 2 &&
           sizes->cells <= SHM_MAX_CELLS && ucs_is_power_of_two(sizes->data_size) &&
           sizes->data_size >= SHM_MIN_DATA && sizes->data_size <= SHM_MAX_DATA &&
           sizes->early_size % SHM_ALIGNMENT == 0 && sizes->early_size <= SHM_MAX_EARLY &&
           sizes->pool_size <= SHM_MAX_POOL && sizes->slots <= SHM_MAX_SLOTS;
}

int shm_remote_attach(shm_remote_t *remote, const shm_address_t *peer, int fd)
{
    shm_label_t label;

    if (pread(fd, &label, sizeof(label), 0) != sizeof(label) ||
        memcmp(&label.owner, peer, sizeof(*peer)) != 0) {
        return ESTALE;
    }
    if (!segment_sizes_are_valid(&label.sizes) ||
        !ucs_memfd_is_intact(fd, shm_slot_offset(&label.sizes, label.sizes.slots))) {
        return EPROTO;
    }

    shm_remote_t made = {.sizes = label.sizes, .wake_pipe = label.wake_pipe};
    if ((made.inbox = ucs_memfd_map(fd, shm_slot_offset(&made.sizes, 0))) == NULL) {
        return errno;
    }

    int error = EUSERS;
    made.slot = segment_take_slot(made.inbox, made.sizes.slots);
    if (made.slot < made.sizes.slots &&
        (made.ring = shm_slot_map(fd, &made.sizes, made.slot)) == NULL) {
        error = errno;
        segment_give_back(made.inbox, made.slot);
    }
    if (made.ring == NULL) {
        munmap(made.inbox, shm_slot_offset(&made.sizes, 0));
        return error;
    }

    ucs_numa_prefer(made.ring, shm_slot_size(&made.sizes), peer->numa_node);
    *remote = made;
    return 0;
}

void shm_remote_unmap(shm_remote_t *remote)
{
    munmap(remote->ring, shm_slot_size(&remote->sizes));
    munmap(remote->inbox, shm_slot_offset(&remote->sizes, 0));
    remote->ring = NULL;
    remote->inbox = NULL;
}

void shm_remote_abandon(shm_remote_t *remote)
{
    segment_give_back(remote->inbox, remote->slot);
    shm_remote_unmap(remote);
}
