/* The C half of a worker that runs one OpenSSL ENGINE or provider.
 *
 * Go fills in a call and passes it to p11o_run. After P11O_OPEN_* has returned,
 * calls may be made on any number of threads, each with its own lane.
 * Functions return true, or a pointer, on success. */
#ifndef P11O_OSSL_H
#define P11O_OSSL_H

#define OPENSSL_SUPPRESS_DEPRECATED /* an ENGINE has no other interface */

#include <openssl/async.h>
#include <openssl/evp.h>
#include <openssl/rsa.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a call does, and the fields that it reads. */
enum p11o_step {
    P11O_OPEN_ENGINE,   /* name, and the options in `in`: each name and value ends in a NUL */
    P11O_OPEN_PROVIDER, /* name, and a configuration file's text in `in` */

    P11O_IMPORT,   /* type, nid (of a curve), parts, private_parts; sets key */
    P11O_IMPORT_SEEDED, /* name (of the key's type), parts, private_parts; sets key */
    P11O_OPEN_KEY, /* name, pin; sets key, and writes its SubjectPublicKeyInfo */
    P11O_SIGN,     /* key, padding, hash, in, pin; or with whole_message, extra and deterministic */
    P11O_VERIFY,   /* key, hash, in, tag; or with whole_message, extra */
    P11O_ENCRYPT,  /* key, in; raw RSA */
    P11O_DECRYPT,  /* key, padding, hash, in, pin */
    P11O_DERIVE,   /* key; type, nid and parts of the peer's key: a point, or p, g and the public value */

    /* These start state unless it is running, feed it `in`, and end it if final is set. */
    P11O_CIPHER, /* nid, encrypt, secret, iv; for GCM, extra and tag or tag_size */
    P11O_DIGEST, /* hash */
    P11O_HMAC,   /* hash, secret */
    P11O_COPY,   /* from; sets state */
    P11O_RANDOM, /* fills out */
    P11O_FREE,   /* frees key and state */
};

enum p11o_outcome {
    P11O_FAILED,
    P11O_DONE,
    P11O_ABSENT,   /* the module does not implement this */
    P11O_REJECTED, /* a signature, a tag or padding is wrong */
};

enum {
    P11O_MAX_PARTS = 5,
    P11O_MAX_TEXT = 768,
    P11O_SLACK = 128, /* out has this much more room than the input needs */
};

struct p11o_bytes {
    const uint8_t *at;
    size_t size;
};

/* A cipher, digest or HMAC under way. One call uses it at a time. */
struct p11o_state {
    EVP_CIPHER_CTX *cipher;
    EVP_MD_CTX *digest;
    EVP_MAC_CTX *mac;
    bool signs; /* digest is an ENGINE's HMAC */
};

/* The caller owns all that a call points to, and any key or state that it is left with. */
struct p11o_call {
    enum p11o_step step;
    ASYNC_WAIT_CTX *lane; /* if set, the call runs as an ASYNC job */
    EVP_PKEY *key;
    struct p11o_state state, from;
    int type, nid, hash, padding, tag_size;
    bool private_parts, encrypt, final;
    bool whole_message, deterministic;
    bool starved; /* the key is to be one that OpenSSL's own ECDSA cannot sign with */
    struct p11o_bytes name; /* ends in a NUL */
    struct p11o_bytes in, extra, iv, secret, tag, pin;
    struct p11o_bytes parts[P11O_MAX_PARTS]; /* as package op orders them */
    uint8_t *out;
    size_t room, written;

    enum p11o_outcome outcome;
    bool asked;     /* the module wanted a PIN */
    bool passed_on; /* the ENGINE had OpenSSL's own arithmetic do the work */
    char reason[P11O_MAX_TEXT];
};

/* What the module says of itself. It does not change once the module is open. */
struct p11o_module {
    char id[P11O_MAX_TEXT], name[P11O_MAX_TEXT];
    char file[4096];  /* empty if it is part of libcrypto */
    bool holds_keys;  /* it can open a key by name */
    bool marks_keys;  /* it tells its own keys from others */
};
extern struct p11o_module p11o_module;

void p11o_run(struct p11o_call *call);

/* All below is for the C files. */

/* A key's numbers, by the place that each has in struct p11o_numbers. */
enum { P11O_N, P11O_E, P11O_D, P11O_P, P11O_Q, P11O_DP, P11O_DQ, P11O_QINV, P11O_G, P11O_Y, P11O_X, P11O_NUMBERS };

struct p11o_numbers {
    int type, curve;
    struct p11o_bytes point;
    BIGNUM *at[P11O_NUMBERS]; /* NULL for those that the key lacks */
    bool starved;
};

/* What differs between an ENGINE and a provider. A function that finds no such
 * algorithm in the module returns p11o_absent(). */
struct p11o_backend {
    EVP_PKEY *(*import)(const struct p11o_numbers *numbers);
    EVP_PKEY *(*open_key)(const char *name);
    /* Returns a context in which the module itself does this step with the key. */
    EVP_PKEY_CTX *(*context)(EVP_PKEY *key, enum p11o_step step);
    /* Gives ctx its algorithm, and no key yet. */
    bool (*choose_cipher)(EVP_CIPHER_CTX *ctx, int nid, bool encrypt);
    bool (*start_digest)(struct p11o_state *state, int hash);
    bool (*start_hmac)(struct p11o_state *state, int hash, struct p11o_bytes secret);
    bool (*random)(uint8_t *out, size_t size);

    /* These are for keys that sign whole messages, and are NULL for an ENGINE. */
    EVP_PKEY *(*import_seeded)(const char *type, struct p11o_bytes public, struct p11o_bytes seed);
    /* Readies ctx for the module itself to sign or verify. */
    bool (*start_message)(EVP_MD_CTX *ctx, EVP_PKEY *key, enum p11o_step step, const OSSL_PARAM *parameters);
};
extern const struct p11o_backend *p11o_backend;

/* The call that this thread is in. A paused job has its thread to itself. */
extern _Thread_local struct p11o_call *p11o_current;

/* Each sets the current call's outcome or reason, and returns false. */
bool p11o_absent(void);
bool p11o_rejected(void);
bool p11o_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Copies the name of the library that holds an address to p11o_module.file, unless it is libcrypto. */
void p11o_note_file(uintptr_t address);
/* Whether a function is in neither libcrypto nor this program. */
bool p11o_foreign(uintptr_t function);

bool p11o_open_engine(struct p11o_call *call);
bool p11o_open_provider(struct p11o_call *call);
bool p11o_key_step(struct p11o_call *call);
bool p11o_bulk_step(struct p11o_call *call);

#endif
