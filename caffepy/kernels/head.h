// A softmax over classes that arrive a tile at a time. A tile of logits has a row for each sample.
#pragma once
#include "classifier.h"
#include "margin.h"
#include "random.h"

constexpr real kMasked = real(-1e30);  // the logit of a class that is not there

// Where each label is among this rank's classes [low, high), or -1.
struct local_columns : Map, ByElement {
  In<i32> labels;
  Out<i32> columns;
  i64 low, high;
  FN void at(i64 i) const { columns.set(i, labels[i] >= low && labels[i] < high ? labels[i] - low : -1); }
};

// One class from each global block of `block` classes, of which this rank has [low, high).
struct Draw {
  Random random;
  i64 low, high, total, block;
  FN i64 of_block(i64 index) const {
    return index * block + i64(random_bits(random.key(), index) % u64(imin(block, total - index * block)));
  }
};

// The first `blocks` slots take the drawn classes. Each later slot takes one sample's class, unless an
// earlier slot has it. `classes` gets local rows, or -1.
struct sample_classes : Map, ByElement {
  In<i32> labels;
  Out<i32> classes, columns;
  Draw draw;
  i64 blocks;
  FN void at(i64 slot) const {
    i64 low = draw.low, block = draw.block;
    i64 sample = slot - blocks, chosen = sample < 0 ? draw.of_block(low / block + slot) : labels[sample];
    i64 column = -1;
    if (chosen >= low && chosen < draw.high) {
      column = chosen / block - low / block;
      if (sample >= 0 && chosen != draw.of_block(chosen / block))
        for (column = blocks; labels[column - blocks] != chosen;) ++column;
    }
    classes.set(slot, column == slot ? chosen - low : -1);
    if (sample >= 0) columns.set(sample, column);
  }
};

// The same classes with a slot for every local class: first the drawn ones, and then the labels'.
struct mark_drawn : Map, ByElement {
  Out<i32> classes;
  Draw draw;
  FN void at(i64 i) const { classes.set(i, draw.of_block((draw.low + i) / draw.block) == draw.low + i ? i : -1); }
};

struct mark_columns : Map, ByElement {
  In<i32> columns;
  InOut<i32> classes;
  FN void at(i64 i) const {
    if (columns[i] >= 0) classes.set(columns[i], columns[i]);  // samples of one class write the same value
  }
};

// A bias for each column of a tile, which rules out the empty ones.
struct mask_absent : Map, ByElement {
  TileClasses tile;
  In<real> bias;
  Out<real> y;
  FN void at(i64 i) const { y.set(i, tile.row_of(i) < 0 ? kMasked : bias ? bias[tile.row_of(i)] : 0); }
};

// `seen` has three rows: for each sample the largest logit of the wrong classes so far, their sum of
// exp(sharpness * (logit - largest)), and the true class's logit.
struct start_logits : Map, ByElement {
  Out<real> seen;
  FN void at(i64 r) const {
    seen.set(r, kMasked);
    seen.set(count + r, 0);
    seen.set(2 * count + r, 0);
  }
};

struct fold_logits : Rows {
  In<real> z;
  In<i32> columns;
  InOut<real> seen;
  i64 start;
  real sharpness;
  template <class Team> FN void row(Team team, i64 r) const {
    auto logits = z + r * cols;
    i64 own = columns[r] - start;
    real earlier = seen[r];
    auto wrong = [&](auto c) { return select(is(c, own), kMasked, logits[c]); };
    real top = max(earlier, team.max(cols, wrong));
    real sum = team.sum(cols, [&](auto c) { return exp((wrong(c) - top) * sharpness); });
    if (!team.leads()) return;
    seen.set(r, top);
    seen.set(rows + r, seen[rows + r] * exp((earlier - top) * sharpness) + sum);
    if (own >= 0 && own < cols) seen.set(2 * rows + r, logits[own]);
  }
};

// Joins what the `shards` have seen. `true_slope` is the loss's derivative by the true class's logit, over
// the sharpness. With a `scale`, logits are that times a cosine. A tie counts as a miss.
struct finish_logits : Map, ByElement {
  In<real> seen;
  In<i32> labels;
  Out<real> losses, hits, log_total, true_slope;
  i64 shards;
  real sharpness, largest_loss, scale, m1, m2, m3;
  FN void at(i64 r) const {
    auto of = [&](i64 shard, i64 kind) { return seen[(shard * 3 + kind) * count + r]; };
    real best_wrong = kMasked, truth = 0, slope = 1, wrong = 0;
    for (i64 shard = 0; shard < shards; ++shard) best_wrong = max(best_wrong, of(shard, 0)), truth += of(shard, 2);
    hits.set(r, labels[r] >= 0 && truth > best_wrong);
    if (scale) {
      CurvePoint point = cosine_with_margin(truth / scale, m1, m2, true);
      truth = scale * real(point.value - m3), slope = real(point.slope);
    }
    real top = max(best_wrong, truth);
    for (i64 shard = 0; shard < shards; ++shard) wrong += of(shard, 1) * exp((of(shard, 0) - top) * sharpness);
    real total = wrong + exp((truth - top) * sharpness), loss = log(total) + (top - truth) * sharpness;
    losses.set(r, labels[r] < 0 ? 0 : loss > largest_loss ? largest_loss : loss);
    log_total.set(r, log(total) + top * sharpness);
    true_slope.set(r, -wrong / total * slope);
  }
};

// Each sample's factor in the gradient.
struct sample_weights : Map, ByElement {
  In<i32> labels;
  In<real> weight;
  Out<real> weights;
  real factor;
  FN void at(i64 r) const { weights.set(r, labels[r] < 0 ? 0 : factor * weight[0]); }
};

struct logit_gradient : Grid {
  In<real> z, log_total, true_slope, weights;
  In<i32> columns;
  Out<T> dz;
  i64 start;
  real sharpness;
  template <class I> FN void at(i64 r, I c) const {
    auto probability = exp(z[r * cols + c] * sharpness - log_total[r]);
    dz.set(r * cols + c, select(is(c, columns[r] - start), true_slope[r], probability) * weights[r]);
  }
};
