// Turns a model's weights into monomial coefficients, by running the model on polynomials.
//
// The host describes a model as a few instructions over rows of coefficients
// (engine/expansion.cpp), and this file runs them forwards and in reverse. All of it is in double.
#pragma once

#include "../shape.h"
#include "../team.h"

namespace tk {

// Rows of `size` coefficients each, `offset` doubles into the workspace.
struct Rows {
  int offset, count, size;
};

// Each instruction adds to `out`.
struct Instruction {
  enum Operation : int {
    kMix,       // out[r] += Σ_c W[r, c] in[c] + b[r]
    kAdd,       // out[r] += in[r]
    kForms,     // out[r] += form[first_form + r]
    kMultiply,  // out[r] += Σ_j form[first_form + (r / group_rows) * group_stride + j] in[r * terms
                // + j]
  } operation;
  Rows in, out;
  int block, offset, bias_block, bias_offset;
  int first_form, terms, group_rows, group_stride;
};

struct Program {
  static constexpr int kMaxInstructions = 3 * kMaxDegree + 1;

  int inputs, degree;
  int form_block, form_bias_block;
  Rows forms;  // the model's affine functions of x, as polynomials of degree one
  Rows result;
  int workspace_size, lower_monomials;
  int length;
  Instruction instructions[kMaxInstructions];
};

template <class Real, class Team>
struct Expansion {
  Team& team;
  const Program& program;
  const void* const* weights;
  const Real* frame;  // null to expand in x itself
  int* raised;        // [inputs, lower_monomials]: the index of x_i times monomial m
  double* values;

  // x_a times a run of parents is a run of monomials, as in models/polynomial.h. For a later
  // variable, x_i (x_a p) = x_a (x_i p), and x_i p is known from the degree below.
  TK_LANE_FN void fill_raised() const {
    const int variables = program.inputs;
    share(team, variables,
          [&](Index i) { raised[i * program.lower_monomials] = 1 + static_cast<int>(i); });
    for (int degree = 1; degree < program.degree; ++degree) {
      team.sync();
      const int parents_end = monomial_count(variables, degree - 1),
                end = monomial_count(variables, degree);
      const int next_end = monomial_count(variables, degree + 1);
      share(team, variables, [&](Index variable) {
        const int i = static_cast<int>(variable);
        int* row = raised + i * program.lower_monomials;
        const auto shift = [&](int a) {
          return next_end - homogeneous_count(variables - a - 1, degree + 1) - end;
        };
        int monomial = parents_end;
        for (int a = 0; a < i; ++a) {
          const int by = shift(a);
          for (int p = parents_end - homogeneous_count(variables - a, degree - 1); p < parents_end;
               ++p)
            row[monomial++] = row[p] + by;
        }
        for (const int by = shift(i); monomial < end; ++monomial) row[monomial] = monomial + by;
      });
    }
    team.sync();
  }

  TK_LANE_FN void forward() const {
    share(team, program.workspace_size, [&](Index i) { values[i] = 0; });
    team.sync();
    share(team, program.forms.count, [&](Index f) {
      double* form = row(values, program.forms, static_cast<int>(f));
      if (program.form_bias_block != kNoBlock) form[0] = weight(program.form_bias_block, f);
      for (int i = 0; i < program.inputs; ++i) {
        const double slope = weight(program.form_block, f * program.inputs + i);
        if (frame) form[0] += slope * centre(i);
        form[1 + i] = slope * scale(i);
      }
    });
    for (int pc = 0; pc < program.length; ++pc) {
      team.sync();
      const Instruction& step = program.instructions[pc];
      if (step.operation == Instruction::kMix) mix(step);
      if (step.operation == Instruction::kAdd)
        add(values, step.out, step.in, 0, 0, step.out.count, step.in.size);
      if (step.operation == Instruction::kForms)
        add(values, step.out, program.forms, 0, step.first_form, step.out.count,
            program.forms.size);
      if (step.operation == Instruction::kMultiply) multiply(step);
    }
    team.sync();
  }

  // After `forward`: adds the weights' gradients, where not null, for the result's cotangent.
  TK_LANE_FN void backward(const Real* given, double* cotangents, void* const* gradients) const {
    const Rows& result = program.result;
    share(team, program.workspace_size, [&](Index i) { cotangents[i] = 0; });
    team.sync();
    share(team, result.count * result.size,
          [&](Index i) { cotangents[result.offset + i] = given[i]; });
    for (int pc = program.length - 1; pc >= 0; --pc) {
      team.sync();
      const Instruction& step = program.instructions[pc];
      if (step.operation == Instruction::kMix) reverse_mix(step, cotangents, gradients);
      if (step.operation == Instruction::kAdd)
        add(cotangents, step.in, step.out, 0, 0, step.out.count, step.in.size);
      if (step.operation == Instruction::kForms)
        add(cotangents, program.forms, step.out, step.first_form, 0, step.out.count,
            program.forms.size);
      if (step.operation == Instruction::kMultiply) reverse_multiply(step, cotangents);
    }
    team.sync();
    share(team, program.forms.count, [&](Index f) {
      const double* form = row(cotangents, program.forms, static_cast<int>(f));
      add_gradient(gradients, program.form_bias_block, f, form[0]);
      for (int i = 0; i < program.inputs; ++i)
        add_gradient(gradients, program.form_block, f * program.inputs + i,
                     form[1 + i] * scale(i) + (frame ? form[0] * centre(i) : 0));
    });
    team.sync();
  }

