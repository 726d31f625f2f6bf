/* Signals as events of a loop. */
#pragma once
#include <signal.h>
#include <sys/signalfd.h>

/* Block a signal, and return a descriptor that is readable while it is pending; or -1, with errno set. */
static inline int signal_fd_for(int number)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, number);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}
