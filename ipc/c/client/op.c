#include "op.h"

const struct p11a_algorithm_info *p11a_algorithm_info(enum p11a_algorithm algorithm)
{
    return algorithm < P11A_ALGORITHM_END && p11a_algorithms[algorithm].name ? &p11a_algorithms[algorithm] : NULL;
}

const struct p11a_key_type_info *p11a_key_type_info(enum p11a_key_type type)
{
    return type < P11A_KEY_TYPE_END && p11a_key_types[type].name ? &p11a_key_types[type] : NULL;
}

bool p11a_is_secret(enum p11a_key_type type)
{
    const struct p11a_key_type_info *info = p11a_key_type_info(type);
    return info && !info->algorithm;
}

bool p11a_key_type_takes(enum p11a_key_type type, size_t bits)
{
    const struct p11a_key_type_info *info = p11a_key_type_info(type);
    return info && bits >= info->min_bits && bits <= info->max_bits && (bits - info->min_bits) % info->step_bits == 0;
}

enum p11a_algorithm p11a_cipher_with_key(enum p11a_algorithm like, size_t key_size)
{
    const struct p11a_algorithm_info *model = p11a_algorithm_info(like);

    if (!model || model->class != P11A_CLASS_CIPHER)
        return 0;
    if (model->key_size == 0 || model->key_size == key_size)
        return like;
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        const struct p11a_algorithm_info *info = &p11a_algorithms[algorithm];
        if (info->secret == model->secret && info->mode == model->mode && info->key_size == key_size)
            return algorithm;
    }
    return 0;
}

bool p11a_is_public(enum p11a_verb verb)
{
    return verb == P11A_VERIFY || verb == P11A_ENCRYPT;
}

void p11a_advance_counter(uint8_t counter[P11A_MAX_BLOCK], size_t blocks)
{
    for (size_t i = P11A_MAX_BLOCK; i-- > 0; blocks >>= 8) {
        blocks += counter[i];
        counter[i] = (uint8_t)blocks;
    }
}

bool p11a_key_pss_rule(const struct p11a_key_parts *key, struct p11a_pss_rule *rule)
{
    const struct p11a_bytes part = key->public_parts[2];

    if (key->type != P11A_KEY_RSA || key->public_count != 3 || part.len != 5 || part.data[0] != P11A_PAD_PSS)
        return false;
    *rule = (struct p11a_pss_rule){part.data[1], part.data[2], (uint16_t)(part.data[3] << 8 | part.data[4])};
    return true;
}
