// PiNet v1 has two affine maps in a row at each end: C_1 after U_1, and O after C_n. Multiplying
// them out once a call leaves each sample n - 2 of its n mixing matrices. So it is with ncp,
// which has S_2 after U_1.
#pragma once

#include <array>

#include "backend.h"

namespace tk {

bool can_fold(const Shape& shape);
Shape folded_shape(const Shape& shape);

// How many pairs of maps fold, and the multiply-adds that folding them takes.
int folded_ends(const Shape& shape);
double folding_cost(const Shape& shape);

class Folder {
 public:
  // Folds the launch's model, and points the launch at the folded weights and their gradients.
  Folder(const Context& context, LaneLaunch& launch);

  // After the launch: writes the gradients of the model's own weights.
  void pull_back() const;

 private:
  using Blocks = std::array<void*, kModelBlocks>;

  Affine map(const Blocks& blocks, int matrix, int bias, Index layer = 0) const;
  std::array<Composition, 2> ends(const Blocks& own, const Blocks& folded) const;
  void copy_later_inputs(const Blocks& to, const Blocks& from) const;

  const Context& context_;
  const Shape shape_;
  Buffer memory_;
  Blocks weights_{}, gradients_{}, folded_gradients_{};
};

}  // namespace tk
