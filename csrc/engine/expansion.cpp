#include "expansion.h"

#include <algorithm>

#include "limits.h"

namespace tk {

std::optional<Program> expansion_program(const Shape& shape) {
  if (shape.kind == kPolynomial || monomials_of(shape) > kMaxMonomials) return std::nullopt;
  ProgramWriter writer(shape);
  with_traits(shape.kind, [&](auto traits) { writer.finish(traits.expand(shape, writer)); });
  return writer.fits() ? std::optional(writer.program()) : std::nullopt;
}

Program required_program(const Shape& shape) {
  const std::optional<Program> program = expansion_program(shape);
  require(program.has_value(), "this model is too large to expand: the limits are ", kMaxMonomials,
          " monomials and ", kMaxExpansion, " numbers of working memory");
  return *program;
}

double expansion_cost(const Program& program) {
  double cost = program.workspace_size + 2.0 * program.functions_size;
  for (int pc = 0; pc < program.length; ++pc) {
    const Instruction& step = program.instructions[pc];
    const double sums = static_cast<double>(step.out.count) * step.in.size * step.out.width();
    // Starting and storing a sum costs about as much as three of its terms.
    cost += step.operation == Instruction::kMix ? sums * (3 + step.in.columns / 2)
                                                : sums * (3 + step.by.count) * step.by.size;
  }
  return cost + 16.0 * (program.result.columns + 1) * program.result.size;
}

Expander::Expander(const Context& context, const Program& program, const void* const* weights)
    : context_(context), args_{program, {}, nullptr, nullptr, nullptr} {
  std::copy_n(weights, kModelBlocks, args_.weights);
}

void Expander::allocate(Index teams) {
  const Program& program = args_.program;
  raised_ = context_.host.allocate(teams * program.raised_size() * Index{sizeof(int)});
  values_ = context_.doubles(teams * program.workspace_size);
  args_.raised = static_cast<int*>(raised_.get());
  args_.values = static_cast<double*>(values_.get());
}

void Expander::expand(void* coefficients) {
  allocate(1);
  context_.run_teams<Expand>({args_, coefficients, {}, nullptr, nullptr, nullptr, nullptr});
}

void Expander::expand(void* const* blocks, const Use& use) {
  allocate(1);
  args_.scaling = blocks[kScaling];
  const Buffer probes = context_.reals(probe_memory(args_.program));
  const Buffer bounds = context_.doubles(bounds_memory(args_.program));
  context_.run_teams<Expand>({args_, blocks[kCoefficients], use, probes.get(),
                              static_cast<double*>(bounds.get()), blocks[kErrorBound],
                              blocks[kErrorShares]});
}

void Expander::pull_back(const void* given, void* const* gradients, bool adds) {
  run_backward({args_, true, adds, given, 1, 0, nullptr, {}}, gradients, 1);
}

void Expander::pull_back_rows(const void* given, Index rows, void* const* gradients,
                              Index row_stride) {
  if (rows == 0) return;
  const Index affordable = std::max<Index>(1, (Index{1} << 24) / args_.program.workspace_size);
  const Index teams =
      std::min({rows, affordable, Index{context_.host.device < 0 ? context_.host.threads() : 256}});
  allocate(teams);
  run_backward({args_, false, false, given, rows, row_stride, nullptr, {}}, gradients, teams);
}

void Expander::run_backward(ExpandBackward::Args args, void* const* gradients, Index teams) {
  const Buffer cotangents = context_.doubles(teams * args_.program.workspace_size);
  args.cotangents = static_cast<double*>(cotangents.get());
  std::copy_n(gradients, kModelBlocks, args.gradients);
  context_.run_teams<ExpandBackward>(args, teams);
}

}  // namespace tk
