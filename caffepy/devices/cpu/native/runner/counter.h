// A counter that threads can wait on.
#pragma once
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>

class alignas(64) Counter {
 public:
  unsigned count() const { return count_; }

  void advance() {
    ++count_;
    if (sleepers_) futex(FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  // Until the count is no longer `seen`. Most waits are shorter than a wake-up, so it first polls, calling `rest`.
  void wait(unsigned seen, void (*rest)()) {
    constexpr std::chrono::microseconds kPolling{200};
    const auto polling_ends = std::chrono::steady_clock::now() + kPolling;
    do {
      rest();
      if (count_ != seen) return;
    } while (std::chrono::steady_clock::now() < polling_ends);
    ++sleepers_;
    while (count_ == seen) futex(FUTEX_WAIT_PRIVATE, seen);
    --sleepers_;
  }

 private:
  void futex(int operation, unsigned value) { syscall(SYS_futex, &count_, operation, value, nullptr, nullptr, 0); }

  std::atomic<unsigned> count_{0}, sleepers_{0};
};
