// How Winograd convolution cuts images into tiles, and where it keeps their transforms.
#pragma once

#include "conv.h"
#include "conv_transforms.h"

namespace products {

constexpr i64 kCachedWeights = 1200000;  // transformed weights that each thread can keep reading from the cache
constexpr i64 kSharedTiles = 128;        // taken at once where all threads work on the same tiles

// One group's channels of a batch of images.
struct Images {
  Array data;
  i64 height, width, pixel_step, channels;

  i64 offset(i64 image, i64 row, i64 column) const { return ((image * height + row) * width + column) * pixel_step; }
  Patch patch(i64 at, i64 next) const { return {data + at, width * pixel_step, pixel_step, next}; }
};

// A matrix for each point, all in one array.
struct PointMatrices {
  PointMatrices() = default;
  // An odd number of cache lines apart, so that the points of one tile fall into different cache sets.
  PointMatrices(i64 points, i64 rows, i64 columns)
      : row_step(panel_stride(columns)), point_step((ceil_div(rows * row_step, kLine) | 1) * kLine),
        size(points * point_step) {}

  // The same place, for a narrower last panel: the right-hand side of a product must be packed.
  PointMatrices narrowed(i64 columns) const {
    PointMatrices layout = *this;
    layout.row_step = panel_stride(columns);
    return layout;
  }

  // The points of a row side by side instead, which the transforms then stream through.
  static PointMatrices interleaved(i64 points, i64 rows, i64 columns) {
    PointMatrices layout;
    layout.point_step = panel_stride(columns);
    layout.row_step = (ceil_div(points * layout.point_step, kLine) | 1) * kLine;
    layout.size = rows * layout.row_step;
    return layout;
  }

  Patch patch(real* first, i64 points_across) const {
    return {first, points_across * point_step, point_step, row_step};
  }

  i64 row_step, point_step, size;
};

// How a convolution is cut into tiles. For backward-data, `in` is y and `out` is x.
struct Tiling {
  Tiling(const ConvArgs& a, Direction direction, const Axis& vertical, const Axis& horizontal)
      : down(&vertical), across(&horizontal), in{a.x, a.h, a.w_, a.c, a.c / a.groups},
        out{a.y, a.out_h, a.out_w, a.k, a.k / a.groups}, top(-a.pad_h), left(-a.pad_w) {
    if (direction == kBackwardData) {
      std::swap(in, out);
      top = a.stride_h == 1 ? a.pad_h + 1 - a.kernel_h : (a.pad_h + 1) / 2 - 1;
      left = a.stride_w == 1 ? a.pad_w + 1 - a.kernel_w : (a.pad_w + 1) / 2 - 1;
    }
    rows = ceil_div(out.height, down->output.out);
    columns = ceil_div(out.width, across->output.out);
    count = a.n * rows * columns;
    points = down->points() * across->points();
    weight_points = down->weights.out * across->weights.out;
  }

  i64 weight_count() const { return weight_points * in.channels * out.channels; }

  // In vector multiply-adds, for one group. The constants are measured; larger tiles also pay for rounding worse.
  double cost(bool is_prepared) const {
    const double in_vectors = ceil_div(in.channels, kLanes), out_vectors = ceil_div(out.channels, kLanes);
    const double per_tile = (in.channels + 4) * out_vectors + 6 * (in_vectors + out_vectors);
    const double of_tiles = count * (points * per_tile + 100), weights = weight_points * in.channels * out_vectors;
    // Prepared weights stream from memory while the products run. Others must first be transformed.
    const double work = is_prepared ? std::max(of_tiles, 9 * weights) + 2 * weights : of_tiles + 16 * weights;
    return work * (1 + weight_points / 400.0);
  }

  // body(point, weight point, whether it is the first point with that weight)
  template <class Body>
  void for_each_point(const Body& body) const {
    for (i64 i = 0; i < down->points(); ++i)
      for (i64 j = 0; j < across->points(); ++j)
        body(i * across->points() + j, down->weight_of(i) * across->weights.out + across->weight_of(j),
             i == down->weight_of(i) && j == across->weight_of(j));
  }

