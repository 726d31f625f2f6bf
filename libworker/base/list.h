/* An intrusive, circular, doubly linked list. A zeroed link is on no list. */
#pragma once
#include <stdbool.h>

#include "base/memory.h"

struct link {
    struct link *next;
    struct link *previous;
};

/* The body may remove `cursor` from the list, but no other link. */
#define LIST_EACH(cursor, list)                                                                              \
    for (struct link *cursor = (list)->next, *cursor##_next = cursor->next; cursor != (list);                \
         cursor = cursor##_next, cursor##_next = cursor->next)

static inline void list_init(struct link *list)
{
    list->next = list;
    list->previous = list;
}

static inline bool list_is_empty(const struct link *list)
{
    return list->next == list;
}

static inline bool link_is_listed(const struct link *link)
{
    return link->next != NULL;
}

static inline void list_insert_after(struct link *place, struct link *link)
{
    link->previous = place;
    link->next = place->next;
    place->next->previous = link;
    place->next = link;
}

static inline void list_prepend(struct link *list, struct link *link)
{
    list_insert_after(list, link);
}

static inline void list_append(struct link *list, struct link *link)
{
    list_insert_after(list->previous, link);
}

/* The list must not be empty. Unlike list_remove(), this lets clang's analyzer see that the head has changed.
 */
static inline struct link *list_take_first(struct link *list)
{
    struct link *first = list->next;
    list->next = first->next;
    first->next->previous = list;
    *first = (struct link){0};
    return first;
}

/* Safe to call on a link that is on no list. */
static inline void list_remove(struct link *link)
{
    if (!link_is_listed(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->next = NULL;
    link->previous = NULL;
}
