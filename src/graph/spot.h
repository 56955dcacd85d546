// The elements of a tensor that positions in data pick out, to be read or stored to.
#pragma once

#include "graph/view.h"

typedef struct {
    Tensor positions;
    // The dimensions that a position counts through, row-major. Those of the positions stand at
    // `at` among the others, unless they are `aligned` with all, as in torch.gather.
    uint32_t dims;
    int at;
    bool aligned;
} Spot;

// x with `dims` joined into one, which stands at `at` among the others.
Tensor merged(Tensor x, uint32_t dims, int at);
Tensor located(Tensor x, Spot spot);
// Argument 1 has positions in argument 0, read as flat.
Spot flat_spot(const Call *call);
// For a list of tensors and nones, as in x[i, :, j]. There are no positions if it has no tensor.
Spot listed_spot(Tensor x, const Value *list);
