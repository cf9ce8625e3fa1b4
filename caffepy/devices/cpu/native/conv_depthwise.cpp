// Convolution with one filter for each channel. Vectors run along the channels, and a strip of neighbouring
// pixels shares the weights and the inputs that are loaded.
#include "conv.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

constexpr i64 kLongestStrip = 4;

// Along one axis, tap t of an output multiplies source `first + t * step` by weight `first_weight + t * weight_step`.
struct Taps {
  i64 count, first, step, first_weight, weight_step;
};

// One axis, as seen from the target: y, or x for backward-data.
struct Reach {
  i64 size, source_size, kernel, stride, pad, dilation;
  bool backward;

  // Outputs this far apart use the same weights, on sources `advance` apart.
  i64 period() const { return backward ? stride : 1; }
  i64 advance() const { return backward ? 1 : stride; }

  // Those that fall inside the source, in its order.
  Taps taps(i64 at) const {
    Taps taps{0, 0, 1, 0, 0};
    for (i64 i = 0; i < kernel; ++i) {
      const i64 tap = backward ? kernel - 1 - i : i;
      const i64 spread = backward ? at + pad - tap * dilation : at * stride - pad + tap * dilation;
      const i64 source = spread / period();
      if (spread < 0 || spread % period() || source >= source_size) continue;
      if (taps.count == 0) taps.first = source, taps.first_weight = tap;
      if (taps.count == 1) taps.step = source - taps.first, taps.weight_step = tap - taps.first_weight;
      ++taps.count;
    }
    return taps;
  }
};

// One row of the target. Steps are in elements.
struct Row {
  Array source;  // the first row under a tap
  Array target, addend;
  real* weights;
  const real* bias;
  Activation activation;
  i64 channels, weight_stride, taps_down, source_row_step, weight_row_step;
  i64 source_advance, target_advance;  // from one output of a strip to the next
  i64 source_ahead, target_ahead;      // to what the next rows will need
  bool sums_weights;
};

// Outputs of a row, one period apart, with the same taps.
struct Strip {
  void (*run)(const Row&, const Strip&);
  i64 first;
  Taps taps;
};

// kTaps adjacent taps on sources kAdvance apart, so that outputs share loads. With kTaps = 0, any taps.
template <class Element, int kLength, int kTaps, int kAdvance>
struct StripKernel {
  // body(weight, the source under it for each output)
  template <class Body>
  static ALWAYS_INLINE void for_each_tap(const Row& row, const Taps& taps, i64 c, i64 lanes, const Body& body) {
    const Element* source = row.source.as<Element>() + taps.first * row.channels + c;
    real* weight = row.weights + taps.first_weight * row.weight_stride + c;
    const i64 weight_step = taps.weight_step * row.weight_stride;
    for (i64 down = 1; down <= row.taps_down; ++down, source += row.source_row_step, weight += row.weight_row_step) {
      if (down + (kAdvance == 2) >= row.taps_down) {
        UNROLL for (int i = 0; i < kLength * kAdvance; ++i) prefetch(source + row.source_ahead + i * row.channels);
      }
      Vector under[kLength];
      if constexpr (kTaps == 0) {
        for (i64 tap = 0; tap < taps.count; ++tap) {
          UNROLL for (int i = 0; i < kLength; ++i)
            under[i] = load(source + tap * taps.step * row.channels + i * row.source_advance, lanes);
          body(weight + tap * weight_step, under);
        }
      } else {
        Vector all[(kLength - 1) * kAdvance + kTaps];
        UNROLL for (int i = 0; i < (kLength - 1) * kAdvance + kTaps; ++i)
          all[i] = load(source + i * row.channels, lanes);
        UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          UNROLL for (int i = 0; i < kLength; ++i) under[i] = all[i * kAdvance + tap];
          body(weight + tap * weight_step, under);
        }
      }
    }
  }

  static ALWAYS_INLINE void convolve(const Row& row, const Strip& strip, i64 c, i64 lanes) {
    Vector sums[kLength];
    UNROLL for (int i = 0; i < kLength; ++i) sums[i] = row.bias ? load(row.bias + c, lanes) : Vector{};
    for_each_tap(row, strip.taps, c, lanes, [&](const real* weight, const Vector* under) {
      UNROLL for (int i = 0; i < kLength; ++i) sums[i] += load(weight) * under[i];
    });
    UNROLL for (int i = 0; i < kLength; ++i) {
      const i64 at = strip.first * row.channels + i * row.target_advance + c;
      prefetch(row.target.as<Element>() + at + row.target_ahead);
      if (row.addend) sums[i] += load(row.addend.as<Element>() + at, lanes);
      if (row.activation.is_on) sums[i] = row.activation.apply(sums[i], row.activation.slope(c, lanes), at, lanes);
      store(row.target.as<Element>() + at, sums[i], lanes);
    }
  }

  static ALWAYS_INLINE void sum_weights(const Row& row, const Strip& strip, i64 c, i64 lanes) {
    Vector gradients[kLength];
    UNROLL for (int i = 0; i < kLength; ++i) {
      const Element* gradient = row.target.as<Element>() + (strip.first + i) * row.channels + c;
      prefetch(gradient + row.target_ahead);
      gradients[i] = load(gradient, lanes);
    }
    for_each_tap(row, strip.taps, c, lanes, [&](real* weight, const Vector* under) {
      Vector sum = load(weight);
      UNROLL for (int i = 0; i < kLength; ++i) sum += gradients[i] * under[i];
      store(weight, sum);
    });
  }

  static void run(const Row& row, const Strip& strip) {
    const i64 whole = row.channels / kLanes * kLanes, rest = row.channels - whole;
    if (row.sums_weights) {
      for (i64 c = 0; c < whole; c += kLanes) sum_weights(row, strip, c, kLanes);
      if (rest) sum_weights(row, strip, whole, rest);
    } else {
      for (i64 c = 0; c < whole; c += kLanes) convolve(row, strip, c, kLanes);
      if (rest) convolve(row, strip, whole, rest);
    }
  }
};

