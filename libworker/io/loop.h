/* The event loop of a worker or the keeper: descriptors, timers and deferred calls. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "base/heap.h"
#include "base/list.h"

struct watch;
struct timer;
struct task;
struct loop;

/* Events find a watch through its descriptor, so a watch may be freed as soon as it is removed. */
struct watch {
    int fd;
    void (*ready)(struct watch *watch, uint32_t events);
};

/* Zero it and set `expired`. */
struct timer {
    struct heap_node deadline; /* its key is in nanoseconds */
    void (*expired)(struct timer *timer);
};

/* A call to be made after the present turn's events. Zero it and set `run`. */
struct task {
    struct link link;
    void (*run)(struct task *task);
};

struct watch_entry {
    struct watch *watch;
    uint32_t serial; /* tells a pending event from one for the descriptor's next user */
};

/* For work that is better done for all of a turn's descriptors at once. */
struct turn_hooks {
    /* Before any handler is called. It may clear the bits of events that it has dealt with. */
    void (*begin)(struct turn_hooks *hooks, struct loop *loop, struct epoll_event *events, size_t count);
    void (*end)(struct turn_hooks *hooks);
};

struct loop {
    uint64_t now_ns; /* read once a turn */
    uint64_t turns;
    int epoll_fd;
    struct watch_entry *watches; /* by descriptor */
    size_t watch_capacity;
    struct link tasks;
    struct heap timers;
    struct watch alarm; /* a timerfd: a timeout in epoll_wait() would be armed anew at every turn */
    uint64_t alarm_ns;
    struct turn_hooks *hooks; /* may be NULL */
    bool has_output;          /* the kernel may hold data that a stream has written: see stall_sweep.h */
};

MUST_CHECK bool loop_init(struct loop *loop);
void loop_release(struct loop *loop);

/* Sleep until something is due, and run all that is. */
void loop_turn(struct loop *loop);

MUST_CHECK bool loop_watch(struct loop *loop, struct watch *watch, uint32_t events);
void loop_rewatch(struct loop *loop, struct watch *watch, uint32_t events);
void loop_unwatch(struct loop *loop, struct watch *watch);

/* Cheaper than loop_unwatch(), for a descriptor that is about to be closed and has no duplicate anywhere. */
void loop_forget(struct loop *loop, struct watch *watch);

/* Send the events of `watch->fd` to this watch, which has been copied from the one that was added. */
void loop_watch_moved(struct loop *loop, struct watch *watch);

/* NULL if the watch has been removed since the event came. */
struct watch *loop_watch_of(const struct loop *loop, const struct epoll_event *event);

/* Starting a running timer moves it; stopping a stopped one does nothing. */
void timer_start(struct loop *loop, struct timer *timer, uint64_t deadline_ns);
void timer_stop(struct loop *loop, struct timer *timer);

static inline bool timer_is_running(const struct timer *timer)
{
    return timer->deadline.position != 0;
}

/* Start a timer, or bring it forward, but never put it off. */
static inline void timer_ring_by(struct loop *loop, struct timer *timer, uint64_t deadline_ns)
{
    if (!timer_is_running(timer) || deadline_ns < timer->deadline.key)
        timer_start(loop, timer, deadline_ns);
}

/* Scheduling a scheduled task does nothing. */
static inline void task_schedule(struct loop *loop, struct task *task)
{
    if (!link_is_listed(&task->link))
        list_append(&loop->tasks, &task->link);
}

static inline void task_cancel(struct task *task)
{
    list_remove(&task->link);
}
