// The team kernels that turn a model's weights into monomial coefficients, and the reverse.
#pragma once

#include "bounds.h"
#include "interpreter.h"
#include "probes.h"

namespace tk {

// Working memory, in doubles. The state lasts from the expansion to its reverse, and holds the
// program's values and then its tables of monomials. Each direction has scratch besides.
struct ExpansionMemory {
  Index state, forward_scratch, backward_scratch;
  Index bounds, probes,
      coefficients;  // where these start in the forward scratch, after the scaling

  TK_FN constexpr ExpansionMemory(const Program& program, Index real_bytes) {
    const auto doubles = [&](Index reals) TK_LAMBDA { return (reals * real_bytes + 15) / 16 * 2; };
    state = (program.workspace_size + (program.table_size() + 1) / 2 + 1) / 2 * 2;
    bounds = doubles(kScalingRows * program.inputs);
    probes = bounds + (bounds_memory(program) + 1) / 2 * 2;
    coefficients = probes + doubles(probe_memory(program));
    forward_scratch = coefficients + doubles(Index{program.result.columns} * program.result.size);
    backward_scratch = program.workspace_size;
  }
};

struct ExpansionArgs {
  Program program;
  const void* weights[kModelBlocks];
  void* scaling;  // [kScalingRows, inputs], or null
  double *state, *scratch;
};

// A back end may run these two kernels by `run_with`, on a constant copy of the program and in
// memory of its own.
template <class Real, class Team>
TK_LANE_FN Interpreter<Real, Team> interpreter_for(Team& team, const Program& program,
                                                   const ExpansionArgs& args, const Real* scaling,
                                                   double* state) {
  return {team,
          program,
          args.weights,
          scaling,
          {program, reinterpret_cast<int*>(state + program.workspace_size)},
          state};
}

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
    void *error_bound, *error_shares;
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const ExpansionArgs& shared = args.expansion;
    run_with<Real>(team, args, shared.program, shared.state, shared.scratch);
  }

  template <class Real, class Team>
  static TK_LANE_FN void run_with(Team& team, const Args& args, const Program& program,
                                  double* state, double* scratch) {
    const ExpansionMemory memory(program, sizeof(Real));
    const auto reals = [&](Index offset)
                           TK_LAMBDA { return reinterpret_cast<Real*>(scratch + offset); };
    const bool probed = args.expansion.scaling;
    Real* const scaling = reals(0);
    const auto interpreter = interpreter_for<Real>(team, program, args.expansion, scaling, state);
    const Polynomials result = program.result;
    interpreter.monomials.fill(team);
    bool accepted = false;
    TK_ROLLED for (int centred = 0; centred < 2 && !accepted; ++centred) {
      const Probes<Real, Team> probes{team,     program, interpreter.monomials,
                                      args.use, scaling, probed ? reals(memory.probes) : nullptr};
      if (centred) team.sync();
      if (probed) probes.read_samples();
      interpreter.read_functions();
      if (probed) {
        probes.choose_scaling(centred);
        interpreter.scale_functions();
        if (!probes.accept_factors(state)) continue;
      }
      interpreter.forward();
      share(team, result.columns, result.size, [&](int q, int m) {
        const Real coefficient = static_cast<Real>(state[result.at(0, m, q)]);
        static_cast<Real*>(args.coefficients)[q * result.size + m] = coefficient;
        if (probed) reals(memory.coefficients)[q * result.size + m] = coefficient;
      });
      if (!probed || team.interrupted(program.workspace_size)) return;
      team.sync();
      const Real* const coefficients = reals(memory.coefficients);
      accepted = probes.accept_values(coefficients) &&
                 (!args.use.times.data || probes.confine_solve(coefficients));
      if (accepted && !args.use.times.data)
        Bounds<Real, Team>{team, program, interpreter.monomials, scaling, reals(memory.bounds)}
            .write(coefficients, probes.largest_addend(), static_cast<Real*>(args.error_bound),
                   static_cast<Real*>(args.error_shares));
    }
    team.sync();
    if (!accepted)
      share(team, result.columns * result.size,
            [&](Index i) { static_cast<Real*>(args.coefficients)[i] = 0; });
    // The centre stands in for samples that do not matter, so it must be harmless.
    share(team, kScalingRows, program.inputs, [&](int row, int i) {
      const int at = row * program.inputs + i;
      static_cast<Real*>(args.expansion.scaling)[at] = accepted         ? scaling[at]
                                                       : row == kRadius ? -1
                                                                        : 0;
    });
  }
};

// Adds or writes the weights' gradients for each of `rows` cotangents of the coefficients,
// `row_stride` apart. Each team has its own state and scratch.
struct ExpandBackward {
  struct Args {
    ExpansionArgs expansion;
    int expanded_already, adds;
    const void* given;
    Index rows, row_stride;
    void* gradients[kModelBlocks];
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const ExpansionArgs& shared = args.expansion;
    const ExpansionMemory memory(shared.program, sizeof(Real));
    double* const state = shared.state + team.index() * memory.state;
    if (!args.expanded_already) {
      const auto interpreter = interpreter_for<Real>(team, shared.program, shared, nullptr, state);
      interpreter.monomials.fill(team);
      interpreter.read_functions();
      interpreter.forward();
    }
    for (Index row = team.index(); row < args.rows; row += team.count())
      run_with<Real>(team, args, shared.program, state,
                     shared.scratch + team.index() * memory.backward_scratch, row);
  }

  // One row, after the expansion.
  template <class Real, class Team>
  static TK_LANE_FN void run_with(Team& team, const Args& args, const Program& program,
                                  double* state, double* scratch, Index row = 0) {
    const Real* scaling = static_cast<const Real*>(args.expansion.scaling);
    if (scaling && scaling[kRadius * program.inputs] < 0) return;
    void* gradients[kModelBlocks];
    TK_UNROLL for (int block = 0; block < kModelBlocks; ++block) gradients[block] =
        args.gradients[block] ? static_cast<Real*>(args.gradients[block]) + row * args.row_stride
                              : nullptr;
    interpreter_for<Real>(team, program, args.expansion, scaling, state)
        .backward(static_cast<const Real*>(args.given) +
                      row * program.result.columns * program.result.size,
                  scratch, gradients, args.adds);
  }
};

}  // namespace tk
