#include "session/responses.h"

#include "session/errors.h"
#include "session/matching.h"
#include "session/prepare.h"
#include "session/probe.h"
#include "session/restore.h"
#include "session/reuse.h"
#include "session/splice.h"
#include "session/trace.h"
#include "wire/writer.h"

static void count_transaction(struct exchange *exchange)
{
    struct herd_pool_counters *counters = &exchange->server->pool->entry->counters;
    struct process *process = exchange->sessions->process;
    if (exchange->ran_query) {
        counters->transactions++;
        process->slot->transactions++;
        if (exchange->transaction_since_ns != 0)
            histogram_add(&counters->transaction_time, process->loop.now_ns - exchange->transaction_since_ns);
        if (exchange->client != NULL)
            trace_event(exchange->client, HERD_TRACE_TRANSACTION, (struct bytes){0});
    }
    exchange->ran_query = false;
    exchange->ended_transaction = true;
    exchange->transaction_since_ns = replies_are_empty(&exchange->replies) ? 0 : process->loop.now_ns;
}

void response_send_held_ready(struct exchange *exchange)
{
    struct client *client = exchange->client;
    client_report_parameters(client, exchange->server->session.reported);
    write_ready_for_query(&client->stream.out, exchange->status);
    exchange->ready_held = false;
}

static enum fate pass_ready_on(struct pass *pass)
{
    struct exchange *exchange = pass->exchange;
    struct client *client = exchange->client;
    if (exchange->status == 'I')
        count_transaction(exchange);
    if (client == NULL)
        return DROP;
    bool is_forbidden = exchange->status != 'I' && client->tracked &&
                        client->pool->rules.settings.mode == HERD_MODE_STATEMENT &&
                        !exchange->began_before_statement_mode;
    if (exchange->muted || is_forbidden) {
        pass_send_run(pass);
        if (exchange->muted)
            client_close(client);
        else
            client_fail(client, "0A000", "Use transaction mode for this client.",
                        "transaction blocks are not allowed when pgherd's pool.mode is \"statement\"");
        return DROP;
    }
    exchange->began_before_statement_mode = exchange->status != 'I';
    if (restore_is_due(exchange) && replies_are_empty(&exchange->replies)) {
        exchange->ready_held = true;
        return DROP;
    }
    if (client->reported != exchange->server->session.reported) {
        pass_send_run(pass);
        client_report_parameters(client, exchange->server->session.reported);
    }
    return FORWARD;
}

static enum fate take_ready(struct pass *pass, const struct reply *reply, struct bytes body)
{
    struct exchange *exchange = pass->exchange;
    struct reader reader = reader_of(body);
    char status = (char)read_u8(&reader);
    if (!reader_finished(&reader) || (status != 'I' && status != 'T' && status != 'E'))
        return UNEXPECTED;
    bool ends_query =
        reply != NULL && (reply->request == 'Q' || reply->request == 'F') && exchange->query_replied;
    if (ends_query || (reply != NULL && reply->request == 'S')) {
        exchange->status = status;
        if (!reply->fenced && matching_complete(exchange, reply) == DROP)
            return DROP;
    } else if (exchange->stray_syncs > 0) {
        exchange->status = status;
        exchange->stray_syncs--;
        exchange->batch_open &= !exchange->skipping;
        exchange->skipping = false;
    } else {
        return UNEXPECTED;
    }
    return pass_ready_on(pass);
}

/* Programs tell their own notifications by the process id that they were greeted with. */
static enum fate take_notification(struct pass *pass, struct bytes body)
{
    struct exchange *exchange = pass->exchange;
    struct reader reader = reader_of(body);
    uint32_t sender = read_u32(&reader);
    if (!pass_has_listener(exchange) || reader.failed)
        return DROP;
    struct client *client = exchange->client;
    /* Unless this client may have asked for it, a function has left a LISTEN behind for another. */
    bool is_expected =
        !client->tracked || client->pins != 0 || (exchange->notes.effects & (SQL_LISTENS | SQL_OPAQUE));
    if (!is_expected) {
        exchange->server->doomed = true;
        return DROP;
    }
    if (sender != exchange->server->lease.server_pid)
        return FORWARD;
    struct buffer *out = pass_client_out(pass);
    write_header(out, 'A', body.size);
    write_u32(out, client->entry->pid);
    write_bytes(out, read_rest(&reader));
    return DROP;
}

