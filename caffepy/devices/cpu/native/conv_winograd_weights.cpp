// Winograd convolution's backward-weights: each point is a product summed over the tiles.
#include <numeric>

#include "conv_tiling.h"

namespace products {
namespace {

constexpr i64 kOwnTiles = 32;  // taken at once by a thread that works alone

// What a thread takes as its own.
enum class Division {
  kTiles,    // it sums them into a copy of all the squares, which must fit the cache
  kSquares,  // of tiles that all threads share
  kPoints,   // of one square, where there are too few tiles or squares for the threads
};

// The gradient is summed at the points, in squares of one panel of filters by one panel of channels.
class BackwardWeights {
 public:
  BackwardWeights(const ConvArgs& args, const Request& request, const Tiling& tiling)
      : a(args), t(tiling), threads(request.threads), in_panels(panel_count(t.in.channels)),
        out_panels(panel_count(t.out.channels)), squares(in_panels * out_panels), workspace(args.workspace) {
    const bool fits_cache = t.weight_count() <= kCachedWeights;
    const i64 usual_tasks = fits_cache ? ceil_div(t.count, 2 * kOwnTiles) : squares;
    division = usual_tasks < threads ? Division::kPoints : fits_cache ? Division::kTiles : Division::kSquares;
    shares_tiles = division != Division::kTiles;
    parts = shares_tiles ? 1 : threads;
    block = even_block(ceil_div(t.count, parts), shares_tiles ? kSharedTiles : kOwnTiles);
    const i64 in_width = std::min(kPanel, t.in.channels), out_width = std::min(kPanel, t.out.channels);
    input_layout = {t.points, block, in_width};
    gradient_layout = {t.points, block, out_width};
    sum_layout = {t.weight_points, out_width, in_width};
    inputs = workspace.take(input_layout.size, parts * in_panels);
    gradients = workspace.take(gradient_layout.size, parts * out_panels);
    sums = workspace.take(sum_layout.size, division == Division::kSquares ? threads : parts * squares);
    // Bfloat16 weights are rounded once, so they cannot hold the sum from one block to the next.
    const bool sums_in_turns = division == Division::kSquares && t.count > block;
    unfinished = a.w.is_bfloat16() && sums_in_turns ? workspace.take(weight_count(a) / a.groups) : a.w;
  }

  i64 bytes() const { return workspace.bytes(); }

  void run() const {
    switch (division) {
      case Division::kTiles: return run_by_tiles();
      case Division::kSquares: return run_by_squares();
      case Division::kPoints: return run_by_points();
    }
  }

 private:
  void run_by_tiles() const {
    parallel_for(parts, [&](i64 part) {
      const Range own = share(t.count, parts, part);
      for (i64 index = 0; index * block < own.size(); ++index) {
        const Range tiles = block_of(own, block, index);
        for (i64 panel = 0; panel < in_panels + out_panels; ++panel) transform(tiles, 0, part, panel);
        Prefetcher ahead;
        want(ahead, 2, t.in.data, t.input_span(block_of(own, block, index + 1)));
        want(ahead, 3, t.out.data, t.output_span(block_of(own, block, index + 1)));
        for (i64 square = 0; square < squares; ++square)
          sum_square(tiles.size(), part, square, {0, t.weight_points}, sums[part * squares + square], index == 0, ahead);
      }
    });
    write_sums();
  }

  void run_by_squares() const {
    for (i64 index = 0; index * block < t.count; ++index) {
      const Range tiles = block_of({0, t.count}, block, index);
      transform_together(tiles);
      parallel_for(squares, [&](i64 square) {
        Prefetcher ahead;
        const i64 taps = a.kernel_h * a.kernel_w;
        ahead.want(2, a.w + square / in_panels * kPanel * taps * t.in.channels + square % in_panels * kPanel,
                   channels_in(square), filters_in(square) * taps, t.in.channels);
        sum_square(tiles.size(), 0, square, {0, t.weight_points}, sums.mine(), true, ahead);
        write_square(square, {0, filters_in(square)}, sums.mine(), index == 0, tiles.end == t.count);
      });
    }
  }

  void run_by_points() const {
    for (i64 index = 0; index * block < t.count; ++index) {
      const Range tiles = block_of({0, t.count}, block, index);
      transform_together(tiles);
      parallel_for(squares * t.weight_points, [&](i64 task) {
        const i64 square = task / t.weight_points, point = task % t.weight_points;
        Prefetcher ahead;
        sum_square(tiles.size(), 0, square, {point, point + 1}, sums[square], index == 0, ahead);
      });
    }
    write_sums();
  }

