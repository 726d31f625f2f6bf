#include "session/moving.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "session/statements.h"
#include "wire/writer.h"

enum {
    INLINE_STATE_MAX = 32 * 1024 /* more goes in a memfd */
};

static bool can_move(const struct client *client)
{
    const struct stream *stream = &client->stream;
    return client->greeted && client->exchange == NULL && stream_is_plain(stream) && !stream->hung_up &&
           buffer_size(&stream->in) == 0 && buffer_size(&stream->out) == 0 && client->passing == 0 &&
           !client->skipping;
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
}

static bool read_state(struct client *client, struct bytes state)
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
    return !reader.failed;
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

bool moving_send_away(struct client *client)
{
    if (!can_move(client))
        return false;
    struct client_identity identity = {
        .id = client->entry->id,
        .connected_ns = client->entry->connected_ns,
        .pid = client->entry->pid,
        .key_size = client->key_size,
        .peer = client->entry->peer,
        .names = pool_names(client->pool),
    };
    memcpy(identity.key, client->key, sizeof identity.key);
    struct buffer state = {0};
    write_state(client, &state);
    struct record record = {.type = HERD_EVENT_CLIENT_MOVING,
                            .body = BODY_OF(identity),
                            .fds = {client->stream.watch.fd},
                            .fd_count = 1};
    bool sent = attach_state(&record, buffer_bytes(&state)) &&
                mailbox_send(&client->sessions->process->supervisor, &record);
    if (record.fd_count > 1)
        close(record.fds[1]);
    explicit_bzero(buffer_data(&state), buffer_size(&state));
    buffer_release(&state);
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

static bool read_attached_state(struct client *client, const struct record *record)
{
    if (record->fd_count < 2)
        return read_state(client, record->tail);
    struct stat status;
    if (fstat(record->fds[1], &status) != 0)
        return false;
    size_t size = (size_t)status.st_size;
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, record->fds[1], 0);
    if (mapping == MAP_FAILED)
        return false;
    bool sound = read_state(client, (struct bytes){mapping, size});
    munmap(mapping, size);
    return sound;
}

void moving_adopt(struct sessions *sessions, struct record *record)
{
    struct client_identity identity;
    record_read_body(record, &identity, sizeof identity);
    struct stream stream;
    int fd = record_take_fd(record, 0);
    if (fd < 0 || !stream_open(&stream, &sessions->process->loop, fd, NULL)) {
        sessions->connection_closed(sessions);
        return;
    }
    stream.shared = true; /* its last worker may not have closed it yet */
    struct client *client = client_create(sessions, &stream, &identity);
    if (client == NULL)
        return;
    client->greeted = true;
    if (!read_attached_state(client, record)) {
        LOG_ERROR("a client came from another worker without its session state");
        client_fail(client, "08006", NULL,
                    "pgherd lost this session's state while moving it to another worker");
        return;
    }
    sessions->process->slot->moved_clients++;
    client_wake(client);
}
