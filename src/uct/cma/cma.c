/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The cma transport: put and get by process_vm_writev() and process_vm_readv(). It carries no
 * messages, registers nothing and has no key. Every operation is complete when its call returns.
 *
 * A process id is only a number: it means another process in another namespace, and it is reused
 * after death. So an address also names a random cookie in its owner's memory, and a lane
 * reads that cookie before its first copy, and again after any pause.
 *
 * UCS_ERR_UNSUPPORTED from an operation says that the kernel refuses, and that nothing is wrong
 * with the peer.
 */
#include <uct/base/iov.h>
#include <uct/base/lane.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>
#include <ucs/sys/memcheck.h>
#include <ucs/sys/profile.h>

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    CMA_TRUST_NS = 10 * UCS_NS_PER_MS
};

typedef struct {
    bool allow_peers;
    double bandwidth;
    double overhead;
} cma_config_t;

typedef struct {
    uint64_t id;
    uint64_t pid_namespace;
    uint64_t cookie_address;
    uint64_t cookie;
    int32_t pid;
} UCS_S_PACKED cma_address_t;

typedef struct {
    uct_base_iface_t super;
    uint64_t cookie;
} cma_iface_t;

typedef struct {
    uct_lane_t super;
    cma_address_t peer;
    uint64_t verified_at; /* rough time; 0 before the first check */
} cma_lane_t;

typedef ssize_t (*cma_call_t)(pid_t, const struct iovec *, unsigned long, const struct iovec *,
                              unsigned long, unsigned long);

/* The kernel may stop short: at 2 GiB, or before a bad page, which the next call then reports. */
static int cma_copy(cma_call_t call, pid_t pid, void *buffer, size_t length, uint64_t address)
{
    for (size_t done = 0; done < length;) {
        struct iovec local = {UCS_PTR_BYTE_OFFSET(buffer, done), length - done};
        struct iovec remote = {UCS_PTR_BYTE_OFFSET(address, done), length - done};
        bool muted = call == process_vm_writev && ucs_memcheck_begin_send(&local, 1);
        ssize_t copied = call(pid, &local, 1, &remote, 1, 0);
        ucs_memcheck_end_send(muted);
        if (copied <= 0) {
            return copied < 0 ? errno : EFAULT;
        }
        done += (size_t)copied;
    }
    return 0;
}

static ucs_status_t cma_explain(const cma_lane_t *lane, int error)
{
    ucs_status_t status = ucs_status_from_errno(error);
    if (status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_INVALID_ADDR) {
        return status;
    }

    ucs_diag("cma: the kernel refuses access to process %d: %s", lane->peer.pid, strerror(error));
    return UCS_ERR_UNSUPPORTED;
}

static UCS_F_NOINLINE ucs_status_t cma_verify_peer(cma_lane_t *lane)
{
    uint64_t cookie = 0;
    int error = cma_copy(process_vm_readv, lane->peer.pid, &cookie, sizeof(cookie),
                         lane->peer.cookie_address);

    if (error == 0 && cookie == lane->peer.cookie) {
        lane->verified_at = ucs_clock_rough_ns();
        return UCS_OK;
    }
    if (error != 0 && error != EFAULT && error != ESRCH) {
        return cma_explain(lane, error);
    }
    /* With no /proc, a peer in another namespace looks the same as one that has gone. */
    return lane->verified_at != 0 ? UCS_ERR_CONNECTION_RESET : UCS_ERR_UNSUPPORTED;
}

static ucs_status_t cma_access(uct_lane_t *base, cma_call_t call, const uct_iov_t *iov,
                               size_t iovcnt, uint64_t address)
{
    cma_lane_t *lane = ucs_derived_of(base, cma_lane_t);

    if (ucs_unlikely(ucs_clock_rough_ns() - lane->verified_at >= CMA_TRUST_NS)) {
        ucs_status_t status = cma_verify_peer(lane);
        if (status != UCS_OK) {
            return status;
        }
    }

    for (size_t i = 0; i < iovcnt; i++) {
        for (unsigned block = 0; block < iov[i].count; block++) {
            int error = cma_copy(call, lane->peer.pid, uct_iov_block(&iov[i], block), iov[i].length,
                                 address);
            if (ucs_unlikely(error != 0)) {
                return cma_explain(lane, error);
            }
            address += iov[i].length;
        }
    }
    return UCS_OK;
}

static ucs_status_t cma_lane_start_vector(uct_lane_t *lane, uct_access_t *access,
                                          const uct_iov_t *iov, size_t iovcnt)
{
    assert(access->kind == UCT_ACCESS_PUT || access->kind == UCT_ACCESS_GET);
    return cma_access(lane, access->kind == UCT_ACCESS_PUT ? process_vm_writev : process_vm_readv,
                      iov, iovcnt, access->address);
}

/* The kernel copies with this processor, whose store buffer may still hold a put. */
static void cma_lane_fence(uct_lane_t *lane)
{
    atomic_thread_fence(memory_order_seq_cst);
}