  void transform_together(Range tiles) const {
    const i64 pieces = threads / std::gcd(threads, in_panels + out_panels);  // so that all threads get as many
    parallel_for((in_panels + out_panels) * pieces, [&](i64 task) {
      const Range rows = share(tiles.size(), pieces, task % pieces);
      transform({tiles.begin + rows.begin, tiles.begin + rows.end}, rows.begin, 0, task / pieces);
    });
  }

  // Adds up the parts' copies of each square, and turns them into weights.
  void write_sums() const {
    const i64 height = std::min(kPanel, t.out.channels);
    parallel_for(squares * height, [&](i64 task) {
      const i64 square = task / height, filter = task % height;
      if (filter >= filters_in(square)) return;
      for (i64 part = 1; part < parts; ++part)
        for (i64 point = 0; point < t.weight_points; ++point) {
          const i64 at = point * sum_layout.point_step + filter * sum_layout.row_step;
          add(sums[part * squares + square] + at, sums[square] + at, sum_layout.row_step, sums[square] + at);
        }
      write_square(square, {filter, filter + 1}, sums[square], true, true);
    });
  }

  i64 filters_in(i64 square) const { return panel_width(t.out.channels, square / in_panels); }
  i64 channels_in(i64 square) const { return panel_width(t.in.channels, square % in_panels); }

  // Into the matrices' rows from `first_row` on. The panels of x come first, then those of y.
  void transform(Range tiles, i64 first_row, i64 part, i64 panel) const {
    if (panel < in_panels) {
      const i64 width = panel_width(t.in.channels, panel);
      const PointMatrices layout = input_layout.narrowed(width);
      real* to = inputs[part * in_panels + panel] + first_row * layout.row_step;
      return t.transform_inputs(tiles, panel * kPanel, width, to, layout);
    }
    panel -= in_panels;
    real* to = gradients[part * out_panels + panel] + first_row * gradient_layout.row_step;
    t.transform_gradients(tiles, panel * kPanel, panel_width(t.out.channels, panel), to, gradient_layout);
  }

  void sum_square(i64 tiles, i64 part, i64 square, Range weight_points, real* sum, bool fresh, Prefetcher& ahead) const {
    const real* gradient = gradients[part * out_panels + square / in_panels];
    const real* input = inputs[part * in_panels + square % in_panels];
    t.for_each_point([&](i64 point, i64 weight_point, bool first) {
      if (weight_point < weight_points.begin || weight_point >= weight_points.end) return;
      if (shares_tiles) ahead.want(0, input + (point + 1) * input_layout.point_step, tiles * input_layout.row_step);
      if (shares_tiles)
        ahead.want(1, gradient + (point + 1) * gradient_layout.point_step, filters_in(square), tiles,
                   gradient_layout.row_step);
      real* to = sum + weight_point * sum_layout.point_step;
      multiply(
          {filters_in(square), panel_stride(channels_in(square)), tiles, gradient + point * gradient_layout.point_step,
           Offsets::every(1), Offsets::every(gradient_layout.row_step), input + point * input_layout.point_step, to,
           Offsets::every(sum_layout.row_step), fresh && first ? nullptr : to},
          ahead);
    });
  }

  void write_square(i64 square, Range filters, real* sum, bool first, bool last) const {
    const Array addend = first ? a.addend : unfinished, to = last ? a.w : unfinished;
    const i64 channels = t.in.channels, patch = a.kernel_h * a.kernel_w * channels;
    for (i64 filter = filters.begin; filter < filters.end; ++filter) {
      const i64 at = (square / in_panels * kPanel + filter) * patch + square % in_panels * kPanel;
      from_points(t.down->weight_gradient, t.across->weight_gradient,
                  sum_layout.patch(sum + filter * sum_layout.row_step, t.across->weights.out),
                  {to + at, a.kernel_w * channels, channels}, a.kernel_h, a.kernel_w, channels_in(square),
                  {advance(addend, at)});
    }
  }

  const ConvArgs& a;
  const Tiling t;
  const i64 threads, in_panels, out_panels, squares;
  Workspace workspace;
  Division division;
  bool shares_tiles;
  i64 parts, block;
  PointMatrices input_layout, gradient_layout, sum_layout;
  Copies<real> inputs, gradients, sums;
  Array unfinished;  // laid out like the weights
};

}  // namespace

i64 winograd_backward_weights(const ConvArgs& args, const Request& request, const Tiling& tiling) {
  return serve(BackwardWeights(args, request, tiling), request);
}

}  // namespace products
