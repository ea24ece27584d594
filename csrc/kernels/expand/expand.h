// The team kernels that turn a model's weights into monomial coefficients, and the reverse.
#pragma once

#include "interpreter.h"
#include "probes.h"

namespace tk {

struct ExpansionArgs {
  Program program;
  const void* weights[kModelBlocks];
  void* frame;  // [kFrameRows, inputs], or null
  int* raised;
  double* values;
};

// Writes the coefficients [outputs, monomials]. Given samples, it first finds them a frame.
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
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const ExpansionArgs& shared = args.expansion;
    const Program& program = shared.program;
    const Polynomials result = program.result;
    Real* frame = static_cast<Real*>(shared.frame);
    Real* coefficients = static_cast<Real*>(args.coefficients);
    const Interpreter<Real, Team> interpreter{team,  program,       shared.weights,
                                              frame, shared.raised, shared.values};
    const Probes<Real, Team> probes{team, program, args.use, frame,
                                    static_cast<Real*>(args.probes)};
    interpreter.fill_raised();
    for (int centred = 0; centred < 2; ++centred) {
      if (frame) probes.place_frame(centred);
      interpreter.read_functions();
      if (frame && !probes.accept_factors(shared.values)) continue;
      interpreter.forward();
      share(team, result.columns, result.size, [&](int q, int m) {
        coefficients[q * result.size + m] = static_cast<Real>(shared.values[result.at(0, m, q)]);
      });
      if (!frame || (probes.accept_values(coefficients) && probes.confine_solve(coefficients)))
        return;
    }
    share(team, result.columns * result.size, [&](Index i) { coefficients[i] = 0; });
    // The centre stands in for samples that do not matter, so it must be harmless.
    share(team, kFrameRows, program.inputs,
          [&](int row, int i) { frame[row * program.inputs + i] = row == kRadius ? -1 : 0; });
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
    const Real* frame = static_cast<const Real*>(shared.frame);
    if (frame && frame[kRadius * program.inputs] < 0) return;
    const Index own = team.index();
    const Interpreter<Real, Team> interpreter{team,
                                              program,
                                              shared.weights,
                                              frame,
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
