// The one-dimensional transforms behind Winograd convolution, derived at compile time.
//
// The sum of y[i] g[j] d[i + j] over i and j is the inner product of d with the coefficients of the polynomial
// y(x) g(x). Interpolating that polynomial through some points p turns it into the sum of y(p) g(p) <d, L_p>, L_p
// being the Lagrange basis: one multiplication a point. Its derivatives by y and by g are the forward and the
// backward-weights convolution.
//
// The points are 0, pairs of +-p, and, to make an even count, infinity.
#pragma once

#include <array>

#include "gemm_simd.h"

namespace products::toom_cook {

constexpr int pair_count(int points) { return (points - 1) / 2; }

// For each number of points, those that round least. Without a point at infinity, the last pair lies far out.
constexpr double pair_point(int points, int pair) {
  constexpr double kPairs[][4] = {{}, {}, {}, {1}, {1}, {0.625, 1.5}, {0.625, 1.5}, {0.625, 1.125, 3},
                                  {1, 2, 0.5}, {0.5, 0.90625, 1.375, 4}};
  return kPairs[points][pair];
}

constexpr double power(double base, int exponent) { return exponent ? base * power(base, exponent - 1) : 1; }

template <int kPoints>
struct Basis {
  static constexpr int kPairs = pair_count(kPoints);
  static constexpr bool kHasInfinity = kPoints % 2 == 0;

  real powers[kPairs][kPoints] = {};
  // The coefficients in t = x^2 of the product of (t - p^2) over all pairs but the i-th; the last row leaves none out.
  real vanishing[kPairs + 1][kPairs + 1] = {};
  // What scales those to the Lagrange basis: for each pair, then for 0.
  real scale[kPairs + 1] = {};

