#include "relay/tunnel.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/random.h"
#include "io/pump.h"
#include "pool/pools.h"
#include "protocol/report.h"
#include "protocol/writer.h"
#include "relay/lingering_close.h"
#include "relay/shutout.h"
#include "session/startup.h"

struct tunnel {
    struct link link;
    struct relay *relay;
    struct stream client; /* until the pump has it */
    struct connect_attempt *attempt;
    struct pump pump;
};

static void tunnel_free(struct tunnel *tunnel)
{
    list_remove(&tunnel->link);
    if (tunnel->attempt != NULL)
        connect_abandon(tunnel->attempt);
    if (stream_is_open(&tunnel->client)) {
        lingering_close(tunnel->relay, &tunnel->client);
    } else {
        pump_stop(&tunnel->pump);
        tunnel->relay->connection_closed(tunnel->relay);
    }
    free(tunnel);
}

static void on_spent(struct pump *pump)
{
    tunnel_free(CONTAINER_OF(pump, struct tunnel, pump));
}

static void on_ready_while_connecting(struct stream *stream)
{
    if (stream->hung_up)
        tunnel_free(CONTAINER_OF(stream, struct tunnel, client));
}

static void refuse(struct tunnel *tunnel, const char *sqlstate, const char *reason)
{
    report_write(&tunnel->client.out, "FATAL", sqlstate, NULL, "%s", reason);
    tunnel_free(tunnel);
}

static void on_connected(void *context, struct connect_result *result)
{
    struct tunnel *tunnel = context;
    struct buffer *out = &tunnel->client.out;
    tunnel->attempt = NULL;
    if (result->outcome != CONNECT_OPENED) {
        report_rewrite(out, result->error, (struct report_changes){0});
        tunnel_free(tunnel);
        return;
    }
    PAIRS_EACH (each, result->parameters)
        write_parameter_status(out, each.name, each.value);
    write_header(out, 'K', 8);
    write_u32(out, result->server_pid);
    write_u32(out, (uint32_t)random_u64()); /* such a connection cannot be cancelled through the pooler */
    write_ready_for_query(out, 'I');
    pump_start(&tunnel->pump, &tunnel->client, result->stream, on_spent);
}

static void connect_replication(struct tunnel *tunnel, const struct admission *admission)
{
    static const struct connect_handlers handlers = {NULL, on_connected};
    struct pools *pools = &tunnel->relay->pools;
    struct herd_pool_key key = pools_route(pools, &admission->names);
    if (key.backend_id == 0)
        refuse(tunnel, "57P03", "pgherd has no backend that can serve this database now");
    else
        tunnel->attempt = connect_start(pools->connector, &key, admission->parameters, &handlers, tunnel);
}

static void call_supervisor(struct tunnel *tunnel, const struct admission *admission)
{
    struct process *process = tunnel->relay->process;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
        refuse(tunnel, "53000", "pgherd is out of file descriptors");
        return;
    }
    struct record record = {
        .type = HERD_EVENT_ADMIN_CLIENT, .body = BODY_OF(admission->names), .fds = {pair[1]}, .fd_count = 1};
    struct stream ours;
    bool connected =
        stream_open(&ours, &process->loop, pair[0], NULL) && mailbox_send(&process->supervisor, &record);
    close(pair[1]);
    if (connected) {
        pump_start(&tunnel->pump, &tunnel->client, &ours, on_spent);
    } else {
        stream_close(&ours);
        refuse(tunnel, "57P03", "pgherd's supervisor cannot be reached");
    }
}

static bool is_shut_out(struct relay *relay, struct admission *admission)
{
    struct parameters *startup = startup_settings_from(admission->parameters);
    struct application_name name =
        application_name_of(parameters_get(startup, "application_name"), &admission->peer);
    parameters_drop(startup);
    return shutout_refuses(relay->process->settings, &admission->names, name.text, &admission->stream->out);
}

void tunnel_admit(struct relay *relay, struct admission *admission)
{
    if (admission->kind == ADMIT_REPLICATION && is_shut_out(relay, admission)) {
        lingering_close(relay, admission->stream);
        return;
    }
    struct tunnel *tunnel = memory_zeroed(sizeof *tunnel);
    tunnel->relay = relay;
    list_append(&relay->tunnels, &tunnel->link);
    stream_move(&tunnel->client, admission->stream, on_ready_while_connecting);
    if (admission->kind == ADMIT_REPLICATION)
        connect_replication(tunnel, admission);
    else
        call_supervisor(tunnel, admission);
}

void tunnels_close(struct relay *relay)
{
    LIST_EACH (link, &relay->tunnels)
        tunnel_free(CONTAINER_OF(link, struct tunnel, link));
}
