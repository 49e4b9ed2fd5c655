/* SPDX-License-Identifier: BSD-3-Clause */

/* Plain sockets that stand in for tcp's peers, and a network namespace to run them in. */
#ifndef TEST_TCP_NETWORK_H
#define TEST_TCP_NETWORK_H

#include <uct/node.h>
#include <uct/tcp/tcp.h>

#include <arpa/inet.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <optional>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

namespace uct_test
{

inline void system_must(bool succeeded)
{
    if (!succeeded) {
        throw std::system_error(errno, std::generic_category());
    }
}

template <typename T> std::string bytes_of(const T &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

inline tcp_ifaddr_t addr_at(const char *ip, uint16_t port)
{
    tcp_ifaddr_t addr = {};
    std::string mapped = (strchr(ip, ':') != nullptr ? "" : "::ffff:") + std::string(ip);
    system_must(inet_pton(AF_INET6, mapped.c_str(), addr.ip) == 1);
    addr.port = port;
    return addr;
}

inline std::string text_of(const tcp_ifaddr_t &addr)
{
    char text[UCS_SOCKADDR_TEXT_MAX];
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&addr);
    return ucs_sockaddr_format(&address.any, text);
}

inline tcp_address_t address_of(const Node &node)
{
    tcp_address_t address = {};
    node.address.copy(reinterpret_cast<char *>(&address), sizeof(address));
    return address;
}

inline unsigned sockets(const Link &link)
{
    return tcp_chan(link.chan)->link_count;
}

/* Of the socket that the link sends on. */
inline int option_of(const Link &link, int level, int option)
{
    int value = 0;
    socklen_t length = sizeof(value);
    system_must(getsockopt(tcp_chan(link.chan)->tx.primary->fd, level, option, &value, &length) ==
                0);
    return value;
}

/* From a peer that the node does not know. */
inline tcp_hello_t hello_for(const Node &node)
{
    return {{TCP_MAGIC, TCP_VERSION}, 0, address_of(node).hello_secret, ucs_machine_random(), 1, 0};
}

inline std::string frame(unsigned kind_and_flags, unsigned count, uint64_t length)
{
    return bytes_of(tcp_frame(kind_and_flags, count, length));
}

/* All that comes before a connecting peer's first message. */
inline std::string opening_for(const Node &node)
{
    return bytes_of(hello_for(node)) + frame(TCP_KIND_TURN, 0, 0);
}

/* Opens an interface on loopback, and closes it again. */
inline ucs_status_t try_to_open(const char *setting, const char *value)
{
    uct_tl_resource_desc_t device = {"tcp", "lo", UCT_DEVICE_TYPE_NET, 0};
    uct_worker_h worker;
    void *config;
    must(uct_worker_create(nullptr, UCS_THREAD_MODE_SINGLE, &worker));
    must(ucs_config_read_text(uct_tcp_component.config, "", 0, &config));
    must(ucs_config_set(config, setting, value));

    uct_iface_spec_t spec = {uct_base_worker(worker),
                             config,
                             &device,
                             1,
                             1,
                             false,
                             nullptr,
                             nullptr,
                             nullptr,
                             nullptr,
                             0,
                             0,
                             false};
    uct_base_iface_t *iface;
    ucs_status_t status = uctx_iface_open(&uct_tcp_component, &spec, &iface);
    if (status == UCS_OK) {
        uctx_iface_close(iface);
    }
    ucs_config_release(config);
    uct_worker_destroy(worker);
    return status;
}

/* A blocking IPv4 socket. */
class Socket
{
  public:
    explicit Socket(int fd = socket(AF_INET, SOCK_STREAM, 0)) : fd_(fd)
    {
        system_must(ucs_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1));
    }

    Socket(Socket &&other) noexcept : fd_(std::exchange(other.fd_, -1))
    {
    }

    ~Socket()
    {
        if (fd_ >= 0) {
            close(fd_);
        }
    }

