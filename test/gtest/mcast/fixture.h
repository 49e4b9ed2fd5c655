/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Groups with all their members in one process. They multicast over udp on the loopback of a
 * network namespace that the test makes or, in the RDMA guest, over ud on its three devices.
 */
#ifndef TEST_MCAST_FIXTURE_H
#define TEST_MCAST_FIXTURE_H

#include <common/ucp_fixture.h>
#include <tcp/network.h>
#include <ucc/job.h>

#include <ucp/api/ucpx.h>
extern "C" {
#include <ucp/mcast/group.h>
}

#include <deque>
#include <random>

namespace mcast_test
{

using namespace ucp_test;

inline bool in_guest()
{
    return getenv("LANEWAY_TEST_RDMA_GUEST") != nullptr;
}

/* A private loopback that multicasts, with the packet size of Ethernet. */
struct MulticastNetwork : uct_test::PrivateNetwork {
    MulticastNetwork() : PrivateNetwork({})
    {
        if (made()) {
            uct_test::Socket control;
            ifreq request = {};
            snprintf(request.ifr_name, sizeof(request.ifr_name), "lo");
            request.ifr_flags = IFF_UP | IFF_MULTICAST;
            EXPECT_EQ(ioctl(control.fd(), SIOCSIFFLAGS, &request), 0);
            request.ifr_mtu = 1500;
            EXPECT_EQ(ioctl(control.fd(), SIOCSIFMTU, &request), 0);
        }
    }
};

/* Stands between a group and its link, and loses datagrams. */
struct Sieve : uct_group_provider_t {
    void attach(uct_group_link_t *link, double rate)
    {
        if (link->provider != this) {
            real = link->provider;
            static_cast<uct_group_provider_t &>(*this) = *real;
            receive = sift;
            link->provider = this;
        }
        loses = std::bernoulli_distribution(rate);
    }

    static bool sift(uct_group_link_t *link, uct_datagram_t *datagram)
    {
        auto *self = static_cast<Sieve *>(const_cast<uct_group_provider_t *>(link->provider));
        if (!self->real->receive(link, datagram)) {
            return false;
        }
        if (self->loses(self->random)) {
            datagram->length = 0;
        }
        return true;
    }

    const uct_group_provider_t *real = nullptr;
    std::bernoulli_distribution loses;
    std::minstd_rand random;
};

struct Member {
    ucpx_group_attr_t query() const
    {
        ucpx_group_attr_t attr;
        ucpx_group_query(group, &attr);
        return attr;
    }

    Entity *entity;
    const std::vector<Bytes> *addresses;
    ucpx_group_h group;
    Sieve sieve;
};

using Team = std::deque<Member>;

/* One broadcast, as all members see it. */
struct Broadcast {
    Broadcast(Team &team, unsigned root, size_t length, unsigned seed = 0)
        : team(team), root(root), sent(pattern(length, seed)), buffers(team.size(), Bytes(length)),
          ops(team.size())
    {
        buffers[root] = sent;
    }

    void post(unsigned rank)
    {
        ops[rank] = ucpx_group_bcast_nbx(team[rank].group, buffers[rank].data(),
                                         buffers[rank].size(), root, ops[rank].param());
    }

    void post_all()
    {
        for (unsigned rank = 0; rank < team.size(); rank++) {
            post(rank);
        }
    }

    Team &team;
    unsigned root;
    Bytes sent;
    std::vector<Bytes> buffers;
    std::deque<Op> ops;
};

class Mcast : public UcpTest
{
  protected:
    void SetUp() override
    {
        if (!in_guest() && !network_.emplace().made()) {
            GTEST_SKIP() << "cannot make a network namespace";
        }
    }

    /* The groups that tests leave go with their workers, and before their sieves. */
    void TearDown() override
    {
        for (Entity *entity : entities) {
            if (entity != nullptr) {
                destroy(*entity);
            }
        }
    }

