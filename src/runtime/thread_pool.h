// Runs one function on several threads that can wait for each other in well under a microsecond.
#pragma once

#include "runtime/function_ref.h"

namespace stoker::runtime {

class ThreadPool;

/// One thread's handle on the team that it is part of.
class TeamMember {
 public:
  TeamMember(ThreadPool* pool, int index, int team_size)
      : pool_(pool), index_(index), team_size_(team_size) {}

  int index() const { return index_; }
  int team_size() const { return team_size_; }

  /// Returns once the whole team has called it.
  void barrier() const;

 private:
  ThreadPool* pool_;
  int index_;
  int team_size_;
};

/// Calls `work`, which must not throw, on `size` threads; the caller is member 0.
/// While another team is at work its cores are taken, so the caller then works alone.
void run_team(int size, FunctionRef<void(const TeamMember&)> work);

/// While it lives, this thread's teams have threads of their own, and at most `size` with the caller.
class OwnTeam {
 public:
  explicit OwnTeam(int size);
  ~OwnTeam();
  OwnTeam(const OwnTeam&) = delete;
  OwnTeam& operator=(const OwnTeam&) = delete;

 private:
  friend void run_team(int size, FunctionRef<void(const TeamMember&)> work);

  int size_;
  ThreadPool* pool_;
  const OwnTeam* outer_;
};

}  // namespace stoker::runtime
