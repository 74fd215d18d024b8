#include "engine.h"
#include "client/cancel.h"

#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define ID "p11accel"

/* How long loading waits under P11ACCEL_OPTIONAL, for a program that cannot do without the answer. */
enum { BRIEF_WAIT_MS = 1000 };

/* What belongs to one ENGINE. A host may load several, as nginx can on reloads. */
struct instance {
    atomic_bool initialised;
    int ciphers[P11A_ALGORITHM_END], digests[P11A_ALGORITHM_END];
    int cipher_count, digest_count;
    /* Set if offered as defaults. libcrypto frees these itself, so each ENGINE needs its own. */
    EVP_PKEY_METHOD *padded;
    EVP_PKEY_ASN1_METHOD *hmac_key;
};

static int instance_index = -1;
static ENGINE_CMD_DEFN commands[2 * P11A_SETTING_COUNT + 1];
static bool ready, being_listed;

/* Whether this is `openssl engine`, which shows what an ENGINE lists, and asks before it initialises it. */
static bool is_being_listed(void)
{
    char arguments[512] = "";

    if (strcmp(program_invocation_short_name, "openssl") != 0)
        return false;
    FILE *file = fopen("/proc/self/cmdline", "re");
    if (!file)
        return false;
    size_t len = fread(arguments, 1, sizeof arguments - 1, file), first = strlen(arguments) + 1;
    fclose(file);
    return first < len && strcmp(arguments + first, "engine") == 0;
}

static void setup(void)
{
    being_listed = P11A_UNCANCELLED(is_being_listed());
    for (unsigned i = 0; i < 2 * P11A_SETTING_COUNT; i++) {
        const struct p11a_setting_name *name = &p11a_setting_names[i % P11A_SETTING_COUNT];
        commands[i] = (ENGINE_CMD_DEFN){ENGINE_CMD_BASE + i, i < P11A_SETTING_COUNT ? name->brief : name->variable,
                                        name->help, ENGINE_CMD_FLAG_STRING};
    }
    instance_index = ENGINE_get_ex_new_index(0, NULL, NULL, NULL, NULL);
    ready = instance_index >= 0 && p11a_errors_setup() && p11a_keys_setup() && p11a_rsa_setup() &&
            p11a_padded_setup() && p11a_ec_setup() && p11a_dsa_setup() && p11a_dh_setup() &&
            p11a_ciphers_setup() && p11a_digests_setup() && p11a_hmac_setup();
}

static struct instance *instance_of(const ENGINE *engine)
{
    return ENGINE_get_ex_data(engine, instance_index);
}

/*
 * Work must reach us before the daemon is known, and so must what lacks only `legacy: true`,
 * for its first use to say so. But the host must not gain a cipher that it lacked. And once a
 * cipher or digest has been registered, libcrypto takes a lock whenever any is started.
 */
static bool is_listed(enum p11a_algorithm algorithm)
{
    const struct p11a_algorithm_info *info = &p11a_algorithms[algorithm];

    if (being_listed)
        return p11a_offers(algorithm);
    if (info->class == P11A_CLASS_CIPHER)
        return p11a_ossl_offloads(algorithm, P11A_ENCRYPT) && (p11a_ossl_is_on_offer(algorithm) || !info->legacy);
    if (info->class == P11A_CLASS_DIGEST)
        return p11a_ossl_offloads(algorithm, P11A_DIGEST);
    return !p11a_daemon().seen || p11a_offers(algorithm) || p11a_ossl_offloads(algorithm, P11A_SIGN);
}

static void list_methods(ENGINE *engine)
{
    struct instance *self = instance_of(engine);

    ENGINE_set_DSA(engine, is_listed(P11A_DSA) ? p11a_dsa_method : NULL);
    ENGINE_set_DH(engine, is_listed(P11A_DH) ? p11a_dh_method : NULL);
    ENGINE_set_RAND(engine, is_listed(P11A_RAND) ? &p11a_rand_method : NULL);

    self->cipher_count = self->digest_count = 0;
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        if (p11a_nid(algorithm) == NID_undef || !is_listed(algorithm))
            continue;
        if (p11a_algorithms[algorithm].class == P11A_CLASS_CIPHER)
            self->ciphers[self->cipher_count++] = p11a_nid(algorithm);
        if (p11a_algorithms[algorithm].class == P11A_CLASS_DIGEST)
            self->digests[self->digest_count++] = p11a_nid(algorithm);
    }
}

