#include "activity/names.h"

#include <stdlib.h>

enum {
    NAMES_MAX = 4096
};

struct name_table {
    struct table by_name;
    struct link by_age;
};

struct name {
    struct table_node node;
    struct link link;
    struct named named;
};

static uint64_t hash_of(const char *name)
{
    return hash_bytes(name, strnlen(name, HERD_NAME_SIZE - 1), 0);
}

struct named *names_find(struct names *names, const char *name)
{
    if (name[0] == '\0')
        return names->unnamed.row != NULL ? &names->unnamed : NULL;
    struct table_node *node = names->table != NULL ? table_find(&names->table->by_name, hash_of(name)) : NULL;
    return node != NULL ? &CONTAINER_OF(node, struct name, node)->named : NULL;
}

static void forget(struct name_table *table, struct rows *rows, struct name *name)
{
    rows_drop(rows, name->named.row);
    table_remove(&table->by_name, &name->node);
    list_remove(&name->link);
    free(name);
}

static void forget_oldest(struct name_table *table, struct rows *rows)
{
    forget(table, rows, CONTAINER_OF(list_take_first(&table->by_age), struct name, link));
}

static void add(struct names *names, struct rows *rows, const char *text, struct row *row)
{
    if (names->table == NULL) {
        names->table = memory_zeroed(sizeof *names->table);
        list_init(&names->table->by_age);
    }
    if (names->table->by_name.count == NAMES_MAX)
        forget_oldest(names->table, rows);
    struct name *name = memory_zeroed(sizeof *name);
    name->named.row = row;
    table_insert(&names->table->by_name, &name->node, hash_of(text));
    list_append(&names->table->by_age, &name->link);
}

void names_assign(struct names *names, struct rows *rows, const char *name, struct row *row)
{
    struct named *known = name[0] == '\0' ? &names->unnamed : names_find(names, name);
    if (row != NULL)
        row_hold(row);
    if (known == NULL) {
        if (row != NULL)
            add(names, rows, name, row);
    } else if (row == NULL && name[0] != '\0') {
        forget(names->table, rows, CONTAINER_OF(known, struct name, named));
    } else {
        rows_drop(rows, known->row);
        *known = (struct named){.row = row};
    }
}

void names_release(struct names *names, struct rows *rows)
{
    names_assign(names, rows, "", NULL);
    if (names->table == NULL)
        return;
    while (names->table->by_name.count > 0)
        forget_oldest(names->table, rows);
    table_release(&names->table->by_name);
    free(names->table);
    names->table = NULL;
}
