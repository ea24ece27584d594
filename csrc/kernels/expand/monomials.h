// Tables that relate the monomials, in the order of models/polynomial.h.
#pragma once

#include "../team.h"
#include "program.h"

namespace tk {

struct Monomials {
  const Program& program;
  int* memory;  // program.table_size() numbers

  // Every monomial but 1 is its first variable times a parent.
  TK_FN int& variable(Index m) const { return memory[2 * m]; }
  TK_FN int& parent(Index m) const { return memory[2 * m + 1]; }
  // For each monomial below the top degree, the index of its product with 1 (i = 0) or x_(i-1).
  TK_FN int* raised(Index i) const {
    return memory + 2 * program.monomials() + i * program.lower_monomials();
  }

  // The caller must sync before it reads `raised`.
  template <class Team>
  TK_LANE_FN void fill(Team& team) const {
    const int variables = program.inputs;
    share(team, program.lower_monomials(), [&](Index m) { raised(0)[m] = static_cast<int>(m); });
    share(team, 1, [&](Index) { variable(0) = variables; });
    // The monomials that hold no variable before x_i are the last of their degree.
    TK_UNROLL for (int degree = 1; degree <= program.degree;
                   ++degree) share(team, variables, [&](int i) TK_LAMBDA {
      const int count = homogeneous_count(variables - i, degree - 1);
      int m = program.first[degree + 1] -
              static_cast<int>(Index{count} * (variables - i + degree - 1) / degree);
      TK_ROLLED for (int p = program.first[degree] - count; p < program.first[degree]; ++p, ++m) {
        variable(m) = i;
        parent(m) = p;
        raised(1 + i)[p] = m;
      }
    });
    // For a later variable, x_i (x_a p) = x_a (x_i p), and x_i p is known from the degree below.
    TK_UNROLL for (int degree = 1; degree < program.degree; ++degree) {
      team.sync();
      share(team, variables, program.count(degree), [&](int i, int j) TK_LAMBDA {
        const int m = program.first[degree] + j, a = variable(m);
        if (a < i) raised(1 + i)[m] = raised(1 + a)[raised(1 + i)[parent(m)]];
      });
    }
  }
};

}  // namespace tk
