// y = activation(a[c] * x + b[c] + residual), and its gradients. A row is a pixel and a column a channel.
//
// A cell is read in full before any of it is written: an output may lie on an input, and a load that
// follows a store would have to be made again.
//
// is_usual() names the operands that most calls have and lack. A CPU has a faster loop for those calls.
#pragma once
#include "signs.h"

template <class I> FN Value<I> value_or(In<real> values, I c, real absent) {
  return values ? values[c] : Value<I>(absent);
}

template <class I> struct Channel { I c; Value<I> a, b, slope; };

// Any part may be absent. Where only the sign matters, backward may be given `output` or its `signs` for x.
struct Affine {
  In<T> x, residual, output;
  In<u8> signs;
  In<real> a, b, slope;
  real leak;
  i64 activated;
  FN bool activates_x_alone() const { return activated && !(residual || output || signs); }
  template <class I> FN Channel<I> channel(I c) const {
    return {c, value_or(a, c, 1), value_or(b, c, -0.0), value_or(slope, c, leak)};  // adding -0 changes nothing
  }
  template <class I> FN Value<I> scaled(I i, const Channel<I>& channel) const { return x[i] * channel.a + channel.b; }
  template <class I> FN Value<I> before_activation(I i, const Channel<I>& channel) const {
    if (output) return output[i];
    if (signs) return read_signs(signs, i);
    return residual ? scaled(i, channel) + residual[i] : scaled(i, channel);
  }
  // `value`, times the activation's slope at z.
  template <class V, class I> static FN V gate(V z, V value, const Channel<I>& channel) {
    return select(z > real(0), value, value * channel.slope);
  }
};

// Passes over ops add the rest: the residual's own a and b, an addend after the activation, and the signs.
struct AffineForward {
  Affine affine;
  In<real> residual_a, residual_b;
  In<T> addend;
  Out<T> y;
  Out<u8> y_signs;
  FN bool is_usual() const { return affine.activates_x_alone() && !(addend || y_signs); }
  template <class I> struct Column : Channel<I> { Value<I> residual_a, residual_b; };
  template <class I> FN Column<I> column(I c) const {
    return {affine.channel(c), value_or(residual_a, c, 1), value_or(residual_b, c, -0.0)};
  }
  template <class I> FN Value<I> value(I i, const Column<I>& column) const {
    Value<I> z = affine.scaled(i, column);
    if (affine.residual) z += as_stored(affine.residual[i] * column.residual_a + column.residual_b);
    if (affine.activated) z = affine.gate(z, z, column);
    return addend ? as_stored(z) + addend[i] : z;
  }
  template <class I> FN void set(I i, Value<I> value) const {
    y.set(i, value);
    if (y_signs) write_signs(y_signs, i, as_stored(value));
  }
};

struct affine_forward : Grid {
  AffineForward forward;
  FN bool is_usual() const { return forward.is_usual(); }
  template <class I> FN auto load_column(I c) const { return forward.column(c); }
  template <class I> FN void at(i64 r, const AffineForward::Column<I>& column) const {
    I i = r * cols + column.c;
    forward.set(i, forward.value(i, column));
  }
};

// From the sums of dz and of dz * (x - mean): the gradients of gamma and beta, and the correction that
// batch statistics take from dx. dz is the gradient before the activation.
struct ScaleGradients {
  In<real> mean, inverse_deviation;
  Out<real> dgamma, dbeta, correction;
  double samples;
  template <class I> FN Value<I> weighted(Value<I> dz, In<T> x, I i, Value<I> its_mean) const {
    return dgamma || correction ? dz * (x[i] - its_mean) : Value<I>(0);
  }
  FN void finish(i64 c, i64 cols, double total, double weighted_total) const {
    double inverse = inverse_deviation ? inverse_deviation[c] : 1;
    if (dbeta) dbeta.set(c, total);
    if (dgamma) dgamma.set(c, weighted_total * inverse);
    if (correction) {
      correction.set(c, total / samples);
      correction.set(cols + c, weighted_total * inverse * inverse / samples);
    }
  }
};

