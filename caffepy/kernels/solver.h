// The solver's update, in one pass over a parameter, and the bookkeeping around it.
#pragma once

enum { kSgd, kNesterov, kAdaGrad, kRmsProp, kAdaDelta, kAdam, kAdamW, kTorchSgd };

struct Rule {
  InOut<real> w, history, second_history;
  In<real> rates, clip;
  InOut<i64> errors;
  i64 site, type, l1;
  real gradient_scale, rate_multiplier, decay, momentum, momentum2, delta;
  // Moves w[i] against its gradient, and gives the step taken.
  template <class I> FN Value<I> apply(I i, Value<I> g) const {
    using V = Value<I>;
    V weight = w[i], h = history[i], step;  // before any branch, so that a GPU has all loads in flight at once
    if (errors[0]) return real(0);
    if (!all_finite(g)) return fail(errors, site), real(0);
    real rate = rates[0] * rate_multiplier;
    V penalty = decay * (l1 ? select(weight > real(0), real(1), select(weight < real(0), real(-1), real(0))) : weight);
    g *= clip ? gradient_scale * clip[0] : gradient_scale;
    if (type != kAdamW) g += penalty;
    if (type == kSgd || type == kNesterov) {
      V earlier = h;
      h = momentum * h + rate * g;
      step = type == kSgd ? h : (1 + momentum) * h - momentum * earlier;
    } else if (type == kTorchSgd) {
      h = momentum * h + g;
      step = rate * h;
    } else if (type == kAdaGrad || type == kRmsProp) {
      h = type == kAdaGrad ? h + g * g : momentum2 * h + (1 - momentum2) * g * g;
      step = rate * g / (sqrt(h) + delta);
    } else if (type == kAdaDelta) {
      h = momentum * h + (1 - momentum) * g * g;
      V move = g * sqrt((second_history[i] + delta) / (h + delta));
      second_history.set(i, momentum * second_history[i] + (1 - momentum) * move * move);
      step = rate * move;
    } else {
      h = momentum * h + (1 - momentum) * g;
      V spread = momentum2 * second_history[i] + (1 - momentum2) * g * g;
      second_history.set(i, spread);
      step = rate * rates[1] * h / (sqrt(spread) + delta);
      if (type == kAdamW) step += rate * penalty;
    }
    history.set(i, h);
    w.set(i, weight - step);
    return step;
  }
};

struct update : Map {
  Rule rule;
  In<T> gradient;
  Out<real> step;
  template <class I> FN void at(I i) const {
    auto taken = rule.apply(i, gradient[i]);
    if (step) step.set(i, taken);
  }
};

// Updates only some rows: those at `indices`, whose gradients come packed, or those `touched`.
struct update_rows : Grid {
  Rule rule;
  In<T> gradient;
  In<real> touched;
  In<i32> indices;
  Out<real> step;
  template <class I> FN void at(i64 r, I c) const {
    i64 row = indices ? indices[r] : r;
    if (row < 0 || (touched && touched[r] == 0)) return;
    auto taken = rule.apply(row * cols + c, gradient[r * cols + c]);
    if (step) step.set(r * cols + c, taken);
  }
};

struct clip_factor : Map, ByElement {
  In<real> sum_of_squares;
  Out<real> factor;
  real limit, eps;
  FN void at(i64) const {
    real norm = sqrt(sum_of_squares[0]) + eps;
    factor.set(0, norm > limit ? limit / norm : 1);
  }
};

// Keeps the last `window` iterations' losses on the device, so that only a display has to wait for them.
struct record_loss : Map, ByElement {
  In<real> loss;
  In<i64> clock;
  InOut<real> recent;
  InOut<i64> errors;
  i64 site, window, adds;
  real share;
  FN void at(i64) const {
    if (errors[0]) return;  // The steps after a failed one must leave the good ones' losses alone.
    i64 slot = clock[2] % window;
    recent.set(slot, (adds ? recent[slot] : 0) + share * loss[0]);
    if (!all_finite(loss[0])) fail(errors, site, clock[2]);
  }
};
