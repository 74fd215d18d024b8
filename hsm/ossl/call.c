/* Running one call: as an ASYNC job or not, with its PIN, and with OpenSSL's reason if it fails. */
#include "ossl.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ui.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct p11o_module p11o_module;
const struct p11o_backend *p11o_backend;
_Thread_local struct p11o_call *p11o_current;

bool p11o_absent(void)
{
    p11o_current->outcome = P11O_ABSENT;
    return false;
}

bool p11o_rejected(void)
{
    p11o_current->outcome = P11O_REJECTED;
    return false;
}

bool p11o_fail(const char *format, ...)
{
    char *reason = p11o_current->reason;
    size_t used = strlen(reason);
    va_list arguments;

    if (used > 0 && used + 2 < P11O_MAX_TEXT)
        used = (size_t)(stpcpy(reason + used, ": ") - reason);
    va_start(arguments, format);
    vsnprintf(reason + used, P11O_MAX_TEXT - used, format, arguments);
    va_end(arguments);
    return false;
}

static bool library_of(uintptr_t address, Dl_info *library)
{
    Dl_info libcrypto, self;

    return address && dladdr((void *)address, library) && dladdr(RSA_PKCS1_OpenSSL(), &libcrypto) &&
           dladdr(&p11o_module, &self) && library->dli_fbase != libcrypto.dli_fbase && library->dli_fbase != self.dli_fbase;
}

bool p11o_foreign(uintptr_t function)
{
    /* dladdr searches a symbol table, which is too slow for every request. */
    enum { REMEMBERED = 16 };
    static _Thread_local struct {
        uintptr_t function;
        bool foreign;
    } known[REMEMBERED];
    static _Thread_local unsigned next;
    Dl_info library;

    for (int i = 0; i < REMEMBERED; i++)
        if (known[i].function == function)
            return known[i].foreign;
    next = (next + 1) % REMEMBERED;
    known[next].function = function;
    return known[next].foreign = library_of(function, &library);
}

void p11o_note_file(uintptr_t address)
{
    Dl_info library;

    if (library_of(address, &library))
        snprintf(p11o_module.file, sizeof p11o_module.file, "%s", library.dli_fname);
}

/* Answers a module's prompt, and only the first in a call, so that its own retries cost the device no tries. */
static int answer_prompt(UI *ui, UI_STRING *prompt)
{
    struct p11o_call *call = p11o_current;

    if (UI_get_string_type(prompt) != UIT_PROMPT)
        return 1;
    if (!call || call->asked)
        return 0;
    call->asked = true;
    return call->pin.size > 0 && UI_set_result_ex(ui, prompt, (const char *)call->pin.at, (int)call->pin.size) >= 0;
}

static bool prepare_openssl(void)
{
    /* The system's openssl.cnf may load p11accel itself, or anything else. */
    if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_LOAD_CRYPTO_STRINGS, NULL))
        return false;
    UI_METHOD *prompts = UI_create_method("pin_file");
    if (!prompts || UI_method_set_reader(prompts, answer_prompt) != 0)
        return false;
    UI_set_default_method(prompts);
    return true;
}

/* Empties this thread's queue of errors into the call's reason, the deepest first. */
static void collect_errors(struct p11o_call *call)
{
    const char *data;
    int flags;

    for (unsigned long error; (error = ERR_get_error_all(NULL, NULL, NULL, &data, &flags)) != 0;) {
        char one[P11O_MAX_TEXT], code[32];
        const char *text = ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
        bool detailed = (flags & ERR_TXT_STRING) && *data;

        snprintf(code, sizeof code, "error %08lX", error);
        snprintf(one, sizeof one, detailed ? "%s (%s)" : "%s", text ? text : code, data);
        if (!strstr(call->reason, one) && !strstr(one, "p11o_missing")) /* see Module.opening */
            p11o_fail("%s", one);
    }
}

static int take_step(void *unused)
{
    struct p11o_call *call = p11o_current;

    switch (call->step) {
    case P11O_OPEN_ENGINE:
        return prepare_openssl() && p11o_open_engine(call);
    case P11O_OPEN_PROVIDER:
        return prepare_openssl() && p11o_open_provider(call);
    default:
        return call->step <= P11O_DERIVE ? p11o_key_step(call) : p11o_bulk_step(call);
    }
}

/* Sleeps until the module signals the lane. One that pauses without a descriptor is polled. */
static void await_device(ASYNC_WAIT_CTX *lane)
{
    enum { MOST = 8 };
    OSSL_ASYNC_FD fds[MOST];
    struct pollfd polls[MOST];
    size_t count = 0;

    if (!ASYNC_WAIT_CTX_get_all_fds(lane, NULL, &count) || count > MOST || !ASYNC_WAIT_CTX_get_all_fds(lane, fds, &count))
        count = 0;
    for (size_t i = 0; i < count; i++)
        polls[i] = (struct pollfd){.fd = fds[i], .events = POLLIN};
    /* Resuming early does no harm, so neither a signal nor a lost wake-up needs more care. */
    ppoll(polls, count, count ? &(struct timespec){.tv_sec = 1} : &(struct timespec){.tv_nsec = 100000}, NULL);
}

static bool run_job(struct p11o_call *call)
{
    ASYNC_JOB *job = NULL;
    int done = 0, status;

    while ((status = ASYNC_start_job(&job, call->lane, &done, take_step, NULL, 0)) == ASYNC_PAUSE)
        await_device(call->lane);
    return status == ASYNC_FINISH ? done : p11o_fail("OpenSSL could not run an ASYNC job");
}

void p11o_run(struct p11o_call *call)
{
    p11o_current = call;
    if (call->lane ? run_job(call) : take_step(NULL))
        call->outcome = P11O_DONE;
    else
        collect_errors(call);
    ERR_clear_error();
    p11o_current = NULL;
}
