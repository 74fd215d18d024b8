#include "index.h"
#include "table.h"

#include <stdlib.h>

/* Only an administrator names keys, so nobody aims for collisions. */
static size_t first_slot(const struct p11m_index *index, const struct p11m_object *object)
{
    uint64_t hash = p11m_mix(P11M_MIX_START, p11m_get(&object->attributes, CKA_LABEL));
    hash = p11m_mix(hash, p11m_get(&object->attributes, CKA_ID));
    return (size_t)(hash ^ hash >> 32) & index->mask;
}

bool p11m_index_build(struct p11m_index *index, const struct p11m_table *table)
{
    size_t size = 1;
    while (size < 4 * table->len) /* sparse, since a key's objects hash alike */
        size *= 2;
    *index = (struct p11m_index){.slots = calloc(size, sizeof *index->slots), .mask = size - 1};
    if (!index->slots)
        return false;
    for (size_t i = 0; i < table->len; i++) {
        size_t at = first_slot(index, table->rows[i].object);
        while (index->slots[at])
            at = (at + 1) & index->mask;
        index->slots[at] = table->rows[i].object;
    }
    return true;
}

struct p11m_object *p11m_index_find(const struct p11m_index *index, const struct p11m_object *object)
{
    for (size_t at = first_slot(index, object); index->slots[at]; at = (at + 1) & index->mask) {
        struct p11m_object *old = index->slots[at];
        if (old->uses == object->uses &&
            p11m_equal(p11a_buffer_bytes(&old->attributes), p11a_buffer_bytes(&object->attributes)))
            return old;
    }
    return NULL;
}

void p11m_index_free(struct p11m_index *index)
{
    free(index->slots);
}
