#include "session/channels.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocol/notification.h"
#include "session/work.h"

enum {
    LISTED_MAX_BYTES = 128 * 1024 /* more than any listener may share */
};

static const struct entry INTERNAL_ENTRY = {.audience = INTERNAL};

void channels_note(struct session *session, const struct request *request)
{
    const uint64_t unknown = SQL_OPAQUE | CATALOG_UNREAD;
    struct channels *channels = &session->channels;
    channels->may_have_notified |= (request->reached & (SQL_NOTIFIES | unknown)) != 0;
    channels->may_have_changed |=
        session->client->channels.size > 0 && (request->reached & (SQL_LISTENS | SQL_RELEASES | unknown));
}

static void run_command(struct session *session, const char *command, const char *channel, const char *rest)
{
    struct buffer sql = {0};
    write_channel_command(&sql, command, channel);
    write_bytes(&sql, bytes_of_text(rest));
    internal_run_once(&session->pipeline, buffer_bytes(&sql), INTERNAL_ENTRY);
    buffer_release(&sql);
}

void channels_give(struct session *session)
{
    if (!channels_are_missing(session))
        return;
    if (!sql_name_is_portable(session->client->channels, SQL_NOT_UTF8))
        internal_run(&session->pipeline, &WORK_RAW_ENCODING, (struct bytes){0}, INTERNAL_ENTRY);
    for (struct reader reader = reader_of(session->client->channels); reader.left > 0;)
        run_command(session, "LISTEN", read_text(&reader), "");
}

static void take_channel(struct pipeline *pipeline, const struct entry *entry, const struct frame *frame)
{
    (void)entry;
    struct buffer *listed = &session_of(pipeline)->channels.listed;
    struct reader reader = reader_of(frame->body);
    read_u16(&reader);
    struct bytes name = read_value(&reader);
    if (frame->type != 'D' || reader.failed || buffer_size(listed) > LISTED_MAX_BYTES)
        return;
    write_bytes(listed, name);
    write_u8(listed, 0);
}

static void note_outcome(struct session *session)
{
    session->channels.has_failed = pipeline_has_failed(&session->pipeline);
}

void channels_list(struct session *session)
{
    static const struct internal_query LIST = {QUERY_LIST_CHANNELS,
                                               "SELECT pg_catalog.pg_listening_channels()"};
    static const struct reply_handler CHANNELS = {.take = take_channel};
    buffer_release(&session->channels.listed);
    work_begin(session, note_outcome);
    work_enclose(session);
    work_use_server_encoding(session);
    work_run(session, &LIST, (struct bytes){0}, &CHANNELS);
    work_end(session);
}

void channels_send_fence(struct session *session, const char *channel, uint64_t payload)
{
    char rest[sizeof ", '18446744073709551615'"];
    (void)snprintf(rest, sizeof rest, ", '%" PRIu64 "'", payload);
    work_begin(session, note_outcome);
    work_enclose(session);
    run_command(session, "LISTEN", channel, "");
    run_command(session, "NOTIFY", channel, rest);
    work_end(session);
}

static void close_on_failure(struct session *session)
{
    session->server->must_close |= pipeline_has_failed(&session->pipeline);
}

void channels_unlisten(struct session *session, const char *channel)
{
    static const struct internal_query ALL = {QUERY_UNLISTEN, "UNLISTEN *"};
    work_begin(session, close_on_failure);
    if (channel != NULL) {
        run_command(session, "UNLISTEN", channel, "");
    } else {
        work_run(session, &ALL, (struct bytes){0}, NULL);
        session->channels.are_on_server = false;
        session->replay.is_due |= channels_are_missing(session);
    }
    work_end(session);
}
