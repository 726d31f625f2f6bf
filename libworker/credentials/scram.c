#include "credentials/scram.h"

#include <stdio.h>

#include "base/random.h"
#include "credentials/digest.h"
#include "protocol/writer.h"

enum {
    NONCE_RANDOM_SIZE = 18
};

void scram_release(struct scram *scram)
{
    buffer_release(&scram->transcript);
    explicit_bzero(scram, sizeof *scram);
}

static void write_word(struct buffer *out, const char *word)
{
    write_bytes(out, bytes_of_text(word));
}

static struct bytes written_since(const struct buffer *buffer, size_t mark)
{
    return (struct bytes){buffer_data(buffer) + mark, buffer_size(buffer) - mark};
}

static struct bytes own_nonce(const struct scram *scram)
{
    return (struct bytes){buffer_data(&scram->transcript) + scram->nonce_offset, scram->nonce_size};
}

static void record_nonce(struct scram *scram, struct bytes prefix)
{
    uint8_t random[NONCE_RANDOM_SIZE];
    random_fill(random, sizeof random);
    write_word(&scram->transcript, "r=");
    scram->nonce_offset = (uint32_t)buffer_size(&scram->transcript);
    write_bytes(&scram->transcript, prefix);
    write_base64(&scram->transcript, (struct bytes){random, sizeof random});
    scram->nonce_size = (uint32_t)buffer_size(&scram->transcript) - scram->nonce_offset;
}

static const char *header_of(const struct scram *scram)
{
    if (scram->binding == 'p')
        return SCRAM_BOUND_HEADER;
    return scram->binding == 'y' ? "y,," : "n,,";
}

static void write_binding(const struct scram *scram, struct bytes channel, struct buffer *out)
{
    struct buffer binding = {0};
    write_word(&binding, header_of(scram));
    if (scram->binding == 'p')
        write_bytes(&binding, channel);
    write_base64(out, buffer_bytes(&binding));
    buffer_release(&binding);
}

/* Turns a client key into its proof, and a proof back into the key. */
static void mask_with_signature(const struct scram *scram, const uint8_t *stored_key, const uint8_t *input,
                                uint8_t *output)
{
    digest_hmac(DIGEST_BYTES(stored_key), buffer_bytes(&scram->transcript), output);
    for (size_t i = 0; i < HERD_DIGEST_SIZE; i++)
        output[i] ^= input[i];
}

void scram_challenge(struct scram *scram, const struct client_first *first, const struct herd_salt *salt,
                     struct buffer *out)
{
    struct buffer *transcript = &scram->transcript;
    scram->binding = first->binding;
    write_bytes(transcript, first->bare);
    write_word(transcript, ",");
    size_t mark = buffer_size(transcript);
    record_nonce(scram, first->nonce);
    write_word(transcript, ",s=");
    write_base64(transcript, (struct bytes){salt->bytes, salt->size});
    char iterations[16];
    (void)snprintf(iterations, sizeof iterations, ",i=%u", salt->iterations);
    write_word(transcript, iterations);
    write_bytes(out, written_since(transcript, mark));
}

static bool binding_matches(const struct scram *scram, struct bytes channel, struct bytes claimed)
{
    struct buffer expected = {0};
    write_binding(scram, channel, &expected);
    bool matches = bytes_equal(buffer_bytes(&expected), claimed);
    buffer_release(&expected);
    return matches;
}

enum scram_verdict scram_check_proof(struct scram *scram, struct bytes message, struct bytes channel,
                                     const struct herd_secret *secret, uint8_t client_key[HERD_DIGEST_SIZE])
{
    struct client_final final;
    if (!sasl_parse_client_final(message, &final) || !bytes_equal(final.nonce, own_nonce(scram)))
        return SCRAM_MALFORMED;
    if (!binding_matches(scram, channel, final.binding))
        return SCRAM_WRONG_CHANNEL;
    write_word(&scram->transcript, ",");
    write_bytes(&scram->transcript, final.without_proof);

    uint8_t stored_key[HERD_DIGEST_SIZE];
    mask_with_signature(scram, secret->stored_key, final.proof, client_key);
    digest_sha256(DIGEST_BYTES(client_key), stored_key);
    digest_hmac(DIGEST_BYTES(secret->server_key), buffer_bytes(&scram->transcript), scram->server_signature);
    bool matches = secrets_equal(stored_key, secret->stored_key, sizeof stored_key);
    return matches && secret->has_scram ? SCRAM_PROVED : SCRAM_WRONG_PASSWORD;
}

void scram_sign(const struct scram *scram, struct buffer *out)
{
    write_word(out, "v=");
    write_base64(out, DIGEST_BYTES(scram->server_signature));
}

void scram_write_client_first(struct scram *scram, char binding, struct buffer *out)
{
    scram->binding = binding;
    write_word(&scram->transcript, "n=,");
    record_nonce(scram, bytes_of_text(""));
    const char *header = header_of(scram);
    write_text(out, binding == 'p' ? SCRAM_BOUND_MECHANISM : SCRAM_MECHANISM);
    write_u32(out, (uint32_t)(strlen(header) + buffer_size(&scram->transcript)));
    write_word(out, header);
    write_bytes(out, buffer_bytes(&scram->transcript));
}

bool scram_read_challenge(const struct scram *scram, struct bytes message, struct herd_salt *salt)
{
    struct server_first first;
    if (!sasl_parse_server_first(message, &first) || first.nonce.size <= scram->nonce_size)
        return false;
    *salt = first.salt;
    return bytes_equal((struct bytes){first.nonce.data, scram->nonce_size}, own_nonce(scram));
}

void scram_derive_keys(struct bytes password, const struct herd_salt *salt, struct herd_keys *keys)
{
    uint8_t salted[HERD_DIGEST_SIZE];
    digest_stretch(password, salt, salted);
    digest_hmac(DIGEST_BYTES(salted), bytes_of_text("Client Key"), keys->client_key);
    digest_hmac(DIGEST_BYTES(salted), bytes_of_text("Server Key"), keys->server_key);
    explicit_bzero(salted, sizeof salted);
    keys->salt = *salt;
    keys->has_scram = true;
}

void scram_prove(struct scram *scram, struct bytes challenge, struct bytes channel,
                 const struct herd_keys *keys, struct buffer *out)
{
    struct server_first first;
    if (!sasl_parse_server_first(challenge, &first))
        return;
    struct buffer *transcript = &scram->transcript;
    write_word(transcript, ",");
    write_bytes(transcript, challenge);
    write_word(transcript, ",");
    size_t mark = buffer_size(transcript);
    write_word(transcript, "c=");
    write_binding(scram, channel, transcript);
    write_word(transcript, ",r=");
    write_bytes(transcript, first.nonce);

    uint8_t stored_key[HERD_DIGEST_SIZE];
    uint8_t proof[HERD_DIGEST_SIZE];
    digest_sha256(DIGEST_BYTES(keys->client_key), stored_key);
    mask_with_signature(scram, stored_key, keys->client_key, proof);
    explicit_bzero(stored_key, sizeof stored_key);
    digest_hmac(DIGEST_BYTES(keys->server_key), buffer_bytes(transcript), scram->server_signature);
    write_bytes(out, written_since(transcript, mark));
    write_word(out, ",p=");
    write_base64(out, DIGEST_BYTES(proof));
}

bool scram_check_signature(const struct scram *scram, struct bytes message)
{
    uint8_t signature[HERD_DIGEST_SIZE];
    return sasl_parse_server_final(message, signature) &&
           secrets_equal(signature, scram->server_signature, sizeof signature);
}
