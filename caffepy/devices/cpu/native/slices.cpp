// Runs several ops on one slice of a batch after another, each slice on one thread.
#include <vector>

#include "threads.h"

using Word = long long;

// `op` is written by slices.py: the numbers of slices and of steps, and then for each step its function, the number of
// words in its arguments, those words, what each further slice adds to them, and what each further thread adds.
extern "C" void cp_run_slices(const Word* op) {
  const Word slices = op[0], steps = op[1];
  parallel_for(slices, [&](Word slice) {
    const Word thread = cp_thread_index();
    std::vector<Word> arguments;
    const Word* next = op + 2;
    for (Word step = 0; step < steps; ++step) {
      const auto function = reinterpret_cast<void (*)(const void*)>(next[0]);
      const Word words = next[1], *first = next + 2, *per_slice = first + words, *per_thread = per_slice + words;
      arguments.resize(words);
      for (Word i = 0; i < words; ++i) arguments[i] = first[i] + slice * per_slice[i] + thread * per_thread[i];
      parallel_for(1, [&](Word) { function(arguments.data()); });  // as thread 0 of 1, which its workspace is for
      next = per_thread + words;
    }
  });
}
