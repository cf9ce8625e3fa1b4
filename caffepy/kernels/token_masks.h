// Leaving out some of each sample's tokens. `places` has each token's place among those kept, or -1.
#pragma once
#include "random.h"

// Over (samples, tokens). Each token draws a number, and those with the `kept` lowest stay, in that order.
struct draw_token_places : Grid, ByElement {
  Out<i32> places;
  Random random;
  i64 first_index, kept;
  FN void at(i64 r, i64 c) const {
    u64 key = random.key(), own = random_bits(key, first_index + r * cols + c);
    i64 lower = 0;  // No two indices have the same bits.
    for (i64 other = 0; other < cols; ++other) lower += random_bits(key, first_index + r * cols + other) < own;
    places.set(r * cols + c, lower < kept ? lower : -1);
  }
};

// Over (samples x tokens, channels): from all tokens to those kept.
struct gather_kept_tokens : Grid {
  In<T> x;
  In<i32> places;
  Out<T> y;
  i64 tokens, kept;
  template <class I> FN void at(i64 r, I c) const {
    if (places[r] >= 0) y.set((r / tokens * kept + places[r]) * cols + c, x[r * cols + c]);
  }
};

// The way back. A gap gets `gap`, or zeros.
struct spread_kept_tokens : Grid {
  In<T> x;
  In<i32> places;
  In<real> gap;
  Out<T> y;
  i64 tokens, kept;
  template <class I> FN void at(i64 r, I c) const {
    Value<I> value = real(0);
    if (places[r] >= 0) value = x[(r / tokens * kept + places[r]) * cols + c];
    else if (gap) value = gap[c];
    y.set(r * cols + c, value);
  }
};

struct zero_kept_tokens : Grid {
  In<T> x;
  In<i32> places;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const {
    Value<I> value = real(0);
    if (places[r] < 0) value = x[r * cols + c];
    y.set(r * cols + c, value);
  }
};
