/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The tcp transport; wire.h has the protocol, and types.h the state.
 *
 *   iface.c      the component and its settings
 *   device.c     finding the network interfaces; subnet.c judges those that share a subnet
 *   address.c    the short form of the address
 *   route.c      ranking a peer's addresses
 *   listen.c     the listening sockets; accept.c answers an incoming hello
 *   connect.c    the race for the primary link; rails.c adds links for stripes
 *   dial.c       one outgoing connection, until its hello has arrived
 *   link.c       one socket: its options, its state, how it is polled, and its close
 *   chan.c       which link a channel sends on, and when the channel ends
 *   post.c       taking messages to send
 *   send.c       writing; batch.h builds one write, and burst.c coalesces small ones
 *   recv.c       reading
 *   keepalive.c  detecting a host that no longer responds
 *   receipt.c    learning that the peer's host has what was sent
 *   linger.c     keeping a socket open until then, past its channel's end
 *   process.c    the same past its interface's end, and while the process exits
 */
#ifndef UCT_TCP_TCP_H
#define UCT_TCP_TCP_H

#include <uct/tcp/types.h>

#include <assert.h>

BEGIN_C_DECLS

extern const uct_component_t uct_tcp_component;

static inline tcp_chan_t *tcp_chan(uct_chan_t *chan)
{
    return (tcp_chan_t *)chan;
}

static inline tcp_iface_t *tcp_iface_of(const tcp_chan_t *chan)
{
    return (tcp_iface_t *)chan->super.iface;
}

static inline uct_base_worker_t *tcp_worker_of(const tcp_chan_t *chan)
{
    return chan->super.iface->worker;
}

static inline tcp_address_t *tcp_iface_address(tcp_iface_t *iface)
{
    return (tcp_address_t *)iface->super.address;
}

static inline tcp_link_t *tcp_link_at(ucs_list_t *element)
{
    return ucs_container_of(element, tcp_link_t, link);
}

static inline bool tcp_link_is_read(const tcp_link_t *link)
{
    return UCS_BIT(link->state) & (UCS_BIT(TCP_LINK_HELLO_SENT) | UCS_BIT(TCP_LINK_EARLY_DATA) |
                                   UCS_BIT(TCP_LINK_IDLE) | UCS_BIT(TCP_LINK_RECEIVING));
}

/* Whether the turn that the link has read is the next of the channel's stream. */
static inline bool tcp_link_has_next_turn(const tcp_link_t *link)
{
    return tcp_frame_count(link->turn) == (link->chan->rx.turn & TCP_FRAME_MAX_COUNT);
}

/* ---- address.c ---- */

/* Fills in the secrets and the namespace. */
void tcp_address_derive(tcp_address_t *address, const uct_origin_t *origin);

/* See uct_tl_t. */
size_t tcp_code_address(uct_coder_t *coder, const uct_origin_t *origin, void *bytes);

/* ---- device.c ---- */

ucs_status_t tcp_query_devices(const ucs_config_allow_list_t *wanted,
                               uct_tl_resource_desc_t **devices_p, unsigned *count_p);

/* The addresses of the chosen devices, with no ports; at most TCP_MAX_ADDRS. Logs its errors. */
ucs_status_t tcp_find_addrs(const uct_iface_spec_t *spec, tcp_local_addr_t *addrs,
                            unsigned *count_p);

/* Logs a failure to open. Unless resources ran out, it is a diagnostic and UCS_ERR_UNSUPPORTED. */
ucs_status_t tcp_report_open_error(int error, const char *doing);

/* ---- subnet.c ---- */

/* Whether packets for the first interface's IPv4 address may come to arrive at the second. */
bool tcp_arp_may_divert(unsigned index, unsigned other_index);

/* ---- listen.c ---- */

/* Listens on each address where that is possible, and adds those to the interface's address. */
ucs_status_t tcp_listen(tcp_iface_t *iface, const tcp_local_addr_t *addrs, unsigned count);

void tcp_listen_stop(tcp_iface_t *iface);

/* Accepts now all connections whose hello has arrived. */
void tcp_listen_accept_all(tcp_iface_t *iface);

/* ---- accept.c ---- */

void tcp_accept_init(tcp_iface_t *iface);

void tcp_accept_cleanup(tcp_iface_t *iface);

/* For a listener's acceptor. */
ucs_status_t tcp_accept_identify(uct_acceptor_t *acceptor, int fd);
void tcp_accept_say_refused(int fd);

