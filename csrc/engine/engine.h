// The operations, on raw memory and for any back end. Callers have checked the arrays' sizes.
#pragma once

#include <variant>

#include "planner.h"

namespace tk {

// A model with its weights, and the gradients that are asked for (the others are null).
struct BoundModel {
  Choices choices;
  Plan plan;
  const void* weights[kBlocks];
  void* gradients[kBlocks];
  void* kept = nullptr;  // see LaneLaunch
};

// The kinds of training data: inputs, or the starts of solves, and what should come of them. A
// Quadratic stands for a whole set of samples.
struct Samples {
  View x, targets, scale;
  Index count;
};

struct Windows {
  InitialValueProblem problem;
  Index substeps;
  View targets, scale;  // step 0 is the first time after the start
  Index count;
};

using TrainingSet = std::variant<Samples, Windows, Quadratic>;

struct AdamRun {
  AdamUpdate::Args update;  // with the first step's rate and loss; later ones follow in memory
  Index steps;
  Index batch_size,
      first_batch;  // consecutive samples, round and round; a Quadratic has no batches
};

// gx or gy0 is written if its data is not null.
void evaluate(const Context&, const BoundModel&, const View& x, const View& y, Index samples);
void evaluate_backward(const Context&, const BoundModel&, const View& x, const View& gy,
                       const View& gx, Index samples);

void solve_fixed(const Context&, const BoundModel&, const InitialValueProblem&, Index substeps,
                 const View& y, Index samples);
void solve_fixed_backward(const Context&, const BoundModel&, const InitialValueProblem&,
                          Index substeps, const View& gy, const View& gy0, Index samples);

void solve_adaptive(const Context&, const BoundModel&, const InitialValueProblem&,
                    const Tolerances&, const View& y, int* status, double* reached, Index samples);
void solve_adaptive_backward(const Context&, const BoundModel&, const InitialValueProblem&,
                             Tolerances, const double* reached, const View& gy, const View& gy0,
                             Index samples);

// The targets' squared error and its gradients, in one pass over the samples.
void sample_loss(const Context&, const BoundModel&, const View& x, const Targets&, const View& gx,
                 Index samples, void* loss);
// The mean of (scale · error)², and its gradient.
void loss_and_gradient(const Context&, const BoundModel&, const TrainingSet&, void* loss);
// The model's weights and gradients must lie in the run's vectors and gradient.
void adam_steps(const Context&, const BoundModel&, const TrainingSet&, AdamRun);

}  // namespace tk
