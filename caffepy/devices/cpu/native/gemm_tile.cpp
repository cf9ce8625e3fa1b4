#include "gemm_tile.h"

#include <array>

#include "gemm_pairs.h"

namespace products {
namespace {

constexpr int kMaxRows = 8;
constexpr bool kHasMasks = kLanes == 16;  // which make a part of a vector as cheap to store as a whole one

// The tallest tile that leaves registers for a row of b and an element of a.
constexpr int tile_height(int vectors) { return vectors == kPanelVectors ? kTileRows : kMaxRows; }

template <bool kPairs, int kRows, int kVectors>
ALWAYS_INLINE void accumulate(Vector (&sums)[kRows][kVectors], const real* const (&a)[kRows], i64 step, const real* b) {
  Vector right[kVectors];
  UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kLanes);
  UNROLL for (int i = 0; i < kRows; ++i) {
    const real left = a[i][step];
    UNROLL for (int v = 0; v < kVectors; ++v) {
      if constexpr (kPairs) sums[i][v] = add_pair_products(sums[i][v], left, right[v]);
      else sums[i][v] += left * right[v];
    }
  }
}

// Slower than finish_plain, but compiled only once.
__attribute__((noinline)) void finish_any(const PanelProduct& product, i64 first, int rows, const Vector* sums) {
  const PanelProduct p = product;  // no store can change a copy, so it stays in registers
  p.c.typed([&](auto* c) INLINED {
    for (int i = 0; i < rows; ++i) {
      const i64 row = p.c_rows[first + i];
      for (i64 j = 0; j < p.columns; j += kLanes) {
        Vector value = *sums++ * p.alpha;
        if (p.unfinished) value += load(p.unfinished + (first + i) * kPanel + j, p.columns - j);
        if (p.bias) value += load(p.bias + j, p.columns - j);
        if (p.addend) value += load(p.addend + (row + j), p.columns - j);
        if (p.activation.is_on)
          value = p.activation.apply(value, p.activation.slope(j, p.columns - j), row + j, p.columns - j);
        store(c + row + j, value, p.columns - j);
      }
    }
  });
}

// For c and an addend of one type. The tile's last vector has `last_lanes` columns.
template <class Element, int kRows, int kVectors>
ALWAYS_INLINE void finish_plain(const PanelProduct& p, i64 first, Vector (&sums)[kRows][kVectors], i64 last_lanes) {
  const auto lanes = [&](int v) INLINED { return v == kVectors - 1 ? last_lanes : kLanes; };
  if (const real alpha = p.alpha; alpha != 1) {
    UNROLL for (int i = 0; i < kRows; ++i)
      UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] *= alpha;
  }
  if (p.bias) {
    UNROLL for (int i = 0; i < kRows; ++i)
      UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] += load(p.bias + v * kLanes, lanes(v));
  }
  Element *const c = p.c.as<Element>(), *const addend = p.addend.as<Element>();
  const Offsets c_rows = p.c_rows;
  const auto store_rows = [&](const auto& activated) INLINED {
    UNROLL for (int i = 0; i < kRows; ++i) {
      const i64 row = c_rows[first + i];
      if (addend) {
        UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] += load(addend + row + v * kLanes, lanes(v));
      }
      UNROLL for (int v = 0; v < kVectors; ++v) store(c + row + v * kLanes, activated(sums[i][v], v, row), lanes(v));
    }
  };
  const bool activates = std::is_same_v<Element, real> && p.activation.is_on;
  if (!activates) return store_rows([](Vector z, int, i64) INLINED { return z; });
  const Activation activation = p.activation;
  Vector slopes[kVectors];
  UNROLL for (int v = 0; v < kVectors; ++v) slopes[v] = activation.slope(v * kLanes, lanes(v));
  store_rows([&](Vector z, int v, i64 row) INLINED { return activation.apply(z, slopes[v], row + v * kLanes, lanes(v)); });
}

template <bool kPairs, int kRows, int kVectors>
ALWAYS_INLINE void finish(const PanelProduct& p, i64 first, Vector (&sums)[kRows][kVectors]) {
  const bool has_one_type = !p.addend || p.addend.is_bfloat16() == p.c.is_bfloat16();
  if (p.columns == kVectors * kLanes && has_one_type && !p.unfinished) {
    if constexpr (!kPairs)
      if (!p.c.is_bfloat16()) return finish_plain<real>(p, first, sums, kLanes);
    if constexpr (kHasBfloat16 && kRows == tile_height(kVectors))  // the flatter tiles only end a block
      if (p.c.is_bfloat16()) return finish_plain<Bfloat16>(p, first, sums, kLanes);
  }
  if constexpr (kHasMasks && !kPairs && kRows == tile_height(kVectors))
    if (has_one_type && !p.unfinished && !p.c.is_bfloat16())
      return finish_plain<real>(p, first, sums, p.columns - (kVectors - 1) * kLanes);
  Vector spilled[kRows * kVectors];
  UNROLL for (int i = 0; i < kRows; ++i)
    UNROLL for (int v = 0; v < kVectors; ++v) spilled[i * kVectors + v] = sums[i][v];
  finish_any(p, first, kRows, spilled);
}

