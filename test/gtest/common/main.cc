/* SPDX-License-Identifier: BSD-3-Clause */

/* The entry point of the one binary that holds every GoogleTest. */
#include <uct/base/module.h>

#include <ucs/log/log.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <gmock/gmock.h>
#include <string>

namespace
{

/* Keeps one test's log settings from reaching the next. */
class LogReset : public testing::EmptyTestEventListener
{
    void OnTestStart(const testing::TestInfo &) override
    {
        ucs_log_summarise();
        ucs_log_init();
    }
};

/*
 * Ends the process with SIGVTALRM when one test takes too long. A kernel timer needs no thread and
 * no handler, which tests may count, and leaves alarm() to them.
 */
class Watchdog : public testing::EmptyTestEventListener
{
  public:
    explicit Watchdog(time_t seconds)
    {
        limit_.it_value.tv_sec = seconds;
        sigevent event = {};
        event.sigev_notify = SIGEV_SIGNAL;
        event.sigev_signo = SIGVTALRM;
        if (timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) {
            perror("timer_create");
            exit(EXIT_FAILURE);
        }
    }

    ~Watchdog() override
    {
        timer_delete(timer_);
    }

  private:
    void OnTestStart(const testing::TestInfo &) override
    {
        timer_settime(timer_, 0, &limit_, nullptr);
    }

    timer_t timer_ = {};
    itimerspec limit_ = {};
};

} // namespace

int main(int argc, char **argv)
{
    /* This program is BUILD/test/gtest/gtest, and libtool leaves the modules in BUILD/.libs. */
    static std::string modules = argv[0];
    modules.erase(modules.rfind('/') + 1).append("../../.libs");
    uct_module_folder = modules.c_str();
    testing::InitGoogleMock(&argc, argv);

    testing::TestEventListeners &listeners = testing::UnitTest::GetInstance()->listeners();
    listeners.Append(new LogReset);
    if (const char *seconds = getenv("LANEWAY_TEST_TIMEOUT")) {
        listeners.Append(new Watchdog(strtol(seconds, nullptr, 10)));
    }
    return RUN_ALL_TESTS();
}
