// PiNet, the CPD Hadamard recursion. With u_j = U_j x, and a bias in every map:
//   v1        s_j = C_j (u_j * (s_(j-1) + 1)),  s_0 = 0
//   ccp       s_j = u_j * s_(j-1) + s_(j-1),    s_1 = u_1
//   ncp       s_j = u_j * (S_j s_(j-1)),        s_1 = u_1;  ncp_skip adds s_(j-1)
// and y = O s_n. Folded, v1 has no C_1 and no C_n, and ncp has no S_2.
// `inner` is the bracket: C_j's argument in v1, S_j's result in ncp.
#pragma once

#include "traits.h"

namespace tk {

// Only the engine makes the folded variants: see engine/folding.h.
enum PiNetVariant : int { kV1, kCcp, kNcp, kNcpSkip, kFoldedV1, kFoldedNcp };
enum PiNetBlock : int {
  kInputWeight,
  kInputBias,
  kOutputWeight,
  kOutputBias,
  kMixWeight,
  kMixBias
};

struct PiNetTraits {
  static constexpr char kName[] = "pinet";
  static constexpr int kLeastDegree = 1, kVariants = kFoldedV1;
  static TK_FN constexpr int rank_count(const Choices&) { return 1; }

  template <class Add>
  static TK_FN constexpr void weights(const Choices& choices, const Add& add) {
    const int width = choices.rank[0], mixes = mix_count(choices);
    add("input_weight", kInputWeight, {choices.degree, width, choices.inputs});
    add("input_bias", kInputBias, {choices.degree, width});
    add("output_weight", kOutputWeight, {choices.outputs, width});
    add("output_bias", kOutputBias, {choices.outputs});
    if (mixes) add("mix_weight", kMixWeight, {mixes, width, width});
    if (mixes) add("mix_bias", kMixBias, {mixes, width});
  }

  static TK_FN constexpr Footprint derive(Shape& shape) {
    const Index width = shape.rank[0], *sizes = shape.block_size;
    const Index layers =
        sizes[kInputWeight] + sizes[kInputBias] + sizes[kMixWeight] + sizes[kMixBias];
    return {.products = 2 * shape.degree * width,
            .forward_rows = 3 * width,
            .backward_rows = (shape.degree + 2) * width,
            .unrolled_weights = (layers + sizes[kOutputBias]) / shape.degree + sizes[kOutputWeight],
            .separable = false};
  }

  template <class Visit>
  static TK_FN constexpr void matrices(const Shape& shape, const Visit& visit) {
    visit(input(shape, 0));
    visit(mix(shape, 1));
    visit(output(shape));
  }

  static TK_FN constexpr Polynomials expand(const Shape& shape, ProgramWriter& writer) {
    const int width = shape.rank[0];
    const Polynomials us =
        writer.functions(shape.degree, shape.inputs, width, kInputWeight, kInputBias, width, 1);
    const Polynomials mixes =
        writer.functions(mix_count(shape), width, width, kMixWeight, kMixBias, width, 1);
    const Polynomials last =
        writer.functions(1, width, shape.outputs, kOutputWeight, kOutputBias, 0, 1);
    Polynomials state = us.slice(0);
    for (int layer = 1; layer < shape.degree; ++layer) {
      const Polynomials u = us.slice(layer);
      const Polynomials gate =
          shape.variant == kCcp ? state : writer.mix(state, mixes.slice(layer - 1));
      const Polynomials skip = shape.variant == kV1    ? u
                               : shape.variant == kNcp ? Polynomials{}
                                                       : state;
      state = writer.multiply(gate, u, skip);
    }
    // The last state has the most monomials, so v1's last C goes into O first.
    return writer.mix(
        state, shape.variant == kV1 ? writer.mix(mixes.slice(shape.degree - 1), last) : last);
  }

