/* An ENGINE. It is never made a default, so it gets only the work that is given to it by name. */
#include "engine.h"

#include <openssl/provider.h>
#include <openssl/ui.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static bool no_engines(void)
{
    return p11o_fail("this host's OpenSSL has no ENGINE support; use the vendor's provider");
}

#ifndef P11O_ENGINES

bool p11o_open_engine(struct p11o_call *call)
{
    return no_engines();
}

#else

ENGINE *p11o_engine;

/* A library context with no algorithms. OpenSSL's own ECDSA draws its nonce from
 * the key's context, so it cannot sign with a key in this one. A device can. */
static OSSL_LIB_CTX *barren;
/* For the RSA keys of an ENGINE that has only an EVP_PKEY_METHOD, so that they can be watched too. */
static RSA_METHOD *plain_rsa;

static bool is_listed(int nid, const int *nids, int count)
{
    for (int i = 0; i < count; i++)
        if (nids[i] == nid)
            return true;
    return false;
}

const EVP_PKEY_METHOD *p11o_pkey_method(int type)
{
    ENGINE_PKEY_METHS_PTR find = ENGINE_get_pkey_meths(p11o_engine);
    EVP_PKEY_METHOD *method = NULL;
    const int *nids = NULL;
    int count = find ? find(p11o_engine, NULL, &nids, 0) : 0;

    return is_listed(type, nids, count) && find(p11o_engine, &method, NULL, type) ? method : NULL;
}

/* Returns NULL for a number that the key lacks, and notes any other in *ok. */
static BIGNUM *copy(const struct p11o_numbers *numbers, int place, bool *ok)
{
    BIGNUM *twin = numbers->at[place] ? BN_dup(numbers->at[place]) : NULL;

    if (twin && BN_get_flags(numbers->at[place], BN_FLG_CONSTTIME))
        BN_set_flags(twin, BN_FLG_CONSTTIME);
    *ok &= twin || !numbers->at[place];
    return twin;
}

static bool import_rsa(EVP_PKEY *key, const struct p11o_numbers *n)
{
    bool has_method = ENGINE_get_RSA(p11o_engine), copied = true;
    RSA *rsa = RSA_new_method(has_method ? p11o_engine : NULL);
    bool ok = rsa && (has_method || RSA_set_method(rsa, plain_rsa)) &&
              RSA_set0_key(rsa, copy(n, P11O_N, &copied), copy(n, P11O_E, &copied), copy(n, P11O_D, &copied)) &&
              (!n->at[P11O_D] || (RSA_set0_factors(rsa, copy(n, P11O_P, &copied), copy(n, P11O_Q, &copied)) &&
                                  RSA_set0_crt_params(rsa, copy(n, P11O_DP, &copied), copy(n, P11O_DQ, &copied), copy(n, P11O_QINV, &copied)))) &&
              copied && EVP_PKEY_set1_RSA(key, rsa);

    RSA_free(rsa);
    return ok;
}

static bool import_ec(EVP_PKEY *key, const struct p11o_numbers *n)
{
    const EC_KEY_METHOD *method = ENGINE_get_EC(p11o_engine);
    EC_KEY *ec = n->starved ? EC_KEY_new_ex(barren, NULL) : EC_KEY_new_method(method ? p11o_engine : NULL);
    EC_GROUP *group = EC_GROUP_new_by_curve_name(n->curve);
    bool ok = ec && group && (!n->starved || !method || EC_KEY_set_method(ec, method)) && EC_KEY_set_group(ec, group) &&
              (!n->at[P11O_X] || EC_KEY_set_private_key(ec, n->at[P11O_X]));
    EC_POINT *point = ok ? EC_POINT_new(group) : NULL;

    ok = point && EC_POINT_oct2point(group, point, n->point.at, n->point.size, NULL) && EC_KEY_set_public_key(ec, point) &&
         EVP_PKEY_set1_EC_KEY(key, ec);
    EC_POINT_free(point);
    EC_GROUP_free(group);
    EC_KEY_free(ec);
    return ok;
}

static bool import_dsa(EVP_PKEY *key, const struct p11o_numbers *n)
{
    bool copied = true;
    DSA *dsa = DSA_new_method(ENGINE_get_DSA(p11o_engine) ? p11o_engine : NULL);
    bool ok = dsa && DSA_set0_pqg(dsa, copy(n, P11O_P, &copied), copy(n, P11O_Q, &copied), copy(n, P11O_G, &copied)) &&
              DSA_set0_key(dsa, copy(n, P11O_Y, &copied), copy(n, P11O_X, &copied)) && copied && EVP_PKEY_set1_DSA(key, dsa);

    DSA_free(dsa);
    return ok;
}

