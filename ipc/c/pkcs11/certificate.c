#include "certificate.h"

#include <stdlib.h>
#include <string.h>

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

static int compare(const void *one, const void *other)
{
    const struct p11a_bytes *a = one, *b = other;
    return a->len != b->len ? (a->len > b->len) - (a->len < b->len) : memcmp(a->data, b->data, a->len);
}

/* Counts the issuers of all keys, and stores them too unless each is NULL. */
static size_t gather(struct p11a_bytes *each, const struct p11a_key_list *list)
{
    struct p11a_der issuer;
    size_t count = 0;

    for (size_t i = 0; i < list->count; i++)
        for (struct p11a_bytes rest = list->keys[i].issuers; p11a_der_take(&rest, P11A_DER_SEQUENCE, &issuer); count++)
            if (each)
                each[count] = issuer.whole;
    return count;
}

bool p11m_issuers_collect(struct p11m_issuers *issuers, const struct p11a_key_list *list)
{
    const size_t all = gather(NULL, list);

    *issuers = (struct p11m_issuers){0};
    if (all == 0)
        return true;
    struct p11a_bytes *each = calloc(all, sizeof *each);
    if (!each)
        return false;
    gather(each, list);
    qsort(each, all, sizeof *each, compare);
    size_t count = 1;
    for (size_t i = 1; i < all; i++)
        if (compare(&each[count - 1], &each[i]) != 0)
            each[count++] = each[i];
    for (size_t i = 0; i < list->count; i++) {
        struct p11a_bytes *own = bsearch(&list->keys[i].certificate, each, count, sizeof *each, compare);
        if (own)
            memmove(own, own + 1, (size_t)(each + --count - own) * sizeof *each);
    }
    *issuers = (struct p11m_issuers){each, count};
    return true;
}