// `y` is forward's output made again, for an affine that `activates_x_alone`.
struct AffineSums {
  Affine affine;
  In<T> dy;
  Out<T> dz, y;
  Out<real> dslope;
  ScaleGradients scale;
  template <class I> struct Column : Channel<I> { Value<I> mean; };
  template <class I> FN Column<I> column(I c) const { return {affine.channel(c), value_or(scale.mean, c, 0)}; }
  // Adds to three sums, and gives dz without storing it.
  template <class I, class V> FN V add(I i, const Column<I>& column, V* sums) const {
    V g = dy[i];
    if (affine.activated) {
      V z = affine.before_activation(i, column);
      if (dslope) sums[2] += g * min(z, real(0));
      g = affine.gate(z, g, column);
    }
    if (dz) g = as_stored(g);
    sums[0] += g;
    sums[1] += scale.weighted(g, affine.x, i, column.mean);
    return g;
  }
  template <class I, class V> FN void store(I i, const Column<I>& column, V its_dz) const {
    if (y) y.set(i, affine.gate(affine.scaled(i, column), affine.scaled(i, column), column));
    if (dz) dz.set(i, its_dz);
  }
  FN void finish(i64 c, i64 cols, const double* totals) const {
    scale.finish(c, cols, totals[0], totals[1]);
    if (dslope) dslope.set(c, totals[2]);
  }
};

// The parameters' gradients, the correction and, if asked for, dz.
struct affine_backward_sums : Sums<3> {
  AffineSums own;
  FN bool is_usual() const { return own.affine.activates_x_alone() && own.scale.correction && !own.dz; }
  template <class I> FN auto load_column(I c) const { return own.column(c); }
  template <class I, class V> FN void at(i64 r, const AffineSums::Column<I>& column, V* sums) const {
    I i = r * cols + column.c;
    own.store(i, column, own.add(i, column, sums));
  }
  FN void finish(i64 c, const double* totals) const { own.finish(c, cols, totals); }
};

// dx = factor * (dz - correction[0] - correction[1] * (x - mean))
struct InputGradient {
  In<real> factor, mean, correction;
  Out<T> dx;
  template <class I> struct Column { Value<I> factor, mean, shift, tilt; };
  template <class I> FN Column<I> column(I c, i64 cols) const {
    if (!correction) return {value_or(factor, c, 1), 0, 0, 0};
    return {value_or(factor, c, 1), mean[c], correction[c], correction[cols + c]};
  }
  template <class I> FN Value<I> value(Value<I> dz, In<T> x, I i, const Column<I>& column) const {
    if (correction) dz -= column.shift + column.tilt * (x[i] - column.mean);
    return dz * column.factor;
  }
};

struct AffineBackward {
  Affine affine;
  In<T> dy, addend;
  InputGradient input;
  template <class I> struct Column : Channel<I> { InputGradient::Column<I> input; };
  template <class I> FN Column<I> column(I c, i64 cols) const { return {affine.channel(c), input.column(c, cols)}; }
  template <class I> FN Value<I> dz(I i, const Column<I>& column) const {
    return affine.activated ? affine.gate(affine.before_activation(i, column), dy[i], column) : dy[i];
  }
  template <class I> FN Value<I> dx(Value<I> dz, I i, const Column<I>& column) const {
    Value<I> own = input.value(dz, affine.x, i, column.input);
    return addend ? as_stored(own) + addend[i] : own;
  }
};

struct affine_backward : Grid {
  AffineBackward backward;
  FN bool is_usual() const { return backward.affine.activates_x_alone() && backward.input.correction && !backward.addend; }
  template <class I> FN auto load_column(I c) const { return backward.column(c, cols); }
  template <class I> FN void at(i64 r, const AffineBackward::Column<I>& column) const {
    I i = r * cols + column.c;
    backward.input.dx.set(i, backward.dx(backward.dz(i, column), i, column));
  }
};

struct clamp_parameter : Map {
  InOut<real> w;
  real low, high;
  template <class I> FN void at(I i) const { w.set(i, min(high, max(low, w[i]))); }
};
