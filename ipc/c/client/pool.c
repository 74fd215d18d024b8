#include "pool.h"
#include "cancel.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    /* Whole Release frames, and few enough that the kernel takes all or none. */
    NOTICE_BATCH = 128 * (P11A_HEADER_SIZE + 4),
    /* A silent daemon is tried again after this many timeouts. */
    STALL_TIMEOUTS = 10,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Guarded by lock. */
static struct {
    struct p11a_conn **slots;
    size_t count;
    struct p11a_conn *idle, *closed; /* stacks, so that a lone caller always gets the same one */
    struct p11a_conn *stalled;
    int64_t stalled_until;
    uint64_t generations;
    unsigned epoch;
    /* Reads as false in a child, even one that was made without running fork handlers. */
    bool *same_process;
    uint32_t fallbacks[P11A_ALGORITHM_END][P11A_VERB_END];
    bool any_fallbacks;
} pool;

/* The last Welcome, in one word: the algorithms' bits, then the flags. */
static _Atomic uint64_t last_welcome;
#define SEEN (UINT64_C(1) << 63)
#define FLAG(flags) ((uint64_t)(uint8_t)(flags) << P11A_ALGORITHM_END)
static _Atomic uint64_t last_proved;
_Static_assert(P11A_ALGORITHM_END + 8 <= 63, "the algorithms and flags must fit in one word");

int64_t p11a_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool still_ours(const struct p11a_conn *conn)
{
    struct stat st;
    return conn->fd >= 0 && fstat(conn->fd, &st) == 0 && st.st_ino == conn->inode && st.st_dev == conn->device;
}

static void close_socket_locked(struct p11a_conn *conn)
{
    if (still_ours(conn))
        P11A_UNCANCELLED(close(conn->fd));
    conn->fd = -1;
    conn->generation = 0;
    conn->greeted = conn->sharing_failed = false;
    conn->awaited = 0;
    conn->notices.len = 0;
}

static void close_locked(struct p11a_conn *conn)
{
    close_socket_locked(conn);
    if (conn->shared)
        munmap(conn->shared, P11A_SHARED_SIZE);
    conn->shared = NULL;
    p11a_buffer_free(&conn->out);
    p11a_buffer_free(&conn->in);
    p11a_buffer_free(&conn->notices);
}

static void push_locked(struct p11a_conn *conn)
{
    struct p11a_conn **stack = conn->fd >= 0 ? &pool.idle : &pool.closed;
    conn->lent = false;
    conn->next = *stack;
    *stack = conn;
}

static void end_stall_locked(void)
{
    if (pool.stalled) {
        close_locked(pool.stalled);
        push_locked(pool.stalled);
        pool.stalled = NULL;
    }
}

/* In a child: the parent's sockets carry its identity and its replies, and its fallbacks are its own to report. */
static void leave_parent_locked(void)
{
    for (size_t i = 0; i < pool.count; i++) {
        close_socket_locked(pool.slots[i]);
        pool.slots[i]->shared = NULL; /* not inherited */
    }
    memset(pool.fallbacks, 0, sizeof pool.fallbacks);
    pool.any_fallbacks = false;
    pool.epoch++;
    *pool.same_process = true;
}

static void unlock_in_child(void)
{
    leave_parent_locked();
    p11a_unlock();
}

static void watch_for_forks(void)
{
    size_t size = (size_t)sysconf(_SC_PAGESIZE);
    bool *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return;
    /* This spares each operation a getpid. Before Linux 4.14 the fork handlers do alone. */
    madvise(page, size, MADV_WIPEONFORK);
    *page = true;
    pool.same_process = page;
    if (pthread_atfork(p11a_lock, p11a_unlock, unlock_in_child) != 0) {
        pool.same_process = NULL;
        munmap(page, size);
    }
}

bool p11a_pool_init(struct p11a_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_forks);
    return pool.same_process || p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
}

void p11a_lock(void)
{
    pthread_mutex_lock(&lock);
    if (pool.same_process && !*pool.same_process)
        leave_parent_locked();
}

void p11a_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

unsigned p11a_process_epoch_locked(void)
{
    return pool.epoch;
}

