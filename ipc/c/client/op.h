/* The vocabulary of engine/op, for C. The numbers are the ones on the wire. */
#ifndef P11A_OP_H
#define P11A_OP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Borrowed bytes. data may be NULL when len is 0. */
struct p11a_bytes {
    const uint8_t *data;
    size_t len;
};

/* The kind of a failure. */
enum p11a_code {
    P11A_ERR_INVALID = 1,
    P11A_ERR_UNKNOWN_KEY,
    P11A_ERR_DENIED, /* also: the socket may not be opened, or its peer is not trusted */
    P11A_ERR_UNSUPPORTED,
    P11A_ERR_UNAVAILABLE, /* also: the daemon is away */
    P11A_ERR_OVERLOADED,
    P11A_ERR_DEADLINE,
    P11A_ERR_BAD_SIGNATURE,
    P11A_ERR_DECRYPT,
    P11A_ERR_EXISTS,
    P11A_ERR_KEY_CHANGED,
    P11A_ERR_FAILED,
    P11A_ERR_VERSION,
    P11A_ERR_NOT_HARDWARE,
    /* These never come from the daemon. */
    P11A_ERR_MEMORY = 256,
    P11A_ERR_SHORT_BUFFER,
    P11A_ERR_USE_HOST, /* see ossl/offload.h */
};

/* Filled in by a function that fails. The message is one printable line for people. */
struct p11a_error {
    enum p11a_code code;
    char message[384];
};

enum p11a_algorithm {
    P11A_RSA = 1, P11A_DSA, P11A_DH, P11A_ECDSA, P11A_RAND,
    P11A_DES_CBC, P11A_DES_EDE3_CBC, P11A_DES_ECB, P11A_DES_EDE3, P11A_RC4,
    P11A_AES128_CBC, P11A_AES192_CBC, P11A_AES256_CBC,
    P11A_AES128_ECB, P11A_AES192_ECB, P11A_AES256_ECB,
    P11A_AES128_CTR, P11A_AES192_CTR, P11A_AES256_CTR,
    P11A_AES128_GCM, P11A_AES192_GCM, P11A_AES256_GCM,
    P11A_MD5, P11A_SHA1, P11A_SHA224, P11A_SHA256, P11A_SHA384, P11A_SHA512,
    P11A_HMAC_MD5, P11A_HMAC_SHA1, P11A_HMAC_SHA224,
    P11A_HMAC_SHA256, P11A_HMAC_SHA384, P11A_HMAC_SHA512,
    P11A_ALGORITHM_END,
};

enum p11a_verb {
    P11A_SIGN = 1, P11A_VERIFY, P11A_ENCRYPT, P11A_DECRYPT, P11A_DERIVE, P11A_DIGEST, P11A_GENERATE,
    P11A_VERB_END,
};

enum p11a_padding {
    P11A_PAD_NONE, P11A_PAD_PKCS1, P11A_PAD_PSS, P11A_PAD_OAEP, P11A_PAD_TLS, P11A_PAD_PKCS7,
};

enum p11a_hash {
    P11A_HASH_NONE,
    P11A_HASH_MD5 = 2, P11A_HASH_SHA1, P11A_HASH_SHA224, P11A_HASH_SHA256, P11A_HASH_SHA384,
    P11A_HASH_SHA512, P11A_HASH_MD5_SHA1,
    P11A_HASH_SHA3_224 = 10, P11A_HASH_SHA3_256, P11A_HASH_SHA3_384, P11A_HASH_SHA3_512,
    P11A_HASH_SHA512_224, P11A_HASH_SHA512_256,
};

/* docs/protocol.md lists each type's parts. */
enum p11a_key_type {
    P11A_KEY_RSA = 1, P11A_KEY_P256, P11A_KEY_P384, P11A_KEY_P521, P11A_KEY_DSA, P11A_KEY_DH,
    P11A_KEY_AES, P11A_KEY_DES, P11A_KEY_DES3, P11A_KEY_RC4, P11A_KEY_HMAC,
};

enum p11a_use { P11A_USE_SIGN = 1, P11A_USE_DECRYPT = 2, P11A_USE_RAW = 4 };

enum p11a_mode { P11A_MODE_ECB = 1, P11A_MODE_CBC, P11A_MODE_CTR, P11A_MODE_GCM, P11A_MODE_STREAM };

enum {
    P11A_SALT_AUTO = -1,       /* a PSS size: the longest salt to sign, any to verify */
    P11A_MAX_INPUT = 16 << 20, /* of one request; longer input needs a stream */
    P11A_MAX_RANDOM = 1 << 20,
    P11A_MAX_PARTS = 8, /* public or private parts of a key */
    P11A_MAX_TAG = 16,
    P11A_MAX_BLOCK = 16,
    P11A_MAX_DIGEST = 64,
};

/* One row of the algorithm table. Sizes are in bytes, and 0 where they vary or do not apply. */
struct p11a_algorithm_info {
    const char *name;    /* as OpenSSL spells it */
    enum p11a_mode mode; /* 0 unless it is a cipher */
    uint8_t key_size, iv_size, block_size, digest_size;
};

/* Returns a static row, or NULL if there is no such algorithm. Thread-safe. */
const struct p11a_algorithm_info *p11a_algorithm_info(enum p11a_algorithm algorithm);

/* Whether the daemon offers it only with `legacy: true`. */
bool p11a_is_legacy(enum p11a_algorithm algorithm);

/* Whether a key pair does this with its public half. */
bool p11a_is_public(enum p11a_verb verb);

/* Moves CTR's counter on, as the daemon does: the whole block, big-endian. */
void p11a_advance_counter(uint8_t counter[P11A_MAX_BLOCK], size_t blocks);

/* Key material as big-endian unsigned integers. */
struct p11a_key_parts {
    enum p11a_key_type type;
    uint32_t bits; /* the daemon works it out for a key that is handed over */
    size_t public_count, private_count;
    struct p11a_bytes public_parts[P11A_MAX_PARTS], private_parts[P11A_MAX_PARTS];
};

/* What a caller may know about a named key. */
struct p11a_key_info {
    struct p11a_bytes name; /* not NUL-terminated */
    struct p11a_bytes id;   /* for RSA and ECDSA, the SHA-256 of spki */
    unsigned uses;          /* enum p11a_use bits */
    struct p11a_key_parts key; /* public parts only */
    struct p11a_bytes spki, certificate; /* DER, or empty */
};

/* One operation. Unused fields stay zero; docs/protocol.md says which each one takes. */
struct p11a_request {
    enum p11a_algorithm algorithm;
    enum p11a_verb verb;
    enum p11a_padding padding;
    enum p11a_hash hash, mgf_hash;
    int32_t size;
    struct p11a_bytes input, extra, iv, secret, tag;
};

/*
 * The caller sets output and room. output may be the request's input, and is
 * written only on success. On P11A_ERR_SHORT_BUFFER, len is the room needed.
 */
struct p11a_result {
    uint8_t *output;
    size_t room, len;
    uint8_t tag[P11A_MAX_TAG]; /* from GCM encryption */
    size_t tag_len;
};

#endif
