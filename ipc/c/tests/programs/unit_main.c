/* The parts of the client that need no daemon. */
#include "check.h"
#include "client/client.h"
#include "client/der.h"
#include "client/wire.h"

#include <fcntl.h>
#include <sys/socket.h>

#define BYTES(text) ((struct p11a_bytes){(const uint8_t *)(text), sizeof(text) - 1})

enum { ID = 7, NO_ERROR = 0 };

static bool same(struct p11a_bytes a, struct p11a_bytes b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

/* Valid until the next call. */
static struct p11a_bytes vector(const char *name)
{
    static uint8_t frame[512];
    char label[64], hex[1024];
    FILE *file = fopen(getenv("FRAMES"), "r");
    size_t len = 0;

    CHECK(file);
    do
        CHECK(fscanf(file, "%63s %1023s", label, hex) == 2);
    while (strcmp(label, name) != 0);
    fclose(file);
    while (sscanf(hex + 2 * len, "%2hhx", &frame[len]) == 1)
        len++;
    return (struct p11a_bytes){frame, len};
}

static bool matches(struct p11a_buffer *out, const char *name)
{
    bool equal = same(p11a_buffer_bytes(out), vector(name));
    p11a_buffer_free(out);
    return equal;
}

static void requests(void)
{
    struct p11a_buffer out = {0};
    const struct p11a_key_parts key = {
        P11A_KEY_RSA, 12, 2, 3, {BYTES("\x0c\xa1"), BYTES("\x11")}, {BYTES("\x01\x9d"), BYTES("\x3d"), BYTES("\x35")}};
    const struct p11a_request sign = {.algorithm = P11A_RSA, .verb = P11A_SIGN, .padding = P11A_PAD_PSS,
                                      .hash = P11A_HASH_SHA256, .mgf_hash = P11A_HASH_SHA1, .size = P11A_SALT_AUTO};
    const struct p11a_request decrypt = {.algorithm = P11A_AES128_GCM, .verb = P11A_DECRYPT, .extra = BYTES("aad"),
                                         .iv = BYTES("iv"), .secret = BYTES("key"), .tag = BYTES("tag")};

    p11a_encode_hello(&out, ID, "engine");
    CHECK(matches(&out, "hello-chains"));
    p11a_encode_open_key(&out, ID, BYTES("www"), BYTES("\1\2"));
    CHECK(matches(&out, "open-key"));
    p11a_encode_load_key(&out, ID, &key);
    CHECK(matches(&out, "load-key"));
    p11a_encode_number(&out, ID, P11A_FRAME_RELEASE, 3);
    CHECK(matches(&out, "release"));
    p11a_encode_list_keys(&out, ID);
    CHECK(matches(&out, "list-keys"));
    p11a_encode_operate(&out, ID, 3, 1500, &sign, &(struct p11a_payload){.input = BYTES("digest")});
    CHECK(matches(&out, "sign"));
    p11a_encode_operate(&out, ID, 0, 0, &decrypt, &(struct p11a_payload){{NULL, 32}, true, 16, 64, 48});
    CHECK(matches(&out, "decrypt-shared"));
    p11a_encode_open_stream(&out, ID, 0, &(struct p11a_request){.algorithm = P11A_SHA256, .verb = P11A_DIGEST});
    CHECK(matches(&out, "open-stream"));
    p11a_encode_update(&out, ID, 4, 1000, true, &(struct p11a_payload){.input = BYTES("abc")});
    CHECK(matches(&out, "update"));
    p11a_encode_number(&out, ID, P11A_FRAME_COPY_STREAM, 4);
    CHECK(matches(&out, "copy-stream"));
    p11a_encode_number(&out, ID, P11A_FRAME_SHARE_MEMORY, 1 << 20);
    CHECK(matches(&out, "share-memory"));
    p11a_encode_fallbacks(&out, ID, P11A_RSA, P11A_SIGN, 9);
    CHECK(matches(&out, "fallbacks"));
}

static struct p11a_bytes reply(const char *name, enum p11a_frame_type type, uint8_t status)
{
    struct p11a_bytes frame = vector(name);
    struct p11a_header header;

    CHECK(p11a_parse_header(frame.data, &header));
    CHECK(header.id == ID && header.type == (type | P11A_REPLY_BIT) && header.status == status);
    CHECK(header.length == frame.len - P11A_HEADER_SIZE);
    return (struct p11a_bytes){frame.data + P11A_HEADER_SIZE, header.length};
}

static void check_info(const struct p11a_key_info *info)
{
    CHECK(same(info->name, BYTES("www")) && same(info->id, BYTES("\1\2")));
    CHECK(info->uses == (P11A_USE_SIGN | P11A_USE_DECRYPT) && info->key.type == P11A_KEY_RSA && info->key.bits == 12);
    CHECK(info->key.public_count == 2 && same(info->key.public_parts[1], BYTES("\x11")));
    CHECK(same(info->spki, BYTES("\x30\0")) && same(info->certificate, BYTES("\x30\1\0")));
}

static void replies(void)
{
    struct p11a_header header;
    struct p11a_welcome welcome;
    struct p11a_key_info keys[2];
    struct p11a_output output;
    uint32_t handle;
    size_t count;

    CHECK(p11a_parse_welcome(reply("welcome", P11A_FRAME_HELLO, NO_ERROR), &welcome));
    CHECK(welcome.flags == P11A_FLAG_REQUIRE_HARDWARE && welcome.algorithms == (1 << P11A_RSA | 1 << P11A_ECDSA));
    CHECK(p11a_parse_opened_key(reply("opened-chain", P11A_FRAME_OPEN_KEY, NO_ERROR), &handle, keys));
    CHECK(same(keys->certificate, BYTES("\x30\1\0")) && same(keys->issuers, BYTES("\x30\1\1\x30\0")));
    CHECK(p11a_parse_opened_key(reply("opened-key", P11A_FRAME_OPEN_KEY, NO_ERROR), &handle, keys) && handle == 3);
    check_info(keys);
    CHECK(p11a_parse_handle(reply("loaded-key", P11A_FRAME_LOAD_KEY, NO_ERROR), &handle) && handle == 3);
    CHECK(p11a_parse_key_list(reply("key-list", P11A_FRAME_LIST_KEYS, NO_ERROR), &count, keys) && count == 2);
    check_info(&keys[1]);
    CHECK(p11a_parse_output(reply("signed", P11A_FRAME_OPERATE, NO_ERROR), &output) &&
          same(output.output, BYTES("\0\xff")));
    CHECK(p11a_parse_output(reply("encrypted-shared", P11A_FRAME_OPERATE, NO_ERROR), &output));
    CHECK(output.shared_len == 32 && same(output.tag, BYTES("tag")));
    CHECK(same(reply("error", P11A_FRAME_OPEN_KEY, P11A_ERR_UNKNOWN_KEY), BYTES("no key")));
    CHECK(!p11a_parse_header(vector("hello").data, &header));
}

/* Each body is in a block of its exact size, so that the sanitizer sees a read past its end. */
static void wrong_lengths(void)
{
    static const char *const names[] = {"welcome", "opened-key", "loaded-key", "key-list", "signed"};
    struct p11a_key_info info;
    uint32_t handle;
    size_t count;

    for (size_t kind = 0; kind < COUNT(names); kind++) {
        struct p11a_bytes frame = vector(names[kind]);
        size_t whole = frame.len - P11A_HEADER_SIZE;
        for (size_t len = 0; len <= whole + 1; len++) {
            uint8_t *copy = malloc(len);
            struct p11a_bytes body = {memcpy(copy, frame.data + P11A_HEADER_SIZE, len), len};
            bool parsed[] = {
                p11a_parse_welcome(body, &(struct p11a_welcome){0}), p11a_parse_opened_key(body, &handle, &info),
                p11a_parse_handle(body, &handle), p11a_parse_key_list(body, &count, NULL),
                p11a_parse_output(body, &(struct p11a_output){0}),
            };
            CHECK(parsed[kind] == (len == whole));
            free(copy);
        }
    }
}

static void der(void)
{
    static const uint8_t longest[4 + 256] = {P11A_DER_SEQUENCE, 0x82, 1, 0};
    const struct p11a_bytes broken[] = {
        BYTES("\x30"), BYTES("\x30\2\0"), BYTES("\x30\x80\0\0"), BYTES("\x30\x82\1"), BYTES("\x04\0"),
    };
    struct p11a_bytes rest = BYTES("\x30\1a\x30\x81\1b");
    struct p11a_der element;

    CHECK(p11a_der_take(&rest, P11A_DER_SEQUENCE, &element) && same(element.content, BYTES("a")));
    CHECK(p11a_der_is_shortest(&element));
    CHECK(p11a_der_take(&rest, P11A_DER_SEQUENCE, &element) && same(element.content, BYTES("b")) && rest.len == 0);
    CHECK(!p11a_der_is_shortest(&element));
    rest = (struct p11a_bytes){longest, sizeof longest};
    CHECK(p11a_der_take(&rest, P11A_DER_SEQUENCE, &element) && p11a_der_is_shortest(&element));
    for (size_t i = 0; i < COUNT(broken); i++) {
        rest = broken[i];
        CHECK(!p11a_der_take(&rest, P11A_DER_SEQUENCE, &element));
    }
}

static void settings(void)
{
    static const char *const bad[][2] = {
        {"socket", "a::b"}, {"socket", ""}, {"offload", "rsa,aes"}, {"trust", "no-such-user"}, {"trust", "4294967295"},
        {"timeout", "0"}, {"timeout", "-1"}, {"timeout", "5 days"}, {"timeout", "99999999999999999999s"},
        {"fallback", "maybe"}, {"optional", ""}, {"sockt", "x"}, {"programs", " "}, {"programs", "bin/nginx"},
    };
    const struct p11a_settings *now = p11a_settings();
    struct p11a_error error;

    setenv("P11ACCEL_TIMEOUT", "soon", 1);
    CHECK(FAILS(p11a_init("test", &error), P11A_ERR_INVALID) &&
          strstr(error.message, "P11ACCEL_TIMEOUT cannot be \"soon\""));
    setenv("P11ACCEL_TIMEOUT", "250ms", 1);
    CHECK(p11a_init("test", &error) && now->timeout_ms == 250);
    CHECK(strcmp(now->sockets, "/run/p11accel/p11accel.sock") == 0 && now->fallback && !now->optional);
    setenv("P11ACCEL_TIMEOUT", "1m", 1);
    CHECK(p11a_init("test", &error) && now->timeout_ms == 250);

    CHECK(p11a_configure("timeout", "2", &error) && now->timeout_ms == 250);
    CHECK(p11a_configure("P11ACCEL_OFFLOAD", "RSA, rand", &error));
    CHECK(p11a_configure("fallback", "no", &error) && !p11a_fallback_allowed());
    CHECK(p11a_configure("trust", "root 1234", &error) && now->trusted[now->trusted_count - 1] == 1234);
    for (size_t i = 0; i < COUNT(bad); i++)
        CHECK(FAILS(p11a_configure(bad[i][0], bad[i][1], &error), P11A_ERR_INVALID) &&
              strcasestr(error.message, bad[i][0]));
    CHECK(now->offload == (P11A_OFFLOAD_RSA | P11A_OFFLOAD_RAND));

    p11a_fail(&error, P11A_ERR_FAILED, "%s", "a\n\033[2J\xc2\x9b\xc3\xa9");
    CHECK(strcmp(error.message, "a??[2J??\xc3\xa9") == 0);
}

static void tell_into(int log)
{
    int usual = dup(STDERR_FILENO);
    CHECK(dup2(log, STDERR_FILENO) >= 0);
    p11a_tell("what: ", "cause");
    CHECK(dup2(usual, STDERR_FILENO) >= 0 && close(usual) == 0);
}

/* A log that is full would block this for ever, and one without a reader would kill it. */
static void logs(void)
{
    char block[4096] = "";
    int ends[2];

    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    tell_into(ends[1]);
    CHECK(read(ends[0], block, sizeof block - 1) > 0 && strcmp(block, "p11accel: what: cause\n") == 0);
    int file = dup(STDERR_FILENO);
    CHECK(dup3(ends[1], STDERR_FILENO, O_CLOEXEC) >= 0); /* as when the host has closed it, and opened something */
    bool told = p11a_tell("", "");
    CHECK(dup2(file, STDERR_FILENO) >= 0 && close(file) == 0 && !told);
    while (write(ends[1], block, sizeof block) > 0)
        continue;
    CHECK(fcntl(ends[1], F_SETFL, 0) == 0);
    tell_into(ends[1]);
    close(ends[0]);
    tell_into(ends[1]);

    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && shutdown(ends[0], SHUT_RD) == 0);
    tell_into(ends[1]);
}

