#include "limits.h"

namespace tk {
namespace {

int within(const char* name, int64_t value, Index least, Index most) {
  require(least <= value && value <= most, name, " must be between ", least, " and ", most,
          ", got ", value);
  return static_cast<int>(value);
}

// An upper bound, within a factor of three. The exact count could overflow.
double weights_of(const Choices& choices) {
  const double inputs = choices.inputs, outputs = choices.outputs;
  if (choices.kind == kPolynomial) return outputs * monomials_of(choices);
  if (choices.kind == kPiNet) {
    const double width = choices.rank[0], mixed = choices.variant == kCcp ? 0 : width;
    return choices.degree * width * (inputs + mixed + 2) + outputs * (width + 1);
  }
  const double cores = choices.output_rank ? choices.output_rank : outputs;
  double core = cores, rows = 0;
  for (int mode = 0; mode < choices.degree; ++mode) {
    core *= choices.rank[mode];
    rows += choices.rank[mode];
  }
  return core + (choices.shared_factors ? 1 : cores) * rows * (inputs + 1) +
         outputs * choices.output_rank;
}

}  // namespace

double monomials_of(const Choices& choices) {
  double count = 1;
  for (int k = 1; k <= choices.degree; ++k) count = count * (choices.inputs + k) / k;
  return count;
}

Choices parse_architecture(const std::vector<int64_t>& code) {
  constexpr size_t kFixed = 8;
  require(code.size() >= kFixed, "an architecture has at least ", kFixed, " numbers");
  Choices choices{};
  choices.kind = within("the model's kind", code[0], 0, kKinds - 1);
  choices.inputs = within("in_features", code[1], 1, kMaxFeatures);
  choices.outputs = within("out_features", code[2], 1, kMaxFeatures);
  choices.degree = within("degree", code[3], choices.kind == kPolynomial ? 0 : 1, kMaxDegree);
  choices.variant = within("variant", code[4], 0, kVariants - 1);
  choices.shared_factors = within("shared_factors", code[5], 0, 1);
  choices.output_rank = within("output_rank", code[6], 0, kMaxFeatures);
  choices.bias = within("bias", code[7], 0, 1);
  const size_t ranks = choices.kind == kTucker ? choices.degree : choices.kind == kPiNet;
  require(code.size() == kFixed + ranks, "this architecture takes ", ranks, " ranks");
  for (size_t mode = 0; mode < ranks; ++mode)
    choices.rank[mode] = within("rank", code[kFixed + mode], 1, kMaxFeatures);
  require(choices.kind != kPolynomial || monomials_of(choices) <= kMaxMonomials,
          "a polynomial may have at most ", kMaxMonomials, " monomials");
  require(weights_of(choices) <= 3 * kMaxWeights, "a model may have at most ", kMaxWeights,
          " weights");
  return choices;
}

std::vector<int> weight_blocks(const Shape& shape) {
  if (shape.kind == kPolynomial) return {kCoefficients};
  std::vector<int> blocks;
  blocks.reserve(kModelBlocks);
  for (int block = 0; block < kModelBlocks; ++block)
    if (shape.block_size[block] > 0) blocks.push_back(block);
  return blocks;
}

}  // namespace tk
