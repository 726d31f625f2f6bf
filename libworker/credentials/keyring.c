#include "credentials/keyring.h"

#include "credentials/digest.h"
#include "protocol/reader.h"
#include "protocol/writer.h"

static void release_credentials(void *entry)
{
    struct credentials *credentials = entry;
    secret_free(credentials->password);
    credentials->password = NULL;
}

void keyring_init(struct keyring *keyring, struct questions *questions)
{
    keyring->questions = questions;
    cache_init(&keyring->cache, sizeof(struct key_owner), sizeof(struct credentials), release_credentials);
}

struct herd_keys keys_of(uint64_t realm, const char *user)
{
    struct herd_keys keys;
    memset(&keys, 0, sizeof keys);
    keys.realm = realm;
    name_copy(keys.user, sizeof keys.user, user);
    return keys;
}

static struct key_owner owner_of(const struct herd_keys *keys)
{
    struct key_owner owner = {.realm = keys->realm};
    name_copy(owner.user, sizeof owner.user, keys->user);
    return owner;
}

const struct credentials *keyring_find(struct keyring *keyring, const struct herd_keys *owner)
{
    struct key_owner key = owner_of(owner);
    return cache_find(&keyring->cache, &key);
}

static bool overwrite(void *target, const void *source, size_t size)
{
    bool differs = !secrets_equal(target, source, size);
    memcpy(target, source, size);
    return differs;
}

static bool is_known_password(const struct credentials *known, struct bytes password)
{
    return known->password != NULL && strlen(known->password) == password.size &&
           secrets_equal(known->password, password.data, password.size);
}

bool keyring_add(struct keyring *keyring, const struct herd_keys *keys, struct bytes password)
{
    if (!keys->has_scram && !keys->has_md5 && password.size == 0)
        return false;
    struct key_owner owner = owner_of(keys);
    struct credentials *known = cache_obtain(&keyring->cache, &owner);
    known->keys.realm = owner.realm;
    memcpy(known->keys.user, owner.user, sizeof owner.user);

    bool is_news = false;
    if (keys->has_scram && keys->salt.size <= HERD_SALT_MAX) {
        known->keys.has_scram = true;
        known->keys.salt = keys->salt;
        memcpy(known->keys.server_key, keys->server_key, sizeof keys->server_key);
        is_news = overwrite(known->keys.client_key, keys->client_key, sizeof keys->client_key);
    }
    if (keys->has_md5) {
        known->keys.has_md5 = true;
        is_news = overwrite(known->keys.md5, keys->md5, sizeof keys->md5) || is_news;
    }
    if (password.size > 0 && !is_known_password(known, password)) {
        secret_free(known->password);
        known->password = secret_copy(password);
        is_news = true;
    }
    return is_news;
}

void keyring_share(struct keyring *keyring, const struct herd_keys *keys, struct bytes password)
{
    if (keyring_add(keyring, keys, password))
        questions_tell(
            keyring->questions,
            (struct record){.type = HERD_LOGIN_KEYS_PROVED, .body = BODY_OF(*keys), .tail = password});
}

void keyring_renew_password(struct keyring *keyring, const struct herd_keys *owner, struct bytes password)
{
    keyring_drop_password(keyring, owner, password);
    keyring_share(keyring, owner, password);
}

void keyring_offer_password(struct keyring *keyring, const struct herd_keys *owner, struct bytes password)
{
    const struct credentials *known = keyring_find(keyring, owner);
    if (known == NULL || known->password == NULL)
        keyring_add(keyring, owner, password);
}

void keyring_drop_password(struct keyring *keyring, const struct herd_keys *owner, struct bytes password)
{
    struct key_owner key = owner_of(owner);
    struct credentials *known = cache_find(&keyring->cache, &key);
    if (known != NULL && is_known_password(known, password))
        release_credentials(known);
}

void keyring_export(struct keyring *keyring, const char *user, struct buffer *out)
{
    const struct herd_settings *settings = keyring->questions->process->settings;
    const struct herd_realm *realms = snapshot_items(settings, settings->login.realms);
    for (size_t i = 0; i < settings->login.realms.count; i++) {
        size_t first = 0;
        while (realms[first].id != realms[i].id)
            first++;
        struct herd_keys owner = keys_of(realms[i].id, user);
        const struct credentials *known = first == i ? keyring_find(keyring, &owner) : NULL;
        if (known == NULL)
            continue;
        write_value(out, BODY_OF(known->keys));
        write_text(out, known->password != NULL ? known->password : "");
    }
}

void keyring_import(struct keyring *keyring, const char *user, struct bytes exported)
{
    struct reader reader = reader_of(exported);
    while (reader.left > 0) {
        struct herd_keys keys;
        record_read_body(&(struct record){.body = read_value(&reader)}, &keys, sizeof keys);
        const char *password = read_text(&reader);
        name_copy(keys.user, sizeof keys.user, user);
        /* What is here, or with the supervisor, may come from a later login than the moving client's. */
        if (!reader.failed && keyring_find(keyring, &keys) == NULL &&
            keyring_add(keyring, &keys, bytes_of_text(password)))
            questions_tell(keyring->questions, (struct record){.type = HERD_LOGIN_KEYS_OFFERED,
                                                               .body = BODY_OF(keys),
                                                               .tail = bytes_of_text(password)});
        explicit_bzero(&keys, sizeof keys);
    }
}
