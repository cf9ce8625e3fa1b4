// The four loop skeletons over CUDA threads. See kernels/core/kernel.h.
// Every loop strides by the grid, so geometry.py decides only how fast a kernel runs.
#pragma once
#include "vec.h"
#include "core/kernel.h"

namespace cp {

constexpr int kBlock = 256, kLargestTeam = 512, kWarp = 32;

// How many lanes f accepts at a time.
template <class F> FN auto lanes_taken(F f, int) -> decltype(f(Lanes<kLanes>{}), Lanes<kLanes>{});
template <class F> FN Lanes<1> lanes_taken(F f, long);
template <class L> struct WidthOf;
template <int W> struct WidthOf<Lanes<W>> { static constexpr int value = W; };
#define CP_WIDTH(f) WidthOf<decltype(lanes_taken(f, 0))>::value

// A run of n elements is cut into chunks: whole vectors, then the rest one by one.
template <int W> FN i64 chunks_in(i64 n) { return u64(n) / W + u64(n) % W; }

template <int W, class F> FN void visit_chunk(i64 chunk, i64 n, F f) {
  const i64 whole = u64(n) / W;
  if constexpr (W == 1) f(chunk);
  else if (u64(n) % W == 0 || chunk < whole) f(Lanes<W>{chunk * W});
  else f(chunk + whole * (W - 1));
}

// f(index) for this thread's share of [0, n).
template <class F> FN void sweep(i64 thread, i64 threads, i64 n, F f) {
  constexpr int W = CP_WIDTH(f);
  _Pragma("unroll 1") for (i64 chunk = thread; chunk < chunks_in<W>(n); chunk += threads) visit_chunk<W>(chunk, n, f);
}

template <class Kernel> FN void run(const Kernel& kernel, const Map&) {
  sweep(i64(blockIdx.x) * blockDim.x + threadIdx.x, i64(gridDim.x) * blockDim.x, kernel.count,
        [&](auto i) -> decltype(kernel.at(i)) { kernel.at(i); });
}

// A block is a tile of the matrix, so no thread divides to find its cell.
template <class Kernel> FN void run(const Kernel& kernel, const Grid&) {
  sweep(i64(blockIdx.y) * blockDim.x + threadIdx.x, i64(gridDim.y) * blockDim.x, kernel.cols,
        [&](auto c) -> decltype(kernel.at(kernel.locate_row(0), kernel.load_column(c))) {
    const auto column = kernel.load_column(c);
    _Pragma("unroll 1")
    for (i64 r = i64(blockIdx.x) * blockDim.y + threadIdx.y; r < kernel.rows; r += i64(gridDim.x) * blockDim.y)
      kernel.at(kernel.locate_row(r), column);
  });
}

// Leaves the total of each column of the block's threads in that column's first thread.
template <class E, int N> FN void add_down_block(E (&values)[N], E (&tile)[N][kBlock]) {
  const unsigned me = threadIdx.y * blockDim.x + threadIdx.x;
  for (unsigned live = blockDim.y; live > 1; live = (live + 1) / 2) {
    const unsigned half = (live + 1) / 2;
    if (threadIdx.y >= half && threadIdx.y < live)
      _Pragma("unroll") for (int i = 0; i < N; ++i) tile[i][me] = values[i];
    __syncthreads();
    if (threadIdx.y + half < live)
      _Pragma("unroll") for (int i = 0; i < N; ++i) values[i] += tile[i][me + half * blockDim.x];
  }
  __syncthreads();
}

// Each of the gridDim.y slices of the rows leaves its sums in the workspace, as [slice][K][cols].
template <class Kernel, int K> FN void run(const Kernel& kernel, const Sums<K>&) {
  auto probe = [&](auto c) -> decltype(kernel.at(0, kernel.load_column(c), (Value<decltype(c)>*)nullptr)) {};
  constexpr int W = CP_WIDTH(probe);
  __shared__ real tile[W][kBlock];
  const i64 cols = kernel.cols, chunks = chunks_in<W>(cols);
  const Out<real> slice{(real*)kernel.workspace + blockIdx.y * (K * cols)};
  for (i64 left = i64(blockIdx.x) * blockDim.x; left < chunks; left += i64(gridDim.x) * blockDim.x) {
    const i64 chunk = left + threadIdx.x;
    Vec<W> totals[K];
    _Pragma("unroll") for (int k = 0; k < K; ++k) totals[k] = real(0);
    if (chunk < chunks) visit_chunk<W>(chunk, cols, [&](auto c) {
      Value<decltype(c)> sums[K];
      _Pragma("unroll") for (int k = 0; k < K; ++k) sums[k] = real(0);
      const auto column = kernel.load_column(c);
      for (i64 r = blockIdx.y * blockDim.y + threadIdx.y; r < kernel.rows; r += gridDim.y * blockDim.y)
        kernel.at(r, column, sums);
      _Pragma("unroll") for (int k = 0; k < K; ++k) totals[k] = sums[k];
    });
    _Pragma("unroll") for (int k = 0; k < K; ++k) {
      add_down_block(totals[k].v, tile);
      if (chunk < chunks && threadIdx.y == 0) visit_chunk<W>(chunk, cols, [&](auto c) {
        if constexpr (sizeof(Value<decltype(c)>) == sizeof(real)) slice.set(k * cols + c, totals[k][0]);
        else slice.set(k * cols + c, totals[k]);
      });
    }
  }
}

// The second launch of a Sums kernel adds the slices up, in double.
template <class Kernel, int K> FN void finish_sums(const Kernel& kernel, const Sums<K>&, i64 slices) {
  __shared__ double tile[K][kBlock];
  const real* partial = (const real*)kernel.workspace;
  for (i64 left = i64(blockIdx.x) * blockDim.x; left < kernel.cols; left += i64(gridDim.x) * blockDim.x) {
    const i64 c = left + threadIdx.x;
    double totals[K] = {};
    if (c < kernel.cols)
      _Pragma("unroll 8") for (i64 slice = threadIdx.y; slice < slices; slice += blockDim.y)
        _Pragma("unroll") for (int k = 0; k < K; ++k) totals[k] += partial[(slice * K + k) * kernel.cols + c];
    add_down_block(totals, tile);
    if (c < kernel.cols && threadIdx.y == 0) kernel.finish(c, totals);
  }
}

// The blockDim.x threads that share a row, a power of two: part of a warp, or a whole block.
struct Team {
  unsigned members;  // of this warp
  real* of_warps;

