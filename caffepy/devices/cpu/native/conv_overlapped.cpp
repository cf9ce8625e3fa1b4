#include "conv_overlapped.h"

#include "conv_tiling.h"
#include "conv_toom_cook.h"

namespace products {
namespace {

constexpr int kFewestPoints = 4, kMostPoints = 8;

// The transpose of toom_cook::Project.
template <int kPoints>
ALWAYS_INLINE void transposed_projection(const Vector* v, Vector* d) {
  constexpr auto& basis = toom_cook::kBasis<kPoints>;
  constexpr int kPairs = basis.kPairs;
  UNROLL for (int i = 0; i <= kPairs; ++i) {
    d[2 * i] = basis.vanishing[kPairs][i] * v[0];
    if (basis.kHasInfinity) d[2 * i + 1] = basis.vanishing[kPairs][i] * v[kPoints - 1];
    else if (i < kPairs) d[2 * i + 1] = Vector{};
  }
  UNROLL for (int pair = 0; pair < kPairs; ++pair) {
    const Vector even = v[2 * pair + 1] + v[2 * pair + 2];
    const Vector odd = basis.powers[pair][1] * (v[2 * pair + 1] - v[2 * pair + 2]);
    UNROLL for (int i = 0; i < kPairs; ++i) {
      d[2 * i + 2] += basis.vanishing[pair][i] * even;
      d[2 * i + 1] += basis.vanishing[pair][i] * odd;
    }
  }
}

// Takes each of `lines` runs of kPoints vectors from the points to pixels, and stores or adds them.
template <int kPoints>
void interpolate(Patch from, Patch to, i64 lines, bool adds) {
  for (i64 line = 0; line < lines; ++line) {
    Vector in[kPoints], out[kPoints];
    const real* source = from.data.reals() + line * from.row_step;
    real* target = to.data.reals() + line * to.row_step;
    UNROLL for (int i = 0; i < kPoints; ++i) in[i] = load(source + i * from.column_step);
    transposed_projection<kPoints>(in, out);
    UNROLL for (int i = 0; i < kPoints; ++i, target += to.column_step)
      store(target, adds ? out[i] + load(target) : out[i]);
  }
}

constexpr decltype(&interpolate<kFewestPoints>) kInterpolations[] = {interpolate<4>, interpolate<5>, interpolate<6>,
                                                                     interpolate<7>, interpolate<8>};

struct Choice {
  WinogradTile tile = {};
  double cost = kNever;
};

Choice choose_tile(const ConvArgs& a) {
  Choice best;
  for (const Axis& down : axis_choices(a.kernel_h, 1, a.pad_h, false))
    for (const Axis& across : axis_choices(a.kernel_w, 1, a.pad_w, false)) {
      Tiling t(a, kForward, down, across);
      std::swap(t.in.channels, t.out.channels);
      const bool is_small = t.rows * t.columns <= kRowUnit && t.weight_count() <= kCachedWeights;
      const double cost = 1.25 * t.cost(false);  // for adding up the overlaps
      if (is_small && std::max(down.points(), across.points()) <= kMostPoints && cost < best.cost)
        best = {{&down, &across}, cost};
    }
  return best;
}

// A task is a few whole images, so that no two threads add into one.
class Overlapped {
 public:
  Overlapped(const ConvArgs& args, const Request& request, WinogradTile tile)
      : a(args), t(a, kForward, *tile.down, *tile.across), image_tiles(t.rows * t.columns),
        images(even_block(ceil_div(a.n, request.threads), kRowUnit / image_tiles)), panels(panel_count(a.c)),
        sum_height(t.rows * t.down->advance + a.kernel_h - 1),
        sum_width(t.columns * t.across->advance + a.kernel_w - 1),
        weight_layout(t.points, a.k, std::min(kPanel, a.c)),
        gradient_layout(PointMatrices::interleaved(t.points, images * image_tiles, a.k)),
        product_layout(t.points, images * image_tiles, std::min(kPanel, a.c)), workspace(args.workspace),
        weights(workspace.take(weight_layout.size, panels)),
        gradients(workspace.take(gradient_layout.size, request.threads)),
        products(workspace.take(product_layout.size, request.threads)),
        sums(workspace.take(sum_height * sum_width * kLanes, request.threads)) {}