static void look_ups(void)
{
    CHECK(p11a_cipher_with_key(P11A_AES128_GCM, 32) == P11A_AES256_GCM);
    CHECK(p11a_cipher_with_key(P11A_AES256_ECB, 24) == P11A_AES192_ECB);
    CHECK(p11a_cipher_with_key(P11A_RC4, 5) == P11A_RC4);
    CHECK(!p11a_cipher_with_key(P11A_AES128_CBC, 40) && !p11a_cipher_with_key(P11A_DES_CBC, 24));
    CHECK(!p11a_cipher_with_key(P11A_HMAC_SHA1, 16) && !p11a_cipher_with_key(P11A_ALGORITHM_END, 16));
    CHECK(p11a_hashes[P11A_HASH_SHA384].digest == P11A_SHA384 && p11a_hashes[P11A_HASH_SHA384].hmac == P11A_HMAC_SHA384);
    CHECK(p11a_hashes[P11A_HASH_MD5_SHA1].size == 36 && !p11a_hashes[P11A_HASH_MD5_SHA1].hmac);
    CHECK(same(p11a_key_types[P11A_KEY_P384].curve, BYTES("\x06\x05\x2b\x81\x04\x00\x22")));
}

/* Prints the tables for comparison with engine/op's. */
static void table(void)
{
    for (unsigned number = 0; number <= UINT8_MAX; number++) {
        const struct p11a_algorithm_info *info = p11a_algorithm_info(number);
        if (info)
            printf("%u %s %d %d %d %d %d %d %d %d %d\n", number, info->name, info->class, info->mode, info->secret,
                   info->hash, info->key_size, info->iv_size, info->block_size, info->digest_size, info->legacy);
    }
    for (unsigned number = 0; number <= UINT8_MAX; number++) {
        const struct p11a_key_type_info *info = p11a_key_type_info(number);
        size_t sizes = 0;
        for (size_t bits = 0; bits < 1 << 16; bits++)
            sizes += p11a_key_type_takes(number, bits);
        CHECK(info || (!sizes && !p11a_is_secret(number)));
        if (info)
            printf("%u %s %d %d %u %zu\n", number, info->name, info->algorithm, p11a_is_secret(number),
                   info->default_bits, sizes);
    }
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        {"requests", requests}, {"replies", replies}, {"wrong-lengths", wrong_lengths},
        {"der", der}, {"settings", settings}, {"logs", logs}, {"look-ups", look_ups}, {"table", table},
    };
    return run_scenario(scenarios, COUNT(scenarios), argv[argc > 1]);
}
