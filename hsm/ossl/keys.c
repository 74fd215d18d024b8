/* Key pairs: importing and opening them, and their operations. */
#include "ossl.h"

#include <openssl/dh.h>
#include <openssl/x509.h>

static bool read_number(struct p11o_numbers *numbers, int place, struct p11o_bytes part, bool secret)
{
    BIGNUM *n = numbers->at[place] = secret ? BN_secure_new() : BN_new();

    if (n && secret)
        BN_set_flags(n, BN_FLG_CONSTTIME);
    return n && BN_bin2bn(part.at, (int)part.size, n);
}

static bool derive_crt(struct p11o_numbers *numbers)
{
    const struct p11o_bytes zero = {0};
    BIGNUM **n = numbers->at;
    BN_CTX *ctx = BN_CTX_secure_new();
    bool ok = ctx && read_number(numbers, P11O_DP, zero, true) && read_number(numbers, P11O_DQ, zero, true) &&
              read_number(numbers, P11O_QINV, zero, true);
    BIGNUM *scratch = n[P11O_QINV];

    ok = ok && BN_sub(scratch, n[P11O_P], BN_value_one()) && BN_mod(n[P11O_DP], n[P11O_D], scratch, ctx) &&
         BN_sub(scratch, n[P11O_Q], BN_value_one()) && BN_mod(n[P11O_DQ], n[P11O_D], scratch, ctx) &&
         BN_mod_inverse(n[P11O_QINV], n[P11O_Q], n[P11O_P], ctx);
    BN_CTX_free(ctx);
    return ok;
}

/* Reads the call's parts as a key of this type. A DH key that is not private is a peer's. */
static bool read_numbers(struct p11o_numbers *n, const struct p11o_call *call)
{
    const struct p11o_bytes *part = call->parts;
    bool private = call->private_parts;

    switch (n->type) {
    case EVP_PKEY_RSA:
        return read_number(n, P11O_N, part[0], false) && read_number(n, P11O_E, part[1], false) &&
               (!private || (read_number(n, P11O_D, part[2], true) && read_number(n, P11O_P, part[3], true) &&
                             read_number(n, P11O_Q, part[4], true) && derive_crt(n)));
    case EVP_PKEY_EC:
        n->point = part[0];
        return !private || read_number(n, P11O_X, part[1], true);
    case EVP_PKEY_DSA:
        return read_number(n, P11O_P, part[0], false) && read_number(n, P11O_Q, part[1], false) &&
               read_number(n, P11O_G, part[2], false) && read_number(n, P11O_Y, part[3], false) &&
               (!private || read_number(n, P11O_X, part[4], true));
    case EVP_PKEY_DH:
        return read_number(n, P11O_P, part[0], false) && read_number(n, P11O_G, part[1], false) &&
               read_number(n, private ? P11O_X : P11O_Y, part[2], private);
    }
    return p11o_absent();
}

static EVP_PKEY *import(const struct p11o_call *call)
{
    struct p11o_numbers numbers = {.type = call->type, .curve = call->nid, .starved = call->starved};
    EVP_PKEY *key = read_numbers(&numbers, call) ? p11o_backend->import(&numbers) : NULL;

    for (int i = 0; i < P11O_NUMBERS; i++)
        BN_clear_free(numbers.at[i]);
    return key;
}

static bool open_key(struct p11o_call *call)
{
    if (!(call->key = p11o_backend->open_key((const char *)call->name.at)))
        return false;
    uint8_t *out = call->out;
    int size = i2d_PUBKEY(call->key, NULL);
    if (size <= 0 || (size_t)size > call->room || i2d_PUBKEY(call->key, &out) != size)
        return p11o_fail("the module does not give the key's public half");
    call->written = (size_t)size;
    return true;
}

static bool set_parameters(EVP_PKEY_CTX *ctx, const struct p11o_call *call)
{
    const EVP_MD *hash = call->hash ? EVP_get_digestbynid(call->hash) : NULL;

    if (call->padding && EVP_PKEY_CTX_set_rsa_padding(ctx, call->padding) <= 0)
        return false;
    if (call->padding == RSA_PKCS1_OAEP_PADDING)
        return EVP_PKEY_CTX_set_rsa_oaep_md(ctx, hash) > 0;
    if (hash && EVP_PKEY_CTX_set_signature_md(ctx, hash) <= 0)
        return false;
    return call->padding != RSA_PKCS1_PSS_PADDING || EVP_PKEY_CTX_set_rsa_pss_saltlen(ctx, RSA_PSS_SALTLEN_DIGEST) > 0;
}