  i64 bytes() const { return workspace.bytes(); }

  void run() const {
    parallel_for(panels * a.k, [&](i64 task) { transform_weights(task / a.k, task % a.k); });
    parallel_for(ceil_div(a.n, images), [&](i64 task) { spread(block_of({0, a.n}, images, task)); });
  }

 private:
  void transform_weights(i64 panel, i64 filter) const {
    const i64 width = panel_width(a.c, panel), row_step = a.kernel_w * a.c;
    const Patch taps{a.w + (filter * a.kernel_h * row_step + panel * kPanel), row_step, a.c};
    to_points(t.down->weights, t.across->weights, taps, {0, a.kernel_h}, {0, a.kernel_w}, width,
              weight_layout.patch(weights[panel] + filter * panel_stride(width), t.across->points()));
  }

  void spread(Range own) const {
    const Range tiles{own.begin * image_tiles, own.end * image_tiles};
    real *gradient = gradients.mine(), *product = products.mine();
    for (i64 j = 0; j < a.k; j += kPanel)
      t.transform_gradients(tiles, j, std::min(kPanel, a.k - j), gradient + j, gradient_layout);
    Prefetcher ahead;
    want(ahead, 0, a.x, t.input_span(tiles));
    for (i64 panel = 0; panel < panels; ++panel) {
      const i64 width = panel_width(a.c, panel);
      for (i64 point = 0; point < t.points; ++point)
        multiply({tiles.size(), panel_stride(width), a.k, gradient + point * gradient_layout.point_step,
                  Offsets::every(gradient_layout.row_step), Offsets::every(1),
                  weights[panel] + point * weight_layout.point_step, product + point * product_layout.point_step,
                  Offsets::every(product_layout.row_step)},
                 ahead);
      for (i64 image = 0; image < own.size(); ++image)
        for (i64 c = 0; c < width; c += kLanes) {
          add_up_tiles(product + image * image_tiles * product_layout.row_step + c);
          write_sums(own.begin + image, panel * kPanel + c);
        }
    }
  }

  // One vector of channels of one image, with its padding.
  void add_up_tiles(real* product) const {
    real* sum = sums.mine();
    std::fill_n(sum, sum_height * sum_width * kLanes, 0);
    alignas(64) real buffer[kMostPoints * kMostPoints * kLanes];
    const Patch halfway{buffer, kMostPoints * kLanes, kLanes};
    const i64 height = t.down->points(), width = t.across->points();
    for (i64 row = 0; row < t.rows; ++row)
      for (i64 column = 0; column < t.columns; ++column, product += product_layout.row_step) {
        real* corner = sum + (row * t.down->advance * sum_width + column * t.across->advance) * kLanes;
        kInterpolations[width - kFewestPoints](product_layout.patch(product, width), halfway, height, false);
        const Patch columns{corner, kLanes, sum_width * kLanes};
        kInterpolations[height - kFewestPoints](halfway.transposed(), columns, width, true);
      }
  }

  void write_sums(i64 image, i64 channel) const {
    const real* sum = sums.mine() + (a.pad_h * sum_width + a.pad_w) * kLanes;
    const i64 lanes = std::min(kLanes, a.c - channel);
    for (i64 y = 0; y < a.h; ++y)
      for (i64 x = 0; x < a.w_; ++x) {
        const i64 at = t.in.offset(image, y, x) + channel;
        const Vector value = load(sum + (y * sum_width + x) * kLanes);
        store(a.x + at, a.addend ? value + load(a.addend + at, lanes) : value, lanes);
      }
  }

  const ConvArgs& a;
  const Tiling t;
  const i64 image_tiles, images, panels, sum_height, sum_width;
  const PointMatrices weight_layout, gradient_layout, product_layout;
  Workspace workspace;
  Copies<real> weights, gradients, products, sums;
};

}  // namespace

double overlapped_cost(const ConvArgs& a, Direction direction) {
  const bool is_plain = a.stride_h * a.stride_w * a.dilation_h * a.dilation_w * a.groups == 1;
  return direction == kBackwardData && is_plain ? choose_tile(a).cost : kNever;
}

i64 overlapped_convolution(const ConvArgs& args, const Request& request) {
  return serve(Overlapped(args, request, choose_tile(args).tile), request);
}

}  // namespace products
