#include <openssl/provider.h>
#include <sys/wait.h>

#include "driver.h"

const char *doing = "starting";
OSSL_LIB_CTX *stock;

/* A child must dial again, and with the socket gone it cannot: the host does everything. */
static void compare_bulk_alone(const char *socket)
{
    int status;

    CHECK(unlink(socket) == 0);
    if (fork() == 0) {
        compare_bulk();
        return;
    }
    CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2 && OSSL_PROVIDER_available(NULL, "p11accel"));
    stock = OSSL_LIB_CTX_new();
    OSSL_PROVIDER *standard = OSSL_PROVIDER_load(stock, "default"), *legacy = OSSL_PROVIDER_load(stock, "legacy");
    CHECK(standard != NULL && legacy != NULL);

    doing = argv[1];
    if (strcmp(doing, "alone") == 0 && argc == 3)
        compare_bulk_alone(argv[2]);
    else if (strcmp(doing, "bulk") == 0)
        compare_bulk();
    else if (strcmp(doing, "premasters") == 0 && argc == 3)
        decrypt_premasters(argv[2]);
    else if (strcmp(doing, "churn") == 0 && argc == 4)
        churn(argv[2], atoi(argv[3]));
    else if (strcmp(doing, "threads") == 0 && argc == 4)
        sign_in_threads(argv[2], atoi(argv[3]));
    else if (strcmp(doing, "jobs") == 0 && argc == 4)
        sign_in_jobs(argv[2], atoi(argv[3]));
    else if (strcmp(doing, "composite") == 0 && argc == 5)
        sign_composite(argv[2], argv[3], argv[4]);
    else if (strcmp(doing, "whole") == 0 && argc == 4)
        sign_whole_messages(argv[2], argv[3]);
    else
        CHECK(!"a known command");

    OSSL_PROVIDER_unload(legacy);
    OSSL_PROVIDER_unload(standard);
    OSSL_LIB_CTX_free(stock);
    return 0;
}
