// Random numbers as hashes of (seed, purpose, pass, index), so that no rank count changes them.
#pragma once

FN u64 scramble(u64 x) {  // SplitMix64's output function
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

FN u64 random_bits(u64 key, i64 index) { return scramble(key + u64(index + 1) * 0x9e3779b97f4a7c15ull); }

// Strictly between 0 and 1, and the same in every precision.
FN real random_unit(u64 key, i64 index) {
  return (real(i32(random_bits(key, index) >> 41)) + real(0.5)) * real(1.0 / (1 << 23));
}

// Filled from `Trace.random`.
struct Random {
  In<i64> clock;
  u64 purpose;
  i64 every_pass;
  FN u64 key() const { return random_bits(random_bits(u64(clock[0]), i64(purpose)), every_pass ? clock[1] : -1); }
};

struct fill_uniform : Map {
  Out<real> y;
  Random random;
  i64 first_index;
  real low, high;
  template <class I> FN void at(I i) const {
    u64 key = random.key();
    y.set(i, low + (high - low) * by_lane(i + first_index, [&](i64 j) { return random_unit(key, j); }));
  }
};

struct fill_gaussian : Map {
  Out<real> y;
  Random random;
  i64 first_index;
  real mean, deviation, density;
  template <class I> FN void at(I i) const {
    u64 key = random.key();
    auto draw = [&](u64 stream) { return by_lane(i + first_index, [&](i64 j) { return random_unit(stream, j); }); };
    // Box-Muller over a half turn, where a short series gives the sine.
    auto angle = (draw(scramble(key + 1)) - real(0.5)) * kPi;
    Value<I> sine = real(1);
    for (int n = 12; n > 0; n -= 2) sine = real(1) - sine * angle * angle * (real(1) / real(n * (n + 1)));
    auto value = mean + deviation * sqrt(real(-2) * log(draw(key))) * sine * angle;
    y.set(i, density < 1 ? select(draw(scramble(key + 2)) < density, value, real(0)) : value);
  }
};

struct normalize_filled_rows : Rows {
  InOut<real> y;
  i64 euclidean;
  template <class Team> FN void row(Team team, i64 r) const {
    auto values = y + r * cols;
    real total = team.sum(cols, [&](auto c) { return euclidean ? values[c] * values[c] : values[c]; });
    real length = euclidean ? sqrt(total) : total;
    team.each(cols, [&](auto c) { values.set(c, values[c] / length); });
  }
};

// Serves both directions: the mask is drawn again rather than stored.
struct dropout : Grid {
  In<T> x;
  Out<T> y;
  Random random;
  i64 pixels, first_index;
  real ratio;
  template <class I> FN void at(i64 r, I c) const {
    u64 key = random.key();
    i64 start = first_index + r / pixels * cols * pixels + r % pixels;  // in Caffe's element order
    auto draw = by_lane(c, [&](i64 channel) { return random_unit(key, start + channel * pixels); });
    y.set(r * cols + c, select(draw > ratio, x[r * cols + c] * (1 / (1 - ratio)), real(0)));
  }
};
