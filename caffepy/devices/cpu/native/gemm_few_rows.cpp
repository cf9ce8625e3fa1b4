// With only a few rows in a, reading b is all the work, so b is streamed where it lies instead of being packed.
#include "gemm.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

constexpr int kStreams = 4;          // rows of b read side by side
constexpr i64 kBlockColumns = 2048;  // of c, which stay in the L1 cache

// c[i, j] += a[i, :] . b[j, :], for kCount values of j.
template <int kCount>
void add_dot_products(const GemmArgs& g, i64 i, i64 j) {
  Vector sums[kCount] = {};
  for (i64 p = 0; p < g.k; p += kLanes) {
    const Vector a = load(g.a + i * g.lda + p, g.k - p);
    UNROLL for (int s = 0; s < kCount; ++s) sums[s] += a * load(g.b + (j + s) * g.ldb + p, g.k - p);
  }
  UNROLL for (int s = 0; s < kCount; ++s) {
    real total = 0;
    UNROLL for (int lane = 0; lane < kLanes; ++lane) total += sums[s][lane];
    g.c[i * g.ldc + j + s] += real(g.alpha) * total;
  }
}

// c[i, columns] += a[i, p] b[p, columns], for kCount values of p.
template <int kCount>
void add_scaled_rows(const GemmArgs& g, i64 i, i64 p, Range columns) {
  real factors[kCount];
  UNROLL for (int s = 0; s < kCount; ++s) factors[s] = real(g.alpha) * g.a[i * g.lda + p + s];
  real* c = g.c + i * g.ldc;
  for (i64 j = columns.begin; j < columns.end; j += kLanes) {
    Vector sum = {};
    UNROLL for (int s = 0; s < kCount; ++s) sum += factors[s] * load(g.b + (p + s) * g.ldb + j, columns.end - j);
    store(c + j, sum + load(c + j, columns.end - j), columns.end - j);
  }
}

template <int kCount>
void add_rows_of_b(const GemmArgs& g, i64 row, Range columns) {
  for (i64 i = 0; i < g.m; ++i)
    g.trans_b ? add_dot_products<kCount>(g, i, row) : add_scaled_rows<kCount>(g, i, row, columns);
}

}  // namespace

bool has_few_rows(const GemmArgs& g) { return g.m <= 3 && !g.trans_a && g.n * g.k >= 1 << 16; }

void multiply_few_rows(const GemmArgs& g, i64 threads) {
  const i64 block = even_block(ceil_div(g.n, threads), kBlockColumns, kLine);
  const auto multiply_columns = [&](i64 task) {
    const Range columns = block_of({0, g.n}, block, task), rows_of_b = g.trans_b ? columns : Range{0, g.k};
    for (i64 i = 0; i < g.m; ++i) {
      const i64 at = i * g.ldc + columns.begin;
      add(advance(g.bias, columns.begin), advance(g.addend, at), columns.size(), g.c + at);
    }
    i64 row = rows_of_b.begin;
    for (; row + kStreams <= rows_of_b.end; row += kStreams) add_rows_of_b<kStreams>(g, row, columns);
    for (; row < rows_of_b.end; ++row) add_rows_of_b<1>(g, row, columns);
  };
  if (threads > 1) return parallel_for(ceil_div(g.n, block), multiply_columns);
  for (i64 task = 0; task * block < g.n; ++task) multiply_columns(task);
}

}  // namespace products
