// The steps of the Augment layer. A row is one image, and a column one of its pixels.
#pragma once

// From 0 to 255. A grey image's pixel has three equal parts.
struct Color {
  real red, green, blue;
  FN static Color all(real level) { return {level, level, level}; }
  FN Color operator+(Color other) const { return {red + other.red, green + other.green, blue + other.blue}; }
  FN Color operator*(real factor) const { return {red * factor, green * factor, blue * factor}; }
  FN real gray() const { return real(0.299) * red + real(0.587) * green + real(0.114) * blue; }
  FN static real clip(real level) { return min(max(level, real(0)), real(255)); }
  FN Color clipped() const { return {clip(red), clip(green), clip(blue)}; }
};

// What every step is given. The blobs hold black + gain * level.
struct AugmentedImages {
  In<T> x;
  Out<T> y;
  In<real> draws;  // between 0 and 1; an image's first decides whether the step changes it
  i64 draws_each, height, width, channels;
  i64 channel[3];  // of red, green and blue, as are the next two
  real black[3], gain[3];
  real probability, fill;

  FN real draw(i64 image, i64 which, real low, real high) const {
    return low + (high - low) * draws[image * draws_each + which];
  }
  FN real draw_within(i64 image, i64 which, real most) const { return draw(image, which, -most, most); }
  FN i64 draw_below(i64 image, i64 which, i64 count) const {
    return imin(i64(draw(image, which, 0, real(count))), count - 1);
  }
  FN bool is_changed(i64 image) const { return draw(image, 0, 0, 1) < probability; }

  FN Color read(i64 image, i64 row, i64 col) const {
    auto pixel = x + ((image * height + row) * width + col) * channels;
    auto level = [&](int part) { return (pixel[channel[part]] - black[part]) * (1 / gain[part]); };
    return {level(0), level(1), level(2)};
  }

  // Bilinear. Outside the image lies the fill.
  FN Color read_between(i64 image, real row, real col) const {
    auto read_or_fill = [&](i64 i, i64 j) {
      const bool is_inside = i >= 0 && i < height && j >= 0 && j < width;
      return is_inside ? read(image, i, j) : Color::all(fill);
    };
    const i64 left = i64(floor(col)), top = i64(floor(row));
    const real across = col - real(left), down = row - real(top);
    auto between = [&](i64 line) { return read_or_fill(line, left) * (1 - across) + read_or_fill(line, left + 1) * across; };
    return between(top) * (1 - down) + between(top + 1) * down;
  }

  // Gives each pixel color_at(row, col). An image that the step leaves out is copied, to the bit.
  template <class Team, class F> FN void write(Team team, i64 image, F color_at) const {
    const i64 size = height * width * channels, start = image * size;
    if (!is_changed(image)) return team.each(size, [&](i64 i) { y.set(start + i, x[start + i]); });
    team.each(height * width, [&](i64 i) {
      const i64 row = u32(i) / u32(width);
      const Color color = color_at(row, i - row * width);
      auto pixel = y + (start + i * channels);
      pixel.set(channel[0], black[0] + gain[0] * color.red);
      pixel.set(channel[1], black[1] + gain[1] * color.green);
      pixel.set(channel[2], black[2] + gain[2] * color.blue);
    });
  }

  // The mean of pixels `first` to `last` of a row or a column, by weight(index). The ends of its `length` repeat.
  template <class F> FN Color blend(i64 image, bool is_column, i64 line, i64 length, i64 first, i64 last, F weight) const {
    Color sum = Color::all(0);
    real total = 0;
    for (i64 index = first; index <= last; ++index) {
      const i64 inside = imin(imax(index, 0), length - 1);
      const real share = weight(index);
      sum = sum + read(image, is_column ? inside : line, is_column ? line : inside) * share;
      total += share;
    }
    return sum * (1 / total);
  }
};

constexpr real kDegree = kPi / 180;

