// Row-major c[m, n] = alpha * op(a) op(b) + addend + bias[n], for each of a batch. Mirrored in products.py.
#pragma once

#include "gemm_array.h"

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
};

// These take one product, and ignore the batch.
void multiply_matrices(const GemmArgs& args, i64 threads);
i64 matrices_workspace(const GemmArgs& args, i64 threads);
bool has_few_rows(const GemmArgs& args);
void multiply_few_rows(const GemmArgs& args, i64 threads);

extern "C" void cp_gemm(const GemmArgs* args);
extern "C" i64 cp_gemm_workspace(const GemmArgs* args, i64 threads);

}  // namespace products
