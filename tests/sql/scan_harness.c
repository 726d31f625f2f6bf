/* Flat entry points to the SQL scanner and the framing, for Python. */
#include <stdlib.h>

#include "base/memory.h"
#include "protocol/frame.h"
#include "sql/scan.h"

/* Scan `text` in pieces of the given sizes. `lists` gets the names and the mentions. */
uint64_t scan_pieces(const char *text, const size_t *sizes, size_t count, unsigned dialect,
                     char lists[2][SQL_NAMES_MAX_BYTES], size_t ends[2])
{
    struct sql_scanner *scanner = memory_resize(NULL, sizeof(*scanner));
    memset(scanner, 0xa5, sizeof(*scanner));
    sql_scan_begin(scanner, LANGUAGE_SQL, dialect);
    for (size_t index = 0; index < count; text += sizes[index++]) {
        /* Copies, so that a sanitizer sees any pointer that is kept from one piece to the next. */
        uint8_t *piece = memory_copy(text, sizes[index]);
        sql_scan_feed(scanner, (struct bytes){piece, sizes[index]});
        free(piece);
        struct sql_scanner *moved = memory_copy(scanner, sizeof(*scanner));
        free(scanner);
        scanner = moved;
    }
    sql_scan_end(scanner);

    struct sql_findings findings = scanner->findings;
    free(scanner);
    struct bytes found[] = {buffer_bytes(&findings.names), buffer_bytes(&findings.mentions)};
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        ends[i] = found[i].size;
        if (ends[i] > 0)
            memcpy(lists[i], found[i].data, ends[i]);
    }
    sql_findings_release(&findings);
    return findings.effects;
}

/* `found` gets the type, the size on the wire, and how much of the body is there. */
int peek_frame(const char *input, size_t size, size_t found[3])
{
    struct frame frame = {0};
    enum frame_status status = frame_peek((struct bytes){(const uint8_t *)input, size}, &frame);
    found[0] = (uint8_t)frame.type;
    found[1] = frame_size(&frame);
    found[2] = frame.body.size;
    return status;
}
