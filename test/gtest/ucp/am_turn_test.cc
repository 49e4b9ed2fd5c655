/* SPDX-License-Identifier: BSD-3-Clause */

/* With a legacy handler set, one progress delivers the active messages of one peer. */
#include "messages.h"

#include <list>
#include <set>

namespace ucp_test
{
namespace
{

class AmTurns : public MessageTest
{
  public:
    static constexpr unsigned PEERS = 7;

    /* The first two bytes of a message. */
    struct Label {
        uint8_t peer;
        uint8_t serial;
    };

    /* Id 0 gets a legacy handler, and id 1 a current one. All peers are connected. */
    void start(bool legacy = true)
    {
        const ucp_am_handler_param_t param = {UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                  UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                  UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                              1, 0, on_message, this};
        ASSERT_EQ(ucp_worker_set_am_recv_handler(receiver().worker, &param), UCS_OK);
        if (legacy) {
            ASSERT_EQ(ucp_worker_set_am_handler(receiver().worker, 0, on_legacy, this, 0), UCS_OK);
        }
        for (unsigned i = 0; i < PEERS; i++) {
            peers[i] = &add_entity();
            eps[i] = peers[i]->connect(receiver());
            ASSERT_TRUE(works(eps[i], receiver()));
        }
        receiver().stalled = true;
    }

    void send(uint8_t peer, unsigned id, size_t length = sizeof(Label))
    {
        Bytes &bytes = payloads_.emplace_back(length);
        bytes[0] = peer;
        bytes[1] = sent[peer]++;
        ASSERT_EQ(wait(ucp_am_send_nbx(eps[peer], id, nullptr, 0, bytes.data(), length, &NO_PARAM)),
                  UCS_OK);
    }

    /* One progress of the receiver. Returns the peers that it has heard. */
    std::set<unsigned> step()
    {
        heard_.clear();
        unsigned count = ucp_worker_progress(receiver().worker);
        EXPECT_TRUE(heard_.empty() || count != 0);
        return heard_;
    }

    /* Has a message of each peer arrive, and stops after the first is delivered. */
    void hold_some()
    {
        for (unsigned peer = 0; peer < PEERS; peer++) {
            send(peer, 0);
        }
        ASSERT_TRUE(repeat_until([&] { return step().size() == 1; }, [] {}));
    }

    Entity *peers[PEERS] = {};
    ucp_ep_h eps[PEERS] = {};
    std::vector<unsigned> sent = std::vector<unsigned>(PEERS);
    std::vector<unsigned> got = std::vector<unsigned>(PEERS);

  private:
    static ucs_status_t on_legacy(void *arg, void *data, size_t, ucp_ep_h, unsigned)
    {
        auto *self = static_cast<AmTurns *>(arg);
        const auto *label = static_cast<const Label *>(data);

        EXPECT_EQ(label->serial, uint8_t(self->got.at(label->peer)++));
        self->heard_.insert(label->peer);
        return UCS_OK;
    }

    static ucs_status_t on_message(void *arg, const void *, size_t, void *data, size_t length,
                                   const ucp_am_recv_param_t *)
    {
        return on_legacy(arg, data, length, nullptr, 0);
    }

    std::list<Bytes> payloads_;
    std::set<unsigned> heard_;
};

INSTANTIATE_OVER(AmTurns, (std::vector{shm_cma(), tcp()}));

TEST_P(AmTurns, OneProgressHearsOnePeerInOrder)
{
    start();
    for (unsigned i = 0; i < 4 * PEERS; i++) {
        send(i % PEERS, i % 2, i / PEERS == 1 ? 5000 : 2);
    }
    EXPECT_TRUE(repeat_until([&] { return got == sent; }, [&] { EXPECT_LE(step().size(), 1U); }));
}

TEST_P(AmTurns, ABusyPeerStarvesNobody)
{
    start();
    for (unsigned busy = 0; busy < PEERS; busy++) {
        for (unsigned peer = 0; peer < PEERS; peer++) {
            send(peer, 0);
        }
        const std::vector<unsigned> wanted = sent;
        EXPECT_TRUE(repeat_until(
            [&] {
                return std::equal(got.begin(), got.end(), wanted.begin(), std::greater_equal<>());
            },
            [&] {
                send(busy, 1);
                EXPECT_LE(step().size(), 1U);
            }));
    }
}

/* Rings are all read in one progress, so these know what is held. */
class AmTurnsShm : public AmTurns
{
  public:
    AmTurnsShm()
    {
        options.context.features |= UCP_FEATURE_WAKEUP;
    }
};

INSTANTIATE_OVER(AmTurnsShm, std::vector{shm_cma()});

TEST_P(AmTurnsShm, HeldMessagesKeepTheWorkerAwake)
{
    start();
    hold_some();
    for (unsigned i = 1; i < PEERS; i++) {
        EXPECT_EQ(ucp_worker_arm(receiver().worker), UCS_ERR_BUSY);
        EXPECT_EQ(step().size(), 1U);
    }
    EXPECT_EQ(got, sent);
    EXPECT_TRUE(
        repeat_until([&] { return ucp_worker_arm(receiver().worker) == UCS_OK; }, [&] { step(); }));
}

TEST_P(AmTurnsShm, ThoseOfLostPeersStillArrive)
{
    start();
    hold_some();
    for (unsigned peer = 0; peer < PEERS; peer++) {
        send(peer, 1);
        destroy(*peers[peer]);
    }
    /* An armed worker looks at its sockets, and so finds the losses, at its next progress. */
    EXPECT_TRUE(repeat_until([&] { return got == sent; },
                             [&] {
                                 ucp_worker_arm(receiver().worker);
                                 step();
                             }));
}

TEST_P(AmTurnsShm, DestroyingTheWorkerDropsThem)
{
    start();
    hold_some();
    const std::vector<unsigned> before = got;
    destroy(receiver());
    EXPECT_EQ(got, before);
}

TEST_P(AmTurnsShm, WithNoLegacyHandlerNobodyWaits)
{
    start(false);
    for (unsigned peer = 0; peer < PEERS; peer++) {
        send(peer, 1);
    }
    EXPECT_TRUE(repeat_until([&] { return !step().empty(); }, [] {}));
    EXPECT_EQ(got, sent);
}

} // namespace
} // namespace ucp_test
