#include "session/moving.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "session/exchange.h"
#include "session/moving_server.h"
#include "session/statements.h"
#include "wire/writer.h"

enum {
    INLINE_STATE_MAX = 32 * 1024, /* more goes in a memfd */
    SHED_AT_ONCE = 256            /* each passes through the supervisor, while its next query waits */
};

static const uint64_t BUSY_WITHIN_NS = 250 * MILLISECOND;
static const uint64_t WORTH_MOVING_AGE_NS = 100 * MILLISECOND; /* a younger one may be about to leave */
static const uint64_t SHEDDING_NS =
    250 * MILLISECOND; /* later, the supervisor may not be there to pass one on */

/* The descriptors of a record. A memfd follows them if the state is not in its tail. */
enum {
    CLIENT_FD,
    SERVER_FD, /* with the next, only for a client that holds a server */
    ESCORT_FD
};

struct moving_body {
    struct client_identity identity;
    struct herd_lease lease; /* its id is 0 if the client holds no server */
};

/* Evening out the workers is not worth moving a server for. */
static bool can_leave_with_server(const struct client *client)
{
    return client->sessions->departure == DEPARTURE_MOVE && moving_server_is_ready(client);
}

static bool can_move(const struct client *client)
{
    const struct stream *stream = &client->stream;
    if (client->exchange != NULL && !can_leave_with_server(client))
        return false;
    return client->greeted && stream_is_plain(stream) && !stream->hung_up && buffer_size(&stream->in) == 0 &&
           buffer_size(&stream->out) == 0 && client->passing == 0 && !client->skipping;
}

static void write_state(const struct client *client, struct buffer *out)
{
    struct buffer keys = {0};
    gate_export_keys(client->sessions->pools.gate, client->pool->key.user, &keys);
    write_u32(out, (uint32_t)buffer_size(&keys));
    write_bytes(out, buffer_bytes(&keys));
    if (buffer_size(&keys) > 0)
        explicit_bzero(buffer_data(&keys), buffer_size(&keys));
    buffer_release(&keys);

    write_u8(out, client->tracked);
    write_u8(out, client->reads_sequences);
    write_u64(out, client->entry->since_ns);
    parameters_write(client->startup, out);
    parameters_write(client->settings, out);
    parameters_write(client->reported, out);
    statements_write(client, out);

    struct buffer hold = {0};
    if (client->exchange != NULL)
        moving_server_write(client, &hold);
    write_u32(out, (uint32_t)buffer_size(&hold));
    write_bytes(out, buffer_bytes(&hold));
    buffer_release(&hold);
}

static bool read_state(struct client *client, struct bytes state, const struct herd_lease *lease,
                       struct record *record)
{
    struct reader reader = reader_of(state);
    gate_import_keys(client->sessions->pools.gate, client->pool->key.user, read_value(&reader));
    client->tracked = read_u8(&reader) != 0;
    client->reads_sequences = read_u8(&reader) != 0;
    client->entry->state = HERD_CLIENT_IDLE;
    client->entry->since_ns = read_u64(&reader);
    parameters_read(&client->startup, &reader);
    parameters_read(&client->settings, &reader);
    parameters_read(&client->reported, &reader);
    statements_read(client, &reader);
    const char *application_name = parameters_get(client->reported, "application_name");
    name_copy(client->entry->application_name, HERD_NAME_SIZE,
              application_name != NULL ? application_name : "");
    if (reader.failed || lease->id == 0)
        return !reader.failed;
    struct reader hold = reader_of(read_value(&reader));
    return moving_server_resume(client, lease, &hold, record_take_fd(record, SERVER_FD),
                                record->fds[ESCORT_FD]);
}

/* Returns false if the state has nowhere to go. */
static bool attach_state(struct record *record, struct bytes state)
{
    if (state.size <= INLINE_STATE_MAX) {
        record->tail = state;
        return true;
    }
    int fd = memfd_create("pgherd-client", MFD_CLOEXEC);
    if (fd < 0)
        return false;
    record->fds[record->fd_count++] = fd;
    return write(fd, state.data, state.size) == (ssize_t)state.size;
}

static struct moving_body body_of(const struct client *client)
{
    struct moving_body body = {.identity = {
                                   .id = client->entry->id,
                                   .connected_ns = client->entry->connected_ns,
                                   .pid = client->entry->pid,
                                   .key_size = client->key_size,
                                   .peer = client->entry->peer,
                                   .names = pool_names(client->pool),
                               }};
    memcpy(body.identity.key, client->key, sizeof body.identity.key);
    if (client->exchange != NULL)
        body.lease = client->exchange->server->lease;
    return body;
}