  FN bool leads() const { return threadIdx.x == 0; }

  // Only a kernel whose row is a single `each` is launched with more than one block to a row.
  template <class F> FN void each(i64 n, F f) const {
    meet();
    sweep(i64(blockIdx.y) * blockDim.x + threadIdx.x, i64(gridDim.y) * blockDim.x, n, f);
    meet();
  }
  template <class F> FN real sum(i64 n, F f) const {
    return reduce(n, f, 0, [](real a, real b) { return a + b; });
  }
  template <class F> FN real max(i64 n, F f) const {
    return reduce(n, f, -INFINITY, [](real a, real b) { return b > a ? b : a; });
  }

 private:
  FN void meet() const {
    if (blockDim.x > kWarp) __syncthreads();
    else __syncwarp(members);
  }

  template <class Join> static FN real absorb(real result, real term, Join join) { return join(result, term); }
  template <int W, class Join> static FN real absorb(real result, Vec<W> terms, Join join) {
    CP_EACH_LANE result = join(result, terms[lane]);
    return result;
  }

  template <class F, class Join> FN real reduce(i64 n, F f, real identity, Join join) const {
    real result = identity;
    meet();
    sweep(threadIdx.x, blockDim.x, n, [&](auto i) -> decltype(f(i), void()) {
      result = join(result, absorb(identity, Value<decltype(i)>(f(i)), join));
    });
    for (unsigned gap = (blockDim.x < kWarp ? blockDim.x : kWarp) / 2; gap > 0; gap /= 2)
      result = join(result, __shfl_xor_sync(members, result, gap));
    if (blockDim.x > kWarp && threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = result;
    meet();
    if (blockDim.x > kWarp) {
      result = identity;
      for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) result = join(result, of_warps[warp]);
    }
    return result;
  }
};

template <class Kernel> FN void run(const Kernel& kernel, const Rows&) {
  __shared__ real of_warps[kLargestTeam / kWarp];
  const unsigned members = blockDim.x >= kWarp ? ~0u : ((1u << blockDim.x) - 1) << threadIdx.y * blockDim.x % kWarp;
  for (i64 r = i64(blockIdx.x) * blockDim.y + threadIdx.y; r < kernel.rows; r += i64(gridDim.x) * blockDim.y)
    kernel.row(Team{members, of_warps}, r);
}

// A binary tailored to one call overloads `with_facts` for its kernel. See tailoring.py.
template <class Kernel> FN const Kernel& with_facts(const Kernel& kernel) { return kernel; }

template <int Alignment, class E> FN void assume_given(E*& pointer) {
  pointer = (E*)__builtin_assume_aligned(pointer, Alignment);
  __builtin_assume(pointer != nullptr);
}

template <int PowerOfTwo> FN void assume_multiple(i64& number) {
  number &= -i64(PowerOfTwo);
  __builtin_assume(number != 0);
}

}  // namespace cp

// __grid_constant__ lets a kernel index its own arrays without first copying them to local memory.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define CP_IN_PLACE  // Pascal does without
#else
#define CP_IN_PLACE __grid_constant__
#endif
#define CP_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define CP_ENTRY(name, threads)                                            \
  CP_KERNEL(threads) cp_##name(const CP_IN_PLACE cp::name given) {       \
    const auto& kernel = cp::with_facts(given);                            \
    cp::run(kernel, kernel);                                               \
  }
#define CP_Map(name) CP_ENTRY(name, cp::kBlock)
#define CP_Grid(name) CP_ENTRY(name, cp::kBlock)
#define CP_Rows(name) CP_ENTRY(name, cp::kLargestTeam)
#define CP_Sums(name)                                                                                \
  CP_ENTRY(name, cp::kBlock)                                                                         \
  CP_KERNEL(cp::kBlock) cp_##name##_totals(const CP_IN_PLACE cp::name kernel, cp::i64 slices) {      \
    cp::finish_sums(kernel, kernel, slices);                                                         \
  }
