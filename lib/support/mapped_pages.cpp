#include "support/mapped_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace gradc {
namespace {

// The same advice would wipe any other memory, so the maps are listed.
struct LiveMaps {
  std::mutex mutex;
  std::map<const std::byte*, std::byte*> starts_by_end;
};

// Each map shares the list, which so outlives it.
const std::shared_ptr<LiveMaps>& live_maps() {
  static const auto maps = std::make_shared<LiveMaps>();
  return maps;
}

}  // namespace

std::shared_ptr<std::byte> map_pages(int descriptor, size_t size) {
  void* memory = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (memory == MAP_FAILED) return nullptr;
  std::shared_ptr<std::byte> pages(static_cast<std::byte*>(memory), [size, maps = live_maps()](std::byte* start) {
    const std::scoped_lock lock(maps->mutex);
    maps->starts_by_end.erase(start + size);
    ::munmap(start, size);
  });
  const std::scoped_lock lock(live_maps()->mutex);
  live_maps()->starts_by_end.emplace(pages.get() + size, pages.get());
  return pages;
}

void release_pages(std::span<const std::byte> bytes) {
  LiveMaps& maps = *live_maps();
  const std::scoped_lock lock(maps.mutex);
  const auto map = maps.starts_by_end.upper_bound(bytes.data());
  if (bytes.empty() || map == maps.starts_by_end.end() || std::less<>{}(bytes.data(), map->second)) return;
  const ptrdiff_t offset = bytes.data() - map->second;
  const ptrdiff_t before = offset % ::sysconf(_SC_PAGESIZE);
  ::madvise(map->second + offset - before, before + bytes.size(), MADV_DONTNEED);
}

}  // namespace gradc
