// Rows of a matrix as vectors: picking some of them, and scaling them to unit length.
#pragma once

// y[r] = x[indices[r]], or zeros where the index is negative
struct take_rows : Grid {
  In<real> x;
  In<i32> indices;
  Out<real> y;
  template <class I> FN void at(i64 r, I c) const {
    if (indices[r] < 0) return y.set(r * cols + c, real(0));
    y.set(r * cols + c, x[i64(indices[r]) * cols + c]);
  }
};

// y[indices[r]] += x[r], where no index occurs twice and negative ones are skipped
struct add_to_rows : Grid {
  In<real> x;
  In<i32> indices;
  InOut<real> y, touched;
  template <class I> FN void at(i64 r, I c) const {
    i64 row = indices[r];
    if (row < 0) return;
    y.add(row * cols + c, x[r * cols + c]);
    if (touched && first(c) == 0) touched.set(row, 1);
  }
};

// y[labels[r]] += x[r]. A label's first row adds all that have it, so that the order is fixed.
struct add_by_label : Rows {
  In<real> x;
  In<i32> labels;
  InOut<real> y;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 label = labels[r], leader = 0;
    while (labels[leader] != label) ++leader;
    if (label < 0 || leader != r) return;
    for (i64 j = r; j < rows; ++j)
      if (labels[j] == label) team.each(cols, [&](auto c) { y.add(label * cols + c, x[j * cols + c]); });
  }
};

// y = x / sqrt(x . x + eps). The two may be the same memory.
struct unit_rows : Rows {
  In<T> x;
  Out<T> y;
  Out<real> inverse_length;
  real eps;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real inverse = 1 / sqrt(eps + team.sum(cols, [&](auto c) { return x[at + c] * x[at + c]; }));
    team.each(cols, [&](auto c) { y.set(at + c, x[at + c] * inverse); });
    if (inverse_length && team.leads()) inverse_length.set(r, inverse);
  }
};

struct unit_rows_backward : Rows {
  In<T> y, dy;
  In<real> inverse_length;
  Out<T> dx;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real inverse = inverse_length[r];
    real overlap = team.sum(cols, [&](auto c) { return y[at + c] * dy[at + c]; });
    team.each(cols, [&](auto c) { dx.set(at + c, (dy[at + c] - overlap * y[at + c]) * inverse); });
  }
};
