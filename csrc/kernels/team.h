// Team kernels share loops among workers, for work that is not one sample per lane.
//
// A team kernel is a struct with plain-data `Args` and
//   template <class Real, class Team> static TK_LANE_FN void run(Team& team, const Args& args);
// listed in registry.h. A launch runs `team.count()` independent teams, told apart by
// `team.index()`. A team is one thread on the CPU and one block on CUDA:
//   team.first(), team.size()   this member's first iteration of a shared loop, and its stride
//   team.sync()                 a barrier, after which members see each other's writes
//   team.interrupted(work = 1)  whether the user asked to stop; the result is then never read.
//                               `work` is roughly the short loops that run before the next call
#pragma once

#include "platform.h"

namespace tk {

// A team may deal out the iterations of a loop in its own way. Its kernels must then not count on
// one member getting the same iterations of two loops.
template <class Team>
concept Deals = requires(Team team, void body(int)) { team.deal(1, body); };

template <class Team, class Body>
TK_LANE_FN void share(Team& team, Index count, Body body) {
  if constexpr (Deals<Team>) {
    team.deal(static_cast<int>(count), body);
  } else {
    for (Index i = team.first(); i < count; i += team.size()) body(i);
  }
}

// Shares a rows × columns loop. A team of one keeps it nested, so that it needs no division.
template <class Team, class Body>
TK_LANE_FN void share(Team& team, int rows, int columns, Body body) {
  if constexpr (Deals<Team>) {
    team.deal(rows * columns, [&](unsigned i) TK_LAMBDA { body(i / columns, i % columns); });
  } else if (team.size() == 1) {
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
          [&](unsigned line, int column) TK_LAMBDA { body(line / rows, line % rows, column); });
  }
}

// One member's sum of term(i).
template <class Real, class Term>
TK_LANE_FN Real sum_of(int count, Term term) {
  constexpr int kParts = 8;  // so that the compiler may use SIMD without reordering anything
  Real parts[kParts] = {}, sum = 0;
  int i = 0;
  TK_ROLLED for (; i + kParts <= count; i += kParts) {
    TK_UNROLL for (int part = 0; part < kParts; ++part) parts[part] += term(i + part);
  }
  for (; i < count; ++i) sum += term(i);
  TK_UNROLL for (int part = 0; part < kParts; ++part) sum += parts[part];
  return sum;
}

// One member's largest term(i), or zero.
template <class Real, class Term>
TK_LANE_FN Real largest_of(int count, Term term) {
  constexpr int kParts = 4;
  Real parts[kParts] = {};
  for (int i = 0; i < count; i += kParts) {
    TK_UNROLL for (int part = 0; part < kParts; ++part) parts[part] =
        greater<Real>(parts[part], term(lesser(i + part, count - 1)));
  }
  return greater(greater(parts[0], parts[1]), greater(parts[2], parts[3]));
}

template <class Real>
TK_LANE_FN Real dot(const Real* a, const Real* b, int count) {
  return sum_of<Real>(count, [&](int i) TK_LAMBDA { return a[i] * b[i]; });
}

}  // namespace tk
