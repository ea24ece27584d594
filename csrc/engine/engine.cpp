#include "engine.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "limits.h"

namespace tk {
namespace {

// An adaptive solve's length is not known beforehand; this only guides threads and plans.
constexpr double kTypicalSlopes = 300;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
// Recomputing the forward pass, then a product each for the weights' and the input's gradient.
constexpr double kBackwardPasses = 3;
// An adaptive solve's derivative may need this many steps more than the solve was allowed.
constexpr Index kSpareSteps = 200'000;

// One lane kernel's launch, with an expansion or a folding around it if the planner says so.
template <class Kernel>
class Job {
 public:
  Job(const Context& context, const BoundModel& model, const View& gx, Index samples,
      double evaluations)
      : context_(context), model_(model) {
    Choices choices = model.choices;
    for (int block = 0; block < kBlocks; ++block)
      choices.wanted |= model.gradients[block] ? 1 << block : 0;
    if (gx.data) choices.wanted |= kWantsInput;
    shape_ = derive(choices);
    launch.kernel = KernelId<Kernel>::value;
    launch.dtype = context.dtype;
    launch.shape = &shape_;
    launch.args_bytes = sizeof(typename Kernel::Args);
    launch.samples = samples;
    launch.model_cost = model_cost(shape_);
    launch.evaluations = evaluations;
    launch.kept = model.kept;
    std::copy_n(model.weights, kBlocks, launch.weights);
    std::copy_n(model.gradients, kBlocks, launch.gradients);
  }

  // `factors` multiply the outputs in the sums over the batch.
  void choose_plan(const View& x, const View& factors = {}) {
    choose_plan(model_.plan, {x, launch.samples, shape_.wanted != 0, factors, {}, 0, 0});
  }

  void choose_plan(const InitialValueProblem& problem, double tolerance = 0) {
    // The starts say nothing of sampled inputs, so they cannot choose the expansion's scale.
    require(
        shape_.sampled_inputs == 0 || model_.plan != Plan::kExpand || shape_.kind == kPolynomial,
        "the expand plan cannot serve a solve with sampled inputs");
    const Use use{problem.y0,    launch.samples,    shape_.wanted != 0, View{},
                  problem.times, problem.intervals, tolerance};
    choose_plan(shape_.sampled_inputs == 0 ? model_.plan : Plan::kContract, use);
  }

  // The fewest levels of checkpoints that reverse `steps` steps within the device's budget.
  // A kernel that lists its steps' sizes gets half as much again for that.
  Checkpoints reserve_tape(const StateRows& state, Index steps, bool lists_sizes = false) {
    constexpr Index kLeastSlots = 64;  // above level 0, enough for kMaxSteps
    const Index bytes = context_.backend.costs(context_.host, launch).tape_bytes;
    const Index budget = bytes / byte_size(context_.dtype), most = budget / state.to_reverse;
    const Index recent = std::max<Index>(2, steps <= most ? steps : most / 2);
    const Index slots = std::max(kLeastSlots, budget / 2 / state.to_advance);
    Checkpoints tape{static_cast<unsigned>(recent), 1, 1,
                     lists_sizes ? std::min(steps, budget / 2) : 0};
    const Index blocks = (steps + recent - 1) / recent;
    while (std::pow(tape.radix, tape.levels - 1) < static_cast<double>(blocks))
      tape.radix = static_cast<unsigned>(std::min(blocks, slots / tape.levels++));
    launch.tape_rows = tape.rows(state) + tape.spare_rows;
    return tape;
  }

  // How many of these steps one launch may take, if each is this many passes through the stages.
  Index leg_length(Index steps, double passes) {
    const Index most = context_.backend.rounds_per_launch(context_.host, launch);
    if (most == 0 || launch.samples == 0) return steps;
    const Index length =
        std::min(steps, 1 + static_cast<Index>(static_cast<double>(most) / passes));
    launch.evaluations = static_cast<double>(length * shape_.tableau.stages) * passes;
    return length;
  }

