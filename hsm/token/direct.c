#define _DEFAULT_SOURCE
#include "direct.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The little of Cryptoki's ABI that is used here, so that building needs no vendor's header. */
typedef unsigned long ck_ulong;

enum { CKR_OK = 0, CKR_HOST_MEMORY = 2, CKR_BUFFER_TOO_SMALL = 0x150 };
enum { CKU_CONTEXT_SPECIFIC = 2, CKZ_DATA_SPECIFIED = 1 };

struct ck_mechanism {
	ck_ulong type;
	void *parameter;
	ck_ulong parameter_len;
};

union ck_parameter {
	struct ck_oaep {
		ck_ulong hash, mgf, source;
		unsigned char *label;
		ck_ulong label_len;
	} oaep;
	struct ck_gcm {
		unsigned char *iv;
		ck_ulong iv_len, iv_bits;
		unsigned char *aad;
		ck_ulong aad_len, tag_bits;
	} gcm;
	struct ck_gcm_short {
		unsigned char *iv;
		ck_ulong iv_len;
		unsigned char *aad;
		ck_ulong aad_len, tag_bits;
	} gcm_short;
	struct ck_context {
		ck_ulong hedge;
		unsigned char *context;
		ck_ulong context_len;
	} context;
};

struct ck_attribute {
	ck_ulong type;
	void *value;
	ck_ulong value_len;
};

typedef void (*ck_unused)(void);
typedef ck_ulong (*ck_final)(ck_ulong session, unsigned char *out, ck_ulong *out_len);
typedef ck_ulong (*ck_init)(ck_ulong session, struct ck_mechanism *mechanism, ck_ulong key);
typedef ck_ulong (*ck_run)(ck_ulong session, unsigned char *in, ck_ulong in_len, unsigned char *out, ck_ulong *out_len);

struct p11a_hsm_functions {
	unsigned char version[2];
	ck_unused initialize_to_set_operation_state[18];
	ck_ulong (*login)(ck_ulong session, ck_ulong user, unsigned char *pin, ck_ulong pin_len);
	ck_unused logout_to_get_object_size[5];
	ck_ulong (*get_attribute_value)(ck_ulong session, ck_ulong object, struct ck_attribute *attributes, ck_ulong count);
	ck_unused set_attribute_value_to_find_objects_final[4];
	ck_init encrypt_init;
	ck_run encrypt;
	ck_unused encrypt_update;
	ck_final encrypt_final;
	ck_init decrypt_init;
	ck_run decrypt;
	ck_unused decrypt_update;
	ck_final decrypt_final;
	ck_ulong (*digest_init)(ck_ulong session, struct ck_mechanism *mechanism);
	ck_run digest;
	ck_unused digest_update_and_key[2];
	ck_final digest_final;
	ck_init sign_init;
	ck_run sign;
	ck_unused sign_update;
	ck_final sign_final;
	ck_unused sign_recover[2];
	ck_init verify_init;
	ck_ulong (*verify)(ck_ulong session, unsigned char *in, ck_ulong in_len, unsigned char *sig, ck_ulong sig_len);
};

void p11a_hsm_explain(const char *path, char *reason, size_t room)
{
	const char *why = "it is not a PKCS#11 module: it has no working C_GetFunctionList";

	if (dlopen(path, RTLD_LAZY) == NULL)
		why = dlerror();
	snprintf(reason, room, "%s", why);
}

