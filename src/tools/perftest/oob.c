/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Frames on one connection: a header, then at most MAX_PAYLOAD bytes.
 *
 *   DATA     handed to the caller; the sides take turns, so one slot holds all that can be waiting
 *   ALIVE    sent every second
 *   FAILED   the sender's error message, before it exits
 *   GOODBYE  the last frame of a run that went well
 *
 * A thread of its own reads the socket and ends the process when the partner fails, dies or
 * falls silent. The measuring loops therefore need no check of their own, and cannot hang on it.
 */

#include "oob.h"
#include "error.h"

#include <ucs/sys/clock.h>

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAGIC "LWPT"

enum {
    /* Raise it whenever frames, options or a test's steps change. */
    PROTOCOL_VERSION = 1,
    MAX_PAYLOAD = 1 << 20,
    DEADLINE_SECONDS = 5,
    IDLE_PAUSE_US = 200
};

typedef enum {
    FRAME_DATA,
    FRAME_ALIVE,
    FRAME_FAILED,
    FRAME_GOODBYE
} frame_type_t;

/* In network byte order. */
typedef struct {
    char magic[4];
    uint16_t version;
    uint16_t type;
    uint32_t length;
} header_t;

static struct {
    perf_link_t link;
    const char *partner;
    pthread_t reader;
    pthread_mutex_t send_lock;
    bool said_goodbye;
    perf_message_t slot;
    atomic_bool slot_full;
    _Atomic(const char *) deadline_reason;
    atomic_int deadline_seconds;
    double last_tick;
    int silent_seconds;
} oob = {.link.fd = -1, .send_lock = PTHREAD_MUTEX_INITIALIZER};

/* Errors are left to the reader, which can tell why the partner went. */
static void send_all(const void *data, size_t length, int flags)
{
    for (size_t done = 0; done < length;) {
        ssize_t sent =
            send(oob.link.fd, (const char *)data + done, length - done, flags | MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            shutdown(oob.link.fd, SHUT_WR);
            return;
        }
        done += sent < 0 ? 0 : (size_t)sent;
    }
}

static void send_frame(frame_type_t type, const void *data, size_t length)
{
    header_t header = {
        .version = htons(PROTOCOL_VERSION), .type = htons(type), .length = htonl(length)};
    memcpy(header.magic, MAGIC, sizeof(header.magic));

    pthread_mutex_lock(&oob.send_lock);
    if (!oob.said_goodbye) {
        send_all(&header, sizeof(header), length == 0 ? 0 : MSG_MORE);
        send_all(data, length, 0);
        oob.said_goodbye = type == FRAME_GOODBYE;
    }
    pthread_mutex_unlock(&oob.send_lock);
}

static void tell_failure(const char *message)
{
    send_frame(FRAME_FAILED, message, strlen(message));
}

/* Counts ticks and not the clock, so that a pause of both sides is not taken for silence. */
static void tick(void)
{
    if (ucs_clock_seconds() - oob.last_tick < 1) {
        return;
    }
    oob.last_tick = ucs_clock_seconds();
    send_frame(FRAME_ALIVE, NULL, 0);

    if (++oob.silent_seconds > PERF_SILENCE_SECONDS) {
        perf_fail("the %s has been silent for %d s: it is stopped, cut off, or not Laneway's "
                  "ucx_perftest",
                  oob.partner, PERF_SILENCE_SECONDS);
    }
    const char *reason = oob.deadline_reason;
    if (reason != NULL && ++oob.deadline_seconds > DEADLINE_SECONDS) {
        perf_fail("%s", reason);
    }
}

static void read_all(void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        struct pollfd readable = {.fd = oob.link.fd, .events = POLLIN};
        tick();
        if (poll(&readable, 1, 1000) <= 0) {
            continue;
        }
        ssize_t got = recv(oob.link.fd, (char *)data + done, length - done, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN)) {
            perf_fail("lost the %s: %s", oob.partner,
                      got == 0 ? "it closed the connection" : strerror(errno));
        }
        done += got < 0 ? 0 : (size_t)got;
    }
}

