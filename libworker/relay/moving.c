#include "relay/moving.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "pool/pools.h"
#include "protocol/writer.h"
#include "relay/activity.h"
#include "relay/assignment.h"
#include "relay/lifecycle.h"
#include "relay/moving_server.h"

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
    GUARD_FD
};

struct moving_body {
    struct client_identity identity;
    struct herd_lease lease; /* its id is 0 if the client holds no server */
    char application_name[HERD_NAME_SIZE];
    struct last_statement last;
};

/* Evening out the workers is not worth moving a server for. */
static bool can_leave_with_server(const struct client *client)
{
    return client->relay->departure == DEPARTURE_MOVE && moving_server_is_ready(client);
}

static bool can_move(const struct client *client)
{
    const struct stream *stream = &client->stream;
    if (client->assignment != NULL && !can_leave_with_server(client))
        return false;
    const struct listener *listener = client->listener;
    if (listener != NULL && (buffer_size(&listener->backlog) > 0 || listener->resumption != NULL ||
                             listener->trouble != LISTENER_WELL))
        return false;
    return client->started && stream_is_plain(stream) && !stream->hung_up && buffer_size(&stream->in) == 0 &&
           buffer_size(&stream->out) == 0 && client->passing == 0 && !client->skipping;
}

static void write_state(struct client *client, struct buffer *out)
{
    struct buffer keys = {0};
    keyring_export(&client->relay->pools.connector->keyring, client_user(client), &keys);
    write_u32(out, (uint32_t)buffer_size(&keys));
    write_bytes(out, buffer_bytes(&keys));
    if (buffer_size(&keys) > 0)
        explicit_bzero(buffer_data(&keys), buffer_size(&keys));
    buffer_release(&keys);

    write_u64(out, client->entry->since_ns);
    client_session_write(&client->session, out);
    if (client->listener != NULL)
        listener_write(client->listener, client->session.channels, out);
    if (client->assignment == NULL)
        return;
    moving_server_write(client, out);
    struct caller caller = client_caller(client);
    calls_write_statements(&caller, out);
}

/* It was given the pool that a login would get, perhaps another backend's. */
static bool follow_listener(struct client *client)
{
    struct herd_pool_key key = client->pool->key;
    listener_name_database(client->listener, &key);
    struct pool *pool = pools_obtain(&client->relay->pools, &key);
    if (pool != NULL)
        client_change_pool(client, pool);
    client->misrouted = pool != NULL && (!pool->rules.routed || pool->rules.is_for_reads);
    return pool != NULL;
}

static bool read_state(struct client *client, struct bytes state, const struct herd_lease *lease,
                       struct record *record)
{
    struct reader reader = reader_of(state);
    keyring_import(&client->relay->pools.connector->keyring, client_user(client), read_value(&reader));
    client->entry->state = HERD_CLIENT_IDLE;
    client->entry->since_ns = read_u64(&reader);
    client_session_read(&client->session, client_now(client), &reader);
    client->entry->told_pid = client->session.told_pid;
    client->entry->channels = channels_count(client->session.channels);
    if (client->session.channels.size > 0)
        client->listener =
            listener_resume(&client->relay->subscriptions, &client->task, client->session.channels, &reader);
    if (client->listener != NULL && !follow_listener(client))
        return false;
    client->waiter.state = &client->session.state;
    if (reader.failed || lease->id == 0)
        return !reader.failed;
    if (!moving_server_resume(client, lease, &reader, record_take_fd(record, SERVER_FD),
                              record->fds[GUARD_FD]))
        return false;
    struct caller caller = client_caller(client);
    calls_read_statements(&caller, &reader);
    return true;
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
                                   .names = client_names(client),
                               }};
    memcpy(body.identity.key, client->key, client->key_size);
    memcpy(body.application_name, client->entry->application_name, sizeof body.application_name);
    if (client->assignment != NULL)
        body.lease = client->assignment->server->lease;
    return body;
}

