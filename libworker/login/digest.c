/* OpenSSL's EVP interface would have every worker load the providers, which costs more memory than the rest
 * of a one-client worker, and allocates at every use. Its plain hash functions need neither. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "login/digest.h"

#include <openssl/crypto.h>
#include <openssl/md5.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "base/memory.h"

/* The two hashes of RFC 2104, each having taken in its padded key. */
struct keyed_hash {
    SHA256_CTX inner;
    SHA256_CTX outer;
};

void digest_sha256(struct bytes input, uint8_t digest[HERD_DIGEST_SIZE])
{
    SHA256_CTX hash;
    SHA256_Init(&hash);
    SHA256_Update(&hash, input.data, input.size);
    SHA256_Final(digest, &hash);
    explicit_bzero(&hash, sizeof hash);
}

static void absorb_key(SHA256_CTX *hash, const uint8_t key[SHA256_CBLOCK], uint8_t pad)
{
    uint8_t block[SHA256_CBLOCK];
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = key[i] ^ pad;
    SHA256_Init(hash);
    SHA256_Update(hash, block, sizeof block);
    explicit_bzero(block, sizeof block);
}

static void keyed_hash_init(struct keyed_hash *keyed, struct bytes key)
{
    uint8_t block[SHA256_CBLOCK] = {0};
    if (key.size > sizeof block)
        digest_sha256(key, block);
    else if (key.size > 0)
        memcpy(block, key.data, key.size);
    absorb_key(&keyed->inner, block, 0x36);
    absorb_key(&keyed->outer, block, 0x5c);
    explicit_bzero(block, sizeof block);
}

static void keyed_hash_of(const struct keyed_hash *keyed, struct bytes input,
                          uint8_t digest[HERD_DIGEST_SIZE])
{
    SHA256_CTX hash = keyed->inner;
    SHA256_Update(&hash, input.data, input.size);
    SHA256_Final(digest, &hash);
    hash = keyed->outer;
    SHA256_Update(&hash, digest, HERD_DIGEST_SIZE);
    SHA256_Final(digest, &hash);
    explicit_bzero(&hash, sizeof hash);
}

void digest_hmac(struct bytes key, struct bytes input, uint8_t digest[HERD_DIGEST_SIZE])
{
    struct keyed_hash keyed;
    keyed_hash_init(&keyed, key);
    keyed_hash_of(&keyed, input, digest);
    explicit_bzero(&keyed, sizeof keyed);
}

void digest_stretch(struct bytes password, const struct herd_salt *salt, uint8_t digest[HERD_DIGEST_SIZE])
{
    struct keyed_hash keyed;
    keyed_hash_init(&keyed, password);
    uint8_t first_block[HERD_SALT_MAX + 4] = {0};
    memcpy(first_block, salt->bytes, salt->size);
    first_block[salt->size + 3] = 1;

    uint8_t round[HERD_DIGEST_SIZE];
    keyed_hash_of(&keyed, (struct bytes){first_block, salt->size + 4}, round);
    memcpy(digest, round, sizeof round);
    for (uint32_t done = 1; done < salt->iterations; done++) {
        keyed_hash_of(&keyed, DIGEST_BYTES(round), round);
        for (size_t i = 0; i < sizeof round; i++)
            digest[i] ^= round[i];
    }
    explicit_bzero(&keyed, sizeof keyed);
    explicit_bzero(round, sizeof round);
}

void digest_md5(struct bytes first, struct bytes second, uint8_t digits[HERD_MD5_DIGITS])
{
    static const char HEX[] = "0123456789abcdef";
    uint8_t digest[MD5_DIGEST_LENGTH];
    MD5_CTX hash;
    MD5_Init(&hash);
    MD5_Update(&hash, first.data, first.size);
    MD5_Update(&hash, second.data, second.size);
    MD5_Final(digest, &hash);
    for (size_t i = 0; i < sizeof digest; i++) {
        digits[2 * i] = (uint8_t)HEX[digest[i] >> 4];
        digits[2 * i + 1] = (uint8_t)HEX[digest[i] & 15];
    }
    explicit_bzero(&hash, sizeof hash);
    explicit_bzero(digest, sizeof digest);
}

bool secrets_equal(const void *left, const void *right, size_t size)
{
    return CRYPTO_memcmp(left, right, size) == 0;
}

void secret_free(char *secret)
{
    if (secret != NULL)
        explicit_bzero(secret, strlen(secret));
    free(secret);
}

char *secret_copy(struct bytes secret)
{
    char *copy = memory_zeroed(secret.size + 1);
    if (secret.size > 0)
        memcpy(copy, secret.data, secret.size);
    return copy;
}
