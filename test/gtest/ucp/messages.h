/* SPDX-License-Identifier: BSD-3-Clause */

/* Tagged sends and receives that start when they are made, and peers in other processes. */
#ifndef TEST_UCP_MESSAGES_H
#define TEST_UCP_MESSAGES_H

#include "common/ucp_fixture.h"

#include <csignal>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace ucp_test
{

constexpr ucp_tag_t EXACT = UINT64_MAX;

/* More than any ring or socket holds. */
constexpr size_t FLOOD = 12 * MIB;

struct Send : Op {
    Send(ucp_ep_h ep, ucp_tag_t tag, const Bytes &bytes, Layout layout = Layout::CONTIG,
         decltype(ucp_tag_send_nbx) call = ucp_tag_send_nbx)
        : buffer(layout, bytes)
    {
        Op::operator=(
            call(ep, buffer.pointer, buffer.count, tag, datatype(buffer.datatype).param()));
    }

    Buffer buffer;
};

struct SyncSend : Send {
    SyncSend(ucp_ep_h ep, ucp_tag_t tag, const Bytes &bytes, Layout layout = Layout::CONTIG)
        : Send(ep, tag, bytes, layout, ucp_tag_send_sync_nbx)
    {
    }
};

struct Recv : Op {
    Recv(const Entity &entity, ucp_tag_t tag, size_t room, Layout layout = Layout::CONTIG,
         ucp_tag_t mask = EXACT)
        : buffer(layout, room)
    {
        Op::operator=(ucp_tag_recv_nbx(entity.worker, buffer.pointer, buffer.count, tag, mask,
                                       datatype(buffer.datatype).tag_param()));
    }

    Recv(const Entity &entity, ucp_tag_message_h message, size_t room, Layout layout)
        : buffer(layout, room)
    {
        Op::operator=(ucp_tag_msg_recv_nbx(entity.worker, buffer.pointer, buffer.count, message,
                                           datatype(buffer.datatype).tag_param()));
    }

    Buffer buffer;
};

class MessageTest : public UcpTest
{
  public:
    /* Waits for the receive, and compares what it got. */
    testing::AssertionResult receives(const Recv &recv, const Bytes &expected)
    {
        if (wait(recv) != UCS_OK) {
            return testing::AssertionFailure() << ucs_status_string(recv.status);
        }
        Bytes content = recv.buffer.content();
        content.resize(recv.info.length);
        return same(content, expected);
    }

    /* Whether a message gets through. */
    testing::AssertionResult works(ucp_ep_h ep, const Entity &to, size_t length = 100)
    {
        const Bytes bytes = pattern(length, 99);
        Recv recv(to, 99, length);
        Send send(ep, 99, bytes);
        EXPECT_EQ(wait(send), UCS_OK);
        return receives(recv, bytes);
    }

    /* Waits until a message with this tag has arrived, and leaves it there. */
    bool arrives(const Entity &at, ucp_tag_t tag)
    {
        ucp_tag_recv_info_t info;
        return progress_until(
            [&] { return ucp_tag_probe_nb(at.worker, tag, EXACT, 0, &info) != nullptr; });
    }
};

/*
 * A worker in another process, which lives until it is killed. It is given the address of
 * `parent`, runs `script`, and then stops making progress.
 */
class Child
{
  public:
    using Script = std::function<void(const Entity &self, const Bytes &parent)>;

    Child(const Options &options, const Script &script)
    {
        int pair[2];
        EXPECT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
        pid_ = fork();
        socket_ = pair[pid_ == 0];
        close(pair[pid_ != 0]);
        if (pid_ == 0) {
            run(options, script);
        }
    }

    ~Child()
    {
        kill();
        close(socket_);
    }

    Child(const Child &) = delete;
    Child &operator=(const Child &) = delete;

    /* Starts the script, and returns the child's address. */
    Bytes meet(const Entity &parent) const
    {
        const Bytes mine = parent.address();
        Bytes other(4096);
        EXPECT_GT(send(socket_, mine.data(), mine.size(), MSG_NOSIGNAL), 0);
        other.resize(std::max<ssize_t>(recv(socket_, other.data(), other.size(), 0), 0));
        return other;
    }

    bool script_has_ended() const
    {
        char byte;
        return recv(socket_, &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
    }

    void stop() const
    {
        ::kill(pid_, SIGSTOP);
        waitpid(pid_, nullptr, WUNTRACED);
    }

    void resume() const
    {
        ::kill(pid_, SIGCONT);
    }

    void kill()
    {
        if (pid_ > 0) {
            ::kill(pid_, SIGKILL);
            waitpid(pid_, nullptr, 0);
            pid_ = -1;
        }
    }

    /* For scripts. */
    static void wait(const Entity &self, const Op &op)
    {
        repeat_until([&] { return op.done(); }, [&] { ucp_worker_progress(self.worker); });
    }

  private:
    [[noreturn]] void run(const Options &options, const Script &script) const noexcept
    {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        Entity self(options);
        script(self, meet(self));

        char byte = 0;
        send(socket_, &byte, 1, MSG_NOSIGNAL);
        recv(socket_, &byte, 1, 0);
        _exit(0);
    }

    pid_t pid_;
    int socket_;
};

} // namespace ucp_test

#endif
