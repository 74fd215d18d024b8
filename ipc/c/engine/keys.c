#include "keys.h"
#include "client/buffer.h"

#include <pthread.h>
#include <string.h>

struct transparent {
    struct p11a_key *key;
    /* What it was made from. A host may give its key object new numbers between operations. */
    BIGNUM *identity[2];
};

/* Hangs on the ex_data of OpenSSL's key. */
struct attachment {
    struct p11a_key *named;
    struct transparent private_half, public_half;
};

/* Guards every attachment, and its making. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int rsa_index, ec_index, dsa_index, dh_index;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void forget(struct transparent *half)
{
    p11a_key_free(half->key);
    BN_clear_free(half->identity[0]);
    BN_clear_free(half->identity[1]);
    *half = (struct transparent){0};
}

static void free_attachment(struct attachment *attachment)
{
    if (!attachment)
        return;
    p11a_key_free(attachment->named);
    forget(&attachment->private_half);
    forget(&attachment->public_half);
    OPENSSL_free(attachment);
}

static void on_free(void *parent, void *attachment, CRYPTO_EX_DATA *data, int index, long number, void *pointer)
{
    (void)parent, (void)data, (void)index, (void)number, (void)pointer;
    free_attachment(attachment);
}

/* A copy shares a named key, and hands over a transparent one for itself. */
static int on_copy(CRYPTO_EX_DATA *to, const CRYPTO_EX_DATA *from, void **attachment, int index, long number,
                   void *pointer)
{
    const struct attachment *original = *attachment;
    struct attachment *copy = NULL;

    (void)from, (void)number, (void)pointer;
    if (original && original->named) {
        copy = OPENSSL_zalloc(sizeof *copy);
        if (!copy)
            return 0;
        copy->named = p11a_key_ref(original->named);
    }
    free_attachment(CRYPTO_get_ex_data(to, index));
    *attachment = copy;
    return 1;
}

bool p11a_keys_setup(void)
{
    rsa_index = RSA_get_ex_new_index(0, NULL, NULL, on_copy, on_free);
    ec_index = EC_KEY_get_ex_new_index(0, NULL, NULL, on_copy, on_free);
    dsa_index = DSA_get_ex_new_index(0, NULL, NULL, on_copy, on_free);
    dh_index = DH_get_ex_new_index(0, NULL, NULL, on_copy, on_free);
    return rsa_index >= 0 && ec_index >= 0 && dsa_index >= 0 && dh_index >= 0 &&
           pthread_atfork(take_lock, drop_lock, drop_lock) == 0;
}

static struct attachment *attached_locked(struct p11a_holder holder)
{
    if (holder.rsa)
        return RSA_get_ex_data(holder.rsa, rsa_index);
    if (holder.ec)
        return EC_KEY_get_ex_data(holder.ec, ec_index);
    return holder.dsa ? DSA_get_ex_data(holder.dsa, dsa_index) : DH_get_ex_data(holder.dh, dh_index);
}

static struct attachment *attach_locked(struct p11a_holder holder)
{
    struct attachment *attachment = attached_locked(holder);
    if (attachment || !(attachment = OPENSSL_zalloc(sizeof *attachment)))
        return attachment;
    if (holder.rsa   ? RSA_set_ex_data(holder.rsa, rsa_index, attachment)
        : holder.ec  ? EC_KEY_set_ex_data(holder.ec, ec_index, attachment)
        : holder.dsa ? DSA_set_ex_data(holder.dsa, dsa_index, attachment)
                     : DH_set_ex_data(holder.dh, dh_index, attachment))
        return attachment;
    OPENSSL_free(attachment);
    return NULL;
}

bool p11a_hold_named(struct p11a_holder holder, struct p11a_key *key)
{
    take_lock();
    struct attachment *attachment = attach_locked(holder);
    if (attachment)
        attachment->named = p11a_key_ref(key);
    drop_lock();
    return attachment != NULL;
}

static struct p11a_key *named_key(struct p11a_holder holder, const struct p11a_request *request)
{
    if (p11a_is_public(request->verb))
        return NULL;
    take_lock();
    const struct attachment *attachment = attached_locked(holder);
    struct p11a_key *key = attachment ? attachment->named : NULL;
    drop_lock();
    return key;
}

bool p11a_holds_named(struct p11a_holder holder)
{
    return named_key(holder, &(struct p11a_request){.verb = P11A_SIGN}) != NULL;
}

static size_t size_of(const BIGNUM *const numbers[P11A_MAX_PARTS])
{
    size_t size = 0;
    for (size_t i = 0; i < P11A_MAX_PARTS && numbers[i]; i++)
        size += (size_t)BN_num_bytes(numbers[i]);
    return size;
}

