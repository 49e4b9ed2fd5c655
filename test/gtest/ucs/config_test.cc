/* SPDX-License-Identifier: BSD-3-Clause */

/* Settings: their values, their sources, their printed form, and names that match none. */
#include <common/env.h>
#include <common/log_capture.h>
#include <common/temp_dir.h>
#include <ucs/config/config.h>
#include <ucs/log/log.h>
#include <ucs/memory/memory_type.h>
#include <ucs/parser/parser.h>

#include <clocale>
#include <gmock/gmock.h>
#include <sys/stat.h>

using namespace std::string_literals;
using testing::HasSubstr;
using testing::Not;

namespace
{

struct Settings {
    bool flag;
    unsigned count;
    unsigned slots;
    size_t size;
    size_t ring;
    double time;
    double rate;
    char *text;
    unsigned mode;
    ucs_config_allow_list_t list;
    ucs_config_allow_list_t names;
    ucs_config_range_t ports;
    ucs_config_size_pair_t pair;
    size_t chunks[UCS_MEMORY_TYPE_LAST];
};

const char *const MODES[] = {"push", "pipeline", nullptr};
const char *const COUNT_ALIASES[] = {"OLD_COUNT", nullptr};
const char *const MODE_SYNONYMS[] = {"pipe*d", "pipeline", nullptr};

/* The members that a field leaves out are zero, as in C. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
const ucs_config_field_t FIELDS[] = {
    {"FLAG", "y", "One line.\nAnother.", UCS_CONFIG_TYPE_BOOL, offsetof(Settings, flag)},
    {"COUNT", "1", "", UCS_CONFIG_TYPE_UINT, offsetof(Settings, count), 0, 0, 0, {}, COUNT_ALIASES},
    {"SLOTS", "2", "", UCS_CONFIG_TYPE_UINT, offsetof(Settings, slots), 2, 9},
    {"RNDV_THRESH", "1024", "", UCS_CONFIG_TYPE_SIZE, offsetof(Settings, size), 0, 0,
     UCS_CONFIG_FIELD_AUTO},
    {"RING", "4K", "", UCS_CONFIG_TYPE_SIZE, offsetof(Settings, ring), 1024, 1 << 20,
     UCS_CONFIG_FIELD_POWER_OF_TWO},
    {"TIME", "20s", "", UCS_CONFIG_TYPE_TIME, offsetof(Settings, time)},
    {"RATE", "auto", "", UCS_CONFIG_TYPE_BANDWIDTH, offsetof(Settings, rate)},
    {"TEXT", "", "", UCS_CONFIG_TYPE_STRING, offsetof(Settings, text)},
    {"MODE",
     "push",
     "",
     UCS_CONFIG_TYPE_ENUM,
     offsetof(Settings, mode),
     0,
     0,
     0,
     MODES,
     {},
     MODE_SYNONYMS},
    {"LIST", "all", "", UCS_CONFIG_TYPE_ALLOW_LIST, offsetof(Settings, list)},
    {"NAMES", "all", "", UCS_CONFIG_TYPE_ALLOW_LIST, offsetof(Settings, names), 0, 0,
     UCS_CONFIG_FIELD_LOWER_CASE},
    {"PORTS", "0", "", UCS_CONFIG_TYPE_RANGE, offsetof(Settings, ports), 0, 65535},
    {"PAIR", "auto", "", UCS_CONFIG_TYPE_SIZE_PAIR, offsetof(Settings, pair), 0, 0,
     UCS_CONFIG_FIELD_AUTO},
    {"CHUNKS", "auto", "", UCS_CONFIG_TYPE_SIZE_BY_MEMORY, offsetof(Settings, chunks), 1, 0,
     UCS_CONFIG_FIELD_AUTO},
    {},
};

const ucs_config_table_t TABLE = {"Test settings", FIELDS, sizeof(Settings)};
const ucs_config_table_t *const TABLES[] = {&TABLE};

class Config : public testing::Test
{
  protected:
    void SetUp() override
    {
        ASSERT_EQ(read(), UCS_OK);
    }

    void TearDown() override
    {
        ucs_config_release(values);
    }

    ucs_status_t read(const char *prefix = nullptr, const char *filename = nullptr)
    {
        ucs_config_release(std::exchange(values, nullptr));
        return ucs_config_read(&TABLE, prefix, filename, &values);
    }

    ucs_status_t parse(const std::string &text)
    {
        ucs_config_release(std::exchange(values, nullptr));
        return ucs_config_read_text(&TABLE, text.data(), text.size(), &values);
    }

    std::string get(const char *name) const
    {
        char text[256] = "";
        EXPECT_EQ(ucs_config_get(values, name, text, sizeof(text)), UCS_OK);
        return text;
    }

    std::string print(unsigned flags) const
    {
        LogCapture output;
        ucs_config_print(values, stderr, static_cast<ucs_config_print_flags_t>(flags));
        return output.text();
    }

    const Settings &settings() const
    {
        return *static_cast<const Settings *>(values);
    }

    /* Sets a variable, and returns what is said of unknown ones. */
    static std::string report_on(const char *name)
    {
        ScopedEnv variable(name, "1");
        LogCapture log;
        ucs_config_report_unknown(&ucs_config_ucx, TABLES, 1);
        return log.text();
    }