tcp_reply_t tcp_accepting_reply(tcp_chan_t *chan);

/* ---- connect.c ---- */

void tcp_connect_init(tcp_chan_t *chan);

ucs_status_t tcp_connect_set_address(uct_chan_t *base, const void *address);

/* Begins the race, unless it has begun or the address is unknown. */
void tcp_connect_start(tcp_chan_t *chan);

/* Ends the race, and closes the links that have lost it. */
void tcp_connect_stop(tcp_chan_t *chan);

/* Closes a link that could not connect, and tries the next route. The caller has recorded why. */
void tcp_connect_fail(tcp_link_t *link);

/* Record why a route has failed. */
void tcp_connect_note_failure(tcp_chan_t *chan, const tcp_route_t *route, const char *what);
void tcp_connect_note_errno(tcp_chan_t *chan, const tcp_route_t *route, int error);

/* Goes on with the race, after one of its links has been closed. */
void tcp_connect_go_on(tcp_chan_t *chan);

/* Returns false if it has freed the link. */
bool tcp_connect_on_reply(tcp_link_t *link, const tcp_reply_t *reply);

/* Takes the peer's epoch from a reply that has arrived, and has not been read. */
void tcp_connect_peek_epoch(tcp_chan_t *chan);

/* ---- dial.c ---- */

/* Makes a link. False, with errno set, if connecting has failed at once. */
bool tcp_dial(tcp_chan_t *chan, tcp_link_origin_t origin);

void tcp_dial_init(tcp_link_t *link);

/* Releases what only connecting needs. */
void tcp_dial_end(tcp_link_t *link);

/* Whether the host has accepted a link that has yet to get its reply. */
bool tcp_dial_is_accepted(const tcp_link_t *link);

/* Each of these may free the link. */
void tcp_dial_on_writable(tcp_link_t *link);
void tcp_dial_on_hangup(tcp_link_t *link, int error);

/* ---- rails.c ---- */

/* Connects the rails, the first time. Returns whether any is connected or may yet be. */
bool tcp_rails_connect(tcp_chan_t *chan);

/* Starts to use a rail that has its reply, or else frees it and returns false. */
bool tcp_rails_add(tcp_link_t *link);

/* Whether the process can spare a descriptor for one more rail. `fd` is a recent one. */
bool tcp_rails_have_room(int fd);

/* Adds to the process's count of rails. */
void tcp_rails_count(int change);

/* ---- link.c ---- */

/* For a socket that is yet to listen or connect. Accepted sockets inherit all of it. */
void tcp_socket_configure(const tcp_config_t *config, int fd, bool local);

/* Warns if the kernel refuses UCX_TCP_CONGESTION, which the function above ignores. */
void tcp_check_congestion(const tcp_config_t *config);

/* Also true if it has failed, which a write then reports. */
bool tcp_socket_is_writable(int fd);

/* Takes the socket over, unless it returns NULL. The link is TCP_LINK_NEW. */
tcp_link_t *tcp_link_create(tcp_chan_t *chan, int fd, tcp_link_origin_t origin);

void tcp_link_set_state(tcp_link_t *link, tcp_link_state_t state);

void tcp_link_destroy(tcp_link_t *link);

/* Makes the epoll set agree with the link's state, and with whether it is blocked. */
void tcp_link_update(tcp_link_t *link);

void tcp_poller_init(tcp_iface_t *iface);

/* ---- chan.c ---- */

extern const uct_chan_ops_t tcp_chan_ops;

/* Makes the link the one that messages go on. */
void tcp_chan_set_primary(tcp_link_t *link);

/* The peer sends its messages on this link. */
void tcp_chan_on_peer_primary(tcp_link_t *link);

/* The peer has ended this channel, and has connected again. */
void tcp_chan_on_successor(tcp_chan_t *chan);

/* Adds to the reason that the channel will give if it is left with no link. */
void tcp_chan_note_error(tcp_chan_t *chan, ucs_status_t status, const char *format, ...)
    UCS_F_PRINTF(3, 4);

/* A link that the channel sends on has broken; `error` is an errno, or 0 for end-of-file. */
void tcp_chan_start_draining(tcp_chan_t *chan, int error);

/* The link's input has ended. It may be freed. */
void tcp_chan_on_hangup(tcp_link_t *link, int error);

/* The next progress fails the channel if no link can deliver any more. */
static inline void tcp_chan_check_links(tcp_chan_t *chan)
{
    uct_task_schedule(tcp_worker_of(chan), &chan->check_links);
}

