/* A client's beginning and its end. */
#pragma once
#include "relay/client.h"

/* Who a client is, whichever worker has it. */
struct client_identity {
    uint64_t id;
    uint64_t connected_ns;
    uint32_t pid;
    uint32_t key_size;
    uint8_t key[CLIENT_KEY_SIZE];
    struct herd_peer peer;
    struct herd_login_names names;
};

/* Takes the stream over. Returns NULL, having told the client why and closed it, if there is no room. */
struct client *client_create(struct relay *relay, struct stream *stream,
                             const struct client_identity *identity, const char *application_name);

/* NULL if the waiter is no client's own. */
struct client *client_of_waiter(struct waiter *waiter);

/* Let go of everything. The struct itself lasts to the end of the turn, with `closed` set. */
void client_close(struct client *client);

/* Likewise, but the client lives on in another worker. */
void client_forget(struct client *client);

/* Close it with a FATAL error. */
__attribute__((format(printf, 4, 5))) void client_fail(struct client *client, const char *sqlstate,
                                                       const char *hint, const char *format, ...);

/* Move a client without a server to the pool that serves its database now. It may be closed. */
void client_reroute(struct client *client);
