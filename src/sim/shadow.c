// The pages that hold a buffer's stamps, and what is needed to undo a launch. All are made when
// first touched, so a sample of a huge launch costs little.
#include "sim/machine.h"

#include <stdlib.h>

static uint64_t page_count(const Buffer *buffer) {
    return page_position(buffer, buffer->size) / PAGE_BYTES + 1;
}

Page *sim_pages(Buffer *buffer) {
    Page *pages = buffer->pages;
    if (pages) return pages;
    Page *fresh = sim_allocate(page_count(buffer), sizeof *fresh);
    if (atomic_compare_exchange_strong(&buffer->pages, &pages, fresh)) return fresh;
    free(fresh);
    return pages;
}

// The offsets that a page covers.
static void page_range(const Buffer *buffer, const Page *page, uint64_t *start, size_t *size) {
    uint64_t position = (uint64_t)(page - buffer->pages) * PAGE_BYTES,
             skew = page_position(buffer, 0);
    *start = MAX(position, skew) - skew;
    *size = MIN(position + PAGE_BYTES - skew, buffer->size) - *start;
}

static size_t cell_count(const Buffer *buffer, int cell_bits) {
    return MIN(PAGE_BYTES, buffer->size + 2ULL * MAX_ACCESS) >> cell_bits;
}

void sim_add_plane(const Buffer *buffer, Page *page, int plane) {
    page->planes[plane] = sim_allocate(cell_count(buffer, page->cell_bits), sizeof(Stamp));
}

void sim_split_cells(const Buffer *buffer, Page *page, int cell_bits) {
    size_t count = cell_count(buffer, cell_bits), before = cell_count(buffer, page->cell_bits);
    for (int plane = 0; plane < PLANES && page->planes[plane]; plane++) {
        Stamp *finer = sim_allocate(count, sizeof *finer);
        for (size_t i = 0; i < count && i >> (page->cell_bits - cell_bits) < before; i++)
            finer[i] = page->planes[plane][i >> (page->cell_bits - cell_bits)];
        free(page->planes[plane]);
        page->planes[plane] = finer;
    }
    page->cell_bits = (uint8_t)cell_bits;
}

// States that are all alike, as they mostly are, take one byte. Bytes never written take none.
void sim_save_page(const Buffer *buffer, Page *page) {
    uint64_t start;
    size_t size;
    page_range(buffer, page, &start, &size);
    const uint8_t *states = buffer->states + start;
    bool alike = memcmp(states, states + 1, size - 1) == 0;
    if (!alike) page->saved_states = memcpy(sim_allocate(size, 1), states, size);
    if (!alike || (*states ^ buffer->fill) != BYTE_NEVER)
        page->saved = memcpy(sim_allocate(size, 1), buffer->data + start, size);
    page->saved_state = *states;
    page->written = true;
}

static void restore_page(Buffer *buffer, const Page *page) {
    uint64_t start;
    size_t size;
    page_range(buffer, page, &start, &size);
    if (page->saved) memcpy(buffer->data + start, page->saved, size);
    if (page->saved_states)
        memcpy(buffer->states + start, page->saved_states, size);
    else
        memset(buffer->states + start, page->saved_state, size);
}

void sim_clear_stamps(Buffer *buffer) {
    Page *pages = buffer->pages;
    for (uint64_t i = 0; pages && i < page_count(buffer); i++) {
        if (pages[i].tracked) memset(pages[i].tracked, 0, pages[i].tracked_bytes);
        for (int plane = 0; plane < PLANES && pages[i].planes[plane]; plane++)
            memset(pages[i].planes[plane], 0,
                   cell_count(buffer, pages[i].cell_bits) * sizeof(Stamp));
    }
}

void sim_drop_pages(Buffer *buffer, bool undo) {
    Page *pages = buffer->pages;
    for (uint64_t i = 0; pages && i < page_count(buffer); i++) {
        if (!pages[i].planes[0] && !pages[i].tracked && !pages[i].written) continue;
        if (undo && pages[i].written) restore_page(buffer, &pages[i]);
        for (int plane = 0; plane < PLANES; plane++) free(pages[i].planes[plane]);
        free(pages[i].tracked);
        free(pages[i].saved);
        free(pages[i].saved_states);
    }
    free(pages);
    buffer->pages = NULL;
}
