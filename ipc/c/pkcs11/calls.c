/* The Init, Update and Final entry points, and the rules for when an operation ends. */
#include "session.h"

enum call { WHOLE, UPDATE, FINAL };

enum { LONGEST_SIGNATURE = 64 << 10 };

static CK_RV keep_signature(struct p11m_operation *operation, struct p11a_bytes signature)
{
    if (!signature.data)
        return CKR_ARGUMENTS_BAD;
    if (signature.len == 0 || signature.len > LONGEST_SIGNATURE)
        return CKR_SIGNATURE_LEN_RANGE;
    p11a_buffer_append(&operation->signature, signature);
    return operation->signature.failed ? CKR_HOST_MEMORY : CKR_OK;
}

/* signature is NULL, but for C_VerifySignatureInit. */
static CK_RV init_with(CK_SESSION_HANDLE handle, enum p11m_kind kind, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key,
                       const struct p11a_bytes *signature)
{
    struct p11m_session *session;

    CK_RV rv = p11m_session_enter(handle, &session);
    if (rv != CKR_OK)
        return rv;
    struct p11m_operation *operation = &session->operations[kind];
    if (operation->mechanism && mechanism)
        return p11m_session_leave(session, CKR_OPERATION_ACTIVE);
    /* As in version 3.0, no mechanism cancels the operation in progress. */
    if (!operation->mechanism)
        rv = p11m_operation_start(operation, kind, mechanism, key);
    if (rv == CKR_OK && mechanism && signature)
        rv = keep_signature(operation, *signature);
    if (rv != CKR_OK || !mechanism)
        p11m_operation_end(operation);
    return p11m_session_leave(session, rv);
}

static CK_RV init(CK_SESSION_HANDLE handle, enum p11m_kind kind, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
    return init_with(handle, kind, mechanism, key, NULL);
}

static CK_RV dispatch(struct p11m_operation *operation, const struct p11m_step *step)
{
    switch (p11a_algorithms[operation->request.algorithm].class) {
    case P11A_CLASS_DIGEST:
    case P11A_CLASS_MAC:
        return p11m_digest_step(operation, step);
    case P11A_CLASS_CIPHER:
        return p11m_cipher_step(operation, step);
    case P11A_CLASS_PUBLIC_KEY:
        if (p11a_algorithms[operation->request.algorithm].signature_size)
            return p11m_message_step(operation, step);
        if (operation->kind == P11M_SIGN || operation->kind == P11M_VERIFY)
            return p11m_signature_step(operation, step);
        return operation->request.algorithm == P11A_RSA ? p11m_rsa_cipher_step(operation, step) : CKR_MECHANISM_INVALID;
    default:
        return CKR_MECHANISM_INVALID;
    }
}

static CK_RV check_call(const struct p11m_operation *operation, enum call call, const struct p11m_step *step, bool has_output)
{
    if ((step->input.len && !step->input.data) || (step->signature.len && !step->signature.data) ||
        (has_output && !step->output_len))
        return CKR_ARGUMENTS_BAD;
    if (call == WHOLE && operation->in_parts)
        return CKR_OPERATION_ACTIVE;
    return step->input.len > P11M_LONGEST ? p11m_wrong_length(operation) : CKR_OK;
}

/* Every error ends the operation, but for too little room. So does the last step, unless it only asks for the size. */
static CK_RV advance(struct p11m_operation *operation, enum call call, struct p11m_step step)
{
    /* The two ways to verify do not mix. */
    if (!operation->mechanism || step.has_kept_signature != (operation->signature.len > 0))
        return CKR_OPERATION_NOT_INITIALIZED;

    if (step.has_kept_signature)
        step.signature = p11a_buffer_bytes(&operation->signature);
    step.final = call != UPDATE;
    bool is_cipher = operation->kind == P11M_ENCRYPT || operation->kind == P11M_DECRYPT;
    bool has_output = is_cipher || (step.final && operation->kind != P11M_VERIFY);
    CK_RV rv = check_call(operation, call, &step, has_output);
    if (rv == CKR_OK)
        rv = dispatch(operation, &step);

    if (rv == CKR_BUFFER_TOO_SMALL || (rv == CKR_OK && has_output && !step.output))
        return rv;
    operation->in_parts = true;
    if (rv != CKR_OK || step.final)
        p11m_operation_end(operation);
    return rv;
}

static CK_RV run(CK_SESSION_HANDLE handle, enum p11m_kind kind, enum call call, struct p11m_step step)
{
    struct p11m_session *session;
    CK_RV rv = p11m_session_enter(handle, &session);
    return rv != CKR_OK ? rv : p11m_session_leave(session, advance(&session->operations[kind], call, step));
}

