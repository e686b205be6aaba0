# libstoker_serve: the engine behind the C API of include/stoker/serve.h, with no other symbol visible.
add_library(stoker_serve SHARED src/c/serve.cpp)
add_library(stoker::serve ALIAS stoker_serve)
stoker_own_target(stoker_serve)
target_link_libraries(stoker_serve PRIVATE stoker)
target_include_directories(stoker_serve INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Its threads outlive dlclose, so its code must too.
target_link_options(stoker_serve PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/c/exports.map"
                                         "LINKER:-z,nodelete")
set_target_properties(stoker_serve PROPERTIES EXPORT_NAME serve SOVERSION 1)
install(TARGETS stoker_serve EXPORT stokerTargets COMPONENT cpp)

file(RELATIVE_PATH STOKER_PC_TO_PREFIX "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
configure_file(cmake/stoker-serve.pc.in stoker-serve.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/stoker-serve.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig" COMPONENT cpp)
