// How kernels and products reach the threads. One library, built from runner/, serves all the others.
#pragma once

extern "C" {

// The number of threads that the running program was planned for.
long long cp_thread_count();

// Which of those this is, from 0. Within a loop that is itself part of a task, it is 0.
long long cp_thread_index();

void cp_run_tasks(long long tasks, void (*run)(const void* body, long long task), const void* body);
}

// body(task) for each task below `tasks`. A thread goes through consecutive tasks, so it pays to prefetch for
// task + 1. One that comes free takes over others' tasks, so no result may depend on which thread ran a task.
template <class Body>
void parallel_for(long long tasks, const Body& body) {
  cp_run_tasks(tasks, [](const void* erased, long long task) { (*static_cast<const Body*>(erased))(task); }, &body);
}
