/* The hashes of password authentication. */
#pragma once
#include "base/buffer.h"
#include "pgherd/settings_login.h"

#define DIGEST_BYTES(digest) ((struct bytes){(digest), HERD_DIGEST_SIZE})

/* Load OpenSSL's providers before forking, so that all workers share their memory. */
void digest_preload(void);

void digest_sha256(struct bytes input, uint8_t digest[HERD_DIGEST_SIZE]);
void digest_hmac(struct bytes key, struct bytes input, uint8_t digest[HERD_DIGEST_SIZE]);

/* PBKDF2. It takes a few milliseconds, so keep what comes of it. */
void digest_stretch(struct bytes password, const struct herd_salt *salt, uint8_t digest[HERD_DIGEST_SIZE]);

/* MD5 of the two parts together, in hexadecimal. */
void digest_md5(struct bytes first, struct bytes second, uint8_t digits[HERD_MD5_DIGITS]);

/* Takes the same time wherever they differ. */
bool secrets_equal(const void *left, const void *right, size_t size);

/* Overwrite and free a terminated string, which may be NULL. */
void secret_free(char *secret);
char *secret_copy(struct bytes secret);
