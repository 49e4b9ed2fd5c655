/* SPDX-License-Identifier: BSD-3-Clause */

/* The warning about a setting that keeps a job off Laneway. */
#include <tools/run/run.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    /* The list that the setting gives has to allow one of these words. NULL: none will do. */
    const char *needed;
    const char *effect;
    /* If not NULL, the setting matters only where this variable is set. */
    const char *only_with;
} rule_t;

static const char messages_bypass[] = "keeps the MPI's messages off Laneway";
static const char ranks_bypass[] = "keeps Laneway's libraries from ranks";

static const rule_t rules[] = {
    {"OMPI_MCA_pml", "ucx", messages_bypass, NULL},
    {"MPIR_CVAR_CH4_NETMOD", "ucx", messages_bypass, NULL},
    {"MPIR_PARAM_CH4_NETMOD", "ucx", messages_bypass, NULL},
    {"MPICH_CH4_NETMOD", "ucx", messages_bypass, NULL},
    {"MVP_CH4_NETMOD", "ucx", messages_bypass, NULL},
    {"I_MPI_FABRICS", "ofi shm:ofi", messages_bypass, NULL},
    {"I_MPI_OFI_PROVIDER", "mlx ucx", messages_bypass, NULL},
    {"I_MPI_OFI_LIBRARY_INTERNAL", "1 yes on enable", messages_bypass, NULL},
    /* Intel MPI's set-up scripts set I_MPI_ROOT. The other MPIs are kept off libfabric. */
    {"FI_PROVIDER", "mlx ucx", messages_bypass, "I_MPI_ROOT"},
    {"OMPI_MCA_orte_fork_agent", NULL, ranks_bypass, NULL},
    {"OMPI_MCA_odls_base_exec_agent", NULL, ranks_bypass, NULL},
    {"PRTE_MCA_odls_base_exec_agent", NULL, ranks_bypass, NULL},
};

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Finds NAME=VALUE, -genv NAME VALUE and --mca PARAMETER VALUE. Gives the last value, or NULL. */
static const char *find_in_command(char *const *command, const char *name)
{
    const char *parameter = strstr(name, "_MCA_");
    const char *value = NULL;

    for (char *const *word = command; *word != NULL && word[1] != NULL; word++) {
        const char *rest = after_prefix(word[1], name);
        bool is_option = **word == '-';
        if (rest != NULL && *rest == '=') {
            value = rest + 1;
        } else if (is_option && strstr(*word, "env") != NULL && strcmp(word[1], name) == 0) {
            value = word[2];
        } else if (is_option && strstr(*word, "mca") != NULL && parameter != NULL &&
                   strcmp(word[1], parameter + strlen("_MCA_")) == 0) {
            value = word[2];
        }
    }
    return value;
}

/* Whether a list with commas has one of the words, in either case. */
static bool names_any(const char *list, const char *words)
{
    char *copy = join(list, "", "");
    char *rest = copy;
    bool found = false;

    for (char *c = copy; *c != '\0'; c++) {
        *c = (char)tolower((unsigned char)*c);
    }
    while (rest != NULL && !found) {
        found = list_holds(words, " ", strsep(&rest, ","));
    }
    free(copy);
    return found;
}

static bool value_bypasses(const rule_t *rule, const char *value)
{
    if (*value == '\0' || (rule->only_with != NULL && getenv(rule->only_with) == NULL)) {
        return false;
    }
    if (rule->needed == NULL) {
        return strstr(value, "laneway-run") == NULL;
    }
    return *value == '^' ? names_any(value + 1, rule->needed) : !names_any(value, rule->needed);
}

/* A launcher that passes on only the variables in a list. Gives the option, or NULL. */
static const char *find_filter(char *const *command)
{
    for (char *const *word = command; *word != NULL; word++) {
        const char *list = after_prefix(*word, "--export=");
        if (list_holds("-genvlist -envlist --export", " ", *word)) {
            list = word[1];
        } else if (list_holds("-genvnone -envnone", " ", *word)) {
            list = "";
        }
        if (list != NULL && !list_holds(list, ",", "ALL") && !list_holds(list, ",", "LD_PRELOAD")) {
            return *word;
        }
    }
    return NULL;
}

static bool starts_ranks_by_laneway_run(char *const *command)
{
    for (char *const *word = command; *word != NULL; word++) {
        if (strcmp(basename(*word), "laneway-run") == 0) {
            return true;
        }
    }
    return false;
}

/* Under `srun laneway-run ./app`, every rank runs this. */
static bool is_later_rank(void)
{
    static const char *const names[] = {"PMI_RANK", "PMIX_RANK", "SLURM_PROCID"};

    for (size_t i = 0; i < COUNT(names); i++) {
        const char *rank = getenv(names[i]);
        if (rank != NULL && strcmp(rank, "0") != 0) {
            return true;
        }
    }
    return false;
}

static bool warn_of_rule(const rule_t *rule, char *const *command)
{
    char *setting = user_setting(rule->name);
    const char *given = find_in_command(command, rule->name);
    const char *value = given != NULL ? given : setting;
    bool bypasses = value != NULL && value_bypasses(rule, value);

    if (bypasses) {
        fprintf(stderr, "laneway-run: warning: %s=%s %s\n", rule->name, value, rule->effect);
    }
    free(setting);
    return bypasses;
}

void warn_of_bypass(char *const *command)
{
    if (is_later_rank()) {
        return;
    }

    bool ranks_preload = starts_ranks_by_laneway_run(command);
    for (const rule_t *rule = rules; rule < rules + COUNT(rules); rule++) {
        if ((rule->needed != NULL || !ranks_preload) && warn_of_rule(rule, command)) {
            return;
        }
    }

    const char *filter = ranks_preload ? NULL : find_filter(command);
    if (filter != NULL) {
        fprintf(stderr,
                "laneway-run: warning: %s %s; put laneway-run in front of the program too\n",
                filter, ranks_bypass);
    }
}
