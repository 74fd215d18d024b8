/* Usage: engine_signer ENGINE KEY THREADS MICROSECONDS
 * Signs with an ENGINE's key in this process, and prints the signatures a second. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include <openssl/engine.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static EVP_PKEY *key;
static atomic_long done;

static void need(int ok)
{
    if (!ok) {
        ERR_print_errors_fp(stderr);
        _exit(1);
    }
}

static void *sign(void *unused)
{
    unsigned char digest[32] = {0}, signature[1024];
    EVP_PKEY_CTX *ctx = EVP_PKEY_CTX_new(key, NULL);

    need(ctx && EVP_PKEY_sign_init(ctx) > 0 && EVP_PKEY_CTX_set_signature_md(ctx, EVP_sha256()) > 0);
    for (;; done++)
        need(EVP_PKEY_sign(ctx, signature, &(size_t){sizeof signature}, digest, sizeof digest) > 0);
    return unused;
}

static double now(void)
{
    struct timespec t;

    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

int main(int count, char **arguments)
{
    pthread_t thread;

    need(count == 5 && OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL));
    ENGINE *engine = ENGINE_by_id(arguments[1]);
    need(engine && ENGINE_init(engine) && (key = ENGINE_load_private_key(engine, arguments[2], NULL, NULL)));
    for (int i = 0; i < atoi(arguments[3]); i++)
        need(pthread_create(&thread, NULL, sign, NULL) == 0);
    while (done < 4 * atoi(arguments[3])) /* until its sessions are open */
        usleep(1000);
    double began = now();
    long before = done;
    usleep((useconds_t)atoi(arguments[4]));
    printf("%f", (double)(done - before) / (now() - began));
    fflush(stdout);
    _exit(0);
}
