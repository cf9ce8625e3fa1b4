// Two neighbouring kernels of affine.h or statistics.h as one, which saves reading a tensor again.
// Passes over ops make these; the arguments of the second kernel start with "next_". What one hands to the
// other is rounded as if it had been stored, so the results are those of the two.
#pragma once
#include "affine.h"
#include "statistics.h"

// affine_forward, then batch_moments of y. Every thread reads the first row, so y may not lie on an input.
struct affine_forward_and_moments : Sums<2> {
  AffineForward forward;
  Moments next_;
  FN bool is_usual() const { return !(forward.affine.activated || forward.addend || forward.y_signs); }
  template <class I> struct Column : AffineForward::Column<I> { Value<I> origin; };
  template <class I> FN Column<I> load_column(I c) const {
    auto own = forward.column(c);
    return {own, as_stored(forward.value(c, own))};
  }
  template <class I, class V> FN void at(i64 r, const Column<I>& column, V* sums) const {
    I i = r * cols + column.c;
    V y = as_stored(forward.value(i, column));
    Moments::add(y - column.origin, sums);
    forward.set(i, y);
  }
  FN void finish(i64 c, const double* totals) const { next_.finish(c, rows, cols, forward.y[c], totals); }
};

// affine_backward, then the sums over dx of a layer with no activation, or of a bias.
struct affine_backward_and_sums : Sums<2> {
  AffineBackward backward;
  In<T> next_x;
  ScaleGradients next_;
  template <class I> struct Column : AffineBackward::Column<I> { Value<I> next_mean; };
  template <class I> FN Column<I> load_column(I c) const { return {backward.column(c, cols), value_or(next_.mean, c, 0)}; }
  template <class I, class V> FN void at(i64 r, const Column<I>& column, V* sums) const {
    I i = r * cols + column.c;
    V dx = as_stored(backward.dx(backward.dz(i, column), i, column));
    sums[0] += dx;
    sums[1] += next_.weighted(dx, next_x, i, column.next_mean);
    backward.input.dx.set(i, dx);
  }
  FN void finish(i64 c, const double* totals) const { next_.finish(c, cols, totals[0], totals[1]); }
};

// affine_backward_sums, then the sums over dz of a layer with no activation, or of a bias.
struct affine_backward_two_sums : Sums<4> {
  AffineSums own;
  In<T> next_x;
  ScaleGradients next_;
  FN bool is_usual() const { return own.affine.activates_x_alone() && own.dz && !next_x; }
  template <class I> struct Column : AffineSums::Column<I> { Value<I> next_mean; };
  template <class I> FN Column<I> load_column(I c) const { return {own.column(c), value_or(next_.mean, c, 0)}; }
  template <class I, class V> FN void at(i64 r, const Column<I>& column, V* sums) const {
    I i = r * cols + column.c;
    V dz = own.add(i, column, sums);
    sums[3] += next_.weighted(dz, next_x, i, column.next_mean);
    own.store(i, column, dz);
  }
  FN void finish(i64 c, const double* totals) const {
    own.finish(c, cols, totals);
    next_.finish(c, cols, totals[0], totals[3]);
  }
};

// affine_backward for both branches of a sum, which have one dz.
struct affine_backward_pair : Grid {
  AffineBackward backward;
  In<T> next_x;
  InputGradient next_;
  template <class I> struct Column : AffineBackward::Column<I> { InputGradient::Column<I> next; };
  template <class I> FN Column<I> load_column(I c) const { return {backward.column(c, cols), next_.column(c, cols)}; }
  template <class I> FN void at(i64 r, const Column<I>& column) const {
    I i = r * cols + column.c;
    Value<I> dz = backward.dz(i, column);
    Value<I> dx = backward.dx(dz, i, column), next_dx = next_.value(dz, next_x, i, column.next);
    backward.input.dx.set(i, dx);
    next_.dx.set(i, next_dx);
  }
};
