// The device's part of transform_param.
#pragma once

// y = (x - mean) * scale, mirrored and with its channels reordered. A row is one line of one image.
struct transform_images : Grid {
  In<u8> bytes;        // x is either bytes
  In<real> values;     // or values
  In<i32> placement;   // of each image: the top and the left of its crop, and whether it is mirrored
  In<i32> sources;     // the column of x that each column of y shows: plain, then mirrored
  In<real> means, scales;  // for each column of y
  In<real> mean_image;     // laid out as x was before the crop
  Out<T> y;
  i64 channels, mean_cols, reordered, height;

  template <class I> FN void at(i64 r, I c) const {
    i64 image = u32(r) / u32(height), mirrored = placement[3 * image + 2];
    auto from = [&](auto line) -> Value<I> {
      if (!mirrored && !reordered) return line[c];
      return by_lane(c, [&](i64 column) { return real(line[sources[mirrored * cols + column]]); });
    };
    Value<I> x = bytes ? from(bytes + r * cols) : from(values + r * cols);
    if (mean_image) {
      i64 line = placement[3 * image] + r - image * height;
      x = x - from(mean_image + (line * mean_cols + placement[3 * image + 1] * channels));
    }
    y.set(r * cols + c, (x - means[c]) * scales[c]);
  }
};
