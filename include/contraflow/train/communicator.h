// The little that data-parallel training needs from a network. train/mpi.h provides it over MPI.

#ifndef CONTRAFLOW_TRAIN_COMMUNICATOR_H_
#define CONTRAFLOW_TRAIN_COMMUNICATOR_H_

#include <cstddef>
#include <span>

namespace contraflow {

// All ranks make the same calls in the same order, with spans of the same size. A sum replaces each
// element with its total over the ranks, in the same bits on all of them.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual size_t rank() const = 0;
  virtual size_t ranks() const = 0;

  // How many ranks share this machine's cores and memory.
  virtual size_t ranks_here() const { return 1; }

  virtual void Sum(std::span<double> values) = 0;

  // Gives every rank the bytes of rank 0.
  virtual void Broadcast(std::span<std::byte> bytes) = 0;

  // Sums that run beside the caller's work. Several may be under way, and the caller leaves both
  // spans of each alone until it is finished.
  virtual void StartSum(std::span<const float> values, std::span<float> sums) = 0;
  virtual void FinishOldestSum() = 0;

  // A chance to move those along without waiting.
  virtual void Poll() {}
};

namespace detail {

inline size_t RankOf(const Communicator* communicator) {
  return communicator != nullptr ? communicator->rank() : 0;
}

inline size_t RanksOf(const Communicator* communicator) {
  return communicator != nullptr ? communicator->ranks() : 1;
}

inline size_t RanksHere(const Communicator* communicator) {
  return communicator != nullptr ? communicator->ranks_here() : 1;
}

inline double SumOverRanks(Communicator* communicator, double value) {
  if (communicator != nullptr) communicator->Sum({&value, 1});
  return value;
}

// Returns once every rank has come this far.
inline void AwaitRanks(Communicator* communicator) { SumOverRanks(communicator, 0); }

}  // namespace detail
}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_COMMUNICATOR_H_
