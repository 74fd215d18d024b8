#include "reference.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <string.h>

#include "client/der.h"

#define LABEL "P11ACCEL KEY"
#define BEGIN "-----BEGIN " LABEL "-----"
#define END "-----END " LABEL "-----"

enum { VERSION = 1, MAX_LINE = 256 };

static bool damaged(struct p11a_error *error, const char *how)
{
    return p11a_fail(error, P11A_ERR_INVALID,
                     "the reference file is damaged (%s): write it again with `p11accel key ref NAME`", how);
}

/* Reads a line, or as much as fits, without the space at its end. */
static bool read_line(BIO *input, char line[MAX_LINE])
{
    if (BIO_gets(input, line, MAX_LINE) <= 0)
        return false;
    for (size_t len = strlen(line); len > 0 && strchr(" \t\r\n", line[len - 1]) != NULL; len--)
        line[len - 1] = '\0';
    return true;
}

static bool starts_with(const char *line, const char *prefix)
{
    return strncmp(line, prefix, strlen(prefix)) == 0;
}

/* OpenSSL expects each decoder to leave the input after the block, whoever's it is. */
static bool find_block(BIO *input, char line[MAX_LINE])
{
    while (read_line(input, line) && !starts_with(line, "-----END ")) {
        if (strcmp(line + (starts_with(line, "\xef\xbb\xbf") ? 3 : 0), BEGIN) == 0)
            return true;
    }
    return false;
}

static bool read_block(BIO *input, char line[MAX_LINE], uint8_t der[P11A_MAX_REFERENCE], size_t *len,
                       struct p11a_error *error)
{
    EVP_ENCODE_CTX *base64 = EVP_ENCODE_CTX_new();
    const char *problem = "its END line is missing";
    int written = 0;

    if (base64 == NULL)
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
    EVP_DecodeInit(base64);
    while (read_line(input, line)) {
        bool last = strcmp(line, END) == 0;

        if (!last && line[0] == '-')
            break;
        /* A line and what the decoder held back never come to more bytes than this. */
        if (*len + MAX_LINE > P11A_MAX_REFERENCE) {
            problem = "it is too long";
            break;
        }
        if ((last ? EVP_DecodeFinal(base64, der + *len, &written)
                  : EVP_DecodeUpdate(base64, der + *len, &written, (uint8_t *)line, (int)strlen(line))) < 0) {
            problem = "it is not base64";
            break;
        }
        *len += (size_t)written;
        if (last) {
            problem = *len > 0 ? NULL : "it is empty";
            break;
        }
    }
    EVP_ENCODE_CTX_free(base64);
    /* The rest of a damaged block would only bury this error under others. */
    while (line[0] != '-' && read_line(input, line))
        continue;
    return problem == NULL || damaged(error, problem);
}

bool p11a_reference_unarmor(BIO *input, uint8_t der[P11A_MAX_REFERENCE], size_t *len, struct p11a_error *error)
{
    char line[MAX_LINE];

    *len = 0;
    bool ok = !find_block(input, line) || read_block(input, line, der, len, error);
    OPENSSL_cleanse(line, sizeof line); /* another's block may be a private key */
    return ok;
}

/* Takes one element with this tag, and a length in its shortest form, from the front of *input. */
static bool take(struct p11a_bytes *input, uint8_t tag, struct p11a_bytes *content)
{
    struct p11a_der element;

    if (!p11a_der_take(input, tag, &element) || !p11a_der_is_shortest(&element))
        return false;
    *content = element.content;
    return true;
}

bool p11a_reference_parse(struct p11a_bytes der, struct p11a_reference *reference, struct p11a_error *error)
{
    struct p11a_bytes fields, version, name, key;
    unsigned number = 0;

    if (!take(&der, P11A_DER_SEQUENCE, &fields) || der.len != 0)
        return damaged(error, "its length is wrong");
    if (!take(&fields, P11A_DER_INTEGER, &version) || version.len == 0 || version.len > 3 || version.data[0] >= 0x80)
        return damaged(error, "it has no version");
    for (size_t i = 0; i < version.len; i++)
        number = number << 8 | version.data[i];
    if (number > VERSION)
        return p11a_fail(error, P11A_ERR_VERSION,
                         "the reference file is version %u, and this provider reads version %d: upgrade the provider",
                         number, VERSION);
    if (number != VERSION || version.len != 1)
        return damaged(error, "its version is wrong");
    if (!take(&fields, P11A_DER_UTF8, &name) || name.len == 0 || name.len > P11A_MAX_KEY_NAME ||
        memchr(name.data, '\0', name.len) != NULL)
        return damaged(error, "it has no key name");
    reference->spki = fields;
    if (!take(&fields, P11A_DER_SEQUENCE, &key) || fields.len != 0)
        return damaged(error, "it has no public key");
    memcpy(reference->name, name.data, name.len);
    reference->name[name.len] = '\0';
    return true;
}

bool p11a_reference_write(const struct p11a_key_info *key, bool pem, BIO *output)
{
    if (key->spki.len == 0 || key->spki.len > P11A_MAX_REFERENCE || key->name.len > P11A_MAX_KEY_NAME)
        return false;

    int name_len = (int)key->name.len;
    int fields_len = ASN1_object_size(0, 1, V_ASN1_INTEGER) + ASN1_object_size(0, name_len, V_ASN1_UTF8STRING) +
                     (int)key->spki.len;
    int len = ASN1_object_size(1, fields_len, V_ASN1_SEQUENCE);
    uint8_t *der = OPENSSL_malloc((size_t)len), *end = der;

    if (der == NULL)
        return false;
    ASN1_put_object(&end, 1, fields_len, V_ASN1_SEQUENCE, V_ASN1_UNIVERSAL);
    ASN1_put_object(&end, 0, 1, V_ASN1_INTEGER, V_ASN1_UNIVERSAL);
    *end++ = VERSION;
    ASN1_put_object(&end, 0, name_len, V_ASN1_UTF8STRING, V_ASN1_UNIVERSAL);
    memcpy(mempcpy(end, key->name.data, key->name.len), key->spki.data, key->spki.len);

    bool ok = pem ? PEM_write_bio(output, LABEL, "", der, len) > 0 : BIO_write(output, der, len) == len;
    OPENSSL_free(der);
    return ok;
}
