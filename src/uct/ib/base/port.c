/* SPDX-License-Identifier: BSD-3-Clause */

/* Finding, ranking and opening ports. */
#include <uct/ib/base/port.h>

#include <uct/ib/base/node.h>
#include <uct/ib/base/pin.h>

#include <ucs/config/config.h>
#include <ucs/log/log.h>
#include <ucs/memory/numa.h>
#include <ucs/sys/devices.h>
#include <ucs/sys/machine.h>
#include <ucs/type/hash_func.h>

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    PORT_MAX_LISTED = 256,
    PORT_MAX_COMPLAINTS = 32,
    PORT_COMPLAINT_MAX = 256
};

typedef struct {
    uct_tl_resource_desc_t device;
    double bandwidth;
    int distance;
    unsigned order;
} port_entry_t;

typedef struct {
    const ucs_config_allow_list_t *wanted;
    port_entry_t entries[PORT_MAX_LISTED];
    unsigned count;
    struct {
        char text[PORT_COMPLAINT_MAX];
        double bandwidth;
    } complaints[PORT_MAX_COMPLAINTS + 1]; /* the one after the last is being written */
    unsigned complaint_count;
    double faultless_bandwidth; /* of the fastest wanted port with no complaint */
} port_list_t;

static void port_warn_once(const char *text)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t given[PORT_MAX_COMPLAINTS];
    static unsigned count;
    uint64_t hash = 0;
    unsigned index = 0;

    for (const char *letter = text; *letter != '\0'; letter++) {
        hash = ucs_hash_mix(hash + (unsigned char)*letter);
    }
    pthread_mutex_lock(&lock);
    while (index < count && given[index] != hash) {
        index++;
    }
    bool is_new = index == count && count < PORT_MAX_COMPLAINTS;
    if (is_new) {
        given[count++] = hash;
    }
    pthread_mutex_unlock(&lock);

    if (is_new) {
        ucs_warn("ib: %s", text);
    } else {
        ucs_diag("ib: %s", text);
    }
}

void uct_ib_port_warn(const uct_ib_port_t *port, const char *format, ...)
{
    char text[PORT_COMPLAINT_MAX];
    va_list args;

    va_start(args, format);
    vsnprintf(port->complaint != NULL ? port->complaint : text, sizeof(text), format, args);
    va_end(args);
    if (port->complaint == NULL) {
        port_warn_once(text);
    }
}

/* Both attributes are single bits. A lane's rate is in Gb/s, after its line encoding. */
static double port_bandwidth(const struct ibv_port_attr *attr)
{
    static const double lanes[8] = {1, 4, 8, 12, 2, 1, 1, 1};
    static const double rates[8] = {2, 4, 8, 10, 13.64, 25, 50, 100};

    return lanes[__builtin_ctz(attr->active_width | 0x80)] *
           rates[__builtin_ctz(attr->active_speed | 0x80)] * 1e9 / 8;
}

static bool port_open_device(uct_ib_port_t *port, struct ibv_device *device)
{
    snprintf(port->name, sizeof(port->name), "%s", ibv_get_device_name(device));
    port->context = ibv_open_device(device);
    int error = port->context != NULL ? ibv_query_device(port->context, &port->device_attr) : errno;
    if (port->context == NULL || error != 0) {
        uct_ib_port_warn_refusal(port, "RDMA", "a context", error);
        uct_ib_port_close(port);
    }
    return port->context != NULL;
}

/* Points an open device at one of its ports, and returns whether that has a link. */
static bool port_select(uct_ib_port_t *port, unsigned num)
{
    port->num = (uint8_t)num;
    if (snprintf(port->name, sizeof(port->name), "%s:%u",
                 ibv_get_device_name(port->context->device), num) >= (int)sizeof(port->name) ||
        ibv_query_port(port->context, port->num, &port->attr) != 0) {
        return false;
    }
    port->bandwidth = port_bandwidth(&port->attr);
    return port->attr.state >= IBV_PORT_INIT && port->attr.state <= IBV_PORT_ACTIVE;
}

/* EFA names no transport, but has InfiniBand's datagrams. */
static bool port_is_usable(const uct_ib_port_t *port)
{
    enum ibv_transport_type transport = port->context->device->transport_type;

    if (transport != IBV_TRANSPORT_IB && transport != IBV_TRANSPORT_UNSPECIFIED) {
        uct_ib_port_warn(port, "%s is unusable: it speaks %s, and not InfiniBand or RoCE",
                         port->name,
                         transport == IBV_TRANSPORT_IWARP ? "iWARP" : "its own protocol");
        return false;
    }
    if (port->attr.state != IBV_PORT_ACTIVE) {
        uct_ib_port_warn(port,
                         "%s is unusable: it has a link, but no subnet manager has activated it",
                         port->name);
        return false;
    }
    return true;
}

