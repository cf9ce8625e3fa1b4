// What lets a run go back to the start of a step that failed. See solver/undo.py.
#pragma once
#include "merged.h"

// Once a step has failed, the copy stays as that step found it.
struct keep : Map, ByElement {
  In<i32> words;
  InOut<i32> copy;
  In<i64> errors;
  FN void at(i64 i) const {
    if (!errors[0]) copy.set(i, words[i]);
  }
};

struct KeepOperands {
  In<i32> words[48];
  InOut<i32> copy[48];
};

struct keep_many : Rows, ByElement {
  Pieces pieces;
  KeepOperands each_;
  In<i64> errors;
  template <class Team> FN void row(Team team, i64 r) const {
    Piece piece = pieces.at(r, cols);
    auto words = each_.words[piece.tensor] + piece.start;
    auto copy = each_.copy[piece.tensor] + piece.start;
    team.each(errors[0] ? 0 : piece.count, [&](i64 i) { copy.set(i, words[i]); });
  }
};

// The flag is summed over the ranks between these two, so that a failure stops the updates of all.
struct tell_failure : Map, ByElement {
  In<i64> errors;
  Out<real> flag;
  FN void at(i64) const { flag.set(0, real(errors[0] != 0)); }
};

struct hear_failure : Map, ByElement {
  In<real> flag;
  InOut<i64> errors;
  i64 site;
  FN void at(i64) const {
    if (flag[0] != 0) fail(errors, site);
  }
};
