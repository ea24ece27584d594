#include "folding.h"

#include <algorithm>
#include <span>

namespace tk {
namespace {

// The folded model has its own copy of these blocks. It shares what is left of the others.
std::span<const int> copied_blocks(const Shape& shape) {
  static constexpr int kEnds[] = {kInputWeight, kInputBias, kOutputWeight, kOutputBias};
  return std::span(kEnds).first(2 * folded_ends(shape));
}

Index teams_for(const Context& context, const Composition& maps) {
  constexpr Index kWorkPerTeam = 1 << 16;
  const Index work = Index{maps.rows} * maps.middle * maps.columns;
  return context.host.device >= 0 ? maps.middle
                                  : std::clamp<Index>(work / kWorkPerTeam, 1, maps.middle);
}

}  // namespace

bool can_fold(const Shape& shape) {
  return shape.kind == kPiNet && (shape.variant == kV1 || shape.variant == kNcp) &&
         shape.degree >= 2;
}

int folded_ends(const Shape& shape) { return shape.variant == kV1 ? 2 : 1; }

Shape folded_shape(const Shape& shape) {
  Choices choices = shape;
  choices.variant = shape.variant == kV1 ? kFoldedV1 : kFoldedNcp;
  if (shape.wanted & ~kWantsInput)
    for (const int block : copied_blocks(shape)) choices.wanted |= 1 << block;
  if (shape.degree == 2) choices.wanted &= ~(1 << kMixWeight | 1 << kMixBias);
  return derive(choices);
}

double folding_cost(const Shape& shape) {
  const int outer = shape.inputs + (folded_ends(shape) == 2 ? shape.outputs : 0);
  return static_cast<double>(shape.rank[0]) * shape.rank[0] * outer;
}

Folder::Folder(const Context& context, LaneLaunch& launch)
    : context_(context), shape_(*launch.shape) {
  const int wanted = folded_shape(shape_).wanted;
  Index size = 0;
  for (int block = 0; block < kModelBlocks; ++block) {
    weights_[block] = const_cast<void*>(launch.weights[block]);
    gradients_[block] = launch.gradients[block];
  }
  for (const int block : copied_blocks(shape_)) size += shape_.block_size[block];
  memory_ = context.reals(2 * size);

  Blocks folded = weights_;
  folded_gradients_ = gradients_;
  void* next = memory_.get();
  for (const int block : copied_blocks(shape_)) {
    folded[block] = next;
    folded_gradients_[block] = context.advanced(next, size);
    next = context.advanced(next, shape_.block_size[block]);
  }
  const auto skip_first_mix = [&](const Blocks& own, Blocks& to) {
    const Affine second = map(own, kMixWeight, kMixBias, 1);
    to[kMixWeight] = second.matrix;
    to[kMixBias] = second.bias;
  };
  skip_first_mix(weights_, folded);
  skip_first_mix(gradients_, folded_gradients_);
  for (int block = 0; block < kModelBlocks; ++block) {
    if (!(wanted >> block & 1)) folded_gradients_[block] = nullptr;
    launch.weights[block] = folded[block];
    launch.gradients[block] = folded_gradients_[block];
  }
  copy_later_inputs(folded, weights_);
  const auto maps = ends(weights_, folded);
  for (int end = 0; end < folded_ends(shape_); ++end)
    context.run_teams<Compose>(maps[end], teams_for(context, maps[end]));
}

void Folder::pull_back() const {
  if (!folded_gradients_[kInputWeight]) return;
  copy_later_inputs(gradients_, folded_gradients_);
  const auto maps = ends(weights_, folded_gradients_), found = ends(gradients_, folded_gradients_);
  for (int end = 0; end < folded_ends(shape_); ++end)
    context_.run_teams<ComposeBackward>({maps[end], found[end].outer, found[end].inner},
                                        teams_for(context_, maps[end]));
}

Affine Folder::map(const Blocks& blocks, int matrix, int bias, Index layer) const {
  const auto at = [&](int block) {
    const Index offset = layer * shape_.rank[0] * (block == kMixWeight ? shape_.rank[0] : 1);
    return blocks[block] ? context_.advanced(blocks[block], offset) : nullptr;
  };
  return {at(matrix), at(bias)};
}

std::array<Composition, 2> Folder::ends(const Blocks& own, const Blocks& folded) const {
  const int width = shape_.rank[0];
  return {{{map(own, kMixWeight, kMixBias), map(own, kInputWeight, kInputBias),
            map(folded, kInputWeight, kInputBias), width, width, shape_.inputs},
           {map(own, kOutputWeight, kOutputBias), map(own, kMixWeight, kMixBias, shape_.degree - 1),
            map(folded, kOutputWeight, kOutputBias), shape_.outputs, width, width}}};
}

void Folder::copy_later_inputs(const Blocks& to, const Blocks& from) const {
  for (const int block : {kInputWeight, kInputBias}) {
    const Index size = shape_.block_size[block], first = size / shape_.degree;
    if (to[block])
      context_.run_teams<Copy>({context_.advanced(to[block], first),
                                context_.advanced(from[block], first), size - first});
  }
}

}  // namespace tk
