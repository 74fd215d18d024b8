#include "offload.h"
#include "pause.h"

#include <stdatomic.h>
#include <time.h>

/* Under overload, or with one card of two away, successes and fallbacks take turns thousands of times a second. */
enum { QUIET_SECONDS = 60 };

/* What has been said on stderr. An outage is told again only after the daemon has been back. */
static atomic_bool told_outage, told_declined[P11A_ALGORITHM_END];
static _Atomic time_t quiet_until;

static void tell_outage(const char *what, const struct p11a_error *error)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    if (now.tv_sec < quiet_until || atomic_exchange(&told_outage, true))
        return;
    quiet_until = now.tv_sec + QUIET_SECONDS;
    p11a_tell(what, error->message);
}

bool p11a_ossl_start(struct p11a_error *error)
{
    const struct p11a_settings *settings = p11a_settings();
    if (settings->inside_daemon)
        return true;

    if (p11a_connect(error))
        return true;
    if (settings->optional && (error->code == P11A_ERR_UNAVAILABLE || error->code == P11A_ERR_DEADLINE)) {
        tell_outage("starting without offload: ", error);
        return true;
    }
    p11a_tell("", error->message);
    return false;
}

static bool is_private(enum p11a_algorithm algorithm, enum p11a_verb verb)
{
    return p11a_algorithms[algorithm].class == P11A_CLASS_PUBLIC_KEY && !p11a_is_public(verb);
}

/* The word of P11ACCEL_OFFLOAD that covers this work. 0, for work that these libraries do not know, is never on. */
static enum p11a_offload offload_class(enum p11a_algorithm algorithm, enum p11a_verb verb)
{
    static const enum p11a_offload key_pairs[P11A_ALGORITHM_END] = {
        [P11A_RSA] = P11A_OFFLOAD_RSA, [P11A_ECDSA] = P11A_OFFLOAD_EC,
        [P11A_DSA] = P11A_OFFLOAD_DSA, [P11A_DH] = P11A_OFFLOAD_DH,
    };

    switch (p11a_algorithms[algorithm].class) {
    case P11A_CLASS_PUBLIC_KEY:
        return key_pairs[algorithm] && p11a_is_public(verb) ? P11A_OFFLOAD_PUBLIC : key_pairs[algorithm];
    case P11A_CLASS_RANDOM:
        return P11A_OFFLOAD_RAND;
    case P11A_CLASS_CIPHER:
        return P11A_OFFLOAD_CIPHERS;
    case P11A_CLASS_DIGEST:
    case P11A_CLASS_MAC:
        return P11A_OFFLOAD_DIGESTS;
    default:
        return 0;
    }
}

/* An algorithm that the daemon lacks only because of its settings. */
static bool is_withheld(enum p11a_algorithm algorithm)
{
    if (!p11a_algorithms[algorithm].legacy)
        return false;
    const struct p11a_daemon daemon = p11a_daemon();
    return daemon.seen && !daemon.legacy;
}

/* It was never on offer, so this is no fallback. But whoever chose its class is told why nothing is counted. */
bool p11a_ossl_stays_on_host(enum p11a_algorithm algorithm)
{
    if (!is_withheld(algorithm))
        return false;
    if (!atomic_exchange(&told_declined[algorithm], true))
        p11a_tell(p11a_algorithm_info(algorithm)->name,
                  " stays on the host: the daemon offers it only with `legacy: true`");
    return true;
}

bool p11a_ossl_offloads(enum p11a_algorithm algorithm, enum p11a_verb verb)
{
    const struct p11a_settings *settings = p11a_settings();

    if (!p11a_algorithm_info(algorithm) || settings->inside_daemon ||
        !(settings->offload & offload_class(algorithm, verb)))
        return false;
    return algorithm == P11A_RSA || algorithm == P11A_ECDSA || p11a_offers(algorithm) || is_withheld(algorithm);
}

static bool fall_back(enum p11a_algorithm algorithm, enum p11a_verb verb, bool outage, struct p11a_error *error)
{
    if (!p11a_fallback_allowed()) {
        struct p11a_error cause = *error;
        return p11a_fail(error, P11A_ERR_FAILED, "%s (%s forbids computing it on the host)", cause.message,
                         p11a_settings()->fallback ? "require_hardware" : "P11ACCEL_FALLBACK=no");
    }
    if (outage)
        tell_outage("computing on the host until the daemon can: ", error);
    else if (!atomic_exchange(&told_declined[algorithm], true))
        p11a_tell("computing on the host what the daemon does not take: ", error->message);
    p11a_count_fallback(algorithm, verb);
    return p11a_use_host(error);
}

/* Turns the failures that the host can make up for into a fallback. */
static bool conclude(bool ok, const struct p11a_request *request, bool has_fallback, struct p11a_error *error)
{
    if (ok) {
        if (told_outage)
            told_outage = false;
        return true;
    }
    switch (error->code) {
    case P11A_ERR_UNSUPPORTED:
    case P11A_ERR_UNAVAILABLE:
    case P11A_ERR_OVERLOADED:
    case P11A_ERR_DEADLINE:
    case P11A_ERR_FAILED:
        return has_fallback && fall_back(request->algorithm, request->verb, error->code != P11A_ERR_UNSUPPORTED, error);
    default:
        return false;
    }
}

bool p11a_ossl_operate(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                       struct p11a_error *error)
{
    bool named = key && p11a_key_info(key);
    if (!named && p11a_ossl_stays_on_host(request->algorithm))
        return p11a_use_host(error);

    /* The rest may run under libcrypto's locks, as when a certificate is verified. */
    bool may_pause = is_private(request->algorithm, request->verb);
    struct p11a_options options = {
        .waiter = may_pause ? p11a_job_waiter() : NULL,
        .has_fallback = !named,
    };
    bool ok = p11a_operate_with(key, request, result, options, error);
    p11a_job_waiter_done(options.waiter);
    return conclude(ok, request, options.has_fallback, error);
}

bool p11a_ossl_open_stream(const struct p11a_request *request, struct p11a_stream **stream, struct p11a_error *error)
{
    if (p11a_ossl_stays_on_host(request->algorithm))
        return p11a_use_host(error);

    bool ok = p11a_stream_open(NULL, request, (struct p11a_options){.has_fallback = true}, stream, error);
    return conclude(ok, request, true, error);
}

bool p11a_ossl_decline(enum p11a_algorithm algorithm, enum p11a_verb verb, const char *why, struct p11a_error *error)
{
    if (p11a_ossl_stays_on_host(algorithm))
        return p11a_use_host(error);
    p11a_fail(error, P11A_ERR_UNSUPPORTED, "%s: %s", p11a_algorithm_info(algorithm)->name, why);
    return fall_back(algorithm, verb, false, error);
}
