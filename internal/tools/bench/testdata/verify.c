/* Reads a certificate and verifies it against its issuer, as a TLS client does, and prints the processor seconds for each. */
#include <openssl/pem.h>
#include <stdlib.h>
#include <time.h>

static X509 *read_certificate(const char *path)
{
    BIO *file = BIO_new_file(path, "r");
    X509 *certificate = file != NULL ? PEM_read_bio_X509(file, NULL, NULL, NULL) : NULL;

    BIO_free(file);
    return certificate;
}

static int verify(X509_STORE *trusted, const unsigned char *der, int len)
{
    X509 *certificate = d2i_X509(NULL, &der, len);
    X509_STORE_CTX *ctx = X509_STORE_CTX_new();
    int ok = certificate != NULL && X509_STORE_CTX_init(ctx, trusted, certificate, NULL) && X509_verify_cert(ctx) == 1;

    X509_STORE_CTX_free(ctx);
    X509_free(certificate);
    return ok;
}

/* The arguments are the issuer's file, the certificate's, and how many times. With none, it only starts OpenSSL. */
int main(int argc, char **argv)
{
    if (argc == 1)
        return !OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL) || EVP_MD_fetch(NULL, "SHA256", NULL) == NULL;

    X509_STORE *trusted = X509_STORE_new();
    unsigned char *der = NULL;

    if (argc != 4 || !X509_STORE_add_cert(trusted, read_certificate(argv[1])))
        return 2;

    int len = i2d_X509(read_certificate(argv[2]), &der), rounds = atoi(argv[3]), ok = verify(trusted, der, len);
    clock_t start = clock();

    for (int i = 0; ok && i < rounds; i++)
        ok = verify(trusted, der, len);
    printf("%.9f\n", (double)(clock() - start) / CLOCKS_PER_SEC / rounds);
    return !ok;
}