static ucs_status_t cma_lane_start(uct_lane_t *lane, uct_access_t *access)
{
    uct_iov_t iov = {.buffer = access->buffer, .length = access->length, .count = 1};

    if (access->kind == UCT_ACCESS_FLUSH) {
        cma_lane_fence(lane);
        return UCS_OK;
    }
    return cma_lane_start_vector(lane, access, &iov, 1);
}

static ucs_status_t cma_lane_init(uct_lane_t *lane, const void *address)
{
    memcpy(&ucs_derived_of(lane, cma_lane_t)->peer, address, sizeof(cma_address_t));
    return UCS_OK;
}

static const uct_lane_ops_t cma_lane_ops = {
    .lane_size = sizeof(cma_lane_t),
    .init = cma_lane_init,
    .start = cma_lane_start,
    .start_vector = cma_lane_start_vector,
    .fence = cma_lane_fence,
};

static const char *cma_unreachable(const void *local, const void *remote, size_t length)
{
    const cma_address_t *ours = local;
    const cma_address_t *theirs = remote;

    if (length < sizeof(*theirs) || theirs->pid <= 0) {
        return "its address is damaged";
    }
    return ours->pid_namespace == theirs->pid_namespace
               ? NULL
               : "the peer is on another machine, or in another pid namespace";
}

/* Yama's scope 1 lets only ancestors in, unless the process says otherwise. */
static void cma_allow_peers(void)
{
    char scope = '0';
    int fd = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return;
    }

    if (read(fd, &scope, 1) == 1 && scope == '1' &&
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0) != 0) {
        ucs_diag("cma: cannot let peers access this process: %m");
    }
    close(fd);
}

static void cma_address_derive(cma_address_t *address, const uct_origin_t *origin)
{
    address->pid_namespace = origin->pid_namespace;
    address->cookie = uct_origin_secret(origin, "cma cookie");
    address->pid = origin->pid;
}

static size_t cma_code_address(uct_coder_t *coder, const uct_origin_t *origin, void *bytes)
{
    cma_address_t *address = bytes;

    cma_address_derive(address, origin);
    address->cookie_address = uct_code_number(coder, address->cookie_address);
    return sizeof(*address);
}

static ucs_status_t cma_open(uct_base_iface_t *base, const uct_iface_spec_t *spec)
{
    cma_iface_t *iface = ucs_derived_of(base, cma_iface_t);
    const cma_config_t *config = spec->config;

    if (config->allow_peers) {
        cma_allow_peers();
    }

    cma_address_t address = {.id = base->id, .cookie_address = (uintptr_t)&iface->cookie};
    cma_address_derive(&address, &base->origin);
    iface->cookie = address.cookie;
    memcpy(base->address, &address, sizeof(address));

    uct_iface_attr_t *attr = &base->attr;
    attr->iface_addr_len = sizeof(address);
    attr->cap.flags =
        UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    attr->cap.put.max_zcopy = attr->cap.get.max_zcopy = SIZE_MAX;
    attr->cap.put.max_iov = attr->cap.get.max_iov = UCT_MAX_IOV;
    attr->cap.put.opt_zcopy_align = attr->cap.get.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = attr->cap.get.align_mtu = 1;
    attr->overhead = config->overhead != UCS_CONFIG_TIME_AUTO ? config->overhead
                                                              : ucs_profile()->kernel_overhead;
    attr->bandwidth.dedicated =
        config->bandwidth > 0 ? config->bandwidth : ucs_profile()->kernel_bandwidth;
    return UCS_OK;
}

static void cma_close(uct_base_iface_t *base)
{
    explicit_bzero(&ucs_derived_of(base, cma_iface_t)->cookie, sizeof(uint64_t));
}

static const ucs_config_field_t cma_config_fields[] = {
    {.name = "CMA_ALLOW_PEERS",
     .default_value = "y",
     .help =
         "Where Yama confines ptrace to ancestors, let this user's other processes access this\n"
         "one. Without it, large messages on such a machine go through shared memory.",
     .type = UCS_CONFIG_TYPE_BOOL,
     .offset = offsetof(cma_config_t, allow_peers)},
    {.name = "CMA_BW",
     .default_value = "auto",
     .help = "The speed of one core's copy, for choosing protocols.",
     .type = UCS_CONFIG_TYPE_BANDWIDTH,
     .offset = offsetof(cma_config_t, bandwidth),
     .flags = UCS_CONFIG_FIELD_LENIENT},
    {.name = "CMA_OVERHEAD",
     .default_value = "auto",
     .help = "The fixed cost of one copy, for choosing protocols.",
     .type = UCS_CONFIG_TYPE_TIME,
     .offset = offsetof(cma_config_t, overhead),
     .flags = UCS_CONFIG_FIELD_AUTO},
    {NULL},
};

const uct_component_t uct_cma_component = {
    .name = "cma",
    .config = &(const ucs_config_table_t){"cma transport", cma_config_fields, sizeof(cma_config_t)},
    .access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .tl = {.name = "cma",
           .aliases = (const char *const[]){"sm", "shm", NULL},
           .iface_size = sizeof(cma_iface_t),
           .device_type = UCT_DEVICE_TYPE_SHM,
           .open = cma_open,
           .close = cma_close,
           .unreachable = cma_unreachable,
           .code_address = cma_code_address,
           .lane_ops = &cma_lane_ops},
};
