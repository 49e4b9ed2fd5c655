/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Evidence that the library under test is loaded and carries the traffic. An MPI library can load
 * UCP and then use a transport of its own, so the program also stands between the two (it is linked
 * with -rdynamic) and watches for a known buffer to go by.
 */
#include "harness.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <ucp/api/ucp.h>

static long watched = 42;
static atomic_bool seen;

/* Notes whether the watched buffer is going by, and returns the library's own function. */
static void *pass_on(const void *buffer, const char *name, _Atomic(void *) *function)
{
    if (buffer == &watched) {
        seen = true;
    }
    if (*function == NULL) {
        void *library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
        CHECK(library != NULL);
        *function = dlsym(library, name);
    }
    return *function;
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    static _Atomic(void *) function;
    __typeof__(&ucp_tag_send_nb) real = pass_on(buffer, __func__, &function);
    return real(ep, buffer, count, datatype, tag, cb);
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    static _Atomic(void *) function;
    __typeof__(&ucp_tag_send_nbx) real = pass_on(buffer, __func__, &function);
    return real(ep, buffer, count, tag, param);
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    static _Atomic(void *) function;
    __typeof__(&ucp_put_nbi) real = pass_on(buffer, __func__, &function);
    return real(ep, buffer, length, remote_addr, rkey);
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    static _Atomic(void *) function;
    __typeof__(&ucp_put_nb) real = pass_on(buffer, __func__, &function);
    return real(ep, buffer, length, remote_addr, rkey, cb);
}

static bool is_ucx_library(const char *path)
{
    return strstr(path, "/libucp.so") != NULL || strstr(path, "/libuct.so") != NULL ||
           strstr(path, "/libucs.so") != NULL || strstr(path, "/libucm.so") != NULL;
}

void witness_libraries(const char *prefix)
{
    char line[4096];
    bool has_ucp = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    while (fgets(line, sizeof(line), maps) != NULL) {
        char *path = strchr(line, '/');
        if (path == NULL || !is_ucx_library(path)) {
            continue;
        }
        path[strcspn(path, "\n")] = '\0';
        if (strncmp(path, prefix, strlen(prefix)) != 0 || path[strlen(prefix)] != '/') {
            fail("loaded %s, which is not under %s", path, prefix);
        }
        has_ucp |= strstr(path, "/libucp.so") != NULL;
    }
    fclose(maps);
    if (!has_ucp) {
        fail("libucp is not loaded");
    }
}

void witness_send(void)
{
    long received = 0;
    MPI_Request request;
    seen = false;
    MPI_Isend(&watched, 1, MPI_LONG, right, 0, MPI_COMM_WORLD, &request);
    MPI_Recv(&received, 1, MPI_LONG, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(received == watched);
    if (!seen) {
        fail("MPI_Isend did not go through UCP");
    }
}

void witness_put(void)
{
    long *received = zeros(sizeof(*received));
    MPI_Win window;
    seen = false;
    MPI_Win_create(received, sizeof(*received), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&watched, 1, MPI_LONG, right, 0, 1, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK(*received == watched);
    MPI_Win_free(&window);
    free(received);
    if (!seen) {
        fail("MPI_Put did not go through UCP");
    }
}
