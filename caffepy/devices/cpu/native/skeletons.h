// The four loop skeletons over OpenMP threads and SIMD lanes. See kernels/core/kernel.h.
#pragma once
#include <omp.h>

#include <type_traits>

#include "vec.h"
#include "core/kernel.h"

#define CP_INLINE __attribute__((always_inline))

namespace cp {

constexpr i64 kWorthThreads = 8192;  // elements

// f(index) over [begin, end), as many lanes at a time as f accepts.
template <class F> FN void sweep(i64 begin, i64 end, F f) {
  i64 i = begin;
  if constexpr (std::is_invocable_v<F, Lanes<kLanes>>) {
    for (; i + kLanes <= end; i += kLanes) f(Lanes<kLanes>{i});
    if constexpr (kLanes > 4)
      for (; i + 4 <= end; i += 4) f(Lanes<4>{i});
  }
  for (; i < end; ++i) f(i);
}

// Whether a kernel that defines is_usual() finds this call so.
template <class Kernel> FN auto is_usual(const Kernel& kernel, int) -> decltype(kernel.is_usual()) { return kernel.is_usual(); }
template <class Kernel> FN bool is_usual(const Kernel&, long) { return true; }

// f(kernel, begin, end) on each thread, for its share of [0, count) in whole grains.
template <class Kernel, class F> FN void share(const Kernel& shared, i64 count, i64 grain, bool threaded, F f) {
#pragma omp parallel if (threaded)
  {
    const Kernel kernel = shared;  // a private copy can live in registers
    i64 grains = (count + grain - 1) / grain, me = omp_get_thread_num(), all = omp_get_num_threads();
    i64 begin = grains * me / all * grain, end = imin(count, grains * (me + 1) / all * grain);
    // Compiled twice, so that the usual call's loop has no branches on the operands that it lacks.
    if (is_usual(kernel, 0)) f(kernel, begin, end);
    else f(kernel, begin, end);
  }
}

template <class Kernel> void run(const Kernel& shared, const Map&) {
  share(shared, shared.count, 64, shared.count >= kWorthThreads, [](const Kernel& kernel, i64 begin, i64 end) {
    sweep(begin, end, [&](auto i) -> decltype(kernel.at(i)) { kernel.at(i); });
  });
}

template <class Kernel> void run(const Kernel& shared, const Grid&) {
  bool threaded = shared.rows * shared.cols >= kWorthThreads;
  share(shared, shared.rows, 1, threaded, [](const Kernel& kernel, i64 begin, i64 end) CP_INLINE {
    for (i64 r = begin; r < end; ++r)
      sweep(0, kernel.cols, [&](auto c) -> decltype(kernel.at(r, kernel.load_column(c))) {
        kernel.at(r, kernel.load_column(c));
      });
  });
}

// A thread adds a few rows in registers, a few hundred in `real`, and those sums in double.
// Its slice of the workspace is sized by CpuTarget.workspace.
template <class Kernel, int K> void run(const Kernel& shared, const Sums<K>&) {
  constexpr i64 kInRegisters = 2, kInReal = 256;
  const i64 cols = shared.cols, slice = (K * cols * 16 + 63) / 64 * 64;
  int threads = 1;
  share(shared, shared.rows, 1, shared.rows * cols >= kWorthThreads, [&](const Kernel& kernel, i64 begin, i64 end) CP_INLINE {
    if (omp_get_thread_num() == 0) threads = omp_get_num_threads();
    const i64 cols = kernel.cols;
    double* totals = (double*)(kernel.workspace + omp_get_thread_num() * slice);
    Out<real> recent{(real*)(totals + K * cols)};
    memset(totals, 0, slice);
    // Rows taken together lie far apart, so that each is a plain stream for the hardware's prefetcher.
    const i64 gap = (end - begin + kInRegisters - 1) / kInRegisters;
    for (i64 block = begin; block < begin + gap; block += kInReal / kInRegisters) {
      for (i64 top = block; top < imin(block + kInReal / kInRegisters, begin + gap); ++top) {
        sweep(0, cols, [&](auto c) -> decltype(kernel.at(top, kernel.load_column(c), (Value<decltype(c)>*)nullptr)) {
          Value<decltype(c)> sums[K];
          for (int k = 0; k < K; ++k) sums[k] = real(0);
          const auto column = kernel.load_column(c);
          for (i64 r = top; r < end; r += gap) kernel.at(r, column, sums);
          for (int k = 0; k < K; ++k) recent.add(k * cols + c, sums[k]);
        });
      }
      for (i64 i = 0; i < K * cols; ++i) {
        totals[i] += recent[i];
        recent.set(i, 0);
      }
    }
  });
  for (i64 c = 0; c < cols; ++c) {
    double totals[K] = {};
    for (int thread = 0; thread < threads; ++thread)
      for (int k = 0; k < K; ++k) totals[k] += ((double*)(shared.workspace + thread * slice))[k * cols + c];
    shared.finish(c, totals);
  }
}

// On a CPU, one thread has a whole row.
struct Team {
  FN bool leads() const { return true; }
  template <class F> FN void each(i64 n, F f) const { sweep(0, n, f); }
  template <class F> FN real sum(i64 n, F f) const {
    constexpr i64 kBlock = 4096;  // bounds the rounding error of long rows
    double total = 0;
    for (i64 begin = 0; begin < n; begin += kBlock)
      total += reduce(begin, imin(n, begin + kBlock), f, 0, [](auto a, auto b) { return a + b; });
    return total;
  }
  template <class F> FN real max(i64 n, F f) const {
    return reduce(0, n, f, -INFINITY, [](auto a, auto b) { return select(b > a, b, a); });
  }

 private:
  template <class F, class Join> static FN real reduce(i64 i, i64 end, F f, real result, Join join) {
    if constexpr (std::is_invocable_v<F, Lanes<kLanes>>) {
      Vec<kLanes> wide = result;
      for (; i + kLanes <= end; i += kLanes) wide = join(wide, Vec<kLanes>(f(Lanes<kLanes>{i})));
      for (int lane = 0; lane < kLanes; ++lane) result = join(result, wide[lane]);
    }
    for (; i < end; ++i) result = join(result, real(f(i)));
    return result;
  }
};

template <class Kernel> void run(const Kernel& shared, const Rows&) {
  bool threaded = shared.rows * shared.cols >= kWorthThreads;
  share(shared, shared.rows, 1, threaded, [](const Kernel& kernel, i64 begin, i64 end) {
    for (i64 r = begin; r < end; ++r) kernel.row(Team{}, r);
  });
}

}  // namespace cp

#define CP_ENTRY(name) \
  extern "C" void cp_kernel_##name(const cp::name* kernel) { cp::run(*kernel, *kernel); }
