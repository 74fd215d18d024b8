/*
 * One-shot operations in a single crossing from Go. miekg/pkcs11 crosses once
 * to start and once to run, enters the module twice to run, and leaks its
 * buffer when that fails. Everything off the request path still goes through it.
 */
#ifndef P11A_HSM_DIRECT_H
#define P11A_HSM_DIRECT_H

#include <stdbool.h>
#include <stddef.h>

/* A module's CK_FUNCTION_LIST. It lives as long as the process. */
struct p11a_hsm_functions;

enum p11a_hsm_verb { P11A_HSM_ENCRYPT, P11A_HSM_DECRYPT, P11A_HSM_DIGEST, P11A_HSM_SIGN, P11A_HSM_VERIFY };

/* How the mechanism's parameter is built from a call's numbers and bytes. */
enum p11a_hsm_layout {
	P11A_HSM_BYTES,     /* param as it is */
	P11A_HSM_OAEP,      /* hash, mgf, and extra as the label */
	P11A_HSM_GCM,       /* param as the IV, extra as additional data, tag_bits */
	P11A_HSM_GCM_SHORT, /* the same without ulIvBits, as the 2.40 text had it */
	P11A_HSM_CONTEXT,   /* hedge, and extra as a signature's context */
};

enum p11a_hsm_step { P11A_HSM_INIT, P11A_HSM_LOGIN, P11A_HSM_RUN };

struct p11a_hsm_call {
	enum p11a_hsm_verb verb;
	enum p11a_hsm_layout layout;
	unsigned long session, key, mechanism, hash, mgf, tag_bits, hedge;
	unsigned long param_len, extra_len, pin_len, in_len;
	unsigned long out_len; /* the room, or the signature's length; then the result's */
	bool login;            /* give the PIN again after starting */
	enum p11a_hsm_step step; /* set to the last step tried */
};

/* Writes why a module did not load into the caller's buffer. Thread-safe. */
void p11a_hsm_explain(const char *path, char *reason, size_t room);

/*
 * Starts and finishes an operation, and returns its CK_RV. The buffers stay
 * the caller's, and the module may write to param. Thread-safe for calls on
 * different sessions.
 */
unsigned long p11a_hsm_operate(const struct p11a_hsm_functions *functions, struct p11a_hsm_call *call,
			       unsigned char *param, unsigned char *extra, unsigned char *pin, unsigned char *in,
			       unsigned char *out);

/*
 * Ends an operation in parts, and returns its CK_RV. *out_len is the room in the
 * caller's buffer, and then the result's length. It does not ask for the size
 * first, which kills opencryptoki 3.8 in an HMAC. Thread-safe as above.
 */
unsigned long p11a_hsm_finish(const struct p11a_hsm_functions *functions, enum p11a_hsm_verb verb,
			      unsigned long session, unsigned char *out, unsigned long *out_len);

/* Returns an attribute's length, or 0 if the module does not tell. Thread-safe as above. */
unsigned long p11a_hsm_attribute_length(const struct p11a_hsm_functions *functions, unsigned long session,
					unsigned long object, unsigned long type);

#endif
