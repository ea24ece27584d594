// Multiplies two affine maps out into one, and the reverse. Teams take the rows in turn.
#pragma once

#include "team.h"

namespace tk {

// W [rows, columns] and b [rows], or their gradients, of which either may be null.
struct Affine {
  void *matrix, *bias;
};

// both = outer ∘ inner, from `columns` numbers through `middle` to `rows`.
struct Composition {
  Affine outer, inner, both;
  int rows, middle, columns;
};

// out = Σ_j factors[j * stride] * matrix[j][:]. A member keeps to its own columns.
template <class Team, class Real>
TK_LANE_FN void combine_rows(Team& team, Real* __restrict__ out, const Real* factors, Index stride,
                             const Real* __restrict__ matrix, int rows, int columns) {
  share(team, columns, [&](Index c) { out[c] = 0; });
  for (Index j = 0; j < rows; ++j) {
    const Real factor = factors[j * stride];
    share(team, columns, [&](Index c) { out[c] += factor * matrix[j * columns + c]; });
  }
}

struct Compose {
  using Args = Composition;

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& maps) {
    const auto reals = [](void* memory) { return static_cast<Real*>(memory); };
    for (Index r = team.index(); r < maps.rows; r += team.count()) {
      const Real* outer = reals(maps.outer.matrix) + r * maps.middle;
      combine_rows(team, reals(maps.both.matrix) + r * maps.columns, outer, 1,
                   reals(maps.inner.matrix), maps.middle, maps.columns);
      if (team.first() == 0)
        reals(maps.both.bias)[r] =
            reals(maps.outer.bias)[r] + dot(outer, reals(maps.inner.bias), maps.middle);
    }
  }
};

// Writes the gradients of the outer and inner maps. `maps.both` holds the gradient of both.
struct ComposeBackward {
  struct Args {
    Composition maps;
    Affine outer, inner;
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const auto reals = [](void* memory) { return static_cast<Real*>(memory); };
    const Composition& maps = args.maps;
    const Real *given = reals(maps.both.matrix), *given_bias = reals(maps.both.bias);
    for (Index r = team.index(); r < maps.rows; r += team.count()) {
      if (args.outer.bias && team.first() == 0) reals(args.outer.bias)[r] = given_bias[r];
      share(team, args.outer.matrix ? maps.middle : 0, [&](Index j) {
        reals(args.outer.matrix)[r * maps.middle + j] =
            given_bias[r] * reals(maps.inner.bias)[j] +
            dot(given + r * maps.columns, reals(maps.inner.matrix) + j * maps.columns,
                maps.columns);
      });
    }
    for (Index j = team.index(); j < maps.middle; j += team.count()) {
      const Real* outer = reals(maps.outer.matrix) + j;
      if (args.inner.matrix)
        combine_rows(team, reals(args.inner.matrix) + j * maps.columns, outer, maps.middle, given,
                     maps.rows, maps.columns);
      if (args.inner.bias && team.first() == 0)
        reals(args.inner.bias)[j] = sum_of<Real>(
            maps.rows, [&](Index r) { return outer[r * maps.middle] * given_bias[r]; });
    }
  }
};

struct Copy {
  struct Args {
    void* to;
    const void* from;
    Index count;
    bool adds = false;
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    share(team, args.count, [&](Index i) {
      Real& to = static_cast<Real*>(args.to)[i];
      const Real from = static_cast<const Real*>(args.from)[i];
      to = args.adds ? to + from : from;
    });
  }
};

}  // namespace tk
