/* The fork server (pgherd/fork_server.h). Children inherit its memory, so it keeps little and draws no random
 * bytes. */
#include "pgherd/fork_server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/signals.h"
#include "credentials/digest.h"
#include "fork/child.h"
#include "io/mailbox.h"
#include "pgherd/board.h"

enum {
    MAILBOX_FD = 3,
    DESCRIPTORS_MAX = 1048576
};

/* A child of an earlier fork server. */
struct orphan {
    struct link link;
    struct watch exit; /* on its pidfd */
    struct loop *loop;
};

struct child {
    pid_t pid;
    uint32_t slot;
};

struct fork_server {
    struct loop loop;
    struct mailbox mailbox;
    struct watch supervisor_exit;
    struct watch child_exits;
    struct link orphans;
    uint32_t child_count;
    struct child children[HERD_SLOTS];
};

static _Noreturn void fail(const char *call)
{
    LOG_ERROR("the fork server cannot start: %s failed: %m", call);
    _exit(EXIT_FAILURE);
}

static int open_pidfd(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

static void spawn(struct fork_server *server, struct record *request)
{
    struct herd_fork_child child;
    record_read_body(request, &child, sizeof child);
    child = (struct herd_fork_child){.slot = child.slot};
    struct record answer = {.type = HERD_FORK_SPAWNED, .body = BODY_OF(child), .fds = {-1}};

    pid_t pid = -1;
    if (request->fd_count < 2)
        errno = request->fds_lost ? EMFILE : EBADF;
    else if (child.slot >= HERD_SLOTS || server->child_count == HERD_SLOTS)
        errno = EINVAL;
    else
        pid = fork();
    if (pid == 0)
        child_run(child.slot, request->fds[0], request->fds[1]);

    /* It has not been reaped, so its number cannot have gone to another process. */
    if (pid > 0)
        answer.fds[0] = open_pidfd(pid);
    if (answer.fds[0] < 0) {
        child.error = errno;
        if (pid > 0)
            kill(pid, SIGKILL);
        mailbox_send(&server->mailbox, &answer);
        return;
    }
    server->children[server->child_count++] = (struct child){pid, child.slot};
    child.pid = pid;
    answer.fd_count = 1;
    mailbox_send(&server->mailbox, &answer);
    close(answer.fds[0]);
}

static void on_orphan_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct orphan *orphan = CONTAINER_OF(watch, struct orphan, exit);
    loop_unwatch(orphan->loop, watch);
    close(watch->fd);
    list_remove(&orphan->link);
    free(orphan);
}

static void adopt(struct fork_server *server, struct record *request)
{
    if (request->fd_count == 0)
        return;
    struct orphan *orphan = memory_zeroed(sizeof *orphan);
    *orphan = (struct orphan){.exit = {request->fds[0], on_orphan_exit}, .loop = &server->loop};
    if (!loop_watch(&server->loop, &orphan->exit, EPOLLIN)) {
        free(orphan);
        return;
    }
    record_take_fd(request, 0);
    list_append(&server->orphans, &orphan->link);
}

static void on_request(struct mailbox *mailbox, struct record *request)
{
    struct fork_server *server = CONTAINER_OF(mailbox, struct fork_server, mailbox);
    if (request->type == HERD_FORK_SPAWN)
        spawn(server, request);
    else if (request->type == HERD_FORK_ADOPT)
        adopt(server, request);
}

static void on_mailbox_end(struct mailbox *mailbox)
{
    (void)mailbox; /* its children still need it to watch the supervisor */
}

static void report_exit(struct fork_server *server, pid_t pid, int status)
{
    for (struct child *child = server->children; child < server->children + server->child_count; child++) {
        if (child->pid != pid)
            continue;
        struct herd_fork_child report = {.slot = child->slot, .pid = pid, .status = status};
        mailbox_post(&server->mailbox, HERD_FORK_EXITED, BODY_OF(report));
        *child = server->children[--server->child_count];
        return;
    }
}

