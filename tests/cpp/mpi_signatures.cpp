// Compiles only if Stoker's declarations pass their arguments as the header of Open MPI or of MPICH does.
#include <mpi.h>

#include "backends/collectives/mpi_api.h"
#include "signatures.h"

namespace {

#ifdef MPICH
using MpiApi = stoker::collectives::MpiApi<int>;
#define STOKER_CHECK_CONSTANT(name, macro, object, number) static_assert((macro) == (number));
#else
using MpiApi = stoker::collectives::MpiApi<void*>;
#define STOKER_SPELLING(...) #__VA_ARGS__
#define STOKER_EXPANSION(macro) std::string_view(STOKER_SPELLING(macro))
#define STOKER_CHECK_CONSTANT(name, macro, object, number) \
  static_assert(STOKER_EXPANSION(macro).find("(" #object ")") != std::string_view::npos);
#endif
STOKER_MPI_CONSTANTS(STOKER_CHECK_CONSTANT)

#define STOKER_CHECK(name, symbol, ...) \
  static_assert(matches(decltype(MpiApi::name)(), decltype (&(symbol))()), #symbol);
STOKER_MPI_FUNCTIONS(STOKER_CHECK)

static_assert(stoker::collectives::kMpiThreadSerialized == MPI_THREAD_SERIALIZED);
static_assert(sizeof(MPI_Status) <= 64);

}  // namespace
