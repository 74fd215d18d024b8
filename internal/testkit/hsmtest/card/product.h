/* The rules by which the card acts as some vendor's product. Each product has a
 * file, whose comments name the source of each rule. Where releases differ, the
 * stricter rule holds. What no rule covers is left to SoftHSM.
 *
 * Functions here that can fail return a CK_RV. All are safe on any thread. */
#ifndef SIM_PRODUCT_H
#define SIM_PRODUCT_H

#include "module.h"

#define SIM_COUNT(array) (sizeof(array) / sizeof *(array))
#define SIM_MAX_ATTRIBUTES 48
#define SIM_MAX_NAME 192

/* A copy of a caller's template that rules may edit. Values stay borrowed. */
struct sim_template {
	CK_ATTRIBUTE at[SIM_MAX_ATTRIBUTES];
	CK_ULONG count;
	char name[SIM_MAX_NAME]; /* room for one value that a rule makes up */
};

/* Leaves room for what rules add. */
CK_RV sim_copy_template(struct sim_template *copy, const CK_ATTRIBUTE *template, CK_ULONG count);
/* Returns NULL if there is no such attribute. */
CK_ATTRIBUTE *sim_find(struct sim_template *template, CK_ATTRIBUTE_TYPE type);
bool sim_flag(struct sim_template *template, CK_ATTRIBUTE_TYPE type, bool otherwise);
/* Returns CK_UNAVAILABLE_INFORMATION if there is no such number. */
CK_ULONG sim_number(struct sim_template *template, CK_ATTRIBUTE_TYPE type);
/* These add an attribute or replace its value, which must outlive the template. */
void sim_put(struct sim_template *template, CK_ATTRIBUTE_TYPE type, const void *value, CK_ULONG size);
void sim_put_flag(struct sim_template *template, CK_ATTRIBUTE_TYPE type, bool value);
/* Makes false each use that a key of this class could have and the template does not ask for. */
void sim_deny_other_uses(struct sim_template *template, CK_OBJECT_CLASS class);
bool sim_among(CK_ULONG value, const CK_ULONG *values, size_t count);

/* Reads a number of one of SoftHSM's objects, or returns CK_UNAVAILABLE_INFORMATION. */
CK_ULONG sim_read_number(struct sim_session *session, CK_OBJECT_HANDLE real, CK_ATTRIBUTE_TYPE type);
/* Answers a caller's request for one attribute. */
CK_RV sim_answer(CK_ATTRIBUTE *attribute, const void *value, CK_ULONG size);
/* Destroys the public object that has the label and id of a private key. */
void sim_destroy_public_half(struct sim_session *session, CK_OBJECT_HANDLE private);

#define SIM_SHA256_PREFIX_SIZE 19
#define SIM_MAX_DIGEST_INFO (SIM_SHA256_PREFIX_SIZE + 64)
/* Writes the DigestInfo of a SHA-1, SHA-256, SHA-384 or SHA-512 hash, and returns its size: zero for any other size of hash. */
CK_ULONG sim_digest_info(CK_BYTE out[SIM_MAX_DIGEST_INFO], const CK_BYTE *hash, CK_ULONG size);

/* The input of a call that computes. A rule may point it at room. */
struct sim_input {
	CK_BYTE *bytes;
	CK_ULONG size;
	CK_BYTE room[SIM_MAX_DIGEST_INFO];
};

/* Any member may be zero. Object handles are SoftHSM's. */
struct sim_product {
	const char *maker, *model; /* the maker always says that it is simulated */
	const CK_MECHANISM_TYPE *mechanisms;
	size_t mechanism_count;
	bool claims_no_hardware; /* neither CKF_HW_SLOT nor CKF_HW */
	bool needs_no_login;     /* and takes any PIN */
	bool reads_objects_once; /* as the switch objects_at_start */
	bool picks_gcm_iv;       /* as the switch overwrite_iv */
	CK_ULONG min_random, max_random;

	void (*describe)(const struct sim_state *state, CK_TOKEN_INFO *info);
	CK_RV (*open)(CK_FLAGS flags);
	/* Finds the part of a PIN that SoftHSM knows. */
	CK_RV (*log_in)(CK_USER_TYPE user, CK_UTF8CHAR **pin, CK_ULONG *size);

	/* These come before SoftHSM's own call. */
	CK_RV (*create)(struct sim_template *object);
	CK_RV (*unwrap)(struct sim_template *key);
	CK_RV (*generate)(struct sim_template *key);
	CK_RV (*generate_pair)(struct sim_session *session, const CK_MECHANISM *mechanism, struct sim_template *public,
			       struct sim_template *private);
	CK_RV (*search)(struct sim_template *wanted);
	CK_RV (*start)(struct sim_session *session, enum sim_verb verb, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key);
	CK_RV (*admit)(struct sim_session *session, const struct sim_operation *operation, struct sim_input *input);

	/* This follows a C_CreateObject that succeeded. */
	CK_RV (*created)(struct sim_session *session, struct sim_template *object);

	/* These take the place of SoftHSM's own call. */
	CK_RV (*read)(struct sim_session *session, CK_OBJECT_HANDLE object, CK_ATTRIBUTE *attribute);
	CK_RV (*destroy)(struct sim_session *session, CK_OBJECT_HANDLE object);
};

extern const struct sim_product sim_metaslot, sim_cloudhsm, sim_yubihsm, sim_cloudkms;

/* Returns the product that the switch of that name chooses: one with no rules if it is zero. */
const struct sim_product *sim_product(const struct sim_state *state);

/* Applies one of the product's rules, if it has that one. */
#define SIM_RULE(state, rule, ...) (sim_product(state)->rule ? sim_product(state)->rule(__VA_ARGS__) : CKR_OK)

#endif
