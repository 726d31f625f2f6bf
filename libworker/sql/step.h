/* One token, as the modules that follow a statement's grammar are given it. */
#pragma once
#include "sql/keyword.h"
#include "sql/names.h"

/* Where in its grammar the present statement is. */
enum sql_expectation {
    EXPECT_COMMAND,
    EXPECT_NOTHING, /* the rest matters only for the functions that it calls */
    EXPECT_TRANSACTION_MODE,
    EXPECT_EXPLAINED_COMMAND,
    EXPECT_CREATED_KIND,
    EXPECT_AS_EXECUTE,
    EXPECT_ATOMIC_BODY,
    EXPECT_ATOMIC_END,
    EXPECT_OBJECT_KIND,
    EXPECT_OBJECT,
    EXPECT_LIBRARY,
    EXPECT_SHOWN,
    EXPECT_WITH_HOLD,
    EXPECT_DISCARDED,
    EXPECT_PREPARED_NAME,
    EXPECT_PREPARED_BODY,
    EXPECT_EXECUTED_NAME,
    EXPECT_DEALLOCATED_NAME,
    EXPECT_DO_BODY,
    EXPECT_DO_LANGUAGE,
    EXPECT_SETTING,
    EXPECT_SETTING_PART, /* after a dot */
    EXPECT_SETTING_END,
    EXPECT_SETTING_VALUE
};

/* A token, and the level that it was read on. */
struct sql_step {
    struct sql_level *level;
    struct sql_findings *findings;
    enum sql_token token;
    enum sql_keyword keyword; /* none for a quoted word, unless it names a function, schema or type */
};

static inline bool sql_step_is_name(const struct sql_step *step)
{
    return step->token == TOKEN_WORD || step->token == TOKEN_QUOTED_NAME;
}
