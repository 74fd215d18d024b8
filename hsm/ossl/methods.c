/* Telling an ENGINE's own work from OpenSSL's.
 *
 * Most ENGINEs start from a copy of OpenSSL's method table, so an entry counts
 * only if it points into the module. Even then it may hand the key back to
 * OpenSSL's function. That function takes its exponentiation from the same
 * table, so we put ours there, which notes the call and goes on. */
#include "engine.h"

#ifdef P11O_ENGINES

#define OWN(function) p11o_foreign((uintptr_t)(function))

static void note_passed_on(void)
{
    if (p11o_current)
        p11o_current->passed_on = true;
}

static int watched_crt(BIGNUM *result, const BIGNUM *base, RSA *rsa, BN_CTX *ctx)
{
    /* With an exponentiation of its own, the ENGINE still does the work. */
    if (!OWN(RSA_meth_get_bn_mod_exp(RSA_get_method(rsa))))
        note_passed_on();
    return RSA_meth_get_mod_exp(RSA_PKCS1_OpenSSL())(result, base, rsa, ctx);
}

static int watched_power(BIGNUM *result, const BIGNUM *base, const BIGNUM *exponent, const BIGNUM *modulus, BN_CTX *ctx, BN_MONT_CTX *mont)
{
    /* Blinding and checking a private operation use the public exponent, which is short. */
    if (BN_get_flags(exponent, BN_FLG_CONSTTIME) || BN_num_bits(exponent) > 64 || (p11o_current && p11o_current->step == P11O_ENCRYPT))
        note_passed_on();
    return BN_mod_exp_mont(result, base, exponent, modulus, ctx, mont);
}

static int watched_dsa_power(DSA *dsa, BIGNUM *result, const BIGNUM *base, const BIGNUM *exponent, const BIGNUM *modulus, BN_CTX *ctx,
                             BN_MONT_CTX *mont)
{
    return watched_power(result, base, exponent, modulus, ctx, mont);
}

static int watched_dh_power(const DH *dh, BIGNUM *result, const BIGNUM *base, const BIGNUM *exponent, const BIGNUM *modulus, BN_CTX *ctx,
                            BN_MONT_CTX *mont)
{
    return watched_power(result, base, exponent, modulus, ctx, mont);
}

/* The tables are opaque, so all but OpenSSL's own are on the heap, and can be written. */
void p11o_watch_methods(EVP_PKEY *key)
{
    int type = EVP_PKEY_get_base_id(key);

    if (type == EVP_PKEY_RSA) {
        RSA_METHOD *table = (RSA_METHOD *)RSA_get_method(EVP_PKEY_get0_RSA(key));
        if (table == RSA_PKCS1_OpenSSL())
            return;
        if (!OWN(RSA_meth_get_mod_exp(table)))
            RSA_meth_set_mod_exp(table, watched_crt);
        if (!OWN(RSA_meth_get_bn_mod_exp(table)))
            RSA_meth_set_bn_mod_exp(table, watched_power);
    } else if (type == EVP_PKEY_DSA) {
        DSA_METHOD *table = (DSA_METHOD *)DSA_get_method((DSA *)EVP_PKEY_get0_DSA(key));
        if (table != DSA_OpenSSL() && !OWN(DSA_meth_get_bn_mod_exp(table)))
            DSA_meth_set_bn_mod_exp(table, watched_dsa_power);
    } else if (type == EVP_PKEY_DH) {
        DH_METHOD *table = (DH_METHOD *)ENGINE_get_DH(p11o_engine);
        if (table && table != DH_OpenSSL() && !OWN(DH_meth_get_bn_mod_exp(table)))
            DH_meth_set_bn_mod_exp(table, watched_dh_power);
    }
}

