#include "credentials/policy.h"

#include <arpa/inet.h>
#include <string.h>

const struct herd_account *policy_account(const struct herd_settings *settings, const char *user)
{
    return snapshot_find(settings, settings->login.accounts, sizeof(struct herd_account), user);
}

const struct herd_realm *policy_realm(const struct herd_settings *settings, const char *database)
{
    static const struct herd_realm NO_REALM;
    size_t count = settings->login.realms.count;
    const struct herd_realm *realms = snapshot_items(settings, settings->login.realms);
    const struct herd_realm *named =
        snapshot_find(settings, settings->login.realms, sizeof *realms, database);
    if (named != NULL)
        return named;
    return count > 0 ? &realms[0] : &NO_REALM;
}

bool policy_lists(const struct herd_settings *settings, struct herd_list names, const char *name)
{
    const herd_text *texts = snapshot_items(settings, names);
    for (size_t i = 0; i < names.count; i++) {
        if (strcmp(snapshot_text(settings, texts[i]), name) == 0)
            return true;
    }
    return false;
}

static bool network_has(const struct herd_network *network, const struct herd_peer *peer)
{
    size_t whole_bytes = network->prefix_bits / 8;
    int odd_bits = network->prefix_bits % 8;
    if (network->family != peer->family || memcmp(network->address, peer->address, whole_bytes) != 0)
        return false;
    return odd_bits == 0 ||
           (network->address[whole_bytes] ^ peer->address[whole_bytes]) >> (8 - odd_bits) == 0;
}

bool policy_covers(const struct herd_settings *settings, struct herd_list networks,
                   const struct herd_peer *peer)
{
    const struct herd_network *items = snapshot_items(settings, networks);
    for (size_t i = 0; i < networks.count; i++) {
        if (network_has(&items[i], peer))
            return true;
    }
    return false;
}

static bool matches_connection(const struct herd_settings *settings, const struct herd_rule *rule,
                               const struct login_request *request)
{
    if (request->peer->family == AF_UNIX)
        return (rule->flags & HERD_RULE_UNIX) != 0;
    return (rule->flags & (request->uses_tls ? HERD_RULE_TLS : HERD_RULE_PLAIN_TCP)) &&
           policy_covers(settings, rule->networks, request->peer);
}

static bool matches_database(const struct herd_settings *settings, const struct herd_rule *rule,
                             const struct login_request *request)
{
    const struct herd_login_names *names = request->names;
    if (request->physical_replication)
        return (rule->flags & HERD_RULE_REPLICATION) != 0;
    if ((rule->flags & HERD_RULE_SAME_USER) && strcmp(names->database, names->user) == 0)
        return true;
    return (rule->flags & HERD_RULE_ANY_DATABASE) || policy_lists(settings, rule->databases, names->database);
}

const struct herd_rule *policy_rule(const struct herd_settings *settings, const struct login_request *request)
{
    const struct herd_rule *rules = snapshot_items(settings, settings->login.rules);
    for (size_t i = 0; i < settings->login.rules.count; i++) {
        const struct herd_rule *rule = &rules[i];
        if (matches_connection(settings, rule, request) && matches_database(settings, rule, request) &&
            ((rule->flags & HERD_RULE_ANY_USER) || policy_lists(settings, rule->users, request->names->user)))
            return rule;
    }
    return NULL;
}

bool database_is_reserved(const char *database)
{
    return strcmp(database, "pgherd") == 0 || strcmp(database, "pgbouncer") == 0;
}

void peer_normalise(struct herd_peer *peer)
{
    static const uint8_t MAPPED_PREFIX[12] = {[10] = 0xff, [11] = 0xff};
    if (peer->family != AF_INET6 || memcmp(peer->address, MAPPED_PREFIX, sizeof MAPPED_PREFIX) != 0)
        return;
    struct herd_peer unmapped = {.family = AF_INET, .port = peer->port};
    memcpy(unmapped.address, peer->address + sizeof MAPPED_PREFIX, 4);
    *peer = unmapped;
}

bool peer_is_local(const struct herd_peer *peer)
{
    if (peer->family == AF_INET6)
        return memcmp(peer->address, &in6addr_loopback, sizeof peer->address) == 0;
    return peer->family == AF_UNIX || (peer->family == AF_INET && peer->address[0] == IN_LOOPBACKNET);
}

struct peer_text peer_text(const struct herd_peer *peer)
{
    struct peer_text result = {"[local]"};
    if (peer->family != AF_UNIX)
        inet_ntop(peer->family, peer->address, result.text, sizeof result.text);
    return result;
}
