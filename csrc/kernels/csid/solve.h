// Updates one factor from its normal equations, at O(I F³).
//
// It minimises  Σ w (y - ŷ)² + Σ_f ridge_f ‖a_f - centre‖² + Σ_f smooth_f a_fᵀ TᵀT a_f  over the
// mode's columns a_f, by a Newton step H δ = g. Missing inputs add (p pᵀ) ⊗ G to H, where p is the
// levels' distribution. That is dense, so its upper bound diag(p) ⊗ G takes its place: the system
// stays banded, the objective still falls, and the fixed points are the same.
#pragma once

#include "banded.h"

namespace tk::csid {

// One team.
struct Solve {
  struct Args {
    void* factor;         // [I + 1, F], updated in place
    const void* moments;  // from Normal
    const Index*
        first_run;          // [I + 2]: the runs of level i are first_run[i] to first_run[i + 1] - 1
    const void* coupling;   // [F, F]: VᵀV
    const void* shares;     // [I]: p
    const void* stiffness;  // [I, 3]: entries (i, i), (i, i + 1) and (i, i + 2) of TᵀT
    const void* ridge;      // [F]
    const void* smooth;     // [F]
    const void* noise;      // [I, F] or null; L⁻ᵀ noise is added to the step, where H = L Lᵀ
    void* energy;           // [F]: each column's two penalties, after the update
    void* scratch;          // [scratch_size]
    double centre;
    int rank, levels;
    int band;  // how many levels away H couples
    bool interpolate;
    bool by_row;  // one row at a time, each seeing the new values of those before it
  };

  static TK_FN constexpr Index scratch_size(int rank, int levels, int band) {
    return (Index(levels) + 2) * rank * ((3 + band) * rank + 3);
  }

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const Mode<Real, Team> mode(team, args);
    for (int level = 0; level <= args.levels; ++level) mode.assemble(level);
    const int span = args.by_row ? 1 : args.levels;
    for (int first = 0; first < args.levels; first += span) mode.step(first, span);
    mode.summarise();
  }

 private:
  template <class Real, class Team>
  struct Mode {
    using System = Banded<Real, Team>;
    static constexpr int width = kWidth<Real>;
    Team& team;
    const Args& args;
    const int rank, levels;
    Real* const factor;
    Real* const grams;  // [I + 1, F, 2 F]: blocks (i, i) and (i, i + 1) of the data's Hessian
    Real* const sides;  // [I + 1, F]
    const bool missing;

    TK_FN Mode(Team& team, const Args& args)
        : team(team),
          args(args),
          rank(args.rank),
          levels(args.levels),
          factor(static_cast<Real*>(args.factor)),
          grams(static_cast<Real*>(args.scratch)),
          sides(grams + Index(levels + 1) * rank * 2 * rank),
          missing(args.first_run[levels + 1] > args.first_run[levels]) {}

    static TK_FN const Real* reals(const void* data) { return static_cast<const Real*>(data); }
    TK_FN Real* row(int level) const { return factor + Index(level) * rank; }
    TK_FN Real* gram(int level) const { return grams + Index(level) * rank * 2 * rank; }

    // The sum over a level's runs of the pack at `offset` in their moments.
    TK_FN Pack<Real> moment(int level, int offset) const {
      const Index size = moment_size(rank, args.interpolate);
      Pack<Real> sum{};
      for (Index run = args.first_run[level]; run < args.first_run[level + 1]; ++run)
        sum += load(reals(args.moments) + (run - args.first_run[0]) * size + offset);
      return sum;
    }

    TK_LANE_FN void assemble(int level) const {
      const int square = rank * rank;
      const bool below = args.interpolate && level > 0 && level < levels;
      Real* block = gram(level);
      share(team, rank, rank / width, [&](int j, int pack) TK_LAMBDA {
        const int r = pack * width, at = (2 + j) * rank + r;
        if (r + width <= j) return;
        const Pack<Real> coupling = load(reals(args.coupling) + j * rank + r), zero{};
        const Pack<Real> own = moment(level, at);
        store(block + j * 2 * rank + r,
              coupling * (below ? own + moment(level - 1, 2 * square + at) : own));
        store(block + j * 2 * rank + rank + r,
              args.interpolate ? coupling * moment(level, square + at) : zero);
      });
      share(team, rank / width, [&](Index pack) TK_LAMBDA {
        const int r = int(pack) * width;
        const Pack<Real> own = moment(level, r);
        store(sides + Index(level) * rank + r, below ? own + moment(level - 1, rank + r) : own);
      });
      team.sync();
      share(team, rank, [&](Index j) TK_LAMBDA {
        for (int r = 0; r < j / width * width; ++r) {
          block[j * 2 * rank + r] = block[r * 2 * rank + j];
          block[j * 2 * rank + rank + r] = block[r * 2 * rank + rank + j];
        }
      });
      team.sync();
    }

