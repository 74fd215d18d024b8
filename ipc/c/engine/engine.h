/*
 * The OpenSSL ENGINE. Start at engine.c; each other file is one kind of method.
 *
 * Methods are made once and live as long as the process, since keys and contexts
 * may outlive an ENGINE. Each asks p11a_ossl_offloads on every call, and otherwise
 * runs the host's own code. Functions here are thread-safe unless they say not.
 */
#ifndef P11A_ENGINE_H
#define P11A_ENGINE_H

#include "ossl/bulk.h"

#include <openssl/engine.h>

/* Puts error's message on OpenSSL's error queue, and returns false. */
bool p11a_raise(const struct p11a_error *error);
bool p11a_raise_no_memory(void);

/* Each of these runs once, before any other function of its file. */
bool p11a_errors_setup(void);
bool p11a_keys_setup(void);
bool p11a_rsa_setup(void);
bool p11a_padded_setup(void);
bool p11a_ec_setup(void);
bool p11a_dsa_setup(void);
bool p11a_dh_setup(void);
bool p11a_ciphers_setup(void);
bool p11a_digests_setup(void);
bool p11a_hmac_setup(void);

extern RSA_METHOD *p11a_rsa_method;
extern EC_KEY_METHOD *p11a_ec_method;
extern DSA_METHOD *p11a_dsa_method;
extern DH_METHOD *p11a_dh_method;
extern const RAND_METHOD p11a_rand_method;
extern EVP_PKEY_METHOD *p11a_padded_method, *p11a_hmac_method;

/* These return NULL when out of memory. The caller frees the result. */
EVP_PKEY_METHOD *p11a_padded_method_new(void);
EVP_PKEY_ASN1_METHOD *p11a_hmac_key_method_new(void);

/* The method to answer a look-up of the HMAC key type with, given the one that an ENGINE registered. */
EVP_PKEY_ASN1_METHOD *p11a_hmac_key_method(EVP_PKEY_ASN1_METHOD *registered);

/* Records, during setup, that the ENGINE has a method for a cipher or digest. */
void p11a_set_nid(enum p11a_algorithm algorithm, int nid);

/* The NID of such a cipher or digest, else NID_undef; and the reverse, else 0. */
int p11a_nid(enum p11a_algorithm algorithm);
enum p11a_algorithm p11a_algorithm_of(int nid);

/* Any cipher or digest that the host has, ours or not, for callers that name the ENGINE. Else NULL. */
const EVP_CIPHER *p11a_cipher_method(int nid);
const EVP_MD *p11a_digest_method(int nid);

/* ENGINE_load_private_key and ENGINE_load_public_key, for a key's name. The caller frees the result. */
EVP_PKEY *p11a_load_private_key(ENGINE *engine, const char *name);
EVP_PKEY *p11a_load_public_key(const char *name);

/* One RSA operation. It fails as p11a_key_operate does. */
bool p11a_rsa_operate(RSA *rsa, const struct p11a_request *request, struct p11a_result *result,
                      struct p11a_error *error);

/* Whether rsa's decryptions are sent raw, for the host to unpad. */
bool p11a_rsa_unpads_on_host(RSA *rsa);

/* While set, this thread's RSA_METHOD calls go straight to the host. */
extern _Thread_local bool p11a_rsa_on_host;

#endif
