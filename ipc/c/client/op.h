/*
 * The vocabulary of engine/op, for C. `make generate` writes its enums and tables.
 * A constant's place in its enum means nothing: look its row up. No shared state.
 */
#ifndef P11A_OP_H
#define P11A_OP_H

#include "tables.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Borrowed bytes. data may be NULL when len is 0. */
struct p11a_bytes {
    const uint8_t *data;
    size_t len;
};

/* Why a process cannot reach the daemon, however well that is. */
enum p11a_barrier { P11A_NO_BARRIER, P11A_BARRIER_ACCESS, P11A_BARRIER_JAIL };

/* Filled in by a function that fails. The message is one printable line for people. */
struct p11a_error {
    enum p11a_code code;
    enum p11a_barrier barrier;
    char message[384];
};

enum {
    P11A_MAX_PARTS = 8, /* public or private parts of a key */
    P11A_MAX_TAG = 16,
    P11A_MAX_BLOCK = 16,
};

/* One row of the algorithm table. Sizes are in bytes. A field is 0 where it varies or does not apply. */
struct p11a_algorithm_info {
    const char *name; /* as OpenSSL spells it */
    enum p11a_class class;
    enum p11a_mode mode;
    enum p11a_key_type secret; /* the type of key that a cipher or MAC takes */
    enum p11a_hash hash;
    uint8_t key_size, iv_size, block_size, digest_size;
    bool legacy; /* offered only with `legacy: true` */
    enum p11a_verb private_verb; /* what a pair's private half does; RSA's also decrypts */
    enum p11a_algorithm borrows; /* whose keys it uses, if it has none of its own */
    uint16_t signature_size; /* set if it signs a whole message, and not a digest */
    uint8_t max_context;
    bool takes_mu;
};

/* One row of the key type table. docs/protocol.md lists each type's parts. */
struct p11a_key_type_info {
    const char *name;
    enum p11a_algorithm algorithm; /* of a key pair; 0 for a secret key */
    uint32_t min_bits, max_bits, step_bits, default_bits;
    bool legacy;
    uint32_t legacy_below; /* keys of fewer bits need `legacy: true` too */
    uint32_t curve_bits;
    struct p11a_bytes curve; /* its object identifier, in DER */
    uint8_t seed_size; /* set if its parts are a public key of max_bits / 8 bytes and a seed: leading zeros count */
    struct p11a_bytes oid; /* of such a key, in DER */
};

struct p11a_hash_info {
    uint8_t size;
    enum p11a_algorithm digest, hmac; /* 0 if the daemon has none with this hash */
};

/* Indexed by the constants. A number that is no constant's, such as 0, has a row of zeros if it is in bounds. */
extern const struct p11a_algorithm_info p11a_algorithms[P11A_ALGORITHM_END];
extern const struct p11a_key_type_info p11a_key_types[P11A_KEY_TYPE_END];
extern const struct p11a_hash_info p11a_hashes[P11A_HASH_END];

/* Each takes any number, and returns its row or NULL. */
const struct p11a_algorithm_info *p11a_algorithm_info(enum p11a_algorithm algorithm);
const struct p11a_key_type_info *p11a_key_type_info(enum p11a_key_type type);

/* Whether it is a type of secret key. An unknown type is not. */
bool p11a_is_secret(enum p11a_key_type type);

/* Whether a key of this type can have that many bits. */
bool p11a_key_type_takes(enum p11a_key_type type, size_t bits);

/* The cipher that is like this one but for a key of key_size bytes, or 0. */
enum p11a_algorithm p11a_cipher_with_key(enum p11a_algorithm like, size_t key_size);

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

/* What an RSA key that is restricted to PSS may sign with. With no hash, any parameters will do. */
struct p11a_pss_rule {
    enum p11a_hash hash, mgf_hash;
    uint16_t min_salt;
};

/* Whether the key is so restricted, and if so how. */
bool p11a_key_pss_rule(const struct p11a_key_parts *key, struct p11a_pss_rule *rule);

/* What a caller may know about a named key. */
struct p11a_key_info {
    struct p11a_bytes name; /* not NUL-terminated */
    struct p11a_bytes id;   /* for RSA and ECDSA, the SHA-256 of spki */
    unsigned uses;          /* enum p11a_use bits */
    struct p11a_key_parts key; /* public parts only */
    struct p11a_bytes spki, certificate; /* DER, or empty */
    struct p11a_bytes issuers;           /* the rest of certificate's chain, in order: one DER value after another */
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
