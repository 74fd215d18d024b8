/* AES-128-CBC, SHA-256 and HMAC-SHA256. It also lists AES-256-CBC and SHA-512,
 * and returns OpenSSL's own for them, as real ENGINEs do with what they have turned off. */
#include "face.h"

#include <openssl/aes.h>
#include <openssl/sha.h>
#include <string.h>

static EVP_CIPHER *aes;
static EVP_MD *sha256;
static EVP_PKEY_METHOD *hmac;
static EVP_PKEY_ASN1_METHOD *hmac_key;

static int start_aes(EVP_CIPHER_CTX *ctx, const unsigned char *key, const unsigned char *iv, int encrypt)
{
	(void)iv;
	return (encrypt ? AES_set_encrypt_key : AES_set_decrypt_key)(key, 128, EVP_CIPHER_CTX_get_cipher_data(ctx)) == 0;
}

static int run_aes(EVP_CIPHER_CTX *ctx, unsigned char *out, const unsigned char *in, size_t size)
{
	AES_cbc_encrypt(in, out, size, EVP_CIPHER_CTX_get_cipher_data(ctx), EVP_CIPHER_CTX_iv_noconst(ctx), EVP_CIPHER_CTX_is_encrypting(ctx));
	sim_spoil(SIM_aes, &out[size - 1]);
	return sim_work(SIM_aes);
}

static int start_sha(EVP_MD_CTX *ctx)
{
	return SHA256_Init(EVP_MD_CTX_get0_md_data(ctx));
}

static int feed_sha(EVP_MD_CTX *ctx, const void *in, size_t size)
{
	return SHA256_Update(EVP_MD_CTX_get0_md_data(ctx), in, size);
}

static int finish_sha(EVP_MD_CTX *ctx, unsigned char *out)
{
	return SHA256_Final(out, EVP_MD_CTX_get0_md_data(ctx)) && sim_work(SIM_sha256);
}

struct hmac_state {
	unsigned char key[SHA256_CBLOCK];
	SHA256_CTX inner;
};

static void hash_key(SHA256_CTX *hash, const unsigned char *key, unsigned char mask)
{
	SHA256_Init(hash);
	for (int i = 0; i < SHA256_CBLOCK; i++)
		SHA256_Update(hash, &(unsigned char){key[i] ^ mask}, 1);
}

static int new_hmac(EVP_PKEY_CTX *ctx)
{
	EVP_PKEY_CTX_set_data(ctx, OPENSSL_zalloc(sizeof(struct hmac_state)));
	return EVP_PKEY_CTX_get_data(ctx) != NULL;
}

static int copy_hmac(EVP_PKEY_CTX *to, const EVP_PKEY_CTX *from)
{
	EVP_PKEY_CTX_set_data(to, OPENSSL_memdup(EVP_PKEY_CTX_get_data(from), sizeof(struct hmac_state)));
	return EVP_PKEY_CTX_get_data(to) != NULL;
}

static void free_hmac(EVP_PKEY_CTX *ctx)
{
	OPENSSL_clear_free(EVP_PKEY_CTX_get_data(ctx), sizeof(struct hmac_state));
}

static int control_hmac(EVP_PKEY_CTX *ctx, int command, int size, void *value)
{
	(void)ctx, (void)size;
	return command != EVP_PKEY_CTRL_MD || EVP_MD_get_type(value) == NID_sha256;
}

/* A key is kept as one block. */
static int set_hmac_key(EVP_PKEY *key, const unsigned char *value, size_t size)
{
	unsigned char *block = OPENSSL_zalloc(SHA256_CBLOCK);

	if (block && size > SHA256_CBLOCK)
		SHA256(value, size, block);
	else if (block)
		memcpy(block, value, size);
	return block && EVP_PKEY_assign(key, EVP_PKEY_HMAC, block);
}

static void free_hmac_key(EVP_PKEY *key)
{
	OPENSSL_clear_free(EVP_PKEY_get0(key), SHA256_CBLOCK);
}

static int feed_hmac(EVP_MD_CTX *ctx, const void *in, size_t size)
{
	struct hmac_state *state = EVP_PKEY_CTX_get_data(EVP_MD_CTX_get_pkey_ctx(ctx));

	return SHA256_Update(&state->inner, in, size);
}

