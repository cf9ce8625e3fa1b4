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

// How the products take a row: as it is, or at unit length.
struct Loading {
  i64 to_unit;
  real eps;
  template <class Team> FN real factor(Team team, In<real> w, i64 cols) const {
    return to_unit ? 1 / sqrt(eps + team.sum(cols, [&](auto c) { return w[c] * w[c]; })) : 1;
  }
  // Given `dy`, the gradient of the loaded row, calls use(c, gradient of w[c]), which may change w[c].
  // `loaded` gets the loaded row if it is given, and may be the memory of `dy`.
  template <class Team, class Use>
  FN void backward(Team team, In<real> w, In<T> dy, Out<T> loaded, i64 at, i64 cols, Use use) const {
    real scale = factor(team, w, cols);
    real overlap = to_unit ? team.sum(cols, [&](auto c) { return w[c] * scale * dy[at + c]; }) : 0;
    team.each(cols, [&](auto c) {
      auto y = w[c] * scale, gradient = (dy[at + c] - overlap * y) * scale;
      if (loaded) loaded.set(at + c, y);
      use(c, gradient);
    });
  }
};

// The tile as the products take it: in the storage type, and zero where it is empty.
struct load_classes : Rows {
  In<real> w;
  TileClasses tile;
  Loading loading;
  Out<T> y;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 row = tile.row_of(r);
    if (row < 0) return team.each(cols, [&](auto c) { y.set(r * cols + c, real(0)); });
    auto own = w + row * cols;
    real scale = loading.factor(team, own, cols);
    team.each(cols, [&](auto c) { y.set(r * cols + c, own[c] * scale); });
  }
};

// It has the weights at hand, so it can load them as well.
struct load_classes_backward : Rows {
  In<real> w;
  TileClasses tile;
  Loading loading;
  In<T> dy;
  Out<T> loaded;
  Out<real> gradient;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 row = tile.row_of(r), at = r * cols;
    if (row < 0)
      return team.each(cols, [&](auto c) {
        gradient.set(at + c, real(0));
        if (loaded) loaded.set(at + c, real(0));
      });
    loading.backward(team, w + row * cols, dy, loaded, at, cols, [&](auto c, auto g) { gradient.set(at + c, g); });
  }
};

// `load_classes_backward` and the update in one. `loaded` has the weights from before the update.
struct update_classes : Rows {
  Rule rule;
  TileClasses tile;
  Loading loading;
  In<T> dy;
  Out<T> loaded;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 row = tile.row_of(r), at = r * cols;
    if (row < 0) {
      if (loaded) team.each(cols, [&](auto c) { loaded.set(at + c, real(0)); });
      return;
    }
    In<real> w{rule.w.data + row * cols};
    loading.backward(team, w, dy, loaded, at, cols, [&](auto c, auto g) { rule.apply(row * cols + c, g); });
  }
};
