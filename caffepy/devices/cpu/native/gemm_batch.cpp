// Divides a batch of matrix products among threads.
#include "gemm.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

// How many products, from the first on, go each to a single thread. All threads then share each of the rest.
i64 products_by_one_thread(const GemmArgs& g, i64 threads) {
  const i64 work = g.m * g.n * g.k, left_over = g.batch % threads;
  if (g.batch == 1 || g.batch * work < 2 * kWorkPerThread) return 0;
  const i64 useful_threads = std::clamp<i64>(work / kWorkPerThread, 1, threads);  // for one product
  return left_over < useful_threads ? g.batch - left_over : g.batch;
}

GemmArgs product_at(GemmArgs g, i64 index, void* workspace) {
  g.a += index * g.stride_a;
  g.b += index * g.stride_b;
  g.c += index * g.stride_c;
  g.addend = advance(g.addend, index * g.stride_c);
  g.workspace = workspace;
  return g;
}

Copies<char> scratch_of_each_thread(const GemmArgs& g, Workspace& workspace, i64 threads) {
  return workspace.take<char>(matrices_workspace(g, 1), threads);
}

}  // namespace

void cp_gemm(const GemmArgs* args) {
  const GemmArgs& g = *args;
  const i64 threads = cp_thread_count(), unshared = products_by_one_thread(g, threads);
  if (unshared) {
    Workspace workspace(g.workspace);
    const Copies<char> scratch = scratch_of_each_thread(g, workspace, threads);
    parallel_for(unshared, [&](i64 index) { multiply_matrices(product_at(g, index, scratch.mine()), 1); });
  }
  for (i64 index = unshared; index < g.batch; ++index) multiply_matrices(product_at(g, index, g.workspace), threads);
}

i64 cp_gemm_workspace(const GemmArgs* args, i64 threads) {
  Workspace workspace(nullptr);
  if (products_by_one_thread(*args, threads)) scratch_of_each_thread(*args, workspace, threads);
  return std::max(workspace.bytes(), matrices_workspace(*args, threads));
}

}  // namespace products
