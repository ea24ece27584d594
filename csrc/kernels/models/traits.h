// What a model's header says of it besides its passes. Nothing else needs to know which model it
// is.
#pragma once

#include "../expand/program.h"
#include "../squared_error.h"

namespace tk {

// The sizes of a weight's axes.
struct Axes {
  int count = 0;
  Index size[1 + kMaxDegree] = {};

  template <class... Sizes>
  TK_FN constexpr Axes(Sizes... sizes) {
    ((size[count++] = sizes), ...);
  }

  // A double is exact within the limits, and cannot overflow beyond them.
  TK_FN constexpr double numbers() const {
    double product = 1;
    for (int axis = 0; axis < count; ++axis) product *= static_cast<double>(size[axis]);
    return product;
  }
};

template <class Traits>
concept ModelTraits =
    requires(const Choices choices, Shape shape, ProgramWriter writer,
             void add(const char* name, int block, const Axes& axes), void visit(const Map& map)) {
      // Its name in Python, and the choices that it accepts.
      Traits::kName[0];
      int{Traits::kLeastDegree};
      int{Traits::kVariants};
      { Traits::rank_count(choices) } -> Is<int>;
      // Calls `add` for each weight, in the order of their blocks. Python takes its shapes from
      // here.
      Traits::weights(choices, add);
      // Sets what else its passes read from the shape, whose block sizes are known by then.
      { Traits::derive(shape) } -> Is<Footprint>;
      // Calls `visit` with the first matrix of each block that has matrices.
      Traits::matrices(shape, visit);
      // Writes the steps that multiply it out, and returns their result.
      { Traits::expand(shape, writer) } -> Is<Polynomials>;
    };

}  // namespace tk
