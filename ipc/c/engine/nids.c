#include "engine.h"

static int nids[P11A_ALGORITHM_END];

void p11a_set_nid(enum p11a_algorithm algorithm, int nid)
{
    nids[algorithm] = nid;
}

int p11a_nid(enum p11a_algorithm algorithm)
{
    return nids[algorithm];
}

enum p11a_algorithm p11a_algorithm_of(int nid)
{
    for (enum p11a_algorithm algorithm = 0; algorithm < P11A_ALGORITHM_END; algorithm++) {
        if (nids[algorithm] == nid)
            return algorithm;
    }
    return 0;
}
