struct softsign_forward : Map {
  In<T> x;
  Out<T> y;
  template <class I> FN void at(I i) const { y.set(i, x[i] / (1 + abs(x[i]))); }
};

struct softsign_backward : Map {
  In<T> y, dy;
  Out<T> dx;
  template <class I> FN void at(I i) const { dx.set(i, dy[i] * (1 - abs(y[i])) * (1 - abs(y[i]))); }
};
