// Expanding a factorised model into monomial coefficients, and the reverse.
#pragma once

#include <optional>

#include "backend.h"

namespace tk {

// Nothing if the expansion is past the limits.
std::optional<Program> expansion_program(const Shape& shape);
Program required_program(const Shape& shape);

// The multiply-adds that running it takes.
double expansion_cost(const Program& program);

class Expander {
 public:
  // Give the `model` if it is expanded at every step of training.
  Expander(const Context& context, const Program& program, const void* const* weights,
           const Choices* model = nullptr);

  // Writes coefficients [outputs, monomials] in the model's own inputs.
  void expand(void* coefficients);
  // Writes the blocks from kCoefficients on, in variables that suit their use.
  void expand(void* const* blocks, const Use& use);
  // After `expand`: adds or writes to the non-null gradients what the coefficients' owes them.
  void pull_back(const void* given, void* const* gradients, bool adds);
  // On its own: writes them for `rows` cotangents, into gradients that are `row_stride` apart.
  void pull_back_rows(const void* given, Index rows, void* const* gradients, Index row_stride);

 private:
  void allocate(Index teams);
  template <class Kernel>
  void run(typename Kernel::Args args, Index scratch, Index teams = 1);

  const Context& context_;
  ExpansionArgs args_;
  const ExpansionMemory memory_;
  std::optional<Choices> model_;
  Buffer state_;
};

}  // namespace tk
