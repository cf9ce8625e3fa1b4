#include "conv_transforms.h"

#include "conv_toom_cook.h"

namespace products {
namespace {

using namespace toom_cook;

constexpr i64 kMaxPoints = 15;  // along one axis; the rows between two passes are an odd number of pixels apart

template <class T, bool kWhole>
ALWAYS_INLINE void expand_rows(const Pass& pass) {
  const Patch from = pass.from, to = pass.to;
  const Range rows = pass.rows, columns = pass.columns;
  const i64 channels = pass.channels;
  for (i64 row = rows.begin; row < rows.end; ++row)
    for (i64 c = 0; c < channels; c += kLanes) {
      Vector in[T::kIn], out[T::kOut];
      const i64 lanes = kWhole ? kLanes : channels - c;
      from.data.typed([&](const auto* source) INLINED {
        source += row * from.row_step + c;
        UNROLL for (int i = 0; i < T::kIn; ++i, source += from.column_step) {
          if (from.next) prefetch(source + from.next);
          in[i] = kWhole || (i >= columns.begin && i < columns.end) ? load(source, lanes) : Vector{};
        }
      });
      T::apply(in, out);
      real* target = to.data.reals() + row * to.row_step + c;
      UNROLL for (int i = 0; i < T::kOut; ++i, target += to.column_step) {
        if (to.next) prefetch(target + to.next);
        store(target, out[i]);
      }
    }
}

template <class T, bool kWhole>
ALWAYS_INLINE void reduce_rows(const Pass& pass) {
  const auto [from, to, rows, columns, channels, finish] = pass;
  const auto [addend, bias, activation] = finish ? *finish : Finish{};
  for (i64 row = rows.begin; row < rows.end; ++row)
    for (i64 c = 0; c < channels; c += kLanes) {
      Vector in[T::kIn], out[T::kOut];
      const real* source = from.data.reals() + row * from.row_step + c;
      UNROLL for (int i = 0; i < T::kIn; ++i, source += from.column_step) {
        if (from.next) prefetch(source + from.next);
        in[i] = load(source);
      }
      T::apply(in, out);
      const i64 lanes = kWhole ? kLanes : channels - c;
      if (bias) {
        UNROLL for (int i = 0; i < T::kOut; ++i) out[i] += load(bias + c, lanes);
      }
      const i64 at = row * to.row_step + c, step = to.column_step, count = kWhole ? T::kOut : columns.end;
      const i64 next = to.next;  // before C++20, a lambda may not capture `to`
      if (addend)
        addend.typed([&](const auto* terms) INLINED {
          UNROLL for (int i = 0; i < T::kOut; ++i)
            if (i < count) out[i] += load(terms + at + i * step, lanes);
        });
      if (activation.is_on) {
        const Vector slope = activation.slope(c, lanes);
        UNROLL for (int i = 0; i < T::kOut; ++i)
          if (i < count) out[i] = activation.apply(out[i], slope, at + i * step, lanes);
      }
      to.data.typed([&](auto* target) INLINED {
        UNROLL for (int i = 0; i < T::kOut; ++i) {
          if (next) prefetch(target + at + i * step + next);
          if (i < count) store(target + at + i * step, out[i], lanes);
        }
      });
    }
}

template <class T>
void expand(const Pass& pass) {
  const bool whole = pass.columns.size() == T::kIn && pass.channels % kLanes == 0;
  whole ? expand_rows<T, true>(pass) : expand_rows<T, false>(pass);
}

template <class T>
void reduce(const Pass& pass) {
  const bool whole = pass.columns.size() == T::kOut && pass.channels % kLanes == 0;
  whole ? reduce_rows<T, true>(pass) : reduce_rows<T, false>(pass);
}

template <class T>
constexpr Transform kExpand{expand<T>, T::kIn, T::kOut};
template <class T>
constexpr Transform kReduce{reduce<T>, T::kIn, T::kOut};

// F(kTile, kTaps).
template <int kTile, int kTaps, int kPoints = kTile + kTaps - 1>
constexpr Axis kDense{kTile,
                      kExpand<Project<kPoints>>,
                      kExpand<Evaluate<kTaps, kPoints, true>>,
                      kReduce<Collect<kTile, kPoints, false>>,
                      kExpand<Evaluate<kTile, kPoints, false>>,
                      kReduce<Collect<kTaps, kPoints, true>>};

// Three taps with stride 2: F(kTile, 2) for the outer taps, and kTile plain products for the middle one.
template <int kTile, int kPoints = kTile + 1>
constexpr Axis kStrided{2 * kTile,
                        kExpand<SplitInput<Project<kPoints>, kTile>>,
                        kExpand<SplitInput<Evaluate<2, kPoints, true>, 1>>,
                        kReduce<AddToOutput<Collect<kTile, kPoints, false>>>,
                        kExpand<RepeatInput<Evaluate<kTile, kPoints, false>, kTile>>,
                        kReduce<MergeOutput<Collect<2, kPoints, true>, 1>>};

// Its backward-data. The parity of the padding decides which elements of x lie under the outer taps.
template <int kTile, int kParity, int kPoints = kTile + 1>
constexpr Axis kSpreading{kTile,
                          kExpand<RepeatInput<Project<kPoints>, kTile, 1 - kParity>>,
                          kStrided<kTile>.weights,
                          kReduce<MergeOutput<Collect<kTile, kPoints, false>, kTile, kParity>>,
                          {},
                          {}};

// Past nine points, rounding errors grow too fast.
constexpr Axis kThreeTaps[] = {kDense<2, 3>, kDense<3, 3>, kDense<4, 3>, kDense<5, 3>, kDense<6, 3>, kDense<7, 3>};
constexpr Axis kFourTaps[] = {kDense<4, 4>, kDense<5, 4>};
constexpr Axis kFiveTaps[] = {kDense<2, 5>, kDense<3, 5>, kDense<4, 5>};
constexpr Axis kStrideTwo[] = {kStrided<3>, kStrided<4>, kStrided<6>, kStrided<7>};
constexpr Axis kSpreadTwo[2][4] = {{kSpreading<3, 0>, kSpreading<4, 0>, kSpreading<6, 0>, kSpreading<7, 0>},
                                   {kSpreading<3, 1>, kSpreading<4, 1>, kSpreading<6, 1>, kSpreading<7, 1>}};

template <std::size_t kCount>
AxisChoices all_of(const Axis (&axes)[kCount]) {
  return {axes, axes + kCount};
}

}  // namespace

AxisChoices axis_choices(i64 taps, i64 stride, i64 pad, bool backward_data) {
  if (stride == 1 && taps == 3) return all_of(kThreeTaps);
  if (stride == 1 && taps == 4) return all_of(kFourTaps);
  if (stride == 1 && taps == 5) return all_of(kFiveTaps);
  if (stride == 2 && taps == 3) return all_of(backward_data ? kSpreadTwo[pad % 2] : kStrideTwo);
  return {};
}

void to_points(const Transform& vertical, const Transform& horizontal, Patch image, Range rows, Range columns,
               i64 channels, Patch points) {
  alignas(64) real buffer[kMaxPoints * kMaxPoints * kPanel];
  const i64 width = panel_stride(channels);
  const Patch halfway{buffer, (horizontal.out | 1) * width, width};
  horizontal.run({image, halfway, rows, columns, channels});
  vertical.run({halfway.transposed(), points.transposed(), {0, horizontal.out}, rows, width});
}

void from_points(const Transform& vertical, const Transform& horizontal, Patch points, Patch image, i64 rows,
                 i64 columns, i64 channels, const Finish& finish) {
  alignas(64) real buffer[kMaxPoints * kMaxPoints * kPanel];
  const i64 width = panel_stride(channels);
  const Patch halfway{buffer, (horizontal.in | 1) * width, width};
  vertical.run({points.transposed(), halfway.transposed(), {0, horizontal.in}, {0, vertical.out}, width});
  horizontal.run({halfway, image, {0, rows}, {0, columns}, channels, &finish});
}

}  // namespace products
