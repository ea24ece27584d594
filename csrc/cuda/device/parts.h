// How a block takes its part of the work, where several blocks share the same samples.
#pragma once

#include "../../kernels/registry.h"
#include "lane.h"

namespace tk::cuda {

// With kByOutput a block runs a model of one output, so its views start at that output. What it
// finds of the input's gradient is one term of a sum over the outputs.
template <class Spec>
struct OneOutput {
  using Real = typename Spec::Real;
  const Block<Spec>& block;

  TK_LANE_FN Evaluate::Args operator()(const Evaluate::Args& args) const {
    return {args.x, own_output(args.y)};
  }
  TK_LANE_FN EvaluateBackward::Args operator()(const EvaluateBackward::Args& args) const {
    return {args.x, own_output(args.gy), own_term()};
  }
  TK_LANE_FN SampleLoss::Args operator()(const SampleLoss::Args& args) const {
    const Targets& all = args.targets;
    return {args.x, own_term(), {own_output(all.values), own_output(all.scale), all.factor}};
  }

  TK_LANE_FN View own_output(View view) const {
    if (view.data) view.data = &view.at<Real>(0, 0, block.part());
    return view;
  }

  TK_LANE_FN View own_term() const {
    constexpr Shape shape = Block<Spec>::shape();
    if constexpr (!(shape.wanted & kWantsInput)) return {};
    const LaneCall& call = block.call;
    const Index row = block.part() * (call.last - call.first) - call.first;
    Real* const terms = static_cast<Real*>(call.partials[kInputGradient]);
    return {terms + row * shape.inputs, 0, shape.inputs, 1};
  }
};

// With kByTangents a block integrates y and only a few of its tangents (kernels/ode/sensitivity.h).
// They fit in registers, and one compiled kernel serves any number of terms.
template <class Spec>
class TangentLane : public Lane<Spec> {
  using Base = Lane<Spec>;
  static constexpr int kSize = Base::shape().outputs, kTangents = Base::shape().terms;

 public:
  using Real = typename Base::Real;
  using Value = typename Base::Value;

  TK_LANE_FN TangentLane(const Block<Spec>& block, const View& start)
      : Base(block), start_(start), first_tangent_(block.part() * kTangents) {
    const Real* terms = static_cast<const Real*>(block.call.weights[kTerms]);
    TK_EACH(i, 2 * kTangents) {
      const int term = first_tangent_ + i / 2 - kSize;
      terms_[i] = 0 <= term && term < block.call.terms ? terms[2 * term + i % 2] : -1;
    }
  }

  TK_LANE_FN Real weight(int block, int i) const {
    return block == kTerms ? terms_[i] : Base::weight(block, i);
  }

  TK_LANE_FN void load(const View& view, Index step, Value* rows, int count) const {
    if (&view != &start_) return Base::load(view, step, rows, count);
    zero_rows(rows, count);
    each_item(count, [&](int row, int slot, Index sample, int item)
                         TK_LAMBDA { rows[row].part[slot] = view.at<Real>(step, sample, item); });
  }

  TK_LANE_FN void store(const View& view, Index step, const Value* rows, int count) const {
    each_item(count, [&](int row, int slot, Index sample, int item) TK_LAMBDA {
      if (row >= kSize || first_tangent_ == 0)
        view.at<Real>(step, sample, item) = rows[row].part[slot];
    });
  }

 private:
  // The rows of this part's state, and their items in the whole state.
  template <class Body>
  TK_LANE_FN void each_item(int count, Body body) const {
    const int items = kSize * (1 + kSize + this->block_.call.terms);
    this->each_sample([&](int slot, Index sample) TK_LAMBDA {
      TK_EACH(row, count) {
        const int item = row < kSize ? row : row + first_tangent_ * kSize;
        if (item < items) body(row, slot, sample, item);
      }
    });
  }

  const View& start_;
  const int first_tangent_;
  Real terms_[2 * kTangents];
};

}  // namespace tk::cuda
