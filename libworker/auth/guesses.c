/* An entry is one word, so that it needs no lock: half of its pair's hash, and the tick at which the pair's
 * failures will have been forgiven. The other half of the hash chooses a row. */
#include "auth/guesses.h"

#include <stdbool.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    ROW_SIZE = 8,
    TICKS_PER_FAILURE = 10,
    FREE_FAILURES = 5,
    MOST_DEBT_TICKS = 36000 /* more is a tick in the past, or a wild write */
};

static const uint64_t TICK_NS = 100 * MILLISECOND;

void guesses_attach(struct guesses *guesses, int fd)
{
    if (guesses->table != NULL)
        return;
    void *table =
        mmap(NULL, HERD_GUESS_ENTRIES * sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (table == MAP_FAILED)
        LOG_ERROR("mmap() failed, so this worker does not slow the guessing of passwords: %m");
    else
        guesses->table = table;
}

static uint32_t debt_of(uint64_t entry, uint32_t tick)
{
    uint32_t debt = (uint32_t)entry - tick;
    return debt <= MOST_DEBT_TICKS ? debt : 0;
}

static bool belongs_to(uint64_t entry, uint64_t guesser)
{
    return entry >> 32 == guesser >> 32;
}

/* The pair's own entry, or else the one that owes least: other names cannot push out one that is being
 * slowed. */
static uint64_t *entry_for(const struct guesses *guesses, uint64_t guesser, uint32_t tick, uint64_t *value)
{
    uint64_t *row = guesses->table + guesser % (HERD_GUESS_ENTRIES / ROW_SIZE) * ROW_SIZE;
    uint64_t *chosen = NULL;
    for (uint64_t *place = row; place < row + ROW_SIZE; place++) {
        uint64_t entry = __atomic_load_n(place, __ATOMIC_RELAXED);
        if (chosen == NULL || belongs_to(entry, guesser) || debt_of(entry, tick) < debt_of(*value, tick)) {
            chosen = place;
            *value = entry;
        }
        if (belongs_to(entry, guesser))
            break;
    }
    return chosen;
}

uint64_t guesses_wait_ns(const struct guesses *guesses, uint64_t guesser, uint64_t now_ns)
{
    if (guesses->table == NULL)
        return 0;
    uint32_t tick = (uint32_t)(now_ns / TICK_NS);
    uint64_t entry = 0;
    entry_for(guesses, guesser, tick, &entry);
    uint32_t debt = belongs_to(entry, guesser) ? debt_of(entry, tick) : 0;
    uint32_t credit = (FREE_FAILURES - 1) * TICKS_PER_FAILURE;
    return debt > credit ? (debt - credit) * TICK_NS - now_ns % TICK_NS : 0;
}

void guesses_count_failure(struct guesses *guesses, uint64_t guesser, uint64_t now_ns)
{
    uint32_t tick = (uint32_t)(now_ns / TICK_NS);
    for (bool is_done = guesses->table == NULL; !is_done;) {
        uint64_t entry = 0;
        uint64_t *place = entry_for(guesses, guesser, tick, &entry);
        uint32_t forgiven =
            tick + TICKS_PER_FAILURE + (belongs_to(entry, guesser) ? debt_of(entry, tick) : 0);
        is_done = __atomic_compare_exchange_n(place, &entry, guesser >> 32 << 32 | forgiven, false,
                                              __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    }
}