/* A failure is left for init to report. Only a listing may call this while openssl.cnf could yet say `optional`. */
static void ask_daemon(ENGINE *engine)
{
    struct p11a_error unreported;

    if (being_listed || (!p11a_ossl_is_optional() && !p11a_daemon().seen))
        p11a_connect(&unreported);
    list_methods(engine);
}

/*
 * Making an EVP_PKEY_METHOD the default for RSA costs OpenSSL 3.0 its RSA key
 * exchange and EVP_PKEY_fromdata, so it is done only for a token that needs it.
 */
static bool choose_defaults(struct instance *self)
{
    struct p11a_error unreported;

    /* Otherwise such a token's work goes to the next provider, or falls back. */
    if (p11a_settings()->optional && !p11a_settings()->fallback && p11a_ossl_offloads(P11A_RSA, P11A_SIGN))
        p11a_connect_within(BRIEF_WAIT_MS, &unreported);
    bool padded = p11a_daemon().no_raw_rsa && p11a_ossl_offloads(P11A_RSA, P11A_SIGN);
    bool hmac = p11a_ossl_offloads(P11A_HMAC_SHA256, P11A_DIGEST);

    if (padded && !self->padded)
        self->padded = p11a_padded_method_new();
    if (hmac && !self->hmac_key)
        self->hmac_key = p11a_hmac_key_method_new();
    return (!padded || self->padded) && (!hmac || self->hmac_key);
}

/*
 * A host makes defaults of all that we list, and what is not offloaded should
 * not pass through an ENGINE at all. ENGINE_set_default asks for our
 * EVP_PKEY_METHODs after the rest and outside its lock, so that is when we step back.
 */
static void withdraw_unwanted(ENGINE *engine)
{
    unsigned offload = p11a_settings()->offload;

    if (!(offload & (P11A_OFFLOAD_RSA | P11A_OFFLOAD_PUBLIC)))
        ENGINE_unregister_RSA(engine);
    if (!(offload & (P11A_OFFLOAD_EC | P11A_OFFLOAD_PUBLIC)))
        ENGINE_unregister_EC(engine);
    if (!(offload & P11A_OFFLOAD_CIPHERS))
        ENGINE_unregister_ciphers(engine);
    if (!(offload & P11A_OFFLOAD_DIGESTS))
        ENGINE_unregister_digests(engine);
    if (!(offload & (P11A_OFFLOAD_DSA | P11A_OFFLOAD_PUBLIC)))
        ENGINE_unregister_DSA(engine);
    if (!(offload & P11A_OFFLOAD_DH))
        ENGINE_unregister_DH(engine);
    if (!(offload & P11A_OFFLOAD_RAND))
        ENGINE_unregister_RAND(engine);
}

/* ENGINE_set_default asks for the lists first, and only then initialises us. */
static void relist(ENGINE *engine)
{
    if (!instance_of(engine)->initialised)
        ask_daemon(engine);
}

static int select_cipher(ENGINE *engine, const EVP_CIPHER **cipher, const int **nids, int nid)
{
    if (cipher)
        return (*cipher = p11a_cipher_method(nid)) != NULL;
    relist(engine);
    *nids = instance_of(engine)->ciphers;
    return instance_of(engine)->cipher_count;
}

static int select_digest(ENGINE *engine, const EVP_MD **digest, const int **nids, int nid)
{
    if (digest)
        return (*digest = p11a_digest_method(nid)) != NULL;
    relist(engine);
    *nids = instance_of(engine)->digests;
    return instance_of(engine)->digest_count;
}

static int select_key_operations(ENGINE *engine, EVP_PKEY_METHOD **method, const int **nids, int nid)
{
    static const int rsa = EVP_PKEY_RSA;
    struct instance *self = instance_of(engine);

    if (!method) {
        /* libcrypto also asks while it frees a finished ENGINE, and then holds its lock. */
        if (self->initialised)
            withdraw_unwanted(engine);
        *nids = &rsa;
        return self->padded != NULL;
    }
    if (nid == EVP_PKEY_RSA)
        *method = self->padded ? self->padded : p11a_padded_method;
    else if (nid == EVP_PKEY_HMAC)
        *method = p11a_hmac_method;
    else
        *method = (EVP_PKEY_METHOD *)EVP_PKEY_meth_find(nid);
    return *method != NULL;
}

