// Classes with several neighbouring rows of weights each, of which a sample takes the nearest.
#pragma once

// The rows of each of `classes`. An empty class, -1, has empty rows.
struct sub_center_rows : Map, ByElement {
  In<i32> classes;
  Out<i32> indices;
  i64 sub_centers;
  FN void at(i64 i) const {
    i64 own = classes[i / sub_centers];
    indices.set(i, own < 0 ? -1 : own * sub_centers + i % sub_centers);
  }
};

// The largest of each group of products, and its place in the group. The first wins a tie.
struct nearest_sub_center : Map {
  In<real> products;
  Out<real> logits;
  Out<u8> nearest;
  i64 sub_centers;
  FN bool is_usual() const { return sub_centers == 3; }
  template <class I> FN void at(I i) const {
    auto product = [&](i64 k) { return by_lane(i, [&](i64 group) { return products[group * sub_centers + k]; }); };
    Value<I> best = product(0), place = real(0);
    for (i64 k = 1; k < sub_centers; ++k) {
      Value<I> next = product(k);
      place = select(next > best, real(k), place);
      best = select(next > best, next, best);
    }
    logits.set(i, best);
    nearest.set(i, place);
  }
};

struct nearest_sub_center_backward : Map, ByElement {
  In<T> dz;
  In<u8> nearest;
  Out<T> gradient;
  i64 sub_centers;
  FN bool is_usual() const { return sub_centers == 3; }
  FN void at(i64 i) const {
    // Two writes cost less than a comparison whose outcome a CPU cannot predict.
    for (i64 k = 0; k < sub_centers; ++k) gradient.set(i * sub_centers + k, real(0));
    gradient.set(i * sub_centers + nearest[i], dz[i]);
  }
};
