/* SoftHSM keeps each ML-DSA key as a DH key, whose numbers it never checks: CKA_BASE
 * is a mark and the parameter set, and CKA_PRIME is the seed or the public key.
 * The program in ../mldsa computes, once for each call. */
#include "mldsa.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SEED_SIZE = 32, MAX_PUBLIC = 2592, MARK = 0xd5, DETERMINISTIC_REQUIRED = 2, REJECTED = 3 };

static const struct {
	CK_ULONG public, signature;
} sizes[] = {[1] = {1312, 2420}, [2] = {1952, 3309}, [3] = {MAX_PUBLIC, 4627}};

struct additional_context {
	CK_ULONG hedge;
	CK_BYTE *bytes;
	CK_ULONG size;
};

bool sim_is_mldsa(CK_MECHANISM_TYPE mechanism)
{
	return mechanism == CKM_ML_DSA || mechanism == CKM_ML_DSA_KEY_PAIR_GEN;
}

static bool takes(const struct sim_state *state, CK_ULONG set)
{
	return set >= 1 && set < SIM_COUNT(sizes) && (int64_t)set <= state->mldsa;
}

CK_MECHANISM_INFO sim_mldsa_info(const struct sim_state *state, CK_MECHANISM_TYPE mechanism)
{
	CK_ULONG highest = takes(state, 3) ? 3 : takes(state, 2) ? 2 : 1;
	return (CK_MECHANISM_INFO){sizes[1].public, sizes[highest].public,
				   CKF_HW | (mechanism == CKM_ML_DSA ? CKF_SIGN | CKF_VERIFY : CKF_GENERATE_KEY_PAIR)};
}

/* Runs the program with the parts as its input, and reads exactly size bytes of its output. */
static CK_RV compute(struct sim_session *session, char *verb, const struct iovec *parts, int count, CK_BYTE *out, CK_ULONG size)
{
	char path[PATH_MAX];
	int input = memfd_create("input", MFD_CLOEXEC), output = memfd_create("output", MFD_CLOEXEC), status = 0;
	posix_spawn_file_actions_t actions;
	pid_t child;
	snprintf(path, sizeof path, "%s/mldsa", session->token->card.dir);
	posix_spawn_file_actions_init(&actions);
	bool ran = pwritev(input, parts, count, 0) > 0 && posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) == 0 &&
		   posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0 &&
		   posix_spawn(&child, path, &actions, NULL, (char *[]){path, verb, NULL}, (char *[]){NULL}) == 0 &&
		   TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && WIFEXITED(status);
	bool whole = ran && WEXITSTATUS(status) == 0 && pread(output, out, size, 0) == (ssize_t)size;
	posix_spawn_file_actions_destroy(&actions);
	close(input);
	close(output);
	return whole ? CKR_OK : ran && WEXITSTATUS(status) == REJECTED ? CKR_SIGNATURE_INVALID : CKR_DEVICE_ERROR;
}

static void drop(struct sim_template *template, CK_ATTRIBUTE_TYPE type)
{
	CK_ATTRIBUTE *found = sim_find(template, type);
	if (found)
		*found = template->at[--template->count];
}

static CK_RV keep(struct sim_session *session, struct sim_template *key, CK_OBJECT_CLASS class, CK_ULONG set, const CK_BYTE *value,
		  CK_ULONG size, CK_OBJECT_HANDLE *made)
{
	const CK_KEY_TYPE type = CKK_DH;
	const CK_BYTE mark[] = {MARK, (CK_BYTE)set};
	struct sim_template kept = *key;
	drop(&kept, CKA_PARAMETER_SET);
	drop(&kept, CKA_SEED);
	sim_put(&kept, CKA_CLASS, &class, sizeof class);
	sim_put(&kept, CKA_KEY_TYPE, &type, sizeof type);
	sim_put(&kept, CKA_BASE, mark, sizeof mark);
	sim_put(&kept, CKA_PRIME, value, size);
	sim_put(&kept, CKA_VALUE, mark, 1);
	return sim_softhsm->C_CreateObject(session->real, kept.at, kept.count, made);
}

