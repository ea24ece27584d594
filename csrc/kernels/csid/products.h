// The CSID model: gather a row of each factor and multiply them, P[m, f] = Π_n a_n(m)[f].
//
// a_n(m) = (1 - t) table[i] + t table[i + 1], with i = index[m, n] and t = fraction[m, n]. The
// running product is a double, so float32 factors have 600 decades to wander in on the way.
#pragma once

#include "../team.h"

namespace tk::csid {

struct Gather {
  const void* table;     // [rows, F]
  const Index* index;    // [M, modes]; clamped to the table
  const void* fraction;  // [M, modes]
  Index samples, rows;
  int modes, rank;

  // Where a sample's two rows start in the table, and the weight of the second.
  template <class Real>
  struct Pair {
    Index lower, upper;
    Real t;
  };

  template <class Real>
  TK_FN Pair<Real> pair(Index sample, int mode) const {
    const Index at = sample * modes + mode, row = greater<Index>(0, lesser(index[at], rows - 1));
    return {row * rank, lesser(row + 1, rows - 1) * rank, static_cast<const Real*>(fraction)[at]};
  }

  template <class Real>
  TK_FN Real entry(const Pair<Real>& at, Index f) const {
    const Real* values = static_cast<const Real*>(table);
    return (1 - at.t) * values[at.lower + f] + at.t * values[at.upper + f];
  }
};

// A team has a tile of the result. Teams that share columns are neighbours, and so share a cache.
struct Products {
  struct Args {
    Gather gather;
    void* product;  // [M, F]
  };

  static constexpr int kRows = 32, kColumns = 64;

  static TK_FN constexpr Index row_tiles(Index samples) { return (samples + kRows - 1) / kRows; }
  static TK_FN constexpr Index teams(Index samples, int rank) {
    return row_tiles(samples) * ((rank + kColumns - 1) / kColumns);
  }

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const Gather gather = args.gather;
    const Index top = team.index() % row_tiles(gather.samples) * kRows;
    const Index left = team.index() / row_tiles(gather.samples) * kColumns;
    const int rows = int(lesser<Index>(kRows, gather.samples - top));
    const int columns = int(lesser<Index>(kColumns, gather.rank - left));
    // A team of one takes a row at a time, which vectorises; a block's threads take an entry each.
    const int span = team.size() == 1 ? columns : 1;
    share(team, rows, columns / span, [&](int row, int column) TK_LAMBDA {
      double product[kColumns];
      for (int f = 0; f < span; ++f) product[f] = 1;
      for (int mode = 0; mode < gather.modes; ++mode) {
        const auto at = gather.pair<Real>(top + row, mode);
        for (int f = 0; f < span; ++f) product[f] *= gather.entry(at, left + column + f);
      }
      Real* result = static_cast<Real*>(args.product) + (top + row) * gather.rank + left + column;
      for (int f = 0; f < span; ++f) result[f] = Real(product[f]);
    });
  }
};

// A team has a share of the samples and its own copy of the table's gradient. A member always has
// the same columns, so no two write to one place. Nothing is divided: a zero entry is no trouble.
struct ProductsBackward {
  struct Args {
    Gather gather;
    const void* product_gradient;  // [M, F]
    double* partials;              // [teams, rows, F]
    void* fraction_gradient;       // [M, modes]
    double* scratch;               // [teams, modes + 1, F]
  };

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const Gather& gather = args.gather;
    double* partial = args.partials + team.index() * gather.rows * gather.rank;
    double* scratch = args.scratch + team.index() * (gather.modes + 1) * gather.rank;
    share(team, gather.rows * gather.rank, [&](Index i) TK_LAMBDA { partial[i] = 0; });
    const Index end = gather.samples * (team.index() + 1) / team.count();
    for (Index sample = gather.samples * team.index() / team.count(); sample < end; ++sample) {
      team.sync();
      add_sample<Real>(team, args, sample, partial, scratch);
      team.sync();
      share(team, gather.modes, [&](Index mode) TK_LAMBDA {
        double sum = 0;
        for (int f = 0; f < gather.rank; ++f) sum += scratch[mode * gather.rank + f];
        static_cast<Real*>(args.fraction_gradient)[sample * gather.modes + mode] = Real(sum);
      });
    }
  }

 private:
  // Row n of `scratch` is first the gradient times the modes before n, and in the end each column's
  // part in the gradient of fraction n. Its last row is the product of the modes after n.
  template <class Real, class Team>
  static TK_LANE_FN void add_sample(Team& team, const Args& args, Index sample, double* partial,
                                    double* scratch) {
    const Gather gather = args.gather;
    const Index rank = gather.rank;
    const Real* table = static_cast<const Real*>(gather.table);
    double* after = scratch + gather.modes * rank;
    share(team, rank, [&](Index f) TK_LAMBDA {
      scratch[f] = static_cast<const Real*>(args.product_gradient)[sample * rank + f];
      after[f] = 1;
    });
    for (int mode = 0; mode + 1 < gather.modes; ++mode) {
      const auto at = gather.pair<Real>(sample, mode);
      double* before = scratch + mode * rank;
      share(team, rank,
            [&](Index f) TK_LAMBDA { before[rank + f] = before[f] * gather.entry(at, f); });
    }
    for (int mode = gather.modes - 1; mode >= 0; --mode) {
      const auto at = gather.pair<Real>(sample, mode);
      double* others = scratch + mode * rank;
      share(team, rank, [&](Index f) TK_LAMBDA {
        others[f] *= after[f];
        after[f] *= gather.entry(at, f);
      });
      share(team, rank,
            [&](Index f) TK_LAMBDA { partial[at.lower + f] += (1 - at.t) * others[f]; });
      share(team, rank, [&](Index f) TK_LAMBDA {
        partial[at.upper + f] += at.t * others[f];
        others[f] *= table[at.upper + f] - table[at.lower + f];
      });
    }
  }
};

// Adds up the teams' copies of the table's gradient, in order.
struct SumPartials {
  struct Args {
    const double* partials;  // [count, size]
    void* total;             // [size]
    Index count, size;
  };

  static constexpr int kEntries = 4096;  // a team

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const Index begin = team.index() * kEntries;
    share(team, lesser<Index>(kEntries, args.size - begin), [&](Index i) TK_LAMBDA {
      double sum = 0;
      for (Index k = 0; k < args.count; ++k) sum += args.partials[k * args.size + begin + i];
      static_cast<Real*>(args.total)[begin + i] = Real(sum);
    });
  }
};

}  // namespace tk::csid