static void on_child_exits(struct watch *watch, uint32_t events)
{
    (void)events;
    struct signalfd_siginfo signal;
    if (read(watch->fd, &signal, sizeof signal) < 0)
        return;
    int status = 0;
    for (pid_t pid = waitpid(-1, &status, WNOHANG); pid > 0; pid = waitpid(-1, &status, WNOHANG))
        report_exit(CONTAINER_OF(watch, struct fork_server, child_exits), pid, status);
}

static void on_supervisor_exit(struct watch *watch, uint32_t events)
{
    (void)events;
    struct fork_server *server = CONTAINER_OF(watch, struct fork_server, supervisor_exit);
    for (uint32_t i = 0; i < server->child_count; i++)
        kill(server->children[i].pid, SIGTERM);
    LIST_EACH (link, &server->orphans) {
        syscall(SYS_pidfd_send_signal, CONTAINER_OF(link, struct orphan, link)->exit.fd, SIGTERM, NULL, 0);
    }
    _exit(EXIT_SUCCESS);
}

/* Done once here, and inherited. Returns a signalfd for SIGCHLD. */
static int take_over_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    for (int number = 1; number < NSIG; number++) {
        bool ignored = number == SIGINT || number == SIGHUP || number == SIGPIPE;
        /* A handler for a fault is a debugger's or a sanitizer's, and is wanted. */
        bool fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGABRT;
        if (!fault)
            sigaction(number, &(struct sigaction){.sa_handler = ignored ? SIG_IGN : SIG_DFL}, NULL);
    }
    return signal_fd_for(SIGCHLD);
}

/* Leaves the mailbox, and the three standard numbers taken: a plugin's printf() must not reach a socket. */
static void take_over_descriptors(int mailbox_fd)
{
    if (dup2(mailbox_fd, MAILBOX_FD) < 0)
        fail("dup2()");
    close_descriptors_from(MAILBOX_FD + 1);
    int null_fd = open("/dev/null", O_RDWR);
    if (null_fd < 0 || dup2(null_fd, STDIN_FILENO) < 0 || dup2(null_fd, STDOUT_FILENO) < 0 ||
        (fcntl(STDERR_FILENO, F_GETFD) < 0 && dup2(null_fd, STDERR_FILENO) < 0))
        fail("opening /dev/null");
    close_descriptors_from(MAILBOX_FD + 1);

    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < DESCRIPTORS_MAX) {
        limit.rlim_cur = limit.rlim_max < DESCRIPTORS_MAX ? limit.rlim_max : DESCRIPTORS_MAX;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

void herd_fork_server_run(int mailbox_fd, int supervisor_pid)
{
    static struct fork_server server;
    prctl(PR_SET_NAME, "pgherd-fork");
    take_over_descriptors(mailbox_fd);
    list_init(&server.orphans);
    digest_preload();

    server.child_exits = (struct watch){take_over_signals(), on_child_exits};
    if (server.child_exits.fd < 0)
        fail("signalfd()");
    server.supervisor_exit = (struct watch){open_pidfd(supervisor_pid), on_supervisor_exit};
    /* If it has died already, its number may be another's by now. */
    if (getppid() != supervisor_pid)
        _exit(EXIT_SUCCESS);
    if (server.supervisor_exit.fd < 0)
        fail("pidfd_open(), which needs Linux 5.3,");

    mailbox_init(&server.mailbox, &server.loop, on_request, on_mailbox_end);
    if (!loop_init(&server.loop) || !loop_watch(&server.loop, &server.child_exits, EPOLLIN) ||
        !loop_watch(&server.loop, &server.supervisor_exit, EPOLLIN) ||
        !mailbox_open(&server.mailbox, MAILBOX_FD))
        _exit(EXIT_FAILURE);

    while (mailbox_is_open(&server.mailbox) || server.child_count > 0 || !list_is_empty(&server.orphans))
        loop_turn(&server.loop);
    _exit(EXIT_SUCCESS);
}
