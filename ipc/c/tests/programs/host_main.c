#include "host_scenarios.h"

ENGINE *engine;

bool error_says(const char *text)
{
    const char *data;
    bool said = false;
    while (ERR_get_error_all(NULL, NULL, NULL, &data, NULL))
        said |= strstr(data, text) != NULL;
    return said;
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"ciphers", ciphers}, {"gcm", gcm}, {"records", records}, {"digests", digests}, {"uncopyable", uncopyable},
        {"hmacs", hmacs}, {"bulk-outage", bulk_outage}, {"keys", keys}, {"defaults", defaults}, {"outage", outage},
        {"forbidden", forbidden}, {"jobs", jobs}, {"abandoned-jobs", abandoned_jobs}, {"patient-jobs", patient_jobs},
        {"digest-gap", digest_gap}, {"failed-copy", failed_copy}, {"flapping", flapping},
        {"follows-reloads", follows_reloads}, {"keeps-through-outages", keeps_through_outages},
        {"cancelled", cancelled}, {"jailed-children", jailed_children}, {"unpads-as-host", unpads_as_host},
    };
    engine = ENGINE_by_id("p11accel");
    CHECK(engine && ENGINE_init(engine));
    int status = run_scenario(scenarios, COUNT(scenarios), argv[argc > 1]);
    ENGINE_finish(engine);
    ENGINE_free(engine);
    return status;
}
