// A warp's sums of weight gradients.
//
// A few weights are held: every thread keeps its own sum of each in a register. For the others the
// warp stages both sides of the outer product in shared memory, and each thread multiplies out a
// tile of it over all the warp's samples. Every sum has one owner, so there are no atomics.
//
// A float would drift over a long solve, so there the sums move to doubles every so many steps.
#pragma once

#include "block.h"

namespace tk::cuda {

template <class Spec>
class Gradients {
  using Real = typename Spec::Real;
  using Here = Block<Spec>;
  static constexpr int kSlots = Here::tuning().slots;
  using Value = Pack<Real, kSlots>;

 public:
  TK_LANE_FN explicit Gradients(const Here& block)
      : block_(block), stage_(Here::stage(block.warp)), sums_(block.sums(block.warp)) {
    TK_EACH(i, kHeld) held_[i] = 0;
  }

  TK_LANE_FN void add_loss(const Value& value) { hold(0, value, Value(1)); }

  // Adds Σ g inᵀ to the sums of one of these matrices. The whole warp must call it.
  TK_LANE_FN void add(const Matrices& each, int matrix, const Value* g, const Value* in) {
    if (each.sums < 0) return;
    const int first = each.sums + matrix * each.size(), columns = each.biased() + each.columns;
    const auto column = [&](int c) TK_LAMBDA {
      Value value(1);
      if (c >= each.biased()) value = in[c - each.biased()];
      return value;
    };
    if (each.held) {
      TK_EACH(c, columns) TK_EACH(r, each.rows) hold(first + c * each.rows + r, g[r], column(c));
      return;
    }
    const int width = each.tiling.pass_columns();
    const int top = round_up(each.rows, each.tiling.pass_rows());
    TK_EACH(pass, divide_up(columns, width)) {
      const int done = pass * width;
      __syncwarp();
      if (pass == 0) TK_EACH(r, each.rows) put(r, g[r]);
      TK_EACH(c, width) if (done + c < columns) put(top + c, column(done + c));
      __syncwarp();
      TK_ROLLED for (int row = 0; row < top; row += each.tiling.pass_rows())
          multiply(each, row, top, columns - done, sums_ + first + done * each.rows);
    }
  }

  // The whole warp must call it.
  TK_LANE_FN void count_step() {
    if (sizeof(Real) == sizeof(double) || ++steps_ % kStepsPerSum != 0) return;
    release_held();
    each_total([&](Real& sum, double& total) TK_LAMBDA {
      total = (steps_ > kStepsPerSum ? total : 0) + sum;
      sum = 0;
    });
    TK_EACH(i, kHeld) held_[i] = 0;
    steps_ = kStepsPerSum;
  }

  // Leaves everything in the warp's sums. The whole warp must call it.
  TK_LANE_FN void release() {
    release_held();
    if (steps_ < kStepsPerSum) return;
    each_total([](Real& sum, double total) TK_LAMBDA { sum = static_cast<Real>(total + sum); });
  }

 private:
  static constexpr int kHeld = Here::layout().held, kPitch = Here::layout().pitch;
  static constexpr int kSums = Here::layout().sums, kWidth = kVectorBytes / sizeof(Real);
  static constexpr unsigned kStepsPerSum = 128;
  static constexpr int kBankVectors = 8;  // that shared memory's banks hold side by side

  template <class Body>
  TK_LANE_FN void each_total(Body body) const {
    double* totals =
        static_cast<double*>(block_.call.totals) + Here::warp_in_grid(block_.warp) * kSums;
    __syncwarp();
    TK_ROLLED for (int i = Here::member(); i < kSums; i += kWarp) body(sums_[i], totals[i]);
    __syncwarp();
  }

  // Moves the held sums to the warp's, kWarp at a time.
  TK_LANE_FN void release_held() {
    constexpr int pitch = kWarp + kWidth;
    const int member = Here::member();
    TK_EACH(pass, divide_up(kHeld, kWarp)) {
      const int done = pass * kWarp;
      __syncwarp();
      TK_EACH(i, kWarp) if (done + i < kHeld) stage_[i * pitch + member] = held_[done + i];
      __syncwarp();
      if (done + member >= kHeld) continue;
      Vector<Real> sum(0);
      TK_EACH(v, kWarp / kWidth) sum += vector_at(member * pitch + v * kWidth);
      TK_EACH(s, kWidth - 1) sum.part[0] += sum.part[1 + s];
      sums_[done + member] = sum.part[0];
    }
  }

  TK_LANE_FN void hold(int i, const Value& a, const Value& b) {
    TK_EACH(s, kSlots) held_[i] = multiply_add(a.part[s], b.part[s], held_[i]);
  }

