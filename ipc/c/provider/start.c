#include "start.h"

#include <stdatomic.h>

/* The first bad setting. The library's settings last as long as the process, and so does this. */
static _Atomic(const struct p11a_error *) bad_setting;

/* A value from the provider's section of openssl.cnf, or NULL. */
static const char *setting(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core, const char *name)
{
    char *value = NULL;
    OSSL_PARAM params[] = {OSSL_PARAM_utf8_ptr(name, &value, 0), OSSL_PARAM_END};

    while (core->function_id != 0 && core->function_id != OSSL_FUNC_CORE_GET_PARAMS)
        core++;
    return core->function != NULL && OSSL_FUNC_core_get_params(core)(handle, params) ? value : NULL;
}

static bool configure(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core, struct p11a_error *error)
{
    bool ok = p11a_init("provider", error);

    for (size_t i = 0; ok && i < 2 * P11A_SETTING_COUNT; i++) {
        const char *name = i % 2 ? p11a_setting_names[i / 2].variable : p11a_setting_names[i / 2].brief;
        const char *value = setting(handle, core, name);

        if (value != NULL)
            ok = p11a_configure(name, value, error);
    }
    return ok;
}

bool p11a_start(const OSSL_CORE_HANDLE *handle, const OSSL_DISPATCH *core)
{
    static struct p11a_error remembered;
    static atomic_flag claimed = ATOMIC_FLAG_INIT;
    struct p11a_error error;
    bool failure_is_ignored = setting(handle, core, "activate") != NULL && setting(handle, core, "soft_load") == NULL;

    if (configure(handle, core, &error))
        return p11a_ossl_start(&error) || failure_is_ignored || p11a_raise_error(&error);
    if (!failure_is_ignored)
        return p11a_raise_and_tell(&error);
    p11a_tell("", error.message);
    if (!atomic_flag_test_and_set(&claimed)) {
        remembered = error;
        bad_setting = &remembered;
    }
    return true;
}

bool p11a_check_start(struct p11a_error *error)
{
    const struct p11a_settings *settings = p11a_settings();
    const struct p11a_error *bad = bad_setting;

    if (settings->inside_daemon)
        return true;
    if (bad != NULL) {
        *error = *bad;
        return false;
    }
    return p11a_ossl_is_optional() || p11a_daemon().seen || p11a_connect(error);
}
