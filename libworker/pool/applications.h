/* A worker's clients of one pool, by the name that they give themselves, and their use of its servers. */
#pragma once
#include "pool/server.h"

struct application {
    struct table_node node;
    struct link link;
    struct pool *pool;
    struct herd_application_entry *entry; /* `unlisted`, if the board has no room */
    struct herd_application_entry unlisted;
};

struct application_name {
    char text[HERD_NAME_SIZE]; /* padded with zeros */
};

/* A client that gives no name is known by its address. `given` may be NULL. */
struct application_name application_name_of(const char *given, const struct herd_peer *peer);

/* Count a client in, or out. An application is freed with its last client and server. */
struct application *application_join(struct pool *pool, const char *given, const struct herd_peer *peer);
void application_part(struct application *application);

/* Time from the first to the second is the application's. Each does nothing if it is so already. */
void application_begin_use(struct application *application, struct server *server);
void application_end_use(struct server *server);
