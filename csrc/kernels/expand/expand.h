// The team kernels that turn a model's weights into monomial coefficients, and the reverse.
#pragma once

#include "bounds.h"
#include "interpreter.h"
#include "probes.h"

namespace tk {

struct ExpansionArgs {
  Program program;
  const void* weights[kModelBlocks];
  void* scaling;  // [kScalingRows, inputs], or null
  int* raised;
  double* values;
};

// Writes the coefficients [outputs, monomials]. Given samples, it first chooses their variables,
// and afterwards bounds their rounding error.
//
// Monomials can cancel where the factors do not. So a few samples probe the expansion about the
// origin and, if its terms dwarf their sum, about their mean. If that fails too, the radius is
// negative and every sample goes through the factors.
struct Expand {
  struct Args {
    ExpansionArgs expansion;
    void* coefficients;
    Use use;
    void* probes;
    double* bounds;
    void *error_bound, *error_shares;
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const ExpansionArgs& shared = args.expansion;
    const Program& program = shared.program;
    const Polynomials result = program.result;
    Real* scaling = static_cast<Real*>(shared.scaling);
    Real* coefficients = static_cast<Real*>(args.coefficients);
    const Interpreter<Real, Team> interpreter{team,    program,       shared.weights,
                                              scaling, shared.raised, shared.values};
    const Probes<Real, Team> probes{team, program, args.use, scaling,
                                    static_cast<Real*>(args.probes)};
    const Bounds<Real, Team> bounds{team, program, scaling, args.bounds};
    interpreter.fill_raised();
    for (int centred = 0; centred < 2; ++centred) {
      if (scaling) probes.choose_scaling(centred);
      interpreter.read_functions();
      if (scaling && !probes.accept_factors(shared.values)) continue;
      interpreter.forward();
      share(team, result.columns, result.size, [&](int q, int m) {
        coefficients[q * result.size + m] = static_cast<Real>(shared.values[result.at(0, m, q)]);
      });
      if (!scaling || team.interrupted(program.workspace_size)) return;
      if (!probes.accept_values(coefficients)) continue;
      if (!args.use.times.data)
        return bounds.write(coefficients, probes.largest_addend(),
                            static_cast<Real*>(args.error_bound),
                            static_cast<Real*>(args.error_shares));
      if (probes.confine_solve(coefficients)) return;
    }
    share(team, result.columns * result.size, [&](Index i) { coefficients[i] = 0; });
    // The centre stands in for samples that do not matter, so it must be harmless.
    share(team, kScalingRows, program.inputs,
          [&](int row, int i) { scaling[row * program.inputs + i] = row == kRadius ? -1 : 0; });
  }
};

// Adds or writes the weights' gradients for each of `rows` cotangents of the coefficients,
// `row_stride` apart. Each team has its own `raised`, `values` and `cotangents`.
struct ExpandBackward {
  struct Args {
    ExpansionArgs expansion;
    int expanded_already, adds;
    const void* given;
    Index rows, row_stride;
    double* cotangents;
    void* gradients[kModelBlocks];
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const ExpansionArgs& shared = args.expansion;
    const Program& program = shared.program;
    const Real* scaling = static_cast<const Real*>(shared.scaling);
    if (scaling && scaling[kRadius * program.inputs] < 0) return;
    const Index own = team.index();
    const Interpreter<Real, Team> interpreter{team,
                                              program,
                                              shared.weights,
                                              scaling,
                                              shared.raised + own * program.raised_size(),
                                              shared.values + own * program.workspace_size};
    if (!args.expanded_already) {
      interpreter.fill_raised();
      interpreter.read_functions();
      interpreter.forward();
    }
    for (Index r = own; r < args.rows; r += team.count()) {
      void* gradients[kModelBlocks];
      for (int block = 0; block < kModelBlocks; ++block)
        gradients[block] = args.gradients[block]
                               ? static_cast<Real*>(args.gradients[block]) + r * args.row_stride
                               : nullptr;
      interpreter.backward(
          static_cast<const Real*>(args.given) + r * program.result.columns * program.result.size,
          args.cotangents + own * program.workspace_size, gradients, args.adds);
    }
  }
};

}  // namespace tk