static void port_list_add(port_list_t *list, const uct_ib_port_t *port, const char *const *names)
{
    int distance = (int)uct_ib_node_distance("", port->name, NULL, ucs_numa_current_node());
    ucs_sys_device_t index =
        ucs_topo_device_index("/sys/class/infiniband", ibv_get_device_name(port->context->device));

    for (; *names != NULL && list->count < PORT_MAX_LISTED; names++, list->count++) {
        port_entry_t *entry = &list->entries[list->count];
        *entry = (port_entry_t){.device = {.dev_type = UCT_DEVICE_TYPE_NET, .sys_device = index},
                                .bandwidth = port->bandwidth,
                                .distance = distance,
                                .order = list->count};
        snprintf(entry->device.tl_name, sizeof(entry->device.tl_name), "%s", *names);
        memcpy(entry->device.dev_name, port->name, sizeof(port->name));
    }
}

static int port_compare(const void *first, const void *second)
{
    const port_entry_t *a = first;
    const port_entry_t *b = second;

    if (a->bandwidth != b->bandwidth) {
        return a->bandwidth > b->bandwidth ? -1 : 1;
    }
    if (a->distance != b->distance) {
        return a->distance - b->distance;
    }

    int order = strverscmp(a->device.dev_name, b->device.dev_name);
    return order != 0 ? order : (int)a->order - (int)b->order;
}

/* A device that has not opened has no ports to name, so an entry for any port stands for it. */
static bool port_is_wanted(const ucs_config_allow_list_t *wanted, const char *name)
{
    size_t length = strlen(name);

    for (unsigned i = 0; i < wanted->array.count; i++) {
        const char *entry = wanted->array.names[i];
        if (strncasecmp(entry, name, length) == 0 && entry[length] == ':') {
            return ucs_config_allows(wanted, entry);
        }
    }
    return ucs_config_allows(wanted, name);
}

/* Keeps a wanted port's complaint, if it has one, and gives it room for the next. */
static void port_list_judge(port_list_t *list, uct_ib_port_t *port)
{
    if (!port_is_wanted(list->wanted, port->name)) {
        if (*port->complaint != '\0') {
            ucs_diag("ib: %s", port->complaint);
        }
        *port->complaint = '\0';
        return;
    }

    if (*port->complaint == '\0' && port->bandwidth > list->faultless_bandwidth) {
        list->faultless_bandwidth = port->bandwidth;
    }
    list->complaints[list->complaint_count].bandwidth = port->bandwidth;
    list->complaint_count +=
        *port->complaint != '\0' && list->complaint_count < PORT_MAX_COMPLAINTS;
    port->complaint = list->complaints[list->complaint_count].text;
    *port->complaint = '\0';
}

static void port_list_add_device(port_list_t *list, struct ibv_device *device,
                                 const char *const *(*transports)(const uct_ib_port_t *port))
{
    uct_ib_port_t port = {.complaint = list->complaints[list->complaint_count].text};

    if (!port_open_device(&port, device)) {
        port.bandwidth = INFINITY; /* it may be the best */
        port_list_judge(list, &port);
        return;
    }
    for (unsigned num = 1; num <= port.device_attr.phys_port_cnt; num++) {
        if (!port_select(&port, num)) {
            continue;
        }
        if (port_is_usable(&port)) {
            port_list_add(list, &port, transports(&port));
        }
        port_list_judge(list, &port);
    }
    uct_ib_port_close(&port);
}

/* Many nodes have a lesser adapter for management, which no job would have used. */
static void port_list_complain(const port_list_t *list)
{
    for (unsigned i = 0; i < list->complaint_count; i++) {
        if (list->complaints[i].bandwidth >= list->faultless_bandwidth) {
            port_warn_once(list->complaints[i].text);
        } else {
            ucs_diag("ib: %s", list->complaints[i].text);
        }
    }
}

/* Such as in a container that has the device files, but no provider. */
static void port_warn_of_unlisted(const ucs_config_allow_list_t *wanted)
{
    uct_ib_port_t port = {0};

    if (uct_ib_node_find_active("", wanted, port.name, sizeof(port.name))) {
        uct_ib_port_warn(&port,
                         "%s is unusable: libibverbs does not list it, as when its provider "
                         "library or its file in /dev/infiniband is missing",
                         port.name);
    }
}

ucs_status_t uct_ib_ports_list(const char *const *(*transports)(const uct_ib_port_t *port),
                               const ucs_config_allow_list_t *wanted,
                               uct_tl_resource_desc_t **devices_p, unsigned *count_p)
{
    port_list_t list = {.wanted = wanted};
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);

    ucs_log_start();
    for (int i = 0; devices != NULL && i < count; i++) {
        port_list_add_device(&list, devices[i], transports);
    }
    if (devices != NULL) {
        ibv_free_device_list(devices);
    }

    if (count == 0) {
        port_warn_of_unlisted(wanted);
    }
    port_list_complain(&list);
    qsort(list.entries, list.count, sizeof(*list.entries), port_compare);
    *devices_p = calloc(list.count + 1, sizeof(**devices_p));
    if (*devices_p == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    for (unsigned i = 0; i < list.count; i++) {
        (*devices_p)[i] = list.entries[i].device;
    }
    *count_p = list.count;
    return UCS_OK;
}

