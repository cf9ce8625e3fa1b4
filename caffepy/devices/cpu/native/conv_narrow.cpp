// Winograd's F(4x4, 3x3) for groups of only a vector or two of channels. Their products are so short that the general
// method spends most of its time between them, so here a few tiles go through all the steps inside the L1 cache.
#include "conv_tiling.h"
#include "conv_toom_cook.h"

namespace products {
namespace {

using namespace toom_cook;

constexpr int kTaps = 3, kTile = 4, kSide = kTile + kTaps - 1, kPoints = kSide * kSide;
constexpr int kTilesAtOnce = 4;    // whose sums, for a column of points, fill the registers
constexpr int kSummedAtOnce = 16;  // by backward-weights
constexpr i64 kBlockTiles = 32;    // whose pixels are fetched while the block before is worked on
constexpr i64 kMostWeightsAtAPoint = 4096;  // so that all of them stay in the L2 cache

// With fewer registers the sums do not fit, and with shorter vectors the general method's tile is already full.
constexpr bool kSuitsProcessor = kRegisters == 32 && kLanes == 16;

const Axis& four_outputs() {
  const AxisChoices choices = axis_choices(kTaps, 1, 0, false);
  return *std::find_if(choices.begin(), choices.end(), [](const Axis& each) { return each.advance == kTile; });
}

// T along both axes, from read(row, column) to write(row, column, value).
template <class T, class Read, class Write>
ALWAYS_INLINE void transform_square(const Read& read, const Write& write) {
  Vector halfway[T::kIn][T::kOut], in[T::kIn], out[T::kOut];
  UNROLL for (int row = 0; row < T::kIn; ++row) {
    UNROLL for (int column = 0; column < T::kIn; ++column) in[column] = read(row, column);
    T::apply(in, halfway[row]);
  }
  UNROLL for (int column = 0; column < T::kOut; ++column) {
    UNROLL for (int row = 0; row < T::kIn; ++row) in[row] = halfway[row][column];
    T::apply(in, out);
    UNROLL for (int row = 0; row < T::kOut; ++row) write(row, column, out[row]);
  }
}

// Where a tile's first pixel lies, and one bit for each of its pixels that is inside the image.
struct Square {
  i64 offset = 0;
  std::uint64_t inside = 0;

  Square() = default;
  Square(const Images& images, i64 image, i64 top, i64 left) : offset(images.offset(image, top, left)) {
    const auto bits = [](i64 first, i64 limit, int spacing) {
      const auto below = [&](i64 end) { return (std::uint64_t(1) << std::clamp<i64>(end, 0, kSide) * spacing) - 1; };
      return below(limit - first) & ~below(-first);
    };
    inside = bits(top, images.height, 8) & bits(left, images.width, 1) * 0x0101010101010101;
  }
  bool has(int row, int column) const { return inside >> (8 * row + column) & 1; }
};

// The squares of a block of tiles. Those that fill up the block have no pixels.
struct Squares {
  Square in[kBlockTiles], out[kBlockTiles];

  Squares(const Tiling& t, Range tiles) {
    t.for_each_tile(tiles, [&](i64 index, i64 image, i64 row, i64 column) {
      in[index] = {t.in, image, t.top + row * kTile, t.left + column * kTile};
      out[index] = {t.out, image, row * kTile, column * kTile};
    });
  }
};

// One vector of channels of kTiles tiles, to points[column][row][tile].
template <class T, int kTiles>
__attribute__((noinline)) void to_points(const Images& images, i64 channel, const Square* squares, Vector* points) {
  const i64 column_step = images.pixel_step, row_step = images.width * column_step;
  images.data.typed([&](const auto* pixels) INLINED {
    for (int tile = 0; tile < kTiles; ++tile) {
      const Square square = squares[tile];
      const auto* first = pixels + square.offset + channel;
      transform_square<T>(
          [&](int row, int column) INLINED {
            return square.has(row, column) ? load(first + row * row_step + column * column_step) : Vector{};
          },
          [&](int row, int column, Vector value) INLINED { points[(column * kSide + row) * kTiles + tile] = value; });
    }
  });
}

// Fetches two lines with each of some steps.
struct Fetching {
  Fetching(Prefetcher& ahead, i64 steps) : line(ahead.next(2 * steps).first) {
    if (!line) line = reinterpret_cast<const char*>(&ahead), stride = 0;
  }
  ALWAYS_INLINE void step() { prefetch(line), prefetch(line + kLineBytes), line += stride; }

