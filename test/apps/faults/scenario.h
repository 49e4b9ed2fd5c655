/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fault scenarios on the public UCP interface. A supervisor forks a scenario's ranks and is their
 * watchdog. Only ranks call UCP. Addresses, barriers and the verdict live on a shared board.
 *
 * Scenarios assert behaviour and never speed: the time limits are there to end a hang, and what is
 * measured is printed as a note. In every scenario, anything written to stdout is a failure.
 */
#ifndef TEST_APPS_FAULTS_SCENARIO_H
#define TEST_APPS_FAULTS_SCENARIO_H

#include "../pattern.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    WATCHDOG = 60, /* Seconds allowed to a scenario */
    NOTICE = 15,   /* Seconds allowed for a failure to be reported */
    MAX_RANKS = 256,
    MAX_ADDRESS = 4096
};

enum {
    PEER_ERRORS = 1 << 0, /* Endpoints use UCP_ERR_HANDLING_MODE_PEER */
    THREADED = 1 << 1,    /* Workers use UCS_THREAD_MODE_MULTI */
    WAKEUP = 1 << 2,      /* Contexts have UCP_FEATURE_WAKEUP */
    BARE = 1 << 3,        /* The scenario starts UCP and connects by itself */
    OWN_SHM = 1 << 4,     /* /dev/shm and System V IPC are private */
    OWN_PIDS = 1 << 5,    /* A damaged address can name no process outside the scenario */
    NOT_OVER_TCP = 1 << 6 /* It concerns only the transports within a node */
};

typedef struct {
    const char *name;
    void (*run)(int argument);
    int ranks;
    int flags;
    int argument;
} scenario_t;

typedef struct {
    size_t length;
    unsigned char bytes[MAX_ADDRESS];
} address_t;

typedef struct {
    atomic_int verdict; /* The first failure's exit status */
    char reason[256];
    atomic_int arrivals;           /* At barriers, since the start */
    atomic_int signal;             /* For the scenario's own use */
    atomic_long sums[3];           /* Likewise */
    atomic_int pids[MAX_RANKS];    /* 0 once the rank is gone */
    atomic_bool doomed[MAX_RANKS]; /* The rank's end is part of the scenario */
    char stages[MAX_RANKS][64];
    address_t addresses[MAX_RANKS];
} board_t;

extern board_t *board;
extern const scenario_t *scenario;
extern int me;

/* supervisor.c */

/* Runs a scenario and exits: with 0, with 1 after "error: ...", or with 77 after "skip: ...". */
__attribute__((noreturn)) void supervise(const scenario_t *chosen);
/* End the scenario: the library is at fault, or the machine cannot set it up. */
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
__attribute__((noreturn, format(printf, 1, 2))) void skip(const char *format, ...);
/* Says what this rank is doing, for the report of a failure. */
__attribute__((format(printf, 1, 2))) void stage(const char *format, ...);
/* Prints a figure, if this is rank 0. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
/* For calls that work on any machine, and for facilities that a machine may refuse. */
#define SYSTEM(condition) ((condition) ? (void)0 : fail("%s: %s", #condition, strerror(errno)))
#define NEEDS(condition)  ((condition) ? (void)0 : skip("%s: %s", #condition, strerror(errno)))

/* system.c */

double seconds_on(clockid_t clock);
double now(void);
void *zeros(size_t length);
void *patterned(size_t length, uint64_t seed);
void verify(const void *buffer, size_t length, uint64_t seed);
int entries_in(const char *directory);
int open_descriptors(void);
/* How many mappings have this in their name. */
int mappings_of(const char *name);
/* Reads a field of smaps_rollup, such as "Rss:". */
long memory_kib(const char *field);
/* Diverts a descriptor to memory, and returns what has been written to it since. */
void capture(int fd);
const char *captured(int fd);

/* Forks a child that dies with its parent. */
pid_t spawn(void);
void kill_rank(int rank);
bool is_gone(int rank);
/* Enters a private mount namespace, and any others in `flags`. */
void private_mounts(int flags);
/* Returns as process 1 of a new namespace with its own /proc. The caller stays outside to wait. */
void private_pids(void);

#endif
