/* Reads each input as a reference file, and again as bare DER. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "provider/reference.h"

static void parse(const uint8_t *der, size_t len)
{
    struct p11a_reference reference;
    struct p11a_error error;

    if (!p11a_reference_parse((struct p11a_bytes){der, len}, &reference, &error)) {
        assert(strstr(error.message, "reference file") != NULL);
        return;
    }
    assert(strlen(reference.name) > 0 && strlen(reference.name) <= P11A_MAX_KEY_NAME);
    assert(reference.spki.data > der && reference.spki.data + reference.spki.len == der + len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct p11a_error error;
    BIO *input = BIO_new_mem_buf(len > 0 ? data : (const uint8_t *)"", (int)len);
    uint8_t *der = malloc(P11A_MAX_REFERENCE);
    size_t der_len;

    parse(data, len);
    if (p11a_reference_unarmor(input, der, &der_len, &error)) {
        assert(der_len <= P11A_MAX_REFERENCE);
        parse(der, der_len);
    }
    free(der);
    BIO_free(input);
    return 0;
}
