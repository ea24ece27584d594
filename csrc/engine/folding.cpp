#include "folding.h"

#include <algorithm>

namespace tk {
namespace {

// The folded model has its own copy of these blocks. It shares the mixing matrices that are left.
constexpr int kCopied[] = {kInputWeight, kInputBias, kOutputWeight, kOutputBias};

Index teams_for(const Context& context, const Composition& maps) {
  constexpr Index kWorkPerTeam = 1 << 16;
  const Index work = Index{maps.rows} * maps.middle * maps.columns;
  return context.host.device >= 0 ? maps.middle
                                  : std::clamp<Index>(work / kWorkPerTeam, 1, maps.middle);
}

}  // namespace

bool can_fold(const Shape& shape) {
  return shape.kind == kPiNet && shape.variant == kV1 && shape.degree >= 2;
}

Shape folded_shape(const Shape& shape) {
  Choices choices = shape;
  choices.variant = kFoldedV1;
  if (shape.wanted & ~kWantsInput)
    for (const int block : kCopied) choices.wanted |= 1 << block;
  if (shape.degree == 2) choices.wanted &= ~(1 << kMixWeight | 1 << kMixBias);
  return derive(choices);
}

double folding_cost(const Shape& shape) {
  return static_cast<double>(shape.rank[0]) * shape.rank[0] * (shape.inputs + shape.outputs);
}

Folder::Folder(const Context& context, LaneLaunch& launch)
    : context_(context), shape_(*launch.shape) {
  const int wanted = folded_shape(shape_).wanted;
  Index size = 0;
  for (int block = 0; block < kModelBlocks; ++block) {
    weights_[block] = const_cast<void*>(launch.weights[block]);
    gradients_[block] = launch.gradients[block];
  }
  for (const int block : kCopied) size += shape_.block_size[block];
  memory_ = context.reals(2 * size);

  Blocks folded{};
  void* next = memory_.get();
  for (const int block : kCopied) {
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
  for (const Composition& maps : ends(weights_, folded))
    context.run_teams<Compose>(maps, teams_for(context, maps));
}

void Folder::pull_back() const {
  if (!folded_gradients_[kInputWeight]) return;
  copy_later_inputs(gradients_, folded_gradients_);
  const auto maps = ends(weights_, folded_gradients_), found = ends(gradients_, folded_gradients_);
  for (int end = 0; end < 2; ++end)
    context_.run_teams<ComposeBackward>({maps[end], found[end].outer, found[end].inner},
                                        teams_for(context_, maps[end]));
}

Affine Folder::map(const Blocks& blocks, int matrix, int bias, Index layer) const {
  const auto at = [&](int block) {
    const Index offset = shape_.block_size[block] / shape_.degree * layer;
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
