#include "session/startup.h"

#include <stdio.h>
#include <stdlib.h>

#include "protocol/writer.h"
#include "session/probe.h"
#include "session/replay.h"
#include "state/setting.h"

enum {
    FIRST_WITH_HEX_NAMES = 16
};

struct parameters *startup_settings_from(struct bytes pairs)
{
    struct buffer lowered = {0};
    PAIRS_EACH (each, pairs) {
        struct buffer name = {0};
        for (const char *letter = each.name; *letter != '\0'; letter++)
            write_u8(&name, ascii_lower((uint8_t)*letter));
        write_u8(&name, 0);
        write_text(&lowered, setting_current_name((const char *)buffer_data(&name)));
        write_text(&lowered, each.value);
        buffer_release(&name);
    }
    struct parameters *settings = parameters_from(buffer_bytes(&lowered));
    buffer_release(&lowered);
    return settings;
}

bool startup_needs_login(const struct parameters *settings)
{
    PARAMETERS_EACH (each, settings) {
        if (setting_needs_login(each.name))
            return true;
    }
    return false;
}

/* A login takes a name in any code page, and cleans it. A SET would refuse it. */
static void clean_application_name(struct session *session)
{
    const struct parameters *login = session->server->session.defaults;
    const char *name = parameters_get(session->client->state.settings, "application_name");
    const char *version = parameters_get(login, "server_version");
    if (name == NULL || sql_name_is_portable(bytes_of_text(name), SQL_NOT_UTF8))
        return;
    bool escapes = version != NULL && strtol(version, NULL, 10) >= FIRST_WITH_HEX_NAMES;
    struct buffer cleaned = {0};
    for (const uint8_t *byte = (const uint8_t *)name; *byte != 0; byte++) {
        char escape[sizeof "\\xff"] = "?";
        if (escapes)
            (void)snprintf(escape, sizeof escape, "\\x%02x", *byte);
        write_bytes(&cleaned, *byte > '~' ? bytes_of_text(escape) : (struct bytes){byte, 1});
    }
    write_u8(&cleaned, 0);
    parameters_put(&session->client->state.settings, "application_name", (const char *)buffer_data(&cleaned));
    buffer_release(&cleaned);
}

bool startup_try_settings(struct session *session)
{
    struct changes *changes = &session->changes;
    if (session->has_tried_startup)
        return true;
    clean_application_name(session);
    if (!replay_send_afresh(session))
        return false;
    session->has_tried_startup = true;
    parameters_assign(&session->probe.reported, session->server->session.state.reported);
    changes_touch(changes, "idle_session_timeout");
    PARAMETERS_EACH (each, session->client->state.settings) {
        changes_touch(changes, each.name);
        names_add(&changes->chosen, each.name);
        changes_take_literals(changes, bytes_of_text(each.value));
    }
    return probe_settle(session);
}

void startup_derive_marks(struct client_session *client)
{
    parameters_assign(&client->state.marks, NULL);
    PARAMETERS_EACH (each, client->defaults) {
        if (setting_is_custom(each.name))
            parameters_put(&client->state.marks, each.name, each.value[0] == '\0' ? "" : "default");
    }
}
