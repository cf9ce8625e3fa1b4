// A softmax over classes that arrive a tile at a time. A tile of logits has a row for each sample.
#pragma once
#include "classifier.h"
#include "head_margins.h"
#include "random.h"

// Where each label is among this rank's classes [low, high), or -1.
struct local_columns : Map, ByElement {
  In<i32> labels;
  Out<i32> columns;
  i64 low, high;
  FN void at(i64 i) const { columns.set(i, labels[i] >= low && labels[i] < high ? labels[i] - low : -1); }
};

// One class from each global block of consecutive classes, of which this rank has [low, high).
// Every `period` classes make `parts` blocks. If those differ in size, their edges move with each pass, so
// that all classes have the same chance, and a block at either end may draw a class that does not exist.
struct Draw {
  Random random;
  i64 low, high, total, period, parts;
  FN i64 phase() const { return parts == 1 ? 0 : i64(random_bits(random.key(), -1) % u64(period)); }
  FN i64 block_of(i64 label) const { return (label * parts + phase()) / period; }
  FN i64 start_of(i64 block) const {
    i64 edge = block * period - phase();
    return (edge > 0 ? edge + parts - 1 : edge) / parts;  // rounded up
  }
  FN i64 of_block(i64 block) const {
    i64 start = start_of(block), stop = parts == 1 ? imin(start + period, total) : start_of(block + 1);
    return start + i64(random_bits(random.key(), block) % u64(stop - start));
  }
  FN bool takes(i64 label) const { return of_block(block_of(label)) == label; }
};

// The first `blocks` slots take the drawn classes. Each later slot takes one sample's class, unless an
// earlier slot has it. `classes` gets local rows, or -1.
struct sample_classes : Map, ByElement {
  In<i32> labels;
  Out<i32> classes, columns;
  Draw draw;
  i64 blocks;
  FN void at(i64 slot) const {
    i64 low = draw.low, first_block = draw.block_of(low);
    i64 sample = slot - blocks, chosen = sample < 0 ? draw.of_block(first_block + slot) : labels[sample];
    i64 column = -1;
    if (chosen >= low && chosen < draw.high) {
      column = draw.block_of(chosen) - first_block;
      if (sample >= 0 && !draw.takes(chosen))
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
  FN void at(i64 i) const { classes.set(i, draw.takes(draw.low + i) ? i : -1); }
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

// `seen` has four rows. For each sample: the largest logit of the wrong classes so far, their sum of
// exp(sharpness * (logit - largest)), the true class's logit, and the first again as if there were no margin.
struct start_logits : Map, ByElement {
  Out<real> seen;
  FN void at(i64 r) const {
    seen.set(r, kMasked);
    seen.set(count + r, 0);
    seen.set(2 * count + r, 0);
    seen.set(3 * count + r, kMasked);
  }
};

struct fold_logits : Rows {
  In<real> z;
  In<i32> columns;
  InOut<real> seen;
  WrongLogits wrong;
  i64 start;
  real sharpness;
  template <class Team> FN void row(Team team, i64 r) const {
    auto logits = z + r * cols;
    i64 own = columns[r] - start;
    real earlier = seen[r], top, sum;
    auto plain = [&](auto c) { return select(is(c, own), kMasked, logits[c]); };
    auto fold = [&](auto logit, real largest) {
      top = max(earlier, largest);
      sum = team.sum(cols, [&](auto c) { return exp((logit(c) - top) * sharpness); });
    };
    real best = team.max(cols, plain);
    if (wrong.change()) {
      auto changed = [&](auto c) { return wrong.of(r, plain(c)).value; };
      fold(changed, team.max(cols, changed));
    } else {
      fold(plain, best);
    }
    if (!team.leads()) return;
    seen.set(r, top);
    seen.set(rows + r, seen[rows + r] * exp((earlier - top) * sharpness) + sum);
    if (own >= 0 && own < cols) seen.set(2 * rows + r, logits[own]);
    seen.set(3 * rows + r, max(seen[3 * rows + r], best));
  }
};

// Joins what the `shards` have seen. `true_slope` is the loss's derivative by the true class's logit, and
// `length_slope` MagFace's by the feature's length, both over the sharpness. With a `scale`, logits are that
// times a cosine. A tie counts as a miss.
struct finish_logits : Map, ByElement {
  In<real> seen;
  In<i32> labels;
  Out<real> losses, hits, log_total, true_slope, length_slope;
  TrueMargin margin;
  i64 shards;
  real sharpness, largest_loss, scale;
  FN void at(i64 r) const {
    auto of = [&](i64 shard, i64 kind) { return seen[(shard * 4 + kind) * count + r]; };
    real top = kMasked, best_wrong = kMasked, truth = 0, wrong = 0;
    for (i64 shard = 0; shard < shards; ++shard)
      top = max(top, of(shard, 0)), truth += of(shard, 2), best_wrong = max(best_wrong, of(shard, 3));
    hits.set(r, labels[r] >= 0 && truth > best_wrong);
    Margined point{0, 1, 0};
    if (scale) point = margin.of(r, truth / scale), truth = scale * real(point.value);
    top = max(top, truth);
    for (i64 shard = 0; shard < shards; ++shard) wrong += of(shard, 1) * exp((of(shard, 0) - top) * sharpness);
    real total = wrong + exp((truth - top) * sharpness), loss = log(total) + (top - truth) * sharpness;
    if (length_slope) {
      CurvePoint term = margin.length_loss(r);
      loss += real(term.value);
      length_slope.set(r, -wrong / total * scale * point.by_length + term.slope / sharpness);
    }
    losses.set(r, labels[r] < 0 ? 0 : loss > largest_loss ? largest_loss : loss);
    log_total.set(r, log(total) + top * sharpness);
    true_slope.set(r, -wrong / total * real(point.by_cosine));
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
  WrongLogits wrong;
  i64 start;
  real sharpness;
  template <class I> FN void at(i64 r, I c) const {
    auto logit = wrong.of(r, z[r * cols + c]);
    auto slope = exp(logit.value * sharpness - log_total[r]) * logit.slope;
    dz.set(r * cols + c, select(is(c, columns[r] - start), true_slope[r], slope) * weights[r]);
  }
};
