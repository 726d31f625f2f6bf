/* What clients have proved, kept in order to log in to servers under their names. The supervisor has a copy,
 * for workers that no such client has reached. */
#pragma once
#include "credentials/cache.h"
#include "credentials/question.h"
#include "pgherd/records_login.h"

struct keyring {
    struct cache cache;
    struct questions *questions;
};

struct key_owner {
    uint64_t realm;
    char user[HERD_NAME_SIZE];
};

struct credentials {
    struct key_owner owner;
    struct herd_keys keys;
    char *password; /* one that the server has accepted, or NULL */
};

void keyring_init(struct keyring *keyring, struct questions *questions);

/* Keys that name their owner and hold nothing yet. */
struct herd_keys keys_of(uint64_t realm, const char *user);

/* Valid until the keyring is next added to; or NULL. */
const struct credentials *keyring_find(struct keyring *keyring, const struct herd_keys *owner);

/* Lay what `keys` and `password` hold over what is known. Returns whether that was news. */
bool keyring_add(struct keyring *keyring, const struct herd_keys *keys, struct bytes password);

/* Likewise, and tell the supervisor any news. */
void keyring_share(struct keyring *keyring, const struct herd_keys *keys, struct bytes password);

/* A server has just accepted the password. The supervisor is always told: it may have heard of another since.
 */
void keyring_renew_password(struct keyring *keyring, const struct herd_keys *owner, struct bytes password);

/* A server accepted the password a while ago, so it replaces no other. */
void keyring_offer_password(struct keyring *keyring, const struct herd_keys *owner, struct bytes password);

/* A server has refused the password. Another that has come meanwhile stays. */
void keyring_drop_password(struct keyring *keyring, const struct herd_keys *owner, struct bytes password);

void keyring_export(struct keyring *keyring, const char *user, struct buffer *out);
void keyring_import(struct keyring *keyring, const char *user, struct bytes exported);
