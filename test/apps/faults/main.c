/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The fault scenarios within one host. UCX_TLS chooses the transports.
 *
 *   faults SCENARIO | --list | --list-tcp
 */
#include "scenario.h"

#include <ifaddrs.h>
#include <net/if.h>

/* One for each file of scenarios. Each ends with an empty entry. */
extern const scenario_t death_scenarios[], stall_scenarios[], restriction_scenarios[],
    message_scenarios[], process_scenarios[], connection_scenarios[], container_scenarios[],
    bad_input_scenarios[];

static const scenario_t *const families[] = {
    death_scenarios,   stall_scenarios,      restriction_scenarios, message_scenarios,
    process_scenarios, connection_scenarios, container_scenarios,   bad_input_scenarios,
};

/* A damaged address could name any host, so there must be no way to reach one. */
static void require_isolation(void)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0) {
        perror("error: getifaddrs");
        exit(2);
    }
    for (const struct ifaddrs *i = interfaces; i != NULL; i = i->ifa_next) {
        if ((i->ifa_flags & IFF_UP) && !(i->ifa_flags & IFF_LOOPBACK)) {
            fprintf(stderr, "error: %s is up; run this under buildlib/isolated\n", i->ifa_name);
            exit(2);
        }
    }
    freeifaddrs(interfaces);
}

int main(int argc, char **argv)
{
    const char *wanted = argc == 2 ? argv[1] : "";
    bool list_all = strcmp(wanted, "--list") == 0, list_tcp = strcmp(wanted, "--list-tcp") == 0;

    for (int i = 0; i < COUNT(families); i++) {
        for (const scenario_t *s = families[i]; s->name != NULL; s++) {
            if (list_all || (list_tcp && !(s->flags & NOT_OVER_TCP))) {
                puts(s->name);
            } else if (strcmp(wanted, s->name) == 0) {
                require_isolation();
                supervise(s);
            }
        }
    }
    if (!list_all && !list_tcp) {
        fputs("usage: faults SCENARIO | --list | --list-tcp\n", stderr);
        return 2;
    }
    return 0;
}
