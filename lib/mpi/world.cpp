#include "mpi/world.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include "mpi/library.h"
#include "mpi/packing.h"
#include "support/error.h"
#include "support/text.h"

namespace gradc::mpi {
namespace {

using namespace std::chrono_literals;

// The transfers of a channel are waited for together. Its number is their tag, to which one of Bulk adds its topic.
enum class Channel : uint8_t { Alarm, Ending, Sharing, Bulk };
constexpr size_t kChannels = 4;

constexpr int64_t kMostMessageBytes = int64_t{1} << 30;  // MPI counts them in an int.
constexpr auto kYieldingTime = 2ms;                      // A longer wait naps, and so leaves the core to others.
constexpr auto kNap = 50us;
constexpr auto kPumpInterval = 500us;  // Too short for a socket's buffer to drain, and too long to slow the kernels.

// A launcher that Open MPI cannot talk to leaves each process alone, and all would write the same files.
// The innermost launcher comes first, since mpirun may itself run in a step of Slurm's.
void check_launcher_is_known(int size) {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* started = std::getenv(name);
    if (started == nullptr) continue;
    if (size > 1 || std::string_view(started) == "1") return;
    fail(
        "{}: {} is {}, but Open MPI finds no other process: start them with the mpirun that belongs to {}, or with "
        "srun --mpi=pmix",
        Option::Mpi, name, printable(started), printable(library().path));
  }
}

}  // namespace

class World::Connection {
 public:
  Connection() {
    int provided = 0;
    mpi_.init_thread(nullptr, nullptr, Library::kThreadSerialized, &provided);
    if (provided < Library::kThreadSerialized) fail_system("this Open MPI was built without support for threads");
    mpi_.irecv(&alarm_byte_, 1, mpi_.byte, Library::kAnySource, static_cast<int>(Channel::Alarm), mpi_.world, &alarm_);
    pump_ = std::jthread([this](const std::stop_token& stop) { pump(stop); });
  }

  // The transfers that an abandoned run left keep their memory until MPI has let go of it.
  ~Connection() {
    pump_ = {};
    if (!is_alarmed_) {
      mpi_.cancel(&alarm_);
      mpi_.wait(&alarm_, nullptr);
    }
    mpi_.finalize();
  }

  void send(Channel channel, int to, int topic, const Tensor& bytes) {
    begin(mpi_.isend, channel, to, topic, bytes);
    if (channel != Channel::Bulk) return;
    const std::lock_guard lock(mutex_);
    needs_pump_ = true;
    wake_.notify_one();
  }

  void receive(Channel channel, int from, int topic, const Tensor& bytes) {
    begin(mpi_.irecv, channel, from, topic, bytes);
  }

  void wait(Channel channel) {
    const std::lock_guard lock(mutex_);
    const auto start = std::chrono::steady_clock::now();
    while (!is_done(channel)) {
      if (channel != Channel::Ending && hears_alarm()) fail_system("another process has failed");
      // A nap would hold up each piece of a large message.
      const bool naps = channel != Channel::Bulk && std::chrono::steady_clock::now() - start >= kYieldingTime;
      naps ? std::this_thread::sleep_for(kNap) : std::this_thread::yield();
    }
  }

  std::vector<std::string> share(Channel channel, const std::string& own, int rank, int size) {
    const Tensor own_length = Tensor::of_integers(DType::I64, {1}, {std::ssize(own)});
    const Tensor own_bytes = as_tensor(own);
    const Tensor lengths(DType::I64, {size});
    for (int other = 0; other < size; ++other) {
      if (other == rank) continue;
      receive(channel, other, 0, lengths.rows(other, 1));
      send(channel, other, 0, own_length);
    }
    wait(channel);
    std::vector<Tensor> received(size, own_bytes);
    for (int other = 0; other < size; ++other) {
      if (other == rank) continue;
      receive(channel, other, 0, received[other] = Tensor(DType::U8, {lengths.at(other).integer}));
      send(channel, other, 0, own_bytes);
    }
    wait(channel);
    std::vector<std::string> all;
    for (const Tensor& bytes : received) all.emplace_back(text_of(bytes));
    return all;
  }

