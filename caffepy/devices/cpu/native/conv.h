// Convolution in its three directions. ConvArgs is mirrored in products.py.
#pragma once

#include <optional>

#include "gemm.h"

namespace products {

struct ConvArgs {
  Array x, w, y;     // [n, h, w_, c], [k, kernel_h, kernel_w, c / groups], [n, out_h, out_w, k]
  Array addend;      // null, the array being written, or another of its shape
  const real* bias;  // forward only, or null
  void* workspace;
  i64 n, c, h, w_, k, out_h, out_w, kernel_h, kernel_w;
  i64 stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w, groups;
  i64 may_pair;           // as in GemmArgs
  Activation activation;  // forward only
  real* prepared;         // forward only, or null: w as cp_conv_prepare has written it
};

inline i64 weight_count(const ConvArgs& a) { return a.k * a.kernel_h * a.kernel_w * (a.c / a.groups); }

enum Direction : i64 { kForward, kBackwardData, kBackwardWeights };

// A method is asked either to run, or only to say how many bytes of workspace it needs. It returns them in both cases.
struct Request {
  Direction direction;
  i64 threads;
  bool run;
  // If set, the request is not for the product but for its prepared weights: their layout, and to write them.
  PreparedLayout* preparing = nullptr;
};

template <class Method>
i64 serve(const Method& method, const Request& request) {
  if (request.run) method.run();
  return method.bytes();
}

template <class Method>
i64 serve_or_prepare(const Method& method, const Request& request) {
  if (!request.preparing) return serve(method, request);
  *request.preparing = method.prepared_layout();
  if (request.run) method.prepare();
  return 0;
}

struct Axis;
struct WinogradTile {
  const Axis *down, *across;
};

// The cheapest tile, if any takes fewer vector multiply-adds a group than `cost_to_beat`.
std::optional<WinogradTile> choose_winograd_tile(const ConvArgs& args, Direction direction, double cost_to_beat);

// The convolution of stride 1 that `folded_convolution` runs, and that its tile is chosen for.
ConvArgs folded_shape(ConvArgs args);

// The dense convolution that `dilated_convolution` runs, and that its tile is chosen for.
ConvArgs dealt_shape(ConvArgs args);

// The arguments with every array moved to the start of one group.
ConvArgs at_group(ConvArgs args, Direction direction, i64 group);

// How many neighbouring groups fit one vector.
i64 groups_to_merge(const ConvArgs& args);

// Of the methods of those names, in the unit of `cost_to_beat`.
constexpr double kNever = 1e300;  // the cost of a method that does not apply
double narrow_cost(const ConvArgs& args, Direction direction);
double cost_by_taps(const ConvArgs& args, Direction direction);

// By the method that suits the shape, which is one of those below or a matrix product.
i64 convolution(const ConvArgs& args, const Request& request);

i64 sampled_convolution(const ConvArgs& args, const Request& request);
i64 merged_convolution(const ConvArgs& args, const Request& request);
i64 folded_convolution(const ConvArgs& args, const Request& request, WinogradTile tile);
i64 dilated_convolution(const ConvArgs& args, const Request& request, WinogradTile tile);
i64 winograd_convolution(const ConvArgs& args, const Request& request, WinogradTile tile);
i64 narrow_convolution(const ConvArgs& args, const Request& request);
i64 convolution_by_taps(const ConvArgs& args, const Request& request);
i64 depthwise_convolution(const ConvArgs& args, const Request& request);
i64 direct_convolution(const ConvArgs& args, const Request& request);

extern "C" void cp_conv_forward(const ConvArgs* args);
extern "C" void cp_conv_backward_data(const ConvArgs* args);
extern "C" void cp_conv_backward_weights(const ConvArgs* args);
extern "C" i64 cp_conv_workspace(const ConvArgs* args, i64 direction, i64 threads);
extern "C" void cp_conv_prepare(const ConvArgs* args);
extern "C" PreparedLayout cp_conv_prepared_layout(const ConvArgs* args, i64 threads);

}  // namespace products
