// Sums gradients over the ranks while the backward pass goes on. Buckets pass through a ring, so
// the memory in flight has a fixed bound, the network library's included.
//
// All ranks start the same buckets in the same order, whatever their batches touch or report. A
// report that a gradient is final only lets its buckets start sooner. Anyone may still write there,
// so an early bucket is sealed with a digest, and a broken seal fails the exchange on all ranks.

#ifndef CONTRAFLOW_TRAIN_GRADIENT_EXCHANGE_H_
#define CONTRAFLOW_TRAIN_GRADIENT_EXCHANGE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "contraflow/core/buffer.h"
#include "contraflow/layers/parameters.h"
#include "contraflow/train/communicator.h"
#include "contraflow/train/gradient_buckets.h"

namespace contraflow::detail {

// For a trained parameter that no batch has reached.
inline void GiveZeroGradient(Parameter& parameter) {
  if (parameter.NextGradient().mode == GradientMode::kOverwrite)
    std::ranges::fill(parameter.gradient(), 0.0f);
}

class GradientExchange {
 public:
  static constexpr size_t kBucketFloats = size_t{1} << 20;
  static constexpr size_t kBuckets = 8;  // in the ring

  GradientExchange(Communicator& communicator, Parameters& parameters,
                   size_t largest_bucket = kBucketFloats)
      : communicator_(communicator),
        parameters_(parameters),
        bucket_floats_(BucketFloats(parameters, largest_bucket)),
        buckets_(CutIntoBuckets(parameters, bucket_floats_)),
        states_(buckets_.size()),
        order_(buckets_.size()),
        final_(parameters.size()),
        counts_(parameters.size() + 2 * buckets_.size()),
        outgoing_(kBuckets * bucket_floats_),
        incoming_(outgoing_.size()) {
    std::iota(order_.begin(), order_.end(), size_t{0});
    for (size_t i = 0; i < parameters.size(); ++i) places_[&parameters[i]] = i;
  }

  // The two rings, and as much as one more for the network library's own copies.
  static size_t Bytes(const Parameters& parameters) {
    return 3 * kBuckets * BucketFloats(parameters, kBucketFloats) * sizeof(float);
  }

  // Before a step's first batch. Drops what a step that threw has left under way.
  void Begin() {
    for (; received_ < started_; ++received_) communicator_.FinishOldestSum();
    started_ = received_ = 0;
    std::fill(final_.begin(), final_.end(), false);
    for (BucketState& state : states_) state.seal.reset();
    std::ranges::fill(counts_, 0.0);
  }

  // Parameters of other lists are ignored.
  void ReportFinal(const Parameter& parameter) {
    const auto found = places_.find(&parameter);
    if (found == places_.end() || !parameter.has_gradient()) return;
    final_[found->second] = true;
    while (started_ < order_.size() && IsReady(order_[started_])) {
      if (ring_is_full()) {
        const size_t oldest = order_[received_];
        CheckSeal(oldest);
        ReceiveOldest();
        Seal(oldest);
      }
      Seal(order_[started_]);
      StartNext();
    }
    communicator_.Poll();
  }

  // Gives each parameter that any rank has reached the sum as its gradient. Returns false if a seal
  // was broken: the gradients are then lost, and those buckets never start early again.
  bool Finish() {
    for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      CheckSeal(bucket);
      ranks_waiting(bucket) = IsReady(bucket) ? 0 : 1;
    }
    for (size_t i = 0; i < final_.size(); ++i) {
      ranks_reaching(i) = parameters_[i].has_gradient() ? 1 : 0;
      GiveZeroGradient(parameters_[i]);
    }
    while (started_ < order_.size()) {
      if (ring_is_full()) ReceiveOldest();
      StartNext();
    }
    while (received_ < started_) ReceiveOldest();

    communicator_.Sum(counts_);
    // As in one process, the optimizer must leave these alone.
    for (size_t i = 0; i < final_.size(); ++i) {
      if (ranks_reaching(i) == 0) parameters_[i].ClearGradient();
    }
    return PlanNextExchange();
  }

 private:
  struct BucketState {
    std::optional<uint64_t> seal = {};
    bool held_back = false;
  };

  // A small model gets smaller buckets, so that it has several to overlap.
  static size_t BucketFloats(const Parameters& parameters, size_t largest) {
    size_t floats = 0;
    for (const Parameter& parameter : parameters)
      floats += parameter.frozen() ? 0 : parameter.size();
    return std::clamp<size_t>(DivideUp(floats, kBuckets), 1, largest);
  }

  double& ranks_reaching(size_t parameter) { return counts_[parameter]; }
  double& ranks_waiting(size_t bucket) { return counts_[final_.size() + 2 * bucket]; }
  double& seals_broken(size_t bucket) { return counts_[final_.size() + 2 * bucket + 1]; }

  bool ring_is_full() const { return started_ - received_ == kBuckets; }

  std::span<float> Slot(std::vector<float>& ring, size_t turn) const {
    return {&ring[turn % kBuckets * bucket_floats_], buckets_[order_[turn]].floats};
  }

  bool IsReady(size_t bucket) const {
    const auto is_final = [&](const GradientBucket::Piece& piece) -> bool {
      return final_[piece.parameter];
    };
    return !states_[bucket].held_back && std::ranges::all_of(buckets_[bucket].pieces, is_final);
  }

  void Seal(size_t bucket) { states_[bucket].seal = buckets_[bucket].Digest(parameters_); }

  void CheckSeal(size_t bucket) {
    const std::optional<uint64_t>& seal = states_[bucket].seal;
    if (seal && *seal != buckets_[bucket].Digest(parameters_)) ++seals_broken(bucket);
  }

  void StartNext() {
    const std::span<float> values = Slot(outgoing_, started_);
    buckets_[order_[started_]].Gather(parameters_, values.data());
    communicator_.StartSum(values, Slot(incoming_, started_));
    ++started_;
  }

  void ReceiveOldest() {
    communicator_.FinishOldestSum();
    buckets_[order_[received_]].Scatter(Slot(incoming_, received_).data(), parameters_);
    ++received_;
  }

  // Buckets that had to wait for the end go last, where they hold up no others. Returns whether all
  // seals were whole.
  bool PlanNextExchange() {
    bool whole = true;
    order_.clear();
    for (const bool last : {false, true}) {
      for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
        const bool broken = seals_broken(bucket) != 0;
        states_[bucket].held_back |= broken;
        whole &= !broken;
        if ((broken || ranks_waiting(bucket) != 0) == last) order_.push_back(bucket);
      }
    }
    return whole;
  }

  Communicator& communicator_;
  Parameters& parameters_;
  size_t bucket_floats_;
  std::vector<GradientBucket> buckets_;
  std::vector<BucketState> states_;
  std::vector<size_t> order_;  // in which the buckets start
  std::unordered_map<const Parameter*, size_t> places_;
  std::vector<bool> final_;      // of each parameter
  std::vector<double> counts_;   // what the ranks tell each other, in one message
  std::vector<float> outgoing_;  // rings of kBuckets
  std::vector<float> incoming_;
  size_t started_ = 0;  // places in order_
  size_t received_ = 0;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_TRAIN_GRADIENT_EXCHANGE_H_
