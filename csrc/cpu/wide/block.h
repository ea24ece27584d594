// A wide lane's samples and what it does to rows of them, whatever the length of a row.
#pragma once

#include "bilinear.h"

namespace tk::cpu::TK_ISA::wide {

// Slots past the last sample hold zeros or other harmless numbers, and no sum reads them.
template <class Stored>
class Block {
 public:
  using Kernels = Products<Stored>;
  using Real = typename Kernels::Real;
  using Ops = typename Kernels::Ops;
  using Vector = typename Kernels::Vector;
  static constexpr int kSlots = Ops::kSlots;

  TK_FN Block(const Job& job_, Task& task_)
      : job(job_),
        task(task_),
        products{{job.lane_vectors, (task.count + kSlots - 1) / kSlots, task.count}} {}

  const Job& job;
  Task& task;
  const Kernels products;

  TK_FN const Stored* weights(int block, Index offset) const {
    return static_cast<const Stored*>(job.weights[block]) + offset;
  }

  // How many threads it pays to give `count` items that take `work` multiply-adds a sample.
  TK_FN int parts_for(Index work, Index count) const {
    constexpr Index kWorkPerThread = 1 << 15;
    const Index worthwhile = tk::lesser(work * products.width / kWorkPerThread, count);
    return static_cast<int>(tk::greater<Index>(tk::lesser<Index>(worthwhile, task.crew.size), 1));
  }

  // Calls body(part, first, last, hand) on even parts of the items.
  template <class Body>
  TK_FN void share(int parts, Index count, const Body& body) const {
    if (parts == 1) return body(0, 0, count, task.hand);
    const Shared<Body> shared{body, parts, count};
    task.crew.run(task.crew.host, parts, task.hand, Shared<Body>::run, &shared);
  }

  TK_STAGE void apply(const Map& map, const Vector* in, Vector* out) const {
    const bool biased = map.bias_block != kNoBlock;
    share(parts_for(size(map), map.rows), map.rows,
          [&](int, Index first, Index last, Hand hand) TK_LAMBDA {
            clear_unused(out + first * products.stride, last - first);
            const Stored* const bias = biased ? weights(map.bias_block, map.bias_offset) : nullptr;
            products.multiply(matrix(map), bias, first, last, in, out, hand);
          });
  }

  TK_STAGE void apply_transposed(const Map& map, const Vector* g, Vector* out, bool adds) const {
    share(parts_for(size(map), map.columns), map.columns,
          [&](int, Index first, Index last, Hand hand) TK_LAMBDA {
            if (!adds) clear_unused(out + first * products.stride, last - first);
            products.multiply_transposed(matrix(map), first, last, g, out, adds, hand);
          });
  }

  TK_STAGE void accumulate(const Map& map, const typename Kernels::Factors& g,
                           const Vector* in) const {
    if (map.bias_block != kNoBlock) sum_rows(map.bias_block, map.bias_offset, g.left, map.rows);
    const Sum& sum = task.gradients[map.block];
    if (!sum.data) return;
    // Threads share the longer side; columns go in whole vectors.
    const bool by_rows = map.rows >= map.columns;
    const Index count = by_rows ? map.rows : (map.columns + kSlots - 1) / kSlots;
    share(parts_for(size(map), count), count,
          [&](int, Index first, Index last, Hand hand) TK_LAMBDA {
            typename Kernels::Range rows{0, map.rows}, columns{0, map.columns};
            if (by_rows) rows = {first, last};
            if (!by_rows) columns = {first * kSlots, tk::lesser(last * kSlots, columns.last)};
            products.sum_outer(sum, map.offset, matrix(map), rows, columns, g, in, hand);
          });
  }

  // A bias's gradient.
  TK_STAGE void sum_rows(int block, Index offset, const Vector* rows, int count) const {
    if (!task.gradients[block].data) return;
    Stack stack = task.hand.stack;
    Real* const sums = take<Real>(stack, count);
    const int last = products.width - 1;
    const auto held = products.held(last);
    for (int r = 0; r < count; ++r, rows += products.stride) {
      Vector total = held ? rows[last] : Vector{};
      for (int v = 0; v < last; ++v) total += rows[v];
      sums[r] = Ops::sum(total);
    }
    merge(task.gradients[block], offset, sums, count);
  }

  TK_STAGE void load(const View& view, Vector* rows, int count) const {
    share_rows(count, [&](Index first, Index last) TK_LAMBDA {
      load_rows(&view.at<Stored>(0, task.first, first), view.sample, view.item,
                rows + first * products.stride, static_cast<int>(last - first));
    });
  }

  // The view has either its items or its samples side by side.
  TK_STAGE void store(const View& view, const Vector* rows, int count) const {
    share_rows(count, [&](Index first, Index last) TK_LAMBDA {
      store_rows(&view.at<Stored>(0, task.first, first), view.sample, view.item,
                 rows + first * products.stride, static_cast<int>(last - first));
    });
  }

  // Whether the tape has a place for these results of a map of this block.
  TK_FN bool keeps(int block, int count) const {
    const Index samples = task.first + (job.tape == Tape::kRecord ? 1 : task.count);
    return job.tape != Tape::kNone && job.layout.kept_blocks >> block & 1 &&
           taped_ + count <= job.layout.kept_rows && samples <= job.kept_samples;
  }

