#include "mpi/ordered_sum.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gradc::mpi {
namespace {

// More buckets leave less to send after the last kernel, and larger ones spend less on latency.
constexpr int64_t kBuckets = 16;
constexpr int64_t kLeastSliceBytes = 32 << 10;
constexpr int64_t kCachedElements = 4096;

template <class Real>
Real flushed(Real x) {
  return std::abs(x) < std::numeric_limits<Real>::min() ? 0 : x;
}

template <class Real>
void add_in_order(Tensor& sum, const std::vector<Tensor>& terms) {
  Real* total = reinterpret_cast<Real*>(sum.mutable_bytes().data());
  for (int64_t first = 0; first < sum.size(); first += kCachedElements) {
    const int64_t end = std::min(first + kCachedElements, sum.size());
    for (const Tensor& term : terms) {
      const Real* values = reinterpret_cast<const Real*>(term.bytes().data());
      for (int64_t i = first; i < end; ++i) total[i] = flushed(total[i] + flushed(values[i]));
    }
  }
}

void copy_into(Tensor target, const Tensor& source) {
  std::ranges::copy(source.bytes(), target.mutable_bytes().begin());
}

}  // namespace

OrderedSum::OrderedSum(World& world, const std::vector<Entry>& entries) : world_(world) {
  int64_t bytes = 0;
  for (const Entry& entry : entries) bytes += element_count(entry.shape) * size_of(entry.dtype);
  const int64_t full = std::max(bytes / kBuckets, kLeastSliceBytes * world.size());
  for (size_t first = 0, end = 0; first < entries.size(); first = end) {
    const DType dtype = entries[first].dtype;
    int64_t elements = 0;
    while (end < entries.size() && entries[end].dtype == dtype && elements * size_of(dtype) < full)
      elements += element_count(entries[end++].shape);
    Bucket& bucket = buckets_.emplace_back(Bucket{Tensor(dtype, {elements})});
    bucket.sum = Tensor(dtype, slice_of(bucket, world.rank()).shape());
    bucket.received = Tensor(dtype, {world.size(), bucket.sum.size()});
    int64_t start = 0;
    for (const Entry& entry : std::span(entries).subspan(first, end - first)) {
      start += tensors_.emplace_back(bucket.whole.rows(start, element_count(entry.shape)).reshaped(entry.shape)).size();
      bucket_of_.push_back(buckets_.size() - 1);
    }
  }
}

Tensor OrderedSum::slice_of(const Bucket& bucket, int process) const {
  const auto start = [&](int rank) { return bucket.whole.size() * rank / world_.size(); };
  return bucket.whole.rows(start(process), start(process + 1) - start(process));
}

void OrderedSum::begin_round(std::span<const int> senders) {
  senders_.assign(senders.begin(), senders.end());
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    for (const int sender : senders) {
      if (sender != world_.rank())
        world_.receive(sender, static_cast<int>(bucket), buckets_[bucket].received.rows(sender, 1));
    }
  }
}

// Each process starts with its neighbour, so that they do not all write to one at once.
void OrderedSum::send(size_t bucket) {
  for (int distance = 1; distance < world_.size(); ++distance) {
    const int other = (world_.rank() + distance) % world_.size();
    world_.send(other, static_cast<int>(bucket), slice_of(buckets_[bucket], other));
  }
}

void OrderedSum::end_round(size_t kept) {
  world_.finish_transfers();
  for (Bucket& bucket : buckets_) {
    std::vector<Tensor> terms;
    for (const int sender : std::span(senders_).first(kept))
      terms.push_back(sender == world_.rank() ? slice_of(bucket, sender) : bucket.received.rows(sender, 1));
    bucket.sum.dtype() == DType::F64 ? add_in_order<double>(bucket.sum, terms) : add_in_order<float>(bucket.sum, terms);
  }
}

void OrderedSum::gather() {
  for (size_t index = 0; index < buckets_.size(); ++index) {
    const Bucket& bucket = buckets_[index];
    for (int distance = 1; distance < world_.size(); ++distance) {
      const int other = (world_.rank() + distance) % world_.size();
      world_.receive(other, static_cast<int>(index), slice_of(bucket, other));
      world_.send(other, static_cast<int>(index), bucket.sum);
    }
    copy_into(slice_of(bucket, world_.rank()), bucket.sum);
  }
  world_.finish_transfers();
}

void OrderedSum::take_from_tensors() {
  for (const Bucket& bucket : buckets_) copy_into(bucket.sum, slice_of(bucket, world_.rank()));
}

void OrderedSum::clear() {
  for (Bucket& bucket : buckets_) std::ranges::fill(bucket.sum.mutable_bytes(), std::byte{});
}

}  // namespace gradc::mpi
