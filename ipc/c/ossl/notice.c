#include "notice.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>

/* Under overload, or with one card of two away, successes and fallbacks take turns thousands of times a second. */
enum { QUIET_SECONDS = 60 };

/* Less trusted children can write here, so nothing but a notice may depend on it. Bytes, as any value is valid. */
struct told {
    atomic_uchar outage, jail, declined[P11A_ALGORITHM_END];
    _Atomic time_t quiet_until;
};

static struct told unshared;
static _Atomic(struct told *) told = &unshared;

static void share(void)
{
    struct told *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED)
        told = page;
}

void p11a_notices_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, share);
}

/* A line that could not be written is left to a process that can. */
static bool tell_once(atomic_uchar *done, const char *what, const char *why)
{
    if (atomic_exchange(done, true))
        return false;
    if (p11a_tell(what, why))
        return true;
    *done = false;
    return false;
}

void p11a_notice_outage(const struct p11a_error *error)
{
    struct timespec now;

    if (error->barrier == P11A_BARRIER_ACCESS && p11a_settings()->optional)
        return;
    if (error->barrier == P11A_BARRIER_JAIL) {
        tell_once(&told->jail, "computing on the host: ", error->message);
        return;
    }
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (now.tv_sec >= told->quiet_until &&
        tell_once(&told->outage, "computing on the host until the daemon can: ", error->message))
        told->quiet_until = now.tv_sec + QUIET_SECONDS;
}

void p11a_notice_success(void)
{
    if (told->outage)
        told->outage = false;
}

void p11a_notice_declined(enum p11a_algorithm algorithm, const char *what, const char *why)
{
    tell_once(&told->declined[algorithm], what, why);
}