    TempDir home;
    ScopedEnv home_variable{"HOME", home.path()};
    void *values = nullptr;
};

TEST_F(Config, AcceptsEachSpellingAndPrintsOneThatReadsBack)
{
    const struct {
        const char *name, *text, *printed;
    } cases[] = {
        {"FLAG", "No", "n"},
        {"FLAG", " ON ", "y"},
        {"FLAG", "0", "n"},
        {"FLAG", "true", "y"},
        {"COUNT", "010", "10"},
        {"COUNT", "INF", "inf"},
        {"SLOTS", "9", "9"},
        {"RNDV_THRESH", "1000", "1000"},
        {"RNDV_THRESH", "8192b", "8K"},
        {"RNDV_THRESH", "3 MiB", "3M"},
        {"RNDV_THRESH", "2gb", "2G"},
        {"RNDV_THRESH", "1024T", "1024T"},
        {"RNDV_THRESH", "Auto", "auto"},
        {"RNDV_THRESH", "inf", "inf"},
        {"RNDV_THRESH", "0", "0"},
        {"RING", "1m", "1M"},
        {"TIME", "5", "5s"},
        {"TIME", "1.5m", "90s"},
        {"TIME", "20000000.00us", "20s"},
        {"TIME", "1e3US", "1ms"},
        {"TIME", ".5 ns", "0.5ns"},
        {"TIME", "0", "0s"},
        {"TIME", "inf", "inf"},
        {"RATE", "1GBs", "1024MBps"},
        {"RATE", "1Gb/s", "128MBps"},
        {"RATE", "2200.50MBps", "2200.5MBps"},
        {"RATE", "3Bs", "3Bps"},
        {"TEXT", " a # b ", " a # b "},
        {"MODE", "PIPELINE", "pipeline"},
        {"MODE", "Piped", "pipeline"},
        {"MODE", " piped\r", "pipeline"},
        {"NAMES", "POSIX, Tcp", "posix,tcp"},
        {"PAIR", "8192", "8K"},
        {"PAIR", "Intra:1k, inter : inf", "intra:1K,inter:inf"},
        {"PAIR", "inter:5", "intra:auto,inter:5"},
        {"PAIR", "intra:5,7", "intra:5,inter:7"},
        {"CHUNKS", "host:1M", "auto,host:1M"},
        {"CHUNKS", "cuda:4M,1M", "1M,cuda:4M,cuda-managed:4M"},
        {"CHUNKS", "1M, CUDA : 4M", "1M,cuda:4M,cuda-managed:4M"},
        {"CHUNKS", "cuda-managed:1M,cuda:4M,1M", "1M,cuda:4M,cuda-managed:1M"},
        {"LIST", "ALL", "all"},
        {"LIST", " ", ""},
        {"LIST", "a, b:1,", "a,b:1"},
        {"LIST", "^ a,B", "^a,B"},
        {"LIST", "^a[9-10]:1,b[x]", "^a9:1,a10:1,b[x]"},
        {"PORTS", "7", "7"},
        {"PORTS", "7 - 65535", "7-65535"},
    };

    for (const auto &[name, text, printed] : cases) {
        SCOPED_TRACE(name + "="s + text);
        for (const char *spelling : {text, printed}) {
            EXPECT_EQ(ucs_config_set(values, name, spelling), UCS_OK);
            EXPECT_EQ(get(name), printed);
        }
    }
}

