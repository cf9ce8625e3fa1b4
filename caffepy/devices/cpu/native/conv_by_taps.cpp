// Forward and backward-data with stride 1, one tap after another, each over only the pixels for which it lies inside
// the image. That pays where a dilated kernel lies mostly in the padding.
#include <numeric>

#include "conv_tiling.h"

namespace products {
namespace {

constexpr i64 kBlockDepth = 512, kBlockColumns = 2 * kPanel;  // of packed weights, which stay in the L2 cache

// Along one axis, target i takes a tap from source i + shift, for each i in `targets`.
struct Overlap {
  i64 shift;
  Range targets;
};

struct Sides {
  Sides(const ConvArgs& args, Direction direction)
      : a(args), flipped(direction == kBackwardData), source{a.x, a.h, a.w_, a.c, a.c},
        target{a.y, a.out_h, a.out_w, a.k, a.k} {
    if (flipped) std::swap(source, target);
  }

  Overlap down(i64 tap) const { return overlap(tap * a.dilation_h - a.pad_h, source.height, target.height); }
  Overlap across(i64 tap) const { return overlap(tap * a.dilation_w - a.pad_w, source.width, target.width); }

  Overlap overlap(i64 forward_shift, i64 sources, i64 targets) const {
    const i64 shift = flipped ? -forward_shift : forward_shift;
    return {shift, {std::clamp<i64>(-shift, 0, targets), std::clamp<i64>(sources - shift, 0, targets)}};
  }

  const ConvArgs& a;
  const bool flipped;
  Images source, target;
};

// A task is some columns of channels in a band of the target's rows, which may span images.
class ByTaps : Sides {
 public:
  ByTaps(const ConvArgs& args, const Request& request)
      : Sides(args, request.direction), blocks(ceil_div(target.channels, kBlockColumns)),
        bands(std::min(request.threads / std::gcd(blocks, request.threads), a.n * target.height)),
        block_depth(even_block(source.channels, kBlockDepth)), workspace(args.workspace),
        packed(workspace.take(block_depth * kBlockColumns, request.threads)) {}

  i64 bytes() const { return workspace.bytes(); }

  void run() const {
    parallel_for(blocks * bands, [&](i64 task) {
      const Range rows = share(a.n * target.height, bands, task / blocks);
      const Range columns = block_of({0, target.channels}, kBlockColumns, task % blocks);
      const auto for_each_pixel = [&](const auto& body) {
        for (i64 pixel = rows.begin * target.width; pixel < rows.end * target.width; ++pixel)
          body(pixel * target.channels + columns.begin);
      };
      const real* bias = flipped ? nullptr : advance(a.bias, columns.begin);
      for_each_pixel([&](i64 at) { add(bias, advance(a.addend, at), columns.size(), target.data + at); });
      for (i64 tap = 0; tap < a.kernel_h * a.kernel_w; ++tap)
        for (i64 step = 0; step * block_depth < source.channels; ++step)
          add_tap(tap, rows, columns, block_of({0, source.channels}, block_depth, step));
      const Activation activation = a.activation.from(0, columns.begin);
      for_each_pixel([&](i64 at) { activation.apply_to_row(target.data, at, columns.size()); });
    });
  }

 private:
  void add_tap(i64 tap, Range rows, Range columns, Range depth) const {
    const Overlap ys = down(tap / a.kernel_w), xs = across(tap % a.kernel_w);
    if (ys.targets.size() == 0 || xs.targets.size() == 0) return;
    pack_weights(tap, columns, depth);
    const i64 pixels = xs.targets.size(), row_size = source.width * source.channels;
    Prefetcher ahead;
    for (i64 row = rows.begin; row < rows.end; ++row) {
      const i64 image = row / target.height, y = row % target.height;
      if (y < ys.targets.begin || y >= ys.targets.end) continue;
      const real* from = source.data.reals() + source.offset(image, y + ys.shift, xs.targets.begin + xs.shift);
      const Array to = target.data + target.offset(image, y, xs.targets.begin);
      ahead.want(0, from + row_size + depth.begin, depth.size(), pixels, source.channels);
      ahead.want(1, to + (target.width * target.channels + columns.begin), columns.size(), pixels, target.channels);
      for (i64 j = columns.begin; j < columns.end; j += kPanel)
        multiply({pixels, std::min(kPanel, columns.end - j), depth.size(), from + depth.begin,
                  Offsets::every(source.channels), Offsets::every(1),
                  packed.mine() + (j - columns.begin) * depth.size(), to + j, Offsets::every(target.channels), to + j},
                 ahead);
    }
  }

  void pack_weights(i64 tap, Range columns, Range depth) const {
    const i64 patch = a.kernel_h * a.kernel_w * a.c;
    const Array w = a.w + tap * a.c;
    for (i64 j = columns.begin; j < columns.end; j += kPanel) {
      const i64 width = std::min(kPanel, columns.end - j);
      real* to = packed.mine() + (j - columns.begin) * depth.size();
      if (flipped)
        pack(w + (depth.begin * patch + j), patch, depth.size(), width, to, panel_stride(width));
      else
        pack_transposed(w + (j * patch + depth.begin), patch, depth.size(), width, to, panel_stride(width));
    }
  }

  const i64 blocks, bands, block_depth;
  Workspace workspace;
  Copies<real> packed;
};

}  // namespace

double cost_by_taps(const ConvArgs& a, Direction direction) {
  const bool is_dilated = a.stride_h * a.stride_w == 1 && a.dilation_h * a.dilation_w > 1;
  // The sums wait in the target from tap to tap, which bfloat16 would round.
  if (!is_dilated || a.groups > 1 || direction == kBackwardWeights || a.y.is_bfloat16()) return kNever;
  const Sides sides(a, direction);
  double rows = 0, pixels = 0;
  for (i64 tap = 0; tap < a.kernel_h; ++tap) rows += sides.down(tap).targets.size();
  for (i64 tap = 0; tap < a.kernel_w; ++tap) pixels += sides.across(tap).targets.size() + 2;  // short runs are slow
  return a.n * rows * pixels * (sides.source.channels + 16) * ceil_div(sides.target.channels, kLanes);
}

i64 convolution_by_taps(const ConvArgs& args, const Request& request) {
  return request.preparing ? 0 : serve(ByTaps(args, request), request);
}

}  // namespace products
