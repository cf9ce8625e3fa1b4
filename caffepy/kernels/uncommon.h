// The LSTM cell and stochastic pooling, which are small enough to compile together.
#pragma once
#include "curves.h"
#include "pooling.h"
#include "random.h"

// `gates` has four blocks of columns: input, forget, output and candidate.
struct LstmCell {
  In<real> gates, continues, c_before;
  template <class I> struct Gates { Value<I> input, forget, output, candidate; };
  template <class I> FN Gates<I> open(i64 r, I c, i64 cols) const {
    I i = r * 4 * cols + c;
    return {logistic(gates[i]), logistic(gates[i + cols]), logistic(gates[i + 2 * cols]), fast_tanh(gates[i + 3 * cols])};
  }
};

struct lstm_cell_forward : Grid {
  LstmCell cell;
  Out<real> c_after, h;
  template <class I> FN void at(i64 r, I c) const {
    auto g = cell.open(r, c, cols);
    auto memory = cell.continues[r] * g.forget * cell.c_before[r * cols + c] + g.input * g.candidate;
    c_after.set(r * cols + c, memory);
    h.set(r * cols + c, g.output * fast_tanh(memory));
  }
};

struct lstm_cell_backward : Grid {
  LstmCell cell;
  In<real> c_after, dh, dc_after;
  Out<real> dgates, dc_before;
  template <class I> FN void at(i64 r, I c) const {
    I i = r * cols + c, gate = r * 4 * cols + c;
    auto g = cell.open(r, c, cols);
    auto shown = fast_tanh(c_after[i]);
    auto dc = dc_after[i] + dh[i] * g.output * (real(1) - shown * shown);
    auto carried = dc * cell.continues[r] * g.forget;
    dc_before.set(i, carried);
    dgates.set(gate, dc * g.candidate * g.input * (real(1) - g.input));
    dgates.set(gate + cols, carried * cell.c_before[i] * (real(1) - g.forget));
    dgates.set(gate + 2 * cols, dh[i] * shown * g.output * (real(1) - g.output));
    dgates.set(gate + 3 * cols, dc * g.input * (real(1) - g.candidate * g.candidate));
  }
};

// Draws one value from each window, with odds in proportion to it. Backward is max_pool_backward.
struct stochastic_pool_forward : Grid, ByElement {
  Window window;
  In<T> x;
  Out<T> y;
  Out<real> wide_choice;
  Random random;
  i64 first_index;
  FN void at(i64 r, i64 c) const {
    Pixel o = pixel_at(r, window.out[0], window.out[1]);
    Span ys = window.inputs(0, o.y), xs = window.inputs(1, o.x);
    i64 pixels = window.out[0] * window.out[1];
    real total = 0, drawn = 0, place = 0;
    for (i32 h = ys.begin; h < ys.end; ++h)
      for (i32 w = xs.begin; w < xs.end; ++w) total += x[window.input_row(o.image, h, w) * cols + c];
    real left = total * random_unit(random.key(), first_index + (o.image * cols + c) * pixels + r % pixels);
    bool found = false;
    for (i32 h = ys.begin; h < ys.end && !found; ++h)
      for (i32 w = xs.begin; w < xs.end && !found; ++w) {
        drawn = x[window.input_row(o.image, h, w) * cols + c];
        place = window.place(o.y, o.x, h, w);
        left -= drawn;
        found = left <= 0;
      }
    y.set(r * cols + c, drawn);
    wide_choice.set(r * cols + c, place);
  }
};
