// The layers of the face-recognition forks.
#pragma once
#include "margin.h"

// y = shift + base * (1 + gamma * t) ^ power within [low, high], where t = start + clock[hand]
struct anneal : Map, ByElement {
  In<i64> clock;
  Out<real> y;
  i64 hand, start;
  double shift, base, gamma, power, low, high;
  FN void at(i64) const {
    double value = shift + base * ::pow(1 + gamma * double(start + clock[hand]), power);
    y.set(0, ::fmin(::fmax(value, low), high));
  }
};

// Copies x, except that each row's entry at its label is replaced by `values` or multiplied by `factors`.
struct edit_targets : Grid {
  In<T> x;
  In<i32> labels;
  In<real> values, factors;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const {
    Value<I> entry = x[r * cols + c], edited = values ? Value<I>(values[r]) : entry * factors[r];
    y.set(r * cols + c, select(is(c, labels[r]), edited, entry));
  }
};

enum { kAddToCosine, kAddToAngle, kAddToClampedAngle, kCombined };

// What each sample's true-class cosine becomes, and the derivative of that.
struct target_margins : Map, ByElement {
  In<T> x;
  In<i32> labels;
  In<real> bias;
  Out<real> values, slopes;
  i64 classes, kind;
  double m1, m2, m3;
  FN CurvePoint curve(double c) const {
    if (kind == kAddToCosine) return {c > -bias[0] ? c + bias[0] : c, 1};
    if (kind == kAddToClampedAngle) c = c > 1 ? 1 : c < -1 ? -1 : c;
    bool is_degenerate = kind == kAddToClampedAngle && 1 - c * c <= 1e-12;
    if (kind != kCombined && (c <= -::cos(m2) || is_degenerate)) return {c - m2 * ::sin(m2), 1};
    return cosine_with_margin(c, m1, m2, false);
  }
  FN void at(i64 r) const {
    CurvePoint point = curve(x[r * classes + imax(labels[r], 0)]);
    values.set(r, point.value - m3);
    slopes.set(r, point.slope);
  }
};

// The true class's logit |w| |x| (psi + lambda cos) / (1 + lambda), where w has that class's weights for each
// sample. Its derivatives are slopes * w + along_x * x by x, and slopes * x + along_w * w by w.
struct multiplied_angle : Rows {
  In<real> x, w, lambda;
  Out<real> values, slopes, along_x, along_w;
  i64 multiple, rescales;
  template <class Team> FN void row(Team team, i64 r) const {
    auto dot = [&](In<real> a, In<real> b) {
      return team.sum(cols, [&](auto c) { return a[r * cols + c] * b[r * cols + c]; });
    };
    double x_length = sqrt(dot(x, x) + real(1e-12)), w_length = sqrt(dot(w, w) + real(1e-12));
    double cosine = dot(x, w) / (x_length * w_length), share = 1 / (1 + double(lambda[0]));
    if (!team.leads()) return;
    CurvePoint psi = cosine_with_margin(cosine, double(multiple), 0, true);
    double rest = psi.value - cosine * psi.slope, a = psi.slope, b = rest * w_length / x_length;
    double length = rescales ? ::sqrt(a * a + b * b) : 1;
    values.set(r, x_length * w_length * (psi.value + lambda[0] * cosine) * share);
    slopes.set(r, (a / length + lambda[0]) * share);
    along_x.set(r, b / length * share);
    along_w.set(r, rest * x_length / w_length * share);
  }
};

// y[r] = v[r] * factors[r] * the gradient of row r's true class
struct times_target_gradient : Grid {
  In<real> v, factors;
  In<T> dz;
  In<i32> labels;
  Out<real> y;
  i64 classes;
  template <class I> FN void at(i64 r, I c) const {
    y.set(r * cols + c, v[r * cols + c] * (labels[r] < 0 ? 0 : factors[r] * dz[r * classes + labels[r]]));
  }
};

// y[r] = factor * x[r] / (1 + the number of `all_labels` that equal labels[r])
struct share_within_class : Rows, ByElement {
  In<real> x;
  In<i32> labels, all_labels;
  Out<real> y;
  i64 samples;
  real factor;
  template <class Team> FN void row(Team team, i64 r) const {
    real share = factor / (1 + team.sum(samples, [&](i64 j) { return real(all_labels[j] == labels[r]); }));
    team.each(cols, [&](auto c) { y.set(r * cols + c, x[r * cols + c] * share); });
  }
};

struct normalize_forward : Rows {
  In<T> x;
  Out<T> y;
  Out<real> norms;
  i64 l1;
  real eps;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real total = eps + team.sum(cols, [&](auto c) { return l1 ? abs(x[at + c]) : x[at + c] * x[at + c]; });
    real norm = l1 ? total : sqrt(total), inverse = 1 / norm;
    team.each(cols, [&](auto c) { y.set(at + c, x[at + c] * inverse); });
    if (team.leads()) norms.set(r, norm);
  }
};

struct normalize_backward : Rows {
  In<T> y, dy;
  In<real> norms, dnorms;
  Out<T> dx;
  i64 l1, unscaled;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real factor = unscaled ? 1 : 1 / norms[r];
    real outward = (dnorms ? dnorms[r] : 0) - factor * team.sum(cols, [&](auto c) { return y[at + c] * dy[at + c]; });
    team.each(cols, [&](auto c) {
      auto unit = y[at + c];
      auto direction = l1 ? select(unit > real(0), real(1), select(unit < real(0), real(-1), real(0))) : unit;
      dx.set(at + c, factor * dy[at + c] + outward * direction);
    });
  }
};

// From a variance to 1 / sqrt(variance + eps), or `back`.
struct invert_variance : Map, ByElement {
  In<real> x;
  Out<real> y;
  i64 back;
  real eps;
  FN void at(i64 c) const { y.set(c, back ? 1 / (x[c] * x[c]) - eps : 1 / sqrt(x[c] + eps)); }
};
