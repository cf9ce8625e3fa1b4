// Groups too narrow to fill a vector, merged into wider ones whose weights are block-diagonal.
#include "conv.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

class Merged {
 public:
  Merged(const ConvArgs& args, const Request& request)
      : a(args), inner(args), request(request), merged(groups_to_merge(args)), channels(a.c / a.groups),
        taps(a.kernel_h * a.kernel_w), workspace(args.workspace) {
    inner.groups /= merged;
    inner.w = workspace.take(a.k * taps * merged * channels);
    inner.workspace = workspace.take<char>(convolution(inner, {request.direction, request.threads, false}));
    if (request.direction == kBackwardWeights) inner.addend = nullptr;
  }

  i64 bytes() const { return workspace.bytes(); }

  void run() const {
    if (request.direction != kBackwardWeights) {
      std::fill_n(inner.w.reals(), a.k * taps * merged * channels, 0);
      for_each_tap([&](i64 own, i64 diagonal) { add(a.w + own, nullptr, channels, inner.w + diagonal); });
    }
    convolution(inner, request);
    if (request.direction == kBackwardWeights)
      for_each_tap(
          [&](i64 own, i64 diagonal) { add(inner.w + diagonal, advance(a.addend, own), channels, a.w + own); });
  }

 private:
  // body(offset in the given weights, offset in the merged ones)
  template <class Body>
  void for_each_tap(const Body& body) const {
    for (i64 filter = 0; filter < a.k; ++filter) {
      const i64 block = filter / (a.k / a.groups) % merged;
      for (i64 tap = filter * taps; tap < (filter + 1) * taps; ++tap)
        body(tap * channels, (tap * merged + block) * channels);
    }
  }

  const ConvArgs& a;
  ConvArgs inner;
  const Request request;
  const i64 merged, channels, taps;
  Workspace workspace;
};

}  // namespace

i64 groups_to_merge(const ConvArgs& a) {
  i64 count = std::clamp<i64>(kLanes / (std::max(a.c, a.k) / a.groups), 1, a.groups);
  while (a.groups % count) --count;
  return count;
}

i64 merged_convolution(const ConvArgs& args, const Request& request) {
  return request.preparing ? 0 : serve(Merged(args, request), request);
}

}  // namespace products
