/* Exercises the provider through libcrypto's API, where the openssl command cannot. */
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                           \
    do {                                                                           \
        if (!(condition)) {                                                        \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, doing, #condition); \
            ERR_print_errors_fp(stderr);                                           \
            _exit(1);                                                              \
        }                                                                          \
    } while (0)

extern const char *doing;

/* A library context without p11accel, which gives the right answers. */
extern OSSL_LIB_CTX *stock;

void compare_bulk(void);
void churn(const char *uri, int rounds);
void sign_in_threads(const char *uri, int rounds);
void sign_in_jobs(const char *uri, int count);
void decrypt_premasters(const char *uri);
void sign_composite(const char *uri, const char *algorithm, const char *digest);
void sign_whole_messages(const char *uri, const char *path);
