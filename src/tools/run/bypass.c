/* SPDX-License-Identifier: BSD-3-Clause */

/* The warning about a setting that keeps a job off Laneway. */
#include <tools/run/run.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    /* The list of components that the setting gives has to allow this one. NULL: none will do. */
    const char *needed;
    const char *effect;
} rule_t;

static const char messages_bypass[] = "keeps the MPI's messages off Laneway";
static const char ranks_bypass[] = "keeps Laneway's libraries from ranks";

static const rule_t rules[] = {
    {"OMPI_MCA_pml", "ucx", messages_bypass},
    {"MPIR_CVAR_CH4_NETMOD", "ucx", messages_bypass},
    {"MPIR_PARAM_CH4_NETMOD", "ucx", messages_bypass},
    {"MPICH_CH4_NETMOD", "ucx", messages_bypass},
    {"MVP_CH4_NETMOD", "ucx", messages_bypass},
    {"OMPI_MCA_orte_fork_agent", NULL, ranks_bypass},
    {"OMPI_MCA_odls_base_exec_agent", NULL, ranks_bypass},
    {"PRTE_MCA_odls_base_exec_agent", NULL, ranks_bypass},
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

static bool value_bypasses(const rule_t *rule, const char *value)
{
    if (*value == '\0') {
        return false;
    }
    if (rule->needed == NULL) {
        return strstr(value, "laneway-run") == NULL;
    }
    return *value == '^' ? list_holds(value + 1, ",", rule->needed)
                         : !list_holds(value, ",", rule->needed);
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
