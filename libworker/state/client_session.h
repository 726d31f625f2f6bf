/* A client's session, whichever server connections carry it. It can be moved by copying. */
#pragma once
#include "state/sequence_values.h"
#include "state/state.h"
#include "state/statements.h"

struct client_session {
    struct state state;          /* what a server must have to run its statements; what it has been told */
    struct parameters *startup;  /* what RESET must give; in the server's spelling, after login */
    struct parameters *defaults; /* what it gives on a server, of those and of idle_session_timeout */
    struct parameters *refused;  /* settings that no server has taken, such as a role that has been dropped */
    struct statements statements;
    struct sequence_values sequences;
    struct bytes channels; /* terminated names, allocated: those that it hears through the notifier */
    uint32_t startup_pid;
    uint32_t told_pid; /* what pg_backend_pid() gives it, or 0 if it has not asked */
    uint8_t pins;      /* enum herd_pin */
    bool tracked;      /* its state is followed, so that it can change servers */
};

void client_session_release(struct client_session *client);

/* All but its pins, which go with its server. */
void client_session_write(const struct client_session *client, struct buffer *out);
void client_session_read(struct client_session *client, uint64_t now_ns, struct reader *reader);

static inline unsigned client_session_dialect(const struct client_session *client)
{
    return parameters_dialect(client->state.reported);
}

static inline bool client_session_has_changed_settings(const struct client_session *client)
{
    return client->state.settings != client->startup;
}

/* 0 for none. */
static inline uint64_t client_session_idle_timeout_ns(const struct client_session *client)
{
    const struct parameters *settings = client->state.settings;
    if (settings == NULL || settings->idle_session_timeout_ns < 0)
        settings = client->defaults;
    return settings != NULL && settings->idle_session_timeout_ns > 0
               ? (uint64_t)settings->idle_session_timeout_ns
               : 0;
}
