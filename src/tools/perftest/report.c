/* SPDX-License-Identifier: BSD-3-Clause */

/* Prints results in the columns of UCX's tool, which existing scripts parse, or as JSON. */

#include "report.h"
#include "ticker.h"

#include <ucs/config/config.h>
#include <ucs/type/json.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MEBIBYTE 1048576.0

enum {
    TABLE_WIDTH = 108,
    FIELD_SIZE = 64
};

static const char wide_rule[] = "+--------------+--------------+------------------------------+"
                                "---------------------+-----------------------+";
static const char narrow_rule[] = "+--------------+--------------+----------+---------+---------+"
                                  "----------+----------+-----------+-----------+";

static struct {
    const perf_options_t *options;
    const perf_case_t *test_case;
    const perf_params_t *params;
    const char *time_heading; /* the last one printed */
    char label[PERF_LABEL_SIZE];
} report;

typedef struct {
    perf_result_t times;
    double recent_rate;
    double overall_rate;
} row_t;

static void print_box_edge(void)
{
    putchar('+');
    for (int i = 0; i < TABLE_WIDTH - 2; i++) {
        putchar('-');
    }
    puts("+");
}

static void print_fact(const char *name, const char *value)
{
    printf("| %-14s%-*s |\n", name, TABLE_WIDTH - 18, value);
}

static void print_count(const char *name, size_t value)
{
    char text[FIELD_SIZE];
    snprintf(text, sizeof(text), "%zu", value);
    print_fact(name, text);
}

void perf_report_describe(const perf_params_t *params)
{
    static const char *const layouts[2][2] = {{"contig", "contig,iov"}, {"iov,contig", "iov"}};
    bool ucp = params->test->layer == PERF_LAYER_UCP;

    print_box_edge();
    print_fact("API:", ucp ? "protocol layer" : "transport layer");
    print_fact("Test:", params->test->title);
    print_fact("Data layout:", ucp ? layouts[params->source_iov][params->sink_iov]
                                   : perf_method_names[params->method]);
    print_fact("Send memory:", params->source.memory->name);
    print_fact("Recv memory:", params->sink.memory->name);
    print_count("Message size:", params->size);
    print_count("Window size:", params->window);
    print_box_edge();
}

static void print_csv_text(const char *text)
{
    if (strpbrk(text, ",\"\r\n") == NULL) {
        fputs(text, stdout);
        return;
    }
    putchar('"');
    for (const char *c = text; *c != '\0'; c++) {
        if (*c == '"') {
            putchar('"');
        }
        putchar(*c);
    }
    putchar('"');
}

/* One decimal, unless that would round the rank. */
static void format_rank(char text[FIELD_SIZE], double rank)
{
    snprintf(text, FIELD_SIZE, rank == (int)rank ? "%.1f" : "%g", rank);
}

static void print_csv_header(const perf_options_t *options)
{
    for (unsigned i = 0; i < options->batch_count; i++) {
        print_csv_text(basename(options->batches[i]));
        putchar(',');
    }
    char rank[FIELD_SIZE];
    format_rank(rank, options->percentile);
    fputs(options->sweeps ? "bytes," : "", stdout);
    printf("iterations,%s_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,"
           "overall_mr%s\n",
           rank, options->show_transports ? ",transports" : "");
}

static void print_table_header(const perf_options_t *options, const char *time_heading)
{
    char rank[FIELD_SIZE];
    format_rank(rank, options->percentile);
    puts(wide_rule);
    printf("|              |              |       %15s        |   bandwidth (MB/s)  |"
           "  message rate (msg/s) |\n",
           time_heading);
    puts(narrow_rule);
    printf("|    %5s     | # iterations |%5s%%ile | average | overall |  average |  overall |"
           "  average  |  overall  |\n",
           options->sweeps       ? "Bytes"
           : options->final_only ? "Test"
                                 : "Stage",
           rank);
    puts(narrow_rule);
}

void perf_report_begin(const perf_options_t *options, const perf_case_t *test_case,
                       const perf_params_t *params)
{
    const char *heading =
        params->test->pattern == PERF_ONE_WAY ? "overhead (usec)" : "latency (usec)";
    bool table = !options->csv && !options->json;
    bool first = report.time_heading == NULL;

    if (table && options->server == NULL && options->batch_count == 0 && !options->sweeps) {
        perf_report_describe(params);
    }
    if (options->csv && first) {
        print_csv_header(options);
    } else if (table && (first || strcmp(heading, report.time_heading) != 0)) {
        print_table_header(options, heading);
    }

    /* The rows of a sweep have no room for a name, and share one. */
    size_t length = strlen(test_case->label);
    bool named =
        options->sweeps ? strcmp(test_case->label, report.label) != 0 : !options->final_only;
    memcpy(report.label, test_case->label, sizeof(report.label));
    if (table && named && length > 0) {
        printf("+%s%s\n", test_case->label,
               length + 1 < TABLE_WIDTH ? narrow_rule + length + 1 : "");
    }

    report.options = options;
    report.test_case = test_case;
    report.params = params;
    report.time_heading = heading;
}