CK_RV sim_mldsa_create(struct sim_session *session, struct sim_template *key, CK_OBJECT_HANDLE *made)
{
	CK_ULONG class = sim_number(key, CKA_CLASS), set = sim_number(key, CKA_PARAMETER_SET);
	CK_ATTRIBUTE *value = sim_find(key, class == CKO_PRIVATE_KEY ? CKA_SEED : CKA_VALUE);
	if (!value || set == CK_UNAVAILABLE_INFORMATION)
		return CKR_TEMPLATE_INCOMPLETE;
	if (!takes(session->token->state, set) || value->ulValueLen != (class == CKO_PRIVATE_KEY ? SEED_SIZE : sizes[set].public))
		return CKR_ATTRIBUTE_VALUE_INVALID;
	return keep(session, key, class, set, value->pValue, value->ulValueLen, made);
}

CK_RV sim_mldsa_generate(struct sim_session *session, struct sim_template *public, struct sim_template *private,
			 CK_OBJECT_HANDLE *public_key, CK_OBJECT_HANDLE *private_key)
{
	CK_ULONG set = sim_number(public, CKA_PARAMETER_SET);
	CK_BYTE seed[SEED_SIZE], value[MAX_PUBLIC];
	if (sim_find(private, CKA_PARAMETER_SET))
		return CKR_TEMPLATE_INCONSISTENT;
	if (!takes(session->token->state, set))
		return CKR_ATTRIBUTE_VALUE_INVALID;
	if (getrandom(seed, sizeof seed, 0) != sizeof seed)
		return CKR_DEVICE_ERROR;
	CK_RV rv = compute(session, "public", (struct iovec[]){{&(CK_BYTE){(CK_BYTE)set}, 1}, {seed, sizeof seed}}, 2, value, sizes[set].public);
	if (rv == CKR_OK && (rv = keep(session, public, CKO_PUBLIC_KEY, set, value, sizes[set].public, public_key)) == CKR_OK &&
	    (rv = keep(session, private, CKO_PRIVATE_KEY, set, seed, sizeof seed, private_key)) != CKR_OK)
		sim_softhsm->C_DestroyObject(session->real, *public_key);
	return rv;
}

CK_BYTE sim_mldsa_set(struct sim_session *session, CK_OBJECT_HANDLE object)
{
	CK_BYTE mark[2];
	CK_ATTRIBUTE base = {CKA_BASE, mark, sizeof mark};
	bool marked = session->token->state->mldsa && sim_softhsm->C_GetAttributeValue(session->real, object, &base, 1) == CKR_OK &&
		      base.ulValueLen == sizeof mark && mark[0] == MARK && mark[1] < SIM_COUNT(sizes);
	return marked ? mark[1] : 0;
}

CK_RV sim_mldsa_read(struct sim_session *session, CK_OBJECT_HANDLE key, CK_BYTE set, CK_ATTRIBUTE *attribute)
{
	CK_ATTRIBUTE value = {CKA_PRIME, attribute->pValue, attribute->ulValueLen};
	CK_RV rv = CKR_ATTRIBUTE_TYPE_INVALID;
	switch (attribute->type) {
	case CKA_KEY_TYPE:
		return sim_answer(attribute, &(CK_KEY_TYPE){CKK_ML_DSA}, sizeof(CK_KEY_TYPE));
	case CKA_PARAMETER_SET:
		return sim_answer(attribute, &(CK_ULONG){set}, sizeof(CK_ULONG));
	case CKA_VALUE: case CKA_SEED:
		if (sim_read_number(session, key, CKA_CLASS) == CKO_PRIVATE_KEY)
			rv = CKR_ATTRIBUTE_SENSITIVE;
		else if (attribute->type == CKA_VALUE)
			rv = sim_softhsm->C_GetAttributeValue(session->real, key, &value, 1);
		break;
	case CKA_PRIME: case CKA_BASE:
		break;
	default:
		return sim_softhsm->C_GetAttributeValue(session->real, key, attribute, 1);
	}
	attribute->ulValueLen = rv == CKR_OK ? value.ulValueLen : CK_UNAVAILABLE_INFORMATION;
	return rv;
}

