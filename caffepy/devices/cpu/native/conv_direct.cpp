// Any convolution, as products whose left operand is read straight from a zero-padded window of the input.
//
// The element under tap t of output pixel i lies at window[pixel_offsets[i] + tap_offsets[t]]. Forward sums over
// taps, backward-weights over pixels, and backward-data adds into the window.
#include "conv.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

constexpr i64 kWindowElements = 256 * 1024 / sizeof(real);  // stays in the L2 cache
constexpr i64 kMinPixels = 96;                              // in a window, to repay reading the weights
constexpr i64 kMaxPixels = 1024;
constexpr i64 kBlockDepth = 512;
constexpr i64 kManyWeights = 1 << 20;

// The same output rows of one or more images.
struct Band {
  Range images, rows;
};

// Cuts the output into bands, and moves each band's window to and from the input.
class Windows {
 public:
  Windows(const ConvArgs& args, const Request& request, Workspace& workspace)
      : a(args), channels(a.c / a.groups), filters(a.k / a.groups), patch(a.kernel_h * a.kernel_w * channels),
        reach((a.kernel_h - 1) * a.dilation_h + 1), row_size((a.w_ + 2 * a.pad_w) * channels) {
    const i64 all_rows = a.n * a.out_h;
    i64 rows = std::min(kWindowElements / (row_size * a.stride_h), kMaxPixels / a.out_w);
    rows = std::min(rows, all_rows / (4 * request.threads));
    rows = std::max(rows, std::min(ceil_div(kMinPixels, a.out_w), ceil_div(all_rows, request.threads)));
    // Backward-data also recomputes the rows above a band that reach into it, so its bands are a few of those tall.
    const i64 rows_above = request.direction == kBackwardData ? (reach - 1) / a.stride_h : 0;
    rows = std::max(rows, std::min({4 * rows_above, a.out_h, ceil_div(all_rows, request.threads)}));
    band_rows = even_block(a.out_h, rows);
    band_images = even_block(a.n, rows / a.out_h);
    bands_per_image = ceil_div(a.out_h, band_rows);
    halo = bands_per_image > 1 ? rows_above : 0;
    image_size = input_rows(band_rows + halo) * row_size;
    windows = workspace.take(band_images * image_size, request.threads);
    pixel_offsets = workspace.take<i64>(max_pixels());
    tap_offsets = workspace.take<i64>(patch);
  }

  i64 count() const { return ceil_div(a.n, band_images) * bands_per_image; }
  i64 max_pixels() const { return band_images * (band_rows + halo) * a.out_w; }

  Band band(i64 index) const {
    const i64 image = index / bands_per_image * band_images, row = index % bands_per_image * band_rows;
    return {{image, std::min(a.n, image + band_images)},
            {std::max<i64>(0, row - halo), std::min(a.out_h, row + band_rows)}};
  }

  i64 pixels(const Band& band) const { return band.images.size() * band.rows.size() * a.out_w; }
  i64 first_output(const Band& band) const { return (band.images.begin * a.out_h + band.rows.begin) * a.out_w * a.k; }

  // Asks for the rows of x and y that a band covers, if there is such a band.
  void want(Prefetcher& ahead, i64 index, Direction direction) const {
    if (index >= count()) return;
    const Band next = band(index);
    const i64 top = std::max<i64>(0, next.rows.begin * a.stride_h - a.pad_h);
    const i64 rows = (next.images.size() - 1) * a.h + std::min(a.h - top, input_rows(next.rows.size()));
    const i64 x = input_row(next.images.begin, top, 0), x_size = rows * a.w_ * a.c;
    const i64 y = first_output(next), y_size = pixels(next) * a.k;
    ahead.want(1, a.x + x, x_size);
    ahead.want(2, a.y + y, y_size);
    if (direction == kForward && a.addend != a.y) ahead.want(3, advance(a.addend, y), y_size);
    if (direction == kBackwardData && a.addend != a.x) ahead.want(3, advance(a.addend, x), x_size);
  }

