// A model as a few steps on polynomials, which turn its weights into monomial coefficients.
// engine/expansion.cpp writes the program, and interpreter.h runs it.
#pragma once

#include "../pack.h"
#include "../shape.h"

namespace tk {

// Doubles [count, size, width] in the workspace: `count` polynomials of `size` monomials for each
// of `columns` cores or hidden units. The columns are what SIMD runs along.
struct Polynomials {
  int offset, count, size, columns;

  TK_FN int width() const { return padded_columns(columns); }
  TK_FN int at(int polynomial, int monomial, int column) const {
    return offset + (polynomial * size + monomial) * width() + column;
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
  int lower_monomials, workspace_size;
  int function_sets, functions_size;   // they lie first in the workspace
  Functions functions[kMaxFunctions];  // the first set's argument is x
  int length;
  Instruction instructions[kMaxInstructions];
  Polynomials result;

  TK_FN Index raised_size() const { return Index{1 + inputs} * lower_monomials; }
};

}  // namespace tk
