// Fast R-CNN's layers: max pooling inside boxes of channels-last maps, and the loss on boxes' coordinates.
#pragma once
#include "curves.h"

// Quadratic where |x| < 1 / curvature, and linear beyond.
struct smooth_l1_curve : Map {
  Curve curve;
  real curvature;
  template <class I> FN void at(I i) const {
    auto slope = [&](auto x) { return min(max(curvature * x, Value<I>(real(-1))), Value<I>(real(1))); };
    curve.apply(i, [&](auto x) { return slope(x) * (x - slope(x) * (real(0.5) / curvature)); }, slope);
  }
};

// From rows of (image, x1, y1, x2, y2) to rows of (image, top, left, height, width) in cells of the maps.
struct place_regions : Map, ByElement {
  In<real> boxes;
  Out<i32> regions;
  InOut<i64> errors;
  i64 site, images;
  real scale;
  FN void at(i64 r) const {
    constexpr real kFarthest = 1 << 29;  // so that a length fits an i32
    auto box = boxes + 5 * r;
    bool valid = box[0] > -1 && box[0] < images;
    for (i64 k = 1; k < 5; ++k) valid = valid && all_finite(box[k]);
    if (!valid) fail(errors, site, 0, r);
    auto cell = [&](i64 k) {  // halves are rounded away from zero
      double scaled = valid ? min(max(box[k] * scale, -kFarthest), kFarthest) : 0;
      return i64(scaled < 0 ? scaled - 0.5 : scaled + 0.5);
    };
    regions.set(5 * r, valid ? i64(box[0]) : -1);
    regions.set(5 * r + 1, cell(2));
    regions.set(5 * r + 2, cell(1));
    regions.set(5 * r + 3, imax(cell(4) - cell(2) + 1, 1));
    regions.set(5 * r + 4, imax(cell(3) - cell(1) + 1, 1));
  }
};

struct Stretch {
  i64 begin, end;
};

// Each pair is (height, width), and `axis` picks one of the two.
struct RegionBins {
  In<i32> regions;
  i64 map[2], bins[2];
  FN i64 image(i64 region) const { return regions[5 * region]; }
  FN i64 start(i64 region, int axis) const { return regions[5 * region + 1 + axis]; }
  FN i64 length(i64 region, int axis) const { return regions[5 * region + 3 + axis]; }
  // The `wholes` that part i overlaps, when they are cut into `parts` equal parts.
  FN Stretch overlapped(i64 i, i64 parts, i64 wholes) const {
    return {i * wholes / parts, ((i + 1) * wholes + parts - 1) / parts};
  }
  FN Stretch cells_of(i64 region, int axis, i64 bin) const {
    Stretch own = overlapped(bin, bins[axis], length(region, axis));
    return {imax(start(region, axis) + own.begin, 0), imin(start(region, axis) + own.end, map[axis])};
  }
  FN Stretch bins_of(i64 region, int axis, i64 cell) const {
    i64 own = cell - start(region, axis);
    return own < 0 || own >= length(region, axis) ? Stretch{0, 0} : overlapped(own, length(region, axis), bins[axis]);
  }
};

// A row is a bin. `choice` gets the winner's place in its map.
struct region_pool_forward : Rows {
  RegionBins layout;
  In<T> x;
  Out<T> y;
  Out<real> choice;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 line = r / layout.bins[1], region = line / layout.bins[0], image = layout.image(region);
    Stretch ys = layout.cells_of(region, 0, line % layout.bins[0]), xs = layout.cells_of(region, 1, r % layout.bins[1]);
    bool empty = image < 0 || ys.begin >= ys.end || xs.begin >= xs.end;
    team.each(cols, [&](auto c) {
      Value<decltype(c)> best = empty ? real(0) : kLowest, winner = real(-1);
      for (i64 h = ys.begin; !empty && h < ys.end; ++h)
        for (i64 w = xs.begin; w < xs.end; ++w) {
          i64 place = h * layout.map[1] + w;
          auto value = x[(image * layout.map[0] * layout.map[1] + place) * cols + c];
          auto wins = value > best;
          best = select(wins, value, best);
          winner = select(wins, real(place), winner);
        }
      y.set(r * cols + c, best);
      choice.set(r * cols + c, winner);
    });
  }
};

// A row is a cell of the maps, which collects from the bins that it won.
struct region_pool_backward : Rows {
  RegionBins layout;
  In<T> dy;
  In<real> choice;
  Out<real> dx;
  i64 region_count;
  template <class Team> FN void row(Team team, i64 r) const {
    i64 cells = layout.map[0] * layout.map[1], image = r / cells, place = r % cells;
    i64 cell_y = place / layout.map[1], cell_x = place % layout.map[1];
    team.each(cols, [&](auto c) { dx.set(r * cols + c, real(0)); });
    for (i64 region = 0; region < region_count; ++region) {
      if (layout.image(region) != image) continue;
      Stretch ys = layout.bins_of(region, 0, cell_y), xs = layout.bins_of(region, 1, cell_x);
      for (i64 h = ys.begin; h < ys.end; ++h)
        for (i64 w = xs.begin; w < xs.end; ++w) {
          i64 bin = ((region * layout.bins[0] + h) * layout.bins[1] + w) * cols;
          team.each(cols, [&](auto c) { dx.add(r * cols + c, select(choice[bin + c] == real(place), dy[bin + c], real(0))); });
        }
    }
  }
};
