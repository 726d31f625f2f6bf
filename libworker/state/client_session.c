#include "state/client_session.h"

#include <stdlib.h>

#include "base/memory.h"
#include "protocol/writer.h"

void client_session_release(struct client_session *client)
{
    state_release(&client->state);
    parameters_drop(client->startup);
    parameters_drop(client->defaults);
    parameters_drop(client->refused);
    statements_forget_named(&client->statements);
    prepared_drop(client->statements.unnamed);
    sequence_values_clear(&client->sequences);
    free((void *)client->channels.data);
    *client = (struct client_session){0};
}

void client_session_write(const struct client_session *client, struct buffer *out)
{
    state_write(&client->state, out);
    parameters_write(client->startup, out);
    parameters_write(client->defaults, out);
    parameters_write(client->refused, out);
    statements_write(&client->statements, out);
    sequence_values_write(&client->sequences, out);
    write_u32(out, (uint32_t)client->channels.size);
    write_bytes(out, client->channels);
    write_u32(out, client->told_pid);
    write_u8(out, client->tracked);
}

void client_session_read(struct client_session *client, uint64_t now_ns, struct reader *reader)
{
    state_read(&client->state, reader);
    parameters_read(&client->startup, reader);
    parameters_read(&client->defaults, reader);
    parameters_read(&client->refused, reader);
    statements_read(&client->statements, &client->state, now_ns, reader);
    sequence_values_read(&client->sequences, reader);
    struct bytes channels = read_value(reader);
    if (channels.size > 0)
        client->channels = (struct bytes){memory_copy(channels.data, channels.size), channels.size};
    client->told_pid = read_u32(reader);
    client->tracked = read_u8(reader) != 0;
}
