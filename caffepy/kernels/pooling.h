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
  FN real place(i32 oy, i32 ox, i32 y, i32 x) const { return real((y - start(0, oy)) * size[1] + x - start(1, ox)); }
  FN i64 input_row(i32 image, i32 y, i32 x) const { return (image * in[0] + y) * in[1] + x; }
  FN i64 output_row(i32 image, i32 y, i32 x) const { return (image * out[0] + y) * out[1] + x; }
};

// The winner's place in its window goes to `choice`, or to `wide_choice` if a byte cannot hold it.
struct max_pool_forward : Grid {
  Window window;
  In<T> x;
  Out<T> y;
  Out<u8> choice;
  Out<real> wide_choice, mask;
  template <class I> FN void at(i64 r, I c) const {
    Pixel o = pixel_at(r, window.out[0], window.out[1]);
    Span ys = window.inputs(0, o.y), xs = window.inputs(1, o.x);
    bool empty = ys.begin >= ys.end || xs.begin >= xs.end;
    Value<I> best = empty ? 0 : kLowest, place = window.place(o.y, o.x, ys.begin, xs.begin), position = real(-1);
    for (i32 h = ys.begin; h < ys.end; ++h)
      for (i32 w = xs.begin; w < xs.end; ++w) {
        auto value = x[window.input_row(o.image, h, w) * cols + c];
        auto wins = value > best;
        best = select(wins, value, best);
        place = select(wins, window.place(o.y, o.x, h, w), place);
        if (mask) position = select(wins, real(h * window.in[1] + w), position);
      }
    y.set(r * cols + c, best);
    if (choice) choice.set(r * cols + c, place);
    if (wide_choice) wide_choice.set(r * cols + c, place);
    if (mask) mask.set(r * cols + c, position);
  }
};

struct max_pool_backward : Grid {
  Window window;
  In<T> dy;
  In<u8> choice;
  In<real> wide_choice;
  Out<T> dx;
  template <class I> FN void at(i64 r, I c) const {
    Pixel i = pixel_at(r, window.in[0], window.in[1]);
    Span ys = window.outputs(0, i.y), xs = window.outputs(1, i.x);
    Value<I> sum = real(0);
    for (i32 h = ys.begin; h < ys.end; ++h)
      for (i32 w = xs.begin; w < xs.end; ++w) {
        I o = window.output_row(i.image, h, w) * cols + c;
        Value<I> chosen = choice ? Value<I>(choice[o]) : wide_choice[o];
        sum += select(chosen == window.place(h, w, i.y, i.x), dy[o], real(0));
      }
    dx.set(r * cols + c, sum);
  }
};

// Where each input lies in exactly one window, a row is a window, which finds its place once for all its inputs.
struct max_pool_backward_by_window : Grid {
  Window window;
  In<T> dy;
  In<u8> choice;
  Out<T> dx;
  template <class I> FN void at(i64 r, I c) const {
    Pixel o = pixel_at(r, window.out[0], window.out[1]);
    Span ys = window.inputs(0, o.y), xs = window.inputs(1, o.x);
    Value<I> chosen = choice[r * cols + c], gradient = dy[r * cols + c];
    for (i32 h = ys.begin; h < ys.end; ++h)
      for (i32 w = xs.begin; w < xs.end; ++w)
        dx.set(window.input_row(o.image, h, w) * cols + c,
               select(chosen == window.place(o.y, o.x, h, w), gradient, real(0)));
  }
};

struct average_pool_forward : Grid {
  Window window;
  In<T> x;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const {
    Pixel o = pixel_at(r, window.out[0], window.out[1]);
    Span ys = window.inputs(0, o.y), xs = window.inputs(1, o.x);
    Value<I> sum = real(0);
    for (i32 h = ys.begin; h < ys.end; ++h)
      for (i32 w = xs.begin; w < xs.end; ++w) sum += x[window.input_row(o.image, h, w) * cols + c];
    y.set(r * cols + c, sum * (1 / real(window.extent(0, o.y) * window.extent(1, o.x))));
  }
};

struct average_pool_backward : Grid {
  Window window;
  In<T> dy;
  Out<T> dx;
  template <class I> FN void at(i64 r, I c) const {
    Pixel i = pixel_at(r, window.in[0], window.in[1]);
    Span ys = window.outputs(0, i.y), xs = window.outputs(1, i.x);
    Value<I> sum = real(0);
    for (i32 h = ys.begin; h < ys.end; ++h)
      for (i32 w = xs.begin; w < xs.end; ++w)
        sum += dy[window.output_row(i.image, h, w) * cols + c] * (1 / real(window.extent(0, h) * window.extent(1, w)));
    dx.set(r * cols + c, sum);
  }
};