template <int kLength>
auto strip_kernel(Array images, const Taps& taps, i64 advance) {
  return images.typed([&](auto* first) {
    using Element = std::remove_pointer_t<decltype(first)>;
    if (taps.step == 1 && taps.count == 3 && advance == 1) return StripKernel<Element, kLength, 3, 1>::run;
    if (taps.step == 1 && taps.count == 3 && advance == 2) return StripKernel<Element, kLength, 3, 2>::run;
    if (taps.step == 1 && taps.count == 5 && advance == 1) return StripKernel<Element, kLength, 5, 1>::run;
    return StripKernel<Element, kLength, 0, 1>::run;
  });
}

class Depthwise {
 public:
  Depthwise(const ConvArgs& args, const Request& request)
      : a(args), direction(request.direction), workspace(args.workspace), taps(a.kernel_h * a.kernel_w),
        padded(panel_stride(a.c)),
        down{a.out_h, a.h, a.kernel_h, a.stride_h, a.pad_h, a.dilation_h, direction == kBackwardData},
        across{a.out_w, a.w_, a.kernel_w, a.stride_w, a.pad_w, a.dilation_w, direction == kBackwardData}, source(a.x),
        target(a.y) {
    if (direction == kBackwardData) {
      std::swap(down.size, down.source_size);
      std::swap(across.size, across.source_size);
      std::swap(source, target);
    }
    parts = std::min(a.n * down.size, request.threads);
    weights = a.prepared ? Copies<real>{a.prepared, 0}
                         : workspace.take(taps * padded, direction == kBackwardWeights ? 2 * parts : 1);
    strips = workspace.take<Strip>(across.size + 1);
  }

  i64 bytes() const { return workspace.bytes(); }
  PreparedLayout prepared_layout() const { return {taps * padded * i64(sizeof(real))}; }
  void prepare() const { pack_transposed(a.w, taps, taps, a.c, weights[0], padded); }

  void run() const {
    list_strips();
    if (direction == kBackwardWeights) return sum_weights();
    if (!a.prepared) prepare();
    parallel_for(parts, [&](i64 part) { run_rows(share(a.n * down.size, parts, part), weights[0]); });
  }

 private:
  void list_strips() const {
    Strip* next = strips;
    for (i64 phase = 0; phase < across.period(); ++phase)
      for (i64 x = phase; x < across.size;) {
        const Taps taps = across.taps(x);
        const auto reaches = [&](i64 length) {
          const i64 last = x + (length - 1) * across.period();
          return last < across.size && taps.count > 0 && across.taps(last).count == taps.count &&
                 across.taps(last).first_weight == taps.first_weight;
        };
        const i64 length = reaches(kLongestStrip) ? kLongestStrip : reaches(2) ? 2 : 1;
        const auto choose_kernel = length == 1   ? strip_kernel<1>
                                   : length == 2 ? strip_kernel<2>
                                                 : strip_kernel<kLongestStrip>;
        *next++ = {choose_kernel(source, taps, across.advance()), x, taps};
        x += length * across.period();
      }
    next->run = nullptr;
  }

  void run_rows(Range rows, real* tap_weights) const {
    const i64 source_row = across.source_size * a.c, target_row = across.size * a.c;
    for (i64 index = rows.begin; index < rows.end; ++index) {
      const Taps taps = down.taps(index % down.size);
      const Row row{source + (index / down.size * down.source_size + taps.first) * source_row,
                    target + index * target_row,
                    advance(a.addend, index * target_row),
                    tap_weights + taps.first_weight * a.kernel_w * padded,
                    direction == kForward ? a.bias : nullptr,
                    a.activation.from(index * target_row, 0),
                    a.c,
                    padded,
                    taps.count,
                    taps.step * source_row,
                    taps.weight_step * a.kernel_w * padded,
                    across.advance() * a.c,
                    across.period() * a.c,
                    down.advance() * source_row,
                    target_row,
                    direction == kBackwardWeights};
      for (const Strip* strip = strips; strip->run; ++strip) strip->run(row, *strip);
    }
  }

  void sum_weights() const {
    constexpr i64 kRowsPerSum = 32;  // short sums round less
    const i64 size = taps * padded;
    parallel_for(parts, [&](i64 part) {
      const Range rows = share(a.n * down.size, parts, part);
      real *total = weights[part], *recent = weights[parts + part];
      for (i64 index = 0; index * kRowsPerSum < rows.size(); ++index) {
        std::fill_n(recent, size, 0);
        run_rows(block_of(rows, kRowsPerSum, index), recent);
        add(recent, index ? total : nullptr, size, total);
      }
    });
    for (i64 part = 1; part < parts; ++part) add(weights[part], weights[0], size, weights[0]);
    unpack_transposed(weights[0], padded, a.c, taps, a.w, taps, a.addend, nullptr);
  }

  const ConvArgs& a;
  const Direction direction;
  Workspace workspace;
  const i64 taps, padded;
  Reach down, across;
  Array source, target;
  i64 parts;
  Copies<real> weights;  // [tap][channel]; for backward-weights, each part's total and then its recent sums
  Strip* strips;         // ends with one that has no kernel
};

}  // namespace

i64 depthwise_convolution(const ConvArgs& args, const Request& request) {
  return serve_or_prepare(Depthwise(args, request), request);
}

}  // namespace products
