/*
 * Java's key store reads every private key that has a certificate, and fails as a whole if one is of a type that
 * it lacks, or shares its CKA_ID with another. So its two searches are not given those. Any other search is.
 */
#ifndef P11M_JAVA_H
#define P11M_JAVA_H

#include "object.h"
#include "table.h"

enum p11m_java_search {
    P11M_NOT_JAVA,
    P11M_JAVA_LISTS,   /* the token's private keys */
    P11M_JAVA_FETCHES, /* the one with an id */
};

/* Goes by the template, and by whether the process has loaded SunPKCS11. It takes the loader's lock, so hold none. */
enum p11m_java_search p11m_java_search(const CK_ATTRIBUTE *template, CK_ULONG len);

/* Whether a row that matches the search must be left out of it. */
bool p11m_java_omits_locked(enum p11m_java_search search, const struct p11m_table *objects, size_t row);

#endif
