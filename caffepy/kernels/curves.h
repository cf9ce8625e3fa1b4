// Functions of one value, and their slopes.
#pragma once

template <class V> FN V logistic(V x) { return real(1) / (real(1) + exp(-x)); }
template <class V> FN V softplus(V x) { return max(x, V(real(0))) + log(real(1) + exp(-abs(x))); }

// By way of exp, which has a SIMD form. Near zero that would cancel, so a series takes over.
template <class V> FN V fast_tanh(V x) {
  V s = x * x;
  V series = x * (real(1) + s * (real(-1.0 / 3) + s * (real(2.0 / 15) + s * real(-17.0 / 315))));
  return select(abs(x) < real(0.0625), series, real(1) - real(2) / (exp(x + x) + real(1)));
}

// Writes value(x) or, given dy, dy * slope(x). A slope that names its argument y is given the output.
struct Curve {
  In<T> x, dy;
  Out<T> y;
  template <class I, class F, class G> FN void apply(I i, F value, G slope) const {
    if (dy) y.set(i, dy[i] * slope(x[i]));
    else y.set(i, value(x[i]));
  }
};

struct sigmoid_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    curve.apply(i, [](auto x) { return logistic(x); }, [](auto y) { return y * (real(1) - y); });
  }
};

struct tanh_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    curve.apply(i, [](auto x) { return fast_tanh(x); }, [](auto y) { return real(1) - y * y; });
  }
};

struct swish_curve : Map {
  Curve curve;
  real beta;
  template <class I> FN void at(I i) const {
    auto gate = logistic(beta * curve.x[i]);
    curve.apply(
        i, [&](auto x) { return x * gate; }, [&](auto x) { return gate * (real(1) + beta * x * (real(1) - gate)); });
  }
};

struct elu_curve : Map {
  Curve curve;
  real alpha;
  template <class I> FN void at(I i) const {
    auto below = alpha * exp(curve.x[i]);
    curve.apply(
        i, [&](auto x) { return select(x > real(0), x, below - alpha); },
        [&](auto x) { return select(x > real(0), real(1), below); });
  }
};

struct softplus_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    curve.apply(i, [](auto x) { return softplus(x); }, [](auto x) { return logistic(x); });
  }
};

struct abs_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    curve.apply(
        i, [](auto x) { return abs(x); },
        [](auto x) { return select(x > real(0), real(1), select(x < real(0), real(-1), real(0))); });
  }
};

struct clip_curve : Map {
  Curve curve;
  real low, high;
  template <class I> FN void at(I i) const {
    curve.apply(
        i, [&](auto x) { return select(x < low, low, select(x > high, high, x)); },
        [&](auto x) { return select(x < low, real(0), select(x > high, real(0), real(1))); });
  }
};

// Unlike clip_curve, it passes no gradient at exactly 0 or 6.
struct relu6_curve : Map {
  Curve curve;
  real leak;
  template <class I> FN void at(I i) const {
    curve.apply(
        i, [&](auto x) { return select(x < real(0), x * leak, select(x > real(6), real(6), x)); },
        [&](auto x) { return select(x > real(0), select(x < real(6), real(1), real(0)), leak); });
  }
};

struct step_curve : Map {
  Curve curve;
  real threshold;
  template <class I> FN void at(I i) const { curve.y.set(i, select(curve.x[i] > threshold, real(1), real(0))); }
};

struct exp_curve : Map {
  Curve curve;
  real scale, shift;
  template <class I> FN void at(I i) const {
    curve.apply(i, [&](auto x) { return exp(scale * x + shift); }, [&](auto y) { return scale * y; });
  }
};

struct log_curve : Map {
  Curve curve;
  real scale, shift, factor;
  template <class I> FN void at(I i) const {
    curve.apply(
        i, [&](auto x) { return factor * log(scale * x + shift); },
        [&](auto x) { return factor * scale / (scale * x + shift); });
  }
};

struct power_curve : Map {
  Curve curve;
  real scale, shift, power;
  template <class V> static FN V raise(V base, real exponent) {
    if (exponent == 0) return real(1);
    return exponent == 1 ? base : exponent == 2 ? base * base : pow(base, exponent);
  }
  template <class I> FN void at(I i) const {
    real factor = power * scale;
    curve.apply(
        i, [&](auto x) { return raise(scale * x + shift, power); },
        [&](auto x) { return factor * raise(scale * x + shift, factor == 0 ? 0 : power - 1); });
  }
};

struct gelu_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    auto x = curve.x[i];
    auto density = real(0.3989422804014327) * exp(real(-0.5) * x * x);
    Value<I> gate;  // the normal distribution's share below x
    if constexpr (sizeof(real) == 8) {
      gate = by_lane(i, [&](i64 j) { return real(0.5 * erfc(-0.7071067811865476 * curve.x[j])); });
    } else {  // erfc has no SIMD form. Abramowitz and Stegun's formula 26.2.17 is within 1e-7.
      auto s = real(1) / (real(1) + real(0.2316419) * abs(x));
      auto high_terms = real(1.781477937) + s * (real(-1.821255978) + s * real(1.330274429));
      auto tail = density * s * (real(0.319381530) + s * (real(-0.356563782) + s * high_terms));
      gate = select(x < real(0), tail, real(1) - tail);
    }
    curve.apply(i, [&](auto x) { return x * gate; }, [&](auto x) { return gate + x * density; });
  }
};

// (1 + tanh(u)) / 2 is logistic(2 u).
struct tanh_gelu_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    constexpr real linear = real(2 * 0.7978845608028654), cubic = linear * real(0.044715);
    auto x = curve.x[i];
    auto gate = logistic(x * (linear + cubic * x * x));
    auto gate_slope = gate * (real(1) - gate) * (linear + 3 * cubic * x * x);
    curve.apply(i, [&](auto x) { return x * gate; }, [&](auto x) { return gate + x * gate_slope; });
  }
};

template <class V> FN V hard_sigmoid(V x) {
  return select(x < real(-3), real(0), select(x > real(3), real(1), x * real(1.0 / 6) + real(0.5)));
}
template <class V> FN V hard_sigmoid_slope(V x) { return select(abs(x) < real(3), real(1.0 / 6), real(0)); }

struct hard_sigmoid_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    curve.apply(i, [](auto x) { return hard_sigmoid(x); }, [](auto x) { return hard_sigmoid_slope(x); });
  }
};

struct hard_swish_curve : Map {
  Curve curve;
  template <class I> FN void at(I i) const {
    curve.apply(
        i, [](auto x) { return x * hard_sigmoid(x); },
        [](auto x) { return hard_sigmoid(x) + x * hard_sigmoid_slope(x); });
  }
};
