#include "scenarios.h"

namespace tk::test {

// Three pieces, one of them empty, with some states unread.
Scenario kalman_filter(Dtype dtype, int states, int columns) {
  const std::string name = "Kalman filter of " + std::to_string(states) + " states";
  return {name, dtype, [=](Run& run) {
            constexpr Index kLinks = 9, kPieces = 3;
            const Index cells = kLinks * states;
            const KalmanChain chain{run.random(cells * states, -0.3, 0.3),
                                    run.array(std::vector<Index>{0, 5, 5, kLinks}), kLinks, kPieces,
                                    states};
            void *const gains = run.output(cells * states), *const weights = run.output(cells);
            run.context.run_teams<KalmanGains>(
                {chain, run.random(kPieces * states, 0, 1), run.random(cells, 0.5, 1),
                 run.random(cells, -0.5, 1), run.output(cells * states), gains, weights});
            const Index size = cells * columns, teams = kPieces * KalmanPass::groups(columns);
            const void* const given = run.random(size, -1, 1);
            run.context.run_teams<KalmanInnovations>(
                {chain, gains, weights, given, run.output(size), run.output(size), columns}, teams);
            run.context.run_teams<KalmanMultipliers>(
                {chain, gains, weights, given, run.output(size), nullptr, columns}, teams);
          }};
}

}  // namespace tk::test
