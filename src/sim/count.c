// What a request would cost a GPU: sectors of global memory, and passes over shared memory's banks.
#include "sim/machine.h"

enum { BANKS = 32, BANK_BYTES = 4 };

// Appends `value` unless it is there. Lanes mostly rise, so that is tried first.
static bool add_distinct(uint64_t *values, int *count, uint64_t *highest, uint64_t value) {
    if (*count && value <= *highest)
        for (int i = *count; i-- > 0;)
            if (values[i] == value) return false;
    *highest = MAX(*highest, value);
    values[(*count)++] = value;
    return true;
}

// Host threads share a buffer's counters.
static void add(uint64_t *total, uint64_t *of_buffer, uint64_t more) {
    *total += more;
    __atomic_fetch_add(of_buffer, more, __ATOMIC_RELAXED);
}

static void count_global(SimTraffic *total, SimTraffic *own, const Request *request, Mask lanes) {
    uint64_t addresses[LANES], sectors[LANES], last_address = 0, last_sector = 0;
    int address_count = 0, sector_count = 0;
    EACH_LANE (l, lanes) {
        uint64_t address = (uint64_t)request->high[l] << 32 | request->low[l];
        if (add_distinct(addresses, &address_count, &last_address, address))
            add_distinct(sectors, &sector_count, &last_sector, address / SIM_SECTOR_BYTES);
    }
    int width = __builtin_ctz(request->size);
    add(&total->requests, &own->requests, 1);
    add(&total->sectors, &own->sectors, (uint64_t)sector_count);
    add(&total->bytes, &own->bytes, (uint64_t)address_count * request->size);
    add(&total->bytes_by_width[width], &own->bytes_by_width[width],
        (uint64_t)address_count * request->size);
    add(&total->widths[width], &own->widths[width], 1);
}

// Wide accesses go by halves or quarters of the warp. Lanes that want the same word share it.
static void count_shared(SimCounters *counters, const Request *request, Mask lanes) {
    uint32_t unit = MAX(request->size, BANK_BYTES), together = BANKS * BANK_BYTES / unit;
    for (uint32_t first = 0; first < LANES; first += together) {
        uint64_t units[LANES], highest = 0;
        int count = 0, passes = 1, in_bank[BANKS] = {0};
        EACH_LANE (l, lanes & (Mask)low_bits((int)together) << first) {
            uint32_t at = request->low[l] / unit;
            if (!add_distinct(units, &count, &highest, at)) continue;
            in_bank[at % together]++;
            passes = MAX(passes, in_bank[at % together]);
        }
        counters->bank_conflicts += (uint64_t)passes - 1;
    }
    counters->shared_requests++;
}

// The window, and for shared memory the block.
static uint64_t target_of(const Request *request, unsigned lane) {
    uint64_t address = (uint64_t)request->high[lane] << 32 | request->low[lane];
    uint64_t window = address >> WINDOW_BITS;
    return WINDOW(window) | (window == WINDOW_SHARED ? address & RANK_BITS : 0);
}

// A request counts once for each buffer, and for each block's shared memory, that it reaches.
void sim_count_request(Warp *warp, const Request *request, bool writes) {
    SimCounters *counters = &warp->cluster->counters;
    for (Mask left = request->mask, lanes; left; left &= ~lanes) {
        uint64_t target = target_of(request, first_lane(left));
        lanes = 0;
        EACH_LANE (l, left) lanes |= target_of(request, l) == target ? lane_bit[l] : 0;
        Buffer *buffer = sim_buffer_near(warp->launch->context, target);
        if (buffer && !request->inst->is_constant)
            count_global(writes ? &counters->global_stores : &counters->global_loads,
                         &buffer->traffic[writes], request, lanes);
        if (target >> WINDOW_BITS != WINDOW_SHARED || request->use) continue;
        count_shared(counters, request, lanes);
        counters->remote_requests += (target & RANK_BITS) != 0;
    }
}
