// A strided 1x1 kernel as a matrix product, on a copy of the pixels that it meets. The bfloat16 dot product
// repays the copy.
#include "conv.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

class Sampled {
 public:
  Sampled(const ConvArgs& args, const Request& request)
      : a(args), inner(args), request(request), workspace(args.workspace) {
    inner.h = a.out_h, inner.w_ = a.out_w, inner.stride_h = inner.stride_w = 1;
    // A gradient is rounded only after the addend is added, so its copy is `real`.
    if (request.direction == kBackwardData) inner.x = inner.addend = Array();
    inner.x.bytes = workspace.take<char>(a.n * a.out_h * a.out_w * a.c * inner.x.element_bytes);
    inner.workspace = workspace.take<char>(convolution(inner, {request.direction, request.threads, false}));
  }

  i64 bytes() const { return workspace.bytes(); }

  void run() const {
    if (request.direction != kBackwardData) parallel_for(a.n * a.out_h, [&](i64 row) { gather(row); });
    convolution(inner, request);
    if (request.direction == kBackwardData) parallel_for(a.n * a.h, [&](i64 row) { scatter(row); });
  }

 private:
  void gather(i64 row) const {
    const Array from = a.x + (row / a.out_h * a.h + row % a.out_h * a.stride_h) * a.w_ * a.c;
    const Array to = inner.x + row * a.out_w * a.c;
    for (i64 x = 0; x < a.out_w; ++x)
      std::memcpy((to + x * a.c).bytes, (from + x * a.stride_w * a.c).bytes, a.c * a.x.element_bytes);
  }

  void scatter(i64 row) const {
    const i64 image = row / a.h, y = row % a.h;
    const Array from = inner.x + (image * a.out_h + y / a.stride_h) * a.out_w * a.c;
    for (i64 x = 0; x < a.w_; ++x) {
      const bool is_met = y % a.stride_h == 0 && x % a.stride_w == 0;
      const i64 at = (row * a.w_ + x) * a.c;
      if (is_met || a.addend != a.x)
        add(is_met ? from + x / a.stride_w * a.c : Array(), advance(a.addend, at), a.c, a.x + at);
    }
  }

  const ConvArgs& a;
  ConvArgs inner;
  const Request request;
  Workspace workspace;
};

}  // namespace

i64 sampled_convolution(const ConvArgs& args, const Request& request) { return serve(Sampled(args, request), request); }

}  // namespace products
