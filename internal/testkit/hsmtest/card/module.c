/* Loading, slots and tokens.
 *
 * The module finds everything beside its own file: a copy of SoftHSM, which
 * lets one process load several cards; its configuration; and card0, card1... */
#include "mldsa.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define MAX_TOKENS 16
#define MAX_MECHANISMS 256

CK_FUNCTION_LIST *sim_softhsm;

/* Written only by C_Initialize and C_Finalize. */
static struct sim_token tokens[MAX_TOKENS];
static size_t token_count;
static CK_FUNCTION_LIST functions;

#define PAD(field, text) pad(field, sizeof field, text)

static void pad(CK_UTF8CHAR *field, size_t size, const char *text)
{
	memset(field, ' ', size);
	memcpy(field, text, strlen(text));
}

/* SoftHSM takes its configuration only from the environment, which other cards
 * in this process borrow too: hence a lock that they all can find. */
static CK_RV start_softhsm(CK_FUNCTION_LIST *softhsm, const char *dir)
{
	char path[PATH_MAX];
	int process = open("/proc/self", O_RDONLY | O_CLOEXEC);
	if (process >= 0)
		flock(process, LOCK_EX);
	const char *saved = getenv("SOFTHSM2_CONF");
	char *before = saved ? strdup(saved) : NULL;
	snprintf(path, sizeof path, "%s/softhsm2.conf", dir);
	setenv("SOFTHSM2_CONF", path, 1);
	CK_RV rv = softhsm->C_Initialize(&(CK_C_INITIALIZE_ARGS){.flags = CKF_OS_LOCKING_OK});
	if (before)
		setenv("SOFTHSM2_CONF", before, 1);
	else
		unsetenv("SOFTHSM2_CONF");
	free(before);
	if (process >= 0)
		close(process);
	return rv;
}

static CK_RV find_slot(struct sim_token *token)
{
	CK_SLOT_ID slots[4 * MAX_TOKENS];
	CK_ULONG count;
	CK_TOKEN_INFO info;
	/* SoftHSM brings its list up to date only when asked for the size. */
	CK_RV rv = sim_softhsm->C_GetSlotList(CK_TRUE, NULL, &count);
	count = sizeof slots / sizeof *slots;
	if (rv != CKR_OK || (rv = sim_softhsm->C_GetSlotList(CK_TRUE, slots, &count)) != CKR_OK)
		return rv;
	for (CK_ULONG i = 0; i < count; i++) {
		token->slot = slots[i];
		if (sim_softhsm->C_GetTokenInfo(slots[i], &info) == CKR_OK &&
		    memcmp(info.label, token->state->label, SIM_LABEL_SIZE) == 0)
			return CKR_OK;
	}
	return CKR_TOKEN_NOT_RECOGNIZED;
}

static CK_RV open_tokens(const char *dir)
{
	char path[PATH_MAX];
	while (token_count < MAX_TOKENS) {
		struct sim_token *token = &tokens[token_count];
		*token = (struct sim_token){
			.number = token_count,
			.in_use = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
			.lock = PTHREAD_MUTEX_INITIALIZER,
		};
		snprintf(path, sizeof path, "%s/card%zu", dir, token_count);
		if (access(path, F_OK) != 0)
			break;
		if (!sim_open(&token->card, path, NULL))
			return CKR_DEVICE_ERROR;
		token->state = token->card.state;
		token->client = sim_join(&token->card);
		token_count++;
		CK_RV rv = token->client ? find_slot(token) : CKR_DEVICE_MEMORY;
		if (rv != CKR_OK)
			return rv;
	}
	return CKR_OK;
}

CK_RV C_Initialize(CK_VOID_PTR args)
{
	char own_path[PATH_MAX / 2], path[PATH_MAX];
	CK_FUNCTION_LIST *softhsm;
	Dl_info self;
	(void)args;
	if (sim_softhsm)
		return CKR_CRYPTOKI_ALREADY_INITIALIZED;
	if (!dladdr(&functions, &self))
		return CKR_GENERAL_ERROR;
	snprintf(own_path, sizeof own_path, "%s", self.dli_fname);
	const char *dir = dirname(own_path);
	snprintf(path, sizeof path, "%s/backend.so", dir);
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	CK_C_GetFunctionList get = library ? (CK_C_GetFunctionList)dlsym(library, "C_GetFunctionList") : NULL;
	if (!get || get(&softhsm) != CKR_OK)
		return CKR_GENERAL_ERROR;
	CK_RV rv = start_softhsm(softhsm, dir);
	if (rv != CKR_OK)
		return rv;
	sim_softhsm = softhsm;
	if ((rv = open_tokens(dir)) != CKR_OK)
		C_Finalize(NULL);
	return rv;
}

