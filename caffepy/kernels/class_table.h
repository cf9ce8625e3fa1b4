// Classes in the cells of a table. `table` gives each class's cell, as row * columns + column.
#pragma once
#include "ranking.h"

// -1 for an ignored label.
struct table_places : Map, ByElement {
  In<i32> labels;
  In<real> table;
  Out<i32> row, column;
  InOut<i64> errors;
  i64 site, columns, cells;
  FN void at(i64 i) const {
    real cell = labels[i] < 0 ? -1 : table[labels[i]];
    bool placed = cell >= 0 && cell < cells;
    if (labels[i] >= 0 && !placed) fail(errors, site, labels[i]);
    row.set(i, placed ? i64(cell) / columns : -1);
    column.set(i, placed ? i64(cell) % columns : -1);
  }
};

// Empty cells keep the value they have.
struct table_occupants : Map, ByElement {
  In<real> table;
  InOut<real> occupants;
  i64 cells;
  FN void at(i64 i) const {
    if (table[i] >= 0 && table[i] < cells) occupants.set(i64(table[i]), i);
  }
};

// The likeliest class in `beam` rows, listed as by `likeliest_classes`. A row of `within` has the
// probabilities of the columns in each of them.
struct likeliest_cell : Rows {
  In<real> listed, within, occupants;
  Out<i32> classes;
  Out<real> probabilities;
  i64 beam;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 columns = cols / beam;
    auto ids = listed + 2 * r * beam;
    Ranked best{-1, -1};
    for (i64 j = 0; j < beam; ++j) {
      auto occupant = occupants + i64(ids[j]) * columns, probability = within + (r * cols + j * columns);
      Ranked found = best_of(team, columns, [&](auto c) {
        return select(occupant[c] < real(0), real(-1), probability[c] * ids[beam + j]);
      });
      if (found.value > best.value) best = {found.value, i64(occupant[found.index])};
    }
    if (!team.leads()) return;
    classes.set(r, best.index);
    probabilities.set(r, max(best.value, real(0)));
  }
};

struct same_class : Map, ByElement {
  In<i32> classes, labels;
  Out<real> hits;
  FN void at(i64 i) const { hits.set(i, labels[i] >= 0 && classes[i] == labels[i]); }
};

// For one axis of the table, with `places` rows or columns. A class's first sample names its k candidates,
// stored as place + 1. `gains` sums how much lower the loss would be at each of them, and last at the average
// place. A class's first sample in the batch adds all of its samples, so that the order is fixed.
struct tally_gains : Map, ByElement {
  In<real> logits, mean_logits, listed;
  In<i32> labels, own;
  InOut<i32> candidates;
  InOut<real> gains;
  i64 places, k;
  FN void at(i64 r) const {
    i64 label = labels[r], leader = 0;
    while (labels[leader] != label) ++leader;
    if (own[r] < 0 || leader != r) return;
    if (!candidates[label * k])
      for (i64 j = 0; j < k; ++j) candidates.set(label * k + j, listed[2 * r * k + j] + 1);
    for (i64 sample = r; sample < count; ++sample) {
      if (labels[sample] != label) continue;
      auto z = logits + sample * places;
      for (i64 j = 0; j < k; ++j) gains.add(label * (k + 1) + j, z[candidates[label * k + j] - 1] - z[own[r]]);
      gains.add(label * (k + 1) + k, mean_logits[sample] - z[own[r]]);
    }
  }
};
