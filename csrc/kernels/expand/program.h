// A model as a few steps on polynomials, which turn its weights into monomial coefficients.
// The model's traits write the program, and interpreter.h runs it.
#pragma once

#include "../pack.h"
#include "../shape.h"

namespace tk {

constexpr Index kMaxExpansion = 1 << 28;  // doubles of working memory

// Doubles [count, size, width] in the workspace: `count` polynomials of `size` monomials for each
// of `columns` cores or hidden units. The columns are what SIMD runs along.
struct Polynomials {
  int offset, count, size, columns, width;

  TK_FN constexpr int at(int polynomial, int monomial, int column) const {
    return offset + (polynomial * size + monomial) * width + column;
  }
  TK_FN constexpr Polynomials slice(int first, int length = 1) const {
    const Index start = offset + Index{first} * size * width;
    return {static_cast<int>(lesser(start, kMaxExpansion)), length, size, columns, width};
  }
};

// A model's weights as affine functions, each a bias and then its slopes. Function f of column c
// is row f * function_stride + c * column_stride of the blocks. Columns may share a row.
struct Functions {
  Polynomials held;
  int block, bias_block;
  int function_stride, column_stride;
};

struct Instruction {
  enum Operation : int {
    kMultiply,  // out[p] = plus + Σ_j by[j] in[p * by.count + j], in each column
    kMix,       // out = by(in), one function of all in's columns for each of out's
  } operation;
  Polynomials in, by, plus, out;
};

struct Program {
  static constexpr int kMaxFunctions = 3, kMaxInstructions = 2 * kMaxDegree;

  int inputs, degree;
  int first[kMaxDegree + 2];  // the first monomial of each degree
  int workspace_size;
  int function_sets, functions_size;   // they lie first in the workspace
  Functions functions[kMaxFunctions];  // the first set's argument is x
  int length;
  Instruction instructions[kMaxInstructions];
  Polynomials result;

  TK_FN constexpr int count(int of_degree) const { return first[of_degree + 1] - first[of_degree]; }
  TK_FN constexpr int monomials() const { return first[degree + 1]; }
  TK_FN constexpr int lower_monomials() const { return first[degree]; }
  TK_FN constexpr Index table_size() const {
    return 2 * monomials() + Index{1 + inputs} * lower_monomials();
  }
};

// Columns are padded to a multiple of `column_step`.
class ProgramWriter {
 public:
  TK_FN constexpr ProgramWriter(const Choices& choices, int column_step)
      : column_step_(column_step) {
    program_.inputs = choices.inputs;
    program_.degree = choices.degree;
    for (int k = 0; k <= choices.degree; ++k)
      program_.first[k + 1] = monomial_count(choices.inputs, k);
  }

  // `count` affine functions of `arguments` numbers for each column: see Functions. These come
  // before any instruction, and those of x first.
  TK_FN constexpr Polynomials functions(int count, int arguments, int columns, int block,
                                        int bias_block, int function_stride, int column_stride) {
    const Polynomials held = allocate(count, 1 + arguments, columns);
    program_.functions[program_.function_sets++] = {held, block, bias_block, function_stride,
                                                    column_stride};
    program_.functions_size = used();
    return held;
  }

  // The two operations of Instruction.
  TK_FN constexpr Polynomials multiply(const Polynomials& in, const Polynomials& by,
                                       const Polynomials& plus = {}) {
    int size = 1;
    for (int degree = 1; size <= in.size; ++degree) size = program_.first[degree + 1];
    return append(
        {Instruction::kMultiply, in, by, plus, allocate(in.count / by.count, size, in.columns)});
  }

  TK_FN constexpr Polynomials mix(const Polynomials& in, const Polynomials& by) {
    return append({Instruction::kMix, in, by, {}, allocate(1, in.size, by.columns)});
  }

  // If not, the program's offsets mean nothing.
  TK_FN constexpr bool fits() const { return size_ + program_.table_size() <= kMaxExpansion; }

  TK_FN constexpr const Program& program() const { return program_; }

  TK_FN constexpr void finish(const Polynomials& result) {
    program_.result = result;
    program_.workspace_size = used();
  }

 private:
  TK_FN constexpr int used() const { return static_cast<int>(lesser(size_, kMaxExpansion)); }

  TK_FN constexpr Polynomials allocate(int count, int size, int columns) {
    const int width = (columns + column_step_ - 1) / column_step_ * column_step_;
    const Polynomials made{used(), count, size, columns, width};
    size_ += Index{count} * size * made.width;
    return made;
  }

  TK_FN constexpr Polynomials append(const Instruction& instruction) {
    return (program_.instructions[program_.length++] = instruction).out;
  }

  const int column_step_;
  Program program_{};
  Index size_ = 0;
};

}  // namespace tk