/* printf groups digits only in some locales, and those change the decimal point too. */
static void print_number(int width, int decimals, double value)
{
    char plain[FIELD_SIZE];
    snprintf(plain, sizeof(plain), "%.*f", decimals, value);

    char text[2 * FIELD_SIZE];
    size_t whole = report.options->group_digits ? strspn(plain, "0123456789") : 0;
    size_t used = 0;
    for (size_t i = 0; plain[i] != '\0'; i++) {
        if (i > 0 && i < whole && (whole - i) % 3 == 0) {
            text[used++] = ',';
        }
        text[used++] = plain[i];
    }
    text[used] = '\0';

    if (report.options->csv) {
        printf(",%s", text);
    } else {
        printf(" %*s", width, text);
    }
}

static void print_row(const char *stage, const row_t *row, const char *transports)
{
    const perf_options_t *options = report.options;
    if (options->csv) {
        for (unsigned i = 0; i < options->batch_count; i++) {
            print_csv_text(report.test_case->names[i]);
            putchar(',');
        }
        if (options->sweeps) {
            printf("%zu,", report.params->size);
        }
        printf("%" PRIu64, row->times.iterations);
    } else {
        printf("%-14s", stage);
        print_number(13, 0, (double)row->times.iterations);
    }

    double mebibytes = (double)report.params->size / MEBIBYTE;
    print_number(10, 3, row->times.percentile * 1e6);
    print_number(9, 3, row->times.recent * 1e6);
    print_number(9, 3, row->times.overall * 1e6);
    print_number(11, 2, row->recent_rate * mebibytes);
    print_number(10, 2, row->overall_rate * mebibytes);
    print_number(11, 0, row->recent_rate);
    print_number(11, 0, row->overall_rate);

    if (options->show_transports && options->csv) {
        putchar(',');
        print_csv_text(transports);
    } else if (options->show_transports && *transports != '\0') {
        printf("  %s", transports);
    }
    putchar('\n');
}

/* Times are the mean over the threads, and rates their sum. */
static row_t combine(const perf_result_t *results, unsigned count)
{
    row_t row = {.times.iterations = results[0].iterations};
    for (const perf_result_t *result = results; result < results + count; result++) {
        row.times.percentile += result->percentile / count;
        for (unsigned i = 0; i < PERF_SPREAD; i++) {
            row.times.spread[i] += result->spread[i] / count;
        }
        row.times.recent += result->recent / count;
        row.times.overall += result->overall / count;
        row.recent_rate += result->recent > 0 ? 1 / result->recent : 0;
        row.overall_rate += result->overall > 0 ? 1 / result->overall : 0;
    }
    return row;
}

static void print_json(const row_t *row, const perf_facts_t *facts)
{
    static const char *const spread_names[PERF_SPREAD] = {"min", "p50",   "p90",
                                                          "p99", "p99_9", "max"};
    const perf_params_t *params = report.params;

    printf("{\"test\":\"%s\",\"bytes\":%zu", params->test->name, params->size);
    if (report.options->batch_count > 0) {
        ucs_json_member(stdout, "name", report.test_case->label);
    }
    ucs_json_member(stdout, "transport", facts->transport);
    ucs_json_member(stdout, "protocol", facts->protocol);
    ucs_json_member(stdout, "lanes", facts->lanes);
    printf(",\"iterations\":%" PRIu64 ",\"threads\":%u,\"window\":%d,\"latency_mean_us\":%.6g",
           row->times.iterations, params->threads, params->window, row->times.overall * 1e6);
    for (unsigned i = 0; i < PERF_SPREAD; i++) {
        printf(",\"latency_%s_us\":%.6g", spread_names[i], row->times.spread[i] * 1e6);
    }
    printf(",\"rank\":%g,\"latency_at_rank_us\":%.6g", report.options->percentile,
           row->times.percentile * 1e6);
    printf(",\"bandwidth_mib_s\":%.6g,\"messages_per_s\":%.0f,\"verified\":%s}\n",
           row->overall_rate * (double)params->size / MEBIBYTE, row->overall_rate,
           facts->verified ? "true" : "false");
}

static void show_status(const char *phase, uint64_t done, uint64_t total)
{
    char size[FIELD_SIZE];
    perf_ticker_show("%s %s: %s, %.0f%%", report.params->test->name,
                     ucs_config_format_size(report.params->size, size, sizeof(size)), phase,
                     100 * (double)done / (double)total);
}

void perf_report_warmup(const perf_result_t *result)
{
    show_status("warming up", result->iterations, report.params->warmup);
}

void perf_report_progress(const perf_result_t *result)
{
    const perf_options_t *options = report.options;

    if (!options->final_only && !options->json && !options->sweeps) {
        row_t row = combine(result, 1);
        perf_ticker_erase();
        print_row("[thread 0]", &row, "");
    }
    show_status("measuring", result->iterations, report.params->iterations);
}

void perf_report_final(const perf_result_t *results, const perf_facts_t *facts)
{
    const perf_options_t *options = report.options;
    row_t row = combine(results, report.params->threads);
    const char *stage = options->final_only ? report.test_case->label : "Final:";
    char size[FIELD_SIZE];

    perf_ticker_erase();
    snprintf(size, sizeof(size), "%14zu", report.params->size);
    if (options->json) {
        print_json(&row, facts);
    } else {
        print_row(options->sweeps ? size : stage, &row, facts->lanes);
    }
}
