/*
 * A waiter's descriptor is an epoll set. While its operation is paused, that
 * holds the borrowed socket and one timer that all share, set for the earliest
 * of their deadlines. So an operation in flight costs two descriptors, and a TLS
 * connection at rest one.
 */
#include "waiter.h"
#include "cancel.h"
#include "receive.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/timerfd.h>
#include <unistd.h>

/*
 * Operations beyond this many queue for a turn, which bounds the pool. Linux
 * also refuses more than 500 paths to one timer through nested epoll sets.
 */
enum { MAX_ACTIVE = 256 };

#define NEVER INT64_MAX

enum place { OUTSIDE, QUEUED, ACTIVE };

struct p11a_waiter {
    int fd;
    unsigned epoch; /* a child shares fd's set with its parent, and must not change it */
    p11a_pause_fn *pause;
    struct p11a_conn *conn;
    int turn_timer; /* while queued: rings at its turn or its deadline */

    /* Guarded by the lock. */
    enum place place;
    int64_t wake;
    TAILQ_ENTRY(p11a_waiter) link;
};

/* Guarded by the lock. */
static struct {
    bool ready;
    unsigned epoch;
    TAILQ_HEAD(, p11a_waiter) active, queued;
    size_t active_count;
    int timer;
    int64_t rings_at;
} waiters = {.timer = -1};

static int new_timer(void)
{
    return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
}

/* Setting a timer also makes it unreadable until it rings, so none is ever read. */
static bool set_timer(int timer, int64_t when)
{
    const struct itimerspec once = {.it_value = {.tv_sec = when / 1000, .tv_nsec = when % 1000 * 1000000}};
    return timerfd_settime(timer, TFD_TIMER_ABSTIME, &once, NULL) == 0;
}

/* Makes the shared state this process's own. False if there is no descriptor for the timer. */
static bool prepare_locked(void)
{
    struct itimerspec unused;

    if (!waiters.ready || waiters.epoch != p11a_process_epoch_locked()) {
        if (waiters.timer >= 0 && timerfd_gettime(waiters.timer, &unused) == 0)
            P11A_UNCANCELLED(close(waiters.timer));
        waiters.timer = -1;
        TAILQ_INIT(&waiters.active);
        TAILQ_INIT(&waiters.queued);
        waiters.active_count = 0;
        waiters.epoch = p11a_process_epoch_locked();
        waiters.ready = true;
    }
    if (waiters.timer < 0) {
        waiters.timer = new_timer();
        waiters.rings_at = 0;
    }
    return waiters.timer >= 0;
}

struct p11a_waiter *p11a_waiter_new(p11a_pause_fn *pause)
{
    struct p11a_waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return NULL;

    p11a_lock();
    *waiter = (struct p11a_waiter){
        .fd = prepare_locked() ? epoll_create1(EPOLL_CLOEXEC) : -1,
        .epoch = waiters.epoch,
        .pause = pause,
        .turn_timer = -1,
    };
    p11a_unlock();
    if (waiter->fd < 0) {
        free(waiter);
        return NULL;
    }
    return waiter;
}

int p11a_waiter_fd(const struct p11a_waiter *waiter)
{
    return waiter->fd;
}

void p11a_waiter_hold(struct p11a_waiter *waiter, struct p11a_conn *conn)
{
    waiter->conn = conn;
}

static bool inherited_locked(const struct p11a_waiter *waiter)
{
    return waiter->epoch != p11a_process_epoch_locked();
}

