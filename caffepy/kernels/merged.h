// Kernels that do for many tensors what their namesakes do for one. See program/merging.py.
//
// The members of `each_` have an entry for each tensor. 48 entries fit in the 4 KiB that CUDA allows a
// kernel's arguments, so no table has to lie in the device's memory.
#pragma once
#include "solver.h"

struct Piece { i64 tensor, start, count; };

// Every tensor is cut into pieces of up to `cols` elements, and each piece is a row of the kernel.
struct Pieces {
  i64 tensors;
  i64 first_rows[48], counts[48];
  FN Piece at(i64 r, i64 cols) const {
    i64 low = 0;
    for (i64 high = tensors; high - low > 1;) {
      i64 middle = (low + high) / 2;
      if (first_rows[middle] <= r) low = middle;
      else high = middle;
    }
    i64 start = (r - first_rows[low]) * cols;
    return {low, start, imin(cols, counts[low] - start)};
  }
};

template <class Operands, class Team> FN void convert_piece(const Operands& each, Piece piece, Team team) {
  auto x = each.x[piece.tensor] + piece.start;
  auto y = each.y[piece.tensor] + piece.start;
  team.each(piece.count, [&](auto i) { y.set(i, x[i]); });
}

struct NarrowOperands {
  In<real> x[48];
  Out<T> y[48];
};

struct narrow_many : Rows {
  Pieces pieces;
  NarrowOperands each_;
  template <class Team> FN void row(Team team, i64 r) const { convert_piece(each_, pieces.at(r, cols), team); }
};

struct WidenOperands {
  In<T> x[48];
  Out<real> y[48];
};

struct widen_many : Rows {
  Pieces pieces;
  WidenOperands each_;
  template <class Team> FN void row(Team team, i64 r) const { convert_piece(each_, pieces.at(r, cols), team); }
};

struct UpdateOperands {
  InOut<real> w[48], history[48], second_history[48];
  In<T> gradient[48];
  Out<real> step[48];
  i64 site[48];
  real rate_multiplier[48], decay[48];
};

struct update_many : Rows {
  Pieces pieces;
  Rule rule;
  UpdateOperands each_;
  template <class Team> FN void row(Team team, i64 r) const {
    Piece piece = pieces.at(r, cols);
    i64 k = piece.tensor;
    Rule own = rule;
    own.w = each_.w[k], own.history = each_.history[k], own.second_history = each_.second_history[k];
    own.site = each_.site[k], own.rate_multiplier = each_.rate_multiplier[k], own.decay = each_.decay[k];
    auto gradient = each_.gradient[k];
    auto step = each_.step[k];
    team.each(piece.count, [&](auto c) {
      auto i = piece.start + c;
      auto taken = own.apply(i, gradient[i]);
      if (step) step.set(i, taken);
    });
  }
};