  void list_offsets() const {
    i64* pixel = pixel_offsets;
    for (i64 image = 0; image < band_images; ++image)
      for (i64 row = 0; row < band_rows + halo; ++row)
        for (i64 column = 0; column < a.out_w; ++column)
          *pixel++ = image * image_size + row * a.stride_h * row_size + column * a.stride_w * channels;
    i64* tap = tap_offsets;
    for (i64 row = 0; row < a.kernel_h; ++row)
      for (i64 column = 0; column < a.kernel_w; ++column)
        for (i64 channel = 0; channel < channels; ++channel)
          *tap++ = row * a.dilation_h * row_size + column * a.dilation_w * channels + channel;
  }

  // Fills this thread's window with one group's channels.
  const real* gather(const Band& band, i64 group) const {
    const i64 margin = a.pad_w * channels;
    for (i64 image = 0; image < band.images.size(); ++image)
      for (i64 row = 0; row < input_rows(band.rows.size()); ++row) {
        if (row % a.stride_h >= reach) continue;  // under no tap
        real* to = windows.mine() + image * image_size + row * row_size;
        const i64 y = band.rows.begin * a.stride_h - a.pad_h + row;
        if (y < 0 || y >= a.h) {
          std::fill_n(to, row_size, 0);
          continue;
        }
        const Array from = a.x + input_row(band.images.begin + image, y, group);
        std::fill_n(to, margin, 0);
        std::fill_n(to + row_size - margin, margin, 0);
        for_each_run(
            [&](i64 in_input, i64 in_window, i64 count) { add(from + in_input, nullptr, count, to + in_window); });
      }
    return windows.mine();
  }

  real* clear(const Band& band) const {
    std::fill_n(windows.mine(), band.images.size() * image_size, 0);
    return windows.mine();
  }

  // Writes the input rows that belong to band `index`: those from its first own row up to the next band's.
  void scatter(i64 index, i64 group) const {
    const Band from = band(index);
    const i64 own = index % bands_per_image * band_rows, top = from.rows.begin * a.stride_h - a.pad_h;
    const i64 begin = std::max<i64>(0, own * a.stride_h - a.pad_h);
    const i64 end = from.rows.end == a.out_h ? a.h : std::min(a.h, from.rows.end * a.stride_h - a.pad_h);
    for (i64 image = 0; image < from.images.size(); ++image)
      for (i64 y = begin; y < end; ++y) {
        const bool reached = y - top < input_rows(from.rows.size());
        const real* row = reached ? windows.mine() + image * image_size + (y - top) * row_size : nullptr;
        const i64 at = input_row(from.images.begin + image, y, group);
        for_each_run([&](i64 in_input, i64 in_window, i64 count) {
          add(advance(row, in_window), advance(a.addend, at + in_input), count, a.x + at + in_input);
        });
      }
  }

  const ConvArgs& a;
  const i64 channels, filters, patch;  // of one group
  i64 *pixel_offsets, *tap_offsets;

 private:
  i64 input_rows(i64 output_rows) const { return (output_rows - 1) * a.stride_h + reach; }
  i64 input_row(i64 image, i64 y, i64 group) const { return (image * a.h + y) * a.w_ * a.c + group * channels; }

  // The runs of a row that are contiguous in both the input and the window.
  template <class Body>
  void for_each_run(const Body& body) const {
    if (a.groups == 1) return body(0, a.pad_w * channels, a.w_ * channels);
    for (i64 x = 0; x < a.w_; ++x) body(x * a.c, (x + a.pad_w) * channels, channels);
  }

  const i64 reach, row_size;
  i64 band_rows, band_images, bands_per_image, halo, image_size;
  Copies<real> windows;
};

class Direct {
 public:
  i64 bytes() const { return workspace.bytes(); }

 protected:
  Direct(const ConvArgs& args, const Request& request)
      : a(args), workspace(args.workspace), windows(args, request, workspace), filters(windows.filters),
        patch(windows.patch) {}

  const ConvArgs& a;
  Workspace workspace;
  Windows windows;
  const i64 filters, patch;
};

class Forward : public Direct {
 public:
  Forward(const ConvArgs& args, const Request& request)
      : Direct(args, request), threads(request.threads), group_size(panel_stride(filters) * patch),
        weights(a.prepared ? a.prepared : workspace.take(a.groups * group_size)),
        unfinished(workspace.take(keeps_unfinished() ? windows.max_pixels() * kPanel : 0, request.threads)) {}

