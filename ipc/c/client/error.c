#include "client.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void p11a_format(struct p11a_error *error, const char *format, va_list arguments)
{
    vsnprintf(error->message, sizeof error->message, format, arguments);

    /* Names and the daemon's messages end up in the host's log and on terminals. */
    for (unsigned char *c = (unsigned char *)error->message; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) /* a C1 control in UTF-8 */
            c[0] = c[1] = '?';
        else if (*c < ' ' || *c == 0x7f)
            *c = '?';
    }
}

bool p11a_fail(struct p11a_error *error, enum p11a_code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    p11a_format(error, format, arguments);
    va_end(arguments);
    error->code = code;
    return false;
}

/* A log that is full or has no reader must neither block the host nor raise SIGPIPE. */
void p11a_tell(const char *what, const char *cause)
{
    char line[sizeof(struct p11a_error) + 128];
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    sigset_t broken_pipe, before;

    if (poll(&log, 1, 0) != 1 || log.revents != POLLOUT)
        return;
    snprintf(line, sizeof line, "p11accel: %s%s\n", what, cause);
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    if (write(STDERR_FILENO, line, strlen(line)) < 0 && errno == EPIPE && !sigismember(&before, SIGPIPE))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
