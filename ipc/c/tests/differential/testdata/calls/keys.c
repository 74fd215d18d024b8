/* Keys: getters, copies, encodings and generation. */
#include "calls.h"

#include <openssl/ec.h>
#include <openssl/encoder.h>

static int get_from_key(void *key, OSSL_PARAM *params)
{
    return EVP_PKEY_get_params(key, params);
}

static void encode(EVP_PKEY *key, int selection, const char *type, const char *structure)
{
    OSSL_ENCODER_CTX *ctx = OSSL_ENCODER_CTX_new_for_pkey(key, selection, type, structure, NULL);
    unsigned char *data = NULL;
    size_t len = 0;
    char what[100];
    int status = OSSL_ENCODER_to_data(ctx, &data, &len);

    snprintf(what, sizeof what, "encode %#x as %s %s", selection, type, structure != NULL ? structure : "");
    note_bytes(what, status, data, len);
    OPENSSL_free(data);
    OSSL_ENCODER_CTX_free(ctx);
}

static void encode_every_way(EVP_PKEY *key)
{
    encode(key, EVP_PKEY_KEYPAIR, "PEM", "PrivateKeyInfo");
    encode(key, EVP_PKEY_KEYPAIR, "DER", "type-specific");
    encode(key, EVP_PKEY_KEYPAIR, "DER", NULL);
    encode(key, EVP_PKEY_KEYPAIR, "TEXT", NULL);
    encode(key, EVP_PKEY_KEYPAIR, "MSBLOB", NULL);
    encode(key, EVP_PKEY_PUBLIC_KEY, "DER", "SubjectPublicKeyInfo");
    encode(key, EVP_PKEY_PUBLIC_KEY, "blob", NULL);
    encode(key, EVP_PKEY_KEY_PARAMETERS, "PEM", NULL);
}

static void examine(EVP_PKEY *key, EVP_PKEY *original)
{
    char digest[64] = "";

    note_text("type", EVP_PKEY_get0_type_name(key));
    note_text("description", EVP_PKEY_get0_description(key));
    note("id", EVP_PKEY_get_id(key));
    note("size", EVP_PKEY_get_size(key));
    note("strength", EVP_PKEY_get_security_bits(key));
    note("can sign", EVP_PKEY_can_sign(key));
    note("lacks parameters", EVP_PKEY_missing_parameters(key));
    note("has a default digest", EVP_PKEY_get_default_digest_name(key, digest, sizeof digest));
    note_text("default digest", digest);
    note_names("settable", EVP_PKEY_settable_params(key));
    note_values(EVP_PKEY_gettable_params(key), get_from_key, key);
    note("equal", EVP_PKEY_eq(key, original));
    note("equal the other way", EVP_PKEY_eq(original, key));
    note("equal parameters", EVP_PKEY_parameters_eq(key, original));
    encode_every_way(key);

    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
    note("public check", EVP_PKEY_public_check_quick(ctx));
    note("private check", EVP_PKEY_private_check(ctx));
    EVP_PKEY_CTX_free(ctx);

    EVP_PKEY *copy = EVP_PKEY_dup(key);
    note("dup", copy != NULL && EVP_PKEY_eq(copy, key) == 1);
    EVP_PKEY_free(copy);

    copy = EVP_PKEY_new();
    note("copy parameters", EVP_PKEY_copy_parameters(copy, key) > 0 && EVP_PKEY_parameters_eq(copy, original) == 1);
    EVP_PKEY_free(copy);

    if (EVP_PKEY_is_a(key, "RSA"))
        note("as RSA", EVP_PKEY_get0_RSA(key) != NULL);
    if (EVP_PKEY_is_a(key, "EC")) {
        note("as EC_KEY", EVP_PKEY_get0_EC_KEY(key) != NULL);
        note("compress", EVP_PKEY_set_utf8_string_param(key, OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT, "compressed"));
        note("leave out the point", EVP_PKEY_set_int_param(key, OSSL_PKEY_PARAM_EC_INCLUDE_PUBLIC, 0));
        note("bad point", EVP_PKEY_set1_encoded_public_key(key, sample, 5));
        encode(key, EVP_PKEY_KEYPAIR, "PEM", "type-specific");
    }
}

/* settings is a list of names and values that ends in NULL. A random key shows only its parameters and size. */
static void generate(const char *name, const char *type, const char *const settings[])
{
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    EVP_PKEY *key = NULL;

    topic("generate %s", name);
    note("init", EVP_PKEY_keygen_init(ctx));
    note_names("settable", EVP_PKEY_CTX_settable_params(ctx));
    note_names("gettable", EVP_PKEY_CTX_gettable_params(ctx));
    for (; *settings != NULL; settings += 2)
        note(settings[0], EVP_PKEY_CTX_ctrl_str(ctx, settings[0], settings[1]));
    if (note("generate", EVP_PKEY_generate(ctx, &key)) > 0) {
        note("bits", EVP_PKEY_get_bits(key));
        encode(key, EVP_PKEY_KEY_PARAMETERS, "DER", "type-specific");
        note("private half encodes", i2d_PrivateKey(key, NULL) > 0);
        if (!EVP_PKEY_is_a(key, "DH"))
            note("public half's length", i2d_PUBKEY(key, NULL));
    }
    EVP_PKEY_free(key);
    EVP_PKEY_CTX_free(ctx);
}

#define GENERATE(name, type, ...) generate(name, type, (const char *const[]){__VA_ARGS__, NULL})

void try_keys(void)
{
    const char *const names[] = {"rsa", "pss", "p256", "explicit", "dsa", "dh"};

    for (size_t i = 0; i < COUNT(names); i++) {
        topic("key %s rebuilt", names[i]);
        EVP_PKEY *key = read_key(names[i]), *rebuilt = rebuild(key);

        if (rebuilt != NULL)
            examine(rebuilt, key);
        topic("key %s", names[i]);
        examine(key, key);
        EVP_PKEY_free(rebuilt);
        EVP_PKEY_free(key);
    }
    GENERATE("rsa", "RSA", "rsa_keygen_bits", "512", "rsa_keygen_pubexp", "3");
    GENERATE("rsa too small", "RSA", "rsa_keygen_bits", "64", "nonsense", "1", "rsa_keygen_bits", "512");
    GENERATE("pss", "RSA-PSS", "rsa_keygen_bits", "512", "rsa_pss_keygen_md", "sha224", "rsa_pss_keygen_saltlen", "8");
    GENERATE("p256", "EC", "ec_paramgen_curve", "P-256");
    GENERATE("p256 compressed", "EC", "group", "P-256", "point-format", "compressed", "encoding", "explicit");
    GENERATE("sm2", "EC", "ec_paramgen_curve", "SM2");
    GENERATE("binary curve", "EC", "ec_paramgen_curve", "sect233k1", "ec_param_enc", "explicit");
    GENERATE("no curve", "EC", "group", "nonsense");
    GENERATE("dh", "DH", "group", "ffdhe2048", "priv_len", "256");
}
