// What the launcher and the device code agree on: how a kernel is specialised, where it keeps
// weights and gradient sums, and what it is passed.
#pragma once

#include "../kernels/models/list.h"

namespace tk::cuda {

constexpr int kWarp = 32;
constexpr int kVectorBytes = 16;
constexpr int kTeamThreads = 256;
constexpr int kMostTileSide = 5, kMostTileSums = 20, kMostTeams = 8;

// Work that several blocks can share for the same samples. Each block takes one part.
enum Parts : int { kWhole, kByOutput, kByTangents };

// The launch plan's choices that are compiled in. All ints, so that a source can list them.
struct Tuning {
  int warps;        // per block
  int slots;        // samples per thread
  int parts;        // a Parts
  int tangents;     // per part, with kByTangents
  int held;         // bit b: each thread sums block b's gradient in registers
  int global_sums;  // whether the warps' sums are too large for shared memory
  int unrolls_groups, unrolls_stages;
  int hoists_weights;  // whether the weights may stay in registers from one use to the next
};

constexpr int kExpansionThreads = 512;

// A thread takes one column, so no padding is needed.
TK_FN constexpr Program unpadded_program(const Choices& choices) {
  return written_program(derive(choices), 1).program();
}

// The shape that one block sees.
TK_FN constexpr Shape part_shape(Choices choices, const Tuning& tuning) {
  if (tuning.parts == kByOutput) choices.outputs = 1;
  Shape shape = derive(choices);
  if (tuning.parts == kByTangents) {
    shape.terms = tuning.tangents;
    shape.states = shape.outputs * (1 + tuning.tangents);
  }
  return shape;
}

// How a warp shares an outer product: `lane_rows` of its threads down and `lane_columns` across,
// each with `rows` × `columns` sums. A small matrix leaves room for several such teams, which
// divide the samples, so that the tiles can stay large.
struct Tiling {
  int lane_rows, lane_columns, rows, columns;

  TK_FN constexpr int teams() const { return kWarp / (lane_rows * lane_columns); }
  TK_FN constexpr int pass_rows() const { return lane_rows * rows; }
  TK_FN constexpr int pass_columns() const { return lane_columns * columns; }

  // Two teams add their tiles by swapping halves, along the side that wastes least.
  TK_FN constexpr bool halves_rows() const {
    return (rows + 1) / 2 * columns <= (columns + 1) / 2 * rows;
  }
  TK_FN constexpr Tiling halved() const {
    return halves_rows() ? Tiling{lane_rows, lane_columns, (rows + 1) / 2, columns}
                         : Tiling{lane_rows, lane_columns, rows, (columns + 1) / 2};
  }
};

// A block of weights as `count` matrices. On the device each is stored column by column, with its
// bias as a first column.
struct Matrices {
  int count, rows, columns;
  int bias_block;
  int weights, stride;  // the first one's offset in shared memory, and the next one's distance
  int sums;             // the offset in a warp's sums, or -1 if no gradient is wanted
  bool held;
  Tiling tiling;

  TK_FN constexpr int biased() const { return bias_block != kNoBlock; }
  TK_FN constexpr int size() const { return rows * (biased() + columns); }
};

// Sizes are in numbers. The sums start with the loss and the held gradients.
struct Layout {
  Matrices matrices[kBlocks];
  int weights;
  int sums, held;    // per warp
  int stage, pitch;  // a warp's memory for transposes, and the length of its rows

  TK_FN constexpr int warp_share(const Tuning& tuning) const {
    return stage + (tuning.global_sums ? 0 : sums);
  }
  TK_FN constexpr int shared(const Tuning& tuning) const {
    return weights + tuning.warps * warp_share(tuning);
  }
};

TK_FN constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }
TK_FN constexpr int round_up(int a, int b) { return divide_up(a, b) * b; }

// A block's matrices. There are none if it is unused, or holds the biases of another block's.
TK_FN constexpr Matrices matrices_of(const Shape& shape, int block) {
  Matrices found{0, 0, 0, kNoBlock, 0, 0, -1, false, {}};
  const int size = static_cast<int>(shape.block_size[block]);
  const auto visit = [&](const Map& map) {
    if (map.block == block && size)
      found = {size / (map.rows * map.columns),
               map.rows,
               map.columns,
               map.bias_block,
               0,
               0,
               -1,
               false,
               {}};
  };
  with_traits(shape.kind, [&](auto traits) { traits.matrices(shape, visit); });
  PolynomialTraits::matrices(shape, visit);
  if (block > kCoefficients) visit({size, 1, block, 0, kNoBlock, 0});
  if (shape.sensitivities)
    visit({shape.outputs * shape.outputs, shape.lower_monomials, kDerivatives, 0, kNoBlock, 0});
  return found;
}