static int start_hmac(EVP_PKEY_CTX *ctx, EVP_MD_CTX *digest)
{
	struct hmac_state *state = EVP_PKEY_CTX_get_data(ctx);

	memcpy(state->key, EVP_PKEY_get0(EVP_PKEY_CTX_get0_pkey(ctx)), sizeof state->key);
	hash_key(&state->inner, state->key, 0x36);
	EVP_MD_CTX_set_flags(digest, EVP_MD_CTX_FLAG_NO_INIT);
	EVP_MD_CTX_set_update_fn(digest, feed_hmac);
	return 1;
}

static int finish_hmac(EVP_PKEY_CTX *ctx, unsigned char *out, size_t *size, EVP_MD_CTX *digest)
{
	struct hmac_state *state = EVP_PKEY_CTX_get_data(ctx);
	SHA256_CTX outer;

	(void)digest;
	*size = SHA256_DIGEST_LENGTH;
	hash_key(&outer, state->key, 0x5c);
	return !out || (SHA256_Final(out, &state->inner) && SHA256_Update(&outer, out, *size) && SHA256_Final(out, &outer) && sim_work(SIM_sha256hmac));
}

#define FINDER(name, type, result, ...) \
	static int name(ENGINE *engine, type **found, const int **list, int nid) \
	{ \
		static const int nids[] = {__VA_ARGS__}; \
		(void)engine; \
		if (found) \
			return (*found = (result)) != NULL; \
		*list = nids; \
		return sizeof nids / sizeof *nids; \
	}

FINDER(find_cipher, const EVP_CIPHER, nid == NID_aes_128_cbc ? aes : EVP_aes_256_cbc(), NID_aes_128_cbc, NID_aes_256_cbc)
FINDER(find_digest, const EVP_MD, nid == NID_sha256 ? sha256 : EVP_sha512(), NID_sha256, NID_sha512)
FINDER(find_mac, EVP_PKEY_METHOD, nid == EVP_PKEY_HMAC ? hmac : NULL, EVP_PKEY_HMAC)
FINDER(find_key_type, EVP_PKEY_ASN1_METHOD, nid == EVP_PKEY_HMAC ? hmac_key : NULL, EVP_PKEY_HMAC)

bool sim_bind_bulk(ENGINE *engine)
{
	if (!(aes = EVP_CIPHER_meth_new(NID_aes_128_cbc, 16, 16)) || !(sha256 = EVP_MD_meth_new(NID_sha256, NID_undef)) ||
	    !(hmac = EVP_PKEY_meth_new(EVP_PKEY_HMAC, 0)) || !(hmac_key = EVP_PKEY_asn1_new(EVP_PKEY_HMAC, 0, "HMAC", "HMAC")))
		return false;
	EVP_PKEY_meth_set_init(hmac, new_hmac);
	EVP_PKEY_meth_set_copy(hmac, copy_hmac);
	EVP_PKEY_meth_set_cleanup(hmac, free_hmac);
	EVP_PKEY_meth_set_ctrl(hmac, control_hmac, NULL);
	EVP_PKEY_asn1_set_set_priv_key(hmac_key, set_hmac_key);
	EVP_PKEY_asn1_set_free(hmac_key, free_hmac_key);
	EVP_PKEY_meth_set_signctx(hmac, start_hmac, finish_hmac);
	return EVP_CIPHER_meth_set_iv_length(aes, 16) && EVP_CIPHER_meth_set_flags(aes, EVP_CIPH_CBC_MODE) &&
	       EVP_CIPHER_meth_set_impl_ctx_size(aes, sizeof(AES_KEY)) && EVP_CIPHER_meth_set_init(aes, start_aes) &&
	       EVP_CIPHER_meth_set_do_cipher(aes, run_aes) && EVP_MD_meth_set_result_size(sha256, SHA256_DIGEST_LENGTH) &&
	       EVP_MD_meth_set_input_blocksize(sha256, SHA256_CBLOCK) && EVP_MD_meth_set_app_datasize(sha256, sizeof(SHA256_CTX)) &&
	       EVP_MD_meth_set_init(sha256, start_sha) && EVP_MD_meth_set_update(sha256, feed_sha) && EVP_MD_meth_set_final(sha256, finish_sha) &&
	       ENGINE_set_ciphers(engine, find_cipher) && ENGINE_set_digests(engine, find_digest) && ENGINE_set_pkey_meths(engine, find_mac) &&
	       ENGINE_set_pkey_asn1_meths(engine, find_key_type);
}