// Zooms, shears, turns and shifts. Each pixel is looked up by undoing those, last first.
struct augment_warp : Rows, ByElement {
  AugmentedImages images;
  real zoom, stretch, shear, rotation, shift;
  template <class Team> FN void row(Team team, i64 image) const {
    const real height = real(images.height), width = real(images.width);
    const real zoom_y = 1 + images.draw_within(image, 1, zoom);
    const real zoom_x = zoom_y * (1 + images.draw_within(image, 2, stretch));
    const real lean = tan(images.draw_within(image, 3, shear) * kDegree);
    const real angle = images.draw_within(image, 4, rotation) * kDegree, cosine = cos(angle), sine = sin(angle);
    const real shift_x = images.draw_within(image, 5, shift) * width;
    const real shift_y = images.draw_within(image, 6, shift) * height;
    const real centre_x = (width - 1) / 2, centre_y = (height - 1) / 2;
    images.write(team, image, [&](i64 row, i64 col) {
      const real moved_x = real(col) - centre_x - shift_x, moved_y = real(row) - centre_y - shift_y;
      const real upright_x = cosine * moved_x + sine * moved_y, upright_y = cosine * moved_y - sine * moved_x;
      const real from_x = (upright_x - lean * upright_y) / zoom_x + centre_x, from_y = upright_y / zoom_y + centre_y;
      return images.read_between(image, from_y, from_x);
    });
  }
};

// Fills the inside or the outside of a rectangle.
struct augment_rectangle : Rows, ByElement {
  AugmentedImages images;
  real min_area, max_area, aspect;
  i64 fills_inside;
  FN static i64 side(real squared, i64 longest) { return imin(imax(i64(sqrt(squared) + real(0.5)), 1), longest); }
  template <class Team> FN void row(Team team, i64 image) const {
    const real area = images.draw(image, 1, min_area, max_area) * real(cols);
    const real ratio = exp(images.draw_within(image, 2, log(aspect)));
    const i64 width = side(area * ratio, images.width), height = side(area / ratio, images.height);
    const i64 left = images.draw_below(image, 3, images.width - width + 1);
    const i64 top = images.draw_below(image, 4, images.height - height + 1);
    images.write(team, image, [&](i64 row, i64 col) {
      const bool is_inside = row >= top && row < top + height && col >= left && col < left + width;
      return is_inside == bool(fills_inside) ? Color::all(images.fill) : images.read(image, row, col);
    });
  }
};

// One of four passes: rows, then columns, are shrunk and then enlarged. The small image lies at the top left.
struct augment_resize : Rows, ByElement {
  AugmentedImages images;
  real min_side, max_side;
  i64 enlarges, along_columns;
  enum Method { kNearest, kLinear, kArea, kCubic, kLanczos, kMethods };

  FN static real weight(Method method, real distance) {
    if (method == kLinear) return 1 - distance;
    if (method == kCubic) {  // Keys' spline, with a = -0.75
      const real inner = (real(1.25) * distance - real(2.25)) * distance * distance + 1;
      return distance <= 1 ? inner : real(-0.75) * (distance - 1) * (distance - 2) * (distance - 2);
    }
    const real angle = kPi * distance;
    return distance == 0 ? real(1) : real(4 * sin(angle) * sin(angle / 4)) / (angle * angle);
  }

  // Pixel `at` of a line that is resized from one length to another.
  FN Color resized(i64 image, Method method, i64 line, i64 at, i64 from, i64 to) const {
    auto blend = [&](i64 first, i64 last, auto share) { return images.blend(image, along_columns, line, from, first, last, share); };
    const i64 start = at * from, end = start + from;  // in units of which an old pixel has `to`
    if (method == kNearest) return blend(start / to, start / to, [](i64) { return real(1); });
    if (method == kArea)
      return blend(start / to, (end - 1) / to, [&](i64 i) { return real(imin(end, (i + 1) * to) - imax(start, i * to)); });
    const real centre = real(start + end - to) / real(2 * to);
    const i64 before = i64(floor(centre)), reach = method == kLinear ? 1 : method == kCubic ? 2 : 4;
    return blend(before + 1 - reach, before + reach, [&](i64 i) { return weight(method, abs(real(i) - centre)); });
  }

  template <class Team> FN void row(Team team, i64 image) const {
    const real side = images.draw(image, 1, min_side, max_side);
    const i64 small_width = imax(i64(side * real(images.width)), 1), small_height = imax(i64(side * real(images.height)), 1);
    const Method method = Method(images.draw_below(image, 2 + enlarges, kMethods));
    const i64 old_width = enlarges ? small_width : images.width, new_width = enlarges ? images.width : small_width;
    const i64 old_height = enlarges ? small_height : images.height, new_height = enlarges ? images.height : small_height;
    images.write(team, image, [&](i64 row, i64 col) {
      if (col >= new_width || row >= (along_columns ? new_height : old_height)) return Color::all(0);
      if (along_columns) return resized(image, method, col, row, old_height, new_height).clipped();
      return resized(image, method, row, col, old_width, new_width);
    });
  }
};

