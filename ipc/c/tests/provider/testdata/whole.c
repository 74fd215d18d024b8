/* Ed25519 and ML-DSA with a named key, against the same key from its file in the stock context. */
#include <openssl/pem.h>
#include <openssl/store.h>

#include "driver.h"

static unsigned char message[3 << 20];

struct signature {
    unsigned char bytes[5000];
    size_t len;
};

static struct signature sign(OSSL_LIB_CTX *library, EVP_PKEY *key, const OSSL_PARAM *params, size_t len)
{
    struct signature made = {0};
    EVP_MD_CTX *context = EVP_MD_CTX_new(), *copy = EVP_MD_CTX_new();

    CHECK(EVP_DigestSignInit_ex(context, NULL, NULL, library, NULL, key, params) == 1);
    CHECK(EVP_DigestSign(context, NULL, &made.len, message, len) == 1 && made.len == (size_t)EVP_PKEY_get_size(key));
    CHECK(EVP_MD_CTX_copy_ex(copy, context) == 1);
    EVP_MD_CTX_free(context);
    CHECK(EVP_DigestSign(copy, made.bytes, &made.len, len > 0 ? message : NULL, len) == 1);
    EVP_MD_CTX_free(copy);
    return made;
}

static int verifies(OSSL_LIB_CTX *library, EVP_PKEY *key, const OSSL_PARAM *params, size_t len, const struct signature *given)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();

    CHECK(EVP_DigestVerifyInit_ex(context, NULL, NULL, library, NULL, key, params) == 1);
    int status = EVP_DigestVerify(context, given->bytes, given->len, message, len);
    EVP_MD_CTX_free(context);
    return status == 1;
}

/* Costs the daemon one signature. */
static void cross(EVP_PKEY *named, EVP_PKEY *file, const OSSL_PARAM *params, size_t len)
{
    struct signature ours = sign(NULL, named, params, len), theirs = sign(stock, file, params, len);

    CHECK(verifies(stock, file, params, len, &ours));
    CHECK(verifies(NULL, named, params, len, &theirs));
    CHECK(ERR_peek_error() == 0);
    theirs.bytes[0] ^= 1;
    CHECK(!verifies(NULL, named, params, len, &theirs));
    ERR_clear_error();
}

#if OPENSSL_VERSION_NUMBER >= 0x30500000
/* From 3.6 a message may come in parts. Before that it is signed in one call of the same interface. */
static void sign_in_parts(EVP_PKEY *named, EVP_PKEY *file, const OSSL_PARAM *params, size_t len)
{
    struct signature made = {.len = sizeof made.bytes};
    EVP_SIGNATURE *algorithm = EVP_SIGNATURE_fetch(NULL, EVP_PKEY_get0_type_name(named), NULL);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, named, NULL);

    CHECK(EVP_PKEY_sign_message_init(context, algorithm, params) == 1);
    if (OPENSSL_VERSION_NUMBER >= 0x30600000) {
        for (size_t at = 0; at < len; at += 100000)
            CHECK(EVP_PKEY_sign_message_update(context, message + at, len - at < 100000 ? len - at : 100000) == 1);
        CHECK(EVP_PKEY_sign_message_final(context, made.bytes, &made.len) == 1);
        CHECK(EVP_PKEY_sign_message_final(context, made.bytes, &(size_t){sizeof made.bytes}) != 1);
        ERR_clear_error();
    } else {
        CHECK(EVP_PKEY_sign(context, made.bytes, &made.len, message, len) == 1);
    }
    CHECK(verifies(stock, file, params, len, &made));
    EVP_PKEY_CTX_free(context);
    EVP_SIGNATURE_free(algorithm);
}

/* Costs the daemon eight signatures. */
static void try_ml_dsa_parameters(EVP_PKEY *named, EVP_PKEY *file)
{
    int no = 0, yes = 1;
    const OSSL_PARAM context[] = {OSSL_PARAM_octet_string(OSSL_SIGNATURE_PARAM_CONTEXT_STRING, message + 7, 255), OSSL_PARAM_END};
    const OSSL_PARAM mu[] = {OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_MU, &yes), OSSL_PARAM_END};
    const OSSL_PARAM encoded[] = {OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_MESSAGE_ENCODING, &no), OSSL_PARAM_END};
    const OSSL_PARAM fixed[] = {OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_DETERMINISTIC, &yes), context[0], OSSL_PARAM_END};

    cross(named, file, mu, 64);
    cross(named, file, encoded, 1000);
    for (size_t len = 300000; len <= sizeof message; len *= 10) {
        cross(named, file, context, len);
        sign_in_parts(named, file, context, len);
        struct signature ours = sign(NULL, named, fixed, len), theirs = sign(stock, file, fixed, len);
        CHECK(memcmp(ours.bytes, theirs.bytes, theirs.len) == 0);
    }
}
#endif

void sign_whole_messages(const char *uri, const char *path)
{
    OSSL_STORE_CTX *store = OSSL_STORE_open(uri, NULL, NULL, NULL, NULL);
    OSSL_STORE_INFO *info = store != NULL ? OSSL_STORE_load(store) : NULL;
    FILE *input = fopen(path, "r");
    CHECK(info != NULL && input != NULL);
    EVP_PKEY *named = OSSL_STORE_INFO_get0_PKEY(info), *file = PEM_read_PrivateKey_ex(input, NULL, NULL, NULL, stock, NULL);
    CHECK(named != NULL && file != NULL);

    for (size_t i = 0; i < sizeof message; i++)
        message[i] = (unsigned char)(i * 31 + (i >> 9));
    const size_t lens[] = {0, 1, 64, 65537, (1 << 20) - 1, 1 << 20};
    for (size_t i = 0; i < sizeof lens / sizeof *lens; i++)
        cross(named, file, NULL, lens[i]);
#if OPENSSL_VERSION_NUMBER >= 0x30500000
    if (!EVP_PKEY_is_a(named, "ED25519"))
        try_ml_dsa_parameters(named, file);
#endif

    EVP_PKEY_free(file);
    fclose(input);
    OSSL_STORE_INFO_free(info);
    OSSL_STORE_close(store);
}
