// Compiles only if Stoker's declarations pass their arguments as Open MPI's header does.
#include <mpi.h>

#include "backends/collectives/mpi_api.h"
#include "signatures.h"

namespace {

using stoker::collectives::MpiApi;

#define STOKER_CHECK(name, symbol, ...) \
  static_assert(matches(decltype(MpiApi::name)(), decltype (&(symbol))()), #symbol);
STOKER_MPI_FUNCTIONS(STOKER_CHECK)

#define STOKER_SPELLING(...) #__VA_ARGS__
#define STOKER_EXPANSION(macro) std::string_view(STOKER_SPELLING(macro))
#define STOKER_CHECK_CONSTANT(name, object, macro) \
  static_assert(STOKER_EXPANSION(macro).find("(" #object ")") != std::string_view::npos);
STOKER_MPI_CONSTANTS(STOKER_CHECK_CONSTANT)

static_assert(stoker::collectives::kMpiThreadSerialized == MPI_THREAD_SERIALIZED);

}  // namespace
