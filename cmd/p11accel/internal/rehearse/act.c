#define OPENSSL_SUPPRESS_DEPRECATED /* proxies still use ENGINEs */

#include "act.h"

#include <string.h>

#include <openssl/conf.h>
#include <openssl/pem.h>
#include <openssl/provider.h>
#include <openssl/rsa.h>
#include <openssl/store.h>
#include <openssl/ui.h>
#ifndef OPENSSL_NO_ENGINE
#include <openssl/engine.h>

/* Weak, so that the program also starts with a libcrypto that was built without them. */
#pragma weak ENGINE_by_id
#pragma weak ENGINE_init
#pragma weak ENGINE_load_private_key
#pragma weak ENGINE_set_default
#endif

static const char id[] = "p11accel";

bool p11accel_rehearse_configure(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CRYPTO_STRINGS | OPENSSL_INIT_ENGINE_DYNAMIC, NULL);
    OPENSSL_load_builtin_modules();
    const unsigned long flags =
        CONF_MFLAGS_DEFAULT_SECTION | CONF_MFLAGS_IGNORE_MISSING_FILE | CONF_MFLAGS_IGNORE_RETURN_CODES;
    return CONF_modules_load_file(NULL, NULL, flags) > 0;
}

bool p11accel_rehearse_provider(const char *folder, const char *name)
{
    if (*folder && !OSSL_PROVIDER_set_default_search_path(NULL, folder))
        return false;
    return OSSL_PROVIDER_load(NULL, name) != NULL;
}

/* A configuration may list the provider under any name, so its own is asked for. */
static int is_another(OSSL_PROVIDER *provider, void *unused)
{
    const char *name = "";
    OSSL_PARAM asked[] = {OSSL_PARAM_utf8_ptr("name", &name, 0), OSSL_PARAM_END};
    return !OSSL_PROVIDER_get_params(provider, asked) || strncmp(name, id, sizeof id - 1) != 0;
}

bool p11accel_rehearse_has_provider(void)
{
    return OSSL_PROVIDER_available(NULL, id) || !OSSL_PROVIDER_do_all(NULL, is_another, NULL);
}

static ENGINE *our_engine(void)
{
#ifndef OPENSSL_NO_ENGINE
    if (ENGINE_by_id) {
        ENGINE *engine = ENGINE_by_id(id);
        return engine && ENGINE_init(engine) ? engine : NULL;
    }
#endif
    ERR_raise_data(ERR_LIB_USER, ERR_R_UNSUPPORTED, "this OpenSSL has no ENGINEs");
    return NULL;
}

bool p11accel_rehearse_engine(void)
{
    ENGINE *engine = our_engine();
#ifndef OPENSSL_NO_ENGINE
    if (engine)
        return ENGINE_set_default(engine, ENGINE_METHOD_ALL);
#endif
    return engine != NULL;
}

EVP_PKEY *p11accel_rehearse_engine_key(const char *name)
{
    if (!our_engine())
        return NULL;
#ifndef OPENSSL_NO_ENGINE
    return ENGINE_load_private_key(our_engine(), name, NULL, NULL);
#else
    return NULL;
#endif
}

static int no_passphrase(char *buffer, int size, int writing, void *unused)
{
    return -1;
}

EVP_PKEY *p11accel_rehearse_file_key(const char *path)
{
    BIO *file = BIO_new_file(path, "r");
    EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, NULL, no_passphrase, NULL) : NULL;
    BIO_free(file);
    return key;
}

EVP_PKEY *p11accel_rehearse_stored_key(const char *uri)
{
    EVP_PKEY *key = NULL;
    OSSL_STORE_CTX *store = OSSL_STORE_open(uri, UI_null(), NULL, NULL, NULL);
    while (store && !key && !OSSL_STORE_eof(store)) {
        OSSL_STORE_INFO *found = OSSL_STORE_load(store);
        if (!found)
            break;
        if (OSSL_STORE_INFO_get_type(found) == OSSL_STORE_INFO_PKEY)
            key = OSSL_STORE_INFO_get1_PKEY(found);
        OSSL_STORE_INFO_free(found);
    }
    OSSL_STORE_close(store);
    return key;
}

X509 *p11accel_rehearse_certificate(const char *path)
{
    BIO *file = BIO_new_file(path, "r");
    X509 *certificate = file ? PEM_read_bio_X509_AUX(file, NULL, no_passphrase, NULL) : NULL;
    BIO_free(file);
    return certificate;
}

/* NULL leaves the choice to the key: Ed25519 and ML-DSA take none, and RSA-PSS may be bound to one. */
static const char *digest_for(EVP_PKEY *key)
{
    if (!EVP_PKEY_is_a(key, "EC"))
        return NULL;
    const int bits = EVP_PKEY_get_bits(key);
    return bits > 384 ? "SHA512" : bits > 256 ? "SHA384" : "SHA256";
}

static bool pad(EVP_PKEY *key, EVP_PKEY_CTX *operation)
{
    return !EVP_PKEY_is_a(key, "RSA") || (EVP_PKEY_CTX_set_rsa_padding(operation, RSA_PKCS1_PSS_PADDING) > 0 &&
                                          EVP_PKEY_CTX_set_rsa_pss_saltlen(operation, RSA_PSS_SALTLEN_DIGEST) > 0);
}

bool p11accel_rehearse_sign(EVP_PKEY *key, X509 *certificate)
{
    static const unsigned char message[] = "p11accel is trying this key. This message means nothing else.";
    unsigned char signature[8192];
    size_t size = sizeof signature;
    EVP_PKEY *public_key = certificate ? X509_get0_pubkey(certificate) : key;
    EVP_MD_CTX *signing = EVP_MD_CTX_new(), *verifying = EVP_MD_CTX_new();
    EVP_PKEY_CTX *operation = NULL;
    const bool sound =
        signing && verifying && public_key &&
        EVP_DigestSignInit_ex(signing, &operation, digest_for(key), NULL, NULL, key, NULL) > 0 && pad(key, operation) &&
        EVP_DigestSign(signing, signature, &size, message, sizeof message) > 0 &&
        EVP_DigestVerifyInit_ex(verifying, &operation, digest_for(key), NULL, NULL, public_key, NULL) > 0 &&
        pad(key, operation) && EVP_DigestVerify(verifying, signature, size, message, sizeof message) > 0;
    EVP_MD_CTX_free(signing);
    EVP_MD_CTX_free(verifying);
    return sound;
}

bool p11accel_rehearse_is_foreign(unsigned long error)
{
    return !ERR_SYSTEM_ERROR(error) && ERR_GET_LIB(error) >= ERR_LIB_USER;
}
