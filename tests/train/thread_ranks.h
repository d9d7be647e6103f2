// Ranks as threads, for tests that need no MPI.

#ifndef CONTRAFLOW_TESTS_TRAIN_THREAD_RANKS_H_
#define CONTRAFLOW_TESTS_TRAIN_THREAD_RANKS_H_

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "contraflow/train/communicator.h"

namespace contraflow::train_test {

// MinGW's std::barrier can hang, for the reason that core/alarm.h gives.
class Barrier {
 public:
  explicit Barrier(size_t threads) : threads_(threads) {}

  void ArriveAndWait() {
    std::unique_lock lock(mutex_);
    const size_t round = arrivals_++ / threads_;
    arrived_.notify_all();
    arrived_.wait(lock, [&] { return arrivals_ / threads_ > round; });
  }

 private:
  size_t threads_;
  size_t arrivals_ = 0;
  std::mutex mutex_;
  std::condition_variable arrived_;
};

struct Meeting {
  explicit Meeting(size_t ranks) : barrier(ranks), offers(ranks) {}

  Barrier barrier;
  std::vector<const void*> offers;
};

// A started sum is done as late as may be, which shows up a buffer that is reused too early.
class ThreadRank final : public Communicator {
 public:
  ThreadRank(Meeting& meeting, size_t rank) : meeting_(meeting), rank_(rank) {}

  size_t rank() const override { return rank_; }
  size_t ranks() const override { return meeting_.offers.size(); }
  void Sum(std::span<double> values) override { Combine(values, ranks()); }
  void Broadcast(std::span<std::byte> bytes) override {
    Combine(std::span(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size()), 1);
  }
  void StartSum(std::span<const float> values, std::span<float> sums) override {
    started_.emplace_back(values, sums);
  }
  void FinishOldestSum() override {
    const auto [values, sums] = started_.front();
    std::ranges::copy(values, sums.begin());
    Combine(sums, ranks());
    started_.pop_front();
  }

  size_t under_way() const { return started_.size(); }

 private:
  template <class T>
  void Combine(std::span<T> values, size_t givers) {
    const std::vector<T> own(values.begin(), values.end());
    meeting_.offers[rank_] = own.data();
    meeting_.barrier.ArriveAndWait();
    std::ranges::fill(values, T{});
    for (size_t giver = 0; giver < givers; ++giver) {
      const auto* offer = static_cast<const T*>(meeting_.offers[giver]);
      std::transform(values.begin(), values.end(), offer, values.begin(), std::plus<T>());
    }
    meeting_.barrier.ArriveAndWait();
  }

  Meeting& meeting_;
  size_t rank_;
  std::deque<std::pair<std::span<const float>, std::span<float>>> started_;
};

inline void OnRanks(size_t ranks, const std::function<void(ThreadRank&)>& body) {
  Meeting meeting(ranks);
  std::vector<std::thread> threads;
  threads.reserve(ranks);
  for (size_t rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      ThreadRank communicator(meeting, rank);
      body(communicator);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace contraflow::train_test

#endif  // CONTRAFLOW_TESTS_TRAIN_THREAD_RANKS_H_