    void add_workers(unsigned count, const Settings &settings = {})
    {
        const Settings usual = options.settings;
        while (count-- > 0) {
            if (in_guest()) {
                options.settings["NET_DEVICES"] =
                    "lo,rxe" + std::to_string(entities.size() % 3) + ":1";
            }
            options.settings["MCAST_TLS"] = in_guest() ? "ud" : "udp";
            options.settings.emplace("MCAST_WINDOW", "256K");
            for (const auto &[name, value] : settings) {
                options.settings[name] = value;
            }
            entities.push_back(&add_entity());
            addresses_.push_back(entities.back()->address());
        }
        options.settings = usual;
    }

    static ucs_status_t get_ep(void *arg, unsigned rank, ucp_ep_h *ep_p)
    {
        auto *member = static_cast<Member *>(arg);
        *ep_p = member->entity->connect(member->addresses->at(rank));
        return UCS_OK;
    }

    Team &new_team()
    {
        Team &team = teams_.emplace_back(entities.size());
        for (unsigned rank = 0; rank < team.size(); rank++) {
            team[rank].entity = entities[rank];
            team[rank].addresses = &addresses_;
            team[rank].sieve.random.seed(rank + 1);
        }
        return team;
    }

    /* The secret puts the first packet's number just before the wrap. */
    ucs_status_t create(Team &team, unsigned rank)
    {
        ucpx_group_params_t params = {teams_.size() << 32 | 5,
                                      static_cast<unsigned>(team.size()),
                                      rank,
                                      0,
                                      get_ep,
                                      &team[rank]};
        return ucpx_group_create(team[rank].entity->worker, &params, &team[rank].group);
    }

    Team &start_team()
    {
        Team &team = new_team();
        for (unsigned rank = 0; rank < team.size(); rank++) {
            EXPECT_EQ(create(team, rank), UCS_OK);
        }
        return team;
    }

    void expect_verdict(Team &team, ucs_status_t status, const std::string &words)
    {
        for (const Member &member : team) {
            EXPECT_TRUE(progress_until([&] { return member.query().status != UCS_INPROGRESS; }));
            EXPECT_EQ(member.query().status, status);
            EXPECT_THAT(member.query().description, testing::HasSubstr(words));
        }
    }

    Team &ready_team(double loss = 0)
    {
        Team &team = start_team();
        expect_verdict(team, UCS_OK, in_guest() ? "ud on rxe" : "udp on lo");
        if (HasFailure()) {
            throw std::runtime_error("no group");
        }
        set_loss(team, loss);
        return team;
    }

    static void set_loss(Team &team, double loss)
    {
        for (Member &member : team) {
            member.sieve.attach(member.group->net, loss);
        }
    }

    void expect_done(const Broadcast &broadcast)
    {
        for (unsigned rank = 0; rank < broadcast.team.size(); rank++) {
            EXPECT_EQ(wait(broadcast.ops[rank]), UCS_OK) << "rank " << rank;
            EXPECT_TRUE(same(broadcast.buffers[rank], broadcast.sent)) << "rank " << rank;
        }
    }

    void run(Team &team, unsigned root, size_t length)
    {
        Broadcast broadcast(team, root, length, root);
        broadcast.post_all();
        expect_done(broadcast);
    }

    static uint64_t total(const Team &team, uint64_t ucpx_group_counters_t::*counter)
    {
        uint64_t sum = 0;
        for (const Member &member : team) {
            sum += member.query().counters.*counter;
        }
        return sum;
    }

    std::vector<Entity *> entities;

  private:
    std::optional<MulticastNetwork> network_;
    std::vector<Bytes> addresses_;
    std::deque<Team> teams_;
};

inline ucc_coll_args_t bcast_args(void *buffer, size_t length, unsigned root, uint64_t flags = 0)
{
    ucc_coll_args_t args = {};
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = flags;
    args.coll_type = UCC_COLL_TYPE_BCAST;
    args.root = root;
    args.src.info = {buffer, length, UCC_DT_UINT8, UCC_MEMORY_TYPE_UNKNOWN};
    return args;
}

} // namespace mcast_test

#endif
