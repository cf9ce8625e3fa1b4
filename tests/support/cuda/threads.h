// The CUDA language, as far as the kernels use it, for a host compiler. threads.cpp runs the threads.
#include <math.h>
#include <string.h>

#include <initializer_list>

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

struct Index { unsigned x, y, z; };
extern Index threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp(unsigned members);
double exchange(unsigned members, double value, unsigned gap);
void report_fault(const char* message);

// See races.cpp.
void forget_accesses();
void note_read(const void* element);
void note_write(const void* element, bool changed);

template <int N, class E> E* reading(E* first) {
  for (int i = 0; i < N; ++i) note_read(first + i);
  return first;
}

// As a temporary, it lasts until its statement has written the N elements.
template <int N, class E> struct Writing {
  E* first;
  E before[N];
  Writing(E* first) : first(first) { memcpy(before, first, sizeof before); }
  ~Writing() {
    for (int i = 0; i < N; ++i) note_write(first + i, memcmp(first + i, before + i, sizeof(E)));
  }
};

// What the compiler would take on trust is checked.
inline void* checked_alignment(const void* address, int alignment) {
  if ((unsigned long)address % alignment) report_fault("an address is less aligned than assumed");
  return (void*)address;
}
#define __builtin_assume_aligned checked_alignment
#define __builtin_assume(fact) ((fact) ? void() : report_fault("false assumption: " #fact))

template <class E> E __shfl_xor_sync(unsigned members, E value, unsigned gap) { return exchange(members, value, gap); }

inline unsigned long long atomicCAS(unsigned long long* word, unsigned long long expected, unsigned long long value) {
  return __sync_val_compare_and_swap(word, expected, value);
}

// A GPU faults on a wide access that is not aligned to its size.
template <int N> struct __attribute__((may_alias)) Wide {
  unsigned words[N];
  static bool is_local(const void* address) {
    return (unsigned long)((char*)address - (char*)__builtin_frame_address(0) + 4096) < 65536;
  }
  void operator=(const Wide& other) {
    for (const void* address : {(const void*)this, (const void*)&other})
      if ((unsigned long)address % sizeof words && !is_local(address)) report_fault("misaligned address");
    memcpy(words, other.words, sizeof words);
  }
};
using uint2 = Wide<2>;
using uint4 = Wide<4>;

template <class E> void __stwb(E* to, E value) {
  if (uint4::is_local(to)) report_fault("a store meant for global memory goes to a local array");
  *to = value;
}

// How to call a kernel with arguments given by address, and how large those are.
struct Entry {
  void (*call)(void** arguments);
  long sizes[2];
};
template <auto kernel, class A> Entry entry(void (*)(A)) {
  return {[](void** arguments) { kernel(*(A*)arguments[0]); }, {sizeof(A)}};
}
template <auto kernel, class A, class B> Entry entry(void (*)(A, B)) {
  return {[](void** arguments) { kernel(*(A*)arguments[0], *(B*)arguments[1]); }, {sizeof(A), sizeof(B)}};
}