/* Sends whole frames or nothing. A connection that takes only some, or is broken, is closed. */
static bool offer_locked(struct p11a_conn *conn, const uint8_t *frames, size_t len)
{
    ssize_t sent = P11A_UNCANCELLED(send(conn->fd, frames, len, MSG_DONTWAIT | MSG_NOSIGNAL));
    if (sent != (ssize_t)len && (sent >= 0 || errno != EAGAIN))
        close_locked(conn);
    return sent == (ssize_t)len;
}

static void report_fallbacks_locked(struct p11a_conn *conn)
{
    struct p11a_buffer frames = {0};

    for (int algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        for (int verb = 0; verb < P11A_VERB_END; verb++) {
            if (pool.fallbacks[algorithm][verb])
                p11a_encode_fallbacks(&frames, 0, algorithm, verb, pool.fallbacks[algorithm][verb]);
        }
    }
    if (!frames.failed && offer_locked(conn, frames.data, frames.len)) {
        memset(pool.fallbacks, 0, sizeof pool.fallbacks);
        pool.any_fallbacks = false;
    }
    p11a_buffer_free(&frames);
}

static void send_notices_locked(struct p11a_conn *conn)
{
    if (!conn->greeted || (!conn->notices.len && !pool.any_fallbacks))
        return;
    if (!still_ours(conn)) {
        close_locked(conn);
        return;
    }
    while (conn->notices.len) {
        size_t len = conn->notices.len < NOTICE_BATCH ? conn->notices.len : NOTICE_BATCH;
        if (!offer_locked(conn, conn->notices.data, len))
            return;
        p11a_buffer_drop(&conn->notices, len);
    }
    p11a_buffer_clear(&conn->notices);
    if (pool.any_fallbacks)
        report_fallbacks_locked(conn);
}

/* Returns the top of the idle stack, having moved aside any that were closed where they lay. */
static struct p11a_conn *first_idle_locked(void)
{
    while (pool.idle && pool.idle->fd < 0) {
        struct p11a_conn *conn = pool.idle;
        pool.idle = conn->next;
        push_locked(conn);
    }
    return pool.idle;
}

static void add_slot_locked(void)
{
    struct p11a_conn **slots = reallocarray(pool.slots, pool.count + 1, sizeof *slots);
    if (!slots)
        return;
    pool.slots = slots;
    struct p11a_conn *conn = malloc(sizeof *conn);
    if (!conn)
        return;
    *conn = (struct p11a_conn){.slot = pool.count, .fd = -1};
    slots[pool.count++] = conn;
    push_locked(conn);
}

struct p11a_conn *p11a_pool_borrow(void)
{
    p11a_lock();
    struct p11a_conn **stack = first_idle_locked() ? &pool.idle : &pool.closed;
    if (!*stack)
        add_slot_locked();
    struct p11a_conn *conn = *stack;
    if (conn) {
        *stack = conn->next;
        conn->lent = true;
    }
    p11a_unlock();
    return conn;
}

void p11a_pool_return(struct p11a_conn *conn)
{
    p11a_buffer_clear(&conn->in);
    p11a_lock();
    if (!conn->greeted || conn->awaited)
        close_locked(conn);
    send_notices_locked(conn);
    push_locked(conn);
    p11a_unlock();
}

void p11a_pool_return_stalled(struct p11a_conn *conn)
{
    p11a_lock();
    end_stall_locked();
    pool.stalled = conn;
    pool.stalled_until = p11a_now() + (int64_t)STALL_TIMEOUTS * p11a_settings()->timeout_ms;
    p11a_unlock();
}

bool p11a_pool_stalled(void)
{
    uint8_t byte;

    p11a_lock();
    bool silent = pool.stalled && p11a_now() < pool.stalled_until && still_ours(pool.stalled) &&
                  P11A_UNCANCELLED(recv(pool.stalled->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT)) < 0 && errno == EAGAIN;
    if (!silent)
        end_stall_locked();
    p11a_unlock();
    return silent;
}

