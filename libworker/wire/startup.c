#include "wire/startup.h"

#include <stdio.h>
#include <strings.h>

#include "wire/reader.h"
#include "wire/writer.h"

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

static bool is_space(char letter)
{
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

/* Copy the next word of `options` to `word`, undoing backslashes. Returns NULL if there is none. */
static char *next_word(const char **options, struct buffer *word)
{
    const char *next = *options;
    while (is_space(*next))
        next++;
    if (*next == '\0')
        return NULL;
    buffer_consume(word, buffer_size(word));
    for (; *next != '\0' && !is_space(*next); next++) {
        if (*next == '\\' && *++next == '\0')
            break;
        write_u8(word, (uint8_t)*next);
    }
    write_u8(word, 0);
    *options = next;
    return (char *)buffer_data(word);
}

static bool add_assignment(struct startup *startup, char *assignment)
{
    char *equals = strchr(assignment, '=');
    if (equals == NULL)
        return complain(startup, "42601", "a setting in \"options\" requires a value", assignment);
    *equals = '\0';
    for (char *dash = strchr(assignment, '-'); dash != NULL; dash = strchr(dash, '-'))
        *dash = '_';
    /* Settings go on to the server as start-up parameters, where "user" would choose another role. */
    if (!is_setting(assignment))
        return complain(startup, "42704", "unrecognized configuration parameter", assignment);
    add_setting(startup, assignment, equals + 1);
    return true;
}

static bool add_switch(struct startup *startup, char *word, const char **options, struct buffer *scratch)
{
    if (strcmp(word, "-e") == 0) {
        add_setting(startup, "datestyle", "euro");
        return true;
    }
    if (strcmp(word, "--") == 0)
        return true;
    if (word[0] != '-' || word[1] == '\0' || strchr("c-S", word[1]) == NULL)
        return complain(startup, "42601", "invalid command-line argument for server process", word);
    bool sets_work_mem = word[1] == 'S';
    char *argument = word[2] != '\0' ? word + 2 : next_word(options, scratch);
    if (argument == NULL)
        return complain(startup, "42601", "invalid command-line argument for server process", word);
    if (!sets_work_mem)
        return add_assignment(startup, argument);
    add_setting(startup, "work_mem", argument);
    return true;
}

static bool split_options(struct startup *startup, const char *options)
{
    struct buffer scratch = {0};
    bool sound = true;
    for (char *word = NULL; sound && (word = next_word(&options, &scratch)) != NULL;)
        sound = add_switch(startup, word, &options, &scratch);
    buffer_release(&scratch);
    return sound;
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
    if (!read_replication(startup, replication) || !split_options(startup, options))
        return false;

    reader = reader_of(body);
    for (const char *name = NULL; (name = read_text(&reader))[0] != '\0';) {
        const char *value = read_text(&reader);
        if (is_setting(name))
            add_setting(startup, name, value);
    }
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
