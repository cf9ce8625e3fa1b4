// One kernel for each documented loop.

struct every_member_halve_negatives : Map {
  In<T> sign, x;
  Out<T> y;
  template <class I> FN void at(I i) const { y.set(i, select(sign[i] < 0, x[i] / 2, x[i])); }
};

struct every_member_scale_columns : Grid {
  In<T> x;
  In<real> factors;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const { y.set(r * cols + c, x[r * cols + c] * factors[c]); }
};

struct every_member_column_products : Sums<1> {
  In<T> x, z;
  Out<real> y;
  template <class I, class V> FN void at(i64 r, I c, V* sums) const {
    sums[0] += x[r * cols + c] * z[r * cols + c];
  }
  FN void finish(i64 c, const double* totals) const { y.set(c, totals[0]); }
};

struct every_member_centre_rows : Rows {
  In<T> x;
  Out<T> y;
  real share;
  template <class Team> FN void row(Team team, i64 r) const {
    real total = team.sum(cols, [&](auto c) { return x[r * cols + c]; });
    real largest = team.max(cols, [&](auto c) { return x[r * cols + c]; });
    team.each(cols, [&](auto c) { y.set(r * cols + c, x[r * cols + c] - total / cols - share * largest); });
  }
};
