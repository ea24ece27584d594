#include "expansion.h"

#include <algorithm>

#include "limits.h"

namespace tk {

std::optional<Program> expansion_program(const Shape& shape) {
  if (shape.kind == kPolynomial || monomials_of(shape) > kMaxMonomials) return std::nullopt;
  const ProgramWriter writer = written_program(shape, kColumnStep);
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
    const double sums = static_cast<double>(step.out.count) * step.in.size * step.out.width;
    // Starting and storing a sum costs about as much as three of its terms.
    cost += step.operation == Instruction::kMix ? sums * (3 + step.in.columns / 2)
                                                : sums * (3 + step.by.count) * step.by.size;
  }
  return cost + 16.0 * (program.result.columns + 1) * program.result.size;
}

Expander::Expander(const Context& context, const Program& program, const void* const* weights,
                   const Choices* model)
    : context_(context),
      args_{program, {}, nullptr, nullptr, nullptr},
      memory_(program, byte_size(context.dtype)) {
  std::copy_n(weights, kModelBlocks, args_.weights);
  if (!model) return;
  // One compiled kernel serves all that is done with the model.
  model_ = *model;
  model_->method = model_->expanded = model_->wanted = 0;
}

void Expander::allocate(Index teams) {
  state_ = context_.doubles(teams * memory_.state);
  args_.state = static_cast<double*>(state_.get());
}

template <class Kernel>
void Expander::run(typename Kernel::Args args, Index scratch, Index teams) {
  const Buffer memory = scratch ? context_.doubles(teams * scratch) : nullptr;
  args.expansion.scratch = static_cast<double*>(memory.get());
  context_.backend.run(context_.host, TeamLaunch{KernelId<Kernel>::value, context_.dtype, &args,
                                                 sizeof args, teams, model_ ? &*model_ : nullptr});
}

void Expander::expand(void* coefficients) {
  allocate(1);
  Use use{};
  use.differentiated = true;
  run<Expand>({args_, coefficients, use, nullptr, nullptr}, 0);
}

void Expander::expand(void* const* blocks, const Use& use) {
  allocate(1);
  args_.scaling = blocks[kScaling];
  run<Expand>({args_, blocks[kCoefficients], use, blocks[kErrorBound], blocks[kErrorShares]},
              memory_.forward_scratch);
}

void Expander::pull_back(const void* given, void* const* gradients, bool adds) {
  ExpandBackward::Args args{args_, true, adds, given, 1, 0, {}};
  std::copy_n(gradients, kModelBlocks, args.gradients);
  run<ExpandBackward>(args, memory_.backward_scratch);
}

void Expander::pull_back_rows(const void* given, Index rows, void* const* gradients,
                              Index row_stride) {
  if (rows == 0) return;
  const Index affordable = std::max<Index>(1, (Index{1} << 24) / args_.program.workspace_size);
  const Index teams =
      std::min({rows, affordable, Index{context_.host.device < 0 ? context_.host.threads() : 256}});
  model_.reset();
  allocate(teams);
  ExpandBackward::Args args{args_, false, false, given, rows, row_stride, {}};
  std::copy_n(gradients, kModelBlocks, args.gradients);
  run<ExpandBackward>(args, memory_.backward_scratch, teams);
}

}  // namespace tk
