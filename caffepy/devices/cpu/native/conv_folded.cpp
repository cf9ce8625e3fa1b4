// A large strided kernel as a small one of stride 1, which Winograd can take: each stride_h x stride_w block of
// pixels, and of taps, is folded into the channels of one.
#include "conv.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

// Images, or filters, and their folded copy.
struct Folding {
  Array plain;
  real* folded;
  i64 count, height, width, pad_h, pad_w, folded_height, folded_width;
};

class Folded {
 public:
  Folded(const ConvArgs& args, const Request& request, WinogradTile tile)
      : a(args), inner(folded_shape(args)), request(request), tile(tile), workspace(args.workspace) {
    inner.x = workspace.take(inner.n * inner.h * inner.w_ * inner.c);
    inner.w = workspace.take(inner.k * inner.kernel_h * inner.kernel_w * inner.c);
    inner.workspace =
        workspace.take<char>(winograd_convolution(inner, {request.direction, request.threads, false}, tile));
    if (request.direction != kForward) inner.addend = nullptr;
  }

  i64 bytes() const { return workspace.bytes(); }

  void run() const {
    const Folding images{a.x, inner.x.reals(), a.n, a.h, a.w_, a.pad_h, a.pad_w, inner.h, inner.w_};
    const Folding filters{a.w, inner.w.reals(), a.k, a.kernel_h, a.kernel_w, 0, 0, inner.kernel_h, inner.kernel_w};
    if (request.direction != kBackwardData) fold(images);
    if (request.direction != kBackwardWeights) fold(filters);
    winograd_convolution(inner, request, tile);
    if (request.direction != kForward) unfold(request.direction == kBackwardData ? images : filters);
  }

 private:
  // body(plain offset, folded offset, length) for each run of a plain row that is contiguous in both.
  template <class Body>
  void for_each_run(const Folding& f, i64 image, i64 y, const Body& body) const {
    const i64 row = (y + f.pad_h) / a.stride_h, phase = (y + f.pad_h) % a.stride_h;
    if (y < 0 || y >= f.height || row >= f.folded_height) return;
    i64 block = (image * f.folded_height + row) * f.folded_width * inner.c + phase * a.stride_w * a.c;
    for (i64 column = 0; column < f.folded_width; ++column, block += inner.c) {
      const i64 left = column * a.stride_w - f.pad_w;
      const Range xs{std::max<i64>(left, 0), std::min(left + a.stride_w, f.width)};
      body(((image * f.height + y) * f.width + xs.begin) * a.c, block + (xs.begin - left) * a.c, xs.size() * a.c);
    }
  }

  void fold(const Folding& f) const {
    parallel_for(f.count * f.folded_height, [&](i64 row) {
      std::fill_n(f.folded + row * f.folded_width * inner.c, f.folded_width * inner.c, 0);
      for (i64 phase = 0; phase < a.stride_h; ++phase)
        for_each_run(
            f, row / f.folded_height, row % f.folded_height * a.stride_h + phase - f.pad_h,
            [&](i64 plain, i64 folded, i64 length) { add(f.plain + plain, nullptr, length, f.folded + folded); });
    });
  }

  void unfold(const Folding& f) const {
    const i64 size = f.width * a.c;
    parallel_for(f.count * f.height, [&](i64 row) {
      add(nullptr, advance(a.addend, row * size), size, f.plain + row * size);  // some of x may lie under no tap
      for_each_run(f, row / f.height, row % f.height, [&](i64 plain, i64 folded, i64 length) {
        add(f.folded + folded, f.plain + plain, length, f.plain + plain);
      });
    });
  }

  const ConvArgs& a;
  ConvArgs inner;
  const Request request;
  const WinogradTile tile;
  Workspace workspace;
};

}  // namespace

ConvArgs folded_shape(ConvArgs a) {
  a.c *= a.stride_h * a.stride_w;
  a.kernel_h = ceil_div(a.kernel_h, a.stride_h);
  a.kernel_w = ceil_div(a.kernel_w, a.stride_w);
  a.h = a.out_h + a.kernel_h - 1;
  a.w_ = a.out_w + a.kernel_w - 1;
  a.stride_h = a.stride_w = 1;
  a.pad_h = a.pad_w = 0;
  return a;
}

i64 folded_convolution(const ConvArgs& args, const Request& request, WinogradTile tile) {
  return request.preparing ? 0 : serve(Folded(args, request, tile), request);
}

}  // namespace products
