// Runs a bound segment of a program in one call from Python, and gives its ops their threads.
#include <memory>

#include "runner/pool.h"
#include "threads.h"

namespace {

struct Call {
  void (*function)(const void*);
  const void* arguments;
};

// A task sees a count of 1, so a loop inside it stays on its thread.
struct Thread {
  int count = 1, index = 0;
};

thread_local Thread this_thread;
thread_local std::unique_ptr<Pool> pool;  // each Python thread that runs a net has its own

void become_helper(int index) { this_thread = {1, index}; }

}  // namespace

extern "C" void cp_replay(const Call* calls, long long count, long long threads) {
  const FlushDenormals flushing;
  this_thread.count = threads;  // workspaces are sized for this many
  for (long long i = 0; i < count; ++i) calls[i].function(calls[i].arguments);
}

extern "C" void cp_end_threads() { pool.reset(); }

long long cp_thread_count() { return this_thread.count; }

long long cp_thread_index() { return this_thread.index; }

void cp_run_tasks(long long tasks, Pool::Run run, const void* body) {
  const Thread before = this_thread;
  if (tasks <= 1 || before.count == 1) {
    this_thread = {1, 0};
    for (long long task = 0; task < tasks; ++task) run(body, task);
  } else {
    if (!pool || pool->threads() != before.count) pool = std::make_unique<Pool>(before.count, become_helper);
    this_thread.count = 1;
    pool->run_tasks(tasks, run, body);
  }
  this_thread = before;
}