 private:
  static TK_FN double* row(double* base, const Rows& rows, int index) {
    return base + rows.offset + index * rows.size;
  }

  static TK_FN void add_gradient(void* const* gradients, int block, Index i, double value) {
    if (block != kNoBlock && gradients[block])
      static_cast<Real*>(gradients[block])[i] += static_cast<Real>(value);
  }

  // Four sums, so that the compiler may use SIMD without reordering anything.
  static TK_FN double dot(const double* a, const double* b, int count) {
    double sums[4] = {};
    int m = 0;
    for (; m + 4 <= count; m += 4) {
      TK_UNROLL for (int part = 0; part < 4; ++part) sums[part] += a[m + part] * b[m + part];
    }
    for (; m < count; ++m) sums[0] += a[m] * b[m];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  TK_FN double weight(int block, Index i) const {
    return static_cast<const Real*>(weights[block])[i];
  }
  TK_FN double centre(int i) const { return frame[kCentre * program.inputs + i]; }
  TK_FN double scale(int i) const {
    return frame ? 1.0 / frame[kInverseScale * program.inputs + i] : 1.0;
  }

  TK_LANE_FN void add(double* base, const Rows& to, const Rows& from, int to_row, int from_row,
                      int count, int size) const {
    share(team, count, size,
          [&](int r, int m) { row(base, to, to_row + r)[m] += row(base, from, from_row + r)[m]; });
  }

  TK_LANE_FN void mix(const Instruction& step) const {
    share(team, step.out.count, [&](Index r) {
      double* __restrict__ out = row(values, step.out, static_cast<int>(r));
      if (step.bias_block != kNoBlock) out[0] += weight(step.bias_block, step.bias_offset + r);
      for (int c = 0; c < step.in.count; ++c) {
        const double factor = weight(step.block, step.offset + r * step.in.count + c);
        const double* __restrict__ in = row(values, step.in, c);
        for (int m = 0; m < step.in.size; ++m) out[m] += factor * in[m];
      }
    });
  }

  TK_LANE_FN void reverse_mix(const Instruction& step, double* cotangents,
                              void* const* gradients) const {
    share(team, step.out.count, [&](Index r) {
      add_gradient(gradients, step.bias_block, step.bias_offset + r,
                   row(cotangents, step.out, static_cast<int>(r))[0]);
    });
    share(team, step.in.count, [&](Index column) {
      const int c = static_cast<int>(column);
      double* __restrict__ gin = row(cotangents, step.in, c);
      for (int r = 0; r < step.out.count; ++r) {
        const Index at = step.offset + Index{r} * step.in.count + c;
        const double factor = weight(step.block, at);
        const double* __restrict__ gout = row(cotangents, step.out, r);
        for (int m = 0; m < step.in.size; ++m) gin[m] += factor * gout[m];
        add_gradient(gradients, step.block, at, dot(gout, row(values, step.in, c), step.in.size));
      }
    });
  }

  TK_LANE_FN void multiply(const Instruction& step) const {
    const int size = step.in.size;
    share(team, step.out.count / step.group_rows, step.group_rows, [&](int group, int member) {
      const int r = group * step.group_rows + member;
      double* __restrict__ out = row(values, step.out, r);
      for (int j = 0; j < step.terms; ++j) {
        const double* form =
            row(values, program.forms, step.first_form + group * step.group_stride + j);
        const double* __restrict__ in = row(values, step.in, r * step.terms + j);
        for (int m = 0; m < size; ++m) out[m] += form[0] * in[m];
        for (int i = 0; i < program.inputs; ++i) {
          const int* to = raised + i * program.lower_monomials;
          const double slope = form[1 + i];
          for (int m = 0; m < size; ++m) out[to[m]] += slope * in[m];
        }
      }
    });
  }

  // One member owns a form, and with it every input row that the form multiplies.
  TK_LANE_FN void reverse_multiply(const Instruction& step, double* cotangents) const {
    const int size = step.in.size;
    share(team, step.out.count / step.group_rows, step.terms, [&](int group, int j) {
      const int f = step.first_form + group * step.group_stride + j;
      const double* form = row(values, program.forms, f);
      double* gform = row(cotangents, program.forms, f);
      for (int r = group * step.group_rows; r < (group + 1) * step.group_rows; ++r) {
        const double* __restrict__ gout = row(cotangents, step.out, r);
        const double* __restrict__ in = row(values, step.in, r * step.terms + j);
        double* __restrict__ gin = row(cotangents, step.in, r * step.terms + j);
        for (int m = 0; m < size; ++m) gin[m] += form[0] * gout[m];
        gform[0] += dot(gout, in, size);
        for (int i = 0; i < program.inputs; ++i) {
          const int* to = raised + i * program.lower_monomials;
          const double slope = form[1 + i];
          double sum = 0;
          for (int m = 0; m < size; ++m) {
            gin[m] += slope * gout[to[m]];
            sum += gout[to[m]] * in[m];
          }
          gform[1 + i] += sum;
        }
      }
    });
  }
};

}  // namespace tk
