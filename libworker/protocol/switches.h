/* The `options` of a start-up packet: the command line of a server process. */
#pragma once
#include "base/buffer.h"
#include "base/memory.h"

/* Append the settings that `options` stands for to `settings`, as "name\0value\0", in their order.
 * Returns false, with PostgreSQL's words in `complaint`, if it would not parse them. */
MUST_CHECK bool switches_parse(const char *options, struct buffer *settings, char *complaint, size_t room);
