// A panel is a tile of a product's operand on its way through shared memory, in several stages.
//
// Its two directions are the operand's side and its depth, each a flat position over some axes. A
// plain load is copied asynchronously where the chip can. Anything else is fetched into registers,
// and its prologue runs when it is stored. What lies past the operand's end becomes zero.
#pragma once

#include "schedule/gpu.h"

enum { SIDE, DEPTH };

typedef struct {
    const RValue *value;
    AxisSet axes[2];
    int sizes[2], stages;
    kf_dtype dtype; // in shared memory, which holds every value of the operand exactly
    // For fragments, rows run along the source's direction, and are swizzled. Otherwise they run
    // along the side, and are padded.
    bool for_fragments;
    int dealt;   // if not 0, padded rows are dealt into so many heaps, which lie one after another
    int operand; // of its product
    bool moves_along_side; // from step to step, rather than along the depth
    // From panel_plan:
    int along, lanes;    // how threads go through the source
    const RValue *plain; // the load that is copied, or NULL
                         // From panel_start:
    const Array *array;
    Val origin; // in the direction that it does not move in
    VEC(Keep) fetches;
} Panel;

// Fills in what needs no kernel yet.
void panel_plan(Panel *panel, const Region *region, const ScheduleContext *context);
// Of one stage.
int64_t panel_elements(const Panel *panel);
void panel_start(Gpu *gpu, Panel *panel, Val origin);

typedef struct {
    Val step, stage;
    Val wanted; // or NULL
} PanelFill;

// Work between these two runs while the loads are in flight. Copies then need NATIVE_WAIT too, and
// readers a barrier.
void panel_begin(Gpu *gpu, const Panel *panel, PanelFill fill);
void panel_finish(Gpu *gpu, const Panel *panel, PanelFill fill);

typedef void (*UsePanels)(void *context, Val stage, Val step);

// Calls `use` for each step from `begin` to `end`, while later ones are on their way. All panels
// have as many stages, at least two.
void panels_run(Gpu *gpu, const Panel *panels, int count, Val begin, Val end, UsePanels use,
                void *context);

// The offset of the element at `at` + `by`, which have no bit in common. `by` is what is constant
// once loops are unrolled.
Val panel_offset(const Panel *panel, Val stage, const Val at[2], const Val by[2]);
// For NATIVE_PRODUCT: 16 positions of the side, from `first` + `by`, and 32 bytes of depth from
// `deep`. Of a second operand, each half is for 8 columns.
Val panel_fragments(Gpu *gpu, const Panel *panel, Val stage, Val first, Val by, Val deep);

// The dtype that holds these operands exactly and that the matrix units take, or KF_F32.
kf_dtype dtype_for_units(const RValue *const *operands, int count);

// The last of some axes, which is the innermost, or NO_AXIS.
static inline int innermost(AxisSet axes) { return axes ? 31 - __builtin_clz(axes) : NO_AXIS; }
