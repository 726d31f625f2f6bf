#include "relay/shutout.h"

#include <fnmatch.h>

#include "protocol/report.h"

static const char *const KINDS[] = {[HERD_SHUTOUT_APPLICATION] = "application",
                                    [HERD_SHUTOUT_USER] = "user",
                                    [HERD_SHUTOUT_DATABASE] = "database"};

/* `names` are by kind. */
static const struct herd_shutout *find(const struct herd_settings *settings, const char *const *names)
{
    const struct herd_shutout *shutouts = snapshot_items(settings, settings->shutouts);
    for (size_t i = 0; i < settings->shutouts.count; i++) {
        if (fnmatch(snapshot_text(settings, shutouts[i].pattern), names[shutouts[i].kind], 0) == 0)
            return &shutouts[i];
    }
    return NULL;
}

bool shutout_refuses(const struct herd_settings *settings, const struct herd_login_names *names,
                     const char *application, struct buffer *out)
{
    const char *const by_kind[] = {application, names->user, names->database};
    const struct herd_shutout *shutout = find(settings, by_kind);
    if (shutout != NULL)
        report_write(out, "FATAL", "55000",
                     "An operator has disabled it. \"pgherd enable\" lets it in again.",
                     "pgherd is not accepting connections for %s \"%s\"", KINDS[shutout->kind],
                     by_kind[shutout->kind]);
    return shutout != NULL;
}

bool shutout_disconnects(const struct client *client)
{
    const struct herd_settings *settings = client->relay->process->settings;
    if (settings->shutouts.count == 0)
        return false;
    struct application_name name = application_name_of(client->entry->application_name, &client->entry->peer);
    const char *const by_kind[] = {name.text, client_user(client), client->pool->key.database};
    const struct herd_shutout *shutout = find(settings, by_kind);
    return shutout != NULL && shutout->disconnects;
}