/* In a host that has closed them, the standard streams' numbers are free, and may still be written to. */
static int new_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    P11A_UNCANCELLED(close(fd));
    return moved;
}

bool p11a_conn_open(struct p11a_conn *conn)
{
    struct stat st;

    /* Under the lock, so that a child knows of every socket that it inherits. */
    p11a_lock();
    close_locked(conn);
    int fd = new_socket();
    bool opened = fd >= 0 && fstat(fd, &st) == 0;
    int cause = errno;
    if (opened) {
        conn->fd = fd;
        conn->generation = ++pool.generations;
        conn->device = st.st_dev;
        conn->inode = st.st_ino;
        conn->user = geteuid();
    } else if (fd >= 0) {
        P11A_UNCANCELLED(close(fd));
    }
    p11a_unlock();
    errno = cause;
    return opened;
}

void p11a_conn_close(struct p11a_conn *conn)
{
    p11a_lock();
    close_locked(conn);
    p11a_unlock();
}

void p11a_conn_send_notices(struct p11a_conn *conn)
{
    p11a_lock();
    send_notices_locked(conn);
    p11a_unlock();
}

bool p11a_conn_check(struct p11a_conn *conn)
{
    if (conn->fd < 0)
        return false;
    bool same_user = conn->user == geteuid();
    if (same_user && still_ours(conn))
        return true;
    p11a_conn_close(conn);
    if (!same_user)
        p11a_disconnect(); /* the rest carry the former user's rights too */
    return false;
}

void p11a_pool_release_locked(size_t slot, uint64_t generation, uint32_t handle)
{
    struct p11a_conn *conn = pool.slots[slot];
    if (conn->generation != generation)
        return;
    p11a_encode_number(&conn->notices, 0, P11A_FRAME_RELEASE, handle);
    if (!conn->lent)
        send_notices_locked(conn);
}

void p11a_disconnect(void)
{
    p11a_lock();
    end_stall_locked();
    for (struct p11a_conn *conn = pool.idle; conn; conn = conn->next) {
        send_notices_locked(conn);
        close_locked(conn);
    }
    p11a_unlock();
}

void p11a_count_fallback(enum p11a_algorithm algorithm, enum p11a_verb verb)
{
    if (!p11a_algorithm_info(algorithm) || !verb || verb >= P11A_VERB_END)
        return;
    p11a_lock();
    if (pool.fallbacks[algorithm][verb] < UINT32_MAX)
        pool.fallbacks[algorithm][verb]++;
    pool.any_fallbacks = true;
    if (first_idle_locked())
        send_notices_locked(pool.idle);
    p11a_unlock();
}

void p11a_pool_note_welcome(const struct p11a_welcome *welcome)
{
    last_proved = welcome->proved;
    last_welcome = SEEN | welcome->algorithms | FLAG(welcome->flags);
}

void p11a_pool_note_require_hardware(bool required)
{
    if (required)
        last_welcome |= FLAG(P11A_FLAG_REQUIRE_HARDWARE);
    else
        last_welcome &= ~FLAG(P11A_FLAG_REQUIRE_HARDWARE);
}

struct p11a_daemon p11a_daemon(void)
{
    uint64_t word = last_welcome;
    return (struct p11a_daemon){
        .seen = word & SEEN,
        .require_hardware = word & FLAG(P11A_FLAG_REQUIRE_HARDWARE),
        .legacy = word & FLAG(P11A_FLAG_LEGACY),
        .no_raw_rsa = word & FLAG(P11A_FLAG_NO_RAW_RSA),
        .algorithms = word & (FLAG(1) - 1),
        .proved = last_proved,
        .prehashes = word & FLAG(P11A_FLAG_PREHASH),
        .makes_pairs = word & FLAG(P11A_FLAG_MAKES_PAIRS),
        .unsettled = word & FLAG(P11A_FLAG_UNSETTLED),
    };
}

bool p11a_offers(enum p11a_algorithm algorithm)
{
    return p11a_algorithm_info(algorithm) && (last_welcome >> algorithm & 1);
}

bool p11a_fallback_allowed(void)
{
    return p11a_settings()->fallback && !p11a_daemon().require_hardware;
}
