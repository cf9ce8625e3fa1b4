// Elements picked by their place: gathers and their gradients, sliding windows, and ranking.
#pragma once

// An index outside [0, limit) is reported, and becomes -1.
struct check_row_indices : Map, ByElement {
  In<i32> raw;
  Out<i32> indices;
  InOut<i64> errors;
  i64 site, limit;
  FN void at(i64 i) const {
    bool valid = raw[i] >= 0 && raw[i] < limit;
    if (!valid) fail(errors, site, raw[i], i);
    indices.set(i, valid ? raw[i] : -1);
  }
};

// As take_rows, for class ids.
struct take_integer_rows : Grid, ByElement {
  In<i32> x, indices;
  Out<i32> y;
  FN void at(i64 r, i64 c) const { y.set(r * cols + c, indices[r] < 0 ? 0 : x[indices[r] * cols + c]); }
};

// Chains the places that hold the same index, so that one thread can add them up in a fixed order.
struct link_repeated_indices : Map, ByElement {
  In<i32> indices;
  Out<i32> next, starts_chain;
  FN void at(i64 i) const {
    i64 before = i - 1, after = i + 1;
    while (before >= 0 && indices[before] != indices[i]) --before;
    while (after < count && indices[after] != indices[i]) ++after;
    starts_chain.set(i, before < 0 && indices[i] >= 0);
    next.set(i, after);
  }
};

// Rows that nothing took keep their value.
struct take_rows_backward : Grid {
  In<T> dy;
  In<i32> indices, next, starts_chain;
  InOut<T> dx;
  template <class I> FN void at(i64 r, I c) const {
    if (!starts_chain[r]) return;
    Value<I> sum = real(0);
    for (i64 taker = r; taker < rows; taker = next[taker]) sum += dy[taker * cols + c];
    dx.set(indices[r] * cols + c, sum);
  }
};

struct take_columns : Grid {
  In<T> x;
  In<i32> indices;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const {
    y.set(r * cols + c, by_lane(c, [&](i64 column) { return x[r * cols + indices[column]]; }));
  }
};

// A window that slides along one axis. The later axes hold `inner` pixels.
struct Taps {
  i64 length, steps, size, stride, pad, dilation, inner;
};

// (outer, length, inner, channel) to (outer, steps, inner, channel, size)
struct unfold_axis : Grid, ByElement {
  Taps taps;
  In<T> x;
  Out<T> y;
  FN void at(i64 r, i64 c) const {
    i64 line = r / taps.inner, outer = line / taps.steps;
    for (i64 tap = 0; tap < taps.size; ++tap) {
      i64 place = line % taps.steps * taps.stride - taps.pad + tap * taps.dilation;
      i64 row = (outer * taps.length + place) * taps.inner + r % taps.inner;
      y.set((r * cols + c) * taps.size + tap, place >= 0 && place < taps.length ? x[row * cols + c] : real(0));
    }
  }
};

// The transpose of unfold_axis: each element is the sum of its copies.
struct fold_axis : Grid, ByElement {
  Taps taps;
  In<T> x;
  Out<T> y;
  FN void at(i64 r, i64 c) const {
    i64 line = r / taps.inner, outer = line / taps.length;
    real sum = 0;
    for (i64 tap = 0; tap < taps.size; ++tap) {
      i64 start = line % taps.length + taps.pad - tap * taps.dilation, step = start / taps.stride;
      i64 row = (outer * taps.steps + step) * taps.inner + r % taps.inner;
      if (start >= 0 && step * taps.stride == start && step < taps.steps) sum += x[(row * cols + c) * taps.size + tap];
    }
    y.set(r * cols + c, sum);
  }
};

// Each row's k largest values, in falling order. Among equals the later column comes first.
struct rank_columns : Rows, ByElement {
  In<T> x;
  Out<real> values;
  Out<i32> indices;
  i64 k;
  template <class Team> FN void row(Team team, i64 r) const {
    constexpr i64 kDigit = 1 << 16;  // a column is found as two digits, each of which a float holds exactly
    auto scores = x + r * cols;
    real value = INFINITY;
    i64 column = cols;
    for (i64 rank = 0; rank < k; ++rank) {
      auto remains = [&](i64 c) { return scores[c] < value || (scores[c] == value && c < column); };
      real best = team.max(cols, [&](i64 c) { return remains(c) ? scores[c] : real(-INFINITY); });
      auto wins = [&](i64 c) { return scores[c] == best && remains(c); };
      i64 start = kDigit * i64(team.max(cols, [&](i64 c) { return real(wins(c) ? c / kDigit : 0); }));
      i64 rest = imin(kDigit, cols - start);
      column = start + i64(team.max(rest, [&](i64 c) { return real(wins(start + c) ? c : 0); }));
      value = best;
      if (team.leads()) {
        values.set(r * k + rank, scores[column]);
        indices.set(r * k + rank, column);
      }
    }
  }
};