static unsigned port_count_earlier(struct ibv_device **devices, const char *name)
{
    unsigned count = 0;

    for (; *devices != NULL; devices++) {
        count += strverscmp(ibv_get_device_name(*devices), name) < 0;
    }
    return count;
}

bool uct_ib_port_open(uct_ib_port_t *port, const char *name)
{
    const char *colon = strrchr(name, ':');
    size_t length = colon != NULL ? (size_t)(colon - name) : 0;
    struct ibv_device **devices = ibv_get_device_list(NULL);

    uct_ib_prepare_for_fork();
    *port = (uct_ib_port_t){0};
    for (struct ibv_device **device = devices; device != NULL && *device != NULL; device++) {
        const char *found = ibv_get_device_name(*device);
        if (strlen(found) == length && strncmp(found, name, length) == 0) {
            port_open_device(port, *device);
            port->ordinal = port_count_earlier(devices, found);
            break;
        }
    }
    if (devices != NULL) {
        ibv_free_device_list(devices);
    }

    if (port->context == NULL || !port_select(port, strtoul(name + length + 1, NULL, 10))) {
        ucs_diag("ib: %s is not an active port", name);
    } else if (port_is_usable(port) && (fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK) != 0 ||
                                        (port->pd = ibv_alloc_pd(port->context)) == NULL)) {
        uct_ib_port_warn_refusal(port, "RDMA", "a protection domain", errno);
    }
    port->ordinal = port->ordinal * port->device_attr.phys_port_cnt + port->num - 1;
    if (port->pd == NULL) {
        uct_ib_port_close(port);
    }
    return port->pd != NULL;
}

void uct_ib_port_close(uct_ib_port_t *port)
{
    if (port->pd != NULL && ibv_dealloc_pd(port->pd) != 0) {
        ucs_diag("ib: %s is closed while memory is still registered", port->name);
    }
    if (port->context != NULL && ibv_close_device(port->context) != 0) {
        ucs_diag("ib: cannot close %s: %m", port->name);
    }
    port->pd = NULL;
    port->context = NULL;
}

/* Nothing is pinned before there is a domain. The kernel answers EPERM where the limit is zero. */
static bool port_lacks_locked_memory(const uct_ib_port_t *port, int error, struct rlimit *limit)
{
    return port->pd != NULL && getrlimit(RLIMIT_MEMLOCK, limit) == 0 &&
           ((error == ENOMEM && limit->rlim_cur != RLIM_INFINITY) ||
            (error == EPERM && limit->rlim_cur == 0));
}

void uct_ib_port_warn_refusal(const uct_ib_port_t *port, const char *name, const char *what,
                              int error)
{
    struct rlimit limit;

    if (port_lacks_locked_memory(port, error, &limit)) {
        uct_ib_port_log_refusal(port, what, error);
    } else {
        uct_ib_port_warn(port, "%s is unusable on %s: it refuses %s: %s", name, port->name, what,
                         error != 0 ? ucs_errno_advice(error) : "its driver gives no reason");
    }
}

void uct_ib_port_log_refusal(const uct_ib_port_t *port, const char *what, int error)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct rlimit limit;
    char text[32];

    if (!port_lacks_locked_memory(port, error, &limit)) {
        ucs_diag("ib: %s refuses %s: %s", port->name, what, ucs_errno_advice(error));
    } else if (!atomic_flag_test_and_set(&warned)) {
        ucs_warn("ib: %s cannot pin %s, since locked memory (ulimit -l) is limited to %s; going on "
                 "by a slower way. Set it to unlimited, for the job's launcher too",
                 port->name, what, ucs_config_format_size(limit.rlim_cur, text, sizeof(text)));
    }
}

struct ibv_mr *uct_ib_port_allocate(const uct_ib_port_t *port, size_t length, unsigned access)
{
    void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        ucs_diag("ib: no memory for %zu bytes of buffers", length);
        return NULL;
    }

    /* A fork would otherwise copy every pinned page. */
    madvise(memory, length, MADV_DONTFORK);
    /* A completion is ordered behind the data, but nothing tells of a peer's write. */
    struct ibv_mr *mr = ibv_reg_mr(
        port->pd, memory, length, access | (access & IBV_ACCESS_REMOTE_WRITE ? 0 : port->ordering));
    if (mr == NULL) {
        int error = errno;
        uct_ib_port_log_refusal(port, "its buffers", error);
        munmap(memory, length);
        errno = error;
    }
    return mr;
}

void uct_ib_port_free(struct ibv_mr *mr)
{
    if (mr == NULL) {
        return;
    }

    void *memory = mr->addr;
    size_t length = mr->length;
    int error = ibv_dereg_mr(mr);
    if (error != 0) {
        ucs_diag("ib: cannot release %zu bytes of buffers: %s", length, strerror(error));
    }
    munmap(memory, length);
}
