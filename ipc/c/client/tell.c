/* The one place that writes to descriptor 2, which is the host's and may be anything. */
#include "cancel.h"
#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The checks that a sandbox is likeliest to allow come first. */
static bool is_log(void)
{
    struct stat log, input;
    int domain;

    if (fstat(STDERR_FILENO, &log) != 0)
        return false;
    /* inetd and its like put their client on all three descriptors. */
    if (fstat(STDIN_FILENO, &input) == 0 && input.st_dev == log.st_dev && input.st_ino == log.st_ino)
        return false;
    if (S_ISSOCK(log.st_mode) &&
        (getsockopt(STDERR_FILENO, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain}) != 0 ||
         domain != AF_UNIX))
        return false;
    /* A log is inherited or put there with dup2. This flag marks a file that only got a free number. */
    return fcntl(STDERR_FILENO, F_GETFD) == 0;
}

/* A log that is full or has no reader must neither block the host nor raise SIGPIPE. */
static bool write_line(const char *line)
{
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    sigset_t broken_pipe, before;

    if (poll(&log, 1, 0) != 1 || log.revents != POLLOUT)
        return false;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    bool written = write(STDERR_FILENO, line, strlen(line)) >= 0;
    if (!written && errno == EPIPE && !sigismember(&before, SIGPIPE))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return written;
}

bool p11a_tell(const char *what, const char *cause)
{
    char line[sizeof(struct p11a_error) + 128];

    if (!is_log())
        return false;
    snprintf(line, sizeof line, "p11accel: %s%s\n", what, cause);
    return P11A_UNCANCELLED(write_line(line));
}
