cmake_minimum_required(VERSION 3.21)
project(stoker_c_examples LANGUAGES C)

find_package(stoker REQUIRED)

foreach(example serve fine_tune)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE stoker::serve)
endforeach()
