// Two-dimensional Winograd transforms, made of one pass along each axis so that any two tile sizes combine.
#pragma once

#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {

// A small image whose pixels are runs of channels.
struct Patch {
  Array data;
  i64 row_step, column_step;
  i64 next = 0;  // the offset of the patch that will be transformed next, which is prefetched

  Patch transposed() const { return {data, column_step, row_step, next}; }
};

// What is done to a result on its way into the image.
struct Finish {
  Array addend = {};  // laid out like the image
  const real* bias = nullptr;
  Activation activation = {};

  Finish from(i64 offset, i64 channel) const {
    return {advance(addend, offset), advance(bias, channel), activation.from(offset, channel)};
  }
};

// Transforms each of some rows, for up to kPanel channels.
struct Pass {
  Patch from, to;  // only the image's side may be bfloat16
  Range rows;
  Range columns;  // those that exist on the image's side: the others read as zeros, or are not written
  i64 channels;
  const Finish* finish = nullptr;  // for the last pass towards the image
};

struct Transform {
  void (*run)(const Pass&);
  i64 in, out;
};

// A way to convolve along one axis, a tile at a time.
struct Axis {
  i64 advance;  // of the input, from one tile to the next
  Transform input, weights, output;
  Transform output_gradient, weight_gradient;  // the transposes of `output` and `weights`

  i64 points() const { return input.out; }
  // With stride 2, the last few points share one weight.
  i64 weight_of(i64 point) const { return std::min(point, weights.out - 1); }
};

struct AxisChoices {
  const Axis *first = nullptr, *last = nullptr;
  const Axis* begin() const { return first; }
  const Axis* end() const { return last; }
};

// The tile sizes on offer, which may be none. Backward-data is a convolution of y with the flipped weights.
AxisChoices axis_choices(i64 taps, i64 stride, i64 pad, bool backward_data);

// From an image, of which only `rows` x `columns` exists, to rows of whole vectors at the points.
void to_points(const Transform& vertical, const Transform& horizontal, Patch image, Range rows, Range columns,
               i64 channels, Patch points);

// From the points to the first `rows` x `columns` of an image.
void from_points(const Transform& vertical, const Transform& horizontal, Patch points, Patch image, i64 rows,
                 i64 columns, i64 channels, const Finish& finish);

}  // namespace products
