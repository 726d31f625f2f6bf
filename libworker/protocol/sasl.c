#include "protocol/sasl.h"

#include <openssl/evp.h>

#include "protocol/reader.h"

enum {
    BASE64_MAX_SIZE = (HERD_SALT_MAX + 2) / 3 * 4
};

void write_base64(struct buffer *out, struct bytes bytes)
{
    uint8_t *place = buffer_reserve(out, (bytes.size + 2) / 3 * 4 + 1);
    buffer_commit(out, (size_t)EVP_EncodeBlock(place, bytes.data, (int)bytes.size));
}

/* Returns the decoded size, or 0 if the text is empty, malformed or too long for `room`. */
static size_t decode_base64(struct bytes text, uint8_t *target, size_t room)
{
    if (text.size == 0 || text.size % 4 != 0 || text.size > BASE64_MAX_SIZE)
        return 0;
    uint8_t decoded[BASE64_MAX_SIZE];
    size_t padded_size = text.size / 4 * 3;
    if (EVP_DecodeBlock(decoded, text.data, (int)text.size) != (int)padded_size)
        return 0;
    size_t size = padded_size - (text.data[text.size - 1] == '=') - (text.data[text.size - 2] == '=');

    /* OpenSSL's decoder takes padding anywhere; only a text that it would have written itself is sound. */
    uint8_t encoded[BASE64_MAX_SIZE + 1];
    size_t encoded_size = (size_t)EVP_EncodeBlock(encoded, decoded, (int)size);
    if (size > room || !bytes_equal(text, (struct bytes){encoded, encoded_size}))
        return 0;
    memcpy(target, decoded, size);
    return size;
}

static struct reader open_message(struct bytes message)
{
    struct reader reader = reader_of(message);
    if (message.size == 0 || message.size > SASL_MAX_SIZE || memchr(message.data, 0, message.size) != NULL)
        read_bytes(&reader, SIZE_MAX);
    return reader;
}

static void expect(struct reader *reader, char letter)
{
    if (read_u8(reader) != (uint8_t)letter)
        read_bytes(reader, SIZE_MAX);
}

/* "=value", up to the next comma or the end. */
static struct bytes read_assigned(struct reader *reader)
{
    expect(reader, '=');
    const uint8_t *comma = reader->left > 0 ? memchr(reader->next, ',', reader->left) : NULL;
    return read_bytes(reader, comma != NULL ? (size_t)(comma - reader->next) : reader->left);
}

static struct bytes read_attribute(struct reader *reader, char name)
{
    expect(reader, name);
    return read_assigned(reader);
}

static struct bytes read_next_attribute(struct reader *reader, char name)
{
    expect(reader, ',');
    return read_attribute(reader, name);
}

static struct bytes read_any_attribute(struct reader *reader, char *name)
{
    expect(reader, ',');
    *name = (char)read_u8(reader);
    if ((*name < 'a' || *name > 'z') && (*name < 'A' || *name > 'Z'))
        read_bytes(reader, SIZE_MAX);
    return read_assigned(reader);
}

static bool skip_extensions(struct reader *reader)
{
    char name = 0;
    while (reader->left > 0)
        read_any_attribute(reader, &name);
    return !reader->failed;
}

static bool is_nonce(struct bytes nonce)
{
    for (size_t i = 0; i < nonce.size; i++) {
        if (nonce.data[i] <= ' ' || nonce.data[i] > '~')
            return false;
    }
    return nonce.size > 0;
}

bool sasl_parse_client_first(struct bytes message, struct client_first *first)
{
    struct reader reader = open_message(message);
    first->binding = (char)read_u8(&reader);
    if (first->binding == 'p') {
        if (!bytes_equal(read_assigned(&reader), bytes_of_text("tls-server-end-point")))
            return false;
    } else if (first->binding != 'n' && first->binding != 'y') {
        return false;
    }
    expect(&reader, ',');
    expect(&reader, ','); /* no authorisation identity */
    first->header = (struct bytes){message.data, message.size - reader.left};
    first->bare = (struct bytes){reader.next, reader.left};
    read_attribute(&reader, 'n'); /* the user is the one of the start-up packet */
    first->nonce = read_next_attribute(&reader, 'r');
    return skip_extensions(&reader) && is_nonce(first->nonce);
}

/* Returns 0 unless it is a number within the limit. */
static uint32_t parse_iterations(struct bytes digits)
{
    uint32_t count = 0;
    for (size_t i = 0; i < digits.size; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9')
            return 0;
        count = count * 10 + (uint32_t)(digits.data[i] - '0');
        if (count > HERD_ITERATIONS_MAX)
            return 0;
    }
    return count;
}

bool sasl_parse_server_first(struct bytes message, struct server_first *first)
{
    struct reader reader = open_message(message);
    *first = (struct server_first){.nonce = read_attribute(&reader, 'r')};
    struct herd_salt *salt = &first->salt;
    salt->size = (uint32_t)decode_base64(read_next_attribute(&reader, 's'), salt->bytes, sizeof salt->bytes);
    salt->iterations = parse_iterations(read_next_attribute(&reader, 'i'));
    return skip_extensions(&reader) && is_nonce(first->nonce) && salt->size > 0 && salt->iterations > 0;
}

bool sasl_parse_client_final(struct bytes message, struct client_final *final)
{
    struct reader reader = open_message(message);
    final->binding = read_attribute(&reader, 'c');
    final->nonce = read_next_attribute(&reader, 'r');
    struct bytes value = {0};
    char name = 0;
    while (name != 'p' && !reader.failed) {
        final->without_proof = (struct bytes){message.data, message.size - reader.left};
        value = read_any_attribute(&reader, &name);
    }
    return reader_finished(&reader) &&
           decode_base64(value, final->proof, sizeof final->proof) == sizeof final->proof;
}

bool sasl_parse_server_final(struct bytes message, uint8_t signature[HERD_DIGEST_SIZE])
{
    struct reader reader = open_message(message);
    struct bytes value = read_attribute(&reader, 'v');
    return skip_extensions(&reader) && decode_base64(value, signature, HERD_DIGEST_SIZE) == HERD_DIGEST_SIZE;
}
