// The four loop skeletons over threads and SIMD lanes. See kernels/core/kernel.h.
#pragma once
#include <type_traits>

#include "tasks.h"

#define CP_INLINE __attribute__((always_inline))

namespace cp {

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

// f(kernel, task) for each task.
template <class Kernel, class F> FN void share(const Kernel& shared, i64 parts, F f) {
  parallel_for(parts, [&](i64 task) {
    const Kernel kernel = shared;  // a private copy can live in registers
    // Compiled twice, so that the usual call's loop has no branches on the operands that it lacks.
    if (is_usual(kernel, 0)) f(kernel, task);
    else f(kernel, task);
  });
}

// A few rows, which are taken together so that they share each load_column.
struct Bundle { i64 first, end, step; };

// The hardware prefetches plain streams. So a bundle's rows lie far apart, unless each is a single vector.
struct Bundles {
  tasks::Span rows;
  bool adjacent;
  i64 size, count;

  FN Bundles(tasks::Span rows, i64 cols) : rows(rows), adjacent(cols <= kLanes), size(adjacent ? 16 : 4) {
    // Odd, since streams a large power of two apart evict each other from the cache. The last bundle may be empty.
    count = (rows.end - rows.begin + size - 1) / size | 1;
  }
  FN Bundle operator[](i64 index) const {
    if (!adjacent) return {rows.begin + index, rows.end, count};
    return {rows.begin + index * size, imin(rows.end, rows.begin + (index + 1) * size), 1};
  }
};

template <class Kernel> void run(const Kernel& shared, const Map&) {
  const i64 parts = tasks::count_for(shared.count);
  share(shared, parts, [=](const Kernel& kernel, i64 task) {
    const tasks::Span part = tasks::part_of(kernel.count, tasks::kGrain, parts, task);
    sweep(part.begin, part.end, [&](auto i) -> decltype(kernel.at(i)) { kernel.at(i); });
  });
}

template <class Kernel> void run(const Kernel& shared, const Grid&) {
  const tasks::Tiles tiles(shared.rows, shared.cols, tasks::count_for(shared.rows * shared.cols), 1);
  share(shared, tiles.count(), [&](const Kernel& kernel, i64 tile) CP_INLINE {
    const tasks::Span rows = tiles.rows_of(tile), cols = tiles.cols_of(tile);
    if constexpr (std::is_same_v<decltype(kernel.load_column(i64())), i64>) {  // it has no load_column of its own
      for (i64 r = rows.begin; r < rows.end; ++r) {
        const auto row = kernel.locate_row(r);
        sweep(cols.begin, cols.end, [&](auto c) -> decltype(kernel.at(row, c)) { kernel.at(row, c); });
      }
    } else {
      const Bundles bundles(rows, kernel.cols);
      for (i64 index = 0; index < bundles.count; ++index) {
        const Bundle bundle = bundles[index];
        sweep(cols.begin, cols.end, [&](auto c) CP_INLINE -> decltype(kernel.at(kernel.locate_row(0), kernel.load_column(c))) {
          const auto column = kernel.load_column(c);
          for (i64 r = bundle.first; r < bundle.end; r += bundle.step) kernel.at(kernel.locate_row(r), column);
        });
      }
    }
  });
}

// A task adds a bundle in registers, a few hundred rows in `real`, and those sums in double.
// Each band of rows has a slice of the workspace, which CpuTarget.workspace sizes.
template <class Kernel, int K> void run(const Kernel& shared, const Sums<K>&) {
  constexpr i64 kInReal = 256, kFewestRows = 16;
  const i64 slice = (K * shared.cols * 16 + 63) / 64 * 64;
  const i64 parts = imin(cp_thread_count(), tasks::count_for(shared.rows * shared.cols));
  const tasks::Tiles tiles(shared.rows, shared.cols, parts, kFewestRows);
  share(shared, tiles.count(), [&](const Kernel& kernel, i64 tile) CP_INLINE {
    const tasks::Span rows = tiles.rows_of(tile), cols = tiles.cols_of(tile);
    const i64 width = kernel.cols;
    double* totals = (double*)(kernel.workspace + tile / tiles.across * slice);
    Out<real> recent{(real*)(totals + K * width)};
    const auto each_sum = [&](auto f) CP_INLINE {
      for (int k = 0; k < K; ++k)
        for (i64 c = cols.begin; c < cols.end; ++c) f(k * width + c);
    };
    each_sum([&](i64 i) {
      totals[i] = 0;
      recent.set(i, 0);
    });
    const Bundles bundles(rows, width);
    for (i64 index = 0; index < bundles.count;) {
      for (const i64 stop = imin(bundles.count, index + kInReal / bundles.size); index < stop; ++index) {
        const Bundle bundle = bundles[index];
        sweep(cols.begin, cols.end, [&](auto c) CP_INLINE -> decltype(kernel.at(index, kernel.load_column(c), (Value<decltype(c)>*)nullptr)) {
          Value<decltype(c)> sums[K];
          for (int k = 0; k < K; ++k) sums[k] = real(0);
          const auto column = kernel.load_column(c);
          for (i64 r = bundle.first; r < bundle.end; r += bundle.step) kernel.at(r, column, sums);
          for (int k = 0; k < K; ++k) recent.add(k * width + c, sums[k]);
        });
      }
      each_sum([&](i64 i) {
        totals[i] += recent[i];
        recent.set(i, 0);
      });
    }
  });
  const i64 finishers = imin(tasks::count_for(K * tiles.down * shared.cols), (shared.cols + kLanes - 1) / kLanes);
  parallel_for(finishers, [&](i64 task) {
    const tasks::Span cols = tasks::part_of(shared.cols, kLanes, finishers, task);
    for (i64 c = cols.begin; c < cols.end; ++c) {
      double totals[K] = {};
      for (i64 band = 0; band < tiles.down; ++band)
        for (int k = 0; k < K; ++k) totals[k] += ((double*)(shared.workspace + band * slice))[k * shared.cols + c];
      shared.finish(c, totals);
    }
  });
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
  const i64 parts = imin(shared.rows, tasks::count_for(shared.rows * shared.cols));
  share(shared, parts, [=](const Kernel& kernel, i64 task) {
    const tasks::Span rows = tasks::part_of(kernel.rows, 1, parts, task);
    for (i64 r = rows.begin; r < rows.end; ++r) kernel.row(Team{}, r);
  });
}

}  // namespace cp

#define CP_ENTRY(name) \
  extern "C" void cp_kernel_##name(const cp::name* kernel) { cp::run(*kernel, *kernel); }
