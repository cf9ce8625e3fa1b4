// Losses on squared distances: between features and prototypes, and among the features of a batch.
#pragma once
#include "ranking.h"

// Keeps each sample's nearest prototype of another class. A score is x . w, less w . w / 2 if that is given.
struct fold_rivals : Rows {
  In<real> products, half_lengths;
  In<i32> columns;
  InOut<real> scores;
  InOut<i32> rivals;
  i64 start, stride;
  template <class Team> FN void row(Team team, i64 r) const {
    auto product = products + r * stride;
    auto score = [&](auto c) {
      return select(is(c, columns[r] - start), kLowest, half_lengths ? product[c] - half_lengths[c] : product[c]);
    };
    real earlier = scores[r];
    if (!(team.max(cols, score) > earlier)) return;
    Ranked best = best_of(team, cols, score);
    if (!team.leads()) return;
    scores.set(r, best.value);
    rivals.set(r, start + best.index);
  }
};

// Gives -1 where another shard's rival is nearer. Of equals, the lowest class wins.
struct keep_nearest_rivals : Map, ByElement {
  In<real> scores;
  In<i32> rivals;
  Out<i32> kept;
  i64 shard, shards;
  FN void at(i64 r) const {
    i64 winner = 0;
    for (i64 other = 1; other < shards; ++other)
      if (scores[other * count + r] > scores[winner * count + r]) winner = other;
    kept.set(r, winner == shard ? rivals[r] : -1);
  }
};

// Row r pairs sample r % samples with a prototype. All is zero where this shard does not hold that.
struct prototype_offsets : Rows {
  In<real> x, prototypes;
  In<i32> indices;
  Out<real> offsets, distances;
  i64 samples;
  template <class Team> FN void row(Team team, i64 r) const {
    auto feature = x + r % samples * cols;
    auto offset = [&](auto c) { return (feature[c] - prototypes[r * cols + c]) * real(indices[r] >= 0); };
    real distance = team.sum(cols, [&](auto c) { return offset(c) * offset(c); });
    team.each(cols, [&](auto c) { offsets.set(r * cols + c, offset(c)); });
    if (team.leads()) distances.set(r, distance);
  }
};

// `distances`, and the loss's `slopes` by them, have a row for the own prototype and one for the rival.
// With `counts_only`, as in the MPI face fork, the slopes are half the hinge's and a loss is 1 within the margin.
struct lvq_terms : Map, ByElement {
  In<real> distances;
  In<i32> labels;
  Out<real> losses, hits, slopes;
  i64 is_ratio, counts_only;
  real margin, steepness;
  FN void at(i64 r) const {
    real own = distances[r], rival = distances[count + r], counted = labels[r] >= 0;
    real loss = own - rival + margin, by_own = loss > 0, by_rival = -by_own;
    if (is_ratio) {
      real sum = own + rival + real(1e-12);
      loss = 1 / (1 + exp(-steepness * (own - rival) / sum));
      real slope = steepness * loss * (1 - loss) * 2 / (sum * sum);
      by_own = slope * rival, by_rival = -slope * own;
    } else if (counts_only) {
      loss = loss >= 0;
      by_own = loss / 2, by_rival = -by_own;
    }
    losses.set(r, loss < 0 ? 0 : counted * loss);
    hits.set(r, counted * (own < rival));
    slopes.set(r, counted * by_own);
    slopes.set(count + r, counted * by_rival);
  }
};

// The squared distances from one anchor to the samples of the whole batch, less the anchor's squared length.
// `products` are x . y and `lengths` y . y.
struct FromAnchor {
  In<real> products, lengths;
  i64 samples;
  FN real to(i64 j) const { return lengths[j] - 2 * products[j]; }
  // The farthest sample that `admits` takes or, with a sign of -1, the nearest.
  template <class Team, class F> FN Ranked best_among(Team team, F admits, real sign) const {
    return best_of(team, samples, [&](auto c) {
      return by_lane(c, [&](i64 j) { return admits(j) ? sign * to(j) : kLowest; });
    });
  }
  template <class Team, class F> FN i64 nearest_beyond(Team team, F admits, i64 positive, i64 otherwise) const {
    Ranked beyond = best_among(team, [&](i64 j) { return admits(j) && to(j) > to(positive); }, -1);
    return beyond.value > kLowest ? beyond.index : otherwise;
  }
};