static bool send_record(struct client *client, int guard_fd)
{
    struct moving_body body = body_of(client);
    activity_save(client, &body.last);
    struct record record = {.type = HERD_EVENT_CLIENT_MOVING, .body = BODY_OF(body)};
    record.fds[record.fd_count++] = client->stream.watch.fd;
    if (client->assignment != NULL) {
        record.fds[record.fd_count++] = client->assignment->server->stream.watch.fd;
        record.fds[record.fd_count++] = guard_fd;
    }
    size_t sockets = record.fd_count;
    struct buffer state = {0};
    write_state(client, &state);
    bool sent = attach_state(&record, buffer_bytes(&state)) &&
                mailbox_send(&client->relay->process->supervisor, &record);
    if (record.fd_count > sockets)
        close(record.fds[sockets]);
    explicit_bzero(buffer_data(&state), buffer_size(&state));
    buffer_release(&state);
    return sent;
}

static bool send_with_server(struct client *client)
{
    int far_end = -1;
    struct transfer_guard *guard = transfer_guard_create(&client->relay->process->loop, &far_end);
    if (guard == NULL)
        return false;
    bool sent = send_record(client, far_end);
    close(far_end);
    if (sent)
        moving_server_leave(client, guard);
    else
        transfer_guard_free(guard);
    return sent;
}

bool moving_send_away(struct client *client)
{
    bool sent =
        can_move(client) && (client->assignment != NULL ? send_with_server(client) : send_record(client, -1));
    if (sent) {
        client->stream.shared = true;
        client_forget(client);
    }
    return sent;
}

static bool rests_with_little(const struct client *client)
{
    const struct assignment *assignment = client->assignment;
    return assignment != NULL && assignment->server->rest != REST_NONE && stream_is_plain(&client->stream) &&
           session_keep_reason(&assignment->session) < KEEP_UNKNOWN;
}

void moving_shed(struct relay *relay, uint64_t count)
{
    LIST_EACH (link, &relay->clients) {
        struct client *client = CONTAINER_OF(link, struct client, link);
        if (count > 0 && moving_send_away(client)) {
            count--;
        } else if (count > 0 && rests_with_little(client)) {
            count--;
            client->asked_to_move = true;
            relay->shedding_until_ns = client_now(client) + SHEDDING_NS;
            assignment_wake(client->assignment);
        }
    }
}

static bool is_busy_and_free_to_move(const struct client *client)
{
    const struct herd_client_entry *entry = client->entry;
    uint64_t now = client_now(client);
    bool is_busy = entry->state != HERD_CLIENT_IDLE || entry->since_ns + BUSY_WITHIN_NS > now;
    return is_busy && entry->connected_ns + WORTH_MOVING_AGE_NS < now && stream_is_plain(&client->stream) &&
           client->session.pins == 0 && !client_is_in_session_mode(client) &&
           (client->assignment == NULL || session_keep_reason(&client->assignment->session) < KEEP_UNKNOWN);
}

void moving_shed_busy(struct relay *relay, uint64_t percent)
{
    relay->shedding_until_ns = relay->process->loop.now_ns + SHEDDING_NS;
    uint64_t owed = 50; /* in hundredths of a client, and rounded */
    uint32_t asked = 0;
    LIST_EACH (link, &relay->clients) {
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
    size_t sockets = (lease->id != 0 ? GUARD_FD : CLIENT_FD) + 1;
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

void moving_adopt(struct relay *relay, struct record *record)
{
    struct moving_body body;
    record_read_body(record, &body, sizeof body);
    struct stream stream;
    int fd = record_take_fd(record, CLIENT_FD);
    if (fd < 0 || !stream_open(&stream, &relay->process->loop, fd, NULL)) {
        relay->connection_closed(relay);
        return;
    }
    stream.shared = true; /* its last worker may not have closed it yet */
    struct client *client = client_create(relay, &stream, &body.identity, body.application_name);
    if (client == NULL)
        return;
    client->started = true;
    client->may_be_shut_out = true;
    client->reads.seen_ns = clock_now_ns();
    if (!read_attached_state(client, &body.lease, record)) {
        LOG_ERROR("a client came from another worker without its session state");
        client_fail(client, "08006", NULL,
                    "pgherd lost this session's state while moving it to another worker");
        return;
    }
    activity_restore(client, &body.last);
    relay->process->slot->moved_clients++;
    client_wake(client);
}
