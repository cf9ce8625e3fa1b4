// Winograd convolution: tiles and weights are transformed to points, where each point is one matrix product.
#include "conv_tiling.h"

namespace products {
namespace {

constexpr i64 kBlockDepth = 64;           // channels of weights that a thread transforms for itself at once
constexpr i64 kMostWeightPoints = 9 * 8;  // nine along both axes round too much
constexpr i64 kWeightsOverFewTiles = 3;   // in size; with more tiles, a panel's outputs would leave the cache

// Forward and backward-data. The transformed weights are made first and shared, or the transformed tiles if those are
// much smaller. The others are made piece by piece, by the thread that is about to use them.
class Convolve {
 public:
  Convolve(const ConvArgs& args, const Request& request, const Tiling& tiling, i64 group)
      : a(args), t(tiling), threads(request.threads), flipped(request.direction == kBackwardData),
        panels(panel_count(t.out.channels)), workspace(args.workspace) {
    const bool has_few_tiles = kWeightsOverFewTiles * t.count * t.points <= t.out.channels * t.weight_points;
    shares_weights = !has_few_tiles || panels < threads;
    // Small blocks stay in the L2 cache; larger ones read the weights less often.
    const i64 limit = !shares_weights ? kSharedTiles : t.weight_count() > kCachedWeights ? 2 * kRowUnit : kRowUnit;
    block = even_block(shares_weights ? ceil_div(t.count, threads) : t.count, limit, 6);
    const i64 width = std::min(kPanel, t.out.channels);
    const bool has_all_weights = shares_weights || a.prepared;
    depth = has_all_weights || t.count > block ? t.in.channels : even_block(t.in.channels, kBlockDepth, kLanes);
    weight_layout = {t.weight_points, depth, width};
    output_layout = {t.points, block, width};
    input_layout = PointMatrices::interleaved(t.points, shares_weights ? block : t.count, t.in.channels);
    inputs = workspace.take(input_layout.size, shares_weights ? threads : 1);
    weights = a.prepared ? Copies<real>{a.prepared + group * panels * weight_layout.size, weight_layout.size}
                         : workspace.take(weight_layout.size, shares_weights ? panels : threads);
    outputs = workspace.take(output_layout.size, threads);
  }

  i64 bytes() const { return workspace.bytes(); }
  void run() const { shares_weights ? run_by_tiles() : run_by_panels(); }

  PreparedLayout prepared_layout() const {
    if (t.count > kMostRowsToPrepare * threads) return {};
    const i64 tile = t.down->advance << 8 | t.across->advance;
    return {a.groups * panels * weight_layout.size * i64(sizeof(real)), tile};
  }

  void prepare() const {
    const i64 chunks = ceil_div(t.in.channels, kLanes);
    parallel_for(panels * chunks, [&](i64 task) {
      const Range channels = block_of({0, t.in.channels}, kLanes, task % chunks);
      transform_weights(task / chunks, channels, weights[task / chunks], 0);
    });
  }

 private:
  void run_by_tiles() const {
    if (!a.prepared) prepare();
    const i64 blocks = round_up(ceil_div(t.count, block), threads);
    parallel_for(blocks, [&](i64 task) {
      const Range tiles = share(t.count, blocks, task, 6);
      if (tiles.size() == 0) return;
      transform_inputs(tiles, inputs.mine());
      Prefetcher ahead;
      want(ahead, 1, t.out.data, t.output_span(tiles));
      want(ahead, 2, a.addend && a.addend != t.out.data ? a.addend : a.activation.shortcut, t.output_span(tiles));
      want(ahead, 3, t.in.data, t.input_span(share(t.count, blocks, task + 1, 6)));
      for (i64 panel = 0; panel < panels; ++panel) {
        multiply_points(tiles.size(), panel, {0, t.in.channels}, inputs.mine(), weights[panel], ahead);
        write_outputs(tiles, panel);
      }
    });
  }

  void run_by_panels() const {
    parallel_for(threads, [&](i64 task) {
      const Range tiles = share(t.count, threads, task);
      transform_inputs(tiles, inputs[0] + tiles.begin * input_layout.row_step);
    });
    // Either the depth or the block is everything.
    parallel_for(panels, [&](i64 panel) {
      for (i64 step = 0; step * depth < t.in.channels; ++step) {
        const Range channels = block_of({0, t.in.channels}, depth, step);
        real* weight = a.prepared ? weights[panel] : weights.mine();
        Prefetcher ahead;
        if (!a.prepared) {
          for (i64 chunk = 0; chunk * kLanes < channels.size(); ++chunk)
            transform_weights(panel, block_of(channels, kLanes, chunk), weight, channels.begin);
          want_weights(ahead, panel, block_of({0, t.in.channels}, depth, step + 1));
        }
        for (i64 index = 0; index * block < t.count; ++index) {
          const Range tiles = block_of({0, t.count}, block, index);
          multiply_points(tiles.size(), panel, channels, inputs[0] + tiles.begin * input_layout.row_step, weight,
                          ahead);
          if (channels.end == t.in.channels) write_outputs(tiles, panel);
        }
      }
    });
  }

