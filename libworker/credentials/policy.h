/* What a settings snapshot says about a client: its rule, its account, its realm. */
#pragma once
#include <netinet/in.h>

#include "base/snapshot.h"
#include "pgherd/records.h"

struct login_request {
    const struct herd_peer *peer;
    const struct herd_login_names *names;
    bool uses_tls;
    bool physical_replication;
};

/* These two return NULL if there is none. */
const struct herd_rule *policy_rule(const struct herd_settings *settings,
                                    const struct login_request *request);
const struct herd_account *policy_account(const struct herd_settings *settings, const char *user);

const struct herd_realm *policy_realm(const struct herd_settings *settings, const char *database);

/* `names` is a list of herd_text. */
bool policy_lists(const struct herd_settings *settings, struct herd_list names, const char *name);

/* `networks` is a list of struct herd_network. */
bool policy_covers(const struct herd_settings *settings, struct herd_list networks,
                   const struct herd_peer *peer);

bool database_is_reserved(const char *database);

/* Write an IPv4 address that is mapped into IPv6 as what it is. */
void peer_normalise(struct herd_peer *peer);

/* On loopback or a unix socket. */
bool peer_is_local(const struct herd_peer *peer);

struct peer_text {
    char text[INET6_ADDRSTRLEN];
};

struct peer_text peer_text(const struct herd_peer *peer);
