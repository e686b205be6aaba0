stoker_find_googletest()

function(stoker_add_test name)
  add_executable(${name} ${ARGN})
  stoker_own_target(${name})
  # The C API's objects, since its shared library holds a second engine.
  target_sources(${name} PRIVATE $<TARGET_OBJECTS:stoker_serve>)
  target_compile_definitions(${name} PRIVATE STOKER_FIXTURES="${PROJECT_SOURCE_DIR}/tests/python/fixtures")
  target_link_libraries(${name} PRIVATE stoker GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_filter=-OnOpenCl.*:Fuzz.*)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "STOKER_DEVICE=cpu;STOKER_VERIFY=1")
endfunction()

if(STOKER_SANITIZE STREQUAL "thread")
  stoker_add_test(races races.cpp)
  # PoCL orders its threads in ways that the sanitizer cannot see.
  set_tests_properties(races PROPERTIES ENVIRONMENT
                       "STOKER_DEVICE=cpu;STOKER_VERIFY=1;STOKER_CACHE_DIR=${CMAKE_BINARY_DIR}/kernels;TSAN_OPTIONS=ignore_noninstrumented_modules=1")
  return()
endif()

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
stoker_add_test(engine_tests ${tests} random_graph.cpp)
# In two halves, so that two cores share them.
add_test(NAME engine_tests_2 COMMAND engine_tests --gtest_filter=-OnOpenCl.*:Fuzz.*)
set(half "STOKER_DEVICE=cpu;STOKER_VERIFY=1;GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX")
set_tests_properties(engine_tests PROPERTIES ENVIRONMENT "${half}=0")
set_tests_properties(engine_tests_2 PROPERTIES ENVIRONMENT "${half}=1")
add_test(NAME fuzz_tests COMMAND engine_tests --gtest_filter=Fuzz.*)
set_tests_properties(fuzz_tests PROPERTIES TIMEOUT 600 ENVIRONMENT
                     "STOKER_DEVICE=cpu;ASAN_OPTIONS=max_allocation_size_mb=256:hard_rss_limit_mb=2048")
# Apart, because it replaces operator new.
stoker_add_test(allocation_tests allocations.cpp)

# PoCL's compiler leaks.
add_test(NAME opencl_tests COMMAND engine_tests --gtest_filter=OnOpenCl.*)
# The longest, so it starts first.
set_tests_properties(opencl_tests PROPERTIES COST 100 ENVIRONMENT
                     "ASAN_OPTIONS=detect_leaks=0;STOKER_VERIFY=1;STOKER_CACHE_DIR=${CMAKE_BINARY_DIR}/kernels")

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
add_library(mpi_signatures OBJECT mpi_signatures.cpp)
stoker_own_target(mpi_signatures)
target_link_libraries(mpi_signatures PRIVATE stoker MPI::MPI_CXX)