  void want_input_gradient() { shape_.wanted |= kWantsInput; }

  // Adds to the gradients that an earlier run left.
  void run_again(const typename Kernel::Args& args) {
    const Shape own = derive(model_.choices);
    Buffer earlier[kBlocks];
    for (int block = 0; block < kBlocks; ++block) {
      if (!model_.gradients[block]) continue;
      earlier[block] = context_.reals(own.block_size[block]);
      context_.run_teams<Copy>(
          {earlier[block].get(), model_.gradients[block], own.block_size[block]});
    }
    run(args);
    for (int block = 0; block < kBlocks; ++block)
      if (earlier[block])
        context_.run_teams<Copy>(
            {model_.gradients[block], earlier[block].get(), own.block_size[block], /*adds=*/true});
  }

  void run(const typename Kernel::Args& args) {
    launch.args = &args;
    context_.backend.run(context_.host, launch);
    if (expander_ && launch.gradients[kCoefficients])
      expander_->pull_back(launch.gradients[kCoefficients], model_.gradients, /*adds=*/true);
    if (folder_) folder_->pull_back();
  }

  LaneLaunch launch{};

 private:
  void choose_plan(Plan plan, const Use& use) {
    const bool folds = should_fold(context_, launch);
    if (folds) launch.model_cost = model_cost(folded_shape(shape_));
    if (const auto program = choose_expansion(context_, plan, launch)) {
      expand(*program, use);
    } else if (folds) {
      folder_.emplace(context_, launch);
      shape_ = folded_shape(shape_);
    }
  }

  void expand(const Program& program, const Use& use) {
    shape_ = expanded_shape(shape_);
    const Index* const sizes = shape_.block_size;
    expansion_ = context_.reals(
        std::accumulate(sizes + kCoefficients, sizes + kBlocks, sizes[kCoefficients]));
    void *blocks[kBlocks] = {}, *next = expansion_.get();
    for (int block = kCoefficients; block < kBlocks; ++block) {
      launch.weights[block] = blocks[block] = next;
      next = context_.advanced(next, sizes[block]);
    }
    if (shape_.wanted & 1 << kCoefficients) launch.gradients[kCoefficients] = next;
    launch.model_cost = model_cost(shape_);
    expander_.emplace(context_, program, model_.weights, &model_.choices);
    expander_->expand(blocks, use);
  }

  const Context& context_;
  const BoundModel& model_;
  Shape shape_;
  Buffer expansion_;
  std::optional<Expander> expander_;
  std::optional<Folder> folder_;
};

double slopes_of(const BoundModel& model, const InitialValueProblem& problem, Index substeps) {
  return static_cast<double>(problem.intervals * substeps) *
         tableau_sizes(model.choices.method).stages;
}

// Rows of a solver's state for each sample, which one leg leaves for another.
struct Handover {
  Buffer memory;
  View view;

