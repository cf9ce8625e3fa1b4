// Stands in for the CPU's threads: it runs every task on the caller's, and counts them. See tasks.py.
#include <chrono>

#include "threads.h"

namespace {

long long threads = 1;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

struct Call {
  void (*function)(const void*);
  const void* arguments;
};

}  // namespace

// Of the last replay. `shared_seconds` gives each loop as many rounds of equal tasks as its threads would need.
struct Tally {
  double seconds, shared_seconds, longest_loop_seconds, longest_loop_tasks;
} tally;

extern "C" void cp_replay(const Call* calls, long long count, long long planned_threads) {
  threads = planned_threads;
  tally = {0, 0, 0, 1};
  const double start = now();
  for (long long i = 0; i < count; ++i) calls[i].function(calls[i].arguments);
  tally.seconds = now() - start;
  tally.shared_seconds += tally.seconds;
}

long long cp_thread_count() { return threads; }

long long cp_thread_index() { return 0; }

void cp_run_tasks(long long tasks, void (*run)(const void* body, long long task), const void* body) {
  const long long sharing = threads;
  if (tasks > 1) threads = 1;
  const double start = now();
  for (long long task = 0; task < tasks; ++task) run(body, task);
  const double seconds = now() - start;
  threads = sharing;
  if (tasks <= 1 || sharing == 1) return;
  const long long rounds = (tasks + sharing - 1) / sharing;
  tally.shared_seconds -= seconds - seconds * rounds / tasks;
  if (seconds > tally.longest_loop_seconds) tally.longest_loop_seconds = seconds, tally.longest_loop_tasks = tasks;
}
