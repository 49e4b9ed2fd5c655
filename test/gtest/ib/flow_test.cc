/* SPDX-License-Identifier: BSD-3-Clause */

/* The ud lane's protocol, between two ends of a simulated link with a simulated clock. */
#include <uct/ib/flow/flow.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <gtest/gtest.h>
#include <map>
#include <random>
#include <set>
#include <string>

namespace
{

constexpr double TIMEOUT = 0.01, LATENCY = 20e-6;
constexpr size_t PACKET = 10, MAX_RECORD = 45;

struct Weather {
    double loss = 0;
    double duplication = 0;
    double reordering = 0; /* the chance of a delay of up to `delay` */
    double delay = 10 * LATENCY;
    double refusal = 0; /* the chance that the link takes nothing for a moment */
};

class Simulator
{
  public:
    struct End {
        uct_flow_t flow;
        uct_flow_params_t params;
        Simulator *simulator;
        End *other;
        std::deque<std::string> expected; /* what the other has sent, and this has yet to take */
        size_t to_send = 0;
        size_t transmissions = 0;
        double wake_at = INFINITY;
        bool takes = true;
    };

    Simulator(unsigned seed, const Weather &initial, uint32_t first_seq = 1)
        : weather(initial), random_(seed)
    {
        for (End *end : {&a, &b}) {
            end->params = {transmit, MAX_RECORD, 200, TIMEOUT, {}};
            uct_flow_init(&end->flow, &end->params, PACKET, first_seq, first_seq);
            end->flow.owner = end;
            end->simulator = this;
            end->other = end == &a ? &b : &a;
        }
    }

    ~Simulator()
    {
        uct_flow_cleanup(&a.flow);
        uct_flow_cleanup(&b.flow);
    }

    Simulator(const Simulator &) = delete;
    Simulator &operator=(const Simulator &) = delete;

    /* Runs until nothing is left to happen, or for so long. Returns whether all has arrived. */
    bool run(double seconds = 1000)
    {
        const double end_at = now + seconds;

        serve(a);
        serve(b);
        for (unsigned events = 0; events < 10000000; events++) {
            End &sleeper = a.wake_at <= b.wake_at ? a : b;
            const bool arrives = !link_.empty() && link_.begin()->first <= sleeper.wake_at;
            const double next = arrives ? link_.begin()->first : sleeper.wake_at;
            if (next > end_at) {
                now = std::isinf(next) ? now : end_at;
                break;
            }
            now = next;
            serve(arrives ? deliver() : sleeper);
        }
        return is_done(a) && is_done(b);
    }

    End a, b;
    Weather weather;
    std::function<bool(const uct_flow_header_t &)> drops = [](const auto &) { return false; };
    double now = 1;

  private:
    bool happens(double chance)
    {
        return std::uniform_real_distribution<>()(random_) < chance;
    }

    static bool is_done(const End &end)
    {
        return end.to_send == 0 && end.expected.empty() && uct_flow_is_drained(&end.flow);
    }

    static bool transmit(uct_flow_t *flow, const uct_flow_header_t *header, const void *data,
                         size_t length)
    {
        End &end = *static_cast<End *>(flow->owner);
        Simulator &self = *end.simulator;
        if (self.happens(self.weather.refusal)) {
            end.wake_at = self.now + LATENCY;
            return false;
        }

        std::string datagram(reinterpret_cast<const char *>(header), sizeof(*header));
        datagram.append(static_cast<const char *>(data), length);
        end.transmissions++;
        EXPECT_LE(length, PACKET);
        EXPECT_LE(flow->sent - flow->acked, UCT_FLOW_WINDOW);
        for (int copies = 1 + self.happens(self.weather.duplication); copies > 0; copies--) {
            double delay =
                self.happens(self.weather.reordering)
                    ? std::uniform_real_distribution<>(0, self.weather.delay)(self.random_)
                    : 0;
            if (!self.happens(self.weather.loss) && !self.drops(*header)) {
                self.link_.insert({self.now + LATENCY + delay, {end.other, datagram}});
            }
        }
        return true;
    }

    End &deliver()
    {
        const auto node = link_.extract(link_.begin());
        const auto &[to, datagram] = node.mapped();

        EXPECT_TRUE(uct_flow_on_datagram(&to->flow, datagram.data(), datagram.size(), now));
        return *to;
    }

    static void take(End &end)
    {
        ucs_list_t records;

        ucs_list_init(&records);
        uct_flow_take(&end.flow, &records);
        while (!ucs_list_is_empty(&records)) {
            auto *record = reinterpret_cast<uct_flow_packet_t *>(ucs_list_pop(&records));
            const std::string bytes(record->data, record->length);
            free(record);
            ASSERT_FALSE(end.expected.empty()) << "a record has come twice";
            ASSERT_EQ(bytes, end.expected.front());
            end.expected.pop_front();
        }
    }