TEST_F(Config, RefusesAWrongValueWithOneMessageAndNoChange)
{
    const std::pair<const char *, std::vector<const char *>> cases[] = {
        {"FLAG", {"", "maybe", "2"}},
        {"COUNT", {"", "-1", "+1", "1.5", "1K", "0x10", "4294967296", "18446744073709551616"}},
        {"SLOTS", {"1", "10", "inf"}},
        {"RNDV_THRESH",
         {"K", "-1", "1.5K", "1,000", "1P", "1Kx", "16777216T", "18446744073709551614"}},
        {"RING", {"512", "3K", "2M", "inf", "auto"}},
        {"TIME", {"", ".", "-1s", "nan", "0x1s", "1,5s", "1e999", "1e308m", "1h"}},
        {"RATE", {"5", "1GB", "0GBs", "1e308TBs", "inf"}},
        {"MODE", {"", "pus", "0"}},
        {"PAIR", {"", "-1", "1,2", "intra:", "intra:1,intra:2", "far:1", "intra:1:2"}},
        {"CHUNKS", {"", "0", "cuda:", "gpu:1M", "1M,"}},
        {"LIST", {"^", ",", "a,^b", "^all", "a,all", "a b", "a;b", "'a'"}},
        {"PORTS", {"", "5-", "-5", "9-8", "1-65536", "1-2-3"}},
    };

    for (const auto &[name, texts] : cases) {
        const std::string before = get(name);
        for (const char *text : texts) {
            LogCapture log;
            EXPECT_EQ(ucs_config_set(values, name, text), UCS_ERR_INVALID_PARAM) << text;
            EXPECT_THAT(log.text(), HasSubstr("UCX_"s + name + "='" + text + "'"));
            EXPECT_EQ(log.lines(), 1U);
            EXPECT_EQ(get(name), before);
        }
    }
}

TEST_F(Config, FillsMembersInTheirUnits)
{
    ASSERT_EQ(parse("UCX_RNDV_THRESH=auto\nUCX_TIME=250ms\nUCX_RATE=8Kbps\nUCX_MODE=pipeline\n"
                    "UCX_PORTS=5-9\nUCX_FLAG=n"),
              UCS_OK);
    EXPECT_FALSE(settings().flag);
    EXPECT_EQ(settings().size, UCS_CONFIG_SIZE_AUTO);
    EXPECT_EQ(settings().ring, 4096U);
    EXPECT_EQ(settings().time, 0.25);
    EXPECT_EQ(settings().rate, 1024);
    EXPECT_EQ(settings().mode, 1U);
    EXPECT_EQ(settings().ports.first, 5U);
    EXPECT_EQ(settings().ports.last, 9U);
}

TEST_F(Config, IgnoresTheLocale)
{
    const char *folder = getenv("LANEWAY_TEST_LOCPATH");
    ScopedEnv path("LOCPATH", folder == nullptr ? "" : folder);
    if (setlocale(LC_ALL, "tr_TR") == nullptr) {
        GTEST_SKIP() << "the tr_TR locale is not installed";
    }

    EXPECT_EQ(parse("ucx_time=1.5s\nUCX_MODE=PIPELINE\nUCX_COUNT=INF"), UCS_OK);
    EXPECT_EQ(values == nullptr ? "" : get("TIME"), "1.5s");
    EXPECT_STREQ(localeconv()->decimal_point, ",");
    setlocale(LC_ALL, "C");
}

TEST_F(Config, ListsAllowAndExclude)
{
    EXPECT_TRUE(ucs_config_allows(&settings().list, "tcp"));
    ASSERT_EQ(ucs_config_set(values, "LIST", "shm,tcp"), UCS_OK);
    EXPECT_TRUE(ucs_config_allows(&settings().list, "tcp"));
    EXPECT_TRUE(ucs_config_allows(&settings().list, "TCP"));
    EXPECT_FALSE(ucs_config_allows(&settings().list, "tc"));
    ASSERT_EQ(ucs_config_set(values, "LIST", "^shm,tcp"), UCS_OK);
    EXPECT_FALSE(ucs_config_allows(&settings().list, "tcp"));
    EXPECT_TRUE(ucs_config_allows(&settings().list, "self"));
}

