/* A key as OpenSSL holds it: the default provider's key, and its copy in the daemon. */
#ifndef P11A_PROVIDER_KEY_H
#define P11A_PROVIDER_KEY_H

#include <stdatomic.h>

#include "ossl/numbers.h"
#include "params.h"

/* A type of key, with the default provider's algorithms for it. Those it lacks are NULL. */
struct p11a_kind {
    const char *name;
    const char *signature_name, *cipher_name, *exchange_name;
    bool has_family; /* from 3.4 its signature comes with each digest too, as in RSA-SHA2-256 */
    bool has_reference;
    const char *since; /* the release of OpenSSL that brought it, if that is after 3.0 */
    enum p11a_algorithm algorithm;
    const OSSL_ALGORITHM *keymgmt, *signature;
};

enum {
    P11A_KIND_RSA, P11A_KIND_RSA_PSS, P11A_KIND_EC, P11A_KIND_DSA, P11A_KIND_DH,
    P11A_KIND_ED25519, P11A_KIND_MLDSA44, P11A_KIND_MLDSA65, P11A_KIND_MLDSA87, P11A_KIND_COUNT,
};

/* Read-only after p11a_kinds_start, which is thread-safe and may be repeated. */
extern struct p11a_kind p11a_kinds[P11A_KIND_COUNT];
void p11a_kinds_start(void);

/* The kind of key that one of the default provider's algorithms is for, or NULL if it is none of ours. */
const struct p11a_kind *p11a_kind_served_by(int operation, const OSSL_ALGORITHM *algorithm);

/* Counted references. Any number of threads may use one, while none changes it. */
struct p11a_pkey {
    atomic_uint references;
    const struct p11a_kind *kind;
    struct p11a_host_key *inner; /* only the public half of a named key */
    struct p11a_key *named;      /* NULL for a transparent key */
    /* Made at first use, so that ephemeral keys cost nothing and public work sends no secret. */
    _Atomic(struct p11a_key *) remote_private, remote_public;
    _Atomic(struct p11a_host_key *) unpadder; /* an RSA key's, made at its first decryption */
};

/* Takes over inner, even when it fails with NULL. The caller frees the result. */
struct p11a_pkey *p11a_pkey_wrap(const struct p11a_kind *kind, struct p11a_host_key *inner);

/* Opens a named key, or says on stderr why not and returns NULL. The caller frees it. */
struct p11a_pkey *p11a_pkey_open(const struct p11a_host *host, const char *name);

/* These take NULL. */
struct p11a_pkey *p11a_pkey_ref(struct p11a_pkey *key);
void p11a_pkey_free(struct p11a_pkey *key);

/* Points *slot at key, unless key is NULL, which OpenSSL passes to keep the last one. */
void p11a_pkey_hold(struct p11a_pkey **slot, struct p11a_pkey *key);

/* Call this after a change to inner, with the key used by no other thread. */
void p11a_pkey_changed(struct p11a_pkey *key);

/* Gives OpenSSL the selected parts, but never a named key's private ones. */
int p11a_pkey_export(struct p11a_pkey *key, int selection, OSSL_CALLBACK *callback, void *argument);

/* An integer parameter of the key, such as "bits", or 0. */
int p11a_pkey_int(const struct p11a_pkey *key, const char *name);

/* Writes a big-endian parameter of the key, without leading zeros. Returns its length, or 0 if it has none. */
size_t p11a_pkey_number(const struct p11a_pkey *key, const char *name, uint8_t number[P11A_MAX_MODULUS]);

enum { P11A_MAX_POINT = 1 + P11A_MAX_PAIR };

/* Writes an EC key's point, uncompressed. Returns its length, or 0 if it has none. */
size_t p11a_pkey_point(const struct p11a_pkey *key, uint8_t point[P11A_MAX_POINT]);

/* Whether this work on this key is meant for the daemon. */
bool p11a_pkey_offloads(const struct p11a_pkey *key, enum p11a_verb verb);

/* p11a_ossl_operate for offloaded work, with its rules for an ASYNC job. */
bool p11a_pkey_operate(struct p11a_pkey *key, const struct p11a_request *request, struct p11a_result *result,
                       struct p11a_error *error);

/*
 * Whether, after this failure, the host is to do the work. That includes work that
 * the daemon rejected, so that the program gets OpenSSL's own error for it.
 */
bool p11a_pkey_is_left_to_host(const struct p11a_pkey *key, enum p11a_verb verb, const struct p11a_error *error);

/* Raises the error for an attempt to read a named key's private half, and returns false. */
bool p11a_pkey_withhold(const struct p11a_pkey *key);

/* p11a_ossl_decline, but always a failure for a named key's private work. */
bool p11a_pkey_decline(const struct p11a_pkey *key, enum p11a_verb verb, const char *why, struct p11a_error *error);

/*
 * Decoders and stores hand OpenSSL a key as the address of a pointer to it, which
 * is good until the callback returns. These make and follow such an object.
 */
bool p11a_pkey_offer(struct p11a_pkey *key, OSSL_CALLBACK *callback, void *argument);
struct p11a_pkey *p11a_pkey_load(struct p11a_pkey *const *object, size_t size);
int p11a_pkey_export_object(void *context, struct p11a_pkey *const *object, size_t size, OSSL_CALLBACK *callback,
                            void *argument);

/* Between the daemon's parts and the default provider's keys; in parts.c. */

/* NULL for a key that is no pair to OpenSSL, or that cannot be named. This OpenSSL may still lack the kind. */
const struct p11a_kind *p11a_kind_of(const struct p11a_key_parts *parts);

/* Fills an empty key from public parts. */
bool p11a_parts_import(const struct p11a_kind *kind, struct p11a_host_key *inner, const struct p11a_key_parts *parts);

/* Makes a transparent key. P11A_ERR_UNSUPPORTED leaves in error a clause that says why not. */
bool p11a_parts_export(const struct p11a_pkey *key, bool with_private, struct p11a_key **remote,
                       struct p11a_error *error);

#endif
