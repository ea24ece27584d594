// The source of each kernel. It only instantiates a template of device/entries.h.
#pragma once

#include <string>
#include <vector>

#include "plan.h"

namespace tk::cuda {

constexpr const char* kEntryName = "tuckerops_kernel";
constexpr const char* kHeaderName = "tuckerops.h";
// device/entries.h with all that it includes, which build.py embeds in the binary.
extern const char kHeaderText[];

struct Source {
  std::string text;
  std::vector<std::string> options;
};

Source lane_source(const Specialisation& specialisation);
Source team_source(TeamKernel kernel, Dtype dtype);
// Expand or ExpandBackward, for one model.
Source expansion_source(TeamKernel kernel, Dtype dtype, const Choices& choices);
Source column_sums_source(Dtype dtype);

const std::vector<std::string>& lane_kernel_names();
const std::vector<std::string>& team_kernel_names();

}  // namespace tk::cuda
