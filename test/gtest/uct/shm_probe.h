/* SPDX-License-Identifier: BSD-3-Clause */

/* The shm transport's internals, for tests. Its headers use C11 atomics, which C++ cannot read. */
#ifndef TEST_UCT_SHM_PROBE_H
#define TEST_UCT_SHM_PROBE_H

#include <uct/base/chan.h>

#include <sys/socket.h>
#include <sys/un.h>

BEGIN_C_DECLS

typedef enum {
    SHM_FORGE_ID,
    SHM_FORGE_INLINE_LENGTH,
    SHM_FORGE_HEADER_LENGTH,
    SHM_FORGE_DATA_OFFSET,
    SHM_FORGE_POOL_OFFSET,
    SHM_FORGE_EARLY_OFFSET,
    SHM_FORGE_TOTAL,
    SHM_FORGE_STRAY_PIECE,
    SHM_FORGE_UNFINISHED,
    SHM_FORGE_LAST
} shm_forgery_t;

/* Corrupts the cell that the channel has just sent: one piece of 100 bytes, not yet read. */
void shm_probe_forge(uct_chan_t *chan, shm_forgery_t forgery);

/* Has a receiver return credit for more than it has read. */
void shm_probe_forge_credit(uct_chan_t *chan, uint32_t extra_cells, uint32_t extra_data);

bool shm_probe_is_inactive(uct_chan_t *chan);
size_t shm_probe_bytes_held(uct_chan_t *chan);
unsigned shm_probe_last_block(uct_chan_t *chan);

/* How many bytes of the segment have pages. */
size_t shm_probe_segment_memory(uct_base_iface_t *iface);
unsigned shm_probe_slots_taken(uct_base_iface_t *iface);
int shm_probe_segment_fd(uct_base_iface_t *iface);
socklen_t shm_probe_socket_name(const void *address, int type, struct sockaddr_un *name);
size_t shm_probe_incoming_count(uct_base_iface_t *iface);
void shm_probe_spoil_secret(void *address);

/* Rings the doorbell as a sender does that was preempted just after it published a cell. */
void shm_probe_late_doorbell(uct_chan_t *chan);

/* Leaves a sleeper as a sender does that is killed just before it would wake it. */
void shm_probe_disarm(uct_base_iface_t *iface);

/* Sends an empty message as a sender does that has yet to see the request for the doorbell. */
ucs_status_t shm_probe_send_without_doorbell(uct_chan_t *chan);

/* Makes the segment's label claim more than the file holds. */
void shm_probe_overstate_segment(uct_base_iface_t *iface);

/* Has the interface's address claim a namespace of its own, which needs no privilege. */
void shm_probe_leave_pid_namespace(uct_base_iface_t *iface);
void shm_probe_leave_net_namespace(uct_base_iface_t *iface);

/* Announces a ring that no sender has made. */
void shm_probe_forge_arrival(uct_base_iface_t *iface, uint32_t slot);

/* A receiver, and its own mappings of the sender's ring and segment. */
typedef struct {
    uct_chan_t *receiver;
    void *ring;
    void *inbox;
} shm_probe_alias_t;

/* Has a receiver use the very addresses that its sender does, until its own are restored. */
shm_probe_alias_t shm_probe_use_senders_mapping(uct_chan_t *receiver, uct_chan_t *sender);
void shm_probe_restore_mapping(const shm_probe_alias_t *alias);

/* The two parts of progress that make no system call. */
unsigned shm_probe_poll(uct_base_iface_t *iface);
void shm_probe_tick(uct_base_iface_t *iface);

/* Reads the receiver's credit, and tells whether the channel could take another block. */
bool shm_probe_has_pool_room(uct_chan_t *chan);
size_t shm_probe_data_area_used(uct_chan_t *chan);

END_C_DECLS

#endif
