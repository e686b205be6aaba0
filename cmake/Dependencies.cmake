# A system package first, else a pinned download, else an error that names the package to install.

include("${CMAKE_CURRENT_LIST_DIR}/Platform.cmake")

# Unpacks a pinned git tag and sets <name>_SOURCE_DIR.
function(stoker_download name repository tag package)
  find_package(Git QUIET)
  set(folder "${CMAKE_BINARY_DIR}/_deps/${name}-${tag}")
  # Behind a firewall, each attempt would wait out its time.
  get_property(has_failed GLOBAL PROPERTY STOKER_DOWNLOAD_FAILED)
  if(GIT_FOUND AND NOT has_failed AND NOT EXISTS "${folder}")
    message(STATUS "${name} is not installed: downloading ${tag}")
    execute_process(COMMAND "${GIT_EXECUTABLE}" clone --quiet --depth 1 --branch "${tag}" "${repository}" "${folder}"
                    OUTPUT_QUIET ERROR_QUIET TIMEOUT 120 RESULT_VARIABLE failure)
    if(failure)
      file(REMOVE_RECURSE "${folder}")
      set_property(GLOBAL PROPERTY STOKER_DOWNLOAD_FAILED TRUE)
    endif()
  endif()
  if(NOT EXISTS "${folder}/.git")
    # Configuring goes on, so that one attempt names all that is missing.
    message(SEND_ERROR "${name} is not installed, and git could not download it from ${repository}. "
                       "Install it (Debian and Ubuntu: apt-get install ${package}) and try again.")
  endif()
  set(${name}_SOURCE_DIR "${folder}" PARENT_SCOPE)
endfunction()

# Only Highway's headers are used, so nothing of it is linked or shipped.
function(stoker_find_highway)
  find_path(STOKER_HIGHWAY_INCLUDE_DIR hwy/highway.h)
  if(NOT STOKER_HIGHWAY_INCLUDE_DIR)
    stoker_download(highway https://github.com/google/highway.git 1.2.0 libhwy-dev)
    set(STOKER_HIGHWAY_INCLUDE_DIR "${highway_SOURCE_DIR}" PARENT_SCOPE)
  endif()
endfunction()

# The x86 assembler, which is headers too.
function(stoker_find_xbyak)
  find_path(STOKER_XBYAK_INCLUDE_DIR xbyak/xbyak.h)
  if(NOT STOKER_XBYAK_INCLUDE_DIR)
    stoker_download(xbyak https://github.com/herumi/xbyak.git v6.68 libxbyak-dev)
    set(STOKER_XBYAK_INCLUDE_DIR "${xbyak_SOURCE_DIR}" PARENT_SCOPE)
  endif()
endfunction()

# The model file's encoding and its checksum, which are headers too.
function(stoker_find_msgpack)
  find_path(STOKER_MSGPACK_INCLUDE_DIR msgpack.hpp)
  if(NOT STOKER_MSGPACK_INCLUDE_DIR)
    stoker_download(msgpack https://github.com/msgpack/msgpack-c.git cpp-6.1.1 libmsgpack-cxx-dev)
    set(STOKER_MSGPACK_INCLUDE_DIR "${msgpack_SOURCE_DIR}/include" PARENT_SCOPE)
  endif()
endfunction()

function(stoker_find_xxhash)
  find_path(STOKER_XXHASH_INCLUDE_DIR xxhash.h)
  if(NOT STOKER_XXHASH_INCLUDE_DIR)
    stoker_download(xxhash https://github.com/Cyan4973/xxHash.git v0.8.2 libxxhash-dev)
    set(STOKER_XXHASH_INCLUDE_DIR "${xxhash_SOURCE_DIR}" PARENT_SCOPE)
  endif()
endfunction()

macro(stoker_find_googletest)
  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    stoker_download(googletest https://github.com/google/googletest.git v1.14.0 libgtest-dev)
    set(INSTALL_GTEST OFF)
    add_subdirectory("${googletest_SOURCE_DIR}" googletest EXCLUDE_FROM_ALL)
  endif()
endmacro()
