/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Rules are separated by '#', and the parts of a rule by ':'. The parts may come in any order:
 *
 *   allreduce,bcast   collectives
 *   0-4k,1m-inf       sizes in bytes, from the first up to but not including the second
 *   [2,8-16]          sizes of the team
 *   host              types of memory
 *   @ring             the algorithm
 *   0                 a score: 0 declines the collective, and others change nothing
 */
#include <ucc/coll/base/tune.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    TUNE_MAX_RANGES = 8
};

typedef struct {
    unsigned count; /* with none, everything matches */
    struct {
        size_t first;
        size_t last;
    } ranges[TUNE_MAX_RANGES];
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

struct ucc_tune {
    size_t count;
    tune_rule_t rules[];
};

/* UCC has these, and Laneway has not. Job scripts that name them go on working. */
static const char *const foreign_algs[] = {"dbt",    "neighbor", "sparbit", "batched",
                                           "hybrid", "linear",   "knomial", "bruck"};

static bool is_listed(const char *word, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(word, list[i]) == 0) {
            return true;
        }
    }
    return false;
}

/* Takes a number with an optional unit, or "inf", from the front of the text. */
static bool parse_size(char **text_p, size_t *size_p)
{
    static const char units[] = "kmgt";

    if (strncasecmp(*text_p, "inf", 3) == 0) {
        *text_p += 3;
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

        if (list->count == TUNE_MAX_RANGES || !parse_size(&item, &first)) {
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
        list->ranges[list->count].first = first;
        list->ranges[list->count].last = last;
    }
    return true;
}

static bool parse_names(const ucc_kind_info_t *registry, char *text, tune_rule_t *rule)
{
    static const char *const devices[] = {"cuda", "cuda_managed", "cuda-managed",
                                          "rocm", "rocm_managed", "rocm-managed"};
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

static ucc_status_t refuse_name(const ucc_kind_info_t *registry, const tune_rule_t *rule)
{
    const ucc_kind_info_t *kind = &registry[__builtin_ctz(rule->kinds)];
    char names[256] = "";

    if (isdigit((unsigned char)*rule->name) ||
        is_listed(rule->name, foreign_algs, ucs_static_array_size(foreign_algs))) {
        ucs_warn("UCC_TL_UCP_TUNE: ignoring @%s, which Laneway does not have for %s", rule->name,
                 kind->name);
        return UCC_OK;
    }
    for (const ucc_alg_t *const *alg = kind->algs; *alg != NULL; alg++) {
        snprintf(names + strlen(names), sizeof(names) - strlen(names), " %s", (*alg)->name);
    }
    return ucc_invalid("UCC_TL_UCP_TUNE: there is no algorithm '%.64s'; %s has:%s", rule->name,
                       kind->name, names);
}

static ucc_status_t parse_rule(const ucc_kind_info_t *registry, char *text, const char *whole,
                               tune_rule_t *rule)
{
    bool found = false;

    for (char *part; (part = strsep(&text, ":")) != NULL;) {
        char shown[64];
        snprintf(shown, sizeof(shown), "%s", part);
        if (!parse_part(registry, part, rule)) {
            return ucc_invalid("UCC_TL_UCP_TUNE='%.200s': '%s' is no list of collectives, sizes "
                               "(0-4k), team sizes ([2-8]) or types of memory, no score and no "
                               "@algorithm",
                               whole, shown);
        }
    }

    rule->kinds = rule->kinds != 0 ? rule->kinds : UCS_MASK(UCC_COLL_KINDS);
    for (unsigned kind = 0; kind < UCC_COLL_KINDS && rule->name != NULL; kind++) {
        for (unsigned alg = 0; registry[kind].algs[alg] != NULL; alg++) {
            if ((rule->kinds & UCS_BIT(kind)) &&
                strcasecmp(rule->name, registry[kind].algs[alg]->name) == 0) {
                rule->algs[kind] = alg + 1;
                found = true;
            }
        }
    }
    return rule->name == NULL || found ? UCC_OK : refuse_name(registry, rule);
}

ucc_status_t ucc_tune_parse(const ucc_kind_info_t *registry, const char *text, ucc_tune_t **tune_p)
{
    size_t most = 1;

    *tune_p = NULL;
    if (*text == '\0') {
        return UCC_OK;
    }
    for (const char *c = text; *c != '\0'; c++) {
        most += *c == '#';
    }

    ucc_tune_t *tune = calloc(1, sizeof(*tune) + most * sizeof(tune_rule_t));
    char *copy = strdup(text);
    char *rest = copy;
    ucc_status_t status = tune != NULL && copy != NULL ? UCC_OK : ucc_no_memory("UCC_TL_UCP_TUNE");

    for (char *rule; status == UCC_OK && (rule = strsep(&rest, "#")) != NULL;) {
        if (*rule != '\0') {
            status = parse_rule(registry, rule, text, &tune->rules[tune->count++]);
        }
    }
    free(copy);
    if (status != UCC_OK) {
        free(tune);
        return status;
    }
    *tune_p = tune;
    return UCC_OK;
}

static bool ranges_hold(const tune_ranges_t *list, size_t value)
{
    for (unsigned i = 0; i < list->count; i++) {
        if (value >= list->ranges[i].first && value <= list->ranges[i].last) {
            return true;
        }
    }
    return list->count == 0;
}

ucc_status_t ucc_tune_apply(const ucc_task_t *task, const ucc_coll_t *coll, unsigned *alg_p)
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
            ucs_diag("UCC_TL_UCP_TUNE declines this %s", ucc_kind_info(task, coll)->name);
            return UCC_ERR_NOT_SUPPORTED;
        }
        if (rule->algs[coll->kind] != 0) {
            *alg_p = rule->algs[coll->kind] - 1;
            const ucc_alg_t *alg = ucc_kind_info(task, coll)->algs[*alg_p];
            if (alg->fit == NULL || alg->fit(task, coll) != UCC_FIT_NONE) {
                return UCC_OK;
            }
        }
    }
    *alg_p = ucc_coll_choose(task, coll);
    return UCC_OK;
}
