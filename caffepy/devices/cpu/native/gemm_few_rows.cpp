// With only a few rows in a, reading b is all the work, so b is streamed where it lies instead of being packed.
#include "gemm.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

constexpr int kStreams = 4;          // rows of b read side by side, far apart, so that each is a long run of memory
constexpr i64 kBlockColumns = 4096;  // of c, whose sums stay in the L1 cache
constexpr i64 kMaxRows = 3;
constexpr i64 kFetchedAhead = 512;  // elements of each run

template <class Element>
ALWAYS_INLINE Vector stream(const Element* from, i64 count) {
  prefetch(from + kFetchedAhead);
  return load(from, count);
}

template <int kBytes, class Lanes>
ALWAYS_INLINE real sum_of_lanes(Lanes lanes) {
  if constexpr (kBytes == 2 * sizeof(real)) {
    return lanes[0] + lanes[1];
  } else {
    typedef real Half __attribute__((vector_size(kBytes / 2)));
    Half low, high;
    std::memcpy(&low, &lanes, sizeof low);
    std::memcpy(&high, reinterpret_cast<char*>(&lanes) + sizeof low, sizeof high);
    return sum_of_lanes<kBytes / 2>(low + high);
  }
}

// c[j] += a[i, :] . b[j, :], for kCount values of j that are `apart` apart.
template <int kCount, class Element>
void add_dot_products(const GemmArgs& g, const Element* b, i64 i, i64 j, i64 apart, real* c) {
  Vector sums[kCount] = {};
  for (i64 p = 0; p < g.k; p += kLanes) {
    const Vector a = load(g.a + (i * g.lda + p), g.k - p);
    UNROLL for (int s = 0; s < kCount; ++s) sums[s] += a * stream(b + (j + s * apart) * g.ldb + p, g.k - p);
  }
  UNROLL for (int s = 0; s < kCount; ++s) c[j + s * apart] += real(g.alpha) * sum_of_lanes<kVectorBytes>(sums[s]);
}

// c[columns] += a[i, p] b[p, columns], for kCount values of p that are `apart` apart.
template <int kCount, class Element>
void add_scaled_rows(const GemmArgs& g, const Element* b, i64 i, i64 p, i64 apart, Range columns, real* c) {
  real factors[kCount];
  UNROLL for (int s = 0; s < kCount; ++s) factors[s] = real(g.alpha) * load(g.a + (i * g.lda + p + s * apart), 1)[0];
  for (i64 j = columns.begin; j < columns.end; j += kLanes) {
    Vector sum = {};
    UNROLL for (int s = 0; s < kCount; ++s)
      sum += factors[s] * stream(b + (p + s * apart) * g.ldb + j, columns.end - j);
    store(c + j, sum + load(c + j, columns.end - j), columns.end - j);
  }
}

template <int kCount>
void add_rows_of_b(const GemmArgs& g, i64 row, i64 apart, Range columns, real (*sums)[kBlockColumns]) {
  g.b.typed([&](const auto* b) {
    for (i64 i = 0; i < g.m; ++i) {
      real* c = sums[i] - columns.begin;
      if (g.trans_b)
        add_dot_products<kCount>(g, b, i, row, apart, c);
      else
        add_scaled_rows<kCount>(g, b, i, row, apart, columns, c);
    }
  });
}

}  // namespace

bool has_few_rows(const GemmArgs& g) { return g.m <= kMaxRows && !g.trans_a && g.n * g.k >= 1 << 16; }

void multiply_few_rows(const GemmArgs& g, i64 threads) {
  const i64 block = even_block(ceil_div(g.n, threads), kBlockColumns, kLine);
  const auto multiply_columns = [&](i64 task) {
    const Range columns = block_of({0, g.n}, block, task), rows_of_b = g.trans_b ? columns : Range{0, g.k};
    alignas(64) real sums[kMaxRows][kBlockColumns];
    for (i64 i = 0; i < g.m; ++i)
      add(advance(g.bias, columns.begin), advance(g.addend, i * g.ldc + columns.begin), columns.size(), sums[i]);
    const i64 apart = rows_of_b.size() / kStreams;
    for (i64 row = 0; row < apart; ++row) add_rows_of_b<kStreams>(g, rows_of_b.begin + row, apart, columns, sums);
    for (i64 row = rows_of_b.begin + apart * kStreams; row < rows_of_b.end; ++row)
      add_rows_of_b<1>(g, row, 0, columns, sums);
    for (i64 i = 0; i < g.m; ++i) {
      const i64 at = i * g.ldc + columns.begin;
      add(sums[i], nullptr, columns.size(), g.c + at);
      g.activation.from(0, columns.begin).apply_to_row(g.c, at, columns.size());
    }
  };
  if (threads > 1) return parallel_for(ceil_div(g.n, block), multiply_columns);
  for (i64 task = 0; task * block < g.n; ++task) multiply_columns(task);
}

}  // namespace products