// Rows [first, last) of the product, kRows at a time.
template <int kRows, int kVectors, bool kListed, bool kPairs = false>
ALWAYS_INLINE void multiply_rows(const PanelProduct& p, i64 first, i64 last, Prefetcher& ahead) {
  for (; first < last; first += kRows) {
    const real* a[kRows];
    if (p.a_rows.table) {
      UNROLL for (int i = 0; i < kRows; ++i) a[i] = p.a + p.a_rows.table[first + i];
    } else {
      UNROLL for (int i = 0; i < kRows; ++i) a[i] = p.a + p.a_rows.stride * (first + i);
    }
    Vector sums[kRows][kVectors] = {};
    const real* b = p.b;
    const i64* listed = p.a_depth.table;
    const i64 stride = p.a_depth.stride;
    i64 at = 0, left = p.depth;
    const auto step = [&]() __attribute__((always_inline)) {
      accumulate<kPairs>(sums, a, kListed ? *listed++ : at, b);
      at += stride, b += kVectors * kLanes;
    };
    if constexpr (kVectors == kPanelVectors && !kListed)
      for (const i64 pace = ahead.lines_per_step; left && pace > 1;) {
        auto [line, count] = ahead.next(left * pace);
        if (!count) break;
        for (; count > 0; count -= pace, --left, step())
          for (i64 i = 0; i < pace; ++i, line += kLineBytes) prefetch(line);
      }
    while (left) {
      auto [line, count] = ahead.next(left);
      if (!count) break;
      for (left -= count; count; --count, line += kLineBytes) prefetch(line), step();
    }
    for (; left; --left) step();
    finish<kPairs>(p, first, sums);
  }
}

template <int kRows, int kVectors>
void multiply_tiles(const PanelProduct& p, i64 first, i64 last, Prefetcher& ahead) {
  if constexpr (kHasPairs)
    if (p.in_pairs) return multiply_rows<kRows, kVectors, false, true>(p, first, last, ahead);
  if (p.a_depth.table) return multiply_rows<kRows, kVectors, true>(p, first, last, ahead);
  multiply_rows<kRows, kVectors, false>(p, first, last, ahead);
}

using TileLoop = void (*)(const PanelProduct&, i64, i64, Prefetcher&);

template <std::size_t... kIndex>
constexpr std::array<TileLoop, sizeof...(kIndex)> tile_loops(std::index_sequence<kIndex...>) {
  return {multiply_tiles<std::min<int>(kIndex % kMaxRows + 1, tile_height(kIndex / kMaxRows + 1)),
                         kIndex / kMaxRows + 1>...};
}

constexpr auto kTileLoops = tile_loops(std::make_index_sequence<kPanelVectors * kMaxRows>());

// Reads up to kLanes rows of up to kLanes elements, transposed.
template <class Element>
ALWAYS_INLINE void load_transposed(const Element* from, i64 stride, i64 rows, i64 columns, Vector (&block)[kLanes]) {
  if (rows >= kLanes && columns >= kLanes) {
    UNROLL for (int i = 0; i < kLanes; ++i) block[i] = load(from + i * stride);
  } else {
    UNROLL for (int i = 0; i < kLanes; ++i) block[i] = i < rows ? load(from + i * stride, columns) : Vector{};
  }
  transpose(block);
}

}  // namespace

void multiply(const PanelProduct& p, Prefetcher& ahead) {
  const int vectors = ceil_div(p.columns, kLanes), height = tile_height(vectors);
  const TileLoop* by_height = &kTileLoops[(vectors - 1) * kMaxRows];
  i64 rest = vectors == kPanelVectors ? p.rows % tile_height(kPanelVectors) : p.rows % kMaxRows;
  // A very flat tile waits on its own sums, so the last two tiles share their rows evenly.
  if (rest && p.rows > height) rest += height;
  i64 done = p.rows - rest;
  if (done) by_height[height - 1](p, 0, done, ahead);
  if (rest > height) {
    by_height[rest / 2 - 1](p, done, done + rest / 2, ahead);
    done += rest / 2;
  }
  if (rest) by_height[p.rows - done - 1](p, done, p.rows, ahead);
}

void pack(Array source, i64 from_stride, i64 rows, i64 columns, real* to, i64 to_stride) {
  source.typed([&](const auto* from) INLINED {
    for (i64 r = 0; r < rows; ++r, from += from_stride, to += to_stride)
      for (i64 c = 0; c < columns; c += kLanes) store(to + c, load(from + c, columns - c));
  });
}

void pack_transposed(Array source, i64 from_stride, i64 rows, i64 columns, real* to, i64 to_stride) {
  source.typed([&](const auto* from) INLINED {
    for (i64 c = 0; c < columns; c += kLanes)
      for (i64 r = 0; r < rows; r += kLanes) {
        Vector block[kLanes];
        load_transposed(from + c * from_stride + r, from_stride, columns - c, rows - r, block);
        UNROLL for (int i = 0; i < kLanes; ++i)
          if (r + i < rows) store(to + (r + i) * to_stride + c, block[i]);
      }
  });
}

void unpack_transposed(const real* from, i64 from_stride, i64 rows, i64 columns, Array to, i64 to_stride,
                       Array addend, const real* bias) {
  for (i64 r = 0; r < rows; r += kLanes)
    for (i64 c = 0; c < columns; c += kLanes) {
      Vector block[kLanes];
      load_transposed(from + c * from_stride + r, from_stride, columns - c, rows - r, block);
      const Vector shift = bias ? load(bias + c, columns - c) : Vector{};
      for (i64 i = 0; i < std::min(kLanes, rows - r); ++i) {
        const i64 at = (r + i) * to_stride + c;
        store(to + at, block[i] + shift + (addend ? load(addend + at, columns - c) : Vector{}), columns - c);
      }
    }
}

}  // namespace products
