// The processes of one run, and the messages between them. MPI only moves bytes here. It does no arithmetic, since it
// may choose the order of a sum.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace gradc::mpi {

class World {
 public:
  World();              // This process alone, which needs no MPI.
  static World join();  // The processes that mpirun or srun started. A process can join once.
  World(World&&) noexcept;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool leads() const { return rank_ == 0; }

  // Every process calls these, in the same order. Each gets what all gave, by rank.
  std::vector<std::string> share(const std::string& own);
  std::vector<std::vector<Tensor>> share(const std::vector<Tensor>& own);
  bool any(bool own);

  // These begin a transfer with another process, which goes on while the caller computes. A receive takes the earliest
  // send of its topic. The tensor must be left alone until `finish_transfers` returns.
  void send(int to, int topic, const Tensor& bytes);
  void receive(int from, int topic, const Tensor& bytes);
  void finish_transfers();

  // For a process that cannot go on. In each of the others, the present wait or the next then fails.
  void abandon();
  bool is_abandoned_by_another() const;
  // As `share`, but it waits for every process whatever has happened. Only further calls of it may follow.
  std::vector<std::string> share_at_end(const std::string& own);

 private:
  class Connection;

  int rank_ = 0;
  int size_ = 1;
  std::unique_ptr<Connection> connection_;
};

}  // namespace gradc::mpi
