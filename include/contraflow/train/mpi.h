// Data-parallel training over MPI. Opt-in: nothing else includes this, and it needs an MPI 3
// library.

#ifndef CONTRAFLOW_TRAIN_MPI_H_
#define CONTRAFLOW_TRAIN_MPI_H_

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <numeric>
#include <span>
#include <vector>

// Only the C interface is used; the obsolete C++ one would need a library of its own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

#include "contraflow/core/cores.h"
#include "contraflow/core/error.h"
#include "contraflow/train/communicator.h"

namespace contraflow {

// Use it from the thread that made it. A failure inside MPI ends all ranks, and so does an
// exception that unwinds past this object, because the others would wait for this rank for ever.
class MpiCommunicator final : public Communicator {
 public:
  // Starts MPI, and ends it later, unless the host has started it.
  explicit MpiCommunicator(MPI_Comm group = MPI_COMM_WORLD) {
    int started = 0;
    MPI_Initialized(&started);
    owns_mpi_ = started == 0;
    int provided = 0;
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_dup(group, &group_);
    MPI_Comm_set_errhandler(group_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(group_, &rank_);
    MPI_Comm_size(group_, &ranks_);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(group_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &ranks_here_);
    const detail::CpuAllowance own = detail::Physical({});
    const std::vector<uint64_t> all_cores = JoinedOver(machine, own.cores);
    cores_ = own.Share(all_cores, JoinedOver(machine, own.groups()));
    MPI_Comm_free(&machine);
    requests_.reserve(kUsualRequests);
  }

  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;

  ~MpiCommunicator() override {
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      std::fprintf(stderr, "contraflow: an exception on rank %d ends all ranks\n", rank_);
      Abort(1);
    }
    MPI_Comm_free(&group_);
    if (owns_mpi_) MPI_Finalize();
  }

  // Ends all ranks. Call it after reporting an error that was caught.
  [[noreturn]] void Abort(int status) {
    MPI_Abort(group_, status);
    std::_Exit(status);
  }

  size_t rank() const override { return static_cast<size_t>(rank_); }
  size_t ranks() const override { return static_cast<size_t>(ranks_); }
  size_t ranks_here() const override { return static_cast<size_t>(ranks_here_); }

  // How many threads this rank should use: the cores that it may run on and its CPU quota, each
  // split among the ranks of this machine that have them too. At least 1.
  size_t cores() const { return cores_; }

  void Sum(std::span<double> values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), Count(values.size()), MPI_DOUBLE, MPI_SUM, group_);
  }

  void Broadcast(std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      const size_t size = std::min(bytes.size(), size_t{1} << 30);
      MPI_Bcast(bytes.data(), Count(size), MPI_BYTE, 0, group_);
      bytes = bytes.subspan(size);
    }
  }

  // Not in place: Open MPI would then use a tree, whose root sends log2(ranks) times the data.
  void StartSum(std::span<const float> values, std::span<float> sums) override {
    MPI_Iallreduce(values.data(), sums.data(), Count(values.size()), MPI_FLOAT, MPI_SUM, group_,
                   &requests_.emplace_back());
  }

  void FinishOldestSum() override {
    detail::Require(!requests_.empty(), "MpiCommunicator: no sum is under way");
    MPI_Wait(requests_.data(), MPI_STATUS_IGNORE);
    requests_.erase(requests_.begin());
  }

  // Most MPI libraries work only inside their calls. A finished request becomes a null one, which
  // may still be tested and waited for.
  void Poll() override {
    for (MPI_Request& request : requests_) {
      int finished = 0;
      MPI_Test(&request, &finished, MPI_STATUS_IGNORE);
    }
  }

 private:
  static constexpr size_t kUsualRequests = 64;

  static int Count(size_t size) {
    detail::Require(size <= INT_MAX, "MpiCommunicator: ", size, " elements exceed MPI's limit");
    return static_cast<int>(size);
  }

  std::vector<uint64_t> JoinedOver(MPI_Comm machine, const std::vector<uint64_t>& own) const {
    const int count = Count(own.size());
    std::vector<int> counts(static_cast<size_t>(ranks_here_)), starts(counts.size());
    MPI_Allgather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, machine);
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    std::vector<uint64_t> all(static_cast<size_t>(starts.back()) +
                              static_cast<size_t>(counts.back()));
    if (all.empty()) return all;
    MPI_Allgatherv(own.data(), count, MPI_UINT64_T, all.data(), counts.data(), starts.data(),
                   MPI_UINT64_T, machine);
    return all;
  }

  int exceptions_at_start_ = std::uncaught_exceptions();
  bool owns_mpi_ = false;
  MPI_Comm group_ = MPI_COMM_NULL;
  int rank_ = 0;
  int ranks_ = 1;
  int ranks_here_ = 1;
  size_t cores_ = 1;
  std::vector<MPI_Request> requests_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_TRAIN_MPI_H_
