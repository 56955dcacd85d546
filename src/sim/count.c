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

static void count_global(SimTraffic *traffic, const Request *request, Mask lanes) {
    uint64_t addresses[LANES], sectors[LANES], last_address = 0, last_sector = 0;
    int address_count = 0, sector_count = 0;
    EACH_LANE (l, lanes) {
        uint64_t address = (uint64_t)request->high[l] << 32 | request->low[l];
        if (add_distinct(addresses, &address_count, &last_address, address))
            add_distinct(sectors, &sector_count, &last_sector, address / SIM_SECTOR_BYTES);
    }
    traffic->requests++;
    traffic->sectors += (uint64_t)sector_count;
    traffic->bytes += (uint64_t)address_count * request->size;
    traffic->widths[__builtin_ctz(request->size)]++;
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

void sim_count_request(Warp *warp, const Request *request, bool writes) {
    SimCounters *counters = &warp->block->counters;
    Mask global = 0, shared = 0;
    EACH_LANE (l, request->mask) {
        uint32_t window = request->high[l] >> (WINDOW_BITS - 32);
        if (window == WINDOW_SHARED) shared |= lane_bit[l];
        if (window >= WINDOW_FIRST_BUFFER && !request->inst->is_constant) global |= lane_bit[l];
    }
    if (global)
        count_global(writes ? &counters->global_stores : &counters->global_loads, request, global);
    if (shared) count_shared(counters, request, shared);
}
