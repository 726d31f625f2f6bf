#include "state/sequence_values.h"

#include <stdlib.h>

#include "base/memory.h"
#include "protocol/writer.h"

void sequence_values_put(struct sequence_values *values, uint32_t sequence, int64_t value)
{
    uint32_t old = 0;
    while (old < values->count && values->items[old].sequence != sequence)
        old++;
    /* After a setval(), lastval() follows the sequence that it came from. */
    for (uint32_t i = 0; i < values->count && old < values->count; i++) {
        struct sequence_value *last = &values->items[i];
        if (last->sequence == SEQUENCE_LAST && !last->on_server && last->value == values->items[old].value)
            last->value = value;
    }
    if (old == SEQUENCE_VALUES_MAX)
        old = 0;
    if (old == values->count)
        values->items = memory_resize(values->items, ++values->count * sizeof *values->items);
    memmove(&values->items[old], &values->items[old + 1], (values->count - old - 1) * sizeof *values->items);
    values->items[values->count - 1] = (struct sequence_value){sequence, true, value};
}

bool sequence_values_are_carried(const struct sequence_values *values)
{
    for (uint32_t i = 0; i < values->count; i++) {
        if (!values->items[i].on_server)
            return true;
    }
    return false;
}

void sequence_values_leave_server(struct sequence_values *values)
{
    for (uint32_t i = 0; i < values->count; i++)
        values->items[i].on_server = false;
}

void sequence_values_clear(struct sequence_values *values)
{
    free(values->items);
    *values = (struct sequence_values){0};
}

void sequence_values_forget(struct sequence_values *values, uint32_t sequence)
{
    for (uint32_t i = 0; i < values->count; i++) {
        if (values->items[i].sequence == sequence)
            memmove(&values->items[i], &values->items[i + 1], (--values->count - i) * sizeof *values->items);
    }
    values->has_lost = true;
}

void sequence_values_lose_all(struct sequence_values *values)
{
    sequence_values_clear(values);
    values->has_lost = true;
}

void sequence_values_write(const struct sequence_values *values, struct buffer *out)
{
    write_u32(out, values->count);
    for (uint32_t i = 0; i < values->count; i++) {
        write_u32(out, values->items[i].sequence);
        write_u64(out, (uint64_t)values->items[i].value);
        write_u8(out, values->items[i].on_server);
    }
}

void sequence_values_read(struct sequence_values *values, struct reader *reader)
{
    for (uint32_t count = read_u32(reader); count > 0 && !reader->failed; count--) {
        uint32_t sequence = read_u32(reader);
        sequence_values_put(values, sequence, (int64_t)read_u64(reader));
        values->items[values->count - 1].on_server = read_u8(reader) != 0;
    }
}
