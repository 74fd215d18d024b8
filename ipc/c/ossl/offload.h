/*
 * What the ENGINE and the provider share: which work goes to the daemon, when
 * the host may do it instead, and the pause inside an ASYNC job. Of libcrypto
 * this folder uses only ASYNC_ and BN_, with EC_GROUP_ in tuned.c and RSA_ in
 * unpad.c. Everything here is thread-safe.
 */
#ifndef P11A_OFFLOAD_H
#define P11A_OFFLOAD_H

#include "../client/client.h"

/*
 * P11A_ERR_USE_HOST, from this folder and the two libraries, tells the caller to
 * compute the work with the host's OpenSSL. If that is a fallback, it is already counted
 * and reported. It has no message. Any other failure belongs on the host's error queue.
 */
static inline bool p11a_use_host(struct p11a_error *error)
{
    error->code = P11A_ERR_USE_HOST;
    error->message[0] = '\0';
    return false;
}

/* Whether the work was done, and found a bad signature, padding or tag. */
static inline bool p11a_is_rejection(const struct p11a_error *error)
{
    return error->code == P11A_ERR_BAD_SIGNATURE || error->code == P11A_ERR_DECRYPT;
}

/* Whether the library loads without a daemon, and without looking for one. */
bool p11a_ossl_is_optional(void);

/* Call this after p11a_init and p11a_configure. Unless that is optional, it fails without a daemon, and says so. */
bool p11a_ossl_start(struct p11a_error *error);

/*
 * Whether the daemon offers it. Where fallback is forbidden, so does whatever a provider
 * that is still starting may offer, or the host would do that provider's work unnoticed.
 */
bool p11a_ossl_is_on_offer(enum p11a_algorithm algorithm);

/*
 * Whether this work, on a transparent key or none, is meant for the daemon.
 * Public operations need `public`, and not their algorithm's class. Anything
 * but RSA and ECDSA must also be on the daemon's offer, or
 * lack only `legacy: true`, which its first use says, unless P11ACCEL_OPTIONAL has put off
 * asking. False inside the daemon. p11a_ossl_operate may still keep what is not worth the trip.
 * Private operations on a named key go to the daemon whatever this says.
 */
bool p11a_ossl_offloads(enum p11a_algorithm algorithm, enum p11a_verb verb);

/* Whether the daemon lacks it only for want of `legacy: true`. The first time, it says so on stderr. */
bool p11a_ossl_stays_on_host(enum p11a_algorithm algorithm);

/*
 * Whether a PEM key's RSA decryption is sent raw, for the host's OpenSSL to unpad. The first
 * operation may change the answer, by learning that hardware is required and has no raw RSA.
 */
bool p11a_ossl_host_unpads(void);

/*
 * Does one operation. Never P11A_ERR_USE_HOST for a named key. In an ASYNC job a
 * private-key operation pauses instead of blocking, and the host may abandon
 * the job there: hold no lock, and no memory that only this stack knows of.
 */
bool p11a_ossl_operate(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                       struct p11a_error *error);

/* Opens a stream with a caller's secret or none, as RC4 needs. */
bool p11a_ossl_open_stream(const struct p11a_request *request, struct p11a_stream **stream, struct p11a_error *error);

/*
 * For offloaded work that cannot be sent, such as GCM in pieces. It always fails:
 * with P11A_ERR_USE_HOST, unless fallback is forbidden. why is a clause for the message.
 */
bool p11a_ossl_decline(enum p11a_algorithm algorithm, enum p11a_verb verb, const char *why, struct p11a_error *error);

/* The wire's number for a digest's NID, or P11A_HASH_NONE if it has none. */
enum p11a_hash p11a_ossl_hash(int nid);

/* The reverse: NID_undef if there is none. */
int p11a_ossl_hash_nid(enum p11a_hash hash);

/* A curve as OpenSSL knows it. */
struct p11a_curve {
    int nid;
    const char *name;
};

/* These return NULL or 0 for a curve that is not offloaded. */
const struct p11a_curve *p11a_ossl_curve(enum p11a_key_type type);
enum p11a_key_type p11a_ossl_curve_type(int nid);

#define P11A_OTHER_CURVE "the key's curve is not " P11A_CURVE_NAMES

#endif