CK_RV C_Finalize(CK_VOID_PTR reserved)
{
	if (!sim_softhsm)
		return CKR_CRYPTOKI_NOT_INITIALIZED;
	for (; token_count > 0; token_count--) {
		struct sim_token *token = &tokens[token_count - 1];
		if (token->client)
			sim_close_sessions(token);
		free(token->objects);
		sim_close(&token->card);
	}
	CK_RV rv = sim_softhsm->C_Finalize(reserved);
	sim_softhsm = NULL;
	return rv;
}

CK_RV C_GetInfo(CK_INFO_PTR info)
{
	*info = (CK_INFO){.cryptokiVersion = functions.version, .libraryVersion = {1, 0}};
	PAD(info->manufacturerID, "p11accel");
	PAD(info->libraryDescription, "simulated card");
	return sim_softhsm ? CKR_OK : CKR_CRYPTOKI_NOT_INITIALIZED;
}

CK_RV C_GetSlotList(CK_BBOOL only_present, CK_SLOT_ID_PTR slots, CK_ULONG_PTR count)
{
	CK_ULONG found = 0, room = *count;
	if (!sim_softhsm)
		return CKR_CRYPTOKI_NOT_INITIALIZED;
	for (size_t i = 0; i < token_count; i++) {
		if (only_present && tokens[i].state->removed)
			continue;
		if (slots && found < room)
			slots[found] = i;
		found++;
	}
	*count = found;
	return slots && found > room ? CKR_BUFFER_TOO_SMALL : CKR_OK;
}

static CK_RV check_slot(CK_SLOT_ID slot)
{
	if (!sim_softhsm)
		return CKR_CRYPTOKI_NOT_INITIALIZED;
	return slot < token_count ? CKR_OK : CKR_SLOT_ID_INVALID;
}

CK_RV sim_enter_slot(CK_SLOT_ID slot, struct sim_token **token)
{
	CK_RV rv = check_slot(slot);
	if (rv != CKR_OK)
		return rv;
	*token = &tokens[slot];
	rv = sim_enter_token(*token);
	return rv == CKR_DEVICE_REMOVED ? CKR_TOKEN_NOT_PRESENT : rv;
}

CK_RV C_GetSlotInfo(CK_SLOT_ID slot, CK_SLOT_INFO_PTR info)
{
	CK_RV rv = check_slot(slot);
	if (rv != CKR_OK)
		return rv;
	/* Most real modules claim hardware whoever does the work. */
	*info = (CK_SLOT_INFO){.flags = sim_product(tokens[slot].state)->claims_no_hardware ? 0 : CKF_HW_SLOT | CKF_REMOVABLE_DEVICE};
	if (!tokens[slot].state->removed)
		info->flags |= CKF_TOKEN_PRESENT;
	PAD(info->slotDescription, "simulated card");
	PAD(info->manufacturerID, "p11accel");
	return CKR_OK;
}

static CK_FLAGS pin_flags(const struct sim_state *state)
{
	int64_t limit = state->pin_limit, failures = state->pin_failures;
	CK_FLAGS flags = failures ? CKF_USER_PIN_COUNT_LOW : 0;
	if (state->pin_unset)
		flags |= CKF_USER_PIN_TO_BE_CHANGED;
	if (limit && failures == limit - 1)
		flags |= CKF_USER_PIN_FINAL_TRY;
	if (limit && failures >= limit)
		flags |= CKF_USER_PIN_LOCKED;
	return flags;
}

CK_RV C_GetTokenInfo(CK_SLOT_ID slot, CK_TOKEN_INFO_PTR info)
{
	struct sim_token *token;
	CK_RV rv = sim_enter_slot(slot, &token);
	if (rv != CKR_OK)
		return rv;
	if ((rv = sim_softhsm->C_GetTokenInfo(token->slot, info)) == CKR_OK) {
		const struct sim_product *product = sim_product(token->state);
		PAD(info->manufacturerID, product->maker);
		PAD(info->model, product->model);
		info->flags = (info->flags & ~(CK_FLAGS)CKF_USER_PIN_COUNT_LOW) | pin_flags(token->state);
		info->ulMaxSessionCount = info->ulMaxRwSessionCount = (CK_ULONG)token->state->max_sessions;
		if (product->describe)
			product->describe(token->state, info);
	}
	return sim_leave_token(token, rv);
}

