// Team kernels share loops among workers, for work that is not one sample per lane.
//
// A team kernel is a struct with plain-data `Args` and
//   template <class Real, class Team> static TK_LANE_FN void run(Team& team, const Args& args);
// listed in registry.h. A launch runs `team.count()` independent teams, told apart by
// `team.index()`. A team is one thread on the CPU and one block on CUDA:
//   team.first(), team.size()   this member's first iteration of a shared loop, and its stride
//   team.sync()                 a barrier, after which members see each other's writes
#pragma once

#include "platform.h"

namespace tk {

template <class Team, class Body>
TK_LANE_FN void share(Team& team, Index count, Body body) {
  for (Index i = team.first(); i < count; i += team.size()) body(i);
}

// Shares a rows × columns loop. A team of one keeps it nested, so that it needs no division.
template <class Team, class Body>
TK_LANE_FN void share(Team& team, int rows, int columns, Body body) {
  if (team.size() == 1) {
    for (int row = 0; row < rows; ++row)
      for (int column = 0; column < columns; ++column) body(row, column);
  } else {
    for (int i = team.first(); i < rows * columns; i += team.size()) body(i / columns, i % columns);
  }
}

template <class Team, class Body>
TK_LANE_FN void share(Team& team, int planes, int rows, int columns, Body body) {
  if (team.size() == 1) {
    for (int plane = 0; plane < planes; ++plane)
      share(team, rows, columns, [&](int row, int column) TK_LAMBDA { body(plane, row, column); });
  } else {
    share(team, planes * rows, columns,
          [&](int line, int column) TK_LAMBDA { body(line / rows, line % rows, column); });
  }
}

}  // namespace tk
