/*
 * The host's own default provider, in a library context that is ours alone.
 *
 * Once a property query prefers p11accel, OpenSSL brings it all work on a type of
 * key, not only the work that is offloaded. Each of our objects therefore wraps
 * one of the default provider's, which parses the parameters and does whatever
 * the daemon does not. The private context cannot lead back to us, in whatever
 * order the host loaded its providers.
 *
 * All of this is thread-safe and lasts as long as the process.
 */
#ifndef P11A_PROVIDER_HOST_H
#define P11A_PROVIDER_HOST_H

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/params.h>

#include "ossl/offload.h"

/* A function here that takes no error has raised one, if there is any to raise, when it fails. */

/* The default provider's own objects: its context, a key, and an operation in progress. */
struct p11a_host_context;
struct p11a_host_key;
struct p11a_host_operation;

#define P11A_PROPERTIES "provider=p11accel,p11accel.offload=yes"

/* One row of a dispatch table. */
#define P11A_FUNCTION(ID, function) {OSSL_FUNC_##ID, (void (*)(void))(function)}

/* The typed function in one of the default provider's algorithms, or NULL. */
#define P11A_HOST(algorithm, name, ID) OSSL_FUNC_##name(p11a_host_function(algorithm, OSSL_FUNC_##ID))

/* Comes before the rest. Only the first call that succeeds does anything. */
bool p11a_host_start(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core);

OSSL_LIB_CTX *p11a_host_library(void);
OSSL_PROVIDER *p11a_host_provider(void);

/* What the default provider's functions take as their provider context. */
struct p11a_host_context *p11a_host_context(void);

/* Finds one of the default provider's algorithms by any of its names, or returns NULL. */
const OSSL_ALGORITHM *p11a_host_algorithm(int operation, const char *name);

/* The row with this id, or the table's empty last row. */
const OSSL_DISPATCH *p11a_host_function(const OSSL_ALGORITHM *algorithm, int id);

/* Starts the host's version of a cipher, with no key or padding. NULL on failure. The caller frees it. */
EVP_CIPHER_CTX *p11a_host_cipher(enum p11a_algorithm algorithm, bool encrypt);

/* The wire's number for a digest, or P11A_HASH_NONE. */
enum p11a_hash p11a_host_hash(const char *name);

/* Puts a message on the host's error queue and returns false. */
bool p11a_raise(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool p11a_raise_error(const struct p11a_error *error);

/* The same for a key that cannot be loaded, and on stderr too: HAProxy never prints the queue. */
bool p11a_raise_and_tell(const struct p11a_error *error);

#endif
