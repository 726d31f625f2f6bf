#include "protocol/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "protocol/reader.h"
#include "protocol/writer.h"

static void write_field(struct buffer *out, char code, const char *text)
{
    write_u8(out, (uint8_t)code);
    write_text(out, text);
}

void report_write(struct buffer *out, const char *severity, const char *sqlstate, const char *hint,
                  const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    report_write_detailed(out, severity, sqlstate, text, NULL, hint);
}

void report_write_detailed(struct buffer *out, const char *severity, const char *sqlstate, const char *text,
                           const char *detail, const char *hint)
{
    bool is_error = strcmp(severity, "ERROR") == 0 || strcmp(severity, "FATAL") == 0;
    size_t mark = message_begin(out, is_error ? 'E' : 'N');
    write_field(out, 'S', severity);
    write_field(out, 'V', severity);
    write_field(out, 'C', sqlstate);
    write_field(out, 'M', text);
    if (detail != NULL)
        write_field(out, 'D', detail);
    if (hint != NULL)
        write_field(out, 'H', hint);
    write_u8(out, 0);
    message_end(out, mark);
}

const char *report_field(struct bytes body, char code)
{
    struct reader reader = reader_of(body);
    for (char found = 0; (found = (char)read_u8(&reader)) != 0;) {
        const char *text = read_text(&reader);
        if (found == code)
            return text;
    }
    return "";
}

bool report_is_fatal(struct bytes body)
{
    const char *severity = report_field(body, 'V');
    if (severity[0] == '\0')
        severity = report_field(body, 'S');
    return strcmp(severity, "FATAL") == 0 || strcmp(severity, "PANIC") == 0;
}

static void write_message_field(struct buffer *out, const char *text, struct report_changes changes)
{
    const char *found = changes.old_text != NULL ? strstr(text, changes.old_text) : NULL;
    write_u8(out, 'M');
    if (found != NULL) {
        buffer_append(out, text, (size_t)(found - text));
        write_bytes(out, bytes_of_text(changes.new_text));
        text = found + strlen(changes.old_text);
    }
    write_text(out, text);
}

void report_rewrite(struct buffer *out, struct bytes body, struct report_changes changes)
{
    size_t mark = message_begin(out, 'E');
    struct reader reader = reader_of(body);
    for (char code = 0; (code = (char)read_u8(&reader)) != 0;) {
        const char *text = read_text(&reader);
        if (code == 'F' && changes.position != NULL && report_field(body, 'P')[0] == '\0')
            write_field(out, 'P', changes.position);
        if (code == 'M')
            write_message_field(out, text, changes);
        else if ((code == 'S' || code == 'V') && changes.severity != NULL)
            write_field(out, code, changes.severity);
        else if (code == 'P' && changes.position != NULL)
            write_field(out, code, changes.position);
        else if (code != 'H' || changes.hint == NULL)
            write_field(out, code, text);
    }
    if (changes.hint != NULL)
        write_field(out, 'H', changes.hint);
    write_u8(out, 0);
    message_end(out, mark);
}
