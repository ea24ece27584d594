#include "expansion.h"

#include <algorithm>

#include "limits.h"

namespace tk {
namespace {

class ProgramWriter {
 public:
  explicit ProgramWriter(const Shape& shape) {
    program_.inputs = shape.inputs;
    program_.degree = shape.degree;
    program_.lower_monomials = monomial_count(shape.inputs, shape.degree - 1);
  }

  // These come before any instruction, and those of x first.
  Polynomials functions(int count, int arguments, int columns, int block, int bias_block,
                        int function_stride, int column_stride) {
    const Polynomials held = allocate(count, 1 + arguments, columns);
    program_.functions[program_.function_sets++] = {held, block, bias_block, function_stride,
                                                    column_stride};
    program_.functions_size = used();
    return held;
  }

  Polynomials multiply(const Polynomials& in, const Polynomials& by, const Polynomials& plus = {}) {
    int size = 1;
    for (int degree = 1; size <= in.size; ++degree) size = monomial_count(program_.inputs, degree);
    return append(
        {Instruction::kMultiply, in, by, plus, allocate(in.count / by.count, size, in.columns)});
  }

  Polynomials mix(const Polynomials& in, const Polynomials& by) {
    return append({Instruction::kMix, in, by, {}, allocate(1, in.size, by.columns)});
  }

  std::optional<Program> finish(const Polynomials& result) {
    if (size_ + program_.raised_size() > kMaxExpansion) return std::nullopt;
    program_.result = result;
    program_.workspace_size = used();
    return program_;
  }

 private:
  // Past the limit the offsets mean nothing, and `finish` gives no program.
  int used() const { return static_cast<int>(std::min(size_, kMaxExpansion)); }

  Polynomials allocate(int count, int size, int columns) {
    const Polynomials made{used(), count, size, columns};
    size_ += Index{count} * size * made.width();
    return made;
  }

  Polynomials append(const Instruction& instruction) {
    return (program_.instructions[program_.length++] = instruction).out;
  }

  Program program_{};
  Index size_ = 0;
};

Polynomials slice(const Polynomials& all, int first, int count = 1) {
  const Index offset = all.offset + Index{first} * all.size * all.width();
  return {static_cast<int>(std::min(offset, kMaxExpansion)), count, all.size, all.columns};
}

std::optional<Program> tucker_program(const Shape& shape) {
  ProgramWriter writer(shape);
  const int cores = shape.groups * shape.group_outputs;
  const int core_size = rank_product(shape, 0, shape.degree);
  const Polynomials modes = writer.functions(shape.total_rank, shape.inputs, cores, kFactors,
                                             shape.bias ? kFactorBias : kNoBlock, 1,
                                             shape.shared_factors ? 0 : shape.total_rank);
  Polynomials left = writer.functions(core_size, 0, cores, kNoBlock, kCore, 1, core_size);
  const Polynomials output =
      shape.output_rank ? writer.functions(1, cores, shape.outputs, kOutput, kNoBlock, 0, 1)
                        : Polynomials{};
  for (int mode = shape.degree - 1, first = shape.total_rank; mode >= 0; --mode) {
    first -= shape.rank[mode];
    left = writer.multiply(left, slice(modes, first, shape.rank[mode]));
  }
  return writer.finish(shape.output_rank ? writer.mix(left, output) : left);
}

std::optional<Program> pinet_program(const Shape& shape) {
  ProgramWriter writer(shape);
  const int width = shape.rank[0];
  const Polynomials us =
      writer.functions(shape.degree, shape.inputs, width, kInputWeight, kInputBias, width, 1);
  const Polynomials mixes = writer.functions(static_cast<int>(shape.block_size[kMixBias] / width),
                                             width, width, kMixWeight, kMixBias, width, 1);
  const Polynomials output =
      writer.functions(1, width, shape.outputs, kOutputWeight, kOutputBias, 0, 1);
  Polynomials state = slice(us, 0);
  for (int layer = 1; layer < shape.degree; ++layer) {
    const Polynomials u = slice(us, layer);
    if (shape.variant == kV1) {
      state = writer.multiply(writer.mix(state, slice(mixes, layer - 1)), u, u);
    } else {
      const Polynomials gate =
          shape.variant == kCcp ? state : writer.mix(state, slice(mixes, layer - 1));
      state = writer.multiply(gate, u, shape.variant == kNcp ? Polynomials{} : state);
    }
  }
  // The last state has the most monomials, so v1's last C goes into O first.
  const Polynomials last =
      shape.variant == kV1 ? writer.mix(slice(mixes, shape.degree - 1), output) : output;
  return writer.finish(writer.mix(state, last));
}

}  // namespace

std::optional<Program> expansion_program(const Shape& shape) {
  if (shape.kind == kPolynomial || monomials_of(shape) > kMaxMonomials) return std::nullopt;
  return shape.kind == kTucker ? tucker_program(shape) : pinet_program(shape);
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
