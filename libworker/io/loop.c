#include "io/loop.h"

#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum {
    EVENTS_PER_TURN = 128,
    TASK_ROUNDS_PER_TURN = 4 /* tasks schedule tasks; a stream that never runs dry must not starve the rest */
};

static void on_alarm(struct watch *watch, uint32_t events)
{
    (void)events;
    /* It is edge-triggered and set anew before it fires again, so it need not be read. */
    CONTAINER_OF(watch, struct loop, alarm)->alarm_ns = 0;
}

bool loop_init(struct loop *loop)
{
    *loop = (struct loop){
        .now_ns = clock_now_ns(),
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .alarm = {timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC), on_alarm},
    };
    list_init(&loop->tasks);
    if (loop->epoll_fd < 0 || loop->alarm.fd < 0) {
        LOG_ERROR("epoll_create1() or timerfd_create() failed: %m");
        return false;
    }
    return loop_watch(loop, &loop->alarm, EPOLLIN | EPOLLET);
}

void loop_release(struct loop *loop)
{
    close(loop->alarm.fd);
    close(loop->epoll_fd);
    free(loop->watches);
    heap_release(&loop->timers);
}

static int control(struct loop *loop, int operation, int fd, uint32_t events)
{
    struct epoll_event event = {events, {.u64 = (uint64_t)loop->watches[fd].serial << 32 | (uint32_t)fd}};
    return epoll_ctl(loop->epoll_fd, operation, fd, &event);
}

bool loop_watch(struct loop *loop, struct watch *watch, uint32_t events)
{
    size_t index = (size_t)watch->fd;
    if (index >= loop->watch_capacity) {
        size_t capacity = index + index / 16 + 64;
        loop->watches = memory_resize(loop->watches, capacity * sizeof *loop->watches);
        memset(loop->watches + loop->watch_capacity, 0,
               (capacity - loop->watch_capacity) * sizeof *loop->watches);
        loop->watch_capacity = capacity;
    }
    loop->watches[index].serial++;
    if (control(loop, EPOLL_CTL_ADD, watch->fd, events) != 0) {
        LOG_ERROR("epoll_ctl(ADD) failed: %m");
        return false;
    }
    loop->watches[index].watch = watch;
    return true;
}

void loop_rewatch(struct loop *loop, struct watch *watch, uint32_t events)
{
    if (control(loop, EPOLL_CTL_MOD, watch->fd, events) != 0)
        LOG_ERROR("epoll_ctl(MOD) failed: %m");
}

void loop_unwatch(struct loop *loop, struct watch *watch)
{
    if (control(loop, EPOLL_CTL_DEL, watch->fd, 0) != 0)
        LOG_ERROR("epoll_ctl(DEL) failed: %m");
    loop_forget(loop, watch);
}

void loop_forget(struct loop *loop, struct watch *watch)
{
    loop->watches[watch->fd].watch = NULL;
}

void loop_watch_moved(struct loop *loop, struct watch *watch)
{
    loop->watches[watch->fd].watch = watch;
}

struct watch *loop_watch_of(const struct loop *loop, const struct epoll_event *event)
{
    struct watch_entry entry = loop->watches[(uint32_t)event->data.u64];
    return entry.serial == event->data.u64 >> 32 ? entry.watch : NULL;
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t deadline_ns)
{
    /* A deadline in the past waits for the next turn, so a timer that restarts itself cannot spin in this
     * one. */
    heap_put(&loop->timers, &timer->deadline, deadline_ns > loop->now_ns ? deadline_ns : loop->now_ns + 1);
}

void timer_stop(struct loop *loop, struct timer *timer)
{
    heap_remove(&loop->timers, &timer->deadline);
}

/* The alarm is only ever brought forward: one that rings for nothing costs less than resetting it each turn.
 */
static void set_alarm(struct loop *loop)
{
    const struct heap_node *first = heap_first(&loop->timers);
    if (first == NULL)
        return;
    uint64_t deadline = first->key;
    if (loop->alarm_ns != 0 && loop->alarm_ns <= deadline)
        return;
    struct itimerspec when = {.it_value = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)}};
    if (timerfd_settime(loop->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL) != 0)
        LOG_ERROR("timerfd_settime() failed: %m");
    loop->alarm_ns = deadline;
}

static void run_timers(struct loop *loop)
{
    for (struct heap_node *first = heap_first(&loop->timers); first != NULL && first->key <= loop->now_ns;
         first = heap_first(&loop->timers)) {
        struct timer *timer = CONTAINER_OF(first, struct timer, deadline);
        timer_stop(loop, timer);
        timer->expired(timer);
    }
}

static void run_tasks(struct loop *loop)
{
    for (int round = 0; round < TASK_ROUNDS_PER_TURN && !list_is_empty(&loop->tasks); round++) {
        struct link end_of_round = {0};
        list_append(&loop->tasks, &end_of_round);
        while (loop->tasks.next != &end_of_round) {
            struct task *task = CONTAINER_OF(loop->tasks.next, struct task, link);
            task_cancel(task);
            task->run(task);
        }
        list_remove(&end_of_round);
    }
}

void loop_turn(struct loop *loop)
{
    struct epoll_event events[EVENTS_PER_TURN];
    set_alarm(loop);
    int count = epoll_wait(loop->epoll_fd, events, EVENTS_PER_TURN, list_is_empty(&loop->tasks) ? -1 : 0);
    loop->now_ns = clock_now_ns();
    loop->turns++;
    if (loop->hooks != NULL && count > 0)
        loop->hooks->begin(loop->hooks, loop, events, (size_t)count);
    for (int i = 0; i < count; i++) {
        struct watch *watch = loop_watch_of(loop, &events[i]);
        if (watch != NULL)
            watch->ready(watch, events[i].events);
    }
    run_timers(loop);
    run_tasks(loop);
    if (loop->hooks != NULL)
        loop->hooks->end(loop->hooks);
}
