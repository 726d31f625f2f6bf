/* The SQL scanner, which must find the same however its text is cut. Two bytes give dialect and piece size.
 */
#include "activity/mask.h"
#include "base/memory.h"
#include "sql/points.h"
#include "sql/scan.h"
#include "sql/tree.h"
#include "target.h"

static struct sql_findings scan(struct bytes text, enum sql_language language, unsigned dialect,
                                size_t piece_size)
{
    struct sql_scanner scanner;
    sql_scan_begin(&scanner, language, dialect);
    for (size_t done = 0; done < text.size; done += piece_size)
        sql_scan_feed(&scanner, (struct bytes){text.data + done, size_min(piece_size, text.size - done)});
    sql_scan_end(&scanner);
    return scanner.findings;
}

static bool is_call(void *context, const char *function)
{
    (void)context;
    return function[0] == 'f';
}

static void check_point(void *size, const struct sql_point *point)
{
    assert(point->start <= point->end && point->end <= *(size_t *)size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const unsigned ENCODINGS[] = {0, SQL_SHIFT_JIS, SQL_DOUBLE_BYTE, SQL_CLIENT_EUC | SQL_SERVER_EUC,
                                         SQL_CLIENT_SINGLE_BYTE | SQL_ESCAPES_VERTICAL_TAB};
    if (size < 2)
        return 0;
    unsigned dialect = (data[0] & SQL_BACKSLASH_ESCAPES) | ENCODINGS[data[0] / 2 % COUNT_OF(ENCODINGS)];
    enum sql_language language = data[0] < 128   ? LANGUAGE_SQL
                                 : data[0] < 160 ? LANGUAGE_SQL_BODY
                                                 : LANGUAGE_PLPGSQL;
    struct bytes text = {data + 2, size - 2};
    struct sql_findings whole = scan(text, language, dialect, size);
    struct sql_findings cut = scan(text, language, dialect, data[1] + 1U);
    assert(whole.effects == cut.effects && bytes_equal(buffer_bytes(&whole.names), buffer_bytes(&cut.names)));
    assert(bytes_equal(buffer_bytes(&whole.mentions), buffer_bytes(&cut.mentions)));
    assert(buffer_size(&whole.names) <= SQL_NAMES_MAX_BYTES &&
           buffer_size(&whole.mentions) <= SQL_NAMES_MAX_BYTES);

    sql_find_points(text, &(struct sql_point_search){dialect, &text.size, is_call, check_point});
    struct buffer masked = {0};
    struct mask_source source = {text, dialect, data[1] == 0};
    assert(mask_statement(source, &masked).fingerprint == mask_statement(source, NULL).fingerprint);
    buffer_release(&masked);
    struct buffer constants = {0};
    sql_scan_tree(text, dialect, &cut, &constants);
    buffer_release(&constants);
    sql_findings_release(&whole);
    sql_findings_release(&cut);
    return 0;
}