/* ---- post.c: see uct_chan_ops_t ---- */

ucs_status_t tcp_tx_post(uct_chan_t *base, uct_msg_t *msg);
ucs_status_t tcp_tx_send_short(uct_chan_t *base, uint8_t id, uint64_t header, const void *body,
                               size_t length);
bool tcp_tx_ready(uct_chan_t *base);
void tcp_tx_push(uct_chan_t *base);

/* ---- send.c ---- */

void tcp_tx_init(tcp_chan_t *chan);

/* Gives `primary` its first turn now, which tells the peer where to send too. */
void tcp_tx_announce(tcp_chan_t *chan);

bool tcp_tx_has_work(const tcp_chan_t *chan);

/* Makes at most one write, and completes nothing. */
void tcp_tx_step(tcp_chan_t *chan);

bool tcp_tx_has_room(tcp_tx_t *tx, size_t length);

/* Asks the peer's process for a TCP ACK, which its kernel may otherwise delay by 40 ms or more. */
void tcp_tx_ask_for_ack(tcp_chan_t *chan);

/* Writes what is queued, and completes what has gone. Only from progress. */
unsigned tcp_tx_flush(tcp_chan_t *chan);

/* Whether the channel sends on the link, and so cannot go on sending without it. */
bool tcp_tx_uses(const tcp_link_t *link);

/* Stops sending for good, and drops all references to links. */
void tcp_tx_stop(tcp_chan_t *chan);

/* ---- burst.c ---- */

void tcp_burst_init(tcp_chan_t *chan);

/* Call before each write of messages. Returns the flags for their frames. */
unsigned tcp_burst_before_write(tcp_chan_t *chan);

/* Turns Nagle's algorithm off, which sends what it has held back. */
void tcp_burst_push(tcp_tx_t *tx);

/* Call after each read whose last frame had TCP_FRAME_BURST. */
void tcp_burst_acknowledge(tcp_chan_t *chan);

/* ---- recv.c ---- */

void tcp_rx_init(tcp_chan_t *chan);

/* Reads once, and delivers. The link may be freed. */
unsigned tcp_rx_read(tcp_link_t *link);

/* The consumer has resumed the channel: delivers what is stashed, and reads again. */
void tcp_rx_resume(tcp_chan_t *chan);

/* ---- keepalive.c ---- */

void tcp_keepalive_init(tcp_iface_t *iface);

void tcp_keepalive_configure(const tcp_config_t *config, int fd);

/* Monitors a link that has been written to, until all its data is acknowledged. */
void tcp_keepalive_monitor(tcp_link_t *link);

/* For how many seconds the settings allow a host to be silent; 0 if for any time. */
int tcp_keepalive_max_silence(const tcp_config_t *config);

bool tcp_keepalive_has_expired(int fd, int max_silence);

/* Restores the kernel's usual retransmission timeout on a socket that is about to be closed. */
void tcp_keepalive_release(int fd);

/* ---- receipt.c ---- */

void tcp_receipts_init(tcp_chan_t *chan);

/* How many bytes before that position in its output the peer's host has not acknowledged. */
size_t tcp_link_unsafe_bytes(const tcp_link_t *link, uint64_t position);

bool tcp_receipts_is_safe(uct_chan_t *base);

void tcp_receipts_await(uct_chan_t *base, uct_receipt_t *receipt);

/* Completes the receipts whose messages are safe. Only from progress. */
void tcp_receipts_check(tcp_chan_t *chan);

/* Notes what is lost with a link that can send no more. Returns whether anything is. */
bool tcp_receipts_write_off(tcp_link_t *link);

/* ---- linger.c ---- */

void tcp_linger_init(tcp_iface_t *iface);

/* Takes over a link that has left its channel. It closes the socket and frees it, now or later. */
void tcp_linger_take(tcp_link_t *link, bool connected);

/* Blocks while links of the interface linger, within the settings' limits. */
void tcp_linger_cleanup(tcp_iface_t *iface);

/* ---- process.c ---- */

/* An exiting thread takes bytes from any socket, so what another thread reads may have gaps. */
extern bool tcp_process_drops_input;

/* These make an interface or a new link known to the process's exit. */
void tcp_process_add_iface(tcp_iface_t *iface);
void tcp_process_add_link(tcp_link_t *link);

/* Comes before the listeners close. */
void tcp_process_remove_iface(tcp_iface_t *iface);

END_C_DECLS

#endif
