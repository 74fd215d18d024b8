/* A proxy's calls to OpenSSL. On failure each leaves its reasons in the thread's error queue.
 * The caller owns what is returned. They are for one thread of a short-lived process. */
#ifndef P11ACCEL_REHEARSE_H
#define P11ACCEL_REHEARSE_H

#include <stdbool.h>

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

/* Reads OPENSSL_CONF, or the system's file, as libssl does at a program's start. */
bool p11accel_rehearse_configure(void);
/* An empty folder is OpenSSL's own. */
bool p11accel_rehearse_provider(const char *folder, const char *name);
bool p11accel_rehearse_has_provider(void);
/* Makes our ENGINE the default for all that it offers. */
bool p11accel_rehearse_engine(void);

EVP_PKEY *p11accel_rehearse_file_key(const char *path);
EVP_PKEY *p11accel_rehearse_engine_key(const char *name);
EVP_PKEY *p11accel_rehearse_stored_key(const char *uri);
/* Returns a file's first certificate. */
X509 *p11accel_rehearse_certificate(const char *path);

/* Signs as TLS 1.3 does, and verifies with the certificate or, if that is NULL, with the key. */
bool p11accel_rehearse_sign(EVP_PKEY *key, X509 *certificate);

/* Whether an error is a provider's or an ENGINE's, and not OpenSSL's own. */
bool p11accel_rehearse_is_foreign(unsigned long error);

#endif