CK_RV sim_mldsa_start(struct sim_session *session, enum sim_verb verb, const CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
	struct sim_context *context = &session->contexts[verb];
	struct additional_context given = {0};
	CK_BBOOL permitted = CK_FALSE;
	if (verb != SIM_SIGN && verb != SIM_VERIFY)
		return CKR_MECHANISM_INVALID;
	CK_ATTRIBUTE use = {verb == SIM_SIGN ? CKA_SIGN : CKA_VERIFY, &permitted, sizeof permitted};
	CK_RV rv = sim_softhsm->C_GetAttributeValue(session->real, key, &use, 1);
	if (rv != CKR_OK && rv != CKR_ATTRIBUTE_TYPE_INVALID)
		return rv;
	if (!sim_mldsa_set(session, key))
		return CKR_KEY_TYPE_INCONSISTENT;
	if (!permitted)
		return CKR_KEY_FUNCTION_NOT_PERMITTED;
	if (mechanism->ulParameterLen == sizeof given)
		memcpy(&given, mechanism->pParameter, sizeof given);
	else if (mechanism->ulParameterLen != 0)
		return CKR_MECHANISM_PARAM_INVALID;
	if (given.hedge > DETERMINISTIC_REQUIRED || given.size > sizeof context->bytes)
		return CKR_MECHANISM_PARAM_INVALID;
	*context = (struct sim_context){.deterministic = given.hedge == DETERMINISTIC_REQUIRED, .size = (CK_BYTE)given.size};
	if (given.size)
		memcpy(context->bytes, given.bytes, given.size);
	return CKR_OK;
}

/* The signature is read for SIM_VERIFY, and written for SIM_SIGN. */
static CK_RV operate(struct sim_session *session, enum sim_verb verb, CK_BYTE set, struct iovec message, CK_BYTE *signature)
{
	struct sim_context *context = &session->contexts[verb];
	CK_BYTE value[MAX_PUBLIC];
	CK_ATTRIBUTE key = {CKA_PRIME, value, sizeof value};
	CK_ULONG given = verb == SIM_VERIFY ? sizes[set].signature : 0;
	CK_RV rv = sim_softhsm->C_GetAttributeValue(session->real, session->operations[verb].key, &key, 1);
	if (rv != CKR_OK)
		return rv;
	const struct iovec parts[] = {{&set, 1}, {value, key.ulValueLen}, {context, 2u + context->size}, {signature, given}, message};
	return compute(session, verb == SIM_SIGN ? "sign" : "verify", parts, SIM_COUNT(parts), signature, sizes[set].signature - given);
}

CK_RV sim_mldsa_sign(struct sim_session *session, CK_BYTE *message, CK_ULONG size, CK_BYTE *signature, CK_ULONG *signature_size)
{
	CK_BYTE set = sim_mldsa_set(session, session->operations[SIM_SIGN].key);
	CK_ULONG room = *signature_size;
	if (!set)
		return CKR_KEY_HANDLE_INVALID;
	*signature_size = sizes[set].signature;
	if (!signature || room < *signature_size)
		return signature ? CKR_BUFFER_TOO_SMALL : CKR_OK;
	return operate(session, SIM_SIGN, set, (struct iovec){message, size}, signature);
}

CK_RV sim_mldsa_verify(struct sim_session *session, CK_BYTE *message, CK_ULONG size, CK_BYTE *signature, CK_ULONG signature_size)
{
	CK_BYTE set = sim_mldsa_set(session, session->operations[SIM_VERIFY].key);
	if (!set)
		return CKR_KEY_HANDLE_INVALID;
	if (signature_size != sizes[set].signature)
		return CKR_SIGNATURE_LEN_RANGE;
	return operate(session, SIM_VERIFY, set, (struct iovec){message, size}, signature);
}
