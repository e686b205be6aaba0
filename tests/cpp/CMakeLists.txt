stoker_find_googletest()

function(stoker_add_test name)
  add_executable(${name} ${ARGN})
  stoker_own_target(${name})
  target_link_libraries(${name} PRIVATE stoker GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
stoker_add_test(engine_tests ${tests} random_graph.cpp)
# Apart, because it replaces operator new.
stoker_add_test(allocation_tests allocations.cpp)
