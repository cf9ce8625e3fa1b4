// Totals over the slices of a batch, each of which has left a row of sums. See program/slicing.py.
#pragma once

struct add_slices : Map {
  In<real> sums;
  In<T> addend;
  Out<T> total;
  i64 slices;
  template <class I> FN void at(I i) const {
    Value<I> sum = sums[i];
    for (i64 slice = 1; slice < slices; ++slice) sum += sums[slice * count + i];
    total.set(i, addend ? sum + addend[i] : sum);
  }
};

struct add_slices_of_moments : Map, ByElement {
  In<double> sums;
  Out<double> total;
  i64 slices;
  FN void at(i64 i) const {
    double sum = 0;
    for (i64 slice = 0; slice < slices; ++slice) sum += sums[slice * count + i];
    total.set(i, sum);
  }
};
