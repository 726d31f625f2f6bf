/* MD5 comes from OpenSSL's plain functions, which work whatever providers its configuration loads. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "credentials/digest.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/md5.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"

static EVP_MD *sha256;
static EVP_MAC_CTX *unkeyed_hmac;

static bool load(void)
{
    if (unkeyed_hmac != NULL)
        return true;
    if (sha256 == NULL)
        sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    EVP_MAC *method = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *hmac = method != NULL ? EVP_MAC_CTX_new(method) : NULL;
    EVP_MAC_free(method);
    OSSL_PARAM choice[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 0),
                           OSSL_PARAM_END};
    if (sha256 != NULL && hmac != NULL && EVP_MAC_CTX_set_params(hmac, choice) == 1)
        unkeyed_hmac = hmac;
    else
        EVP_MAC_CTX_free(hmac);
    ERR_clear_error();
    return unkeyed_hmac != NULL;
}

static bool stretch(struct bytes password, const struct herd_salt *salt, uint8_t digest[HERD_DIGEST_SIZE])
{
    return load() &&
           PKCS5_PBKDF2_HMAC((const char *)password.data, (int)password.size, salt->bytes, (int)salt->size,
                             (int)salt->iterations, sha256, HERD_DIGEST_SIZE, digest) == 1;
}

void digest_preload(void)
{
    uint8_t digest[HERD_DIGEST_SIZE];
    stretch(bytes_of_text("anything"), &(struct herd_salt){.iterations = 1, .size = HERD_DIGEST_SIZE},
            digest);
    ERR_clear_error();
}

/* A digest that could not be made must match nothing. */
static void check(bool succeeded, const char *name, uint8_t digest[HERD_DIGEST_SIZE])
{
    if (succeeded)
        return;
    LOG_ERROR("OpenSSL's %s failed, so a login fails too: see to the providers in openssl.cnf", name);
    ERR_clear_error();
    random_fill(digest, HERD_DIGEST_SIZE);
}

void digest_sha256(struct bytes input, uint8_t digest[HERD_DIGEST_SIZE])
{
    check(load() && EVP_Digest(input.data, input.size, digest, NULL, sha256, NULL) == 1, "SHA-256", digest);
}

void digest_hmac(struct bytes key, struct bytes input, uint8_t digest[HERD_DIGEST_SIZE])
{
    /* A copy, since freeing it is what wipes the key. */
    EVP_MAC_CTX *hmac = load() ? EVP_MAC_CTX_dup(unkeyed_hmac) : NULL;
    size_t size = 0;
    bool succeeded = hmac != NULL && EVP_MAC_init(hmac, key.data, key.size, NULL) == 1 &&
                     EVP_MAC_update(hmac, input.data, input.size) == 1 &&
                     EVP_MAC_final(hmac, digest, &size, HERD_DIGEST_SIZE) == 1;
    EVP_MAC_CTX_free(hmac);
    check(succeeded, "HMAC", digest);
}

void digest_stretch(struct bytes password, const struct herd_salt *salt, uint8_t digest[HERD_DIGEST_SIZE])
{
    check(stretch(password, salt, digest), "PBKDF2", digest);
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