  TK_LANE_FN void put(int row, const Value& value) {
    reinterpret_cast<Value*>(stage_ + row * kPitch)[Here::member()] = value;
  }

  TK_LANE_FN Vector<Real> vector_at(int offset) const {
    return *reinterpret_cast<const Vector<Real>*>(stage_ + offset);
  }

  // One tile per thread, of the staged rows from `row` on and the columns staged at `top`. Tiles
  // that overhang the matrix read stale memory, and drop what comes of it.
  TK_LANE_FN void multiply(const Matrices& each, int row, int top, int columns, Real* sums) const {
    const Tiling tiling = each.tiling;
    const int down = tiling.lane_rows, across = tiling.lane_columns, teams = tiling.teams();
    // Bit 0 goes to the row and bit 1 to the column, because shared memory serves a vector load in
    // half the time when such neighbours read the same address.
    unsigned member = threadIdx.x;
    asm volatile("" : "+r"(member));  // or each tile's addresses take registers all the time
    const unsigned rest = member % kWarp / 4;
    row += member % 2 + 2 * (rest & (down / 2 - 1));
    int column = member / 2 % 2 + 2 * (rest / (down / 2) & (across / 2 - 1));
    // Of each kBankVectors vectors, a team takes a run. The teams of one half of the warp take runs
    // that are far apart, so that their rows fall in different banks.
    const int team = member % kWarp / (down * across), run = kBankVectors / teams;
    const int start = teams == 1 ? 0 : (2 * (team & (teams / 2 - 1)) + team / (teams / 2)) * run;

    Real tile[kMostTileSums];
    TK_EACH(i, tiling.rows * tiling.columns) tile[i] = 0;
    TK_ROLLED for (unsigned turn = 0; turn < kWarp * kSlots / kWidth / static_cast<unsigned>(teams);
                   ++turn) {
      const int sample = (start + turn % run + turn / run * kBankVectors) * kWidth;
      Vector<Real> left[kMostTileSide];
      TK_EACH(i, tiling.rows) left[i] = vector_at((row + i * down) * kPitch + sample);
      TK_EACH(j, tiling.columns) {
        const Vector<Real> right = vector_at((top + column + j * across) * kPitch + sample);
        TK_EACH(s, kWidth) TK_EACH(i, tiling.rows) {
          Real& sum = tile[j * tiling.rows + i];
          sum = multiply_add(left[i].part[s], right.part[s], sum);
        }
      }
    }

    // Each thread ends with its own piece of the teams' sum, which it alone adds.
    Tiling piece = tiling;
    int last_row = each.rows, last_column = columns;
    if (teams > 1) {
      narrow(false, tiling.pass_rows(), row, last_row);
      narrow(false, tiling.pass_columns(), column, last_column);
    }
    static_assert(kMostTeams <= 1 << 3);
    TK_EACH(round, 3) {
      if (1 << round >= teams) continue;
      const Tiling half = piece.halved();
      const bool upper = team >> round & 1, by_rows = piece.halves_rows();
      TK_EACH(j, kMostTileSide) TK_EACH(i, kMostTileSide) {
        if (i >= half.rows || j >= half.columns) continue;
        const int far_i = i + by_rows * half.rows, far_j = j + !by_rows * half.columns;
        const bool exists = far_i < piece.rows && far_j < piece.columns;
        Real& near = tile[j * tiling.rows + i];
        const Real far = exists ? tile[far_j * tiling.rows + far_i] : Real(0);
        near =
            (upper ? far : near) + __shfl_xor_sync(~0u, upper ? near : far, down * across << round);
      }
      if (by_rows) {
        narrow(upper, half.pass_rows(), row, last_row);
      } else {
        narrow(upper, half.pass_columns(), column, last_column);
      }
      piece = half;
    }
    TK_EACH(j, kMostTileSide) TK_EACH(i, kMostTileSide) {
      const int r = row + i * down, c = column + j * across;
      if (i < piece.rows && j < piece.columns && r < last_row && c < last_column)
        sums[c * each.rows + r] += tile[j * tiling.rows + i];
    }
  }

  // Keeps the first `length` of a range, or the second.
  static TK_LANE_FN void narrow(bool upper, int length, int& first, int& last) {
    first += upper ? length : 0;
    last = lesser(last, first + length);
  }

  const Here& block_;
  Real* const stage_;
  Real* const sums_;
  Real held_[kHeld > 0 ? kHeld : 1];
  unsigned steps_ = 0;  // at least kStepsPerSum once there are totals
};

}  // namespace tk::cuda
