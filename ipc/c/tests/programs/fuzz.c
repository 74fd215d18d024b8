/* A libFuzzer target: a frame from the daemon, given to every parser. */
#include "client/wire.h"

#include <stdlib.h>

static struct p11a_bytes body;

static void require_inside(struct p11a_bytes part)
{
    if (part.len && (part.data < body.data || part.len > body.len - (size_t)(part.data - body.data)))
        abort();
}

static void inspect(const struct p11a_key_info *info)
{
    require_inside(info->name);
    require_inside(info->id);
    require_inside(info->spki);
    require_inside(info->certificate);
    require_inside(info->issuers);
    for (size_t i = 0; i < info->key.public_count; i++)
        require_inside(info->key.public_parts[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *frame, size_t len)
{
    struct p11a_header header;
    struct p11a_welcome welcome;
    struct p11a_key_info info;
    struct p11a_output output;
    uint32_t handle;
    size_t count;

    if (len < P11A_HEADER_SIZE)
        return 0;
    body = (struct p11a_bytes){frame + P11A_HEADER_SIZE, len - P11A_HEADER_SIZE};
    p11a_parse_header(frame, &header);
    p11a_parse_welcome(body, &welcome);
    p11a_parse_advice(body, &(struct p11a_advice){0});
    p11a_parse_handle(body, &handle);
    if (p11a_parse_opened_key(body, &handle, &info))
        inspect(&info);
    if (p11a_parse_output(body, &output)) {
        require_inside(output.output);
        require_inside(output.tag);
    }
    if (p11a_parse_pair(body, &info.key))
        for (size_t i = 0; i < P11A_MAX_PARTS; i++) {
            require_inside(info.key.public_parts[i]);
            require_inside(info.key.private_parts[i]);
        }
    if (p11a_parse_labels(body, &count, NULL)) {
        struct p11a_labels *labels = calloc(count + 1, sizeof *labels);
        p11a_parse_labels(body, &count, labels);
        for (size_t i = 0; i < count; i++) {
            require_inside(labels[i].name);
            require_inside(labels[i].object_id);
            require_inside(labels[i].certificate_label);
        }
        free(labels);
    }
    if (p11a_parse_key_list(body, &count, NULL)) {
        struct p11a_key_info *keys = calloc(count + 1, sizeof *keys);
        p11a_parse_key_list(body, &count, keys);
        for (size_t i = 0; i < count; i++)
            inspect(&keys[i]);
        free(keys);
    }
    return 0;
}
