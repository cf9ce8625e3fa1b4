// Threads that help their owner through loops of tasks.
//
// A loop ends when its tasks are done, not when every thread has come by, as it would under OpenMP. So a helper that
// has lost its core to another process holds nobody up, unless it is in the middle of a task.
#pragma once
#include <cstdint>
#include <system_error>
#include <thread>
#include <vector>

#include "runner/counter.h"
#include "runner/float_mode.h"

class Pool {
 public:
  using Run = void (*)(const void* body, long long task);

  // `on_start` tells each helper its index. The owner's is 0.
  Pool(int threads, void (*on_start)(int index)) : shares_(threads) {
    try {
      for (int index = 1; index < threads; ++index)
        helpers_.emplace_back([this, on_start, index] {
          on_start(index);
          help(index);
        });
    } catch (const std::system_error&) {
      // The system allows no more threads. The others take their shares, with the same results.
    }
  }

  ~Pool() {
    closing_ = true;
    begun_.advance();
    for (std::thread& helper : helpers_) helper.join();
  }

  int threads() const { return shares_.size(); }

  void run_tasks(long long tasks, Run run, const void* body) {
    const unsigned ended_before = ended_.count();
    run_ = run;
    body_ = body;
    unfinished_ = tasks;
    for (int index = 0; index < threads(); ++index)
      shares_[index].fill(tasks * index / threads(), tasks * (index + 1) / threads());
    begun_.advance();
    work(0);
    ended_.wait(ended_before, [] {});  // The owner keeps its core, since the next loop waits for it.
  }

 private:
  // Consecutive tasks. Their thread takes them from the front, and any other from the back.
  class alignas(64) Share {
   public:
    void fill(std::uint32_t begin, std::uint32_t end) { left_.store({begin, end}, std::memory_order_release); }

    bool take(bool from_front, long long& task) {
      Span left = left_;
      while (left.begin < left.end) {
        const Span rest = from_front ? Span{left.begin + 1, left.end} : Span{left.begin, left.end - 1};
        task = from_front ? left.begin : rest.end;
        if (left_.compare_exchange_weak(left, rest)) return true;
      }
      return false;
    }

   private:
    struct alignas(8) Span { std::uint32_t begin, end; };
    std::atomic<Span> left_{Span{0, 0}};
  };

  // A helper may come here late, even during a later loop. It reads the loop's fields only while it holds a task.
  void work(int me) {
    long long task, finished = 0;
    for (int step = 0; step < threads(); ++step)
      for (Share& share = shares_[(me + step) % threads()]; share.take(step == 0, task); ++finished) run_(body_, task);
    if (finished && (unfinished_ -= finished) == 0) ended_.advance();
  }

  void help(int me) {
    const FlushDenormals flushing;
    for (unsigned seen = begun_.count(); !closing_; seen = begun_.count()) {
      work(me);
      // If another process wants this core, now is the time: nobody is waiting for this thread.
      begun_.wait(seen, [] { sched_yield(); });
    }
  }

  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
  Run run_ = nullptr;
  const void* body_ = nullptr;
  std::atomic<bool> closing_{false};
  alignas(64) std::atomic<long long> unfinished_{0};
  Counter begun_, ended_;
};
