/* Telling the keeper how many more connections a worker wants, seldom enough that the steady path stays
 * private. */
#pragma once
#include "pool/pool.h"

/* `expired` is for `demand_timer`, and must call demand_refresh(). */
void demand_init(struct pool *pool, void (*expired)(struct timer *timer));
void demand_refresh(struct pool *pool);
void demand_stop(struct pool *pool);
void demand_send(struct pool *pool);

/* See to it that the keeper learns of the present need. Safe to call after any change. */
void demand_review(struct pool *pool);

uint32_t demand_wanted(const struct pool *pool);

/* A waiter has made a resting server's holder ask the server something. */
void demand_count_settling(struct pool *pool);
