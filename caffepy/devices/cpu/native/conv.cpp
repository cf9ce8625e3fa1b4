// Picks the method for a convolution, from its shape alone.
#include "conv.h"
#include "threads.h"

#include "gemm.h"
#include "gemm_tile.h"

namespace products {
namespace {

constexpr double kWorthCopying = 0.75;  // of the direct cost, for methods that first rearrange the images

// In vector multiply-adds, for one group.
double direct_cost(const ConvArgs& a) {
  const double patch = a.kernel_h * a.kernel_w * (a.c / a.groups);
  return a.n * a.out_h * a.out_w * patch * ceil_div(a.k / a.groups, kLanes);
}

bool is_pointwise(const ConvArgs& a) {
  return a.kernel_h == 1 && a.kernel_w == 1 && a.stride_h == 1 && a.stride_w == 1 && a.pad_h == 0 && a.pad_w == 0 &&
         a.groups == 1;
}

GemmArgs as_gemm(const ConvArgs& a, Direction direction) {
  const i64 pixels = a.n * a.h * a.w_;
  switch (direction) {
    case kForward:
      return {a.x, a.w, a.y, a.addend, a.bias, a.workspace, pixels, a.k, a.c, a.c, a.c, a.k, false, true, 1};
    case kBackwardData:
      return {a.y, a.w, a.x, a.addend, nullptr, a.workspace, pixels, a.c, a.k, a.k, a.c, a.c, false, false, 1};
    default: return {a.y, a.x, a.w, a.addend, nullptr, a.workspace, a.k, a.c, pixels, a.k, a.c, a.c, true, false, 1};
  }
}

i64 pointwise_convolution(const ConvArgs& args, const Request& request) {
  GemmArgs gemm = as_gemm(args, request.direction);
  gemm.may_pair = args.may_pair, gemm.activation = args.activation, gemm.prepared = args.prepared;
  if (request.preparing) *request.preparing = cp_gemm_prepared_layout(&gemm, request.threads);
  if (request.run) request.preparing ? cp_gemm_prepare(&gemm) : cp_gemm(&gemm);
  return cp_gemm_workspace(&gemm, request.threads);
}

i64 empty_convolution(const ConvArgs& a, const Request& request) {
  if (request.run && request.direction == kBackwardWeights) add(nullptr, a.addend, weight_count(a), a.w);
  return 0;
}

void run(const ConvArgs& args, Direction direction) { convolution(args, {direction, cp_thread_count(), true}); }

}  // namespace

i64 convolution(const ConvArgs& args, const Request& request) {
  if (args.n == 0) return empty_convolution(args, request);
  if (is_pointwise(args)) return pointwise_convolution(args, request);
  if (args.groups > 1 && args.groups == args.c && args.groups == args.k) return depthwise_convolution(args, request);
  if (groups_to_merge(args) > 1) return merged_convolution(args, request);
  if (is_narrow(args)) return narrow_convolution(args, request);
  const double direct = direct_cost(args);
  if (const auto tile = choose_winograd_tile(args, request.direction, direct))
    return winograd_convolution(args, request, *tile);
  if (args.groups == 1 && args.stride_h * args.stride_w > 1)
    if (const auto tile = choose_winograd_tile(folded_shape(args), request.direction, kWorthCopying * direct))
      return folded_convolution(args, request, *tile);
  if (args.stride_h * args.stride_w == 1 && args.dilation_h * args.dilation_w > 1)
    if (const auto tile = choose_winograd_tile(dealt_shape(args), request.direction, kWorthCopying * direct))
      return dilated_convolution(args, request, *tile);
  return direct_convolution(args, request);
}

void cp_conv_forward(const ConvArgs* args) { run(*args, kForward); }
void cp_conv_backward_data(const ConvArgs* args) { run(*args, kBackwardData); }
void cp_conv_backward_weights(const ConvArgs* args) { run(*args, kBackwardWeights); }

i64 cp_conv_workspace(const ConvArgs* args, i64 direction, i64 threads) {
  return convolution(*args, {Direction(direction), threads, false});
}

void cp_conv_prepare(const ConvArgs* args) {
  PreparedLayout layout;
  convolution(*args, {kForward, cp_thread_count(), true, &layout});
}

PreparedLayout cp_conv_prepared_layout(const ConvArgs* args, i64 threads) {
  PreparedLayout layout;
  convolution(*args, {kForward, threads, false, &layout});
  return layout;
}

}  // namespace products