static enum fate take_description(struct exchange *exchange, const struct reply *reply,
                                  const struct frame *frame)
{
    if (reply->request != 'D')
        return reply->request == 'Q' && frame->type == 'T' ? fate_of(reply) : UNEXPECTED;
    if (reply->duty == DUTY_SHAPE || reply->duty == DUTY_UNNAMED_SHAPE)
        prepare_take_description(exchange, reply, frame->type, frame->body);
    return frame->type == 't' ? fate_of(reply) : matching_complete(exchange, reply);
}

static enum fate take_result(struct exchange *exchange, const struct reply *reply, const struct frame *frame)
{
    if (reply->request != 'Q' && reply->request != 'E')
        return UNEXPECTED;
    if (frame->type == 'G')
        exchange->copying_in = true;
    if (frame->type == 'D' &&
        (reply->duty == DUTY_SET || reply->duty == DUTY_READ_SETTING || reply->duty == DUTY_READ_PIN)) {
        if (frame->body.size < frame->body_size)
            exchange->errand.pins_found |= HERD_PIN_UNKNOWN;
        else if (!probe_take_row(exchange, reply->duty, frame->body))
            return UNEXPECTED;
    }
    if (frame->type == 'C' && reply->audience == TO_CLIENT) {
        struct reader reader = reader_of(frame->body);
        notes_take_tag(exchange, read_text(&reader));
        if (exchange->copying_in) {
            matching_end_copy_in(exchange);
            reply = replies_first(&exchange->replies);
        }
    }
    bool is_last = frame->type == 'C' || frame->type == 'I' || frame->type == 's';
    return is_last && reply->request == 'E' ? matching_complete(exchange, reply) : fate_of(reply);
}

static enum fate take_reply(struct exchange *exchange, const struct reply *reply, const struct frame *frame)
{
    if (exchange->spliced && reply->request == 'Q' && splice_owns_reply(exchange, frame->type, frame->body))
        return DROP;
    switch (frame->type) {
    case '1':
        return reply->request == 'P' ? matching_complete(exchange, reply) : UNEXPECTED;
    case '2':
        return reply->request == 'B' ? matching_complete(exchange, reply) : UNEXPECTED;
    case '3':
        if (!reply->fenced)
            return reply->request == 'C' ? matching_complete(exchange, reply) : UNEXPECTED;
        exchange->stray_syncs = 0;
        matching_pop(exchange);
        return DROP;
    case 't':
    case 'T':
    case 'n':
        return take_description(exchange, reply, frame);
    case 'V':
        return reply->request == 'F' ? fate_of(reply) : UNEXPECTED;
    case 'D':
    case 'C':
    case 'I':
    case 's':
    case 'G':
    case 'H':
    case 'd':
    case 'c':
        return take_result(exchange, reply, frame);
    default:
        return UNEXPECTED;
    }
}

enum fate response_take(struct pass *pass, const struct frame *frame)
{
    struct exchange *exchange = pass->exchange;
    const struct reply *reply = replies_first(&exchange->replies);
    switch (frame->type) {
    case 'Z':
        return take_ready(pass, reply, frame->body);
    case 'E':
        return errors_take(pass, reply, frame);
    case 'N':
        return reply != NULL ? fate_of(reply) : exchange->used ? FORWARD : DROP;
    case 'A':
        return take_notification(pass, frame->body);
    case 'S': /* the client hears of it with its next ReadyForQuery, as from PostgreSQL */
        return server_note_parameter(exchange->server, frame->body) ? DROP : UNEXPECTED;
    default:
        if (frame->type == '2')
            reuse_confirm(pass);
        exchange->query_replied = true;
        return reply != NULL ? take_reply(exchange, reply, frame) : UNEXPECTED;
    }
}
