#include "certificate.h"

enum { VERSION = 0xa0 };

bool p11m_certificate_parse(struct p11a_bytes der, struct p11m_certificate *certificate)
{
    struct p11a_der outer, body, version, algorithm, validity;

    if (!p11a_der_take(&der, P11A_DER_SEQUENCE, &outer) || !p11a_der_take(&outer.content, P11A_DER_SEQUENCE, &body))
        return false;
    p11a_der_take(&body.content, VERSION, &version); /* optional */
    return p11a_der_take(&body.content, P11A_DER_INTEGER, &certificate->serial) &&
           p11a_der_take(&body.content, P11A_DER_SEQUENCE, &algorithm) &&
           p11a_der_take(&body.content, P11A_DER_SEQUENCE, &certificate->issuer) &&
           p11a_der_take(&body.content, P11A_DER_SEQUENCE, &validity) &&
           p11a_der_take(&body.content, P11A_DER_SEQUENCE, &certificate->subject);
}