CK_RV C_GetMechanismList(CK_SLOT_ID slot, CK_MECHANISM_TYPE_PTR list, CK_ULONG_PTR count)
{
	CK_MECHANISM_TYPE all[MAX_MECHANISMS];
	CK_ULONG total = MAX_MECHANISMS - 3, found = 0, room = *count;
	struct sim_token *token;
	CK_RV rv = sim_enter_slot(slot, &token);
	if (rv != CKR_OK)
		return rv;
	rv = sim_softhsm->C_GetMechanismList(token->slot, all, &total);
	if (rv == CKR_OK) {
		all[total++] = CKM_RSA_X9_31_KEY_PAIR_GEN;
		all[total++] = CKM_ML_DSA_KEY_PAIR_GEN;
		all[total++] = CKM_ML_DSA;
	}
	for (CK_ULONG i = 0; rv == CKR_OK && i < total; i++) {
		if (!sim_offers(token->state, all[i]))
			continue;
		if (list && found < room)
			list[found] = all[i];
		found++;
	}
	*count = found;
	return sim_leave_token(token, list && found > room ? CKR_BUFFER_TOO_SMALL : rv);
}

CK_RV C_GetMechanismInfo(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO_PTR info)
{
	struct sim_token *token;
	CK_RV rv = sim_enter_slot(slot, &token);
	if (rv != CKR_OK)
		return rv;
	if (!sim_offers(token->state, type))
		rv = CKR_MECHANISM_INVALID;
	else if (sim_is_mldsa(type))
		*info = sim_mldsa_info(token->state, type);
	else if ((rv = sim_softhsm->C_GetMechanismInfo(token->slot, sim_real_mechanism(type), info)) == CKR_OK &&
		 !sim_product(token->state)->claims_no_hardware)
		info->flags |= CKF_HW;
	return sim_leave_token(token, rv);
}

CK_RV C_GetFunctionList(CK_FUNCTION_LIST_PTR_PTR list)
{
	*list = &functions;
	return CKR_OK;
}

static CK_RV unsupported(void)
{
	return CKR_FUNCTION_NOT_SUPPORTED;
}

#define HAS(name) .name = name
#define LACKS(name) .name = (CK_##name)(void (*)(void))unsupported

static CK_FUNCTION_LIST functions = {
	.version = {2, 40},
	HAS(C_Initialize), HAS(C_Finalize), HAS(C_GetInfo), HAS(C_GetFunctionList),
	HAS(C_GetSlotList), HAS(C_GetSlotInfo), HAS(C_GetTokenInfo), HAS(C_GetMechanismList), HAS(C_GetMechanismInfo),
	HAS(C_OpenSession), HAS(C_CloseSession), HAS(C_CloseAllSessions), HAS(C_GetSessionInfo),
	HAS(C_Login), HAS(C_Logout),
	HAS(C_CreateObject), HAS(C_CopyObject), HAS(C_DestroyObject), HAS(C_GetAttributeValue), HAS(C_SetAttributeValue),
	HAS(C_FindObjectsInit), HAS(C_FindObjects), HAS(C_FindObjectsFinal),
	HAS(C_EncryptInit), HAS(C_Encrypt), HAS(C_EncryptUpdate), HAS(C_EncryptFinal),
	HAS(C_DecryptInit), HAS(C_Decrypt), HAS(C_DecryptUpdate), HAS(C_DecryptFinal),
	HAS(C_DigestInit), HAS(C_Digest), HAS(C_DigestUpdate), HAS(C_DigestFinal),
	HAS(C_SignInit), HAS(C_Sign), HAS(C_SignUpdate), HAS(C_SignFinal),
	HAS(C_VerifyInit), HAS(C_Verify), HAS(C_VerifyUpdate), HAS(C_VerifyFinal),
	HAS(C_GenerateKey), HAS(C_GenerateKeyPair), HAS(C_WrapKey), HAS(C_UnwrapKey), HAS(C_DeriveKey),
	HAS(C_GenerateRandom),
	LACKS(C_InitToken), LACKS(C_InitPIN), LACKS(C_SetPIN), LACKS(C_GetOperationState), LACKS(C_SetOperationState),
	LACKS(C_GetObjectSize), LACKS(C_DigestKey), LACKS(C_SeedRandom),
	LACKS(C_SignRecoverInit), LACKS(C_SignRecover), LACKS(C_VerifyRecoverInit), LACKS(C_VerifyRecover),
	LACKS(C_DigestEncryptUpdate), LACKS(C_DecryptDigestUpdate), LACKS(C_SignEncryptUpdate), LACKS(C_DecryptVerifyUpdate),
	LACKS(C_GetFunctionStatus), LACKS(C_CancelFunction), LACKS(C_WaitForSlotEvent),
};
