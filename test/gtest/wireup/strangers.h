/* SPDX-License-Identifier: BSD-3-Clause */

/* Endpoints to workers that do not exist, which make a worker's job look large. */
#ifndef TEST_WIREUP_STRANGERS_H
#define TEST_WIREUP_STRANGERS_H

#include "common/ucp_fixture.h"

extern "C" {
#include <ucp/core/ep.h>
#include <ucp/wireup/wireup.h>
}

#include <malloc.h>

namespace ucp_test
{

/* Their addresses are that of `model`, with other ids. Nothing may be sent on the endpoints. */
inline void connect_strangers(const Entity &from, const Entity &model,
                              size_t count = UCP_DEFER_FROM_PEERS)
{
    static uint64_t last_id;
    auto address = std::make_unique<ucp_unpacked_address_t>();
    Bytes packed(UCP_ADDRESS_MAX);

    ASSERT_EQ(ucp_address_unpack(model.address().data(), UCP_ADDRESS_MAX, address.get()), nullptr);
    for (size_t i = 0; i < count; i++) {
        memcpy(&address->origin, &++last_id, sizeof(last_id));
        ucp_address_pack(address.get(), UCP_ADDRESS_PORT_ROOM, packed.data());
        from.connect(packed);
    }
}

inline size_t heap_in_use()
{
    const struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

/* What each of 100,000 such endpoints adds to the heap. */
inline size_t measure_idle_peers(const Entity &from, const Entity &model)
{
    constexpr size_t COUNT = 100000;
    const size_t before = heap_in_use();

    connect_strangers(from, model, COUNT);
    const size_t each = (heap_in_use() - before) / COUNT;
    printf("an idle peer takes %zu bytes with its endpoint and an address of %zu\n", each,
           model.address().size());
    return each;
}

} // namespace ucp_test

#endif
