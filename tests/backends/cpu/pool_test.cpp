#include "backends/cpu/pool.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>

#include "rig.h"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(std::max<size_t>(bytes, 1));
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace gradc::test {
namespace {

TEST_CASE("the pool covers each index once, with more threads than cores and jobs of every size") {
  cpu::Pool pool(9);
  for (int64_t job = 0; job < 2000; ++job) {
    std::vector<int> visits(1 + job % 50);
    pool.run(std::ssize(visits), 1 + job % 23, [&](int64_t first, int64_t end, std::byte* /*scratch*/) {
      for (int64_t i = first; i < end; ++i) ++visits[i];
    });
    REQUIRE(std::ranges::count(visits, 1) == std::ssize(visits));
  }
}

TEST_CASE("a replay allocates nothing") {
  Rig rig;
  constexpr int64_t kSide = 200;
  const BufferId x = rig.add(DType::F32, Random(6).reals(kSide * kSide), true);
  const BufferId y = rig.add_output(DType::F32, kSide * kSide);
  BodyBuilder epilogue;
  epilogue.store(rig.access(y, {kSide, 1, 0}), epilogue.apply(Function::Tanh, epilogue.add({inst::Accumulator{}})));
  BodyBuilder sums;
  sums.store(rig.access(rig.add_output(DType::F32, kSide), {1, 0}),
             sums.reduce(Function::Add, sums.load(rig.access(y, {1, kSide}))));
  const Access heads = rig.access(x, {0, kSide, 0, 1});
  Recording& recording = rig.record({{ContractionKernel{{kSide, kSide, kSide},
                                                        0,
                                                        1,
                                                        1,
                                                        1,
                                                        rig.access(x, {kSide, 0, 1}),
                                                        rig.access(x, {0, kSide, 1}),
                                                        epilogue.body}},
                                     {RowKernel{{kSide, kSide}, 1, sums.body}},
                                     {AttentionKernel{1,
                                                      1,
                                                      1,
                                                      kSide,
                                                      kSide,
                                                      kSide,
                                                      kSide,
                                                      1,
                                                      true,
                                                      {},
                                                      heads,
                                                      heads,
                                                      heads,
                                                      {},
                                                      {},
                                                      rig.access(y, {0, kSide, 0, 1}),
                                                      {}}}});
  recording.launch({});  // Starts the threads.
  const int64_t before = allocations;
  recording.launch({});
  CHECK(allocations == before);
}

}  // namespace
}  // namespace gradc::test
