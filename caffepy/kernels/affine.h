// y = activation(a[c] * x + b[c] + residual), and the batch statistics that a and b may come from.
#pragma once

// moments = (mean of x, mean of x^2), each times `share`
struct batch_moments : Sums<2> {
  In<T> x;
  Out<double> moments;
  double share;
  template <class I, class V> FN void at(i64 r, I c, V* sums) const {
    V offset = x[r * cols + c] - x[c];  // from the first row, so that a large mean costs no precision
    sums[0] += offset;
    sums[1] += offset * offset;
  }
  FN void finish(i64 c, const double* totals) const {
    double origin = x[c], offset = totals[0] / rows;
    moments.set(c, share * (origin + offset));
    moments.set(cols + c, share * (totals[1] / rows + origin * (2 * offset + origin)));
  }
};

struct mean_and_variance : Map {
  In<double> moments;
  Out<real> mean, variance;
  FN void at(i64 c) const {
    mean.set(c, moments[c]);
    variance.set(c, max(real(0), real(moments[count + c] - moments[c] * moments[c])));
  }
};

// running = decay * running + gain * batch, and likewise the weight that both sums carry.
struct track_statistics : Map {
  In<real> mean, variance;
  InOut<real> running_mean, running_variance, weight;
  real decay, mean_gain, variance_gain;
  FN void at(i64 c) const {
    running_mean.set(c, decay * running_mean[c] + mean_gain * mean[c]);
    running_variance.set(c, decay * running_variance[c] + variance_gain * variance[c]);
    if (weight && c == 0) weight.set(0, decay * weight[0] + 1);
  }
};

struct stored_statistics : Map {
  In<real> mean_sum, variance_sum, weight;
  Out<real> mean, variance;
  FN void at(i64 c) const {
    real factor = weight[0] == 0 ? 0 : 1 / weight[0];
    mean.set(c, factor * mean_sum[c]);
    variance.set(c, factor * variance_sum[c]);
  }
};

struct affine_coefficients : Map {
  In<real> mean, variance, gamma, beta;
  Out<real> a, b, inverse_deviation;
  real eps;
  FN void at(i64 c) const {
    real inverse = 1 / sqrt(variance[c] + eps), factor = gamma ? gamma[c] * inverse : inverse;
    inverse_deviation.set(c, inverse);
    a.set(c, factor);
    b.set(c, (beta ? beta[c] : 0) - factor * mean[c]);
  }
};

// Any part may be absent. Backward may be given the output y in place of x where only its sign matters.
struct Affine {
  In<T> x, residual, output;
  In<real> a, b, slope;
  real leak;
  i64 activated;
  template <class I> FN Value<I> before_activation(I i, I c) const {
    if (output) return output[i];
    Value<I> z = x[i];
    if (a) z = b ? z * a[c] + b[c] : z * a[c];
    else if (b) z += b[c];
    return residual ? z + residual[i] : z;
  }
  // `value`, times the activation's slope at z.
  template <class V, class I> FN V gate(V z, V value, I c) const {
    return select(z > real(0), value, value * (slope ? slope[c] : V(leak)));
  }
};

struct affine_forward : Grid {
  Affine affine;
  Out<T> y;
  template <class I> FN void at(i64 r, I c) const {
    auto z = affine.before_activation(r * cols + c, c);
    y.set(r * cols + c, affine.activated ? affine.gate(z, z, c) : z);
  }
};

// The parameters' gradients, dz (the gradient before the activation), and what batch statistics take from dx.
struct affine_backward_sums : Sums<3> {
  Affine affine;
  In<T> dy;
  In<real> mean, inverse_deviation;
  Out<T> dz;
  Out<real> dgamma, dbeta, dslope, correction;
  double samples;
  template <class I, class V> FN void at(i64 r, I c, V* sums) const {
    I i = r * cols + c;
    V g = dy[i];
    if (affine.activated) {
      V z = affine.before_activation(i, c);
      if (dslope) sums[2] += g * min(z, real(0));
      g = affine.gate(z, g, c);
    }
    if (dz) dz.set(i, g);
    sums[0] += g;
    if (dgamma || correction) sums[1] += g * (mean ? affine.x[i] - mean[c] : affine.x[i]);
  }
  FN void finish(i64 c, const double* totals) const {
    double inverse = inverse_deviation ? inverse_deviation[c] : 1;
    if (dbeta) dbeta.set(c, totals[0]);
    if (dgamma) dgamma.set(c, totals[1] * inverse);
    if (dslope) dslope.set(c, totals[2]);
    if (correction) {
      correction.set(c, totals[0] / samples);
      correction.set(cols + c, totals[1] * inverse * inverse / samples);
    }
  }
};

struct affine_backward : Grid {
  Affine affine;
  In<T> dy;
  In<real> factor, mean, correction;
  Out<T> dx;
  template <class I> FN void at(i64 r, I c) const {
    I i = r * cols + c;
    auto g = affine.activated ? affine.gate(affine.before_activation(i, c), dy[i], c) : dy[i];
    if (correction) g -= correction[c] + correction[cols + c] * (affine.x[i] - mean[c]);
    dx.set(i, factor ? g * factor[c] : g);
  }
};

struct clamp_parameter : Map {
  InOut<real> w;
  real low, high;
  template <class I> FN void at(I i) const { w.set(i, min(high, max(low, w[i]))); }
};
