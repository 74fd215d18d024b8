/* The named keys' certificates. Results point into their DER. No shared state. */
#ifndef P11M_CERTIFICATE_H
#define P11M_CERTIFICATE_H

#include "client/client.h"
#include "client/der.h"

/* The fields by which programs look a certificate up. */
struct p11m_certificate {
    struct p11a_der serial, issuer, subject;
};

bool p11m_certificate_parse(struct p11a_bytes der, struct p11m_certificate *certificate);

struct p11m_issuers {
    struct p11a_bytes *each; /* the caller frees it */
    size_t count;
};

/* Finds each issuer once, however many keys share it, unless it is a key's own certificate. False if memory is short. */
bool p11m_issuers_collect(struct p11m_issuers *issuers, const struct p11a_key_list *list);

#endif
