#include "advice.h"

enum {
    /* A running program follows a reload within this time. */
    FRESH_MS = 2000,
    /* The most that work which stays here is held up by the question. */
    MOMENT_MS = 100,
};

/* Guarded by the lock. */
static struct {
    bool heard;
    int64_t fresh_until;
    struct p11a_advice advice;
    struct p11a_conn *unanswered; /* set aside until its reply comes, since closing it would drop its keys */
} last;

static bool has_heard(void)
{
    p11a_lock();
    bool heard = last.heard;
    p11a_unlock();
    return heard;
}

/* Once there is advice to go on with, one thread asks for all. */
static bool take_turn_to_ask(void)
{
    const int64_t now = p11a_now();

    p11a_lock();
    bool due = !last.heard || now >= last.fresh_until;
    if (due)
        last.fresh_until = now + FRESH_MS;
    p11a_unlock();
    return due;
}

static bool ask(struct p11a_call *call)
{
    struct p11a_advice advice = {0};
    struct p11a_bytes body;

    if (call->conn->advises) {
        p11a_encode_advise(&call->conn->out, p11a_call_next_id(call));
        if (!p11a_exchange(call, -1, &body))
            return false;
        if (!p11a_parse_advice(body, &advice))
            return p11a_conn_malformed(call->conn, call->error);
        p11a_pool_note_require_hardware(advice.flags & P11A_FLAG_REQUIRE_HARDWARE);
    }
    p11a_lock();
    last.advice = advice;
    last.heard = true;
    p11a_unlock();
    return true;
}

static bool says_keep(const struct p11a_own_work *work)
{
    bool always = false, if_tuned = false;

    p11a_lock();
    for (size_t i = 0; i < last.advice.count; i++) {
        const struct p11a_kept *row = &last.advice.kept[i];
        if (row->algorithm == work->algorithm && row->min_bits <= work->bits && work->bits <= row->max_bits) {
            always |= row->condition == P11A_KEEP_ALWAYS;
            if_tuned |= row->condition == P11A_KEEP_IF_TUNED;
        }
    }
    p11a_unlock();
    return p11a_fallback_allowed() && (always || (if_tuned && work->is_tuned(work)));
}

/* Puts conn, which may be NULL, in the place of the connection that is set aside, and returns that. */
static struct p11a_conn *set_aside(struct p11a_conn *conn)
{
    p11a_lock();
    struct p11a_conn *former = last.unanswered;
    last.unanswered = conn;
    p11a_unlock();
    return former;
}

static void ask_briefly(void)
{
    struct p11a_error unreported; /* the old advice stands */
    struct p11a_call call = p11a_call_start((struct p11a_options){.never_wait = true}, &unreported);
    struct p11a_conn *silent = set_aside(NULL);

    if (has_heard())
        p11a_call_hurry(&call, MOMENT_MS);
    if (!silent || !p11a_still_awaited(silent)) {
        if (silent)
            p11a_pool_return(silent);
        while (!(p11a_call_connect(&call) && ask(&call)) && p11a_call_retry(&call))
            continue;
        silent = call.conn && call.conn->awaited ? call.conn : NULL;
        if (silent)
            call.conn = NULL;
    }
    p11a_call_end(&call);
    if (silent && (silent = set_aside(silent)))
        p11a_pool_return(silent);
}

bool p11a_keeps(const struct p11a_own_work *work)
{
    if (!says_keep(work))
        return false;
    if (!take_turn_to_ask())
        return true;
    ask_briefly();
    return says_keep(work);
}

bool p11a_advice_consult(struct p11a_call *call, const struct p11a_own_work *work, bool *keep)
{
    if (take_turn_to_ask() && !ask(call)) {
        p11a_lock();
        last.fresh_until = 0; /* so that a retry asks the daemon that it finds */
        p11a_unlock();
        return false;
    }
    *keep = says_keep(work);
    return true;
}

bool p11a_keeps_unsendable(void)
{
    if (take_turn_to_ask())
        ask_briefly();
    p11a_lock();
    bool advised = last.advice.flags & P11A_FLAG_WHEN_FASTER;
    p11a_unlock();
    return advised && p11a_fallback_allowed();
}
