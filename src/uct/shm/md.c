/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Memory that peers reach by loads and stores.
 *
 * A region is a sealed memfd file: its pages, and after them a random cookie that nobody maps. A
 * key names the owner's process and descriptor, and a peer duplicates that descriptor with no help
 * from the owner. Both numbers are reused, so the peer maps nothing until it has seen the cookie.
 */
#include <uct/shm/file.h>
#include <uct/shm/md.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>
#include <ucs/sys/memfd.h>

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* The packed key, which is also all that the owner keeps. */
typedef struct {
    uint64_t address;
    uint64_t length;
    uint64_t cookie;
    shm_file_t file;
} shm_region_t;

_Static_assert(sizeof(shm_region_t) == UCT_SHM_RKEY_SIZE, "a key is a region");

typedef struct {
    uint64_t remote_address;
    size_t length;
    void *local_address;
} shm_attachment_t;

static atomic_size_t shm_region_count;

static size_t shm_region_file_size(const shm_region_t *region)
{
    return region->length + sizeof(region->cookie);
}

/* Returns an errno value. */
static int shm_region_create(shm_region_t *region, void *place, bool fixed)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && shm_region_count >= files.rlim_cur / 2) {
        return EMFILE;
    }

    int fd;
    if (ucs_memfd_create("laneway-region", shm_region_file_size(region), &fd) != UCS_OK) {
        return errno;
    }

    void *address = MAP_FAILED;
    if (pwrite(fd, &region->cookie, sizeof(region->cookie), (off_t)region->length) >= 0) {
        address = mmap(place, region->length, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (fixed ? MAP_FIXED : 0), fd, 0);
    }
    if (address == MAP_FAILED) {
        int error = errno;
        close(fd);
        return error;
    }

    region->address = (uintptr_t)address;
    region->file = shm_file_describe(fd);
    shm_region_count++;
    return 0;
}

ucs_status_t uct_shm_mem_alloc(uct_md_h md, size_t *length_p, void **address_p, unsigned flags,
                               uct_mem_h *memh_p)
{
    ucs_log_level_t level =
        (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR;
    bool fixed = flags & UCT_MD_MEM_FLAG_FIXED;
    size_t page = ucs_machine_page_size();

    if (fixed && (*address_p == NULL || (uintptr_t)*address_p % page != 0)) {
        ucs_log(level, "shm: the fixed address %p is not the start of a page", *address_p);
        return UCS_ERR_INVALID_PARAM;
    }

    shm_region_t *region = malloc(sizeof(*region));
    if (region == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *region = (shm_region_t){.length = ucs_align_up(ucs_max(*length_p, 1), page),
                             .cookie = ucs_machine_random()};
    int error = *length_p > PTRDIFF_MAX / 2
                    ? ENOMEM
                    : shm_region_create(region, fixed ? *address_p : NULL, fixed);
    if (error != 0) {
        ucs_log(level, "shm: cannot allocate %zu bytes: %s", *length_p, ucs_errno_advice(error));
        free(region);
        return ucs_status_from_errno(error);
    }

    *address_p = (void *)region->address;
    *length_p = region->length;
    *memh_p = region;
    return UCS_OK;
}

void uct_shm_mem_free(uct_md_h md, uct_mem_h memh)
{
    shm_region_t *region = memh;

    munmap((void *)region->address, region->length);
    close(region->file.fd);
    shm_region_count--;
    free(region);
}

void uct_shm_mkey_pack(uct_md_h md, uct_mem_h memh, void *buffer)
{
    memcpy(buffer, memh, sizeof(shm_region_t));
}

static bool shm_region_is_file(const shm_region_t *region, int fd)
{
    uint64_t cookie = 0;

    return ucs_memfd_is_intact(fd, shm_region_file_size(region)) &&
           pread(fd, &cookie, sizeof(cookie), (off_t)region->length) == sizeof(cookie) &&
           cookie == region->cookie;
}

/* Returns an errno value. */
static int shm_region_attach(const shm_region_t *region, void **address_p)
{
    if (region->file.pid <= 0 || region->file.pid_namespace != ucs_machine_namespace_id("pid")) {
        return ESRCH;
    }

    int fd = shm_file_open(&region->file);
    if (fd < 0) {
        return errno;
    }

    int error = ESTALE;
    if (shm_region_is_file(region, fd)) {
        *address_p = ucs_memfd_map(fd, region->length);
        error = *address_p != NULL ? 0 : errno;
    }
    close(fd);
    return error;
}

ucs_status_t uct_shm_rkey_unpack(const void *buffer, uct_rkey_bundle_t *bundle)
{
    shm_region_t region;
    memcpy(&region, buffer, sizeof(region));

    shm_attachment_t *attachment = malloc(sizeof(*attachment));
    if (attachment == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *attachment = (shm_attachment_t){.remote_address = region.address, .length = region.length};
    int error = shm_region_attach(&region, &attachment->local_address);
    if (error != 0) {
        ucs_diag("shm: cannot map the memory of process %d: %s", region.file.pid,
                 error == ESTALE ? "it has been freed" : ucs_errno_advice(error));
        free(attachment);
        return UCS_ERR_UNREACHABLE;
    }

    *bundle = (uct_rkey_bundle_t){.rkey = (uintptr_t)attachment->local_address - region.address,
                                  .handle = attachment};
    return UCS_OK;
}

void uct_shm_rkey_range(const uct_rkey_bundle_t *bundle, uint64_t *remote_address, size_t *length,
                        void **local_address)
{
    const shm_attachment_t *attachment = bundle->handle;

    *remote_address = attachment->remote_address;
    *length = attachment->length;
    *local_address = attachment->local_address;
}

void uct_shm_rkey_release(const uct_rkey_bundle_t *bundle)
{
    shm_attachment_t *attachment = bundle->handle;

    munmap(attachment->local_address, attachment->length);
    free(attachment);
}
