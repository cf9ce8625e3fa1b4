// The register-tile product that every matrix product and dense convolution is made of.
//
// The left operand need not be packed: element (i, p) is read from a[a_rows[i] + a_depth[p]]. That one form covers a
// matrix, its transpose, and the patches of an image, so there is no im2col.
#pragma once

#include "gemm_activation.h"
#include "gemm_prefetch.h"

namespace products {

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr i64 kPanel = kPanelVectors * kLanes;  // columns in a register tile
constexpr int kTileRows = 6;                    // in a register tile of that width
constexpr i64 kRowUnit = 24;                    // a multiple of every register tile's height

// Where each row, or each step of the sum, starts: evenly spaced or listed.
struct Offsets {
  i64 stride = 0;
  const i64* table = nullptr;

  static Offsets every(i64 stride) { return {stride, nullptr}; }
  static Offsets listed(const i64* table) { return {0, table}; }
  i64 operator[](i64 index) const { return table ? table[index] : index * stride; }
};

// c = activation(alpha * a b + addend + bias), for one panel of b.
struct PanelProduct {
  i64 rows, columns, depth;  // columns <= kPanel
  const real* a;
  Offsets a_rows, a_depth;
  const real* b;  // packed: its rows are panel_stride(columns) apart
  Array c;
  Offsets c_rows;
  Array addend = {};  // laid out like c. Rows of c may overlap: they are finished in order.
  const real* bias = nullptr;
  real alpha = 1;
  Activation activation = {};
  // A bfloat16 c is rounded once, so the sums over earlier blocks of the depth wait here, with rows kPanel apart.
  const real* unfinished = nullptr;
  bool in_pairs = false;  // a and b hold pairs of bfloat16, which `depth` counts: see gemm_pairs.h
};

void multiply(const PanelProduct& product, Prefetcher& ahead);

// The product for one block of a longer sum. Until the last block, the sums wait in `unfinished`, or else in c.
inline PanelProduct as_block_of_sum(PanelProduct p, bool is_first, bool is_last, real* unfinished) {
  if (!is_last) p.activation = {};
  if (!unfinished) {
    if (!is_first) p.addend = p.c, p.bias = nullptr;
  } else if (!is_last) {
    p.c = unfinished, p.c_rows = Offsets::every(kPanel), p.addend = is_first ? nullptr : unfinished, p.bias = nullptr;
  } else if (!is_first) {
    p.unfinished = unfinished;
  }
  return p;
}

// The distance between the rows of a packed panel.
constexpr i64 panel_stride(i64 columns) { return round_up(columns, kLanes); }

// The pace at which a product of `rows` rows fetches as much as its own a and b before it ends.
inline i64 lines_to_keep_up(i64 rows) { return ceil_div(kPanel + rows, kLine * ceil_div(rows, kTileRows)); }

// to[r][c] = from[r][c], with each row of `to` filled up to whole vectors with zeros.
void pack(Array from, i64 from_stride, i64 rows, i64 columns, real* to, i64 to_stride);

// The same for to[r][c] = from[c][r].
void pack_transposed(Array from, i64 from_stride, i64 rows, i64 columns, real* to, i64 to_stride);

// to[r][c] = from[c][r] + addend[r][c] + bias[c], writing nothing else. `addend` and `bias` may be null.
void unpack_transposed(const real* from, i64 from_stride, i64 rows, i64 columns, Array to, i64 to_stride,
                       Array addend, const real* bias);

// to = from + addend, where null stands for zeros.
ALWAYS_INLINE void add(Array from, Array addend, i64 count, Array to) {
  for (i64 i = 0; i < count; i += kLanes) {
    Vector value = from ? load(from + i, count - i) : Vector{};
    if (addend) value += load(addend + i, count - i);
    store(to + i, value, count - i);
  }
}

}  // namespace products
