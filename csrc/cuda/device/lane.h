// The CUDA lane (see kernels/lane.h): a thread with a few samples, in a warp that shares gradients.
#pragma once

#include "gradients.h"

namespace tk::cuda {

template <class Spec>
class Lane {
  using Here = Block<Spec>;
  static constexpr int kSlots = Here::tuning().slots;

 public:
  using Real = typename Spec::Real;
  using Value = Pack<Real, kSlots>;
  static constexpr bool kScarceRows = true;
  static constexpr bool kUnrollsGroups = Here::tuning().unrolls_groups;
  static constexpr bool kUnrollsStages = Here::tuning().unrolls_stages;
  static constexpr int kWarpSamples = kWarp * kSlots;

  TK_LANE_FN explicit Lane(const Here& block) : block_(block), gradients_(block) {}

  // Slot s of the warp's thread m takes sample first + s * kWarp + m.
  TK_LANE_FN void move_to(Index first) { first_ = first; }
  TK_LANE_FN void count_step() { gradients_.count_step(); }
  TK_LANE_FN void release_gradients() { gradients_.release(); }

  static TK_FN constexpr Shape shape() { return Here::shape(); }
  static TK_LANE_FN bool interrupted() { return false; }
  static TK_LANE_FN bool any(bool condition) { return __any_sync(~0u, condition); }
  // A warp has no cheap way to pack the samples that are left, so it sets none aside.
  static TK_LANE_FN bool keep_only(const Mask<kSlots>& kept) { return !any(!everywhere(kept)); }
  static TK_FN constexpr bool was_set_aside() { return false; }
  static TK_LANE_FN Real& at(Value& value, int slot) { return value.part[slot]; }

  static TK_LANE_FN int run_length(int variables, int degree) {
    static constexpr RunLengths table = run_lengths();
    return table.counts[degree][variables];
  }

  // Without a branch, which the compiler would turn back into an address.
  static TK_LANE_FN void copy_if(bool condition, Value* to, const Value* from, int count) {
    TK_EACH(i, count) TK_EACH(s, kSlots) {
      to[i].part[s] = tk::choose(condition, from[i].part[s], to[i].part[s]);
    }
  }

  static TK_LANE_FN Value get(const Value* rows, int count, int i) {
    Value value = rows[0];
    TK_EACH(j, count) copy_if(j == i, &value, rows + j, 1);
    return value;
  }

  static TK_LANE_FN void set(Value* rows, int count, int i, const Value& value) {
    TK_EACH(j, count) copy_if(j == i, rows + j, &value, 1);
  }

  TK_LANE_FN Value& tape(Index row) const {
    const LaneCall& call = block_.call;
    const Index first_row = Here::warp_in_grid(block_.warp) * call.tape_rows;
    return static_cast<Value*>(call.tape)[(first_row + row) * kWarp + Here::member()];
  }

  TK_LANE_FN Mask<kSlots> valid() const {
    Mask<kSlots> mask;
    TK_EACH(s, kSlots) mask.part[s] = sample(s) < block_.call.last;
    return mask;
  }

  template <class Body>
  TK_LANE_FN void each_sample(Body body) const {
    TK_EACH(s, kSlots) if (sample(s) < block_.call.last) body(s, sample(s));
  }

  static TK_LANE_FN Real weight(int block, int i) {
    return Here::weights()[Here::matrices(block).weights + i];
  }

  // Both products read the weights in their order, so that the compiler loads them as vectors.
  static TK_LANE_FN void apply(const Map& map, const Value* in, Value* out) {
    const Real* weights = matrix(map);
    const bool biased = map.bias_block != kNoBlock;
    TK_EACH(r, map.rows) out[r] = biased ? Value(weights[r]) : Value(weights[r]) * in[0];
    TK_UNROLL for (int c = !biased; c < map.columns; ++c) {
      TK_EACH(r, map.rows) out[r].add_product(weights[(biased + c) * map.rows + r], in[c]);
    }
  }

  template <bool kAdds>
  static TK_LANE_FN void apply_transposed(const Map& map, const Value* g, Value* out) {
    __syncwarp();  // only so that the assembler does not keep the forward pass's weights until now
    const Real* weights = matrix(map) + (map.bias_block != kNoBlock ? map.rows : 0);
    TK_EACH(c, map.columns) {
      if (!kAdds) out[c] = Value(weights[c * map.rows]) * g[0];
      TK_UNROLL for (int r = !kAdds; r < map.rows; ++r) out[c].add_product(
          weights[c * map.rows + r], g[r]);
    }
  }

