// Checks at compile time that every method in tableau.h has the orders that it states.
//
// A rooted tree t stands for one term of the solution's Taylor series. Weights b have order p if
// Σ b[i] Φ[i](t) = 1 / γ(t) for each tree of up to p nodes. See chapter II.2 of Hairer, Nørsett and
// Wanner, "Solving Ordinary Differential Equations I".
#pragma once

#include "tableau.h"

namespace tk {

class OrderConditions {
 public:
  // Lists the trees of up to one node more than the stated order, to show that order fails too.
  constexpr explicit OrderConditions(const Tableau& tableau) {
    Tree& leaf = trees_[count_++];
    for (double& weight : leaf.weights) weight = 1;
    grafted(tableau, leaf);
    for (int nodes = 2; nodes <= tableau.order + 1; ++nodes)
      for (int trunk = 0, smaller = count_; trunk < smaller; ++trunk)
        for (int branch = trees_[trunk].last_branch; branch < smaller; ++branch)
          if (trees_[trunk].nodes + trees_[branch].nodes == nodes) add(tableau, trunk, branch);
  }

  // The order of y + h Σ b[i] k[i] as the solution at this fraction of the step.
  constexpr int order(const double* b, double fraction = 1) const {
    for (int t = 0; t < count_; ++t) {
      double sum = 0, exact = 1 / trees_[t].density;
      for (int i = 0; i < kMaxSlopes; ++i) sum += b[i] * trees_[t].weights[i];
      for (int node = 0; node < trees_[t].nodes; ++node) exact *= fraction;
      if (!near(sum, exact)) return trees_[t].nodes - 1;
    }
    return trees_[count_ - 1].nodes;
  }

  static constexpr bool near(double a, double b) { return a - b < 1e-12 && b - a < 1e-12; }

 private:
  struct Tree {
    int nodes = 1;
    int last_branch = 0;  // branches join the root in order, so that each tree is listed once
    double density = 1;   // γ
    double weights[kMaxSlopes] = {};    // Φ
    double as_branch[kMaxSlopes] = {};  // a Φ
  };

  static constexpr void grafted(const Tableau& tableau, Tree& tree) {
    for (int i = 0; i < kMaxSlopes; ++i)
      for (int j = 0; j < i; ++j) tree.as_branch[i] += tableau.a[i][j] * tree.weights[j];
  }

  constexpr void add(const Tableau& tableau, int trunk_index, int branch_index) {
    const Tree &trunk = trees_[trunk_index], &branch = trees_[branch_index];
    Tree& tree = trees_[count_++];
    tree.nodes = trunk.nodes + branch.nodes;
    tree.last_branch = branch_index;
    tree.density = trunk.density / trunk.nodes * tree.nodes * branch.density;
    for (int i = 0; i < kMaxSlopes; ++i) tree.weights[i] = trunk.weights[i] * branch.as_branch[i];
    grafted(tableau, tree);
  }

  Tree trees_[486] = {};  // those of up to nine nodes
  int count_ = 0;
};

constexpr bool has_stated_orders(const Tableau& tableau) {
  const OrderConditions conditions(tableau);
  const double* const b = tableau.a[tableau.stages];
  bool holds = conditions.order(b) == tableau.order;
  for (int i = 0; i < tableau.stages + tableau.adaptive() + tableau.dense_stages; ++i) {
    double sum = 0;
    for (int j = 0; j < i; ++j) sum += tableau.a[i][j];
    holds = holds && OrderConditions::near(sum, tableau.c[i]);
  }
  if (!tableau.adaptive()) return holds;

  double weights[kMaxSlopes] = {};
  for (int which = 0; which < 2 && tableau.error_orders[which]; ++which) {
    for (int i = 0; i < kMaxSlopes; ++i) weights[i] = b[i] - tableau.errors[which][i];
    holds = holds && conditions.order(weights) == tableau.error_orders[which];
  }
  // The dense output is exact at both ends, so this many points between them prove its order.
  for (int point = 1; point < tableau.dense_order; ++point) {
    const double fraction = static_cast<double>(point) / tableau.dense_order;
    for (int i = 0; i < kMaxSlopes; ++i) {
      weights[i] = 0;
      for (int p = tableau.dense_order - 1; p >= 0; --p)
        weights[i] = (weights[i] + tableau.dense[i][p]) * (p % 2 ? 1 - fraction : fraction);
    }
    holds = holds && conditions.order(weights, fraction) == tableau.dense_order;
  }
  return holds;
}

template <int kMethod = 0>
constexpr bool all_have_stated_orders() {
  if constexpr (kMethod < kMethods) {
    static_assert(has_stated_orders(tableau(kMethod)), "a method lacks an order that it states");
    return all_have_stated_orders<kMethod + 1>();
  }
  return true;
}

static_assert(all_have_stated_orders());

}  // namespace tk
