// Denormal numbers can make arithmetic a hundred times slower, so a thread flushes them to zero while it works.
#pragma once
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

class FlushDenormals {
 public:
  FlushDenormals() : before_(mode()) { set_mode(before_ | kFlush); }
  ~FlushDenormals() { set_mode(before_); }

 private:
#if defined(__x86_64__)
  static constexpr unsigned long kFlush = 0x8040;
  static unsigned long mode() { return _mm_getcsr(); }
  static void set_mode(unsigned long mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr unsigned long kFlush = 1 << 24;
  static unsigned long mode() {
    unsigned long mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set_mode(unsigned long mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr unsigned long kFlush = 0;
  static unsigned long mode() { return 0; }
  static void set_mode(unsigned long) {}
#endif

  unsigned long before_;
};
