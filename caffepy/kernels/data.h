// The device's part of transform_param.
#pragma once

FN real reversed(real x) { return x; }
template <int W> FN Vec<W> reversed(Vec<W> x) { return by_lane(Lanes<W>{0}, [&](i64 lane) { return x[W - 1 - lane]; }); }

// y = (x - mean) * scale, mirrored and with its channels reordered. A row is one line of one image.
struct transform_images : Grid {
  In<u8> bytes;        // x is either bytes
  In<real> values;     // or values
  In<i32> placement;   // of each image: the top and the left of its crop, and whether it is mirrored
  In<i32> sources;     // the column of x that each column of y shows: plain, then mirrored
  In<real> colours;    // the channel of each column
  In<real> means, scales;  // for each column of y
  In<real> mean_image;     // laid out as x was before the crop
  Out<T> y;
  i64 channels, mean_cols, reordered, height;

  template <class I> FN void at(i64 r, I c) const {
    i64 image = u32(r) / u32(height), mirrored = placement[3 * image + 2];
    i64 down = r - image * height;
    bool is_inner = 0 < down && down < height - 1;
    Value<I> x = bytes ? shown(bytes + r * cols, c, mirrored, is_inner) : shown(values + r * cols, c, mirrored, is_inner);
    if (mean_image) {
      i64 start = (placement[3 * image] + down) * mean_cols + placement[3 * image + 1] * channels;
      x = x - shown(mean_image + start, c, mirrored, is_inner);
    }
    y.set(r * cols + c, (x - means[c]) * scales[c]);
  }

  // What columns c of y show of a line. Grey and colour images need no gather: a line read backwards is mirrored,
  // with red and blue swapped, and those lie two columns apart. An inner line may be read past its ends.
  template <class Line, class I> FN Value<I> shown(Line line, I c, i64 mirrored, bool is_inner) const {
    if (!mirrored && !reordered) return line[c];
    if (channels != 1 && !(channels == 3 && is_inner))
      return by_lane(c, [&](i64 column) { return real(line[sources[mirrored * cols + column]]); });
    I from = c + (mirrored ? cols - 1 - first(c) - last(c) : 0);
    Value<I> x = line[from];
    if (channels == 3 && mirrored != reordered) {
      Value<I> after = (line + 2)[from], before = (line + -2)[from];
      x = select(colours[from] == real(0), after, select(colours[from] == real(2), before, x));
    }
    return mirrored ? reversed(x) : x;
  }
};

// For crops that were resized to a square: subtracts the same part of the mean image, resized likewise.
struct subtract_resized_mean : Grid, ByElement {
  In<u8> bytes;
  In<real> values;
  In<i32> placement, sides;  // the latter of each image: its crop's height and width
  In<real> mean_image;
  Out<real> y;
  i64 channels, mean_cols, size;

  // Where a pixel of the square lies in a crop of this length.
  FN real origin(i64 at, i64 length) const {
    return min(max((real(at) + real(0.5)) * real(length) / real(size) - real(0.5), real(0)), real(length - 1));
  }

  FN void at(i64 r, i64 c) const {
    const i64 image = r / size, height = sides[2 * image], width = sides[2 * image + 1];
    const real row = origin(r % size, height), col = origin(c / channels, width);
    const i64 top = i64(row), left = i64(col);
    const real down = row - real(top), across = col - real(left);
    auto crop = mean_image + (placement[3 * image] * mean_cols + placement[3 * image + 1] * channels + c % channels);
    auto mean = [&](i64 i, i64 j) { return crop[imin(i, height - 1) * mean_cols + imin(j, width - 1) * channels]; };
    auto between = [&](i64 i) { return mean(i, left) * (1 - across) + mean(i, left + 1) * across; };
    const real x = bytes ? real(bytes[r * cols + c]) : values[r * cols + c];
    y.set(r * cols + c, x - (between(top) * (1 - down) + between(top + 1) * down));
  }
};
