/* SPDX-License-Identifier: BSD-3-Clause */

/* ucx_perftest: measures the latency, bandwidth and message rate of UCP and UCT operations. */

#include "batch.h"
#include "error.h"
#include "misplaced.h"
#include "oob.h"
#include "placement.h"
#include "report.h"
#include "run.h"
#include "sweep.h"

#include <stdio.h>
#include <stdlib.h>

/* The client names each test in turn, and closes the channel after the last. */
static void serve(const perf_options_t *options)
{
    perf_message_t request;
    while ((request = perf_oob_receive((perf_idle_t){0})).data != NULL) {
        perf_args_t args;
        perf_params_t params;
        perf_args_unpack(&args, request.data, request.length);
        perf_params_parse(&params, &args, false);
        perf_oob_send(NULL, 0);

        if (!options->local) {
            perf_report_describe(&params);
        }
        perf_run(options, &params, PERF_SERVER);
        free(request.data);
    }
}

static void run_test(const perf_options_t *options, const perf_case_t *test_case,
                     const perf_sweep_t *sweep, const perf_params_t *params)
{
    if (!options->loopback) {
        size_t length;
        char *request = perf_args_pack(&sweep->args, &length);
        free(perf_oob_exchange(request, length, (perf_idle_t){0}).data);
        free(request);
    }
    perf_report_begin(options, test_case, params);
    perf_run(options, params, options->loopback ? PERF_LOOPBACK : PERF_CLIENT);
}

/* Checks the options of every test, and runs each if asked to. */
static void go_through(perf_options_t *options, const perf_batch_t *batch, bool run)
{
    perf_case_t test_case;
    perf_params_t params;
    perf_sweep_t sweep;

    for (size_t i = 0; i < batch->case_count; i++) {
        perf_batch_case(batch, i, &test_case);
        perf_fail_set_subject(test_case.label[0] == '\0' ? NULL : test_case.label);
        for (perf_sweep_init(&sweep, &test_case.args); perf_sweep_step(&sweep);) {
            options->sweeps |= sweep.is_range;
            perf_params_parse(&params, &sweep.args, options->loopback);
            perf_misplaced_report(params.test, params.ignored);
            if (run) {
                run_test(options, &test_case, &sweep, &params);
            }
        }
    }
    perf_fail_set_subject(NULL);
}

/* Returns false in the server that --local starts. */
static bool find_server(perf_options_t *options)
{
    if (options->server != NULL) {
        perf_oob_open(perf_link_connect(options->server, options->port, options->ipv6));
    }
    if (!options->local) {
        return true;
    }

    perf_choose_cpus(options);
    perf_link_t link = perf_link_fork();
    perf_oob_open(link);
    perf_take_share_of_cpus(options, link.is_client);
    return link.is_client;
}

static void run_tests(perf_options_t *options)
{
    perf_batch_t batch;
    perf_batch_load(&batch, options);

    /* A mistake in the last line should not wait for all the tests before it. */
    go_through(options, &batch, false);
    if (find_server(options)) {
        go_through(options, &batch, true);
    } else {
        serve(options);
    }
    if (!options->loopback) {
        perf_oob_close();
    }
    perf_batch_cleanup(&batch);
}

static void be_server(const perf_options_t *options)
{
    if (options->describes_test) {
        fputs("ucx_perftest: this is the server, and its client chooses the test; --local starts "
              "both\n",
              stderr);
    }
    perf_oob_open(perf_link_accept(options->port, options->ipv6));
    serve(options);
    perf_oob_close();
}

int main(int argc, char **argv)
{
    /* Scripts wait for lines through a pipe. */
    setvbuf(stdout, NULL, _IOLBF, 0);

    perf_options_t options;
    perf_options_parse(&options, argc, argv);
    if (options.server == NULL && !options.loopback && !options.local) {
        be_server(&options);
    } else {
        run_tests(&options);
    }

    if (fflush(stdout) != 0 || ferror(stdout)) {
        perf_fail("cannot write the results to standard output");
    }
    return EXIT_SUCCESS;
}
