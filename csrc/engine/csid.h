// The CSID operations, on raw memory and for any back end. Callers have checked the arrays' sizes.
#pragma once

#include <vector>

#include "backend.h"

namespace tk::csid {

void products(const Context&, const Gather&, void* product);
void products_backward(const Context&, const Gather&, const void* product_gradient,
                       void* table_gradient, void* fraction_gradient);

// What the host knows of a mode.
struct ModeLayout {
  int levels, band;
  bool interpolate;
  Index runs;
};

// The arrays are those of Refresh, Normal and Solve, for all the modes, one after another.
struct Sweep {
  std::vector<ModeLayout> modes;
  void *table, *product, *energy;
  const Index *offsets, *runs, *first_run;
  const int* order;
  const void *position, *visits, *shares, *stiffness;
  const void *weight, *target, *output, *coupling, *ridge, *smooth, *noise;
  Index samples;
  int rank, outputs;
  double centre;
  bool by_row;
};

void refresh(const Context&, const Refresh::Args&);

// Updates every factor once, in order. `product` holds the Hadamard products, before and after.
void sweep(const Context&, const Sweep&);

}  // namespace tk::csid
