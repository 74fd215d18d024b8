/* OpenSSL's numbers for hashes and curves. One that is missing here stays with the host. */
#include "offload.h"

#include <openssl/obj_mac.h>

static const struct p11a_curve curves[P11A_KEY_TYPE_END] = {
    [P11A_KEY_P256] = {NID_X9_62_prime256v1, SN_X9_62_prime256v1},
    [P11A_KEY_P384] = {NID_secp384r1, SN_secp384r1},
    [P11A_KEY_P521] = {NID_secp521r1, SN_secp521r1},
};

const struct p11a_curve *p11a_ossl_curve(enum p11a_key_type type)
{
    return type < P11A_KEY_TYPE_END && curves[type].name ? &curves[type] : NULL;
}

enum p11a_key_type p11a_ossl_curve_type(int nid)
{
    for (enum p11a_key_type type = 0; type < P11A_KEY_TYPE_END; type++) {
        if (curves[type].name && curves[type].nid == nid)
            return type;
    }
    return 0;
}

static const int nids[P11A_HASH_END] = {
    [P11A_HASH_MD5] = NID_md5,
    [P11A_HASH_SHA1] = NID_sha1,
    [P11A_HASH_SHA224] = NID_sha224,
    [P11A_HASH_SHA256] = NID_sha256,
    [P11A_HASH_SHA384] = NID_sha384,
    [P11A_HASH_SHA512] = NID_sha512,
    [P11A_HASH_MD5_SHA1] = NID_md5_sha1,
    [P11A_HASH_SHA3_224] = NID_sha3_224,
    [P11A_HASH_SHA3_256] = NID_sha3_256,
    [P11A_HASH_SHA3_384] = NID_sha3_384,
    [P11A_HASH_SHA3_512] = NID_sha3_512,
    [P11A_HASH_SHA512_224] = NID_sha512_224,
    [P11A_HASH_SHA512_256] = NID_sha512_256,
};

enum p11a_hash p11a_ossl_hash(int nid)
{
    for (size_t hash = 0; hash < sizeof nids / sizeof *nids; hash++) {
        if (nids[hash] == nid)
            return (enum p11a_hash)hash;
    }
    return P11A_HASH_NONE;
}

int p11a_ossl_hash_nid(enum p11a_hash hash)
{
    return hash < P11A_HASH_END ? nids[hash] : NID_undef;
}
