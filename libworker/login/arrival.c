/* The state machine of an arrival. */
#include "login/arrival.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "login/cancel_request.h"
#include "login/digest.h"
#include "login/policy.h"
#include "login/quota.h"
#include "wire/report.h"

enum {
    TEXT_SIZE = 512
};

#define TO(step) (1U << (step))

/* Where each step may lead, besides STEP_OVER. Nothing leads on from there, so a refusal is final. */
static const unsigned MOVES[] = {
    [STEP_PROXY_HEADER] = TO(STEP_FIRST_PACKET),
    [STEP_FIRST_PACKET] =
        TO(STEP_HANDSHAKE) | TO(STEP_WAITING) | TO(STEP_SCRAM_FIRST) | TO(STEP_MD5) | TO(STEP_PASSWORD),
    [STEP_HANDSHAKE] = TO(STEP_FIRST_PACKET),
    [STEP_SCRAM_FIRST] = TO(STEP_SCRAM_LATE_FIRST) | TO(STEP_SCRAM_FINAL),
    [STEP_SCRAM_LATE_FIRST] = TO(STEP_SCRAM_FINAL),
    [STEP_SCRAM_FINAL] = TO(STEP_WAITING),
    [STEP_MD5] = TO(STEP_WAITING),
    [STEP_PASSWORD] = TO(STEP_WAITING),
    [STEP_WAITING] = TO(STEP_WAITING) | TO(STEP_SCRAM_FIRST) | TO(STEP_SCRAM_FINAL) | TO(STEP_MD5),
    [STEP_OVER] = 0,
};

void arrival_go_to(struct arrival *arrival, enum step step)
{
    assert(step == STEP_OVER || (MOVES[arrival->step] & TO(step)));
    arrival->step = step;
}

void arrival_drop(struct arrival *arrival, const char *problem, const char *cause)
{
    char line[TEXT_SIZE];
    (void)snprintf(line, sizeof line, "%s%s%s", problem, cause != NULL ? ": " : "",
                   cause != NULL ? cause : "");
    for (char *letter = line; *letter != '\0'; letter++) {
        if ((unsigned char)*letter < ' ' || *letter == 0x7f)
            *letter = '?';
    }
    LOG_WARNING("refused a client from %s: %s", peer_text(&arrival->peer).text, line);
    arrival->gate->process->slot->login.failures++;
    arrival_go_to(arrival, STEP_OVER);
}

void arrival_refuse(struct arrival *arrival, struct refusal refusal, const char *format, ...)
{
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (arrival->step != STEP_HANDSHAKE)
        report_write_detailed(&arrival->stream.out, "FATAL", refusal.sqlstate, text, refusal.detail,
                              refusal.hint);
    arrival_drop(arrival, text, refusal.cause);
}

static void hand_over_client(struct arrival *arrival)
{
    struct admission admission = {
        .kind = ADMIT_POOLED,
        .stream = &arrival->stream,
        .peer = arrival->peer,
        .names = arrival->names,
        .protocol_minor = arrival->protocol_minor,
        .parameters = buffer_bytes(&arrival->settings),
    };
    if (database_is_reserved(arrival->names.database))
        admission.kind = ADMIT_ADMIN;
    else if (arrival->replication != REPLICATION_NONE)
        admission.kind = ADMIT_REPLICATION;
    arrival->gate->handlers->admitted(arrival->gate->context, &admission);
    quota_settle(arrival->gate->process);
}

static void hand_over_cancel(struct arrival *arrival)
{
    struct packet packet = {0};
    struct herd_cancel cancel;
    packet_peek(buffer_bytes(&arrival->stream.in), &packet);
    bool is_sound = cancel_parse(packet.body, &cancel);
    assert(is_sound);
    buffer_release(&arrival->stream.in);
    arrival->gate->handlers->cancel_requested(arrival->gate->context, &arrival->stream, &cancel);
}

static void finish(struct arrival *arrival)
{
    struct gate *gate = arrival->gate;
    list_remove(&arrival->link);
    gate->arrival_count--;
    question_withdraw(&arrival->question);
    timer_stop(&gate->process->loop, &arrival->recount);
    delay_end(arrival);
    passthrough_leave(arrival);
    scram_release(&arrival->scram);
    secret_free(arrival->password);

    enum ending ending = arrival->ending;
    if (ending == ENDING_ADMITTED)
        hand_over_client(arrival);
    else if (ending == ENDING_CANCEL)
        hand_over_cancel(arrival);
    else
        stream_flush(&arrival->stream);
    stream_close(&arrival->stream);
    buffer_release(&arrival->settings);
    explicit_bzero(arrival, sizeof *arrival);
    free(arrival);
    if (ending == ENDING_TURNED_AWAY)
        gate->handlers->turned_away(gate->context);
}

static bool take_step(struct arrival *arrival)
{
    switch (arrival->step) {
    case STEP_PROXY_HEADER:
        return opening_read_proxy_header(arrival);
    case STEP_FIRST_PACKET:
        return opening_read_packet(arrival);
    case STEP_HANDSHAKE:
        return opening_shake_hands(arrival);
    case STEP_SCRAM_FIRST:
    case STEP_SCRAM_LATE_FIRST:
    case STEP_SCRAM_FINAL:
    case STEP_MD5:
    case STEP_PASSWORD:
        return challenge_read_response(arrival);
    case STEP_WAITING:
    case STEP_OVER:
        break;
    }
    return false;
}

static bool read_more(struct arrival *arrival)
{
    bool reads =
        arrival->step != STEP_WAITING && arrival->step != STEP_HANDSHAKE && arrival->step != STEP_OVER;
    return reads && stream_fill(&arrival->stream, BUFFER_SMALL);
}

void arrival_run(struct arrival *arrival)
{
    struct stream *stream = &arrival->stream;
    while (take_step(arrival) || read_more(arrival))
        continue;
    if (arrival->step != STEP_OVER && buffer_size(&stream->out) > 0)
        stream_flush(stream);

    /* Leaving is no failure: libpq does it whenever it must first ask its user for a password. */
    bool has_left = stream->ended || stream->broken || (arrival->step == STEP_WAITING && stream->hung_up);
    if (has_left && arrival->step != STEP_OVER && !arrival->has_spoken)
        arrival->gate->process->slot->login.empty_connections++;
    if (has_left || arrival->step == STEP_OVER)
        finish(arrival);
    else
        buffer_trim(&stream->in);
}

static void on_ready(struct stream *stream)
{
    arrival_run(CONTAINER_OF(stream, struct arrival, stream));
}

struct arrival *arrival_create(struct gate *gate, int fd, const struct herd_peer *peer)
{
    struct process *process = gate->process;
    struct arrival *arrival = memory_zeroed(sizeof *arrival);
    if (!stream_open(&arrival->stream, &process->loop, fd, on_ready)) {
        free(arrival);
        return NULL;
    }
    arrival->gate = gate;
    arrival->since_ns = process->loop.now_ns;
    arrival->peer = *peer;
    peer_normalise(&arrival->peer);
    bool is_proxy = policy_covers(process->settings, process->settings->login.proxies, &arrival->peer);
    arrival->step = is_proxy ? STEP_PROXY_HEADER : STEP_FIRST_PACKET;
    list_append(&gate->arrivals, &arrival->link);
    gate->arrival_count++;
    return arrival;
}