  const char* line;
  i64 stride = 2 * kLineBytes;
};

class Narrow {
 public:
  i64 bytes() const { return workspace.bytes(); }

 protected:
  Narrow(const ConvArgs& args, const Request& request)
      : a(args), t(a, request.direction, four_outputs(), four_outputs()), in_vectors(t.in.channels / kLanes),
        out_vectors(t.out.channels / kLanes), workspace(args.workspace) {}

  const ConvArgs& a;
  const Tiling t;
  const i64 in_vectors, out_vectors;  // in a group
  Workspace workspace;
};

// Forward and backward-data.
class Convolve : public Narrow {
 public:
  Convolve(const ConvArgs& args, const Request& request)
      : Narrow(args, request), flipped(request.direction == kBackwardData),
        block(even_block(ceil_div(t.count, request.threads), kBlockTiles, kTilesAtOnce)),
        weights(workspace.take<Vector>(t.in.channels * kPoints, a.groups * out_vectors)),
        inputs(workspace.take<Vector>(in_vectors * kPoints * kTilesAtOnce, request.threads)) {}

  void run() const {
    parallel_for(a.groups * out_vectors, [&](i64 vector) { transform_weights(vector); });
    parallel_for(ceil_div(t.count, block), [&](i64 index) { convolve(index); });
  }

 private:
  void transform_weights(i64 vector) const {
    constexpr i64 kArea = kTaps * kTaps;
    const i64 channels = a.c / a.groups, group = vector / out_vectors;
    Vector* to = weights[vector];
    for (i64 first = 0; first < t.in.channels; first += kLanes) {
      Vector taps[kArea][kLanes];
      for (i64 tap = 0; tap < kArea; ++tap)
        if (flipped) {
          const i64 filter = group * t.in.channels + first, channel = vector % out_vectors * kLanes;
          pack(a.w + ((filter * kArea + tap) * channels + channel), kArea * channels, kLanes, kLanes,
               reinterpret_cast<real*>(taps[kArea - 1 - tap]), kLanes);
        } else {
          pack_transposed(a.w + ((vector * kLanes * kArea + tap) * channels + first), kArea * channels, kLanes, kLanes,
                          reinterpret_cast<real*>(taps[tap]), kLanes);
        }
      for (i64 lane = 0; lane < kLanes; ++lane)
        transform_square<Evaluate<kTaps, kSide, true>>(
            [&](int row, int column) { return taps[row * kTaps + column][lane]; },
            [&](int row, int column, Vector value) {
              to[(column * t.in.channels + first + lane) * kSide + row] = value;
            });
    }
  }

  void convolve(i64 index) const {
    const Range tiles = block_of({0, t.count}, block, index), next = block_of({0, t.count}, block, index + 1);
    const Squares squares(t, tiles);
    Prefetcher ahead;
    want(ahead, 0, t.in.data, t.input_span(next));
    want(ahead, 1, t.out.data, t.output_span(next));
    want(ahead, 2, a.addend && a.addend != t.out.data ? a.addend : a.activation.shortcut, t.output_span(next));
    Vector* points = inputs.mine();
    for (i64 group = 0; group < a.groups; ++group)
      for (i64 tile = 0; tile < tiles.size(); tile += kTilesAtOnce) {
        for (i64 v = 0; v < in_vectors; ++v)
          to_points<Project<kSide>, kTilesAtOnce>(t.in, (group * in_vectors + v) * kLanes, squares.in + tile,
                                                  points + v * kPoints * kTilesAtOnce);
        for (i64 vector = group * out_vectors; vector < (group + 1) * out_vectors; ++vector) {
          Halfway halfway;
          multiply(points, weights[vector], halfway, ahead);
          write_outputs(halfway, vector * kLanes, squares.out + tile);
        }
      }
  }

