// What the fused head does to logits before the softmax. A logit arrives as `scale` times a cosine.
#pragma once
#include "margin.h"

constexpr real kMasked = real(-1e30);  // the logit of a class that is not there

enum { kCombined, kAdaFace, kCurricular, kMagFace };  // as MarginParameter.Kind

// The true class's cosine with its margin, and that value's derivatives.
struct Margined { double value, by_cosine, by_length; };

FN double clamped(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

struct TrueMargin {
  In<real> lengths, length_mean, length_deviation;
  i64 kind, straight_through;
  double m1, m2, m3, clamp_eps, quality_gain, min_length, max_length, max_margin, length_weight;

  FN Margined of(i64 sample, double cosine) const {
    if (kind == kAdaFace) return adaface(cosine, lengths[sample]);
    if (kind == kMagFace) return magface(cosine, lengths[sample]);
    if (kind == kCurricular && cosine <= -::cos(m2)) return {cosine - m2 * ::sin(m2), 1, 0};
    CurvePoint point = cosine_with_margin(cosine, m1, m2, !straight_through);
    return {point.value - m3, straight_through ? 1 : point.slope, 0};
  }

  FN Margined adaface(double cosine, double length) const {
    const double pi = 3.14159265358979323846, eps = clamp_eps;
    double quality = clamped(quality_gain * (length - length_mean[0]) / (length_deviation[0] + 1e-3), -1, 1);
    double bounded = clamped(cosine, eps - 1, 1 - eps), angle = ::acos(bounded) - m2 * quality;
    double value = ::cos(eps ? clamped(angle, eps, pi - eps) : angle) - m2 * (1 + quality);
    if (straight_through) return {value, 1, 0};
    bool is_clamped = bounded != cosine || angle < eps || angle > pi - eps;
    return {value, is_clamped ? 0 : ::sin(angle) / bounded_sine(cosine), 0};
  }

  FN Margined magface(double cosine, double length) const {
    if (cosine <= 0) return {cosine, 1, 0};
    double growth = (max_margin - m2) / (max_length - min_length);
    double angle = ::acos(clamped(cosine, 0, 1)) + m2 + growth * (length - min_length);
    return {::cos(angle), ::sin(angle) / bounded_sine(cosine), -::sin(angle) * growth};
  }

  // MagFace's term of the loss that favours long features, and its derivative by the length.
  FN CurvePoint length_loss(i64 sample) const {
    double length = lengths[sample], top = max_length * max_length;
    return {length_weight * (1 / length + length / top), length_weight * (1 / top - 1 / (length * length))};
  }
};

template <class V> struct Reshaped { V value, slope; };

// The wrong classes' logits. Each of the three changes is off if its fields are zero.
struct WrongLogits {
  In<real> hard_above, progress;
  real scale, filter_above, bound;
  FN bool change() const { return filter_above || bound || hard_above; }
  template <class V> FN Reshaped<V> of(i64 sample, V z) const {
    V slope = real(1);
    if (filter_above) {
      auto is_filtered = z > filter_above;
      z = select(is_filtered, real(0), z), slope = select(is_filtered, real(0), slope);
    }
    if (bound) {
      auto is_beyond = (abs(z) > bound) & (z > kMasked / 2);
      z = select(is_beyond, select(z > real(0), bound, -bound), z), slope = select(is_beyond, real(0), slope);
    }
    if (hard_above) {  // CurricularFace
      auto is_hard = z > hard_above[sample];
      V cosine = z * (1 / scale), gain = cosine + progress[0];
      z = select(is_hard, z * gain, z), slope = select(is_hard, slope * (gain + cosine), slope);
    }
    return {z, slope};
  }
};

// `is_inside` is 1 where a length was within the bounds already, and so has a gradient.
struct bounded_lengths : Map {
  In<real> inverse_length;
  Out<real> lengths, is_inside;
  real low, high;
  template <class I> FN void at(I i) const {
    auto length = real(1) / inverse_length[i];
    lengths.set(i, select(length < low, low, select(length > high, high, length)));
    if (is_inside) is_inside.set(i, select((length < low) | (length > high), real(0), real(1)));
  }
};

// The cosine of each unit feature with its class, or 0 where `classes`, which are local, has -1.
struct true_cosines : Rows {
  In<real> x, w;
  In<i32> classes;
  Out<real> cosines;
  i64 sub_centers;
  real eps;
  template <class Team> FN void row(Team team, i64 r) const {
    real best = 0;
    for (i64 k = 0; classes[r] >= 0 && k < sub_centers; ++k) {
      auto center = w + (classes[r] * sub_centers + k) * cols;
      real length = sqrt(eps + team.sum(cols, [&](auto c) { return center[c] * center[c]; }));
      real cosine = team.sum(cols, [&](auto c) { return center[c] * x[r * cols + c]; }) / length;
      best = k ? max(best, cosine) : cosine;
    }
    if (team.leads()) cosines.set(r, best);
  }
};

// The logit above which CurricularFace counts a wrong class as hard.
struct hard_thresholds : Map, ByElement {
  In<real> cosines;
  Out<real> hard_above;
  double scale, m2;
  FN void at(i64 i) const { hard_above.set(i, scale * cosine_with_margin(cosines[i], 1, m2, false).value); }
};

// Moves a running mean, and a deviation if given, towards those of the one row of `values`. Samples with a
// negative label do not count, and what too few samples leave undefined stays as it is.
struct move_running_values : Rows {
  In<real> values;
  In<i32> labels;
  InOut<real> mean, deviation;
  real rate;
  template <class Team> FN void row(Team team, i64) const {
    auto total = [&](auto term) {
      return team.sum(cols, [&](auto c) { return select(labels[c] < real(0), real(0), term(values[c])); });
    };
    real samples = total([](auto) { return real(1); });
    real average = total([](auto value) { return value; }) / max(samples, real(1));
    real squares = total([&](auto value) { return (value - average) * (value - average); });
    if (!team.leads() || !all_finite(squares)) return;
    if (samples > 0) mean.add(0, rate * (average - mean[0]));
    if (deviation && samples > 1) deviation.add(0, rate * (sqrt(squares / (samples - 1)) - deviation[0]));
  }
};