  void want_weights(Prefetcher& ahead, i64 panel, Range channels) const {
    const i64 taps = a.kernel_h * a.kernel_w, stride = a.c / a.groups;
    Range filters = block_of({0, t.out.channels}, kPanel, panel);
    if (flipped) std::swap(filters, channels);
    ahead.want(2, a.w + filters.begin * taps * stride + channels.begin, channels.size(), filters.size() * taps, stride);
  }

  void transform_inputs(Range tiles, real* to) const {
    for (i64 panel = 0; panel < panel_count(t.in.channels); ++panel)
      t.transform_inputs(tiles, panel * kPanel, panel_width(t.in.channels, panel), to + panel * kPanel, input_layout);
  }

  // Up to kLanes input channels of one panel of output channels.
  void transform_weights(i64 panel, Range channels, real* to, i64 first_channel) const {
    constexpr i64 kMaxTaps = 25;
    const i64 taps = a.kernel_h * a.kernel_w, width = panel_width(t.out.channels, panel);
    alignas(64) real transposed[kLanes * kMaxTaps * kPanel];
    if (!flipped)
      for (i64 tap = 0; tap < taps; ++tap)
        pack_transposed(a.w + (panel * kPanel * taps + tap) * t.in.channels + channels.begin, taps * t.in.channels,
                        channels.size(), width, transposed + tap * kPanel, taps * kPanel);
    for (i64 channel = channels.begin; channel < channels.end; ++channel) {
      const i64 step = flipped ? -t.out.channels : kPanel;
      const Array first = flipped ? a.w + ((channel + 1) * taps - 1) * t.out.channels + panel * kPanel
                                  : transposed + (channel - channels.begin) * taps * kPanel;
      to_points(t.down->weights, t.across->weights, {first, a.kernel_w * step, step}, {0, a.kernel_h}, {0, a.kernel_w},
                width,
                weight_layout.patch(to + (channel - first_channel) * panel_stride(width), t.across->weights.out));
    }
  }

  void multiply_points(i64 tiles, i64 panel, Range channels, const real* input, const real* weight,
                       Prefetcher& ahead) const {
    PanelProduct product{tiles,
                         panel_stride(panel_width(t.out.channels, panel)),
                         channels.size(),
                         nullptr,
                         Offsets::every(input_layout.row_step),
                         Offsets::every(1),
                         nullptr,
                         nullptr,
                         Offsets::every(output_layout.row_step)};
    real* output = outputs.mine();
    if (a.prepared) ahead.lines_per_step = lines_to_keep_up(tiles);
    t.for_each_point([&](i64 point, i64 weight_point, bool is_new_weight) {
      product.a = input + point * input_layout.point_step + channels.begin;
      product.b = weight + weight_point * weight_layout.point_step;
      product.c = output + point * output_layout.point_step;
      product.addend = channels.begin ? product.c : Array();
      if (!shares_weights)
        ahead.want(0, product.a + input_layout.point_step, channels.size(), tiles, input_layout.row_step);
      if (depth == t.in.channels && is_new_weight)
        ahead.want(shares_weights ? 0 : 1, product.b + weight_layout.point_step, weight_layout.point_step);
      multiply(product, ahead);
    });
  }

  void write_outputs(Range tiles, i64 panel) const {
    t.write_outputs(tiles, panel * kPanel, panel_width(t.out.channels, panel), outputs.mine(), output_layout,
                    {a.addend, flipped ? nullptr : a.bias, a.activation});
  }

  const ConvArgs& a;
  const Tiling t;
  const i64 threads;
  const bool flipped;
  const i64 panels;
  Workspace workspace;
  bool shares_weights;
  i64 block, depth;  // tiles, and input channels, taken at once
  PointMatrices input_layout, weight_layout, output_layout;
  Copies<real> inputs, weights, outputs;
};

}  // namespace

std::optional<WinogradTile> choose_winograd_tile(const ConvArgs& a, Direction direction, double cost_to_beat) {
  if (a.dilation_h != 1 || a.dilation_w != 1) return {};
  std::optional<WinogradTile> best;
  for (const Axis& down : axis_choices(a.kernel_h, a.stride_h, a.pad_h, direction == kBackwardData))
    for (const Axis& across : axis_choices(a.kernel_w, a.stride_w, a.pad_w, direction == kBackwardData)) {
      const Tiling tiling(a, direction, down, across);
      const double cost = tiling.weight_points > kMostWeightPoints ? kNever : tiling.cost(a.prepared);
      if (cost < cost_to_beat) cost_to_beat = cost, best = WinogradTile{&down, &across};
    }
  return best;
}

i64 winograd_convolution(const ConvArgs& args, const Request& request, WinogradTile tile) {
  i64 bytes = 0;
  for (i64 group = 0; group < (request.run ? args.groups : 1); ++group) {
    const ConvArgs a = at_group(args, request.direction, group);
    const Tiling tiling(a, request.direction, *tile.down, *tile.across);
    bytes = request.direction == kBackwardWeights ? winograd_backward_weights(a, request, tiling)
                                                  : serve_or_prepare(Convolve(a, request, tiling, group), request);
  }
  return bytes;
}

}  // namespace products