/* storage has room for them all. Returns their count. */
static size_t serialise(const BIGNUM *const numbers[P11A_MAX_PARTS], struct p11a_buffer *storage,
                        struct p11a_bytes *parts)
{
    size_t count = 0;
    for (; count < P11A_MAX_PARTS && numbers[count]; count++) {
        uint8_t *place = storage->data + storage->len;
        parts[count] = (struct p11a_bytes){place, (size_t)BN_bn2bin(numbers[count], place)};
        storage->len += parts[count].len;
    }
    return count;
}

static BIGNUM *point_as_number(struct p11a_holder holder, const EC_POINT *point)
{
    return EC_POINT_point2bn(EC_KEY_get0_group(holder.ec), point, POINT_CONVERSION_UNCOMPRESSED, NULL, NULL);
}

static struct p11a_key *make_key(struct p11a_holder holder, struct p11a_numbers numbers)
{
    struct p11a_key_parts parts = {.type = numbers.type};
    struct p11a_buffer storage = {0};
    struct p11a_key *key = NULL;
    struct p11a_error unreported; /* it can only be memory */
    BIGNUM *point = NULL;

    if (numbers.point)
        numbers.public_parts[0] = point = point_as_number(holder, numbers.point);
    if (numbers.public_parts[0] &&
        p11a_buffer_reserve(&storage, size_of(numbers.public_parts) + size_of(numbers.private_parts) + 1)) {
        parts.public_count = serialise(numbers.public_parts, &storage, parts.public_parts);
        parts.private_count = serialise(numbers.private_parts, &storage, parts.private_parts);
        p11a_key_new(&parts, &key, &unreported);
    }
    p11a_buffer_free(&storage);
    BN_free(point);
    return key;
}

static bool is_current(const struct transparent *half, const BIGNUM *const identity[2])
{
    return half->key && BN_cmp(half->identity[0], identity[0]) == 0 && BN_cmp(half->identity[1], identity[1]) == 0;
}

static const BIGNUM *last_public_part(const struct p11a_numbers *numbers)
{
    size_t last = 0;
    while (last + 1 < P11A_MAX_PARTS && numbers->public_parts[last + 1])
        last++;
    return numbers->public_parts[last];
}

/* The result is the holder's, which the host keeps alive through a pause. NULL when out of memory. */
static struct p11a_key *transparent_key(struct p11a_holder holder, struct p11a_numbers numbers, bool public_only)
{
    /* A key is told by its modulus or group, and by its secret or else its public value. */
    const BIGNUM *identity[2] = {
        numbers.point ? EC_GROUP_get0_order(EC_KEY_get0_group(holder.ec)) : numbers.public_parts[0],
        numbers.private_parts[0],
    };
    struct p11a_key *key = NULL;
    BIGNUM *point = NULL;

    if (public_only) {
        memset(numbers.private_parts, 0, sizeof numbers.private_parts);
        identity[1] = numbers.point ? point = point_as_number(holder, numbers.point) : last_public_part(&numbers);
    }

    take_lock();
    struct attachment *attachment = identity[1] ? attach_locked(holder) : NULL;
    if (attachment) {
        struct transparent *half = public_only ? &attachment->public_half : &attachment->private_half;
        if (!is_current(half, identity)) {
            forget(half);
            if ((half->identity[0] = BN_dup(identity[0])) && (half->identity[1] = BN_dup(identity[1])))
                half->key = make_key(holder, numbers);
        }
        key = half->key;
    }
    drop_lock();
    BN_free(point);
    return key;
}

/* OpenSSL queues no error for an ECDSA or DSA signature that is merely wrong. */
static bool report(const struct p11a_error *error)
{
    return error->code != P11A_ERR_USE_HOST && error->code != P11A_ERR_BAD_SIGNATURE && p11a_raise(error);
}

bool p11a_key_operate(struct p11a_holder holder, const struct p11a_numbers *numbers, const struct p11a_request *request,
                      struct p11a_result *result, struct p11a_error *error)
{
    struct p11a_key *key = named_key(holder, request);

    if (!key) {
        if (!p11a_ossl_offloads(request->algorithm, request->verb))
            return p11a_use_host(error);
        if ((!numbers->public_parts[0] && !numbers->point) ||
            (!p11a_is_public(request->verb) && !numbers->private_parts[0]))
            return p11a_key_decline(holder, request, "the key lacks parts that the daemon needs", error);
        key = transparent_key(holder, *numbers, p11a_is_public(request->verb));
    }
    if (!key) {
        p11a_raise_no_memory();
        return p11a_fail(error, P11A_ERR_MEMORY, "out of memory");
    }
    return p11a_ossl_operate(key, request, result, error) || report(error);
}

bool p11a_key_decline(struct p11a_holder holder, const struct p11a_request *request, const char *why,
                      struct p11a_error *error)
{
    if (named_key(holder, request))
        p11a_fail(error, P11A_ERR_UNSUPPORTED, "a named key cannot do this: %s", why);
    else if (p11a_ossl_offloads(request->algorithm, request->verb))
        p11a_ossl_decline(request->algorithm, request->verb, why, error);
    else
        p11a_use_host(error);
    return report(error);
}
