/* The mechanisms, and what each asks of the daemon. Rows are static. */
#ifndef P11M_MECHANISM_H
#define P11M_MECHANISM_H

#include "module.h"

struct p11m_mechanism {
    CK_MECHANISM_TYPE type;
    CK_FLAGS flags;
    enum p11a_key_type key;        /* 0 for none; a key pair's stands for every type of its algorithm */
    enum p11a_algorithm algorithm; /* a cipher stands for every size of its key */
    enum p11a_padding padding;
    enum p11a_algorithm digest; /* what hashes the message first, or 0 */
};

/* Finds a mechanism that has this flag and that the daemon offers. */
CK_RV p11m_mechanism_find(const CK_MECHANISM *wanted, CK_FLAGS flag, const struct p11m_mechanism **mechanism);

/* Each returns P11A_HASH_NONE if there is no such hash. */
enum p11a_hash p11m_hash_by_type(CK_MECHANISM_TYPE type);
enum p11a_hash p11m_hash_by_mgf(CK_RSA_PKCS_MGF_TYPE mgf);

#endif
