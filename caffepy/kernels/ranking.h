// Finding the largest values of a row. A row has at most 2^24 columns, so that `real` can hold an index.
#pragma once

struct Ranked { real value; i64 index; };

template <class I> FN Value<I> position(I i) {
  return by_lane(i - first(i), [](i64 lane) { return real(lane); }) + real(first(i));
}

// The largest f(c) for c below n, and the first c that has it.
template <class Team, class F> FN Ranked best_of(Team team, i64 n, F f) {
  real best = team.max(n, f);
  real before_end = team.max(n, [&](auto c) { return select(f(c) == best, real(n - 1) - position(c), real(0)); });
  return {best, n - 1 - i64(before_end)};
}

// y[r] = the k likeliest classes under softmax(sharpness * x[r]), then their probabilities.
struct likeliest_classes : Rows {
  In<T> x;
  Out<real> y;
  i64 k;
  real sharpness;
  template <class Team> FN void row(Team team, i64 r) const {
    auto scores = x + r * cols;
    real top = team.max(cols, [&](auto c) { return scores[c]; });
    real total = team.sum(cols, [&](auto c) { return exp((scores[c] - top) * sharpness); });
    Ranked latest{top, -1};
    for (i64 rank = 0; rank < k; ++rank) {
      latest = best_of(team, cols, [&](auto c) {
        auto later_tie = (scores[c] == latest.value) & (position(c) > real(latest.index));
        return select((scores[c] < latest.value) | later_tie, scores[c], kLowest);
      });
      if (team.leads()) {
        y.set(2 * r * k + rank, latest.index);
        y.set((2 * r + 1) * k + rank, exp((latest.value - top) * sharpness) / total);
      }
    }
  }
};
