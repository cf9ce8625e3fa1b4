// Cuts a kernel's elements into tasks, from its shape and the number of threads alone.
#pragma once
#include "threads.h"
#include "vec.h"
#include "core/kernel.h"

namespace cp::tasks {

constexpr i64 kSmallestTask = 4096, kGrain = 64;  // elements
constexpr i64 kTasksPerThread = 4;

struct Span { i64 begin, end; };

// Part `index` of `parts` nearly equal parts of [0, count), cut at multiples of `grain`.
FN Span part_of(i64 count, i64 grain, i64 parts, i64 index) {
  const i64 grains = (count + grain - 1) / grain;
  return {grains * index / parts * grain, imin(count, grains * (index + 1) / parts * grain)};
}

// Several tasks for each thread, so that one that is slowed can be relieved.
FN i64 count_for(i64 elements) {
  const i64 threads = cp_thread_count(), worthwhile = imax(1, elements / kSmallestTask);
  if (threads == 1 || worthwhile <= threads) return imin(threads, worthwhile);
  return threads * imin(kTasksPerThread, (worthwhile + threads - 1) / threads);
}

// A matrix in at most `tasks` tiles. It is cut between columns only if its rows, `fewest_rows` a tile, are too few.
struct Tiles {
  i64 rows, cols, across, down;

  Tiles(i64 rows, i64 cols, i64 tasks, i64 fewest_rows) : rows(rows), cols(cols) {
    const i64 most_down = imax(1, rows / fewest_rows);
    across = imin((tasks + most_down - 1) / most_down, imax(1, cols / kGrain));
    down = imin(most_down, tasks / across);
  }
  i64 count() const { return down * across; }
  Span rows_of(i64 tile) const { return part_of(rows, 1, down, tile / across); }
  Span cols_of(i64 tile) const { return part_of(cols, kGrain, across, tile % across); }
};

}  // namespace cp::tasks
