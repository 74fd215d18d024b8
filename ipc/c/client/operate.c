#include "advice.h"

static bool worth_sending(struct p11a_call *call)
{
    bool keep = false;

    if (call->options.own_work && !p11a_advice_consult(call, call->options.own_work, &keep))
        return false;
    return !keep || p11a_fail(call->error, P11A_ERR_USE_HOST, "not worth the trip");
}

static bool attempt(struct p11a_call *call, struct p11a_key *key, const struct p11a_request *request,
                    struct p11a_result *result)
{
    struct p11a_payload payload;
    uint32_t handle;

    if (!p11a_call_connect(call) || !worth_sending(call) || !p11a_key_bind(call, key, request, &handle) ||
        !p11a_place_input(call, request->algorithm, request->input, &payload))
        return false;
    p11a_encode_operate(&call->conn->out, p11a_call_next_id(call), handle, p11a_call_time_left(call), request,
                        &payload);
    return p11a_exchange_payload(call, &payload, result);
}

bool p11a_operate_with(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                       struct p11a_options options, struct p11a_error *error)
{
    struct p11a_call call = p11a_call_start(options, error);
    bool ok;

    result->len = result->tag_len = 0;
    do
        ok = attempt(&call, key, request, result);
    while (!ok && p11a_call_retry(&call));
    p11a_call_end(&call);
    return ok;
}

bool p11a_operate(struct p11a_key *key, const struct p11a_request *request, struct p11a_result *result,
                  struct p11a_error *error)
{
    return p11a_operate_with(key, request, result, (struct p11a_options){0}, error);
}
