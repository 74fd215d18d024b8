/* Named keys as OpenSSL's: the public half, with our method and the daemon's key behind it. */
#include "keys.h"

#include <openssl/x509.h>
#include <string.h>

#define SCHEME "p11accel:"

/* The name of a key's type if it is a pair that the ENGINE has no method for, or else NULL. */
static const char *foreign_type(const struct p11a_key_parts *key)
{
    const struct p11a_key_type_info *type = p11a_key_type_info(key->type);
    struct p11a_pss_rule rule;

    if (p11a_key_pss_rule(key, &rule))
        return "restricted to RSA-PSS";
    return type && type->seed_size ? type->name : NULL;
}

/* Returns the key and sets *public_key, or raises why not. The caller frees both. */
static struct p11a_key *open_pair(const char *name, EVP_PKEY **public_key)
{
    struct p11a_error error;
    struct p11a_key *key;

    if (!name)
        name = "";
    if (strncmp(name, SCHEME, strlen(SCHEME)) == 0)
        name += strlen(SCHEME);
    if (!p11a_key_open(name, (struct p11a_bytes){0}, &key, &error)) {
        p11a_raise(&error);
        return NULL;
    }
    struct p11a_bytes spki = p11a_key_info(key)->spki;
    const char *foreign = foreign_type(&p11a_key_info(key)->key);
    *public_key = spki.len && !foreign ? d2i_PUBKEY(NULL, &spki.data, (long)spki.len) : NULL;
    if (*public_key)
        return key;
    p11a_key_free(key);
    if (foreign)
        p11a_fail(&error, P11A_ERR_UNSUPPORTED,
                  "key \"%s\" is %s, which the ENGINE cannot load: use the p11accel provider or the PKCS#11 module", name,
                  foreign);
    else
        p11a_fail(&error, P11A_ERR_UNSUPPORTED,
                  "key \"%s\" has no public half: the ENGINE loads RSA, ECDSA and DSA keys", name);
    p11a_raise(&error);
    return NULL;
}

EVP_PKEY *p11a_load_public_key(const char *name)
{
    EVP_PKEY *public_key = NULL;
    p11a_key_free(open_pair(name, &public_key));
    return public_key;
}

/* A key whose method is not the host's is never exported to a provider, so its operations come to us. */
static bool adopt(EVP_PKEY *pkey, EVP_PKEY *public_key, struct p11a_key *key, ENGINE *engine)
{
    struct p11a_holder holder = {0};
    const struct p11a_key_type_info *type = p11a_key_type_info(p11a_key_info(key)->key.type);
    struct p11a_error error;
    bool adopted;

    switch (type ? type->algorithm : 0) {
    case P11A_RSA:
        holder.rsa = EVP_PKEY_get1_RSA(public_key);
        adopted = holder.rsa && RSA_set_method(holder.rsa, p11a_rsa_method) && EVP_PKEY_set1_RSA(pkey, holder.rsa) &&
                  EVP_PKEY_set1_engine(pkey, engine);
        if (adopted)
            RSA_set_flags(holder.rsa, RSA_FLAG_EXT_PKEY);
        break;
    case P11A_DSA:
        holder.dsa = EVP_PKEY_get1_DSA(public_key);
        adopted = holder.dsa && DSA_set_method(holder.dsa, p11a_dsa_method) && EVP_PKEY_set1_DSA(pkey, holder.dsa);
        break;
    case P11A_ECDSA:
        holder.ec = EVP_PKEY_get1_EC_KEY(public_key);
        adopted = holder.ec && EC_KEY_set_method(holder.ec, p11a_ec_method) && EVP_PKEY_set1_EC_KEY(pkey, holder.ec);
        break;
    default:
        p11a_fail(&error, P11A_ERR_UNSUPPORTED, "the ENGINE loads only RSA, ECDSA and DSA keys");
        return p11a_raise(&error);
    }
    adopted = adopted && p11a_hold_named(holder, key);
    RSA_free(holder.rsa);
    DSA_free(holder.dsa);
    EC_KEY_free(holder.ec);
    return adopted;
}

EVP_PKEY *p11a_load_private_key(ENGINE *engine, const char *name)
{
    EVP_PKEY *public_key = NULL;
    struct p11a_key *key = open_pair(name, &public_key);
    EVP_PKEY *pkey = key ? EVP_PKEY_new() : NULL;

    if (pkey && !adopt(pkey, public_key, key, engine)) {
        EVP_PKEY_free(pkey);
        pkey = NULL;
    }
    EVP_PKEY_free(public_key);
    p11a_key_free(key);
    return pkey;
}