static bool own_rsa(const RSA_METHOD *table, enum p11o_step step)
{
    if (OWN(RSA_meth_get_bn_mod_exp(table)))
        return true;
    if (step == P11O_ENCRYPT)
        return OWN(RSA_meth_get_pub_enc(table));
    return OWN(RSA_meth_get_mod_exp(table)) || (step == P11O_SIGN ? OWN(RSA_meth_get_priv_enc(table)) || OWN(RSA_meth_get_sign(table))
                                                                  : OWN(RSA_meth_get_priv_dec(table)));
}

static bool own_ec(const EC_KEY_METHOD *table, enum p11o_step step)
{
    int (*sign)(int, const unsigned char *, int, unsigned char *, unsigned int *, const BIGNUM *, const BIGNUM *, EC_KEY *);
    ECDSA_SIG *(*sign_sig)(const unsigned char *, int, const BIGNUM *, const BIGNUM *, EC_KEY *);
    int (*verify)(int, const unsigned char *, int, const unsigned char *, int, EC_KEY *);
    int (*verify_sig)(const unsigned char *, int, const ECDSA_SIG *, EC_KEY *);
    int (*agree)(unsigned char **, size_t *, const EC_POINT *, const EC_KEY *);

    EC_KEY_METHOD_get_compute_key(table, &agree);
    if (step == P11O_DERIVE)
        return OWN(agree);
    EC_KEY_METHOD_get_sign(table, &sign, NULL, &sign_sig);
    EC_KEY_METHOD_get_verify(table, &verify, &verify_sig);
    return step == P11O_SIGN ? OWN(sign) || OWN(sign_sig) : OWN(verify) || OWN(verify_sig);
}

static bool own_dsa(const DSA_METHOD *table, enum p11o_step step)
{
    return step == P11O_SIGN ? OWN(DSA_meth_get_sign(table)) || OWN(DSA_meth_get_bn_mod_exp(table))
                             : OWN(DSA_meth_get_verify(table)) || OWN(DSA_meth_get_mod_exp(table));
}

static bool own_dh(const DH_METHOD *table)
{
    return table && (OWN(DH_meth_get_compute_key(table)) || OWN(DH_meth_get_bn_mod_exp(table)));
}

static bool own_pkey(const EVP_PKEY_METHOD *table, enum p11o_step step)
{
    int (*transform)(EVP_PKEY_CTX *, unsigned char *, size_t *, const unsigned char *, size_t) = NULL;
    int (*verify)(EVP_PKEY_CTX *, const unsigned char *, size_t, const unsigned char *, size_t) = NULL;
    int (*derive)(EVP_PKEY_CTX *, unsigned char *, size_t *) = NULL;

    if (!table)
        return false;
    if (step == P11O_SIGN)
        EVP_PKEY_meth_get_sign(table, NULL, &transform);
    else if (step == P11O_ENCRYPT)
        EVP_PKEY_meth_get_encrypt(table, NULL, &transform);
    else if (step == P11O_DECRYPT)
        EVP_PKEY_meth_get_decrypt(table, NULL, &transform);
    else if (step == P11O_VERIFY)
        EVP_PKEY_meth_get_verify(table, NULL, &verify);
    else
        EVP_PKEY_meth_get_derive(table, NULL, &derive);
    return OWN(transform) || OWN(verify) || OWN(derive);
}

bool p11o_engine_implements(EVP_PKEY *key, enum p11o_step step)
{
    int type = EVP_PKEY_get_base_id(key);

    if (own_pkey(p11o_pkey_method(type), step))
        return true;
    switch (type) {
    case EVP_PKEY_RSA:
        return own_rsa(RSA_get_method(EVP_PKEY_get0_RSA(key)), step);
    case EVP_PKEY_EC:
        return own_ec(EC_KEY_get_method(EVP_PKEY_get0_EC_KEY(key)), step);
    case EVP_PKEY_DSA:
        return own_dsa(DSA_get_method((DSA *)EVP_PKEY_get0_DSA(key)), step);
    }
    return type == EVP_PKEY_DH && own_dh(ENGINE_get_DH(p11o_engine));
}

#endif