static frame_type_t read_frame(perf_message_t *message)
{
    header_t header;
    read_all(&header, sizeof(header));
    if (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0) {
        perf_fail("the %s is not Laneway's ucx_perftest; run the same program on both sides",
                  oob.partner);
    }
    if (ntohs(header.version) != PROTOCOL_VERSION) {
        perf_fail("the %s speaks version %d of the protocol and this side version %d; run the "
                  "same release on both",
                  oob.partner, ntohs(header.version), PROTOCOL_VERSION);
    }
    if (ntohs(header.type) > FRAME_GOODBYE || ntohl(header.length) > MAX_PAYLOAD) {
        perf_fail("the %s sent a damaged message", oob.partner);
    }

    message->length = ntohl(header.length);
    message->data = perf_calloc(message->length + 1, 1);
    read_all(message->data, message->length);
    oob.silent_seconds = 0;
    return (frame_type_t)ntohs(header.type);
}

_Noreturn static void repeat_failure(char *text)
{
    for (char *c = text; *c != '\0'; c++) {
        *c = iscntrl((unsigned char)*c) ? '?' : *c;
    }
    perf_fail("the %s failed: %s", oob.partner, text);
}

static void *read_frames(void *unused)
{
    frame_type_t type;
    do {
        perf_message_t message;
        type = read_frame(&message);
        if (type == FRAME_FAILED) {
            repeat_failure(message.data);
        }
        if (type == FRAME_ALIVE) {
            free(message.data);
            continue;
        }
        if (oob.slot_full) {
            perf_fail("the %s spoke out of turn", oob.partner);
        }
        if (type == FRAME_GOODBYE) {
            free(message.data);
            message = (perf_message_t){0};
        }
        oob.slot = message;
        oob.slot_full = true;
    } while (type != FRAME_GOODBYE);
    return NULL;
}

void perf_oob_open(perf_link_t link)
{
    int on = 1;
    setsockopt(link.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    oob.link = link;
    oob.partner = link.is_client ? "server" : "client";
    oob.last_tick = ucs_clock_seconds();
    perf_fail_set_listener(tell_failure);

    int error = pthread_create(&oob.reader, NULL, read_frames, NULL);
    if (error != 0) {
        perf_fail("cannot start a thread: %s", strerror(error));
    }
}

void perf_oob_close(void)
{
    send_frame(FRAME_GOODBYE, NULL, 0);
    pthread_join(oob.reader, NULL);
    perf_fail_set_listener(NULL);
    close(oob.link.fd);
    oob.link.fd = -1;
    if (oob.link.child > 0) {
        waitpid(oob.link.child, NULL, 0);
    }
}

void perf_idle_once(perf_idle_t idle)
{
    if (idle.function != NULL) {
        idle.function(idle.arg);
    } else {
        usleep(IDLE_PAUSE_US);
    }
}

void perf_oob_send(const void *data, size_t length)
{
    send_frame(FRAME_DATA, data, length);
}

perf_message_t perf_oob_receive(perf_idle_t idle)
{
    while (!oob.slot_full) {
        perf_idle_once(idle);
    }
    perf_message_t message = oob.slot;
    oob.slot_full = false;
    return message;
}

perf_message_t perf_oob_exchange(const void *data, size_t length, perf_idle_t idle)
{
    if (oob.link.fd < 0) {
        perf_message_t copy = {perf_calloc(length, 1), length};
        if (length > 0) {
            memcpy(copy.data, data, length);
        }
        return copy;
    }

    if (oob.link.is_client) {
        perf_oob_send(data, length);
    }
    perf_message_t message = perf_oob_receive(idle);
    if (message.data == NULL) {
        perf_fail("the %s left in the middle of a test", oob.partner);
    }
    if (!oob.link.is_client) {
        perf_oob_send(data, length);
    }
    return message;
}

void perf_oob_set_deadline(const char *reason)
{
    oob.deadline_seconds = 0;
    oob.deadline_reason = reason;
}
