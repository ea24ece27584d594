// Makes P afresh from the factors, once a sweep, so that rounding errors cannot build up in it.
#pragma once

#include "mode.h"

namespace tk::csid {

struct Refresh {
  struct Args {
    const void* table;     // [rows, F]: the factors, stacked
    const Index* offsets;  // [modes]: each mode's first row
    const void* position;  // [M, modes]
    void* product;         // [M, F]
    Index samples;
    int rank, modes;
  };

  static constexpr int kRows = 256;  // samples a team

  template <class Real, class Team>
  static TK_LANE_FN void run(Team& team, const Args& args) {
    constexpr int width = kWidth<Real>;
    if (width > 1 && args.rank % (4 * width) == 0)
      multiply<Real, 4>(team, args);
    else if (width > 1 && args.rank % (2 * width) == 0)
      multiply<Real, 2>(team, args);
    else
      multiply<Real, 1>(team, args);
  }

 private:
  template <class Real, int kPacks, class Team>
  static TK_LANE_FN void multiply(Team& team, const Args args) {
    constexpr int width = kWidth<Real>;
    const Index begin = Index(team.index()) * kRows;
    const int rows = int(lesser<Index>(kRows, args.samples - begin)), rank = args.rank;
    share(team, rows, rank / (kPacks * width), [&](int m, int group) TK_LAMBDA {
      const int f = group * kPacks * width;
      const Real* table = static_cast<const Real*>(args.table) + f;
      const Real* position = static_cast<const Real*>(args.position) + (begin + m) * args.modes;
      Pack<Real> product[kPacks];
      for (int k = 0; k < kPacks; ++k) product[k] = Pack<Real>{} + Real(1);
      for (int mode = 0; mode < args.modes; ++mode) {
        const Row<Real> row(table + args.offsets[mode] * rank, rank, position[mode]);
        for (int k = 0; k < kPacks; ++k) product[k] *= row.at(k * width);
      }
      Real* result = static_cast<Real*>(args.product) + (begin + m) * rank + f;
      for (int k = 0; k < kPacks; ++k) store(result + k * width, product[k]);
    });
  }
};

}  // namespace tk::csid
