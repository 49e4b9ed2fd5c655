/* SPDX-License-Identifier: BSD-3-Clause */

/* Settings, addresses, queries and the print calls. */
#include "common/env.h"
#include "common/log_capture.h"
#include "common/rc.h"
#include "messages.h"
#include "tcp/network.h"

#include <ucs/log/log.h>

#include <dirent.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

namespace ucp_test
{
namespace
{

using testing::AllOf;
using testing::HasSubstr;

std::string printed(const std::function<void(FILE *)> &print)
{
    char *buffer;
    size_t length;
    FILE *stream = open_memstream(&buffer, &length);
    print(stream);
    fclose(stream);

    std::string text(buffer, length);
    free(buffer);
    return text;
}

ucs_status_t try_init(const ucp_params_t &params, const ucp_config_t *config = nullptr)
{
    ucp_context_h context;
    ucs_status_t status = ucp_init(&params, config, &context);
    if (status == UCS_OK) {
        ucp_cleanup(context);
    }
    return status;
}

ucs_status_t try_connect(const Entity &entity, const void *address, ucp_ep_params_t params = {})
{
    ucp_ep_h ep;
    params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = static_cast<const ucp_address_t *>(address);
    return ucp_ep_create(entity.worker, &params, &ep);
}

size_t open_descriptors()
{
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder) != nullptr) {
        count++;
    }
    closedir(folder);
    return count;
}

TEST(Library, TellsItsVersionAndThreadLevel)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    EXPECT_EQ(std::pair(major, minor), std::pair(1U, 22U));
    EXPECT_THAT(ucp_get_version_string(), testing::StartsWith("1.22."));

    ucp_lib_attr_t attr = {UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL, UCS_THREAD_MODE_SINGLE};
    EXPECT_EQ(ucp_lib_query(&attr), UCS_OK);
    EXPECT_EQ(attr.max_thread_level, UCS_THREAD_MODE_MULTI);
}

TEST(Library, AcceptsOlderCallersWithGarbageInUnmaskedFields)
{
    ScopedEnv tls("UCX_TLS", "self");
    ucp_params_t params;
    ucp_worker_params_t worker_params;
    memset(&params, 0xee, sizeof(params));
    memset(&worker_params, 0xee, sizeof(worker_params));
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_FLAGS;

    LogCapture log;
    ucp_context_h context;
    ucp_worker_h worker;
    ASSERT_EQ(ucp_init_version(1, 13, &params, nullptr, &context), UCS_OK);
    ASSERT_EQ(ucp_worker_create(context, &worker_params, &worker), UCS_OK);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    EXPECT_EQ(log.text(), "");
}

