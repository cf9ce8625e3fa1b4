#include "gemm.h"

#include "gemm_pairs.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

constexpr i64 kBlockElements = 256 * 1024 / sizeof(real);  // of packed b, which stays in the L2 cache
constexpr i64 kBlockRows = 2 * kRowUnit, kBlockColumns = 256, kBlockDepth = 512;
constexpr i64 kUnfinishedRows = 20 * kBlockRows;  // enough to repay packing b again

// In a transposed a, each step of the sum misses the L1 cache. Only a wide tile has enough work to hide that.
constexpr bool kPacksTransposed = kPanel < 32;

// How many parts each dimension is cut into. Parts of the depth are summed afterwards.
struct Grid {
  i64 rows = 1, columns = 1, depth = 1;
  i64 size() const { return rows * columns * depth; }
};

// Threads divide the columns at multiples of this.
i64 column_unit(const GemmArgs& g) { return g.prepared ? kPanel : kLanes; }

// The grid whose slowest thread finishes first, counting in multiply-adds.
Grid choose_grid(const GemmArgs& g, i64 threads) {
  constexpr double kMoveCost = 4 * kLanes;  // of bringing one element from memory
  threads = std::clamp<i64>(g.m * g.n * g.k / kWorkPerThread, 1, threads);
  Grid best;
  double least = -1;
  for (i64 depth = 1; depth <= threads; ++depth)
    for (i64 columns = 1; depth * columns <= threads; ++columns) {
      const Grid grid{threads / (depth * columns), columns, depth};
      const double m = ceil_div(g.m, grid.rows), n = round_up(ceil_div(g.n, columns), column_unit(g));
      const double k = ceil_div(g.k, depth);
      const double cost = m * n * k + kMoveCost * (m * k + k * n + (depth > 1 ? 4 * m * n : 0));
      if (least < 0 || cost < least) best = grid, least = cost;
    }
  return best;
}

// Where a factor's depth is contiguous, its pairs are read as they lie, so no row may end inside one.
bool multiplies_pairs(const GemmArgs& g) {
  const bool a_fits = g.trans_a || (g.k % 2 == 0 && g.lda % 2 == 0);
  const bool b_fits = !g.trans_b || (g.k % 2 == 0 && g.ldb % 2 == 0);
  return g.may_pair && !g.prepared && g.a.is_bfloat16() && g.b.is_bfloat16() && a_fits && b_fits;
}

class Gemm {
 public:
  Gemm(const GemmArgs& args, i64 threads) : g(args), grid(choose_grid(args, threads)), workspace(args.workspace) {
    block_columns = even_block(ceil_div(g.n, grid.columns), kBlockColumns, kPanel);
    per_step = multiplies_pairs(g) ? 2 : 1;
    const i64 most_steps = std::min(kBlockDepth, kBlockElements / block_columns);
    const i64 block_steps = even_block(ceil_div(steps_of(g.k), grid.depth), most_steps);
    block_depth = block_steps * per_step;
    packed = workspace.take(g.prepared ? 0 : block_columns * block_steps, grid.size());
    packs_rows = in_pairs() ? g.trans_a : g.a.is_bfloat16() || (g.trans_a && kPacksTransposed);
    packed_rows = workspace.take(packs_rows ? kBlockRows * panel_stride(block_steps) : 0, grid.size());
    // A bfloat16 c is rounded once, so it holds no unfinished sum: neither of a part of the depth, nor of a block.
    parts_in_c = g.c.is_bfloat16() && grid.depth > 1 ? 0 : 1;
    partial = workspace.take(g.m * g.n, grid.depth - parts_in_c);
    keeps_unfinished = g.c.is_bfloat16() && grid.depth == 1 && g.k > block_depth;
    band_rows = keeps_unfinished ? even_block(ceil_div(g.m, grid.rows), kUnfinishedRows, kRowUnit) : g.m;
    unfinished = workspace.take(keeps_unfinished ? band_rows * block_columns : 0, grid.size());
  }

  i64 bytes() const { return workspace.bytes(); }

  void prepare() const {
    parallel_for(ceil_div(g.n, kPanel), [&](i64 panel) {
      pack_block(block_of({0, g.n}, kPanel, panel), {0, g.k}, g.prepared + panel * kPanel * g.k);
    });
  }

