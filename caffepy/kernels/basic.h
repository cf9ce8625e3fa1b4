// Fills, copies, sums and products that tracing itself relies on.
#pragma once

struct fill : Map {
  Out<T> y;
  real value;
  template <class I> FN void at(I i) const { y.set(i, value); }
};

// y = a * x + b * z + shift
struct combine : Map {
  In<T> x, z;
  Out<T> y;
  real a, b, shift;
  template <class I> FN void at(I i) const {
    auto sum = a * x[i] + shift;
    y.set(i, z ? sum + b * z[i] : sum);
  }
};

struct multiply : Map {
  In<T> x, z;
  Out<T> y;
  template <class I> FN void at(I i) const { y.set(i, x[i] * z[i]); }
};

struct widen : Map {
  In<T> x;
  Out<real> y;
  template <class I> FN void at(I i) const { y.set(i, x[i]); }
};

struct narrow : Map {
  In<real> x;
  Out<T> y;
  template <class I> FN void at(I i) const { y.set(i, x[i]); }
};

struct copy_rows : Grid {
  In<T> x;
  Out<T> y;
  i64 x_stride, y_stride;
  template <class I> FN void at(i64 r, I c) const { y.set(r * y_stride + c, x[r * x_stride + c]); }
};

// Calls f with `data` cast to the type numbered as in program/dtypes.py.
template <class F> FN void with_type(const void* data, i64 code, F f) {
  switch (code) {
    case 0: return f((u8*)data);
    case 1: return f((i32*)data);
    case 2: return f((i64*)data);
    case 3: return f((bf16*)data);
    case 4: return f((float*)data);
    default: return f((double*)data);
  }
}

template <class To, class From> FN void convert(To& to, From from) { to = To(from); }

// Any types and strides. The last of the axes is the row.
struct copy_strided : Rows, ByElement {
  In<void> x;
  Out<void> y;
  i64 x_type, y_type, axes;
  i64 shape[8], x_strides[8], y_strides[8];
  template <class Team> FN void row(Team team, i64 r) const {
    i64 from = 0, to = 0;
    for (i64 axis = axes - 2; axis >= 0; r /= shape[axis--]) {
      from += r % shape[axis] * x_strides[axis];
      to += r % shape[axis] * y_strides[axis];
    }
    i64 x_step = x_strides[axes - 1], y_step = y_strides[axes - 1];
    with_type(x.data, x_type, [&](auto* source) {
      with_type(y.data, y_type, [&](auto* target) {
        team.each(cols, [&](i64 c) { convert(target[to + c * y_step], source[from + c * x_step]); });
      });
    });
  }
};

// y[col] = scale * sum over rows of x, or of x * z
struct sum_columns : Sums<1> {
  In<T> x, z;
  Out<real> y;
  real scale;
  template <class I, class V> FN void at(i64 r, I c, V* sums) const {
    sums[0] += z ? x[r * cols + c] * z[r * cols + c] : x[r * cols + c];
  }
  FN void finish(i64 c, const double* totals) const { y.set(c, scale * totals[0]); }
};

// y[row] = scale * sum over columns of x, or of x * z
struct sum_rows : Rows {
  In<T> x, z;
  Out<real> y;
  real scale;
  template <class Team> FN void row(Team team, i64 r) const {
    real total = team.sum(cols, [&](auto c) { return z ? x[r * cols + c] * z[r * cols + c] : x[r * cols + c]; });
    if (team.leads()) y.set(r, scale * total);
  }
};
