// The per-level normal equations of alternating least squares, at O(F²) a sample.
#pragma once

#include "mode.h"

namespace tk::csid {

// Team k sums `moment_size` numbers over a run of samples that lie at one level. On the way it
// turns each sample's Q of the previous mode into its Q of this one, at O(F).
struct Normal {
  struct Args {
    void* product;         // [M, F]: the previous mode's Q, or P if there is none
    const void* factor;    // [I + 1, F]
    const void* previous;  // the previous mode's new factor, or null
    const int* order;      // the samples, sorted by level
    const void* visits;    // in that order, two numbers: the position here and in the previous mode
    const Index* runs;     // [teams + 1]: team k has entries runs[k] to runs[k + 1] - 1 of both
    const void* weight;    // [M]
    const void* target;    // [M, O]: y
    const void* output;    // [O, F]: V
    void* moments;         // [teams, moment_size]; only upper triangles are meaningful
    int rank, outputs;
    bool interpolate;
  };

  static constexpr int kTileBytes = 16384;  // staged samples stay in the first-level cache
  static constexpr int kAhead = 12;         // samples between a prefetch and its use

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    TK_TEAM_MEMORY Real tile[kTileBytes / sizeof(Real)];
    if (args.interpolate)
      accumulate<Real, 3, 4>(team, args, tile);
    else
      accumulate<Real, 1, 8>(team, args, tile);
  }

 private:
  template <class Real, int kMoments, int kBlock, class Team>
  static TK_LANE_FN void accumulate(Team& team, const Args args, Real* tile) {
    const int rank = args.rank;
    const Index size = moment_size(rank, kMoments > 1), end = args.runs[team.index() + 1];
    Real* moments = static_cast<Real*>(args.moments) + team.index() * size;
    const int room = int(kTileBytes / sizeof(Real)) / ((kMoments + 1) * rank);
    share(team, size, [&](Index i) TK_LAMBDA { moments[i] = 0; });
    for (Index begin = args.runs[team.index()]; begin < end; begin += room) {
      const int count = int(lesser<Index>(room, end - begin));
      team.sync();
      share(team, count, [&](Index s) TK_LAMBDA {
        if (begin + s + kAhead < end) fetch<Real>(args, args.order[begin + s + kAhead]);
        stage<Real, kMoments>(args, begin + s, tile + s * (kMoments + 1) * rank);
      });
      team.sync();
      add_right_sides<Real, kMoments>(team, args, args.order + begin, count, tile, moments);
      add_grams<Real, kMoments, kBlock>(team, rank, count, tile, moments + 2 * rank);
    }
  }

  template <class Real>
  static TK_LANE_FN void fetch(const Args& args, Index m) {
    const Real* product = static_cast<const Real*>(args.product) + m * args.rank;
    for (int f = 0; f < args.rank; f += int(64 / sizeof(Real))) prefetch(product + f);
    prefetch(static_cast<const Real*>(args.weight) + m);
    prefetch(static_cast<const Real*>(args.target) + m * args.outputs);
  }

  // A staged sample is q, then q times each moment's weight.
  template <class Real, int kMoments>
  static TK_LANE_FN void stage(const Args& args, Index entry, Real* staged) {
    const int rank = args.rank;
    const Index m = args.order[entry];
    const Real* visit = static_cast<const Real*>(args.visits) + 2 * entry;
    const Row<Real> own(static_cast<const Real*>(args.factor), rank, visit[0]);
    const Row<Real> previous =
        args.previous ? Row<Real>(static_cast<const Real*>(args.previous), rank, visit[1]) : own;
    const Real w = static_cast<const Real*>(args.weight)[m], t = kMoments > 1 ? own.t : Real(0);
    const Real scale[3] = {w * (1 - t) * (1 - t), w * t * (1 - t), w * t * t};
    Real* product = static_cast<Real*>(args.product) + m * rank;
    for (int f = 0; f < rank; f += kWidth<Real>) {
      Pack<Real> q = load(product + f) / own.at(f);
      if (args.previous) q *= previous.at(f);
      store(product + f, q);
      store(staged + f, q);
      for (int k = 0; k < kMoments; ++k) store(staged + (k + 1) * rank + f, scale[k] * q);
    }
  }

  // The weights w(1-t) and wt are sums of neighbouring moments' weights.
  template <class Real, int kMoments, class Team>
  static TK_LANE_FN void add_right_sides(Team& team, const Args& args, const int* order, int count,
                                         const Real* tile, Real* sides) {
    const int rank = args.rank, outputs = args.outputs;
    share(team, rank / kWidth<Real>, [&](Index pack) TK_LAMBDA {
      const int f = int(pack) * kWidth<Real>;
      for (int o = 0; o < outputs; ++o) {
        Pack<Real> sum[3] = {};
        for (int s = 0; s < count; ++s) {
          const Real y = static_cast<const Real*>(args.target)[Index(order[s]) * outputs + o];
          for (int k = 0; k < kMoments; ++k)
            sum[k] += y * load(tile + (s * (kMoments + 1) + k + 1) * rank + f);
        }
        const Pack<Real> v = load(static_cast<const Real*>(args.output) + Index(o) * rank + f);
        store(sides + f, load(sides + f) + v * (sum[0] + sum[1]));
        store(sides + rank + f, load(sides + rank + f) + v * (sum[1] + sum[2]));
      }
    });
  }

  // A member holds kMoments × kBlock packs of sums in registers while the tile goes by.
  template <class Real, int kMoments, int kBlock, class Team>
  static TK_LANE_FN void add_grams(Team& team, int rank, int count, const Real* tile, Real* grams) {
    share(team, rank / kBlock, rank / kWidth<Real>, [&](int block, int pack) TK_LAMBDA {
      const int row = block * kBlock, column = pack * kWidth<Real>;
      if (column + kWidth<Real> <= row) return;
      Pack<Real> sum[kMoments][kBlock];
      TK_UNROLL for (int k = 0; k < kMoments; ++k) {
        TK_UNROLL for (int r = 0; r < kBlock; ++r) sum[k][r] = Pack<Real>{};
      }
      const Real* staged = tile;
      for (int s = 0; s < count; ++s, staged += (kMoments + 1) * rank) {
        Pack<Real> weighted[kMoments];
        TK_UNROLL for (int k = 0; k < kMoments; ++k) {
          weighted[k] = load(staged + (k + 1) * rank + column);
        }
        TK_UNROLL for (int r = 0; r < kBlock; ++r) {
          TK_UNROLL for (int k = 0; k < kMoments; ++k) sum[k][r] += staged[row + r] * weighted[k];
        }
      }
      TK_UNROLL for (int k = 0; k < kMoments; ++k) {
        TK_UNROLL for (int r = 0; r < kBlock; ++r) {
          Real* to = grams + (k * rank + row + r) * rank + column;
          store(to, load(to) + sum[k][r]);
        }
      }
    });
  }
};

}  // namespace tk::csid
