#include "offload.h"
#include "notice.h"
#include "pause.h"
#include "tuned.h"

#include <errno.h>

bool p11a_ossl_is_optional(void)
{
    const struct p11a_settings *settings = p11a_settings();
    return settings->optional || settings->left_out || settings->inside_daemon;
}

bool p11a_ossl_start(struct p11a_error *error)
{
    p11a_notices_start();
    if (p11a_ossl_is_optional() || p11a_connect(error))
        return true;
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
    p11a_notice_declined(algorithm, p11a_algorithm_info(algorithm)->name,
                         " stays on the host: the daemon offers it only with `legacy: true`");
    return true;
}

bool p11a_ossl_is_on_offer(enum p11a_algorithm algorithm)
{
    return p11a_offers(algorithm) || (p11a_daemon().unsettled && !p11a_fallback_allowed() && !is_withheld(algorithm));
}

bool p11a_ossl_offloads(enum p11a_algorithm algorithm, enum p11a_verb verb)
{
    const struct p11a_settings *settings = p11a_settings();

    if (!p11a_algorithm_info(algorithm) || settings->inside_daemon ||
        !(settings->offload & offload_class(algorithm, verb)))
        return false;
    return algorithm == P11A_RSA || algorithm == P11A_ECDSA || p11a_ossl_is_on_offer(algorithm) ||
           is_withheld(algorithm) || (settings->optional && !p11a_daemon().seen);
}

bool p11a_ossl_host_unpads(void)
{
    const struct p11a_daemon daemon = p11a_daemon();
    return p11a_settings()->fallback && !(daemon.require_hardware && daemon.no_raw_rsa);
}

/* Whether the program has left it to the daemon to say if this work is worth sending. */
static bool is_left_to_daemon(enum p11a_algorithm algorithm, enum p11a_verb verb)
{
    return is_private(algorithm, verb) && !p11a_settings()->listed && p11a_settings()->fallback;
}

static bool fall_back(enum p11a_algorithm algorithm, enum p11a_verb verb, struct p11a_error *error)
{
    if (!p11a_fallback_allowed()) {
        struct p11a_error cause = *error;
        return p11a_fail(error, P11A_ERR_FAILED, "%s (%s forbids computing it on the host)", cause.message,
                         p11a_settings()->fallback ? "require_hardware" : "P11ACCEL_FALLBACK=no");
    }
    if (error->code == P11A_ERR_UNSUPPORTED)
        p11a_notice_declined(algorithm, "computing on the host what the daemon does not take: ", error->message);
    else
        p11a_notice_outage(error);
    p11a_count_fallback(algorithm, verb);
    return p11a_use_host(error);
}

/* Work that was sent in case a provider would come to offer it, and is refused, suggests that they have all started. */
static void settle_offer(enum p11a_algorithm algorithm)
{
    struct p11a_error unreported; /* the old offer stands */

    if (p11a_offers(algorithm) || !p11a_ossl_is_on_offer(algorithm))
        return;
    p11a_disconnect();
    p11a_connect(&unreported);
}

/* Turns the failures of work that the host could do itself into a fallback, where that makes up for them. */
static bool make_up_for(const struct p11a_request *request, struct p11a_error *error)
{
    if (error->code == P11A_ERR_UNSUPPORTED)
        settle_offer(request->algorithm);
    /* A process that has only now met the daemon sent this without knowing its offer. */
    if (error->code == P11A_ERR_USE_HOST ||
        (error->code == P11A_ERR_UNSUPPORTED &&
         (p11a_ossl_stays_on_host(request->algorithm) || !p11a_ossl_offloads(request->algorithm, request->verb))))
        return p11a_use_host(error);

    switch (error->code) {
    case P11A_ERR_UNSUPPORTED:
    case P11A_ERR_UNAVAILABLE:
    case P11A_ERR_OVERLOADED:
    case P11A_ERR_DEADLINE:
    case P11A_ERR_FAILED:
        return fall_back(request->algorithm, request->verb, error);
    case P11A_ERR_BAD_SIGNATURE:
    case P11A_ERR_DECRYPT:
    case P11A_ERR_NOT_HARDWARE:
        return false;
    case P11A_ERR_INVALID:
    case P11A_ERR_SHORT_BUFFER:
        /* No work was missed: the host is only to refuse it in its own words. */
        return p11a_algorithms[request->algorithm].class == P11A_CLASS_PUBLIC_KEY && p11a_fallback_allowed() &&
               p11a_use_host(error);
    default:
        return p11a_settings()->optional && fall_back(request->algorithm, request->verb, error);
    }
}

static bool operate(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                    struct p11a_error *error)
{
    bool named = key && p11a_key_info(key);
    if (!named && p11a_ossl_stays_on_host(request->algorithm))
        return p11a_use_host(error);

    const struct p11a_own_work own = {request->algorithm, key ? p11a_key_bits(key) : 0, p11a_host_is_tuned};
    struct p11a_options options = {
        .has_fallback = !named,
        .own_work = key && !named && is_left_to_daemon(request->algorithm, request->verb) ? &own : NULL,
    };
    if (options.own_work && p11a_keeps(&own))
        return p11a_use_host(error);

    /* The rest may run under libcrypto's locks, as when a certificate is verified. */
    options.waiter = is_private(request->algorithm, request->verb) ? p11a_job_waiter() : NULL;
    bool ok = p11a_operate_with(key, request, result, options, error);
    p11a_job_waiter_done(options.waiter);
    if (ok)
        p11a_notice_success();
    return ok || (!named && make_up_for(request, error));
}

/* A program may look at errno after any OpenSSL call, and arithmetic leaves it alone. */
bool p11a_ossl_operate(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                       struct p11a_error *error)
{
    const int before = errno;
    bool ok = operate(key, request, result, error);
    errno = before;
    return ok;
}

bool p11a_ossl_open_stream(const struct p11a_request *request, struct p11a_stream **stream, struct p11a_error *error)
{
    if (p11a_ossl_stays_on_host(request->algorithm))
        return p11a_use_host(error);
    if (!p11a_stream_open(NULL, request, (struct p11a_options){.has_fallback = true}, stream, error))
        return make_up_for(request, error);
    p11a_notice_success();
    return true;
}

bool p11a_ossl_decline(enum p11a_algorithm algorithm, enum p11a_verb verb, const char *why, struct p11a_error *error)
{
    /* Under P11ACCEL_OPTIONAL this may be the first work, and the daemon may forbid keeping it. */
    if (!p11a_daemon().seen && !p11a_connect(error) && error->barrier == P11A_BARRIER_ACCESS && p11a_fallback_allowed())
        return p11a_use_host(error);
    if (p11a_ossl_stays_on_host(algorithm) || (is_left_to_daemon(algorithm, verb) && p11a_keeps_unsendable()))
        return p11a_use_host(error);
    p11a_fail(error, P11A_ERR_UNSUPPORTED, "%s: %s", p11a_algorithm_info(algorithm)->name, why);
    return fall_back(algorithm, verb, error);
}
