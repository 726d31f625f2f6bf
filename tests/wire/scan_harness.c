/* Flat entry points to the SQL scanner and the framing, for Python. */
#include <stdlib.h>

#include "base/memory.h"
#include "wire/frame.h"
#include "sql/scan.h"

/* Scan `text` in pieces of the given sizes. `names` has room for SQL_NAMES_MAX_BYTES. */
uint32_t scan_pieces(const char *text, const size_t *sizes, size_t count, unsigned dialect, char *names,
                     size_t *names_size)
{
    struct sql_scanner *scanner = memory_resize(NULL, sizeof(*scanner));
    memset(scanner, 0xa5, sizeof(*scanner));
    sql_scan_begin(scanner, dialect);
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
    *names_size = buffer_size(&findings.names);
    if (*names_size > 0)
        memcpy(names, buffer_data(&findings.names), *names_size);
    buffer_release(&findings.names);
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
