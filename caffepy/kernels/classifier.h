// A tile of a classifier's weights, on its way into the products and back. A row is one class.
#pragma once
#include "solver.h"

// The tile has `size` classes, at `indices` if those are given. Further rows only pad it.
struct TileClasses {
  In<i32> indices;
  i64 size;
  // The row of the weights, or -1 for an empty row of the tile.
  FN i64 row_of(i64 r) const { return r >= size ? -1 : indices ? indices[r] : r; }
};

template <class Team> FN real inverse_length_of(Team team, In<real> w, i64 cols, real eps) {
  return 1 / sqrt(eps + team.sum(cols, [&](auto c) { return w[c] * w[c]; }));
}

// Given `dy`, the gradient of w / |w|, calls use(c, gradient of w[c]) for each column, which may change w[c].
// `unit` gets w / |w| if it is given, and may be the memory of `dy`.
template <class Team, class Use>
FN void through_unit_length(Team team, In<real> w, In<T> dy, Out<T> unit, i64 at, i64 cols, real eps, Use use) {
  real inverse = inverse_length_of(team, w, cols, eps);
  real overlap = team.sum(cols, [&](auto c) { return w[c] * inverse * dy[at + c]; });
  team.each(cols, [&](auto c) {
    auto y = w[c] * inverse, gradient = (dy[at + c] - overlap * y) * inverse;
    if (unit) unit.set(at + c, y);
    use(c, gradient);
  });
}

// The tile as the products take it: in the storage type, at unit length if asked, and zero where it is empty.
struct load_classes : Rows {
  In<real> w;
  TileClasses tile;
  Out<T> y;
  i64 to_unit;
  real eps;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 row = tile.row_of(r);
    if (row < 0) return team.each(cols, [&](auto c) { y.set(r * cols + c, real(0)); });
    auto own = w + row * cols;
    real inverse = to_unit ? inverse_length_of(team, own, cols, eps) : 1;
    team.each(cols, [&](auto c) { y.set(r * cols + c, own[c] * inverse); });
  }
};

// The backward of `load_classes` at unit length. It has the weights at hand, so it can load them as well.
struct unit_classes_backward : Rows {
  In<real> w;
  TileClasses tile;
  In<T> dy;
  Out<T> unit;
  Out<real> gradient;
  real eps;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 row = tile.row_of(r), at = r * cols;
    if (row < 0)
      return team.each(cols, [&](auto c) {
        gradient.set(at + c, real(0));
        if (unit) unit.set(at + c, real(0));
      });
    through_unit_length(team, w + row * cols, dy, unit, at, cols, eps, [&](auto c, auto g) { gradient.set(at + c, g); });
  }
};

// `unit_classes_backward` and the update in one. `unit` has the weights from before the update.
struct update_unit_classes : Rows {
  Rule rule;
  TileClasses tile;
  In<T> dy;
  Out<T> unit;
  real eps;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 row = tile.row_of(r), at = r * cols;
    if (row < 0) {
      if (unit) team.each(cols, [&](auto c) { unit.set(at + c, real(0)); });
      return;
    }
    In<real> w{rule.w.data + row * cols};
    through_unit_length(team, w, dy, unit, at, cols, eps, [&](auto c, auto g) { rule.apply(row * cols + c, g); });
  }
};
