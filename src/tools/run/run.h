/* SPDX-License-Identifier: BSD-3-Clause */

/* What the parts of laneway-run share. */
#ifndef TOOLS_RUN_RUN_H
#define TOOLS_RUN_RUN_H

#include <stdbool.h>

/* The same statuses as env(1). */
enum {
    EXIT_OWN_ERROR = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MCA_PREFIX   "OMPI_MCA_"

typedef struct {
    bool print; /* show the settings instead of making them */
    bool rank;  /* Open MPI has started this program in place of a rank */
    bool mpi_collectives;
} run_options_t;

/* ---- common.c ---- */

__attribute__((format(printf, 2, 3))) _Noreturn void die(int status, const char *format, ...);

/* Returns memory for free(). */
char *join(const char *left, const char *middle, const char *right);

/* Whether the item is in a list whose items are parted by any of the separators. */
bool list_holds(const char *list, const char *separators, const char *item);

/* A variable's value, from the environment or Open MPI's file of the user. For free(), or NULL. */
char *user_setting(const char *name);

/* ---- environment.c ---- */

/* Returns false if another laneway-run has set the preload already. */
bool set_environment(const run_options_t *options);

/* ---- bypass.c ---- */

/* Prints one warning if a setting, or an argument of the command, keeps the job off Laneway. */
void warn_of_bypass(char *const *command);

#endif
