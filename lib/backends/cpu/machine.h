// What a device lends to its kernels, and what a kernel becomes when it is recorded.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/memory.h"
#include "backends/cpu/pool.h"
#include "backends/cpu/simd/byte_routines.h"
#include "backends/cpu/simd/routines.h"
#include "device/device.h"

namespace gradc::cpu {

class BytePanels;
class KeptPanels;
struct KeptStrips;

struct HostStorage final : Storage {
  explicit HostStorage(int64_t size) : memory(std::in_place, size), bytes(memory->data(), size) {}
  explicit HostStorage(Tensor contents) : borrowed(std::move(contents)), bytes(borrowed->mutable_bytes()) {}

  static HostStorage& at(Location location) { return *static_cast<HostStorage*>(location.storage); }
  static std::byte* address(Location location) {
    return location.storage == nullptr ? nullptr : at(location).bytes.data() + location.offset;
  }

  std::optional<Memory> memory;
  std::optional<Tensor> borrowed;  // In place of the memory, for blocks. It has no margins, and may not be aligned.
  std::span<std::byte> bytes;
  uint64_t version = 1;                           // Goes up whenever it is written.
  std::vector<std::weak_ptr<KeptPanels>> panels;  // Packed copies of it, which recordings share.
  std::vector<std::shared_ptr<KeptStrips>> strips;
  std::vector<std::weak_ptr<BytePanels>> byte_panels;
};

struct Machine {
  Routines routines;
  Pool pool;
  Slabs weights{};
  ByteProductRoutines byte_products{};
  std::unique_ptr<Memory> shared_scratch{};  // For the tasks of one kernel together.

  void reserve_shared_scratch(int64_t bytes) {
    if (!shared_scratch || shared_scratch->size() < bytes) shared_scratch = std::make_unique<Memory>(bytes);
  }
};

constexpr uint32_t kNoFailedCheck = UINT32_MAX;

enum class BufferUse : uint8_t {
  Ordinary,
  Weight,       // It seldom changes, and never during a launch.
  LargeResult,  // No kernel reads it, and it is better written past the cache.
};

// A plan's buffers on a machine.
struct Binding {
  Machine& machine;
  std::span<const Location> locations;
  std::span<std::byte* const> addresses;
  std::span<const BufferUse> uses;
  std::atomic<uint32_t>& failed_check;

  template <class T = std::byte>
  Address<T> address(BufferId buffer) const {
    return Address<T>(&addresses[buffer]);
  }
  bool is_borrowed(BufferId buffer) const {
    return !buffer.is_none() && locations[buffer].storage != nullptr && HostStorage::at(locations[buffer]).borrowed;
  }
};

// A kernel that is ready to run. It has reserved all the memory that it needs.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual void run() = 0;
  virtual std::string describe() const = 0;
  // The weights that one of the pool's threads will read first, which it may fetch while it waits for earlier kernels.
  virtual std::span<const std::byte> first_weights(int /*thread*/) const { return {}; }
};

}  // namespace gradc::cpu
