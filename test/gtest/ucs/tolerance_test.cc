/* SPDX-License-Identifier: BSD-3-Clause */

/* Values that UCX takes and that have no exact meaning here, in the real tables of settings. */
#include <common/env.h>
#include <common/log_capture.h>
#include <common/temp_dir.h>
#include <ucp/core/config.h>
#include <ucs/log/log.h>

#include <gmock/gmock.h>

using namespace std::string_literals;
using testing::HasSubstr;

namespace
{

ucs_status_t read_settings()
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(nullptr, nullptr, &config);

    if (status == UCS_OK) {
        ucp_config_release(config);
    }
    return status;
}

TEST(Tolerance, WhatUcxTakesGivesOneWarningWithTheValueInUse)
{
    const struct {
        const char *name, *text, *taken;
    } cases[] = {
        {"LOG_LEVEL", "warning", "WARN"},
        {"LOG_LEVEL", "print", "WARN"},
        {"LOG_LEVEL", "", "WARN"},
        {"LOG_LEVEL", "Trace_Req", "REQ"},
        {"WARN_UNUSED_ENV_VARS", "maybe", "y"},
        {"HANDLE_ERRORS", "yes", "none"},
        {"ERROR_SIGNALS", "KILL", "ILL,BUS,FPE,SEGV"},
        {"TLS", "tcp,all", "all"},
        {"TLS", "tcp,^sm", "tcp"},
        {"NET_DEVICES", "eth0 eth1", ""},
        {"NET_DEVICES", "^eth0 eth1", "all"},
        {"RNDV_THRESH", "-1", "inf"},
        {"RNDV_THRESH", "intra:-5K,inter:+5", "intra:inf,inter:5"},
        {"RNDV_THRESH", "99999999999999999999999", "inf"},
        {"RNDV_THRESH", "8kbytes", "8K"},
        {"RNDV_THRESH", "1,2", "2"},
        {"RNDV_FRAG_SIZE", "host:1,", "auto,host:1K"},
        {"PROTO_INFO", "tag", "n"},
        {"MM_FIFO_SIZE", "65536", "32768"},
        {"MAX_RNDV_RAILS", "-1", "inf"},
        {"TCP_KEEPCNT", "0", "auto"},
        {"TCP_KEEPCNT", "1.5", "1"},
        {"TCP_KEEPIDLE", "-1", "inf"},
        {"TCP_PORT_RANGE", "1-70000", "1-65535"},
        {"TCP_MAX_BW", "-1GBs", "auto"},
    };

    for (const auto &[name, text, taken] : cases) {
        SCOPED_TRACE(name + "="s + text);
        ScopedEnv setting("UCX_"s + name, text);
        LogCapture log;
        EXPECT_EQ(read_settings(), UCS_OK);
        EXPECT_EQ(read_settings(), UCS_OK);

        const std::string all = log.text();
        const std::string warning = "WARN  UCX_"s + name + "='" + text + "' is taken as '" + taken;
        EXPECT_THAT(all, HasSubstr(warning + "';"));
        EXPECT_EQ(all.find("WARN  "), all.rfind("WARN  ")) << all;
    }
}

TEST(Tolerance, WhatUcxRefusesStaysAnError)
{
    const std::pair<const char *, std::vector<const char *>> cases[] = {
        {"RNDV_THRESH", {"", "-", "1.5K", "1Kx", "1P", "0x10", "1e6", "far:1", "intra:1,intra:2"}},
        {"RNDV_FRAG_SIZE", {"gpu:1M", "cuda:x"}},
        {"SEG_SIZE", {"large"}},
        {"TLS", {"^"}},
        {"NET_DEVICES", {"all,lo", "eth[3-1]", "eth[0-999999999]"}},
        {"MM_FIFO_SIZE", {"1", "100", "-1", "inf"}},
        {"MAX_RNDV_RAILS", {"auto"}},
        {"TCP_KEEPCNT", {"x"}},
        {"TCP_KEEPIDLE", {"1h"}},
        {"TCP_NODELAY", {"2"}},
        {"TCP_PORT_RANGE", {"9-8", "5-", "-5"}},
        {"TCP_MAX_BW", {"5", "1GB"}},
    };

    for (const auto &[name, texts] : cases) {
        for (const char *text : texts) {
            ScopedEnv setting("UCX_"s + name, text);
            LogCapture log;
            EXPECT_EQ(read_settings(), UCS_ERR_INVALID_PARAM) << name << '=' << text;
            EXPECT_THAT(log.text(), HasSubstr("UCX_"s + name + "='" + text + "' is not valid"));
            EXPECT_EQ(log.lines(), 1U);
        }
    }
}

TEST(Tolerance, ASettingOfTwoTransportsChangesInBothWithOneWarning)
{
    static const ucs_config_field_t fields[] = {
        {"MAX_RNDV_RAILS", "2", "As rc's.", UCS_CONFIG_TYPE_UINT, 0, 1, 0, UCS_CONFIG_FIELD_LENIENT,
         nullptr, nullptr, nullptr, nullptr},
        {}};
    static const ucs_config_table_t table = {"rc", fields, sizeof(unsigned)};
    ucp_config_t *config;
    ASSERT_EQ(ucp_config_read(nullptr, nullptr, &config), UCS_OK);
    void **other = &config->tl[UCP_MAX_TLS - 1];
    ASSERT_EQ(*other, nullptr);
    ASSERT_EQ(ucs_config_read_text(&table, "", 0, other), UCS_OK);

    LogCapture log;
    EXPECT_EQ(ucp_config_modify(config, "MAX_RNDV_RAILS", "3x"), UCS_OK);
    unsigned changed = 0;
    for (const void *values : config->tl) {
        char text[8] = "";
        if (values != nullptr && ucs_config_get(values, "MAX_RNDV_RAILS", text, 8) == UCS_OK) {
            EXPECT_STREQ(text, "3");
            changed++;
        }
    }
    EXPECT_GE(changed, 2U);
    EXPECT_EQ(log.lines(), 1U) << log.text();
    ucp_config_release(config);
}

TEST(Tolerance, OnlyAnErrorLeavesTheLogFile)
{
    TempDir folder;
    ScopedEnv file("UCX_LOG_FILE", folder.path() + "/log");
    ScopedEnv tolerated("UCX_RNDV_THRESH", "-1");
    ScopedEnv wrong("UCX_TCP_KEEPCNT", "x");
    LogCapture log;

    EXPECT_EQ(read_settings(), UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(log.text(), HasSubstr("UCX_TCP_KEEPCNT='x'"));
    EXPECT_EQ(log.lines(), 1U);
    EXPECT_THAT(folder.read("log"), testing::AllOf(HasSubstr("'-1'"), HasSubstr("'x'")));
}

} // namespace