static bool import_dh(EVP_PKEY *key, const struct p11o_numbers *n)
{
    bool copied = true;
    DH *dh = DH_new_method(ENGINE_get_DH(p11o_engine) ? p11o_engine : NULL);
    /* EVP_PKEY_set1_DH would call a named group DHX, which no ENGINE lists. */
    bool ok = dh && DH_set0_pqg(dh, copy(n, P11O_P, &copied), NULL, copy(n, P11O_G, &copied)) &&
              DH_set0_key(dh, copy(n, P11O_Y, &copied), copy(n, P11O_X, &copied)) && copied && EVP_PKEY_assign(key, EVP_PKEY_DH, dh);

    if (!ok)
        DH_free(dh);
    return ok;
}

static EVP_PKEY *watched(EVP_PKEY *key)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    p11o_watch_methods(key);
    pthread_mutex_unlock(&lock);
    return key;
}

static EVP_PKEY *import(const struct p11o_numbers *n)
{
    EVP_PKEY *key = EVP_PKEY_new();

    if (key && (n->type == EVP_PKEY_RSA ? import_rsa : n->type == EVP_PKEY_EC ? import_ec : n->type == EVP_PKEY_DSA ? import_dsa : import_dh)(key, n))
        return watched(key);
    EVP_PKEY_free(key);
    return NULL;
}

static EVP_PKEY *open_key(const char *name)
{
    EVP_PKEY *key = ENGINE_load_private_key(p11o_engine, name, (UI_METHOD *)UI_get_default_method(), NULL);

    if (key && EVP_PKEY_get0_provider(key)) {
        p11o_fail("the ENGINE left it to OpenSSL's own code; name a plain key with `file`");
        EVP_PKEY_free(key);
        return NULL;
    }
    return key ? watched(key) : NULL;
}

static EVP_PKEY_CTX *context(EVP_PKEY *key, enum p11o_step step)
{
    if (!p11o_engine_implements(key, step)) {
        p11o_absent();
        return NULL;
    }
    /* Without an EVP_PKEY_METHOD of the ENGINE's, OpenSSL's own calls the key's method. */
    return EVP_PKEY_CTX_new(key, p11o_pkey_method(EVP_PKEY_get_base_id(key)) ? p11o_engine : NULL);
}

static bool choose_cipher(EVP_CIPHER_CTX *ctx, int nid, bool encrypt)
{
    ENGINE_CIPHERS_PTR find = ENGINE_get_ciphers(p11o_engine);
    const EVP_CIPHER *cipher = NULL;
    const int *nids = NULL;
    int count = find ? find(p11o_engine, NULL, &nids, 0) : 0;

    if (!is_listed(nid, nids, count) || !find(p11o_engine, &cipher, NULL, nid) || !cipher ||
        !p11o_foreign((uintptr_t)EVP_CIPHER_meth_get_do_cipher(cipher)))
        return p11o_absent();
    return EVP_CipherInit_ex(ctx, cipher, p11o_engine, NULL, NULL, encrypt);
}

static bool start_digest(struct p11o_state *state, int hash)
{
    ENGINE_DIGESTS_PTR find = ENGINE_get_digests(p11o_engine);
    const EVP_MD *digest = NULL;
    const int *nids = NULL;
    int count = find ? find(p11o_engine, NULL, &nids, 0) : 0;

    if (!is_listed(hash, nids, count) || !find(p11o_engine, &digest, NULL, hash) || !digest ||
        !p11o_foreign((uintptr_t)EVP_MD_meth_get_update(digest)))
        return p11o_absent();
    return (state->digest = EVP_MD_CTX_new()) && EVP_DigestInit_ex(state->digest, digest, p11o_engine);
}

static bool start_hmac(struct p11o_state *state, int hash, struct p11o_bytes secret)
{
    const EVP_PKEY_METHOD *method = p11o_pkey_method(EVP_PKEY_HMAC);
    int (*finish)(EVP_PKEY_CTX *, unsigned char *, size_t *, EVP_MD_CTX *) = NULL;

    if (method)
        EVP_PKEY_meth_get_signctx(method, NULL, &finish);
    if (!p11o_foreign((uintptr_t)finish))
        return p11o_absent();
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_HMAC, NULL, secret.size ? secret.at : (const uint8_t *)"", secret.size);
    bool ok = key && (state->digest = EVP_MD_CTX_new()) &&
              EVP_DigestSignInit(state->digest, NULL, EVP_get_digestbynid(hash), p11o_engine, key) > 0;
    if (ok) /* or finishing would copy the state first */
        EVP_MD_CTX_set_flags(state->digest, EVP_MD_CTX_FLAG_FINALISE);
    state->signs = true;
    EVP_PKEY_free(key);
    return ok;
}

