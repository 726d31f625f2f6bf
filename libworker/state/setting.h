/* What is known of PostgreSQL's settings by their names, which are in lower case, and how to write a SET. */
#pragma once
#include "base/buffer.h"

/* These say whose rights a session has. RESET ALL spares them, and setting the first resets the second. */
static const char *const IDENTITY[] = {"session_authorization", "role"};

static inline bool setting_is_identity(const char *name)
{
    return strcmp(name, IDENTITY[0]) == 0 || strcmp(name, IDENTITY[1]) == 0;
}

static inline bool setting_is_reset_by(const char *name, const char *reset)
{
    return strcmp(name, reset) == 0 || (strcmp(name, IDENTITY[1]) == 0 && strcmp(reset, IDENTITY[0]) == 0);
}

static inline bool setting_is_custom(const char *name)
{
    return strchr(name, '.') != NULL;
}

/* The settings that change what a statement's text means; NULL ends the list. */
extern const char *const PARSING_SETTINGS[];

/* Whatever the case of `name`. */
bool setting_bears_on_parsing(const char *name);

/* Whether it has no value that lasts beyond a transaction, or that could be read. */
bool setting_is_fleeting(const char *name);

/* Whether only a login can give it. */
bool setting_needs_login(const char *name);

/* Whether its value names an object, which may be dropped while the setting stays in force. */
bool setting_names_object(const char *name);

/* The name under which the server lists it. */
const char *setting_current_name(const char *name);

/* Setting names are ASCII-case-insensitive in every locale. */
int setting_name_order(const char *left, const char *right);

enum setting_manner {
    SET_LOCALLY = 1,
    SET_EXACTLY = 2 /* by set_config(), if SET would spell the name or the value otherwise */
};

/* Append a statement, without a terminator. Values are bytes in the server's encoding, and NULL resets. */
void setting_write_sql(struct buffer *out, const char *name, const char *value, unsigned manner);

/* Append a SET that only shows whether the present role may give the setting its present value. */
void setting_write_rights_test(struct buffer *out, const char *name);

/* Whether SET would turn `value` into `shown`. */
bool setting_is_respelled(const char *name, const char *value, const char *shown);
