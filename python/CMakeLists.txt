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

# Stubs come from the module itself, so they cannot drift from it. It is imported from a bare package,
# with -S so that an installed Stoker cannot take its place.
set(package "${CMAKE_CURRENT_BINARY_DIR}/stoker")
file(WRITE "${package}/__init__.py" "")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
add_custom_command(
  OUTPUT "${package}/_core/__init__.pyi"
  COMMAND "${Python_EXECUTABLE}" -S "${NB_DIR}/stubgen.py" --quiet --recursive --module stoker._core
          --import "${CMAKE_CURRENT_BINARY_DIR}" --output-dir "${package}"
  DEPENDS _core)
add_custom_target(stubs ALL DEPENDS "${package}/_core/__init__.pyi")

install(TARGETS _core LIBRARY DESTINATION stoker COMPONENT python)
install(DIRECTORY "${package}/_core" DESTINATION stoker COMPONENT python)
install(FILES _stoker_hook.py stoker.pth DESTINATION . COMPONENT python)