static struct ck_mechanism describe(const struct p11a_hsm_call *c, union ck_parameter *p, unsigned char *param,
				    unsigned char *extra)
{
	switch (c->layout) {
	case P11A_HSM_OAEP:
		p->oaep = (struct ck_oaep){c->hash, c->mgf, CKZ_DATA_SPECIFIED, extra, c->extra_len};
		return (struct ck_mechanism){c->mechanism, p, sizeof p->oaep};
	case P11A_HSM_GCM:
		p->gcm = (struct ck_gcm){param, c->param_len, 8 * c->param_len, extra, c->extra_len, c->tag_bits};
		return (struct ck_mechanism){c->mechanism, p, sizeof p->gcm};
	case P11A_HSM_GCM_SHORT:
		p->gcm_short = (struct ck_gcm_short){param, c->param_len, extra, c->extra_len, c->tag_bits};
		return (struct ck_mechanism){c->mechanism, p, sizeof p->gcm_short};
	case P11A_HSM_CONTEXT:
		p->context = (struct ck_context){c->hedge, extra, c->extra_len};
		return (struct ck_mechanism){c->mechanism, p, sizeof p->context};
	default:
		return (struct ck_mechanism){c->mechanism, param, c->param_len};
	}
}

/* Some modules ask for more room than their result takes. */
static ck_ulong run(ck_run function, struct p11a_hsm_call *c, unsigned char *in, unsigned char *out)
{
	ck_ulong room = c->out_len, asked, rv = function(c->session, in, c->in_len, out, &c->out_len);
	unsigned char *larger;

	if (rv != CKR_BUFFER_TOO_SMALL)
		return rv == CKR_OK && c->out_len > room ? CKR_BUFFER_TOO_SMALL : rv;
	asked = c->out_len;
	larger = malloc(asked);
	if (larger == NULL)
		return CKR_HOST_MEMORY;
	rv = function(c->session, in, c->in_len, larger, &c->out_len);
	if (rv == CKR_OK && (c->out_len > room || c->out_len > asked))
		rv = CKR_BUFFER_TOO_SMALL;
	if (rv == CKR_OK)
		memcpy(out, larger, c->out_len);
	explicit_bzero(larger, asked);
	free(larger);
	return rv;
}

ck_ulong p11a_hsm_operate(const struct p11a_hsm_functions *f, struct p11a_hsm_call *c, unsigned char *param,
			  unsigned char *extra, unsigned char *pin, unsigned char *in, unsigned char *out)
{
	const ck_init inits[] = {f->encrypt_init, f->decrypt_init, NULL, f->sign_init, f->verify_init};
	const ck_run runs[] = {f->encrypt, f->decrypt, f->digest, f->sign};
	union ck_parameter parameter = {0};
	struct ck_mechanism mechanism = describe(c, &parameter, param, extra);
	unsigned char nothing[2] = {0}; /* a null input is refused, and a null output asks for the size */
	ck_ulong rv;

	in = in != NULL ? in : &nothing[0];
	out = out != NULL ? out : &nothing[1];
	c->step = P11A_HSM_INIT;
	if (c->verb == P11A_HSM_DIGEST)
		rv = f->digest_init(c->session, &mechanism);
	else
		rv = inits[c->verb](c->session, &mechanism, c->key);
	if (rv == CKR_OK && c->login) {
		c->step = P11A_HSM_LOGIN;
		rv = f->login(c->session, CKU_CONTEXT_SPECIFIC, pin, c->pin_len);
	}
	if (rv != CKR_OK)
		return rv;
	c->step = P11A_HSM_RUN;
	if (c->verb == P11A_HSM_VERIFY)
		return f->verify(c->session, in, c->in_len, out, c->out_len);
	return run(runs[c->verb], c, in, out);
}

ck_ulong p11a_hsm_finish(const struct p11a_hsm_functions *f, enum p11a_hsm_verb verb, ck_ulong session,
			 unsigned char *out, ck_ulong *out_len)
{
	const ck_final finals[] = {f->encrypt_final, f->decrypt_final, f->digest_final, f->sign_final};
	ck_ulong room = *out_len, rv = finals[verb](session, out, out_len);

	return rv == CKR_OK && *out_len > room ? CKR_BUFFER_TOO_SMALL : rv;
}

ck_ulong p11a_hsm_attribute_length(const struct p11a_hsm_functions *f, ck_ulong session, ck_ulong object, ck_ulong type)
{
	struct ck_attribute attribute = {type, NULL, 0};

	return f->get_attribute_value(session, object, &attribute, 1) == CKR_OK ? attribute.value_len : 0;
}