  constexpr Basis() {
    for (int left_out = 0; left_out <= kPairs; ++left_out) {
      const double t = left_out < kPairs ? power(pair_point(kPoints, left_out), 2) : 0;
      double value = left_out < kPairs ? 2 * t : 1, product[kPairs + 2] = {1};
      for (int pair = 0; pair < kPairs; ++pair) {
        if (pair == left_out) continue;
        const double root = power(pair_point(kPoints, pair), 2);
        value *= t - root;
        for (int i = kPairs; i >= 0; --i) product[i] = (i ? product[i - 1] : 0) - root * product[i];
      }
      for (int i = 0; i <= kPairs; ++i) vanishing[left_out][i] = product[i];
      scale[left_out] = 1 / value;
    }
    for (int pair = 0; pair < kPairs; ++pair)
      for (int i = 0; i < kPoints; ++i) powers[pair][i] = power(pair_point(kPoints, pair), i);
  }
};

template <int kPoints>
constexpr Basis<kPoints> kBasis{};

// The sum of weights[i * kWeightStep] * values[2 * i]. Callers put a weight of 1 at `kUnit`, where the sum starts.
template <int kTerms, int kUnit, int kWeightStep = 1>
ALWAYS_INLINE Vector sum_alternate(const real* weights, const Vector* values) {
  Vector sum = values[2 * kUnit];
  UNROLL for (int i = 0; i < kTerms; ++i)
    if (i != kUnit) sum += weights[i * kWeightStep] * values[2 * i];
  return sum;
}

// d -> <d, L_p>, without the basis's scale, which is cheaper to apply to the weights.
template <int kPoints>
struct Project {
  static constexpr int kIn = kPoints, kOut = kPoints;
  static ALWAYS_INLINE void apply(const Vector* d, Vector* out) {
    constexpr auto& basis = kBasis<kPoints>;
    constexpr int kPairs = basis.kPairs;
    out[0] = sum_alternate<kPairs + 1, kPairs>(basis.vanishing[kPairs], d);
    UNROLL for (int pair = 0; pair < kPairs; ++pair) {
      const Vector even = sum_alternate<kPairs, kPairs - 1>(basis.vanishing[pair], d + 2);
      const Vector odd = sum_alternate<kPairs, kPairs - 1>(basis.vanishing[pair], d + 1);
      out[2 * pair + 1] = even + basis.powers[pair][1] * odd;
      out[2 * pair + 2] = even - basis.powers[pair][1] * odd;
    }
    if constexpr (basis.kHasInfinity)
      out[kPoints - 1] = sum_alternate<kPairs + 1, kPairs>(basis.vanishing[kPairs], d + 1);
  }
};

// The coefficients of a polynomial -> its values at the points.
template <int kTerms, int kPoints, bool kScaled>
struct Evaluate {
  static constexpr int kIn = kTerms, kOut = kPoints;
  static ALWAYS_INLINE void apply(const Vector* g, Vector* out) {
    constexpr auto& basis = kBasis<kPoints>;
    out[0] = g[0] * (kScaled ? basis.scale[basis.kPairs] : 1);
    UNROLL for (int pair = 0; pair < basis.kPairs; ++pair) {
      const real scale = kScaled ? basis.scale[pair] : 1;
      const Vector even = scale * sum_alternate<(kTerms + 1) / 2, 0, 2>(basis.powers[pair], g);
      const Vector odd = sum_alternate<kTerms / 2, 0, 2>(basis.powers[pair], g + 1);
      out[2 * pair + 1] = even + scale * basis.powers[pair][1] * odd;
      out[2 * pair + 2] = even - scale * basis.powers[pair][1] * odd;
    }
    if constexpr (basis.kHasInfinity) out[kPoints - 1] = g[kTerms - 1];
  }
};

// The transpose of Evaluate.
template <int kTerms, int kPoints, bool kScaled>
struct Collect {
  static constexpr int kIn = kPoints, kOut = kTerms;
  static ALWAYS_INLINE void apply(const Vector* v, Vector* out) {
    constexpr auto& basis = kBasis<kPoints>;
    out[0] = v[0] * (kScaled ? basis.scale[basis.kPairs] : 1);
    UNROLL for (int pair = 0; pair < basis.kPairs; ++pair) {
      const Vector both[] = {v[2 * pair + 1] + v[2 * pair + 2], v[2 * pair + 1] - v[2 * pair + 2]};
      UNROLL for (int i = 0; i < kTerms; ++i) {
        const Vector term = (kScaled ? basis.scale[pair] : 1) * basis.powers[pair][i] * both[i % 2];
        out[i] = pair == 0 && i > 0 ? term : out[i] + term;
      }
    }
    if constexpr (basis.kHasInfinity) out[kTerms - 1] += v[kPoints - 1];
  }
};

// With stride 2, three taps split into two that slide over every other element, and a middle one that only scales
// the elements in between. These wrap a transform of the first kind, and carry the others after its points.

// `Inner` takes the elements of parity kParity; the kRest others follow its output.
template <class Inner, int kRest, int kParity = 0>
struct SplitInput {
  static constexpr int kIn = Inner::kIn + kRest, kOut = Inner::kOut + kRest;
  static ALWAYS_INLINE void apply(const Vector* in, Vector* out) {
    Vector sliding[Inner::kIn];
    UNROLL for (int i = 0; i < Inner::kIn; ++i) sliding[i] = in[2 * i + kParity];
    Inner::apply(sliding, out);
    UNROLL for (int i = 0; i < kRest; ++i) out[Inner::kOut + i] = in[2 * i + 1 - kParity];
  }
};

// The transpose of SplitInput.
template <class Inner, int kRest, int kParity = 0>
struct MergeOutput {
  static constexpr int kIn = Inner::kIn + kRest, kOut = Inner::kOut + kRest;
  static ALWAYS_INLINE void apply(const Vector* in, Vector* out) {
    Vector sliding[Inner::kOut];
    Inner::apply(in, sliding);
    UNROLL for (int i = 0; i < Inner::kOut; ++i) out[2 * i + kParity] = sliding[i];
    UNROLL for (int i = 0; i < kRest; ++i) out[2 * i + 1 - kParity] = in[Inner::kIn + i];
  }
};

// `Inner` takes all elements; kRest of them, from kFirst on, also follow its output.
template <class Inner, int kRest, int kFirst = 0>
struct RepeatInput {
  static constexpr int kIn = Inner::kIn, kOut = Inner::kOut + kRest;
  static ALWAYS_INLINE void apply(const Vector* in, Vector* out) {
    Inner::apply(in, out);
    UNROLL for (int i = 0; i < kRest; ++i) out[Inner::kOut + i] = in[kFirst + i];
  }
};

// The transpose of RepeatInput.
template <class Inner>
struct AddToOutput {
  static constexpr int kIn = Inner::kIn + Inner::kOut, kOut = Inner::kOut;
  static ALWAYS_INLINE void apply(const Vector* in, Vector* out) {
    Inner::apply(in, out);
    UNROLL for (int i = 0; i < kOut; ++i) out[i] += in[Inner::kIn + i];
  }
};

}  // namespace products::toom_cook