static bool send_record(struct client *client, int escort_fd)
{
    struct moving_body body = body_of(client);
    struct record record = {.type = HERD_EVENT_CLIENT_MOVING, .body = BODY_OF(body)};
    record.fds[record.fd_count++] = client->stream.watch.fd;
    if (client->exchange != NULL) {
        record.fds[record.fd_count++] = client->exchange->server->stream.watch.fd;
        record.fds[record.fd_count++] = escort_fd;
    }
    size_t sockets = record.fd_count;
    struct buffer state = {0};
    write_state(client, &state);
    bool sent = attach_state(&record, buffer_bytes(&state)) &&
                mailbox_send(&client->sessions->process->supervisor, &record);
    if (record.fd_count > sockets)
        close(record.fds[sockets]);
    explicit_bzero(buffer_data(&state), buffer_size(&state));
    buffer_release(&state);
    return sent;
}

static bool send_with_server(struct client *client)
{
    int far_end = -1;
    struct escort *escort = escort_create(&client->sessions->process->loop, &far_end);
    if (escort == NULL)
        return false;
    bool sent = send_record(client, far_end);
    close(far_end);
    if (sent)
        moving_server_leave(client, escort);
    else
        escort_free(escort);
    return sent;
}

bool moving_send_away(struct client *client)
{
    bool sent =
        can_move(client) && (client->exchange != NULL ? send_with_server(client) : send_record(client, -1));
    if (sent) {
        client->stream.shared = true;
        client_forget(client);
    }
    return sent;
}

void moving_shed(struct sessions *sessions, uint64_t count)
{
    LIST_EACH (link, &sessions->clients) {
        if (count > 0 && moving_send_away(CONTAINER_OF(link, struct client, link)))
            count--;
    }
}

static bool is_busy_and_free_to_move(const struct client *client)
{
    const struct herd_client_entry *entry = client->entry;
    uint64_t now = client_now(client);
    bool is_busy = entry->state != HERD_CLIENT_IDLE || entry->since_ns + BUSY_WITHIN_NS > now;
    return is_busy && entry->connected_ns + WORTH_MOVING_AGE_NS < now && stream_is_plain(&client->stream) &&
           client->pins == 0 && !client_is_in_session_mode(client);
}

void moving_shed_busy(struct sessions *sessions, uint64_t percent)
{
    sessions->shedding_until_ns = sessions->process->loop.now_ns + SHEDDING_NS;
    uint64_t owed = 50; /* in hundredths of a client, and rounded */
    uint32_t asked = 0;
    LIST_EACH (link, &sessions->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (asked < SHED_AT_ONCE && is_busy_and_free_to_move(client))
            owed += size_min(percent, 100);
        client->asked_to_move = owed >= 100;
        asked += client->asked_to_move;
        owed %= 100;
    }
}

static bool read_attached_state(struct client *client, const struct herd_lease *lease, struct record *record)
{
    size_t sockets = (lease->id != 0 ? ESCORT_FD : CLIENT_FD) + 1;
    if (record->fd_count <= sockets)
        return record->fd_count == sockets && read_state(client, record->tail, lease, record);
    struct stat status;
    if (fstat(record->fds[sockets], &status) != 0)
        return false;
    size_t size = (size_t)status.st_size;
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, record->fds[sockets], 0);
    if (mapping == MAP_FAILED)
        return false;
    bool sound = read_state(client, (struct bytes){mapping, size}, lease, record);
    munmap(mapping, size);
    return sound;
}

void moving_adopt(struct sessions *sessions, struct record *record)
{
    struct moving_body body;
    record_read_body(record, &body, sizeof body);
    struct stream stream;
    int fd = record_take_fd(record, CLIENT_FD);
    if (fd < 0 || !stream_open(&stream, &sessions->process->loop, fd, NULL)) {
        sessions->connection_closed(sessions);
        return;
    }
    stream.shared = true; /* its last worker may not have closed it yet */
    struct client *client = client_create(sessions, &stream, &body.identity);
    if (client == NULL)
        return;
    client->greeted = true;
    if (!read_attached_state(client, &body.lease, record)) {
        LOG_ERROR("a client came from another worker without its session state");
        client_fail(client, "08006", NULL,
                    "pgherd lost this session's state while moving it to another worker");
        return;
    }
    sessions->process->slot->moved_clients++;
    client_wake(client);
}
