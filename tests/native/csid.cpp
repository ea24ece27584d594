#include "../../csrc/engine/csid.h"

#include <cmath>

#include "scenarios.h"

namespace tk::test {
namespace {

// What tuckerops.ops.csid.Design arranges, for random positions with some inputs missing.
struct Design {
  static constexpr Index kLongestRun = 100;
  std::vector<csid::ModeLayout> modes{{4, 2, true, 0}, {3, 0, false, 0}, {1, 1, false, 0}};
  std::vector<Index> offsets, runs, first_run;
  std::vector<int> order;
  std::vector<double> position, visits, shares, stiffness;

  Design(Run& run, Index samples) {
    for (Index sample = 0; sample < samples; ++sample) {
      for (const csid::ModeLayout& mode : modes) {
        const double drawn = run.uniform(0, mode.levels + 0.3);
        const bool between = mode.interpolate && drawn < mode.levels - 1.01;
        position.push_back(between ? drawn : std::floor(drawn));
      }
    }
    for (size_t n = 0; n < modes.size(); ++n) arrange(n, samples);
    first_run.push_back(runs.size());
    runs.push_back(order.size());
  }

  void arrange(size_t n, Index samples) {
    const size_t count = modes.size(), earlier_runs = runs.size();
    const int levels = modes[n].levels;
    offsets.push_back(first_run.size());
    for (int level = 0; level <= levels; ++level) {
      first_run.push_back(runs.size());
      shares.push_back(level < levels ? 1.0 / levels : 0);
      stiffness.insert(stiffness.end(), {2, modes[n].band && level + 1 < levels ? -1.0 : 0, 0});
      for (int sample = 0, found = 0; sample < samples; ++sample) {
        const double* own = &position[sample * count];
        if (static_cast<int>(own[n]) != level) continue;
        if (found++ % kLongestRun == 0) runs.push_back(order.size());
        order.push_back(sample);
        visits.insert(visits.end(), {own[n], own[(n + count - 1) % count]});
      }
    }
    modes[n].runs = runs.size() - earlier_runs;
  }
};

std::string named(const std::string& operation, Index samples, int rank) {
  return operation + " of rank " + std::to_string(rank) + ", " + std::to_string(samples) +
         " samples";
}

}  // namespace

// Some indices lie outside the table, and the kernels must clamp them.
Scenario csid_products(Dtype dtype, Index samples, int rank) {
  return {named("CSID products", samples, rank), dtype, [=](Run& run) {
            constexpr int kRows = 7, kModes = 3;
            std::vector<Index> index(samples * kModes);
            for (Index& row : index) row = static_cast<Index>(run.uniform(-2, kRows + 2));
            const csid::Gather gather{run.random(kRows * rank, 0.5, 1.5),
                                      run.array(index),
                                      run.random(samples * kModes, 0, 1),
                                      samples,
                                      kRows,
                                      kModes,
                                      rank};
            csid::products(run.context, gather, run.output(samples * rank));
            const void* const given = run.random(samples * rank, -1, 1);
            csid::products_backward(run.context, gather, given, run.output(kRows * rank),
                                    run.output(samples * kModes));
          }};
}

Scenario csid_sweep(Dtype dtype, Index samples, int rank, bool by_row) {
  return {named("CSID sweep", samples, rank), dtype, [=](Run& run) {
            const Design design(run, samples);
            const int modes = design.modes.size(), size = design.shares.size() * rank;
            const csid::Sweep sweep{
                .modes = design.modes,
                .table = run.watch(run.random(size, 0.8, 1.2), size),
                .product = run.output(samples * rank),
                .energy = run.output(modes * rank),
                .offsets = run.array(design.offsets),
                .runs = run.array(design.runs),
                .first_run = run.array(design.first_run),
                .order = run.array(design.order),
                .position = run.reals(design.position),
                .visits = run.reals(design.visits),
                .shares = run.reals(design.shares),
                .stiffness = run.reals(design.stiffness),
                .weight = run.random(samples, 0, 1.0 / samples),
                .target = run.random(samples, 0, 2),
                .output = run.reals(std::vector<double>(rank, 0.125)),
                .coupling = run.reals(std::vector<double>(rank * rank, 0.125 * 0.125)),
                .ridge = run.random(modes * rank, 0.5, 1),
                .smooth = run.random(modes * rank, 0.1, 0.2),
                .noise = by_row ? nullptr : run.random(size, -0.1, 0.1),
                .samples = samples,
                .rank = rank,
                .outputs = 1,
                .centre = 1,
                .by_row = by_row};
            csid::refresh(run.context, {sweep.table, sweep.offsets, sweep.position, sweep.product,
                                        samples, rank, modes});
            csid::sweep(run.context, sweep);
          }};
}

}  // namespace tk::test