static bool random_bytes(uint8_t *out, size_t size)
{
    const RAND_METHOD *method = ENGINE_get_RAND(p11o_engine);

    /* One that is built in, as rdrand is, lives in libcrypto and is still not OpenSSL's generator. */
    if (!method || !method->bytes || method->bytes == RAND_OpenSSL()->bytes)
        return p11o_absent();
    return method->bytes(out, (int)size) > 0;
}

static bool takes_no_value(const char *command)
{
    int number = ENGINE_ctrl(p11o_engine, ENGINE_CTRL_GET_CMD_FROM_NAME, 0, (void *)command, NULL);

    return number > 0 && (ENGINE_ctrl(p11o_engine, ENGINE_CTRL_GET_CMD_FLAGS, number, NULL, NULL) & ENGINE_CMD_FLAG_NO_INPUT);
}

/* As in openssl.cnf, the ENGINE starts after the last option, or at one named init. */
static bool start(struct p11o_bytes options)
{
    bool started = false;

    for (size_t at = 0; at < options.size;) {
        const char *name = (const char *)options.at + at, *value = name + strlen(name) + 1;
        at += strlen(name) + strlen(value) + 2;
        if (strcmp(name, "init") == 0) {
            if (!(started = ENGINE_init(p11o_engine)))
                return p11o_fail("it did not start");
            continue;
        }
        bool bare = takes_no_value(name) && (!*value || strcmp(value, "true") == 0 || strcmp(value, "EMPTY") == 0);
        if (!ENGINE_ctrl_cmd_string(p11o_engine, name, bare ? NULL : value, 0))
            return p11o_fail("it refused the option %s", name);
    }
    return started || ENGINE_init(p11o_engine) || p11o_fail("it did not start");
}

/* An ENGINE that marks keys as its own takes an index for that. So does this, to see the gap. */
static int next_indexes(void)
{
    return RSA_get_ex_new_index(0, NULL, NULL, NULL, NULL) + EC_KEY_get_ex_new_index(0, NULL, NULL, NULL, NULL);
}

static ENGINE *find(const char *name)
{
    if (!strchr(name, '/'))
        return ENGINE_by_id(name);
    ENGINE *dynamic = ENGINE_by_id("dynamic");
    return dynamic && ENGINE_ctrl_cmd_string(dynamic, "SO_PATH", name, 0) && ENGINE_ctrl_cmd_string(dynamic, "LOAD", NULL, 0) ? dynamic : NULL;
}

/* OpenSSL keeps the ENGINE's own strings, so they tell which file it came from. */
static void describe(void)
{
    const char *id = ENGINE_get_id(p11o_engine), *name = ENGINE_get_name(p11o_engine);

    snprintf(p11o_module.id, sizeof p11o_module.id, "%s", id ? id : "");
    snprintf(p11o_module.name, sizeof p11o_module.name, "%s", name ? name : "");
    p11o_note_file((uintptr_t)name);
    p11o_note_file((uintptr_t)id);
    p11o_module.holds_keys = ENGINE_get_load_privkey_function(p11o_engine) != NULL;
}

bool p11o_open_engine(struct p11o_call *call)
{
    static const struct p11o_backend backend = {import, open_key, context, choose_cipher, start_digest, start_hmac, random_bytes,
                                                NULL, NULL};

    if (!ENGINE_by_id)
        return no_engines();
    int before = next_indexes();
    if (!(barren = OSSL_LIB_CTX_new()) || !OSSL_PROVIDER_load(barren, "null") || !(plain_rsa = RSA_meth_dup(RSA_PKCS1_OpenSSL())) ||
        !(p11o_engine = find((const char *)call->name.at)))
        return false;
    describe();
    if (!start(call->in))
        return false;
    /* OpenSSL 3 has no HMAC key that an ENGINE could read, so one that does HMAC brings its own type. */
    if (p11o_pkey_method(EVP_PKEY_HMAC))
        ENGINE_register_pkey_asn1_meths(p11o_engine);
    p11o_module.marks_keys = next_indexes() > before + 2;
    p11o_backend = &backend;
    return true;
}

#endif