static int select_key_type(ENGINE *engine, EVP_PKEY_ASN1_METHOD **method, const int **nids, int nid)
{
    static const int hmac = EVP_PKEY_HMAC;
    struct instance *self = instance_of(engine);

    if (method)
        return (*method = nid == EVP_PKEY_HMAC ? p11a_hmac_key_method(self->hmac_key) : NULL) != NULL;
    *nids = &hmac;
    return self->hmac_key != NULL;
}

static EVP_PKEY *load_private_key(ENGINE *engine, const char *name, UI_METHOD *ui, void *ui_data)
{
    (void)ui, (void)ui_data;
    return p11a_load_private_key(engine, name);
}

static EVP_PKEY *load_public_key(ENGINE *engine, const char *name, UI_METHOD *ui, void *ui_data)
{
    (void)engine, (void)ui, (void)ui_data;
    return p11a_load_public_key(name);
}

/* Many hosts carry on in software after an ENGINE fails, without showing why. */
static bool refuse(const struct p11a_error *error)
{
    p11a_tell("", error->message);
    return p11a_raise(error);
}

static int control(ENGINE *engine, int command, long number, void *text, void (*callback)(void))
{
    struct p11a_error error;
    char sockets[sizeof p11a_settings()->sockets];

    (void)number, (void)callback;
    if (command < ENGINE_CMD_BASE || command >= ENGINE_CMD_BASE + 2 * P11A_SETTING_COUNT || !text) {
        ERR_raise(ERR_LIB_ENGINE, ENGINE_R_CTRL_COMMAND_NOT_IMPLEMENTED);
        return 0;
    }
    strcpy(sockets, p11a_settings()->sockets);
    if (!p11a_init("engine", &error) ||
        !p11a_configure(commands[command - ENGINE_CMD_BASE].cmd_name, text, &error))
        return refuse(&error);
    if (strcmp(sockets, p11a_settings()->sockets) != 0) {
        p11a_disconnect();
        if (being_listed)
            ask_daemon(engine);
    }
    return 1;
}

static int init(ENGINE *engine)
{
    struct instance *self = instance_of(engine);
    struct p11a_error error;

    if (!p11a_init("engine", &error))
        return refuse(&error);
    if (!p11a_ossl_start(&error))
        return p11a_raise(&error);
    if (!choose_defaults(self))
        return p11a_raise_no_memory();
    list_methods(engine);
    self->initialised = true;
    return 1;
}

static int finish(ENGINE *engine)
{
    instance_of(engine)->initialised = false;
    return 1;
}

static int destroy(ENGINE *engine)
{
    OPENSSL_free(instance_of(engine));
    return 1;
}

static int bind_methods(ENGINE *engine, const char *id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct p11a_error unreported; /* init will meet it again */

    /* This comes before setup, so that a fork takes our lock and then the client's, as all other code does. */
    bool configured = p11a_init("engine", &unreported);
    if ((id && strcmp(id, ID) != 0) || pthread_once(&once, setup) != 0 || !ready)
        return 0;
    struct instance *self = OPENSSL_zalloc(sizeof *self);
    if (!self || !ENGINE_set_ex_data(engine, instance_index, self)) {
        OPENSSL_free(self);
        return 0;
    }
    ENGINE_set_id(engine, ID);
    ENGINE_set_name(engine, "p11accel offload engine");
    /* Offload is asked for by name, never picked up by ENGINE_register_all_complete. */
    ENGINE_set_flags(engine, ENGINE_FLAGS_NO_REGISTER_ALL);
    ENGINE_set_cmd_defns(engine, commands);
    ENGINE_set_ctrl_function(engine, control);
    ENGINE_set_init_function(engine, init);
    ENGINE_set_finish_function(engine, finish);
    ENGINE_set_destroy_function(engine, destroy);

    if (p11a_settings()->inside_daemon)
        return 1;
    ENGINE_set_RSA(engine, p11a_rsa_method);
    ENGINE_set_EC(engine, p11a_ec_method);
    ENGINE_set_ciphers(engine, select_cipher);
    ENGINE_set_digests(engine, select_digest);
    ENGINE_set_pkey_meths(engine, select_key_operations);
    ENGINE_set_pkey_asn1_meths(engine, select_key_type);
    ENGINE_set_load_privkey_function(engine, load_private_key);
    ENGINE_set_load_pubkey_function(engine, load_public_key);
    if (configured && being_listed)
        ask_daemon(engine);
    else
        list_methods(engine);
    return 1;
}

#pragma GCC visibility push(default)
IMPLEMENT_DYNAMIC_CHECK_FN()
IMPLEMENT_DYNAMIC_BIND_FN(bind_methods)
#pragma GCC visibility pop
