/* SPDX-License-Identifier: BSD-3-Clause */

/* Settings that are sets, with commas between the members: of a field's choices, or of signals. */
#include <ucs/parser/syntax.h>

#include <signal.h>
#include <stdlib.h>

/* Those that a handler can catch. */
static const char *const SIGNAL_NAMES[UCS_CONFIG_SIGNALS] = {
    [SIGHUP] = "HUP",   [SIGINT] = "INT",       [SIGQUIT] = "QUIT", [SIGILL] = "ILL",
    [SIGTRAP] = "TRAP", [SIGABRT] = "ABRT",     [SIGBUS] = "BUS",   [SIGFPE] = "FPE",
    [SIGUSR1] = "USR1", [SIGSEGV] = "SEGV",     [SIGUSR2] = "USR2", [SIGPIPE] = "PIPE",
    [SIGALRM] = "ALRM", [SIGTERM] = "TERM",     [SIGCHLD] = "CHLD", [SIGCONT] = "CONT",
    [SIGTSTP] = "TSTP", [SIGTTIN] = "TTIN",     [SIGTTOU] = "TTOU", [SIGURG] = "URG",
    [SIGXCPU] = "XCPU", [SIGXFSZ] = "XFSZ",     [SIGPROF] = "PROF", [SIGWINCH] = "WINCH",
    [SIGIO] = "IO",     [SIGVTALRM] = "VTALRM", [SIGPWR] = "PWR",   [SIGSYS] = "SYS"};

const char *ucs_config_signal_name(int signum)
{
    return signum > 0 && signum < UCS_CONFIG_SIGNALS ? SIGNAL_NAMES[signum] : NULL;
}

static int find_signal(const char *word)
{
    char *end;
    unsigned long number = strtoul(word, &end, 10);
    if (*end == '\0') {
        return number < UCS_CONFIG_SIGNALS &&
                       (SIGNAL_NAMES[number] != NULL || (int)number >= SIGRTMIN)
                   ? (int)number
                   : -1;
    }

    word += strncasecmp(word, "SIG", 3) == 0 ? 3 : 0;
    for (int signum = 1; signum < UCS_CONFIG_SIGNALS; signum++) {
        if (SIGNAL_NAMES[signum] != NULL && ucs_config_is(word, SIGNAL_NAMES[signum])) {
            return signum;
        }
    }
    return -1;
}

static ucs_status_t parse_set(const ucs_config_field_t *field, char *text, void *member)
{
    uint64_t set = 0;

    while (text != NULL) {
        const char *word = ucs_config_trim(strsep(&text, ","));
        if (*word == '\0') {
            continue;
        }

        int index = field->type == UCS_CONFIG_TYPE_SIGNALS
                        ? find_signal(word)
                        : ucs_config_index_of(word, field->choices);
        if (index < 0) {
            return UCS_ERR_INVALID_PARAM;
        }
        set |= UCS_BIT(index);
    }

    *(uint64_t *)member = set;
    return UCS_OK;
}

static void print_set(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    const char *const *names =
        field->type == UCS_CONFIG_TYPE_SIGNALS ? SIGNAL_NAMES : field->choices;

    for (uint64_t set = *(const uint64_t *)member; set != 0; set &= set - 1) {
        int index = __builtin_ctzll(set);
        if (names[index] != NULL) {
            fputs(names[index], stream);
        } else {
            fprintf(stream, "%d", index);
        }
        fputs(set != UCS_BIT(index) ? "," : "", stream);
    }
}

const ucs_config_syntax_t ucs_config_set_syntax = {
    .parse = parse_set,
    .print = print_set,
    .summary = "any of",
    .describe = ucs_config_describe_choices,
};

const ucs_config_syntax_t ucs_config_signals_syntax = {
    .parse = parse_set,
    .print = print_set,
    .summary = "signals that can be caught, such as SEGV,SIGBUS,6",
};
