// Softmax, its loss and accuracy. A row holds one sample's scores.
#pragma once

template <class Team, class Scores> FN real log_sum_exp(Team team, Scores x, i64 cols) {
  real top = team.max(cols, [&](auto c) { return x[c]; });
  return top + log(team.sum(cols, [&](auto c) { return exp(x[c] - top); }));
}

struct softmax_forward : Rows {
  In<T> x;
  Out<T> y;
  template <class Team> FN void row(Team team, i64 r) const {
    auto scores = x + r * cols;
    real top = team.max(cols, [&](auto c) { return scores[c]; });
    real share = 1 / team.sum(cols, [&](auto c) { return exp(scores[c] - top); });
    team.each(cols, [&](auto c) { y.set(r * cols + c, exp(scores[c] - top) * share); });
  }
};

struct softmax_backward : Rows {
  In<T> y, dy;
  Out<T> dx;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real overlap = team.sum(cols, [&](auto c) { return y[at + c] * dy[at + c]; });
    team.each(cols, [&](auto c) { dx.set(at + c, y[at + c] * (dy[at + c] - overlap)); });
  }
};

// Gives -1 for a label that is ignored or wrong, so that no later kernel can index outside a row.
// A failure's index is the sample's record if those are known, and otherwise its row.
struct check_labels : Map, ByElement {
  In<i32> raw;
  In<i64> records;
  Out<i32> labels;
  Out<real> counted;
  InOut<i64> errors;
  i64 site, classes, ignores, ignored, ignores_negative, labels_per_record;
  FN void at(i64 i) const {
    bool skipped = (ignores && raw[i] == ignored) || (ignores_negative && raw[i] < 0);
    bool valid = raw[i] >= 0 && raw[i] < classes;
    if (!skipped && !valid) fail(errors, site, raw[i], records ? records[i / labels_per_record] : i);
    labels.set(i, valid && !skipped ? raw[i] : -1);
    counted.set(i, !skipped);
  }
};

struct share_of_count : Map, ByElement {
  In<real> total;
  Out<real> share;
  real numerator;
  FN void at(i64) const { share.set(0, numerator / max(total[0], real(1))); }
};

constexpr real kLargestLoss = real(87.33654475055310898657);  // Caffe floors probabilities at FLT_MIN

struct softmax_loss_forward : Rows {
  In<T> x;
  In<i32> labels;
  Out<real> log_total, losses;
  template <class Team> FN void row(Team team, i64 r) const {
    real total = log_sum_exp(team, x + r * cols, cols);
    if (!team.leads()) return;
    log_total.set(r, total);
    losses.set(r, labels[r] < 0 ? 0 : min(kLargestLoss, total - x[r * cols + labels[r]]));
  }
};

struct softmax_loss_backward : Grid {
  In<T> x;
  In<i32> labels;
  In<real> log_total, weight;
  Out<T> dx;
  template <class I> FN void at(i64 r, I c) const {
    auto probability = exp(x[r * cols + c] - log_total[r]);
    dx.set(r * cols + c, select(is(c, labels[r]), probability - real(1), probability) * (labels[r] < 0 ? 0 : weight[0]));
  }
};

// A tie with the true class counts against it.
struct top_k_hits : Rows {
  In<T> x;
  In<i32> labels;
  Out<real> hits;
  i64 k;
  real sign;
  template <class Team> FN void row(Team team, i64 r) const {
    real truth = sign * x[r * cols + imax(labels[r], 0)];
    real worse = team.sum(cols, [&](auto c) { return select(sign * x[r * cols + c] < truth, real(1), real(0)); });
    if (team.leads()) hits.set(r, labels[r] >= 0 && cols - i64(worse) <= k);
  }
};

// tallies = (hits, samples) for each class
struct tally_classes : Map, ByElement {
  In<i32> labels;
  In<real> hits;
  Out<real> tallies;
  i64 samples;
  FN void at(i64 c) const {
    real found = 0, present = 0;
    for (i64 r = 0; r < samples; ++r)
      if (labels[r] == c) found += hits[r], present += 1;
    tallies.set(c, found);
    tallies.set(count + c, present);
  }
};

struct class_recall : Map {
  In<real> tallies;
  Out<real> recall;
  template <class I> FN void at(I c) const { recall.set(c, tallies[c] / max(tallies[count + c], real(1))); }
};
