#include "protocol/startup.h"

#include <stdio.h>
#include <strings.h>

#include "protocol/reader.h"
#include "protocol/switches.h"
#include "protocol/writer.h"

enum packet_status packet_peek(struct bytes input, struct packet *packet)
{
    struct reader reader = reader_of(input);
    packet->size = read_u32(&reader);
    if (reader.failed)
        return PACKET_INCOMPLETE;
    if (packet->size < 8 || packet->size > STARTUP_MAX_SIZE + 4)
        return PACKET_INVALID;
    packet->code = read_u32(&reader);
    packet->body = read_bytes(&reader, packet->size - 8);
    return reader.failed ? PACKET_INCOMPLETE : PACKET_WHOLE;
}

static bool complain(struct startup *startup, const char *sqlstate, const char *text, const char *subject)
{
    startup->sqlstate = sqlstate;
    if (subject == NULL)
        (void)snprintf(startup->complaint, sizeof startup->complaint, "%s", text);
    else
        (void)snprintf(startup->complaint, sizeof startup->complaint, "%s: \"%.64s\"", text, subject);
    return false;
}

static bool is_protocol_option(const char *name)
{
    return strncmp(name, "_pq_.", 5) == 0;
}

bool startup_name_is_identity(const char *name)
{
    return strcmp(name, "user") == 0 || strcmp(name, "database") == 0;
}

static bool is_setting(const char *name)
{
    return name[0] != '\0' && !startup_name_is_identity(name) && strcmp(name, "options") != 0 &&
           strcmp(name, "replication") != 0 && !is_protocol_option(name);
}

static void add_setting(struct startup *startup, const char *name, const char *value)
{
    write_text(&startup->settings, name);
    write_text(&startup->settings, value);
}

/* Settings may go on to a server as start-up parameters, in lower case, where "user" would choose a role. */
static bool check_setting_names(struct startup *startup)
{
    static const char *const RESERVED[] = {"", "user", "database", "options", "replication"};
    struct reader reader = reader_of(buffer_bytes(&startup->settings));
    for (; reader.left > 0; read_text(&reader)) {
        const char *name = read_text(&reader);
        bool is_reserved = is_protocol_option(name);
        for (size_t i = 0; i < COUNT_OF(RESERVED); i++)
            is_reserved = is_reserved || strcasecmp(name, RESERVED[i]) == 0;
        if (is_reserved)
            return complain(startup, "42704", "unrecognized configuration parameter", name);
    }
    return true;
}

static bool abbreviates(const char *value, const char *word)
{
    return value[0] != '\0' && strncasecmp(value, word, strlen(value)) == 0;
}

static bool read_replication(struct startup *startup, const char *value)
{
    if (strcmp(value, "database") == 0)
        startup->replication = REPLICATION_LOGICAL;
    else if (abbreviates(value, "true") || abbreviates(value, "yes") || strcasecmp(value, "on") == 0 ||
             strcmp(value, "1") == 0)
        startup->replication = REPLICATION_PHYSICAL;
    else if (!abbreviates(value, "false") && !abbreviates(value, "no") && strcmp(value, "0") != 0 &&
             strcasecmp(value, "of") != 0 && strcasecmp(value, "off") != 0)
        return complain(startup, "22023", "invalid value for parameter \"replication\"", value);
    return true;
}

bool startup_parse(struct bytes body, struct startup *startup)
{
    *startup = (struct startup){.user = "", .database = ""};
    const char *options = "";
    const char *replication = "off";
    struct reader reader = reader_of(body);
    for (const char *name = NULL; (name = read_text(&reader))[0] != '\0';) {
        const char *value = read_text(&reader);
        if (strcmp(name, "user") == 0) {
            startup->user = value;
        } else if (strcmp(name, "database") == 0) {
            startup->database = value;
        } else if (strcmp(name, "options") == 0) {
            options = value;
        } else if (strcmp(name, "replication") == 0) {
            replication = value;
        } else if (is_protocol_option(name)) {
            write_text(&startup->unknown, name);
            startup->unknown_count++;
        }
    }
    if (!reader_finished(&reader))
        return complain(startup, "08P01", "invalid startup packet layout: expected terminator as last byte",
                        NULL);
    if (startup->user[0] == '\0')
        return complain(startup, "28000", "no PostgreSQL user name specified in startup packet", NULL);
    if (startup->database[0] == '\0')
        startup->database = startup->user;
    if (!read_replication(startup, replication))
        return false;
    if (!switches_parse(options, &startup->settings, startup->complaint, sizeof startup->complaint)) {
        startup->sqlstate = "42601";
        return false;
    }

    reader = reader_of(body);
    for (const char *name = NULL; (name = read_text(&reader))[0] != '\0';) {
        const char *value = read_text(&reader);
        if (is_setting(name))
            add_setting(startup, name, value);
    }
    if (!check_setting_names(startup))
        return false;
    if (startup->replication != REPLICATION_NONE)
        add_setting(startup, "replication",
                    startup->replication == REPLICATION_LOGICAL ? "database" : "true");
    return true;
}

void startup_release(struct startup *startup)
{
    buffer_release(&startup->unknown);
    buffer_release(&startup->settings);
}
