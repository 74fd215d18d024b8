/* Finds a named key's object by its content, for as long as the module's lock is held. */
#ifndef P11M_INDEX_H
#define P11M_INDEX_H

#include "object.h"

struct p11m_index {
    struct p11m_object **slots;
    size_t mask;
};

/* Indexes the objects that the table has now. False when out of memory. */
bool p11m_index_build(struct p11m_index *index, const struct p11m_table *table);

/* Returns an object equal to this one, or NULL. */
struct p11m_object *p11m_index_find(const struct p11m_index *index, const struct p11m_object *object);

void p11m_index_free(struct p11m_index *index);

#endif
