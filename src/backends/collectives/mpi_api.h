// The parts of MPI that Stoker calls, declared here so that neither building nor installing needs it. There
// are two binary interfaces: Open MPI's, and MPICH's, which Intel MPI and MVAPICH share.
// tests/cpp/mpi_signatures.cpp holds each against its header.
#pragma once

#include "runtime/shared_library.h"

namespace stoker::collectives {

inline constexpr int kMpiThreadSerialized = 2;

// (our name, the exported symbol, parameters). Communicators, datatypes, operations and requests are Handles.
#define STOKER_MPI_FUNCTIONS(X)                                                                 \
  X(is_started, MPI_Initialized, int*)                                                          \
  X(is_ended, MPI_Finalized, int*)                                                              \
  X(start, MPI_Init_thread, int*, char***, int, int*)                                           \
  X(thread_level, MPI_Query_thread, int*)                                                       \
  X(end, MPI_Finalize, void)                                                                    \
  X(abort, MPI_Abort, Handle, int)                                                              \
  X(size, MPI_Comm_size, Handle, int*)                                                          \
  X(duplicate, MPI_Comm_dup, Handle, Handle*)                                                   \
  X(handle_errors, MPI_Comm_set_errhandler, Handle, Handle)                                     \
  X(start_all_reduce, MPI_Iallreduce, const void*, void*, int, Handle, Handle, Handle, Handle*) \
  X(start_broadcast, MPI_Ibcast, void*, int, Handle, int, Handle, Handle*)                      \
  X(send, MPI_Send, const void*, int, Handle, int, int, Handle)                                 \
  X(start_receiving, MPI_Irecv, void*, int, Handle, int, int, Handle, Handle*)                  \
  X(test, MPI_Test, Handle*, int*, void*)

// (our name, the macro, the object whose address it is in Open MPI, its number in MPICH)
#define STOKER_MPI_CONSTANTS(X)                                               \
  X(world, MPI_COMM_WORLD, ompi_mpi_comm_world, 0x44000000)                   \
  X(end_the_job, MPI_ERRORS_ARE_FATAL, ompi_mpi_errors_are_fatal, 0x54000000) \
  X(sum, MPI_SUM, ompi_mpi_op_sum, 0x58000003)                                \
  X(max, MPI_MAX, ompi_mpi_op_max, 0x58000001)                                \
  X(byte, MPI_BYTE, ompi_mpi_byte, 0x4c00010d)                                \
  X(int32, MPI_INT32_T, ompi_mpi_int32_t, 0x4c000439)                         \
  X(int64, MPI_INT64_T, ompi_mpi_int64_t, 0x4c00083a)                         \
  X(float32, MPI_FLOAT, ompi_mpi_float, 0x4c00040a)                           \
  X(float64, MPI_DOUBLE, ompi_mpi_double, 0x4c00080b)

/// `Handle` is a pointer in Open MPI, and an int in MPICH.
template <class Handle>
struct MpiApi {
  runtime::SharedLibrary library;

#define STOKER_DECLARE(name, symbol, ...) int (*name)(__VA_ARGS__) = nullptr;
  STOKER_MPI_FUNCTIONS(STOKER_DECLARE)
#undef STOKER_DECLARE
#define STOKER_DECLARE(name, ...) Handle name{};
  STOKER_MPI_CONSTANTS(STOKER_DECLARE)
#undef STOKER_DECLARE

  // Its components find the library's symbols only if those are global.
  explicit MpiApi(std::string file) : library(std::move(file), {}, runtime::SharedLibrary::Symbols::Global) {
#define STOKER_BIND(name, symbol, ...) library.bind(name, #symbol);
    STOKER_MPI_FUNCTIONS(STOKER_BIND)
#undef STOKER_BIND
#define STOKER_BIND(name, macro, object, number) bind(name, #object, number);
    STOKER_MPI_CONSTANTS(STOKER_BIND)
#undef STOKER_BIND
  }

 private:
  void bind(void*& constant, const char* object, int /*number*/) { library.bind(constant, object); }
  static void bind(int& constant, const char* /*object*/, int number) { constant = number; }
};

}  // namespace stoker::collectives
