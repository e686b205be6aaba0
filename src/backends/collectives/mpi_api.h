// The parts of Open MPI that Stoker calls, declared here so that neither building nor installing needs it.
// tests/cpp/mpi_signatures.cpp holds these against its header.
#pragma once

#include "runtime/shared_library.h"

namespace stoker::collectives {

/// In Open MPI, communicators, datatypes, operations and requests are all pointers.
using MpiHandle = void*;

inline constexpr int kMpiThreadSerialized = 2;

// (our name, the exported symbol, parameters)
#define STOKER_MPI_FUNCTIONS(X)                                                                             \
  X(is_started, MPI_Initialized, int*)                                                                      \
  X(is_ended, MPI_Finalized, int*)                                                                          \
  X(start, MPI_Init_thread, int*, char***, int, int*)                                                       \
  X(thread_level, MPI_Query_thread, int*)                                                                   \
  X(end, MPI_Finalize, void)                                                                                \
  X(abort, MPI_Abort, MpiHandle, int)                                                                       \
  X(duplicate, MPI_Comm_dup, MpiHandle, MpiHandle*)                                                         \
  X(handle_errors, MPI_Comm_set_errhandler, MpiHandle, MpiHandle)                                           \
  X(start_all_reduce, MPI_Iallreduce, const void*, void*, int, MpiHandle, MpiHandle, MpiHandle, MpiHandle*) \
  X(start_broadcast, MPI_Ibcast, void*, int, MpiHandle, int, MpiHandle, MpiHandle*)                         \
  X(send, MPI_Send, const void*, int, MpiHandle, int, int, MpiHandle)                                       \
  X(start_receiving, MPI_Irecv, void*, int, MpiHandle, int, int, MpiHandle, MpiHandle*)                     \
  X(test, MPI_Test, MpiHandle*, int*, void*)

// (our name, the object that the macro takes the address of, the macro)
#define STOKER_MPI_CONSTANTS(X)                                   \
  X(world, ompi_mpi_comm_world, MPI_COMM_WORLD)                   \
  X(end_the_job, ompi_mpi_errors_are_fatal, MPI_ERRORS_ARE_FATAL) \
  X(sum, ompi_mpi_op_sum, MPI_SUM)                                \
  X(max, ompi_mpi_op_max, MPI_MAX)                                \
  X(byte, ompi_mpi_byte, MPI_BYTE)                                \
  X(int32, ompi_mpi_int32_t, MPI_INT32_T)                         \
  X(int64, ompi_mpi_int64_t, MPI_INT64_T)                         \
  X(float32, ompi_mpi_float, MPI_FLOAT)                           \
  X(float64, ompi_mpi_double, MPI_DOUBLE)

struct MpiApi {
  // Its components find the library's symbols only if those are global.
  runtime::SharedLibrary library{"libmpi.so.40", {}, runtime::SharedLibrary::Symbols::Global};

#define STOKER_DECLARE(name, symbol, ...) int (*name)(__VA_ARGS__) = nullptr;
  STOKER_MPI_FUNCTIONS(STOKER_DECLARE)
#undef STOKER_DECLARE
#define STOKER_DECLARE(name, ...) MpiHandle name = nullptr;
  STOKER_MPI_CONSTANTS(STOKER_DECLARE)
#undef STOKER_DECLARE

  MpiApi() {
#define STOKER_BIND(name, symbol, ...) library.bind(name, #symbol);
    STOKER_MPI_FUNCTIONS(STOKER_BIND)
    STOKER_MPI_CONSTANTS(STOKER_BIND)
#undef STOKER_BIND
  }
};

}  // namespace stoker::collectives
