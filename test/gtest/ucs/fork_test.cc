/* SPDX-License-Identifier: BSD-3-Clause */

/* Which descriptors a forked child gives up. */
#include <ucs/sys/fork.h>

#include <algorithm>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace
{

class Fork : public testing::Test
{
  protected:
    ~Fork() override
    {
        std::for_each(fds.begin(), fds.end(), close);
    }

    int keep(int fd)
    {
        return fds.emplace_back(fd);
    }

    /* Terminals have small inodes, in a file system of their own. -1 if none gets this one. */
    int open_terminal(ino_t inode)
    {
        for (int i = 0; i < 64 && unlockpt(keep(posix_openpt(O_RDWR | O_NOCTTY))) == 0; i++) {
            struct stat info;
            int fd = keep(open(ptsname(fds.back()), O_RDWR | O_NOCTTY));
            if (fstat(fd, &info) == 0 && info.st_ino == inode) {
                return fd;
            }
        }
        return -1;
    }

    static bool child_has_device(int fd)
    {
        struct stat info;
        int status = -1;
        pid_t pid = fork();

        if (pid == 0) {
            _exit(fstat(fd, &info) == 0 && S_ISCHR(info.st_mode) ? 0 : 1);
        }
        return waitpid(pid, &status, 0) == pid && status == 0;
    }

    std::vector<int> fds;
};

TEST_F(Fork, ALaterDeviceWithTheSameDescriptorAndInodeIsInherited)
{
    /* A number that no other test comes to use. */
    const int fd = keep(fcntl(keep(open("/dev/urandom", O_RDONLY)), F_DUPFD, 900));
    struct stat info;
    ASSERT_EQ(fstat(ucs_fork_withhold(fd), &info), 0);
    EXPECT_FALSE(child_has_device(fd));

    const int terminal = open_terminal(info.st_ino);
    if (terminal < 0) {
        GTEST_SKIP() << "no terminal gets the inode " << info.st_ino;
    }
    ASSERT_EQ(dup2(terminal, fd), fd);
    EXPECT_TRUE(child_has_device(fd));
}

} // namespace
