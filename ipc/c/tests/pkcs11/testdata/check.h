/* What the conformance program's files share. The first failed check ends it. */
#include <p11-kit/pkcs11.h>

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern CK_FUNCTION_LIST *p11;
extern CK_SESSION_HANDLE s;

#define SAME(got, want)                                                                                  \
    do {                                                                                                 \
        unsigned long got_ = (got), want_ = (want);                                                      \
        if (got_ != want_) {                                                                             \
            fprintf(stderr, "%s:%d: %s is %#lx, want %#lx\n", __FILE__, __LINE__, #got, got_, want_);    \
            _exit(1);                                                                                    \
        }                                                                                                \
    } while (0)
#define CHECK(condition) SAME(!!(condition), 1)
#define FAILS(call, code) SAME(p11->call, code)
#define OK(call) FAILS(call, CKR_OK)

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PLAIN(type) (&(CK_MECHANISM){type, NULL, 0})
#define WITH(type, given) (&(CK_MECHANISM){type, &(given), sizeof(given)})
#define NUMBER(type, n) {type, &(CK_ULONG){n}, sizeof(CK_ULONG)}
#define FLAG(type, b) {type, &(CK_BBOOL){b}, 1}

/* Returns the one object with this label and class, or CK_INVALID_HANDLE. */
CK_OBJECT_HANDLE find(const char *label, CK_OBJECT_CLASS class);
CK_OBJECT_HANDLE secret_key(CK_KEY_TYPE type, CK_BYTE *key, CK_ULONG len);

/* Whether the module is SoftHSM, which test_rules is also run on. */
extern bool on_softhsm;

void test_rules(void);
void test_saved_state(void);
void test_cancellation(void);
void test_bad_arguments(void);
void test_every_object(void);
void test_key_pairs(void);
void test_bulk(void);
void test_generated(void);