  void run() const {
    if (grid.size() == 1) return run_part(0);
    parallel_for(grid.size(), [&](i64 task) { run_part(task); });
    if (grid.depth == 1) return;
    parallel_for(grid.size(), [&](i64 task) {
      const Range rows = share(g.m, grid.size(), task);
      for (i64 i = rows.begin; i < rows.end; ++i) {
        real* total = partial[0] + i * g.n;
        for (i64 part = 1; part < grid.depth - parts_in_c; ++part) add(partial[part] + i * g.n, total, g.n, total);
        add(total, parts_in_c ? g.c + i * g.ldc : advance(g.addend, i * g.ldc), g.n, g.c + i * g.ldc);
        g.activation.apply_to_row(g.c, i * g.ldc, g.n);
      }
    });
  }

 private:
  // Of b.
  struct Block {
    Range columns, depth;
    bool begins_sum, ends_sum;
  };

  // Where one part of the depth puts its sums.
  struct Target {
    Array c;
    i64 ldc;
    Array addend;
    const real* bias;
  };

  bool in_pairs() const { return kHasPairs && per_step == 2; }
  i64 steps_of(i64 depth) const { return ceil_div(depth, per_step); }

  void run_part(i64 task) const {
    const Range rows = share(g.m, grid.rows, task % grid.rows);
    for (i64 band = 0; band * band_rows < rows.size(); ++band) run_band(task, block_of(rows, band_rows, band));
  }

  void run_band(i64 task, Range rows) const {
    const i64 part = task / (grid.rows * grid.columns);
    const Range columns = share(g.n, grid.columns, task / grid.rows % grid.columns, column_unit(g));
    const Range depth = share(g.k, grid.depth, part, per_step);
    const i64 depth_blocks = std::max<i64>(1, ceil_div(depth.size(), block_depth));  // an empty sum still writes c
    const auto block = [&](i64 index) {
      const i64 step = index % depth_blocks;
      return Block{block_of(columns, block_columns, index / depth_blocks), block_of(depth, block_depth, step),
                   step == 0, step == depth_blocks - 1};
    };
    const real* bias = part ? nullptr : g.bias;
    const Target target =
        part < parts_in_c ? Target{g.c, g.ldc, g.addend, bias} : Target{partial[part - parts_in_c], g.n, {}, bias};
    Prefetcher ahead;
    if (g.prepared) ahead.lines_per_step = lines_to_keep_up(rows.size());
    for (i64 index = 0; block(index).columns.size() > 0; ++index) {
      const Block now = block(index), next = block(index + 1);
      if (!g.prepared) pack_block(now.columns, now.depth, packed[task]);
      want_block(ahead, next);
      const i64 block_rows = even_block(rows.size(), kBlockRows, kRowUnit);
      for (i64 i = 0; i * block_rows < rows.size(); ++i) {
        const bool last = (i + 1) * block_rows >= rows.size();
        const Range next_rows = block_of(rows, block_rows, last ? 0 : i + 1);
        const Block& then = last ? next : now;
        want_matrix(ahead, 0, g.a, g.lda, g.trans_a, next_rows, then.depth);
        want_matrix(ahead, 1, target.c, target.ldc, false, next_rows, then.columns);
        if (target.addend != target.c && (keeps_unfinished ? then.ends_sum : then.begins_sum))
          want_matrix(ahead, 2, target.addend, target.ldc, false, next_rows, then.columns);
        real* sums = keeps_unfinished ? unfinished[task] + i * block_rows * block_columns : nullptr;
        multiply_block(block_of(rows, block_rows, i), now, task, target, sums, ahead);
      }
    }
  }

  static void want_matrix(Prefetcher& ahead, int slot, Array matrix, i64 stride, bool transposed, Range rows,
                          Range columns) {
    if (transposed) std::swap(rows, columns);
    ahead.want(slot, advance(matrix, rows.begin * stride + columns.begin), columns.size(), rows.size(), stride);
  }

  void pack_block(Range columns, Range depth, real* to) const {
    const i64 steps = steps_of(depth.size());
    for (i64 j = columns.begin; j < columns.end; j += kPanel, to += kPanel * steps) {
      const i64 width = std::min(kPanel, columns.end - j);
      if (g.trans_b) {
        const Array from = g.b + j * g.ldb + depth.begin;
        pack_transposed(in_pairs() ? from.reals() : from, g.ldb / per_step, steps, width, to, panel_stride(width));
      } else {
        pack_steps(g.b + depth.begin * g.ldb + j, g.ldb, depth.size(), width, to, panel_stride(width));
      }
    }
  }

