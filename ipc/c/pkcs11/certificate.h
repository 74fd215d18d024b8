/* The fields by which programs look a certificate up. They point into its DER. No shared state. */
#ifndef P11M_CERTIFICATE_H
#define P11M_CERTIFICATE_H

#include "client/der.h"

struct p11m_certificate {
    struct p11a_der serial, issuer, subject;
};

bool p11m_certificate_parse(struct p11a_bytes der, struct p11m_certificate *certificate);

#endif
