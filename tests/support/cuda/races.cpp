// Notices threads that touch one element, at least one of them writing, with no barrier in between.
// Running them in either order would not show it: two additions to one sum give the same result in both.
// This is compiled as the continuation of threads.cpp.
#include <unordered_map>

namespace {

constexpr long kWatchedAccesses = 100000;  // of a launch, which bounds the cost of a large one

struct Moment {
  bool happened;
  Index block;
  unsigned thread, block_barriers, warp_barriers;

  static Moment now() { return {true, blockIdx, me, threads[me].block_barriers, threads[me].warp_barriers}; }

  bool is_concurrent() const {
    if (!happened) return false;
    if (block.x != blockIdx.x || block.y != blockIdx.y) return true;
    const Thread& self = threads[me];
    const bool in_team = thread / kWarp == me / kWarp && self.members >> thread % kWarp & 1;
    const bool met = block_barriers < self.block_barriers || (in_team && warp_barriers < self.warp_barriers);
    return thread != me && !met;
  }
};
struct History { Moment write, read, other_read; };

std::unordered_map<const void*, History> histories;
long accesses;

void forbid(const Moment& earlier) {
  if (earlier.is_concurrent()) report_fault("threads race for an element");
}

}  // namespace

void forget_accesses() {
  histories = decltype(histories)();
  accesses = 0;
}

void note_read(const void* element) {
  if (++accesses > kWatchedAccesses) return;
  History& history = histories[element];
  forbid(history.write);
  if (history.read.is_concurrent()) history.other_read = history.read;
  history.read = Moment::now();
}

// Threads may all write the same value.
void note_write(const void* element, bool changed) {
  if (++accesses > kWatchedAccesses) return;
  History& history = histories[element];
  if (changed) forbid(history.write);
  forbid(history.read);
  forbid(history.other_read);
  history.write = Moment::now();
}