  // Prepared panels have the whole depth.
  const real* prepared_panel(i64 column, i64 depth) const {
    return g.prepared + column * g.k + depth * panel_stride(std::min(kPanel, g.n - column));
  }

  void want_block(Prefetcher& ahead, const Block& block) const {
    if (!g.prepared) return want_matrix(ahead, 3, g.b, g.ldb, g.trans_b, block.depth, block.columns);
    const i64 panels = ceil_div(block.columns.size(), kPanel);
    if (panels > 0)
      ahead.want(3, prepared_panel(block.columns.begin, block.depth.begin), block.depth.size() * kPanel, panels,
                 g.k * kPanel);
  }

  // `pack`, for a factor whose rows are the depth.
  void pack_steps(Array from, i64 from_stride, i64 rows, i64 columns, real* to, i64 to_stride) const {
    if constexpr (kHasPairs)
      if (in_pairs()) return pack_pairs(from, from_stride, rows, columns, to, to_stride);
    pack(from, from_stride, rows, columns, to, to_stride);
  }

  void multiply_block(Range rows, const Block& block, i64 task, const Target& target, real* sums,
                      Prefetcher& ahead) const {
    const Range columns = block.columns, depth = block.depth;
    Offsets a_rows = Offsets::every(g.trans_a ? 1 : g.lda), a_depth = Offsets::every(g.trans_a ? g.lda : 1);
    const Array corner = g.a + a_rows[rows.begin] + a_depth[depth.begin];
    const real* a = packs_rows ? packed_rows[task] : corner.reals();
    if (packs_rows && g.trans_a) {
      a_depth = Offsets::every(kBlockRows);
      pack_steps(corner, g.lda, depth.size(), rows.size(), packed_rows[task], a_depth.stride);
    } else if (packs_rows) {
      a_rows = Offsets::every(panel_stride(depth.size()));
      pack(corner, g.lda, rows.size(), depth.size(), packed_rows[task], a_rows.stride);
    } else if (in_pairs()) {
      a_rows = Offsets::every(g.lda / 2);
    }
    const i64 steps = steps_of(depth.size());
    const Activation activation = grid.depth == 1 ? g.activation : Activation{};
    for (i64 j = columns.begin; j < columns.end; j += kPanel) {
      const real* b = g.prepared ? prepared_panel(j, depth.begin) : packed[task] + (j - columns.begin) * steps;
      const i64 at = rows.begin * target.ldc + j;
      PanelProduct product{rows.size(), std::min(kPanel, columns.end - j), steps, a, a_rows, a_depth, b,
                           target.c + at, Offsets::every(target.ldc), advance(target.addend, at),
                           advance(target.bias, j), real(g.alpha), activation.from(at, j)};
      product.in_pairs = in_pairs();
      multiply(as_block_of_sum(product, block.begins_sum, block.ends_sum, sums), ahead);
      if (sums) sums += rows.size() * kPanel;
    }
  }

  const GemmArgs& g;
  Grid grid;
  Workspace workspace;
  i64 per_step;  // of the depth, in one step of a tile's sum
  i64 block_columns, block_depth, band_rows, parts_in_c;
  bool packs_rows, keeps_unfinished;
  Copies<real> packed, packed_rows, partial, unfinished;
};

}  // namespace

void multiply_matrices(const GemmArgs& args, i64 threads) {
  if (has_few_rows(args)) return multiply_few_rows(args, threads);
  Gemm(args, threads).run();
}

i64 matrices_workspace(const GemmArgs& args, i64 threads) {
  return has_few_rows(args) ? 0 : Gemm(args, threads).bytes();
}

void cp_gemm_prepare(const GemmArgs* args) { Gemm(*args, 1).prepare(); }

PreparedLayout cp_gemm_prepared_layout(const GemmArgs* args, i64 threads) {
  const GemmArgs& g = *args;
  if (g.batch > 1 || has_few_rows(g) || g.m > kMostRowsToPrepare * threads) return {};
  return {panel_stride(g.n) * g.k * i64(sizeof(real))};
}

}  // namespace products
