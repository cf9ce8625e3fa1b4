// Local response normalisation: y = x * (k + alpha * energy)^power. In a Grid, a row is a pixel.
#pragma once

// The mean of f(x) over the channels within `reach`, with zeros beyond the ends.
template <class I, class F> FN Value<I> channel_mean(In<T> x, const Grid& grid, i64 reach, i64 r, I c, F f) {
  using V = Value<I>;
  In<T> pixel = x + r * grid.cols;
  V sum = real(0);
  if (first(c) >= reach && last(c) + reach < grid.cols) {
    for (i64 shift = -reach; shift <= reach; ++shift) sum += f(pixel[c + shift]);
  } else if (r * grid.cols >= reach && (grid.rows - 1 - r) * grid.cols >= reach) {
    // Reading into the neighbouring pixels and masking is faster than going lane by lane.
    V channel = by_lane(c - first(c), [](i64 lane) { return real(lane); }) + real(first(c));
    for (i64 shift = -reach; shift <= reach; ++shift)
      sum += select((channel >= real(-shift)) & (channel < real(grid.cols - shift)), f(pixel[c + shift]), real(0));
  } else {
    for (i64 shift = -reach; shift <= reach; ++shift)
      sum += f(by_lane(c + shift, [&](i64 j) { return j >= 0 && j < grid.cols ? pixel[j] : real(0); }));
  }
  return sum * (1 / real(2 * reach + 1));
}

// Without `energy`, it is the mean of x^2 across channels.
struct Response {
  In<T> x, energy;
  i64 reach;
  real k, alpha, power;
  template <class I> FN Value<I> base(const Grid& grid, i64 r, I c) const {
    if (energy) return k + alpha * energy[r * grid.cols + c];
    return k + alpha * channel_mean(x, grid, reach, r, c, [](Value<I> value) { return value * value; });
  }
  template <class V> FN V raised(V base) const {
    if (power != real(-0.75)) return exp(power * log(base));
    V root = sqrt(base);  // the usual power needs no logarithm
    return real(1) / (root * sqrt(root));
  }
};

struct lrn_forward : Grid {
  Response response;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const {
    y.set(r * cols + c, response.x[r * cols + c] * response.raised(response.base(*this, r, c)));
  }
};

// `direct` is dx with the energy held fixed. The rest of dx is x times the local mean of `by_energy`.
struct lrn_backward_parts : Grid {
  Response response;
  In<T> dy;
  Out<T> direct, by_energy;
  template <class I> FN void at(i64 r, I c) const {
    I i = r * cols + c;
    auto base = response.base(*this, r, c), scaled = dy[i] * response.raised(base);
    by_energy.set(i, 2 * response.alpha * response.power * scaled * response.x[i] / base);
    direct.set(i, scaled);
  }
};

struct lrn_backward_across : Grid {
  In<T> x, direct, by_energy;
  Out<T> dx;
  i64 reach;
  template <class I> FN void at(i64 r, I c) const {
    auto mean = channel_mean(by_energy, *this, reach, r, c, [](Value<I> value) { return value; });
    dx.set(r * cols + c, direct[r * cols + c] + x[r * cols + c] * mean);
  }
};