  using Halfway = Vector[kTilesAtOnce][kTile][kSide];  // the outputs' rows, still at the columns' points

  __attribute__((noinline)) void multiply(const Vector* points, const Vector* weight, Halfway& halfway,
                                          Prefetcher& ahead) const {
    for (int column = 0; column < kSide; ++column) {
      Vector sums[kTilesAtOnce][kSide] = {};
      for (i64 v = 0; v < in_vectors; ++v) {
        const real* input = reinterpret_cast<const real*>(points + (v * kPoints + column * kSide) * kTilesAtOnce);
        Fetching fetching(ahead, kLanes);
        _Pragma("GCC unroll 1") for (int lane = 0; lane < kLanes; ++lane, ++input, weight += kSide) {
          fetching.step();
          UNROLL for (int row = 0; row < kSide; ++row)
            UNROLL for (int tile = 0; tile < kTilesAtOnce; ++tile)
              sums[tile][row] += input[(row * kTilesAtOnce + tile) * kLanes] * weight[row];
        }
      }
      UNROLL for (int tile = 0; tile < kTilesAtOnce; ++tile) {
        Vector rows[kTile];
        Collect<kTile, kSide, false>::apply(sums[tile], rows);
        UNROLL for (int row = 0; row < kTile; ++row) halfway[tile][row][column] = rows[row];
      }
    }
  }

  void write_outputs(const Halfway& halfway, i64 channel, const Square* squares) const {
    const i64 column_step = t.out.pixel_step, row_step = t.out.width * column_step;
    const Vector bias = a.bias && !flipped ? load(a.bias + channel) : Vector{};
    const Activation activation = a.activation;
    const Vector slope = activation.slope(channel);
    const Array addend = a.addend;
    t.out.data.typed([&](auto* pixels) INLINED {
      for (int tile = 0; tile < kTilesAtOnce; ++tile)
        for (int row = 0; row < kTile; ++row) {
          const Square square = squares[tile];
          Vector values[kTile];
          Collect<kTile, kSide, false>::apply(halfway[tile][row], values);
          UNROLL for (int column = 0; column < kTile; ++column) {
            if (!square.has(row, column)) break;
            const i64 at = square.offset + row * row_step + column * column_step + channel;
            Vector value = values[column] + bias;
            if (addend) value += load(addend + at);
            store(pixels + at, activation.is_on ? activation.apply(value, slope, at) : value);
          }
        }
    });
  }

  const bool flipped;
  const i64 block;
  Copies<Vector> weights;  // for each vector of outputs, [column][input channel][row]
  Copies<Vector> inputs;
};

// Threads divide the groups and, where those are too few, the tiles, whose sums are then added.
class BackwardWeights : public Narrow {
 public:
  BackwardWeights(const ConvArgs& args, const Request& request)
      : Narrow(args, request), slices(std::min(a.groups, request.threads)),
        parts(std::min(ceil_div(request.threads, slices), ceil_div(t.count, kBlockTiles))),
        sums(workspace.take<Vector>(out_vectors * in_vectors * kPoints * kLanes, parts * a.groups)),
        points(workspace.take<Vector>((in_vectors + out_vectors) * kSummedSize, request.threads)) {}

  void run() const {
    parallel_for(parts * slices, [&](i64 task) { sum_part(task / slices, share(a.groups, slices, task % slices)); });
    parallel_for(a.k / kLanes, [&](i64 vector) {
      for (i64 lane = 0; lane < kLanes; ++lane)
        for (i64 v = 0; v < in_vectors; ++v) write_weights(vector * kLanes + lane, v);
    });
  }

 private:
  static constexpr i64 kSummedSize = kPoints * kSummedAtOnce;

  // [point][filter], for a vector of the group's filters and one of its channels.
  Vector* sums_of(i64 part, i64 group, i64 filters, i64 channels) const {
    return sums[part * a.groups + group] + (filters * in_vectors + channels) * kPoints * kLanes;
  }

