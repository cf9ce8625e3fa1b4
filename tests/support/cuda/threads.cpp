// Runs a launch on one core: blocks in turn, and each thread as a fiber, as far as barriers let it go.
#undef _FORTIFY_SOURCE  // which forbids jumps between stacks
#include <setjmp.h>
#include <ucontext.h>

#include <vector>

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned kWarp = 32, kStackBytes = 256 << 10;
enum State { kNew, kReady, kWaiting, kDone };
struct Fiber { jmp_buf place; };
struct Thread {
  State state;
  Fiber* fiber;
  unsigned members;
  double offered;
  unsigned block_barriers, warp_barriers;  // passed so far
};

Thread threads[1024];
unsigned me, count, at_block_barrier, at_warp_barrier[1024 / kWarp];
std::vector<Fiber*> idle;
jmp_buf scheduler;
const Entry* kernel;
void** arguments;
const char* fault;

void pause_in(Fiber* fiber) {
  if (!_setjmp(fiber->place)) _longjmp(scheduler, 1);
}

void serve() {
  for (Fiber* self = threads[me].fiber;; pause_in(self)) {
    kernel->call(arguments);
    threads[me].state = kDone;
    idle.push_back(self);
  }
}

__attribute__((noinline)) void resume() {
  Thread& thread = threads[me];
  threadIdx = {me % blockDim.x, me / blockDim.x, 0};
  if (_setjmp(scheduler)) return;
  if (thread.state == kNew && idle.empty()) {
    thread.fiber = new Fiber;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = new char[kStackBytes];
    start.uc_stack.ss_size = kStackBytes;
    makecontext(&start, serve, 0);
    setcontext(&start);
  }
  if (thread.state == kNew) {
    thread.fiber = idle.back();
    idle.pop_back();
  }
  _longjmp(thread.fiber->place, 1);
}

void run_block(bool reverse) {
  for (unsigned i = 0; i < count; ++i) threads[i] = {kNew};
  at_block_barrier = 0;
  memset(at_warp_barrier, 0, sizeof at_warp_barrier);
  for (unsigned done = 0; done < count;) {
    bool moved = false;
    for (unsigned i = 0; i < count; ++i) {
      me = reverse ? count - 1 - i : i;
      if (threads[me].state == kWaiting || threads[me].state == kDone) continue;
      resume();
      moved = true;
      done += threads[me].state == kDone;
    }
    if (!moved) return report_fault("some threads wait at a barrier that the others never reach");
  }
}

}  // namespace

void report_fault(const char* message) { fault = fault ? fault : message; }

void __syncthreads() {
  ++threads[me].block_barriers;
  threads[me].state = kWaiting;
  if (++at_block_barrier == count) {
    at_block_barrier = 0;
    for (unsigned i = 0; i < count; ++i) threads[i].state = kReady;
  }
  pause_in(threads[me].fiber);
}

void __syncwarp(unsigned members) {
  if (!(members >> me % kWarp & 1)) report_fault("a thread is missing from its own mask");
  threads[me].state = kWaiting;
  threads[me].members = members;
  ++threads[me].warp_barriers;
  unsigned& arrived = at_warp_barrier[me / kWarp];
  arrived |= 1u << me % kWarp;
  if ((arrived & members) == members) {
    arrived &= ~members;
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      Thread& member = threads[me - me % kWarp + lane];
      if (!(members >> lane & 1)) continue;
      if (member.members != members) report_fault("threads meet with different masks");
      member.state = kReady;
    }
  }
  pause_in(threads[me].fiber);
}

double exchange(unsigned members, double value, unsigned gap) {
  if (!(members >> (me ^ gap) % kWarp & 1)) report_fault("a shuffle reads a thread outside its mask");
  threads[me].offered = value;
  __syncwarp(members);
  value = threads[me ^ gap].offered;
  __syncwarp(members);
  return value;
}

// Gives null, or what went wrong. `shape` is the grid's x and y, then the block's.
extern "C" const char* launch(const Entry* entry, void** given, const unsigned* shape, int reverse) {
  kernel = entry, arguments = given, fault = nullptr;
  forget_accesses();
  gridDim = {shape[0], shape[1], 1}, blockDim = {shape[2], shape[3], 1};
  count = blockDim.x * blockDim.y;
  const unsigned long blocks = (unsigned long)gridDim.x * gridDim.y;
  for (unsigned long i = 0; i < blocks && !fault; ++i) {
    unsigned long block = reverse ? blocks - 1 - i : i;
    blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x), 0};
    run_block(reverse);
  }
  return fault;
}
