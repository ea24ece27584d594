// A square-root Kalman filter, with which multiple shooting eliminates the path from its problem.
//
// Link k carries the S states across by x ← A[k] x + b[k] + process noise, and some of them are
// then read, as zero plus noise. A piece is a run of links that starts afresh from x = 0. The gains
// do not depend on b, so one set of them serves any number of columns of b.
#pragma once

#include "team.h"

namespace tk {

struct KalmanChain {
  const void* transitions;  // A, [links, S, S]
  const Index* bounds;      // [pieces + 1]: each piece's first link
  Index links, pieces;
  int states;

  TK_FN Index first(Index piece) const { return greater<Index>(0, lesser(bounds[piece], links)); }
  template <class Real>
  TK_FN const Real* transition(Index link) const {
    return static_cast<const Real*>(transitions) + link * states * states;
  }
};

// The covariances' part of the filter. Each member takes a piece.
struct KalmanGains {
  struct Args {
    KalmanChain chain;
    const void* start_noise;    // [pieces, S]; all three are standard deviations
    const void* process_noise;  // [links, S], positive
    const void* reading_noise;  // [links, S], negative where a state is not read
    void* roots;                // [links, S, S]: U, with U Uᵀ the covariance after the readings
    void* gains;                // [links, S, S]: row j moves the states for reading j's innovation
    void* weights;  // [links, S]: 1 / the deviation of a reading's forecast; 0 if unread
  };

  static constexpr int kPieces = 256;  // a team

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const KalmanChain chain = args.chain;
    const int n = chain.states;
    const Index first = team.index() * kPieces;
    share(team, lesser<Index>(kPieces, chain.pieces - first), [&](Index offset) TK_LAMBDA {
      const Index piece = first + offset, begin = chain.first(piece), end = chain.first(piece + 1);
      const Real* start = static_cast<const Real*>(args.start_noise) + piece * n;
      for (Index link = begin; link < end && !team.interrupted(); ++link) {
        const Real* a = chain.transition<Real>(link);
        const Real* process = static_cast<const Real*>(args.process_noise) + link * n;
        const Real* reading = static_cast<const Real*>(args.reading_noise) + link * n;
        Real* root = static_cast<Real*>(args.roots) + link * n * n;
        Real* gain = static_cast<Real*>(args.gains) + link * n * n;
        Real* weight = static_cast<Real*>(args.weights) + link * n;

        Real* carried = gain;  // A U, in memory that is free until the readings
        for (int i = 0; i < n; ++i) {
          Real* row = carried + i * n;
          for (int j = 0; j < n; ++j) row[j] = link == begin ? a[i * n + j] * start[j] : 0;
          for (int k = 0; k < n && link > begin; ++k)
            for (int j = 0; j < n; ++j) row[j] += a[i * n + k] * root[(k - n) * n + j];
        }
        for (int j = 0; j < n; ++j) {
          for (int i = 0; i < j; ++i) root[i * n + j] = 0;
          root[j * n + j] = reflect(carried, n, j, j + 1, process[j], root + j, n);
        }
        for (int j = 0; j < n; ++j) {
          for (int i = 0; i < n; ++i) gain[j * n + i] = 0;
          weight[j] = 0;
          if (reading[j] < 0) continue;
          const Real variance = dot(root + j * n, root + j * n, n);
          weight[j] = 1 / reflect(root, n, j, 0, reading[j], gain + j * n, 1);
          gain[j * n + j] = variance * weight[j];
          for (int k = 0; k < n; ++k) root[j * n + k] *= reading[j] * weight[j];
        }
      }
    });
  }

 private:
  // The Householder reflection that folds row j of `rows` into the number `lead`, applied to the
  // other rows from `first` on. What each sheds goes to `shed`. Returns the length of [lead, row
  // j].
  template <class Real>
  static TK_LANE_FN Real reflect(Real* rows, int n, int j, int first, Real lead, Real* shed,
                                 int stride) {
    const Real* pivot = rows + j * n;
    const Real length = root(lead * lead + dot(pivot, pivot, n));
    const Real inverse = 1 / length, scale = 1 / (length + lead);
    for (int i = first; i < n; ++i) {
      if (i == j) continue;
      const Real along = shed[i * stride] = dot(rows + i * n, pivot, n) * inverse;
      for (int k = 0; k < n; ++k) rows[i * n + k] -= along * scale * pivot[k];
    }
    return length;
  }
};

// What the two passes over columns share. A team takes some of one piece's columns.
struct KalmanPass {
  struct Args {
    KalmanChain chain;
    const void *gains, *weights;
    const void* given;  // [links, S, columns], as are the other two
    void* result;
    void* means;
    int columns;
  };