    void serve(End &end)
    {
        if (end.takes) {
            take(end);
        }
        for (; end.to_send > 0 && uct_flow_has_room(&end.flow); end.to_send--) {
            std::string &record = end.other->expected.emplace_back(1 + random_() % MAX_RECORD, 0);
            std::generate(record.begin(), record.end(), [this] { return char(random_()); });
            ASSERT_TRUE(uct_flow_send(&end.flow, record.data(), record.size()));
        }
        end.wake_at = INFINITY;
        const double deadline = uct_flow_advance(&end.flow, now);
        ASSERT_GT(deadline, now);
        end.wake_at = std::min(end.wake_at, deadline);
    }

    std::mt19937 random_;
    std::multimap<double, std::pair<End *, std::string>> link_;
};

TEST(UdFlow, ACleanLinkCarriesEachPacketOnceAndFewAcknowledgements)
{
    Simulator link(1, {});
    link.a.to_send = 2000;

    ASSERT_TRUE(link.run());
    EXPECT_EQ(link.a.params.counters.resent, 0U);
    EXPECT_LT(link.b.transmissions, link.a.transmissions / 3);
    EXPECT_TRUE(std::isinf(link.a.wake_at) && std::isinf(link.b.wake_at)) << "it never rests";
}

TEST(UdFlow, KeepsOrderInAnyWeatherWhileItsNumbersWrapAround)
{
    for (unsigned seed = 0; seed < 120; seed++) {
        std::mt19937 random(seed);
        auto some = [&](double most) {
            return random() % 3 == 0 ? 0 : random() % 100 * most / 100;
        };
        const Weather weather = {some(0.4), some(0.5), some(0.9), some(5 * TIMEOUT), some(0.3)};
        Simulator link(seed, weather, UINT32_MAX - random() % 300);
        link.a.to_send = 150;
        link.b.to_send = seed % 2 * 150;

        ASSERT_TRUE(link.run()) << "seed " << seed;
        ASSERT_GT(link.a.flow.acked, UINT32_MAX);
    }
}

TEST(UdFlow, RepairsOnlyWhatIsLostAndWaitsForNoTimer)
{
    Simulator link(1, {});
    std::set<uint32_t> doomed = {5, 6, 40, 77, 200};
    link.drops = [&](const uct_flow_header_t &header) {
        return (header.flags & UCT_FLOW_DATA) && doomed.erase(uint32_t{header.seq}) != 0;
    };
    link.a.to_send = 200;

    EXPECT_TRUE(link.run(TIMEOUT));
    EXPECT_EQ(link.a.params.counters.resent, 5U);
    EXPECT_EQ(link.b.params.counters.duplicates, 0U);
}

TEST(UdFlow, RandomLossCostsLittleMoreThanItself)
{
    Simulator link(1, {0.05});
    link.a.to_send = 3000;

    ASSERT_TRUE(link.run());
    EXPECT_LT(link.a.params.counters.resent, link.a.params.counters.sent / 12);
}

TEST(UdFlow, BacksOffInAnOutageAndRecovers)
{
    Simulator link(1, {1});
    link.a.to_send = 500;

    EXPECT_FALSE(link.run(10));
    EXPECT_GE(link.a.params.counters.resent, 8U);
    EXPECT_LE(link.a.params.counters.resent, 16U);
    EXPECT_FALSE(uct_flow_has_room(&link.a.flow));
    link.weather.loss = 0;
    EXPECT_TRUE(link.run(2.5));
}

TEST(UdFlow, AnEndThatTakesNothingHoldsOnlySoMuch)
{
    Simulator link(1, {0.02, 0.1, 0.1});
    link.a.to_send = 1000;
    link.b.takes = false;

    EXPECT_FALSE(link.run(10));
    EXPECT_LE(link.b.flow.ready_count, link.b.params.max_ready + UCT_FLOW_WINDOW);
    link.b.takes = true;
    EXPECT_TRUE(link.run());
}

TEST(UdFlow, RefusesWhatTheProtocolDoesNotAllow)
{
    auto accepts = [](std::initializer_list<uct_flow_header_t> headers, size_t length) {
        Simulator link(1, {});
        bool all = true;
        for (const uct_flow_header_t &header : headers) {
            std::string datagram(reinterpret_cast<const char *>(&header), sizeof(header));
            datagram.resize(sizeof(header) + length);
            all = all && uct_flow_on_datagram(&link.a.flow, datagram.data(), datagram.size(), 1);
        }
        return all;
    };
    const uint8_t data = UCT_FLOW_DATA, more = data | UCT_FLOW_MORE;

    EXPECT_TRUE(accepts({{0, 1, UCT_FLOW_WINDOW, data}}, 1));
    EXPECT_FALSE(accepts({{0, 1, UCT_FLOW_WINDOW + 1, data}}, 1)) << "past the window";
    EXPECT_FALSE(accepts({{0, 2, 0, 0}}, 0)) << "it acknowledges what was never sent";
    EXPECT_FALSE(accepts({{0, 1, 1, data}}, 0)) << "empty";
    EXPECT_FALSE(accepts({{0, 1, 1, data}}, MAX_RECORD + 1));
    EXPECT_FALSE(accepts({{0, 1, 1, more}, {0, 1, 2, data}}, MAX_RECORD / 2 + 1));
}

} // namespace
