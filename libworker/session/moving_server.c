#include "session/moving_server.h"

#include <unistd.h>

#include "session/phases.h"
#include "session/probe.h"
#include "wire/writer.h"

static bool is_at_rest(const struct exchange *exchange)
{
    bool owes_nothing = exchange_is_quiet(exchange) && exchange->stray_syncs == 0 && !exchange->ready_held;
    bool is_settled = exchange->phase == PHASE_RELAYING && exchange->used && !exchange->reserved &&
                      !exchange->unsettled && notes_are_blank(&exchange->notes) && !probe_is_due(exchange);
    return owes_nothing && is_settled && exchange_is_between_transactions(exchange) && !exchange->skipping &&
           !exchange->lost && !exchange->muted;
}

bool moving_server_is_ready(const struct client *client)
{
    const struct server *server = client->exchange->server;
    const struct stream *stream = &server->stream;
    bool is_plain = (server->lease.flags & (HERD_LEASE_TLS | HERD_LEASE_RELAYED)) == 0;
    return is_plain && is_at_rest(client->exchange) && !stream->hung_up && !stream->broken &&
           buffer_size(&stream->out) == 0;
}

void moving_server_write(const struct client *client, struct buffer *out)
{
    const struct exchange *exchange = client->exchange;
    struct buffer session = {0};
    server_session_write(&exchange->server->session, &session);
    write_value(out, buffer_bytes(&session));
    buffer_release(&session);
    write_u8(out, client->pins);
    write_u8(out, client->misrouted);
    write_u8(out, exchange->server->doomed);
    write_u8(out, exchange->wrote);
    write_u8(out, exchange->unknown_state_is_gone);
}

void moving_server_leave(struct client *client, struct escort *escort)
{
    escort_begin(escort, exchange_detach(client->exchange), client->may_pin);
    client->may_pin = false; /* the escort gives it up, once the next worker counts it */
    client_set_pins(client, 0);
}

bool moving_server_resume(struct client *client, const struct herd_lease *lease, struct reader *reader,
                          int server_fd, int escort_fd)
{
    struct bytes session = read_value(reader);
    uint8_t pins = read_u8(reader);
    bool misrouted = read_u8(reader) != 0;
    bool doomed = read_u8(reader) != 0;
    bool wrote = read_u8(reader) != 0;
    bool unknown_state_is_gone = read_u8(reader) != 0;
    struct pool *pool = reader->failed ? NULL : pools_obtain(&client->sessions->pools, &lease->pool);
    if (pool == NULL) {
        close(server_fd);
        return false;
    }
    client_change_pool(client,
                       pool); /* it was given the pool that a login would get, perhaps another backend's */
    struct server *server = server_receive(pool, lease, session, server_fd);
    if (server == NULL)
        return false;
    server_set_state(server, SERVER_HELD);
    server->doomed = doomed;

    struct exchange *exchange = exchange_attach(client, server);
    exchange->reserved = false;
    exchange->used = true;
    exchange->wrote = wrote;
    exchange->unknown_state_is_gone = unknown_state_is_gone;
    client->waiter.last_lease = lease->id;
    client->misrouted = misrouted || !pool->rules.routed;
    client_set_pins(client, pins);
    escort_relieve(server, escort_fd);

    /* Its backend may have been deposed while no worker was there to see it. */
    if (lease->opened_ns < pool->rules.abort_before_ns)
        server_abort(server);
    exchange_wake(exchange);
    return true;
}
