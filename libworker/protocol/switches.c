#include "protocol/switches.h"

#include <stdio.h>
#include <stdlib.h>

#include "protocol/reader.h"
#include "protocol/writer.h"

static const char WITH_ARGUMENT[] = "BCDNSWcdfhkprtv-";
static const char WITHOUT_ARGUMENT[] = "EFOPTbeijlns";
static const char IGNORED[] = "CDETbjnrv"; /* they count only for a server that is run by hand */

/* Those that only the postmaster may give are here too, so that the server refuses them in its own words. */
static const struct shorthand {
    char letter;
    const char *argument; /* how it must begin */
    const char *setting;
    const char *value; /* NULL: the argument */
} SHORTHANDS[] = {
    {'B', "", "shared_buffers", NULL},
    {'F', "", "fsync", "false"},
    {'N', "", "max_connections", NULL},
    {'O', "", "allow_system_table_mods", "true"},
    {'P', "", "ignore_system_indexes", "true"},
    {'S', "", "work_mem", NULL},
    {'W', "", "post_auth_delay", NULL},
    {'e', "", "datestyle", "euro"},
    {'f', "b", "enable_bitmapscan", "false"},
    {'f', "h", "enable_hashjoin", "false"},
    {'f', "i", "enable_indexscan", "false"},
    {'f', "m", "enable_mergejoin", "false"},
    {'f', "n", "enable_nestloop", "false"},
    {'f', "o", "enable_indexonlyscan", "false"},
    {'f', "s", "enable_seqscan", "false"},
    {'f', "t", "enable_tidscan", "false"},
    {'h', "", "listen_addresses", NULL},
    {'i', "", "listen_addresses", "*"},
    {'k', "", "unix_socket_directories", NULL},
    {'l', "", "ssl", "true"},
    {'p', "", "port", NULL},
    {'s', "", "log_statement_stats", "true"},
    {'t', "e", "log_executor_stats", "true"},
    {'t', "pa", "log_parser_stats", "true"},
    {'t', "pl", "log_planner_stats", "true"},
};

struct command_line {
    struct reader words;
    struct buffer *settings;
    char *complaint;
    size_t room;
};

static bool is_space(char letter)
{
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

/* Each word is terminated, and has its backslashes undone. */
static void split_words(const char *next, struct buffer *words)
{
    while (*next != '\0') {
        if (is_space(*next)) {
            next++;
            continue;
        }
        for (; *next != '\0' && !is_space(*next); next++) {
            if (*next == '\\' && *++next == '\0')
                break;
            write_u8(words, (uint8_t)*next);
        }
        write_u8(words, 0);
    }
}

static bool reject(struct command_line *line, const char *word)
{
    (void)snprintf(line->complaint, line->room, "invalid command-line argument for server process: %s", word);
    return false;
}

static void add_setting(struct command_line *line, const char *name, const char *value)
{
    write_text(line->settings, name);
    write_text(line->settings, value);
}

static bool add_assignment(struct command_line *line, char letter, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    if (equals == NULL) {
        (void)snprintf(line->complaint, line->room, "%s%s requires a value", letter == 'c' ? "-c " : "--",
                       assignment);
        return false;
    }
    for (const char *next = assignment; next < equals; next++)
        write_u8(line->settings, *next == '-' ? '_' : (uint8_t)*next);
    write_u8(line->settings, 0);
    write_text(line->settings, equals + 1);
    return true;
}

static void add_debug_level(struct command_line *line, long level)
{
    static const char *const PRINTS[] = {"debug_print_parse", "debug_print_plan", "debug_print_rewritten"};
    char least[32] = "notice";
    if (level > 0)
        (void)snprintf(least, sizeof least, "debug%ld", level);
    add_setting(line, "log_min_messages", least);
    if (level >= 2)
        add_setting(line, "log_statement", "all");
    for (size_t i = 0; i < COUNT_OF(PRINTS) && level >= 3 + (long)i; i++)
        add_setting(line, PRINTS[i], "true");
}

static bool add_shorthand(struct command_line *line, char letter, const char *argument)
{
    for (const struct shorthand *each = SHORTHANDS; each < SHORTHANDS + COUNT_OF(SHORTHANDS); each++) {
        if (each->letter == letter && strncmp(argument, each->argument, strlen(each->argument)) == 0) {
            add_setting(line, each->setting, each->value != NULL ? each->value : argument);
            return true;
        }
    }
    return strchr(IGNORED, letter) != NULL;
}

/* `word` is the one that holds the argument. */
static bool add_switch(struct command_line *line, char letter, const char *argument, const char *word)
{
    if (letter == 'c' || letter == '-')
        return add_assignment(line, letter, argument);
    if (letter != 'd')
        return add_shorthand(line, letter, argument) || reject(line, word);
    add_debug_level(line, strtol(argument, NULL, 10));
    return true;
}

/* As getopt() has it: switches may share a word, and an argument is the rest of that word, or the next. */
static bool add_word(struct command_line *line, const char *word)
{
    if (strcmp(word, "--") == 0)
        return line->words.left == 0 || reject(line, read_text(&line->words));
    if (word[0] != '-' || word[1] == '\0')
        return reject(line, word);
    const char *next = word + 1;
    while (*next != '\0' && strchr(WITHOUT_ARGUMENT, *next) != NULL)
        add_shorthand(line, *next++, "");
    if (*next == '\0')
        return true;
    if (strchr(WITH_ARGUMENT, *next) == NULL || (next[1] == '\0' && line->words.left == 0))
        return reject(line, word);
    if (next[1] != '\0')
        return add_switch(line, *next, next + 1, word);
    const char *argument = read_text(&line->words);
    return add_switch(line, *next, argument, argument);
}

bool switches_parse(const char *options, struct buffer *settings, char *complaint, size_t room)
{
    struct buffer words = {0};
    split_words(options, &words);
    struct command_line line = {reader_of(buffer_bytes(&words)), settings, complaint, room};
    bool is_sound = true;
    while (is_sound && line.words.left > 0)
        is_sound = add_word(&line, read_text(&line.words));
    buffer_release(&words);
    return is_sound;
}
