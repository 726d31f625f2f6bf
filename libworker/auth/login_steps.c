/* Taking a pending login through its steps, and handing it over at the end. */
#include <assert.h>
#include <stdlib.h>

#include "auth/pending_login.h"
#include "auth/quota.h"
#include "credentials/digest.h"
#include "credentials/policy.h"
#include "protocol/cancel_request.h"

static void hand_over_client(struct pending_login *login)
{
    struct admission admission = {
        .kind = ADMIT_POOLED,
        .stream = &login->stream,
        .peer = login->peer,
        .names = login->names,
        .protocol_minor = login->protocol_minor,
        .parameters = buffer_bytes(&login->settings),
    };
    if (database_is_reserved(login->names.database))
        admission.kind = ADMIT_ADMIN;
    else if (login->replication != REPLICATION_NONE)
        admission.kind = ADMIT_REPLICATION;
    login->authenticator->handlers->admitted(login->authenticator->context, &admission);
    quota_settle(login->authenticator->process);
}

static void hand_over_cancel(struct pending_login *login)
{
    struct packet packet = {0};
    struct herd_cancel cancel;
    packet_peek(buffer_bytes(&login->stream.in), &packet);
    bool is_valid = cancel_parse(packet.body, &cancel);
    assert(is_valid);
    buffer_release(&login->stream.in);
    login->authenticator->handlers->cancel_requested(login->authenticator->context, &login->stream, &cancel);
}

static void finish(struct pending_login *login)
{
    struct authenticator *authenticator = login->authenticator;
    list_remove(&login->link);
    authenticator->pending_count--;
    question_withdraw(&login->question);
    timer_stop(&authenticator->process->loop, &login->recount);
    delay_end(login);
    passthrough_leave(login);
    scram_release(&login->scram);
    secret_free(login->password);

    enum ending ending = login->ending;
    if (ending == ENDING_ADMITTED)
        hand_over_client(login);
    else if (ending == ENDING_CANCEL)
        hand_over_cancel(login);
    else
        stream_flush(&login->stream);
    stream_close(&login->stream);
    buffer_release(&login->settings);
    explicit_bzero(login, sizeof *login);
    free(login);
    if (ending == ENDING_TURNED_AWAY)
        authenticator->handlers->turned_away(authenticator->context);
}

static bool take_step(struct pending_login *login)
{
    switch (login->step) {
    case STEP_PROXY_HEADER:
        return opening_read_proxy_header(login);
    case STEP_FIRST_PACKET:
        return opening_read_packet(login);
    case STEP_HANDSHAKE:
        return opening_shake_hands(login);
    case STEP_RULE:
        rule_find(login);
        return true;
    case STEP_METHOD:
        identify_begin(login);
        return true;
    case STEP_TOKEN:
    case STEP_SCRAM_FIRST:
    case STEP_SCRAM_LATE_FIRST:
    case STEP_SCRAM_FINAL:
    case STEP_MD5:
    case STEP_PASSWORD:
        return challenge_read_response(login);
    case STEP_CHECK_PASSWORD:
        if (login->rule.method == HERD_AUTH_PASSTHROUGH)
            passthrough_check(login);
        else
            delegated_check_password(login);
        return true;
    case STEP_ADMISSION:
        admit(login);
        return true;
    case STEP_WAITING:
    case STEP_OVER:
        break;
    }
    return false;
}

static bool read_more(struct pending_login *login)
{
    bool reads = login->step != STEP_WAITING && login->step != STEP_HANDSHAKE && login->step != STEP_OVER;
    return reads && stream_fill(&login->stream, BUFFER_SMALL);
}

static void run(struct pending_login *login)
{
    struct stream *stream = &login->stream;
    while (take_step(login) || read_more(login))
        continue;
    if (login->step != STEP_OVER && buffer_size(&stream->out) > 0)
        stream_flush(stream);

    /* Leaving is no failure: libpq does it whenever it must first ask its user for a password. */
    bool has_left = stream->ended || stream->broken || (login->step == STEP_WAITING && stream->hung_up);
    if (has_left && login->step != STEP_OVER && !login->has_spoken)
        login->authenticator->process->slot->login.empty_connections++;
    if (has_left || login->step == STEP_OVER)
        finish(login);
    else
        buffer_trim(&stream->in);
}

static void on_ready(struct stream *stream)
{
    run(CONTAINER_OF(stream, struct pending_login, stream));
}

struct pending_login *login_create(struct authenticator *authenticator, int fd, const struct herd_peer *peer)
{
    struct process *process = authenticator->process;
    struct pending_login *login = memory_zeroed(sizeof *login);
    if (!stream_open_read(&login->stream, &process->loop, fd, on_ready)) {
        free(login);
        return NULL;
    }
    login->authenticator = authenticator;
    login->resume = run;
    login->since_ns = process->loop.now_ns;
    login->peer = *peer;
    peer_normalise(&login->peer);
    bool is_proxy = policy_covers(process->settings, process->settings->login.proxies, &login->peer);
    login->step = is_proxy ? STEP_PROXY_HEADER : STEP_FIRST_PACKET;
    list_append(&authenticator->pending, &login->link);
    authenticator->pending_count++;
    return login;
}