  // Copies rows to the tape's next place or, in a backward pass, from it.
  TK_STAGE void pass_tape(Vector* rows, int count) {
    constexpr Index kRun = 32;
    const Index stride = products.stride, kept_rows = job.layout.kept_rows;
    const Index width = tk::lesser<Index>(products.width, (job.kept_samples - task.first) / kSlots);
    // A hook on saved tensors may hand the tape back at any alignment.
    Real* const tape = static_cast<Real*>(job.kept) + task.first * kept_rows + taped_ * kSlots;
    const bool records = job.tape == Tape::kRecord;
    share_rows(count, [&](Index first, Index last) TK_LAMBDA {
      for (Index start = first; start < last; start += kRun) {
        const Index end = tk::lesser(start + kRun, last);
        if (!records) clear_unused(rows + start * stride, end - start);
        for (Index v = 0; v < width; ++v) {
          for (Index r = start; r < end; ++r) {
            Real* const kept = tape + (v * kept_rows + r) * kSlots;
            if (records) Ops::store(kept, rows[r * stride + v]);
            if (!records) rows[r * stride + v] = Ops::load(kept);
          }
        }
      }
    });
    taped_ += count;
  }

 private:
  static constexpr int kSquare = 80;

  template <class Body>
  struct Shared {
    const Body& body;
    int parts;
    Index count;

    static void run(const void* context, int part, Hand hand) {
      const auto& [body, parts, count] = *static_cast<const Shared*>(context);
      body(part, count * part / parts, count * (part + 1) / parts, hand);
    }
  };

  static TK_FN Index size(const Map& map) { return Index{map.rows} * map.columns; }
  TK_FN typename Kernels::Matrix matrix(const Map& map) const {
    return {weights(map.block, map.offset), map.rows, map.columns};
  }

  // For copying, which takes as long as some multiply-adds.
  template <class Body>
  TK_FN void share_rows(Index count, const Body& body) const {
    constexpr Index kCopyingCost = 16;
    share(parts_for(count * kCopyingCost, count / kSlots), count,
          [&](int, Index first, Index last, Hand) TK_LAMBDA { body(first, last); });
  }

  TK_STAGE void load_rows(const Stored* from, Index sample, Index item, Vector* rows,
                          int count) const {
    Real* const to = reinterpret_cast<Real*>(rows);
    const Index stride = products.stride * kSlots;
    const int held = task.count;
    clear_from(held / kSlots, rows, count);
    if (item != 1) {
      for (Index i = 0; i < count; ++i) {
        if (sample == 1) {
          convert(from + i * item, to + i * stride, held);
        } else if (sample == 0) {
          for (int s = 0; s < held; ++s) to[i * stride + s] = widened(from[i * item]);
        } else {
          for (int s = 0; s < held; ++s) to[i * stride + s] = widened(from[i * item + s * sample]);
        }
      }
    } else if constexpr (Kernels::kPairs) {
      each_square(count, [&](Real* square, int s, int samples, int i, int items) TK_LAMBDA {
        for (int n = 0; n < samples; ++n)
          convert(from + (s + n) * sample + i, square + n * kSquare, items);
        transpose_rows(square, kSquare, samples, items, to + i * stride + s, stride);
      });
    } else {
      transpose_rows(from, sample, held, count, to, stride);
    }
  }

  TK_STAGE void store_rows(Stored* to, Index sample, Index item, const Vector* rows,
                           int count) const {
    const Real* const from = reinterpret_cast<const Real*>(rows);
    const Index stride = products.stride * kSlots;
    if (item != 1) {
      for (Index i = 0; i < count; ++i) convert(from + i * stride, to + i * item, task.count);
    } else if constexpr (Kernels::kPairs) {
      each_square(count, [&](Real* square, int s, int samples, int i, int items) TK_LAMBDA {
        transpose_rows(from + i * stride + s, stride, items, samples, square, kSquare);
        for (int n = 0; n < samples; ++n)
          convert(square + n * kSquare, to + (s + n) * sample + i, items);
      });
    } else {
      transpose_rows(from, stride, count, task.count, to, sample);
    }
  }

  // Elementwise work covers whole rows, and stale bits there could be slow denormal numbers.
  TK_FN void clear_unused(Vector* rows, Index count) const {
    clear_from(products.width, rows, count);
  }

  TK_FN void clear_from(int first, Vector* rows, Index count) const {
    const int stride = products.stride;
    if (first == stride) return;
    for (Index r = 0; r < count; ++r)
      TK_EACH(v, kLongLane) if (first <= v && v < stride) rows[r * stride + v] = Vector{};
  }

  // Calls body(room, first sample, samples, first item, items), where room is [samples][kSquare].
  template <class Body>
  TK_FN void each_square(int count, const Body& body) const {
    Real square[kSlots * kSquare];
    for (int s = 0; s < task.count; s += kSlots)
      for (int i = 0; i < count; i += kSquare)
        body(square, s, tk::lesser(kSlots, task.count - s), i, tk::lesser(kSquare, count - i));
  }

  Index taped_ = 0;
};

}  // namespace tk::cpu::TK_ISA::wide
