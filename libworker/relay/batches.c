#include "relay/batches.h"

#include "relay/assignment.h"
#include "session/reads.h"

enum {
    AWAITED_MAX_MESSAGES = 16,
    AWAITED_MAX_BYTES = 256 * 1024
};

static bool next_frame(struct reader *input, struct frame *frame)
{
    if (frame_peek((struct bytes){input->next, input->left}, frame) != FRAME_WHOLE)
        return false;
    read_bytes(input, frame_size(frame));
    return true;
}

/* A Close behind other messages could not be undone, to run those again. */
bool batch_is_whole(const struct client *client)
{
    struct reader input = reader_of(buffer_bytes(&client->stream.in));
    struct frame frame;
    bool is_first = true;
    bool may_close = client->assignment == NULL || client->assignment->rerun.answered_batches == 0;
    for (; next_frame(&input, &frame); is_first = false) {
        if (frame.type == 'S' || frame.type == 'Q')
            return frame.type == 'S' || is_first;
        bool closes_statement = frame.type == 'C' && frame.body.size > 0 && frame.body.data[0] == 'S';
        if (frame.type == '\0' || strchr("PBDECH", frame.type) == NULL || (closes_statement && !may_close))
            return false;
        may_close &= frame.type == 'C';
    }
    return false;
}

static bool only_prepares(char type)
{
    return type == 'P' || type == 'B' || type == 'D' || type == 'C';
}

bool batch_is_only_begun(const struct client *client)
{
    struct reader input = reader_of(buffer_bytes(&client->stream.in));
    struct frame frame;
    if (input.left >= AWAITED_MAX_BYTES)
        return false;
    for (size_t count = 0; next_frame(&input, &frame); count++) {
        if (!only_prepares(frame.type) || count == AWAITED_MAX_MESSAGES)
            return false;
    }
    return frame_peek(read_rest(&input), &frame) != FRAME_INVALID;
}

bool batch_awaits_description(const struct client *client)
{
    struct reader input = reader_of(buffer_bytes(&client->stream.in));
    struct frame frame;
    while (next_frame(&input, &frame)) {
        if (frame.type != 'P' && frame.type != 'D' && frame.type != 'C')
            return frame.type == 'H' && input.left == 0;
    }
    return false;
}

struct surveying {
    struct batch_survey survey;
    struct client *client;
    uint64_t ignored;
    const char *parsed; /* the name in the last Parse */
};

static void take_effects(struct surveying *surveying, struct effects effects)
{
    uint64_t reached = effects.bits | catalog_reached_by(&surveying->client->pool->catalog, effects);
    surveying->survey.bits |= effects.bits;
    surveying->survey.reason = reads_judge_statement(effects, reached & ~surveying->ignored);
}

static void take_text(struct surveying *surveying, const char *sql)
{
    struct sql_findings findings =
        effects_scan(bytes_of_text(sql), LANGUAGE_SQL, client_session_dialect(&surveying->client->session));
    take_effects(surveying, effects_of(&findings));
    sql_findings_release(&findings);
}

static void take_use(struct surveying *surveying, const char *name)
{
    const struct client_session *session = &surveying->client->session;
    if (surveying->parsed != NULL && strcmp(name, surveying->parsed) == 0)
        return;
    const struct prepared *prepared =
        name[0] == '\0' ? session->statements.unnamed
                        : statements_find(&session->statements, name, client_session_dialect(session));
    if (prepared != NULL)
        take_effects(surveying, prepared->statement->effects);
    else
        surveying->survey.reason = HERD_PRIMARY_UNKNOWN_CODE;
}

struct batch_survey batch_survey(struct client *client, uint64_t ignored)
{
    struct surveying surveying = {.client = client, .ignored = ignored};
    struct reader input = reader_of(buffer_bytes(&client->stream.in));
    struct frame frame = {0};
    while (surveying.survey.reason == 0 && frame.type != 'S' && frame.type != 'Q' &&
           next_frame(&input, &frame)) {
        struct reader body = reader_of(frame.body);
        if (frame.type == 'P')
            surveying.parsed = read_text(&body);
        else if (frame.type == 'B')
            read_text(&body);
        if (frame.type == 'P' || frame.type == 'Q')
            take_text(&surveying, read_text(&body));
        else if (frame.type == 'B' || (frame.type == 'D' && read_u8(&body) == 'S'))
            take_use(&surveying, read_text(&body));
    }
    return surveying.survey;
}