CK_RV C_EncryptInit(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key)
{
    return init(session, P11M_ENCRYPT, mechanism, key);
}

CK_RV C_Encrypt(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_ENCRYPT, WHOLE, (struct p11m_step){.input = {in, in_len}, .output = out, .output_len = out_len});
}

CK_RV C_EncryptUpdate(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_ENCRYPT, UPDATE, (struct p11m_step){.input = {in, in_len}, .output = out, .output_len = out_len});
}

CK_RV C_EncryptFinal(CK_SESSION_HANDLE session, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_ENCRYPT, FINAL, (struct p11m_step){.output = out, .output_len = out_len});
}

CK_RV C_DecryptInit(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key)
{
    return init(session, P11M_DECRYPT, mechanism, key);
}

CK_RV C_Decrypt(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_DECRYPT, WHOLE, (struct p11m_step){.input = {in, in_len}, .output = out, .output_len = out_len});
}

CK_RV C_DecryptUpdate(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_DECRYPT, UPDATE, (struct p11m_step){.input = {in, in_len}, .output = out, .output_len = out_len});
}

CK_RV C_DecryptFinal(CK_SESSION_HANDLE session, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_DECRYPT, FINAL, (struct p11m_step){.output = out, .output_len = out_len});
}

CK_RV C_DigestInit(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism)
{
    return init(session, P11M_DIGEST, mechanism, CK_INVALID_HANDLE);
}

CK_RV C_Digest(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_DIGEST, WHOLE, (struct p11m_step){.input = {in, in_len}, .output = out, .output_len = out_len});
}

CK_RV C_DigestUpdate(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len)
{
    return run(session, P11M_DIGEST, UPDATE, (struct p11m_step){.input = {in, in_len}});
}

CK_RV C_DigestFinal(CK_SESSION_HANDLE session, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_DIGEST, FINAL, (struct p11m_step){.output = out, .output_len = out_len});
}

CK_RV C_SignInit(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key)
{
    return init(session, P11M_SIGN, mechanism, key);
}

CK_RV C_Sign(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_SIGN, WHOLE, (struct p11m_step){.input = {in, in_len}, .output = out, .output_len = out_len});
}

CK_RV C_SignUpdate(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len)
{
    return run(session, P11M_SIGN, UPDATE, (struct p11m_step){.input = {in, in_len}});
}

CK_RV C_SignFinal(CK_SESSION_HANDLE session, CK_BYTE_PTR out, CK_ULONG_PTR out_len)
{
    return run(session, P11M_SIGN, FINAL, (struct p11m_step){.output = out, .output_len = out_len});
}

CK_RV C_VerifyInit(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key)
{
    return init(session, P11M_VERIFY, mechanism, key);
}

CK_RV C_Verify(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len, CK_BYTE_PTR signature, CK_ULONG len)
{
    return run(session, P11M_VERIFY, WHOLE, (struct p11m_step){.input = {in, in_len}, .signature = {signature, len}});
}

CK_RV C_VerifyUpdate(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len)
{
    return run(session, P11M_VERIFY, UPDATE, (struct p11m_step){.input = {in, in_len}});
}

CK_RV C_VerifyFinal(CK_SESSION_HANDLE session, CK_BYTE_PTR signature, CK_ULONG len)
{
    return run(session, P11M_VERIFY, FINAL, (struct p11m_step){.signature = {signature, len}});
}

CK_RV p11m_verify_signature_init(CK_SESSION_HANDLE session, CK_MECHANISM_PTR mechanism, CK_OBJECT_HANDLE key,
                                 CK_BYTE_PTR signature, CK_ULONG len)
{
    return init_with(session, P11M_VERIFY, mechanism, key, &(struct p11a_bytes){signature, len});
}

CK_RV p11m_verify_signature(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len)
{
    return run(session, P11M_VERIFY, WHOLE, (struct p11m_step){.input = {in, in_len}, .has_kept_signature = true});
}

CK_RV p11m_verify_signature_update(CK_SESSION_HANDLE session, CK_BYTE_PTR in, CK_ULONG in_len)
{
    return run(session, P11M_VERIFY, UPDATE, (struct p11m_step){.input = {in, in_len}, .has_kept_signature = true});
}

CK_RV p11m_verify_signature_final(CK_SESSION_HANDLE session)
{
    return run(session, P11M_VERIFY, FINAL, (struct p11m_step){.has_kept_signature = true});
}
