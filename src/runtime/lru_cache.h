#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace stoker {

/// Keeps the `capacity` entries used most recently. Safe to share between threads.
template <class Value>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  /// `make` runs with no lock held: it may be slow, and may use the cache itself.
  template <class Make>
  std::shared_ptr<Value> find_or_make(const std::string& key, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->second;
    }
    lock.unlock();
    std::shared_ptr<Value> value = make();
    Entries evicted;  // destroyed after the lock is released
    const std::scoped_lock relock(mutex_);
    if (index_.contains(key)) return value;
    entries_.emplace_front(key, value);
    index_.emplace(entries_.front().first, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      evicted.splice(evicted.begin(), entries_, std::prev(entries_.end()));
    }
    return value;
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<Value>>>;

  std::size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace stoker