 protected:
  static TK_FN constexpr int mix_count(const Choices& choices) {
    if (choices.variant == kCcp) return 0;
    return choices.degree - (choices.variant == kV1 ? 0 : choices.variant >= kFoldedV1 ? 2 : 1);
  }

  static TK_FN constexpr Map input(const Shape& shape, int layer) {
    const int row = layer * shape.rank[0];
    return {shape.rank[0], shape.inputs, kInputWeight, row * shape.inputs, kInputBias, row};
  }

  static TK_FN constexpr Map mix(const Shape& shape, int layer) {
    const int first = shape.variant == kV1 ? 0 : shape.variant == kFoldedNcp ? 2 : 1;
    const int width = shape.rank[0], row = (layer - first) * width;
    return {width, width, kMixWeight, row * width, kMixBias, row};
  }

  static TK_FN constexpr Map output(const Shape& shape) {
    return {shape.outputs, shape.rank[0], kOutputWeight, 0, kOutputBias, 0};
  }
};

template <ModelLane Lane>
struct PiNet : PiNetTraits {
  using Value = typename Lane::Value;

  static TK_STAGE void forward(Lane& lane, const Value* x, Value* y) {
    TK_SHAPE;
    TK_ROWS(state, shape.rank[0]);
    TK_ROWS(u, shape.rank[0]);
    TK_ROWS(inner, shape.rank[0]);
    each_index<Lane::kUnrollsGroups>(0, shape.degree, [&](int layer) TK_LAMBDA {
      begin_layer(lane, layer, x, state, u, inner);
      end_layer(lane, layer, state, u, inner, state);
    });
    lane.apply(output(shape), state, y);
  }

  template <class Seed>
  static TK_STAGE void backward(Lane& lane, const Value* x, Value* gy, Value* gx, Seed* seed) {
    TK_SHAPE;
    TK_ROWS(states, shape.rank[0] * shape.degree);
    TK_ROWS(us, shape.rank[0] * (Lane::kScarceRows ? 1 : shape.degree));
    TK_ROWS(inners, shape.rank[0] * (Lane::kScarceRows ? 1 : shape.degree));
    const int width = shape.rank[0], kept = Lane::kScarceRows ? 0 : width;
    // Registers cannot be indexed by the layer, so scarce rows are a stack that moves instead.
    const int top = shape.degree - 1;
    const auto state = [&](int layer, int current) TK_LAMBDA {
      return states +
             (Lane::kScarceRows ? lesser(current - layer, top) : greater(layer, 0)) * width;
    };
    each_index<Lane::kUnrollsGroups>(0, shape.degree, [&](int layer) TK_LAMBDA {
      if constexpr (Lane::kScarceRows) {
        TK_UNROLL for (int i = top * width - 1; i >= 0; --i) states[i + width] = states[i];
      }
      Value *u = us + layer * kept, *inner = inners + layer * kept;
      begin_layer(lane, layer, x, state(layer - 1, layer), u, inner);
      end_layer(lane, layer, state(layer - 1, layer), u, inner, state(layer, layer));
    });
    Value* const gstate = state(top, top);
    if (seed) {
      lane.apply(output(shape), gstate, gy);
      seed->replace_by_derivatives(lane, gy);
    }
    lane.accumulate(output(shape), gy, gstate);
    lane.template apply_transposed<false>(output(shape), gy, gstate);
    if (gx) zero_rows(gx, shape.inputs);
    each_index<Lane::kUnrollsGroups>(0, shape.degree, [&](int later) TK_LAMBDA {
      const int layer = top - later;
      Value* const before = state(layer - 1, layer);
      Value *u = us + layer * kept, *inner = inners + layer * kept;
      if (Lane::kScarceRows) begin_layer(lane, layer, x, before, u, inner);
      reverse_layer(lane, layer, before, u, inner, gstate);
      lane.accumulate(input(shape, layer), u, x);
      if (gx) lane.template apply_transposed<true>(input(shape, layer), u, gx);
      if (Lane::kScarceRows) copy_rows(before, before + width, (top - 1) * width);
    });
  }

