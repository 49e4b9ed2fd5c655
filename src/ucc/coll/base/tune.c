/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Rules are separated by '#', and the parts of a rule by ':'. The parts may come in any order:
 *
 *   allreduce,bcast   collectives
 *   0-4k,1m-inf       sizes in bytes, from the first up to but not including the second
 *   [2,8-16]          sizes of the team
 *   host              types of memory
 *   @ring             the algorithm, by name or by number
 *   0                 a score: 0 declines the collective, and others change nothing
 *
 * As in UCC, a mistake stops no job. One in the syntax voids all the rules.
 */
#include <ucc/coll/base/numbers.h>
#include <ucc/coll/base/tune.h>

#include <ucs/type/text.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    TUNE_MESSAGE_SIZE = 1024
};

typedef struct {
    size_t first;
    size_t last;
} tune_range_t;

typedef struct {
    tune_range_t *ranges;
    size_t count; /* with none, everything matches */
} tune_ranges_t;

typedef struct {
    uint32_t kinds;
    bool declines;
    bool for_devices; /* for device memory only; never applies, as data is staged on the host */
    const char *name; /* of the algorithm, while the rule is parsed */
    tune_ranges_t sizes;
    tune_ranges_t teams;
    uint8_t algs[UCC_COLL_KINDS]; /* the registry index plus one; 0 is none */
} tune_rule_t;

/* The ranges of the rules follow them. */
struct ucc_tune {
    size_t count;
    tune_rule_t rules[];
};

static bool is_listed(const char *word, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(word, list[i]) == 0) {
            return true;
        }
    }
    return false;
}

/* Takes a number with an optional unit, or "inf" or "auto", from the front of the text. */
static bool parse_size(char **text_p, size_t *size_p)
{
    static const char units[] = "kmgt";

    if (strncasecmp(*text_p, "inf", 3) == 0 || strncasecmp(*text_p, "auto", 4) == 0) {
        *text_p += (**text_p | ' ') == 'i' ? 3 : 4;
        *size_p = SIZE_MAX;
        return true;
    }
    if (!isdigit((unsigned char)**text_p)) {
        return false;
    }

    size_t size = strtoull(*text_p, text_p, 10);
    const char *unit = **text_p != '\0' ? strchr(units, **text_p | ' ') : NULL;
    unsigned shift = unit != NULL ? 10 * (unsigned)(unit - units + 1) : 0;

    *text_p += unit != NULL;
    *text_p += (**text_p | ' ') == 'b';
    *size_p = size << shift;
    return *size_p >> shift == size;
}

static bool parse_ranges(char *text, bool includes_end, tune_ranges_t *list)
{
    for (char *item; (item = strsep(&text, ",")) != NULL; list->count++) {
        size_t first;
        size_t last;

        if (!parse_size(&item, &first)) {
            return false;
        }
        last = first;
        if (*item == '-') {
            item++;
            if (!parse_size(&item, &last) || last < first + !includes_end) {
                return false;
            }
            last -= !includes_end;
        }
        if (*item != '\0') {
            return false;
        }
        list->ranges[list->count] = (tune_range_t){first, last};
    }
    return true;
}

static bool parse_names(const ucc_kind_info_t *registry, char *text, tune_rule_t *rule)
{
    static const char *const devices[] = {"cuda", "cuda_managed", "cuda-managed", "CudaManaged",
                                          "rocm", "rocm_managed", "rocm-managed", "RocmManaged"};
    bool host = false;

    for (char *word; (word = strsep(&text, ",")) != NULL;) {
        unsigned kind = 0;
        while (kind < UCC_COLL_KINDS && strcasecmp(word, registry[kind].name) != 0) {
            kind++;
        }

        if (kind < UCC_COLL_KINDS) {
            rule->kinds |= UCS_BIT(kind);
        } else if (is_listed(word, devices, ucs_static_array_size(devices))) {
            rule->for_devices = true;
        } else if (strcasecmp(word, "host") == 0) {
            host = true;
        } else {
            return false;
        }
    }
    rule->for_devices &= !host;
    return true;
}

static bool parse_part(const ucc_kind_info_t *registry, char *part, tune_rule_t *rule)
{
    size_t length = strlen(part);
    char *rest = part;
    size_t score;

    if (*part == '\0' || strcmp(part, "@") == 0) {
        return true;
    }
    if (*part == '@') {
        rule->name = part + 1;
        return true;
    }
    if (*part == '[' && part[length - 1] == ']') {
        part[length - 1] = '\0';
        return parse_ranges(part + 1, true, &rule->teams);
    }
    if (!parse_size(&rest, &score)) {
        return parse_names(registry, part, rule);
    }
    if (*rest == '\0') {
        rule->declines = score == 0;
        return true;
    }
    return parse_ranges(part, false, &rule->sizes);
}

/* Tells whether any of the rule's collectives has its algorithm. */
static bool find_algorithms(const ucc_kind_info_t *registry, tune_rule_t *rule)
{
    char *end;
    unsigned long number = strtoul(rule->name, &end, 10);
    bool is_number = isdigit((unsigned char)*rule->name) && *end == '\0';
    bool found = false;

    for (unsigned kind = 0; kind < UCC_COLL_KINDS; kind++) {
        for (unsigned alg = 0; registry[kind].algs[alg] != NULL; alg++) {
            if ((rule->kinds & UCS_BIT(kind)) &&
                (is_number ? number == ucc_alg_number(registry, kind, alg)
                           : strcasecmp(rule->name, registry[kind].algs[alg]->name) == 0)) {
                rule->algs[kind] = alg + 1;
                found = true;
            }
        }
    }
    return found;
}