// Row r is the anchor `first_anchor + r`, and a column is a sample of the whole batch.
// `slopes` gets the derivative of the row's loss by each squared distance.
struct mine_triplets : Rows {
  In<real> products, lengths;
  In<i32> labels;
  Out<real> slopes, losses, triplets;
  i64 first_anchor, semi_hard;
  real margin;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 anchor = first_anchor + r, label = labels[anchor];
    FromAnchor distance{products + r * cols, lengths, cols};
    auto is_positive = [&](i64 j) { return label >= 0 && labels[j] == label && j != anchor; };
    auto is_negative = [&](i64 j) { return labels[j] >= 0 && labels[j] != label; };
    real loss = 0, found = 0;
    auto add = [&](i64 positive, i64 negative) {
      if (!is_positive(positive) || !is_negative(negative)) return;
      real excess = distance.to(positive) - distance.to(negative) + margin;
      found += 1;
      if (excess <= 0) return;
      loss += excess;
      if (team.leads()) slopes.add(r * cols + positive, real(1)), slopes.add(r * cols + negative, real(-1));
    };
    team.each(cols, [&](auto c) { slopes.set(r * cols + c, real(0)); });
    if (semi_hard) {
      i64 farthest = distance.best_among(team, is_negative, 1).index;
      for (i64 positive = 0; positive < cols; ++positive)
        if (is_positive(positive)) add(positive, distance.nearest_beyond(team, is_negative, positive, farthest));
    } else {
      i64 positive = distance.best_among(team, is_positive, 1).index;
      add(positive, distance.best_among(team, is_negative, -1).index);
    }
    if (!team.leads()) return;
    losses.set(r, loss);
    triplets.set(r, found);
  }
};

// The MPI face fork's semi-hard mining, in a batch that starts with `groups` runs of `group_rows` positives.
// `active` counts the row's triplets within the margin, and `slopes` gets half of each one's weight.
struct mine_grouped_triplets : Rows {
  In<real> products, lengths;
  In<i32> labels;
  Out<real> slopes, active;
  i64 first_anchor, groups, group_rows, loss_type;
  real margin, coefficient;
  FN real weight(real gap) const {
    real rising = 1 / (1 + exp(-coefficient * gap)), falling = 1 / (1 + exp(coefficient * gap));
    return loss_type == 1 ? rising : loss_type == 2 ? rising * falling : 1;
  }
  template <class Team> FN void row(Team team, i64 r) const {
    i64 anchor = first_anchor + r, group = anchor / group_rows;
    FromAnchor distance{products + r * cols, lengths, cols};
    auto is_negative = [&](i64 j) { return labels[j] != labels[anchor]; };
    team.each(cols, [&](auto c) { slopes.set(r * cols + c, real(0)); });
    i64 farthest = distance.best_among(team, is_negative, 1).index, found = 0;
    i64 positives = group < groups && is_negative(farthest) ? group_rows : 0;
    for (i64 positive = group * group_rows; positive < group * group_rows + positives; ++positive) {
      if (positive == anchor) continue;
      i64 negative = distance.nearest_beyond(team, is_negative, positive, farthest);
      real gap = distance.to(negative) - distance.to(positive), half = weight(gap) / 2;
      if (gap >= margin) continue;
      found += 1;
      if (team.leads()) slopes.add(r * cols + positive, half), slopes.add(r * cols + negative, -half);
    }
    if (team.leads()) active.set(r, found);
  }
};
