/* SPDX-License-Identifier: BSD-3-Clause */

/* The log: what passes, where it goes, and that lines stay whole. */
#include <common/env.h>
#include <common/log_capture.h>
#include <common/temp_dir.h>
#include <ucs/log/log.h>

#include <climits>
#include <gmock/gmock.h>
#include <sstream>
#include <thread>

using testing::EndsWith;
using testing::HasSubstr;

TEST(Log, WarningsPassByDefault)
{
    ScopedEnv level("UCX_LOG_LEVEL", std::nullopt);
    ASSERT_EQ(ucs_log_init(), UCS_OK);
    LogCapture log;
    ucs_diag("hidden");
    ucs_warn("shown %d", 1);
    EXPECT_THAT(log.text(),
                testing::MatchesRegex(R"(\[[0-9.]+\] \[.*:[0-9]+\] Laneway WARN  shown 1.)"));
}

TEST(Log, PrintPassesEveryFilter)
{
    ScopedEnv level("UCX_LOG_LEVEL", "fatal");
    ASSERT_EQ(ucs_log_init(), UCS_OK);
    LogCapture log;
    ucs_error("hidden");
    ucs_log(UCS_LOG_LEVEL_PRINT, "shown");
    EXPECT_THAT(log.text(), EndsWith("shown\n"));
    EXPECT_EQ(log.lines(), 1U);
}

TEST(Log, ErrnoIsPrintedAndPreserved)
{
    LogCapture log;
    errno = ENOENT;
    ucs_error("open: %m");
    EXPECT_EQ(errno, ENOENT);
    EXPECT_THAT(log.text(), EndsWith("open: No such file or directory\n"));
}

TEST(Log, LongTextIsCutAndControlCharactersAreReplaced)
{
    LogCapture log;
    ucs_error("a\033[2J\rb%s", std::string(10000, 'x').c_str());
    EXPECT_THAT(log.text(), HasSubstr("a?[2J?bx"));
    EXPECT_THAT(log.text(), EndsWith("x...\n"));
    EXPECT_EQ(log.text().size(), size_t{PIPE_BUF});
}

TEST(Log, AppendsToANamedFile)
{
    char host[HOST_NAME_MAX + 1];
    ASSERT_EQ(gethostname(host, sizeof(host)), 0);
    const std::string name = std::string(host) + "." + std::to_string(getpid()) + ".%.%x%";

    TempDir folder;
    ScopedEnv file("UCX_LOG_FILE", folder.path() + "/%h.%p.%%.%x%");
    LogCapture log;
    for (const char *text : {"first", "second"}) {
        ASSERT_EQ(ucs_log_init(), UCS_OK);
        ucs_error("%s", text);
    }
    EXPECT_THAT(folder.read(name), testing::AllOf(HasSubstr("first\n"), EndsWith("second\n")));
    EXPECT_EQ(log.text(), "");
}

TEST(Log, GoesToStdoutOnRequest)
{
    ScopedEnv file("UCX_LOG_FILE", "stdout");
    ASSERT_EQ(ucs_log_init(), UCS_OK);
    std::string text;
    {
        LogCapture output(STDOUT_FILENO);
        ucs_error("here");
        text = output.text();
    }
    EXPECT_THAT(text, EndsWith("here\n"));
}

TEST(Log, AWrongSettingIsReportedOnStderr)
{
    const std::pair<const char *, std::string> cases[] = {
        {"UCX_LOG_FILE", "/no/such/folder/log"},
        {"UCX_LOG_FILE", std::string(PATH_MAX + 10, 'x')},
    };

    for (const auto &[name, value] : cases) {
        ScopedEnv variable(name, value);
        LogCapture log;
        EXPECT_EQ(ucs_log_init(), UCS_ERR_INVALID_PARAM);
        EXPECT_THAT(log.text(), HasSubstr(name + ("='" + value.substr(0, 100))));
        EXPECT_EQ(log.lines(), 1U);
        EXPECT_TRUE(ucs_log_is_enabled(UCS_LOG_LEVEL_WARN));
    }
}

TEST(Log, ThreadsDoNotMixTheirLines)
{
    constexpr size_t LINES = 200;
    auto speak = [] {
        for (size_t i = 0; i < LINES; ++i) {
            ucs_log_init();
            ucs_error("%s %s", "whole", "line");
        }
    };

    TempDir folder;
    ScopedEnv file("UCX_LOG_FILE", folder.path() + "/log");
    std::thread other(speak);
    speak();
    other.join();

    std::istringstream text(folder.read("log"));
    size_t count = 0;
    for (std::string line; std::getline(text, line); ++count) {
        ASSERT_THAT(line, EndsWith("] Laneway ERROR whole line"));
    }
    EXPECT_EQ(count, 2 * LINES);
}

TEST(Log, RepeatsAreSummarised)
{
    LogCapture log;
    for (int rank = 0; rank < 250; rank++) {
        ucs_warn("lost rank %d", rank);
    }
    ucs_warn("something else");
    EXPECT_EQ(log.lines(), 12U);
    EXPECT_THAT(log.text(), HasSubstr("90 more like this, 100 in all: lost rank 99\n"));

    ucs_log_summarise();
    EXPECT_THAT(log.text(), EndsWith("150 more like this, 250 in all: lost rank 249\n"));
}

TEST(Log, ASummaryMarksWhereItIsCut)
{
    LogCapture log;
    for (int rank = 0; rank < 11; rank++) {
        ucs_warn("lost rank %d, as %s", rank, std::string(1000, 'z').c_str());
    }
    ucs_log_summarise();
    EXPECT_THAT(log.text(), HasSubstr("11 in all: lost rank 10, as zzz"));
    EXPECT_THAT(log.text(), EndsWith("zzz...\n"));
}

TEST(Log, MessagesThatDifferInAnAddressAreRepeats)
{
    LogCapture log;
    for (unsigned page = 1; page <= 99; page++) {
        ucs_warn("cannot map %#x", page << 12);
    }
    EXPECT_EQ(log.lines(), 10U);

    ucs_log_summarise();
    EXPECT_THAT(log.text(), EndsWith("99 in all: cannot map 0x63000\n"));
}

TEST(Log, KindsThatTakeTurnsAreEachSummarised)
{
    LogCapture log;
    for (int turn = 0; turn < 20; turn++) {
        for (char kind = 'a'; kind <= 'z'; kind++) {
            ucs_warn("kind %c", kind);
        }
    }
    EXPECT_EQ(log.lines(), 26U * 10);

    ucs_log_summarise();
    EXPECT_EQ(log.lines(), 26U * 11);
}
