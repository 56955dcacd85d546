#include "base/table.h"

#include <string.h>
#include <xxhash.h>

typedef struct TableEntry {
    struct TableEntry *next;
    uint64_t hash;
    void *value;
    size_t size;
    char key[];
} Entry;

static Entry *find(const Table *table, uint64_t hash, const void *key, size_t size) {
    if (!table->capacity) return NULL;
    Entry *entry = table->buckets[hash & (table->capacity - 1)];
    while (entry &&
           (entry->hash != hash || entry->size != size || memcmp(entry->key, key, size) != 0))
        entry = entry->next;
    return entry;
}

static void link_entry(Table *table, Entry *entry) {
    Entry **bucket = &table->buckets[entry->hash & (table->capacity - 1)];
    entry->next = *bucket;
    *bucket = entry;
}

static void grow(Table *table, Arena *arena) {
    size_t capacity = MAX(16, table->capacity * 4);
    Table larger = {NEW_ARRAY(arena, Entry *, capacity), table->count, capacity};
    for (size_t i = 0; i < table->capacity; i++) {
        for (Entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(&larger, entry);
        }
    }
    *table = larger;
}

void *table_find(const Table *table, const void *key, size_t size) {
    Entry *entry = find(table, XXH3_64bits(key, size), key, size);
    return entry ? entry->value : NULL;
}

void **table_slot(Table *table, Arena *arena, const void *key, size_t size) {
    uint64_t hash = XXH3_64bits(key, size);
    Entry *entry = find(table, hash, key, size);
    if (entry) return &entry->value;
    if (table->count == table->capacity) grow(table, arena);
    entry = arena_alloc(arena, 1, sizeof *entry + size);
    entry->hash = hash;
    entry->size = size;
    memcpy(entry->key, key, size);
    link_entry(table, entry);
    table->count++;
    return &entry->value;
}
