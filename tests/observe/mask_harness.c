#include "activity/mask.h"
#include "base/memory.h"

/* Returns the fingerprint, or 0 if the two ways to it disagree. */
__attribute__((visibility("default"))) uint64_t mask_text(const char *sql, size_t size, unsigned dialect,
                                                          int is_cut, char out[4096])
{
    struct mask_source source = {{(const uint8_t *)sql, size}, dialect, is_cut != 0};
    struct buffer text = {0};
    uint64_t fingerprint = mask_statement(source, &text).fingerprint;
    if (buffer_size(&text) > 0)
        memcpy(out, buffer_data(&text), size_min(buffer_size(&text), 4095));
    buffer_release(&text);
    return fingerprint == mask_statement(source, NULL).fingerprint ? fingerprint : 0;
}