TEST(Library, NeedsFeatures)
{
    LogCapture log;
    EXPECT_EQ(try_init({}), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(log.lines(), 1U);
}

TEST(Settings, WrongValueFailsWithOneMessageThatNamesIt)
{
    const std::pair<const char *, const char *> cases[] = {
        {"UCX_RNDV_THRESH", "lots"},  {"UCX_RNDV_SCHEME", "magic"}, {"UCX_RNDV_CHUNK", "-5"},
        {"UCX_SHM_FIFO_SIZE", "100"}, {"UCX_RMA_ASSIST", "maybe"},  {"UCX_CM_REUSEADDR", "7up"},
        {"UCX_TLS", "pigeon"}};

    for (const auto &[name, value] : cases) {
        ScopedEnv setting(name, value);
        LogCapture log;
        EXPECT_LT(try_init(Options().context), UCS_OK) << name;
        EXPECT_THAT(log.text(), AllOf(HasSubstr(name), HasSubstr(value)));
        EXPECT_EQ(log.lines(), 1U) << log.text();
    }
}

TEST(Settings, PrefixAndModifyOverrideTheEnvironment)
{
    ScopedEnv plain("UCX_RNDV_THRESH", "11"), prefixed("MPI_UCX_RNDV_THRESH", "22");
    ucp_config_t *config;
    ASSERT_EQ(ucp_config_read("MPI", nullptr, &config), UCS_OK);
    auto text = [&] {
        return printed(
            [&](FILE *out) { ucp_config_print(config, out, "title", UCS_CONFIG_PRINT_CONFIG); });
    };
    EXPECT_THAT(text(), HasSubstr("UCX_RNDV_THRESH=22\n"));

    EXPECT_EQ(ucp_config_modify(config, "RNDV_THRESH", "33"), UCS_OK);
    EXPECT_EQ(ucp_config_modify(config, "SHM_FIFO_SIZE", "16"), UCS_OK);
    EXPECT_EQ(ucp_config_modify(config, "TLS", "self"), UCS_OK);
    LogCapture log;
    EXPECT_EQ(ucp_config_modify(config, "RNDV_THRESH", "lots"), UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(text(),
                AllOf(HasSubstr("UCX_RNDV_THRESH=33\n"), HasSubstr("UCX_SHM_FIFO_SIZE=16\n")));

    const ucp_params_t params = Options().context;
    ucp_context_h context;
    ASSERT_EQ(ucp_init(&params, config, &context), UCS_OK);
    ucp_config_release(config);
    const std::string info = printed([&](FILE *out) { ucp_context_print_info(context, out); });
    EXPECT_THAT(info, testing::ContainsRegex("# +resource 0 +: +md 0 +dev 0 +flags -- self/"));
    EXPECT_THAT(info, testing::Not(HasSubstr("-- tcp/")));
    ucp_cleanup(context);
}

TEST(Datatype, QueryGivesThePackedSize)
{
    for (Layout layout : LAYOUTS) {
        Buffer buffer(layout, 1234);
        ucp_datatype_attr_t attr = {UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE |
                                        UCP_DATATYPE_ATTR_FIELD_BUFFER |
                                        UCP_DATATYPE_ATTR_FIELD_COUNT,
                                    0, buffer.pointer, buffer.count};
        EXPECT_EQ(ucp_dt_query(buffer.datatype, &attr), UCS_OK);
        EXPECT_EQ(attr.packed_size, 1234U);
    }

    ucp_datatype_attr_t attr = {UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE, 0, nullptr, 99};
    EXPECT_EQ(ucp_dt_query(ucp_dt_make_contig(8), &attr), UCS_OK);
    EXPECT_EQ(attr.packed_size, 8U);
    LogCapture log;
    EXPECT_EQ(ucp_dt_query(ucp_dt_make_iov(), &attr), UCS_ERR_INVALID_PARAM);
}

class Address : public MessageTest
{
  public:
    Address()
    {
        options.settings["TLS"] = "posix,cma,tcp,self";
    }

    static ucs_status_t query(Bytes address, uint64_t *uid)
    {
        ucp_worker_address_attr_t attr = {UCP_WORKER_ADDRESS_ATTR_FIELD_UID, 0};
        ucs_status_t status =
            ucp_worker_address_query(reinterpret_cast<ucp_address_t *>(address.data()), &attr);
        *uid = attr.worker_uid;
        return status;
    }
};
INSTANTIATE_OVER(Address, std::vector{shm_cma()});

TEST_P(Address, WorksUnalignedAndIsNotKept)
{
    Bytes copy = receiver().address();
    copy.insert(copy.begin(), 0);
    ucp_ep_params_t params = {};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = reinterpret_cast<ucp_address_t *>(&copy[1]);

    ucp_ep_h to;
    ASSERT_EQ(ucp_ep_create(sender().worker, &params, &to), UCS_OK);
    std::fill(copy.begin(), copy.end(), 0);
    EXPECT_TRUE(works(to, receiver(), MIB));
}

TEST_P(Address, HasRoomForCallersThatReadPastItsLength)
{
    ucp_address_t *address;
    size_t length;
    ASSERT_EQ(ucp_worker_get_address(receiver().worker, &address, &length), UCS_OK);
    const auto *first = reinterpret_cast<uint8_t *>(address);

    Bytes expected = receiver().address();
    EXPECT_EQ(length, expected.size());
    expected.resize(4096);
    EXPECT_TRUE(same(Bytes(first, first + 4096), expected));
    ucp_worker_release_address(receiver().worker, address);
}

TEST_P(Address, NetOnlyFormIsShorterAndLeadsToTheSameWorker)
{
    ucp_worker_attr_t attr = {};
    attr.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
    attr.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY;
    ASSERT_EQ(ucp_worker_query(receiver().worker, &attr), UCS_OK);
    const auto *first = reinterpret_cast<uint8_t *>(attr.address);
    const Bytes net(first, first + attr.address_length);
    ucp_worker_release_address(receiver().worker, attr.address);

    uint64_t net_uid, full_uid, other_uid;
    EXPECT_EQ(query(net, &net_uid), UCS_OK);
    EXPECT_EQ(query(receiver().address(), &full_uid), UCS_OK);
    EXPECT_EQ(query(sender().address(), &other_uid), UCS_OK);
    EXPECT_EQ(net_uid, full_uid);
    EXPECT_NE(net_uid, other_uid);
    EXPECT_LT(net.size(), receiver().address().size());

    EXPECT_TRUE(works(sender().connect(net), receiver(), MIB));
    EXPECT_TRUE(works(reverse_ep(), sender(), MIB));
}

TEST_P(Address, LeavesRoomInAPortNameOfMpich)
{
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_NAME;
    options.worker.name = "n";
    EXPECT_LE(receiver().address().size(), 85U);
}

TEST_P(Address, DamageToAnyByteGivesAStatusAndAMessage)
{
    const Bytes good = receiver().address();
    sender();

    for (size_t i = 0; i < good.size(); i++) {
        ucs_log_init(); /* or else repeated messages would be summarised */
        LogCapture log;
        Bytes bad = good;
        bad[i] ^= 1 << i % 8;
        EXPECT_EQ(try_connect(sender(), bad.data()), UCS_ERR_INVALID_ADDR) << i;
        EXPECT_EQ(log.lines(), 1U) << i;
    }
    EXPECT_TRUE(works(ep(), receiver()));
}

TEST_P(Address, ForeignBytesAreReadNoFurtherThanTheHead)
{
    LogCapture log;
    uint64_t uid;
    for (const Bytes &foreign : {Bytes(8, 0), Bytes(8, 0xff), pattern(8)}) {
        EXPECT_EQ(try_connect(sender(), foreign.data()), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(query(foreign, &uid), UCS_ERR_INVALID_ADDR);
    }
    EXPECT_LT(try_connect(sender(), nullptr), UCS_OK);
}

TEST_P(Address, UnreachableNamesThePeerEachTransportAndTheSetting)
{
    options.settings["TLS"] = "posix";
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_NAME;
    options.worker.name = "lonely";
    const Bytes address = receiver().address();
    options.settings["TLS"] = "tcp,self";
    sender();

    LogCapture log;
    EXPECT_EQ(try_connect(sender(), address.data()), UCS_ERR_UNREACHABLE);
    EXPECT_THAT(log.text(), AllOf(HasSubstr("lonely"), HasSubstr("shm"), HasSubstr("tcp"),
                                  HasSubstr("UCX_TLS")));
    EXPECT_EQ(log.lines(), 1U) << log.text();
}

class Devices : public MessageTest
{
  protected:
    void SetUp() override
    {
        if (!network_.made()) {
            GTEST_SKIP() << "cannot make a network namespace";
        }
    }

    void TearDown() override
    {
        destroy_all();
    }

    Entity &add_entity_on(const std::string &devices)
    {
        options.settings["NET_DEVICES"] = devices;
        return add_entity();
    }

    static std::string lane(ucp_ep_h of)
    {
        ucp_transport_entry_t entries[4] = {};
        ucp_ep_attr_t attr = {};
        attr.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
        attr.transports = {entries, 4, sizeof(entries[0])};
        EXPECT_EQ(ucp_ep_query(of, &attr), UCS_OK);
        EXPECT_EQ(attr.transports.num_entries, 1U);
        return std::string(entries[0].transport_name) + "/" + entries[0].device_name;
    }

  private:
    uct_test::PrivateNetwork network_{{"lo:a", "192.0.2.1"}, {"lo:b", "198.51.100.1"}};
};
INSTANTIATE_OVER(Devices, std::vector{tcp()});

TEST_P(Devices, EndpointNamesTheOneThatLeadsToItsPeer)
{
    Entity &wide = add_entity_on("lo,lo:a,lo:b");
    for (const std::string device : {"lo:b", "lo:a", "lo"}) {
        Entity &narrow = add_entity_on(device);
        ucp_ep_h to = wide.connect(narrow);
        EXPECT_EQ(lane(to), "tcp/" + device);
        EXPECT_TRUE(works(to, narrow));
        EXPECT_EQ(lane(to), "tcp/" + device);
    }
}

TEST_P(Devices, EndpointNamesTheOneAtWhichItWasCalled)
{
    Entity &called = add_entity_on("lo:a,lo:b"), &caller = add_entity_on("lo:b");
    EXPECT_TRUE(works(caller.connect(called), called));
    EXPECT_EQ(lane(called.connect(caller)), "tcp/lo:a");
}

TEST_P(Devices, OneThatTheMachineLacksGetsAWarningWithTheOthers)
{
    LogCapture log;
    add_entity_on("lo:a,lo:z");
    EXPECT_THAT(log.text(), AllOf(HasSubstr("names 'lo:z'"), HasSubstr("are: lo, lo:a, lo:b")));
    EXPECT_EQ(log.lines(), 1U) << log.text();
}

class Query : public MessageTest
{
  public:
    std::string message_transport()
    {
        const std::string &set = GetParam().name;
        return set == "self" || set == "tcp" || rc_path() != nullptr ? set : "shm";
    }

    /* A lane is named without the path that drives it: rc, and not rc_verbs. */
    std::string message_lane()
    {
        return message_transport().substr(0, message_transport().find('_'));
    }
};
INSTANTIATE_OVER(Query, all_transports());

TEST_P(Query, NamesAreCopiedAndCutToFit)
{
    const std::string name(50, 'n'), cut(UCP_ENTITY_NAME_MAX - 1, 'n');
    options.context.field_mask |= UCP_PARAM_FIELD_NAME;
    options.worker.field_mask |= UCP_WORKER_PARAM_FIELD_NAME;
    ucp_ep_params_t params = {};
    params.field_mask = UCP_EP_PARAM_FIELD_NAME;
    options.context.name = options.worker.name = params.name = name.c_str();
    ucp_ep_h to = sender().connect(receiver(), params);

    ucp_context_attr_t context = {};
    context.field_mask = UCP_ATTR_FIELD_NAME | UCP_ATTR_FIELD_MEMORY_TYPES;
    ucp_worker_attr_t worker = {};
    worker.field_mask = UCP_WORKER_ATTR_FIELD_NAME;
    ucp_ep_attr_t endpoint = {};
    endpoint.field_mask = UCP_EP_ATTR_FIELD_NAME;
    EXPECT_EQ(ucp_context_query(sender().context, &context), UCS_OK);
    EXPECT_EQ(ucp_worker_query(sender().worker, &worker), UCS_OK);
    EXPECT_EQ(ucp_ep_query(to, &endpoint), UCS_OK);

    EXPECT_EQ(context.name, cut);
    EXPECT_EQ(worker.name, cut);
    EXPECT_EQ(endpoint.name, cut);
    EXPECT_TRUE(context.memory_types & UCS_BIT(UCS_MEMORY_TYPE_HOST));
}

TEST_P(Query, EndpointTellsItsTransportsEvenInPeerErrorMode)
{
    Failures failures;
    ucp_transport_entry_t entries[2] = {};
    ucp_ep_attr_t attr = {};
    attr.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS;
    attr.transports = {entries, 1, sizeof(entries[0])};

    ASSERT_EQ(ucp_ep_query(sender().connect(receiver(), failures.params()), &attr), UCS_OK);
    ASSERT_EQ(attr.transports.num_entries, 1U);
    EXPECT_EQ(entries[0].transport_name, message_transport());
    EXPECT_NE(entries[0].device_name, nullptr);
    EXPECT_EQ(entries[1].transport_name, nullptr);
}

TEST_P(Query, ModifyChangesTheUserDataButNotThePeer)
{
    ucp_ep_params_t params = {};
    params.field_mask = UCP_EP_PARAM_FIELD_USER_DATA;
    params.user_data = this;
    EXPECT_EQ(wait(ucp_ep_modify_nb(ep(), &params)), UCS_OK);

    ucp_ep_attr_t attr = {};
    attr.field_mask = UCP_EP_ATTR_FIELD_USER_DATA;
    EXPECT_EQ(ucp_ep_query(ep(), &attr), UCS_OK);
    EXPECT_EQ(attr.user_data, this);

    LogCapture log;
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    EXPECT_EQ(wait(ucp_ep_modify_nb(ep(), &params)), UCS_ERR_INVALID_PARAM);
}

TEST_P(Query, EstimatesGrowWithTheSize)
{
    double last = 0;
    for (size_t size : {size_t{8}, 64 * KIB, 64 * MIB}) {
        const ucp_ep_evaluate_perf_param_t param = {UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, size};
        ucp_ep_evaluate_perf_attr_t attr = {UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, 0};
        ASSERT_EQ(ucp_ep_evaluate_perf(ep(), &param, &attr), UCS_OK);
        EXPECT_GT(attr.estimated_time, last);
        last = attr.estimated_time;
    }
}

TEST_P(Query, PrintCallsNameTheTransportsAndWhyOthersAreLeftOut)
{
    EXPECT_THAT(printed([&](FILE *out) { ucp_worker_print_info(sender().worker, out); }),
                HasSubstr(message_lane()));
    EXPECT_THAT(printed([&](FILE *out) { ucp_ep_print_info(ep(), out); }),
                AllOf(HasSubstr(message_lane()), HasSubstr("UCX_TLS")));
}

TEST_P(Query, OnlyProtoInfoPrintsAndNeverToStdout)
{
    LogCapture out(STDOUT_FILENO), log;
    ASSERT_TRUE(works(ep(), receiver()));
    EXPECT_EQ(log.text(), "");

    options.settings["PROTO_INFO"] = "y";
    Entity &loud = add_entity();
    loud.connect(GetParam().one_worker ? loud : receiver());
    EXPECT_THAT(log.text(), HasSubstr(message_lane()));
    EXPECT_EQ(out.text(), "");
}

class Limits : public MessageTest
{
};
INSTANTIATE_OVER(Limits, two_worker_transports());

TEST_P(Limits, EndpointNeedsAPeerAndAnErrorModeThatIsOffered)
{
    const Bytes address = receiver().address();
    ucp_ep_params_t params = {};
    ucp_ep_h to;
    LogCapture log;
    EXPECT_EQ(ucp_ep_create(sender().worker, &params, &to), UCS_ERR_INVALID_PARAM);

    params.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_FAILOVER;
    EXPECT_EQ(try_connect(sender(), address.data(), params), UCS_ERR_UNSUPPORTED);
    EXPECT_EQ(log.lines(), 2U) << log.text();
}

TEST_P(Limits, CallsNeedTheirFeature)
{
    options.context.features = UCP_FEATURE_RMA;
    ucp_ep_h to = ep();
    LogCapture log;

    EXPECT_EQ(Send(to, 1, {}).status, UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(Recv(sender(), 1, 0).status, UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(wait(ucp_am_send_nbx(to, 0, nullptr, 0, nullptr, 0, &NO_PARAM)),
              UCS_ERR_INVALID_PARAM);
    EXPECT_THAT(log.text(), AllOf(HasSubstr("UCP_FEATURE_TAG"), HasSubstr("UCP_FEATURE_AM")));
}

TEST_P(Limits, NoDescriptorOutlivesItsWorker)
{
    options.context.features |= UCP_FEATURE_WAKEUP;
    const size_t before = open_descriptors();
    ASSERT_TRUE(works(ep(), receiver(), MIB));
    ASSERT_TRUE(works(reverse_ep(), sender()));
    destroy(sender());
    destroy(receiver());
    EXPECT_EQ(open_descriptors(), before);
}

/* Each limit in turn makes another step of the start fail. */
TEST_P(Limits, RunningOutOfDescriptorsGivesAStatusAndLeaksNone)
{
    options.context.features |= UCP_FEATURE_WAKEUP;
    ucp_context_h context = sender().context;
    const size_t before = open_descriptors();
    LogCapture log;
    rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);

    const int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    for (rlim_t spare = 0; spare < 16; spare++) {
        const rlimit tight = {lowest_free + spare, usual.rlim_max};
        ucp_worker_h worker;
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);
        ucs_status_t status = ucp_worker_create(context, &options.worker, &worker);
        setrlimit(RLIMIT_NOFILE, &usual);

        EXPECT_TRUE(spare > 0 || status < UCS_OK);
        if (status == UCS_OK) {
            ucp_worker_destroy(worker);
        }
    }
    EXPECT_THAT(log.text(), HasSubstr("ulimit"));
    EXPECT_EQ(open_descriptors(), before + 2); /* the two of the log's capture */
}

} // namespace
} // namespace ucp_test