    // One pack of a symmetric block times a row of the factor.
    TK_FN Pack<Real> times(const Real* block, const Real* values, int r) const {
      Pack<Real> even{}, odd{};
      for (int j = 0; j < rank; j += 2) {
        even += values[j] * load(block + j * 2 * rank + r);
        odd += values[j + 1] * load(block + (j + 1) * 2 * rank + r);
      }
      return even + odd;
    }

    TK_FN Pack<Real> data_descent(int level, int r) const {
      Pack<Real> g = load(sides + Index(level) * rank + r) - times(gram(level), row(level), r);
      if (args.interpolate && level + 1 < levels) g -= times(gram(level) + rank, row(level + 1), r);
      if (args.interpolate && level > 0) g -= times(gram(level - 1) + rank, row(level - 1), r);
      if (missing)
        g += reals(args.shares)[level] *
             (load(sides + Index(levels) * rank + r) - times(gram(levels), row(levels), r));
      return g;
    }

    // The rows of TᵀT sum to zero, so it is applied to differences, which cancel less.
    TK_FN Pack<Real> penalty_gradient(int level, int r) const {
      const Real* stiffness = reals(args.stiffness);
      const Pack<Real> own = load(row(level) + r);
      Pack<Real> bend{};
      for (int away = 1; away <= 2; ++away) {
        if (level + away < levels)
          bend += stiffness[3 * level + away] * (load(row(level + away) + r) - own);
        if (level >= away)
          bend += stiffness[3 * (level - away) + away] * (load(row(level - away) + r) - own);
      }
      return load(reals(args.ridge) + r) * (own - Real(args.centre)) +
             load(reals(args.smooth) + r) * bend;
    }

    // Writes the columns of H that belong to `level` as those of the system's block `at`.
    TK_LANE_FN void fill(const System& system, int level, int at) const {
      const Real share_here = reals(args.shares)[level];
      share(team, rank, system.height() / width, [&](int j, int pack) TK_LAMBDA {
        const int r = pack * width;
        Pack<Real> entry = r < 2 * rank ? load(gram(level) + j * 2 * rank + r) : Pack<Real>{};
        if (missing && r < rank) entry += share_here * load(gram(levels) + j * 2 * rank + r);
        store(system.column(at, j) + r, entry);
      });
      team.sync();
      share(team, rank, [&](Index j) TK_LAMBDA {
        Real* diagonal = system.column(at, int(j)) + j;
        *diagonal += reals(args.ridge)[j];
        for (int away = 0; away <= system.band; ++away)
          diagonal[away * rank] += reals(args.smooth)[j] * reals(args.stiffness)[3 * level + away];
      });
      team.sync();
    }

    // Moves `count` rows, starting at `first`, to their joint minimum.
    TK_LANE_FN void step(int first, int count) const {
      Real* vector = sides + Index(levels + 1) * rank;
      Real* inverse = vector + Index(levels + 2) * rank;
      const System system{team, inverse + Index(levels) * rank, inverse, vector,
                          rank, args.by_row ? 0 : args.band};
      share(team, count + 2, rank / width, [&](int i, int pack) TK_LAMBDA {
        const int level = first + i, r = pack * width;
        store(vector + Index(i) * rank + r,
              i < count ? data_descent(level, r) - penalty_gradient(level, r) : Pack<Real>{});
      });
      for (int i = 0; i < count; ++i) {
        fill(system, first + i, i);
        system.eliminate(i);
      }
      if (args.noise) {
        const Real* noise = reals(args.noise) + Index(first) * rank;
        share(team, Index(count) * rank, [&](Index i) TK_LAMBDA { vector[i] += noise[i]; });
      }
      system.substitute_back(count);
      share(team, Index(count) * rank, [&](Index i) TK_LAMBDA { row(first)[i] += vector[i]; });
      team.sync();
    }

    // Writes the penalties and the average row.
    TK_LANE_FN void summarise() const {
      share(team, rank / width, [&](Index pack) TK_LAMBDA {
        const int r = int(pack) * width;
        Pack<Real> sum{};
        for (int level = 0; level < levels; ++level)
          sum += (load(row(level) + r) - Real(args.centre)) * penalty_gradient(level, r);
        store(static_cast<Real*>(args.energy) + r, sum);
      });
      share(team, rank, [&](Index f) TK_LAMBDA {
        double sum = 0;
        for (int level = 0; level < levels; ++level)
          sum += double(reals(args.shares)[level]) * row(level)[f];
        row(levels)[f] = Real(sum);
      });
      team.sync();
    }
  };
};

}  // namespace tk::csid