TEST_F(Config, ACloneOutlivesItsOriginal)
{
    ASSERT_EQ(parse("UCX_TEXT=abc\nUCX_LIST=^a,b\nUCX_COUNT=7"), UCS_OK);
    const std::string printed = print(UCS_CONFIG_PRINT_CONFIG);
    void *copy = nullptr;
    ASSERT_EQ(ucs_config_clone(values, &copy), UCS_OK);
    ucs_config_release(std::exchange(values, copy));
    EXPECT_EQ(print(UCS_CONFIG_PRINT_CONFIG), printed);
}

TEST_F(Config, UnknownNamesAndShortBuffersGiveAStatus)
{
    LogCapture log;
    char text[3];
    EXPECT_EQ(ucs_config_set(values, "NOTHING", "1"), UCS_ERR_NO_ELEM);
    EXPECT_EQ(ucs_config_get(values, "NOTHING", text, sizeof(text)), UCS_ERR_NO_ELEM);
    EXPECT_EQ(ucs_config_get(values, "TIME", text, sizeof(text)), UCS_ERR_BUFFER_TOO_SMALL);
    EXPECT_STREQ(text, "20");
    EXPECT_EQ(log.text(), "");
}

TEST_F(Config, EachSourceOverridesThoseBeforeIt)
{
    auto count = [this](const char *prefix, const char *filename) {
        return read(prefix, filename) == UCS_OK ? settings().count : 0;
    };

    home.write("ucx.conf", "MPI_UCX_COUNT=2\nUCX_SLOTS=5");
    EXPECT_EQ(count("MPI", "/no/such/file"), 2U);

    TempDir site;
    ScopedEnv site_variable("UCX_CONFIG_DIR", site.path());
    site.write("ucx.conf", "UCX_COUNT=9\nUCX_COUNT=3");
    EXPECT_EQ(count("MPI", "/dev/null"), 3U);

    const std::string file = site.write("other", "UCX_COUNT=4");
    EXPECT_EQ(count("MPI", file.c_str()), 4U);

    ScopedEnv alias("UCX_OLD_COUNT", "5");
    EXPECT_EQ(count("MPI", file.c_str()), 5U);

    ScopedEnv plain("UCX_COUNT", "6");
    EXPECT_EQ(count("MPI", file.c_str()), 6U);

    ScopedEnv prefixed("MPI_UCX_OLD_COUNT", "7");
    EXPECT_EQ(count("MPI", file.c_str()), 7U);
    EXPECT_EQ(count("MP", file.c_str()), 6U);
    EXPECT_EQ(count(nullptr, nullptr), 6U);
    EXPECT_EQ(get("SLOTS"), "5");
}

