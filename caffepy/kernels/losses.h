// Losses other than the softmax's. Each kernel writes its terms or, given `weight`, their gradient.
#pragma once
#include "curves.h"

struct hinge_terms : Grid {
  In<T> x;
  In<i32> labels;
  In<real> weight;
  Out<T> y;
  i64 squared;
  template <class I> FN void at(i64 r, I c) const {
    Value<I> sign = select(is(c, labels[r]), real(-1), real(1));
    Value<I> gap = real(1) + sign * x[r * cols + c];
    Value<I> result = squared ? gap * gap : gap;
    if (weight) result = weight[0] * sign * (squared ? gap + gap : Value<I>(real(1)));
    y.set(r * cols + c, select(gap < real(0), real(0), result));
  }
};

struct logistic_terms : Map {
  In<T> x, targets;
  In<real> weight;
  Out<T> y, counted;
  i64 ignores, ignored;
  template <class I> FN void at(I i) const {
    Value<I> counts = real(1);
    if (ignores) counts = by_lane(i, [&](i64 j) { return real(i64(targets[j]) != ignored); });
    if (counted) counted.set(i, counts);
    y.set(i, counts * (weight ? weight[0] * (logistic(x[i]) - targets[i]) : softplus(x[i]) - x[i] * targets[i]));
  }
};

// Caffe's floor on a probability whose logarithm is taken.
template <class V> FN V floored(V probability) { return select(probability < real(1e-20), real(1e-20), probability); }

struct log_likelihood_terms : Map, ByElement {
  In<T> x;
  In<i32> labels;
  In<real> weight;
  InOut<T> y;
  i64 classes;
  FN void at(i64 r) const {
    i64 target = r * classes + imax(labels[r], 0);
    if (weight) y.set(target, -weight[0] / floored(x[target]));
    else y.set(r, -log(floored(x[target])));
  }
};

// x holds softmax probabilities, and the gradient is that of the scores they came from.
struct infogain_terms : Rows {
  In<T> x, gains;
  In<real> weight;
  Out<T> y;
  template <class Team> FN void row(Team team, i64 r) const {
    auto p = x + r * cols, gain = gains + r * cols;
    real total = team.sum(cols, [&](auto c) { return weight ? gain[c] : -gain[c] * log(floored(p[c])); });
    if (weight) team.each(cols, [&](auto c) { y.set(r * cols + c, weight[0] * (p[c] * total - gain[c])); });
    else if (team.leads()) y.set(r, total);
  }
};

// x holds each pair's squared distance. The gradient is a factor on the pair's difference.
struct contrastive_terms : Map, ByElement {
  In<T> x;
  In<i32> similar;
  In<real> weight;
  Out<T> y;
  real margin;
  i64 legacy;
  FN void at(i64 r) const {
    real distance = sqrt(real(x[r])), gap = max(real(0), margin - (legacy ? x[r] : distance));
    real push = legacy ? real(gap > 0) : gap / (distance + real(1e-4));
    if (weight) y.set(r, weight[0] * (similar[r] ? 1 : -push));
    else y.set(r, (similar[r] ? x[r] : legacy ? gap : gap * gap) / 2);
  }
};