static void note_missing(const ucc_kind_info_t *registry, const tune_rule_t *rule, char *message)
{
    const ucc_kind_info_t *kind = &registry[__builtin_ctz(rule->kinds)];

    ucs_text_append(message, TUNE_MESSAGE_SIZE, "%s @%.64s (%s has",
                    *message == '\0' ? "ignoring" : " and", rule->name, kind->name);
    for (const ucc_alg_t *const *alg = kind->algs; *alg != NULL; alg++) {
        ucs_text_append(message, TUNE_MESSAGE_SIZE, " %s", (*alg)->name);
    }
    ucs_text_append(message, TUNE_MESSAGE_SIZE, ")");
}

/* False for a mistake in the syntax. Whatever is ignored is explained in `message`. */
static bool parse_rule(const ucc_kind_info_t *registry, char *text, tune_rule_t *rule,
                       char *message)
{
    for (char *part; (part = strsep(&text, ":")) != NULL;) {
        char shown[64];
        snprintf(shown, sizeof(shown), "%s", part);
        if (!parse_part(registry, part, rule)) {
            snprintf(message, TUNE_MESSAGE_SIZE,
                     "ignoring all its rules, since '%s' is no list of collectives, sizes (0-4k), "
                     "team sizes ([2-8]) or types of memory, no score and no @algorithm",
                     shown);
            return false;
        }
    }

    rule->kinds = rule->kinds != 0 ? rule->kinds : UCS_MASK(UCC_COLL_KINDS);
    if (rule->name != NULL && !find_algorithms(registry, rule)) {
        note_missing(registry, rule, message);
    }
    return true;
}

/* There is room for `most` rules, and after them for as many ranges of sizes and of teams. */
static bool parse_rules(const ucc_kind_info_t *registry, char *text, size_t most, ucc_tune_t *tune,
                        char *message)
{
    tune_range_t *sizes = (tune_range_t *)&tune->rules[most];
    tune_range_t *teams = sizes + most;

    for (char *item; (item = strsep(&text, "#")) != NULL; tune->count++) {
        tune_rule_t *rule = &tune->rules[tune->count];

        *rule = (tune_rule_t){.sizes.ranges = sizes, .teams.ranges = teams};
        if (!parse_rule(registry, item, rule, message)) {
            return false;
        }
        sizes += rule->sizes.count;
        teams += rule->teams.count;
    }
    return true;
}

ucc_status_t ucc_tune_parse(const ucc_kind_info_t *registry, const char *text, ucc_tune_t **tune_p)
{
    char message[TUNE_MESSAGE_SIZE] = "";
    size_t most = 1;

    *tune_p = NULL;
    if (*text == '\0') {
        return UCC_OK;
    }
    for (const char *c = text; *c != '\0'; c++) {
        most += strchr("#:,", *c) != NULL;
    }

    ucc_tune_t *tune =
        calloc(1, sizeof(*tune) + most * (sizeof(tune_rule_t) + 2 * sizeof(tune_range_t)));
    char *copy = strdup(text);
    ucc_status_t status = tune != NULL && copy != NULL ? UCC_OK : ucc_no_memory("UCC_TL_UCP_TUNE");

    if (status == UCC_OK && parse_rules(registry, copy, most, tune, message)) {
        *tune_p = tune;
    } else {
        free(tune);
    }
    free(copy);
    if (*message != '\0') {
        ucs_setting_warn("UCC_TL_UCP_TUNE='%.200s': %s", text, message);
    }
    return status;
}

static bool ranges_hold(const tune_ranges_t *list, size_t value)
{
    for (size_t i = 0; i < list->count; i++) {
        if (value >= list->ranges[i].first && value <= list->ranges[i].last) {
            return true;
        }
    }
    return list->count == 0;
}

/* The last rule that declines the collective, or forces an algorithm that can run. May be NULL. */
static const tune_rule_t *find_rule(const ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_tune_t *tune = task->context->tune;

    for (size_t i = tune->count; i-- > 0;) {
        const tune_rule_t *rule = &tune->rules[i];
        if (!(rule->kinds & UCS_BIT(coll->kind)) || rule->for_devices ||
            !ranges_hold(&rule->sizes, coll->size) ||
            !ranges_hold(&rule->teams, coll->group->size)) {
            continue;
        }
        if (rule->declines) {
            return rule;
        }
        if (rule->algs[coll->kind] != 0) {
            const ucc_alg_t *alg = ucc_kind_info(task, coll)->algs[rule->algs[coll->kind] - 1];
            if (alg->fit == NULL || alg->fit(task, coll) != UCC_FIT_NONE) {
                return rule;
            }
        }
    }
    return NULL;
}

const ucc_alg_t *ucc_tune_forced(const ucc_task_t *task, const ucc_coll_t *coll)
{
    const tune_rule_t *rule = task->context->tune != NULL ? find_rule(task, coll) : NULL;

    return rule != NULL && !rule->declines
               ? ucc_kind_info(task, coll)->algs[rule->algs[coll->kind] - 1]
               : NULL;
}

ucc_status_t ucc_tune_apply(const ucc_task_t *task, const ucc_coll_t *coll, unsigned *alg_p)
{
    const tune_rule_t *rule = find_rule(task, coll);

    if (rule != NULL && rule->declines) {
        ucs_diag("UCC_TL_UCP_TUNE declines this %s", ucc_kind_info(task, coll)->name);
        return UCC_ERR_NOT_SUPPORTED;
    }
    *alg_p = rule != NULL ? rule->algs[coll->kind] - 1U : ucc_coll_choose(task, coll);
    return UCC_OK;
}
