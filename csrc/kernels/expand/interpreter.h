// Runs a program forwards and in reverse, all in double.
#pragma once

#include "../pack.h"
#include "monomials.h"
#include "program.h"

namespace tk {

template <class Real, class Team>
struct Interpreter {
  Team& team;
  const Program& program;
  const void* const* weights;
  const Real* scaling;  // null to expand in x itself
  Monomials monomials;
  double* values;

  TK_LANE_FN void read_functions() const {
    share(team, program.functions_size, [&](Index i) { values[i] = 0; });
    team.sync();
    TK_UNROLL for (int set = 0; set < program.function_sets && !stopped(); ++set)
        read_weights(program.functions[set]);
    team.sync();
  }

  // Makes the functions of x functions of the expansion's variables.
  TK_LANE_FN void scale_functions() const {
    const Polynomials forms = program.functions[0].held;
    share_packs(1, forms.count, forms, [&](int, int f, int c) TK_LAMBDA {
      Columns constant = get(values + forms.at(f, 0, c));
      for (int i = 0; i < program.inputs; ++i) {
        double* slope = values + forms.at(f, 1 + i, c);
        constant += get(slope) * centre(i);
        store<kColumnStep>(slope, get(slope) * scale(i));
      }
      store<kColumnStep>(values + forms.at(f, 0, c), constant);
    });
    team.sync();
  }

  // After `read_functions`.
  TK_LANE_FN void forward() const {
    TK_UNROLL for (int pc = 0; pc < program.length && !stopped(); ++pc) {
      const Instruction step = program.instructions[pc];
      step.operation == Instruction::kMix ? mix(step) : multiply(step);
    }
  }

  // After `forward`: the weights' gradients, where not null, for the cotangent [outputs, M].
  TK_LANE_FN void backward(const Real* given, double* cotangents, void* const* gradients,
                           bool adds) const {
    const Polynomials result = program.result;
    share(team, program.workspace_size, [&](Index i) { cotangents[i] = 0; });
    team.sync();
    share(team, result.columns, result.size,
          [&](int q, int m) { cotangents[result.at(0, m, q)] = given[q * result.size + m]; });
    team.sync();
    TK_UNROLL for (int pc = program.length - 1; pc >= 0 && !stopped(); --pc) {
      const Instruction step = program.instructions[pc];
      step.operation == Instruction::kMix ? reverse_mix(step, cotangents)
                                          : reverse_multiply(step, cotangents);
    }
    if (scaling) reverse_scaling(cotangents);
    TK_UNROLL for (int set = 0; set < program.function_sets; ++set)
        write_gradients(program.functions[set], cotangents, gradients, adds);
    team.sync();
  }

 private:
  using Columns = Pack<double, kColumnStep>;
  static constexpr int kColumns = kWidth<double, kColumnStep>;

  // Asked before work that may pass over the whole workspace.
  TK_LANE_FN bool stopped() const { return team.interrupted(program.workspace_size / 64); }

  static TK_FN Columns get(const double* from) { return load<kColumnStep>(from); }
  static TK_FN void add(double* to, Columns value) { store<kColumnStep>(to, get(to) + value); }

  // Two sums, so that a long one does not wait on the latency of each addition.
  template <class Term>
  static TK_LANE_FN Columns sum_over(int count, Term term) {
    Columns even{}, odd{};
    int i = 0;
    for (; i + 1 < count; i += 2) {
      even += term(i);
      odd += term(i + 1);
    }
    if (i < count) even += term(i);
    return even + odd;
  }

  // body(a, b, column), for the first column of each pack.
  template <class Body>
  TK_LANE_FN void share_packs(int first, int second, const Polynomials& like, Body body) const {
    share(team, first, second, like.width / kColumns,
          [&](int a, int b, int pack) TK_LAMBDA { body(a, b, pack * kColumns); });
  }

  // body(block, its index there, its index in the workspace) for the first `columns` of a set.
  template <class Body>
  TK_LANE_FN void share_weights(const Functions& set, int columns, Body body) const {
    const Polynomials held = set.held;
    const auto row = [&](int f, int c) { return f * set.function_stride + c * set.column_stride; };
    if (set.bias_block != kNoBlock)
      share(team, columns, held.count,
            [&](int c, int f) TK_LAMBDA { body(set.bias_block, row(f, c), held.at(f, 0, c)); });
    const int slopes = held.size - 1;
    if (slopes > 0)
      share(team, columns, held.count, slopes, [&](int c, int f, int i) TK_LAMBDA {
        body(set.block, row(f, c) * slopes + i, held.at(f, 1 + i, c));
      });
  }

  TK_LANE_FN void read_weights(const Functions set) const {
    share_weights(set, set.held.columns, [&](int block, int index, int at) TK_LAMBDA {
      values[at] = static_cast<const Real*>(weights[block])[index];
    });
  }

  TK_LANE_FN void write_gradients(const Functions set, const double* cotangents,
                                  void* const* gradients, bool adds) const {
    const int sharing = set.column_stride == 0 ? set.held.columns : 1;
    share_weights(set, set.held.columns / sharing, [&](int block, int index, int at) TK_LAMBDA {
      double sum = cotangents[at];
      for (int c = 1; c < sharing; ++c) sum += cotangents[at + c];
      if (Real* gradient = static_cast<Real*>(gradients[block]))
        gradient[index] = static_cast<Real>(adds ? gradient[index] + sum : sum);
    });
  }