static bool derive(EVP_PKEY_CTX *ctx, struct p11o_call *call)
{
    EVP_PKEY *peer = import(call);
    /* The daemon has checked the peer's point, or its range, for which there is no subgroup to check against. */
    bool ok = peer && EVP_PKEY_derive_init(ctx) > 0 && EVP_PKEY_derive_set_peer_ex(ctx, peer, 0) > 0 &&
              EVP_PKEY_derive(ctx, call->out, &call->written) > 0;

    EVP_PKEY_free(peer);
    return ok;
}

static bool operate(EVP_PKEY_CTX *ctx, struct p11o_call *call)
{
    const struct p11o_bytes in = call->in;
    int verdict;

    call->written = call->room;
    switch (call->step) {
    case P11O_SIGN:
        return EVP_PKEY_sign_init(ctx) > 0 && set_parameters(ctx, call) &&
               EVP_PKEY_sign(ctx, call->out, &call->written, in.at, in.size) > 0;
    case P11O_VERIFY:
        call->written = 0;
        if (EVP_PKEY_verify_init(ctx) <= 0 || !set_parameters(ctx, call))
            return false;
        verdict = EVP_PKEY_verify(ctx, call->tag.at, call->tag.size, in.at, in.size);
        return verdict == 0 ? p11o_rejected() : verdict > 0;
    case P11O_ENCRYPT:
        return EVP_PKEY_encrypt_init(ctx) > 0 && set_parameters(ctx, call) &&
               EVP_PKEY_encrypt(ctx, call->out, &call->written, in.at, in.size) > 0;
    case P11O_DECRYPT:
        return EVP_PKEY_decrypt_init(ctx) > 0 && set_parameters(ctx, call) &&
               (EVP_PKEY_decrypt(ctx, call->out, &call->written, in.at, in.size) > 0 ||
                (call->padding != RSA_NO_PADDING && p11o_rejected()));
    default:
        return derive(ctx, call);
    }
}

static bool do_message(EVP_MD_CTX *ctx, struct p11o_call *call)
{
    const uint8_t *message = call->in.size ? call->in.at : (const uint8_t *)"";
    OSSL_PARAM parameters[] = {OSSL_PARAM_END, OSSL_PARAM_END, OSSL_PARAM_END}, *next = parameters;
    int yes = 1;

    if (call->extra.size)
        *next++ = OSSL_PARAM_construct_octet_string("context-string", (uint8_t *)call->extra.at, call->extra.size);
    if (call->deterministic)
        *next = OSSL_PARAM_construct_int("deterministic", &yes);
    if (!p11o_backend->start_message(ctx, call->key, call->step, parameters))
        return false;
    if (call->step == P11O_SIGN) {
        call->written = call->room;
        return EVP_DigestSign(ctx, call->out, &call->written, message, call->in.size) > 0;
    }
    int verdict = EVP_DigestVerify(ctx, call->tag.at, call->tag.size, message, call->in.size);
    return verdict == 0 ? p11o_rejected() : verdict > 0;
}

static bool seeded_step(struct p11o_call *call)
{
    if (call->step == P11O_IMPORT_SEEDED)
        return (call->key = p11o_backend->import_seeded((const char *)call->name.at, call->parts[0], call->parts[1])) != NULL;
    EVP_MD_CTX *ctx = EVP_MD_CTX_new();
    bool ok = ctx && do_message(ctx, call);
    EVP_MD_CTX_free(ctx);
    return ok;
}

bool p11o_key_step(struct p11o_call *call)
{
    if (call->step == P11O_IMPORT)
        return (call->key = import(call)) != NULL;
    if (call->step == P11O_IMPORT_SEEDED || call->whole_message)
        return p11o_backend->import_seeded ? seeded_step(call) : p11o_absent();
    if (call->step == P11O_OPEN_KEY)
        return open_key(call);
    EVP_PKEY_CTX *ctx = p11o_backend->context(call->key, call->step);
    bool ok = ctx && operate(ctx, call);
    EVP_PKEY_CTX_free(ctx);
    return ok;
}
