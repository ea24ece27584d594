#include "engine.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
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

  void choose_plan(const Problem& problem, double tolerance = 0) {
    // The starts say nothing of sampled inputs, so they cannot choose the expansion's scale.
    require(shape_.drives == 0 || model_.plan != Plan::kExpand || shape_.kind == kPolynomial,
            "the expand plan cannot serve a solve with sampled inputs");
    const Use use{problem.y0,    launch.samples,    shape_.wanted != 0, View{},
                  problem.times, problem.intervals, tolerance};
    choose_plan(shape_.drives == 0 ? model_.plan : Plan::kContract, use);
  }

  // The fewest levels of checkpoints that reverse `steps` steps within the device's budget.
  // A kernel that lists its steps' sizes gets twice the budget, and lists them in a quarter of
  // that.
  Checkpoints reserve_tape(Index state_rows, Index steps, bool lists_sizes = false) {
    constexpr Index kLeastSlots = 64;  // enough for kMaxSteps
    const Index budget = context_.backend.costs(context_.host, context_.dtype).tape_bytes;
    const Index rows = budget / byte_size(context_.dtype), spare = lists_sizes ? rows / 2 : 0;
    const Index slots = std::max(kLeastSlots, (rows + spare) / state_rows);
    int levels = 1;
    while (std::pow(slots / levels, levels) < static_cast<double>(steps)) ++levels;
    const Index radix = std::max<Index>(2, std::min(steps, slots / levels));
    const Checkpoints tape{static_cast<int>(radix), levels, spare};
    launch.tape_rows = tape.rows(state_rows) + spare;
    return tape;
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
    expander_.emplace(context_, program, model_.weights);
    expander_->expand(blocks, use);
  }

  const Context& context_;
  const BoundModel& model_;
  Shape shape_;
  Buffer expansion_;
  std::optional<Expander> expander_;
  std::optional<Folder> folder_;
};

double slopes_of(const BoundModel& model, const Problem& problem, Index substeps) {
  return static_cast<double>(problem.intervals * substeps) * tableau(model.choices.method).stages;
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
  job.run({set.problem, set.substeps, job.reserve_tape(model.choices.outputs, steps * set.substeps),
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
  Expander expander(context, required_program(shape), model.weights);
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

void solve_fixed(const Context& context, const BoundModel& model, const Problem& problem,
                 Index substeps, const View& y, Index samples) {
  Job<FixedSolve> job(context, model, {}, samples, slopes_of(model, problem, substeps));
  job.choose_plan(problem);
  job.run({problem, substeps, y});
}

void solve_fixed_backward(const Context& context, const BoundModel& model, const Problem& problem,
                          Index substeps, const View& gy, const View& gy0, Index samples) {
  Job<FixedBackward> job(context, model, gy0, samples,
                         (1 + kBackwardPasses) * slopes_of(model, problem, substeps));
  job.choose_plan(problem);
  job.run({problem, substeps, job.reserve_tape(model.choices.outputs, problem.intervals * substeps),
           gy, gy0});
}

void solve_adaptive(const Context& context, const BoundModel& model, const Problem& problem,
                    const Tolerances& tolerances, const View& y, int* status, double* reached,
                    Index samples) {
  Job<AdaptiveSolve> job(context, model, {}, samples, kTypicalSlopes);
  job.choose_plan(problem, tolerances.relative);
  AdaptiveSolve::Args args{problem, tolerances, 0,       tolerances.max_steps, {},
                           y,       status,     reached, kNotANumber};
  const Index rounds =
      context.may_wait() ? context.backend.rounds_per_launch(context.host, job.launch) : 0;
  if (rounds == 0 || samples == 0) return job.run(args);

  const Buffer resume = context.reals(samples * adaptive_rows(model.choices.outputs));
  args.resume = {resume.get(), 0, 1, samples};
  std::vector<int> statuses(samples);
  do {
    args.last_round = args.first_round + rounds;
    job.run(args);
    args.first_round = args.last_round;
    context.backend.read(context.host, statuses.data(), status, samples * Index{sizeof(int)});
  } while (std::count(statuses.begin(), statuses.end(), kRunning) > 0 &&
           !context.host.interrupted());
}

void solve_adaptive_backward(const Context& context, const BoundModel& model,
                             const Problem& problem, Tolerances tolerances, const double* reached,
                             const View& gy, const View& gy0, Index samples) {
  Job<AdaptiveBackward> job(context, model, gy0, samples, (3 + kBackwardPasses) * kTypicalSlopes);
  job.choose_plan(problem, tolerances.relative);
  tolerances.max_steps += kSpareSteps;
  const Buffer status = context.host.allocate(samples * Index{sizeof(int)});
  job.run({problem, tolerances,
           job.reserve_tape(adjoint_rows(*job.launch.shape), tolerances.max_steps + 1, true),
           reached, gy, gy0, static_cast<int*>(status.get()), kNotANumber});
  if (!context.may_wait() || samples == 0 || context.host.interrupted()) return;
  std::vector<int> statuses(samples);
  context.backend.read(context.host, statuses.data(), status.get(), samples * Index{sizeof(int)});
  const auto failed = std::find_if(statuses.begin(), statuses.end(), std::identity{});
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
