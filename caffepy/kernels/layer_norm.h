// Giving each row of a matrix zero mean and unit variance.
#pragma once

struct standardize_rows : Rows {
  In<T> x;
  Out<T> y;
  Out<real> inverse_deviation;
  real eps;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real mean = team.sum(cols, [&](auto c) { return x[at + c]; }) / cols;
    real variance = team.sum(cols, [&](auto c) { return (x[at + c] - mean) * (x[at + c] - mean); }) / cols;
    real inverse = 1 / sqrt(variance + eps);
    team.each(cols, [&](auto c) { y.set(at + c, (x[at + c] - mean) * inverse); });
    if (team.leads()) inverse_deviation.set(r, inverse);
  }
};

struct standardize_rows_backward : Rows {
  In<T> y, dy;
  In<real> inverse_deviation;
  Out<T> dx;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 at = r * cols;
    real inverse = inverse_deviation[r];
    real mean = team.sum(cols, [&](auto c) { return dy[at + c]; }) / cols;
    real overlap = team.sum(cols, [&](auto c) { return y[at + c] * dy[at + c]; }) / cols;
    team.each(cols, [&](auto c) { dx.set(at + c, (dy[at + c] - mean - overlap * y[at + c]) * inverse); });
  }
};
