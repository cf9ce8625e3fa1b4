// Winograd's backward-data as the transpose of forward: each tile of y gives a larger one of x, and those overlap.
// On a small map without padding, y has far fewer tiles than x, which the usual method would cut up.
#pragma once

#include "conv.h"

namespace products {

double overlapped_cost(const ConvArgs& args, Direction direction);
i64 overlapped_convolution(const ConvArgs& args, const Request& request);

}  // namespace products
