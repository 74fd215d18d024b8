/* An operation in progress. Whoever holds its session's lock may use it. */
#ifndef P11M_OPERATION_H
#define P11M_OPERATION_H

#include "mechanism.h"
#include "object.h"

enum p11m_kind {
    P11M_ENCRYPT, P11M_DECRYPT, P11M_DIGEST, P11M_SIGN, P11M_VERIFY,
    P11M_SESSION_KINDS, /* the rest begin and end within one call */
    P11M_DERIVE = P11M_SESSION_KINDS, P11M_WRAP, P11M_UNWRAP, P11M_KINDS,
};

/* A digest's input is gathered up to here, so that most messages take one request, which a restart cannot cut off. */
enum { P11M_GATHER = 256 << 10 };

/* All zero is no operation. */
struct p11m_operation {
    const struct p11m_mechanism *mechanism;
    enum p11m_kind kind;         /* once started, wrapping is encryption and unwrapping decryption */
    struct p11m_object *object;  /* owned; NULL for a digest */
    struct p11a_key *key;        /* the object's */
    struct p11a_request request; /* all but the input; it points into the object, iv and extra */
    struct p11a_buffer iv, extra;
    struct p11a_buffer signature; /* if C_VerifySignatureInit gave it beforehand */

    bool in_parts;              /* an Update has been made */
    struct p11a_buffer pending; /* input that is held back; to derive, the peer's value */
    struct p11a_stream *stream; /* owned; for RC4, and for a digest or a mu of long input */
    uint64_t counter_room;      /* the bytes that CTR can take before its counter would wrap */

    enum p11a_hash derivation;      /* of ECDH's key derivation function, if it has one */
    struct p11a_buffer shared_info; /* for that function */
};

/* One call's share of an operation. */
struct p11m_step {
    struct p11a_bytes input;
    bool final;
    uint8_t *output;             /* NULL asks only for the size */
    CK_ULONG *output_len;        /* NULL for a call that has no output */
    struct p11a_bytes signature; /* to verify */
    bool has_kept_signature;     /* the call takes none, since the operation has it */
};

/* The CKF_ flag of the mechanisms that do this. */
CK_FLAGS p11m_kind_flag(enum p11m_kind kind);

/* The caller ends the operation, whatever the result. */
CK_RV p11m_operation_start(struct p11m_operation *operation, enum p11m_kind kind, const CK_MECHANISM *mechanism,
                           CK_OBJECT_HANDLE key);

/* Frees and wipes it. It may wait for a copy of its stream, so never call it with the module's lock. */
void p11m_operation_end(struct p11m_operation *operation);

/* Checks a mechanism's parameter, and copies it into an operation that has its key. */
CK_RV p11m_read_parameter(struct p11m_operation *operation, struct p11a_bytes given);

/* Each takes one step. A step that asks for the size, or has too little room, changes nothing. */
CK_RV p11m_cipher_step(struct p11m_operation *operation, const struct p11m_step *step);
CK_RV p11m_digest_step(struct p11m_operation *operation, const struct p11m_step *step);    /* and HMAC */
CK_RV p11m_signature_step(struct p11m_operation *operation, const struct p11m_step *step); /* both ways */
CK_RV p11m_message_step(struct p11m_operation *operation, const struct p11m_step *step);   /* the same, undigested */
CK_RV p11m_rsa_cipher_step(struct p11m_operation *operation, const struct p11m_step *step);

/* Appends the agreed secret. A key derivation function makes wanted bytes of it; 0 is the usual width. */
CK_RV p11m_agree(struct p11m_operation *operation, size_t wanted, struct p11a_buffer *secret);

/* Feeds a digest or HMAC, and if final writes it to output. */
CK_RV p11m_hash(struct p11m_operation *operation, struct p11a_bytes input, bool final, uint8_t output[P11A_MAX_DIGEST]);

/* Runs a request whose output must be len bytes. */
CK_RV p11m_operate_exactly(struct p11a_key *key, const struct p11a_request *request, uint8_t *output, size_t len);

/* Copies a result whose size was not known beforehand to the step's output, if it fits. */
CK_RV p11m_deliver(const struct p11m_step *step, struct p11a_bytes result);

/* Turns the code that encryption or decryption gave into that of C_WrapKey or C_UnwrapKey. */
CK_RV p11m_wrapping_code(enum p11m_kind kind, CK_RV rv);

/* The code for input of the wrong length. */
CK_RV p11m_wrong_length(const struct p11m_operation *operation);

#endif
