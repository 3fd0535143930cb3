#include "support/mapped_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <mutex>

#include "support/descriptor.h"
#include "support/text.h"

namespace gradc {
namespace {

struct LiveMap {
  std::byte* start;
  size_t size;
  FileId file;
  std::filesystem::path path;

  Error cut_short() const {
    return {ErrorKind::BadInput, fmt::format("{}: the file was cut short while it was being read: to change a file "
                                             "that is in use, write a new one and rename it",
                                             printable(path.native()))};
  }
};

// The advice that frees a map's pages would wipe any other memory, so the maps are listed.
struct LiveMaps {
  std::mutex mutex;
  std::map<const std::byte*, LiveMap> by_end;
  std::map<std::pair<FileId, size_t>, std::weak_ptr<std::byte>> by_file;
  std::function<void(const Error&)> report;

  const LiveMap* holding(const std::byte* address) const {
    const auto map = by_end.upper_bound(address);
    return map == by_end.end() || std::less<>{}(address, map->second.start) ? nullptr : &map->second;
  }
};

// Each map shares the list, which so outlives it.
const std::shared_ptr<LiveMaps>& live_maps() {
  static const auto maps = std::make_shared<LiveMaps>();
  return maps;
}

// A fault comes from a plain read of data, so its thread is inside neither the allocator nor this list.
void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  LiveMaps& maps = *live_maps();
  if (info->si_code == BUS_ADRERR) {
    const std::scoped_lock lock(maps.mutex);  // Other threads that fault wait here for the end.
    if (const LiveMap* map = maps.holding(static_cast<const std::byte*>(info->si_addr))) {
      const Error error = map->cut_short();
      maps.report(error);
      ::_exit(static_cast<int>(error.kind()));
    }
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

std::shared_ptr<std::byte> map_pages(const Descriptor& file, size_t size, const std::filesystem::path& path) {
  const std::pair key(id_of(file.status()), size);
  const std::shared_ptr<LiveMaps>& maps = live_maps();
  std::unique_lock lock(maps->mutex);
  if (const auto held = maps->by_file.find(key); held != maps->by_file.end()) {
    if (std::shared_ptr<std::byte> pages = held->second.lock()) return pages;
  }
  lock.unlock();
  void* memory = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (memory == MAP_FAILED) fail_on("map", path, errno);
  std::shared_ptr<std::byte> pages(static_cast<std::byte*>(memory), [key, maps](std::byte* start) {
    const std::scoped_lock unlisting(maps->mutex);
    maps->by_end.erase(start + key.second);
    if (maps->by_file[key].expired()) maps->by_file.erase(key);
    ::munmap(start, key.second);
  });
  const std::scoped_lock listing(maps->mutex);
  maps->by_end.emplace(pages.get() + size, LiveMap{pages.get(), size, key.first, path});
  maps->by_file[key] = pages;
  return pages;
}

void release_pages(std::span<const std::byte> bytes) {
  LiveMaps& maps = *live_maps();
  const std::scoped_lock lock(maps.mutex);
  const LiveMap* map = bytes.empty() ? nullptr : maps.holding(bytes.data());
  if (map == nullptr) return;
  // The lost end of a page that the file still has reads as zeros, with no signal.
  struct stat now {};
  if (::stat(map->path.c_str(), &now) == 0 && id_of(now) == map->file && std::cmp_less(now.st_size, map->size))
    throw map->cut_short();
  // One read may map a whole huge page of the file, and so bring back neighbours that were released before.
  constexpr size_t kHugePage = size_t{1} << 21;
  const auto offset = static_cast<size_t>(bytes.data() - map->start);
  const size_t first = offset / kHugePage * kHugePage;
  const size_t end = std::min((offset + bytes.size() + kHugePage - 1) / kHugePage * kHugePage, map->size);
  ::madvise(map->start + first, end - first, MADV_DONTNEED);
}

void exit_when_a_map_is_cut_short(std::function<void(const Error&)> report) {
  live_maps()->report = std::move(report);
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, nullptr);
}

}  // namespace gradc
