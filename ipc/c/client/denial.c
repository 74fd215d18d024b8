#include "denial.h"
#include "pool.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { MOMENT_MS = 2000 };

/* Guarded by the lock. */
static struct {
    char path[sizeof((struct sockaddr_un){0}.sun_path)]; /* empty until a socket has been opened */
    uid_t user;
    struct stat socket;
} opened;

/* Guarded by the lock. */
static struct {
    bool begun;
    int64_t until;
    struct timespec changed; /* the socket's, when it began */
} denial;

/* All zero if the socket is out of sight. */
static struct stat look_at(const char *path)
{
    struct stat st;
    return stat(path, &st) == 0 ? st : (struct stat){0};
}

void p11a_denial_end(const char *path)
{
    const struct stat socket = look_at(path);

    p11a_lock();
    strncpy(opened.path, path, sizeof opened.path - 1);
    opened.user = geteuid();
    opened.socket = socket;
    denial.begun = false;
    p11a_unlock();
}

/* A worker may have changed user since its parent connected, so the mode of that time speaks for it. */
static bool had_access_locked(void)
{
    const struct stat *socket = &opened.socket;
    const uid_t user = geteuid();

    if (!opened.path[0])
        return false;
    if (user == opened.user)
        return true;
    if (user == socket->st_uid)
        return socket->st_mode & S_IWUSR;
    if (getegid() == socket->st_gid || group_member(socket->st_gid))
        return socket->st_mode & S_IWGRP;
    return socket->st_mode & S_IWOTH;
}

bool p11a_denial_may_pass(void)
{
    p11a_lock();
    bool may_pass = had_access_locked();
    if (may_pass) {
        /* All calls share one moment, and only a change to the socket gives another. */
        const struct timespec changed = look_at(opened.path).st_ctim;
        if (!denial.begun || changed.tv_sec != denial.changed.tv_sec || changed.tv_nsec != denial.changed.tv_nsec) {
            denial.begun = true;
            denial.until = p11a_now() + MOMENT_MS;
            denial.changed = changed;
        }
        may_pass = p11a_now() < denial.until;
    }
    p11a_unlock();
    return may_pass;
}
