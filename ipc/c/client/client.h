/*
 * The C client of the daemon's socket. Start at p11a_init, then p11a_operate.
 *
 * It keeps a pool of connections and lends one to each request, so requests
 * from many threads run in parallel. Keys outlive connections, forks and
 * changes of user. It starts no thread, raises no signal, has no cancellation
 * point and never aborts.
 *
 * One return convention holds in the client and the libraries. A function that can
 * fail returns true for success and false for failure, and any value through a
 * pointer. If it takes an error, false means that *error has the kind and the
 * message; after true, *error means nothing. A look-up or a constructor returns
 * its result instead, and NULL or 0 for none. Two things stand apart: an int result
 * is one that OpenSSL dictates, and the module hands up the CK_RV that PKCS#11 does.
 *
 * Unless a declaration says otherwise: the function is thread-safe, borrows its
 * arguments for the call only, and returns within P11ACCEL_TIMEOUT. A daemon that
 * this process or its parent has reached before is waited for, so that a restart
 * fails nothing; one never seen is an error at once.
 */
#ifndef P11A_CLIENT_H
#define P11A_CLIENT_H

#include "op.h"
#include "settings.h"

#include <stdarg.h>

/*
 * Call this when the library loads, before anything else. The first call that
 * succeeds reads the environment; later ones change nothing. client must be a
 * static string, such as "engine". Opens no connection. Thread-safe.
 */
bool p11a_init(const char *client, struct p11a_error *error);

/* Writes error's message, with control characters replaced. Every message that is formatted goes through it. */
void p11a_format(struct p11a_error *error, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));

