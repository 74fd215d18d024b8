/* Whole handshakes and a record each way, between two ends in this process. */
#include "calls.h"

#include <openssl/ssl.h>

static void handshake(const char *key, int version, const char *suite)
{
    SSL_CTX *ctx = SSL_CTX_new(TLS_method());
    unsigned char received[ROOM];
    char path[64];
    BIO *near, *far;

    topic("tls %s %s", key, suite);
    snprintf(path, sizeof path, "%s.key", key);
    note("key", SSL_CTX_use_PrivateKey_file(ctx, path, SSL_FILETYPE_PEM));
    snprintf(path, sizeof path, "%s.crt", key);
    note("certificate", SSL_CTX_use_certificate_chain_file(ctx, path) && SSL_CTX_load_verify_file(ctx, path));
    SSL_CTX_set_security_level(ctx, 0);
    SSL_CTX_set_verify(ctx, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_dh_auto(ctx, 1);
    note("version", SSL_CTX_set_max_proto_version(ctx, version));
    note("suite", version == TLS1_3_VERSION ? SSL_CTX_set_ciphersuites(ctx, suite) : SSL_CTX_set_cipher_list(ctx, suite));
    note("group", SSL_CTX_set1_groups_list(ctx, "P-256"));

    SSL *client = SSL_new(ctx), *server = SSL_new(ctx);
    BIO_new_bio_pair(&near, 0, &far, 0);
    SSL_set_bio(client, near, near);
    SSL_set_bio(server, far, far);
    for (int flight = 0; flight < 4; flight++) {
        SSL_connect(client);
        SSL_accept(server);
    }
    if (note("handshake", SSL_is_init_finished(client) && SSL_is_init_finished(server)) > 0) {
        note_text("agreed", SSL_get_cipher_name(client));
        note("up", SSL_write(client, sample, 1000) == 1000 && SSL_read(server, received, ROOM) == 1000 && memcmp(received, sample, 1000) == 0);
        note("down", SSL_write(server, sample, 1) == 1 && SSL_read(client, received, ROOM) == 1 && received[0] == sample[0]);
    }
    SSL_free(client);
    SSL_free(server);
    SSL_CTX_free(ctx);
}

void try_tls(void)
{
    handshake("rsa", TLS1_3_VERSION, "TLS_AES_128_GCM_SHA256");
    handshake("p256", TLS1_3_VERSION, "TLS_AES_256_GCM_SHA384");
    handshake("pss", TLS1_3_VERSION, "TLS_CHACHA20_POLY1305_SHA256");
    handshake("rsa", TLS1_2_VERSION, "AES128-GCM-SHA256");
    handshake("rsa", TLS1_2_VERSION, "DHE-RSA-AES128-SHA256");
    handshake("p256", TLS1_2_VERSION, "ECDHE-ECDSA-AES256-SHA384");
    handshake("rsa", TLS1_VERSION, "ECDHE-RSA-AES128-SHA");
}
