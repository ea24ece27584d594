#include "../../csrc/engine/limits.h"
#include "scenarios.h"

namespace tk::test {
namespace {

constexpr Index kIntervals = 3;

// A case's model with random weights, and arrays of its sizes.
struct Setup {
  Run& run;
  const Context& context;
  const Index samples;
  BoundModel model;
  const Shape shape;

  Setup(Run& run, const Case& given)
      : run(run),
        context(run.context),
        samples(given.samples),
        model{parse_architecture(given.architecture), given.plan, {}, {}},
        shape(derive(model.choices)) {
    for (const int block : weight_blocks(shape))
      model.weights[block] = run.random(shape.block_size[block], -0.4, 0.4);
  }

  void want_gradients() {
    for (const int block : weight_blocks(shape))
      model.gradients[block] = run.output(shape.block_size[block]);
  }

  Index weight_count() const {
    Index count = 0;
    for (const int block : weight_blocks(shape)) count += shape.block_size[block];
    return count;
  }

  template <class Pointer>
  void point_into(void* flat, Pointer* blocks) const {
    for (const int block : weight_blocks(shape)) {
      blocks[block] = flat;
      flat = context.advanced(flat, shape.block_size[block]);
    }
  }

  View input(Index items, Index steps = 1) const {
    return {run.random(steps * samples * items, -0.5, 0.5), samples * items, items, 1};
  }
  View output(Index items, Index steps = 1) const {
    return {run.output(steps * samples * items), samples * items, items, 1};
  }

  // Each sample has times of its own.
  InitialValueProblem problem(Method method) {
    model.choices.method = static_cast<int>(method);
    std::vector<double> times((kIntervals + 1) * samples);
    for (Index i = samples; i < std::ssize(times); ++i)
      times[i] = times[i - samples] + run.uniform(0.01, 0.1);
    return {input(derive(model.choices).states),
            {run.array(times), samples, 1, 0},
            input(shape.sampled_inputs * kCubicTerms, kIntervals),
            kIntervals};
  }
};

Scenario scenario(std::string name, const Case& given, std::function<void(Setup&)> body) {
  for (const int64_t number : given.architecture) name += " " + std::to_string(number);
  name += ", plan " + std::to_string(static_cast<int>(given.plan)) + ", " +
          std::to_string(given.samples) + " samples";
  return {name, given.dtype, [=](Run& run) {
            Setup setup(run, given);
            body(setup);
          }};
}

}  // namespace

Scenario evaluation(const Case& given, bool wants_input) {
  return scenario("evaluation", given, [=](Setup& s) {
    const View x = s.input(s.shape.inputs);
    evaluate(s.context, s.model, x, s.output(s.shape.outputs), s.samples);
    s.want_gradients();
    const View gx = wants_input ? s.output(s.shape.inputs) : View{};
    evaluate_backward(s.context, s.model, x, s.input(s.shape.outputs), gx, s.samples);
  });
}

Scenario coefficient_pullback(const Case& given) {
  return scenario("coefficient pullback", given, [](Setup& s) {
    const Program program = required_program(s.shape);
    const Index size = s.shape.outputs * monomial_count(s.shape.inputs, s.shape.degree);
    Expander(s.context, program, s.model.weights).expand(s.run.output(size));
    const Index weights = s.weight_count();
    s.point_into(s.run.output(s.samples * weights), s.model.gradients);
    Expander(s.context, program, s.model.weights)
        .pull_back_rows(s.input(size).data, s.samples, s.model.gradients, weights);
  });
}

Scenario quadratic_loss(const Case& given) {
  return scenario("quadratic loss", given, [](Setup& s) {
    const Index monomials = monomial_count(s.shape.inputs, s.shape.degree);
    const Index size = s.shape.outputs * monomials;
    const Quadratic form{s.run.random(size, -1, 1), s.run.random(size, -1, 1),
                         s.run.random(monomials * monomials, -1, 1), s.run.random(1, 1, 2)};
    s.want_gradients();
    loss_and_gradient(s.context, s.model, form, s.run.output(1));
  });
}

Scenario adam(const Case& given, Index substeps) {
  return scenario("Adam", given, [=](Setup& s) {
    constexpr Index kSteps = 2;
    const Index size = s.weight_count(), steps = substeps ? kIntervals : 1;
    const View targets = s.input(s.shape.outputs, steps), scale = s.input(s.shape.outputs, steps);
    const TrainingSet set = substeps ? TrainingSet{Windows{s.problem(Method::classical_rk4),
                                                           substeps, targets, scale, s.samples}}
                                     : Samples{s.input(s.shape.inputs), targets, scale, s.samples};
    void* const vectors = s.run.watch(s.run.random(AdamUpdate::kVectors * size, 0.01, 0.2), size);
    void* const gradient = s.run.output(size);
    s.point_into(vectors, s.model.weights);
    s.point_into(gradient, s.model.gradients);
    const AdamUpdate::Args update{vectors,
                                  s.run.array<double>({1e9, 1, 1}),
                                  gradient,
                                  s.run.output(kSteps),
                                  s.run.array(std::vector<double>(kSteps, 1e-3)),
                                  size,
                                  0.9,
                                  0.999,
                                  1e-8};
    adam_steps(s.context, s.model, set, {update, kSteps, 1 + s.samples * 2 / 3, 0});
  });
}

Scenario fixed_solve(const Case& given, Method method, Index substeps) {
  return scenario(std::string("fixed ") + kMethodNames[static_cast<int>(method)], given,
                  [=](Setup& s) {
                    const InitialValueProblem problem = s.problem(method);
                    const int states = s.shape.states;
                    solve_fixed(s.context, s.model, problem, substeps,
                                s.output(states, kIntervals + 1), s.samples);
                    s.want_gradients();
                    const View gy = s.input(states, kIntervals + 1);
                    solve_fixed_backward(s.context, s.model, problem, substeps, gy,
                                         s.output(states), s.samples);
                  });
}

Scenario adaptive_solve(const Case& given, Method method) {
  return scenario(
      std::string("adaptive ") + kMethodNames[static_cast<int>(method)], given, [=](Setup& s) {
        const InitialValueProblem problem = s.problem(method);
        const int states = s.shape.states;
        const Tolerances tolerances{1e-5, 1e-5, 100'000};
        double* const reached = s.run.array(std::vector<double>(s.samples));
        solve_adaptive(s.context, s.model, problem, tolerances, s.output(states, kIntervals + 1),
                       s.run.array(std::vector<int>(s.samples)), reached, s.samples);
        s.want_gradients();
        const View gy = s.input(states, kIntervals + 1);
        solve_adaptive_backward(s.context, s.model, problem, tolerances, reached, gy,
                                s.output(states), s.samples);
      });
}

// The last two terms are out of range, which the kernel must ignore.
Scenario sensitivities(const Case& given) {
  return scenario("sensitivities", given, [](Setup& s) {
    const double outputs = s.shape.outputs, monomials = s.shape.monomials;
    s.model.choices.sensitivities = 1;
    s.model.choices.terms = 4;
    s.model.weights[kTerms] =
        s.run.reals({0, 0, outputs - 1, monomials - 1, outputs, 0, 0, monomials});
    const Shape shape = derive(s.model.choices);
    s.model.weights[kDerivatives] = s.run.random(shape.block_size[kDerivatives], -0.4, 0.4);
    const InitialValueProblem problem = s.problem(Method::classical_rk4);
    solve_fixed(s.context, s.model, problem, 2, s.output(shape.states, kIntervals + 1), s.samples);
  });
}

}  // namespace tk::test