  void sum_part(i64 part, Range groups) const {
    const Range own = share(t.count, parts, part);
    std::fill(sums[part * a.groups + groups.begin], sums[part * a.groups + groups.end], Vector{});
    Vector *inputs = points.mine(), *gradients = inputs + in_vectors * kSummedSize;
    for (i64 index = 0; index * kBlockTiles < own.size(); ++index) {
      const Range tiles = block_of(own, kBlockTiles, index), next = block_of(own, kBlockTiles, index + 1);
      const Squares squares(t, tiles);
      Prefetcher ahead;
      want(ahead, 0, t.in.data, t.input_span(next));
      want(ahead, 1, t.out.data, t.output_span(next));
      for (i64 group = groups.begin; group < groups.end; ++group)
        for (i64 tile = 0; tile < tiles.size(); tile += kSummedAtOnce) {
          for (i64 v = 0; v < in_vectors; ++v)
            to_points<Project<kSide>, kSummedAtOnce>(t.in, (group * in_vectors + v) * kLanes, squares.in + tile,
                                                     inputs + v * kSummedSize);
          for (i64 f = 0; f < out_vectors; ++f) {
            to_points<Evaluate<kTile, kSide, false>, kSummedAtOnce>(t.out, (group * out_vectors + f) * kLanes,
                                                                    squares.out + tile, gradients);
            for (i64 v = 0; v < in_vectors; ++v)
              add_products(gradients, inputs + v * kSummedSize, sums_of(part, group, f, v), ahead);
          }
        }
    }
  }

  __attribute__((noinline)) static void add_products(const Vector* gradients, const Vector* input, Vector* total,
                                                     Prefetcher& ahead) {
    const real* gradient = reinterpret_cast<const real*>(gradients);
    for (int point = 0; point < kPoints; ++point, total += kLanes) {
      Vector sums[kLanes] = {};
      Fetching fetching(ahead, kSummedAtOnce / 2);
      _Pragma("GCC unroll 1") for (int pair = 0; pair < kSummedAtOnce / 2; ++pair) {
        fetching.step();
        UNROLL for (int tile = 0; tile < 2; ++tile, ++input, gradient += kLanes)
          UNROLL for (int filter = 0; filter < kLanes; ++filter) sums[filter] += gradient[filter] * *input;
      }
      UNROLL for (int filter = 0; filter < kLanes; ++filter) total[filter] += sums[filter];
    }
  }

  void write_weights(i64 filter, i64 vector) const {
    const i64 group = filter / t.out.channels, filters = filter % t.out.channels / kLanes;
    Vector totals[kPoints] = {};
    for (i64 part = 0; part < parts; ++part) {
      const Vector* sum = sums_of(part, group, filters, vector) + filter % kLanes;
      for (int point = 0; point < kPoints; ++point) totals[point] += sum[point * kLanes];
    }
    const i64 channels = t.in.channels, at = filter * kTaps * kTaps * channels + vector * kLanes;
    from_points(t.down->weight_gradient, t.across->weight_gradient,
                {reinterpret_cast<real*>(totals), kLanes, kSide * kLanes}, {a.w + at, kTaps * channels, channels},
                kTaps, kTaps, kLanes, {advance(a.addend, at)});
  }

  const i64 slices, parts;
  Copies<Vector> sums;  // for each part and group
  Copies<Vector> points;
};

}  // namespace

double narrow_cost(const ConvArgs& a, Direction direction) {
  const i64 channels = a.c / a.groups, filters = a.k / a.groups;
  const bool is_plain = a.stride_h * a.stride_w * a.dilation_h * a.dilation_w == 1;
  const bool fills_vectors = channels % kLanes == 0 && filters % kLanes == 0;
  const bool is_narrow = std::min(channels, filters) <= 2 * kLanes && channels * filters <= kMostWeightsAtAPoint;
  if (!(kSuitsProcessor && is_plain && a.kernel_h == kTaps && a.kernel_w == kTaps && fills_vectors && is_narrow))
    return kNever;
  return 0.75 * Tiling(a, direction, four_outputs(), four_outputs()).cost(false);  // as measured
}

i64 narrow_convolution(const ConvArgs& args, const Request& request) {
  if (!kSuitsProcessor || request.preparing) return 0;
  if (request.direction == kBackwardWeights) return serve(BackwardWeights(args, request), request);
  return serve(Convolve(args, request), request);
}

}  // namespace products
