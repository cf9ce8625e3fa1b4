// What a forward product does last, as it stores: y = (z > 0 ? z : z * slope) + shortcut. Mirrored in products.py.
#pragma once

#include "gemm_array.h"

namespace products {

struct Activation {
  i64 is_on = false;  // only for an output of `real`
  double leak = 0;
  const real* slopes = nullptr;    // one for each channel, in place of the leak
  const real* shortcut = nullptr;  // laid out like the output

  // For the part of the output that starts at `offset`, which is in `channel`.
  Activation from(i64 offset, i64 channel) const {
    return {is_on, leak, advance(slopes, channel), advance(shortcut, offset)};
  }

  ALWAYS_INLINE Vector slope(i64 channel, i64 lanes = kLanes) const {
    return slopes ? load(slopes + channel, lanes) : real(leak) - Vector{};
  }

  ALWAYS_INLINE Vector apply(Vector z, Vector slope, i64 offset, i64 lanes = kLanes) const {
    const Vector y = z > 0 ? z : z * slope;
    return shortcut ? y + load(shortcut + offset, lanes) : y;
  }

  // To one row of an output that is already stored.
  void apply_to_row(Array output, i64 offset, i64 channels) const {
    for (i64 c = 0; is_on && c < channels; c += kLanes) {
      real* at = output.reals() + offset + c;
      store(at, apply(load(at, channels - c), slope(c, channels - c), offset + c, channels - c), channels - c);
    }
  }
};

}  // namespace products
