# A stand-in for NVIDIA's driver, for tests only. See README.md.
cmake_minimum_required(VERSION 3.21)
project(cuda_stand_in LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(NVIDIA_WHEELS "" CACHE PATH "The folder nvidia/cu13 of NVIDIA's wheels, with cuda.h, nvrtc.h and NVRTC")
set(NVIDIA_LIBRARIES "" CACHE PATH "The folder nvidia of the wheels of cuBLAS, cuDNN and CCCL, for their headers")

# Threads are fibers that jump between stacks, which a fortified longjmp forbids.
add_compile_options(-O2 -U_FORTIFY_SOURCE -Wall -Wextra -Wno-missing-field-initializers -Werror)
include_directories(SYSTEM "${NVIDIA_WHEELS}/include" "${NVIDIA_WHEELS}/../nccl/include"
                    "${NVIDIA_LIBRARIES}/cu13/include" "${NVIDIA_LIBRARIES}/cudnn/include")

# Each has a folder of its own, so that a test can leave one out.
function(add_stand_in name version)
  add_library(${name} SHARED ${ARGN})
  set_target_properties(${name} PROPERTIES SOVERSION ${version} LIBRARY_OUTPUT_DIRECTORY ${name})
endfunction()

add_stand_in(cuda 1 machine.cpp devices.cpp memory.cpp streams.cpp kernels.cpp threads.cpp)
target_compile_definitions(cuda PRIVATE DEVICE_HEADER="${PROJECT_SOURCE_DIR}/device.h")
add_stand_in(nvrtc 13 nvrtc.cpp)
target_compile_definitions(nvrtc PRIVATE REAL_NVRTC_FOLDER="${NVIDIA_WHEELS}/lib")
add_stand_in(cublasLt 13 cublas.cpp)
target_link_libraries(cublasLt PRIVATE cuda)
add_stand_in(cudnn 9 cudnn.cpp cudnn_graph.cpp)
target_link_libraries(cudnn PRIVATE cuda)
add_stand_in(nccl 2 nccl.cpp)
target_link_libraries(nccl PRIVATE cuda)

# With a driver that refuses every call, the real cuDNN loads, and can choose kernels for a card that is not here.
file(READ "${NVIDIA_WHEELS}/include/cuda.h" header)
string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]+" functions "${header}")
list(REMOVE_DUPLICATES functions)
list(TRANSFORM functions REPLACE "(.+)" "REFUSE(\\1)")
list(JOIN functions "\n" functions)
file(CONFIGURE OUTPUT no_driver.cpp CONTENT "#define REFUSE(name) extern \"C\" int name() { return 34; }\n${functions}\n")
add_stand_in(no_driver 1 "${PROJECT_BINARY_DIR}/no_driver.cpp")
set_target_properties(no_driver PROPERTIES OUTPUT_NAME cuda)

add_library(signatures OBJECT signatures.cpp)
target_include_directories(signatures PRIVATE ../../src)
