/* SPDX-License-Identifier: BSD-3-Clause */

/* The rules for which option applies to which test. */

#include "misplaced.h"
#include "error.h"

#include <ucs/type/text.h>

#include <string.h>

static bool layout_is(const char *layout, const char *word)
{
    return layout != NULL && strcmp(layout, word) == 0;
}

static bool is_uct_layout(const char *layout)
{
    const char *const *name = perf_method_names;

    while (*name != NULL && !layout_is(layout, *name)) {
        name++;
    }
    return *name != NULL;
}

/* Whether it is "A" or "A,B", and each is "contig" or "iov". */
static bool is_ucp_layout(const char *layout)
{
    static const char *const all[] = {"contig",     "iov",        "contig,contig",
                                      "contig,iov", "iov,contig", "iov,iov"};
    bool found = false;

    for (size_t i = 0; i < ucs_static_array_size(all); i++) {
        found |= layout_is(layout, all[i]);
    }
    return found;
}

/* A layout that neither layer has is left in, to be refused. */
static bool layout_applies(const perf_test_t *test, const char *layout)
{
    if (test->layer == PERF_LAYER_UCP) {
        return !is_uct_layout(layout) &&
               !(perf_op_is_one_sided(test->op) && is_ucp_layout(layout) && strstr(layout, "iov"));
    }
    if (perf_op_is_atomic(test->op) && is_uct_layout(layout)) {
        return layout_is(layout, "short");
    }
    return !is_ucp_layout(layout) && (test->op == PERF_OP_AM || !layout_is(layout, "shortiov"));
}

static void drop(perf_args_t *args, const char *candidates, char *letters)
{
    for (; *candidates != '\0'; candidates++) {
        if (args->value[(unsigned char)*candidates] != NULL) {
            args->value[(unsigned char)*candidates] = NULL;
            letters[strlen(letters)] = *candidates;
        }
    }
}

void perf_misplaced_drop(const perf_test_t *test, perf_args_t *args, bool loopback, char *letters)
{
    drop(args, layout_applies(test, args->value['D']) ? "" : "D", letters);

    const char *layout = args->value['D'] != NULL ? args->value['D'] : "";
    size_t length = strlen(layout);
    bool ucp = test->layer == PERF_LAYER_UCP;
    bool am = test->op == PERF_OP_AM;
    bool in_pieces = strstr(layout, "iov") != NULL || layout_is(layout, "zcopy");
    bool sink_in_pieces = length >= 3 && layout_is(layout + length - 3, "iov");
    const struct {
        const char *letters;
        bool applies;
    } rules[] = {
        {"xdA", !ucp},
        {"W", !ucp && am && test->pattern == PERF_ONE_WAY},
        {"MIeE", ucp},
        {"z", ucp && !in_pieces},
        {"i", in_pieces},
        {"CU", perf_op_is_tag(test->op)},
        {"r", test->op == PERF_OP_STREAM &&
                  !(sink_in_pieces && layout_is(args->value['r'], "recv_data"))},
        {"H", am && !layout_is(layout, "bcopy")},
        {"y", ucp && am},
        {"o", perf_op_is_one_sided(test->op) && !loopback},
        {"LFY", false}, /* for device-side tests */
    };

    for (size_t i = 0; i < ucs_static_array_size(rules); i++) {
        drop(args, rules[i].applies ? "" : rules[i].letters, letters);
    }
}

void perf_misplaced_report(const perf_test_t *test, const char *letters)
{
    static bool(*reported)[PERF_LETTERS]; /* for each test of the catalog */
    if (reported == NULL) {
        size_t tests = 0;
        while (perf_catalog[tests].name != NULL) {
            tests++;
        }
        reported = perf_calloc(tests, sizeof(*reported));
    }

    bool *seen = reported[test - perf_catalog];
    char list[256] = "";
    unsigned count = 0;

    for (; *letters != '\0'; letters++) {
        if (!seen[(unsigned char)*letters]) {
            seen[(unsigned char)*letters] = true;
            ucs_text_append(list, sizeof(list), "%s%s", count++ > 0 ? ", " : "",
                            *letters == ':' ? "-T's blocks" : (char[]){'-', *letters, '\0'});
        }
    }
    if (count > 0) {
        perf_warn("ignoring what does not apply to this run of %s: %s%s", test->name, list,
                  strpbrk(list, "xd") != NULL ? "; UCX_TLS and UCX_NET_DEVICES choose for UCP"
                                              : "");
    }
}