  bool is_alarmed() const { return is_alarmed_; }

 private:
  struct Transfer {
    Tensor bytes;
    Library::Handle request = nullptr;
  };

  // Both ends know the size, so an empty tensor needs no message.
  template <class Start>
  void begin(Start start, Channel channel, int other, int topic, Tensor bytes) {
    const std::lock_guard lock(mutex_);
    for (int64_t first = 0; first < bytes.byte_size(); first += kMostMessageBytes) {
      const auto count = static_cast<int>(std::min(bytes.byte_size() - first, kMostMessageBytes));
      Transfer& transfer = pending_[static_cast<size_t>(channel)].emplace_back(Transfer{bytes});
      start(&bytes.mutable_bytes()[first], count, mpi_.byte, other, static_cast<int>(channel) + topic, mpi_.world,
            &transfer.request);
    }
  }

  bool is_complete(Library::Handle& request) const {
    int flag = 0;
    mpi_.test(&request, &flag, nullptr);
    return flag != 0;
  }

  bool is_done(Channel channel) {
    std::deque<Transfer>& pending = pending_[static_cast<size_t>(channel)];
    while (!pending.empty() && is_complete(pending.front().request)) pending.pop_front();
    if (channel == Channel::Bulk && pending.empty()) needs_pump_ = false;
    return pending.empty();
  }

  bool hears_alarm() { return is_alarmed_ = is_alarmed_ || is_complete(alarm_); }

  // Open MPI moves a large message only while it is being called.
  void pump(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (wake_.wait(lock, stop, [&] { return needs_pump_; }) && !stop.stop_requested()) {
      is_done(Channel::Bulk);
      lock.unlock();
      std::this_thread::sleep_for(kPumpInterval);
      lock.lock();
    }
  }

  const Library& mpi_ = library();
  std::mutex mutex_;  // Held for each call of MPI.
  std::condition_variable_any wake_;
  std::array<std::deque<Transfer>, kChannels> pending_;
  bool needs_pump_ = false;
  Library::Handle alarm_ = nullptr;
  std::byte alarm_byte_{};
  bool is_alarmed_ = false;
  std::jthread pump_;
};

World::World() = default;
World::World(World&&) noexcept = default;
World::~World() = default;

World World::join() {
  World joined;
  joined.connection_ = std::make_unique<Connection>();
  library().comm_rank(library().world, &joined.rank_);
  library().comm_size(library().world, &joined.size_);
  check_launcher_is_known(joined.size_);
  return joined;
}

std::vector<std::string> World::share(const std::string& own) {
  return size_ == 1 ? std::vector{own} : connection_->share(Channel::Sharing, own, rank_, size_);
}

std::vector<std::vector<Tensor>> World::share(const std::vector<Tensor>& own) {
  if (size_ == 1) return {own};
  std::vector<std::vector<Tensor>> all;
  for (const std::string& packed : share(pack(own))) all.push_back(unpack(packed));
  return all;
}

bool World::any(bool own) { return size_ == 1 ? own : std::ranges::count(share(own ? "yes" : ""), "yes") > 0; }

void World::send(int to, int topic, const Tensor& bytes) { connection_->send(Channel::Bulk, to, topic, bytes); }

void World::receive(int from, int topic, const Tensor& bytes) {
  connection_->receive(Channel::Bulk, from, topic, bytes);
}

void World::finish_transfers() {
  if (size_ > 1) connection_->wait(Channel::Bulk);
}

void World::abandon() {
  for (int other = 0; other < size_; ++other) {
    if (other != rank_) connection_->send(Channel::Alarm, other, 0, Tensor(DType::U8, {1}));
  }
}

bool World::is_abandoned_by_another() const { return size_ > 1 && connection_->is_alarmed(); }

std::vector<std::string> World::share_at_end(const std::string& own) {
  return size_ == 1 ? std::vector{own} : connection_->share(Channel::Ending, own, rank_, size_);
}

}  // namespace gradc::mpi
