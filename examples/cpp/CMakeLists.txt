cmake_minimum_required(VERSION 3.21)
project(fashion_mnist LANGUAGES CXX)

find_package(stoker REQUIRED)
find_package(ZLIB REQUIRED)

add_executable(fashion_mnist fashion_mnist.cpp)
target_link_libraries(fashion_mnist PRIVATE stoker::stoker ZLIB::ZLIB)