  static constexpr int kColumns = 256;  // a team

  static TK_FN Index groups(int columns) { return (columns + kColumns - 1) / kColumns; }
};

// From b to the innovations, which are white if b is zero but for the noises, and the filtered
// means.
struct KalmanInnovations : KalmanPass {
  static constexpr int kResults = 2;

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    constexpr int width = Team::size() == 1 ? 8 : 1;  // columns side by side, for SIMD
    const Index piece = team.index() / groups(args.columns);
    const int first = int(team.index() % groups(args.columns)) * kColumns;
    const int count = lesser(kColumns, args.columns - first), whole = count / width * width;
    const Index begin = args.chain.first(piece), end = args.chain.first(piece + 1);
    // A column keeps its member from link to link, so no member waits for another.
    for (Index link = begin; link < end && !team.interrupted(); ++link) {
      share(team, count / width, [&](Index tile) TK_LAMBDA {
        cross<Real, width>(args, link, link > begin, first + int(tile) * width);
      });
      for (int column = whole; column < count; ++column)
        cross<Real, 1>(args, link, link > begin, first + column);
    }
  }

 private:
  template <class Real, int kWidth>
  static TK_LANE_FN void cross(const Args& args, Index link, bool carried, int column) {
    const int n = args.chain.states;
    const Index stride = args.columns, at = link * n * stride + column;
    const Real* a = args.chain.transition<Real>(link);
    const Real* gain = static_cast<const Real*>(args.gains) + link * n * n;
    const Real* weight = static_cast<const Real*>(args.weights) + link * n;
    const Real* b = static_cast<const Real*>(args.given) + at;
    Real* innovation = static_cast<Real*>(args.result) + at;
    Real* mean = static_cast<Real*>(args.means) + at;
    Real row[kWidth];
    const auto each = [](auto body) TK_LAMBDA {
#ifndef __CUDACC__
#pragma omp simd
#endif
      for (int c = 0; c < kWidth; ++c) body(c);
    };
    for (int i = 0; i < n; ++i) {
      each([&](int c) TK_LAMBDA { row[c] = b[i * stride + c]; });
      for (int j = 0; j < n && carried; ++j) {
        const Real factor = a[i * n + j];
        each([&](int c) TK_LAMBDA { row[c] += factor * mean[(j - n) * stride + c]; });
      }
      each([&](int c) TK_LAMBDA { mean[i * stride + c] = row[c]; });
    }
    for (int j = 0; j < n; ++j) {
      const Real own = weight[j];
      each([&](int c)
               TK_LAMBDA { innovation[j * stride + c] = row[c] = own * mean[j * stride + c]; });
      for (int i = 0; i < n && own != 0; ++i) {
        const Real factor = gain[j * n + i];
        each([&](int c) TK_LAMBDA { mean[i * stride + c] -= factor * row[c]; });
      }
    }
  }
};

// The transpose of the map from b to the innovations, which is the smoother's backward pass.
struct KalmanMultipliers : KalmanPass {
  static constexpr int kResults = 1;

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    const int n = args.chain.states;
    const Index stride = args.columns, piece = team.index() / groups(args.columns);
    const int first = int(team.index() % groups(args.columns)) * kColumns;
    const Index begin = args.chain.first(piece), end = args.chain.first(piece + 1);
    for (Index link = end - 1; link >= begin && !team.interrupted(); --link) {
      const Real* next = args.chain.transition<Real>(link + 1);
      const Real* gain = static_cast<const Real*>(args.gains) + link * n * n;
      const Real* weight = static_cast<const Real*>(args.weights) + link * n;
      share(team, lesser(kColumns, args.columns - first), [&](Index column) TK_LAMBDA {
        const Index at = link * n * stride + first + column;
        const Real* innovation = static_cast<const Real*>(args.given) + at;
        Real* multiplier = static_cast<Real*>(args.result) + at;
        for (int i = 0; i < n; ++i) {
          Real sum = 0;
          for (int j = 0; j < n && link + 1 < end; ++j)
            sum += next[j * n + i] * multiplier[(j + n) * stride];
          multiplier[i * stride] = sum;
        }
        for (int j = n - 1; j >= 0; --j) {
          Real rest = innovation[j * stride];
          for (int i = 0; i < n; ++i) rest -= gain[j * n + i] * multiplier[i * stride];
          multiplier[j * stride] += weight[j] * rest;
        }
      });
    }
  }
};

}  // namespace tk
