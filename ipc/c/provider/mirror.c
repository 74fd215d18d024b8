#include "mirror.h"

#include <stdlib.h>

#include "query.h"

static const OSSL_DISPATCH *counterpart(const struct p11a_operation *operation, const struct p11a_slot_functions *own,
                                        const OSSL_DISPATCH *theirs)
{
    const OSSL_DISPATCH *ours = p11a_find_function(own->rows, theirs->function_id);

    for (size_t i = 0; i < sizeof operation->borrowed / sizeof *operation->borrowed; i++) {
        if (operation->borrowed[i] == theirs->function_id)
            return theirs;
    }
    return ours->function_id != 0 ? ours : p11a_find_function(operation->shared, theirs->function_id);
}

/* OpenSSL chooses an encoder by the key's provider, and reads its format from its properties. */
static const char *properties_of(int operation, const OSSL_ALGORITHM *host)
{
    if (operation != OSSL_OP_ENCODER)
        return P11A_PROPERTIES;
    return p11a_rewrite_properties(host->property_definition, (const char *const[2]){"provider=", "fips="},
                                   "provider=p11accel");
}

static const struct p11a_mirror *make_mirror(const struct p11a_operation *operation, size_t slot,
                                             const struct p11a_kind *kind, const OSSL_ALGORITHM *host)
{
    const struct p11a_slot_functions own = operation->of_slot(slot);
    struct p11a_mirror *mirror = calloc(1, sizeof *mirror);
    const char *properties = mirror != NULL ? properties_of(operation->id, host) : NULL;
    size_t count = 0;

    if (properties == NULL) {
        free(mirror);
        return NULL;
    }
    mirror->kind = kind;
    mirror->host = host;
    mirror->ours = (OSSL_ALGORITHM){host->algorithm_names, properties, mirror->functions, host->algorithm_description};
    for (const OSSL_DISPATCH *row = host->implementation; row->function_id != 0 && count < P11A_MAX_FUNCTIONS - 1; row++) {
        const OSSL_DISPATCH *ours = counterpart(operation, &own, row);

        if (ours->function_id != 0)
            mirror->functions[count++] = *ours;
    }
    return mirror;
}

bool p11a_make_mirrors(const struct p11a_operation *operation)
{
    size_t slot = 0;

    for (const OSSL_ALGORITHM *host = p11a_host_algorithms(operation->id);
         host->algorithm_names != NULL && slot < operation->slots; host++) {
        const struct p11a_kind *kind = p11a_kind_served_by(operation->id, host);

        if (kind == NULL)
            continue;
        if (operation->mirrors[slot] == NULL && (operation->mirrors[slot] = make_mirror(operation, slot, kind, host)) == NULL)
            return false;
        slot++;
    }
    return true;
}
