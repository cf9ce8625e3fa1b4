// Enlarging and shrinking channels-last images.
#pragma once

// (outer, length, cols) to (outer, new_length, cols). New line i is the sum over the terms k, from starts[i]
// up to starts[i + 1], of weights[k] times old line sources[k].
struct blend_lines : Grid {
  In<T> x;
  In<i32> starts, sources;
  In<real> weights;
  Out<T> y;
  i64 length, new_length;
  template <class I> FN void at(i64 r, I c) const {
    i64 outer = u32(r) / u32(new_length), line = u32(r) % u32(new_length);
    Value<I> sum = real(0);
    for (i32 k = starts[line]; k < starts[line + 1]; ++k) sum += x[(outer * length + sources[k]) * cols + c] * weights[k];
    y.set(r * cols + c, sum);
  }
};

// Puts each value at the pixel that its mask names, in a `y` of zeros. A row stands for `run` pixels of x, which
// are taken in order, so that the last of two with one place wins. -1 is the mask of an empty window.
struct unpool_forward : Grid {
  In<T> x;
  In<i32> mask;
  InOut<T> y;
  InOut<i64> errors;
  i64 site, run, pixels, top_pixels;
  template <class I> FN void at(i64 r, I c) const {
    i64 image = r * run / pixels;
    i32 stray = -1;
    for (i64 pixel = r * run; pixel < (r + 1) * run; ++pixel)
      for (i64 channel = first(c); channel <= last(c); ++channel) {
        i32 place = mask[pixel * cols + channel];
        if (place < -1 || place >= top_pixels) stray = place;
        else if (place >= 0) y.set((image * top_pixels + place) * cols + channel, x[pixel * cols + channel]);
      }
    if (stray != -1) fail(errors, site, stray, image);
  }
};

struct unpool_backward : Grid {
  In<T> dy;
  In<i32> mask;
  Out<T> dx;
  i64 pixels, top_pixels;
  template <class I> FN void at(i64 r, I c) const {
    i64 start = r / pixels * top_pixels;
    dx.set(r * cols + c, by_lane(c, [&](i64 channel) {
      i64 place = mask[r * cols + channel];
      return place >= 0 && place < top_pixels ? real(dy[(start + place) * cols + channel]) : real(0);
    }));
  }
};
