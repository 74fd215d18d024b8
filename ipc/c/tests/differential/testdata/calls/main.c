#include "calls.h"

#include <openssl/ssl.h>
#include <stdarg.h>
#include <stdint.h>
#include <unistd.h>

unsigned char sample[ROOM];

static char current[200];

void topic(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(current, sizeof current, format, arguments);
    va_end(arguments);
}

void note_text(const char *what, const char *text)
{
    printf("%s: %s\t%s\n%s: %s: errors\t", current, what, text != NULL ? text : "(null)", current, what);
    for (unsigned long error; (error = ERR_get_error()) != 0;)
        printf("[%s: %s]", ERR_lib_error_string(error), ERR_reason_error_string(error));
    putchar('\n');
}

long note(const char *what, long status)
{
    note_bytes(what, status, NULL, 0);
    return status;
}

/* The checksum is FNV-1a, since OpenSSL's digests are among the things compared. */
void note_bytes(const char *what, long status, const unsigned char *data, size_t len)
{
    uint64_t sum = 0xcbf29ce484222325;
    char text[80];

    for (size_t i = 0; i < len; i++)
        sum = (sum ^ data[i]) * 0x100000001b3;
    snprintf(text, sizeof text, len > 0 ? "%ld, %zu bytes, sum %llx" : "%ld", status, len, (unsigned long long)sum);
    note_text(what, text);
}

void note_names(const char *what, const OSSL_PARAM *params)
{
    char names[ROOM] = "";

    for (const OSSL_PARAM *param = params; param != NULL && param->key != NULL; param++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s ", param->key);
    note_text(what, params != NULL ? names : NULL);
}

void note_values(const OSSL_PARAM *list, getter *get, void *object)
{
    for (; list != NULL && list->key != NULL; list++) {
        _Alignas(8) unsigned char value[ROOM] = {0};
        OSSL_PARAM params[] = {{list->key, list->data_type, value, list->data_size ? list->data_size : ROOM, OSSL_PARAM_UNMODIFIED},
                               OSSL_PARAM_END};
        char what[100];

        if (list->data_type == OSSL_PARAM_OCTET_PTR || list->data_type == OSSL_PARAM_UTF8_PTR)
            continue;
        snprintf(what, sizeof what, "get %s", list->key);
        int status = get(object, params);
        note_bytes(what, status, value, status > 0 && params[0].return_size <= ROOM ? params[0].return_size : 0);
    }
}

static int get_from_context(void *ctx, OSSL_PARAM *params)
{
    return EVP_PKEY_CTX_get_params(ctx, params);
}

void note_context(EVP_PKEY_CTX *ctx)
{
    note_names("settable", EVP_PKEY_CTX_settable_params(ctx));
    note_names("gettable", EVP_PKEY_CTX_gettable_params(ctx));
    note_values(EVP_PKEY_CTX_gettable_params(ctx), get_from_context, ctx);
}

static EVP_PKEY *needed(EVP_PKEY *key)
{
    if (key == NULL) {
        fprintf(stderr, "%s: no key\n", current);
        ERR_print_errors_fp(stderr);
        exit(1);
    }
    return key;
}

EVP_PKEY *read_key(const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "%s.key", name);
    BIO *file = BIO_new_file(path, "r");
    EVP_PKEY *key = file != NULL ? PEM_read_bio_PrivateKey(file, NULL, NULL, NULL) : NULL;

    BIO_free(file);
    return needed(key);
}

EVP_PKEY *public_half(EVP_PKEY *key)
{
    unsigned char *der = NULL;
    int len = i2d_PUBKEY(key, &der);
    const unsigned char *cursor = der;
    EVP_PKEY *public = d2i_PUBKEY(NULL, &cursor, len);

    OPENSSL_free(der);
    return needed(public);
}

EVP_PKEY *rebuild(EVP_PKEY *key)
{
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new_from_name(NULL, EVP_PKEY_get0_type_name(key), NULL);
    OSSL_PARAM *params = NULL;
    EVP_PKEY *copy = NULL;

    note("fromdata", EVP_PKEY_todata(key, EVP_PKEY_KEYPAIR, &params) > 0 && EVP_PKEY_fromdata_init(ctx) > 0 &&
                         EVP_PKEY_fromdata(ctx, &copy, EVP_PKEY_KEYPAIR, params) > 0);
    OSSL_PARAM_free(params);
    EVP_PKEY_CTX_free(ctx);
    return copy;
}

/* With the argument "jail", it shuts itself in once OpenSSL has loaded, as a mail server does. */
int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof sample; i++)
        sample[i] = (unsigned char)(i * 7 + i / 256 + 1);
    topic("start");
    note("load", OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_LOAD_CRYPTO_STRINGS, NULL));
    if (argc > 1 && strcmp(argv[1], "jail") == 0 && chroot(".") != 0) {
        perror("chroot");
        return 1;
    }
    try_keys();
    try_encryption();
    try_exchanges();
    try_bulk();
    try_tls();
    try_signatures();
    return 0;
}