  TK_FN double centre(int i) const { return scaling[kCentre * program.inputs + i]; }
  TK_FN double scale(int i) const { return scaling[kScale * program.inputs + i]; }

  TK_LANE_FN void reverse_scaling(double* cotangents) const {
    const Polynomials forms = program.functions[0].held;
    share_packs(program.inputs, forms.count, forms, [&](int i, int f, int c) TK_LAMBDA {
      double* slope = cotangents + forms.at(f, 1 + i, c);
      store<kColumnStep>(slope,
                         get(slope) * scale(i) + get(cotangents + forms.at(f, 0, c)) * centre(i));
    });
    team.sync();
  }

  // Multiplying by one variable sends no two monomials to the same place, so only the variables
  // take turns.
  TK_LANE_FN void multiply(const Instruction& step) const {
    const Polynomials &in = step.in, &by = step.by, &out = step.out;
    double* const base = values;
    const int width = out.width, added = step.plus.size * width;
    share(team, out.count * out.size * width, [&](Index i) { base[out.offset + i] = 0; });
    if (added) team.sync();
    share(team, added, [&](Index i) { base[out.offset + i] = base[step.plus.offset + i]; });
    for (int i = 0; i < by.size && !stopped(); ++i) {
      team.sync();
      const int* to = monomials.raised(i);
      const Index slope_stride = by.size * width, term_stride = in.size * width;
      share_packs(out.count, in.size, out, [&](int p, int m, int c) TK_LAMBDA {
        const double *slope = base + by.at(0, i, c), *term = base + in.at(p * by.count, m, c);
        Columns sum = get(slope) * get(term);
        for (int j = 1; j < by.count; ++j)
          sum += get(slope + j * slope_stride) * get(term + j * term_stride);
        add(base + out.at(p, to[m], c), sum);
      });
    }
    team.sync();
  }

  TK_LANE_FN void reverse_multiply(const Instruction& step, double* cotangents) const {
    const Polynomials &in = step.in, &by = step.by, &out = step.out;
    const double* const base = values;
    const int* const table = monomials.raised(0);
    const Index width = out.width, lower = program.lower_monomials();
    share(team, step.plus.size * width,
          [&](Index i) { cotangents[step.plus.offset + i] += cotangents[out.offset + i]; });
    if (step.plus.size) team.sync();
    TK_UNROLL for (int j = 0; j < by.count && !stopped(); ++j)
        share_packs(out.count, in.size, out, [&](int p, int m, int c) TK_LAMBDA {
          const double *slope = base + by.at(j, 0, c), *given = cotangents + out.at(p, 0, c);
          add(cotangents + in.at(p * by.count + j, m, c), sum_over(by.size, [&](int i) TK_LAMBDA {
                return get(slope + i * width) * get(given + table[i * lower + m] * width);
              }));
        });
    if (in.offset == by.offset) team.sync();  // a square adds twice to one cotangent
    share_packs(by.count, by.size, out, [&](int j, int i, int c) TK_LAMBDA {
      if (team.interrupted(Index{out.count} * in.size)) return;
      const int* to = table + i * lower;
      Columns sum{};
      for (int p = 0; p < out.count; ++p) {
        const double* term = base + in.at(p * by.count + j, 0, c);
        const double* given = cotangents + out.at(p, 0, c);
        sum += sum_over(in.size, [&](int m) TK_LAMBDA {
          return get(term + m * width) * get(given + to[m] * width);
        });
      }
      add(cotangents + by.at(j, i, c), sum);
    });
    team.sync();
  }

  TK_LANE_FN void mix(const Instruction& step) const {
    const Polynomials &in = step.in, &by = step.by, &out = step.out;
    double* const base = values;
    const Index width = out.width;
    share_packs(1, out.size, out, [&](int, int m, int r) TK_LAMBDA {
      if (team.interrupted()) return;
      const double *bias = base + by.at(0, 0, r), *term = base + in.at(0, m, 0);
      const Columns sum = sum_over(
          in.columns, [&](int c) TK_LAMBDA { return get(bias + (1 + c) * width) * term[c]; });
      store<kColumnStep>(base + out.at(0, m, r), m == 0 ? sum + get(bias) : sum);
    });
    team.sync();
  }

  TK_LANE_FN void reverse_mix(const Instruction& step, double* cotangents) const {
    const Polynomials &in = step.in, &by = step.by, &out = step.out;
    const double* const base = values;
    const Index width = out.width, in_width = in.width;
    share(team, width, [&](Index r) { cotangents[by.offset + r] += cotangents[out.offset + r]; });
    share_packs(1, in.columns, out, [&](int, int c, int r) TK_LAMBDA {
      if (team.interrupted()) return;
      const double *term = base + in.at(0, 0, c), *given = cotangents + out.at(0, 0, r);
      add(cotangents + by.at(0, 1 + c, r), sum_over(in.size, [&](int m) TK_LAMBDA {
            return get(given + m * width) * term[m * in_width];
          }));
    });
    share(team, in.size, in.columns, [&](int m, int c) TK_LAMBDA {
      if (team.interrupted()) return;
      const double *slope = base + by.at(0, 1 + c, 0), *given = cotangents + out.at(0, m, 0);
      Columns sum{};
      for (int r = 0; r < width; r += kColumns) sum += get(slope + r) * get(given + r);
      cotangents[in.at(0, m, c)] += total<double, kColumnStep>(sum);
    });
    team.sync();
  }
};

}  // namespace tk
