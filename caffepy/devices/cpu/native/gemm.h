// Row-major c[m, n] = alpha * op(a) op(b) + addend + bias[n]. Mirrored in products.py.
#pragma once

#include "gemm_simd.h"

namespace products {

struct GemmArgs {
  const real *a, *b;
  real* c;
  const real* addend;  // null, c itself, or another array with c's ldc
  const real* bias;    // or null
  void* workspace;
  i64 m, n, k, lda, ldb, ldc, trans_a, trans_b;
  double alpha;
};

bool has_few_rows(const GemmArgs& args);
void multiply_few_rows(const GemmArgs& args);

extern "C" void cp_gemm(const GemmArgs* args);
extern "C" i64 cp_gemm_workspace(const GemmArgs* args, i64 threads);

}  // namespace products