// One of two passes: along rows, and along columns.
struct augment_blur : Rows, ByElement {
  AugmentedImages images;
  real min_sigma, max_sigma;
  i64 along_columns;
  template <class Team> FN void row(Team team, i64 image) const {
    const real sigma = images.draw(image, 1, min_sigma, max_sigma), falloff = -1 / (2 * sigma * sigma);
    const i64 reach = i64(3 * sigma) + 1, length = along_columns ? images.height : images.width;
    images.write(team, image, [&](i64 row, i64 col) {
      const i64 line = along_columns ? col : row, at = along_columns ? row : col;
      auto weight = [&](i64 i) { return exp(falloff * real((i - at) * (i - at))); };
      return images.blend(image, along_columns, line, length, at - reach, at + reach, weight);
    });
  }
};

struct augment_color : Rows, ByElement {
  AugmentedImages images;
  real brightness, contrast, saturation, hue;
  enum Change { kBrightness, kContrast, kSaturation };

  // Turns a colour about the line of greys, from red towards green.
  FN static Color turned(Color c, real cosine, real sine) {
    const Color across = {c.blue - c.green, c.red - c.blue, c.green - c.red};
    return c * cosine + across * (sine / sqrt(real(3))) + Color::all((c.red + c.green + c.blue) / 3 * (1 - cosine));
  }

  template <class Team> FN void row(Team team, i64 image) const {
    const real brighter = 1 + images.draw_within(image, 1, brightness);
    const real harder = 1 + images.draw_within(image, 2, contrast);
    const real richer = 1 + images.draw_within(image, 3, saturation);
    const real angle = images.draw_within(image, 4, hue) * kDegree, cosine = cos(angle), sine = sin(angle);
    // The six orders: any change comes first, and the others follow forwards or backwards round the three.
    const int first = int(images.draw_below(image, 5, 3)), stride = 1 + int(images.draw_below(image, 6, 2));
    real mean_gray = 0;
    auto changed = [&](i64 row, i64 col, bool stops_at_contrast) {
      Color color = images.read(image, row, col);
      for (int turn = 0; turn < 3; ++turn) {
        const int change = (first + turn * stride) % 3;
        if (change == kContrast && stops_at_contrast) break;
        const real factor = change == kBrightness ? brighter : change == kContrast ? harder : richer;
        const real anchor = change == kBrightness ? real(0) : change == kContrast ? mean_gray : color.gray();
        color = (color * factor + Color::all(anchor * (1 - factor))).clipped();
      }
      return color;
    };
    if (images.is_changed(image))  // The sum takes the image as one long row.
      mean_gray = team.sum(cols, [&](i64 i) { return changed(0, i, true).gray(); }) / real(cols);
    images.write(team, image, [&](i64 row, i64 col) { return turned(changed(row, col, false), cosine, sine).clipped(); });
  }
};

struct augment_gray : Rows, ByElement {
  AugmentedImages images;
  template <class Team> FN void row(Team team, i64 image) const {
    images.write(team, image, [&](i64 row, i64 col) { return Color::all(images.read(image, row, col).gray()); });
  }
};

// Gives an image one of seven treatments. A second pass, along columns, finishes those that are separable blurs.
struct augment_degrade : Rows, ByElement {
  AugmentedImages images;
  i64 along_columns;
  enum Treatment { kGaussian, kSmallBox, kLargeBox, kMedian, kNudge, kTint, kContrast, kTreatments };
  enum { kWidestBlur = 13, kWidestMedian = 5 };

  // As in OpenCV's filters: the edge is a mirror, and its own pixels do not repeat.
  FN static i64 reflected(i64 index, i64 length) {
    if (length == 1) return 0;
    while (index < 0 || index >= length) index = index < 0 ? -index : 2 * (length - 1) - index;
    return index;
  }

  // A box has a falloff of 0.
  template <class Team> FN void blur(Team team, i64 image, i64 size, real falloff) const {
    real weights[kWidestBlur], total = 0;
    for (i64 i = 0; i < size; ++i) total += weights[i] = exp(falloff * real((i - size / 2) * (i - size / 2)));
    images.write(team, image, [&](i64 row, i64 col) {
      Color sum = Color::all(0);
      for (i64 i = 0; i < size; ++i) {
        const i64 from_row = along_columns ? reflected(row + i - size / 2, images.height) : row;
        const i64 from_col = along_columns ? col : reflected(col + i - size / 2, images.width);
        sum = sum + images.read(image, from_row, from_col) * weights[i];
      }
      return sum * (1 / total);
    });
  }

