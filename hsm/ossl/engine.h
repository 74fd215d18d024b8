/* What engine.c and methods.c share. P11O_ENGINES is unset if this OpenSSL's headers have no ENGINE. */
#ifndef P11O_ENGINE_H
#define P11O_ENGINE_H

#include "ossl.h"

#if !defined(OPENSSL_NO_ENGINE) && __has_include(<openssl/engine.h>)
#define P11O_ENGINES
#include <openssl/engine.h>

/* Weak, so that the daemon also starts with a libcrypto that was built without them. */
#pragma weak ENGINE_by_id
#pragma weak ENGINE_ctrl
#pragma weak ENGINE_ctrl_cmd_string
#pragma weak ENGINE_get_DH
#pragma weak ENGINE_get_DSA
#pragma weak ENGINE_get_EC
#pragma weak ENGINE_get_RAND
#pragma weak ENGINE_get_RSA
#pragma weak ENGINE_get_ciphers
#pragma weak ENGINE_get_digests
#pragma weak ENGINE_get_id
#pragma weak ENGINE_get_load_privkey_function
#pragma weak ENGINE_get_name
#pragma weak ENGINE_get_pkey_meths
#pragma weak ENGINE_init
#pragma weak ENGINE_load_private_key
#pragma weak ENGINE_register_pkey_asn1_meths

extern ENGINE *p11o_engine;

/* The ENGINE's EVP_PKEY_METHOD for a type of key, or NULL. */
const EVP_PKEY_METHOD *p11o_pkey_method(int type);

/* Makes a key's methods report when OpenSSL's own arithmetic runs. One thread at a time may call it. */
void p11o_watch_methods(EVP_PKEY *key);

/* Whether any part of this step with the key is the ENGINE's own code. */
bool p11o_engine_implements(EVP_PKEY *key, enum p11o_step step);

#endif
#endif
