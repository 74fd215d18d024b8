/* A libFuzzer target: the DER that the module reads, as a certificate and as a caller's EC point. */
#include "pkcs11/attributes.h"
#include "pkcs11/certificate.h"
#include "pkcs11/layout.h"

#include <stdlib.h>

static void require_inside(struct p11a_bytes part, struct p11a_bytes whole)
{
    if (part.data < whole.data || part.len > whole.len || (size_t)(part.data - whole.data) > whole.len - part.len)
        abort();
}

static void inspect(const struct p11a_der *element, struct p11a_bytes input)
{
    require_inside(element->whole, input);
    require_inside(element->content, element->whole);
}

static void as_point(struct p11a_bytes input, enum p11a_key_type type)
{
    struct p11a_buffer list = {0};
    struct p11a_key_parts parts = {0};

    p11m_put_number(&list, CKA_CLASS, CKO_PUBLIC_KEY);
    p11m_put_number(&list, CKA_KEY_TYPE, CKK_EC);
    p11m_put(&list, CKA_EC_PARAMS, p11a_key_types[type].curve);
    p11m_put(&list, CKA_EC_POINT, input);
    if (p11m_get_key(&list, &parts) == CKR_OK) {
        require_inside(parts.public_parts[0], p11m_get(&list, CKA_EC_POINT));
        if (parts.type != type || parts.public_parts[0].len != 1 + p11m_key_width(&parts))
            abort();
    }
    p11a_buffer_free(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct p11a_bytes input = {data, len};
    struct p11m_certificate certificate;

    if (p11m_certificate_parse(input, &certificate)) {
        inspect(&certificate.serial, input);
        inspect(&certificate.issuer, input);
        inspect(&certificate.subject, input);
    }
    for (enum p11a_key_type type = 0; type < P11A_KEY_TYPE_END; type++)
        if (p11m_key_type(type) == CKK_EC)
            as_point(input, type);
    return 0;
}
