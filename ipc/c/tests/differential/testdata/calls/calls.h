/*
 * Makes EVP calls, right and wrong, and prints what each did. It expects nothing:
 * the test compares its output with and without p11accel.
 */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <stdio.h>
#include <string.h>

#define COUNT(array) (sizeof array / sizeof *array)

enum { ROOM = 4096 };

/* A buffer for a result. */
struct bytes {
    unsigned char data[ROOM];
    size_t len;
};

/* Bytes to work on, the same in every run. */
extern unsigned char sample[ROOM];

/* Names what follows, up to the next call. */
void topic(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Each prints a result, and then empties and prints the error queue. note returns status. */
long note(const char *what, long status);
void note_text(const char *what, const char *text);
void note_bytes(const char *what, long status, const unsigned char *data, size_t len);
void note_names(const char *what, const OSSL_PARAM *params);

/* Asks for each parameter of a list in turn. */
typedef int getter(void *object, OSSL_PARAM *params);
void note_values(const OSSL_PARAM *list, getter *get, void *object);

/* Notes a call that fills the buffer out. */
#define NOTE_OUTPUT(what, out, call)                                     \
    do {                                                                 \
        (out).len = ROOM;                                                \
        long status_ = (call);                                           \
        note_bytes(what, status_, (out).data, status_ > 0 ? (out).len : 0); \
    } while (0)

/* These end the program if they fail. The caller frees the key. */
EVP_PKEY *read_key(const char *name);
EVP_PKEY *public_half(EVP_PKEY *key);

/* A copy made from the key's numbers, which belongs to whichever provider is preferred. NULL on failure. */
EVP_PKEY *rebuild(EVP_PKEY *key);

void note_context(EVP_PKEY_CTX *ctx);

void try_keys(void);
void try_signatures(void);
void try_encryption(void);
void try_exchanges(void);
void try_bulk(void);
void try_tls(void);
