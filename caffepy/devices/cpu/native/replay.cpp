// Runs a bound segment of a program in one call from Python.
#include <omp.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace {

struct Call {
  void (*function)(const void*);
  const void* arguments;
};

#if defined(__x86_64__)
constexpr unsigned long kFlushDenormals = 0x8040;
unsigned long float_mode() { return _mm_getcsr(); }
void set_float_mode(unsigned long mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
constexpr unsigned long kFlushDenormals = 1 << 24;
unsigned long float_mode() {
  unsigned long mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(unsigned long mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr unsigned long kFlushDenormals = 0;
unsigned long float_mode() { return 0; }
void set_float_mode(unsigned long) {}
#endif

}  // namespace

extern "C" void cp_replay(const Call* calls, long long count, long long threads) {
  // Workspaces are sized for this many threads. Other libraries share these settings and threads, so restore them.
  int callers_threads = omp_get_max_threads(), callers_dynamic = omp_get_dynamic();
  unsigned long callers_mode = float_mode();
  omp_set_num_threads(threads);
  omp_set_dynamic(false);  // or sums would follow the machine's load
#pragma omp parallel
  set_float_mode(callers_mode | kFlushDenormals);
  for (long long i = 0; i < count; ++i) calls[i].function(calls[i].arguments);
#pragma omp parallel
  set_float_mode(callers_mode);
  omp_set_dynamic(callers_dynamic);
  omp_set_num_threads(callers_threads);
}
