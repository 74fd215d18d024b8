#include "java.h"

#include <link.h>
#include <string.h>

static int is_java_bridge(struct dl_phdr_info *library, size_t size, void *unused)
{
    const char *slash = strrchr(library->dlpi_name, '/');

    (void)size, (void)unused;
    return slash && strcmp(slash, "/libj2pkcs11.so") == 0;
}

enum p11m_java_search p11m_java_search(const CK_ATTRIBUTE *template, CK_ULONG len)
{
    static const CK_OBJECT_CLASS wanted = CKO_PRIVATE_KEY;
    bool token = false, private_keys = false, by_id = false;

    for (CK_ULONG i = 0; i < len; i++) {
        const CK_ATTRIBUTE *a = &template[i];
        if (a->type == CKA_TOKEN)
            token = true;
        else if (a->type == CKA_CLASS)
            private_keys = a->ulValueLen == sizeof wanted && memcmp(a->pValue, &wanted, sizeof wanted) == 0;
        else if (a->type == CKA_ID)
            by_id = true;
        else
            return P11M_NOT_JAVA;
    }
    if (!token || !private_keys || !dl_iterate_phdr(is_java_bridge, NULL))
        return P11M_NOT_JAVA;
    return by_id ? P11M_JAVA_FETCHES : P11M_JAVA_LISTS;
}

static bool same(const struct p11m_object *a, const struct p11m_object *b, CK_ATTRIBUTE_TYPE type)
{
    return p11m_equal(p11m_get(&a->attributes, type), p11m_get(&b->attributes, type));
}

static bool is_certified(const struct p11m_object *key)
{
    return p11m_get(&key->attributes, CKA_SUBJECT).len > 0;
}

/* Of one key's several names, the one to give is the newest that has a certificate. */
static bool has_better_twin(const struct p11m_table *objects, size_t row)
{
    const struct p11m_object *key = objects->rows[row].object;

    for (size_t i = 0; i < objects->len; i++) {
        const struct p11m_object *other = objects->rows[i].object;
        if (other->retired || !same(key, other, CKA_ID) || !same(key, other, CKA_CLASS) || !same(key, other, CKA_PUBLIC_KEY_INFO))
            continue;
        if (is_certified(other) == is_certified(key) ? i > row : is_certified(other))
            return true;
    }
    return false;
}

bool p11m_java_omits_locked(enum p11m_java_search search, const struct p11m_table *objects, size_t row)
{
    if (search != P11M_JAVA_LISTS)
        return search == P11M_JAVA_FETCHES && has_better_twin(objects, row);
    const CK_KEY_TYPE type = p11m_get_number(&objects->rows[row].object->attributes, CKA_KEY_TYPE);
    return type != CKK_RSA && type != CKK_EC && type != CKK_DSA && type != CKK_DH;
}
