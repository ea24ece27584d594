#include "expansion.h"

#include <algorithm>

#include "limits.h"

namespace tk {
namespace {

class ProgramWriter {
 public:
  ProgramWriter(const Shape& shape, int form_block, int form_bias_block) {
    program_.inputs = shape.inputs;
    program_.degree = shape.degree;
    program_.lower_monomials = monomial_count(shape.inputs, shape.degree - 1);
    program_.form_block = form_block;
    program_.form_bias_block = form_bias_block;
    program_.forms = rows(static_cast<int>(shape.block_size[form_block] / shape.inputs), 1);
  }

  // Polynomials of this degree, all zero.
  Rows rows(int count, int degree) {
    const Rows made{static_cast<int>(std::min(size_, kMaxExpansion)), count,
                    monomial_count(program_.inputs, degree)};
    size_ += Index{count} * made.size;
    return made;
  }

  Rows constants(int count, int block) { return mix({0, 0, 1}, count, kNoBlock, 0, block, 0); }

  Rows mix(const Rows& in, int count, int block, int offset, int bias_block, int bias_offset) {
    const Rows out = rows(count, degree_of(in));
    append({Instruction::kMix, in, out, block, offset, bias_block, bias_offset, 0, 0, 0, 0});
    return out;
  }

  Rows multiply(const Rows& in, int first_form, int terms, int groups, int group_stride) {
    const Rows out = rows(in.count / terms, degree_of(in) + 1);
    append({Instruction::kMultiply, in, out, 0, 0, 0, 0, first_form, terms, out.count / groups,
            group_stride});
    return out;
  }

  Rows add(const Rows& out, const Rows& in) {
    append({Instruction::kAdd, in, out, 0, 0, 0, 0, 0, 0, 0, 0});
    return out;
  }

  Rows add_forms(const Rows& out, int first_form) {
    append({Instruction::kForms, {}, out, 0, 0, 0, 0, first_form, 0, 0, 0});
    return out;
  }

  std::optional<Program> finish(const Rows& result) {
    if (size_ + Index{program_.inputs} * program_.lower_monomials > kMaxExpansion)
      return std::nullopt;
    program_.result = result;
    program_.workspace_size = static_cast<int>(size_);
    return program_;
  }

 private:
  void append(const Instruction& instruction) {
    program_.instructions[program_.length++] = instruction;
  }

  int degree_of(const Rows& in) const {
    int degree = 0;
    while (monomial_count(program_.inputs, degree) < in.size) ++degree;
    return degree;
  }

  Program program_{};
  Index size_ = 0;
};

std::optional<Program> tucker_program(const Shape& shape) {
  ProgramWriter writer(shape, kFactors, shape.bias ? kFactorBias : kNoBlock);
  Rows rows = writer.constants(static_cast<int>(shape.block_size[kCore]), kCore);
  for (int mode = shape.degree - 1, form = shape.total_rank; mode >= 0; --mode) {
    form -= shape.rank[mode];
    rows = writer.multiply(rows, form, shape.rank[mode], shape.groups, shape.total_rank);
  }
  if (shape.output_rank) rows = writer.mix(rows, shape.outputs, kOutput, 0, kNoBlock, 0);
  return writer.finish(rows);
}

std::optional<Program> pinet_program(const Shape& shape) {
  ProgramWriter writer(shape, kInputWeight, kInputBias);
  const int width = shape.rank[0];
  const auto mix = [&](const Rows& in, int index) {
    return writer.mix(in, width, kMixWeight, index * width * width, kMixBias, index * width);
  };
  const auto times_u = [&](const Rows& in, int layer) {
    return writer.multiply(in, layer * width, 1, width, 1);
  };
  Rows state = writer.add_forms(writer.rows(width, 1), 0);
  if (shape.variant == kV1) state = mix(state, 0);
  for (int layer = 1; layer < shape.degree; ++layer) {
    if (shape.variant == kV1) {
      state = mix(writer.add_forms(times_u(state, layer), layer * width), layer);
    } else {
      const Rows product = times_u(shape.variant == kCcp ? state : mix(state, layer - 1), layer);
      state = shape.variant == kNcp ? product : writer.add(product, state);
    }
  }
  return writer.finish(writer.mix(state, shape.outputs, kOutputWeight, 0, kOutputBias, 0));
}

}  // namespace

std::optional<Program> expansion_program(const Shape& shape) {
  if (shape.kind == kPolynomial || monomials_of(shape) > kMaxMonomials) return std::nullopt;
  return shape.kind == kTucker ? tucker_program(shape) : pinet_program(shape);
}

double expansion_cost(const Program& program) {
  double cost = program.workspace_size;
  for (int pc = 0; pc < program.length; ++pc) {
    const Instruction& step = program.instructions[pc];
    const double entries = static_cast<double>(step.in.count) * step.in.size;
    // A matrix product runs in SIMD, and a multiplication does not.
    if (step.operation == Instruction::kMix) cost += entries * step.out.count / 4;
    if (step.operation == Instruction::kMultiply)
      cost += (entries + 4.0 * step.in.count) * (program.inputs + 1);
  }
  return cost + 8.0 * (program.result.count + 1) * program.result.size;
}

Expander::Expander(const Context& context, const Program& program, const void* const* weights)
    : context_(context), args_{program, {}, nullptr, nullptr, nullptr} {
  std::copy_n(weights, kModelBlocks, args_.weights);
}

void Expander::allocate(Index teams) {
  const Program& program = args_.program;
  raised_ =
      context_.host.allocate(teams * program.inputs * program.lower_monomials * Index{sizeof(int)});
  values_ = context_.doubles(teams * program.workspace_size);
  args_.raised = static_cast<int*>(raised_.get());
  args_.values = static_cast<double*>(values_.get());
}

void Expander::expand(void* coefficients) { expand(coefficients, nullptr, {}, 0); }

void Expander::expand(void* coefficients, void* frame, const View& x, Index samples) {
  allocate(1);
  args_.frame = frame;
  const Rows& result = args_.program.result;
  const Buffer probes =
      frame ? context_.doubles(Index{Expand::kProbes} * (result.size + 2 * result.count)) : nullptr;
  context_.run_teams<Expand>({args_, coefficients, x, samples, static_cast<double*>(probes.get())});
}

void Expander::pull_back(const void* given, void* const* gradients) {
  run_backward({args_, true, given, 1, 0, nullptr, {}}, gradients, 1);
}

void Expander::pull_back_rows(const void* given, Index rows, void* const* gradients,
                              Index row_stride) {
  if (rows == 0) return;
  const Index affordable = std::max<Index>(1, (Index{1} << 24) / args_.program.workspace_size);
  const Index teams =
      std::min({rows, affordable, Index{context_.host.device < 0 ? context_.host.threads() : 256}});
  allocate(teams);
  run_backward({args_, false, given, rows, row_stride, nullptr, {}}, gradients, teams);
}

void Expander::run_backward(ExpandBackward::Args args, void* const* gradients, Index teams) {
  const Buffer cotangents = context_.doubles(teams * args_.program.workspace_size);
  args.cotangents = static_cast<double*>(cotangents.get());
  std::copy_n(gradients, kModelBlocks, args.gradients);
  context_.run_teams<ExpandBackward>(args, teams);
}

}  // namespace tk
