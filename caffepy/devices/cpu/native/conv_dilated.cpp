// A dilated kernel of stride 1 as a dense one, which Winograd can take. Pixels a dilation apart meet only each other,
// so each image is dealt into dilation_h x dilation_w smaller ones.
#include "conv.h"
#include "gemm_tile.h"
#include "gemm_work.h"

namespace products {
namespace {

constexpr i64 kDealtElements = 1 << 23;  // in the copies of x and y, unless one image has more

// Images and their dealt copy. Pixel (y, x) is dealt as if it lay at (y + top, x + left).
struct Dealing {
  Array plain, dealt;
  i64 height, width, channels, top, left, dealt_height, dealt_width;
  i64 image_size() const { return height * width * channels; }
};

i64 images_at_once(const ConvArgs& a) {
  i64 images = std::clamp<i64>(kDealtElements / (a.h * a.w_ * a.c + a.out_h * a.out_w * a.k), 1, a.n);
  while (a.n % images) --images;
  return images;
}

class Dilated {
 public:
  Dilated(const ConvArgs& args, const Request& request, WinogradTile tile)
      : a(args), inner(dealt_shape(args)), request(request), tile(tile), workspace(args.workspace),
        images(images_at_once(args)) {
    inner.activation = {};
    inner.n = images * a.dilation_h * a.dilation_w;
    inner.x = workspace.take(inner.n * inner.h * inner.w_ * a.c);
    inner.y = workspace.take(inner.n * inner.out_h * inner.out_w * a.k);
    if (request.direction == kBackwardWeights && a.w.is_bfloat16()) inner.w = workspace.take(weight_count(a));
    inner.workspace =
        workspace.take<char>(winograd_convolution(inner, {request.direction, request.threads, false}, tile));
    if (request.direction != kBackwardWeights) inner.addend = nullptr;
  }

  i64 bytes() const { return workspace.bytes(); }

  void run() const {
    const Dealing x{a.x, inner.x, a.h, a.w_, a.c, a.pad_h % a.dilation_h, a.pad_w % a.dilation_w, inner.h, inner.w_};
    const Dealing y{a.y, inner.y, a.out_h, a.out_w, a.k, 0, 0, inner.out_h, inner.out_w};
    ConvArgs part = inner;
    for (i64 first = 0; first < a.n; first += images) {
      if (request.direction != kBackwardData) deal(x, first);
      if (request.direction != kForward) deal(y, first);
      winograd_convolution(part, request, tile);
      if (request.direction == kBackwardWeights)
        part.addend = inner.w;
      else
        collect(request.direction == kForward ? y : x, first);
    }
    if (inner.w != a.w) add(inner.w, nullptr, weight_count(a), a.w);
  }

 private:
  // body(plain offset or -1 in the padding, dealt offset) for each pixel of the dealt copy.
  template <class Body>
  void for_each_pixel(const Dealing& d, i64 first, const Body& body) const {
    parallel_for(inner.n * d.dealt_height, [&](i64 row) {
      const i64 small = row / d.dealt_height, image = first + small / (a.dilation_h * a.dilation_w);
      const i64 y = row % d.dealt_height * a.dilation_h + small / a.dilation_w % a.dilation_h - d.top;
      for (i64 column = 0; column < d.dealt_width; ++column) {
        const i64 x = column * a.dilation_w + small % a.dilation_w - d.left;
        const bool inside = y >= 0 && y < d.height && x >= 0 && x < d.width;
        body(inside ? image * d.image_size() + (y * d.width + x) * d.channels : -1,
             (row * d.dealt_width + column) * d.channels);
      }
    });
  }

  void deal(const Dealing& d, i64 first) const {
    for_each_pixel(d, first, [&](i64 plain, i64 dealt) {
      add(plain < 0 ? Array() : d.plain + plain, nullptr, d.channels, d.dealt + dealt);
    });
  }

  void collect(const Dealing& d, i64 first) const {
    for_each_pixel(d, first, [&](i64 plain, i64 dealt) {
      if (plain < 0) return;
      add(d.dealt + dealt, advance(a.addend, plain), d.channels, d.plain + plain);
      a.activation.apply_to_row(d.plain, plain, d.channels);
    });
  }

  const ConvArgs& a;
  ConvArgs inner;
  const Request request;
  const WinogradTile tile;
  Workspace workspace;
  const i64 images;
};

}  // namespace

ConvArgs dealt_shape(ConvArgs a) {
  a.n *= a.dilation_h * a.dilation_w;
  a.out_h = ceil_div(a.out_h, a.dilation_h);
  a.out_w = ceil_div(a.out_w, a.dilation_w);
  a.pad_h /= a.dilation_h;
  a.pad_w /= a.dilation_w;
  a.h = a.out_h + a.kernel_h - 1 - 2 * a.pad_h;
  a.w_ = a.out_w + a.kernel_w - 1 - 2 * a.pad_w;
  a.dilation_h = a.dilation_w = 1;
  return a;
}

i64 dilated_convolution(const ConvArgs& args, const Request& request, WinogradTile tile) {
  return request.preparing ? 0 : serve(Dilated(args, request, tile), request);
}

}  // namespace products