    static Socket connected_to(const tcp_ifaddr_t &addr)
    {
        Socket made;
        ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&addr);
        system_must(connect(made.fd_, &address.any, sizeof(address.v4)) == 0);
        return made;
    }

    static Socket listening(const char *ip, int backlog = 8)
    {
        Socket made;
        tcp_ifaddr_t addr = addr_at(ip, 0);
        ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&addr);
        system_must(bind(made.fd_, &address.any, sizeof(address.v4)) == 0 &&
                    listen(made.fd_, backlog) == 0);
        return made;
    }

    int fd() const
    {
        return fd_;
    }

    tcp_ifaddr_t addr() const
    {
        tcp_ifaddr_t addr = {};
        ucs_sockaddr_t address = {};
        socklen_t length = sizeof(address);
        system_must(getsockname(fd_, &address.any, &length) == 0);
        tcp_ifaddr_set(&addr, &address);
        return addr;
    }

    void write(const std::string &bytes) const
    {
        system_must(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == ssize_t(bytes.size()));
    }

    /* Appends what has come; false at the end. */
    bool read_into(std::string &all) const
    {
        char bytes[256];
        ssize_t length = recv(fd_, bytes, sizeof(bytes), MSG_DONTWAIT);
        all.append(bytes, std::max<ssize_t>(length, 0));
        return length > 0 || (length < 0 && errno == EAGAIN);
    }

  private:
    int fd_;
};

/* A listener whose backlog is full ignores further connection requests. */
class BlackHole
{
  public:
    explicit BlackHole(const char *ip)
        : listener_(Socket::listening(ip, 0)), plug_(Socket::connected_to(listener_.addr()))
    {
    }

    tcp_ifaddr_t addr() const
    {
        return listener_.addr();
    }

    /* Makes room in the backlog, and accepts the waiting connection when it repeats its SYN. */
    Socket accept_delayed() const
    {
        Socket plug(accept(listener_.fd(), nullptr, nullptr));
        system_must(is_readable(listener_.fd(), 30000));
        return Socket(accept(listener_.fd(), nullptr, nullptr));
    }

    /* Accepts a later connection, if there is one. */
    std::optional<Socket> next() const
    {
        return is_readable(listener_.fd(), 0)
                   ? std::optional(Socket(accept(listener_.fd(), nullptr, nullptr)))
                   : std::nullopt;
    }

  private:
    Socket listener_;
    Socket plug_;
};

/* While it lives, the process has used up its descriptors, as far as the soft limit goes. */
class NoDescriptors
{
  public:
    NoDescriptors()
    {
        system_must(getrlimit(RLIMIT_NOFILE, &usual_) == 0);
        rlimit low = {std::min<rlim_t>(usual_.rlim_cur, 256), usual_.rlim_max};
        system_must(setrlimit(RLIMIT_NOFILE, &low) == 0);
        for (int fd = dup(STDERR_FILENO); fd >= 0; fd = dup(STDERR_FILENO)) {
            taken_.push_back(fd);
        }
    }

    ~NoDescriptors()
    {
        std::for_each(taken_.begin(), taken_.end(), close);
        setrlimit(RLIMIT_NOFILE, &usual_);
    }

    NoDescriptors(const NoDescriptors &) = delete;
    NoDescriptors &operator=(const NoDescriptors &) = delete;

  private:
    rlimit usual_ = {};
    std::vector<int> taken_;
};

inline bool may_filter_sockets()
{
    sock_filter nop = BPF_STMT(BPF_RET | BPF_K, 0);
    sock_fprog filter;
    memset(&filter, 0, sizeof(filter));
    filter.len = 1;
    filter.filter = &nop;
    return setsockopt(Socket().fd(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0;
}

/* Moves the thread into a new network namespace, where loopback has further addresses. */
class PrivateNetwork
{
  public:
    /* Each is a label and an address of class C. */
    PrivateNetwork(std::initializer_list<std::pair<const char *, const char *>> aliases)
        : outside_(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)),
          made_(outside_ >= 0 && setns(outside_, CLONE_NEWNET) == 0 && unshare(CLONE_NEWNET) == 0)
    {
        if (!made_) {
            return;
        }

        Socket control;
        ifreq request = {};
        snprintf(request.ifr_name, sizeof(request.ifr_name), "lo");
        request.ifr_flags = IFF_UP;
        system_must(ioctl(control.fd(), SIOCSIFFLAGS, &request) == 0);
        for (const auto &[label, ip] : aliases) {
            tcp_ifaddr_t addr = addr_at(ip, 0);
            snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", label);
            request.ifr_addr = tcp_ifaddr_sockaddr(&addr).any;
            system_must(ioctl(control.fd(), SIOCSIFADDR, &request) == 0);
        }
    }

    ~PrivateNetwork()
    {
        if (made_) {
            setns(outside_, CLONE_NEWNET);
        }
        close(outside_);
    }

    PrivateNetwork(const PrivateNetwork &) = delete;
    PrivateNetwork &operator=(const PrivateNetwork &) = delete;

    bool made() const
    {
        return made_;
    }

  private:
    int outside_;
    bool made_;
};

} // namespace uct_test

#endif
