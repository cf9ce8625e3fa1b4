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
    auto read_or_fill = [&](i64 row, i64 col) {
      const bool is_inside = row >= 0 && row < images.height && col >= 0 && col < images.width;
      return is_inside ? images.read(image, row, col) : Color::all(images.fill);
    };
    images.write(team, image, [&](i64 row, i64 col) {
      const real moved_x = real(col) - centre_x - shift_x, moved_y = real(row) - centre_y - shift_y;
      const real upright_x = cosine * moved_x + sine * moved_y, upright_y = cosine * moved_y - sine * moved_x;
      const real from_x = (upright_x - lean * upright_y) / zoom_x + centre_x, from_y = upright_y / zoom_y + centre_y;
      const i64 left = i64(floor(from_x)), top = i64(floor(from_y));
      const real across = from_x - real(left), down = from_y - real(top);
      auto between = [&](i64 line) { return read_or_fill(line, left) * (1 - across) + read_or_fill(line, left + 1) * across; };
      return between(top) * (1 - down) + between(top + 1) * down;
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
