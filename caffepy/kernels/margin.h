// Angular margins on a cosine.
#pragma once

struct CurvePoint { double value, slope; };

// The sine of the angle, as a divisor. A float cosine cannot tell smaller angles apart.
FN double bounded_sine(double cosine) { return ::sqrt(::fmax(1 - cosine * cosine, 1e-6)); }

// cos(m1 * angle + m2) and its derivative by the cosine. With `unwrapped` it keeps falling past pi,
// as (-1)^k cos - 2k in the k-th half turn.
FN CurvePoint cosine_with_margin(double cosine, double m1, double m2, bool unwrapped) {
  if (m1 == 1 && m2 == 0) return {cosine, 1};
  double angle = m1 * ::acos(cosine > 1 ? 1 : cosine < -1 ? -1 : cosine) + m2;
  double turns = unwrapped ? ::floor(angle / 3.14159265358979323846) : 0, sign = i64(turns) % 2 ? -1 : 1;
  return {sign * ::cos(angle) - 2 * turns, sign * m1 * ::sin(angle) / bounded_sine(cosine)};
}
