// What a test can set and observe in the emulator. tests/cuda/conftest.py mirrors it.
#pragma once

extern "C" {

struct EmulatorControls {
  int architecture = 90;
  int shared_bytes = 227 << 10;  // per block
  int capturing = 0;             // as if every stream were being captured into a graph
  int fails_launches = 0;
  int skips_warp_barriers = 0;
  int compilations = 0, launches = 0, waits = 0;
};

// A stream is the address of one of these, or null.
struct CUstream_st {
  int device;
  int launches;
};

extern EmulatorControls emulator_controls;
}

namespace emulator {

constexpr int kDevices = 2, kProcessors = 2;

}  // namespace emulator
