// What passes between the wide plan's driver and its code for each instruction set.
//
// The wide plan runs the same models on a lane of its own. That lane holds up to a few hundred
// samples, and its matrix products are blocked for the caches and can be shared among threads.
#pragma once

#include "../../kernels/squared_error.h"
#include "../worker.h"

namespace tk::cpu::wide {

// The vectors in a lane's value. The long one is no power of two, so its rows use every cache set.
constexpr int kShortLane = 4, kLongLane = 20;

// A multilinear layer has a model's kCore and kOutput, and these.
enum LayerBlock : int {
  kLayerBias = kBlocks,
  kFirstFactor,  // [features, rank], one for each mode
  kWideBlocks = kFirstFactor + kMaxDegree
};

// A backward pass finds y's cotangent in y or, given targets, differentiates their squared error.
// It writes the gx that have data.
struct ModelArgs {
  View x, gx, y;
  Targets targets;
};

struct LayerArgs {
  int modes;
  int features[kMaxDegree];  // of each input that has a factor, else 0
  bool cp;                   // the modes are multiplied elementwise, and there is no core
  View x[kMaxDegree], gx[kMaxDegree], y;
  Targets targets;
};

// How a model is computed. It depends on the model alone, so both passes find the same.
struct Layout {
  Shape shape;
  // A fused contraction (contraction.h) has a second Kronecker product, of the modes before the
  // split. This shape has only those.
  bool fused;
  Shape leading;
  // The activations that a forward pass may keep: the first `kept_rows` results of the maps whose
  // block has its bit set.
  int kept_blocks;
  Index kept_rows;
};

enum class Tape { kNone, kRecord, kReplay };

// Of the weights, inputs and results. Sums of bfloat16 are float32.
enum class Format { kFloat32, kFloat64, kBfloat16 };

struct Job {
  bool backward;
  Format format;
  Layout layout;
  const ModelArgs* model;  // one of these two is null
  const LayerArgs* layer;
  void* kept;  // null, or [kept_samples / slots][kept_rows] vectors
  const void* weights[kWideBlocks] = {};
  // The driver chooses these.
  int lane_vectors = 0;
  Tape tape = Tape::kNone;
  Index kept_samples = 0;
};

// Where a gradient goes.
struct Sum {
  void* data;
  bool adds, bfloat16;
};

// What a thread needs for its part of the work.
struct Hand {
  Stack stack;
  Listener* listener;
};

// The threads that share each product of a lane. `run` calls body(context, part, hand) in parallel.
struct Crew {
  using Body = void (*)(const void* context, int part, Hand);
  int size;
  void (*run)(void* host, int parts, Hand caller, Body, const void* context);
  void* host;
};

// One lane's samples. A kernel must sum each matrix's gradient exactly once, as the first lane
// overwrites it.
struct Task {
  Index first;
  int count;
  Sum gradients[kWideBlocks];
  double loss;
  Crew crew;
  Hand hand;
};

struct Kernels {
  int vector_bytes;
  void (*run)(const Job&, Task&);
  void (*merge)(Format, const Sum& to, Index first, const void* from, Index count);
};

}  // namespace tk::cpu::wide