static bool watch(const struct p11a_waiter *waiter, int change, int fd)
{
    return fd < 0 || epoll_ctl(waiter->fd, change, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static bool pause_on(struct p11a_waiter *waiter, int timer, int fd)
{
    bool paused = watch(waiter, EPOLL_CTL_ADD, timer) && watch(waiter, EPOLL_CTL_ADD, fd) && waiter->pause(waiter);

    p11a_lock();
    waiter->wake = NEVER;
    bool inherited = inherited_locked(waiter);
    p11a_unlock();
    if (!inherited) {
        watch(waiter, EPOLL_CTL_DEL, timer);
        watch(waiter, EPOLL_CTL_DEL, fd);
    }
    return paused;
}

/* In a steady state the timer is set once per timeout, not once per operation. */
static bool ring_by_locked(int64_t wake)
{
    int64_t now = p11a_now();

    if (waiters.rings_at > now && waiters.rings_at <= wake)
        return true;
    for (const struct p11a_waiter *other = TAILQ_FIRST(&waiters.active); other; other = TAILQ_NEXT(other, link)) {
        if (other->wake < wake)
            wake = other->wake;
    }
    /* One that is overdue and not yet resumed must not make the rest spin. */
    waiters.rings_at = wake > now ? wake : now + 1;
    return set_timer(waiters.timer, waiters.rings_at);
}

bool p11a_waiter_pause(struct p11a_waiter *waiter, int fd, int64_t wake)
{
    p11a_lock();
    waiter->wake = wake;
    bool timed = !inherited_locked(waiter) && waiter->place == ACTIVE && ring_by_locked(wake);
    int timer = waiters.timer;
    p11a_unlock();
    return timed && pause_on(waiter, timer, fd);
}

static void activate_locked(struct p11a_waiter *waiter)
{
    TAILQ_INSERT_TAIL(&waiters.active, waiter, link);
    waiters.active_count++;
    waiter->place = ACTIVE;
    waiter->wake = NEVER;
}

static void close_turn_timer(struct p11a_waiter *waiter)
{
    if (waiter->turn_timer >= 0)
        P11A_UNCANCELLED(close(waiter->turn_timer));
    waiter->turn_timer = -1;
}

static bool is_queued(const struct p11a_waiter *waiter)
{
    p11a_lock();
    bool queued = waiter->place == QUEUED;
    p11a_unlock();
    return queued;
}

/* A waiter that cannot queue stays outside, and its operation blocks. */
static void join_locked(struct p11a_waiter *waiter, int64_t deadline)
{
    if (waiters.active_count < MAX_ACTIVE) {
        activate_locked(waiter);
        return;
    }
    waiter->turn_timer = new_timer();
    if (waiter->turn_timer >= 0 && set_timer(waiter->turn_timer, deadline)) {
        TAILQ_INSERT_TAIL(&waiters.queued, waiter, link);
        waiter->place = QUEUED;
    }
}

bool p11a_waiter_enter(struct p11a_waiter *waiter, int64_t deadline)
{
    bool in_time = true;

    p11a_lock();
    if (waiter->place == OUTSIDE && !inherited_locked(waiter))
        join_locked(waiter, deadline);
    p11a_unlock();

    while (waiter->turn_timer >= 0 && is_queued(waiter)) {
        in_time = p11a_now() < deadline;
        if (!in_time || !pause_on(waiter, waiter->turn_timer, -1))
            p11a_waiter_leave(waiter);
    }
    close_turn_timer(waiter);
    return in_time;
}

static void leave_locked(struct p11a_waiter *waiter)
{
    if (waiter->place == QUEUED) {
        TAILQ_REMOVE(&waiters.queued, waiter, link);
        return;
    }
    TAILQ_REMOVE(&waiters.active, waiter, link);
    waiters.active_count--;

    struct p11a_waiter *next = TAILQ_FIRST(&waiters.queued);
    if (next) {
        TAILQ_REMOVE(&waiters.queued, next, link);
        activate_locked(next);
        set_timer(next->turn_timer, 1); /* long past */
    }
}

void p11a_waiter_leave(struct p11a_waiter *waiter)
{
    p11a_lock();
    if (waiter->place != OUTSIDE && !inherited_locked(waiter))
        leave_locked(waiter);
    waiter->place = OUTSIDE;
    p11a_unlock();
}

void p11a_waiter_free(struct p11a_waiter *waiter)
{
    if (!waiter)
        return;
    P11A_UNCANCELLED(close(waiter->fd));
    if (waiter->conn) {
        p11a_still_awaited(waiter->conn);
        p11a_pool_return(waiter->conn);
    }
    p11a_waiter_leave(waiter);
    close_turn_timer(waiter);
    free(waiter);
}
