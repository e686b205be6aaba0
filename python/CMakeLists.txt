option(STOKER_PORTABLE "Link the C++ library into the extension, for systems whose own is older" OFF)
set(STOKER_LICENCES "" CACHE PATH "A folder of other libraries' licences, for the wheel to carry")

find_package(Python 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python 3.11 or newer was not found with its headers. "
                      "Install them (Debian and Ubuntu: apt-get install python3-dev) and try again.")
endif()
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is not installed. Install it (pip install nanobind) and try again.")
endif()

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${bindings})
stoker_own_target(_core)
target_link_libraries(_core PRIVATE stoker)
if(STOKER_PORTABLE)
  # With any of its symbols exported, this copy would mix with the one that TensorFlow or PyTorch loads.
  set(exports "${CMAKE_CURRENT_BINARY_DIR}/exports.map")
  file(WRITE "${exports}" "{ global: PyInit__core; local: *; };\n")
  target_link_options(_core PRIVATE -static-libstdc++ "LINKER:--version-script=${exports}")
endif()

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
if(STOKER_PORTABLE)
  # Some compilers add their own folder, where a user's machine must not look for libraries.
  install(CODE "file(RPATH_REMOVE FILE \"\${CMAKE_INSTALL_PREFIX}/stoker/$<TARGET_FILE_NAME:_core>\")" COMPONENT python)
endif()
install(DIRECTORY "${package}/_core" DESTINATION stoker COMPONENT python)
install(FILES _stoker_hook.py stoker.pth DESTINATION . COMPONENT python)
if(STOKER_LICENCES)
  install(DIRECTORY "${STOKER_LICENCES}/" DESTINATION "${SKBUILD_METADATA_DIR}/licenses" COMPONENT python)
endif()
