// Learning from a teacher's probabilities.
#pragma once

// y = gain[c] * (x resized, channel source[c]) + shift[c]. Bilinear, with pixels sampled at their centres.
// A row is one line of one image.
struct resample_images : Grid, ByElement {
  In<T> x;
  In<i32> source;
  In<real> gain, shift;
  Out<T> y;
  i64 channels, height, x_height, x_width;
  FN static real centre(i64 i, i64 size, i64 x_size) { return max(real(0), (i + real(0.5)) * x_size / size - real(0.5)); }
  FN void at(i64 r, i64 c) const {
    i64 channel = c % channels;
    real v = centre(r % height, height, x_height), u = centre(c / channels, cols / channels, x_width);
    i64 top = i64(v), left = i64(u), right = imin(left + 1, x_width - 1);
    auto line = [&](i64 row) {
      auto pixels = x + ((r / height * x_height + row) * x_width * channels + source[channel]);
      return pixels[left * channels] + (u - left) * (pixels[right * channels] - pixels[left * channels]);
    };
    real above = line(top), below = line(imin(top + 1, x_height - 1));
    y.set(r * cols + c, gain[channel] * (above + (v - top) * (below - above)) + shift[channel]);
  }
};

// Columns from `start` of the distribution that lists k classes and gives the others equal shares of the rest.
struct spread_targets : Rows, ByElement {
  In<real> listed;
  Out<real> q;
  InOut<i64> errors;
  i64 site, k, classes, start;
  template <class Team> FN void row(Team team, i64 r) const {
    auto ids = listed + 2 * r * k, probabilities = ids + k;
    real rest = 1 - team.sum(k, [&](auto j) { return probabilities[j]; });
    real share = max(rest, real(0)) / imax(classes - k, 1);
    team.each(cols, [&](auto c) { q.set(r * cols + c, share); });
    team.each(k, [&](i64 j) {
      if (!(ids[j] >= 0 && ids[j] < classes)) return fail(errors, site, i64(ids[j]), r);
      i64 column = i64(ids[j]) - start;
      if (column >= 0 && column < cols) q.set(r * cols + column, probabilities[j]);
    });
  }
};

// KL(q || softmax(sharpness * x)) of each row
struct divergence_forward : Rows {
  In<T> x;
  In<real> q, counted;
  Out<real> log_total, losses;
  real sharpness;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real top = team.max(cols, [&](auto c) { return x[at + c]; });
    real total = top * sharpness + log(team.sum(cols, [&](auto c) { return exp((x[at + c] - top) * sharpness); }));
    real loss = team.sum(cols, [&](auto c) {
      return q[at + c] * (log(max(q[at + c], kSmallest)) - (x[at + c] * sharpness - total));
    });
    if (!team.leads()) return;
    log_total.set(r, total);
    losses.set(r, counted && !counted[r] ? 0 : loss);
  }
};

struct divergence_backward : Grid {
  In<T> x;
  In<real> q, counted, log_total, weight;
  Out<T> dx;
  real sharpness;
  template <class I> FN void at(i64 r, I c) const {
    auto probability = exp(x[r * cols + c] * sharpness - log_total[r]);
    dx.set(r * cols + c, (probability - q[r * cols + c]) * (counted && !counted[r] ? 0 : weight[0]));
  }
};

// The cross-entropy with soft targets, from tiles. The targets are probabilities or, with `from_logits`, a
// teacher's logits, whose weights exp(sharpness * (logit - largest)) are normalised at the end.
// `seen` has a row for each of these, and a column for each sample.
enum { kTop, kTotal, kTargetTop, kTargetMass, kOverlap, kSoftTallies };

struct start_soft_targets : Map, ByElement {
  Out<real> seen;
  i64 from_logits;
  FN void at(i64 r) const {
    for (int kind = 0; kind < kSoftTallies; ++kind)
      seen.set(kind * count + r, kind == kTop || (kind == kTargetTop && from_logits) ? kLowest : 0);
  }
};

struct fold_soft_targets : Rows {
  In<real> z, targets;
  InOut<real> seen;
  i64 from_logits;
  real sharpness;
  template <class Team> FN void row(Team team, i64 r) const {
    auto logits = z + r * cols, given = targets + r * cols;
    real earlier[kSoftTallies];
    for (int kind = 0; kind < kSoftTallies; ++kind) earlier[kind] = seen[kind * rows + r];
    real top = max(earlier[kTop], team.max(cols, [&](auto c) { return logits[c]; }));
    real total = team.sum(cols, [&](auto c) { return exp((logits[c] - top) * sharpness); });
    real target_top = from_logits ? max(earlier[kTargetTop], team.max(cols, [&](auto c) { return given[c]; })) : 0;
    auto weight = [&](auto c) { return from_logits ? exp((given[c] - target_top) * sharpness) : given[c]; };
    real mass = team.sum(cols, weight), overlap = team.sum(cols, [&](auto c) { return weight(c) * logits[c]; });
    if (!team.leads()) return;
    real fading = exp((earlier[kTargetTop] - target_top) * sharpness);
    seen.set(kTop * rows + r, top);
    seen.set(kTotal * rows + r, earlier[kTotal] * exp((earlier[kTop] - top) * sharpness) + total);
    seen.set(kTargetTop * rows + r, target_top);
    seen.set(kTargetMass * rows + r, earlier[kTargetMass] * fading + mass);
    seen.set(kOverlap * rows + r, earlier[kOverlap] * fading + overlap);
  }
};

// Joins what the `shards` have seen.
struct finish_soft_targets : Map, ByElement {
  In<real> seen;
  In<i32> labels;
  Out<real> losses, log_total, target_log_total, mass;
  i64 shards, from_logits;
  real sharpness;
  FN void at(i64 r) const {
    auto of = [&](i64 shard, i64 kind) { return seen[(shard * kSoftTallies + kind) * count + r]; };
    real top = kLowest, target_top = kLowest, total = 0, weight = 0, overlap = 0;
    for (i64 shard = 0; shard < shards; ++shard)
      top = max(top, of(shard, kTop)), target_top = max(target_top, of(shard, kTargetTop));
    for (i64 shard = 0; shard < shards; ++shard) {
      real fading = exp((of(shard, kTargetTop) - target_top) * sharpness);
      total += of(shard, kTotal) * exp((of(shard, kTop) - top) * sharpness);
      weight += of(shard, kTargetMass) * fading;
      overlap += of(shard, kOverlap) * fading;
    }
    real divisor = from_logits ? weight : 1, logarithm = log(total) + top * sharpness;
    losses.set(r, labels[r] < 0 ? 0 : (weight * logarithm - overlap * sharpness) / divisor);
    log_total.set(r, logarithm);
    target_log_total.set(r, log(divisor) + target_top * sharpness);
    mass.set(r, weight / divisor);
  }
};

struct soft_target_gradient : Grid {
  In<real> z, targets, log_total, target_log_total, mass, weights;
  In<T> addend;
  Out<T> dz;
  i64 from_logits;
  real sharpness;
  template <class I> FN void at(i64 r, I c) const {
    auto i = r * cols + c;
    auto target = from_logits ? exp(targets[i] * sharpness - target_log_total[r]) : targets[i];
    auto slope = (exp(z[i] * sharpness - log_total[r]) * mass[r] - target) * weights[r];
    dz.set(i, addend ? slope + addend[i] : slope);
  }
};
