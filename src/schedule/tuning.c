#include "schedule/tuning.h"

#include "base/random.h"

#include <inttypes.h>
#include <string.h>

enum { CLASS_RATIO = 4 };

// " f32[0s1]": along each axis the access stays, steps by one, or strides. Each stands once.
static void name_access(Text *text, size_t from, const Region *region, kf_dtype dtype,
                        const Expr *index) {
    char steps[MAX_AXES + 1] = {0};
    for (int a = 0; a < region->axis_count; a++) {
        const Expr *stride = region_stride(region, index, a);
        steps[a] = (char)(stride && expr_is(stride, 0)   ? '0'
                          : stride && expr_is(stride, 1) ? '1'
                                                         : 's');
    }
    const char *word = formatted(text->arena, " %s[%s]", dtype_name(dtype), steps);
    if (!strstr(text_string(text) + from, word)) text_printf(text, "%s", word);
}

static const char *kernel_name(const Region *region, const Buffer *buffers) {
    Text text = {region->pool->arena};
    EACH (label, region->labels) text_printf(&text, "%s%s", text.length ? " " : "", *label);
    text_printf(&text, ":");
    size_t from = text.length;
    EACH (value, region->values)
        if ((*value)->kind == R_LOAD)
            name_access(&text, from, region, buffers[(*value)->source].dtype, (*value)->index);
    text_printf(&text, " ->");
    from = text.length;
    EACH (store, region->stores)
        name_access(&text, from, region, buffers[store->buffer].dtype, store->index);
    return text.chars;
}

static const char *size_classes(const Region *region, Assumptions *assumptions) {
    Text text = {region->pool->arena};
    for (int a = 0; a < region->axis_count; a++) {
        int64_t least = 1;
        while (least < (int64_t)1 << 40 &&
               assume_at_least(assumptions, region->axes[a].atom->a, least * CLASS_RATIO))
            least *= CLASS_RATIO;
        text_printf(&text, "%s%" PRId64, a ? " " : "", least);
    }
    return text_string(&text);
}

static bool same_kernel(const Record *a, const Record *b) {
    return !strcmp(a->kernel, b->kernel) && !strcmp(a->isa, b->isa);
}

bool records_agree(const Record *a, const Record *b) {
    return same_kernel(a, b) && !strcmp(a->sizes, b->sizes) && a->threads == b->threads;
}

Dials find_dials(const Tuning *tuning, const Region *region, const Buffer *buffers,
                 Assumptions *assumptions, const char *isa, int threads) {
    Arena *arena = region->pool->arena;
    Dials dials = {arena, .seed = tuning ? tuning->seed : 0};
    if (!tuning || region->call || assumptions->any_size) return dials;
    Record own = {isa, kernel_name(region, buffers), .threads = threads};
    bool matters = tuning->surveys;
    EACH (record, tuning->records) matters |= record->picks.count && same_kernel(record, &own);
    if (!matters) return dials;
    own.sizes = size_classes(region, assumptions);
    // A record for other threads serves where there is none for these, as in an export.
    const Record *found = NULL;
    EACH (record, tuning->records) {
        if (!same_kernel(record, &own) || strcmp(record->sizes, own.sizes) != 0) continue;
        if (record->threads == threads || !dials.recorded) found = record;
        dials.recorded |= record->threads == threads;
    }
    for (int i = 0; found && i < found->picks.count; i++) {
        const Pick *pick = &found->picks.items[i];
        PUSH(arena, own.picks, (Pick){formatted(arena, "%s", pick->name), pick->value});
    }
    dials.record = own;
    return dials;
}

int64_t dialled(Dials *dials, const char *name, int64_t usual, const int64_t *others, int count) {
    if (dials->seed) {
        Random random = {dials->seed + (uint64_t)name[0] * 256 + strlen(name)};
        int64_t which = random_between(&random, 0, count);
        return which < count ? others[which] : usual;
    }
    if (!dials->record.kernel) return usual;
    int64_t value = usual;
    for (int i = 0, rank = 0; i < count; i++) {
        if (others[i] == usual) continue;
        PUSH(dials->arena, dials->offers, (Offer){name, rank++, others[i]});
        EACH (pick, dials->record.picks)
            if (pick->value == others[i] && !strcmp(pick->name, name)) value = others[i];
    }
    return value;
}
