/* The SQL scanner, which must find the same however its text is cut. Two bytes give dialect and piece size.
 */
#include "base/memory.h"
#include "target.h"
#include "sql/scan.h"

static struct sql_findings scan(struct bytes text, unsigned dialect, size_t piece_size)
{
    struct sql_scanner scanner;
    sql_scan_begin(&scanner, dialect);
    for (size_t done = 0; done < text.size; done += piece_size)
        sql_scan_feed(&scanner, (struct bytes){text.data + done, size_min(piece_size, text.size - done)});
    sql_scan_end(&scanner);
    return scanner.findings;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const unsigned ENCODINGS[] = {0, SQL_SHIFT_JIS, SQL_DOUBLE_BYTE};
    if (size < 2)
        return 0;
    unsigned dialect = (data[0] & SQL_BACKSLASH_ESCAPES) | ENCODINGS[data[0] / 2 % COUNT_OF(ENCODINGS)];
    struct bytes text = {data + 2, size - 2};
    struct sql_findings whole = scan(text, dialect, size);
    struct sql_findings cut = scan(text, dialect, data[1] + 1U);
    assert(whole.effects == cut.effects && bytes_equal(buffer_bytes(&whole.names), buffer_bytes(&cut.names)));
    assert(buffer_size(&whole.names) <= SQL_NAMES_MAX_BYTES);
    buffer_release(&whole.names);
    buffer_release(&cut.names);
    return 0;
}
