# Refuses at once a system that would fail minutes into the build.
include(CheckCXXSourceCompiles)

function(stoker_check_platform)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    message(FATAL_ERROR "Stoker runs on Linux only, and this is ${CMAKE_SYSTEM_NAME}. Use WSL or a container.")
  endif()
  set(CMAKE_CXX_STANDARD 20)
  check_cxx_source_compiles("#include <bit>\nint main() { return std::bit_cast<int>(0.0F); }" STOKER_HAS_CXX20)
  if(NOT STOKER_HAS_CXX20)
    unset(STOKER_HAS_CXX20 CACHE)
    message(FATAL_ERROR "${CMAKE_CXX_COMPILER} (${CMAKE_CXX_COMPILER_VERSION}) lacks parts of C++20. "
                        "Install GCC 12 or newer, and name it in the variable CXX.")
  endif()
endfunction()

stoker_check_platform()
