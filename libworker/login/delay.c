/* Holding back a client whose source has lately given wrong passwords for its user. */
#include <sys/socket.h>

#include "base/clock.h"
#include "base/random.h"
#include "login/arrival.h"
#include "login/digest.h"
#include "wire/writer.h"

enum {
    MAX_DELAYED = 64 /* in one worker, lest they take the places of other clients */
};

/* So that of several that wait, it is not always the same that comes first. */
static const uint64_t SPREAD_NS = 20 * MILLISECOND;

static uint64_t guesser_of(const struct arrival *arrival)
{
    struct ucred local = {0};
    socklen_t size = sizeof local;
    if (arrival->peer.family == AF_UNIX)
        getsockopt(arrival->stream.watch.fd, SOL_SOCKET, SO_PEERCRED, &local, &size);
    struct buffer pair = {0};
    write_bytes(&pair, DIGEST_BYTES(settings_of(arrival)->login.mock_key));
    write_u32(&pair, arrival->peer.family);
    write_u32(&pair, local.uid);
    if (arrival->peer.family != AF_UNIX)
        buffer_append(&pair, arrival->peer.address,
                      arrival->peer.family == AF_INET ? 4 : sizeof arrival->peer.address);
    write_text(&pair, arrival->names.user);
    uint8_t digest[HERD_DIGEST_SIZE];
    digest_sha256(buffer_bytes(&pair), digest);
    buffer_release(&pair);
    uint64_t guesser = 0;
    memcpy(&guesser, digest, sizeof guesser);
    return guesser;
}

void delay_end(struct arrival *arrival)
{
    if (!timer_is_running(&arrival->delay))
        return;
    timer_stop(&arrival->gate->process->loop, &arrival->delay);
    arrival->gate->delayed_count--;
}

static void on_delay_over(struct timer *timer)
{
    struct arrival *arrival = CONTAINER_OF(timer, struct arrival, delay);
    arrival->gate->delayed_count--;
    if (arrival->method == HERD_AUTH_PASSTHROUGH)
        passthrough_check(arrival);
    else
        arrival_go_to(arrival, arrival->delayed_step);
    arrival_run(arrival);
}

bool delay_if_guessing(struct arrival *arrival)
{
    struct gate *gate = arrival->gate;
    struct loop *loop = &gate->process->loop;
    if (arrival->guesser == 0)
        arrival->guesser = guesser_of(arrival);
    uint64_t wait_ns = guesses_wait_ns(&gate->guesses, arrival->guesser, loop->now_ns);
    if (wait_ns == 0 || arrival->has_failed)
        return false;
    if (gate->delayed_count >= MAX_DELAYED || gate->process->slot->state == HERD_WORKER_FULL) {
        arrival_refuse(
            arrival,
            (struct refusal){"53300", .hint = "The password was not checked. Try again in a second."},
            "too many failed logins as user \"%s\" from this host", arrival->names.user);
        return true;
    }
    gate->delayed_count++;
    arrival->delayed_step = arrival->step;
    arrival_go_to(arrival, STEP_WAITING);
    arrival->delay.expired = on_delay_over;
    timer_start(loop, &arrival->delay, loop->now_ns + wait_ns + random_u64() % SPREAD_NS);
    return true;
}

void delay_count_failure(struct arrival *arrival)
{
    struct gate *gate = arrival->gate;
    if (!arrival->has_failed)
        guesses_count_failure(&gate->guesses, arrival->guesser, gate->process->loop.now_ns);
    arrival->has_failed = true;
}
