/*
 * The host: OpenSSL's default provider, which does whatever the daemon does not.
 *
 * Once a property query prefers p11accel, OpenSSL brings it all work on a type of
 * key, not only the work that is offloaded. Each of our objects therefore wraps
 * one of the default provider's, which takes every parameter and raises every
 * error that the program would have had without us. mirror.h builds the tables.
 *
 * Keys and their operations use the program's own default provider, and so its
 * digests, policy and random numbers. Ciphers, digests and random bytes fall back
 * on a private one, which cannot lead back to us.
 *
 * All of this is thread-safe.
 */
#ifndef P11A_PROVIDER_HOST_H
#define P11A_PROVIDER_HOST_H

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/params.h>

#include "newer.h"
#include "ossl/offload.h"
#include "raise.h"

/* A function here that takes no error has raised one, if there is any to raise, when it fails. */

/* The default provider's own objects: its context, a key, and an operation in progress. */
struct p11a_host_context;
struct p11a_host_key;
struct p11a_host_operation;

/* One default provider. OpenSSL hands it to our functions as their provider context. */
struct p11a_host {
    OSSL_LIB_CTX *library;
    OSSL_PROVIDER *provider;
    struct p11a_host_context *context;
};

#define P11A_PROPERTIES "provider=p11accel,p11accel.offload=yes"

/* One row of a dispatch table. */
#define P11A_FUNCTION(ID, function) {OSSL_FUNC_##ID, (void (*)(void))(function)}

/* The typed function in one of the default provider's algorithms, or NULL. */
#define P11A_HOST(algorithm, name, ID) OSSL_FUNC_##name(p11a_host_function(algorithm, OSSL_FUNC_##ID))

/* Comes first. Returns the program's library context, or false if another copy of libcrypto owns it. */
bool p11a_host_start(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core, OSSL_LIB_CTX **program);

/* Finds the default provider among those that the program has loaded. It lasts as long as their context. */
bool p11a_host_find(OSSL_LIB_CTX *program, struct p11a_host *host);

/* The private one, made at first use. It lasts as long as the process. Its provider is NULL if it failed to load. */
const struct p11a_host *p11a_private_host(void);

/* The default provider's algorithms, once either function above has found it. The list ends in an empty row. */
const OSSL_ALGORITHM *p11a_host_algorithms(int operation);

/* Finds one of them by any of its names, or returns NULL. */
const OSSL_ALGORITHM *p11a_host_algorithm(int operation, const char *name);
bool p11a_host_is_a(const OSSL_ALGORITHM *algorithm, const char *name);

/* The row with this id, or the table's empty last row. */
const OSSL_DISPATCH *p11a_host_function(const OSSL_ALGORITHM *algorithm, int id);
const OSSL_DISPATCH *p11a_find_function(const OSSL_DISPATCH *table, int id);

/* Starts the private version of a cipher, with no key or padding. NULL on failure. The caller frees it. */
EVP_CIPHER_CTX *p11a_host_cipher(enum p11a_algorithm algorithm, bool encrypt);

#endif