// Of one pass over `vectors` vectors of samples, in multiply-adds. Shared memory serves a vector in
// the time of eight, and a number or a shuffle in the time of four.
TK_FN constexpr int cost_of(Tiling tiling, int vectors) {
  int cost = vectors / tiling.teams() *
             (4 * tiling.rows * tiling.columns + 8 * (tiling.rows + tiling.columns) + 1);
  for (int teams = tiling.teams(); teams > 1; teams /= 2) {
    tiling = tiling.halved();
    cost += 8 * tiling.rows * tiling.columns;
  }
  return cost + 10 * tiling.rows * tiling.columns;
}

TK_FN constexpr Tiling cheapest_tiling(int rows, int columns, int vectors, int most_teams) {
  Tiling best{};
  int least = 0;
  for (int lanes = kWarp; lanes >= kWarp / most_teams; lanes /= 2) {
    for (int lane_rows = 2; lane_rows < lanes; lane_rows *= 2) {
      for (int down = 1; down <= kMostTileSide; ++down) {
        for (int across = 1; across <= kMostTileSide && down * across <= kMostTileSums; ++across) {
          const Tiling tiling{lane_rows, lanes / lane_rows, down, across};
          const int passes =
              divide_up(rows, tiling.pass_rows()) * divide_up(columns, tiling.pass_columns());
          const int cost = passes * cost_of(tiling, vectors);
          if (least && cost >= least) continue;
          best = tiling;
          least = cost;
        }
      }
    }
  }
  return best;
}

TK_FN constexpr bool wants(const Shape& shape, int block) {
  return block != kNoBlock && (shape.wanted >> block & 1);
}

TK_FN constexpr void place_sums(Layout& layout, const Shape& shape, const Tuning& tuning,
                                int vectors, bool held) {
  for (int block = 0; block < kBlocks; ++block) {
    Matrices& each = layout.matrices[block];
    const bool wanted = wants(shape, block) || wants(shape, each.bias_block);
    if (!each.count || !wanted || (tuning.held >> block & 1) != held) continue;
    each.sums = layout.sums;
    each.held = held;
    layout.sums += each.count * each.size();
    if (held) continue;
    // With one sample a thread, adding the teams' tiles would cost most of what they save.
    each.tiling = cheapest_tiling(each.rows, each.biased() + each.columns, vectors,
                                  tuning.slots > 1 ? kMostTeams : 1);
    const int rows = round_up(each.rows, each.tiling.pass_rows()) + each.tiling.pass_columns();
    layout.stage = greater(layout.stage, rows * layout.pitch);
  }
}

// The shape must be small enough for a launch plan to exist, so that these sizes fit an int.
TK_FN constexpr Layout layout_of(const Shape& shape, const Tuning& tuning, bool gradients,
                                 int real_bytes) {
  constexpr int kMostStagedItems = 15;
  const int vector = kVectorBytes / real_bytes, samples = kWarp * tuning.slots;
  Layout layout{};
  for (int block = 0; block < kBlocks; ++block) {
    Matrices& each = layout.matrices[block] = matrices_of(shape, block);
    each.weights = layout.weights;
    each.stride = round_up(each.size(), vector);
    layout.weights += each.count * each.stride;
  }
  // Rows one vector longer than a multiple of the banks start in different banks.
  layout.pitch = samples + vector;
  layout.stage = samples * lesser(greater(shape.inputs, shape.outputs), kMostStagedItems);
  if (!gradients) return layout;
  layout.sums = 1;
  place_sums(layout, shape, tuning, samples / vector, true);
  layout.held = layout.sums;
  place_sums(layout, shape, tuning, samples / vector, false);
  layout.sums = round_up(layout.sums, vector);
  layout.stage = greater(layout.stage, lesser(layout.held, kWarp) * (kWarp + vector));
  return layout;
}

// What is summed over a grid's blocks, after the weights' gradients.
enum Summed : int { kLoss = kBlocks, kInputGradient, kSummed };

// A lane kernel's first parameter. Block i takes part i % parts.
struct LaneCall {
  const void* weights[kBlocks];
  // [blocks, the part's size] for each wanted gradient and the loss. With kByOutput, the input's
  // gradient is [parts, last - first, inputs].
  void* partials[kSummed];
  void* sums;    // [warps, Layout::sums], with Tuning::global_sums
  void* totals;  // [warps, Layout::sums] doubles, where there is a tape
  void* tape;    // [warps, tape_rows, kWarp] lane values
  // This launch's samples. After the first launch of a batch, the others add to its partial sums.
  Index first, last;
  Index tape_rows;
  int parts;
  int terms;  // of a sensitivity solve, in all of its parts
};

constexpr int kRowsAtOnce = 8;  // whose loads a thread has in flight

// The column sums of a few matrices. A block takes some columns of one of them.
struct ColumnSums {
  struct Matrix {
    const void* values;
    void* totals;
    Index rows, columns;
    Index last_block;  // one past the blocks that work on it
    int depth;         // the warps that share kWarp columns: a power of two
  } matrices[kSummed];
};

}  // namespace tk::cuda
