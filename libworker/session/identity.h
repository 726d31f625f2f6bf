/* The two settings that say whose rights a session has. pg_settings omits them, and RESET ALL spares them. */
#pragma once
#include <stdbool.h>
#include <string.h>

/* In the order in which they are set: a change of session_authorization resets the role. */
static const char *const IDENTITY[] = {"session_authorization", "role"};

static inline bool setting_is_identity(const char *name)
{
    return strcmp(name, IDENTITY[0]) == 0 || strcmp(name, IDENTITY[1]) == 0;
}

static inline bool setting_is_reset_by(const char *name, const char *reset)
{
    return strcmp(name, reset) == 0 ||
           (strcmp(name, "role") == 0 && strcmp(reset, "session_authorization") == 0);
}
