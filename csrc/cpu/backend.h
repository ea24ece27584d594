// The CPU back end: chooses an instruction set, shares samples among threads, sums their gradients.
#pragma once

#include <string>
#include <vector>

#include "../engine/backend.h"

namespace tk::cpu {

Backend& backend();

// Those that this machine can run, the fastest first. It is the one in use at the start.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void use_instruction_set(const std::string& name);

// The most floating-point operations a second that this many threads reach with it, as measured.
double fma_peak(Dtype dtype, int threads);

}  // namespace tk::cpu