  Handover(const Context& context, Index rows, Index samples, Index parts = 1)
      : memory(context.reals(parts * rows * samples)),
        view{memory.get(), rows * samples, 1, samples} {}
};

// Waits for a leg to end, if the caller allows that, so that Ctrl-C can stop the next.
bool stopped_after(const Context& context, const View& left) {
  char byte;
  if (context.may_wait()) context.backend.read(context.host, &byte, left.data, 1);
  return context.host.interrupted();
}

std::vector<int> read_statuses(const Context& context, const void* statuses, Index samples) {
  std::vector<int> read(samples);
  context.backend.read(context.host, read.data(), statuses, samples * Index{sizeof(int)});
  return read;
}

View from_sample(const View& view, Index first, Index item_bytes) {
  View moved = view;
  if (view.data) moved.data = static_cast<char*>(view.data) + first * view.sample * item_bytes;
  return moved;
}

// Narrows the set to one batch, and returns the index of that batch's first sample.
template <class Set>
Index take_batch(const Context& context, Set& set, Index batch, Index size) {
  size = std::min(size, set.count);
  const Index first = batch % ((set.count + size - 1) / size) * size;
  for (View* view : {&set.targets, &set.scale})
    *view = from_sample(*view, first, byte_size(context.dtype));
  set.count = std::min(size, set.count - first);
  return first;
}

Samples minibatch(const Context& context, Samples set, Index batch, Index size) {
  const Index first = take_batch(context, set, batch, size);
  set.x = from_sample(set.x, first, byte_size(context.dtype));
  return set;
}

Windows minibatch(const Context& context, Windows set, Index batch, Index size) {
  const Index first = take_batch(context, set, batch, size);
  for (View* view : {&set.problem.y0, &set.problem.inputs})
    *view = from_sample(*view, first, byte_size(context.dtype));
  set.problem.times = from_sample(set.problem.times, first, sizeof(double));
  return set;
}

Quadratic minibatch(const Context&, const Quadratic& form, Index, Index) { return form; }

void loss_on(const Context& context, const BoundModel& model, const Samples& set, void* loss) {
  const double factor = 1.0 / static_cast<double>(set.count * model.choices.outputs);
  sample_loss(context, model, set.x, {set.targets, set.scale, factor}, {}, set.count, loss);
}

void loss_on(const Context& context, const BoundModel& model, const Windows& set, void* loss) {
  const Index steps = set.problem.intervals;
  const Targets targets{set.targets, set.scale,
                        1.0 / static_cast<double>(set.count * steps * model.choices.outputs)};
  Job<WindowLoss> job(context, model, {}, set.count,
                      (1 + kBackwardPasses) * slopes_of(model, set.problem, set.substeps));
  job.launch.loss = loss;
  job.choose_plan(set.problem);
  job.run({set.problem, set.substeps,
           job.reserve_tape({model.choices.outputs, model.choices.outputs}, steps * set.substeps),
           targets});
}

void loss_on(const Context& context, const BoundModel& model, const Quadratic& form, void* loss) {
  const Shape shape = derive(model.choices);
  const int monomials = monomial_count(shape.inputs, shape.degree);
  const Index size = Index{padded_columns(shape.outputs)} * monomials;
  const Buffer memory = context.reals(4 * size);
  const auto run = [&](const void* coefficients, void* gradient) {
    context.run_teams<QuadraticLoss>(
        {form, coefficients, shape.outputs, monomials, memory.get(), gradient, loss});
  };
  if (shape.kind == kPolynomial)
    return run(model.weights[kCoefficients], model.gradients[kCoefficients]);
  void* const coefficients = context.advanced(memory.get(), 2 * size);
  void* const gradient = context.advanced(memory.get(), 3 * size);
  Expander expander(context, required_program(shape), model.weights, &model.choices);
  expander.expand(coefficients);
  run(coefficients, gradient);
  expander.pull_back(gradient, model.gradients, /*adds=*/false);
}

}  // namespace

void evaluate(const Context& context, const BoundModel& model, const View& x, const View& y,
              Index samples) {
  Job<Evaluate> job(context, model, {}, samples, 1);
  job.choose_plan(x);
  job.run({x, y});
}

void evaluate_backward(const Context& context, const BoundModel& model, const View& x,
                       const View& gy, const View& gx, Index samples) {
  Job<EvaluateBackward> job(context, model, gx, samples, kBackwardPasses);
  job.choose_plan(x, gy);
  job.run({x, gy, gx});
}

void solve_fixed(const Context& context, const BoundModel& model,
                 const InitialValueProblem& problem, Index substeps, const View& y, Index samples) {
  Job<FixedSolve> job(context, model, {}, samples, slopes_of(model, problem, substeps));
  job.choose_plan(problem);
  const Index steps = problem.intervals * substeps, length = job.leg_length(steps, 1);
  FixedSolve::Args args{problem, substeps, {0, length}, y, {}};
  Buffer start;
  while (args.leg.last < steps) {
    const Handover end(context, job.launch.shape->states, samples);
    args.end = end.view;
    job.run(args);
    if (stopped_after(context, end.view)) return;
    start = end.memory;
    args.problem.y0 = std::exchange(args.end, {});
    args.leg = {args.leg.last, std::min(steps, args.leg.last + length)};
  }
  job.run(args);
}

void solve_fixed_backward(const Context& context, const BoundModel& model,
                          const InitialValueProblem& problem, Index substeps, const View& gy,
                          const View& gy0, Index samples) {
  const int states = model.choices.outputs;
  const Index steps = problem.intervals * substeps;
  const double slopes = slopes_of(model, problem, substeps);
  Job<FixedBackward> job(context, model, gy0, samples, (1 + kBackwardPasses) * slopes);
  job.choose_plan(problem);
  const Index length = job.leg_length(steps, 2 + kBackwardPasses);
  FixedBackward::Args args{
      problem, substeps, {0, steps}, job.reserve_tape({states, states}, length), gy, {}, gy0};
  if (length == steps) return job.run(args);

  // A solve finds where each leg starts, and the legs are then reversed from the last.
  BoundModel constant = model;
  std::fill_n(constant.gradients, kBlocks, nullptr);
  Job<FixedSolve> solve(context, constant, {}, samples, slopes);
  solve.choose_plan(problem);
  solve.leg_length(length, 1);
  std::vector<Handover> ends;
  for (; args.leg.first + length < steps; args.leg.first += length) {
    const View end = ends.emplace_back(context, states, samples).view;
    solve.run({args.problem, substeps, {args.leg.first, args.leg.first + length}, {}, end});
    if (stopped_after(context, end)) return;
    args.problem.y0 = end;
  }
  const Handover carried(context, states, samples);
  job.want_input_gradient();
  args.gy0 = carried.view;
  job.run(args);
  for (args.gend = carried.view; args.leg.first > 0; job.run_again(args)) {
    if (stopped_after(context, carried.view)) return;
    ends.pop_back();
    args.leg = {args.leg.first - length, args.leg.first};
    args.problem.y0 = ends.empty() ? problem.y0 : ends.back().view;
    if (ends.empty() && gy0.data) args.gy0 = gy0;
  }
}

void solve_adaptive(const Context& context, const BoundModel& model,
                    const InitialValueProblem& problem, const Tolerances& tolerances, const View& y,
                    int* status, double* reached, Index samples) {
  Job<AdaptiveSolve> job(context, model, {}, samples, kTypicalSlopes);
  job.choose_plan(problem, tolerances.relative);
  // Only by waiting can the host learn whether another leg is needed.
  const Index most = tolerances.max_steps,
              length = context.may_wait() ? job.leg_length(most, 1) : most;
  AdaptiveSolve::Args args{problem, tolerances, {0, length}, {}, y, status, reached, kNotANumber};
  if (length == most) return job.run(args);

  const Handover resume(context, adaptive_rows(model.choices.outputs), samples);
  args.resume = resume.view;
  for (; !context.host.interrupted(); args.rounds = {args.rounds.last, args.rounds.last + length}) {
    job.run(args);
    if (std::ranges::count(read_statuses(context, status, samples), kRunning) == 0) return;
  }
}

void solve_adaptive_backward(const Context& context, const BoundModel& model,
                             const InitialValueProblem& problem, Tolerances tolerances,
                             const double* reached, const View& gy, const View& gy0,
                             Index samples) {
  constexpr double kPasses = 3 + kBackwardPasses;
  Job<AdaptiveBackward> job(context, model, gy0, samples, kPasses * kTypicalSlopes);
  job.choose_plan(problem, tolerances.relative);
  const bool waits = context.may_wait() && samples > 0;
  const Index most = tolerances.max_steps += kSpareSteps,
              length = waits ? job.leg_length(most, kPasses) : most;
  const StateRows rows = adjoint_rows(*job.launch.shape);
  const Buffer status = context.host.allocate(samples * Index{sizeof(int)});
  AdaptiveBackward::Args args{
      problem,    tolerances, {0, length}, false,
      {},         {},         {},          job.reserve_tape(rows, length + 1, true),
      reached,    gy,         gy0,         static_cast<int*>(status.get()),
      kNotANumber};
  std::vector<Handover> ends;
  const auto next_end = [&] { return ends.emplace_back(context, rows.to_advance, samples).view; };
  if (length < most) args.end = next_end();
  job.run(args);
  if (!waits || context.host.interrupted()) return;

  std::vector<int> statuses = read_statuses(context, status.get(), samples);
  std::optional<Handover> carried;
  while (std::ranges::count(statuses, kRunning) > 0) {
    if (context.host.interrupted()) return;
    if (!carried) args.carried = carried.emplace(context, model.choices.outputs, samples, 2).view;
    args.rounds = {args.rounds.last, args.rounds.last + length};
    args.start = std::exchange(args.end, next_end());
    job.run_again(args);
    statuses = read_statuses(context, status.get(), samples);
  }
  for (args.returning = true; args.rounds.first > 0; job.run_again(args)) {
    if (stopped_after(context, args.carried)) return;
    ends.pop_back();
    args.rounds = {args.rounds.first - length, args.rounds.first};
    args.end = std::exchange(args.start, ends.size() > 1 ? ends.end()[-2].view : View{});
  }
  const auto failed = std::ranges::find_if(statuses, std::identity{});
  if (failed == statuses.end()) return;
  throw std::runtime_error(
      "the gradient of trajectory " + std::to_string(failed - statuses.begin()) +
      (*failed == kBlewUp ? " overflows, although the solution does not"
                          : " needs too many steps, because of a fast mode that the solution does "
                            "not show: raise options={\"max_num_steps\": ...}"));
}

void sample_loss(const Context& context, const BoundModel& model, const View& x,
                 const Targets& targets, const View& gx, Index samples, void* loss) {
  Job<SampleLoss> job(context, model, gx, samples, kBackwardPasses);
  job.launch.loss = loss;
  job.choose_plan(x, targets.scale);
  job.run({x, gx, targets});
}

void loss_and_gradient(const Context& context, const BoundModel& model, const TrainingSet& set,
                       void* loss) {
  std::visit([&](const auto& data) { loss_on(context, model, data, loss); }, set);
}

void adam_steps(const Context& context, const BoundModel& model, const TrainingSet& set,
                AdamRun run) {
  AdamUpdate::Args& update = run.update;
  update.per_team = context.backend.items_per_team(update.size);
  const Index teams = (update.size + update.per_team - 1) / update.per_team;
  // Teams cannot wait for each other, so several read one copy of the scalars and write another.
  double* const home = update.scalars;
  const Buffer spare = teams > 1 ? context.doubles(AdamUpdate::kScalars) : nullptr;
  update.next_scalars = spare ? static_cast<double*>(spare.get()) : home;
  for (Index step = 0; step < run.steps && !context.host.interrupted(); ++step) {
    const auto differentiate = [&](const auto& data) {
      loss_on(context, model, minibatch(context, data, run.first_batch + step, run.batch_size),
              const_cast<void*>(update.loss));
    };
    std::visit(differentiate, set);
    // An interrupted loss is only a part of the sum, and must not pass for the best.
    if (context.host.interrupted()) return;
    context.run_teams<AdamUpdate>(update, teams);
    std::swap(update.scalars, update.next_scalars);
    if (step + 1 == run.steps) break;
    update.loss = context.advanced(update.loss, 1);
    ++update.rate;
  }
  if (update.scalars == home || context.host.interrupted()) return;
  // An update of no weights and with no decay only brings the scalars home.
  update.size = 0;
  update.beta1 = update.beta2 = 1;
  context.run_teams<AdamUpdate>(update);
}

}  // namespace tk
