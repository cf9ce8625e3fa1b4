// What a GPU needs around cuBLAS and cuDNN: their missing terms, and convolution as a matrix product.
#pragma once

// y += addend + bias[col]
struct add_product_terms : Grid {
  InOut<T> y;
  In<T> addend;
  In<real> bias;
  i64 stride;
  i64 height, batch_stride;  // of the matrices of a batch, if their rows are not evenly spaced
  template <class I> FN void at(i64 r, I c) const {
    const i64 row = height ? r / height * batch_stride + r % height * stride : r * stride;
    auto sum = y[row + c];
    if (addend) sum += addend[row + c];
    y.set(row + c, bias ? sum + bias[c] : sum);
  }
};

// A convolution's windows. A patch is what one output pixel sees: [group][kernel_h][kernel_w][depth].
struct PatchShape {
  i64 height, width, out_h, out_w, kernel_h, kernel_w, groups, depth;
  i64 stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w;
  i64 first_patch, patch_count;
};

// A row for each patch.
struct unfold_patches : Grid, ByElement {
  In<T> x;
  Out<T> patches;
  PatchShape s;
  FN void at(i64 r, i64 c) const {
    i64 patch = s.first_patch + r, image = patch / (s.out_h * s.out_w), pixel = patch % (s.out_h * s.out_w);
    i64 tap = c / s.depth % (s.kernel_h * s.kernel_w), group = c / (s.depth * s.kernel_h * s.kernel_w);
    i64 h = pixel / s.out_w * s.stride_h - s.pad_h + tap / s.kernel_w * s.dilation_h;
    i64 w = pixel % s.out_w * s.stride_w - s.pad_w + tap % s.kernel_w * s.dilation_w;
    bool inside = h >= 0 && h < s.height && w >= 0 && w < s.width;
    i64 from = (((image * s.height + h) * s.width + w) * s.groups + group) * s.depth + c % s.depth;
    patches.set(r * cols + c, inside ? x[from] : real(0));
  }
};

// Adds to each pixel of x, from `first_pixel` on, its cells in the patches at hand.
struct fold_patches : Grid, ByElement {
  In<T> patches;
  InOut<T> x;
  PatchShape s;
  i64 first_pixel;
  FN void at(i64 r, i64 c) const {
    i64 pixel = first_pixel + r, image = pixel / (s.height * s.width), taps = s.kernel_h * s.kernel_w;
    real sum = 0;
    for (i64 i = 0; i < s.kernel_h; ++i) {
      i64 h = pixel / s.width % s.height + s.pad_h - i * s.dilation_h;
      if (h < 0 || h % s.stride_h || h / s.stride_h >= s.out_h) continue;
      for (i64 j = 0; j < s.kernel_w; ++j) {
        i64 w = pixel % s.width + s.pad_w - j * s.dilation_w;
        if (w < 0 || w % s.stride_w || w / s.stride_w >= s.out_w) continue;
        i64 patch = (image * s.out_h + h / s.stride_h) * s.out_w + w / s.stride_w - s.first_patch;
        if (patch >= 0 && patch < s.patch_count)
          sum += patches[((patch * s.groups + c / s.depth) * taps + i * s.kernel_w + j) * s.depth + c % s.depth];
      }
    }
    x.add(pixel * cols + c, sum);
  }
};
