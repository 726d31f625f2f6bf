#include "state/state.h"

#include "base/memory.h"
#include "state/setting.h"

void state_release(struct state *state)
{
    parameters_assign(&state->settings, NULL);
    parameters_assign(&state->marks, NULL);
    parameters_assign(&state->reported, NULL);
}

void state_write(const struct state *state, struct buffer *out)
{
    parameters_write(state->settings, out);
    parameters_write(state->marks, out);
    parameters_write(state->reported, out);
}

void state_read(struct state *state, struct reader *reader)
{
    parameters_read(&state->settings, reader);
    parameters_read(&state->marks, reader);
    parameters_read(&state->reported, reader);
}

/* Nearly every driver asks for the encoding that the server has anyway. */
static bool has_encoding_already(const struct state *server, const char *name, const char *value)
{
    return strcmp(name, "client_encoding") == 0 && parameters_agree(server->reported, name, value);
}

static bool keeps_identity(const struct state *from, const struct state *to)
{
    return parameters_agree(from->settings, IDENTITY[0], parameters_get(to->settings, IDENTITY[0])) &&
           parameters_agree(from->settings, IDENTITY[1], parameters_get(to->settings, IDENTITY[1]));
}

static void plan_others(const struct state *from, const struct state *to, const struct parameters *defaults,
                        state_step_handler *handler, void *context)
{
    FOREIGN_MARKS_EACH (lacking, to, from) {
        const char *name = lacking.each.name;
        if (setting_is_custom(name) && parameters_get(to->settings, name) == NULL)
            handler(context, (struct state_step){name, NULL, true});
    }
    PARAMETERS_EACH (each, from->settings) {
        if (!setting_is_identity(each.name) && parameters_get(to->settings, each.name) == NULL &&
            !has_encoding_already(from, each.name, parameters_get(defaults, each.name)))
            handler(context, (struct state_step){each.name, NULL, false});
    }
    PARAMETERS_EACH (each, to->settings) {
        if (!setting_is_identity(each.name) && !parameters_agree(from->settings, each.name, each.value) &&
            !has_encoding_already(from, each.name, each.value))
            handler(context, (struct state_step){each.name, each.value, false});
    }
}

static void count_step(void *count, struct state_step step)
{
    (void)step;
    ++*(size_t *)count;
}

void state_plan(const struct state *from, const struct state *to, const struct parameters *defaults,
                state_step_handler *handler, void *context)
{
    size_t others = 0;
    plan_others(from, to, defaults, count_step, &others);
    if (others == 0 && keeps_identity(from, to))
        return;
    bool had_identity = false;
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++) {
        had_identity |= parameters_get(from->settings, IDENTITY[i]) != NULL;
        if (had_identity)
            handler(context, (struct state_step){IDENTITY[i], NULL, false});
    }
    plan_others(from, to, defaults, handler, context);
    for (size_t i = 0; i < COUNT_OF(IDENTITY); i++) {
        const char *value = parameters_get(to->settings, IDENTITY[i]);
        if (value != NULL)
            handler(context, (struct state_step){IDENTITY[i], value, false});
    }
}

void state_assume(struct state *server, const struct state *client)
{
    parameters_assign(&server->settings, client->settings);
    if (server->marks == client->marks)
        return;
    PARAMETERS_EACH (each, client->marks) {
        if (setting_is_custom(each.name) && parameters_get(server->marks, each.name) == NULL)
            parameters_put(&server->marks, each.name, each.value);
    }
}
