# The part of tuckerops that needs no torch, with its native tests: `make check-native` runs them.
# setup.py builds the package.
cmake_minimum_required(VERSION 3.20)
project(tuckerops LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
enable_testing()

file(GLOB_RECURSE headers CONFIGURE_DEPENDS csrc/*.h)
file(GLOB engine CONFIGURE_DEPENDS csrc/engine/*.cpp)
file(GLOB cpu CONFIGURE_DEPENDS csrc/cpu/*.cpp csrc/cpu/wide/*.cpp)
file(GLOB launcher CONFIGURE_DEPENDS csrc/cuda/*.cpp)
file(GLOB emulator CONFIGURE_DEPENDS tests/cuda/emulator/*.cpp)
list(FILTER cpu EXCLUDE REGEX "/stack.cpp$")

set(address_flags -fsanitize=address,undefined -fno-sanitize-recover=all)
set(thread_flags -fsanitize=thread)
add_compile_options(-g1 -fopenmp-simd)

# Whatever links one of these libraries is built with its sanitizer.
foreach(sanitizer address thread)
  add_library(engine_${sanitizer} STATIC
    ${engine} tests/native/harness.cpp tests/native/models.cpp tests/native/csid.cpp
    tests/native/kalman.cpp)
  target_compile_options(engine_${sanitizer} PUBLIC ${${sanitizer}_flags})
  target_link_options(engine_${sanitizer} PUBLIC ${${sanitizer}_flags})
  target_link_libraries(engine_${sanitizer} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

add_executable(cpu_address
  tests/native/cpu_test.cpp tests/native/layers.cpp tests/native/exact_stack.cpp ${cpu})
target_link_libraries(cpu_address engine_address)
add_test(NAME cpu_address COMMAND cpu_address)

set(cuda_build ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/csrc/cuda/build.py)
execute_process(COMMAND ${cuda_build} headers OUTPUT_VARIABLE cuda_headers)
if(NOT cuda_headers)
  message(FATAL_ERROR "cuda.h or nvrtc.h is missing: install requirements/dev.txt")
endif()
add_custom_command(OUTPUT kernel_source.cpp
  COMMAND ${cuda_build} embed kernel_source.cpp DEPENDS ${headers} csrc/cuda/build.py)

foreach(sanitizer address thread)
  # The emulator stands in for the driver and NVRTC, and compiles each kernel with the sanitizer.
  list(JOIN ${sanitizer}_flags " " flags)
  add_library(driver_${sanitizer} SHARED ${emulator})
  target_include_directories(driver_${sanitizer} SYSTEM PUBLIC ${cuda_headers})
  target_link_libraries(driver_${sanitizer} PRIVATE engine_${sanitizer})
  target_compile_definitions(driver_${sanitizer} PRIVATE
    EMULATOR_COMPILER="${CMAKE_CXX_COMPILER} -g1 ${flags}"
    EMULATOR_FOLDER="${PROJECT_SOURCE_DIR}/tests/cuda/emulator")

  add_executable(emulator_${sanitizer} tests/native/emulator_test.cpp ${launcher} kernel_source.cpp)
  target_link_libraries(emulator_${sanitizer} engine_${sanitizer} driver_${sanitizer})
  target_compile_definitions(emulator_${sanitizer} PRIVATE
    EMULATOR_LIBRARY="$<TARGET_FILE:driver_${sanitizer}>")
  add_test(NAME emulator_${sanitizer} COMMAND emulator_${sanitizer})
endforeach()

find_program(nvcc nvcc)
if(nvcc)
  set(instances ${PROJECT_SOURCE_DIR}/tests/native/instances.cu)
  add_custom_command(OUTPUT instances.cubin DEPENDS ${instances} ${headers}
    COMMAND ${nvcc} -std=c++20 -arch=sm_90 -cubin --expt-relaxed-constexpr -Werror all-warnings
      -ccbin ${CMAKE_CXX_COMPILER} ${instances} -o instances.cubin)
  add_custom_target(nvcc_instances ALL DEPENDS instances.cubin)
else()
  message(STATUS "There is no nvcc, so only NVRTC will compile the CUDA kernels")
endif()
