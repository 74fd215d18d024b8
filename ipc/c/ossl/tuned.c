#ifndef OPENSSL_SUPPRESS_DEPRECATED
#define OPENSSL_SUPPRESS_DEPRECATED
#endif
#include "tuned.h"
#include "offload.h"

#include <openssl/crypto.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <stdatomic.h>

/* Weak, since OpenSSL may be built without what it has deprecated. */
struct ec_method_st;
const struct ec_method_st *EC_GROUP_method_of(const EC_GROUP *group) __attribute__((weak));
const struct ec_method_st *EC_GFp_mont_method(void) __attribute__((weak));
const struct ec_method_st *EC_GFp_nist_method(void) __attribute__((weak));

/* When that cannot be told the answer is yes, as work that is kept is never slower. */
static bool has_own_code(int nid)
{
    if (!EC_GROUP_method_of || !EC_GFp_mont_method || !EC_GFp_nist_method)
        return true;
    ERR_set_mark();
    EC_GROUP *group = EC_GROUP_new_by_curve_name(nid);
    ERR_pop_to_mark();
    const struct ec_method_st *method = group ? EC_GROUP_method_of(group) : NULL;
    EC_GROUP_free(group);
    return method != EC_GFp_mont_method() && method != EC_GFp_nist_method();
}

static bool is_tuned_curve(uint32_t bits)
{
    enum { UNKNOWN, GENERAL, TUNED };
    static atomic_int known[P11A_KEY_TYPE_END];

    for (enum p11a_key_type type = 0; type < P11A_KEY_TYPE_END; type++) {
        const struct p11a_curve *curve = p11a_ossl_curve(type);
        if (!curve || p11a_key_types[type].curve_bits != bits)
            continue;
        if (known[type] == UNKNOWN)
            known[type] = has_own_code(curve->nid) ? TUNED : GENERAL;
        return known[type] == TUNED;
    }
    return false;
}

bool p11a_host_is_tuned(const struct p11a_own_work *work)
{
    const unsigned long version_3_1 = 0x30100000;

    if (work->algorithm == P11A_ECDSA)
        return is_tuned_curve(work->bits);
    return work->algorithm == P11A_RSA &&
           (work->bits == 2048 || ((work->bits == 3072 || work->bits == 4096) && OpenSSL_version_num() >= version_3_1));
}
