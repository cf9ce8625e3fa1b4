// Row-major c[m, n] = alpha * op(a) op(b) + addend + bias[n], for each of a batch. Mirrored in products.py.
#pragma once

#include "gemm_activation.h"

namespace products {

constexpr i64 kWorkPerThread = 1 << 18;  // multiply-adds that repay waking a thread

struct GemmArgs {
  Array a, b, c;
  Array addend;      // null, c itself, or another array with c's strides
  const real* bias;  // or null
  void* workspace;
  i64 m, n, k, lda, ldb, ldc, trans_a, trans_b;
  double alpha;
  i64 may_pair;  // whether the processor has a fast bfloat16 dot product
  i64 batch = 1, stride_a = 0, stride_b = 0, stride_c = 0;  // from one matrix to the next
  Activation activation = {};                               // without a batch
  real* prepared = nullptr;                                 // b as cp_gemm_prepare has packed it, without a batch
};

// Of weights that are packed once for many runs. With no bytes, that would not pay.
struct PreparedLayout {
  i64 bytes = 0, form = 0;  // products that differ only in their number of rows or pixels may differ in form
};

// With more rows for each thread, packing the weights is too small a part of the work to be worth their copy.
constexpr i64 kMostRowsToPrepare = 1024;

// These take one product, and ignore the batch.
void multiply_matrices(const GemmArgs& args, i64 threads);
i64 matrices_workspace(const GemmArgs& args, i64 threads);
bool has_few_rows(const GemmArgs& args);
void multiply_few_rows(const GemmArgs& args, i64 threads);

extern "C" void cp_gemm(const GemmArgs* args);
extern "C" i64 cp_gemm_workspace(const GemmArgs* args, i64 threads);
extern "C" void cp_gemm_prepare(const GemmArgs* args);
extern "C" PreparedLayout cp_gemm_prepared_layout(const GemmArgs* args, i64 threads);

}  // namespace products
