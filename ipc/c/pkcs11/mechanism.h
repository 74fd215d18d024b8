/* The mechanisms, and what each asks of the daemon. Rows are static. */
#ifndef P11M_MECHANISM_H
#define P11M_MECHANISM_H

#include "module.h"

struct p11m_mechanism {
    CK_MECHANISM_TYPE type;
    CK_FLAGS flags;
    enum p11a_key_type key;        /* 0 for none; it stands for every type with its CK_KEY_TYPE */
    enum p11a_algorithm algorithm; /* a cipher stands for every size of its key */
    enum p11a_padding padding;
    enum p11a_algorithm digest; /* what hashes the message first, or 0 */
};

/* Finds a mechanism that has this flag and that the daemon offers. */
CK_RV p11m_mechanism_find(const CK_MECHANISM *wanted, CK_FLAGS flag, const struct p11m_mechanism **mechanism);

/* What a mechanism asks of the daemon with a key that suits it. Each of ML-DSA's types has an algorithm of its own. */
enum p11a_algorithm p11m_mechanism_algorithm(const struct p11m_mechanism *mechanism, enum p11a_key_type type);

/* Adds the CKA_ALLOWED_MECHANISMS of an RSA key that is restricted to PSS. */
void p11m_put_pss_mechanisms(struct p11a_buffer *list, const struct p11a_pss_rule *rule);

/* Each returns P11A_HASH_NONE if there is no such hash. */
enum p11a_hash p11m_hash_by_type(CK_MECHANISM_TYPE type);
enum p11a_hash p11m_hash_by_mgf(CK_RSA_PKCS_MGF_TYPE mgf);

#endif