  PreparedLayout prepared_layout() const {
    if (a.n * a.out_h * a.out_w > kMostRowsToPrepare * threads) return {};
    return {a.groups * group_size * i64(sizeof(real))};
  }

  void prepare() const {
    const i64 panels = ceil_div(filters, kPanel);
    parallel_for(a.groups * panels, [&](i64 task) {
      const i64 group = task / panels, j = task % panels * kPanel, width = std::min(kPanel, filters - j);
      pack_transposed(a.w + (group * filters + j) * patch, patch, patch, width,
                      weights + group * group_size + j * patch, panel_stride(width));
    });
  }

  void run() const {
    windows.list_offsets();
    if (!a.prepared) prepare();
    parallel_for(windows.count() * a.groups, [&](i64 task) { convolve(task / a.groups, task % a.groups); });
  }

 private:
  bool keeps_unfinished() const { return a.y.is_bfloat16() && patch > kBlockDepth; }

  void convolve(i64 index, i64 group) const {
    const Band band = windows.band(index);
    Prefetcher ahead;
    if (group == 0) windows.want(ahead, index + 1, kForward);
    const real* window = windows.gather(band, group);
    const i64 block = even_block(patch, kBlockDepth);
    for (i64 j = 0; j < filters; j += kPanel) {
      const i64 width = std::min(kPanel, filters - j), ldb = panel_stride(width);
      const i64 filter = group * filters + j, at = windows.first_output(band) + filter;
      for (i64 p = 0; p < patch; p += block) {
        const i64 depth = std::min(block, patch - p);
        const real* b = weights + group * group_size + j * patch + p * ldb;
        if (a.groups * group_size > kWindowElements) ahead.want(0, b + depth * ldb, block * ldb);
        const PanelProduct product{windows.pixels(band), width, depth, window, Offsets::listed(windows.pixel_offsets),
                                   Offsets::listed(windows.tap_offsets + p), b, a.y + at, Offsets::every(a.k),
                                   advance(a.addend, at), advance(a.bias, filter), 1, a.activation.from(at, filter)};
        real* sums = keeps_unfinished() ? unfinished.mine() : nullptr;
        multiply(as_block_of_sum(product, p == 0, p + block >= patch, sums), ahead);
      }
    }
  }

  const i64 threads, group_size;
  real* weights;            // for each group, panels of [patch][filters]
  Copies<real> unfinished;  // a panel of y
};

class BackwardData : public Direct {
 public:
  BackwardData(const ConvArgs& args, const Request& request)
      : Direct(args, request), run_length(windows.channels * (a.dilation_w == 1 ? a.kernel_w : 1)),
        runs(patch / run_length), weights(workspace.take(panel_stride(run_length) * filters, a.groups * runs)),
        widened(workspace.take(a.y.is_bfloat16() ? windows.max_pixels() * panel_stride(filters) : 0, request.threads)) {
  }

  void run() const {
    windows.list_offsets();
    parallel_for(a.groups * runs, [&](i64 task) {
      const Array from = a.w + task / runs * filters * patch + task % runs * run_length;
      for (i64 j = 0; j < run_length; j += kPanel) {
        const i64 width = std::min(kPanel, run_length - j);
        pack(from + j, patch, filters, width, weights[task] + j * filters, panel_stride(width));
      }
    });
    parallel_for(windows.count() * a.groups, [&](i64 task) { spread(task / a.groups, task % a.groups); });
  }

 private:
  void spread(i64 index, i64 group) const {
    const Band band = windows.band(index);
    Prefetcher ahead;
    if (group == 0) windows.want(ahead, index + 1, kBackwardData);
    real* window = windows.clear(band);
    const Array y = a.y + windows.first_output(band) + group * filters;
    const real* gradients = y.is_bfloat16() ? widened.mine() : y.reals();
    const i64 pixel_step = y.is_bfloat16() ? panel_stride(filters) : a.k;
    if (y.is_bfloat16()) pack(y, a.k, windows.pixels(band), filters, widened.mine(), pixel_step);
    for (i64 run = 0; run < runs; ++run)
      for (i64 j = 0; j < run_length; j += kPanel) {
        const i64 width = std::min(kPanel, run_length - j);
        real* to = window + windows.tap_offsets[run * run_length + j];
        const real* b = weights[group * runs + run] + j * filters;
        if (weight_count(a) > kWindowElements) ahead.want(0, b + panel_stride(width) * filters, kPanel * filters);
        multiply({windows.pixels(band), width, filters, gradients, Offsets::every(pixel_step), Offsets::every(1), b,
                  to, Offsets::listed(windows.pixel_offsets), to},
                 ahead);
      }
    windows.scatter(index, group);
  }

