#include "query.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

static bool holds(const char *clause, size_t len, const char *word)
{
    return word != NULL && memmem(clause, len, word, strlen(word)) != NULL;
}

char *p11a_rewrite_properties(const char *properties, const char *const dropped[2], const char *added)
{
    char *result = malloc(strlen(properties) + 1 + strlen(added) + 1), *end = result;

    if (result == NULL)
        return NULL;
    end = stpcpy(end, added);
    for (size_t len; *properties != '\0'; properties += len + (properties[len] == ',')) {
        len = strcspn(properties, ",");
        if (holds(properties, len, dropped[0]) || holds(properties, len, dropped[1]))
            continue;
        if (end != result)
            *end++ = ',';
        end = mempcpy(end, properties, len);
    }
    *end = '\0';
    return result;
}

char *p11a_host_query(const char *query)
{
    bool offers_digests = (p11a_settings()->offload & P11A_OFFLOAD_DIGESTS) != 0;

    return p11a_rewrite_properties(query != NULL ? query : "", (const char *const[2]){"p11accel"},
                                   offers_digests ? "p11accel.offload!=yes" : "");
}

enum p11a_hash p11a_host_hash(const struct p11a_host *host, const char *name, const char *query)
{
    ERR_set_mark();
    EVP_MD *md = EVP_MD_fetch(host->library, name, query);
    enum p11a_hash hash = md != NULL ? p11a_ossl_hash(EVP_MD_get_type(md)) : P11A_HASH_NONE;

    EVP_MD_free(md);
    ERR_pop_to_mark();
    return hash;
}