  // The largest of the values that have at most half of the others below them.
  FN static real middle(const real* values, int count) {
    real found = values[0];
    for (int i = 0, most_below = -1; i < count && most_below < count / 2; ++i) {
      int below = 0;
      for (int j = 0; j < count; ++j) below += values[j] < values[i];
      if (below > most_below && below <= count / 2) most_below = below, found = values[i];
    }
    return found;
  }

  FN Color median(i64 image, i64 row, i64 col, i64 reach) const {
    real parts[3][kWidestMedian * kWidestMedian];
    int count = 0;
    for (i64 i = row - reach; i <= row + reach; ++i)
      for (i64 j = col - reach; j <= col + reach; ++j, ++count) {
        const Color color = images.read(image, imin(imax(i, 0), images.height - 1), imin(imax(j, 0), images.width - 1));
        parts[0][count] = color.red, parts[1][count] = color.green, parts[2][count] = color.blue;
      }
    return {middle(parts[0], count), middle(parts[1], count), middle(parts[2], count)};
  }

  // The affine map that moves the eyes and the mouth of a face of 128 pixels by up to one pixel each way.
  template <class Team> FN void nudge(Team team, i64 image) const {
    const real old_x[3] = {38, 89, 64}, old_y[3] = {55, 55, 105};
    real x[3], y[3];
    for (int point = 0; point < 3; ++point) {
      x[point] = old_x[point] + real(images.draw_below(image, 2 + 2 * point, 3) - 1);
      y[point] = old_y[point] + real(images.draw_below(image, 3 + 2 * point, 3) - 1);
    }
    const real area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0]);
    images.write(team, image, [&](i64 row, i64 col) {
      // How far the pixel lies from the first point towards the second and the third, which the map keeps.
      const real right = real(col) - x[0], down = real(row) - y[0];
      const real second = (right * (y[2] - y[0]) - down * (x[2] - x[0])) / area;
      const real third = (down * (x[1] - x[0]) - right * (y[1] - y[0])) / area;
      auto before = [&](const real* old) { return old[0] + second * (old[1] - old[0]) + third * (old[2] - old[0]); };
      return images.read_between(image, before(old_y), before(old_x));
    });
  }

  template <class Team> FN void tint(Team team, i64 image) const {
    const real mean = team.sum(cols, [&](i64 i) { return images.read(image, 0, i).blue; }) / real(cols);
    const real change = mean * images.draw(image, 2, real(0.2), real(0.7)) * (images.draw_below(image, 3, 2) ? 1 : -1);
    images.write(team, image, [&](i64 row, i64 col) {
      const Color color = images.read(image, row, col);
      const real blue = Color::clip(color.blue + change);
      return images.channels == 1 ? Color::all(blue) : Color{color.red, color.green, blue};
    });
  }

  template <class Team> FN void row(Team team, i64 image) const {
    auto write = [&](auto color_at) { images.write(team, image, color_at); };
    const i64 treatment = images.draw_below(image, 1, kTreatments), is_wide = images.draw_below(image, 2, 2);
    if (!images.is_changed(image) || (along_columns && treatment >= kMedian))
      return write([&](i64 row, i64 col) { return images.read(image, row, col); });
    if (treatment == kGaussian) {
      const real sigma = images.draw(image, 3, 0, real(1.9));
      return blur(team, image, 5 + 2 * images.draw_below(image, 2, 5), -1 / (2 * sigma * sigma));
    }
    if (treatment == kSmallBox) return blur(team, image, is_wide ? 5 : 3, 0);
    if (treatment == kLargeBox) return blur(team, image, is_wide ? 10 : 6, 0);
    if (treatment == kMedian) return write([&](i64 row, i64 col) { return median(image, row, col, 1 + is_wide); });
    if (treatment == kNudge) return nudge(team, image);
    if (treatment == kTint) return tint(team, image);
    const real low = images.draw(image, 2, real(0.2), real(0.4)), high = images.draw(image, 3, real(0.6), real(0.8));
    const real factor = floor(1 / (high - low) + real(0.5));
    write([&](i64 row, i64 col) { return ((images.read(image, row, col) + Color::all(-255 * low)) * factor).clipped(); });
  }
};
