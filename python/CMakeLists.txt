find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is not installed. Install it (pip install nanobind) and try again.")
endif()

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${bindings})
stoker_own_target(_core)
target_link_libraries(_core PRIVATE stoker)

# Stubs come from the module itself, so they cannot drift from it.
set(stubs "${CMAKE_CURRENT_BINARY_DIR}/stubs")
add_custom_command(
  OUTPUT "${stubs}/_core/__init__.pyi"
  COMMAND "${Python_EXECUTABLE}" -m nanobind.stubgen --quiet --recursive --module _core
          --import $<TARGET_FILE_DIR:_core> --output-dir "${stubs}"
  DEPENDS _core)
add_custom_target(stubs ALL DEPENDS "${stubs}/_core/__init__.pyi")

install(TARGETS _core LIBRARY DESTINATION stoker COMPONENT python)
install(DIRECTORY "${stubs}/_core" DESTINATION stoker COMPONENT python)
install(FILES _stoker_hook.py stoker.pth DESTINATION . COMPONENT python)