 private:
  static TK_FN bool is_v1(const Shape& shape) {
    return shape.variant == kV1 || shape.variant == kFoldedV1;
  }

  static TK_FN bool is_folded_away(const Shape& shape, int layer) {
    return shape.variant == kFoldedNcp && layer == 1;
  }

  // Whether ncp's product is its whole state.
  static TK_FN bool is_plain_ncp(const Shape& shape) {
    return shape.variant == kNcp || shape.variant == kFoldedNcp;
  }

  // Whether this layer of v1 has its C.
  static TK_FN bool mixes(const Shape& shape, int layer) {
    return shape.variant == kV1 || (0 < layer && layer < shape.degree - 1);
  }

  static TK_LANE_FN void begin_layer(Lane& lane, int layer, const Value* x, const Value* before,
                                     Value* u, Value* inner) {
    TK_SHAPE;
    lane.apply(input(shape, layer), x, u);
    if (is_v1(shape)) {
      if (layer == 0) return copy_rows(inner, u, shape.rank[0]);
      TK_UNROLL for (int i = 0; i < shape.rank[0]; ++i) inner[i] = u[i] * before[i] + u[i];
    } else if (is_folded_away(shape, layer)) {
      copy_rows(inner, before, shape.rank[0]);
    } else if (shape.variant != kCcp && layer > 0) {
      lane.apply(mix(shape, layer), before, inner);
    }
  }

  static TK_LANE_FN void end_layer(Lane& lane, int layer, const Value* before, const Value* u,
                                   const Value* inner, Value* after) {
    TK_SHAPE;
    if (is_v1(shape)) {
      if (mixes(shape, layer)) return lane.apply(mix(shape, layer), inner, after);
      return copy_rows(after, inner, shape.rank[0]);
    }
    if (layer == 0) return copy_rows(after, u, shape.rank[0]);
    const Value* gate = shape.variant == kCcp ? before : inner;
    TK_UNROLL for (int i = 0; i < shape.rank[0]; ++i) after[i] =
        is_plain_ncp(shape) ? u[i] * gate[i] : u[i] * gate[i] + before[i];
  }

  // Takes gstate back through one layer, and replaces u by its cotangent.
  static TK_LANE_FN void reverse_layer(Lane& lane, int layer, const Value* before, Value* u,
                                       Value* inner, Value* gstate) {
    TK_SHAPE;
    const int width = shape.rank[0];
    if (is_v1(shape)) {
      if (mixes(shape, layer)) {
        lane.accumulate(mix(shape, layer), gstate, inner);
        lane.template apply_transposed<false>(mix(shape, layer), gstate, inner);
      } else {
        copy_rows(inner, gstate, width);
      }
      if (layer == 0) return copy_rows(u, inner, width);
      TK_UNROLL for (int i = 0; i < width; ++i) {
        gstate[i] = inner[i] * u[i];
        u[i] = inner[i] * before[i] + inner[i];
      }
    } else if (layer == 0) {
      copy_rows(u, gstate, width);
    } else if (shape.variant == kCcp) {
      TK_UNROLL for (int i = 0; i < width; ++i) {
        const Value g = gstate[i];
        gstate[i] = g * u[i] + g;
        u[i] = g * before[i];
      }
    } else {
      TK_UNROLL for (int i = 0; i < width; ++i) {
        const Value gu = gstate[i] * inner[i];
        inner[i] = gstate[i] * u[i];
        u[i] = gu;
      }
      if (is_folded_away(shape, layer)) return copy_rows(gstate, inner, width);
      lane.accumulate(mix(shape, layer), inner, before);
      if (is_plain_ncp(shape)) zero_rows(gstate, width);
      lane.template apply_transposed<true>(mix(shape, layer), inner, gstate);
    }
  }
};

}  // namespace tk
