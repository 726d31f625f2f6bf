/* Holding back a client whose source has lately given wrong passwords for its user. */
#include <sys/socket.h>

#include "auth/pending_login.h"
#include "base/clock.h"
#include "base/random.h"
#include "credentials/digest.h"
#include "protocol/writer.h"

enum {
    MAX_DELAYED = 64 /* in one worker, lest they take the places of other clients */
};

/* So that of several that wait, it is not always the same that comes first. */
static const uint64_t SPREAD_NS = 20 * MILLISECOND;

/* A directory takes a name in any case and with stray blanks, and each spelling must not get its own guesses.
 */
static void write_user(struct buffer *pair, const struct pending_login *login)
{
    bool is_loose = login->rule.method == HERD_AUTH_LDAP || login->rule.method == HERD_AUTH_PAM;
    for (const char *next = login->names.user; *next != '\0'; next++) {
        uint8_t letter = (uint8_t)*next;
        if (!is_loose)
            write_u8(pair, letter);
        else if (letter > ' ')
            write_u8(pair, letter >= 'A' && letter <= 'Z' ? (uint8_t)(letter - 'A' + 'a') : letter);
    }
}

static uint64_t guesser_of(const struct pending_login *login)
{
    struct ucred local = {0};
    socklen_t size = sizeof local;
    if (login->peer.family == AF_UNIX)
        getsockopt(login->stream.watch.fd, SOL_SOCKET, SO_PEERCRED, &local, &size);
    struct buffer pair = {0};
    write_bytes(&pair, DIGEST_BYTES(settings_of(login)->login.mock_key));
    write_u32(&pair, login->peer.family);
    write_u32(&pair, local.uid);
    if (login->peer.family != AF_UNIX)
        buffer_append(&pair, login->peer.address,
                      login->peer.family == AF_INET ? 4 : sizeof login->peer.address);
    write_user(&pair, login);
    uint8_t digest[HERD_DIGEST_SIZE];
    digest_sha256(buffer_bytes(&pair), digest);
    buffer_release(&pair);
    uint64_t guesser = 0;
    memcpy(&guesser, digest, sizeof guesser);
    return guesser;
}

void delay_end(struct pending_login *login)
{
    if (!timer_is_running(&login->delay))
        return;
    timer_stop(&login->authenticator->process->loop, &login->delay);
    login->authenticator->delayed_count--;
}

static void on_delay_over(struct timer *timer)
{
    struct pending_login *login = CONTAINER_OF(timer, struct pending_login, delay);
    login->authenticator->delayed_count--;
    login_go_to(login, login->delayed_step);
    login->resume(login);
}

bool delay_if_guessing(struct pending_login *login, enum step retry)
{
    struct authenticator *authenticator = login->authenticator;
    struct loop *loop = &authenticator->process->loop;
    if (login->guesser == 0)
        login->guesser = guesser_of(login);
    uint64_t wait_ns = guesses_wait_ns(&authenticator->guesses, login->guesser, loop->now_ns);
    if (wait_ns == 0 || login->has_failed)
        return false;
    if (authenticator->delayed_count >= MAX_DELAYED ||
        authenticator->process->slot->state == HERD_WORKER_FULL) {
        login_refuse(
            login, (struct refusal){"53300", .hint = "The password was not checked. Try again in a second."},
            "too many failed logins as user \"%s\" from this host", login->names.user);
        return true;
    }
    authenticator->delayed_count++;
    login->delayed_step = retry;
    login_go_to(login, STEP_WAITING);
    login->delay.expired = on_delay_over;
    timer_start(loop, &login->delay, loop->now_ns + wait_ns + random_u64() % SPREAD_NS);
    return true;
}

void delay_count_failure(struct pending_login *login)
{
    struct authenticator *authenticator = login->authenticator;
    if (!login->has_failed)
        guesses_count_failure(&authenticator->guesses, login->guesser, authenticator->process->loop.now_ns);
    login->has_failed = true;
}
