// Pooling over channels-last images. A row is a pixel.
#pragma once

struct Pixel {
  i32 image, y, x;
};

struct Span {
  i32 begin, end;
};

// 32-bit division is several times faster, and pixel counts fit.
FN Pixel pixel_at(i64 row, i64 height, i64 width) {
  u32 line = u32(row) / u32(width);
  return {i32(line / u32(height)), i32(line % u32(height)), i32(u32(row) % u32(width))};
}

// Each pair is (height, width), and `axis` picks one of the two.
struct Window {
  i64 in[2], out[2], size[2], stride[2], pad[2];
  FN i32 start(int axis, i32 o) const { return o * stride[axis] - pad[axis]; }
  FN Span inputs(int axis, i32 o) const {
    return {i32(imax(start(axis, o), 0)), i32(imin(start(axis, o) + size[axis], in[axis]))};
  }
  FN Span outputs(int axis, i32 i) const {
    u32 padded = i + pad[axis], step = stride[axis];
    return {i32(padded < size[axis] ? 0 : u32(padded - size[axis]) / step + 1), i32(imin(padded / step + 1, out[axis]))};
  }
  // Padding counts towards an average; overhang beyond it does not.
  FN i32 extent(int axis, i32 o) const { return imax(1, imin(size[axis], in[axis] + pad[axis] - start(axis, o))); }
  FN real weight(i32 oy, i32 ox) const { return 1 / real(extent(0, oy) * extent(1, ox)); }
  FN real place(i32 oy, i32 ox, i32 y, i32 x) const { return real((y - start(0, oy)) * size[1] + x - start(1, ox)); }
  FN i64 input_row(i32 image, i32 y, i32 x) const { return (image * in[0] + y) * in[1] + x; }
  FN i64 output_row(i32 image, i32 y, i32 x) const { return (image * out[0] + y) * out[1] + x; }
};

// A pixel on one side of a pooling, and the rectangle of pixels that it meets on the other.
struct Meeting {
  Pixel pixel;
  Span ys, xs;
  i64 row, corner;  // the rows of the pixel, and of the rectangle's first
  FN i32 height() const { return ys.end - ys.begin; }
  FN i32 width() const { return xs.end - xs.begin; }
};

FN Meeting meet_inputs(const Window& window, i64 row) {
  Pixel o = pixel_at(row, window.out[0], window.out[1]);
  Span ys = window.inputs(0, o.y), xs = window.inputs(1, o.x);
  return {o, ys, xs, row, window.input_row(o.image, ys.begin, xs.begin)};
}

FN Meeting meet_outputs(const Window& window, i64 row) {
  Pixel i = pixel_at(row, window.in[0], window.in[1]);
  Span ys = window.outputs(0, i.y), xs = window.outputs(1, i.x);
  return {i, ys, xs, row, window.output_row(i.image, ys.begin, xs.begin)};
}

// The winner's place in its window goes to `choice`, or to `wide_choice` if a byte cannot hold it.
struct max_pool_forward : Grid {
  Window window;
  In<T> x;
  Out<T> y;
  Out<u8> choice;
  Out<real> wide_choice, mask;
  FN bool is_usual() const { return !(wide_choice || mask); }
  FN Meeting locate_row(i64 r) const { return meet_inputs(window, r); }
  template <class I> FN void at(const Meeting& m, I c) const {
    bool empty = m.height() <= 0 || m.width() <= 0;
    real first_place = window.place(m.pixel.y, m.pixel.x, m.ys.begin, m.xs.begin);
    Value<I> best = empty ? 0 : kLowest, place = first_place, position = real(-1), row_start = first_place;
    for (i32 h = 0; h < m.height(); ++h, row_start += real(window.size[1])) {
      Value<I> here = row_start;
      for (i32 w = 0; w < m.width(); ++w, here += real(1)) {
        auto value = x[(m.corner + h * window.in[1] + w) * cols + c];
        auto wins = value > best;
        best = select(wins, value, best);
        place = select(wins, here, place);
        if (mask) position = select(wins, real((m.ys.begin + h) * window.in[1] + m.xs.begin + w), position);
      }
    }
    I o = m.row * cols + c;
    y.set(o, best);
    if (choice) choice.set(o, place);
    if (wide_choice) wide_choice.set(o, place);
    if (mask) mask.set(o, position);
  }
};

struct max_pool_backward : Grid {
  Window window;
  In<T> dy;
  In<u8> choice;
  In<real> wide_choice;
  Out<T> dx;
  FN bool is_usual() const { return bool(choice); }
  FN Meeting locate_row(i64 r) const { return meet_outputs(window, r); }
  template <class I> FN void at(const Meeting& m, I c) const {
    Value<I> sum = real(0);
    for (i32 h = 0; h < m.height(); ++h)
      for (i32 w = 0; w < m.width(); ++w) {
        I o = (m.corner + h * window.out[1] + w) * cols + c;
        Value<I> chosen = choice ? Value<I>(choice[o]) : wide_choice[o];
        sum += select(chosen == window.place(m.ys.begin + h, m.xs.begin + w, m.pixel.y, m.pixel.x), dy[o], real(0));
      }
    dx.set(m.row * cols + c, sum);
  }
};

// Where each input lies in exactly one window, a row is a window, which finds its place once for all its inputs.
struct max_pool_backward_by_window : Grid {
  Window window;
  In<T> dy;
  In<u8> choice;
  Out<T> dx;
  FN Meeting locate_row(i64 r) const { return meet_inputs(window, r); }
  template <class I> FN void at(const Meeting& m, I c) const {
    Value<I> chosen = choice[m.row * cols + c], gradient = dy[m.row * cols + c];
    Value<I> row_start = window.place(m.pixel.y, m.pixel.x, m.ys.begin, m.xs.begin);
    for (i32 h = 0; h < m.height(); ++h, row_start += real(window.size[1])) {
      Value<I> here = row_start;
      for (i32 w = 0; w < m.width(); ++w, here += real(1))
        dx.set((m.corner + h * window.in[1] + w) * cols + c, select(chosen == here, gradient, real(0)));
    }
  }
};

struct average_pool_forward : Grid {
  Window window;
  In<T> x;
  Out<T> y;
  FN Meeting locate_row(i64 r) const { return meet_inputs(window, r); }
  template <class I> FN void at(const Meeting& m, I c) const {
    Value<I> sum = real(0);
    for (i32 h = 0; h < m.height(); ++h)
      for (i32 w = 0; w < m.width(); ++w) sum += x[(m.corner + h * window.in[1] + w) * cols + c];
    y.set(m.row * cols + c, sum * window.weight(m.pixel.y, m.pixel.x));
  }
};

struct average_pool_backward : Grid {
  Window window;
  In<T> dy;
  Out<T> dx;
  FN Meeting locate_row(i64 r) const { return meet_outputs(window, r); }
  template <class I> FN void at(const Meeting& m, I c) const {
    Value<I> sum = real(0);
    for (i32 h = 0; h < m.height(); ++h)
      for (i32 w = 0; w < m.width(); ++w)
        sum += dy[(m.corner + h * window.out[1] + w) * cols + c] * window.weight(m.ys.begin + h, m.xs.begin + w);
    dx.set(m.row * cols + c, sum);
  }
};
