// The mean and variance of each channel, and the coefficients a and b that normalise with them.
#pragma once

// running = decay * running + gain * batch, and likewise the weight that both sums carry.
struct Tracking {
  InOut<real> running_mean, running_variance, weight;
  real decay, mean_gain, variance_gain;
  FN void add(i64 c, real mean, real variance) const {
    running_mean.set(c, decay * running_mean[c] + mean_gain * mean);
    running_variance.set(c, decay * running_variance[c] + variance_gain * variance);
    if (weight && c == 0) weight.set(0, decay * weight[0] + 1);
  }
};

// a * x + b = gamma * (x - mean) / deviation + beta
struct Coefficients {
  In<real> gamma, beta;
  Out<real> a, b, inverse_deviation;
  real eps;
  FN void set(i64 c, real mean, real variance) const {
    real inverse = 1 / sqrt(variance + eps), factor = gamma ? gamma[c] * inverse : inverse;
    inverse_deviation.set(c, inverse);
    a.set(c, factor);
    b.set(c, (beta ? beta[c] : 0) - factor * mean);
  }
};

// The mean and variance and, where the pass finish_statistics has asked for it, what follows from them.
struct BatchStatistics {
  Out<real> mean, variance;
  Tracking tracking;
  Coefficients coefficients;
  FN void set(i64 c, double mean_of_x, double mean_of_squares) const {
    real its_mean = mean_of_x, its_variance = max(real(0), real(mean_of_squares - mean_of_x * mean_of_x));
    mean.set(c, its_mean);
    variance.set(c, its_variance);
    if (tracking.running_mean) tracking.add(c, its_mean, its_variance);
    if (coefficients.a) coefficients.set(c, its_mean, its_variance);
  }
};

// moments = (mean of x, mean of x^2), each times `share`; or, without `moments`, the statistics themselves.
// The sums are of offsets from an origin, the first row, so that a large mean costs no precision.
struct Moments {
  Out<double> moments;
  double share;
  BatchStatistics statistics;
  template <class V> static FN void add(V offset, V* sums) {
    sums[0] += offset;
    sums[1] += offset * offset;
  }
  FN void finish(i64 c, i64 rows, i64 cols, double origin, const double* totals) const {
    double offset = totals[0] / rows, mean = share * (origin + offset);
    double mean_of_squares = share * (totals[1] / rows + origin * (2 * offset + origin));
    if (!moments) return statistics.set(c, mean, mean_of_squares);
    moments.set(c, mean);
    moments.set(cols + c, mean_of_squares);
  }
};

struct batch_moments : Sums<2> {
  In<T> x;
  Moments results;
  template <class I> struct Column { I c; Value<I> origin; };
  template <class I> FN Column<I> load_column(I c) const { return {c, x[c]}; }
  template <class I, class V> FN void at(i64 r, const Column<I>& column, V* sums) const {
    Moments::add(x[r * cols + column.c] - column.origin, sums);
  }
  FN void finish(i64 c, const double* totals) const { results.finish(c, rows, cols, x[c], totals); }
};

struct mean_and_variance : Map, ByElement {
  In<double> moments;
  BatchStatistics statistics;
  FN void at(i64 c) const { statistics.set(c, moments[c], moments[count + c]); }
};

struct track_statistics : Map, ByElement {
  In<real> mean, variance;
  Tracking tracking;
  FN void at(i64 c) const { tracking.add(c, mean[c], variance[c]); }
};

struct stored_statistics : Map, ByElement {
  In<real> mean_sum, variance_sum, weight;
  Out<real> mean, variance;
  FN void at(i64 c) const {
    real factor = weight[0] == 0 ? 0 : 1 / weight[0];
    mean.set(c, factor * mean_sum[c]);
    variance.set(c, factor * variance_sum[c]);
  }
};

struct affine_coefficients : Map, ByElement {
  In<real> mean, variance;
  Coefficients coefficients;
  FN void at(i64 c) const { coefficients.set(c, mean[c], variance[c]); }
};
