// Elementwise work on two blobs, of which one may be repeated to fit the other.
#pragma once

struct maximum : Map {
  In<T> x, z;
  Out<T> y;
  template <class I> FN void at(I i) const { y.set(i, max(x[i], z[i])); }
};

// Ties go to z.
struct maximum_backward : Map {
  In<T> x, z, dy;
  Out<T> dx, dz;
  template <class I> FN void at(I i) const {
    auto x_wins = x[i] > z[i];
    dx.set(i, select(x_wins, dy[i], real(0)));
    dz.set(i, select(x_wins, real(0), dy[i]));
  }
};

struct divide_where_positive : Map {
  In<T> x, z;
  Out<T> y;
  template <class I> FN void at(I i) const { y.set(i, select(z[i] > real(0), x[i] / z[i], real(0))); }
};

struct times_weight : Map {
  In<T> x;
  In<real> weight;
  Out<T> y;
  template <class I> FN void at(I i) const { y.set(i, weight[0] * x[i]); }
};

// y = factor[row] * x + addend
struct scale_each_row : Grid {
  In<T> x, addend;
  In<real> factor;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const {
    auto product = factor[r] * x[r * cols + c];
    y.set(r * cols + c, addend ? product + addend[r * cols + c] : product);
  }
};

// y = a * x + b + addend, where each group of rows has its own row of a and of b.
struct scale_row_groups : Grid {
  In<T> x, addend;
  In<real> a, b;
  Out<T> y;
  i64 group_rows;
  template <class I> FN void at(i64 r, I c) const {
    I own = i64(u32(r) / u32(group_rows)) * cols + c;
    Value<I> value = x[r * cols + c];
    if (a) value *= a[own];
    if (b) value += b[own];
    y.set(r * cols + c, addend ? value + addend[r * cols + c] : value);
  }
};

// Cuts each group of rows into `runs` runs, and adds up x, or x * z, down each run.
struct sum_row_runs : Grid {
  In<T> x, z;
  Out<real> y;
  i64 group_rows, runs, run_rows;
  real scale;
  template <class I> FN void at(i64 r, I c) const {
    i64 group = u32(r) / u32(runs), begin = (r - group * runs) * run_rows;
    Value<I> sum = real(0);
    for (i64 row = begin; row < imin(begin + run_rows, group_rows); ++row) {
      I i = (group * group_rows + row) * cols + c;
      sum += z ? x[i] * z[i] : x[i];
    }
    y.set(r * cols + c, scale * sum);
  }
};
