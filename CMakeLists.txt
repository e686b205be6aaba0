cmake_minimum_required(VERSION 3.21)
project(stoker VERSION 0.1.0 LANGUAGES CXX)

option(STOKER_BUILD_PYTHON "Build the Python extension" OFF)
option(STOKER_BUILD_TESTS "Build the C++ tests" OFF)
option(STOKER_UNITY "Compile a folder at a time: faster from cold, slower after an edit" ON)
option(STOKER_WERROR "Treat warnings as errors" OFF)
set(STOKER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_program(STOKER_CCACHE ccache)
if(STOKER_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${STOKER_CCACHE}")
endif()
if(STOKER_SANITIZE)
  add_compile_options(-fsanitize=${STOKER_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${STOKER_SANITIZE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)
include(GNUInstallDirs)
find_package(Threads REQUIRED)
stoker_find_highway()
stoker_find_msgpack()
stoker_find_xxhash()

# For the project's own targets, which may use the internal headers.
function(stoker_own_target target)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           $<$<BOOL:${STOKER_WERROR}>:-Werror>)
  if(STOKER_UNITY)
    stoker_compile_by_folder(${target})
  endif()
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(stoker STATIC ${sources})
add_library(stoker::stoker ALIAS stoker)
stoker_own_target(stoker)
target_compile_features(stoker PUBLIC cxx_std_20)
target_include_directories(stoker PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_include_directories(stoker SYSTEM PRIVATE "${STOKER_HIGHWAY_INCLUDE_DIR}" "${STOKER_MSGPACK_INCLUDE_DIR}"
                                                 "${STOKER_XXHASH_INCLUDE_DIR}")
target_link_libraries(stoker PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(stoker PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
if(STOKER_SANITIZE MATCHES "address")
  # Checks on every pointer and temporary of the unrolled kernels take four times as long to compile.
  # AddressSanitizer still checks each of their accesses.
  file(GLOB simd_sources src/backends/cpu/simd/*.cpp)
  set_property(SOURCE ${simd_sources} PROPERTY COMPILE_OPTIONS
               -fno-sanitize=null,alignment,pointer-overflow,object-size -fno-sanitize-address-use-after-scope)
endif()
# Fusion must not change rounding, and integer arrays wrap as NumPy's do.
target_compile_options(stoker PRIVATE -ffp-contract=off -fno-math-errno -fwrapv)
# Highway compiles AVX-512, AVX2 and the baseline on x86, and the baseline alone elsewhere.
target_compile_definitions(stoker PRIVATE HWY_IS_DEBUG_BUILD=0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  stoker_find_xbyak()
  target_include_directories(stoker SYSTEM PRIVATE "${STOKER_XBYAK_INCLUDE_DIR}")
  target_compile_definitions(stoker PRIVATE "HWY_DISABLED_TARGETS=((HWY_AVX3-1)|HWY_SSE4|HWY_SSSE3)")
else()
  target_compile_definitions(stoker PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()

if(STOKER_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(STOKER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(stokerConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/stoker")
install(TARGETS stoker EXPORT stokerTargets COMPONENT cpp)
install(DIRECTORY include/stoker TYPE INCLUDE COMPONENT cpp)
install(EXPORT stokerTargets NAMESPACE stoker:: DESTINATION "${package_dir}" COMPONENT cpp)
install(FILES cmake/stokerConfig.cmake "${PROJECT_BINARY_DIR}/stokerConfigVersion.cmake"
        DESTINATION "${package_dir}" COMPONENT cpp)