/* Fills in *error, and returns false. */
bool p11a_fail(struct p11a_error *error, enum p11a_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Writes one line to stderr, for what a host may not show itself. False if that is full, or may not be a log. */
bool p11a_tell(const char *what, const char *cause);

/* The daemon */

/* What the daemon said when this process, or its parent, last connected. */
struct p11a_daemon {
    bool seen; /* if not, the rest is zero */
    bool require_hardware, legacy;
    bool no_raw_rsa;     /* transparent keys go to a token that must do the padding itself */
    uint64_t algorithms; /* bit 1 << algorithm for each that is offered */
    uint64_t proved;     /* the same for each that a device was proved to do, under require_hardware */
    bool prehashes;      /* it takes the verb P11A_PREHASH */
    bool makes_pairs;    /* it serves manage.h */
    bool unsettled;      /* a provider has yet to say what it offers, so algorithms may grow */
};

/* Checks that the daemon answers now, without waiting for one that is away. */
bool p11a_connect(struct p11a_error *error);

/* The same, but gives a silent daemon no longer than this. */
bool p11a_connect_within(uint32_t ms, struct p11a_error *error);

/* Makes no system call. */
struct p11a_daemon p11a_daemon(void);
bool p11a_offers(enum p11a_algorithm algorithm);

/* Closes the connections that are not in use. Keys stay usable, and dial again. */
void p11a_disconnect(void);

/* Keys */

/* A named or transparent key. Counted references; any number of threads may use one at once. */
struct p11a_key;

/*
 * Opens a named key. With an empty id it is whichever key has the name now,
 * and otherwise that very key or P11A_ERR_KEY_CHANGED. The caller frees *key.
 */
bool p11a_key_open(const char *name, struct p11a_bytes id, struct p11a_key **key, struct p11a_error *error);

/*
 * Makes a transparent key from a copy of parts, which is wiped when the key is
 * freed. The daemon gets it at first use, so it is an operation that reports a
 * declined key, as P11A_ERR_UNSUPPORTED. The caller frees *key.
 */
bool p11a_key_new(const struct p11a_key_parts *parts, struct p11a_key **key, struct p11a_error *error);

/* Adds a reference and returns key. */
struct p11a_key *p11a_key_ref(struct p11a_key *key);

/* Drops a reference; the last one releases the daemon's handles. Takes NULL. Never waits. */
void p11a_key_free(struct p11a_key *key);

/* Describes a named key, for as long as it lives. NULL for a transparent key. */
const struct p11a_key_info *p11a_key_info(const struct p11a_key *key);

/* The size of a key pair: of its curve, or else of its first public part. */
uint32_t p11a_key_bits(const struct p11a_key *key);

struct p11a_key_list {
    size_t count;
    struct p11a_key_info *keys;
    uint8_t *storage; /* what keys point into */
};

/* Lists the named keys that the caller may use. On success the caller frees *list. */
bool p11a_list_keys(struct p11a_key_list *list, struct p11a_error *error);
void p11a_key_list_free(struct p11a_key_list *list);

/* Operations */

/* Does one operation, on key or with none. Large input goes through shared memory. */
bool p11a_operate(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                  struct p11a_error *error);

/*
 * A waiter lets an operation run in a coroutine without blocking its thread.
 * It serves one operation at a time, and is not thread-safe.
 */
struct p11a_waiter;

/*
 * Suspends the coroutine until the waiter's descriptor is readable. Resuming
 * early is harmless. Returns false if it could not, and the operation blocks.
 */
typedef bool p11a_pause_fn(struct p11a_waiter *waiter);

/* Returns NULL when out of memory or descriptors. The caller frees it. */
struct p11a_waiter *p11a_waiter_new(p11a_pause_fn *pause);

/* The waiter's own descriptor, the same all its life. Poll it; never read or close it. */
int p11a_waiter_fd(const struct p11a_waiter *waiter);

/* Also releases all that a suspended operation holds; that one must never be resumed. */
void p11a_waiter_free(struct p11a_waiter *waiter);

/* A private-key operation that the caller would as soon do itself. */
struct p11a_own_work {
    enum p11a_algorithm algorithm;
    uint32_t bits;
    /* Whether the caller has code tuned for such keys. It is called under no lock. */
    bool (*is_tuned)(const struct p11a_own_work *work);
};

struct p11a_options {
    struct p11a_waiter *waiter; /* NULL blocks the thread */
    /*
     * The caller can do the work itself, so a daemon that is away is not waited
     * for, unless p11a_fallback_allowed says no.
     */
    bool has_fallback;
    bool never_wait; /* not even then */
    /* If set, the daemon is asked now and then whether this is worth the trip. If not: P11A_ERR_USE_HOST. */
    const struct p11a_own_work *own_work;
};

/* p11a_operate with options. It needs under 4 KiB of stack. */
bool p11a_operate_with(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                       struct p11a_options options, struct p11a_error *error);

/* False under P11ACCEL_FALLBACK=no, and if the daemon last said require_hardware. */
bool p11a_fallback_allowed(void);

/*
 * Whether the daemon has said that this work is not worth the trip. Most calls make
 * no system call. Every few seconds one asks again, and gives a slow daemon only a moment.
 */
bool p11a_keeps(const struct p11a_own_work *work);

/* The same for private-key work that cannot be sent at all, and so can gain nothing. */
bool p11a_keeps_unsendable(void);

/* Counts an operation that the caller computed itself; the daemon hears when it can. Never waits. */
void p11a_count_fallback(enum p11a_algorithm algorithm, enum p11a_verb verb);

/*
 * Fills output with the daemon's random bytes. It never waits for one that is
 * away: false, counted as a fallback, means that the caller uses its own generator.
 */
bool p11a_random(uint8_t *output, size_t len);

/* Streams */

/*
 * A cipher, digest or HMAC in progress in the daemon. One thread uses it at a
 * time. It is never replayed: after any failure, a restart of the daemon, a
 * fork or a change of user, it can only be freed.
 */
struct p11a_stream;

/* request's input is ignored, and so is options.waiter. The caller frees *stream. */
bool p11a_stream_open(struct p11a_key *key, const struct p11a_request *request, struct p11a_options options,
                      struct p11a_stream **stream, struct p11a_error *error);

/*
 * Feeds input of any length; final ends the stream. A block cipher may write up
 * to two blocks more than input. Too little room ends the stream too.
 */
bool p11a_stream_update(struct p11a_stream *stream, struct p11a_bytes input, bool final, struct p11a_result *result,
                        struct p11a_error *error);

/* P11A_ERR_UNSUPPORTED, from a token that cannot save its state, leaves stream usable. */
bool p11a_stream_copy(struct p11a_stream *stream, struct p11a_stream **copy, struct p11a_error *error);

/* Every stream is freed, ended or not. Takes NULL. */
void p11a_stream_free(struct p11a_stream *stream);

#endif
