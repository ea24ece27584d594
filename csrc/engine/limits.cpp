#include "limits.h"

namespace tk {
namespace {

int within(const char* name, int64_t value, Index least, Index most) {
  require(least <= value && value <= most, name, " must be between ", least, " and ", most,
          ", got ", value);
  return static_cast<int>(value);
}

}  // namespace

double monomials_of(const Choices& choices) {
  double count = 1;
  for (int k = 1; k <= choices.degree; ++k) count = count * (choices.inputs + k) / k;
  return count;
}

Choices parse_choices(const std::vector<int64_t>& code) {
  constexpr size_t kFixed = 8;
  require(code.size() >= kFixed, "an architecture has at least ", kFixed, " numbers");
  Choices choices{};
  choices.kind = within("the model's kind", code[0], 0, kKinds - 1);
  choices.inputs = within("in_features", code[1], 1, kMaxFeatures);
  choices.outputs = within("out_features", code[2], 1, kMaxFeatures);
  choices.shared_factors = within("shared_factors", code[5], 0, 1);
  choices.output_rank = within("output_rank", code[6], 0, kMaxFeatures);
  choices.bias = within("bias", code[7], 0, 1);
  with_traits(choices.kind, [&](auto traits) {
    choices.degree = within("degree", code[3], traits.kLeastDegree, kMaxDegree);
    choices.variant = within("variant", code[4], 0, traits.kVariants - 1);
    const size_t ranks = traits.rank_count(choices);
    require(code.size() == kFixed + ranks, "this architecture takes ", ranks, " ranks");
    for (size_t mode = 0; mode < ranks; ++mode)
      choices.rank[mode] = within("rank", code[kFixed + mode], 1, kMaxFeatures);
  });
  require(choices.kind != kPolynomial || monomials_of(choices) <= kMaxMonomials,
          "a polynomial may have at most ", kMaxMonomials, " monomials");
  return choices;
}

Choices parse_architecture(const std::vector<int64_t>& code) {
  const Choices choices = parse_choices(code);
  double weights = 0;
  each_weight(choices, [&](const char*, int, const Axes& axes) { weights += axes.numbers(); });
  require(weights <= kMaxWeights, "a model may have at most ", kMaxWeights, " weights");
  return choices;
}

std::vector<int> weight_blocks(const Choices& choices) {
  std::vector<int> blocks;
  blocks.reserve(kModelBlocks);
  each_weight(choices, [&](const char*, int block, const Axes&) { blocks.push_back(block); });
  return blocks;
}

}  // namespace tk