  const i64 run_length, runs;  // a patch is made of runs that are contiguous in the window
  Copies<real> weights;        // for each group and run, panels of [filters][run_length]
  Copies<real> widened;        // a band of y, if that is bfloat16
};

// Threads divide the filters where there are enough of them, and otherwise the bands, whose sums are then added.
class BackwardWeights : public Direct {
 public:
  BackwardWeights(const ConvArgs& args, const Request& request)
      : Direct(args, request), panels(ceil_div(filters, kPanel)) {
    slices = std::clamp<i64>(a.groups * filters / (2 * kPanel), 1, request.threads);
    // Each part has its own copy of the weights, so with many weights a few idle threads are the lesser cost.
    const i64 may_idle = a.k * patch > kManyWeights ? request.threads / 8 : 0;
    while (request.threads % slices > may_idle) --slices;
    parts = std::min(request.threads / slices, windows.count());
    sums = workspace.take(panel_stride(filters) * patch, parts * a.groups);
    gradients = workspace.take(std::min(windows.max_pixels(), kBlockDepth) * kPanel, request.threads);
  }

  void run() const {
    windows.list_offsets();
    parallel_for(parts * slices, [&](i64 task) { sum_part(task / slices, task % slices); });
    parallel_for(a.groups * panels, [&](i64 task) {
      const i64 group = task / panels, j = task % panels * kPanel, width = std::min(kPanel, filters - j);
      const i64 at = (group * filters + j) * patch;
      real* total = sums[group] + j * patch;
      for (i64 part = 1; part < parts; ++part)
        add(sums[part * a.groups + group] + j * patch, total, patch * panel_stride(width), total);
      unpack_transposed(total, panel_stride(width), width, patch, a.w + at, patch, advance(a.addend, at), nullptr);
    });
  }

 private:
  void sum_part(i64 part, i64 slice) const {
    const Range bands = share(windows.count(), parts, part), own = share(a.groups * panels, slices, slice);
    for (i64 index = bands.begin; index < bands.end; ++index) {
      const Band band = windows.band(index);
      Prefetcher ahead;
      windows.want(ahead, index + 1, kBackwardWeights);
      const real* window = nullptr;
      for (i64 panel = own.begin; panel < own.end; ++panel) {
        const i64 group = panel / panels, j = panel % panels * kPanel;
        if (!window || j == 0) window = windows.gather(band, group);
        sum_panel(band, window, group * filters + j, std::min(kPanel, filters - j),
                  sums[part * a.groups + group] + j * patch, index == bands.begin, ahead);
      }
    }
  }

  void sum_panel(const Band& band, const real* window, i64 filter, i64 width, real* sum, bool first,
                 Prefetcher& ahead) const {
    const i64 pixels = windows.pixels(band), block = even_block(pixels, kBlockDepth), ldb = panel_stride(width);
    for (i64 p = 0; p < pixels; p += block) {
      const i64 depth = std::min(block, pixels - p);
      pack(a.y + windows.first_output(band) + p * a.k + filter, a.k, depth, width, gradients.mine(), ldb);
      multiply(
          {patch, ldb, depth, window, Offsets::listed(windows.tap_offsets), Offsets::listed(windows.pixel_offsets + p),
           gradients.mine(), sum, Offsets::every(ldb), first && p == 0 ? nullptr : sum},
          ahead);
    }
  }

  const i64 panels;
  i64 slices, parts;
  Copies<real> sums;       // for each part and group, panels of [patch][filters]
  Copies<real> gradients;  // a packed panel of y
};

}  // namespace

i64 direct_convolution(const ConvArgs& args, const Request& request) {
  switch (request.direction) {
    case kForward: return serve_or_prepare(Forward(args, request), request);
    case kBackwardData: return serve(BackwardData(args, request), request);
    default: return serve(BackwardWeights(args, request), request);
  }
}

}  // namespace products