  // body(index among `tiles`, image, row, column)
  template <class Body>
  void for_each_tile(Range tiles, const Body& body) const {
    i64 image = tiles.begin / (rows * columns), row = tiles.begin / columns % rows, column = tiles.begin % columns;
    for (i64 index = 0; index < tiles.size(); ++index) {
      body(index, image, row, column);
      if (++column == columns) column = 0, ++row;
      if (row == rows) row = 0, ++image;
    }
  }

  // The part of `in`, or of `out`, that some tiles cover, as offsets.
  Range input_span(Range tiles) const { return span(in, tiles, top, down->advance, down->input.in); }
  Range output_span(Range tiles) const { return span(out, tiles, 0, down->output.out, down->output.out); }

  // Each of these handles channels [channel, channel + width) of some tiles; a tile is a row of each matrix.
  void transform_inputs(Range tiles, i64 channel, i64 width, real* to, const PointMatrices& layout) const {
    for_each_tile(tiles, [&](i64 index, i64 image, i64 row, i64 column) {
      const i64 y = top + row * down->advance, x = left + column * across->advance;
      const i64 next = to_next_tile(in, row, column, down->advance, across->advance);
      to_points(down->input, across->input, in.patch(in.offset(image, y, x) + channel, next),
                inside(y, down->input.in, in.height), inside(x, across->input.in, in.width), width,
                layout.patch(to + index * layout.row_step, across->points()));
    });
  }

  void transform_gradients(Range tiles, i64 channel, i64 width, real* to, const PointMatrices& layout) const {
    for_each_output(tiles, [&](i64 index, i64 at, i64 next, Range rows, Range columns) {
      to_points(down->output_gradient, across->output_gradient, out.patch(at + channel, next), rows, columns, width,
                layout.patch(to + index * layout.row_step, across->points()));
    });
  }

  void write_outputs(Range tiles, i64 channel, i64 width, real* from, const PointMatrices& layout,
                     const Finish& finish) const {
    for_each_output(tiles, [&](i64 index, i64 at, i64 next, Range rows, Range columns) {
      from_points(down->output, across->output, layout.patch(from + index * layout.row_step, across->points()),
                  out.patch(at + channel, next), rows.end, columns.end, width, finish.from(at + channel, channel));
    });
  }

  const Axis *down, *across;
  Images in, out;
  i64 top, left;  // where the first tile's input starts
  i64 rows, columns, count, points, weight_points;

 private:
  // The offset from one tile to the next, where they lie `height` and `width` pixels apart.
  i64 to_next_tile(const Images& images, i64 row, i64 column, i64 height, i64 width) const {
    if (column + 1 < columns) return images.offset(0, 0, width);
    if (row + 1 < rows) return images.offset(0, height, -column * width);
    return images.offset(1, -row * height, -column * width);
  }

  Range span(const Images& images, Range tiles, i64 top, i64 row_advance, i64 height) const {
    if (tiles.size() <= 0) return {0, 0};
    const auto row_start = [&](i64 tile, i64 below) {
      const i64 y = std::clamp<i64>(top + tile / columns % rows * row_advance + below, 0, images.height);
      return images.offset(tile / (rows * columns), y, 0);
    };
    return {row_start(tiles.begin, 0), row_start(tiles.end - 1, height)};
  }

  // Which of the `size` elements from `first` on lie in [0, limit).
  static Range inside(i64 first, i64 size, i64 limit) {
    return {std::clamp<i64>(-first, 0, size), std::clamp<i64>(limit - first, 0, size)};
  }

  template <class Body>
  void for_each_output(Range tiles, const Body& body) const {
    for_each_tile(tiles, [&](i64 index, i64 image, i64 row, i64 column) {
      const i64 y = row * down->output.out, x = column * across->output.out;
      body(index, out.offset(image, y, x), to_next_tile(out, row, column, down->output.out, across->output.out),
           inside(y, down->output.out, out.height), inside(x, across->output.out, out.width));
    });
  }
};

inline void want(Prefetcher& ahead, int slot, Array array, Range span) {
  ahead.want(slot, advance(array, span.begin), span.size());
}

inline i64 panel_count(i64 channels) { return ceil_div(channels, kPanel); }
inline i64 panel_width(i64 channels, i64 panel) { return std::min(kPanel, channels - panel * kPanel); }

i64 winograd_backward_weights(const ConvArgs& args, const Request& request, const Tiling& tiling);

}  // namespace products
