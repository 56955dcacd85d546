// A hash table from byte strings to pointers, for interning and memoising.
#pragma once

#include "base/arena.h"

// A zeroed Table is empty and ready. A key that is a struct must have its padding zeroed.
typedef struct {
    struct TableEntry **buckets;
    size_t count, capacity;
} Table;

// NULL when the key is absent.
void *table_find(const Table *table, const void *key, size_t size);
// Where the key's value is kept; it starts as NULL, and stays in place as the table grows.
void **table_slot(Table *table, Arena *arena, const void *key, size_t size);
