#include "backends/collectives/job.h"

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <thread>

#include "graph/text.h"
#include "runtime/profile.h"
#include "stoker/error.h"

namespace stoker::collectives {
namespace {

const runtime::Site kOthers{runtime::Activity::Wait, "the other ranks"};

constexpr std::uint64_t kLeaving = 0;

void wait(const Mpi::Request& is_done) {
  const runtime::Span span(kOthers);
  constexpr std::chrono::milliseconds kSpinning{5};
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    if (std::chrono::steady_clock::now() - start > kSpinning)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

}  // namespace

Job* Job::join() {
  if (runtime::job_place().ranks == 1) {
    runtime::refuse_other_launchers();
    return nullptr;
  }
  static auto* const job = new Job;
  if (!job->fork_guard_.is_same_process())
    throw Error("a process forked from a rank cannot take part in its job. Train in the rank itself.");
  return job;
}

Job::Job() {
  if (mpi_->is_ours_to_end())
    on_exit([](int status, void* job) { static_cast<Job*>(job)->leave(status); }, this);
}

// The launcher ends the whole job, with an error, when a rank exits without having ended MPI.
void Job::leave(int exit_status) {
  if (exit_status != 0 || has_diverged_ || !fork_guard_.is_same_process() || !mpi_->is_ours_to_end()) return;
  try {
    if (rank() == 0) pass_on_save();
    agree({kLeaving});
    mpi_->end();
  } catch (const Error& error) {
    std::fprintf(stderr, "stoker: %s\n", error.what());
  }
}

Job::Proposal Job::agree(const Proposal& proposal) {
  const auto print = static_cast<std::int64_t>(proposal.fingerprint >> 1);
  std::array<std::int64_t, 6> found{print,
                                    -print,
                                    -proposal.steps,
                                    proposal.has_changes ? 1 : 0,
                                    proposal.has_new_device ? 1 : 0,
                                    wishes_to_stop_.exchange(false) ? 1 : 0};
  if (!has_diverged_) take_maxima(found);
  must_stop_ = must_stop_ || found[5] != 0;
  if (!has_diverged_ && found[0] == -found[1])
    return {proposal.fingerprint, -found[2], found[3] != 0, found[4] != 0};
  has_diverged_ = true;
  throw Error(
      found[1] == 0
          ? "a rank has ended while another was still at work. Every rank must make the same calls of fit, "
            "evaluate and predict: for work on one rank alone, leave the distribution's scope first."
          : "the ranks are not at the same step of the same model on batches of the same shape. Give every "
            "rank the same script and data, and make each call of fit, evaluate and predict on all.");
}

void Job::start_sum(const void* values, void* sums, const ArraySpec& spec) {
  if (spec.size() > std::numeric_limits<int>::max())
    throw ValueError(
        text("MPI cannot sum ", spec.size(), " elements at once. Split the largest layer in two."));
  under_way_.push_back(mpi_->start_sum(values, sums, static_cast<int>(spec.size()), spec.dtype));
  // MPI moves data only inside its calls.
  for (const Mpi::Request& request : under_way_) request();
}

void Job::finish_sum() {
  wait(under_way_.front());
  under_way_.pop_front();
}

void Job::take_maxima(std::span<std::int64_t> values) {
  const std::vector own(values.begin(), values.end());
  wait(mpi_->start_maxima(own.data(), values.data(), static_cast<int>(own.size())));
}

void Job::take_from_first(void* data, std::size_t bytes) {
  constexpr std::size_t kPiece = std::size_t{1} << 30;
  for (std::size_t done = 0; done < bytes; done += kPiece)
    wait(mpi_->start_broadcast(static_cast<std::byte*>(data) + done,
                               static_cast<int>(std::min(kPiece, bytes - done))));
}

void Job::pass_on_save() {
  if (rank() != 0) return wait(mpi_->await_notice());
  for (int other = 1; other < size(); ++other) mpi_->notify(other);
}

void Job::abort(const std::string& cause) const {
  std::fprintf(stderr, "stoker: rank %d ends the job: %s\n", rank(), cause.c_str());
  mpi_->abort();
  std::_Exit(1);
}

}  // namespace stoker::collectives
