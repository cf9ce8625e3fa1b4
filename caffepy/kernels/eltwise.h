// The maximum of two blobs, and its gradients.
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