TEST_F(Config, EachValueKnowsItsSource)
{
    const std::string path = home.write("ucx.conf", "\nUCX_COUNT=2\nUCX_SLOTS=3");
    ScopedEnv slots("UCX_SLOTS", "4");
    ASSERT_EQ(read(), UCS_OK);
    ASSERT_EQ(ucs_config_set(values, "TEXT", "\"\xc3\xa9\\\n\t\xff\xed\xa0\x80"), UCS_OK);
    void *copy = nullptr;
    ASSERT_EQ(ucs_config_clone(values, &copy), UCS_OK);
    ucs_config_release(std::exchange(values, copy));

    const std::string text = print(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_SOURCE);
    EXPECT_THAT(text, testing::ContainsRegex("^UCX_FLAG=y +# default\nUCX_COUNT=2 +# " + path +
                                             ":2\nUCX_SLOTS=4 +# environment\n"));
    EXPECT_THAT(print(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_JSON),
                HasSubstr(R"({"name":"UCX_TEXT","value":"\")"
                          "\xc3\xa9"
                          R"(\\\n\u0009\ufffd\ufffd\ufffd\ufffd","source":"program",)"));
}

TEST_F(Config, AConditionLimitsTheRestOfItsSection)
{
    const ucs_config_fact_t vendor = ucs_config_fact(0);
    ASSERT_EQ(parse("[other]\nUCX_COUNT=2\nCPU model=No such*\nProduct name=*\nUCX_SLOTS=wrong\n"
                    "[this]\ncpu vendor = "s +
                    vendor.value + "\nUCX_TEXT=here"),
              UCS_OK);
    EXPECT_EQ(settings().count, 2U);
    EXPECT_EQ(settings().slots, 2U);
    EXPECT_STREQ(settings().text, "here");
}

TEST_F(Config, TheNameOfASectionHidesNoSettingOfUcx)
{
    ASSERT_EQ(parse("[ppn=64]\nUCX_COUNT=2\n[Milan model=7763]\nUCX_TEXT=here"), UCS_OK);
    EXPECT_EQ(settings().count, 2U);
    EXPECT_STREQ(settings().text, "here");
}

TEST_F(Config, AFileInTwoPlacesIsReadOnce)
{
    ScopedEnv site("UCX_CONFIG_DIR", home.path() + "/.");
    home.write("ucx.conf", "UCX_CUONT=1");
    const std::string text = report_on("UCX_COUNT");
    EXPECT_THAT(text, HasSubstr("UCX_CUONT"));
    EXPECT_EQ(text.find("UCX_CUONT"), text.rfind("UCX_CUONT"));
}

TEST_F(Config, AWrongVariableIsNamedWithWhatIsAccepted)
{
    ScopedEnv ring("MPI_UCX_RING", "3K");
    LogCapture log;
    EXPECT_EQ(read("MPI"), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(values, nullptr);
    EXPECT_THAT(log.text(), HasSubstr("MPI_UCX_RING='3K' is not valid"));
    EXPECT_THAT(log.text(), HasSubstr("a power of two, at least 1K, at most 1M\n"));
    EXPECT_EQ(log.lines(), 1U);
}

TEST_F(Config, FilesSurviveEditorsAndHabits)
{
    for (const char *text : {
             "UCX_COUNT=3\nUCX_TEXT=a#b c",
             "\xef\xbb\xbfUCX_COUNT=3\r\nUCX_TEXT=a#b c\r\n",
             "UCX_COUNT=3\rUCX_TEXT=a#b c\r",
             "\n \t\n  UCX_COUNT\t= 3 \nUCX_TEXT = a#b c\t\n\n",
             "UCX_COUNT='3'\nUCX_TEXT= \"a#b c\" # why\n",
             "# UCX_SLOTS=?\n; more\n[site] # why\nUCX_COUNT=3 # why\n[user]\nUCX_TEXT=a#b c ; why",
             "export UCX_COUNT=3\nexport\tucx_text=a#b c\nUCX_OTHER=x",
         }) {
        SCOPED_TRACE(text);
        ASSERT_EQ(parse(text), UCS_OK);
        EXPECT_EQ(settings().count, 3U);
        EXPECT_STREQ(settings().text, "a#b c");
    }
}

TEST_F(Config, AWrongLineIsNamedByFileAndNumber)
{
    for (const char *line :
         {"UCX_COUNT", "UCX_COUNT=x", "=1", "UCX COUNT=1", "[site", "[a] UCX_COUNT=1",
          "UCX_TEXT='a", "UCX_TEXT=\"a\" b", "UCX_COUNT=1 UCX_SLOTS=2"}) {
        const std::string path = home.write("ucx.conf", "# first\r\n\r\n"s + line + "\r\n");
        LogCapture log;
        EXPECT_EQ(read(), UCS_ERR_INVALID_PARAM) << line;
        EXPECT_THAT(log.text(), HasSubstr(path + ":3: "));
        EXPECT_EQ(log.lines(), 1U);
    }
}

TEST_F(Config, WhatIsNotATextFileIsRefused)
{
    const std::string pipe = home.path() + "/pipe";
    ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
    const std::pair<std::string, const char *> cases[] = {
        {home.write("wide", "\xff\xfeU\0C\0X\0"s), "save it as UTF-8"},
        {home.write("large", std::string((1 << 20) + 1, '\n')), "larger than 1 MiB"},
        {home.path(), "not a regular file"},
        {pipe, "not a regular file"},
    };

    for (const auto &[path, reason] : cases) {
        LogCapture log;
        EXPECT_EQ(read(nullptr, path.c_str()), UCS_ERR_INVALID_PARAM);
        EXPECT_THAT(log.text(), testing::AllOf(HasSubstr(path), HasSubstr(reason)));
    }
}

TEST_F(Config, PrintsWhatItsFlagsAskFor)
{
    ASSERT_EQ(ucs_config_set(values, "COUNT", "8"), UCS_OK);
    EXPECT_EQ(print(0), "");
    EXPECT_EQ(print(UCS_CONFIG_PRINT_HEADER), "\n#\n# Test settings\n#\n\n");
    EXPECT_THAT(print(UCS_CONFIG_PRINT_CONFIG), testing::StartsWith("UCX_FLAG=y\nUCX_COUNT=8\n"));
    EXPECT_THAT(print(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_COMMENT_DEFAULT),
                HasSubstr("\nUCX_COUNT=8\n# UCX_SLOTS=2\n# UCX_RNDV_THRESH=1K\n"));

    const std::string full = print(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC);
    EXPECT_THAT(full,
                HasSubstr("#\n# One line.\n# Another.\n#\n# syntax:    y or n\n#\nUCX_FLAG=y\n\n"));
    EXPECT_THAT(full, HasSubstr("# alias:     UCX_OLD_COUNT\n"));
    EXPECT_THAT(full, HasSubstr("one of push, pipeline\n"));
}

TEST_F(Config, PrintedSettingsAreAValidFile)
{
    for (const char *text : {" a # b", "it's", "\"quoted\"", "#x", ""}) {
        ASSERT_EQ(ucs_config_set(values, "TEXT", text), UCS_OK);
        ASSERT_EQ(
            parse(print(UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC | UCS_CONFIG_PRINT_HEADER)),
            UCS_OK);
        EXPECT_STREQ(settings().text, text);
    }
}

TEST_F(Config, UnknownVariablesShareOneWarning)
{
    ScopedEnv typo("UCX_CUONT", "1");
    const std::string path = home.write("ucx.conf", "\nSLOTS=3");
    const std::string text = report_on("UCX_BANANA");
    EXPECT_THAT(text, HasSubstr("UCX_CUONT (did you mean UCX_COUNT?)"));
    EXPECT_THAT(text, HasSubstr(path + ":2: SLOTS (did you mean UCX_SLOTS?)"));
    EXPECT_THAT(text, testing::ContainsRegex("UCX_BANANA[,;]"));
    EXPECT_EQ(text.find('\n'), text.size() - 1);

    ScopedEnv quiet("UCX_WARN_UNUSED_ENV_VARS", "n");
    EXPECT_EQ(report_on("UCX_BANANA"), "");
}

TEST_F(Config, KnownAndForeignVariablesGetNoWarning)
{
    for (const char *name :
         {"UCX_COUNT", "UCX_OLD_COUNT", "UCX_LOG_FILE_SIZE", "UCX_CONFIG_DIR", "UCX_HOME",
          "MPI_UCX_ANY", "UCX_IB_GID_INDEX", "UCX_MEM_EVENTS", "UCX_RNDV_SCHEME"}) {
        EXPECT_THAT(report_on(name), Not(HasSubstr(name)));
    }

    ScopedEnv level("UCX_LOG_LEVEL", "info");
    ASSERT_EQ(ucs_log_init(), UCS_OK);
    EXPECT_THAT(report_on("UCX_IB_GID_INDEX"), testing::ContainsRegex("INFO .*UCX_IB_GID_INDEX"));
    EXPECT_THAT(report_on("UCX_COUNT"), Not(HasSubstr("UCX_COUNT")));
}

TEST_F(Config, ATypoIsNotTakenForAForeignSetting)
{
    EXPECT_THAT(report_on("UCX_RNDV_TRESH"), HasSubstr("did you mean UCX_RNDV_THRESH?"));
    EXPECT_THAT(report_on("UCX_LOG_LEVLE"), HasSubstr("did you mean UCX_LOG_LEVEL?"));
}

TEST_F(Config, AVeryLongUnknownNameIsCut)
{
    EXPECT_THAT(report_on(("UCX_" + std::string(5000, 'Q')).c_str()), HasSubstr("QQ...; UCX_WARN"));
}

TEST_F(Config, TheWarningIsNotRepeated)
{
    ucs_config_warn_unknown(&ucs_config_ucx, TABLES, 1);
    ScopedEnv unknown("UCX_BANANA", "1");
    LogCapture log;
    ucs_config_warn_unknown(&ucs_config_ucx, TABLES, 1);
    EXPECT_EQ(log.text(), "");
}

} // namespace