  TK_LANE_FN void accumulate(const Map& map, const Value* g, const Value* in) {
    gradients_.add(Here::matrices(map.block), index_of(map), g, in);
  }

  TK_LANE_FN void add_loss(const Value& value) { gradients_.add_loss(value); }

  TK_LANE_FN void load(const View& view, Index step, Value* rows, int count) const {
    const auto read = [&]<int kWidth>() TK_LAMBDA {
      TK_EACH(s, kSlots) {
        const Real* from = &view.at<Real>(step, lesser(sample(s), block_.call.last - 1), 0);
        TK_EACH(i, count / kWidth) {
          const auto vector = *reinterpret_cast<const Pack<Real, kWidth>*>(
              from + i * (kWidth > 1 ? kWidth : view.item));
          TK_EACH(j, kWidth) rows[i * kWidth + j].part[s] = vector.part[j];
        }
      }
    };
    with_widest_vector(view, count, read);
  }

  // The whole warp must call it.
  TK_LANE_FN void store(const View& view, Index step, const Value* rows, int count) const {
    const bool odd = count % 2 && count > 1 && count * kWarpSamples <= kStage;
    if (odd && view.item == 1 && view.sample == count)
      return store_through_stage(&view.at<Real>(step, first_, 0), rows, count);
    const auto write = [&]<int kWidth>() TK_LAMBDA {
      each_sample([&](int s, Index sample) TK_LAMBDA {
        Real* to = &view.at<Real>(step, sample, 0);
        TK_EACH(i, count / kWidth) {
          Pack<Real, kWidth> vector;
          TK_EACH(j, kWidth) vector.part[j] = rows[i * kWidth + j].part[s];
          *reinterpret_cast<Pack<Real, kWidth>*>(to + i * (kWidth > 1 ? kWidth : view.item)) =
              vector;
        }
      });
    };
    with_widest_vector(view, count, write);
  }

 protected:
  TK_LANE_FN Index sample(int slot) const { return first_ + slot * kWarp + Here::member(); }

  const Here& block_;

 private:
  static constexpr int kStage = Here::layout().stage;

  struct RunLengths {
    int counts[Here::shape().degree + 1][Here::shape().inputs + 1];
  };

  static TK_FN constexpr RunLengths run_lengths() {
    constexpr Shape sizes = shape();
    RunLengths table{};
    for (int degree = 0; degree <= sizes.degree; ++degree)
      for (int variables = 1; variables <= sizes.inputs && sizes.monomials; ++variables)
        table.counts[degree][variables] = homogeneous_count(variables, degree);
    return table;
  }

  static TK_LANE_FN int index_of(const Map& map) { return map.offset / (map.rows * map.columns); }

  static TK_LANE_FN const Real* matrix(const Map& map) {
    // Left alone, the compiler keeps every weight that it has once loaded, and runs out of
    // registers.
    if constexpr (!Here::tuning().hoists_weights) asm volatile("" ::: "memory");
    const Matrices each = Here::matrices(map.block);
    return Here::weights() + each.weights + index_of(map) * each.stride;
  }

  template <class Move>
  static TK_LANE_FN void with_widest_vector(const View& view, int count, Move move) {
    constexpr int kWidest = kVectorBytes / sizeof(Real);
    const int width = count % kWidest == 0 ? kWidest : count % 2 == 0 ? 2 : 1;
    const Index start = reinterpret_cast<Index>(view.data) / sizeof(Real);
    if (width == 1 || view.item != 1 || ((start | view.step | view.sample) & (width - 1)))
      return move.template operator()<1>();
    if (width == kWidest) return move.template operator()<kWidest>();
    move.template operator()<2>();
  }

  // No vector divides an odd row, so the warp transposes its rows to write whole cache lines.
  TK_LANE_FN void store_through_stage(Real* to, const Value* rows, int count) const {
    Real* stage = Here::stage(block_.warp);
    const int member = Here::member();
    const int size = static_cast<int>(lesser<Index>(block_.call.last - first_, kWarpSamples));
    __syncwarp();
    TK_EACH(s, kSlots) TK_EACH(i, count) stage[(s * kWarp + member) * count + i] = rows[i].part[s];
    __syncwarp();
    TK_EACH(i, kSlots * count) {
      if (i * kWarp + member < size * count) to[i * kWarp + member] = stage[i * kWarp + member];
    }
  }

  Gradients<Spec> gradients_;
  Index first_ = 0;
};

}  // namespace tk::cuda
