// A running sum of lists of tensors, whose terms come from several processes and are added in one stated order. So its
// bits do not depend on how many processes there are. Subnormals count as zero, as they do in an optimizer's own sum.
//
// The tensors lie in a few buckets. Each process keeps one slice of each bucket's sum, and gets that slice of every
// term. A term thus costs its sender its own size, and so does gathering the total, as in a ring all-reduce.
#pragma once

#include <span>
#include <vector>

#include "mpi/world.h"

namespace gradc::mpi {

class OrderedSum {
 public:
  struct Entry {
    DType dtype;  // F32 or F64.
    Shape shape;
  };

  // It starts at zero. Entries that are next to each other share a bucket.
  OrderedSum(World& world, const std::vector<Entry>& entries);

  // One for each entry. They are where this process puts its term, and where `gather` puts the total.
  const std::vector<Tensor>& tensors() const { return tensors_; }
  size_t bucket_of(size_t entry) const { return bucket_of_[entry]; }

  // A round takes one term from each of these processes, which must `send` every bucket of it.
  void begin_round(std::span<const int> senders);
  void send(size_t bucket);
  // Adds the terms of the first `kept` senders, in their order, and drops the rest.
  void end_round(size_t kept);

  void gather();
  void take_from_tensors();  // Makes them the sum so far. They must be the same in every process.
  void clear();

 private:
  struct Bucket {
    Tensor whole;
    Tensor sum{};       // Of this process's slice.
    Tensor received{};  // A row for each process.
  };

  Tensor slice_of(const Bucket& bucket, int process) const;

  World& world_;
  std::vector<Bucket> buckets_;
  std::vector<Tensor> tensors_;
  std::vector<size_t> bucket_of_;
  std::vector<int> senders_;
};

}  // namespace gradc::mpi
