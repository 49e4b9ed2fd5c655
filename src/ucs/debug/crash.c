/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The handler of fatal signals. It reports, restores the earlier action, and lets the signal come
 * again, so that an earlier handler or a core dump sees the fault itself.
 *
 * It may interrupt malloc() or stdio, so it uses neither. glibc's backtrace() allocates only as it
 * loads the unwinder, which happens when the handler is installed.
 */
#include <ucs/debug/crash.h>

#include <ucs/parser/parser.h>

#include <errno.h>
#include <execinfo.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

enum {
    CRASH_MAX_FRAMES = 64,
    CRASH_STACK_SIZE = 256 * UCS_KIB /* an earlier handler may run on it too */
};

typedef struct {
    char text[256];
    size_t length;
} crash_line_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction earlier[UCS_CONFIG_SIGNALS];
static _Atomic uint64_t installed;
static _Atomic uint64_t chosen_actions;
static uint64_t disabled;
static pthread_key_t stack_key;

static void line_add(crash_line_t *line, const char *text)
{
    while (*text != '\0' && line->length < sizeof(line->text)) {
        line->text[line->length++] = *text++;
    }
}

static void line_add_number(crash_line_t *line, uintptr_t number, unsigned base)
{
    char digits[24] = "";
    char *first = &digits[sizeof(digits) - 1];

    do {
        *--first = "0123456789abcdef"[number % base];
        number /= base;
    } while (number != 0);
    line_add(line, first);
}

static crash_line_t line_begin(void)
{
    crash_line_t line = {.length = 0};
    struct utsname system;

    uname(&system);
    line_add(&line, "[");
    line_add(&line, system.nodename);
    line_add(&line, ":");
    line_add_number(&line, getpid(), 10);
    line_add(&line, "] Laneway FATAL ");
    return line;
}

static void line_end(crash_line_t *line, const char *text)
{
    line_add(line, text);
    while (write(STDERR_FILENO, line->text, line->length) < 0 && errno == EINTR) {
    }
}

/* Whether an instruction caused the signal, and so causes it again when the handler returns. */
static bool crash_is_fault(const siginfo_t *info)
{
    int signum = info->si_signo;

    return info->si_code > 0 && (signum == SIGSEGV || signum == SIGILL || signum == SIGFPE ||
                                 (signum == SIGBUS && info->si_code != BUS_MCEERR_AO));
}

static void crash_report(const siginfo_t *info, bool with_backtrace)
{
    const char *name = ucs_config_signal_name(info->si_signo);
    crash_line_t line = line_begin();

    line_add(&line, "caught signal ");
    line_add_number(&line, info->si_signo, 10);
    if (name != NULL) {
        line_add(&line, " (SIG");
        line_add(&line, name);
        line_add(&line, ")");
    }
    if (crash_is_fault(info)) {
        line_add(&line, " at address 0x");
        line_add_number(&line, (uintptr_t)info->si_addr, 16);
    } else if (info->si_code == SI_USER || info->si_code == SI_TKILL) {
        line_add(&line, " from process ");
        line_add_number(&line, info->si_pid, 10);
    }
    line_end(&line, with_backtrace ? "; backtrace:\n" : "\n");
}

static void crash_freeze(void)
{
    crash_line_t line = line_begin();

    line_add(&line, "stopped for a debugger: gdb -p ");
    line_add_number(&line, getpid(), 10);
    line_end(&line, "; SIGCONT lets it go on\n");
    raise(SIGSTOP);
}

static void crash_on_signal(int signum, siginfo_t *info, void *context)
{
    static atomic_flag reporting = ATOMIC_FLAG_INIT;
    int saved_errno = errno;

    /* One thread reports at a time, and the process seldom outlives the first. */
    while (atomic_flag_test_and_set(&reporting)) {
        poll(NULL, 0, 100);
    }
    bool with_backtrace = chosen_actions & UCS_ON_ERROR_BACKTRACE;
    crash_report(info, with_backtrace);
    if (with_backtrace) {
        void *frames[CRASH_MAX_FRAMES];
        /* The first frame is this handler's. */
        backtrace_symbols_fd(frames + 1, backtrace(frames, CRASH_MAX_FRAMES) - 1, STDERR_FILENO);
    }
    if (chosen_actions & UCS_ON_ERROR_FREEZE) {
        crash_freeze();
    }

    sigaction(signum, &earlier[signum], NULL);
    if (!crash_is_fault(info)) {
        raise(signum); /* blocked until the return */
    }
    atomic_flag_clear(&reporting);
    errno = saved_errno;
}

static void crash_free_stack(void *base)
{
    stack_t current;

    if (sigaltstack(NULL, &current) == 0 && current.ss_sp == base) {
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    }
    munmap(base, CRASH_STACK_SIZE);
}

static void crash_prepare(void)
{
    void *frame;

    backtrace(&frame, 1);
    pthread_key_create(&stack_key, crash_free_stack);
}

void ucs_crash_cover_thread(void)
{
    stack_t stack;

    if (installed == 0 || pthread_getspecific(stack_key) != NULL ||
        sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) {
        return;
    }

    stack = (stack_t){.ss_size = CRASH_STACK_SIZE,
                      .ss_sp = mmap(NULL, CRASH_STACK_SIZE, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)};
    if (stack.ss_sp != MAP_FAILED) {
        pthread_setspecific(stack_key, stack.ss_sp);
        sigaltstack(&stack, NULL);
    }
}

static void crash_install(int signum)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct sigaction action = {.sa_sigaction = crash_on_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};

    pthread_once(&once, crash_prepare);
    /* So that a fault in the handler ends the process, and does not wait for the handler. */
    sigfillset(&action.sa_mask);
    sigaction(signum, &action, &earlier[signum]);
}

/* A handler that the program has installed since then stays. */
static void crash_remove(int signum)
{
    struct sigaction current;

    if (sigaction(signum, NULL, &current) == 0 && current.sa_sigaction == crash_on_signal) {
        sigaction(signum, &earlier[signum], NULL);
    }
}

static void crash_choose_signals(uint64_t signals)
{
    for (int signum = 1; signum < UCS_CONFIG_SIGNALS; signum++) {
        if (UCS_BIT_GET(signals & ~installed, signum)) {
            crash_install(signum);
        } else if (UCS_BIT_GET(installed & ~signals, signum)) {
            crash_remove(signum);
        }
    }
    installed = signals;
}

void ucs_crash_configure(uint64_t actions, uint64_t signals)
{
    pthread_mutex_lock(&lock);
    chosen_actions = actions;
    crash_choose_signals(
        actions & (UCS_ON_ERROR_BACKTRACE | UCS_ON_ERROR_FREEZE) ? signals & ~disabled : 0);
    pthread_mutex_unlock(&lock);
    ucs_crash_cover_thread();
}

void ucs_debug_disable_signal(int signum)
{
    if (signum > 0 && signum < UCS_CONFIG_SIGNALS) {
        pthread_mutex_lock(&lock);
        disabled |= UCS_BIT(signum);
        crash_choose_signals(installed & ~disabled);
        pthread_mutex_unlock(&lock);
    }
}
