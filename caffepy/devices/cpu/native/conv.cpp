// Picks the method for a convolution, from its shape alone.
#include "conv.h"
#include "threads.h"

#include "conv_overlapped.h"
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

bool is_unpadded_1x1(const ConvArgs& a) { return a.kernel_h == 1 && a.kernel_w == 1 && a.pad_h == 0 && a.pad_w == 0; }
bool has_one_tap(const ConvArgs& a) { return is_unpadded_1x1(a) && a.stride_h == 1 && a.stride_w == 1; }

// Of the first group.
GemmArgs as_gemm(const ConvArgs& a, Direction direction) {
  const i64 pixels = a.n * a.h * a.w_, c = a.c / a.groups, k = a.k / a.groups;
  switch (direction) {
    case kForward: return {a.x, a.w, a.y, a.addend, a.bias, a.workspace, pixels, k, c, a.c, c, a.k, false, true, 1};
    case kBackwardData:
      return {a.y, a.w, a.x, a.addend, nullptr, a.workspace, pixels, c, k, a.k, c, a.c, false, false, 1};
    default: return {a.y, a.x, a.w, a.addend, nullptr, a.workspace, k, c, pixels, a.k, a.c, c, true, false, 1};
  }
}

i64 pointwise_convolution(const ConvArgs& args, const Request& request) {
  if (request.preparing && args.groups > 1) return 0;
  GemmArgs gemm;
  for (i64 group = 0; group < args.groups; ++group) {
    const ConvArgs a = at_group(args, request.direction, group);
    gemm = as_gemm(a, request.direction);
    gemm.may_pair = a.may_pair, gemm.activation = a.activation, gemm.prepared = a.prepared;
    if (request.run) request.preparing ? cp_gemm_prepare(&gemm) : cp_gemm(&gemm);
  }
  if (request.preparing) *request.preparing = cp_gemm_prepared_layout(&gemm, request.threads);
  return cp_gemm_workspace(&gemm, request.threads);
}

i64 empty_convolution(const ConvArgs& a, const Request& request) {
  if (request.run && request.direction == kBackwardWeights) add(nullptr, a.addend, weight_count(a), a.w);
  return 0;
}

void run(const ConvArgs& args, Direction direction) { convolution(args, {direction, cp_thread_count(), true}); }

}  // namespace

ConvArgs at_group(ConvArgs a, Direction direction, i64 group) {
  const i64 channel = group * (a.c / a.groups), filter = group * (a.k / a.groups);
  const i64 weight = filter * a.kernel_h * a.kernel_w * (a.c / a.groups);
  a.x += channel, a.w += weight, a.y += filter;
  a.addend = advance(a.addend, direction == kForward ? filter : direction == kBackwardData ? channel : weight);
  a.bias = advance(a.bias, filter);
  a.activation = a.activation.from(filter, filter);
  return a;
}

i64 convolution(const ConvArgs& args, const Request& request) {
  if (args.n == 0) return empty_convolution(args, request);
  if (has_one_tap(args) && args.groups == 1) return pointwise_convolution(args, request);
  if (is_unpadded_1x1(args) && args.groups == 1 && args.may_pair && args.x.is_bfloat16())
    return sampled_convolution(args, request);
  if (args.groups > 1 && args.groups == args.c && args.groups == args.k) return depthwise_convolution(args, request);
  if (groups_to_merge(args) > 1) return merged_convolution(args, request);
  if (has_one_tap(args) && request.direction != kBackwardWeights) return pointwise_convolution(args, request);
  const double direct = direct_cost(args), narrow = narrow_cost(args, request.direction);
  const double overlapped = overlapped_cost(args, request.direction);
  if (const auto tile = choose_winograd_tile(args, request.direction, std::min({direct, narrow, overlapped})))
    return winograd_convolution(args, request, *tile);
  if (overlapped < std::min(direct, narrow)) return overlapped_convolution(args, request);
  if (narrow < direct) return narrow_convolution(args, request);
  if (args.groups == 1 && args.stride_h * args.stride_w > 1)
    if (const auto tile = choose_winograd_tile(folded_shape(args), request.direction, kWorthCopying * direct))
      return folded_convolution(args, request, *tile);
  const double by_taps = cost_by_taps(args, request.direction), uncopied = std::min(direct, by_taps);
  if (args.stride_h * args.stride_w == 1 && args.dilation_h * args.dilation_w > 1)
    if (const auto tile = choose_winograd_tile(dealt_shape(args), request.direction, kWorthCopying * uncopied))
      return dilated_convolution(args, request, *tile);
  if (by_taps < direct) return convolution_by_taps(args, request);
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
